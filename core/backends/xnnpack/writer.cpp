#include "core/backends/xnnpack/writer.h"

#include "core/backends/xnnpack/dynamic_quantization.h"
#include "core/backends/xnnpack/graph_terms.h"
#include "core/backends/xnnpack/lowering.h"
#include "core/backends/xnnpack/narrowing.h"
#include "core/backends/xnnpack/reader.h"
#include "core/backends/xnnpack/serializer.h"
#include "core/backends/xnnpack/surgery.h"
#include "core/backends/xnnpack/verify/verify.h"
#include "core/support/error.h"

namespace ptescope::backends::xnnpack {
namespace {

partition::WrittenPayload write_payload(const partition::PayloadRequest& request) {
  XnnpackGraph lowered = lower_partition(request.context, request.partition);
  Method narrowed = narrow_graph(lowered);
  if (!verify::have_equal_real_terms(lowered.graph, narrowed)) {
    throw_rejected(
        "cannot partition {}: the quantized or float16 nodes of the partition starting at #{} differ from its "
        "operators",
        request.context.method.name, request.partition.instructions.front());
  }
  convert_weights(narrowed);
  Method flat_graph = flatten_graph(narrowed);
  Blob bytes = serialize_graph(flat_graph, request.named_data);
  return {std::move(bytes),
          [&context = request.context, &partition = request.partition, lowered = std::move(lowered),
           flat_graph = std::move(flat_graph)](const Method& graph) -> std::optional<std::string> {
            if (!have_equal_terms(flat_graph, graph)) return "the payload differs from the graph that was serialized";
            return verify::find_difference(context, partition, lowered.graph, lowered.is_channels_last);
          }};
}

}  // namespace

constexpr partition::PayloadWriter kWriter{
    .format_name = "xnnpack",
    .backend_id = kBackendId,
    .supports_scalar_inputs = false,
    .supports_state = false,
    .mishandles_empty_inputs = true,
    .merges_calls = true,
    .stores_quantized_weights = true,
    .find_unsupported_reason = find_unsupported_reason,
    .write_payload = write_payload,
    .list_inseparable_instructions = find_dynamic_quantization,
};

}  // namespace ptescope::backends::xnnpack
