#include "core/runtime/lowering/trace.h"

#include <algorithm>

#include "core/runtime/ir/primitives.h"
#include "core/support/error.h"
#include "core/support/overloaded.h"

namespace ptescope::runtime {
namespace {

/// Symbols are 32-bit integers. A sum of a few values below this limit cannot overflow.
constexpr double kMaxSymbolMagnitude = 1 << 24;
/// The maximum nesting depth of additions and subtractions that `read_item` evaluates without a readback.
constexpr int kMaxSumDepth = 2;

LazyTensor make_upload_tensor(DType dtype, const Shape& sizes) {
  return make_stored_tensor({std::make_shared<MemoryRegion>(MemoryRegion{
                                MemoryRegion::Kind::Upload, count_elements_checked(sizes) * get_element_bytes(dtype)})},
                            dtype, sizes);
}

/// Whether `dtype` is int32 or int64, the dtypes of the input elements that can become symbols.
bool is_index_dtype(DType dtype) { return dtype == DType::Int64 || dtype == DType::Int32; }

/// Follows `element` through inlinable reads and casts to non-float types, and returns the underlying expression.
Expr skip_copies(Expr element) {
  while (can_inline_read(element) || (element->op == Op::Cast && !is_float_type(element->type)))
    element = element->op == Op::Cast ? element->args[0] : inline_read(element);
  return element;
}

HostScalar decode_scalar(DType dtype, const Blob& bytes) {
  if (dtype == DType::Int64) return {bytes.read<std::int64_t>(0)};
  const double value = read_element(dtype, bytes.data());
  if (dtype == DType::Bool) return {value != 0};
  return is_floating_point(dtype) ? HostScalar{value} : HostScalar{static_cast<std::int64_t>(value)};
}

/// Whether `a` and `b` are tensors of the same dtype, shape and byte size, or equal non-tensor values.
bool is_trace_compatible(const HostValue& a, const HostValue& b) {
  return std::visit(Overloaded{[](const Array& x, const Array& y) {
                                 return x.dtype == y.dtype && x.sizes == y.sizes && x.data.size() == y.data.size();
                               },
                               []<class T>(const T& x, const T& y) { return x == y; },
                               [](const auto&, const auto&) { return false; }},
                    a, b);
}

}  // namespace

Trace::Trace(std::span<const HostValue> inputs, ReadbackFunction readback)
    : inputs_(inputs.begin(), inputs.end()),
      seed_(make_upload_tensor(DType::Int32, {})),
      readback_(std::move(readback)) {
  for (const HostValue& input : inputs_) {
    const auto* array = std::get_if<Array>(&input);
    uploads_.push_back(array ? std::optional(make_upload_tensor(array->dtype, array->sizes)) : std::nullopt);
  }
}

std::optional<HostScalar> Trace::try_make_symbol(const Expr& read) {
  const auto element_index = read->args[0].get_constant_value();
  const auto upload_it =
      std::ranges::find_if(uploads_, [&](const auto& tensor) { return tensor && tensor->node == read->node; });
  if (!element_index || upload_it == uploads_.end() || !is_index_dtype(read->dtype) || read->dtype != read->node->dtype)
    return std::nullopt;
  const std::size_t input_index = upload_it - uploads_.begin();
  const Array& array = std::get<Array>(inputs_[input_index]);
  if (std::abs(array.get_element(*element_index)) > kMaxSymbolMagnitude) return std::nullopt;
  // The symbol reads the element as an int32. For an int64 element, that is its low word.
  const LazyTensor words = make_stored_tensor(*read->node->address, DType::Int32,
                                              {static_cast<std::int64_t>(read->node->get_size_bytes() / 4)});
  const Symbol new_symbol{words.read_flat(*element_index * get_element_bytes(read->dtype) / 4), input_index,
                          *element_index};
  return HostScalar{static_cast<std::int64_t>(array.get_element(*element_index)),
                    symbols_.try_emplace(read->hash, new_symbol).first->second.read};
}

std::optional<HostScalar> Trace::try_evaluate_symbolically(const Expr& element, int remaining_depth) {
  if (element->op == Op::Read) return try_make_symbol(element);
  const bool is_integer_sum = element->op == Op::Apply && element->type == ComputeType::Long &&
                              element->args.size() == 2 && (element->name == "+" || element->name == "-");
  if (!is_integer_sum || remaining_depth == 0) return std::nullopt;
  std::int64_t value = 0;
  Expr symbol = 0;
  for (const auto& [operand, sign] :
       {std::pair(element->args[0], 1), std::pair(element->args[1], element->name == "+" ? 1 : -1)}) {
    const Expr underlying_operand = skip_copies(operand);
    if (const auto constant_value = underlying_operand.get_constant_value()) {
      if (std::abs(static_cast<double>(*constant_value)) > kMaxSymbolMagnitude) return std::nullopt;
      value += sign * *constant_value;
      symbol = symbol + static_cast<int>(sign * *constant_value);
    } else if (const auto scalar = try_evaluate_symbolically(underlying_operand, remaining_depth - 1)) {
      value += sign * std::get<std::int64_t>(scalar->value);
      symbol = symbol + *scalar->symbol * sign;
    } else {
      return std::nullopt;
    }
  }
  return HostScalar{value, symbol};
}

HostScalar Trace::read_item(const LazyTensor& tensor) {
  if (tensor.get_element_count() == 0) throw_error("cannot read a scalar from an empty tensor");
  const Expr element = skip_copies(tensor.read_flat(0));
  if (is_index_dtype(tensor.get_dtype())) {
    if (const auto scalar = try_evaluate_symbolically(element, kMaxSumDepth)) return *scalar;
  }
  if (const auto constant_value = element.get_constant_value(); constant_value && tensor.get_dtype() == DType::Int64)
    return {*constant_value};
  ++readback_count_;
  return decode_scalar(tensor.get_dtype(), readback_(slice(reshape(tensor, {-1}), 0, 0, 1)));
}

std::optional<Rewriter> Trace::bind_symbols(std::span<const HostValue> inputs) const {
  Rewriter substitution;
  for (const auto& [hash, symbol] : symbols_) {
    const double value = std::get<Array>(inputs[symbol.input_index]).get_element(symbol.element_index);
    if (std::abs(value) > kMaxSymbolMagnitude) return std::nullopt;
    substitution.replace(symbol.read, static_cast<int>(value));
  }
  return substitution;
}

bool Trace::evaluate_guard(const Expr& condition) {
  if (const auto constant_value = condition.get_constant_value()) return *constant_value != 0;
  const bool result = (*bind_symbols(inputs_))(condition).get_constant_value().value() != 0;
  guards_.try_emplace(condition->hash, result ? condition : !condition);
  return result;
}

std::int64_t Trace::specialize_scalar(const HostScalar& scalar) {
  const auto* value = std::get_if<std::int64_t>(&scalar.value);
  if (!value && std::holds_alternative<double>(scalar.value))
    throw_error("expected an integer, got {}", std::get<double>(scalar.value));
  if (!value) return std::get<bool>(scalar.value);
  if (scalar.symbol && !scalar.symbol->get_constant_value()) evaluate_guard(equal(*scalar.symbol, *value));
  return *value;
}

bool Trace::try_rebind_inputs(std::span<const HostValue> inputs) {
  if (readback_count_ > 0 || !std::ranges::equal(inputs, inputs_, is_trace_compatible)) return false;
  auto substitution = bind_symbols(inputs);
  const auto is_guard_satisfied = [&](const auto& guard) {
    return (*substitution)(guard.second).get_constant_value() == 1;
  };
  if (!substitution || !std::ranges::all_of(guards_, is_guard_satisfied)) return false;
  inputs_.assign_range(inputs);
  return true;
}

}  // namespace ptescope::runtime
