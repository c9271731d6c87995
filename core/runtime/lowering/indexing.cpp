// Operators whose read or write indices come from a tensor. Each index is range-checked on the device.

#include <algorithm>

#include "core/runtime/lowering/common.h"

namespace ptescope::runtime {
namespace {

/// `scatter_accumulate` adds values with the same target in a sequential loop. It splits a longer loop into several
/// `scatter` nodes of at most this many iterations each.
constexpr std::int64_t kMaxAccumulationLength = 16384;

LazyTensor require_index_tensor(const LazyTensor& x) {
  if (!is_integer(x.get_dtype()))
    throw_error("indices must have an integer dtype, got {}", get_dtype_name(x.get_dtype()));
  return x;
}

/// Returns the inclusive prefix count of nonzero elements in the flattened `mask`.
LazyTensor count_nonzero_prefix(const LazyTensor& mask) {
  return cumsum(map_elements(reshape(mask, {mask.get_element_count()}),
                             [](const Expr& x) { return cast(cast(x, ComputeType::Bool), ComputeType::Int); }),
                0);
}

/// Returns a vector in which each index i occurs `cumulative_counts[i] - cumulative_counts[i - 1]` times, in ascending
/// order. If `length` is nullopt, the vector's length is read back from the device.
LazyTensor repeat_indices(const Call& call, const LazyTensor& cumulative_counts,
                          std::optional<std::int64_t> length = std::nullopt) {
  Trace& trace = call.frame.get_trace();
  if (!length)
    length = cumulative_counts.get_element_count() == 0
                 ? 0
                 : trace.specialize_scalar(
                       trace.read_item(select_index(cumulative_counts, 0, cumulative_counts.get_element_count() - 1)));
  return materialize_tensor({*length}, [&](const Index& i) {
    return check_range(
        find_partition_point(cumulative_counts, [&](const Expr& cumulative_count) { return cumulative_count <= i[0]; }),
        0, cumulative_counts.get_element_count(), "the sum of repeats is less than output_size");
  });
}

/// Returns the coordinates of the nonzero elements of `x`, with shape [count, rank].
LazyTensor find_nonzero(const Call& call, const LazyTensor& x) {
  const LazyTensor flat_indices = repeat_indices(call, count_nonzero_prefix(x));
  return compute_tensor({flat_indices.get_element_count(), x.get_rank()}, [&](const Index& i) {
    Expr coordinate = 0;
    for (int dim = 0; const Expr& dim_index : unflatten_offset(flat_indices({i[0]}), x.sizes))
      coordinate = select(equal(i[1], dim++), dim_index, coordinate);
    return coordinate;
  });
}

/// The elements that `x[indices]` selects under NumPy's advanced indexing rules.
class AdvancedIndex {
 public:
  AdvancedIndex(const Call& call, const LazyTensor& x) : source_sizes_(x.sizes) {
    for (const auto& index : call.get_optional_tensors("indices")) {
      if (!index || (index->get_dtype() != DType::Bool && index->get_dtype() != DType::UInt8)) {
        indices_.push_back(index ? std::optional(require_index_tensor(*index)) : std::nullopt);
        continue;
      }
      const LazyTensor coordinates = find_nonzero(call, *index);
      for (int dim = 0; dim < index->get_rank(); ++dim) indices_.emplace_back(select_index(coordinates, 1, dim));
    }
    if (std::ssize(indices_) > x.get_rank())
      throw_error("too many indices ({}) for a tensor of rank {}", indices_.size(), x.get_rank());
    indices_.resize(x.get_rank());
    std::vector<int> indexed_dims;
    for (int dim = 0; dim < x.get_rank(); ++dim) {
      if (!indices_[dim]) sizes.push_back(x.sizes[dim]);
      if (indices_[dim]) indexed_dims.push_back(dim), index_sizes = broadcast_shapes(index_sizes, indices_[dim]->sizes);
    }
    // As in NumPy, `index_sizes` replaces the indexed dimensions if they are adjacent, and otherwise comes first.
    const bool are_adjacent =
        !indexed_dims.empty() && indexed_dims.back() - indexed_dims.front() < std::ssize(indexed_dims);
    first_index_dim = are_adjacent ? indexed_dims.front() : 0;
    sizes.insert_range(sizes.begin() + first_index_dim, index_sizes);
  }

