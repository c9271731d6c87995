#include "core/decode/sampling.h"

#include <cmath>

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "core/decode/arrays.h"
#include "tests/support/testing.h"

namespace ptescope::decode {
namespace {

/// Returns the sampling frequency of each token of the distribution [0.1, 0.4, 0.2, 0.3].
std::vector<double> measure_frequencies(const SamplingOptions& sampling) {
  constexpr int kSampleCount = 5000;
  const TokenDistribution distribution({std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)});
  std::vector<double> frequencies(4);
  for (int position = 0; position < kSampleCount; ++position)
    frequencies[distribution.sample_token(sampling, position).token] += 1.0 / kSampleCount;
  return frequencies;
}

/// Returns a matcher that compares each frequency with an absolute tolerance of 0.02.
auto has_frequencies(const std::vector<double>& frequencies) {
  return testing::Pointwise(testing::DoubleNear(0.02), frequencies);
}

TEST(Sampling, FrequenciesMatchProbabilities) {
  EXPECT_THAT(measure_frequencies({}), has_frequencies({0, 1, 0, 0}));
  EXPECT_THAT(measure_frequencies({.temperature = 1}), has_frequencies({0.1, 0.4, 0.2, 0.3}));
  EXPECT_THAT(measure_frequencies({.temperature = 0.5}), has_frequencies({1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0}));
  EXPECT_THAT(measure_frequencies({.temperature = 1, .top_k = 2}), has_frequencies({0, 4 / 7.0, 0, 3 / 7.0}));
  EXPECT_THAT(measure_frequencies({.temperature = 1, .top_p = 0.75}), has_frequencies({0, 4 / 9.0, 2 / 9.0, 3 / 9.0}));
  EXPECT_EQ(measure_frequencies({.temperature = 1, .seed = 1}), measure_frequencies({.temperature = 1, .seed = 1}));
  EXPECT_NE(measure_frequencies({.temperature = 1, .seed = 1}), measure_frequencies({.temperature = 1, .seed = 2}));
}

TEST(Sampling, BreaksTiesByTokenIdAndRejectsInvalidValues) {
  EXPECT_THAT(
      TokenDistribution({1, 2, 2, -INFINITY}).get_top_candidates(2),
      testing::ElementsAre(testing::Field(&TokenCandidate::token, 1), testing::Field(&TokenCandidate::token, 2)));
  EXPECT_TRUE(TokenDistribution({0, -INFINITY}).is_valid());
  for (const float non_finite : {NAN, INFINITY}) {
    EXPECT_FALSE(TokenDistribution({0, non_finite}).is_valid());
    EXPECT_FALSE(TokenDistribution({non_finite, 0}).is_valid());
  }
  EXPECT_FALSE(TokenDistribution({-INFINITY}).is_valid());
  EXPECT_THAT(get_error_message([] { SamplingOptions{.top_p = 0}.validate(); }), testing::HasSubstr("top-p"));
  EXPECT_THAT(get_error_message([] { SamplingOptions{.temperature = NAN}.validate(); }),
              testing::HasSubstr("temperature"));
}

RC_GTEST_PROP(Sampling, SampleIsAlwaysInTopK, (std::int64_t seed)) {
  const auto logits =
      *rc::gen::nonEmpty(rc::gen::container<std::vector<float>>(rc::gen::cast<float>(rc::gen::inRange(-99, 99))));
  // The members are `temperature`, `top_k`, `top_p` and `seed`.
  const SamplingOptions sampling{*rc::gen::inRange(1, 500) / 10.0, *rc::gen::inRange(1, 9),
                                 *rc::gen::inRange(1, 11) / 10.0, seed};
  const TokenDistribution distribution(logits);
  RC_ASSERT(std::ranges::count(distribution.get_top_candidates(sampling.top_k),
                               distribution.sample_token(sampling, /*position=*/0)) == 1);
}

TEST(Inputs, ParsesInputSpec) {
  using testing::ElementsAre;
  const auto parse_values = [](DType dtype, const char* input_spec) {
    return read_floats(std::get<Array>(parse_input(Tensor::make_contiguous(dtype, {3}), input_spec)));
  };
  EXPECT_THAT(parse_values(DType::Int64, ""), ElementsAre(0, 0, 0));
  EXPECT_THAT(parse_values(DType::Bool, "ones"), ElementsAre(1, 1, 1));
  EXPECT_THAT(parse_values(DType::Int8, " [1, -2, 3] "), ElementsAre(1, -2, 3));
  EXPECT_THAT(parse_values(DType::Float16, "0, -1.5, -inf"), ElementsAre(0, -1.5, -INFINITY));
  EXPECT_THAT(parse_values(DType::Float16, "65504 5.9604644775390625e-8 1e9"), ElementsAre(65504, 0x1p-24, INFINITY));
  EXPECT_THAT(parse_values(DType::Float16, "0.3 2049 2051"), ElementsAre(0.300048828125, 2048, 2052));
  EXPECT_THAT(parse_values(DType::BFloat16, "0.25"), ElementsAre(0.25, 0.25, 0.25));
  EXPECT_EQ(parse_values(DType::Float32, ""), parse_values(DType::Float32, "random"));
  EXPECT_EQ(std::get<std::int64_t>(parse_input(std::int64_t{5}, "")), 5);
  EXPECT_EQ(std::get<std::int64_t>(parse_input(std::int64_t{5}, "7")), 7);
  EXPECT_THAT(get_error_message([&] { parse_values(DType::Float32, "1, 2"); }),
              testing::HasSubstr("expected 3 input values, got 2"));
  EXPECT_THAT(get_error_message([&] { parse_values(DType::Float32, "many"); }), testing::HasSubstr("'many' is not"));
}

}  // namespace
}  // namespace ptescope::decode
