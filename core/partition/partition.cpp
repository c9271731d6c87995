#include "core/partition/partition.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

#include "core/analysis/live_range.h"
#include "core/format/save.h"
#include "core/partition/payload_writer.h"
#include "core/partition/schedule.h"
#include "core/partition/support.h"
#include "core/partition/tagging.h"
#include "core/support/error.h"

namespace ptescope::partition {
namespace {

class Partitioner {
 public:
  Partitioner(const analysis::Analysis& program_analysis, const analysis::MethodAnalysis& analysis,
              const PartitionSettings& settings)
      : program_analysis_(program_analysis),
        settings_(settings),
        writer_(settings.profile.get_writer()),
        context_(analysis, settings.has_nonempty_inputs, writer_.stores_quantized_weights),
        schedule_(context_),
        instruction_count_(std::ssize(analysis.costs)),
        is_ownable_(context_.dataflow.storages.size()) {}

  MethodPartitioning run_partitioning() && {
    for (const analysis::StateBuffer& buffer : context_.analysis.state) {
      if (buffer.delegate || !(settings_.move_state_to_delegates || is_tagged(settings_, context_.analysis, buffer)))
        continue;
      is_ownable_[to_index(buffer.storage)] =
          !find_unownable_reason(program_analysis_, context_, settings_.profile, buffer);
    }
    do {
      build_partitions();
    } while (assign_state_ownership());
    fold_constants();
    find_boundaries();
    group_undelegated_instructions();
    rank_blocking_operators();
    compute_peak_live_bytes();
    partitioning_.tags = decide_tags(program_analysis_, context_, settings_, partitioning_);
    return std::move(partitioning_);
  }

 private:
  static constexpr int kOnCpu = MethodPartitioning::kOnCpu;

  const Operator* get_operator(int instruction_index) const {
    const KernelCall* call = context_.method.instructions[instruction_index].get_kernel_call();
    return call ? &context_.method.operators[call->op] : nullptr;
  }

  void build_partitions() {
    unsupported_reasons_.clear();
    is_delegated_.clear();
    for (int instruction_index = 0; instruction_index < instruction_count_; ++instruction_index) {
      // A foldable instruction is never delegated. `fold_constants` later removes it unless the CPU needs its result,
      // so the reason is reported only in that case.
      unsupported_reasons_.push_back(
          context_.is_foldable(instruction_index)
              ? UnsupportedReason{"it computes a constant that a CPU instruction uses"}
              : find_unsupported_reason(context_, settings_, is_ownable_, instruction_index));
    }
    keep_shared_delegates();
    reject_incomplete_groups();
    if (settings_.profile.requires_quantization) reject_unquantized_instructions(context_, unsupported_reasons_);
    for (const std::optional<UnsupportedReason>& reason : unsupported_reasons_) is_delegated_.push_back(!reason);
    const std::vector<int> phases = schedule_.assign_sunk_phases(is_delegated_);
    partitioning_ = {.partition_indices = std::vector(instruction_count_, kOnCpu),
                     .order = std::vector<int>(instruction_count_)};
    std::ranges::iota(partitioning_.order, 0);
    std::ranges::stable_sort(partitioning_.order, {}, [&](int instruction_index) { return phases[instruction_index]; });
    for (auto first = partitioning_.order.begin(); first != partitioning_.order.end();) {
      const auto end = std::find_if(first, partitioning_.order.end(),
                                    [&](int instruction_index) { return phases[instruction_index] != phases[*first]; });
      if (is_delegated_[*first]) add_partition({first, end});
      first = end;
    }
  }

  /// Excludes from the partitions the calls of an existing delegate that has several mergeable calls and more than
  /// `kMaxDuplicatedBytes` of constants. Each payload that merged one of the calls would get a copy of the constants.
  void keep_shared_delegates() {
    constexpr std::uint64_t kMaxDuplicatedBytes = 64 << 10;
    std::map<DelegateId, std::vector<int>> calls_by_delegate;
    for (int instruction_index = 0; instruction_index < instruction_count_; ++instruction_index) {
      const DelegateCall* call = context_.method.instructions[instruction_index].get_delegate_call();
      if (call && !unsupported_reasons_[instruction_index])
        calls_by_delegate[call->delegate].push_back(instruction_index);
    }
    for (const auto& [delegate, instruction_indices] : calls_by_delegate) {
      std::uint64_t constant_bytes = 0;
      for (const Value& value : context_.method.delegates[delegate].graph->values) {
        if (const auto* tensor = std::get_if<Tensor>(&value); tensor && tensor->has_data())
          constant_bytes += tensor->get_size_bytes();
      }
      if (instruction_indices.size() == 1 || constant_bytes <= kMaxDuplicatedBytes) continue;
      for (const int instruction_index : instruction_indices) {
        unsupported_reasons_[instruction_index] =
            UnsupportedReason{fmt::format("{}, and shares its weights with another call", kAlreadyDelegatedReason)};
      }
    }
  }

