#include "render/treemap.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/support/text.h"
#include "render/fonts.h"
#include "render/viewport.h"

namespace ptescope::render {
namespace {

constexpr double kTileTitleHeight = 22;  // The pixels reserved for the title of a file part, above its tiles.

ColorRole get_file_part_color(analysis::FilePartKind kind) {
  switch (kind) {
    case analysis::FilePartKind::Constants:
      return ColorRole::Blue;
    case analysis::FilePartKind::InitialState:
      return kStateColor;
    case analysis::FilePartKind::DelegateWeights:
      return ColorRole::Teal;
    case analysis::FilePartKind::DelegatePayloads:
      return ColorRole::Yellow;
    case analysis::FilePartKind::Program:
      return ColorRole::Brown;
    case analysis::FilePartKind::Padding:
      return ColorRole::Gray;
    case analysis::FilePartKind::NamedData:
    case analysis::FilePartKind::TestCases:
      return ColorRole::SkyBlue;
  }
  std::unreachable();
}

/// One tensor in the treemap: the size of its data in the file, and the location of its storage.
struct TreemapTile {
  std::uint64_t bytes = 0;
  ProgramLocation location;
};

/// Collects the tensors stored in the file, keyed by file part kind, owner and dtype. Tensors whose data starts at the
/// same address are counted once.
class TileCollector {
 public:
  explicit TileCollector(const analysis::Analysis& analysis) : file_(analysis.program->file.bytes) {
    for (int method_index = 0; method_index < analysis.methods.size(); ++method_index)
      visit_graph(analysis.methods[method_index], {method_index});
  }

  /// Returns the tiles of the tensors in `part`, largest first.
  std::vector<TreemapTile> get_tiles(const analysis::FilePart& part) const {
    std::vector<TreemapTile> tiles;
    for (const auto& [key, tile] : tiles_) {
      if (key.kind == part.kind && key.owner == part.owner && (part.dtype.empty() || key.dtype == part.dtype)) {
        tiles.push_back(tile);
      }
    }
    std::ranges::stable_sort(tiles, std::greater(), &TreemapTile::bytes);
    return tiles;
  }

 private:
  /// `backend` is the backend whose payload contains `graph`, or empty if `graph` is a method.
  void visit_graph(const analysis::MethodAnalysis& graph, const ProgramLocation& location,
                   const std::string& backend = {}) {
    for (const analysis::StorageId id : graph.dataflow.storages.get_ids()) {
      const Tensor* tensor = graph.method->get_tensor(graph.dataflow.storages[id].get_defining_value());
      if (!tensor || !file_.contains_slice(tensor->data) || !visited_.insert(tensor->data.data()).second) continue;
      const analysis::FilePartKind kind = analysis::get_file_part_kind(*tensor, !backend.empty());
      tiles_.emplace_back(
          analysis::FilePart{kind, backend.empty() ? graph.method->name : backend, describe_stored_type(*tensor)},
          TreemapTile{tensor->data.size(), location.with_storage(id)});
    }
    for (const analysis::DelegateBoundary& call : graph.delegate_boundaries) {
      const analysis::MethodAnalysis* payload = graph.payloads[call.delegate].get();
      if (payload && visited_.insert(payload).second) {
        visit_graph(*payload, location.enter_delegate(call.instruction_index),
                    graph.method->delegates[call.delegate].backend);
      }
    }
  }

