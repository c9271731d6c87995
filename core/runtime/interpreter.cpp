#include "core/runtime/interpreter.h"

#include <algorithm>

#include "core/ops/delegate_arguments.h"
#include "core/runtime/lowering/complex.h"
#include "core/support/overloaded.h"
#include "core/support/text.h"

namespace ptescope::runtime {
namespace {

/// Throws unless `actual` has the dtype and a valid shape for `declared`. A float32 array is accepted for bfloat16.
void check_dtype_and_shape(const Tensor& declared, const Array& actual) {
  const bool is_widened = declared.dtype == DType::BFloat16 && actual.dtype == DType::Float32;
  const bool is_static = declared.dynamism == ShapeDynamism::Static;
  const auto is_valid_size = [&](std::int64_t size, std::int64_t bound) {
    return is_static ? size == bound : size <= bound;
  };
  if ((actual.dtype != declared.dtype && !is_widened) ||
      !std::ranges::equal(actual.sizes, declared.sizes, is_valid_size)) {
    throw_error("expected {}, got {}", describe_tensor(declared),
                describe_tensor(Tensor::make_contiguous(actual.dtype, actual.sizes)));
  }
}

/// Passes an argument across a delegate boundary, in either direction. A graph with `uses_memory_order` sees a tensor's
/// elements in memory order, so they are reordered on the way in and on the way out.
void pass_argument(const CallFrame& source_frame, ValueId source, CallFrame& target_frame, ValueId target) {
  if (target_frame.get_method().get_if<Null>(target) || source_frame.get_method().get_if<Null>(source)) return;
  if (const auto scalar = source_frame.find_scalar(source)) {
    return target_frame.find_declared_tensor(target)
               ? target_frame.write_tensor(
                     target, compute_tensor({},
                                            [&](const Index&) {
                                              return scalar->symbol.value_or(
                                                  std::visit([](auto value) { return Expr(value); }, scalar->value));
                                            }))
               : target_frame.set_scalar(target, *scalar);
  }
  const LazyTensor lazy_tensor = source_frame.read_tensor(source);
  if (!target_frame.find_declared_tensor(target))
    return target_frame.set_scalar(target, target_frame.get_trace().read_item(lazy_tensor));
  if (target_frame.get_instance().analysis->method->graph_traits.uses_memory_order)
    return target_frame.write_tensor(
        target, to_memory_order(lazy_tensor, source_frame.find_declared_tensor(source)->dim_order));
  if (source_frame.get_instance().analysis->method->graph_traits.uses_memory_order)
    return target_frame.write_tensor(
        target, to_logical_order(lazy_tensor, target_frame.find_declared_tensor(target)->dim_order));
  target_frame.write_tensor(target, lazy_tensor);
}

/// Returns the truth value of a jump's `condition`. A tensor condition is true if all its elements are nonzero.
bool evaluate_condition(CallFrame& frame, ValueId condition) {
  if (const auto scalar = frame.find_scalar(condition)) return frame.get_trace().specialize_scalar(*scalar) != 0;
  const LazyTensor flattened = reshape(convert_tensor(frame.read_tensor(condition), DType::Bool), {-1});
  return frame.get_trace().specialize_scalar(frame.get_trace().read_item(reduce_dims(ReduceOp::Min, flattened, {0}))) !=
         0;
}

}  // namespace

Interpreter::Interpreter(const MethodInstance& instance, Trace& trace, OutputOverrides output_overrides)
    : frame_(instance, trace), output_overrides_(std::move(output_overrides)) {
  const Method& method = instance.get_method();
  if (trace.get_inputs().size() != method.inputs.size()) {
    throw_error("method {} expects {}, got {}", method.name, format_count(method.inputs.size(), "input"),
                trace.get_inputs().size());
  }
  for (std::size_t input_index = 0; input_index < method.inputs.size(); ++input_index) {
    try {
      bind_input(input_index);
    } catch (const Error& error) {
      throw_error("input {} of method {}: {}", input_index, method.name, error.what());
    }
  }
}

void Interpreter::bind_input(std::size_t input_index) {
  const ValueId id = frame_.get_method().inputs[input_index];
  const HostValue& actual = frame_.get_trace().get_inputs()[input_index];
  if (const Tensor* declared = frame_.find_declared_tensor(id)) {
    if (!std::holds_alternative<Array>(actual))
      throw_error("expected {}, got a non-tensor value", describe_tensor(*declared));
    check_dtype_and_shape(*declared, std::get<Array>(actual));
    return frame_.write_tensor(id, *frame_.get_trace().get_uploads()[input_index]);
  }
  // The exporter specializes the instructions on the value of a scalar input, so only that value is accepted. A double
  // may differ from the exported value by 1e-4 times the larger of 1 and that value's magnitude.
  const auto matches_exported_value =
      Overloaded{[]<class T>(const T& a, const T& b)
                   requires std::equality_comparable<T>
                 { return a == b; },
                 [](double a, double b) { return std::abs(a - b) <= 1e-4 * std::max(std::abs(b), 1.0) || a == b; },
                 [](const auto&, const auto&) { return false; }};
  HostValue value = actual;
  if (std::holds_alternative<std::int64_t>(actual) && frame_.get_method().get_if<double>(id))
    value = static_cast<double>(std::get<std::int64_t>(actual));
  if (!std::visit(matches_exported_value, value, frame_.get_method().values[id]))
    throw_error("the method was exported for the value {}", describe_value(frame_.get_method(), id));
}

std::optional<int> Interpreter::get_next_instruction() const {
  return next_instruction_index_ < std::ssize(frame_.get_method().instructions) ? std::optional(next_instruction_index_)
                                                                                : std::nullopt;
}

void Interpreter::step(const Observer& observer) {
  if (!get_next_instruction()) throw_error("the call has ended");
  const int instruction_index = next_instruction_index_;
  source_locations_.push_back({allocate_id(), {instruction_index}});
  try {
    if (const auto output_override = output_overrides_.find(next_instruction_index_);
        output_override != output_overrides_.end()) {
      apply_output_override(output_override->second);
      ++next_instruction_index_;
    } else {
      next_instruction_index_ = execute_instruction(frame_, next_instruction_index_, observer);
    }
    loop_monitor_.record_step(frame_, instruction_index, next_instruction_index_);
  } catch (const LocatedError&) {
    throw;
  } catch (const Error& error) {
    throw Error(add_location(source_locations_.back().second, error.what()));
  }
  if (!get_next_instruction()) source_locations_.push_back({allocate_id(), {/*instruction=*/-1}});
}

void Interpreter::apply_output_override(const std::vector<Array>& arrays) {
  const std::vector<ValueId> outputs =
      get_instruction_outputs(*frame_.get_instance().analysis, next_instruction_index_);
  if (outputs.size() != arrays.size())
    throw_error("expected {}, but {} were provided", format_count(outputs.size(), "output"), arrays.size());
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const LazyTensor lazy_tensor = make_constant_tensor(arrays[index].data, arrays[index].dtype, arrays[index].sizes);
    if (const Tensor* declared = frame_.find_declared_tensor(outputs[index])) {
      check_dtype_and_shape(*declared, arrays[index]);
      frame_.write_tensor(outputs[index], lazy_tensor);
    } else {
      frame_.set_scalar(outputs[index], frame_.get_trace().read_item(lazy_tensor));
    }
  }
}

