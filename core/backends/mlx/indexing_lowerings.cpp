// The MLX operators that rearrange, select or replace elements.

#include "core/backends/mlx/runtime_lowerings.h"
#include "core/backends/mlx/shape_rules.h"
#include "core/runtime/lowering/common.h"

namespace ptescope::backends::mlx::lowerings {

using namespace runtime;

namespace {

/// Clamps `index` to [-size, size), and returns its non-negative form.
Expr clamp_index(const Expr& index, std::int64_t size) {
  if (size == 0) throw_error("an axis of size 0 cannot be indexed");
  const Expr clamped = cast(clamp(index, -size, size - 1), ComputeType::Int);
  return maximum(select(clamped < 0, clamped + size, clamped), 0);
}

/// The argument `indices` of a gather or a scatter. An index of the gathered tensor or of the updates consists of an
/// index into the broadcast index tensors, and then an offset along each axis of `self`.
class SliceIndices {
 public:
  SliceIndices(const Call& call, const Shape& slice_sizes)
      : source_sizes_(call.get_sizes("self")), indices_(call.get_optional_tensors("indices")) {
    if (indices_.size() > source_sizes_.size() || slice_sizes.size() != source_sizes_.size())
      throw_error("{} indices and a slice of rank {} do not match a tensor of rank {}", indices_.size(),
                  slice_sizes.size(), source_sizes_.size());
    indices_.resize(source_sizes_.size());
    for (const auto [index, slice_size, size] : std::views::zip(indices_, slice_sizes, source_sizes_)) {
      if (index ? slice_size != 1 : slice_size > size)
        throw_error("a slice of [{}] does not fit in [{}], or is longer than 1 on an indexed axis",
                    fmt::join(slice_sizes, ", "), fmt::join(source_sizes_, ", "));
      if (index) index_sizes = broadcast_shapes(index_sizes, index->sizes);
    }
    sizes = index_sizes;
    sizes.append_range(slice_sizes);
  }

  /// Returns the index into `self` of the element at index `i` of the gathered tensor or of the updates.
  Index get_source_index(const Index& i) const {
    const Index position(i.begin(), i.begin() + index_sizes.size());
    Index source(i.begin() + index_sizes.size(), i.end());
    for (const auto [coordinate, index, size] : std::views::zip(source, indices_, source_sizes_)) {
      if (index) coordinate = clamp_index(index->read_broadcast(position), size);
    }
    return source;
  }

  Shape index_sizes;  ///< The shape that the index tensors broadcast to.
  Shape sizes;        ///< `index_sizes`, then the sizes of a slice.