  const Blob& file_;               ///< The contents of the program file.
  std::set<const void*> visited_;  ///< The tensor data and the payload graphs that were already visited.
  std::vector<std::pair<analysis::FilePart, TreemapTile>> tiles_;
};

/// Subdivides `area` among the largest `tiles`. The remaining bytes of `part` are left as empty space.
void add_tiles(Scene& scene, const analysis::Analysis& analysis, const std::vector<TreemapTile>& tiles,
               const analysis::FilePart& part, QRectF area) {
  constexpr double kMinTileArea = 30;  // In square pixels.
  std::vector<double> weights;
  double remaining_bytes = part.bytes;
  for (const TreemapTile& tile : tiles) {
    if (tile.bytes > remaining_bytes || area.width() * area.height() * tile.bytes / part.bytes < kMinTileArea) break;
    weights.push_back(tile.bytes);
    remaining_bytes -= tile.bytes;
  }
  const std::size_t tile_count = weights.size();
  if (remaining_bytes > 0) weights.push_back(remaining_bytes);
  const std::vector<QRectF> boxes = squarify(weights, area);
  for (std::size_t index = 0; index < tile_count; ++index) {
    const ProgramLocation& location = tiles[index].location;
    const analysis::MethodAnalysis& graph = get_graph_at(analysis, location);
    const QString shape =
        format_shape_label(*graph.method->get_tensor(graph.dataflow.storages[*location.storage].get_defining_value()));
    const bool label_fits = measure_text_width(shape, kChartTextSize) + 10 < boxes[index].width();
    scene.body.add_item({.bounds = boxes[index].adjusted(0, 0, -1, -1),
                         .fill = {get_file_part_color(part.kind), 0.36F},
                         .title = label_fits ? shape : QString(),
                         .detail = format_bytes_label(tiles[index].bytes),
                         .tag_index = scene.add_tag({location, describe_location(analysis, location)})});
  }
}

}  // namespace

std::vector<QRectF> squarify(std::span<const double> weights, QRectF area) {
  std::vector<QRectF> boxes;
  double remaining_weight = std::accumulate(weights.begin(), weights.end(), 0.0);
  while (!weights.empty()) {
    // Add tiles to a strip along the shorter side of `area`, until the strip's worst aspect ratio would increase.
    const bool is_vertical = area.width() >= area.height();
    const double strip_length = is_vertical ? area.height() : area.width();
    const double available_thickness = is_vertical ? area.width() : area.height();
    double strip_weight = 0;
    double worst_ratio = qInf();
    std::size_t strip_tile_count = 0;
    for (; strip_tile_count < weights.size(); ++strip_tile_count) {
      const double candidate_weight = strip_weight + weights[strip_tile_count];
      const double thickness = available_thickness * candidate_weight / remaining_weight;
      const double ratio = std::max(strip_length * weights.front() / candidate_weight / thickness,
                                    thickness * candidate_weight / weights[strip_tile_count] / strip_length);
      if (strip_tile_count > 0 && ratio > worst_ratio) break;
      worst_ratio = ratio;
      strip_weight = candidate_weight;
    }
    const double thickness = available_thickness * std::min(strip_weight / remaining_weight, 1.0);
    QPointF corner = area.topLeft();
    for (const double weight : weights.first(strip_tile_count)) {
      const QSizeF size(thickness, strip_length * weight / strip_weight);
      boxes.emplace_back(corner, is_vertical ? size : size.transposed());
      corner = is_vertical ? boxes.back().bottomLeft() : boxes.back().topRight();
    }
    area.adjust(is_vertical ? thickness : 0, is_vertical ? 0 : thickness, 0, 0);
    remaining_weight -= strip_weight;
    weights = weights.subspan(strip_tile_count);
  }
  return boxes;
}

Scene build_treemap_scene(const analysis::Analysis& analysis, QSizeF size) {
  Scene scene;
  std::vector<double> weights;
  std::map<analysis::FilePartKind, std::uint64_t> bytes_by_kind;
  for (const analysis::FilePart& part : analysis.file_parts) {
    if (part.bytes > 0) weights.push_back(part.bytes);
    bytes_by_kind[part.kind] += part.bytes;
  }
  // Add one legend entry per kind. The kind's entry in `bytes_by_kind` is then set to 0, so that it is not added again.
  for (const analysis::FilePart& part : analysis.file_parts) {
    const std::uint64_t kind_bytes = std::exchange(bytes_by_kind[part.kind], 0);
    if (kind_bytes > 0)
      scene.legend.push_back(
          {to_display_text(analysis::get_file_part_name(part.kind)) + ' ' + format_bytes_label(kind_bytes),
           {.fill = {get_file_part_color(part.kind), 0.4F}}});
  }
  scene.bounds = {QPointF(), size};
  // Shrink the bounds to the area that the legend leaves free.
  scene.bounds.setSize(Viewport(scene, scene.bounds).body.to.size());

  const TileCollector collector(analysis);
  const std::vector<QRectF> boxes = squarify(weights, scene.bounds);
  for (std::size_t index = 0; index < boxes.size(); ++index) {
    const analysis::FilePart& part = analysis.file_parts[index];
    const QRectF box = boxes[index].adjusted(0, 0, -std::min(boxes[index].width() / 4, 2.0),
                                             -std::min(boxes[index].height() / 4, 2.0));
    const QString label = to_display_text(
        fmt::format("{}{}{}", part.dtype, part.dtype.empty() ? "" : " ", analysis::get_file_part_name(part.kind)));
    const QString owner = part.owner.empty() ? QString() : " of " + to_display_text(part.owner);
    const QString percentage =
        to_display_text(format_percent(static_cast<double>(part.bytes) / analysis.program->file.bytes.size()));
    const std::vector<TreemapTile> tiles = box.height() > 3 * kTileTitleHeight && box.width() > 60
                                               ? collector.get_tiles(part)
                                               : std::vector<TreemapTile>();
    const bool label_fits = measure_text_width(label, kChartTextSize, /*bold=*/true) * 0.8 < box.width();
    scene.body.add_item({.bounds = box,
                         .fill = {get_file_part_color(part.kind), tiles.empty() ? 0.36F : 0.16F},
                         .title = label_fits ? label : QString(),
                         .detail = tiles.empty() ? format_bytes_label(part.bytes) : QString(),
                         .align = Qt::AlignLeft | Qt::AlignTop,
                         .bold = true,
                         .tag_index = scene.add_tag({.tooltip = label + owner + '\n' + format_bytes_label(part.bytes) +
                                                                ", " + percentage + " of the file"})});
    add_tiles(scene, analysis, tiles, part, box.adjusted(3, kTileTitleHeight, -2, -2));
  }
  scene.finalize();
  return scene;
}

}  // namespace ptescope::render