int Interpreter::execute_instruction(CallFrame& frame, int instruction_index, const Observer& observer) {
  if (++executed_instruction_count_ > kMaxInstructionCount)
    throw_error("the call has not ended after {} instructions", format_thousands(kMaxInstructionCount));
  const Method& method = frame.get_method();
  const auto& call = method.instructions[instruction_index].call;
  if (const auto* kernel_call = std::get_if<KernelCall>(&call)) {
    const Lowering* lowering = find_lowering(method.operators[kernel_call->op]);
    if (!lowering) throw Error(*get_unsupported_reason(*frame.get_instance().analysis, instruction_index));
    if (&frame != &frame_)  // The kernel call is inside a delegate payload.
      source_locations_.push_back({allocate_id(), {next_instruction_index_, &method.operators[kernel_call->op]}});
    Call arguments(frame, *kernel_call);
    arguments.set_outputs(has_complex_operand(arguments) ? lower_complex_call(arguments, *lowering)
                                                         : lowering->lower(arguments));
  } else if (std::holds_alternative<DelegateCall>(call)) {
    call_delegate(frame, instruction_index, observer);
  } else if (const auto* move = std::get_if<MoveCall>(&call)) {
    frame.make_alias(move->to, move->from);
  } else if (const auto* jump = std::get_if<JumpFalseCall>(&call);
             jump && !evaluate_condition(frame, jump->condition)) {
    return jump->target;
  }
  return instruction_index + 1;
}

