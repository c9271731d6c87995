#include <algorithm>
#include <climits>
#include <deque>
#include <numeric>
#include <ranges>
#include <set>

#include "core/analysis/describe.h"
#include "core/format/load.h"
#include "core/partition/nested.h"
#include "core/plan/buffer_graph/buffer_graph.h"
#include "core/plan/replan.h"
#include "core/plan/transform_witness.h"
#include "core/plan/verify/verify.h"
#include "core/program/operands.h"
#include "core/support/error.h"

namespace ptescope::partition {
namespace {

/// Returns a copy of `context.method` with no buffer reuse. The result of an in-place operator also gets memory that is
/// separate from its operand's, because a delegate's arguments must not overlap.
Method assign_disjoint_offsets(const PartitionContext& context) {
  analysis::MethodAnalysis separated_analysis = context.analysis;
  for (const analysis::StorageId id : context.dataflow.storages.get_ids())
    separated_analysis.dataflow.storages[id].alias_set = context.get_alias_set(id);
  return plan::disable_buffer_reuse(separated_analysis);
}

/// Returns what the dataflow verifier needs to check the inputs and outputs of the partition's delegate call.
plan::DelegatedRegion build_delegated_region(const PartitionContext& context, const Partition& partition) {
  plan::DelegatedRegion region{partition.instructions, partition.inputs, partition.outputs, partition.owned_state};
  for (const int instruction : partition.instructions) {
    for (const analysis::Access& access : context.dataflow.get_accesses(instruction)) {
      if (context.find_constant(access.value)) region.constants.insert(access.value);
      if (context.get_view_base(access.value) != access.value)
        region.view_bases[access.value] = context.get_view_base(access.value);
    }
  }
  return region;
}

/// Replaces the partitions of one method with delegate calls. Storages get disjoint offsets, to be packed afterwards.
class MethodRewriter {
 public:
  MethodRewriter(const analysis::MethodAnalysis& analysis, const MethodPartitioning& partitioning,
                 const PartitionSettings& settings, Program& result)
      : context_(analysis, settings.has_nonempty_inputs, settings.profile.get_writer().stores_quantized_weights),
        partitioning_(partitioning),
        writer_(settings.profile.get_writer()),
        result_program_(result),
        disjoint_method_(assign_disjoint_offsets(context_)),
        method_(disjoint_method_) {}

  Method rewrite() {
    method_.instructions.clear();
    // The new index of each original instruction, plus one entry for the end. An instruction that is not in
    // `partitioning_.order`, because it was constant-folded, keeps INT_MAX.
    std::vector<int> new_indices(disjoint_method_.instructions.size() + 1, INT_MAX);
    for (const int instruction_index : partitioning_.order) {
      const int partition_index = partitioning_.partition_indices[instruction_index];
      if (partition_index == MethodPartitioning::kOnCpu) {
        witness_.origins.push_back({instruction_index});
        add_undelegated_instruction(disjoint_method_.instructions[instruction_index]);
      } else if (instruction_index == partitioning_.partitions[partition_index].instructions.front()) {
        witness_.origins.push_back({instruction_index});
        add_delegate_call(partitioning_.partitions[partition_index]);
      }
      new_indices[instruction_index] = std::ssize(method_.instructions) - 1;
    }
    // Retarget each jump to the earliest new index of any instruction at or after its original target.
    new_indices.back() = std::ssize(method_.instructions);
    std::partial_sum(new_indices.rbegin(), new_indices.rend(), new_indices.rbegin(),
                     [](int a, int b) { return std::min(a, b); });
    for (Instruction& instruction : method_.instructions) {
      if (auto* jump = std::get_if<JumpFalseCall>(&instruction.call)) jump->target = new_indices[jump->target];
    }
    clear_unused_values();
    format::import_payloads(method_, result_program_);
    verify_payloads();
    return std::move(method_);
  }

  /// Verifies `planned_method`, the rewritten method with its final offsets, against the original.
  void verify_dataflow(const Method& planned_method) {
    for (const ValueId value : plan::get_persistent_values(context_.analysis)) {
      if (planned_method.get_tensor(value)) witness_.state.emplace_back(value, value);
    }
    // If the original method has hazards (live tensors that overlap in memory), its offsets corrupt its values, so the
    // reference is the copy without buffer reuse.
    const Method& reference = context_.analysis.hazards.empty() ? context_.method : disjoint_method_;
    if (const auto difference = plan::find_semantic_difference(context_.analysis, reference, planned_method, witness_))
      throw_rejected("cannot partition {}: verification failed: {}", planned_method.name, *difference);
  }

 private:
  /// A delegate call that replaces a partition, kept so that its payload can be verified.
  struct NewCall {
    const Partition* partition;
    DelegateId delegate;
    WrittenPayload payload;
  };

