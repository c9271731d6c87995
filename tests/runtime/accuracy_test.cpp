// Compares the results of ptescope's runtime with those of the C library, for math functions whose results programs
// often round to integers, so that a small error can change the integer.

#include <cmath>

#include "tests/runtime/runtime_helpers.h"

namespace ptescope::runtime {
namespace {

template <class Real>
class Accuracy : public testing::Test {
 protected:
  using Arguments = std::vector<std::vector<Real>>;  ///< The elements of each of the operator's one or two operands.

  /// Expects each result of `operator_name` to be within `max_ulps` of the result of `reference`, rounded to `Real`.
  /// For a unary operator, `reference` receives the operand twice. Subnormal expected results are not checked.
  static void expect_matches(std::string_view operator_name, const Arguments& arguments, int max_ulps,
                             const std::function<long double(long double, long double)>& reference) {
    constexpr DType kDType = std::is_same_v<Real, float> ? DType::Float32 : DType::Float64;
    MethodBuilder builder;
    std::vector<HostValue> inputs;
    for (const std::vector<Real>& values : arguments) {
      builder.add_input({std::ssize(values)}, kDType);
      inputs.emplace_back(Array{kDType, {std::ssize(values)}, Blob::from_vector(values)});
    }
    const ValueId result = builder.add_same_shape_call(operator_name, builder.method.inputs);
    Runtime runtime_instance(analyze_program(builder.build_program({result})), make_validation_options());
    const std::vector<double> results = to_doubles(run_first_method(runtime_instance, inputs)[0]);
    for (std::size_t index = 0; index < results.size(); ++index) {
      const Real a = arguments.front()[index], b = arguments.back()[index];
      const auto expected = static_cast<Real>(reference(a, b));
      auto actual = static_cast<Real>(results[index]);
      for (int ulp = 0; ulp < max_ulps; ++ulp) actual = std::nextafter(actual, expected);
      // A device may flush subnormal numbers to zero.
      if (std::fpclassify(expected) == FP_SUBNORMAL || (std::isnan(expected) && std::isnan(results[index]))) continue;
      ASSERT_EQ(actual, expected) << operator_name << " of " << a << " and " << b;
    }
  }

  /// Returns 2000 uniformly distributed values between `min` and `max`. `max` is also the seed.
  static std::vector<Real> draw_values(double min, double max) {
    std::mt19937 generator(static_cast<unsigned>(max));
    std::vector<Real> values(2000);
    std::ranges::generate(values, [&] { return std::uniform_real_distribution<Real>(min, max)(generator); });
    return values;
  }
};

using RealTypes = testing::Types<float, double>;
TYPED_TEST_SUITE(Accuracy, RealTypes);

TYPED_TEST(Accuracy, PowIsExactWhereThePowerIsRepresentable) {
  typename TestFixture::Arguments arguments(2);
  const auto add_case = [&](double base, double exponent) {
    arguments[0].push_back(base);
    arguments[1].push_back(exponent);
  };
  for (int base = -40; base <= 40; ++base) {
    for (int exponent = 0; exponent < 53; ++exponent) {
      const double power = std::pow(base, exponent);
      if (std::abs(power) > std::ldexp(1, std::numeric_limits<TypeParam>::digits)) break;
      add_case(base, exponent);
      if (exponent == 2 || exponent == 4 || exponent == 8) add_case(power, 3.0 / exponent);
    }
  }
  for (int exponent = -126; exponent < 128; ++exponent) add_case(2, exponent);
  for (const double base : {0.0, -0.0, 1.0, -1.0, 0.5, -2.0, HUGE_VAL, -HUGE_VAL, std::nan("")}) {
    for (const double exponent : {0.0, -3.0, 3.0, 2000.0, -2001.0, 1e30, HUGE_VAL, -HUGE_VAL, std::nan("")})
      add_case(base, exponent);
  }
  add_case(-2, 0.5);
  this->expect_matches("aten::pow.Tensor_Tensor_out", arguments, /*max_ulps=*/0,
                       [](auto a, auto b) { return std::pow(a, b); });
}

TYPED_TEST(Accuracy, LogarithmsOfPowersAreIntegers) {
  std::vector<TypeParam> powers_of_two{0, -1, HUGE_VALF}, powers_of_ten;
  for (int exponent = -126; exponent < 128; ++exponent) powers_of_two.push_back(std::ldexp(1, exponent));
  for (int exponent = -20; exponent <= 20; ++exponent) powers_of_ten.push_back(std::pow(10, exponent));
  this->expect_matches("aten::log2.out", {powers_of_two}, /*max_ulps=*/0, [](auto a, auto) { return std::log2(a); });
  this->expect_matches("aten::log10.out", {powers_of_ten}, /*max_ulps=*/0, [](auto a, auto) { return std::log10(a); });
}

TYPED_TEST(Accuracy, OtherResultsAreWithinOneUlp) {
  const std::vector<TypeParam> positive = this->draw_values(0, 50), mixed_sign = this->draw_values(-20, 20);
  this->expect_matches("aten::pow.Tensor_Tensor_out", {positive, mixed_sign}, /*max_ulps=*/1,
                       [](auto a, auto b) { return std::pow(a, b); });
  this->expect_matches("aten::exp.out", {mixed_sign}, /*max_ulps=*/1, [](auto a, auto) { return std::exp(a); });
  this->expect_matches("aten::log.out", {positive}, /*max_ulps=*/1, [](auto a, auto) { return std::log(a); });
  this->expect_matches("aten::sqrt.out", {positive}, /*max_ulps=*/1, [](auto a, auto) { return std::sqrt(a); });
}

TYPED_TEST(Accuracy, DivisionIsCorrectlyRounded) {
  std::vector<TypeParam> dividends = this->draw_values(0, 50), divisors = this->draw_values(-20, 20);
  dividends.insert(dividends.end(), {41, 0, 1, HUGE_VALF, 3e38F, 0});
  divisors.insert(divisors.end(), {41, 3, 0, 2, HUGE_VALF, 0});
  this->expect_matches("aten::div.out", {dividends, divisors}, /*max_ulps=*/0,
                       [](auto a, auto b) { return static_cast<TypeParam>(a) / static_cast<TypeParam>(b); });
}

}  // namespace
}  // namespace ptescope::runtime
