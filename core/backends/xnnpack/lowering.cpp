#include "core/backends/xnnpack/lowering.h"

#include <algorithm>

#include "core/backends/xnnpack/call_lowering.h"
#include "core/backends/xnnpack/element_types.h"
#include "core/backends/xnnpack/limitations.h"
#include "core/backends/xnnpack/round_trip.h"
#include "core/support/error.h"

namespace ptescope::backends::xnnpack {

CallLowering::CallLowering(const partition::PartitionContext& context, XnnpackBuilder& builder, int instruction_index,
                           std::set<int>& pending_instructions)
    : context_(context),
      builder_(builder),
      pending_instructions_(pending_instructions),
      instruction_index_(instruction_index),
      call_(*context.method.instructions[instruction_index].get_kernel_call()),
      def_(ops::get_def(context.method, call_)),
      rule_(get_rule(def_)),
      results_(context.get_results(instruction_index)) {
  require_support(rule_.lower && !results_.empty() && context.method.get_tensor(results_[0]),
                  "XNNPACK has no node for the operator");
  output_ = results_[0];
  require_support(!may_have_empty_operand(context, instruction_index), "an operand may be empty");
  require_support(!mishandles_empty_input(context, instruction_index),
                  "XNNPACK mishandles an empty input here; see --nonempty-inputs");
  require_support(!partition::ignores_dim_order(context.method, call_),
                  "the ExecuTorch kernel ignores the dim order of an operand, but XNNPACK does not");
  const auto is_variable_operand = [&](const analysis::Access& access) {
    return access.is_read() && context.method.get_tensor(access.value) && !context.find_constant(access.value);
  };
  require_support(std::ranges::any_of(context.dataflow.get_accesses(instruction_index), is_variable_operand),
                  "all operands are constants");
  const auto is_unused = [&](ValueId value) { return context.is_unused(value); };
  require_support(def_.copy_kind == ops::CopyKind::Split || def_.kind == OperatorKind::Quantize ||
                      std::all_of(results_.begin() + 1, results_.end(), is_unused),
                  "XNNPACK computes only the first output of the operator");
  require_support(!computes_with_int8(context, instruction_index), "an int8 operand is not dequantized");
}

void CallLowering::lower() { (this->*rule_.lower)(); }

const Shape& CallLowering::get_sizes(ValueId value) const {
  require_support(context_.method.get_tensor(value) != nullptr, "an operand is not a tensor");
  return context_.method.get_tensor(value)->sizes;
}

std::int64_t CallLowering::get_rank(ValueId value) const {
  require_support(!get_sizes(value).empty(), kRankZeroReason);
  return std::ssize(get_sizes(value));
}

CallLowering::Layout CallLowering::get_available_layout(std::string_view parameter) {
  require_support(context_.method.get_tensor(get_argument(parameter)) != nullptr, "an operand is not a tensor");
  return builder_.get_available_layout(get_argument(parameter));
}

double CallLowering::get_scalar(std::string_view parameter, double fallback) const {
  return context_.method.get_if<Null>(get_argument(parameter)) ? fallback : get_scalar(parameter);
}

double CallLowering::get_scalar(std::string_view parameter) const {
  const auto literal = partition::get_scalar_literal(context_, get_argument(parameter));
  if (!literal) throw UnsupportedOp{fmt::format("argument '{}' is computed at run time", parameter)};
  return *literal;
}

Shape CallLowering::get_integers(std::string_view parameter, std::size_t length) const {
  std::optional<Shape> literals = context_.shapes.get_literals(get_argument(parameter));
  if (literals && literals->size() == 1) literals->resize(length, literals->front());
  if (!literals || literals->size() != length)
    throw UnsupportedOp{fmt::format("argument '{}' is not a list of {} literals", parameter, length)};
  return *literals;
}

int CallLowering::get_axis(std::string_view parameter, std::size_t rank) const {
  const auto resolved_axis = context_.shapes.get_axis(call_, parameter, rank);
  require_support(resolved_axis.has_value(), "the dim argument is computed at run time");
  return *resolved_axis;
}

const Tensor& CallLowering::get_constant(ValueId value) const {
  require_support(context_.find_constant(value) != nullptr, "the weights are not constants in the program");
  return *context_.find_constant(value);
}

std::optional<std::string> find_unsupported_reason(const partition::PartitionContext& context, int instruction_index) {
  try {
    XnnpackBuilder builder(context, /*partition=*/nullptr);
    if (const DelegateCall* call = context.method.instructions[instruction_index].get_delegate_call()) {
      const Delegate& delegate = context.method.delegates[call->delegate];
      if (auto loss = find_round_trip_loss(delegate)) return loss;
      require_support(delegate.compile_specs.empty(), "it has compile specs");
      require_support(has_matching_arguments(context, *call),
                      "an argument is not a float32, float16 or int8 tensor as its graph declares it");
      builder.add_call(*call);
      return std::nullopt;
    }
    std::set<int> no_pending_instructions;
    CallLowering(context, builder, instruction_index, no_pending_instructions).lower();
    return std::nullopt;
  } catch (const UnsupportedOp& failure) {
    return failure.reason;
  }
}

XnnpackGraph lower_partition(const partition::PartitionContext& context, const partition::Partition& partition) {
  for (const int instruction_index : partition.instructions) {
    if (const auto reason = find_unsupported_reason(context, instruction_index)) {
      throw_rejected("{} #{} was allowed, but cannot be lowered to XNNPACK: {}",
                     get_instruction_name(context.method, context.method.instructions[instruction_index]),
                     instruction_index, *reason);
    }
  }
  try {
    XnnpackBuilder builder(context, &partition);
    std::set pending_instructions(partition.instructions.begin(), partition.instructions.end());
    while (!pending_instructions.empty()) {
      const int instruction_index = pending_instructions.extract(pending_instructions.begin()).value();
      if (const DelegateCall* call = context.method.instructions[instruction_index].get_delegate_call()) {
        builder.add_call(*call);
      } else {
        CallLowering(context, builder, instruction_index, pending_instructions).lower();
      }
    }
    return std::move(builder).build_graph();
  } catch (const UnsupportedOp& failure) {
    throw_rejected("cannot lower the partition starting at #{}: {}", partition.instructions.front(), failure.reason);
  }
}

}  // namespace ptescope::backends::xnnpack