  /// Maps an index of the result to the corresponding index of `x`.
  Index get_source_index(Index index) const {
    const auto begin = index.begin() + first_index_dim;
    const Index broadcast_index(begin, begin + index_sizes.size());
    index.erase(begin, begin + index_sizes.size());
    for (std::size_t dim = 0; dim < indices_.size(); ++dim) {
      if (indices_[dim])
        index.insert(index.begin() + dim,
                     wrap_index(indices_[dim]->read_broadcast(broadcast_index), source_sizes_[dim]));
    }
    return index;
  }

  Shape sizes;              ///< The shape of `x[indices]`.
  Shape index_sizes;        ///< The broadcast shape of the index tensors. `sizes` contains it at `first_index_dim`.
  int first_index_dim = 0;  ///< The dimension of `x[indices]` at which `index_sizes` begins.

 private:
  Shape source_sizes_;                              ///< The shape of `x`.
  std::vector<std::optional<LazyTensor>> indices_;  ///< One per dimension of `x`; nullopt selects the entire dimension.
};

LazyTensor compute_index_put(const Call& call) {
  const LazyTensor x = call.get_tensor("self");
  const AdvancedIndex advanced_index(call, x);
  const LazyTensor values = reshape(expand_to(call.get_tensor("values"), advanced_index.sizes), advanced_index.sizes);
  if (!call.get_bool("accumulate")) {
    return scatter(x, advanced_index.sizes,
                   [&](const Index& i) { return ScatterWrite{advanced_index.get_source_index(i), values(i)}; });
  }
  // Writes can collide only along the index dimensions, so `values` is viewed as [before, index dimensions, after].
  const auto index_dims_begin = advanced_index.sizes.begin() + advanced_index.first_index_dim;
  const Shape merged_sizes{
      count_elements_checked({advanced_index.sizes.begin(), index_dims_begin}),
      count_elements_checked(advanced_index.index_sizes),
      count_elements_checked({index_dims_begin + advanced_index.index_sizes.size(), advanced_index.sizes.end()})};
  return scatter_accumulate(x, reshape(values, merged_sizes), /*dim=*/1, [&](const Index& i) {
    return advanced_index.get_source_index(unflatten_offset(flatten_index(i, merged_sizes), advanced_index.sizes));
  });
}

/// The arguments of gather, scatter and scatter_add, with 0-d tensors treated as 1-d.
struct GatherArguments {
  explicit GatherArguments(const Call& call)
      : x(ensure_1d(call.get_tensor("self"))),
        index(ensure_1d(require_index_tensor(call.get_tensor("index")))),
        dim(x.normalize_dim(call.get_int("dim"))) {
    check_index_shape(x, dim);
  }

  static LazyTensor ensure_1d(const LazyTensor& tensor) {
    return tensor.get_rank() == 0 ? unsqueeze(tensor, 0) : tensor;
  }

  /// Throws if `index` is larger than `tensor` in a dimension other than `skipped_dim`. -1 skips no dimension.
  void check_index_shape(const LazyTensor& tensor, int skipped_dim) const {
    for (int axis = 0; axis < index.get_rank() && index.get_element_count() > 0; ++axis) {
      if (axis != skipped_dim && index.sizes[axis] > require_rank(tensor, index.get_rank()).sizes[axis])
        throw_error("index size {} exceeds tensor size {} in dimension {}", index.sizes[axis], tensor.sizes[axis],
                    axis);
    }
  }

  /// Returns the part of `src` that `index` covers, or a tensor filled with the argument `value`.
  LazyTensor get_values(const Call& call) const {
    if (!call.has_argument("src")) return make_filled_tensor(index.sizes, x.get_dtype(), call.get_scalar_expr("value"));
    const LazyTensor source = ensure_1d(call.get_tensor("src"));
    check_index_shape(source, /*skipped_dim=*/-1);
    return compute_tensor(index.sizes, source.get_dtype(), source);
  }

  /// Returns the index of the element of `x` that element `i` of `index` selects.
  Index get_self_index(const Index& i) const {
    return replace_index(i, dim, check_range(require_rank(index, x.get_rank())(i), 0, x.sizes[dim]));
  }

