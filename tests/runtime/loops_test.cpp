#include "tests/runtime/runtime_helpers.h"

namespace ptescope::runtime {
namespace {

/// Builds a loop that adds 1 to the program's input and `step` to a counter, until the counter equals `limit`. While
/// `is_done` is false, the last instruction jumps back to instruction 0.
Program build_counting_loop(std::int64_t step, std::int64_t limit) {
  MethodBuilder builder;
  const ValueId x = builder.add_input({1});
  const ValueId counter = builder.add_int(0);
  builder.add_call("aten::add.Scalar_out", {x, builder.add_int(1), builder.add_int(1), x});
  builder.add_call("executorch_prim::add.Scalar", {counter, builder.add_int(step), counter});
  const ValueId is_done =
      builder.add_call("executorch_prim::eq.Scalar", {counter, builder.add_int(limit), builder.add_value(false)});
  builder.method.instructions.push_back({JumpFalseCall{is_done, 0}});
  return builder.build_program({x});
}

TEST(Loops, LongLoopRunsToCompletion) {
  Runtime runtime(analyze_program(build_counting_loop(/*step=*/1, /*limit=*/300)), make_validation_options());
  EXPECT_THAT(to_doubles(run_first_method(runtime, {make_float_array({1}, {0})})[0]), testing::ElementsAre(300));
}

TEST(Loops, CounterThatSkipsLimitIsRejectedEarly) {
  Runtime runtime(analyze_program(build_counting_loop(/*step=*/2, /*limit=*/301)), make_validation_options());
  EXPECT_THAT(get_error_message([&] { run_first_method(runtime, {make_float_array({1}, {0})}); }),
              testing::HasSubstr("instruction 3 (jump): the loop from instruction 0 does not end within"));
}

/// Builds a loop that computes `sum` = `x` + 1 until `sum` exceeds 40. If `is_accumulating`, `sum` overwrites the input
/// `x`. Otherwise every iteration computes the same `sum`.
Program build_tensor_loop(bool is_accumulating) {
  MethodBuilder builder;
  const ValueId x = builder.add_input({1});
  const ValueId sum = builder.add_call("aten::add.Scalar_out", {x, builder.add_int(1), builder.add_int(1),
                                                                is_accumulating ? x : builder.add_tensor({1})});
  const ValueId is_done =
      builder.add_call("aten::gt.Scalar_out", {sum, builder.add_int(40), builder.add_tensor({1}, DType::Bool)});
  builder.method.instructions.push_back({JumpFalseCall{is_done, 0}});
  return builder.build_program({sum});
}

TEST(Loops, TensorConditionIsRejectedOnlyIfInvariant) {
  Runtime finite_loop_runtime(analyze_program(build_tensor_loop(/*is_accumulating=*/true)), make_validation_options());
  EXPECT_THAT(to_doubles(run_first_method(finite_loop_runtime, {make_float_array({1}, {0})})[0]),
              testing::ElementsAre(41));
  Runtime infinite_loop_runtime(analyze_program(build_tensor_loop(/*is_accumulating=*/false)),
                                make_validation_options());
  EXPECT_THAT(get_error_message([&] { run_first_method(infinite_loop_runtime, {make_float_array({1}, {0})}); }),
              testing::HasSubstr("never ends"));
}

}  // namespace
}  // namespace ptescope::runtime
