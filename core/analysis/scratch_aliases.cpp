#include "core/analysis/scratch_aliases.h"

#include "core/analysis/address_map.h"

namespace ptescope::analysis {
namespace {

/// Whether the payload may access the argument `argument_index` of a call at byte `offset` of its scratch buffer.
bool may_access_argument_at(const Delegate& delegate, std::size_t argument_index, std::uint64_t offset) {
  // If the payload could not be parsed (`opaque_reason` is set), its offsets are unknown, so assume that it may.
  if (!delegate.graph) return !delegate.opaque_reason.empty();
  const Method& graph = *delegate.graph;
  if (!graph.graph_traits.has_vendor_placements || argument_index >= graph.inputs.size() + graph.outputs.size())
    return false;
  const Tensor* parameter =
      graph.get_tensor(argument_index < graph.inputs.size() ? graph.inputs[argument_index]
                                                            : graph.outputs[argument_index - graph.inputs.size()]);
  // In a graph with vendor placements, arena 1 stands for the call's scratch buffer.
  return parameter && parameter->placement == Placement{/*arena=*/1, offset};
}

}  // namespace

std::vector<StorageId> find_scratch_aliases(const Method& method, const Dataflow& dataflow, int call_index,
                                            StorageId scratch_id) {
  const DelegateCall* call = method.instructions[call_index].get_delegate_call();
  if (!call || call->scratch.size() != 1 || dataflow.storages[scratch_id].kind != StorageKind::Scratch) return {};
  const ByteRange scratch_range = get_range(dataflow.storages[scratch_id]);
  std::vector<StorageId> aliases;
  for (std::size_t argument_index = 0; argument_index < call->args.size(); ++argument_index) {
    const auto id = dataflow.get_storage(call->args[argument_index]);
    const ByteRange range = id ? get_range(dataflow.storages[*id]) : ByteRange{};
    if (range.bytes > 0 && scratch_range.contains(range) &&
        may_access_argument_at(method.delegates[call->delegate], argument_index,
                               range.start.offset - scratch_range.start.offset))
      aliases.push_back(*id);
  }
  return aliases;
}

}  // namespace ptescope::analysis
