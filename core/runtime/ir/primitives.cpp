#include "core/runtime/ir/primitives.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/support/error.h"

namespace ptescope::runtime {
namespace {

/// A reduction over more elements is split into stages, which increases parallelism and reduces rounding error.
constexpr std::int64_t kMaxSingleStageReduction = 4096;
/// The number of elements that a stage of a split reduction combines into one partial result.
constexpr std::int64_t kReductionChunkSize = 512;
/// A concatenation of at most this many tensors is an expression that reads one element of each tensor and selects
/// among them, so it can be fused into its consumer. A larger concatenation writes each tensor to a slice.
constexpr std::size_t kMaxFusedConcatInputs = 3;

/// Returns the dimension indices 0 to `rank - 1`.
Shape make_dim_range(int rank) {
  Shape dims(rank);
  std::ranges::iota(dims, 0);
  return dims;
}

/// Reduces [rows, length] to [rows].
LazyTensor reduce_rows(ReduceOp reduce_op, const LazyTensor& x) {
  const std::int64_t length = x.sizes[1];
  if (length <= kMaxSingleStageReduction) {
    return compute_tensor({x.sizes[0]}, [&](const Index& i) {
      return reduce(reduce_op, length, [&](const Expr& k) { return x({i[0], k}); });
    });
  }
  const Expr identity_value = get_reduce_identity(reduce_op, std::max(x.get_type(), ComputeType::Int));
  return reduce_rows(
      reduce_op,
      materialize_tensor({x.sizes[0], (length + kReductionChunkSize - 1) / kReductionChunkSize}, [&](const Index& i) {
        return reduce(reduce_op, kReductionChunkSize, [&](const Expr& k) {
          const Expr column = i[1] * kReductionChunkSize + k;
          return select(column < length, x({i[0], minimum(column, length - 1)}), identity_value);
        });
      }));
}

}  // namespace

LazyTensor reshape(const LazyTensor& x, Shape sizes) {
  if (const auto inferred_size = std::ranges::find(sizes, -1); inferred_size != sizes.end()) {
    *inferred_size = 1;
    *inferred_size = x.get_element_count() / std::max<std::int64_t>(count_elements_checked(sizes), 1);
  }
  if (count_elements_checked(sizes) != x.get_element_count()) {
    throw_error("a tensor of shape [{}] cannot be viewed as [{}]", fmt::join(x.sizes, ", "), fmt::join(sizes, ", "));
  }
  return {x.node, std::move(sizes)};
}

LazyTensor permute(const LazyTensor& x, const Shape& dims) {
  Shape order;
  Shape sizes;
  for (const std::int64_t dim : dims) {
    order.push_back(x.normalize_dim(dim));
    sizes.push_back(x.get_size(dim));
  }
  const Shape identity_order = make_dim_range(x.get_rank());
  if (order == identity_order) return x;
  if (!std::ranges::is_permutation(order, identity_order)) {
    throw_error("[{}] is not a permutation of {} dimensions", fmt::join(dims, ", "), x.get_rank());
  }
  return compute_tensor(sizes, x.get_dtype(), [&](const Index& i) {
    Index source_index(i.size());
    for (std::size_t dim = 0; dim < i.size(); ++dim) source_index[order[dim]] = i[dim];
    return x(source_index);
  });
}

LazyTensor move_dim(const LazyTensor& x, std::int64_t from, std::int64_t to) {
  if (x.normalize_dim(from) == x.normalize_dim(to)) return x;
  Shape dims = make_dim_range(x.get_rank());
  dims.erase(dims.begin() + x.normalize_dim(from));
  dims.insert(dims.begin() + x.normalize_dim(to), x.normalize_dim(from));
  return permute(x, dims);
}

LazyTensor unsqueeze(const LazyTensor& x, std::int64_t dim) {
  Shape sizes = x.sizes;
  sizes.insert(sizes.begin() + wrap_dim(dim, x.get_rank() + 1), 1);
  return reshape(x, sizes);
}

LazyTensor expand_to(const LazyTensor& x, const Shape& sizes) {
  if (x.sizes == sizes) return x;
  if (get_element_count(broadcast_shapes(x.sizes, sizes)) != count_elements_checked(sizes)) {
    throw_error("the shape [{}] cannot be expanded to [{}]", fmt::join(x.sizes, ", "), fmt::join(sizes, ", "));
  }
  return compute_tensor(sizes, x.get_dtype(), [&](const Index& i) { return x.read_broadcast(i); });
}

LazyTensor slice(const LazyTensor& x, std::int64_t dim, const Expr& start, std::int64_t length, std::int64_t step) {
  const int axis = x.normalize_dim(dim);
  return compute_tensor(replace_size(x.sizes, axis, length), x.get_dtype(), [&](const Index& i) {
    return i.empty() ? x(i) : x(replace_index(i, axis, start + i[axis] * step));
  });
}

LazyTensor select_index(const LazyTensor& x, std::int64_t dim, const Expr& index) {
  Shape sizes = x.sizes;
  if (!sizes.empty()) sizes.erase(sizes.begin() + x.normalize_dim(dim));
  return reshape(slice(x, dim, index, 1), sizes);
}

LazyTensor replace_slice(const LazyTensor& base, const LazyTensor& x, std::int64_t dim, const Expr& start,
                         std::int64_t step) {
  const int axis = base.normalize_dim(dim);
  if (x.get_rank() == 0 || replace_size(base.sizes, axis, x.get_size(axis)) != x.sizes) {
    throw_error("a tensor of shape [{}] is not a slice of one of shape [{}]", fmt::join(x.sizes, ", "),
                fmt::join(base.sizes, ", "));
  }
  return scatter(base, x.sizes,
                 [&](const Index& i) { return ScatterWrite{replace_index(i, axis, start + i[axis] * step), x(i)}; });
}

LazyTensor concatenate(std::vector<LazyTensor> tensors, std::int64_t dim) {
  if (tensors.empty()) throw_error("cannot concatenate an empty list of tensors");
  LazyTensor first = tensors.front();
  std::erase_if(tensors, [](const LazyTensor& tensor) { return tensor.sizes == Shape{0}; });  // PyTorch skips these.
  if (tensors.empty()) return first;
  const int axis = tensors[0].normalize_dim(dim);
  Shape sizes = replace_size(tensors[0].sizes, axis, 0);
  for (const LazyTensor& tensor : tensors) {
    if (tensor.get_rank() == 0 || replace_size(sizes, axis, tensor.get_size(axis)) != tensor.sizes)
      throw_error("cannot concatenate shapes [{}] and [{}] along dimension {}", fmt::join(tensors[0].sizes, ", "),
                  fmt::join(tensor.sizes, ", "), axis);
    sizes[axis] += tensor.sizes[axis];
  }
  if (tensors.size() > kMaxFusedConcatInputs) {
    LazyTensor result = make_uninitialized_tensor(sizes, first.get_dtype());
    std::int64_t start = 0;
    for (const LazyTensor& tensor : tensors)
      result = replace_slice(result, tensor, axis, std::exchange(start, start + tensor.sizes[axis]));
    return result;
  }
  return compute_tensor(sizes, first.get_dtype(), [&](const Index& i) {
    Expr value = cast(0, first.get_type());
    std::int64_t start = 0;
    for (const LazyTensor& tensor : tensors) {
      if (tensor.sizes[axis] == 0) continue;
      const Expr candidate = tensor(
          replace_index(i, axis, tensor.sizes[axis] == 1 ? 0 : clamp(i[axis] - start, 0, tensor.sizes[axis] - 1)));
      value = select(i[axis] < start, value, candidate);
      start += tensor.sizes[axis];
    }
    return value;
  });
}

LazyTensor pad(const LazyTensor& x, const Shape& padding_before, const Shape& padding_after, const Expr& value) {
  Shape sizes = x.sizes;
  if (padding_before.size() != sizes.size() || padding_after.size() != sizes.size())
    throw_error("expected {} padding entries per side, got {} before and {} after", sizes.size(), padding_before.size(),
                padding_after.size());
  for (int dim = 0; dim < x.get_rank(); ++dim) {
    for (const std::int64_t amount : {padding_before[dim], padding_after[dim]})
      sizes[dim] += std::clamp<std::int64_t>(amount, INT32_MIN, INT32_MAX);
  }
  return compute_tensor(sizes, x.get_dtype(), [&](Index i) {
    Expr is_in_bounds = true;
    for (int dim = 0; dim < x.get_rank(); ++dim) {
      const Expr unpadded_index = i[dim] - static_cast<int>(padding_before[dim]);
      is_in_bounds = is_in_bounds && unpadded_index >= 0 && unpadded_index < x.sizes[dim];
      i[dim] = clamp(unpadded_index, 0, x.sizes[dim] - 1);
    }
    return select(is_in_bounds, x(i), cast(value, x.get_type()));
  });
}

LazyTensor convert_tensor(const LazyTensor& x, DType dtype) {
  if (x.get_dtype() == dtype) return x;
  return compute_tensor(x.sizes, dtype, x);
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Shape sizes = a;
  for (std::size_t dim = 0; dim < b.size(); ++dim) {
    std::int64_t& size = sizes[a.size() - b.size() + dim];
    if (size == 1) size = b[dim];
    if (b[dim] != size && b[dim] != 1) {
      throw_error("the shapes [{}] and [{}] do not broadcast", fmt::join(a, ", "), fmt::join(b, ", "));
    }
  }
  return sizes;
}

LazyTensor map_elements(const std::vector<LazyTensor>& operands, const ElementFunction& function) {
  Shape sizes;
  for (const LazyTensor& operand : operands) sizes = broadcast_shapes(sizes, operand.sizes);
  return compute_tensor(sizes, [&](const Index& i) {
    std::vector<Expr> values;
    values.reserve(operands.size());
    for (const LazyTensor& operand : operands) values.push_back(operand.read_broadcast(i));
    return function(values);
  });
}

LazyTensor map_elements(const LazyTensor& x, const std::function<Expr(const Expr&)>& function) {
  return compute_tensor(x.sizes, [&](const Index& i) { return function(x(i)); });
}

LazyTensor map_elements(const LazyTensor& a, const LazyTensor& b,
                        const std::function<Expr(const Expr&, const Expr&)>& function) {
  return map_elements({a, b}, [&](const Index& values) { return function(values[0], values[1]); });
}

LazyTensor operator+(const LazyTensor& a, const LazyTensor& b) { return map_elements(a, b, std::plus<>()); }
LazyTensor operator-(const LazyTensor& a, const LazyTensor& b) { return map_elements(a, b, std::minus<>()); }
LazyTensor operator*(const LazyTensor& a, const LazyTensor& b) { return map_elements(a, b, std::multiplies<>()); }
LazyTensor operator/(const LazyTensor& a, const LazyTensor& b) { return map_elements(a, b, std::divides<>()); }
LazyTensor operator*(const LazyTensor& a, const Expr& factor) {
  return map_elements(a, [&](const Expr& value) { return value * factor; });
}

LazyTensor reduce_dims(ReduceOp reduce_op, const LazyTensor& x, const Shape& dims) {
  std::vector<bool> is_reduced(std::max(x.get_rank(), 1));
  for (const std::int64_t dim : dims) is_reduced[x.normalize_dim(dim)] = true;
  Shape order = make_dim_range(x.get_rank());
  std::ranges::stable_partition(order, [&](std::int64_t dim) { return !is_reduced[dim]; });
  Shape sizes = x.sizes;
  std::int64_t reduced_element_count = 1;
  for (int dim = 0; dim < x.get_rank(); ++dim) {
    if (is_reduced[dim]) reduced_element_count *= std::exchange(sizes[dim], 1);
  }
  return reshape(
      reduce_rows(reduce_op, reshape(permute(x, order), {count_elements_checked(sizes), reduced_element_count})),
      sizes);
}

LazyTensor mean(const LazyTensor& x, const Shape& dims) {
  const LazyTensor sums = reduce_dims(ReduceOp::Sum, x, dims);
  const double reduced_element_count =
      static_cast<double>(x.get_element_count()) / std::max<std::int64_t>(sums.get_element_count(), 1);
  return map_elements(sums, [&](const Expr& sum) { return sum / reduced_element_count; });
}

LazyTensor arg_reduce(ReduceOp reduce_op, const LazyTensor& x, std::int64_t dim) {
  if (x.get_size(dim) == 0) throw_error("cannot compute argmax or argmin over dimension {}, which has size 0", dim);
  const LazyTensor extreme = reduce_dims(reduce_op, x, {dim});
  // An element that is neither the extreme nor NaN gets the last index of `dim`, so that it cannot lower the minimum.
  const LazyTensor match_indices = compute_tensor(x.sizes, [&](const Index& i) {
    return select(equal(x(i), extreme.read_broadcast(i)) || is_nan(x(i)), i.empty() ? 0 : i[x.normalize_dim(dim)],
                  x.get_size(dim) - 1);
  });
  return reduce_dims(ReduceOp::Min, match_indices, {dim});
}

LazyTensor softmax(const LazyTensor& x, std::int64_t dim) {
  const LazyTensor exponentials = map_elements(x - reduce_dims(ReduceOp::Max, x, {dim}),
                                               [](const Expr& value) { return apply_float_function("exp_", {value}); });
  return exponentials / reduce_dims(ReduceOp::Sum, exponentials, {dim});
}

LazyTensor log_softmax(const LazyTensor& x, std::int64_t dim) {
  const LazyTensor shifted = x - reduce_dims(ReduceOp::Max, x, {dim});
  const LazyTensor sums = reduce_dims(
      ReduceOp::Sum, map_elements(shifted, [](const Expr& value) { return apply_float_function("exp_", {value}); }),
      {dim});
  return shifted - map_elements(sums, [](const Expr& value) { return apply_float_function("log_", {value}); });
}

LazyTensor matmul(const LazyTensor& a, const LazyTensor& b) {
  if (a.get_rank() < 2 || b.get_rank() < 2 || a.get_size(-1) != b.get_size(-2)) {
    throw_error("matrices of shapes [{}] and [{}] cannot be multiplied", fmt::join(a.sizes, ", "),
                fmt::join(b.sizes, ", "));
  }
  const Shape sizes =
      broadcast_shapes(replace_size(a.sizes, a.normalize_dim(-1), 1), replace_size(b.sizes, b.normalize_dim(-2), 1));
  const int last_dim = sizes.size() - 1;
  return compute_tensor(sizes, [&](const Index& i) {
    return sum_over(a.get_size(-1), [&](const Expr& k) {
      return a.read_broadcast(replace_index(i, last_dim, k)) * b.read_broadcast(replace_index(i, last_dim - 1, k));
    });
  });
}

LazyTensor scan(const LazyTensor& x, std::int64_t dim,
                const std::function<Expr(const Index&, const Expr&, const Expr&)>& combine) {
  const int axis = x.normalize_dim(dim);
  LazyTensor partial_results = x;
  for (std::int64_t distance = 1; distance < x.get_size(axis); distance *= 2) {
    partial_results = materialize_tensor(x.sizes, [&](const Index& i) {
      const Expr earlier = partial_results(replace_index(i, axis, maximum(i[axis] - distance, 0)));
      return select(i[axis] < distance, partial_results(i), combine(i, earlier, partial_results(i)));
    });
  }
  return partial_results;
}

LazyTensor cumsum(const LazyTensor& x, std::int64_t dim) {
  return scan(x, dim, [](const Index&, const Expr& a, const Expr& b) { return a + b; });
}

// A bitonic sorting network over indices. Rows are padded to a power of two with indices that sort last.
LazyTensor argsort(const LazyTensor& x, bool descending) {
  const std::int64_t length = x.get_size(-1);
  const std::int64_t padded_length = std::bit_ceil<std::uint64_t>(length);
  const LazyTensor rows = reshape(x, {x.get_element_count() / std::max<std::int64_t>(length, 1), length});
  LazyTensor sorted_indices = compute_tensor({rows.sizes[0], padded_length}, [](const Index& i) { return i[1]; });
  for (std::int64_t block_size = 2; block_size <= padded_length; block_size *= 2) {
    for (std::int64_t distance = block_size / 2; distance > 0; distance /= 2) {
      sorted_indices = materialize_tensor(sorted_indices.sizes, [&](const Index& i) {
        const Expr current_index = sorted_indices(i);
        const Expr partner_index = sorted_indices({i[0], i[1] ^ distance});
        const Expr a = rows({i[0], minimum(descending ? partner_index : current_index, length - 1)});
        const Expr b = rows({i[0], minimum(descending ? current_index : partner_index, length - 1)});
        // Padding, equal values and pairs of NaNs are ordered by index, which makes the sort stable.
        const Expr compares_indices =
            current_index >= length || partner_index >= length || equal(a, b) || (is_nan(a) && is_nan(b));
        const Expr current_sorts_first = select(compares_indices, current_index < partner_index, a < b || is_nan(b));
        // True if position `i[1]` receives the element of the pair that sorts first. Blocks alternate in direction.
        const Expr takes_first = equal(equal(i[1] & distance, 0), equal(i[1] & block_size, 0));
        return select(equal(current_sorts_first, takes_first), current_index, partner_index);
      });
    }
  }
  return reshape(slice(sorted_indices, 1, 0, length), x.sizes);
}

Expr find_partition_point(const LazyTensor& sorted, const std::function<Expr(const Expr&)>& is_before) {
  Expr prefix_length = 0;
  for (std::int64_t step = std::bit_floor<std::uint64_t>(sorted.get_element_count()); step > 0; step /= 2) {
    const Expr candidate_length = prefix_length + step;
    prefix_length = select(candidate_length <= sorted.get_element_count() &&
                               is_before(sorted.read_flat(minimum(candidate_length, sorted.get_element_count()) - 1)),
                           candidate_length, prefix_length);
  }
  return prefix_length;
}

}  // namespace ptescope::runtime
