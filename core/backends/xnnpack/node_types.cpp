#include "core/backends/xnnpack/node_types.h"

#include <algorithm>
#include <array>

#include "core/support/error.h"

namespace ptescope::backends::xnnpack {
namespace {

constexpr bool kFusesClamp = true;

constexpr auto kNodeTypes = std::to_array<NodeType>({
    {xnn::XNodeUnion::XNNAdd, "xnnpack::add", kFusesClamp},
    {xnn::XNodeUnion::XNNFullyConnected, "xnnpack::fully_connected", kFusesClamp},
    {xnn::XNodeUnion::XNNSoftmax, "xnnpack::softmax"},
    {xnn::XNodeUnion::XNNSigmoid, "xnnpack::sigmoid"},
    {xnn::XNodeUnion::XNNStaticTranspose, "xnnpack::transpose"},
    {xnn::XNodeUnion::XNNClamp, "xnnpack::clamp"},
    {xnn::XNodeUnion::XNNConv2d, "xnnpack::conv2d", kFusesClamp},
    {xnn::XNodeUnion::XNNDiv, "xnnpack::div", kFusesClamp},
    {xnn::XNodeUnion::XNNStaticResizeBilinear2D, "xnnpack::resize_bilinear2d"},
    {xnn::XNodeUnion::XNNStaticConstantPad, "xnnpack::pad"},
    {xnn::XNodeUnion::XNNAvgPooling2d, "xnnpack::avg_pool2d", kFusesClamp},
    {xnn::XNodeUnion::XNNMinimum, "xnnpack::minimum"},
    {xnn::XNodeUnion::XNNDepthwiseConv2d, "xnnpack::depthwise_conv2d"},
    {xnn::XNodeUnion::XNNMaxPooling2d, "xnnpack::max_pool2d", kFusesClamp},
    {xnn::XNodeUnion::XNNMultiply, "xnnpack::mul", kFusesClamp},
    {xnn::XNodeUnion::XNNSubtract, "xnnpack::sub", kFusesClamp},
    {xnn::XNodeUnion::XNNFloor, "xnnpack::floor"},
    {xnn::XNodeUnion::XNNConvert, "xnnpack::convert"},
    {xnn::XNodeUnion::XNNGlobalAvgPooling2d, "xnnpack::global_avg_pool2d"},
    {xnn::XNodeUnion::XNNStaticReshape, "xnnpack::reshape"},
    {xnn::XNodeUnion::XNNArgMaxPooling2d, "xnnpack::argmax_pool2d"},
    {xnn::XNodeUnion::XNNSquareRoot, "xnnpack::sqrt"},
    {xnn::XNodeUnion::XNNCeiling, "xnnpack::ceil"},
    {xnn::XNodeUnion::XNNHardswish, "xnnpack::hardswish"},
    {xnn::XNodeUnion::XNNLeakyReLU, "xnnpack::leaky_relu"},
    {xnn::XNodeUnion::XNNMaximum, "xnnpack::maximum"},
    {xnn::XNodeUnion::XNNNegate, "xnnpack::neg"},
    {xnn::XNodeUnion::XNNSquare, "xnnpack::square"},
    {xnn::XNodeUnion::XNNELU, "xnnpack::elu"},
    {xnn::XNodeUnion::XNNAbs, "xnnpack::abs"},
    {xnn::XNodeUnion::XNNPReLU, "xnnpack::prelu"},
    {.type = xnn::XNodeUnion::XNNConcatenate2, .operator_name = "xnnpack::cat", .list_length = 2},
    {.type = xnn::XNodeUnion::XNNConcatenate3, .operator_name = "xnnpack::cat", .list_length = 3},
    {.type = xnn::XNodeUnion::XNNConcatenate4, .operator_name = "xnnpack::cat", .list_length = 4},
    {xnn::XNodeUnion::XNNStaticSlice, "xnnpack::slice"},
    {xnn::XNodeUnion::XNNScaledDotProductAttention, "xnnpack::sdpa"},
    {xnn::XNodeUnion::XNNBatchMatrixMultiply, "xnnpack::batch_matmul"},
    {.type = xnn::XNodeUnion::XNNConcatenate5, .operator_name = "xnnpack::cat", .list_length = 5},
    {xnn::XNodeUnion::XNNConvTranspose2d, "xnnpack::conv_transpose2d", kFusesClamp},
    {xnn::XNodeUnion::XNNReciprocalSquareRoot, "xnnpack::rsqrt"},
    {xnn::XNodeUnion::XNNLog, "xnnpack::log"},
    {xnn::XNodeUnion::XNNGelu, "xnnpack::gelu"},
    {xnn::XNodeUnion::XNNTanh, "xnnpack::tanh"},
    {xnn::XNodeUnion::XNNExp, "xnnpack::exp"},
    {xnn::XNodeUnion::XNNSin, "xnnpack::sin"},
    {xnn::XNodeUnion::XNNCopy, "xnnpack::copy"},
    {xnn::XNodeUnion::XNNCos, "xnnpack::cos"},
    {xnn::XNodeUnion::XNNApproxGelu, "xnnpack::approx_gelu"},
    {xnn::XNodeUnion::XNNDepthToSpace2d, "xnnpack::depth_to_space"},
    {xnn::XNodeUnion::XNNStaticMean, "xnnpack::mean"},
    {xnn::XNodeUnion::XNNStaticMax, "xnnpack::amax"},
});
static_assert(kNodeTypes.size() == static_cast<std::size_t>(xnn::XNodeUnion::MAX),
              "kNodeTypes must list every member of XNodeUnion");

}  // namespace

const NodeType& get_node_type(xnn::XNodeUnion type) { return *std::ranges::find(kNodeTypes, type, &NodeType::type); }

const NodeType& get_node_type(const Method& graph, const KernelCall& call) {
  const std::string& name = graph.operators[call.op].name;
  const auto* list = call.args.empty() ? nullptr : graph.get_if<TensorList>(call.args.front());
  const auto it = std::ranges::find_if(kNodeTypes, [&](const NodeType& node_type) {
    return node_type.operator_name == name && node_type.list_length == (list ? list->items.size() : 0);
  });
  if (it == kNodeTypes.end() || !graph.operators[call.op].spec)
    throw_rejected("no XNNPACK node type represents {}", graph.operators[call.op].get_full_name());
  return *it;
}

}  // namespace ptescope::backends::xnnpack
