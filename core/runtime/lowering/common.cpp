#include "core/runtime/lowering/common.h"

namespace ptescope::runtime {
namespace {

/// Reduces `element` over the dimensions of a window of shape `kernel_sizes`, with one nested loop per dimension.
/// `outer_index` holds the indices of the enclosing loops.
Expr reduce_kernel_dims(ReduceOp reduce_op, const Shape& kernel_sizes, const Index& outer_index,
                        const ElementFunction& element) {
  if (outer_index.size() == kernel_sizes.size()) return element(outer_index);
  return reduce(reduce_op, kernel_sizes[outer_index.size()], [&](const Expr& k) {
    Index inner_index = outer_index;
    inner_index.push_back(k);
    return reduce_kernel_dims(reduce_op, kernel_sizes, inner_index, element);
  });
}

}  // namespace

LazyTensor apply_output_clamp(const Call& call, const LazyTensor& x) {
  if (!call.has_argument("min") && !call.has_argument("max")) return x;
  return map_elements(x, [&](const Expr& value) {
    const Expr lower_clamped = call.has_argument("min") ? maximum(value, call.get_scalar_expr("min")) : value;
    return call.has_argument("max") ? minimum(lower_clamped, call.get_scalar_expr("max")) : lower_clamped;
  });
}

LazyTensor broadcast_along_dim(const LazyTensor& vector, std::int64_t dim, int rank) {
  return reshape(vector, replace_size(Shape(rank, 1), wrap_dim(dim, rank), vector.get_element_count()));
}

LazyTensor add_bias(const Call& call, const LazyTensor& x, std::int64_t dim) {
  if (!call.has_argument("bias")) return x;
  // The Vulkan backend's exporter pads the bias of a quantized layer to a multiple of 4 elements.
  const LazyTensor bias = call.get_tensor("bias");
  return x + broadcast_along_dim(bias.get_element_count() > x.get_size(dim) ? slice(bias, 0, 0, x.get_size(dim)) : bias,
                                 dim, x.get_rank());
}

const LazyTensor& require_rank(const LazyTensor& x, int rank) {
  if (x.get_rank() != rank) throw_error("expected a tensor of rank {}, got rank {}", rank, x.get_rank());
  return x;  // NOLINT(bugprone-return-const-ref-from-parameter)
}

Expr silu(const Expr& x) { return x * apply_float_function("sigmoid_", {x}); }

SlidingWindow::SlidingWindow(const Call& call, Shape kernel_sizes, const Shape& default_stride,
                             const std::optional<WindowPadding>& padding)
    : kernel(std::move(kernel_sizes)),
      stride(call.get_checked_int_list("stride", kernel.size(), /*min_value=*/1, default_stride)),
      dilation(call.get_checked_int_list("dilation", kernel.size(), /*min_value=*/1, /*fallback=*/{1})),
      padding_before(padding ? padding->before
                             : call.get_checked_int_list("padding", kernel.size(), /*min_value=*/0, /*fallback=*/{0})),
      padding_after(padding ? padding->after : padding_before) {}

std::int64_t SlidingWindow::count_windows(int dim, std::int64_t size, bool ceil_mode) const {
  const std::int64_t max_start = size + padding_before[dim] + padding_after[dim] - (kernel[dim] - 1) * dilation[dim] -
                                 1 + (ceil_mode ? stride[dim] - 1 : 0);
  if (max_start < 0)
    throw_error("kernel size {} with dilation {} exceeds the padded input size {}", kernel[dim], dilation[dim],
                size + padding_before[dim] + padding_after[dim]);
  const std::int64_t last_window_index = max_start / stride[dim];
  // As in PyTorch, `ceil_mode` does not add a window that would start in the trailing padding.
  return ceil_mode && last_window_index * stride[dim] >= size + padding_before[dim] ? last_window_index
                                                                                    : last_window_index + 1;
}

Expr SlidingWindow::get_padded_position(int dim, const Expr& window_index, const Expr& kernel_index) const {
  return window_index * stride[dim] + kernel_index * dilation[dim];
}

Expr SlidingWindow::reduce_window(ReduceOp reduce_op, const ElementFunction& element) const {
  return reduce_kernel_dims(reduce_op, kernel, {}, element);
}

LazyTensor SlidingWindow::pool_to_channels_last(ReduceOp reduce_op, const LazyTensor& padded, std::int64_t height,
                                                std::int64_t width) const {
  return compute_tensor({padded.sizes[0], height, width, padded.sizes[1]}, [&](const Index& i) {
    return reduce_window(reduce_op, [&](const Index& k) {
      return padded({i[0], i[3], get_padded_position(0, i[1], k[0]), get_padded_position(1, i[2], k[1])});
    });
  });
}

LazyTensor SlidingWindow::pad_tensor(const LazyTensor& x, const Expr& value) const {
  const auto extend_to_all_dims = [&](Shape padding_sizes) {
    padding_sizes.insert(padding_sizes.begin(), std::max<int>(x.get_rank() - padding_sizes.size(), 0), 0);
    return padding_sizes;
  };
  return pad(x, extend_to_all_dims(padding_before), extend_to_all_dims(padding_after), value);
}

}  // namespace ptescope::runtime