  /// Keeps each group of `PayloadWriter::list_inseparable_instructions` on the CPU if one of its members is.
  void reject_incomplete_groups() {
    for (int instruction_index = 0; writer_.list_inseparable_instructions && instruction_index < instruction_count_;
         ++instruction_index) {
      if (!unsupported_reasons_[instruction_index]) continue;
      for (const int member_index : writer_.list_inseparable_instructions(context_, instruction_index)) {
        if (unsupported_reasons_[member_index]) continue;
        unsupported_reasons_[member_index] = UnsupportedReason{"it is fused with an operator that is not delegated"};
      }
    }
  }

  /// Adds a partition, unless it has at most one existing delegate call and otherwise only views or scalar operators,
  /// which are called zero-cost. Those instructions then stay in the method, with a recorded reason.
  void add_partition(std::vector<int> instruction_indices) {
    const auto is_call = [&](int instruction_index) { return !get_operator(instruction_index); };
    const int call_count = std::ranges::count_if(instruction_indices, is_call);
    const auto is_call_or_zero_cost = [&](int instruction_index) {
      return is_call(instruction_index) || is_primitive(get_operator(instruction_index)->get_kind());
    };
    if (call_count <= 1 && std::ranges::all_of(instruction_indices, is_call_or_zero_cost)) {
      for (const int instruction_index : instruction_indices) {
        unsupported_reasons_[instruction_index] =
            UnsupportedReason{is_call(instruction_index) ? kAlreadyDelegatedReason
                                                         : "its partition would contain only zero-cost operators"};
      }
      return;
    }
    for (const int instruction_index : instruction_indices)
      partitioning_.partition_indices[instruction_index] = std::ssize(partitioning_.partitions);
    partitioning_.partitions.push_back(
        {.instructions = std::move(instruction_indices), .merged_call_count = call_count});
  }

  /// Assigns each ownable buffer to the partition that has all of its uses. Any other ownable buffer is marked as not
  /// ownable, and the function returns true: that buffer's writes must stay on the CPU, so the caller must repartition.
  bool assign_state_ownership() {
    bool needs_repartition = false;
    for (const analysis::StorageId id : context_.dataflow.storages.get_ids()) {
      if (!is_ownable_[to_index(id)]) continue;
      const std::vector<int> user_partition_indices = find_user_partitions(context_, partitioning_, id);
      if (user_partition_indices.size() == 1 && user_partition_indices[0] != kOnCpu) {
        partitioning_.partitions[user_partition_indices[0]].owned_state.push_back(id);
      } else {
        is_ownable_[to_index(id)] = false;
        needs_repartition = true;
      }
    }
    return needs_repartition;
  }

  /// Marks as `kFolded`, and removes from the order, each foldable instruction whose result only partitions read.
  void fold_constants() {
    for (int instruction_index = instruction_count_ - 1; instruction_index >= 0; --instruction_index) {
      if (!context_.is_foldable(instruction_index)) continue;
      const analysis::Storage& result = context_.dataflow.storages[*context_.dataflow.get_storage(
          context_.method.instructions[instruction_index].get_kernel_call()->result)];
      const auto needs_cpu = [&](const analysis::Access& use) {
        return use.is_read() &&
               (partitioning_.partition_indices[use.instruction_index] == kOnCpu || !context_.find_constant(use.value));
      };
      if (!result.is_output && std::ranges::none_of(result.accesses, needs_cpu))
        partitioning_.partition_indices[instruction_index] = MethodPartitioning::kFolded;
    }
    std::erase_if(partitioning_.order, [&](int instruction_index) {
      return partitioning_.partition_indices[instruction_index] == MethodPartitioning::kFolded;
    });
  }

  std::uint64_t get_value_bytes(ValueId value) const {
    return context_.method.get_tensor(value) ? context_.method.get_tensor(value)->get_size_bytes() : 0;
  }

