#include "core/plan/shared_arenas.h"

#include "core/analysis/address_map.h"
#include "core/partition/partition.h"
#include "core/plan/replan.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::plan {
namespace {

/// Returns a method that accumulates its input into state. The state is at byte `state_offset` of arena 1, and the
/// input and the sum start at byte `working_offset`.
Method make_accumulator(const std::string& name, std::uint64_t state_offset, std::uint64_t working_offset) {
  MethodBuilder builder(name);
  const ValueId state = builder.add_tensor_at({1, state_offset}, {4});
  const ValueId x = builder.method.inputs.emplace_back(builder.add_tensor_at({1, working_offset}, {4}));
  const ValueId sum = builder.add_call(
      "aten::add.out", {state, x, builder.add_int(1), builder.add_tensor_at({1, working_offset + 16}, {4})});
  builder.add_call("aten::copy_", {state, sum, builder.add_value(false)});
  return builder.build_program({sum}).methods[0];
}

Method make_stateless_method(const std::string& name) {
  MethodBuilder builder(name);
  return builder.build_program({builder.add_same_shape_call("aten::sin.out", {builder.add_input({256})})}).methods[0];
}

/// Returns the analyses of `program` after a replan, after an `offsets_only` replan, and after XNNPACK partitioning.
std::vector<std::shared_ptr<const analysis::Analysis>> apply_each_transform(const Program& program) {
  const auto original = analyze_program(program);
  const partition::PartitionSettings settings{partition::find_profile("xnnpack")};
  return {analyze_program(replan(*original).program),
          analyze_program(replan(*original, {.offsets_only = true}).program),
          analyze_program(
              partition::apply_partitions(*original, settings, partition::partition_program(*original, settings)))};
}

/// Expects that no other method uses the bytes of the first state buffer of method `state_method_index`.
void expect_isolated(const analysis::Analysis& analysis, int state_method_index) {
  const analysis::ByteRange state = analysis::get_range(analysis.methods[state_method_index].state.at(0).tensor);
  for (const analysis::MethodAnalysis& other : analysis.methods) {
    for (const analysis::Storage& storage : other.dataflow.storages) {
      const bool is_used_by_other_method =
          &other != &analysis.methods[state_method_index] && storage.kind != analysis::StorageKind::Unused;
      EXPECT_FALSE(is_used_by_other_method && analysis::get_range(storage).overlaps(state)) << other.method->name;
    }
  }
}

TEST(SharedArenas, StateThatNoOtherMethodOverwroteStaysIsolated) {
  const Program program{
      {make_accumulator("first", 4096, 0), make_stateless_method("other"), make_accumulator("second", 8192, 64)}};
  for (const auto& result : apply_each_transform(program)) {
    expect_isolated(*result, 0);
    expect_isolated(*result, 2);
    // The input and the result of "other" take 1024 bytes each. Its arena may be up to 128 bytes larger than both.
    EXPECT_LE(result->methods[1].arenas[0].bytes, 2048 + 128);
  }
}

TEST(SharedArenas, SharedStateKeepsACommonAddress) {
  Program program{{make_accumulator("first", 0, 16), make_accumulator("second", 0, 64)}};
  MethodBuilder builder;
  builder.method = program.methods[1];
  program.methods[1] =
      builder
          .build_program({builder.add_call(
              "aten::repeat.out", {builder.method.outputs[0], builder.add_int_list({8}), builder.add_tensor({32})})})
          .methods[0];
  for (const auto& result : apply_each_transform(program))
    EXPECT_EQ(result->methods[0].state.at(0).tensor.placement, result->methods[1].state.at(0).tensor.placement);
}

TEST(SharedArenas, TheVerifierRejectsStateThatOverlapsAnotherMethodsTensors) {
  const auto original = analyze_program(Program{{make_accumulator("first", 4096, 0), make_stateless_method("other")}});
  const auto moved = analyze_program(Program{{make_accumulator("first", 32, 0), make_stateless_method("other")}});
  // The state of "first" is value 0 in both programs, and "other" has no state.
  const StateRenumbering renumbering{{{ValueId{0}, ValueId{0}}}, {}};
  EXPECT_EQ(find_clobbered_state(*original, *original, renumbering), std::nullopt);
  EXPECT_THAT(find_clobbered_state(*original, *moved, renumbering),
              testing::Optional(testing::HasSubstr("would be overwritten")));
}

}  // namespace
}  // namespace ptescope::plan
