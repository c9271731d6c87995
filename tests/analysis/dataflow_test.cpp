#include <rapidcheck.h>

#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::analysis {
namespace {

const Storage& get_value_storage(const Dataflow& dataflow, ValueId value) {
  return dataflow.storages[*dataflow.get_storage(value)];
}

TEST(Dataflow, ViewAliasesLastWriterOfItsAddress) {
  // `first` and `second` have the same placement: offset 16 of arena 1.
  MethodBuilder builder;
  const ValueId x = builder.add_input({4});
  const ValueId first = builder.add_call("aten::sin.out", {x, builder.add_tensor_at({1, 16}, {4})});
  const ValueId first_view = builder.add_view(first, {2, 2});
  const ValueId intermediate = builder.add_same_shape_call("aten::exp.out", {first_view});
  const ValueId second = builder.add_call("aten::cos.out", {intermediate, builder.add_tensor_at({1, 16}, {2, 2})});
  const ValueId second_view = builder.add_view(second, {4});
  const auto analysis =
      analyze_program(builder.build_program({builder.add_same_shape_call("aten::exp.out", {second_view})}));
  const MethodAnalysis& method = analysis->methods[0];
  EXPECT_EQ(get_value_storage(method.dataflow, first_view).values, (std::vector{first, first_view}));
  EXPECT_EQ(get_value_storage(method.dataflow, second_view).get_lifetime(), (Interval{2, 3}));
  EXPECT_TRUE(method.state.empty());
  EXPECT_TRUE(method.hazards.empty());
  EXPECT_EQ(method.arenas[0].peak_live_bytes, 32);
}

TEST(Dataflow, AdjacentOutputsFormOneAliasSet) {
  MethodBuilder builder;
  const ValueId x = builder.add_input({4});
  const ValueId left = builder.add_same_shape_call("aten::sin.out", {x});
  const ValueId right = builder.add_same_shape_call("aten::cos.out", {x});
  // `right` directly follows `left` in the arena, so this view spans both.
  const ValueId concatenated = builder.add_view(left, {8});
  const auto analysis =
      analyze_program(builder.build_program({builder.add_same_shape_call("aten::exp.out", {concatenated})}));
  const Dataflow& dataflow = analysis->methods[0].dataflow;
  EXPECT_EQ(dataflow.get_storages(concatenated).size(), 2);
  EXPECT_EQ(get_value_storage(dataflow, right).alias_set, get_value_storage(dataflow, left).alias_set);
  EXPECT_EQ(get_value_storage(dataflow, left).get_lifetime(), (Interval{0, 2}));
}

TEST(Dataflow, OutputOverlappingInputIsHazardOnlyForSomeKernels) {
  // Counts the hazards of a call whose 64-byte input is at arena offset 0, and whose output is at `output_offset`.
  const auto count_hazards = [](std::string_view operator_name, std::uint64_t output_offset) {
    MethodBuilder builder;
    const ValueId x = builder.add_input({4, 4});
    return analyze_program(builder.build_program({builder.add_call(
                               operator_name, {x, x, builder.add_tensor_at({1, output_offset}, {4, 4})})}))
        ->methods[0]
        .hazards.size();
  };
  EXPECT_EQ(count_hazards("aten::mul.out", 0), 0);
  EXPECT_EQ(count_hazards("aten::mul.out", 16), 1);
  EXPECT_EQ(count_hazards("aten::mm.out", 0), 1);
  EXPECT_EQ(count_hazards("aten::mm.out", 64), 0);
}

TEST(Dataflow, LoopInvariantIsLiveUntilLastIteration) {
  MethodBuilder builder;
  const ValueId condition = builder.add_input({1}, DType::Bool);
  const ValueId loop_invariant = builder.add_same_shape_call("aten::sin.out", {builder.add_input({4})});
  const ValueId loop_local = builder.add_same_shape_call("aten::cos.out", {loop_invariant});
  const ValueId overwriting = builder.add_call("aten::exp.out", {loop_local, builder.add_view(loop_invariant, {4})});
  builder.method.instructions.push_back({JumpFalseCall{condition, /*target=*/1}});
  const auto analysis = analyze_program(builder.build_program({overwriting}));
  const MethodAnalysis& method = analysis->methods[0];
  EXPECT_EQ(get_value_storage(method.dataflow, loop_invariant).live_intervals, (std::vector<Interval>{{0, 3}}));
  EXPECT_EQ(get_value_storage(method.dataflow, loop_local).live_intervals, (std::vector<Interval>{{1, 2}}));
  ASSERT_EQ(method.hazards.size(), 1);
  EXPECT_EQ(method.hazards[0].instruction_index, 2);
}

TEST(Dataflow, LoopCarriedValuesAndStackedOutputsAreNotState) {
  for (const char* fixture_name : {"scan-carry/model.pte", "map-with-cond/model.pte"}) {
    const auto analysis = load_and_analyze(fixture_name);
    EXPECT_TRUE(analysis->methods[0].state.empty()) << fixture_name;
    EXPECT_TRUE(analysis->methods[0].hazards.empty()) << fixture_name;
  }
}

TEST(Dataflow, OpaqueKernelHasScratchArgumentAndMayWriteState) {
  MethodBuilder builder;
  const ValueId state = builder.add_tensor({4});
  const ValueId x = builder.add_input({4});
  const ValueId scratch = builder.add_tensor({32}, DType::UInt8);
  const auto analysis =
      analyze_program(builder.build_program({builder.add_same_shape_call("vendor::conv.out", {x, state, scratch})}));
  const MethodAnalysis& method = analysis->methods[0];
  EXPECT_EQ(get_value_storage(method.dataflow, scratch).kind, StorageKind::Scratch);
  ASSERT_EQ(method.state.size(), 1);
  EXPECT_TRUE(method.state[0].is_written());
  EXPECT_FALSE(method.costs[0].is_flop_count_known);
}

TEST(Dataflow, LastInputOfOpaqueDelegateCallMayBeView) {
  MethodBuilder builder;
  const ValueId view = builder.add_view(builder.add_same_shape_call("aten::sin.out", {builder.add_input({4})}), {2, 2});
  const std::vector outputs{builder.add_tensor({4}), builder.add_tensor({4})};
  builder.method.instructions.push_back(
      {DelegateCall{builder.method.delegates.add({"Npu"}), {view, outputs[0], outputs[1]}}});
  const auto analysis = analyze_program(builder.build_program(outputs));
  EXPECT_EQ(analysis->methods[0].delegate_boundaries.at(0).outputs, outputs);
  EXPECT_TRUE(analysis->methods[0].delegate_boundaries[0].is_io_split_inferred);
  EXPECT_EQ(analysis->flops.get_delegated_fraction(), std::nullopt);
}

TEST(Dataflow, PlannedRangeOfInPlaceResultIsNeverLive) {
  const auto analysis = load_and_analyze("v1.0-attention-in-place/model.pte");
  const MethodAnalysis& method = analysis->methods[0];
  const KernelCall& cache_update_call = *method.method->instructions[6].get_kernel_call();
  EXPECT_EQ(method.dataflow.get_storage(cache_update_call.result),
            method.dataflow.get_storage(cache_update_call.args[0]));
  // 3216 is the fixture's peak without the bytes that the exporter planned for the call's return slot.
  EXPECT_EQ(method.arenas[0].peak_live_bytes, 3216);
}

/// Equal-sized tensors are placed in random slots. A simulation detects whether any instruction reads a tensor that an
/// earlier instruction has overwritten, or that the reading instruction overwrites with its own result.
TEST(Dataflow, HazardsAndLiveBytesMatchSimulation) {
  EXPECT_TRUE(rc::check([] {
    MethodBuilder builder;
    std::vector values{builder.add_input({2, 2})};
    // Both are indexed like `values`. A slot is a 16-byte range of the arena.
    std::vector<int> slots{0}, last_read_indices{0};
    std::map<int, int> last_value_index_by_slot{{0, 0}};
    bool has_stale_read = false;
    const int instruction_count = *rc::gen::inRange(1, 12);
    for (int index = 0; index < instruction_count; ++index) {
      const int lhs_index = *rc::gen::inRange(std::max(0, index - 2), index + 1);
      const int slot = *rc::gen::inRange(0, 12);
      has_stale_read |= last_value_index_by_slot[slots[lhs_index]] != lhs_index ||
                        last_value_index_by_slot[slots[index]] != index || slot == slots[lhs_index] ||
                        slot == slots[index];
      last_read_indices[lhs_index] = last_read_indices[index] = index;
      values.push_back(builder.add_call(
          "aten::mm.out", {values[lhs_index], values[index], builder.add_tensor_at({1, 16U * slot}, {2, 2})}));
      slots.push_back(slot);
      last_read_indices.push_back(index);
      last_value_index_by_slot[slot] = index + 1;
    }
    const auto analysis = analyze_program(builder.build_program({values.back()}));
    RC_ASSERT(analysis->methods[0].hazards.empty() != has_stale_read);
    for (int index = 0; index < instruction_count && !has_stale_read; ++index) {
      const auto live_count = std::count_if(last_read_indices.begin(), last_read_indices.begin() + index + 2,
                                            [&](int last_read_index) { return last_read_index >= index; });
      RC_ASSERT(analysis->methods[0].arenas[0].live_bytes[index] == 16U * live_count);
    }
  }));
}

}  // namespace
}  // namespace ptescope::analysis