  LazyTensor x;      ///< The argument `self`.
  LazyTensor index;  ///< The argument `index`.
  int dim;           ///< The argument `dim`, made non-negative.
};

OutputTensors lower_gather(Call& call) {
  const GatherArguments arguments(call);
  if (arguments.index.get_element_count() == 0)
    return make_uninitialized_tensor(call.get_sizes("index"), arguments.x.get_dtype());
  return reshape(compute_tensor(arguments.index.sizes, arguments.x.get_dtype(),
                                [&](const Index& i) { return arguments.x(arguments.get_self_index(i)); }),
                 call.get_sizes("index"));
}

OutputTensors lower_scatter(Call& call, bool accumulates) {
  const GatherArguments arguments(call);
  if (arguments.index.get_element_count() == 0) return call.get_tensor("self");
  const LazyTensor values = arguments.get_values(call);
  const auto get_target = [&](const Index& i) { return arguments.get_self_index(i); };
  const LazyTensor result =
      accumulates
          ? scatter_accumulate(arguments.x, require_rank(values, arguments.x.get_rank()), arguments.dim, get_target)
          : scatter(arguments.x, values.sizes, [&](const Index& i) { return ScatterWrite{get_target(i), values(i)}; });
  return reshape(result, call.get_sizes("self"));
}

/// Returns the rows of `table` that the argument `indices` selects.
LazyTensor look_up_rows(const Call& call, const LazyTensor& table) {
  const LazyTensor indices = require_index_tensor(call.get_tensor("indices"));
  Shape sizes = indices.sizes;
  sizes.push_back(require_rank(table, 2).sizes[1]);
  return compute_tensor(sizes, table.get_dtype(), [&](const Index& i) {
    return table({check_range(indices({i.begin(), i.end() - 1}), 0, table.sizes[0]), i.back()});
  });
}

/// Computes the sum, mean or maximum of the rows of `weight` that each bag of `indices` selects. Returns the four
/// outputs of `aten::_embedding_bag`: output, offset2bag, bag_size and max_indices.
OutputTensors lower_embedding_bag(Call& call) {
  enum Mode { Sum, Mean, Max };
  const std::int64_t mode = call.get_int("mode");
  if (mode < Sum || mode > Max) throw_error("mode must be 0, 1 or 2, got {}", mode);
  const LazyTensor weight = call.get_tensor("weight");
  const LazyTensor indices = require_rank(call.get_tensor("indices"), 1);
  const LazyTensor offsets = require_rank(require_index_tensor(call.get_tensor("offsets")), 1);
  const LazyTensor rows = look_up_rows(call, weight);
  const std::int64_t index_count = indices.get_element_count();
  const std::int64_t bag_count = offsets.get_element_count() - call.get_bool("include_last_offset");
  const std::int64_t padding_index = call.get_int("padding_idx");
  const Shape sizes{bag_count, weight.sizes[1]};
  const LazyTensor bag_starts = slice(offsets, 0, 0, bag_count);
  if (bag_count == 0) {
    const LazyTensor empty_max_indices = make_uninitialized_tensor(mode == Max ? sizes : Shape{0}, DType::Int32);
    return {make_uninitialized_tensor(sizes, weight.get_dtype()), make_filled_tensor(indices.sizes, DType::Int32, -1),
            bag_starts, empty_max_indices};
  }
  // For each element of `indices`, the index of the bag that contains it.
  const LazyTensor bag_indices = materialize_tensor(indices.sizes, [&](const Index& i) {
    return check_range(find_partition_point(bag_starts, [&](const Expr& start) { return start <= i[0]; }) - 1, 0,
                       bag_count, "offsets[0] must be 0");
  });
  const auto is_not_padding = [&](const Expr& row_index) { return !equal(indices({row_index}), padding_index); };
  const auto sum_by_bag = [&](const LazyTensor& values) {
    return scatter_accumulate(make_filled_tensor(replace_size(values.sizes, 0, bag_count), values.get_dtype(), 0),
                              values, 0, [&](const Index& i) { return replace_index(i, 0, bag_indices({i[0]})); });
  };
  const LazyTensor bag_sizes = mode == Sum
                                   ? make_filled_tensor({bag_count}, DType::Int32, 0)
                                   : sum_by_bag(compute_tensor(indices.sizes, DType::Int32,
                                                               [&](const Index& i) { return is_not_padding(i[0]); }));
  if (mode == Max) {
    // A segmented scan finds, per column, the index in `rows` of the greatest element so far in each bag, or -1 while
    // the bag has had only padding.
    const auto get_value = [&](const Index& i, const Expr& row_index) { return rows({maximum(row_index, 0), i[1]}); };
    const LazyTensor candidates =
        compute_tensor(rows.sizes, [&](const Index& i) { return select(is_not_padding(i[0]), i[0], -1); });
    const LazyTensor running_argmax = scan(candidates, 0, [&](const Index& i, const Expr& earlier, const Expr& later) {
      const Expr is_same_bag = earlier >= 0 && equal(bag_indices({maximum(earlier, 0)}), bag_indices({i[0]}));
      return select(is_same_bag && (later < 0 || !(get_value(i, later) > get_value(i, earlier))), earlier, later);
    });
    // Applies `read` to the index in `rows` of the maximum of each bag and column. An empty bag yields 0.
    const auto read_at_bag_maximum = [&](const ElementFunction& read) {
      return compute_tensor(sizes, [&](const Index& i) {
        const Expr bag_end =
            find_partition_point(bag_indices, [&](const Expr& bag_index) { return bag_index <= i[0]; });
        return select(bag_sizes({i[0]}) > 0, read({maximum(running_argmax({maximum(bag_end - 1, 0), i[1]}), 0), i[1]}),
                      0);
      });
    };
    return {read_at_bag_maximum(rows), bag_indices, bag_sizes,
            read_at_bag_maximum([&](const Index& i) { return indices({i[0]}); })};
  }
  // With `include_last_offset`, ExecuTorch's kernel ends the last bag at the last offset only on its fast path, which
  // requires no `padding_idx` and a dtype other than float64. Otherwise, the last bag extends to the end of `indices`.
  const bool uses_last_offset =
      bag_count < offsets.get_element_count() && padding_index < 0 && weight.get_dtype() != DType::Float64;
  const std::optional<LazyTensor> sample_weights = call.get_optional_tensor("per_sample_weights");
  const LazyTensor bag_sums =
      sum_by_bag(compute_tensor(rows.sizes, get_exact_dtype(rows.get_type()), [&](const Index& i) {
        const Expr end = uses_last_offset ? offsets({bag_count}) : index_count;
        const Expr scale = sample_weights ? reshape(*sample_weights, indices.sizes)({i[0]}) : 1;
        return select(is_not_padding(i[0]) && i[0] < end, rows(i) * scale, 0);
      }));
  const LazyTensor divisors =
      map_elements(unsqueeze(bag_sizes, 1), [](const Expr& count) { return maximum(count, 1); });
  return {mode == Mean ? bag_sums / divisors : bag_sums, bag_indices, bag_sizes, bag_sizes};
}

OutputTensors lower_masked_select(Call& call) {
  const Shape sizes = broadcast_shapes(call.get_sizes("self"), call.get_sizes("mask"));
  const LazyTensor x = expand_to(call.get_tensor("self"), sizes);
  const LazyTensor flat_indices = repeat_indices(call, count_nonzero_prefix(expand_to(call.get_tensor("mask"), sizes)));
  return compute_tensor(flat_indices.sizes, x.get_dtype(),
                        [&](const Index& i) { return x.read_flat(flat_indices(i)); });
}

OutputTensors lower_masked_scatter(Call& call) {
  const Shape sizes = broadcast_shapes(call.get_sizes("self"), call.get_sizes("mask"));
  const LazyTensor x = call.get_tensor("self");
  const LazyTensor mask = expand_to(call.get_tensor("mask"), sizes);
  const LazyTensor selected_counts = reshape(count_nonzero_prefix(mask), sizes);
  const LazyTensor source = call.get_tensor("source");
  return compute_tensor(sizes, [&](const Index& i) {
    const Expr selected_count = check_range(selected_counts(i), 0, source.get_element_count() + 1,
                                            "the mask selects more elements than the source has");
    return select(mask(i), source.read_flat(maximum(selected_count - 1, 0)), x.read_broadcast(i));
  });
}

}  // namespace

LazyTensor scatter_accumulate(LazyTensor x, const LazyTensor& values, int dim,
                              const std::function<Index(const Index&)>& get_target) {
  for (std::int64_t start = 0; start < values.sizes[dim]; start += kMaxAccumulationLength) {
    Shape domain = replace_size(values.sizes, dim, 1);
    domain.push_back(std::min(values.sizes[dim] - start, kMaxAccumulationLength));
    const auto write = [&](const Index& i) {
      const Index value_index = replace_index({i.begin(), i.end() - 1}, dim, i.back() + start);
      return ScatterWrite{get_target(value_index), values(value_index)};
    };
    x = scatter(x, domain, write, /*accumulates=*/true);
  }
  return x;
}

LazyTensor gather_slices(const LazyTensor& x, const LazyTensor& indices, std::int64_t dim,
                         Expr (*normalize_index)(const Expr& index, std::int64_t size)) {
  if (x.get_rank() == 0) throw_error("cannot gather from a tensor of rank 0");
  const int axis = x.normalize_dim(dim);
  Shape sizes = x.sizes;
  sizes.insert_range(sizes.erase(sizes.begin() + axis), indices.sizes);
  return compute_tensor(sizes, x.get_dtype(), [&](Index i) {
    const auto first = i.begin() + axis, last = first + indices.get_rank();
    const Expr index = normalize_index(indices({first, last}), x.sizes[axis]);
    i.insert(i.erase(first, last), index);
    return x(i);
  });
}

Expr wrap_index(const Expr& index, std::int64_t size) {
  const Expr checked_index = check_range(index, -size, size);
  return maximum(select(checked_index < 0, checked_index + size, checked_index), 0);
}

OutputTensors lower_quantized_embedding(Call& call, int bits, bool low_bits_first) {
  const LazyTensor weight = require_rank(call.get_tensor("weight"), 2);
  const LazyTensor quantized_values = bits == 8 ? weight : unpack_subbyte_values(weight, bits, low_bits_first);
  const auto reshape_to_groups = [&](const LazyTensor& x) { return reshape(x, {quantized_values.sizes[0], -1, 1}); };
  const LazyTensor scales = reshape_to_groups(call.get_tensor("weight_scales"));
  const LazyTensor zero_points = call.has_argument("weight_zero_points")
                                     ? reshape_to_groups(call.get_tensor("weight_zero_points"))
                                     : make_filled_tensor({}, DType::Int32, 0);
  return look_up_rows(
      call, reshape(dequantize(reshape(quantized_values, {quantized_values.sizes[0], scales.sizes[1], -1}), scales,
                               zero_points),
                    quantized_values.sizes));
}

std::vector<Lowering> get_indexing_lowerings() {
  return {
      {"aten::index",
       [](Call& call) {
         const LazyTensor x = call.get_tensor("self");
         const AdvancedIndex advanced_index(call, x);
         return compute_tensor(advanced_index.sizes, x.get_dtype(),
                               [&](const Index& i) { return x(advanced_index.get_source_index(i)); });
       }},
      {"aten::index_put", compute_index_put},
      {"aten::index_put_",
       [](Call& call) {
         call.update_argument("self", compute_index_put(call));
         return OutputTensors();
       }},
      {"aten::index_select",
       [](Call& call) {
         const LazyTensor x = GatherArguments::ensure_1d(call.get_tensor("self"));
         const LazyTensor index = require_index_tensor(call.get_tensor("index"));
         const int dim = x.normalize_dim(call.get_int("dim"));
         return compute_tensor(replace_size(x.sizes, dim, index.get_element_count()), x.get_dtype(),
                               [&](const Index& i) {
                                 return x(replace_index(i, dim, check_range(index.read_flat(i[dim]), 0, x.sizes[dim])));
                               });
       }},
      {"aten::gather", lower_gather},
      {"aten::scatter", [](Call& call) { return lower_scatter(call, /*accumulates=*/false); }},
      {"aten::scatter_add", [](Call& call) { return lower_scatter(call, /*accumulates=*/true); }},
      {"aten::embedding", [](Call& call) { return look_up_rows(call, call.get_tensor("weight")); }},
      {"aten::_embedding_bag", lower_embedding_bag},
      {"quantized_decomposed::embedding_byte",
       [](Call& call) { return lower_quantized_embedding(call, /*bits=*/8, /*low_bits_first=*/true); }},
      {"quantized_decomposed::embedding_4bit",
       [](Call& call) { return lower_quantized_embedding(call, /*bits=*/4, /*low_bits_first=*/false); }},
      {"quantized_decomposed::embedding_2bit",
       [](Call& call) { return lower_quantized_embedding(call, /*bits=*/2, /*low_bits_first=*/true); }},
      {"aten::nonzero", [](Call& call) { return find_nonzero(call, call.get_tensor("self")); }},
      {"aten::masked_select", lower_masked_select},
      {"aten::masked_scatter", lower_masked_scatter},
      {"aten::repeat_interleave",
       [](Call& call) {
         const LazyTensor cumulative_counts =
             cumsum(require_rank(require_index_tensor(call.get_tensor("repeats")), 1), 0);
         return repeat_indices(
             call, cumulative_counts,
             call.has_argument("output_size") ? std::optional(call.get_int("output_size")) : std::nullopt);
       }},
      {"aten::bucketize",
       [](Call& call) {
         const LazyTensor boundaries = call.get_tensor("boundaries");
         return map_elements(call.get_operand("self"), [&](const Expr& x) {
           return find_partition_point(boundaries, [&](const Expr& boundary) {
             return !(call.get_bool("right") ? boundary > x : boundary >= x);
           });
         });
       }},
  };
}

}  // namespace ptescope::runtime
