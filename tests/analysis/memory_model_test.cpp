#include <random>

#include "core/analysis/allocator_pools.h"
#include "core/analysis/context_memory.h"
#include "core/analysis/describe_memory.h"
#include "core/analysis/repeated_packing.h"
#include "core/analysis/workspace.h"
#include "core/program/backend_traits.h"
#include "core/program/payload_memory.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::analysis {
namespace {

PayloadMemory estimate_xnnpack_memory(const Method& graph) {
  return get_backend_traits("XnnpackBackend").estimate_payload_memory(graph);
}

TEST(MemoryModel, CountsOnePackedCopyPerDelegateEntryAndNotPerCall) {
  const auto analysis = load_and_analyze("repacked-weights/model.pte");
  const std::vector<RepeatedPacking> packings = find_repeated_packings(*analysis);
  ASSERT_EQ(packings.size(), 1);
  EXPECT_EQ(packings[0].copy_count, 20);
  EXPECT_EQ(packings[0].copy_bytes, 4 * (128 * 128 + 128));

  Program program = *analysis->program;
  program.methods[0].delegates.resize(1);
  for (Instruction& instruction : program.methods[0].instructions) {
    if (auto* call = std::get_if<DelegateCall>(&instruction.call)) call->delegate = DelegateId{0};
  }
  const auto shared = analyze_program(std::move(program));
  EXPECT_THAT(find_repeated_packings(*shared), testing::IsEmpty());
  EXPECT_LT(shared->memory.get_ram_bytes(), 2 * packings[0].copy_bytes);
}

TEST(MemoryModel, TransientIndirectionBuffersMoveToTheWorkspace) {
  constexpr std::uint32_t kTransientIndirectionFlag = 0x20;
  const auto analysis = load_and_analyze("memory-segmenter/model.pte");
  Method graph = *analysis->program->methods[0].delegates.front().graph;
  const PayloadMemory persistent = estimate_xnnpack_memory(graph);
  for (Instruction& instruction : graph.instructions)
    std::get<KernelCall>(instruction.call).backend_flags |= kTransientIndirectionFlag;
  const PayloadMemory transient = estimate_xnnpack_memory(graph);
  // The pools keep their buffers.
  EXPECT_GT(transient.indirection_bytes, 0);
  EXPECT_LT(transient.indirection_bytes, persistent.indirection_bytes / 4);
  EXPECT_GE(transient.workspace_bytes, persistent.workspace_bytes);
}

/// Concatenations run neither in place nor fused, so the planner can only add fragmentation to the peak of live bytes.
TEST(MemoryModel, WorkspaceIsBetweenThePeakAndTheSumOfTheIntermediates) {
  constexpr std::uint64_t kTailBytes = 32;
  std::mt19937 random(1);
  for (int trial = 0; trial < 50; ++trial) {
    MethodBuilder builder;
    std::vector<ValueId> tensors{builder.add_input({16})};
    std::uint64_t total_bytes = 0;
    for (int node_index = 0; node_index < 20; ++node_index) {
      const std::vector<ValueId> operands{tensors.back(), tensors[random() % tensors.size()]};
      std::int64_t size = 0;
      for (const ValueId id : operands) size += builder.method.get_tensor(id)->sizes[0];
      total_bytes += 4 * size;
      tensors.push_back(builder.add_tensor({size}));
      builder.add_call("xnnpack::cat", {builder.add_value(TensorList{operands}), builder.add_int(0), tensors.back()});
    }
    Program program = builder.build_program({tensors.back()});
    Method& graph = program.methods[0];
    graph.graph_traits.is_backend_graph = true;
    graph.arenas.clear();
    for (const ValueId id : tensors) std::get<Tensor>(graph.values[id]).placement.reset();
    for (Instruction& instruction : graph.instructions) std::get<KernelCall>(instruction.call).result = kNoValue;
    const std::uint64_t workspace_bytes = estimate_xnnpack_memory(graph).workspace_bytes - kTailBytes;
    EXPECT_GE(workspace_bytes, estimate_graph_workspace(analyze_program(std::move(program))->methods[0]).bytes);
    EXPECT_LE(workspace_bytes, total_bytes);
  }
}

TEST(MemoryModel, PoolsUseTheStructSizesOf32BitArm) {
  MethodBuilder builder;
  const auto analysis = analyze_program(
      builder.build_program({builder.add_same_shape_call("aten::sin.out", {builder.add_input({2, 3})})}));
  const MicrocontrollerPools pools = compute_microcontroller_pools(analysis->methods).value();
  // 2 values, 1 input flag and its padding, 2 tensors with strides, a chain, 1 instruction and its 3 arguments.
  EXPECT_EQ(pools.sizes.method_bytes, 2 * 16 + 4 + 2 * (8 + 32) + 4 + 16 + 12 + 3 * 4);
  EXPECT_EQ(pools.sizes.temporary_bytes, 3 * (12 + 16));
  EXPECT_THAT(describe_memory_notes(*analysis), testing::ElementsAre(testing::HasSubstr("needs 160 bytes")));
  EXPECT_FALSE(compute_microcontroller_pools(load_and_analyze("memory-segmenter/model.pte")->methods));
}

TEST(MemoryModel, ContextFormulaPredictsAnotherExport) {
  const auto short_export = load_and_analyze("memory-context-50/model.pte");
  const auto long_export = load_and_analyze("memory-context-200/model.pte");
  const ContextMemory short_memory = estimate_context_memory(*short_export).value();
  const ContextMemory long_memory = estimate_context_memory(*long_export).value();
  EXPECT_NEAR(short_memory.estimate_ram_bytes(50), short_export->memory.get_ram_bytes(), 1);
  // The fragmentation of the arena differs between exports.
  EXPECT_NEAR(short_memory.estimate_ram_bytes(200) / long_export->memory.get_ram_bytes(), 1, 0.2);
  EXPECT_NEAR(long_memory.estimate_ram_bytes(50) / short_export->memory.get_ram_bytes(), 1, 0.2);
  // The causal mask has one byte per pair of positions.
  EXPECT_NEAR(long_memory.read_only.bytes_per_token_squared, 1, 1e-6);
  EXPECT_FALSE(estimate_context_memory(*load_and_analyze("memory-segmenter/model.pte")));
}

}  // namespace
}  // namespace ptescope::analysis
