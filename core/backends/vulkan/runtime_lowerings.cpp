#include "core/backends/vulkan/runtime_lowerings.h"

#include "core/backends/vulkan/fused_activation.h"
#include "core/runtime/lowering/attention.h"
#include "core/runtime/lowering/convolution.h"
#include "core/runtime/lowering/resampling.h"

namespace ptescope::backends::vulkan::lowerings {

using namespace runtime;

namespace {

/// Lowers a convolution that is fused with an optional residual operation and then an activation.
OutputTensors convolve_with_epilogue(Call& call) {
  const LazyTensor x = lower_aten_convolution(call);
  if (!call.has_argument("residual")) return apply_fused_activation(call, x);
  LazyTensor residual = call.get_tensor("residual");
  if (call.has_argument("residual_scale")) residual = residual * call.get_tensor("residual_scale");
  const std::string_view residual_op = call.get_string("residual_op");
  if (residual_op == "mul") return apply_fused_activation(call, x * residual);
  if (residual_op != "add" && residual_op != "sub")
    throw_error("residual_op must be add, sub or mul, got \"{}\"", residual_op);
  return apply_fused_activation(
      call, x + residual * (residual_op == "add" ? call.get_double("alpha") : -call.get_double("alpha")));
}

/// Samples `image` bilinearly at each pixel plus its displacement in `flow`, [N, 2, H, W], clamped to the border.
LazyTensor warp_image(const LazyTensor& image, const LazyTensor& flow) {
  if (replace_size(require_rank(image, 4).sizes, 1, 2) != flow.sizes)
    throw_error("flow must be [N, 2, H, W] for an image of [{}], got [{}]", fmt::join(image.sizes, ", "),
                fmt::join(flow.sizes, ", "));
  return compute_tensor(image.sizes, [&](const Index& i) {
    const auto interpolate = [&](int dim, const std::function<Expr(const Expr&)>& read) {
      // Channel 0 of `flow` is the displacement along W (dim 3), and channel 1 along H (dim 2).
      return sample_linear({read, image.sizes[dim], /*ratio=*/1, /*aligns_corners=*/true},
                           i[dim] + flow(replace_index(i, 1, 3 - dim)));
    };
    return interpolate(2, [&](const Expr& row) {
      return interpolate(3, [&](const Expr& column) { return image({i[0], i[1], row, column}); });
    });
  });
}

/// Warps `img0` by channels 0 and 1 of `flow`, and `img1` by channels 2 and 3. Blends the results with the weight
/// sigmoid(`mask`) for `img0`, and clamps to [0, 1]. `flow` and `mask` may have a lower resolution than the images.
OutputTensors warp_and_blend(Call& call) {
  const LazyTensor first_image = require_rank(call.get_tensor("img0"), 4);
  LazyTensor flow = require_rank(call.get_tensor("flow"), 4);
  LazyTensor mask = require_rank(call.get_tensor("mask"), 4);
  if (flow.sizes[1] != 4 || flow.get_element_count() == 0)
    throw_error("flow must be [N, 4, H, W], got [{}]", fmt::join(flow.sizes, ", "));
  for (const int dim : {3, 2}) {
    const std::int64_t size = first_image.sizes[dim];
    const auto upsample = [&](const LazyTensor& x) {
      return compute_tensor(replace_size(x.sizes, dim, size), [&](const Index& i) {
        const auto read = [&](const Expr& index) { return x(replace_index(i, dim, index)); };
        return sample_linear({read, x.sizes[dim], 1.0 * x.sizes[dim] / size}, i[dim]);
      });
    };
    // Displacements are in pixels, so the channels of `flow` that displace along `dim` scale with the resolution.
    const double resolution_ratio = 1.0 * size / flow.sizes[dim];
    const LazyTensor displacement_scales = compute_tensor(
        {4, 1, 1}, [&](const Index& i) { return select(equal(i[0] % 2, 3 - dim), resolution_ratio, 1.0); });
    flow = upsample(flow) * displacement_scales;
    mask = upsample(mask);
  }
  return map_elements(
      {warp_image(first_image, slice(flow, 1, 0, 2)), warp_image(call.get_tensor("img1"), slice(flow, 1, 2, 2)), mask},
      [](const Index& values) {
        const Expr weight = apply_float_function("sigmoid_", {values[2]});
        return clamp(values[0] * weight + values[1] * (1.0 - weight), 0.0, 1.0);
      });
}

/// Rotates feature pairs of `x`, which is [batch, positions, heads, features]. Only the first `rotary_dim` features are
/// rotated. A pair is two adjacent features, or features i and i + `rotary_dim` / 2 if `rotates_halves` is set.
LazyTensor apply_rotary_embedding(const Call& call, const LazyTensor& x, const LazyTensor& cosines,
                                  const LazyTensor& sines, bool rotates_halves) {
  const std::int64_t rotary_dim = rotates_halves ? cosines.sizes[1] : 2 * cosines.sizes[1];
  if (rotary_dim > require_rank(x, 4).sizes[3] || x.sizes[1] > cosines.sizes[0] || rotary_dim < 2)
    throw_error("rotary table shape [{}] is incompatible with input shape [{}]", fmt::join(cosines.sizes, ", "),
                fmt::join(x.sizes, ", "));
  const Expr start_position = rotates_halves ? get_start_position(call, x.sizes[1], cosines.sizes[0]) : 0;
  return compute_tensor(x.sizes, [&](const Index& i) {
    const Expr feature_index = minimum(i[3], rotary_dim - 1);
    const Expr is_first_in_pair = rotates_halves ? feature_index < rotary_dim / 2 : equal(feature_index % 2, 0);
    const Expr paired_feature = x(replace_index(i, 3,
                                                rotates_halves ? (feature_index + rotary_dim / 2) % rotary_dim
                                                               : feature_index / 2 * 2 + 1 - feature_index % 2));
    const Index table_index{start_position + i[1], rotates_halves ? feature_index : feature_index / 2};
    return select(
        i[3] < rotary_dim,
        x(i) * cosines(table_index) + select(is_first_in_pair, -paired_feature, paired_feature) * sines(table_index),
        x(i));
  });
}

OutputTensors rotate_query_and_key(const Call& call, bool rotates_halves) {
  const LazyTensor cosines = require_rank(call.get_tensor("cos"), 2);
  const LazyTensor sines = reshape(call.get_tensor("sin"), cosines.sizes);
  return {apply_rotary_embedding(call, call.get_tensor("query"), cosines, sines, rotates_halves),
          apply_rotary_embedding(call, call.get_tensor("key"), cosines, sines, rotates_halves)};
}

OutputTensors lower_rms_norm(Call& call) {
  const LazyTensor x = call.get_tensor("input");
  return x * compute_rstd(call, mean(x * x, {-1})) * call.get_tensor("weight");
}

}  // namespace

std::vector<Lowering> get_runtime_lowerings() {
  std::vector<Lowering> lowerings{
      {"et_vk::swiglu", [](Call& call) { return map_elements(call.get_tensor("gate"), silu) * call.get_tensor("up"); }},
      {"et_vk::rms_norm", lower_rms_norm},
      {"et_vk::conv_with_clamp", lower_aten_convolution},
      {"et_vk::conv2d.with_epilogue", convolve_with_epilogue},
      {"et_vk::warp", [](Call& call) { return warp_image(call.get_tensor("input"), call.get_tensor("flow")); }},
      {"et_vk::warp_blend", warp_and_blend},
      {"et_vk::sdpa", [](Call& call) { return lower_sdpa(call, /*zeroes_masked_rows=*/true); }},
      {"et_vk::apply_rotary_emb", [](Call& call) { return rotate_query_and_key(call, /*rotates_halves=*/false); }},
      {"et_vk::apply_rotary_emb_hf", [](Call& call) { return rotate_query_and_key(call, /*rotates_halves=*/true); }},
      {"et_vk::apply_rotary_emb_interleaved",
       [](Call& call) {
         const LazyTensor x = require_rank(call.get_tensor("input"), 3);
         const LazyTensor cosines_and_sines = reshape(call.get_tensor("freqs_cis"), {x.sizes[1], x.sizes[2] / 2, 2});
         return reshape(apply_rotary_embedding(call, unsqueeze(x, 2), select_index(cosines_and_sines, 2, 0),
                                               select_index(cosines_and_sines, 2, 1), /*rotates_halves=*/false),
                        x.sizes);
       }},
      reuse_stock_lowering("et_vk::prepack", "aten::clone"),
      {"et_vk::grid_priors",
       [](Call& call) {  // The x and y coordinates of each cell of a feature map.
         // `image` is used only for `get_size`, which checks the rank of `self`. Its dtype is arbitrary.
         const LazyTensor image = make_uninitialized_tensor(call.get_sizes("self"), DType::Bool);
         const auto get_coordinate = [&](const Index& i) {
           return (select(i[2], i[0], i[1]) + call.get_double("offset")) * call.get_double("stride");
         };
         return reshape(compute_tensor({image.get_size(-2), image.get_size(-1), 2}, get_coordinate), {-1, 2});
       }},
      {"et_vk::select_as_symint",
       [](Call& call) {
         const LazyTensor x = call.get_tensor("self");
         const LazyTensor element =
             select_index(x, call.get_int("dim"), get_wrapped_index(call, "index", x.get_size(call.get_int("dim"))));
         call.frame.set_scalar(call.get_result_id(), call.frame.get_trace().read_item(element));
         return OutputTensors();
       }},
  };
  lowerings.append_range(get_quantized_lowerings());
  lowerings.append_range(get_training_lowerings());
  return lowerings;
}

}  // namespace ptescope::backends::vulkan::lowerings
