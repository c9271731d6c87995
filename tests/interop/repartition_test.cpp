#include "core/backends/xnnpack/repartition/repartition.h"

#include <cmath>
#include <random>

#include "core/backends/xnnpack/reader.h"
#include "core/backends/xnnpack/serializer.h"
#include "core/backends/xnnpack/surgery.h"
#include "core/format/load.h"
#include "core/program/backend_traits.h"
#include "tests/support/method_builder.h"
#include "tests/support/stock_runtime.h"

namespace ptescope::interop {
namespace {

namespace xnnpack = backends::xnnpack;
using xnnpack::repartition::kRepartitioner;

/// A limit under which `replan` takes the smallest plan that it finds.
constexpr double kLargeSlowdownLimit = 10;

Blob make_sine_floats(const Shape& sizes, float amplitude) {
  std::vector<float> values(get_element_count(sizes));
  for (std::size_t index = 0; index < values.size(); ++index) values[index] = amplitude * std::sin(index + sizes[0]);
  return Blob::from_vector(std::move(values));
}

/// Builds a program whose only instruction calls an XNNPACK payload. Each added node reads the previous result.
class PayloadChainBuilder {
 public:
  explicit PayloadChainBuilder(Shape input_sizes)
      : input_sizes_(std::move(input_sizes)),
        sizes_(input_sizes_),
        result_(composer_.add_input(Tensor::make_contiguous(DType::Float32, sizes_))),
        none_(composer_.add_value(Null{})) {}

  /// Adds a convolution whose window is one column wide. `padding` is [top, bottom].
  void add_convolution(std::int64_t channel_count, std::int64_t size, std::int64_t stride, const Shape& padding) {
    const ValueId weight = add_weight({channel_count, size, 1, sizes_[3]});
    sizes_ = {1, (sizes_[1] + padding[0] + padding[1] - size) / stride + 1, sizes_[2], channel_count};
    add_node("xnnpack::conv2d", {weight, none_, composer_.add_integers({stride, 1}),
                                 composer_.add_integers({padding[0], 0, padding[1], 0}), composer_.add_integers({1, 1}),
                                 composer_.add_integers({0, 0}), composer_.add_value(std::int64_t{1}), none_, none_});
  }

  /// Adds a fully connected layer and a tanh. Layers with equal sizes have equal weights.
  void add_linear(std::int64_t width) {
    const ValueId weight = add_weight({width, sizes_.back()});
    sizes_.back() = width;
    add_node("xnnpack::fully_connected", {weight, none_, composer_.add_value(false), none_, none_});
    add_node("xnnpack::tanh", {});
  }

  /// Adds a round trip through int8.
  void add_quantization(float scale) {
    Tensor tensor = Tensor::make_contiguous(DType::Int8, sizes_);
    tensor.quantization = std::make_shared<const Quantization>(Quantization{.scale = scale});
    const ValueId quantized = composer_.add_tensor(std::move(tensor));
    composer_.add_node("xnnpack::convert", {std::exchange(result_, quantized), quantized});
    add_node("xnnpack::convert", {});
  }

  std::shared_ptr<const analysis::Analysis> build(bool is_dynamic = false) && {
    composer_.add_output(result_);
    MethodBuilder builder;
    const std::vector<ValueId> args{builder.add_input(input_sizes_), builder.add_tensor(sizes_)};
    for (const ValueId argument : args) {
      if (is_dynamic) builder.make_dynamic(argument);
    }
    Program program = builder.build_program({args[1]});
    Method& method = program.methods[0];
    method.arenas[0].bytes += get_backend_traits(xnnpack::kBackendId).overread_bytes;
    const Blob payload = xnnpack::serialize_graph(std::move(composer_).finish(), program.named_data);
    method.instructions.push_back(
        {DelegateCall{method.delegates.add({std::string(xnnpack::kBackendId), payload}), args}});
    format::import_payloads(method, program);
    return analysis::make_shared_analysis(std::move(program));
  }

 private:
  ValueId add_weight(const Shape& sizes) {
    Tensor weight = Tensor::make_contiguous(DType::Float32, sizes);
    weight.source = DataSource::Embedded;
    weight.data = make_sine_floats(sizes, 0.1F);
    return composer_.add_tensor(std::move(weight));
  }

