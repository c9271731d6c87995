#include "core/runtime/lowering/pooling.h"

namespace ptescope::runtime {
namespace {

/// The pooling windows over the last `dim_count` dimensions of `x`.
class Pooling {
 public:
  Pooling(const Call& call, const LazyTensor& input, int dim_count, const std::optional<WindowPadding>& padding)
      : dim_count(dim_count),
        x(input),
        window(call, call.get_checked_int_list("kernel_size", dim_count, /*min_value=*/1),
               /*default_stride=*/call.get_int_list("kernel_size"), padding),
        sizes(x.sizes),
        declared_padding_after(window.padding_after) {
    if (x.get_rank() < dim_count) throw_error("self must have at least {} dimensions, got {}", dim_count, x.get_rank());
    for (int dim = 0; dim < dim_count; ++dim) {
      const std::int64_t window_count = sizes[x.normalize_dim(dim - dim_count)] =
          window.count_windows(dim, x.get_size(dim - dim_count), call.get_bool("ceil_mode"));
      const std::int64_t last_window_end =
          (window_count - 1) * window.stride[dim] + (window.kernel[dim] - 1) * window.dilation[dim] + 1;
      // With `ceil_mode`, the last window may extend past the declared padding.
      window.padding_after[dim] = std::max(window.padding_after[dim],
                                           last_window_end - window.padding_before[dim] - x.get_size(dim - dim_count));
    }
  }

  /// Returns the position in `x`, along pooled dimension `dim`, of element `kernel_index` of the window for output
  /// index `i`. The position is out of bounds if that element is padding.
  Expr get_source_position(const Index& i, const Index& kernel_index, int dim) const {
    return window.get_padded_position(dim, i[x.normalize_dim(dim - dim_count)], kernel_index[dim]) -
           window.padding_before[dim];
  }

  /// Reads element `kernel_index` of the window for output index `i` from `padded`, a result of `pad_input`.
  Expr read_element(const LazyTensor& padded, Index i, const Index& kernel_index) const {
    for (int dim = 0; dim < dim_count; ++dim)
      i[x.normalize_dim(dim - dim_count)] =
          window.get_padded_position(dim, i[x.normalize_dim(dim - dim_count)], kernel_index[dim]);
    return padded(i);
  }

  LazyTensor reduce_windows(ReduceOp reduce_op) const {
    const LazyTensor padded = pad_input(reduce_op);
    return compute_tensor(sizes, [&](const Index& i) {
      return window.reduce_window(reduce_op, [&](const Index& k) { return read_element(padded, i, k); });
    });
  }

  /// Returns, for each output index, the minimum of `get_index(output_index, kernel_index)` over the window elements
  /// that are NaN or equal the entry of `maxima`. Padding is skipped.
  LazyTensor find_first_maximum(const LazyTensor& maxima,
                                const std::function<Expr(const Index&, const Index&)>& get_index) const {
    const LazyTensor padded = pad_input(ReduceOp::Max);
    return compute_tensor(sizes, [&](const Index& i) {
      return window.reduce_window(ReduceOp::Min, [&](const Index& k) {
        const Expr value = read_element(padded, i, k);
        Expr matches = equal(value, maxima(i)) || is_nan(value);
        for (int dim = 0; dim < dim_count; ++dim)
          matches = matches && get_source_position(i, k, dim) >= 0 &&
                    get_source_position(i, k, dim) < x.get_size(dim - dim_count);
        return select(matches, get_index(i, k), INT32_MAX);
      });
    });
  }

  int dim_count;  ///< The number of pooled dimensions.
  /// The input tensor, without padding.
  LazyTensor x;
  SlidingWindow window;
  Shape sizes;                   ///< The shape of the output.
  Shape declared_padding_after;  ///< Excludes the padding that `ceil_mode` adds.