 private:
  Shape source_sizes_;  ///< The shape of `self`.
  std::vector<std::optional<LazyTensor>> indices_;
};

OutputTensors lower_mlx_gather(Call& call) {
  const LazyTensor x = call.get_tensor("self");
  const SliceIndices indices(call, call.get_int_list("slice_sizes"));
  return compute_tensor(indices.sizes, x.get_dtype(), [&](const Index& i) { return x(indices.get_source_index(i)); });
}

OutputTensors lower_mlx_scatter(Call& call) {
  const LazyTensor x = call.get_tensor("self"), values = call.get_tensor("values");
  const Shape slice_sizes(values.sizes.end() - std::min(x.get_rank(), values.get_rank()), values.sizes.end());
  const SliceIndices indices(call, slice_sizes);
  if (values.sizes != indices.sizes)
    throw_error("values must have the shape [{}], got [{}]", fmt::join(indices.sizes, ", "),
                fmt::join(values.sizes, ", "));
  const std::string_view reduction = call.get_string("reduce");
  if (reduction == "none")
    return scatter(x, values.sizes,
                   [&](const Index& i) { return ScatterWrite{indices.get_source_index(i), values(i)}; });
  if (reduction != "sum") throw_error("reduce must be none or sum, got \"{}\"", reduction);
  const Shape merged_sizes{count_elements_checked(indices.index_sizes), count_elements_checked(slice_sizes)};
  return scatter_accumulate(x, reshape(values, merged_sizes), /*dim=*/0, [&](const Index& i) {
    return indices.get_source_index(unflatten_offset(flatten_index(i, merged_sizes), values.sizes));
  });
}

OutputTensors lower_take_along_axis(Call& call) {
  const LazyTensor x = call.get_tensor("self"), index = require_rank(call.get_tensor("index"), x.get_rank());
  const int dim = x.normalize_dim(call.get_int("dim"));
  return compute_tensor(
      broadcast_shapes(replace_size(x.sizes, dim, 1), index.sizes), x.get_dtype(), [&](const Index& i) {
        return x.read_broadcast(replace_index(i, dim, clamp_index(index.read_broadcast(i), x.get_size(dim))));
      });
}

/// `index` and `src` are broadcast to each other, and to `self` on every axis but `dim`.
OutputTensors lower_scatter_add(Call& call) {
  const LazyTensor x = call.get_tensor("self"), index = require_rank(call.get_tensor("index"), x.get_rank());
  const LazyTensor source = call.get_tensor("src");
  if (x.get_rank() == 0) throw_error("self must have at least 1 dimension");
  const int dim = x.normalize_dim(call.get_int("dim"));
  const Shape sizes = replace_size(x.sizes, dim, broadcast_shapes(index.sizes, source.sizes)[dim]);
  const LazyTensor expanded_index = expand_to(index, sizes);
  return scatter_accumulate(x, expand_to(source, sizes), dim, [&](const Index& i) {
    return replace_index(i, dim, clamp_index(expanded_index(i), x.sizes[dim]));
  });
}

LazyTensor compute_index_copy(const Call& call) {
  const LazyTensor x = call.get_tensor("self"), source = call.get_tensor("src");
  const LazyTensor index = require_rank(call.get_tensor("index"), 1);
  const int dim = x.normalize_dim(call.get_int("dim"));
  if (x.get_rank() == 0 || source.sizes != replace_size(x.sizes, dim, index.sizes[0]))
    throw_error("src [{}] is not {} slices of self [{}] along dimension {}", fmt::join(source.sizes, ", "),
                index.sizes[0], fmt::join(x.sizes, ", "), dim);
  return scatter(x, source.sizes, [&](const Index& i) {
    return ScatterWrite{replace_index(i, dim, check_range(index({i[dim]}), 0, x.sizes[dim])), source(i)};
  });
}

OutputTensors update_self(Call& call, const LazyTensor& value) {
  call.update_argument("self", value);
  return {};
}

OutputTensors lower_scan_output(Call& call) {
  const LazyTensor row = unsqueeze(call.get_tensor("src"), call.get_int("dim"));
  const int dim = row.normalize_dim(call.get_int("dim"));
  const LazyTensor rows =
      call.get_int("index") == 0
          ? make_uninitialized_tensor(replace_size(row.sizes, dim, call.get_checked_int("length")), row.get_dtype())
          : call.get_tensor("self");
  return update_self(call, replace_slice(rows, row, dim, get_wrapped_index(call, "index", rows.get_size(dim))));
}

OutputTensors lower_mlx_slice(Call& call) {
  const std::int64_t step = call.get_int("step"), dim = call.get_int("dim");
  if (step >= 0) return apply_stock_lowering("aten::slice_copy", call);
  const LazyTensor x = call.get_tensor("self");
  const auto [first, length] = get_reversed_slice(x.get_size(dim), call.get_int("start"), call.get_int("end"), step);
  return slice(x, dim, first, length, step);
}

OutputTensors lower_mlx_split(Call& call) {
  const LazyTensor x = call.get_tensor("self");
  const std::vector<ValueId> results = call.get_output_ids();
  const Shape sizes = call.get_checked_int_list("split_sizes", results.size(), /*min_value=*/0);
  const std::int64_t dim = call.get_int("dim");
  std::int64_t start = 0;
  // The results are written directly, because `Call::set_outputs` would skip one whose declared size is unknown.
  for (std::size_t index = 0; index < results.size(); ++index) {
    const std::int64_t length = index + 1 == results.size() ? x.get_size(dim) - start : sizes[index];
    call.frame.write_tensor(results[index], narrow(x, dim, std::exchange(start, start + length), length));
  }
  return {};
}

OutputTensors lower_mlx_squeeze(Call& call) {
  if (call.has_argument("dim")) return apply_stock_lowering("aten::squeeze_copy", call);
  Shape sizes = call.get_sizes("self");
  std::erase(sizes, 1);
  return reshape(call.get_tensor("self"), sizes);
}

/// `pad_width` has the amounts before and after each axis, from the first axis.
OutputTensors lower_mlx_pad(Call& call) {
  const LazyTensor x = call.get_tensor("self");
  const Shape amounts = call.get_checked_int_list("pad_width", 2 * x.sizes.size(), /*min_value=*/0);
  Shape before, after;
  for (std::size_t index = 0; index < amounts.size(); ++index)
    (index % 2 == 0 ? before : after).push_back(amounts[index]);
  const LazyTensor padded = pad(x, before, after, call.get_scalar_expr("value"));
  const std::string_view mode = call.get_string("mode");
  if (mode == "constant") return padded;
  if (mode != "edge") throw_error("mode must be constant or edge, got \"{}\"", mode);
  return compute_tensor(padded.sizes, x.get_dtype(), [&](Index i) {
    for (int dim = 0; dim < x.get_rank(); ++dim) i[dim] = clamp(i[dim] - before[dim], 0, x.sizes[dim] - 1);
    return x(i);
  });
}

/// Repeats each entry of `dim` consecutively.
OutputTensors lower_mlx_repeat(Call& call) {
  const LazyTensor x = call.get_tensor("self");
  const int dim = x.normalize_dim(call.get_int("dim")), repeat_count = call.get_checked_int("repeats", /*min_value=*/0);
  const LazyTensor entries = unsqueeze(x, dim + 1);
  return reshape(expand_to(entries, replace_size(entries.sizes, dim + 1, repeat_count)),
                 replace_size(x.sizes, dim, x.get_size(dim) * repeat_count));
}

}  // namespace

LazyTensor take_entries(const LazyTensor& x, const LazyTensor& indices, std::int64_t dim) {
  return gather_slices(x, indices, dim, clamp_index);
}

std::vector<Lowering> get_layout_and_index_lowerings() {
  return {
      {"mlx::gather", lower_mlx_gather},
      // MLX replaces the buffer with `src`, and the exporter may omit axes of size 1 from `src`.
      {"mlx::id_copy.inplace", [](Call& call) { return reshape(call.get_tensor("src"), call.get_sizes("self")); }},
      {"mlx::index_copy", compute_index_copy},
      {"mlx::index_copy.inplace", [](Call& call) { return update_self(call, compute_index_copy(call)); }},
      {"mlx::pad", lower_mlx_pad},
      {"mlx::repeat", lower_mlx_repeat},
      {"mlx::scan_output", lower_scan_output},
      {"mlx::scatter", lower_mlx_scatter},
      {"mlx::scatter_add", lower_scatter_add},
      {"mlx::slice", lower_mlx_slice},
      {"mlx::slice_update.inplace",
       [](Call& call) { return update_self(call, apply_stock_lowering("aten::slice_scatter", call)[0]); }},
      {"mlx::split", lower_mlx_split},
      {"mlx::squeeze", lower_mlx_squeeze},
      {"mlx::take",
       [](Call& call) { return take_entries(call.get_tensor("self"), call.get_tensor("index"), call.get_int("dim")); }},
      {"mlx::take_along_axis", lower_take_along_axis},
  };
}

}  // namespace ptescope::backends::mlx::lowerings
