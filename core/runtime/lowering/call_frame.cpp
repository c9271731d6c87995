#include "core/runtime/lowering/call_frame.h"

#include <algorithm>

#include "core/program/tensor_encoding.h"
#include "core/runtime/ir/primitives.h"
#include "core/support/error.h"

namespace ptescope::runtime {
namespace {

/// Returns the dtype with which the generated GPU kernels access the elements of `tensor`, or throws if there is none.
/// A dynamically quantized (per-token) tensor is stored dequantized, as float32.
DType get_gpu_kernel_dtype(const Tensor& tensor) {
  if (tensor.quantization && tensor.quantization->scheme == Quantization::Scheme::PerToken) return DType::Float32;
  switch (tensor.dtype) {
    case DType::QInt8:
      return DType::Int8;
    case DType::QUInt8:
      return DType::UInt8;
    case DType::QInt32:
      return DType::Int32;
    case DType::Bool:
    case DType::Complex32:
    case DType::Complex64:
    case DType::Complex128:
      return get_component_dtype(tensor.dtype);
    default:
      if (is_integer(tensor.dtype) || (is_floating_point(tensor.dtype) && get_element_bytes(tensor.dtype) > 1))
        return tensor.dtype;
      throw_error("the runtime does not support dtype {}", get_dtype_name(tensor.dtype));
  }
}

/// Returns `sizes` with a last dimension for the components appended, if `tensor` is complex.
Shape append_component_dim(const Tensor& tensor, Shape sizes) {
  if (is_complex(tensor.dtype)) sizes.push_back(2);
  return sizes;
}

/// The inverse of `append_component_dim`.
Shape remove_component_dim(const Tensor& tensor, Shape sizes) {
  if (!is_complex(tensor.dtype)) return sizes;
  if (sizes.empty() || sizes.back() != 2) throw_error("a real tensor cannot be stored in {}", describe_tensor(tensor));
  sizes.pop_back();
  return sizes;
}

/// Returns the dim order of `tensor`, with the component dimension appended if it is complex.
DimOrder get_dim_order_with_components(const Tensor& tensor) {
  DimOrder order = tensor.dim_order;
  if (is_complex(tensor.dtype)) order.push_back(order.size());
  return order;
}

/// Each byte of `bytes` holds four 2-bit two's complement elements, from the low bits up. Rows are not padded.
LazyTensor unpack_int2(const LazyTensor& bytes, const Shape& sizes) {
  return compute_tensor(sizes, [&](const Index& i) {
    const Expr offset = flatten_index(i, sizes);
    return ((bytes.read_flat(offset / 4) >> offset % 4 * 2 & 3) ^ 2) - 2;
  });
}

}  // namespace

LazyTensor to_memory_order(const LazyTensor& logical, const DimOrder& order) {
  return std::ranges::is_sorted(order) ? logical : permute(logical, Shape(order.begin(), order.end()));
}

LazyTensor to_logical_order(const LazyTensor& stored, const DimOrder& order) {
  DimOrder inverse_order(order.size());
  for (std::size_t dim = 0; dim < order.size(); ++dim) inverse_order[order[dim]] = dim;
  return to_memory_order(stored, inverse_order);
}

CallFrame::~CallFrame() {
  for (const auto& memory : temporaries_) trace_.write_cache.discard_writes(memory);
}

const Tensor* CallFrame::find_declared_tensor(ValueId id) const {
  const auto it = tensors_.find(id);
  return it == tensors_.end() ? get_method().get_tensor(id) : it->second.declared;
}

CallFrame::TensorSlot CallFrame::get_slot(ValueId id) const {
  if (const auto it = tensors_.find(id); it != tensors_.end()) return it->second;
  const Tensor* tensor = get_method().get_tensor(id);
  if (!tensor) throw_error("expected a tensor, got {}", id == kNoValue ? "no value" : describe_value(get_method(), id));
  const DeviceAddress& address = instance_.value_locations[id];
  if (tensor->encoding && address.memory && address.memory->data.empty()) {
    address.memory->data = decode_tensor(*tensor).data;
    address.memory->size_bytes = address.memory->data.size();
  }
  return {tensor, address, tensor->sizes};
}

Shape CallFrame::get_sizes(ValueId id) const { return get_slot(id).sizes; }

LazyTensor CallFrame::read_tensor(ValueId id) const {
  const auto [tensor, address, logical_sizes] = get_slot(id);
  if (tensor->is_data_missing())
    throw_error("the data of {} is missing; pass its .ptd file with --data",
                tensor->name.empty() ? "a weight" : tensor->name);
  if (!address.memory && count_elements_checked(logical_sizes) > 0)
    throw_error("value {} is read before it is written", to_index(id));
  if (tensor->quantization && tensor->quantization->bits == 2)
    return unpack_int2(
        trace_.write_cache.read(address, DType::UInt8, {static_cast<std::int64_t>(tensor->get_size_bytes())}),
        logical_sizes);
  Shape memory_order_sizes = logical_sizes;
  const bool is_permuted = !std::ranges::is_sorted(tensor->dim_order);
  for (std::size_t dim = 0; is_permuted && dim < memory_order_sizes.size(); ++dim)
    memory_order_sizes[dim] = logical_sizes[tensor->dim_order[dim]];
  if (tensor->quantization && tensor->quantization->bits == 4)
    memory_order_sizes.back() = (memory_order_sizes.back() + 1) / 2;
  return to_logical_order(trace_.write_cache.read(address, get_gpu_kernel_dtype(*tensor),
                                                  append_component_dim(*tensor, memory_order_sizes)),
                          get_dim_order_with_components(*tensor));
}

Shape CallFrame::validate_sizes(const Tensor& declared, const Shape& sizes) const {
  const bool is_static = declared.dynamism == ShapeDynamism::Static && !get_method().graph_traits.is_backend_graph;
  const bool has_same_rank = sizes.size() == declared.sizes.size();
  const std::uint64_t element_count = count_elements_checked(sizes);
  const std::uint64_t declared_element_count = get_element_count(declared.sizes);
  // Delegate payloads declare a 0-d tensor as [1], and exporters disagree on the shape of an empty tensor.
  if (sizes == declared.sizes ||
      (element_count == declared_element_count && (!has_same_rank || (is_static && element_count == 0))))
    return declared.sizes;
  if (!is_static && has_same_rank &&
      (element_count <= declared_element_count || get_method().graph_traits.is_backend_graph))
    return sizes;
  throw_error("a tensor of shape [{}] does not fit in {}", fmt::join(sizes, ", "), describe_tensor(declared));
}

void CallFrame::write_tensor(ValueId id, const LazyTensor& value) {
  TensorSlot target = get_slot(id);
  const Tensor& tensor = *target.declared;
  // A method input has its complex dtype, whereas a computed tensor has a last dimension for its components.
  const bool has_complex_dtype = is_complex(value.get_dtype());
  target.sizes = validate_sizes(tensor, has_complex_dtype ? value.sizes : remove_component_dim(tensor, value.sizes));
  const LazyTensor elements =
      has_complex_dtype ? reinterpret_tensor(value, get_component_dtype(value.get_dtype())) : value;
  const LazyTensor stored_value =
      convert_tensor(reshape(elements, append_component_dim(tensor, target.sizes)), get_gpu_kernel_dtype(tensor));
  if (!instance_.value_locations[id].memory && get_method().graph_traits.is_backend_graph) {
    target.address = {temporaries_.emplace_back(
        std::make_shared<MemoryRegion>(MemoryRegion{MemoryRegion::Kind::Arena, stored_value.node->get_size_bytes()}))};
  }
  trace_.write_cache.write(target.address, to_memory_order(stored_value, get_dim_order_with_components(tensor)));
  tensors_.insert_or_assign(id, std::move(target));
}

void CallFrame::write_rows(ValueId id, std::int64_t first_row, const LazyTensor& rows) {
  TensorSlot target = get_slot(id);
  const Tensor& tensor = *target.declared;
  if (first_row < 0 || first_row > INT32_MAX || !tensor.is_contiguous())
    throw_error("row {} of {} cannot be written", first_row, describe_tensor(tensor));
  const Shape required_sizes = replace_size(remove_component_dim(tensor, rows.sizes), 0, first_row + rows.get_size(0));
  if (count_elements_checked(required_sizes) > get_element_count(tensor.sizes))
    throw_error("row {} is past the end of {}", first_row, describe_tensor(tensor));
  // Up to ExecuTorch 1.0, the result of the `map` control-flow operator is static and keeps its declared shape.
  if (tensor.dynamism != ShapeDynamism::Static) target.sizes = validate_sizes(tensor, required_sizes);
  const LazyTensor stored_value = convert_tensor(rows, get_gpu_kernel_dtype(tensor));
  trace_.write_cache.write(target.address + first_row * (stored_value.node->get_size_bytes() / rows.get_size(0)),
                           stored_value);
  tensors_.insert_or_assign(id, std::move(target));
}

void CallFrame::make_alias(ValueId id, ValueId base) {
  if (id == base) return;
  if (const auto base_scalar = find_scalar(base)) return set_scalar(id, *base_scalar);
  tensors_.insert_or_assign(id, get_slot(base));
}

void CallFrame::make_view(ValueId id, ValueId base, Shape sizes) {
  TensorSlot target = get_slot(id);
  const TensorSlot source = get_slot(base);
  if (get_element_bytes(target.declared->dtype) != get_element_bytes(source.declared->dtype))
    throw_error("cannot view a {} tensor as {}: the element sizes differ", get_dtype_name(source.declared->dtype),
                get_dtype_name(target.declared->dtype));
  target.address = source.address;
  target.sizes = validate_sizes(*target.declared,
                                // This placeholder only infers a size of -1 and checks the element count.
                                reshape(make_uninitialized_tensor(source.sizes, DType::Bool), std::move(sizes)).sizes);
  tensors_.insert_or_assign(id, std::move(target));
}

std::optional<HostScalar> CallFrame::find_scalar(ValueId id) const {
  if (const auto it = scalars_.find(id); it != scalars_.end()) return it->second;
  if (const auto* int_value = get_method().get_if<std::int64_t>(id)) return HostScalar{*int_value};
  if (const auto* double_value = get_method().get_if<double>(id)) return HostScalar{*double_value};
  if (const auto* bool_value = get_method().get_if<bool>(id)) return HostScalar{*bool_value};
  return std::nullopt;
}

}  // namespace ptescope::runtime