void Interpreter::call_delegate(CallFrame& frame, int call_instruction_index, const Observer& observer) {
  const DelegateCall& call = *frame.get_method().instructions[call_instruction_index].get_delegate_call();
  const MethodInstance* payload = frame.get_instance().payloads[call.delegate].get();
  if (!payload) throw Error(*get_unsupported_reason(*frame.get_instance().analysis, call_instruction_index));
  const Method& graph = payload->get_method();
  if (graph.inputs.size() + graph.outputs.size() != call.args.size()) {
    throw_error("the payload has {} and {}, but the call has {}", format_count(graph.inputs.size(), "input"),
                format_count(graph.outputs.size(), "output"), format_count(call.args.size(), "argument"));
  }
  CallFrame payload_frame(*payload, frame.get_trace());
  for (std::size_t index = 0; index < graph.inputs.size(); ++index)
    pass_argument(frame, call.args[index], payload_frame, graph.inputs[index]);
  LoopMonitor loop_monitor;
  for (int instruction_index = 0; instruction_index < std::ssize(graph.instructions);) {
    const int executed_index =
        std::exchange(instruction_index, execute_instruction(payload_frame, instruction_index, /*observer=*/nullptr));
    loop_monitor.record_step(payload_frame, executed_index, instruction_index);
    if (observer) observer(executed_index, payload_frame);
  }
  for (std::size_t index = 0; index < graph.outputs.size(); ++index) {
    pass_argument(payload_frame, graph.outputs[index], frame, call.args[graph.inputs.size() + index]);
  }
  for (const std::size_t index : ops::find_updated_inputs(graph))
    pass_argument(payload_frame, graph.inputs[index], frame, call.args[index]);
}

std::optional<Interpreter::SourceLocation> Interpreter::find_source_location(std::int64_t id) const {
  const auto next_entry =
      std::ranges::upper_bound(source_locations_, id, {}, [](const auto& entry) { return entry.first; });
  if (next_entry == source_locations_.begin() || std::prev(next_entry)->second.instruction < 0) return std::nullopt;
  return std::prev(next_entry)->second;
}

std::string Interpreter::add_location(const std::optional<SourceLocation>& source, std::string_view message) const {
  const Method& method = frame_.get_method();
  if (!source) return fmt::format("method {}: {}", method.name, message);
  return fmt::format("method {}, instruction {} ({}{}): {}", method.name, source->instruction,
                     get_instruction_name(method, method.instructions[source->instruction]),
                     source->inner_operator ? fmt::format(", in {}", source->inner_operator->get_short_name()) : "",
                     message);
}

std::optional<std::string> get_unsupported_reason(const analysis::MethodAnalysis& analysis, int instruction_index) {
  const Method& method = *analysis.method;
  if (const KernelCall* kernel_call = method.instructions[instruction_index].get_kernel_call()) {
    const Operator& op = method.operators[kernel_call->op];
    if (!find_lowering(op)) return fmt::format("the runtime has no kernel for {}", op.get_full_name());
  } else if (const DelegateCall* call = method.instructions[instruction_index].get_delegate_call()) {
    const analysis::MethodAnalysis* payload = analysis.payloads[call->delegate].get();
    const Delegate& delegate = method.delegates[call->delegate];
    if (!payload)
      return delegate.opaque_reason.empty() ? fmt::format("only {} can read the delegate payload", delegate.backend)
                                            : "the delegate payload cannot be read: " + delegate.opaque_reason;
    for (int inner_index = 0; inner_index < std::ssize(payload->method->instructions); ++inner_index) {
      const KernelCall* kernel_call = payload->method->instructions[inner_index].get_kernel_call();
      if (kernel_call && !delegate.is_nested_program() && !payload->method->operators[kernel_call->op].spec) {
        return fmt::format("node {} of the {} payload is {}, which this version of ptescope does not support",
                           inner_index, delegate.backend, payload->method->operators[kernel_call->op].get_full_name());
      }
      if (auto reason = get_unsupported_reason(*payload, inner_index)) return reason;
    }
  }
  return std::nullopt;
}

std::vector<ValueId> get_instruction_outputs(const analysis::MethodAnalysis& analysis, int instruction_index) {
  const Method& method = *analysis.method;
  if (const DelegateCall* call = method.instructions[instruction_index].get_delegate_call()) {
    return {call->args.begin() + analysis.dataflow.delegate_input_counts[instruction_index], call->args.end()};
  }
  const KernelCall* kernel_call = method.instructions[instruction_index].get_kernel_call();
  return kernel_call && kernel_call->result != kNoValue ? method.get_list_items(kernel_call->result)
                                                        : std::vector<ValueId>{};
}

}  // namespace ptescope::runtime