  /// `args` excludes the first operand and the result.
  void add_node(std::string_view name, std::vector<ValueId> args) {
    args.insert(args.begin(), result_);
    result_ = args.emplace_back(composer_.add_tensor(Tensor::make_contiguous(DType::Float32, sizes_)));
    composer_.add_node(name, std::move(args));
  }

  xnnpack::GraphComposer composer_;
  Shape input_sizes_;
  Shape sizes_;  ///< Of `result_`.
  ValueId result_;
  ValueId none_;
};

StockCall make_sine_call(const Shape& sizes) {
  return {"forward", {Array{DType::Float32, sizes, make_sine_floats(sizes, 1)}}};
}

TEST_F(StockRuntime, RepartitionTilesRandomConvolutionChains) {
  for (std::uint32_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto draw_integer = [&](std::int64_t min, std::int64_t max) {
      return min + std::int64_t(random() % (max - min + 1));
    };
    const Shape input_sizes{1, draw_integer(150, 200), 32, 2};
    PayloadChainBuilder builder(input_sizes);
    for (const std::int64_t channel_count : {64, 64, 2}) {
      const std::int64_t size = draw_integer(1, 5), stride = draw_integer(1, 2);
      builder.add_convolution(channel_count, size, stride, {draw_integer(0, size - 1), draw_integer(0, size - 1)});
    }
    const auto original = std::move(builder).build();
    const Replan result = replan(*original, {.max_slowdown = kLargeSlowdownLimit});
    EXPECT_THAT(result.methods[0].notes, testing::Contains(testing::HasSubstr("tiled region")));
    EXPECT_LT(analysis::make_shared_analysis(result.program)->memory.get_ram_bytes(),
              original->memory.get_ram_bytes() / 2);
    expect_outputs_near(*original->program, result.program, {make_sine_call(input_sizes)});
  }
}

TEST_F(StockRuntime, RepartitionTilesADynamicAxis) {
  PayloadChainBuilder builder({100, 8});
  builder.add_linear(2048);
  builder.add_linear(8);
  const auto original = std::move(builder).build(/*is_dynamic=*/true);
  const Replan result = replan(*original, {.max_slowdown = kLargeSlowdownLimit});
  EXPECT_THAT(result.methods[0].notes, testing::Contains(testing::HasSubstr("1 tiled region")));
  expect_outputs_near(
      *original->program, result.program,
      {make_sine_call({1, 8}), make_sine_call({100, 8}), make_sine_call({0, 8}), make_sine_call({37, 8})});
}

TEST_F(StockRuntime, RepartitionPacksARepeatedWeightOnce) {
  PayloadChainBuilder builder({1, 256});
  for (int step = 0; step < 8; ++step) builder.add_linear(256);
  const auto original = std::move(builder).build();
  const Replan result = replan(*original);
  EXPECT_EQ(result.program.methods[0].delegates.size(), 2);  // The linear layer, and the tanh.
  EXPECT_EQ(result.methods[0].estimated_slowdown, 0);
  expect_outputs_near(*original->program, result.program, {make_sine_call({1, 256})});
}

/// Returns a chain of convolutions whose middle tensors are much larger than its input and output.
std::shared_ptr<const analysis::Analysis> build_wide_convolution_chain(std::int64_t top_padding = 1,
                                                                       float scale = 0.02F) {
  PayloadChainBuilder builder({1, 128, 32, 2});
  builder.add_convolution(64, /*size=*/3, /*stride=*/1, {top_padding, 2 - top_padding});
  builder.add_quantization(scale);
  builder.add_convolution(2, /*size=*/3, /*stride=*/1, {1, 1});
  return std::move(builder).build();
}

TEST(Repartition, HonorsTheSettings) {
  const auto original = build_wide_convolution_chain();
  for (const ReplanSettings& settings :
       {ReplanSettings{.disabled_rewrites = {plan::Rewrite::Split}, .max_slowdown = kLargeSlowdownLimit},
        ReplanSettings{.forbidden_kernels = {std::string(plan::kSliceKernel)}, .max_slowdown = kLargeSlowdownLimit},
        ReplanSettings{.disabled_rewrites = {plan::Rewrite::Repartition}}, ReplanSettings{.max_slowdown = 0}}) {
    const Replan result = replan(*original, settings);
    EXPECT_THAT(result.methods[0].notes, testing::Not(testing::Contains(testing::HasSubstr("tiled region"))));
    EXPECT_LE(result.methods[0].estimated_slowdown, settings.max_slowdown.value_or(0));
    EXPECT_THAT(result.added_kernels, testing::IsEmpty());
  }
}

TEST(Repartition, VerifierRejectsMutatedResults) {
  const auto original = build_wide_convolution_chain();
  Program program = *original->program;
  const auto tiled = kRepartitioner.rewrite_method(original->methods[0], {.max_slowdown = 0.3}, program);
  ASSERT_TRUE(tiled);
  const auto find_difference = [&](const analysis::Analysis& reference, const Method& method) {
    program.methods[0] = method;
    return kRepartitioner.find_difference(reference.methods[0], analysis::make_shared_analysis(program)->methods[0],
                                          tiled->origins);
  };
  EXPECT_EQ(find_difference(*original, tiled->method), std::nullopt);
  EXPECT_NE(find_difference(*build_wide_convolution_chain(/*top_padding=*/2), tiled->method), std::nullopt);
  EXPECT_NE(find_difference(*build_wide_convolution_chain(/*top_padding=*/1, /*scale=*/0.03F), tiled->method),
            std::nullopt);

  int mutation_count = 0;
  for (std::size_t index = 0; index < tiled->method.instructions.size(); ++index) {
    SCOPED_TRACE(index);
    for (const std::int64_t offset : {-1, 1}) {
      Method method = tiled->method;
      auto* call = std::get_if<KernelCall>(&method.instructions[index].call);
      const std::string name = call ? method.operators[call->op].get_full_name() : "";
      if (name == plan::kSliceKernel) {
        // Moves the window of an input, or the crop of a result, by one row. Arguments 2 and 3 are `start` and `end`.
        for (const int argument_index : {2, 3}) {
          ValueId& argument = call->args[argument_index];
          argument = method.values.add(*method.get_if<std::int64_t>(argument) + offset);
        }
      } else if (name == plan::kConcatKernel) {
        std::vector<ValueId>& pieces = std::get<TensorList>(method.values[call->args[0]]).items;
        std::swap(pieces[1], pieces[1 + offset]);
      } else {
        continue;
      }
      EXPECT_NE(find_difference(*original, method), std::nullopt);
      ++mutation_count;
    }
  }
  EXPECT_GE(mutation_count, 14);
}

TEST(Repartition, VerifierRejectsAHaloThatIsTooSmall) {
  const auto original = build_wide_convolution_chain();
  Program program = *original->program;
  auto tiled = kRepartitioner.rewrite_method(original->methods[0], {.max_slowdown = 0.3}, program);
  ASSERT_TRUE(tiled);
  // The second tile's window moves down by one row and its crop moves up, so the same rows are concatenated, but the
  // first of them depends on padding. The slices are the first tile's window and crop, then the second tile's.
  Method& method = tiled->method;
  int slice_index = 0;
  for (Instruction& instruction : method.instructions) {
    auto* call = std::get_if<KernelCall>(&instruction.call);
    if (!call || method.operators[call->op].get_full_name() != plan::kSliceKernel) continue;
    const std::int64_t offset = slice_index == 2 ? 1 : slice_index == 3 ? -1 : 0;
    for (ValueId& argument : std::span(call->args).subspan(2, 2))
      argument = method.values.add(*method.get_if<std::int64_t>(argument) + offset);
    ++slice_index;
  }
  program.methods[0] = method;
  EXPECT_THAT(kRepartitioner.find_difference(original->methods[0], analysis::make_shared_analysis(program)->methods[0],
                                             tiled->origins),
              testing::Optional(testing::HasSubstr("cat in instruction")));
}

}  // namespace
}  // namespace ptescope::interop