 private:
  /// Pads `x` with the identity of `reduce_op`, after widening its dtype so that it can hold that identity.
  LazyTensor pad_input(ReduceOp reduce_op) const {
    return window.pad_tensor(convert_tensor(x, get_exact_dtype(std::max(x.get_type(), ComputeType::Int))),
                             get_reduce_identity(reduce_op, std::max(x.get_type(), ComputeType::Int)));
  }
};

/// Returns `sum / count`, truncated if `sum` is an integer.
Expr compute_average(const Expr& sum, const Expr& count) {
  return is_float_type(sum->type) ? sum / count : apply_op("/", {sum, count});
}

OutputTensors lower_adaptive_average_pool(Call& call, int dim_count) {
  LazyTensor x = call.get_tensor("self");
  if (x.get_rank() < dim_count) throw_error("self must have at least {} dimensions, got {}", dim_count, x.get_rank());
  const Shape output_sizes = call.get_checked_int_list("output_size", dim_count, /*min_value=*/0);
  for (int dim = -dim_count; dim < 0; ++dim) {
    const int axis = x.normalize_dim(dim);
    const std::int64_t size = x.get_size(dim);
    const std::int64_t output_size = std::max<std::int64_t>(output_sizes[dim + dim_count], 1);
    count_elements_checked({size, output_size + 1});  // Throws if the index products below would overflow.
    x = compute_tensor(replace_size(x.sizes, axis, output_sizes[dim + dim_count]), [&](const Index& i) {
      const Expr start = i[axis] * size / output_size;
      const Expr end = ((i[axis] + 1) * size + output_size - 1) / output_size;
      // The loop length is an upper bound of `end - start`: a window may overlap one extra element at each end.
      const Expr sum = sum_over(size / output_size + (size % output_size ? 2 : 0), [&](const Expr& k) {
        return select(start + k < end, x(replace_index(i, axis, minimum(start + k, size - 1))), 0);
      });
      return sum / cast(end - start, ComputeType::Float);
    });
  }
  return x;
}

/// Computes the input gradient: each input element sums the output gradients of the windows whose maximum it is.
OutputTensors lower_max_pool_backward(Call& call) {
  const Pooling pooling(call, call.get_tensor("self"), /*dim_count=*/2, /*padding=*/std::nullopt);
  const LazyTensor gradient = reshape(call.get_tensor("grad_output"), pooling.sizes);
  const LazyTensor max_indices = reshape(call.get_tensor("indices"), pooling.sizes);
  return compute_tensor(pooling.x.sizes, [&](const Index& i) {
    const Expr flat_index = i[pooling.x.normalize_dim(-2)] * pooling.x.get_size(-1) + i.back();
    return pooling.window.reduce_window(ReduceOp::Sum, [&](const Index& kernel_index) {
      Index output_index = i;
      Expr has_window = true;
      for (int dim = 0; dim < 2; ++dim) {
        const int axis = pooling.x.normalize_dim(dim - 2);
        const Expr window_start =
            i[axis] + pooling.window.padding_before[dim] - kernel_index[dim] * pooling.window.dilation[dim];
        output_index[axis] = minimum(maximum(window_start, 0) / pooling.window.stride[dim], pooling.sizes[axis] - 1);
        has_window = has_window && equal(output_index[axis] * pooling.window.stride[dim], window_start);
      }
      return select(has_window && equal(max_indices(output_index), flat_index), gradient(output_index), 0);
    });
  });
}

}  // namespace

OutputTensors compute_max_pool(const Call& call, const LazyTensor& x, MaxPoolIndexing indexing,
                               const std::optional<WindowPadding>& padding) {
  const Pooling pooling(call, x, /*dim_count=*/2, padding);
  const LazyTensor maxima = pooling.reduce_windows(ReduceOp::Max);
  if (!call.has_argument("indices")) return apply_output_clamp(call, maxima);
  const LazyTensor indices = pooling.find_first_maximum(maxima, [&](const Index& i, const Index& k) {
    if (indexing == MaxPoolIndexing::ColumnMajorInWindow) return k[1] * pooling.window.kernel[0] + k[0];
    return pooling.get_source_position(i, k, 0) * x.get_size(-1) + pooling.get_source_position(i, k, 1);
  });
  return {maxima, indices};
}

LazyTensor compute_average_pool(const Call& call, const LazyTensor& x, int dim_count,
                                const std::optional<WindowPadding>& padding) {
  const Pooling pooling(call, x, dim_count, padding);
  const LazyTensor window_sums = pooling.reduce_windows(ReduceOp::Sum);
  const bool includes_padding = call.get_bool("count_include_pad");
  const LazyTensor averages = compute_tensor(pooling.sizes, [&](const Index& i) {
    Expr window_element_count = 1;
    for (int dim = 0; dim < dim_count; ++dim) {
      const Expr start = pooling.get_source_position(i, /*kernel_index=*/Index(dim_count), dim);
      const Expr end =
          minimum(start + pooling.window.kernel[dim],
                  pooling.x.get_size(dim - dim_count) + (includes_padding ? pooling.declared_padding_after[dim] : 0));
      window_element_count = window_element_count * maximum(end - (includes_padding ? start : maximum(start, 0)), 1);
    }
    if (call.get_int("divisor_override", 1) == 0) throw_error("divisor_override must not be 0");
    return compute_average(window_sums(i), call.get_scalar_expr("divisor_override", window_element_count));
  });
  return apply_output_clamp(call, averages);
}

std::vector<Lowering> get_pooling_lowerings() {
  return {
      {"aten::max_pool2d_with_indices aten::max_pool2d",
       [](Call& call) { return compute_max_pool(call, call.get_tensor("self"), MaxPoolIndexing::RowMajorInImage); }},
      {"aten::max_pool2d_with_indices_backward", lower_max_pool_backward},
      {"aten::avg_pool1d",
       [](Call& call) { return compute_average_pool(call, call.get_tensor("self"), /*dim_count=*/1); }},
      {"aten::avg_pool2d",
       [](Call& call) { return compute_average_pool(call, call.get_tensor("self"), /*dim_count=*/2); }},
      {"aten::avg_pool3d",
       [](Call& call) { return compute_average_pool(call, call.get_tensor("self"), /*dim_count=*/3); }},
      {"aten::adaptive_avg_pool1d", [](Call& call) { return lower_adaptive_average_pool(call, /*dim_count=*/1); }},
      {"aten::_adaptive_avg_pool2d", [](Call& call) { return lower_adaptive_average_pool(call, /*dim_count=*/2); }},
  };
}

}  // namespace ptescope::runtime
