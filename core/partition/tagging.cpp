#include "core/partition/tagging.h"

#include <algorithm>
#include <set>
#include <utility>

#include "core/analysis/describe.h"
#include "core/ops/copy_rules.h"
#include "core/ops/naming_conventions.h"
#include "core/support/error.h"
#include "core/support/text.h"

namespace ptescope::partition {
namespace {

using enum TagDecision::Outcome;
constexpr int kCpu = MethodPartitioning::kOnCpu;

std::string format_instruction_label(const PartitionContext& context, int instruction_index) {
  return fmt::format("{} #{}", get_instruction_name(context.method, context.method.instructions[instruction_index]),
                     instruction_index);
}

/// Returns the index of the instruction that computes the new value of `buffer`. That is the buffer's last writer or,
/// if the last writer only copies the new value back, the producer of the copied value.
int find_mutating_instruction(const PartitionContext& context, const analysis::StateBuffer& buffer) {
  const int last_writer_index = buffer.writers.back();
  const KernelCall* call = context.method.instructions[last_writer_index].get_kernel_call();
  if (!call || !ops::is_write_back(ops::get_def(context.method, *call))) return last_writer_index;
  return context.get_producer(context.method.find_argument(*call, "src")).value_or(last_writer_index);
}

std::string format_exporter_error(const PartitionContext& context, int mutation_index) {
  return fmt::format(
      "The exporter would stop with \"SpecViolationError: Buffer output {} does not point to a buffer that exists\".",
      get_instruction_name(context.method, context.method.instructions[mutation_index]));
}

TagDecision tag_constant(const PartitionContext& context, analysis::StorageId id,
                         std::vector<int> user_partition_indices) {
  const analysis::Storage& storage = context.dataflow.storages[id];
  const bool is_used_on_cpu = std::erase(user_partition_indices, kCpu) > 0;
  TagDecision tag{id, /*is_state=*/false, Undelegated, std::move(user_partition_indices)};
  const std::size_t copy_count = tag.partitions.size() + (is_used_on_cpu ? 1 : 0);
  if (tag.partitions.empty()) {
    tag.reason = "no partition uses it";
  } else if (!context.find_constant(storage.get_defining_value())) {
    tag.outcome = PassedAsArgument;
    tag.reason = storage.is_written() ? "it is written" : "it is stored outside the program and may be replaced";
  } else if (copy_count == 1) {
    tag.outcome = Moved;
    tag.reason = "all of its users are in one partition";
  } else {
    tag.outcome = Duplicated;
    tag.extra_bytes = (copy_count - 1) * storage.bytes;
    tag.reason =
        fmt::format("{} {} it{}", format_count(tag.partitions.size(), "partition"),
                    tag.partitions.size() == 1 ? "uses" : "use", is_used_on_cpu ? ", and so does the CPU" : "");
  }
  return tag;
}

/// Models ExecuTorch up to 1.4, which tags a buffer as a constant unless a direct user produces its new value. Sets
/// `tag` to Frozen or Lost if `buffer` would be tagged that way and a partition reads it.
void predict_direct_user_tagging(const PartitionContext& context, const MethodPartitioning& partitioning,
                                 const analysis::StateBuffer& buffer, TagDecision& tag) {
  const analysis::Storage& storage = context.dataflow.storages[buffer.storage];
  const int mutation_index = find_mutating_instruction(context, buffer);
  bool is_read_by_delegate = false, is_read_on_cpu = false;
  for (const analysis::Access& access : storage.accesses) {
    const KernelCall* call = context.method.instructions[access.instruction_index].get_kernel_call();
    // In the exported FX graph, a custom operator's result passes through a `getitem` node and a view is a node of its
    // own. Only an ATen operator that takes the buffer itself is therefore a direct user.
    const bool is_direct = access.value == storage.get_defining_value() && call &&
                           ops::is_aten_operator(context.method.operators[call->op]);
    if (access.instruction_index == mutation_index && is_direct) return;
    if (access.kind == AccessKind::Write) continue;
    (partitioning.partition_indices[access.instruction_index] >= 0 ? is_read_by_delegate : is_read_on_cpu) = true;
  }
  if (!is_read_by_delegate) return;
  const std::string explanation =
      fmt::format("its new value comes from {}, which does not read it directly, so it is tagged as a constant",
                  format_instruction_label(context, mutation_index));
  const bool is_lost = !is_read_on_cpu && partitioning.partition_indices[mutation_index] < 0;
  tag.outcome = is_lost ? Lost : Frozen;
  tag.reason = is_lost ? fmt::format("{}. {}", explanation, format_exporter_error(context, mutation_index))
                       : explanation + ", and the delegate always reads its initial value";
}

TagDecision tag_state(const analysis::Analysis& program_analysis, const PartitionContext& context,
                      const PartitionSettings& settings, const MethodPartitioning& partitioning,
                      const analysis::StateBuffer& buffer) {
  std::vector<int> user_partition_indices = find_user_partitions(context, partitioning, buffer.storage);
  const bool is_used_on_cpu = std::erase(user_partition_indices, kCpu) > 0;
  TagDecision tag{buffer.storage, /*is_state=*/true, KeptInMethod, std::move(user_partition_indices)};
  if (!is_used_on_cpu && tag.partitions.size() == 1 &&
      std::ranges::binary_search(partitioning.partitions[tag.partitions[0]].owned_state, buffer.storage)) {
    tag.outcome = Moved;
    tag.reason = "every read and write is in one partition, and the backend can own it";
    return tag;
  }
  const bool is_requested = is_tagged(settings, context.analysis, buffer);
  const auto unownable_reason = find_unownable_reason(program_analysis, context, settings.profile, buffer);
  const std::optional<int> mutation_index =
      buffer.is_written() ? std::optional(find_mutating_instruction(context, buffer)) : std::nullopt;
  tag.reason = !is_requested && !settings.move_state_to_delegates
                   ? (mutation_index ? "it is mutated by " + format_instruction_label(context, *mutation_index)
                                     : "another method or the host may change it")
               : unownable_reason ? *unownable_reason
               : mutation_index && partitioning.partition_indices[*mutation_index] < 0
                   ? "it is mutated on the CPU, by " + format_instruction_label(context, *mutation_index)
                   : "its reads and writes are not all in one partition";
  if (is_requested) {
    throw_rejected("the {} cannot be tagged: {}.{}", analysis::describe_storage(context.analysis, buffer.storage),
                   tag.reason,
                   mutation_index ? fmt::format(" Its mutation by {} would have no buffer to write. {}",
                                                format_instruction_label(context, *mutation_index),
                                                format_exporter_error(context, *mutation_index))
                                  : "");
  }
  if (buffer.owner == analysis::StateOwner::Caller) tag.outcome = PassedAsArgument;
  if (settings.tagging_policy == TaggingPolicy::DirectUser && buffer.owner != analysis::StateOwner::Caller &&
      mutation_index)
    predict_direct_user_tagging(context, partitioning, buffer, tag);
  return tag;
}

}  // namespace

std::string_view get_outcome_name(TagDecision::Outcome outcome) {
  switch (outcome) {
    case Undelegated:
      return "outside";
    case Moved:
      return "moved";
    case Duplicated:
      return "duplicated";
    case PassedAsArgument:
      return "argument";
    case KeptInMethod:
      return "kept above";
    case Frozen:
      return "frozen";
    case Lost:
      return "lost";
  }

  std::unreachable();
}

std::vector<int> find_user_partitions(const PartitionContext& context, const MethodPartitioning& partitioning,
                                      analysis::StorageId storage) {
  std::set<int> user_partition_indices;
  for (std::vector pending{storage}; !pending.empty();) {
    const analysis::Storage& current = context.dataflow.storages[pending.back()];
    const bool is_folded_copy = pending.back() != storage;
    pending.pop_back();
    if (current.is_output) user_partition_indices.insert(kCpu);
    for (const analysis::Access& access : current.accesses) {
      if (is_folded_copy && access.is_write()) continue;
      if (partitioning.partition_indices[access.instruction_index] != MethodPartitioning::kFolded)
        user_partition_indices.insert(partitioning.partition_indices[access.instruction_index]);
      // If the instruction constant-folds a copy of the constant, each user of that copy counts as a user of `storage`.
      if (context.is_foldable(access.instruction_index) && access.is_read()) {
        pending.push_back(*context.dataflow.get_storage(
            context.method.instructions[access.instruction_index].get_kernel_call()->result));
      }
    }
  }
  return {user_partition_indices.begin(), user_partition_indices.end()};
}

bool is_tagged(const PartitionSettings& settings, const analysis::MethodAnalysis& analysis,
               const analysis::StateBuffer& buffer) {
  return std::ranges::any_of(settings.tagged_buffers, [&](const std::string& name) {
    return (!name.empty() && name == buffer.name) || name == std::to_string(&buffer - analysis.state.data());
  });
}

std::optional<std::string> find_unownable_reason(const analysis::Analysis& program_analysis,
                                                 const PartitionContext& context, const BackendProfile& profile,
                                                 const analysis::StateBuffer& buffer) {
  if (!profile.can_own_state) return "the backend cannot own state";
  if (buffer.owner == analysis::StateOwner::Caller || !buffer.tensor.placement) return "the caller owns it";
  if (context.dataflow.storages[buffer.storage].is_output) return "the method returns it";
  const auto has_buffer = [&](const analysis::MethodAnalysis& other) {
    return &other != &context.analysis && std::ranges::contains(other.state, buffer.id, &analysis::StateBuffer::id);
  };
  const bool may_be_shared = buffer.owner == analysis::StateOwner::Shared || !buffer.name.empty();
  if (may_be_shared && std::ranges::any_of(program_analysis.methods, has_buffer))
    return "it is shared with another entry point";
  return std::nullopt;
}

std::vector<TagDecision> decide_tags(const analysis::Analysis& program_analysis, const PartitionContext& context,
                                     const PartitionSettings& settings, const MethodPartitioning& partitioning) {
  std::vector<TagDecision> tags;
  for (const analysis::StateBuffer& buffer : context.analysis.state) {
    if (!buffer.delegate) tags.push_back(tag_state(program_analysis, context, settings, partitioning, buffer));
  }
  for (const analysis::StorageId id : context.dataflow.storages.get_ids()) {
    if (context.dataflow.storages[id].kind == analysis::StorageKind::Constant)
      tags.push_back(tag_constant(context, id, find_user_partitions(context, partitioning, id)));
  }
  return tags;
}

}  // namespace ptescope::partition
