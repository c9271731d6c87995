#include <cmath>
#include <thread>

#include "core/runtime/inputs.h"
#include "tests/runtime/runtime_helpers.h"
#include "tests/support/random_program.h"

namespace ptescope::runtime {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

/// Runs `method`, which must be method 0, one instruction at a time, and returns its outputs. Reading each tensor
/// result prevents fusion: every instruction becomes a separate GPU kernel that writes to the arena.
std::vector<HostValue> run_stepwise(Runtime& runtime, const Method& method, const std::vector<HostValue>& inputs) {
  runtime.begin_call(0, inputs);
  while (const auto instruction_index = runtime.get_next_instruction()) {
    runtime.step();
    const KernelCall* kernel_call = method.instructions[*instruction_index].get_kernel_call();
    if (kernel_call && method.get_tensor(kernel_call->result)) runtime.read_value(kernel_call->result);
  }
  return runtime.get_outputs();
}

TEST(Runtime, SteppingMatchesFullRun) {
  for (std::uint32_t seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE(seed);
    const RandomTestCase test_case = generate_random_test_case(seed);
    const auto analysis = analyze_program(test_case.program);
    Runtime full_runtime(analysis,
                         make_validation_options(seed % 4 == 2 ? DeviceEmulation::Gpu : DeviceEmulation::None));
    Runtime stepped_runtime(analysis, make_validation_options());
    for (const auto& inputs : test_case.call_inputs)
      expect_near(run_first_method(full_runtime, inputs),
                  run_stepwise(stepped_runtime, test_case.program.methods[0], inputs));
  }
}

TEST(Runtime, ReproducesOverwriteFromOverlappingPlan) {
  MethodBuilder builder;
  const ValueId x = builder.add_input({4});
  const ValueId negated = builder.add_same_shape_call("aten::neg.out", {x});
  // The product is written 8 bytes into the negated tensor, and so overwrites its last two elements.
  const Placement overlapping_placement{1, builder.method.get_tensor(negated)->placement->offset + 8};
  builder.add_call("aten::mul.out", {x, x, builder.add_tensor_at(overlapping_placement, {4})});
  Runtime runtime(analyze_program(builder.build_program({negated})), make_validation_options());
  EXPECT_THAT(to_doubles(run_first_method(runtime, {make_float_array({4}, {2, 3, 4, 5})})[0]),
              ElementsAre(-2, -3, 4, 9));
}

/// Builds a program that adds its input to a state tensor, `total`, which has no initial value, and returns the sum.
Program build_accumulator_program() {
  MethodBuilder builder;
  const ValueId total = builder.add_tensor({1});
  const ValueId sum = builder.add_same_shape_call("aten::add.out", {total, builder.add_input({1}), builder.add_int(1)});
  builder.add_call("aten::copy_", {total, sum, builder.add_value(false)});
  return builder.build_program({sum});
}

TEST(Runtime, PreservesStateUntilResetOrWritten) {
  for (const DeviceEmulation emulation : {DeviceEmulation::None, DeviceEmulation::Gpu}) {
    Runtime runtime(analyze_program(build_accumulator_program()), make_validation_options(emulation));
    const auto add_to_total = [&](float x) {
      return to_doubles(run_first_method(runtime, {make_float_array({1}, {x})})[0])[0];
    };
    EXPECT_EQ(add_to_total(2), 2);
    EXPECT_EQ(add_to_total(3), 5);
    // `{0, 0}` is the first state buffer of the first method.
    EXPECT_EQ(runtime.read_state({0, 0}, /*offset=*/0, /*size_bytes=*/4).read<float>(0), 5);
    runtime.write_state({0, 0}, /*offset=*/0, make_float_array({1}, {10}).data.as_bytes());
    EXPECT_EQ(add_to_total(1), 11);
    runtime.reset_state();
    EXPECT_EQ(add_to_total(1), 1);
  }
}

TEST(Runtime, PoisonExposesUninitializedRead) {
  Runtime runtime(analyze_program(build_accumulator_program()), {.poison_arenas = true, .validate = true});
  EXPECT_TRUE(std::isnan(to_doubles(run_first_method(runtime, {make_float_array({1}, {2})})[0])[0]));
}

TEST(Runtime, AppliesArenaSharingOption) {
  Program program = build_accumulator_program();
  program.methods.push_back(program.methods[0]);
  program.methods[1].name = "again";
  for (const auto& [sharing, expected] : {std::pair(ArenaSharing::Separate, 2), std::pair(ArenaSharing::Shared, 4)}) {
    Runtime runtime(analyze_program(program), {.sharing = sharing, .validate = true});
    const std::vector<HostValue> inputs{make_float_array({1}, {2})};
    runtime.run(0, inputs);
    EXPECT_EQ(to_doubles(runtime.run(1, inputs)[0])[0], expected);
  }
}

TEST(Runtime, ReportsOutOfRangeIndexWithInstructionAndRecovers) {
  MethodBuilder builder;
  const ValueId row_indices = builder.add_input({2}, DType::Int64);
  const ValueId table =
      builder.add_same_shape_call("aten::neg.out", {builder.add_constant<float>({3, 1}, {10, 20, 30})});
  const ValueId embedded =
      builder.add_call("aten::embedding.out", {table, row_indices, /*padding_idx=*/builder.add_int(-1),
                                               /*scale_grad_by_freq=*/builder.add_value(false),
                                               /*sparse=*/builder.add_value(false), builder.add_tensor({2, 1})});
  Runtime runtime(analyze_program(builder.build_program({builder.add_same_shape_call("aten::neg.out", {embedded})})),
                  make_validation_options());
  for (const std::int64_t row_index : {std::int64_t{3}, std::int64_t{-1}, std::int64_t{1} << 32}) {
    EXPECT_THAT(
        get_error_message([&] { run_first_method(runtime, {make_int64_array({2}, {0, row_index})}); }),
        AllOf(HasSubstr("instruction 1 (embedding)"), HasSubstr("index " + std::to_string(row_index) + " is out")));
    EXPECT_THAT(to_doubles(run_first_method(runtime, {make_int64_array({2}, {2, 0})})[0]), ElementsAre(30, 10));
  }
}

TEST(Runtime, RejectsPositionBeyondCacheLength) {
  MethodBuilder builder;
  const ValueId cache = builder.add_tensor({1, 4, 1, 2});
  const ValueId row = builder.add_input({1, 1, 1, 2});
  const ValueId position =
      builder.add_call("aten::_local_scalar_dense", {builder.add_input({1}, DType::Int64), builder.add_int(0)});
  builder.add_call("llama::update_cache.out", {row, cache, position, builder.add_tensor({1})});
  Runtime runtime(analyze_program(builder.build_program({cache})), make_validation_options());
  const auto write_cache_row = [&](std::int64_t start_position) {
    return run_first_method(runtime, {make_float_array({1, 1, 1, 2}, {7, 8}), make_int64_array({1}, {start_position})});
  };
  write_cache_row(0);
  EXPECT_THAT(to_doubles(write_cache_row(3)[0]), ElementsAre(7, 8, 0, 0, 0, 0, 7, 8));
  EXPECT_THAT(get_error_message([&] { write_cache_row(4); }),
              AllOf(HasSubstr("instruction 1"), HasSubstr("position 4 would exceed")));
}

TEST(Runtime, RejectsShapeExceedingUpperBound) {
  MethodBuilder builder;
  const ValueId x = builder.add_input({4});
  const ValueId concatenated = builder.add_tensor({6});
  for (const ValueId id : {x, concatenated})
    std::get<Tensor>(builder.method.values[id]).dynamism = ShapeDynamism::Bounded;
  builder.add_call("aten::cat.out", {builder.add_value(TensorList{{x, x}}), builder.add_int(0), concatenated});
  Runtime runtime(analyze_program(builder.build_program({concatenated})), make_validation_options());
  const auto run_with_length = [&](int length) {
    return run_first_method(runtime, {make_float_array({length}, std::vector<float>(length))});
  };
  EXPECT_EQ(std::get<Array>(run_with_length(0)[0]).sizes, Shape{0});
  EXPECT_EQ(std::get<Array>(run_with_length(3)[0]).sizes, Shape{6});
  EXPECT_THAT(get_error_message([&] { run_with_length(4); }),
              AllOf(HasSubstr("instruction 0"), HasSubstr("[8] does not fit")));
  EXPECT_THAT(get_error_message([&] { run_with_length(5); }), HasSubstr("input 0"));
}

TEST(Runtime, ReportsArenaAllocationFailure) {
  Program program = build_accumulator_program();
  program.methods[0].arenas[0].bytes = std::uint64_t{1} << 50;
  for (const bool poison : {false, true}) {
    Runtime runtime(analyze_program(program), {.poison_arenas = poison});
    EXPECT_THAT(get_error_message([&] { run_first_method(runtime, {make_float_array({1}, {2})}); }),
                AllOf(HasSubstr("instruction"), HasSubstr("memory")));
  }
}

TEST(Runtime, StopTokenCancelsInfiniteLoop) {
  MethodBuilder builder;
  const ValueId x = builder.add_input({1});
  // The loop writes `x`, so ptescope's runtime cannot prove that the loop never ends.
  builder.add_call("aten::mul.Scalar_out", {x, builder.add_int(1), x});
  const ValueId is_done =
      builder.add_call("aten::lt.Scalar_out", {x, builder.add_int(0), builder.add_tensor({1}, DType::Bool)});
  builder.method.instructions.push_back({JumpFalseCall{is_done, 0}});
  Runtime runtime(analyze_program(builder.build_program({x})), make_validation_options());
  std::stop_source stop_source;
  const std::jthread stop_thread([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    stop_source.request_stop();
  });
  EXPECT_THAT(get_error_message(
                  [&] { runtime.run(0, std::vector<HostValue>{make_float_array({1}, {1})}, stop_source.get_token()); }),
              HasSubstr("stopped"));
  EXPECT_THAT(to_doubles(run_first_method(runtime, {make_float_array({1}, {-1})})[0]), ElementsAre(-1));
}

TEST(Runtime, UnknownOperatorRequiresOutputOverride) {
  MethodBuilder builder;
  const ValueId unknown_result = builder.add_same_shape_call("vendor::mystery.out", {builder.add_input({2})});
  const auto analysis =
      analyze_program(builder.build_program({builder.add_same_shape_call("aten::neg.out", {unknown_result})}));
  ASSERT_EQ(find_unsupported_instructions(analysis->methods[0]).size(), 1);
  Runtime runtime(analysis, make_validation_options());
  EXPECT_THAT(get_error_message([&] { run_first_method(runtime, {make_float_array({2}, {0, 0})}); }),
              HasSubstr("no kernel for vendor::mystery.out"));
  runtime.override_outputs(/*method_index=*/0, /*instruction_index=*/0, {make_float_array({2}, {3, 4})});
  EXPECT_THAT(to_doubles(run_first_method(runtime, {make_float_array({2}, {0, 0})})[0]), ElementsAre(-3, -4));
}

}  // namespace
}  // namespace ptescope::runtime
