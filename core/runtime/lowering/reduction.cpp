#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/runtime/lowering/common.h"
#include "core/runtime/lowering/complex.h"

namespace ptescope::runtime {
namespace {

/// Top-k selects one element per iteration for k up to this limit. For a larger k, it sorts the entire row.
constexpr std::int64_t kMaxIterativeTopK = 16;

/// Returns `self` converted to the output dtype, in which sums and products are accumulated.
LazyTensor read_input_as_output_dtype(const Call& call) {
  return convert_tensor(call.get_tensor("self"), call.get_output_dtype());
}

Lowering make_reduce_lowering(std::string_view operator_names, ReduceOp reduce_op) {
  return {operator_names, [=](Call& call) {
            return apply_keepdim(call,
                                 reduce_dims(reduce_op, read_input_as_output_dtype(call), get_reduced_dims(call)));
          }};
}

Lowering make_arg_reduce_lowering(std::string_view operator_names, ReduceOp reduce_op) {
  return {operator_names, [=](Call& call) {
            const LazyTensor x = call.get_tensor("self");
            if (call.has_argument("dim")) return apply_keepdim(call, arg_reduce(reduce_op, x, call.get_int("dim")));
            return apply_keepdim(
                call, reshape(arg_reduce(reduce_op, reshape(x, {x.get_element_count()}), 0), Shape(x.get_rank(), 1)));
          }};
}

Lowering make_value_and_index_lowering(std::string_view operator_names, ReduceOp reduce_op) {
  return {operator_names, [=](Call& call) {
            const LazyTensor x = call.get_tensor("self");
            const std::int64_t dim = call.get_int("dim");
            return OutputTensors{apply_keepdim(call, reduce_dims(reduce_op, x, {dim})),
                                 apply_keepdim(call, arg_reduce(reduce_op, x, dim))};
          }};
}

OutputTensors lower_any(Call& call) {
  const LazyTensor mask = convert_tensor(call.get_tensor("self"), DType::Bool);
  if (call.has_argument("dim") && call.get_int_list("dim").empty()) return mask;
  // The sum uses floats, because only float reductions can be split across the invocations of a Vulkan subgroup.
  const LazyTensor true_counts =
      reduce_dims(ReduceOp::Sum, convert_tensor(mask, DType::Float32), get_reduced_dims(call));
  return apply_keepdim(call, convert_tensor(true_counts, DType::Bool));
}

OutputTensors lower_var_mean(Call& call) {
  const LazyTensor x = call.get_tensor("self");
  const LazyTensor average = mean(x, get_reduced_dims(call));
  const LazyTensor squared_deviation_sums =
      reduce_dims(ReduceOp::Sum, map_elements(x - average, [](const Expr& deviation) { return deviation * deviation; }),
                  get_reduced_dims(call));
  const double correction =
      call.has_argument("unbiased") ? call.get_bool("unbiased") : call.get_double("correction", 1);
  const double degrees_of_freedom =
      std::max(x.get_element_count() / std::max<double>(average.get_element_count(), 1) - correction, 0.0);
  return {apply_keepdim(
              call, map_elements(squared_deviation_sums, [&](const Expr& sum) { return sum / degrees_of_freedom; })),
          apply_keepdim(call, average)};
}

LazyTensor take_along_dim(const LazyTensor& x, int dim, const LazyTensor& indices) {
  return compute_tensor(indices.sizes, x.get_dtype(),
                        [&](const Index& i) { return x(replace_index(i, dim, indices(i))); });
}

/// Returns the indices of the `count` largest elements of the last dimension, largest first. If `largest` is false,
/// returns those of the smallest elements, smallest first.
LazyTensor select_top_indices(const LazyTensor& x, std::int64_t count, bool largest) {
  if (count > kMaxIterativeTopK || count == 0) return slice(argsort(x, largest), -1, 0, count);
  const ReduceOp reduce_op = largest ? ReduceOp::Max : ReduceOp::Min;
  const LazyTensor indices = compute_tensor({x.get_size(-1)}, [](const Index& i) { return i[0]; });
  std::vector<LazyTensor> selected_indices;
  LazyTensor is_remaining = make_filled_tensor(x.sizes, DType::Bool, true);
  while (std::ssize(selected_indices) < count) {
    // NaN sorts as the largest value, so it is selected first by a maximum and last by a minimum.
    const LazyTensor extreme = reduce_dims(
        reduce_op,
        map_elements(is_remaining, x,
                     [&](const Expr& is_candidate, const Expr& value) {
                       return select(is_candidate && (largest || !is_nan(value)), value,
                                     get_reduce_identity(reduce_op, std::max(value->type, ComputeType::Int)));
                     }),
        {-1});
    const std::int64_t row_length = x.get_size(-1);
    // A key is the element's index if it is the extreme, its index plus `row_length` if it is another remaining
    // element, and 2 * `row_length` if it was already selected. The minimum key therefore identifies the next element.
    const LazyTensor keys = map_elements({is_remaining, x, extreme, indices}, [&](const Index& operands) {
      return select(
          !operands[0], 2 * row_length,
          operands[3] + select(equal(operands[1], operands[2]) || (largest && is_nan(operands[1])), 0, row_length));
    });
    const LazyTensor min_key = reduce_dims(ReduceOp::Min, keys, {-1});
    selected_indices.push_back(
        materialize_tensor(min_key.sizes, [&](const Index& i) { return maximum(min_key(i), 0) % row_length; }));
    is_remaining = materialize_tensor(x.sizes, [&](const Index& i) {
      return is_remaining(i) && !equal(i.back(), selected_indices.back().read_broadcast(i));
    });
  }
  return concatenate(selected_indices, -1);
}

/// Lowers `topk` and `sort`. The sort is stable, which is also a valid result for an unstable sort.
OutputTensors lower_topk_or_sort(Call& call) {
  const LazyTensor self = call.get_tensor("self");
  const LazyTensor x = self.get_rank() == 0 ? unsqueeze(self, 0) : move_dim(self, call.get_int("dim"), -1);
  if (call.has_argument("k") && call.get_checked_int("k", /*min_value=*/0) > x.get_size(-1))
    throw_error("k ({}) exceeds the dimension size {}", call.get_int("k"), x.get_size(-1));
  const LazyTensor indices = call.has_argument("k") ? select_top_indices(x, call.get_int("k"), call.get_bool("largest"))
                                                    : argsort(x, call.get_bool("descending"));
  const std::int64_t dim = call.get_int("dim");
  return {move_dim(take_along_dim(x, x.normalize_dim(-1), indices), -1, dim), move_dim(indices, -1, dim)};
}

/// As in ExecuTorch's portable kernel, `equal_nan` is ignored, and infinities are close only if `rtol` and `atol` are
/// both zero.
OutputTensors lower_allclose(Call& call) {
  const double rtol = call.get_double("rtol");
  const double atol = call.get_double("atol");
  const LazyTensor mismatches =
      map_elements(call.get_tensor("self"), call.get_tensor("other"), [&](const Expr& a, const Expr& b) {
        if (!is_float_type(a->type) || (rtol == 0 && atol == 0)) return cast(!equal(a, b), ComputeType::Float);
        const Expr error = apply_op("abs", {a - b});
        return cast(!(error < HUGE_VAL && error <= apply_op("abs", {b * rtol}) + atol), ComputeType::Float);
      });
  return map_elements(reduce_dims(ReduceOp::Sum, reshape(mismatches, {-1}), {0}),
                      [](const Expr& count) { return equal(count, 0); });
}

OutputTensors lower_cummin(Call& call) {
  const LazyTensor x = call.get_tensor("self");
  const int dim = x.normalize_dim(call.get_int("dim"));
  const LazyTensor initial_indices = compute_tensor(x.sizes, [&](const Index& i) { return i.empty() ? 0 : i[dim]; });
  const LazyTensor indices = scan(initial_indices, dim, [&](const Index& i, const Expr& earlier, const Expr& later) {
    const Expr value = x(replace_index(i, dim, later));
    return select(value <= x(replace_index(i, dim, earlier)) || is_nan(value), later, earlier);
  });
  return {take_along_dim(x, dim, indices), indices};
}

/// Returns the p-norm over the last dimension, which is removed.
LazyTensor compute_p_norm(const LazyTensor& differences, double p) {
  const LazyTensor powers = map_elements(differences, [&](const Expr& difference) {
    if (p == 0) return cast(!equal(difference, 0), difference->type);
    return p == 2                    ? difference * difference
           : p == 1 || std::isinf(p) ? apply_op("abs", {difference})
                                     : apply_op("accurate_pow_", {apply_op("abs", {difference}), p});
  });
  return map_elements(select_index(reduce_dims(std::isinf(p) ? ReduceOp::Max : ReduceOp::Sum, powers, {-1}), -1, 0),
                      [&](const Expr& total) {
                        return p == 2                              ? apply_op("sqrt_", {total})
                               : p == 0 || p == 1 || std::isinf(p) ? maximum(total, 0)
                                                                   : apply_op("accurate_pow_", {total, 1 / p});
                      });
}

/// Returns the p-norm distance between each row of `a` and each row of `b`.
LazyTensor compute_distances(const LazyTensor& a, const LazyTensor& b, double p) {
  return compute_p_norm(unsqueeze(a, -2) - unsqueeze(b, -3), p);
}

OutputTensors lower_pdist(Call& call) {
  const LazyTensor x = require_rank(call.get_tensor("self"), 2);
  const LazyTensor distance_matrix = compute_distances(x, x, call.get_double("p"));
  const std::int64_t row_count = x.sizes[0];
  if (row_count < 2) return make_uninitialized_tensor({0}, x.get_dtype());
  return scatter(make_uninitialized_tensor({row_count * (row_count - 1) / 2}, distance_matrix.get_dtype()),
                 distance_matrix.sizes, [&](const Index& i) {
                   // The result is the upper triangle of the matrix in row-major order, without the diagonal.
                   const Expr row_offset = i[0] * (2 * row_count - 1 - i[0]) / 2;
                   return ScatterWrite{{maximum(row_offset + i[1] - i[0] - 1, 0)}, distance_matrix(i), i[0] < i[1]};
                 });
}

}  // namespace

Shape get_reduced_dims(const Call& call) {
  Shape dims = call.get_int_list("dim");
  if (dims.empty()) {
    dims.resize(call.get_sizes("self").size());
    std::ranges::iota(dims, 0);
  }
  return dims;
}

LazyTensor apply_keepdim(const Call& call, const LazyTensor& reduced) {
  if (call.get_bool("keepdim")) return reduced;
  Shape sizes = reduced.sizes;
  // A size of -1 marks a dimension for removal.
  for (const std::int64_t dim : get_reduced_dims(call)) sizes = replace_size(sizes, reduced.normalize_dim(dim), -1);
  std::erase(sizes, -1);
  return reshape(reduced, sizes);
}

LazyTensor find_top_k_indices(const LazyTensor& x, std::int64_t count) {
  return select_top_indices(x, count, /*largest=*/true);
}

std::vector<Lowering> get_reduction_lowerings() {
  return {
      make_componentwise(make_reduce_lowering("aten::sum", ReduceOp::Sum)),
      make_reduce_lowering("aten::prod", ReduceOp::Product),
      make_reduce_lowering("aten::amax aten::max", ReduceOp::Max),
      make_reduce_lowering("aten::amin aten::min", ReduceOp::Min),
      make_arg_reduce_lowering("aten::argmax", ReduceOp::Max),
      make_arg_reduce_lowering("aten::argmin", ReduceOp::Min),
      make_value_and_index_lowering("aten::max.dim_max", ReduceOp::Max),
      make_value_and_index_lowering("aten::min.dim_min", ReduceOp::Min),
      {"aten::any", lower_any},
      {"aten::mean",
       [](Call& call) { return apply_keepdim(call, mean(read_input_as_output_dtype(call), get_reduced_dims(call))); }},
      {"aten::var", [](Call& call) { return lower_var_mean(call)[0]; }},
      {"aten::var_mean", lower_var_mean},
      {"aten::cumsum", [](Call& call) { return cumsum(read_input_as_output_dtype(call), call.get_int("dim")); }},
      {"aten::cummin", lower_cummin},
      {"aten::topk aten::sort", lower_topk_or_sort},
      {"aten::allclose", lower_allclose},
      {"aten::_softmax", [](Call& call) { return softmax(call.get_tensor("self"), call.get_int("dim", -1)); }},
      {"aten::_log_softmax", [](Call& call) { return log_softmax(call.get_tensor("self"), call.get_int("dim")); }},
      {"aten::_cdist_forward",
       [](Call& call) {
         return compute_distances(call.get_tensor("x1"), call.get_tensor("x2"), call.get_double("p"));
       }},
      {"aten::_pdist_forward", lower_pdist},
  };
}

}  // namespace ptescope::runtime
