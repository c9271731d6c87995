#include <algorithm>

#include "core/check/check.h"
#include "core/format/load.h"
#include "core/format/save.h"
#include "core/partition/partition.h"
#include "core/plan/replan.h"
#include "tests/support/testing.h"

namespace ptescope::backends::ethos_u {
namespace {

constexpr const char* kPlannedScratchFixture = "ethos-u-planned-scratch/model.pte";

std::vector<DelegateCall*> list_npu_calls(Method& method) {
  std::vector<DelegateCall*> calls;
  for (Instruction& instruction : method.instructions) {
    auto* call = std::get_if<DelegateCall>(&instruction.call);
    if (call && method.delegates[call->delegate].backend == "EthosUBackend") calls.push_back(call);
  }
  return calls;
}

/// Serializes and reads `original`. Expects that each of its two NPU calls has its input and output in its scratch
/// buffer, at the offsets that Vela chose, and that the checks report no error.
void expect_arguments_in_scratch(const Program& original) {
  Program program = format::read_program({{}, format::serialize_to_blob(original)});
  Method& method = program.methods[0];
  ASSERT_EQ(list_npu_calls(method).size(), 2);
  for (const DelegateCall* call : list_npu_calls(method)) {
    const Method& graph = *method.delegates[call->delegate].graph;
    const std::uint64_t scratch_offset = call->scratch.at(0).placement.offset;
    EXPECT_EQ(method.get_tensor(call->args[0])->placement->offset,
              scratch_offset + graph.get_tensor(graph.inputs[0])->placement->offset);
    EXPECT_EQ(method.get_tensor(call->args[1])->placement->offset,
              scratch_offset + graph.get_tensor(graph.outputs[0])->placement->offset);
  }
  EXPECT_THAT(check::run_error_checks(*analyze_program(program)),
              testing::Each(testing::Field(&check::Finding::severity, testing::Ne(check::Severity::Error))));
}

bool has_finding(Program program, std::string_view rule) {
  return std::ranges::contains(check::run_checks(*analyze_program(std::move(program))), rule, &check::Finding::rule);
}

TEST(EthosUPlannedScratch, CountsArgumentsInsideScratchOnce) {
  const auto analysis = load_and_analyze(kPlannedScratchFixture);
  expect_arguments_in_scratch(*analysis->program);
  const analysis::MethodAnalysis& method = analysis->methods[0];
  const int call_index = method.delegate_boundaries[0].instruction_index;
  EXPECT_EQ(method.arenas[0].live_bytes[call_index],
            method.method->instructions[call_index].get_delegate_call()->scratch[0].bytes);
}

TEST(EthosUPlannedScratch, ReportsOutputAtAnotherOffsetOfScratch) {
  Program program = format::load_program(get_fixture_path(kPlannedScratchFixture));
  Method& method = program.methods[0];
  const DelegateCall& call = *list_npu_calls(method)[0];
  Placement& placement = *std::get<Tensor>(method.values[call.args[1]]).placement;
  // Moves the output to the start of the scratch buffer, or 16 bytes into it if Vela already placed it at the start.
  placement.offset = call.scratch[0].placement.offset + (placement == call.scratch[0].placement ? 16 : 0);
  const auto analysis = analyze_program(program);
  const analysis::Dataflow& dataflow = analysis->methods[0].dataflow;
  EXPECT_TRUE(std::ranges::any_of(analysis->methods[0].hazards, [&](const analysis::Hazard& hazard) {
    return dataflow.storages[hazard.writer].kind == analysis::StorageKind::Scratch;
  }));
}

TEST(EthosUPlannedScratch, ReportsOverwriteOfOutputInsideScratch) {
  Program program = format::load_program(get_fixture_path(kPlannedScratchFixture));
  Method& method = program.methods[0];
  // Returns the first call's output from the method, which keeps it live to the end, and places the method's original
  // output at the same address, so that a later kernel overwrites it.
  method.outputs.push_back(list_npu_calls(method)[0]->args[1]);
  std::get<Tensor>(method.values[method.outputs[0]]).placement = method.get_tensor(method.outputs[1])->placement;
  EXPECT_TRUE(has_finding(program, "overlap"));
}

TEST(EthosUPlannedScratch, ReportsScratchThatIsTooSmall) {
  Program program = format::load_program(get_fixture_path(kPlannedScratchFixture));
  EXPECT_FALSE(has_finding(program, "ethos-u-load"));
  list_npu_calls(program.methods[0])[0]->scratch[0].bytes -= 16;
  EXPECT_TRUE(has_finding(program, "ethos-u-load"));
}

TEST(EthosUPlannedScratch, ReplanMovesArgumentsWithScratch) {
  const auto exported = load_and_analyze(kPlannedScratchFixture);
  Program program_without_reuse = *exported->program;
  program_without_reuse.methods[0] = plan::disable_buffer_reuse(exported->methods[0]);
  expect_arguments_in_scratch(program_without_reuse);
  for (const bool offsets_only : {false, true}) {
    const plan::Replan result = plan::replan(*analyze_program(program_without_reuse), {.offsets_only = offsets_only});
    EXPECT_LT(result.methods[0].working_after, result.methods[0].working_before);
    expect_arguments_in_scratch(result.program);
    expect_arguments_in_scratch(plan::replan(*exported, {.offsets_only = offsets_only}).program);
  }
}

TEST(EthosUPlannedScratch, PartitionMovesArgumentsWithScratch) {
  const auto analysis = load_and_analyze(kPlannedScratchFixture);
  const partition::PartitionSettings settings{
      partition::parse_profile(R"({"name": "sorter", "dtypes": ["float32", "int64"], "operators": ["aten::sort"]})")};
  const Program result = partition::apply_partitions(*analysis, settings, partition_program(*analysis, settings));
  EXPECT_EQ(result.methods[0].delegates.size(), 3);
  expect_arguments_in_scratch(result);
}

/// Returns the names of the kernel calls whose entry in `partition_indices` is `kOnCpu`.
std::vector<std::string> list_cpu_kernels(const Method& method, const std::vector<int>& partition_indices) {
  std::vector<std::string> names;
  for (std::size_t index = 0; index < method.instructions.size(); ++index) {
    if (partition_indices[index] == partition::MethodPartitioning::kOnCpu &&
        method.instructions[index].get_kernel_call())
      names.push_back(get_instruction_name(method, method.instructions[index]));
  }
  return names;
}

TEST(EthosUProfile, PredictsPartitionsOfExporter) {
  const Method exported = format::load_program(get_fixture_path(kPlannedScratchFixture)).methods[0];
  const auto undelegated = load_and_analyze("ethos-u-undelegated/model.pte");
  for (const char* profile_name : {"ethos-u55", "ethos-u85"}) {
    const partition::MethodPartitioning prediction =
        partition::partition_program(*undelegated, {partition::find_profile(profile_name)})[0];
    EXPECT_EQ(prediction.partitions.size(), exported.delegates.size());
    EXPECT_EQ(
        list_cpu_kernels(undelegated->program->methods[0], prediction.partition_indices),
        list_cpu_kernels(exported, std::vector(exported.instructions.size(), partition::MethodPartitioning::kOnCpu)));
  }
}

TEST(EthosUProfile, DelegatesNothingOfFloatModel) {
  const auto analysis = load_and_analyze("inception-portable/model.pte");
  EXPECT_THAT(partition::partition_program(*analysis, {partition::find_profile("ethos-u55")})[0].partitions,
              testing::IsEmpty());
}

}  // namespace
}  // namespace ptescope::backends::ethos_u
