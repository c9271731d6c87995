#include <algorithm>
#include <map>
#include <ranges>

#include <fmt/format.h>

#include "core/partition/nested.h"

namespace ptescope::partition {
namespace {

/// Matches the values of a partition with those of a nested program that has the same instructions.
class NestedProgramMatcher {
 public:
  NestedProgramMatcher(const PartitionContext& context, const Partition& partition, const Method& graph)
      : context_(context),
        partition_(partition),
        graph_(graph),
        nested_dataflow_(analysis::analyze_aliases(graph)),
        matches_(std::from_range, std::views::zip(partition.inputs, graph.inputs)) {}

  /// Returns whether `nested_instruction` is a copy of the outer instruction, and records the matched values.
  bool match_instruction(int instruction_index, const Instruction& nested_instruction) {
    const KernelCall& call = *context_.method.instructions[instruction_index].get_kernel_call();
    const KernelCall* nested_call = nested_instruction.get_kernel_call();
    results_ = context_.get_results(instruction_index);
    return nested_call && graph_.operators[nested_call->op].spec == context_.method.operators[call.op].spec &&
           match_values(call.args, nested_call->args) && match_value(call.result, nested_call->result);
  }

  bool match_values(const std::vector<ValueId>& values, const std::vector<ValueId>& nested_values) {
    return std::ranges::equal(values, nested_values, [&](ValueId a, ValueId b) { return match_value(a, b); });
  }

 private:
  /// Returns whether `nested_value` corresponds to the outer method's `value`. The first time that `value` is seen, the
  /// pair is recorded in `matches_`; later occurrences of `value` must have the same counterpart.
  bool match_value(ValueId value, ValueId nested_value) {
    const Method& method = context_.method;
    if (value == kNoValue || nested_value == kNoValue) return value == nested_value;
    if (method.get_if<TensorList>(value) || method.get_if<IntList>(value))
      return match_values(method.get_list_items(value), graph_.get_list_items(nested_value));
    if (const auto match = matches_.find(value); match != matches_.end()) return match->second == nested_value;
    if (describe_value(method, value) != describe_value(graph_, nested_value)) return false;
    matches_.emplace(value, nested_value);
    if (const Tensor* constant = context_.find_constant(value))
      return graph_.get_tensor(nested_value)->is_constant() &&
             make_contiguous(*constant).data.as_string_view() ==
                 make_contiguous(*graph_.get_tensor(nested_value)).data.as_string_view();
    const auto storage = context_.dataflow.get_storage(value);
    const auto nested_storage = nested_dataflow_.get_storage(nested_value);
    if (!storage || !nested_storage) return !storage && !nested_storage;
    // Only a result or an owned state buffer may be the first value of its storage to be matched. Any other value is
    // a view that no instruction creates, and must have the storage that was already matched for its base.
    const bool has_own_storage =
        std::ranges::contains(results_, value) || std::ranges::contains(partition_.owned_state, *storage);
    if (context_.get_aliasing_instruction(value)) return true;
    const auto [match, is_first_match] = storage_matches_.try_emplace(*storage, *nested_storage);
    return match->second == *nested_storage && (has_own_storage || !is_first_match);
  }

  const PartitionContext& context_;
  const Partition& partition_;
  const Method& graph_;
  analysis::Dataflow nested_dataflow_;
  std::map<ValueId, ValueId> matches_;  ///< From the partition's values to the nested program's.
  std::map<analysis::StorageId, analysis::StorageId> storage_matches_;
  std::vector<ValueId> results_;  ///< The results of the instruction that is being matched.
};

}  // namespace

std::optional<std::string> find_nested_difference(const PartitionContext& context, const Partition& partition,
                                                  const Method& graph) {
  if (graph.inputs.size() != partition.inputs.size() || graph.instructions.size() != partition.instructions.size())
    return "the input count or instruction count differs from the partition";
  NestedProgramMatcher matcher(context, partition, graph);
  for (const auto [index, instruction] : std::views::zip(partition.instructions, graph.instructions)) {
    if (!matcher.match_instruction(index, instruction))
      return fmt::format("the copy of instruction {} has a different operator or different operands", index);
  }
  if (!matcher.match_values(partition.outputs, graph.outputs)) return "the outputs differ from the partition's outputs";
  return std::nullopt;
}

}  // namespace ptescope::partition
