#include "core/runtime/lowering/resampling.h"

#include <cmath>

namespace ptescope::runtime {
namespace {

Expr compute_floor(const Expr& x) { return apply_op("floor", {x}); }
/// Converts the integer-valued float `coordinate` to an index, clamped to [0, size).
Expr clamp_to_index(const Expr& coordinate, std::int64_t size) {
  return clamp(cast(clamp(coordinate, 0.0, 1.0 * size), ComputeType::Int), 0, size - 1);
}

/// Returns the weight of a pixel at `distance` in Keys's cubic interpolation filter, whose free parameter is `a`.
Expr compute_cubic_weight(const Expr& distance, double a) {
  const Expr x = apply_op("abs", {distance});
  return select(x < 1, ((a + 2) * x - (a + 3)) * x * x + 1, select(x < 2, (((x - 5) * x + 8) * x - 4) * a, 0));
}

Expr compute_triangle_weight(const Expr& distance) { return maximum(1.0 - apply_op("abs", {distance}), 0); }

Expr sample_nearest(const ResizeAxis& axis, const Expr& i) {
  return axis.read(clamp_to_index(compute_floor(i * axis.ratio), axis.input_size));
}

/// Returns output pixel `i` of an antialiased resize. When downscaling, the filter is widened by `axis.ratio` to cover
/// all input pixels of the output pixel. Its weights are normalized to sum to 1.
Expr sample_antialiased(const ResizeAxis& axis, const Expr& i, bool is_cubic) {
  const double filter_scale = std::max(axis.ratio, 1.0);
  const double support = (is_cubic ? 2 : 1) * filter_scale;
  const Expr center = (i + 0.5) * axis.ratio;
  const Expr first_index = clamp_to_index(compute_floor(center - support + 0.5), axis.input_size);
  const std::int64_t tap_count = std::min<double>(std::ceil(support) * 2 + 1, axis.input_size);
  const auto get_weight = [&](const Expr& k) {
    const Expr distance = (first_index + k + 0.5 - center) / filter_scale;
    return select(first_index + k < axis.input_size,
                  is_cubic ? compute_cubic_weight(distance, /*a=*/-0.5) : compute_triangle_weight(distance), 0);
  };
  return sum_over(
             tap_count,
             [&](const Expr& k) { return get_weight(k) * axis.read(minimum(first_index + k, axis.input_size - 1)); }) /
         sum_over(tap_count, get_weight);
}

/// Maps normalized grid_sampler_2d coordinates in [-1, 1] to pixel coordinates along one dimension.
struct GridAxis {
  enum Padding { Zeros, Border, Reflection };  ///< The values of the argument `padding_mode`.
  std::int64_t size = 0;                       ///< The number of input pixels along this dimension.
  std::int64_t padding = Zeros;                ///< A `Padding` value.
  bool aligns_corners = false;

  Expr unnormalize_coordinate(const Expr& x) const {
    return aligns_corners ? (x + 1) * ((size - 1) / 2.0) : ((x + 1) * size - 1) / 2.0;
  }

