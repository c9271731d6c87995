#include "core/backends/coreml/integer_evaluator.h"

#include <algorithm>

namespace ptescope::backends::coreml {
namespace {

constexpr std::uint64_t kMaxEvaluatedElementCount = 16;

/// Whether `tensor` may hold a shape or a position: it is a static integer or bool tensor of rank 0 or 1, with at most
/// `kMaxEvaluatedElementCount` elements of at most 32 bits.
bool is_index_vector(const Tensor* tensor) {
  return tensor && tensor->dynamism == ShapeDynamism::Static && tensor->sizes.size() <= 1 &&
         get_element_count(tensor->sizes) <= kMaxEvaluatedElementCount &&
         (is_integer(tensor->dtype) || tensor->dtype == DType::Bool) && get_element_bytes(tensor->dtype) <= 4;
}

/// Returns nullopt if `operator_name` is not modeled, or the ranges of the operands do not decide a condition.
std::optional<ops::SymbolicDim> apply_elementwise(ops::SymbolTable& symbols, std::string_view operator_name,
                                                  const ops::SymbolicDims& operands) {
  const ops::SymbolicDim &a = operands[0], &b = operands[1];
  if (operator_name == "mil::select")
    return a.is_fixed() ? std::optional(a.factor ? b : operands.back()) : std::nullopt;
  if (operator_name == "mil::add") return symbols.add(a, b);
  if (operator_name == "mil::mul") return a * b;
  if (operator_name == "mil::floor_div") return symbols.floor_divide(a, b);
  if (operator_name == "mil::real_div" && symbols.get_range(a).min >= 0 && symbols.get_range(b).min >= 0)
    return symbols.floor_divide(a, b);
  if (operator_name == "mil::mod") return symbols.modulo(a, b);
  if (operator_name == "mil::minimum") return symbols.minimum(a, b);
  if (operator_name == "mil::maximum") return symbols.maximum(a, b);
  ops::SymbolicDim difference = symbols.subtract(a, b);
  if (operator_name == "mil::sub") return difference;
  const ops::ValueRange range = symbols.get_range(difference);
  if (operator_name == "mil::equal" && (a == b || !range.contains(0))) return ops::SymbolicDim{a == b};
  if (range.min < 0 && range.max >= 0) return std::nullopt;
  if (operator_name == "mil::less") return ops::SymbolicDim{range.max < 0};
  if (operator_name == "mil::greater_equal") return ops::SymbolicDim{range.min >= 0};
  return std::nullopt;
}

}  // namespace

ops::SymbolicDims IntegerEvaluator::evaluate(ValueId value) {
  const Method& method = context_.method;
  if (const auto it = cache_.find(value); it != cache_.end()) return it->second;
  ops::SymbolicDims elements;
  const Tensor* tensor = method.get_tensor(value);
  if (!tensor) {
    for (const ValueId item : method.get_list_items(value)) elements.push_back(context_.get_scalar(item));
    return elements;
  }
  const std::uint64_t count = get_element_count(tensor->sizes);
  if (count > kMaxEvaluatedElementCount) throw ops::UnsupportedArguments();
  if (is_index_vector(tensor) && step_limit_.try_consume()) {
    if (tensor->is_constant() && !tensor->encoding && !tensor->is_data_missing()) {
      for (std::uint64_t index = 0; index < count; ++index)
        elements.push_back({static_cast<std::int64_t>(read_dequantized_element(*tensor, index))});
    } else if (const KernelCall* producer = find_producer(value)) {
      elements = evaluate_call(*producer);
    }
  }
  if (elements.size() != count) elements.clear();
  // `get_scalar(kNoValue)` returns a new opaque symbol.
  while (elements.size() < count) elements.push_back(context_.get_scalar(kNoValue));
  return cache_[value] = std::move(elements);
}

ops::SymbolicDims IntegerEvaluator::evaluate_call(const KernelCall& call) {
  using ops::SymbolicDim, ops::SymbolicDims;
  const ops::OperatorDef& def = ops::get_def(context_.method, call);
  if (!def.name.starts_with("mil::")) return {};
  if (def.name == "mil::shape") return context_.get_shape(call.args[0]);
  SymbolicDims result;
  if (def.copy_kind == ops::CopyKind::Concat || def.copy_kind == ops::CopyKind::Stack) {
    const auto* parts = context_.method.get_if<TensorList>(call.args[0]);
    if (!parts || parts->items.size() > kMaxEvaluatedElementCount) return {};
    for (const ValueId item : parts->items) result.append_range(evaluate(item));
    return result;
  }
  if (!is_index_vector(context_.method.get_tensor(call.args[0]))) return {};
  const Tensor* output = context_.method.get_tensor(call.args.back());
  if (def.name == "mil::cast" && output && output->dtype == DType::Bool) {
    for (const SymbolicDim& element : evaluate(call.args[0])) {
      const bool is_decided = element.is_fixed() || !context_.symbols.get_range(element).contains(0);
      result.push_back(is_decided ? SymbolicDim{element != SymbolicDim{0}} : context_.get_scalar(kNoValue));
    }
    return result;
  }
  if (def.name == "mil::cast" && output && is_integer(output->dtype) && get_element_bytes(output->dtype) < 4) {
    // A constant that overflows becomes opaque. A symbolic element, such as a cache position, is assumed to fit.
    const std::int64_t value_count = std::int64_t{1} << 8 * get_element_bytes(output->dtype);
    const std::int64_t min = output->dtype == DType::Int8 || output->dtype == DType::Int16 ? -value_count / 2 : 0;
    for (const SymbolicDim& element : evaluate(call.args[0])) {
      const bool overflows = element.is_fixed() && (element.factor < min || element.factor >= min + value_count);
      result.push_back(overflows ? context_.get_scalar(kNoValue) : element);
    }
    return result;
  }
  if (def.copy_kind == ops::CopyKind::Identity || def.copy_kind == ops::CopyKind::Reshape)
    return evaluate(call.args[0]);
  if (def.name == "mil::gather") {
    const SymbolicDims source = evaluate(call.args[0]);
    for (const SymbolicDim& index : evaluate(call.args[1])) {
      const auto position = index.is_fixed() ? ops::wrap_axis(index.factor, source.size()) : std::nullopt;
      if (position) result.push_back(source[*position]);
    }
    return result;
  }
  if (def.name == "mil::slice_by_index") return evaluate_slice(call);
  if (def.kind != OperatorKind::Elementwise || !def.find_parameter_index("other")) return {};
  std::vector<SymbolicDims> operands;
  for (const ValueId argument : call.args) {
    const Method& method = context_.method;
    if (argument != call.args.back() && !method.get_if<std::string>(argument) && !method.get_if<Null>(argument))
      operands.push_back(evaluate(argument));
  }
  if (operands.size() < 2 || std::ranges::any_of(operands, &SymbolicDims::empty)) return {};
  for (std::size_t index = 0; index < std::ranges::max(operands, {}, &SymbolicDims::size).size(); ++index) {
    SymbolicDims elements;
    for (const SymbolicDims& operand : operands) elements.push_back(operand[index % operand.size()]);
    const auto element = apply_elementwise(context_.symbols, def.name, elements);
    result.push_back(element ? *element : context_.get_scalar(kNoValue));
  }
  return result;
}

ops::SymbolicDims IntegerEvaluator::evaluate_slice(const KernelCall& call) {
  const Method& method = context_.method;
  const auto get_literals = [&](std::string_view parameter) {
    return context_.shapes.get_literals(method.find_argument(call, parameter)).value_or(Shape());
  };
  const Shape start = get_literals("start"), stride = get_literals("stride");
  const Tensor* result = method.get_tensor(call.args.back());
  if (start.size() != 1 || (!stride.empty() && stride != Shape{1}) || !result) return {};
  const auto* begin_mask = method.get_if<std::vector<bool>>(method.find_argument(call, "begin_mask"));
  const ops::SymbolicDims source = evaluate(call.args[0]);
  const auto first =
      ops::wrap_axis(begin_mask && std::ranges::contains(*begin_mask, true) ? 0 : start[0], source.size());
  const std::uint64_t count = get_element_count(result->sizes);
  if (!first || count > source.size() - *first) return {};
  return {source.begin() + *first, source.begin() + *first + count};
}

/// Returns the call whose last result is `tensor`, or null. A binary search suffices, since the importer creates the
/// result values of each instruction after those of all earlier instructions.
const KernelCall* IntegerEvaluator::find_producer(ValueId tensor) const {
  const auto get_result = [](const Instruction& instruction) {
    const KernelCall* call = instruction.get_kernel_call();
    return !call ? kNoValue : call->result != kNoValue || call->args.empty() ? call->result : call->args.back();
  };
  const auto it = std::ranges::lower_bound(context_.method.instructions, tensor, {}, get_result);
  return it != context_.method.instructions.end() && get_result(*it) == tensor ? it->get_kernel_call() : nullptr;
}

}  // namespace ptescope::backends::coreml
