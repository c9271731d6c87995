#pragma once

#include <span>
#include <vector>

#include "core/runtime/ir/lazy_tensor.h"

/// Whole-tensor primitives from which operators are lowered to lazy tensors. Each throws an Error if its operand shapes
/// are incompatible.
namespace ptescope::runtime {

/// At most one entry of `sizes` may be -1, in which case it is inferred.
LazyTensor reshape(const LazyTensor& x, Shape sizes);
LazyTensor permute(const LazyTensor& x, const Shape& dims);
LazyTensor move_dim(const LazyTensor& x, std::int64_t from, std::int64_t to);
LazyTensor unsqueeze(const LazyTensor& x, std::int64_t dim);
LazyTensor expand_to(const LazyTensor& x, const Shape& sizes);
/// Returns the `length` entries of `dim` at `start`, `start + step`, etc. The caller must check their bounds.
LazyTensor slice(const LazyTensor& x, std::int64_t dim, const Expr& start, std::int64_t length, std::int64_t step = 1);
/// Returns entry `index` of `dim`, with that dimension removed.
LazyTensor select_index(const LazyTensor& x, std::int64_t dim, const Expr& index);
/// Returns `base` with the entries of `dim` at `start`, `start + step`, etc. replaced by those of `x`.
LazyTensor replace_slice(const LazyTensor& base, const LazyTensor& x, std::int64_t dim, const Expr& start,
                         std::int64_t step = 1);
/// The result has the dtype of the first tensor. As in PyTorch, tensors of shape [0] are skipped.
LazyTensor concatenate(std::vector<LazyTensor> tensors, std::int64_t dim);
/// `padding_before` and `padding_after` have one entry per dimension. A negative entry crops.
LazyTensor pad(const LazyTensor& x, const Shape& padding_before, const Shape& padding_after, const Expr& value);
LazyTensor convert_tensor(const LazyTensor& x, DType dtype);

Shape broadcast_shapes(const Shape& a, const Shape& b);
/// Applies `function` elementwise, with broadcasting. The result has a dtype that holds the values of `function`
/// without rounding.
LazyTensor map_elements(const LazyTensor& x, const std::function<Expr(const Expr&)>& function);
LazyTensor map_elements(const LazyTensor& a, const LazyTensor& b,
                        const std::function<Expr(const Expr&, const Expr&)>& function);
LazyTensor map_elements(const std::vector<LazyTensor>& operands, const ElementFunction& function);
LazyTensor operator+(const LazyTensor& a, const LazyTensor& b);
LazyTensor operator-(const LazyTensor& a, const LazyTensor& b);
LazyTensor operator*(const LazyTensor& a, const LazyTensor& b);
LazyTensor operator/(const LazyTensor& a, const LazyTensor& b);
LazyTensor operator*(const LazyTensor& a, const Expr& factor);

/// Reduces `x` over `dims`, which are kept with size 1.
LazyTensor reduce_dims(ReduceOp reduce_op, const LazyTensor& x, const Shape& dims);
/// Averages `x` over `dims`, which are kept with size 1.
LazyTensor mean(const LazyTensor& x, const Shape& dims);
/// Computes argmax or argmin, for a `reduce_op` of Max or Min: the index along `dim` of the first element that is the
/// extreme or NaN. `dim` is kept with size 1.
LazyTensor arg_reduce(ReduceOp reduce_op, const LazyTensor& x, std::int64_t dim);
LazyTensor softmax(const LazyTensor& x, std::int64_t dim);
LazyTensor log_softmax(const LazyTensor& x, std::int64_t dim);
/// Multiplies [..., M, K] by [..., K, N], broadcasting the leading dimensions.
LazyTensor matmul(const LazyTensor& a, const LazyTensor& b);

/// Computes an inclusive scan along `dim`. `combine(index, earlier, later)` merges the partial results of two adjacent
/// ranges, of which the later one ends at element `index`. It must be associative.
LazyTensor scan(const LazyTensor& x, std::int64_t dim,
                const std::function<Expr(const Index&, const Expr&, const Expr&)>& combine);
LazyTensor cumsum(const LazyTensor& x, std::int64_t dim);
/// Returns the indices that stably sort the last dimension of `x`. NaN compares greater than all other values.
LazyTensor argsort(const LazyTensor& x, bool descending);
/// Returns the number of leading elements of the 1-d tensor `sorted` that satisfy `is_before`, by binary search.
Expr find_partition_point(const LazyTensor& sorted, const std::function<Expr(const Expr&)>& is_before);

}  // namespace ptescope::runtime