  Expr apply_padding_mode(const Expr& coordinate) const {
    if (padding == Zeros) return coordinate;
    const double low = aligns_corners ? 0 : -0.5;
    const double span = aligns_corners ? size - 1 : size;
    if (padding == Border || span == 0) return clamp(coordinate, 0.0, size - 1.0);
    const Expr phase = apply_op("fmod_", {apply_op("abs", {coordinate - low}), 2 * span});
    return clamp(minimum(phase, 2 * span - phase) + low, 0.0, size - 1.0);
  }
};

OutputTensors lower_grid_sampler(Call& call) {
  // The values of the argument `interpolation_mode`.
  enum Mode { Bilinear, Nearest, Bicubic };
  const LazyTensor x = require_rank(call.get_tensor("input"), 4);
  const LazyTensor grid = require_rank(call.get_tensor("grid"), 4);
  const std::int64_t mode = call.get_int("interpolation_mode");
  if (grid.sizes[0] != x.sizes[0] || grid.sizes[3] != 2)
    throw_error("grid must be [{}, H, W, 2], got [{}]", x.sizes[0], fmt::join(grid.sizes, ", "));
  const int tap_count = mode == Nearest ? 1 : mode == Bilinear ? 2 : 4;
  return compute_tensor({x.sizes[0], x.sizes[1], grid.sizes[1], grid.sizes[2]}, [&](const Index& i) {
    // Returns the weighted sum of `read(index)` over the `tap_count` input pixels nearest the sample point along `dim`.
    const auto interpolate = [&](int dim, const std::function<Expr(const Expr&)>& read) {
      const GridAxis axis{x.sizes[dim], call.get_int("padding_mode"), call.get_bool("align_corners")};
      // The last dimension of `grid` is (x, y): entry 0 for the width (dim 3), and entry 1 for the height (dim 2).
      const Expr raw_coordinate = axis.unnormalize_coordinate(grid({i[0], i[2], i[3], 3 - dim}));
      const Expr coordinate = mode == Bicubic ? raw_coordinate : axis.apply_padding_mode(raw_coordinate);
      return sum_over(tap_count, [&](const Expr& k) {
        const Expr tap_coordinate = mode == Nearest ? apply_op("roundEven", {coordinate})
                                                    : compute_floor(coordinate) + (k - (tap_count / 2 - 1));
        const Expr weight = mode == Nearest    ? 1.0
                            : mode == Bilinear ? compute_triangle_weight(tap_coordinate - coordinate)
                                               : compute_cubic_weight(tap_coordinate - coordinate, /*a=*/-0.75);
        const Expr source_coordinate =
            mode == Bicubic ? apply_op("roundEven", {axis.apply_padding_mode(tap_coordinate)}) : tap_coordinate;
        return select(source_coordinate >= 0 && source_coordinate < axis.size,
                      weight * read(clamp_to_index(source_coordinate, axis.size)), 0);
      });
    };
    return interpolate(2, [&](const Expr& row) {
      return interpolate(3, [&](const Expr& column) { return x({i[0], i[1], row, column}); });
    });
  });
}

}  // namespace

LazyTensor resize_image(const Call& call, LazyTensor x, const ResizeSampler& sample) {
  require_rank(x, 4);
  std::vector<double> factors = call.get_double_list("scale_factors");
  // A factor of 0 means that the call does not specify one.
  if (factors.size() != 2) factors = {call.get_double("scales_h", 0), call.get_double("scales_w", 0)};
  for (const int dim : {3, 2}) {
    const std::int64_t size = x.sizes[dim];
    const double factor = factors[dim - 2];
    const double output_size = call.has_argument("output_size")
                                   ? call.get_checked_int_list("output_size", /*length=*/2, /*min_value=*/1)[dim - 2]
                                   : std::floor(size * factor);
    if (!(output_size >= 1 && output_size <= INT32_MAX) || size == 0)
      throw_error("an image cannot be resized from {} to {}", size, output_size);
    const bool aligns_corners = call.get_bool("align_corners");
    const double ratio = aligns_corners ? (output_size > 1 ? (size - 1) / (output_size - 1) : 0)
                         : factor > 0   ? 1 / factor
                                        : size / output_size;
    x = compute_tensor(replace_size(x.sizes, dim, output_size), [&](const Index& i) {
      return sample({[&](const Expr& index) { return x(replace_index(i, dim, index)); }, size, ratio, aligns_corners},
                    i[dim]);
    });
  }
  return x;
}

Expr sample_linear(const ResizeAxis& axis, const Expr& i) {
  const Expr coordinate = axis.aligns_corners ? i * axis.ratio : maximum((i + 0.5) * axis.ratio - 0.5, 0);
  const Expr lower_index = clamp_to_index(compute_floor(coordinate), axis.input_size);
  const Expr fraction = clamp(coordinate - lower_index, 0.0, 1.0);
  return axis.read(lower_index) * (1.0 - fraction) +
         axis.read(minimum(lower_index + 1, axis.input_size - 1)) * fraction;
}

std::vector<Lowering> get_resampling_lowerings() {
  const auto make_antialiased_lowering = [](bool is_cubic) {
    return [=](Call& call) {
      return resize_image(call, call.get_tensor("self"),
                          [=](const ResizeAxis& axis, const Expr& i) { return sample_antialiased(axis, i, is_cubic); });
    };
  };
  return {
      {"aten::upsample_nearest2d",
       [](Call& call) { return resize_image(call, call.get_tensor("input"), sample_nearest); }},
      {"aten::upsample_bilinear2d",
       [](Call& call) { return resize_image(call, call.get_tensor("input"), sample_linear); }},
      {"aten::_upsample_bilinear2d_aa", make_antialiased_lowering(/*is_cubic=*/false)},
      {"aten::_upsample_bicubic2d_aa", make_antialiased_lowering(/*is_cubic=*/true)},
      {"aten::grid_sampler_2d", lower_grid_sampler},
  };
}

}  // namespace ptescope::runtime
