#include "core/backends/ethos_u/operators.h"

#include "core/ops/cost_rules.h"

namespace ptescope::backends::ethos_u {
namespace {

/// Returns item `index` of the int list argument `parameter`, or 1 if there is none.
double get_list_item(const ops::CostContext& context, std::string_view parameter, std::size_t index) {
  const auto* list = context.method.get_if<IntList>(context.method.find_argument(context.call, parameter));
  const auto* item =
      list && index < list->items.size() ? context.method.get_if<std::int64_t>(list->items[index]) : nullptr;
  return item ? static_cast<double>(*item) : 1;
}

/// Counts one FLOP for each element of the window, for each output element.
double count_window_flops(const ops::CostContext& context) {
  return context.written_element_count * get_list_item(context, "kernel", 0) * get_list_item(context, "kernel", 1);
}

/// Counts one FLOP for each element of the window in every input channel, for each output element.
double count_channel_sum_flops(const ops::CostContext& context) {
  return count_window_flops(context) * get_list_item(context, "input_shape", 2);
}

double count_depthwise_flops(const ops::CostContext& context) { return 2 * count_window_flops(context); }

double count_contraction_flops(const ops::CostContext& context) { return 2 * count_channel_sum_flops(context); }

// An operand that several NPU operations wrote is a list of their results, so `input_shape` and `other_shape` state the
// [height, width, channels] that are read. `weight` and `scales` are in the weight region even if the operation reads
// their copy, `weight_buffer`. `kernel` is the window's [height, width]. `padding` is [top, left, bottom, right].
// `zero_points` has an item for each of `input`, `other` and `out` that is a feature map.
constexpr std::string_view kConvolutionParameters =
    "input weight scales weight_buffer accumulator table input_shape kernel stride dilation padding upscaling "
    "activation clamp zero_points input_address weight_address scales_address out_address out=";
constexpr std::string_view kPoolParameters =
    "input scales weight_buffer accumulator table input_shape kernel stride padding upscaling activation clamp "
    "zero_points input_address scales_address out_address out=";
constexpr std::string_view kUnaryParameters =
    "input table input_shape activation clamp zero_points input_address out_address out=";
constexpr std::string_view kBinaryParameters =
    "input other table input_shape other_shape activation clamp zero_points input_address other_address out_address "
    "out=";

}  // namespace

void add_operators(ops::OperatorTable& table) {
  constexpr auto kLibrary = ops::KernelLibrary::None;
  table.add_group(OperatorKind::Convolution, kLibrary, {ops::Trait::ChannelsLast},
                  {{"ethos_u::conv2d", kConvolutionParameters, {count_contraction_flops}},
                   {"ethos_u::depthwise_conv2d", kConvolutionParameters, {count_depthwise_flops}}});
  table.add_group(OperatorKind::MatMul, kLibrary, {count_contraction_flops},
                  {{"ethos_u::matmul",
                    "input other accumulator table input_shape other_shape kernel stride padding activation clamp "
                    "zero_points input_address other_address out_address out="}});
  table.add_group(OperatorKind::Pooling, kLibrary, {ops::Trait::ChannelsLast, count_window_flops},
                  {{"ethos_u::max_pool", kPoolParameters},
                   {"ethos_u::min_pool", kPoolParameters},
                   {"ethos_u::average_pool", kPoolParameters},
                   {"ethos_u::sum_pool", kPoolParameters},
                   {"ethos_u::null_pool", kPoolParameters},
                   {"ethos_u::resize_bilinear", kUnaryParameters},
                   {"ethos_u::resize_nearest", kUnaryParameters},
                   {"ethos_u::resize_replicate", kUnaryParameters}});
  table.add_group(OperatorKind::Reduction, kLibrary, {count_window_flops},
                  {{"ethos_u::argmax_x", kPoolParameters},
                   {"ethos_u::argmax_y", kPoolParameters},
                   {"ethos_u::reduce_sum", kPoolParameters, {count_channel_sum_flops}}});
  table.add_group(OperatorKind::Elementwise, kLibrary, {},
                  {{"ethos_u::abs", kUnaryParameters},        {"ethos_u::clz", kUnaryParameters},
                   {"ethos_u::leaky_relu", kUnaryParameters}, {"ethos_u::not", kUnaryParameters},
                   {"ethos_u::add", kBinaryParameters},       {"ethos_u::sub", kBinaryParameters},
                   {"ethos_u::mul", kBinaryParameters},       {"ethos_u::div", kBinaryParameters},
                   {"ethos_u::min", kBinaryParameters},       {"ethos_u::max", kBinaryParameters},
                   {"ethos_u::shl", kBinaryParameters},       {"ethos_u::shr", kBinaryParameters},
                   {"ethos_u::lsr", kBinaryParameters},       {"ethos_u::cmp_eq", kBinaryParameters},
                   {"ethos_u::cmp_ne", kBinaryParameters},    {"ethos_u::cmp_ge", kBinaryParameters},
                   {"ethos_u::cmp_gt", kBinaryParameters},    {"ethos_u::and", kBinaryParameters},
                   {"ethos_u::and_not", kBinaryParameters},   {"ethos_u::or", kBinaryParameters},
                   {"ethos_u::xor", kBinaryParameters}});
  table.add_group(OperatorKind::Layout, kLibrary, {},
                  {{"ethos_u::dma", "input input_shape input_address out_address out="}});
  table.add_group(
      OperatorKind::Gather, kLibrary, {},
      {{"ethos_u::dma_gather", "input indices input_shape input_address indices_address out_address out="}});
  table.add_group(
      OperatorKind::Update, kLibrary, {},
      {{"ethos_u::dma_scatter", "self input indices input_shape input_address indices_address out_address out="}});
}

}  // namespace ptescope::backends::ethos_u
