#include "core/backends/backend.h"

#include "core/backends/openvino/container.h"
#include "core/backends/openvino/graph_importer.h"
#include "core/backends/openvino/operators.h"
#include "core/backends/payload_fields.h"

namespace ptescope::backends::openvino {
namespace {

format::PayloadContents read_payload(const format::PayloadSource& source) {
  const std::string device = get_compile_spec_text(source, "device");
  PayloadSummary summary{.target = device.empty() ? "CPU" : device};
  // Only the CPU plugin exports a graph. The others export compiled code.
  if (!summary.target.starts_with("CPU")) return {.summary = std::move(summary)};
  CpuExport exported = read_cpu_export(source.bytes, source.read_limit);
  summary.properties = std::move(exported.properties);
  Method graph = import_graph(std::move(exported.xml), exported.constants);
  graph.graph_traits.uses_memory_order = exported.uses_memory_order;
  return {.graph = std::move(graph), .summary = std::move(summary)};
}

}  // namespace

extern const Backend kBackend{.id = "OpenvinoBackend", .add_operators = add_operators, .read_payload = read_payload};

}  // namespace ptescope::backends::openvino
