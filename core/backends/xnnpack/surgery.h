#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "core/program/program.h"

/// Builds XNNPACK graphs from the nodes of others. A node is an instruction of a graph. The source graphs must have no
/// round-trip loss (see round_trip.h).
namespace ptescope::backends::xnnpack {

/// Maps values of a source graph to values of the graph that is being composed.
using ValueMap = std::map<ValueId, ValueId>;

/// Composes a graph from new and copied nodes, which must be added in execution order.
class GraphComposer {
 public:
  ValueId add_input(const Tensor& tensor);
  /// Returns the existing value if `tensor` is a copy of a constant that was added before.
  ValueId add_tensor(Tensor tensor);
  ValueId add_value(Value value) { return graph_.values.add(std::move(value)); }
  ValueId add_integers(const Shape& integers);
  /// `args` has one value per parameter of the operator `full_name`, including the outputs.
  void add_node(std::string_view full_name, std::vector<ValueId> args);

  /// Adds a call of `delegate`, which `flatten_graph` later replaces with its nodes, and returns the call's outputs.
  /// An argument that the callee does not use is kNoValue, in `inputs` and in the result. Throws TransformRejected if
  /// an input does not have the rank and the element type that the callee declares.
  std::vector<ValueId> add_call(const Delegate& delegate, std::span<const ValueId> inputs);

  /// Copies node `node_index` of `source`. Each argument or list item that is in `value_map` is replaced by its entry.
  /// Any other is copied, and added to `value_map` if it is a tensor.
  void copy_node(const Method& source, int node_index, ValueMap& value_map);
  /// Copies the nodes of `source`, with `inputs` in place of its inputs, and returns its outputs. The nodes of a
  /// delegate call replace that call. An output that is not a tensor is returned as kNoValue.
  std::vector<ValueId> copy_graph(const Method& source, std::span<const ValueId> inputs);

  /// Appends `value` to the outputs. If it is an input, a constant or already an output, appends a copy of it.
  void add_output(ValueId value);

  Method& get_graph() { return graph_; }
  Method finish() &&;

 private:
  ValueId copy_value(const Method& source, ValueId id, ValueMap& value_map);

  Method graph_;
  /// Keyed by the addresses of the data, the key and the quantization, and by the dtype and the sizes.
  std::map<std::tuple<const void*, const void*, const void*, DType, Shape>, ValueId> constants_;
};

/// Returns why `value` of `graph` cannot be an argument of a delegate call, or nullopt if it can.
std::optional<std::string> find_uncuttable_reason(const Method& graph, ValueId value);

/// Returns an equivalent graph without delegate calls, internal copies, pairs of inverse transposes and unused nodes.
/// The inputs and outputs of `graph` must be tensors.
/// Throws TransformRejected if the outputs of the result and of `graph` have different terms (see `GraphTerms`).
Method flatten_graph(const Method& graph);

}  // namespace ptescope::backends::xnnpack
