#pragma once

#include <cstdint>
#include <string_view>

#include <schema/xnnpack_generated.h>

#include "core/program/program.h"

namespace ptescope::backends::xnnpack {

/// The magic of the header that precedes the flatbuffer of a payload.
inline constexpr std::string_view kHeaderMagic = "XH00";
/// XNN_INVALID_VALUE_ID: the id of an absent optional operand, and the external id of an internal tensor.
inline constexpr std::uint32_t kInvalidValueId = 0xFFFFFFFF;
/// The flags of a tensor: XNN_VALUE_FLAG_EXTERNAL_INPUT and XNN_VALUE_FLAG_EXTERNAL_OUTPUT.
inline constexpr std::uint32_t kExternalInputFlag = 1, kExternalOutputFlag = 2;
/// The flags of a node: XNN_FLAG_TRANSPOSE_WEIGHTS (also named XNN_FLAG_TRANSPOSE_B), XNN_FLAG_ALIGN_CORNERS and
/// XNN_FLAG_KEEP_DIMS.
inline constexpr std::uint32_t kTransposeFlag = 1, kAlignCornersFlag = 8, kKeepDimsFlag = 0x40;

/// A serialized XNNPACK node type and its operator.
struct NodeType {
  xnn::XNodeUnion type;
  std::string_view operator_name;
  bool fuses_clamp = false;     ///< Whether ptescope may fuse a clamp into the `output_min_max` of such a node.
  std::size_t list_length = 0;  ///< The number of items in the argument `tensors`, if there is one.
};

/// `type` must be in the schema, and not NONE.
const NodeType& get_node_type(xnn::XNodeUnion type);
/// Throws TransformRejected if no node type represents `call`, which is a call in `graph`.
const NodeType& get_node_type(const Method& graph, const KernelCall& call);

}  // namespace ptescope::backends::xnnpack