  /// Records that the partition `user_partition_index` (or the CPU, for `kOnCpu`) reads `value`. If `value` is produced
  /// elsewhere, adds it to the inputs of the reading partition and to the outputs of the producing partition.
  void record_use(int user_partition_index, ValueId value, analysis::StorageId storage) {
    if (user_partition_index >= 0 && (context_.find_constant(value) || is_ownable_[to_index(storage)])) return;
    if (user_partition_index >= 0 && !writer_.supports_scalar_inputs && !context_.method.get_tensor(value)) return;
    // `produced_value` is the value that the producer outputs.
    // It is the value that defines the storage, unless an instruction creates `value` as an alias.
    const ValueId produced_value =
        context_.get_aliasing_instruction(value) ? value : context_.dataflow.storages[storage].get_defining_value();
    const auto producer_index = context_.get_producer(produced_value);
    const int producer_partition_index = producer_index ? partitioning_.partition_indices[*producer_index] : kOnCpu;
    if (producer_partition_index == user_partition_index) return;
    if (producer_partition_index >= 0 && boundary_values_.emplace(producer_partition_index, produced_value).second) {
      partitioning_.partitions[producer_partition_index].outputs.push_back(produced_value);
      partitioning_.partitions[producer_partition_index].output_bytes += get_value_bytes(produced_value);
    }
    if (user_partition_index >= 0 && boundary_values_.emplace(user_partition_index, value).second) {
      partitioning_.partitions[user_partition_index].inputs.push_back(value);
      partitioning_.partitions[user_partition_index].input_bytes += get_value_bytes(value);
    }
  }

  /// Fills in the inputs and outputs of each partition, `boundary_bytes`, and the FLOP counts.
  void find_boundaries() {
    partitioning_.flop_counts.is_complete = context_.analysis.flops.is_complete;
    for (const int instruction_index : partitioning_.order) {
      const int user_partition_index = partitioning_.partition_indices[instruction_index];
      for (const analysis::Access& access : context_.dataflow.get_accesses(instruction_index)) {
        if (access.is_read()) record_use(user_partition_index, access.value, access.storage);
      }
      const double flop_count = context_.analysis.costs[instruction_index].flop_count;
      (user_partition_index >= 0 || context_.method.instructions[instruction_index].get_delegate_call()
           ? partitioning_.flop_counts.delegated
           : partitioning_.flop_counts.undelegated) += flop_count;
      if (user_partition_index >= 0) partitioning_.partitions[user_partition_index].flop_count += flop_count;
    }
    for (const ValueId output : context_.method.outputs) {
      for (const ValueId item : context_.method.get_list_items(output)) {
        for (const analysis::StorageId storage : context_.dataflow.get_storages(item))
          record_use(kOnCpu, item, storage);
      }
    }
    for (const Partition& partition : partitioning_.partitions)
      partitioning_.boundary_bytes += partition.input_bytes + partition.output_bytes;
  }

  void group_undelegated_instructions() {
    std::map<std::pair<std::string, std::string>, UndelegatedGroup> groups;
    for (int instruction_index = 0; instruction_index < instruction_count_; ++instruction_index) {
      if (partitioning_.partition_indices[instruction_index] != kOnCpu) continue;
      if (context_.method.instructions[instruction_index].get_delegate_call()) ++partitioning_.kept_call_count;
      const std::string name =
          get_operator(instruction_index)
              ? get_operator(instruction_index)->name
              : get_instruction_name(context_.method, context_.method.instructions[instruction_index]);
      const std::string& reason = unsupported_reasons_[instruction_index]->message;
      UndelegatedGroup& group = groups.try_emplace({name, reason}, UndelegatedGroup{name, reason}).first->second;
      group.instructions.push_back(instruction_index);
      group.flop_count += context_.analysis.costs[instruction_index].flop_count;
    }
    for (auto& [key, group] : groups) partitioning_.undelegated_groups.push_back(std::move(group));
    std::ranges::stable_sort(partitioning_.undelegated_groups, std::greater(), [](const UndelegatedGroup& group) {
      return std::pair(group.flop_count, group.instructions.size());
    });
  }

