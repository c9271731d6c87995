#include "core/format/load.h"
#include "core/partition/partition.h"
#include "core/plan/recipe.h"
#include "tests/support/method_builder.h"
#include "tests/support/random_program.h"
#include "tests/support/stock_runtime.h"

namespace ptescope::interop {
namespace {

Array make_token_array(Shape sizes, std::vector<std::int64_t> values) {
  return {DType::Int64, std::move(sizes), Blob::from_vector(std::move(values))};
}

/// Returns two calls of each non-constant method, with every input at its maximum shape. Float32 elements follow a
/// sine. Int64 elements count modulo 8, so that they are valid token IDs and page indices. Every byte of another dtype
/// is 0 in the first call and 1 in the second.
std::vector<StockCall> make_calls_at_bounds(const Program& program) {
  std::vector<StockCall> calls;
  for (int iteration = 0; iteration < 2; ++iteration) {
    for (const Method& method : program.methods) {
      if (method.is_constant()) continue;
      StockCall& call = calls.emplace_back(StockCall{method.name});
      for (const ValueId input : method.inputs) {
        const Tensor& tensor = *method.get_tensor(input);
        const std::size_t element_count = get_element_count(tensor.sizes);
        std::vector<float> floats(element_count);
        std::vector<std::int64_t> integers(element_count);
        for (std::size_t i = 0; i < element_count; ++i) {
          floats[i] = std::sin(i + iteration + call.inputs.size());
          integers[i] = (i + iteration) % 8;
        }
        const Blob data = tensor.dtype == DType::Float32 ? Blob::from_vector(floats)
                          : tensor.dtype == DType::Int64
                              ? Blob::from_vector(integers)
                              : Blob::from_vector(std::vector<char>(tensor.get_size_bytes(), iteration));
        call.inputs.emplace_back(Array{tensor.dtype, tensor.sizes, data});
      }
    }
  }
  return calls;
}

TEST_F(StockRuntime, ReplanPreservesOutputsOfExports) {
  for (const std::string name :
       {"portable-classifier", "sharded-bs1", "quantised-int8", "kv-input-output", "scan-carry", "map-with-cond",
        "silent-views-of-reused-bytes", "v1.0-attention-in-place", "accessors-shared-initialised", "graph-break"}) {
    const auto original = load_and_analyze(name + "/model.pte");
    for (const bool offsets_only : {true, false}) {
      SCOPED_TRACE(name + (offsets_only ? ", offsets only" : ""));
      const Program& program = *original->program;
      expect_outputs_near(program, plan::replan(*original, {.offsets_only = offsets_only}).program,
                          make_calls_at_bounds(program), /*shares_arenas=*/name == "sharded-bs1");
    }
  }
}

TEST_F(StockRuntime, EveryRewritePreservesOutputsOfRandomPrograms) {
  std::array<int, plan::kRewrites.size()> applied_counts{};
  for (std::uint32_t seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    const RandomTestCase test_case = generate_random_test_case(seed);
    plan::ReplanSettings settings{.effort = 100'000};
    if (seed % 3 == 0) settings.disabled_rewrites = {plan::kRewrites[seed / 3 % plan::kRewrites.size()].rewrite};
    const plan::Replan result = plan::replan(*analyze_program(test_case.program), settings);
    std::ranges::transform(applied_counts, result.methods[0].applied_counts, applied_counts.begin(), std::plus());
    std::vector<StockCall> calls;
    for (const auto& inputs : test_case.call_inputs) calls.push_back({"forward", inputs});
    expect_outputs_near(test_case.program, result.program, calls);
  }
  // The programs have no delegates, so they are not repartitioned.
  for (const plan::RewriteInfo& info : plan::kRewrites)
    EXPECT_EQ(applied_counts[to_index(info.rewrite)] > 0, info.rewrite != plan::Rewrite::Repartition) << info.name;
}

TEST_F(StockRuntime, TiedWeightIsTransposedInSlices) {
  constexpr std::int64_t kVocabSize = 10'007, kFeatureCount = 64;
  std::vector<float> values(kVocabSize * kFeatureCount);
  std::ranges::generate(values, [index = 0]() mutable { return std::sin(++index); });
  MethodBuilder builder;
  const ValueId table = builder.add_constant({kVocabSize, kFeatureCount}, values);
  const ValueId tokens = builder.add_input({2}, DType::Int64);
  // The arguments after `tokens` are `padding_idx`, `scale_grad_by_freq`, `sparse` and `out`.
  const ValueId rows =
      builder.add_call("aten::embedding.out", {table, tokens, builder.add_int(-1), builder.add_value(false),
                                               builder.add_value(false), builder.add_tensor({2, kFeatureCount})});
  const ValueId transposed = builder.add_call(
      "aten::permute_copy.out", {table, builder.add_int_list({1, 0}), builder.add_tensor({kFeatureCount, kVocabSize})});
  const auto original = analyze_program(builder.build_program(
      {builder.add_call("aten::mm.out", {rows, transposed, builder.add_tensor({2, kVocabSize})})}));
  const plan::Replan result = plan::replan(*original);
  EXPECT_LT(4 * result.methods[0].working_after, result.methods[0].working_before);
  expect_outputs_near(*original->program, result.program, {{"forward", {make_token_array({2}, {7, 10'006})}}});
}

/// Returns a prefill call and two single-token calls. The inputs of each are the token IDs and the start position. If
/// `replan` tiled an operator along the token axis, every tile but the first is empty in a single-token call.
std::vector<StockCall> make_decode_calls() {
  return {{"forward", {make_token_array({1, 5}, {3, 1, 4, 1, 5}), make_token_array({1}, {0})}},
          {"forward", {make_token_array({1, 1}, {9}), make_token_array({1}, {5})}},
          {"forward", {make_token_array({1, 1}, {2}), make_token_array({1}, {6})}}};
}

TEST_F(StockRuntime, ReplanHalvesExampleMemoryAndPreservesOutputs) {
  const auto original = analyze_program(format::load_program("resources/examples/opticks.pte"));
  const plan::Replan result = plan::replan(*original);
  EXPECT_LT(2 * result.methods[0].working_after, result.methods[0].working_before);
  expect_outputs_near(*original->program, result.program, make_decode_calls());
}

TEST_F(StockRuntime, ADelegatedDecoderRunsWithLowerBounds) {
  const auto portable = analyze_program(format::load_program("resources/examples/opticks.pte"));
  const partition::PartitionSettings settings{partition::find_profile("xnnpack")};
  const auto original = analyze_program(
      partition::apply_partitions(*portable, settings, partition::partition_program(*portable, settings)));
  const plan::Replan result = plan::apply_recipe(*original, {.max_shapes = {"5"}}).replan;
  EXPECT_LT(7 * result.methods[0].working_after, result.methods[0].working_before);
  expect_outputs_near(*portable->program, result.program, make_decode_calls());
}

TEST_F(StockRuntime, APartitionedProgramAcceptsAnEmptyInput) {
  MethodBuilder builder;
  const ValueId x = builder.make_dynamic(builder.add_input({4, 8}));
  const ValueId hidden =
      builder.add_dynamic_call("aten::mm.out", {x, builder.add_constant({8, 8}, std::vector(64, 0.25F))}, {4, 8});
  const ValueId probabilities =
      builder.add_dynamic_call("aten::_softmax.out", {hidden, builder.add_int(1), builder.add_value(false)}, {4, 8});
  const ValueId concatenated = builder.add_dynamic_call(
      "aten::cat.out", {builder.add_value(TensorList{{probabilities, hidden}}), builder.add_int(1)}, {4, 16});
  const ValueId image = builder.add_dynamic_call("aten::view_copy.out",
                                                 {concatenated, builder.add_int_list({-1, 1, 4, 4})}, {4, 1, 4, 4});
  const ValueId ones = builder.add_int_list({1, 1}), zeros = builder.add_int_list({0, 0});
  // The arguments after the weight are bias, stride, padding, dilation, transposed, output_padding and groups.
  const ValueId convolved =
      builder.add_dynamic_call("aten::convolution.out",
                               {image, builder.add_constant({1, 1, 3, 3}, std::vector(9, 0.5F)), builder.add_none(),
                                ones, zeros, ones, builder.add_value(false), zeros, builder.add_int(1)},
                               {4, 1, 2, 2});
  const auto original = analyze_program(builder.build_program({convolved}));
  partition::PartitionSettings settings{partition::find_profile("xnnpack")};
  const auto plans = partition::partition_program(*original, settings);
  // The convolution stays on the CPU unless the inputs are declared to be nonempty.
  EXPECT_THAT(plans[0].partition_indices, testing::ElementsAre(0, 0, 0, 0, partition::MethodPartitioning::kOnCpu));
  std::vector<StockCall> calls;
  for (const std::int64_t row_count : {0, 3, 0})
    calls.push_back(
        {"forward", {Array{DType::Float32, {row_count, 8}, Blob::from_vector(std::vector(row_count * 8, 1.F))}}});
  expect_outputs_near(*original->program, partition::apply_partitions(*original, settings, plans), calls);
  settings.has_nonempty_inputs = true;
  EXPECT_THAT(partition::partition_program(*original, settings)[0].partition_indices, testing::Each(0));
}

TEST_F(StockRuntime, APartitionedPoolAcceptsAnInputSmallerThanItsWindow) {
  MethodBuilder builder;
  const ValueId x = builder.make_dynamic(builder.add_input({1, 1, 4, 4}));
  const ValueId image =
      builder.add_dynamic_call("aten::view_copy.out", {x, builder.add_int_list({1, 1, -1, 4})}, {1, 1, 4, 4});
  const ValueId window = builder.add_int_list({2, 2});
  // The arguments after `image` are kernel_size, stride, padding, ceil_mode, count_include_pad and divisor_override.
  const ValueId pooled =
      builder.add_dynamic_call("aten::avg_pool2d.out",
                               {image, window, window, builder.add_int_list({0, 0}), builder.add_value(false),
                                builder.add_value(true), builder.add_none()},
                               {1, 1, 2, 2});
  const auto original = analyze_program(builder.build_program({pooled}));
  const partition::PartitionSettings settings{.profile = partition::find_profile("xnnpack"),
                                              .has_nonempty_inputs = true};
  expect_outputs_near(
      *original->program,
      partition::apply_partitions(*original, settings, partition::partition_program(*original, settings)),
      {{"forward", {Array{DType::Float32, {1, 1, 1, 4}, Blob::from_vector(std::vector<float>{1, 2, 3, 4})}}}});
}

TEST_F(StockRuntime, PartitionedNormsAreAsStableAsTheirKernels) {
  // Every input element is 1000.1, which is also the mean of each row and the batch norm's running mean. Both norms
  // must therefore return exactly 0, as ExecuTorch's portable kernels do, although the variance and eps are tiny.
  MethodBuilder builder;
  const ValueId x = builder.add_input({2, 768});
  const ValueId layer_normalized = builder.add_tensor({2, 768}), batch_normalized = builder.add_tensor({2, 768});
  builder.add_call("aten::native_layer_norm.out",
                   {x, builder.add_int_list({768}), builder.add_none(), builder.add_none(), builder.add_value(1e-12),
                    layer_normalized, builder.add_tensor({2, 1}), builder.add_tensor({2, 1})});
  // The arguments after `x` are weight, bias, running_mean, running_var, momentum, eps and three results.
  builder.add_call("aten::_native_batch_norm_legit_no_training.out",
                   {x, builder.add_none(), builder.add_none(), builder.add_constant({768}, std::vector(768, 1000.1F)),
                    builder.add_constant({768}, std::vector(768, 1e-6F)), builder.add_value(0.1),
                    builder.add_value(1e-9), batch_normalized, builder.add_tensor({0}), builder.add_tensor({0})});
  const auto original = analyze_program(builder.build_program({layer_normalized, batch_normalized}));
  const partition::PartitionSettings settings{partition::find_profile("xnnpack")};
  const auto plans = partition::partition_program(*original, settings);
  ASSERT_THAT(plans[0].partition_indices, testing::Each(0));
  const auto outputs =
      run_calls(partition::apply_partitions(*original, settings, plans),
                {{"forward", {Array{DType::Float32, {2, 768}, Blob::from_vector(std::vector(1536, 1000.1F))}}}});
  ASSERT_TRUE(outputs);
  for (const Array& output : *outputs) EXPECT_EQ(output.get_element(5), 0);
}

TEST_F(StockRuntime, InPlaceStateCanMoveToSharedArena) {
  const auto original = load_and_analyze("v1.0-attention-in-place/model.pte");
  const Program shared = plan::apply_recipe(*original, {.share_state = true}).replan.program;
  EXPECT_EQ(shared.methods[0].arenas.size(), 2);
  expect_outputs_near(*original->program, shared, make_calls_at_bounds(shared));
}

TEST_F(StockRuntime, SharedStatePersistsAcrossMethods) {
  const auto unshared = load_and_analyze("accessors-custom-arenas/model.pte");
  const Program shared = plan::apply_recipe(*unshared, {.share_state = true, .accept_matches = true}).replan.program;
  const std::vector<float> hidden(24, 0.5F);
  const std::vector<float> total{1, 2, 3};
  const std::vector<StockCall> calls{{"set_state",
                                      {Array{DType::Float32, {3, 8}, Blob::from_vector(hidden)},
                                       Array{DType::Float32, {3}, Blob::from_vector(total)}}},
                                     {"get_state"}};
  const auto outputs = run_calls(shared, calls, /*shares_arenas=*/true);
  ASSERT_TRUE(outputs);
  // Output 0 is the result of set_state. Outputs 1 and 2 are the buffers `hidden` and `total`, from get_state.
  EXPECT_EQ(outputs->at(1).data.as_string_view(), Blob::from_vector(hidden).as_string_view());
  EXPECT_EQ(outputs->at(2).data.as_string_view(), Blob::from_vector(total).as_string_view());
  EXPECT_EQ(run_calls(*unshared->program, calls, /*shares_arenas=*/true)->at(2).get_element(2), 0);
}

}  // namespace
}  // namespace ptescope::interop
