#include "render/lanes.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "render/fonts.h"
#include "render/timeline.h"

namespace ptescope::render {
namespace {

constexpr double kLaneMargin = 0.08;  // The margin above and below a lane's contents, as a fraction of the lane height.

/// Returns a rectangle at the bottom of lane `lane_index` that fills `height_fraction` of the height between the lane's
/// margins. Each lane is one scene unit high.
QRectF get_lane_rect(double x, double width, std::size_t lane_index, double height_fraction = 1) {
  const double height = (1 - 2 * kLaneMargin) * height_fraction;
  return {x, lane_index + 1 - kLaneMargin - height, width, height};
}

void finalize_lane_scene(Scene& scene, std::vector<QString> lane_names, double axis_length, ChartAxis x_axis) {
  scene.bounds = {0, 0, std::max(axis_length, 1.0), static_cast<double>(std::max<std::size_t>(lane_names.size(), 1))};
  scene.x_axis = std::move(x_axis);
  scene.y_axis = make_lane_axis(std::move(lane_names));
  scene.finalize();
}

/// Returns the width of a bar, as a fraction of the width of one instruction. The result is 0.8, or less in a method
/// with few instructions, so that a bar takes at most 1/30 of the chart's width.
double get_bar_width(const analysis::MethodAnalysis& graph) { return std::min(0.8, graph.costs.size() / 30.0); }

/// Adds a header row with a pair of bars per delegate call: its input bytes and its output bytes. Adds nothing if no
/// bytes are transferred.
void add_transfer_row(Scene& scene, const ProgramLocation& location) {
  constexpr double kHeight = 28;
  // The bars have text captions only in a method with at most this many instructions.
  constexpr std::size_t kMaxCaptionedInstructions = 4;
  const analysis::MethodAnalysis& graph = get_graph_at(*scene.analysis, location);
  double max_bytes = 0;
  for (const analysis::DelegateBoundary& call : graph.delegate_boundaries)
    max_bytes = std::max<double>(max_bytes, call.input_bytes + call.output_bytes);
  if (max_bytes == 0) return;
  const double baseline = scene.add_header_row("bytes transferred", kHeight) + kHeight;
  const double bar_width = get_bar_width(graph) / 2;
  for (const analysis::DelegateBoundary& call : graph.delegate_boundaries) {
    const double input_height = kHeight * call.input_bytes / max_bytes;
    const double output_height = kHeight * call.output_bytes / max_bytes;
    const int transfer_tag_index = scene.add_tag(
        {location.with_instruction(call.instruction_index), format_instruction_label(graph, call.instruction_index) +
                                                                '\n' + format_bytes_label(call.input_bytes) + " in, " +
                                                                format_bytes_label(call.output_bytes) + " out"});
    const double center_x = call.instruction_index + 0.5;
    scene.header.add_item({.bounds = {center_x - bar_width, baseline - input_height, bar_width, input_height},
                           .fill = {kInputColor, 0.8F},
                           .tag_index = transfer_tag_index});
    scene.header.add_item({.bounds = {center_x, baseline - output_height, bar_width, output_height},
                           .fill = {kOutputColor, 0.8F},
                           .tag_index = transfer_tag_index});
    if (graph.costs.size() > kMaxCaptionedInstructions) continue;
    const QRectF caption_rect(center_x + 1.5 * bar_width, baseline - 14, 0.5 - 1.5 * bar_width, 14);
    scene.header.add_item({.bounds = caption_rect.translated(-0.5 - 1.5 * bar_width, 0),
                           .title = format_bytes_label(call.input_bytes) + " in",
                           .align = Qt::AlignRight});
    scene.header.add_item(
        {.bounds = caption_rect, .title = format_bytes_label(call.output_bytes) + " out", .align = Qt::AlignLeft});
  }
  scene.legend.push_back({"call inputs (left)", {.fill = {kInputColor, 0.8F}}});
  scene.legend.push_back({"call outputs (right)", {.fill = {kOutputColor, 0.8F}}});
}

}  // namespace

Scene build_delegate_lanes(std::shared_ptr<const analysis::Analysis> analysis, int method_index) {
  Scene scene;
  scene.analysis = std::move(analysis);
  const ProgramLocation location{method_index};
  const analysis::MethodAnalysis& graph = scene.analysis->methods[method_index];
  const int instruction_count = static_cast<int>(graph.costs.size());
  const double max_flop_count =
      instruction_count == 0 ? 0 : std::ranges::max(graph.costs, {}, &analysis::InstructionCost::flop_count).flop_count;
  scene.legend.push_back({"runs on this backend", {.fill = {ColorRole::Gray, 0.2F}}});
  if (max_flop_count > 0) scene.legend.push_back({"FLOPs (square-root scale)", {.fill = {ColorRole::Gray, 0.9F}}});
  add_outline_row(scene, location);
  add_transfer_row(scene, location);

  // In a short method each instruction has a labeled box. Otherwise consecutive CPU instructions share one box.
  const bool has_few_instructions = instruction_count <= 40;
  const double gap = has_few_instructions ? 0.02 : 0;
  const auto get_delegate_at = [&](int instruction_index) {
    const DelegateCall* call = graph.method->instructions[instruction_index].get_delegate_call();
    return call ? &graph.method->delegates[call->delegate] : nullptr;
  };
  std::vector<QString> lane_names{"CPU"};
  std::vector<SceneItem> bars;
  for (int first_index = 0, end_index = 1; first_index < instruction_count; first_index = end_index++) {
    const Delegate* delegate = get_delegate_at(first_index);
    while (!has_few_instructions && !delegate && end_index < instruction_count && !get_delegate_at(end_index))
      ++end_index;
    const std::size_t lane_index =
        delegate ? std::find(lane_names.begin() + 1, lane_names.end(), to_display_text(delegate->backend)) -
                       lane_names.begin()
                 : 0;
    if (lane_index == lane_names.size()) lane_names.push_back(to_display_text(delegate->backend));
    const ColorRole color_role = delegate ? get_backend_color(delegate->backend) : ColorRole::Gray;
    SceneItem range_item{.bounds = get_lane_rect(first_index + gap, end_index - first_index - 2 * gap, lane_index),
                         .fill = {color_role, delegate ? 0.3F : 0.2F},
                         .align = Qt::AlignHCenter | Qt::AlignTop};
    if (end_index == first_index + 1) {
      range_item.title = format_instruction_label(graph, first_index);
      range_item.tag_index = scene.add_tag({location.with_instruction(first_index)});
    }
    if (delegate && !delegate->graph) {
      range_item.stroke = color_role;
      range_item.hatch = Qt::FDiagPattern;
      scene.add_legend_entry("opaque: FLOP count unknown", range_item);
    }
    scene.body.add_item(std::move(range_item));
    for (int instruction_index = first_index; instruction_index < end_index; ++instruction_index) {
      if (graph.costs[instruction_index].flop_count <= 0) continue;
      const double height_fraction = 0.6 * std::sqrt(graph.costs[instruction_index].flop_count / max_flop_count);
      bars.push_back({.bounds = get_lane_rect(instruction_index + (1 - get_bar_width(graph)) / 2, get_bar_width(graph),
                                              lane_index, height_fraction),
                      .fill = {color_role, 0.95F},
                      .tag_index = scene.add_tag({location.with_instruction(instruction_index)})});
    }
  }
  for (SceneItem& bar : bars) scene.body.add_item(std::move(bar));
  finalize_lane_scene(scene, std::move(lane_names), instruction_count, make_instruction_axis());
  return scene;
}

Scene build_access_lanes(std::shared_ptr<const analysis::Analysis> analysis, const ProgramLocation& location,
                         const analysis::StateBuffer& buffer) {
  Scene scene;
  scene.analysis = std::move(analysis);
  const analysis::MethodAnalysis& graph = get_graph_at(*scene.analysis, location);
  const double instruction_count = graph.costs.size();
  add_outline_row(scene, location);
  // Lane 0 shows the reads, and lane 1 shows the writes.
  for (const std::size_t lane_index : {0, 1}) {
    scene.body.add_item({.bounds = get_lane_rect(0, instruction_count, lane_index), .fill = ColorRole::Panel});
    for (const int instruction_index : lane_index == 0 ? buffer.readers : buffer.writers) {
      const double width = std::max(0.9, instruction_count / 250);  // Wide enough to see in a long method.
      scene.body.add_item({.bounds = get_lane_rect(instruction_index + 0.5 - width / 2, width, lane_index),
                           .fill = {lane_index == 0 ? kInputColor : kOutputColor, instruction_count > 20 ? 1 : 0.4F},
                           .title = format_instruction_label(graph, instruction_index),
                           .tag_index = scene.add_tag({location.with_instruction(instruction_index)})});
    }
  }
  finalize_lane_scene(scene, {"reads", "writes"}, instruction_count, make_instruction_axis());
  return scene;
}

Scene build_address_lanes(const report::StateMatrix& matrix) {
  Scene scene;
  scene.analysis = matrix.get_analysis();
  const auto& methods = scene.analysis->methods;
  // The indices of the state buffers in each lane, keyed by (arena, method index).
  std::map<std::pair<std::uint32_t, int>, std::vector<int>> buffer_indices_by_lane;
  for (int method_index = 0; method_index < methods.size(); ++method_index) {
    for (int buffer_index = 0; buffer_index < methods[method_index].state.size(); ++buffer_index) {
      const analysis::StateBuffer& buffer = methods[method_index].state[buffer_index];
      if (buffer.tensor.placement && !buffer.delegate)
        buffer_indices_by_lane[{buffer.tensor.placement->arena, method_index}].push_back(buffer_index);
    }
  }
  std::vector<QString> lane_names;
  double axis_length = 0;
  for (const auto& [key, buffer_indices] : buffer_indices_by_lane) {
    const auto [arena, method_index] = key;
    const analysis::MethodAnalysis& graph = methods[method_index];
    const auto arena_usage = std::ranges::find(graph.arenas, arena, &analysis::ArenaUsage::id);
    scene.body.add_item(
        {.bounds = get_lane_rect(0, arena_usage == graph.arenas.end() ? 0 : arena_usage->bytes, lane_names.size()),
         .fill = {ColorRole::Gray, 0.15F}});
    scene.add_legend_entry("non-state arena bytes", scene.body.get_items().back());
    axis_length = std::max(axis_length, scene.body.get_items().back().bounds.right());
    for (const int buffer_index : buffer_indices) {
      const analysis::StateBuffer& buffer = graph.state[buffer_index];
      const bool has_conflict = matrix.has_conflict({method_index, buffer_index});
      const ColorRole color_role = has_conflict                                   ? ColorRole::Error
                                   : buffer.owner == analysis::StateOwner::Caller ? kInputColor
                                                                                  : kStateColor;
      const SceneItem item{
          .bounds = get_lane_rect(buffer.tensor.placement->offset, buffer.tensor.get_size_bytes(), lane_names.size()),
          .fill = {color_role, buffer.owner == analysis::StateOwner::Shared ? 0.4F : 0.18F},
          .stroke = color_role,
          .hatch = has_conflict ? Qt::DiagCrossPattern : Qt::NoBrush,
          .title = format_storage_label(graph, buffer.storage),
          .tag_index = scene.add_tag({ProgramLocation{method_index}.with_storage(buffer.storage)})};
      scene.add_legend_entry(
          has_conflict ? "conflict" : "owner: " + to_display_text(analysis::get_owner_name(buffer.owner)), item);
      axis_length = std::max(axis_length, item.bounds.right());
      scene.body.add_item(item);
    }
    lane_names.push_back(to_display_text(fmt::format("{}, arena {}", graph.method->name, arena)));
  }
  finalize_lane_scene(
      scene, std::move(lane_names), axis_length,
      {{},
       [](double from, double to, double pixels) { return compute_byte_ticks(from, to, pixels, /*spacing=*/80); },
       /*has_grid=*/false});
  return scene;
}

}  // namespace ptescope::render