  void rank_blocking_operators() {
    std::map<std::string, std::vector<int>> unsupported_calls_by_operator;
    for (int instruction_index = 0; instruction_index < instruction_count_; ++instruction_index) {
      if (!is_delegated_[instruction_index] && unsupported_reasons_[instruction_index]->is_backend_limitation)
        unsupported_calls_by_operator[get_operator(instruction_index)->name].push_back(instruction_index);
    }
    const int current_partition_count = count_partitions(schedule_.assign_earliest_phases(is_delegated_));
    for (const auto& [name, instruction_indices] : unsupported_calls_by_operator) {
      std::vector<bool> is_delegated = is_delegated_;
      for (const int instruction_index : instruction_indices) is_delegated[instruction_index] = true;
      if (const int saved_count =
              current_partition_count - count_partitions(schedule_.assign_earliest_phases(is_delegated));
          saved_count > 0)
        partitioning_.blocking_operators.push_back({name, saved_count});
    }
    std::ranges::stable_sort(partitioning_.blocking_operators, std::greater(), &BlockingOperator::partitions_saved);
  }

  /// Computes the peak live bytes in the arenas. Tensors that are internal to a partition do not count.
  void compute_peak_live_bytes() {
    // A step is one CPU instruction or one entire partition.
    std::vector<int> step_indices(instruction_count_);
    int step_count = 0;
    for (int previous_partition_index = kOnCpu; const int instruction_index : partitioning_.order) {
      if (partitioning_.partition_indices[instruction_index] == kOnCpu ||
          partitioning_.partition_indices[instruction_index] != previous_partition_index)
        ++step_count;
      step_indices[instruction_index] = step_count;
      previous_partition_index = partitioning_.partition_indices[instruction_index];
    }
    analysis::LiveBytesSweep sweep(step_count + 1);
    for (const analysis::StorageId id : context_.dataflow.storages.get_ids()) {
      const analysis::Storage& storage = context_.dataflow.storages[id];
      if (!storage.placement || storage.live_intervals.empty() || is_ownable_[to_index(id)]) continue;
      const bool is_persistent =
          storage.kind == analysis::StorageKind::State || storage.kind == analysis::StorageKind::Constant;
      const bool is_live_in = is_persistent || storage.kind == analysis::StorageKind::Input;
      const bool is_live_out = is_persistent || storage.is_output;
      bool is_on_cpu = is_live_in || is_live_out;
      analysis::Interval accessed_steps = analysis::kEmptyInterval;
      for (const analysis::Access& access : storage.accesses) {
        if (partitioning_.partition_indices[access.instruction_index] == MethodPartitioning::kFolded) continue;
        const int step_index = step_indices[access.instruction_index];
        accessed_steps = analysis::get_hull(accessed_steps, {step_index, step_index});
        is_on_cpu |= partitioning_.partition_indices[access.instruction_index] == kOnCpu;
      }
      const bool is_folded =
          storage.is_written() && partitioning_.partition_indices[storage.writers[0]] == MethodPartitioning::kFolded;
      const analysis::Interval range =
          analysis::make_live_range(accessed_steps, {0, step_count}, is_live_in, is_live_out);
      // A storage that only one partition accesses is internal to it, and is skipped. Sizes are rounded up to 16 bytes,
      // the default alignment of ExecuTorch's memory planner.
      if (!is_folded && (range.first < range.last || is_on_cpu)) sweep.add_range(range, align_up(storage.bytes, 16));
    }
    partitioning_.peak_live_bytes = std::move(sweep).compute_peak_bytes();
  }

