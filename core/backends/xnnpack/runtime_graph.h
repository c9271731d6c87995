#pragma once

#include <vector>

#include "core/backends/xnnpack/node_types.h"

namespace ptescope::backends::xnnpack {

/// A tensor of a `RuntimeGraph`.
struct RuntimeTensor {
  const Tensor* tensor = nullptr;  ///< Null if the payload's value is not a tensor.
  ValueId constant = kNoValue;     ///< For a constant, the payload's value that holds its data.
  bool is_external = false;        ///< Whether it is an input or an output of the graph.
  int producer_index = -1;         ///< Index into `RuntimeGraph::nodes`, or -1 if no node writes it.
  int last_consumer_index = -1;    ///< Index into `RuntimeGraph::nodes`, or -1 if no node reads it.
  int consumer_count = 0;          ///< The number of nodes that read it, plus 1 if it is an output of the graph.

  bool is_in_workspace() const { return !is_external && constant == kNoValue; }
};

/// An operator that XNNPACK creates and runs.
struct RuntimeNode {
  xnn::XNodeUnion type = xnn::XNodeUnion::NONE;  ///< NONE for a node that the payload reader does not know.
  OperatorKind kind = OperatorKind::Other;
  int instruction_index = 0;  ///< The payload's node from which it derives.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  /// Whether the node quantizes the rows of its first input itself, having absorbed a dynamic quantization node.
  bool quantizes_input = false;
};

/// A payload's graph after the rewrites that XNNPACK applies when it creates a runtime (`xnn_subgraph_optimize`), as
/// far as they change which tensors exist or how long they live.
struct RuntimeGraph {
  IdVector<ValueId, RuntimeTensor> tensors;  ///< The payload's values, followed by the tensors that XNNPACK adds.
  std::vector<RuntimeNode> nodes;            ///< In execution order. Each has an input and an output.
};

/// The result points into `graph`, which must be the graph of an XNNPACK payload. Takes linear time.
RuntimeGraph build_runtime_graph(const Method& graph);

/// Returns the items of the IntList argument `parameter` of `call`, or an empty list if `call` has no such argument.
Shape get_int_list_argument(const Method& graph, const KernelCall& call, std::string_view parameter);

}  // namespace ptescope::backends::xnnpack