  void verify_payloads() const {
    for (const auto& [partition, id, payload] : new_calls_) {
      const Delegate& delegate = method_.delegates[id];
      const auto difference = delegate.graph ? payload.find_difference(*delegate.graph)
                                             : "the payload cannot be parsed: " + delegate.opaque_reason;
      if (difference) {
        throw_rejected("cannot partition {}: payload verification failed for the partition starting at #{}: {}",
                       method_.name, partition->instructions.front(), *difference);
      }
    }
  }

  void add_undelegated_instruction(const Instruction& instruction) {
    method_.instructions.push_back(instruction);
    // If the instruction is a view of a value that received a new allocation, give the view that placement too.
    const KernelCall* call = instruction.get_kernel_call();
    if (!call || method_.operators[call->op].get_kind() != OperatorKind::View ||
        !relocated_values_.contains(call->args[0]))
      return;
    std::get<Tensor>(method_.values[call->result]).placement = method_.get_tensor(call->args[0])->placement;
    relocated_values_.insert(call->result);
  }

  void add_delegate_call(const Partition& partition) {
    WrittenPayload payload = writer_.write_payload({context_, partition, disjoint_method_, result_program_.named_data});
    DelegateCall call{method_.delegates.add({std::string(writer_.backend_id), payload.bytes}), partition.inputs};
    new_calls_.push_back({&partition, call.delegate, std::move(payload)});
    witness_.regions.emplace(method_.instructions.size(), build_delegated_region(context_, partition));
    for (const ValueId output : partition.outputs) {
      call.args.push_back(output);
      // An output that was an alias needs its own allocation, because the delegate writes it.
      if (!context_.get_aliasing_instruction(output)) continue;
      auto& tensor = std::get<Tensor>(method_.values[output]);
      tensor.source = DataSource::None;
      tensor.name.clear();
      allocate_at_arena_end(method_, output);
      relocated_values_.insert(output);
    }
    method_.instructions.push_back({std::move(call)});
  }

  /// Replaces each value that the method no longer references with None. Keeps each tagged state buffer that was not
  /// moved into a delegate.
  void clear_unused_values() {
    std::vector<bool> is_used(method_.values.size());
    const auto mark_used = [&](ValueId id) {
      if (id == kNoValue) return;
      is_used[to_index(id)] = true;
      for (const ValueId item : method_.get_list_items(id)) is_used[to_index(item)] = true;
    };
    std::ranges::for_each(method_.inputs, mark_used);
    std::ranges::for_each(method_.outputs, mark_used);
    for (const Instruction& instruction : method_.instructions) for_each_value(instruction, mark_used);
    for (const TagDecision& tag : partitioning_.tags) {
      if (tag.is_state && tag.outcome != TagDecision::Outcome::Moved)
        mark_used(context_.dataflow.storages[tag.storage].get_defining_value());
    }
    for (const ValueId id : method_.values.get_ids()) {
      if (!is_used[to_index(id)]) method_.values[id] = Null{};
    }
  }

  PartitionContext context_;
  const MethodPartitioning& partitioning_;
  const PayloadWriter& writer_;
  Program& result_program_;
  const Method disjoint_method_;        ///< The source method without buffer reuse.
  Method method_;                       ///< The rewritten method.
  std::set<ValueId> relocated_values_;  ///< Delegate outputs that received a new allocation, and their views.
  std::vector<NewCall> new_calls_;
  plan::TransformWitness witness_;  ///< Maps the rewritten method to the original, for `verify_dataflow`.
};

}  // namespace

Program apply_partitions(const analysis::Analysis& analysis, const PartitionSettings& settings,
                         const std::vector<MethodPartitioning>& methods) {
  Program result = *analysis.program;
  std::deque<MethodRewriter> rewriters;
  for (std::size_t index = 0; index < methods.size(); ++index) {
    const analysis::MethodAnalysis& method = analysis.methods[index];
    for (const TagDecision& tag : methods[index].tags) {
      if (tag.outcome != TagDecision::Outcome::Frozen && tag.outcome != TagDecision::Outcome::Lost) continue;
      throw_rejected("this tagging would break the {} of '{}': {}", analysis::describe_storage(method, tag.storage),
                     method.method->name, tag.reason);
    }
    result.methods[index] = rewriters.emplace_back(method, methods[index], settings, result).rewrite();
  }
  const analysis::Analysis planned_analysis =
      analysis::analyse(std::make_shared<const Program>(plan::assign_offsets(std::move(result), analysis)));
  for (const auto [rewriter, method] : std::views::zip(rewriters, planned_analysis.program->methods))
    rewriter.verify_dataflow(method);
  // Disable the Split rewrite: it saves memory at the cost of speed, and the purpose of delegation is speed.
  // Disable Repartition, so that the calls are the partitions that the preview shows.
  return plan::replan(planned_analysis, {.disabled_rewrites = {plan::Rewrite::Split, plan::Rewrite::Repartition}})
      .program;
}

}  // namespace ptescope::partition