  const analysis::Analysis& program_analysis_;
  const PartitionSettings& settings_;
  const PayloadWriter& writer_;
  PartitionContext context_;
  PhaseSchedule schedule_;
  int instruction_count_;
  std::vector<bool> is_ownable_;  ///< Per storage: whether it is a mutable buffer that may move into a delegate.
  std::vector<std::optional<UnsupportedReason>> unsupported_reasons_;  ///< Per instruction.
  std::vector<bool> is_delegated_;  ///< Per instruction: whether it was supported when the phases were assigned.
  std::set<std::pair<int, ValueId>> boundary_values_;  ///< The recorded inputs and outputs, by partition index.
  MethodPartitioning partitioning_;
};

}  // namespace

std::string MethodPartitioning::describe_assignment(int instruction_index) const {
  if (partition_indices[instruction_index] == kFolded) return "folded into a constant on the host";
  if (partition_indices[instruction_index] >= 0)
    return fmt::format("in partition {}", partition_indices[instruction_index]);
  const auto group = std::ranges::find_if(undelegated_groups, [&](const UndelegatedGroup& candidate) {
    return std::ranges::binary_search(candidate.instructions, instruction_index);
  });
  return group->reason.starts_with(kAlreadyDelegatedReason) ? group->reason : "not delegated: " + group->reason;
}

std::string MethodPartitioning::describe_existing_calls() const {
  int merged_call_count = 0;
  for (const Partition& partition : partitions) merged_call_count += partition.merged_call_count;
  if (merged_call_count + kept_call_count == 0) return "none";
  return fmt::format("{} merged into partitions, {} unchanged", merged_call_count, kept_call_count);
}

std::vector<OperatorOutcome> list_operator_outcomes(const Method& method, const MethodPartitioning& partitioning) {
  std::map<std::string_view, OperatorOutcome> outcomes_by_name;
  for (int instruction_index = 0; instruction_index < std::ssize(method.instructions); ++instruction_index) {
    const KernelCall* call = method.instructions[instruction_index].get_kernel_call();
    if (!call || !method.operators[call->op].spec) continue;
    const Operator& op = method.operators[call->op];
    OperatorOutcome& outcome =
        outcomes_by_name.try_emplace(op.name, OperatorOutcome{.op = &op, .example_instruction = instruction_index})
            .first->second;
    ++(partitioning.partition_indices[instruction_index] == MethodPartitioning::kOnCpu ? outcome.undelegated_count
                                                                                       : outcome.delegated_count);
  }
  for (const UndelegatedGroup& group : partitioning.undelegated_groups | std::views::reverse) {
    if (outcomes_by_name.contains(group.name))
      std::tie(outcomes_by_name[group.name].example_instruction, outcomes_by_name[group.name].reason) =
          std::tie(group.instructions[0], group.reason);
  }
  for (const BlockingOperator& blocker : partitioning.blocking_operators)
    outcomes_by_name.at(blocker.name).partitions_saved = blocker.partitions_saved;
  std::vector<OperatorOutcome> outcomes;
  outcomes.reserve(outcomes_by_name.size());
  for (auto& [name, outcome] : outcomes_by_name) outcomes.push_back(std::move(outcome));
  return outcomes;
}

std::vector<MethodPartitioning> partition_program(const analysis::Analysis& analysis,
                                                  const PartitionSettings& settings) {
  format::require_pte(*analysis.program);
  for (const std::string& name : settings.tagged_buffers) {
    const PartitionSettings single_buffer_settings{.tagged_buffers = {name}};
    const auto has_buffer = [&](const analysis::MethodAnalysis& method) {
      return std::ranges::any_of(method.state, [&](const analysis::StateBuffer& buffer) {
        return !buffer.delegate && is_tagged(single_buffer_settings, method, buffer);
      });
    };
    if (std::ranges::none_of(analysis.methods, has_buffer))
      throw_error("no method has a buffer '{}'; `ptescope info --json` lists the state", name);
  }
  std::vector<MethodPartitioning> methods;
  methods.reserve(analysis.methods.size());
  for (const analysis::MethodAnalysis& method : analysis.methods)
    methods.push_back(Partitioner(analysis, method, settings).run_partitioning());
  return methods;
}

std::string generate_export_snippet(const PartitionSettings& settings) {
  const BackendProfile& profile = settings.profile;
  std::string snippet =
      fmt::format("program = to_edge_transform_and_lower(exported, partitioner=[{}]).to_executorch()\n",
                  profile.partitioner.empty() ? "YourPartitioner()" : profile.partitioner);
  if (!profile.allowed_operators.empty())
    snippet +=
        fmt::format("# The backend must first add support for {}.\n", fmt::join(profile.allowed_operators, ", "));
  if (!profile.denied_operators.empty())
    snippet += fmt::format("# Configure the partitioner to skip {}.\n", fmt::join(profile.denied_operators, ", "));
  if (profile.can_own_state) {
    snippet += settings.move_state_to_delegates || !settings.tagged_buffers.empty()
                   ? "# Let the partitioner take mutable buffers (tag_mutated_buffer).\n"
                   : "# Keep mutable buffers in the method: do not call tag_mutated_buffer (Core ML: "
                     "take_over_mutable_buffer=False).\n";
  }
  if (profile.exceeds_exporter() && !settings.match_exporter)
    snippet += "# The stock partitioner delegates less than ptescope does: --as-exporter shows its result.\n";
  return snippet;
}

}  // namespace ptescope::partition
