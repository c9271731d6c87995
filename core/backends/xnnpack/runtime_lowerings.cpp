#include "core/backends/xnnpack/runtime_lowerings.h"

#include <algorithm>
#include <array>

#include "core/runtime/lowering/attention.h"
#include "core/runtime/lowering/convolution.h"
#include "core/runtime/lowering/elementwise.h"
#include "core/runtime/lowering/pooling.h"
#include "core/runtime/lowering/resampling.h"

namespace ptescope::backends::xnnpack::lowerings {

using namespace runtime;

namespace {

/// XNNPACK's images are [N, H, W, C], whereas the runtime lowerings of the ATen operators take [N, C, H, W].
LazyTensor read_as_channels_first(const Call& call, Call::Name name) {
  return permute(call.get_tensor(name), {0, 3, 1, 2});
}

OutputTensors to_channels_last(OutputTensors images) {
  for (LazyTensor& image : images) image = permute(image, {0, 2, 3, 1});
  return images;
}

/// The argument `padding` is [top, right, bottom, left].
WindowPadding get_window_padding(const Call& call) {
  const Shape padding = call.get_checked_int_list("padding", /*length=*/4, /*min_value=*/0, /*fallback=*/{0});
  return {{padding[0], padding[3]}, {padding[2], padding[1]}};
}

OutputTensors convolve_channels_last(const Call& call, const LazyTensor& weight, bool is_transposed) {
  return to_channels_last(
      lower_convolution(call, read_as_channels_first(call, "input"), weight, is_transposed, get_window_padding(call)));
}

/// Multiplies the quantized rows `x` by 4-bit weights, packed as [outputs, inputs / 2] bytes. The weights that share a
/// scale must fill a whole number of 32-bit words. Caches the packed form of the rows in `x.packed_pairs`.
///
/// One multiplication computes two products. If one word has the weights w0 and w1 in its low and high 16 bits, and
/// another has the inputs x1 and x0 there, the high 16 bits of their product are w0 * x0 + w1 * x1. A sum of eight
/// such weight-input products still fits in 16 bits.
LazyTensor compute_int4_linear(DynamicQuantizedRows& x, const LazyTensor& packed_weight, const LazyTensor& scales) {
  const std::int64_t row_count = x.scales.get_element_count();
  const std::int64_t output_count = packed_weight.sizes[0];
  const LazyTensor group_scales = reshape(scales, {output_count, -1});
  const std::int64_t group_count = group_scales.sizes[1];
  const LazyTensor words = reshape(reinterpret_tensor(packed_weight, DType::Int32), {output_count, group_count, -1});
  if (!x.packed_pairs) {
    const LazyTensor quantized_inputs = reshape(x.quantized_values, {-1, 8});
    x.packed_pairs = materialize_tensor({quantized_inputs.sizes[0], 4}, [&](const Index& i) {
      return quantized_inputs(i) * 0x10000 + quantized_inputs({i[0], i[1] + 4});
    });
  }
  const LazyTensor pairs = reshape(*x.packed_pairs, {row_count, group_count, -1, 4});
  return compute_tensor({row_count, output_count}, [&](const Index& i) {
    return x.scales.read_flat(i[0]) * sum_over(group_count, [&](const Expr& group_index) {
             return group_scales({i[1], group_index}) * sum_over(words.sizes[2], [&](const Expr& word_index) {
                      const auto get_pair = [&](const Expr& k) { return pairs({i[0], group_index, word_index, k}); };
                      const Expr products = sum_over(4, [&](const Expr& k) {
                        return (words({i[1], group_index, word_index}) >> k * 4 & 0xf000f) * get_pair(k);
                      });
                      // 0x80008 removes the offset of 8 from both weights. Adding 0x8000 keeps a negative low half
                      // from borrowing from the high half. `apply_op` is used because `operator-` would build a Sum
                      // expression, whose terms (the two `sum_over` loops) are ordered by hash, so identical layers
                      // would yield different GPU kernels.
                      return apply_op("-", {products, sum_over(4, get_pair) * 0x80008 - 0x8000}) >> 16;
                    });
           });
  });
}

/// Returns the product of the arguments `input` and `weight`, without the bias and the fused clamp.
LazyTensor lower_fully_connected(const Call& call) {
  const LazyTensor x = call.get_tensor("input");
  if (call.get_bool("transposed")) return linear(x, transpose(call.get_tensor("weight")));
  const Tensor* weight = call.frame.find_declared_tensor(call.get_value_id("weight"));
  if (!weight || !weight->quantization || weight->quantization->channel_dim != 0)
    return linear(x, call.get_tensor("weight"));
  const LazyTensor stored_weight = require_rank(call.frame.read_tensor(call.get_value_id("weight")), 2);
  const LazyTensor scales = get_scales(*weight);
  auto& quantized_rows = call.frame.get_trace().quantized_rows;
  const auto it = quantized_rows.find(x.node->id);
  const bool is_input_quantized = it != quantized_rows.end() && it->second.dequantized.node == x.node &&
                                  it->second.dequantized.get_size(-1) == x.get_size(-1);
  // `compute_int4_linear` needs the packed weights that share one scale to occupy a multiple of 4 bytes.
  if (is_input_quantized && weight->quantization->bits == 4 && x.get_element_count() > 0 &&
      stored_weight.sizes[1] * 2 == x.get_size(-1) && scales.get_element_count() >= stored_weight.sizes[0] &&
      stored_weight.get_element_count() > 0 &&
      stored_weight.get_element_count() % (4 * scales.get_element_count()) == 0) {
    return reshape(compute_int4_linear(it->second, stored_weight, scales),
                   replace_size(x.sizes, x.normalize_dim(-1), stored_weight.sizes[0]));
  }
  return compute_quantized_linear(x, get_quantized_values(stored_weight, *weight), scales);
}

/// The input channels are ordered [row, column, channel], whereas `pixel_shuffle` uses [channel, row, column].
OutputTensors move_depth_to_space(Call& call) {
  const LazyTensor x = require_rank(call.get_tensor("self"), 4);
  const std::int64_t block_size = call.get_checked_int("block_size");
  const auto [batch_size, height, width, output_channels] =
      std::array{x.sizes[0], x.sizes[1], x.sizes[2], x.sizes[3] / block_size / block_size};
  return reshape(
      permute(reshape(x, {batch_size, height, width, block_size, block_size, output_channels}), {0, 1, 3, 2, 4, 5}),
      {batch_size, height * block_size, width * block_size, output_channels});
}

}  // namespace

std::vector<Lowering> get_runtime_lowerings() {
  return {
      reuse_stock_lowering("xnnpack::abs", "aten::abs"),
      reuse_stock_lowering("xnnpack::add", "aten::add"),
      reuse_stock_lowering("xnnpack::ceil", "aten::ceil"),
      reuse_stock_lowering("xnnpack::clamp", "aten::clamp"),
      reuse_stock_lowering("xnnpack::cos", "aten::cos"),
      reuse_stock_lowering("xnnpack::div", "aten::div"),
      reuse_stock_lowering("xnnpack::elu", "aten::elu"),
      reuse_stock_lowering("xnnpack::exp", "aten::exp"),
      reuse_stock_lowering("xnnpack::floor", "aten::floor"),
      reuse_stock_lowering("xnnpack::gelu", "aten::gelu"),
      reuse_stock_lowering("xnnpack::hardswish", "aten::hardswish"),
      reuse_stock_lowering("xnnpack::leaky_relu", "aten::leaky_relu"),
      reuse_stock_lowering("xnnpack::log", "aten::log"),
      reuse_stock_lowering("xnnpack::maximum", "aten::maximum"),
      reuse_stock_lowering("xnnpack::minimum", "aten::minimum"),
      reuse_stock_lowering("xnnpack::mul", "aten::mul"),
      reuse_stock_lowering("xnnpack::neg", "aten::neg"),
      reuse_stock_lowering("xnnpack::rsqrt", "aten::rsqrt"),
      reuse_stock_lowering("xnnpack::sigmoid", "aten::sigmoid"),
      reuse_stock_lowering("xnnpack::sin", "aten::sin"),
      reuse_stock_lowering("xnnpack::sqrt", "aten::sqrt"),
      reuse_stock_lowering("xnnpack::sub", "aten::sub"),
      reuse_stock_lowering("xnnpack::tanh", "aten::tanh"),
      make_unary_lowering("xnnpack::approx_gelu", [](const Expr& x) { return gelu(x, /*approximate=*/true); }),
      make_unary_lowering("xnnpack::square", [](const Expr& x) { return x * x; }),
      make_binary_lowering("xnnpack::prelu", [](const Expr& a, const Expr& b) { return select(a < 0, a * b, a); }),

      reuse_stock_lowering("xnnpack::amax", "aten::amax"),
      reuse_stock_lowering("xnnpack::mean", "aten::mean"),
      reuse_stock_lowering("xnnpack::softmax", "aten::_softmax"),

      {"xnnpack::batch_matmul",
       [](Call& call) {
         const LazyTensor rhs = call.get_tensor("mat2");
         return matmul(call.get_tensor("self"), call.get_bool("transposed") ? transpose(rhs) : rhs);
       }},
      {"xnnpack::fully_connected",
       [](Call& call) { return apply_output_clamp(call, add_bias(call, lower_fully_connected(call), /*dim=*/-1)); }},
      {"xnnpack::sdpa", [](Call& call) { return lower_sdpa(call, /*zeroes_masked_rows=*/false); }},

      {"xnnpack::conv2d",
       [](Call& call) {
         return convolve_channels_last(call, read_as_channels_first(call, "weight"), /*is_transposed=*/false);
       }},
      {"xnnpack::conv_transpose2d",
       [](Call& call) {
         return convolve_channels_last(call, read_as_channels_first(call, "weight"), /*is_transposed=*/true);
       }},
      {"xnnpack::depthwise_conv2d",
       [](Call& call) {
         return convolve_channels_last(call, permute(call.get_tensor("weight"), {3, 0, 1, 2}), /*is_transposed=*/false);
       }},
      {"xnnpack::max_pool2d xnnpack::argmax_pool2d",
       [](Call& call) {
         return to_channels_last(compute_max_pool(call, read_as_channels_first(call, "self"),
                                                  MaxPoolIndexing::ColumnMajorInWindow, get_window_padding(call)));
       }},
      {"xnnpack::avg_pool2d",
       [](Call& call) {
         return to_channels_last(compute_average_pool(call, read_as_channels_first(call, "self"), /*dim_count=*/2,
                                                      get_window_padding(call)));
       }},
      {"xnnpack::global_avg_pool2d",
       [](Call& call) {
         const LazyTensor means = apply_output_clamp(call, mean(call.get_tensor("self"), {-3, -2}));
         return std::ssize(call.get_output_tensor().sizes) < means.get_rank()
                    ? select_index(select_index(means, -2, 0), -2, 0)
                    : means;
       }},
      {"xnnpack::resize_bilinear2d",
       [](Call& call) {
         return to_channels_last(resize_image(call, read_as_channels_first(call, "self"), sample_linear));
       }},

      reuse_stock_lowering("xnnpack::cat", "aten::cat"),
      reuse_stock_lowering("xnnpack::copy xnnpack::convert", "aten::clone"),
      reuse_stock_lowering("xnnpack::transpose", "aten::permute_copy"),
      {"xnnpack::depth_to_space", move_depth_to_space},
      {"xnnpack::pad",
       [](Call& call) {
         return pad(call.get_tensor("self"), call.get_int_list("before"), call.get_int_list("after"),
                    call.get_scalar_expr("value"));
       }},
      {"xnnpack::reshape",
       [](Call& call) {
         Shape sizes = call.get_int_list("size");
         std::ranges::replace(sizes, 0, -1);  // XNNPACK marks the inferred size with 0, and `reshape` with -1.
         return reshape(call.get_tensor("self"), sizes);
       }},
      {"xnnpack::slice",
       [](Call& call) {
         LazyTensor x = call.get_tensor("self");
         const Shape starts = call.get_checked_int_list("offsets", x.get_rank(), /*min_value=*/0);
         const Shape lengths = call.get_checked_int_list("sizes", x.get_rank(), /*min_value=*/0);
         for (int dim = 0; dim < x.get_rank(); ++dim) {
           const std::int64_t remaining_length = x.get_size(dim) - starts[dim];
           // A length of 0 selects all remaining entries.
           x = narrow(x, dim, starts[dim],
                      lengths[dim] == 0 ? remaining_length : std::min(lengths[dim], remaining_length));
         }
         return x;
       }},
  };
}

}  // namespace ptescope::backends::xnnpack::lowerings
