#include "core/partition/support.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/ops/copy_rules.h"
#include "core/partition/payload_writer.h"

namespace ptescope::partition {
namespace {

/// Returns why the kernel call or delegate call cannot be in a partition of any backend, or nullopt if there is no such
/// reason.
std::optional<std::string> find_structural_reason(const PartitionContext& context, const std::vector<bool>& is_ownable,
                                                  int instruction_index) {
  const KernelCall* call = context.method.instructions[instruction_index].get_kernel_call();
  const Operator* op = call ? &context.method.operators[call->op] : nullptr;
  if (op && !op->spec) return "ptescope has no schema for the operator";
  for (const analysis::Access& access : context.dataflow.get_accesses(instruction_index)) {
    const analysis::Storage& storage = context.dataflow.storages[access.storage];
    const Tensor* tensor = context.method.get_tensor(access.value);
    const bool is_single_assignment =
        (storage.kind == analysis::StorageKind::Activation || storage.kind == analysis::StorageKind::Scalar) &&
        storage.writers.size() == 1 && storage.accesses.front().kind == AccessKind::Write;
    if (access.is_write() && !is_single_assignment && !is_ownable[to_index(access.storage)]) {
      return storage.kind == analysis::StorageKind::State   ? "it writes a mutable buffer that the method owns"
             : storage.kind == analysis::StorageKind::Input ? "it writes a caller-owned tensor"
                                                            : "its result is written more than once";
    }
    if (!tensor) continue;
    if (op && op->get_kind() == OperatorKind::View && storage.is_written() && !is_single_assignment &&
        !is_ownable[to_index(access.storage)]) {
      return "it is a view of a mutable tensor";
    }
    if (tensor->device != Device{}) return "its tensors are on another device";
    const bool is_subrange =
        tensor->get_size_bytes() != storage.bytes || context.dataflow.get_storages(access.value).size() > 1;
    if (is_subrange && !context.get_aliasing_instruction(access.value) &&
        storage.kind == analysis::StorageKind::Activation) {
      return "replanning made an operand a slice of another tensor; partition the original program";
    }
  }
  return std::nullopt;
}

/// Returns the first constraint of `profile`, `support` or the profile's payload writer that the instruction violates,
/// or nullopt if there is none.
std::optional<std::string> find_profile_reason(const PartitionContext& context, const BackendProfile& profile,
                                               const OperatorSupport& support, int instruction_index) {
  const KernelCall& call = *context.method.instructions[instruction_index].get_kernel_call();
  const std::set<std::string>& dtypes = support.dtypes ? *support.dtypes : profile.dtypes;
  for (const analysis::Access& access : context.dataflow.get_accesses(instruction_index)) {
    const Tensor* tensor = context.method.get_tensor(access.value);
    if (access.kind == AccessKind::ReadWrite && !profile.can_mutate_state)
      return "the backend does not update state in place";
    if (!tensor) continue;
    if (!dtypes.contains(std::string(get_dtype_name(tensor->dtype))))
      return fmt::format("the backend does not support the operator for {}", get_dtype_name(tensor->dtype));
    if (tensor->sizes.size() > profile.max_rank)
      return fmt::format("tensor rank exceeds the backend's limit of {}", profile.max_rank);
    if (!profile.supports_dynamic_shapes && tensor->dynamism != ShapeDynamism::Static)
      return "the backend supports only static shapes";
  }
  for (const std::string& parameter : support.constant_parameters) {
    const ValueId value = context.method.find_argument(call, parameter);
    const bool is_computed_scalar = value != kNoValue && !context.dataflow.get_storages(value).empty();
    if (context.method.get_tensor(value) ? !context.find_constant(value) : is_computed_scalar)
      return fmt::format("argument '{}' must be a constant", parameter);
  }
  for (const auto& [parameter, literals] : support.allowed_literals) {
    const ValueId value = context.method.find_argument(call, parameter);
    if (value != kNoValue &&
        (!context.dataflow.get_storages(value).empty() || !literals.contains(describe_value(context.method, value)))) {
      return fmt::format("argument '{}' must be {}", parameter, fmt::join(literals, " or "));
    }
  }
  const PayloadWriter& writer = profile.get_writer();
  return writer.find_unsupported_reason ? writer.find_unsupported_reason(context, instruction_index) : std::nullopt;
}

}  // namespace

std::optional<UnsupportedReason> find_unsupported_reason(const PartitionContext& context,
                                                         const PartitionSettings& settings,
                                                         const std::vector<bool>& is_ownable, int instruction_index) {
  const Instruction& instruction = context.method.instructions[instruction_index];
  if (const DelegateCall* call = instruction.get_delegate_call()) {
    const PayloadWriter& writer = settings.profile.get_writer();
    if (!writer.merges_calls || context.method.delegates[call->delegate].backend != writer.backend_id)
      return UnsupportedReason{kAlreadyDelegatedReason};
    std::optional<std::string> message = find_structural_reason(context, is_ownable, instruction_index);
    if (!message && writer.find_unsupported_reason)
      message = writer.find_unsupported_reason(context, instruction_index);
    if (!message) return std::nullopt;
    return UnsupportedReason{fmt::format("{}, and cannot be merged: {}", kAlreadyDelegatedReason, *message)};
  }
  if (!instruction.get_kernel_call()) return UnsupportedReason{"it is control flow"};
  if (auto message = find_structural_reason(context, is_ownable, instruction_index))
    return UnsupportedReason{*std::move(message)};
  const Operator& op = context.method.operators[instruction.get_kernel_call()->op];
  // The write-back of a delegate-owned buffer needs no operator support from the backend.
  if (ops::is_write_back(ops::get_def(op))) return std::nullopt;
  const OperatorSupport* support = settings.profile.find_support(op);
  if (!support) {
    const bool is_denied = settings.profile.denied_operators.contains(op.name) ||
                           settings.profile.denied_operators.contains(op.get_full_name());
    return UnsupportedReason{is_denied ? "the operator was denied" : "the backend does not support the operator",
                             /*is_backend_limitation=*/true};
  }
  if (support->is_forced) return std::nullopt;
  if (support->beyond_exporter && settings.match_exporter)
    return UnsupportedReason{"the stock partitioner does not support the operator", /*is_backend_limitation=*/true};
  if (auto message = find_profile_reason(context, settings.profile, *support, instruction_index))
    return UnsupportedReason{*std::move(message), /*is_backend_limitation=*/true};
  return std::nullopt;
}

void reject_unquantized_instructions(const PartitionContext& context,
                                     std::vector<std::optional<UnsupportedReason>>& reasons) {
  const analysis::Dataflow& dataflow = context.dataflow;
  std::vector<bool> is_visited(dataflow.storages.size());
  std::vector<analysis::StorageId> worklist;
  // If storage `id` holds a floating-point tensor, adds it to `worklist`, so that the instructions that access it are
  // kept on the CPU. A constant with one element is skipped: it is a scalar literal, not an unquantized weight.
  const auto visit_storage = [&](analysis::StorageId id) {
    const ValueId value = dataflow.storages[id].get_defining_value();
    const Tensor* tensor = context.method.get_tensor(value);
    if (!tensor || !is_floating_point(tensor->dtype) || is_visited[to_index(id)]) return;
    is_visited[to_index(id)] = true;
    if (!context.find_constant(value) || get_element_count(tensor->sizes) > 1) worklist.push_back(id);
  };
  for (const analysis::StorageId id : dataflow.storages.get_ids()) {
    const analysis::Storage& storage = dataflow.storages[id];
    const auto is_on_cpu = [&](const analysis::Access& access) {
      return reasons[access.instruction_index].has_value();
    };
    if (storage.kind != analysis::StorageKind::Activation || storage.is_output ||
        std::ranges::any_of(storage.accesses, is_on_cpu))
      visit_storage(id);
  }
  while (!worklist.empty()) {
    const analysis::Storage& storage = dataflow.storages[worklist.back()];
    worklist.pop_back();
    for (const analysis::Access& access : storage.accesses) {
      const KernelCall* call = context.method.instructions[access.instruction_index].get_kernel_call();
      if (reasons[access.instruction_index] || !call) continue;
      const ops::OperatorDef& def = ops::get_def(context.method, *call);
      const bool is_conversion = def.has(ops::Trait::Quantizes) || def.has(ops::Trait::Dequantizes);
      // The floating-point constants of a quantize or dequantize call are its scales, or weights that the exporter
      // quantizes, so they do not keep the call on the CPU.
      if (is_conversion && context.find_constant(access.value)) continue;
      reasons[access.instruction_index] =
          UnsupportedReason{is_conversion ? "it converts a floating-point tensor that the CPU reads or writes"
                                          : "it is not quantized, and the backend computes only in integers"};
      for (const analysis::Access& other : dataflow.get_accesses(access.instruction_index))
        visit_storage(other.storage);
    }
  }
}

}  // namespace ptescope::partition
