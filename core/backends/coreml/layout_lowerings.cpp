// MIL passes shapes and slice bounds in integer tensors. These lowerings evaluate such a tensor on the host where it
// depends only on shapes, and leave a position that depends on data on the device, so that a trace can be replayed.

#include <algorithm>
#include <cmath>

#include "core/backends/coreml/runtime_lowerings.h"
#include "core/runtime/lowering/common.h"
#include "core/support/step_limit.h"

namespace ptescope::backends::coreml::lowerings {

using namespace runtime;

namespace {

/// An integer tensor with at most this many elements may hold a shape or a position.
constexpr std::int64_t kMaxIndexVectorLength = 16;

bool is_short_integer_tensor(const TensorNode& node) {
  return !is_floating_point(node.dtype) && node.element_count <= kMaxIndexVectorLength;
}

/// Constant-folds an integer operation or range check that `make_call` does not simplify, or returns nullopt.
std::optional<Expr> fold_integer_operation(const Expr& expr) {
  if (expr->type != ComputeType::Int || expr->args.size() < 2) return std::nullopt;
  const auto a = expr->args[0].get_constant_value(), b = expr->args[1].get_constant_value();
  if (!a || !b) return std::nullopt;
  if (expr->op == Op::Check)
    return *a >= *b && *a < expr->args[2].get_constant_value() ? std::optional<Expr>(*a) : std::nullopt;
  if (expr->name == "*") return static_cast<std::int32_t>(*a * *b);
  if (expr->name == "/" && *b != 0) return static_cast<std::int32_t>(*a / *b);
  if (expr->name == "&") return *a & *b;
  if (expr->name == "<<" && *b >= 0 && *b < 32) return static_cast<std::int32_t>(*a << *b);
  if (expr->name == ">>" && *b >= 0 && *b < 32) return *a >> *b;
  return std::nullopt;
}

/// Replaces each read of a tensor that satisfies `is_short_integer_tensor` with the expression or constant of that
/// element.
Expr fold_index_vectors(const Expr& root) {
  // Limits the number of replaced reads.
  StepLimit step_limit(256);
  return Rewriter([&](const Expr& original, Rewriter& rewriter) -> std::optional<Expr> {
    if (original->op == Op::Reduce || original->args.empty()) return original;
    Expr expr = rebuild_term(*original, rewriter(original->args));
    if (expr->op != Op::Read) return fold_integer_operation(expr).value_or(expr);
    const TensorNode& node = *expr->node;
    const auto offset = expr->args[0].get_constant_value();
    if (!offset || !is_short_integer_tensor(node) || !step_limit.try_consume()) return expr;
    if (can_inline_read(expr)) return rewriter(inline_read(expr));
    if (!node.address || node.address->memory->kind != MemoryRegion::Kind::Constant || expr->type != ComputeType::Int)
      return expr;
    const std::uint64_t element_bytes = get_element_bytes(expr->dtype);
    const Blob element =
        node.address->memory->data.slice(node.address->offset + *offset * element_bytes, element_bytes);
    return static_cast<std::int64_t>(read_element(expr->dtype, element.data()));
  })(root);
}

/// Returns the elements of an argument that is a literal or a tensor. Throws unless there are `count` of them.
Index get_elements(const Call& call, Call::Name name, std::size_t count) {
  if (!call.has_argument(name)) throw_error("the argument {} is missing", name);
  const std::size_t actual_count = call.is_tensor(name)
                                       ? get_element_count(call.get_sizes(name))
                                       : call.frame.get_method().get_list_items(call.get_value_id(name)).size();
  if (actual_count != count) throw_error("{} must have {} elements, got {}", name, count, actual_count);
  Index elements;
  for (std::size_t index = 0; index < count; ++index) {
    elements.push_back(call.is_tensor(name) ? fold_index_vectors(call.get_tensor(name).read_flat(index))
                       : call.frame.find_scalar(call.get_value_id(name)) ? call.get_scalar_expr(name)
                                                                         : Expr(call.get_int_list(name)[index]));
  }
  return elements;
}

/// Returns the value of `expr`. Unless `expr` is a constant, this adds a guard or a readback to the trace.
double evaluate_on_host(const Call& call, const Expr& expr) {
  if (expr->op == Op::Constant) return is_float_type(expr->type) ? expr->float_value : expr->immediate;
  Trace& trace = call.frame.get_trace();
  const HostScalar scalar = trace.read_item(compute_tensor({}, [&](const Index&) { return expr; }));
  return is_float_type(expr->type) ? std::get<double>(scalar.value) : trace.specialize_scalar(scalar);
}

std::int64_t evaluate_size(const Call& call, const Expr& expr) {
  return static_cast<std::int64_t>(evaluate_on_host(call, cast(expr, ComputeType::Int)));
}

/// Evaluates an argument that has one integer for each dimension of the result.
Shape evaluate_sizes(const Call& call, Call::Name name) {
  Shape sizes;
  for (const Expr& element : get_elements(call, name, call.get_output_tensor().sizes.size()))
    sizes.push_back(evaluate_size(call, element));
  return sizes;
}

/// Returns `start`, plus `size` if it is negative. Execution fails unless the `length` indices that begin there, `step`
/// apart, are all in [0, `size`).
Expr check_slice_start(const Expr& start, std::int64_t size, std::int64_t length, std::int64_t step = 1) {
  if (length == 0) return 0;
  const std::int64_t span = (length - 1) * step;
  const std::int64_t low = std::max<std::int64_t>(-span, 0), end = size - std::max<std::int64_t>(span, 0);
  if (low >= end) throw_error("a slice of length {} and stride {} exceeds a dimension of size {}", length, step, size);
  Expr wrapped = cast(select(start < 0, start + size, start), ComputeType::Int);
  if (wrapped->min_value >= low && wrapped->max_value < end) return wrapped;
  return check_range(wrapped, low, end, "the slice start {0} is outside [{1}, {2})");
}

/// The arguments of `slice_by_index` or `slice_update` for one dimension. `start` and `end` are nullopt if
/// `begin_mask` and `end_mask`, respectively, are set.
struct SliceBounds {
  std::optional<Expr> start;
  std::optional<Expr> end;
  std::int64_t step = 1;
  bool is_squeezed = false;
};

std::vector<SliceBounds> get_slice_bounds(const Call& call, std::size_t rank) {
  const Index starts = get_elements(call, "start", rank), ends = get_elements(call, "end", rank);
  const Shape steps = call.get_checked_int_list("stride", rank, /*min_value=*/-INT32_MAX, /*fallback=*/{1});
  if (std::ranges::contains(steps, 0)) throw_error("stride must not contain 0");
  std::vector<SliceBounds> bounds;
  for (std::size_t dim = 0; dim < rank; ++dim) {
    const auto is_set = [&](Call::Name name) {
      const std::vector<bool> mask = call.get_bool_list(name);
      return dim < mask.size() && mask[dim];
    };
    bounds.push_back({is_set("begin_mask") ? std::nullopt : std::optional(starts[dim]),
                      is_set("end_mask") ? std::nullopt : std::optional(ends[dim]), steps[dim],
                      is_set("squeeze_mask")});
  }
  return bounds;
}

/// Returns the first index and the length of a Python slice of a dimension of `size` entries.
std::pair<Expr, std::int64_t> resolve_slice(const Call& call, const SliceBounds& bounds, std::int64_t size) {
  const std::int64_t step = bounds.step;
  if (bounds.is_squeezed) return {check_slice_start(bounds.start.value_or(0), size, /*length=*/1), 1};
  if (bounds.start && bounds.end && step > 0 && !bounds.start->get_constant_value()) {
    // If `end - start` is constant, the length is known and `start` stays on the device.
    if (const auto distance = (*bounds.end - *bounds.start).get_constant_value(); distance >= 0) {
      const std::int64_t length = (*distance + step - 1) / step;
      return {check_slice_start(*bounds.start, size, length, step), length};
    }
  }
  const std::int64_t low = step > 0 ? 0 : -1, high = low + size;
  const auto resolve_bound = [&](const std::optional<Expr>& bound, std::int64_t fallback) {
    if (!bound) return fallback;
    const std::int64_t value = evaluate_size(call, *bound);
    return std::clamp(value < 0 ? value + size : value, low, high);
  };
  const std::int64_t start = resolve_bound(bounds.start, step > 0 ? low : high);
  const std::int64_t end = resolve_bound(bounds.end, step > 0 ? high : low);
  return {start, std::max<std::int64_t>((end - start + step - (step > 0 ? 1 : -1)) / step, 0)};
}

OutputTensors lower_slice_by_index(Call& call) {
  LazyTensor x = call.get_tensor("self");
  Shape sizes;
  for (int dim = 0; const SliceBounds& bounds : get_slice_bounds(call, x.get_rank())) {
    const auto [start, length] = resolve_slice(call, bounds, x.sizes[dim]);
    x = slice(x, dim++, start, length, bounds.step);
    if (!bounds.is_squeezed) sizes.push_back(length);
  }
  return reshape(x, sizes);
}

OutputTensors lower_slice_by_size(Call& call) {
  LazyTensor x = call.get_tensor("self");
  const Shape lengths = evaluate_sizes(call, "size");
  const Index starts = get_elements(call, "start", require_rank(x, lengths.size()).get_rank());
  for (int dim = 0; dim < x.get_rank(); ++dim) {
    // A length of -1 selects the rest of the dimension.
    const std::int64_t length =
        lengths[dim] == -1 ? resolve_slice(call, {starts[dim], std::nullopt}, x.sizes[dim]).second : lengths[dim];
    x = slice(x, dim, check_slice_start(starts[dim], x.sizes[dim], length), length);
  }
  return x;
}

/// The shape of `src` gives the length of the slice, so `end` need not be evaluated.
OutputTensors lower_slice_update(Call& call) {
  const LazyTensor x = call.get_tensor("self");
  LazyTensor update = call.get_tensor("src");
  const std::vector<SliceBounds> bounds = get_slice_bounds(call, x.get_rank());
  for (int dim = 0; dim < x.get_rank(); ++dim) {
    if (bounds[dim].is_squeezed) update = unsqueeze(update, dim);
  }
  return scatter(x, require_rank(update, x.get_rank()).sizes, [&](const Index& i) {
    Index target;
    for (int dim = 0; dim < x.get_rank(); ++dim) {
      const auto& [start, end, step, is_squeezed] = bounds[dim];
      target.push_back(check_slice_start(start.value_or(step > 0 ? 0 : -1), x.sizes[dim], update.sizes[dim], step) +
                       i[dim] * step);
    }
    return ScatterWrite{target, update(i)};
  });
}

OutputTensors lower_reshape(Call& call) {
  const LazyTensor x = call.get_tensor("self");
  Shape sizes = evaluate_sizes(call, "size");
  // A size of 0 takes the size of the corresponding dimension of `x`, with the shapes aligned at the last dimension.
  for (int dim = -std::ssize(sizes); std::int64_t& size : sizes) {
    if (size == 0 && x.get_element_count() > 0) size = -dim <= x.get_rank() ? x.get_size(dim) : 1;
    ++dim;
  }
  return reshape(x, sizes);
}

OutputTensors lower_expand_dims(Call& call) {
  LazyTensor x = call.get_tensor("self");
  Shape dims = call.get_int_list("dim");
  for (std::int64_t& dim : dims) dim = wrap_dim(dim, x.get_rank() + dims.size());
  std::ranges::sort(dims);
  for (const std::int64_t dim : dims) x = unsqueeze(x, dim);
  return x;
}

OutputTensors lower_tile(Call& call) {
  Shape sizes = evaluate_sizes(call, "repeats");
  const LazyTensor x = require_rank(call.get_tensor("self"), sizes.size());
  for (int dim = 0; dim < x.get_rank(); ++dim) sizes[dim] *= x.sizes[dim];
  return compute_tensor(sizes, x.get_dtype(), [&](Index i) {
    for (int dim = 0; dim < x.get_rank(); ++dim) i[dim] = i[dim] % std::max<std::int64_t>(x.sizes[dim], 1);
    return x(i);
  });
}

/// Returns a vector whose elements `fold_index_vectors` can extract.
LazyTensor make_index_vector(const Index& elements, DType dtype) {
  return compute_tensor({std::ssize(elements)}, dtype, [&](const Index& i) {
    Expr value = 0;
    for (int index = 0; const Expr& element : elements) value = select(equal(i[0], index++), element, value);
    return value;
  });
}

/// MIL concatenates 0-d tensors as if they had shape [1].
OutputTensors lower_concat(Call& call) {
  std::vector<LazyTensor> parts = call.get_tensors("tensors");
  for (LazyTensor& part : parts) {
    if (part.get_rank() == 0) part = unsqueeze(part, 0);
  }
  LazyTensor result = concatenate(parts, call.get_int("dim"));
  if (result.get_rank() != 1 || !is_short_integer_tensor(*result.node)) return result;
  Index elements;
  for (const LazyTensor& part : parts) {
    for (int index = 0; index < part.get_element_count(); ++index) elements.push_back(part.read_flat(index));
  }
  return make_index_vector(elements, result.get_dtype());
}

OutputTensors lower_range(Call& call) {
  const Expr start = get_elements(call, "start", 1)[0], step = get_elements(call, "step", 1)[0];
  const double distance = evaluate_on_host(call, get_elements(call, "end", 1)[0] - start);
  const double length = std::max(std::ceil(distance / evaluate_on_host(call, step)), 0.0);
  if (!(length <= INT32_MAX)) throw_error("start, end and step imply the invalid length {}", length);
  return compute_tensor({static_cast<std::int64_t>(length)}, [&](const Index& i) { return start + i[0] * step; });
}

OutputTensors lower_gather(Call& call) {
  return gather_slices(call.get_tensor("self"), call.get_tensor("indices"), call.get_int("dim"), wrap_index);
}

/// The elements of a tensor that `gather_nd` and `scatter_nd` address. The last dimension of `indices` holds
/// coordinates along the first dimensions of the tensor.
struct CoordinateSelection {
  CoordinateSelection(const LazyTensor& x, const LazyTensor& coordinates)
      : source_sizes(x.sizes), indices(coordinates), sizes(coordinates.sizes) {
    if (indices.get_rank() == 0 || indices.sizes.back() > x.get_rank())
      throw_error("indices of shape [{}] cannot index a tensor of rank {}", fmt::join(indices.sizes, ", "),
                  x.get_rank());
    sizes.pop_back();
    sizes.insert(sizes.end(), x.sizes.begin() + indices.sizes.back(), x.sizes.end());
  }

