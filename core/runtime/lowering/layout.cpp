#include <algorithm>
#include <numeric>

#include "core/runtime/lowering/common.h"

namespace ptescope::runtime {
namespace {

/// The `length` entries of a dimension at `start`, `start + step`, etc.
struct SliceRange {
  Expr start;
  std::int64_t length = 0;
  std::int64_t step = 1;
};

/// Returns the range that the arguments `start`, `end` and `step` select from `size` entries, as in a Python slice.
/// Unlike Python, throws if `start` is symbolic and exceeds `size`, or if `start` and `end` are both symbolic,
/// `end - start` is a constant and `end` exceeds `size`.
SliceRange get_slice_range(const Call& call, std::int64_t size) {
  const auto get_clamped_endpoint = [&](Call::Name name, std::int64_t fallback) -> HostScalar {
    if (!call.has_argument(name)) return {fallback};
    HostScalar argument = call.get_scalar(name);
    if (argument.symbol && call.evaluate_guard(*argument.symbol >= 0 && *argument.symbol <= size)) return argument;
    if (argument.symbol && name == "end" && call.evaluate_guard(*argument.symbol > size)) return {size};
    const std::int64_t value = call.get_int(name);
    if (argument.symbol && value > size && name == "start")
      throw_error("position {} is past the end of a dimension of size {}", value, size);
    return {std::clamp<std::int64_t>(value < 0 ? value + size : value, 0, size)};
  };
  const auto to_expr = [](const HostScalar& scalar) {
    return scalar.symbol.value_or(std::get<std::int64_t>(scalar.value));
  };
  const HostScalar start = get_clamped_endpoint("start", 0);
  const HostScalar end = get_clamped_endpoint("end", size);
  const std::int64_t distance = std::get<std::int64_t>(end.value) - std::get<std::int64_t>(start.value);
  // Guard on the length alone, so that the trace stays valid for other values of a symbolic `start`.
  call.frame.get_trace().specialize_scalar({distance, to_expr(end) - to_expr(start)});
  // A fixed-length range at a symbolic `start`, such as a token position, must end within `size`. Clamping `end` would
  // shorten the result, and so only cause a less clear shape error later.
  if (start.symbol && call.has_argument("end") && call.get_scalar("end").symbol && !end.symbol &&
      call.get_int("end") > size && (call.get_scalar_expr("end") - *start.symbol).get_constant_value()) {
    throw_error("positions {} to {} go past the end of a dimension of size {}", call.get_int("start"),
                call.get_int("end") - 1, size);
  }
  const std::int64_t step = std::min<std::int64_t>(call.get_int("step", 1), INT32_MAX);
  if (step < 1) throw_error("step must be positive, got {}", step);
  return {to_expr(start), (std::max<std::int64_t>(distance, 0) + step - 1) / step, step};
}

OutputTensors split_tensor(const LazyTensor& x, std::int64_t dim, const Shape& lengths) {
  OutputTensors tensors;
  for (std::int64_t start = 0; const std::int64_t length : lengths) {
    tensors.push_back(narrow(x, dim, start, length));
    start += length;
  }
  return tensors;
}

LazyTensor swap_dims(const LazyTensor& x, std::int64_t first_dim, std::int64_t second_dim) {
  if (x.normalize_dim(first_dim) == x.normalize_dim(second_dim)) return x;
  Shape dims(x.get_rank());
  std::ranges::iota(dims, 0);
  std::swap(dims[x.normalize_dim(first_dim)], dims[x.normalize_dim(second_dim)]);
  return permute(x, dims);
}

/// Resizes `dim` to `size`, reading entry i from entry `get_source_index(i)` of `x`.
LazyTensor remap_dim(const LazyTensor& x, std::int64_t dim, std::int64_t size,
                     const std::function<Expr(const Expr&)>& get_source_index) {
  if (x.get_rank() == 0) return x;
  const int axis = x.normalize_dim(dim);
  return compute_tensor(replace_size(x.sizes, axis, size), x.get_dtype(),
                        [&](const Index& i) { return x(replace_index(i, axis, get_source_index(i[axis]))); });
}

/// Lowers reflection padding if `is_reflection` is set, and replication padding otherwise.
OutputTensors lower_edge_padding(Call& call, bool is_reflection) {
  LazyTensor x = call.get_tensor("self");
  const Shape padding =
      call.get_checked_int_list("padding", call.get_int_list("padding").size(), /*min_value=*/-INT32_MAX);
  for (int pair_index = 0; pair_index < std::ssize(padding) / 2; ++pair_index) {
    const std::int64_t last_index = x.get_size(-1 - pair_index) - 1;
    const std::int64_t padding_before = padding[2 * pair_index];
    const std::int64_t padding_after = padding[2 * pair_index + 1];
    if (last_index < 0 || (is_reflection && std::max(padding_before, padding_after) > last_index))
      throw_error("padding ({}, {}) is too large for a dimension of size {}", padding_before, padding_after,
                  last_index + 1);
    x = remap_dim(x, -1 - pair_index, padding_before + last_index + 1 + padding_after, [&](const Expr& i) {
      const Expr distance = maximum(i - padding_before, padding_before - i);
      return clamp(is_reflection ? minimum(distance, 2 * last_index - distance) : i - padding_before, 0, last_index);
    });
  }
  return x;
}

OutputTensors lower_expand(Call& call) {
  const LazyTensor x = call.get_tensor("self");
  Shape sizes = call.get_int_list("size");
  for (int negative_dim = -std::ssize(sizes); std::int64_t& size : sizes) {
    if (size == -1) size = x.get_size(negative_dim);
    ++negative_dim;
  }
  return expand_to(x, sizes);
}

OutputTensors lower_repeat(Call& call) {
  LazyTensor x = call.get_tensor("self");
  const Shape repeats = call.get_checked_int_list("repeats", call.get_int_list("repeats").size(), /*min_value=*/0);
  while (x.get_rank() < std::ssize(repeats)) x = unsqueeze(x, 0);
  for (int dim = 0; dim < std::ssize(repeats); ++dim) {
    const std::int64_t size = x.get_size(dim);
    x = remap_dim(x, dim, size * repeats[dim], [&](const Expr& i) { return i % std::max<std::int64_t>(size, 1); });
  }
  return x;
}

OutputTensors lower_roll(Call& call) {
  const LazyTensor original = call.get_tensor("self");
  const Shape dims = call.get_int_list("dims");
  const Shape shifts = call.get_int_list("shifts");
  if (shifts.size() != std::max<std::size_t>(dims.size(), 1))
    throw_error("shifts has {} entries, but dims has {}", shifts.size(), dims.size());
  LazyTensor x = dims.empty() ? reshape(original, {original.get_element_count()}) : original;
  for (std::size_t index = 0; index < shifts.size() && x.get_element_count() > 0; ++index) {
    const std::int64_t dim = dims.empty() ? 0 : dims[index];
    const std::int64_t size = x.get_size(dim);
    x = remap_dim(x, dim, size, [&](const Expr& i) { return (i + (size - shifts[index] % size)) % size; });
  }
  return reshape(x, original.sizes);
}

OutputTensors lower_squeeze(Call& call) {
  const LazyTensor x = call.get_tensor("self");
  Shape sizes = x.sizes;
  // A size of -1 marks a dimension for removal.
  for (const std::int64_t dim : call.get_int_list("dim")) {
    if (x.get_size(dim) == 1) sizes = replace_size(sizes, x.normalize_dim(dim), -1);
  }
  std::erase(sizes, -1);
  return reshape(x, sizes);
}

OutputTensors lower_as_strided(Call& call) {
  const LazyTensor x = call.get_tensor("self");
  const Shape sizes = call.get_int_list("size");
  const Shape strides = call.get_checked_int_list("stride", sizes.size(), /*min_value=*/0);
  const std::int64_t storage_offset =
      call.get_checked_int_list("storage_offset", /*length=*/1, /*min_value=*/0, /*fallback=*/{0})[0];
  double last_offset = storage_offset;
  for (std::size_t dim = 0; dim < sizes.size(); ++dim) last_offset += (sizes[dim] - 1.0) * strides[dim];
  if (count_elements_checked(sizes) > 0 && last_offset >= x.get_element_count())
    throw_error("size, stride and storage_offset address element {} of a tensor with {} elements", last_offset,
                x.get_element_count());
  return compute_tensor(sizes, x.get_dtype(),
                        [&](const Index& i) { return x.read_flat(make_weighted_sum(i, strides, storage_offset)); });
}

OutputTensors lower_diagonal(Call& call) {
  const LazyTensor original = call.get_tensor("self");
  const int dim1 = original.normalize_dim(call.get_int("dim1"));
  const int dim2 = original.normalize_dim(call.get_int("dim2"));
  if (dim1 == dim2) throw_error("dim1 and dim2 must differ, but both are {}", dim1);
  const LazyTensor x = move_dim(move_dim(original, dim1, -1), dim2 - (dim2 > dim1), -1);
  const std::int64_t offset = call.get_checked_int("offset", /*min_value=*/-INT32_MAX);
  const std::int64_t first_row = std::max<std::int64_t>(-offset, 0);
  const std::int64_t first_column = std::max<std::int64_t>(offset, 0);
  Shape sizes(x.sizes.begin(), x.sizes.end() - 1);
  sizes.back() = std::max<std::int64_t>(std::min(x.get_size(-2) - first_row, x.get_size(-1) - first_column), 0);
  return compute_tensor(sizes, x.get_dtype(), [&](Index i) {
    i.push_back(i.back() + first_column);
    return x(replace_index(i, x.normalize_dim(-2), i[x.normalize_dim(-2)] + first_row));
  });
}

OutputTensors lower_unfold(Call& call) {
  const LazyTensor original = call.get_tensor("self");
  const LazyTensor x = original.get_rank() == 0 ? unsqueeze(original, 0) : original;
  const int dim = x.normalize_dim(call.get_int("dimension"));
  const int window_size = call.get_checked_int("size", /*min_value=*/0);
  const int step = call.get_checked_int("step");
  if (window_size > x.get_size(dim))
    throw_error("window size {} exceeds the dimension size {}", window_size, x.get_size(dim));
  Shape sizes = replace_size(x.sizes, dim, (x.get_size(dim) - window_size) / step + 1);
  sizes.push_back(window_size);
  return compute_tensor(sizes, x.get_dtype(), [&](const Index& i) {
    return x(replace_index({i.begin(), i.end() - 1}, dim, i[dim] * step + i.back()));
  });
}

OutputTensors lower_concatenation(Call& call, bool is_stack) {
  std::vector<LazyTensor> tensors = call.get_tensors("tensors");
  for (LazyTensor& tensor : tensors) {
    if (is_stack) tensor = unsqueeze(tensor, call.get_int("dim"));
    if (!call.get_output_tensor().quantization) tensor = convert_tensor(tensor, call.get_output_dtype());
  }
  return concatenate(tensors, call.get_int("dim"));
}

OutputTensors lower_slice_scatter(Call& call) {
  const LazyTensor x = call.get_tensor("self");
  const LazyTensor source = call.get_tensor("src");
  const std::int64_t dim = call.get_int("dim");
  const SliceRange range = get_slice_range(call, x.get_size(dim));
  if (source.get_size(dim) != range.length)
    throw_error("src has size {} in dimension {}, but the slice has length {}", source.get_size(dim), dim,
                range.length);
  return replace_slice(x, source, dim, range.start, range.step);
}

/// Writes `src`, the result of one loop iteration, to row `index` of `self`. The stored elements are copied unchanged,
/// so complex tensors are supported.
OutputTensors lower_copy_index(Call& call) {
  call.frame.write_rows(call.get_value_id("self"), call.get_int("index"),
                        unsqueeze(call.frame.read_tensor(call.get_value_id("src")), 0));
  return OutputTensors();
}

}  // namespace

LazyTensor pad_trailing_dims(const LazyTensor& x, const Shape& padding, const Expr& value) {
  if (std::ssize(padding) / 2 > x.get_rank())
    throw_error("pad has {} entries, but self has {} dimensions", padding.size(), x.get_rank());
  Shape padding_before(x.get_rank());
  Shape padding_after(x.get_rank());
  for (int pair_index = 0; pair_index < std::ssize(padding) / 2; ++pair_index) {
    padding_before[x.normalize_dim(-1 - pair_index)] = padding[2 * pair_index];
    padding_after[x.normalize_dim(-1 - pair_index)] = padding[2 * pair_index + 1];
  }
  return pad(x, padding_before, padding_after, value);
}

LazyTensor shuffle_pixels(const LazyTensor& x, std::int64_t factor, bool is_upscale) {
  if (x.get_rank() < 3) throw_error("self must have at least 3 dimensions, got {}", x.get_rank());
  const auto [channels, height, width] = std::array{x.get_size(-3), x.get_size(-2), x.get_size(-1)};
  Shape sizes(x.sizes.begin(), x.sizes.end() - 3);
  const std::int64_t batch_size = count_elements_checked(sizes);
  const LazyTensor permuted =
      is_upscale ? permute(reshape(x, {batch_size, channels / factor / factor, factor, factor, height, width}),
                           {0, 1, 4, 2, 5, 3})
                 : permute(reshape(x, {batch_size, channels, height / factor, factor, width / factor, factor}),
                           {0, 1, 3, 5, 2, 4});
  const Shape image_sizes = is_upscale ? Shape{channels / factor / factor, height * factor, width * factor}
                                       : Shape{channels * factor * factor, height / factor, width / factor};
  sizes.append_range(image_sizes);
  return reshape(permuted, sizes);
}

LazyTensor narrow(const LazyTensor& x, std::int64_t dim, std::int64_t start, std::int64_t length) {
  if (start < 0 || length < 0 || length > x.get_size(dim) - start) {
    throw_error("start {} and length {} are out of range for a dimension of size {}", start, length, x.get_size(dim));
  }
  return slice(x, dim, start, length);
}

Expr get_wrapped_index(const Call& call, Call::Name name, std::int64_t size) {
  const Expr index = call.get_scalar_expr(name);
  if (index->type != ComputeType::Int || !call.evaluate_guard(index >= -size && index < size)) {
    throw_error("index {} is out of range for a dimension of size {}", call.get_int(name), size);
  }
  return call.evaluate_guard(index < 0) ? index + size : index;
}

std::vector<Lowering> get_layout_lowerings() {
  return {
      {"aten::_to_copy aten::alias_copy aten::clone aten::detach_copy aten::lift_fresh_copy "
       "dim_order_ops::_clone_dim_order dim_order_ops::_to_dim_order_copy et_copy::_d2h_copy et_copy::_h2d_copy",
       [](Call& call) { return call.get_tensor("self"); }},
      {"llama::fallback", [](Call& call) { return call.get_tensor("input"); }},
      {"aten::copy aten::copy_", [](Call& call) { return expand_to(call.get_tensor("src"), call.get_sizes("self")); }},
      {"aten::view_copy", [](Call& call) { return reshape(call.get_tensor("self"), call.get_int_list("size")); }},
      {"executorch_prim::et_view",
       [](Call& call) {
         call.frame.make_view(call.get_result_id(), call.get_value_id("self"), call.get_int_list("size"));
         return OutputTensors();
       }},
      {"aten::squeeze_copy", lower_squeeze},
      {"aten::unsqueeze_copy", [](Call& call) { return unsqueeze(call.get_tensor("self"), call.get_int("dim")); }},
      {"aten::expand_copy", lower_expand},
      {"aten::repeat", lower_repeat},
      {"aten::permute_copy", [](Call& call) { return permute(call.get_tensor("self"), call.get_int_list("dims")); }},
      {"aten::t_copy", [](Call& call) { return swap_dims(call.get_tensor("self"), 0, -1); }},
      {"aten::transpose_copy",
       [](Call& call) { return swap_dims(call.get_tensor("self"), call.get_int("dim0"), call.get_int("dim1")); }},
      {"aten::flip",
       [](Call& call) {
         LazyTensor x = call.get_tensor("self");
         for (const std::int64_t dim : call.get_int_list("dims"))
           x = slice(x, dim, x.get_size(dim) - 1, x.get_size(dim), /*step=*/-1);
         return x;
       }},
      {"aten::roll", lower_roll},
      {"aten::as_strided_copy", lower_as_strided},
      {"aten::diagonal_copy", lower_diagonal},
      {"aten::unfold_copy", lower_unfold},
      {"aten::pixel_shuffle",
       [](Call& call) {
         return shuffle_pixels(call.get_tensor("self"), call.get_checked_int("upscale_factor"), /*is_upscale=*/true);
       }},
      {"aten::pixel_unshuffle",
       [](Call& call) {
         return shuffle_pixels(call.get_tensor("self"), call.get_checked_int("downscale_factor"), /*is_upscale=*/false);
       }},
      {"preprocess::tile_crop",
       [](Call& call) {
         const LazyTensor x = require_rank(call.get_tensor("input"), 3);
         const std::int64_t tile_size = call.get_checked_int("tile_size");
         const LazyTensor tiles =
             reshape(x, {x.get_size(0), x.get_size(1) / tile_size, tile_size, x.get_size(2) / tile_size, tile_size});
         return reshape(permute(tiles, {1, 3, 0, 2, 4}), {-1, x.get_size(0), tile_size, tile_size});
       }},

      {"aten::slice_copy",
       [](Call& call) {
         const LazyTensor x = call.get_tensor("self");
         const SliceRange range = get_slice_range(call, x.get_size(call.get_int("dim")));
         return slice(x, call.get_int("dim"), range.start, range.length, range.step);
       }},
      {"aten::narrow_copy",
       [](Call& call) {
         const LazyTensor x = call.get_tensor("self");
         const std::int64_t start = call.get_int("start");
         return narrow(x, call.get_int("dim"), start < 0 ? start + x.get_size(call.get_int("dim")) : start,
                       call.get_int("length"));
       }},
      {"aten::select_copy",
       [](Call& call) {
         const LazyTensor x = call.get_tensor("self");
         return select_index(x, call.get_int("dim"), get_wrapped_index(call, "index", x.get_size(call.get_int("dim"))));
       }},
      {"aten::split_with_sizes_copy",
       [](Call& call) {
         return split_tensor(call.get_tensor("self"), call.get_int("dim"), call.get_int_list("split_sizes"));
       }},
      {"aten::split_copy",
       [](Call& call) {
         const LazyTensor x = call.get_tensor("self");
         Shape lengths(call.get_output_ids().size(), call.get_checked_int("split_size", /*min_value=*/0));
         if (!lengths.empty())
           lengths.back() = x.get_size(call.get_int("dim")) - lengths[0] * (std::ssize(lengths) - 1);
         return split_tensor(x, call.get_int("dim"), lengths);
       }},
      {"aten::unbind_copy",
       [](Call& call) {
         const LazyTensor x = call.get_tensor("self");
         if (x.get_size(call.get_int("dim")) != std::ssize(call.get_output_ids()))
           throw_error("expected {} outputs, got {}", x.get_size(call.get_int("dim")), call.get_output_ids().size());
         OutputTensors slices;
         for (std::int64_t index = 0; index < x.get_size(call.get_int("dim")); ++index)
           slices.push_back(select_index(x, call.get_int("dim"), index));
         return slices;
       }},
      {"aten::cat", [](Call& call) { return lower_concatenation(call, /*is_stack=*/false); }},
      {"aten::stack", [](Call& call) { return lower_concatenation(call, /*is_stack=*/true); }},

      {"aten::constant_pad_nd",
       [](Call& call) {
         return pad_trailing_dims(call.get_tensor("self"), call.get_int_list("pad"), call.get_scalar_expr("value"));
       }},
      {"aten::reflection_pad1d aten::reflection_pad2d aten::reflection_pad3d",
       [](Call& call) { return lower_edge_padding(call, /*is_reflection=*/true); }},
      {"aten::replication_pad1d aten::replication_pad2d aten::replication_pad3d",
       [](Call& call) { return lower_edge_padding(call, /*is_reflection=*/false); }},
      {"aten::tril",
       [](Call& call) {
         const LazyTensor x = call.get_tensor("self");
         const int diagonal = std::clamp(call.get_int("diagonal"), -x.get_size(-2), x.get_size(-1));
         if (x.get_rank() < 2) throw_error("self must have at least 2 dimensions, got {}", x.get_rank());
         return compute_tensor(x.sizes, [&](const Index& i) {
           // `false` is a zero that does not promote the type of `x`.
           return select(i.back() - i[x.normalize_dim(-2)] <= diagonal, x(i), false);
         });
       }},

      {"aten::slice_scatter", lower_slice_scatter},
      {"aten::select_scatter",
       [](Call& call) {
         const LazyTensor x = call.get_tensor("self");
         const int dim = x.normalize_dim(call.get_int("dim"));
         return replace_slice(x, unsqueeze(call.get_tensor("src"), dim), dim,
                              get_wrapped_index(call, "index", x.get_size(dim)));
       }},
      {"executorch_prim::et_copy_index", lower_copy_index, /*lower_complex=*/lower_copy_index},
  };
}

}  // namespace ptescope::runtime
