#include "core/runtime/lowering/convolution.h"

#include "core/runtime/lowering/dim_order.h"

namespace ptescope::runtime {
namespace {

OutputTensors lower_convolution_backward(Call& call) {
  if (call.get_bool("transposed")) throw_error("convolution_backward does not support transposed=true");
  const LazyTensor output_gradient = require_rank(call.get_tensor("grad_output"), 4);
  const LazyTensor x = require_rank(call.get_tensor("input"), 4);
  const LazyTensor weight = require_rank(call.get_tensor("weight"), 4);
  const SlidingWindow window(call, get_spatial_sizes(weight), /*default_stride=*/{1});
  const int group_count = call.get_checked_int("groups");
  if (x.sizes[0] != output_gradient.sizes[0] || x.sizes[1] != weight.sizes[1] * group_count)
    throw_error("input must have batch size {} and {} channels, got {} and {}", output_gradient.sizes[0],
                weight.sizes[1] * group_count, x.sizes[0], x.sizes[1]);
  Shape output_padding;
  for (int dim = 0; dim < 2; ++dim) {
    if (output_gradient.sizes[dim + 2] != window.count_windows(dim, x.sizes[dim + 2]))
      throw_error("grad_output must have size {} in dimension {}, got {}", window.count_windows(dim, x.sizes[dim + 2]),
                  dim + 2, output_gradient.sizes[dim + 2]);
    output_padding.push_back(
        (x.sizes[dim + 2] + 2 * window.padding_before[dim] - (window.kernel[dim] - 1) * window.dilation[dim] - 1) %
        window.stride[dim]);
  }
  const LazyTensor padded = window.pad_tensor(x, 0);
  const Shape batch_and_spatial_sizes{output_gradient.sizes[0], output_gradient.sizes[2], output_gradient.sizes[3]};
  const LazyTensor weight_gradient = compute_tensor(weight.sizes, [&](const Index& i) {
    const Expr input_channel = i[0] / std::max<std::int64_t>(weight.sizes[0] / group_count, 1) * weight.sizes[1] + i[1];
    return sum_over(count_elements_checked(batch_and_spatial_sizes), [&](const Expr& k) {
      const Index output_index = unflatten_offset(k, batch_and_spatial_sizes);
      return output_gradient({output_index[0], i[0], output_index[1], output_index[2]}) *
             padded({output_index[0], input_channel, window.get_padded_position(0, output_index[1], i[2]),
                     window.get_padded_position(1, output_index[2], i[3])});
    });
  });
  const OutputTensors gradients{
      convolve_transposed(output_gradient, swap_channels(weight, group_count), window, output_padding, group_count),
      weight_gradient, reshape(reduce_dims(ReduceOp::Sum, output_gradient, {0, 2, 3}), {-1})};
  const std::vector<ValueId> output_ids = call.get_output_ids();
  const std::vector<bool> output_mask = call.get_bool_list("output_mask");
  for (std::size_t index = 0; index < std::min(output_mask.size(), gradients.size()); ++index) {
    if (!output_mask[index]) continue;
    if (index >= output_ids.size())
      throw_error("output_mask selects output {}, but the call has {} outputs", index, output_ids.size());
    // ExecuTorch's portable kernel writes a gradient in the dim order of its operand, whatever the output declares.
    const Tensor* output = call.frame.find_declared_tensor(output_ids[index]);
    const Tensor* operand = call.frame.find_declared_tensor(call.get_value_id(index == 0 ? "input" : "weight"));
    const bool has_operand_rank = output && output->dim_order.size() == operand->dim_order.size();
    call.frame.write_tensor(
        output_ids[index], has_operand_rank ? relabel_dim_order(gradients[index], operand->dim_order, output->dim_order)
                                            : gradients[index]);
  }
  return {};
}

}  // namespace

Shape get_spatial_sizes(const LazyTensor& x) {
  if (x.get_rank() < 3) throw_error("a convolution operand must have at least 3 dimensions, got {}", x.get_rank());
  return {x.sizes.begin() + 2, x.sizes.end()};
}

LazyTensor swap_channels(const LazyTensor& weight, std::int64_t group_count) {
  const std::int64_t kernel_element_count = count_elements_checked(get_spatial_sizes(weight));
  const LazyTensor swapped =
      permute(reshape(weight, {group_count, weight.sizes[0] / group_count, weight.sizes[1], kernel_element_count}),
              {0, 2, 1, 3});
  return reshape(swapped, replace_size(replace_size(weight.sizes, 0, weight.sizes[1] * group_count), 1,
                                       weight.sizes[0] / group_count));
}

LazyTensor convolve(const LazyTensor& x, const LazyTensor& weight, const SlidingWindow& window,
                    std::int64_t group_count) {
  const std::int64_t input_channels_per_group = require_rank(weight, x.get_rank()).sizes[1];
  if (x.sizes[1] != input_channels_per_group * group_count || weight.sizes[0] % group_count != 0)
    throw_error("weight shape [{}] is incompatible with {} input channels in {} groups", fmt::join(weight.sizes, ", "),
                x.sizes[1], group_count);
  Shape sizes{x.sizes[0], group_count, weight.sizes[0] / group_count};
  for (int dim = 0; dim < x.get_rank() - 2; ++dim) sizes.push_back(window.count_windows(dim, x.sizes[dim + 2]));
  const LazyTensor padded = window.pad_tensor(x, 0);
  const LazyTensor grouped_output = compute_tensor(sizes, [&](const Index& i) {
    return sum_over(input_channels_per_group, [&](const Expr& channel) {
      return window.reduce_window(ReduceOp::Sum, [&](const Index& kernel_index) {
        Index input_index{i[0], i[1] * input_channels_per_group + channel};
        Index weight_index{i[1] * sizes[2] + i[2], channel};
        for (int dim = 0; dim < x.get_rank() - 2; ++dim) {
          input_index.push_back(window.get_padded_position(dim, i[dim + 3], kernel_index[dim]));
          weight_index.push_back(kernel_index[dim]);
        }
        return padded(input_index) * weight(weight_index);
      });
    });
  });
  sizes.erase(sizes.begin() + 1);
  return reshape(grouped_output, replace_size(sizes, 1, weight.sizes[0]));
}

LazyTensor convolve_transposed(LazyTensor x, LazyTensor weight, SlidingWindow window, const Shape& output_padding,
                               std::int64_t group_count) {
  for (int dim = 0; dim < x.get_rank() - 2; ++dim) {
    const std::int64_t stride = std::exchange(window.stride[dim], 1);
    const int axis = dim + 2;
    x = compute_tensor(replace_size(x.sizes, axis, (x.sizes[axis] - 1) * stride + 1), x.get_dtype(),
                       [&](const Index& i) {
                         return select(equal(i[axis] % stride, 0), x(replace_index(i, axis, i[axis] / stride)), 0);
                       });
    weight = slice(weight, axis, window.kernel[dim] - 1, window.kernel[dim], /*step=*/-1);
    const std::int64_t kernel_span = (window.kernel[dim] - 1) * window.dilation[dim];
    window.padding_before[dim] = kernel_span - window.padding_before[dim];
    window.padding_after[dim] = kernel_span - window.padding_after[dim] + output_padding[dim];
  }
  return convolve(x, weight, window, group_count);
}

LazyTensor lower_convolution(const Call& call, const LazyTensor& input, const LazyTensor& weight, bool is_transposed,
                             const std::optional<WindowPadding>& padding) {
  const bool has_batch = input.get_rank() == weight.get_rank();
  const LazyTensor x = require_rank(has_batch ? input : unsqueeze(input, 0), weight.get_rank());
  const SlidingWindow window(call, get_spatial_sizes(weight), /*default_stride=*/{1}, padding);
  const int group_count = call.get_checked_int("groups");
  const LazyTensor convolved = is_transposed
                                   ? convolve_transposed(x, weight, window,
                                                         call.get_checked_int_list("output_padding", x.get_rank() - 2,
                                                                                   /*min_value=*/0, /*fallback=*/{0}),
                                                         group_count)
                                   : convolve(x, weight, window, group_count);
  const LazyTensor result = apply_output_clamp(call, add_bias(call, convolved, /*dim=*/1));
  return has_batch ? result : select_index(result, 0, 0);
}

LazyTensor lower_aten_convolution(const Call& call) {
  const LazyTensor weight = call.get_tensor("weight");
  const bool is_transposed = call.get_bool("transposed");
  return lower_convolution(call, call.get_tensor("input"),
                           is_transposed ? swap_channels(weight, call.get_checked_int("groups")) : weight,
                           is_transposed);
}

std::vector<Lowering> get_convolution_lowerings() {
  return {
      {"aten::convolution", lower_aten_convolution},
      {"aten::convolution_backward", lower_convolution_backward},
  };
}

}  // namespace ptescope::runtime