  /// Returns the index into the addressed tensor `x` of the element at index `i` of the selection.
  Index get_source_index(const Index& i) const {
    const auto trailing_begin = i.begin() + indices.get_rank() - 1;
    Index source;
    for (int dim = 0; dim < indices.sizes.back(); ++dim) {
      Index position(i.begin(), trailing_begin);
      position.emplace_back(dim);
      source.push_back(wrap_index(indices(position), source_sizes[dim]));
    }
    source.insert(source.end(), trailing_begin, i.end());
    return source;
  }

  Shape source_sizes;  ///< The shape of the addressed tensor `x`.
  LazyTensor indices;
  Shape sizes;  ///< The shape of the selection.
};

OutputTensors lower_gather_nd(Call& call) {
  const LazyTensor x = call.get_tensor("self");
  const CoordinateSelection selection(x, call.get_tensor("indices"));
  return compute_tensor(selection.sizes, x.get_dtype(),
                        [&](const Index& i) { return x(selection.get_source_index(i)); });
}

OutputTensors lower_scatter_nd(Call& call) {
  const LazyTensor x = call.get_tensor("self");
  const CoordinateSelection selection(x, call.get_tensor("index"));
  const LazyTensor updates = reshape(call.get_tensor("src"), selection.sizes);
  return scatter(x, selection.sizes,
                 [&](const Index& i) { return ScatterWrite{selection.get_source_index(i), updates(i)}; });
}

OutputTensors invoke_stock_lowering(Call& call, std::string_view stock_name) {
  return reuse_stock_lowering(call.get_def().name, stock_name).lower(call);
}

OutputTensors lower_pad(Call& call) {
  const std::string_view mode = call.get_string("mode");
  if (mode == "reflect") return invoke_stock_lowering(call, "aten::reflection_pad2d");
  if (mode == "replicate") return invoke_stock_lowering(call, "aten::replication_pad2d");
  return pad_trailing_dims(call.get_tensor("self"), call.get_int_list("padding"),
                           get_elements(call, "fill_value", 1)[0]);
}

OutputTensors lower_crop(Call& call) {
  Shape padding = call.get_checked_int_list("crop_width", /*length=*/2, /*min_value=*/0);
  padding.append_range(call.get_checked_int_list("crop_height", /*length=*/2, /*min_value=*/0));
  for (std::int64_t& amount : padding) amount = -amount;
  return pad_trailing_dims(call.get_tensor("self"), padding, /*value=*/0);
}

/// Keeps `lower` diagonals below the main one and `upper` above it. A negative count keeps all of them.
OutputTensors lower_band_part(Call& call) {
  const LazyTensor x = call.get_tensor("self");
  const int lower = call.get_checked_int("lower", -INT32_MAX), upper = call.get_checked_int("upper", -INT32_MAX);
  if (x.get_rank() < 2) throw_error("x must have at least 2 dimensions, got {}", x.get_rank());
  return compute_tensor(x.sizes, x.get_dtype(), [&](const Index& i) {
    const Expr diagonal = i.back() - i[x.get_rank() - 2];
    return select((Expr(lower < 0) || diagonal >= -lower) && (Expr(upper < 0) || diagonal <= upper), x(i), false);
  });
}

LazyTensor fill_output(const Call& call, const Shape& sizes) {
  return make_filled_tensor(sizes, call.get_output_dtype(), get_elements(call, "fill_value", 1)[0]);
}

}  // namespace

std::vector<Lowering> get_mil_layout_lowerings() {
  return {
      {"mil::band_part", lower_band_part},
      {"mil::concat", lower_concat},
      {"mil::crop", lower_crop},
      {"mil::expand_dims", lower_expand_dims},
      {"mil::fill", [](Call& call) { return fill_output(call, evaluate_sizes(call, "size")); }},
      {"mil::fill_like", [](Call& call) { return fill_output(call, call.get_sizes("self")); }},
      {"mil::gather", lower_gather},
      {"mil::gather_nd", lower_gather_nd},
      {"mil::pad", lower_pad},
      {"mil::range_1d", lower_range},
      {"mil::reshape", lower_reshape},
      {"mil::scatter_along_axis",
       [](Call& call) {
         return invoke_stock_lowering(call,
                                      call.get_string("mode") == "update" ? "aten::scatter" : "aten::scatter_add");
       }},
      {"mil::scatter_nd", lower_scatter_nd},
      {"mil::shape",
       [](Call& call) {
         const Shape sizes = call.get_sizes("self");
         return make_index_vector(Index(sizes.begin(), sizes.end()), DType::Int32);
       }},
      {"mil::slice_by_index", lower_slice_by_index},
      {"mil::slice_by_size", lower_slice_by_size},
      {"mil::slice_update", lower_slice_update},
      {"mil::tile", lower_tile},
  };
}

}  // namespace ptescope::backends::coreml::lowerings
