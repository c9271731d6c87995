#pragma once

#include "core/backends/xnnpack/lowering.h"

/// A narrow element type is float16 or quantized int8. `lower_partition` computes everything in float32, and surrounds
/// the nodes with conversions from and to the narrow types. Narrowing replaces such a node and its conversions by one
/// node that has narrow operands.
namespace ptescope::backends::xnnpack {

/// Returns whether the node only rearranges the elements of one operand.
bool is_unary_layout_node(const Method& graph, const KernelCall& call);
/// Returns whether each element of the node's result is an element of an operand, unless a fused clamp changes it.
bool is_selecting_node(const Method& graph, const KernelCall& call);

/// Returns `lowered.graph` with every node narrowed for which XNNPACK has a kernel. The bias of an int8 node is rounded
/// to int32. Nodes that become unused may remain.
Method narrow_graph(const XnnpackGraph& lowered);

/// Converts each constant weight and bias of the narrowed `graph` to a type that XNNPACK accepts with the node's input.
/// No real value changes.
void convert_weights(Method& graph);

}  // namespace ptescope::backends::xnnpack
