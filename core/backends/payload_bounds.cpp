#include "core/backends/payload_bounds.h"

#include <algorithm>
#include <set>

#include "core/analysis/shape_inference.h"
#include "core/format/flatbuffer_reader.h"

namespace ptescope::backends {
namespace {

bool is_unbounded(const Method& graph, ValueId id) {
  const Tensor* tensor = graph.get_tensor(id);
  return tensor && tensor->dynamism == ShapeDynamism::Unbounded;
}

/// Returns a copy of `graph` in which each unbounded tensor has an upper bound on its sizes. Returns nullopt if shape
/// inference gives no bound for one of those tensors, or if one has data or a placement.
/// `caller_shapes` has the upper bounds of `arguments` as their fixed shapes.
std::optional<Method> apply_bounds(const Method& graph, const ops::SymbolicShapes& caller_shapes,
                                   std::span<const ValueId> arguments) try {
  const ops::SymbolicShapes shapes = analysis::infer_payload_shapes(graph, caller_shapes, arguments, /*call_hash=*/1);
  Method bounded_graph = graph;
  for (const ValueId id : graph.values.get_ids()) {
    if (!is_unbounded(graph, id)) continue;
    auto& tensor = std::get<Tensor>(bounded_graph.values[id]);
    const auto sizes = shapes.has_inferred_shape(id) ? ops::get_fixed_sizes(shapes.get_shape(id)) : std::nullopt;
    if (!sizes || sizes->size() != tensor.sizes.size() || tensor.has_data() || tensor.placement) return std::nullopt;
    tensor.sizes = format::make_validated_tensor(tensor.dtype, *sizes).sizes;
    tensor.dynamism = ShapeDynamism::Bounded;
  }
  return bounded_graph;
} catch (const Error&) {
  return std::nullopt;  // A shape rule rejects the upper bounds of `arguments`.
}

}  // namespace

void propagate_argument_bounds(Method& caller, format::ReadLimit& read_limit) {
  std::optional<ops::SymbolicShapes> caller_shapes;
  std::set<DelegateId> visited_delegates;
  for (const Instruction& instruction : caller.instructions) {
    const DelegateCall* call = instruction.get_delegate_call();
    if (!call || !visited_delegates.insert(call->delegate).second) continue;
    std::shared_ptr<const Method>& graph = caller.delegates[call->delegate].graph;
    if (!graph || !graph->graph_traits.is_backend_graph ||
        graph->inputs.size() + graph->outputs.size() != call->args.size() ||
        std::ranges::none_of(graph->inputs, [&](ValueId id) { return is_unbounded(*graph, id); }))
      continue;
    // `apply_bounds` copies the graph. Many delegates may share one payload, so each copy counts against `read_limit`.
    read_limit.consume_bytes(sizeof(ValueId) * (graph->values.size() + graph->instructions.size()));
    if (!caller_shapes) caller_shapes.emplace(caller, std::make_shared<ops::SymbolTable>());
    for (const ValueId argument : call->args) {
      const Tensor* tensor = caller.get_tensor(argument);
      if (!tensor || is_unbounded(caller, argument)) continue;
      ops::SymbolicDims bounds;
      for (const std::int64_t size : tensor->sizes) bounds.push_back({size});
      caller_shapes->set_shape(argument, std::move(bounds));
    }
    if (std::optional<Method> bounded_graph = apply_bounds(*graph, *caller_shapes, call->args))
      graph = std::make_shared<const Method>(*std::move(bounded_graph));
  }
}

}  // namespace ptescope::backends
