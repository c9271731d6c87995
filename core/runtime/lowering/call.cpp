#include "core/runtime/lowering/call.h"

#include <algorithm>

#include "core/runtime/lowering/common.h"
#include "core/runtime/lowering/dim_order.h"

namespace ptescope::runtime {

bool Call::has_argument(Name name) const {
  return get_value_id(name) != kNoValue && !frame.get_method().get_if<Null>(get_value_id(name));
}

LazyTensor Call::get_tensor(ValueId id) const {
  LazyTensor stored_tensor = frame.read_tensor(id);
  const Tensor& declared_tensor = *frame.find_declared_tensor(id);
  stored_tensor =
      relabel_dim_order(stored_tensor, declared_tensor.dim_order, get_effective_dim_order(*this, id, AccessKind::Read));
  if (is_complex(declared_tensor.dtype)) {
    if (!component_) throw_error("{} does not accept complex tensors", def_.name);
    return select_index(stored_tensor, -1, *component_);
  }
  const auto is_tensor_in_argument = [&](Name name) {
    return std::ranges::contains(frame.get_method().get_list_items(this->get_value_id(name)), id);
  };
  // The imaginary component of a real operand is zero. Index and mask operands apply unchanged to both components.
  if (component_ == 1 &&
      std::ranges::none_of(std::array{"index", "indices", "mask", "condition"}, is_tensor_in_argument))
    return make_filled_tensor(stored_tensor.sizes, stored_tensor.get_dtype(), 0);
  return declared_tensor.quantization ? dequantize_tensor(stored_tensor, declared_tensor) : stored_tensor;
}

std::optional<LazyTensor> Call::get_optional_tensor(Name name) const {
  return has_argument(name) ? std::optional(get_tensor(name)) : std::nullopt;
}

std::vector<std::optional<LazyTensor>> Call::get_optional_tensors(Name name) const {
  const auto* list = frame.get_method().get_if<TensorList>(get_value_id(name));
  if (!list) throw_error("{} is not a list of tensors", name);
  std::vector<std::optional<LazyTensor>> results;
  for (const ValueId element_id : list->items) {
    const bool is_absent = element_id == kNoValue || frame.get_method().get_if<Null>(element_id);
    results.push_back(is_absent ? std::nullopt : std::optional(get_tensor(element_id)));
  }
  return results;
}

std::vector<LazyTensor> Call::get_tensors(Name name) const {
  std::vector<LazyTensor> results;
  for (const auto& entry : get_optional_tensors(name)) {
    if (!entry) throw_error("the tensor list {} contains None", name);
    results.push_back(*entry);
  }
  return results;
}

LazyTensor Call::get_operand(Name name) const {
  if (is_tensor(name)) return get_tensor(name);
  return compute_tensor({}, [&](const Index&) { return get_scalar_expr(name); });
}

HostScalar Call::get_scalar(Name name) const {
  const auto scalar = frame.find_scalar(get_value_id(name));
  if (!scalar) throw_error("{} is not a scalar", name);
  return *scalar;
}

Expr Call::get_scalar_expr(Name name) const {
  const HostScalar scalar = get_scalar(name);
  return scalar.symbol ? *scalar.symbol : std::visit([](auto value) { return Expr(value); }, scalar.value);
}

int Call::get_checked_int(Name name, int min_value) const { return get_checked_int_list(name, 1, min_value).front(); }

double Call::get_double(Name name) const {
  const HostScalar scalar = get_scalar(name);
  return std::holds_alternative<double>(scalar.value) ? std::get<double>(scalar.value)
                                                      : static_cast<double>(get_int(name));
}

Shape Call::get_int_list(Name name) const {
  Shape values;
  if (!has_argument(name)) return values;
  for (const ValueId element_id : frame.get_method().get_list_items(get_value_id(name))) {
    const auto scalar = frame.find_scalar(element_id);
    if (!scalar) throw_error("{} is not a list of integers", name);
    values.push_back(frame.get_trace().specialize_scalar(*scalar));
  }
  return values;
}

Shape Call::get_checked_int_list(Name name, std::size_t length, int min_value, const Shape& fallback) const {
  Shape values = get_int_list(name);
  if (values.empty()) values = fallback;
  if (values.size() == 1) values = Shape(length, values[0]);
  const auto is_in_range = [&](std::int64_t entry) { return entry >= min_value && entry <= INT32_MAX; };
  if (values.size() != length || !std::ranges::all_of(values, is_in_range))
    throw_error("{} must be {} integers in [{}, {}], got [{}]", name, length, min_value, INT32_MAX,
                fmt::join(values, ", "));
  return values;
}

std::vector<double> Call::get_double_list(Name name) const {
  const auto* list = frame.get_method().get_if<std::vector<double>>(get_value_id(name));
  return list ? *list : std::vector<double>{};
}

std::vector<bool> Call::get_bool_list(Name name) const {
  const auto* list = frame.get_method().get_if<std::vector<bool>>(get_value_id(name));
  return list ? *list : std::vector<bool>{};
}

std::string_view Call::get_string(Name name) const {
  const auto* text = frame.get_method().get_if<std::string>(get_value_id(name));
  return text ? std::string_view(*text) : "";
}

std::vector<ValueId> Call::get_output_ids() const {
  std::vector<ValueId> ids;
  for (std::size_t index = 0; index < def_.parameters.size(); ++index) {
    if (def_.parameters[index].access == AccessKind::Write && !ops::is_scratch(def_.parameters[index]))
      ids.append_range(frame.get_method().get_list_items(call_.args[index]));
  }
  return ids;
}

const Tensor& Call::get_output_tensor(std::size_t index) const {
  const std::vector<ValueId> ids = get_output_ids();
  if (index >= ids.size() || !frame.find_declared_tensor(ids[index])) throw_error("output {} is not a tensor", index);
  return *frame.find_declared_tensor(ids[index]);
}

DType Call::get_output_dtype() const {
  return get_output_tensor().quantization ? DType::Float32 : get_component_dtype(get_output_tensor().dtype);
}

void Call::update_argument(Name name, const LazyTensor& value) {
  if (!component_) return frame.write_tensor(get_value_id(name), value);
  frame.write_tensor(get_value_id(name),
                     replace_slice(frame.read_tensor(get_value_id(name)), unsqueeze(value, -1), -1, *component_));
}

void Call::set_outputs(const std::vector<LazyTensor>& results) {
  const std::vector<ValueId> ids = get_output_ids();
  if (results.size() > ids.size())
    throw_error("the operator produces {} results, but the call has {} outputs", results.size(), ids.size());
  for (std::size_t index = 0; index < results.size(); ++index) {
    const Tensor* declared = frame.find_declared_tensor(ids[index]);
    // An unused output may be a zero-byte placeholder, or None in a delegate payload.
    if (index > 0 && (!declared || declared->get_size_bytes() == 0)) continue;
    if (!declared) throw_error("output {} is not a tensor", index);
    const LazyTensor result = relabel_dim_order(
        results[index], get_effective_dim_order(*this, ids[index], AccessKind::Write), declared->dim_order);
    frame.write_tensor(ids[index],
                       declared->quantization ? quantize_tensor(frame.get_trace(), result, *declared) : result);
  }
  // Before ExecuTorch 1.3, the return slot of an in-place operator is a separate tensor.
  if (def_.has(ops::Trait::UpdatesSelf) && frame.find_declared_tensor(call_.result))
    frame.make_alias(call_.result, call_.args[0]);
}

}  // namespace ptescope::runtime
