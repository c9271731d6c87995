#include "core/backends/espnn/operators.h"

#include "core/ops/cost_rules.h"

namespace ptescope::backends::espnn {

// Images have ATen's sizes, [N, C, H, W], although they are stored channels-last. `min` and `max` clamp the quantized
// result. `kernel_size`, `stride`, `padding` and `dilation` are [height, width].
void add_operators(ops::OperatorTable& table) {
  using namespace ops;
  // clang-format off
  table.add_group(OperatorKind::Convolution, KernelLibrary::None, {count_convolution_flops}, {
    {"espnn::conv2d", "input weight bias stride padding dilation groups min max out="},
    {"espnn::depthwise_conv2d", "input weight bias stride padding dilation groups min max out="},
    {"espnn::transpose_conv2d", "input weight bias stride padding dilation groups min max out=", {Trait::TransposedConvolution}},
  });
  table.add_group(OperatorKind::MatMul, KernelLibrary::None, {count_matmul_flops}, {
    {"espnn::linear", "input weight bias min max out="},
  });
  table.add_group(OperatorKind::Elementwise, KernelLibrary::None, {}, {
    {"espnn::add", "self other min max out=", {Trait::Addition}},
    {"espnn::lut", "self out="},
    {"espnn::mul", "self other min max out="},
    {"espnn::relu6", "self min max out="},
  });
  table.add_group(OperatorKind::Pooling, KernelLibrary::None, {}, {
    {"espnn::avg_pool2d", "self kernel_size stride padding out="},
    {"espnn::global_avg_pool2d", "self out="},
    {"espnn::max_pool2d", "self kernel_size stride padding out="},
    {"espnn::upsample", "self out="},
  });
  table.add_group(OperatorKind::Softmax, KernelLibrary::None, {}, {
    {"espnn::softmax", "self out="},
  });
  table.add_group(OperatorKind::Layout, KernelLibrary::None, {}, {
    {"espnn::concat", "tensors out="},
    {"espnn::copy", "tensors out="},
    {"espnn::flatten", "self out=", {CopyKind::Reshape}},
    {"espnn::update_state", "self out=", {CopyKind::Identity}},
  });
  // clang-format on
}

}  // namespace ptescope::backends::espnn
