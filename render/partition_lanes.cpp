#include "render/partition_lanes.h"

#include "render/fonts.h"
#include "render/timeline.h"

namespace ptescope::render {

Scene build_partition_lanes(std::shared_ptr<const analysis::Analysis> analysis, int method_index,
                            const partition::MethodPartitioning& partitioning, const std::string& backend) {
  Scene scene;
  scene.analysis = std::move(analysis);
  const ProgramLocation location{method_index};
  const analysis::MethodAnalysis& graph = scene.analysis->methods[method_index];
  add_outline_row(scene, location);
  for (int instruction_index = 0; instruction_index < std::ssize(partitioning.partition_indices); ++instruction_index) {
    // A negative value is `kOnCpu` or `kFolded`. Constant-folded instructions, and delegate calls that stay as
    // they are, are drawn in the backend lane.
    const int partition_index = partitioning.partition_indices[instruction_index];
    const bool is_folded = partition_index == partition::MethodPartitioning::kFolded;
    const bool is_kept_call = partition_index < 0 && graph.method->instructions[instruction_index].get_delegate_call();
    // The CPU lane spans y from 0 to 1 and the backend lane from 1 to 2, each with a margin of 0.08.
    const SceneItem item{
        .bounds = {static_cast<double>(instruction_index),
                   partition_index >= 0 || is_folded || is_kept_call ? 1.08 : 0.08, 1, 0.84},
        .fill = partition_index >= 0 ? ThemeColor(get_backend_color(backend), partition_index % 2 ? 0.28F : 0.5F)
                                     : ThemeColor(ColorRole::Gray, is_folded      ? 0.15F
                                                                   : is_kept_call ? 0.3F
                                                                                  : 0.45F),
        .title = to_display_text(get_instruction_name(*graph.method, graph.method->instructions[instruction_index])),
        .tag_index = scene.add_tag({location.with_instruction(instruction_index),
                                    format_instruction_label(graph, instruction_index) + '\n' +
                                        to_display_text(partitioning.describe_assignment(instruction_index))})};
    scene.add_legend_entry(partition_index >= 0 ? (partition_index % 2 ? "odd partition" : "even partition")
                           : is_folded          ? "constant-folded"
                           : is_kept_call       ? "unchanged delegate call"
                                                : "undelegated",
                           item);
    scene.body.add_item(item);
  }
  scene.bounds = {0, 0, std::max<double>(1, partitioning.partition_indices.size()), 2};
  scene.x_axis = make_instruction_axis();
  scene.y_axis = make_lane_axis({"CPU", to_display_text(backend)});
  scene.finalize();
  return scene;
}

}  // namespace ptescope::render
