#include "render/timeline.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/analysis/describe.h"
#include "core/analysis/workspace.h"
#include "core/plan/pack/packer.h"
#include "core/support/text.h"
#include "render/fonts.h"

namespace ptescope::render {
namespace {

constexpr double kBandHeight = 18;     // The height in pixels of the "blocks" and "delegates" header rows.
constexpr double kLiveRowHeight = 46;  // The height in pixels of the header row that plots the live bytes.

QRectF get_interval_rect(analysis::Interval instructions, double top, double height) {
  return {static_cast<double>(instructions.first), top, instructions.last - instructions.first + 1.0, height};
}

/// Maps each byte offset in an arena (an "address") to a height above the bottom of the chart. A byte is one scene unit
/// high, except in the collapsed address ranges, where it is `collapse_factor_` units high.
class AddressScale {
 public:
  /// The byte offsets from `from` up to, but excluding, `to`.
  struct Range {
    double from = 0;
    double to = 0;
  };

  AddressScale() = default;
  /// Collapses `ranges`, which may touch or overlap, so that their total height is at most one eighth of the height of
  /// the rest of `total_bytes`. Nothing is collapsed if they are already that small, or if they cover `total_bytes`.
  AddressScale(std::vector<Range> ranges, double total_bytes) {
    std::ranges::sort(ranges, {}, &Range::from);
    double collapsed_bytes = 0;
    for (const Range& range : ranges) {
      if (ranges_.empty() || range.from > ranges_.back().to) ranges_.push_back({range.from, range.from});
      collapsed_bytes += std::max(range.to - ranges_.back().to, 0.0);
      ranges_.back().to = std::max(ranges_.back().to, range.to);
    }
    if (collapsed_bytes > 0 && collapsed_bytes < total_bytes)
      collapse_factor_ = std::min((total_bytes - collapsed_bytes) / 8 / collapsed_bytes, 1.0);
    if (collapse_factor_ == 1) ranges_.clear();
    for (const Range& range : ranges_)
      removed_heights_.push_back(removed_heights_.back() + (range.to - range.from) * (1 - collapse_factor_));
  }

  bool has_collapsed_ranges() const { return !ranges_.empty(); }
  const std::vector<Range>& get_collapsed_ranges() const { return ranges_; }

  double get_height(double address) const {
    const std::size_t range_index = std::ranges::upper_bound(ranges_, address, {}, &Range::to) - ranges_.begin();
    const double offset_in_range =
        range_index < ranges_.size() ? std::max(address - ranges_[range_index].from, 0.0) : 0;
    return address - removed_heights_[range_index] - offset_in_range * (1 - collapse_factor_);
  }

  /// Returns the address that has `bytes` uncollapsed bytes below it.
  double get_uncollapsed_end(double bytes) const {
    for (const Range& range : ranges_) {
      if (range.from < bytes) bytes += range.to - range.from;
    }
    return bytes;
  }

  /// Returns the ticks between the scene y coordinates `top` and `bottom`, which are `pixels` apart on screen. A scene
  /// y coordinate is a negated height.
  std::vector<AxisTick> compute_ticks(double top, double bottom, double pixels) const {
    constexpr double kTickSpacingPixels = 36;
    const double pixels_per_byte = pixels / (bottom - top);
    std::vector<AxisTick> ticks;
    for (std::size_t gap_index = 0; gap_index <= ranges_.size(); ++gap_index) {
      const double from =
          std::max(gap_index == 0 ? 0 : ranges_[gap_index - 1].to, removed_heights_[gap_index] - bottom);
      const double to =
          std::min(gap_index == ranges_.size() ? qInf() : ranges_[gap_index].from, removed_heights_[gap_index] - top);
      if (from > to) continue;
      // Ticks for each uncollapsed range are computed as if it filled the chart, so that all ranges use the same step.
      for (AxisTick& tick : compute_byte_ticks(from, from + bottom - top, pixels, kTickSpacingPixels)) {
        if (tick.position > to) break;
        tick.position = -get_height(tick.position);
        if (ticks.empty() || (ticks.back().position - tick.position) * pixels_per_byte > kTickSpacingPixels / 2) {
          ticks.push_back(std::move(tick));
        }
      }
    }
    return ticks;
  }

 private:
  std::vector<Range> ranges_;  ///< The collapsed ranges, sorted and disjoint.
  /// Prefix sums: the height removed below each range, followed by the total.
  std::vector<double> removed_heights_{0};
  double collapse_factor_ = 1;  ///< The height of a collapsed byte, relative to that of an uncollapsed byte.
};

class TimelineBuilder {
 public:
  TimelineBuilder(std::shared_ptr<const analysis::Analysis> analysis, const ProgramLocation& location,
                  const report::TimelineOptions& options)
      : location_{location.method, location.call_path},
        graph_(get_graph_at(*analysis, location)),
        all_instructions_{0, std::max(static_cast<int>(graph_.method->instructions.size()) - 1, 0)},
        min_height_bytes_(options.min_height_bytes),
        is_estimated_(analysis::is_estimated_arena(graph_, options.arena)) {
    scene_.analysis = std::move(analysis);
    const auto arena_iterator = std::ranges::find(graph_.arenas, options.arena, &analysis::ArenaUsage::id);
    if (arena_iterator != graph_.arenas.end()) arena_ = *arena_iterator;
    if (is_estimated_) arena_ = analysis::estimate_backend_arena(graph_).value_or(analysis::ArenaUsage());
    for (const analysis::StorageId id : graph_.dataflow.storages.get_ids()) {
      const analysis::Storage& storage = graph_.dataflow.storages[id];
      if (!analysis::is_in_arena(graph_, storage, options.arena) || storage.bytes == 0) continue;
      if (storage.live_intervals.empty() && storage.kind != analysis::StorageKind::State) continue;
      storages_.push_back({id, storage.placement ? storage.placement->offset : 0});
    }
    if (is_estimated_) pack_storages();
    // The minimum of 16 bytes gives an empty arena a nonzero height.
    max_address_ = std::max({arena_.bytes, options.min_height_bytes, arena_.peak_live_bytes, std::uint64_t{16}});
    std::vector<AddressScale::Range> state_ranges;
    for (const auto& [id, offset] : storages_) {
      const analysis::Storage& storage = graph_.dataflow.storages[id];
      const double from = offset;
      max_address_ = std::max(max_address_, from + storage.bytes);
      if (storage.kind == analysis::StorageKind::State)
        // The size is rounded up to the 16-byte tensor alignment, so that adjacent state buffers form one range.
        state_ranges.push_back({from, from + align_up(storage.bytes, 16)});
    }
    if (options.collapse_state) scale_ = AddressScale(std::move(state_ranges), max_address_);
  }

  Scene build() && {
    add_outline_row(scene_, location_);
    add_delegate_row();
    add_live_bytes_row();
    scene_.add_legend_entry("free", {.fill = ColorRole::Panel, .stroke = ColorRole::Border});
    scene_.body.reserve(storages_.size() + 8);
    scene_.body.add_item({.bounds = get_allocation_rect(all_instructions_, 0, arena_.bytes), .fill = ColorRole::Panel});
    // Scratch storages are drawn first, since the storages of a delegate's arguments may lie inside them.
    std::ranges::stable_partition(storages_, [&](const ChartedStorage& charted) {
      return graph_.dataflow.storages[charted.id].kind == analysis::StorageKind::Scratch;
    });
    for (const auto& [id, offset] : storages_) add_storage(id, offset);
    for (const analysis::Hazard& hazard : graph_.hazards) add_hazard(hazard);
    for (const auto [from, to] : scale_.get_collapsed_ranges()) {
      scene_.body.add_item({.bounds = get_allocation_rect(all_instructions_, from, to - from),
                            .stroke = kStateColor,
                            .title = format_bytes_label(static_cast<std::uint64_t>(to - from)) + " of state, collapsed",
                            .align = Qt::AlignLeft,
                            .bold = true});
    }
    add_limit_lines();
    const double height = scale_.get_height(max_address_) * 1.07;  // Leaves space for the top line's label.
    scene_.bounds = get_interval_rect(all_instructions_, -height, height);
    scene_.x_axis = make_instruction_axis();
    scene_.y_axis = {is_estimated_ ? "illustrative offset" : "offset",
                     std::bind_front(&AddressScale::compute_ticks, scale_), /*has_grid=*/true};
    scene_.finalize();
    return std::move(scene_);
  }

 private:
  /// A storage that the chart shows, and its byte offset in the arena.
  struct ChartedStorage {
    analysis::StorageId id{};
    std::uint64_t offset = 0;
  };

  /// Gives the storages of an estimated arena offsets at which they do not overlap, and sets the arena's size.
  void pack_storages() {
    std::vector<plan::PackItem> items;
    for (const ChartedStorage& charted : storages_) {
      const analysis::Storage& storage = graph_.dataflow.storages[charted.id];
      items.push_back({storage.get_lifetime().first, storage.get_lifetime().last + 1, storage.bytes});
    }
    const plan::Packing packing = plan::pack_items(items, {.effort = 0});
    for (std::size_t index = 0; index < storages_.size(); ++index) storages_[index].offset = packing.offsets[index];
    arena_.bytes = packing.height;
  }

  /// Returns the arena's state bytes if the state is collapsed, and otherwise 0. State is always live, so these bytes
  /// are subtracted from the live-bytes row and from the lower bound.
  std::uint64_t get_collapsed_state_bytes() const {
    return scale_.has_collapsed_ranges() ? std::min(arena_.state_bytes, arena_.peak_live_bytes) : 0;
  }

  QRectF get_allocation_rect(analysis::Interval instructions, double offset, double bytes) const {
    const double top = scale_.get_height(offset + bytes);
    return get_interval_rect(instructions, -top, top - scale_.get_height(offset));
  }

  void add_storage(analysis::StorageId id, std::uint64_t offset) {
    const analysis::Storage& storage = graph_.dataflow.storages[id];
    const ColorRole color_role = get_storage_color(storage);
    SceneItem item{.fill = {color_role, 0.3F}, .stroke = {color_role, 0.9F}};
    if (storage.kind == analysis::StorageKind::State) item.hatch = Qt::BDiagPattern;
    if (color_role == kInputColor) item.hatch = Qt::VerPattern;
    if (color_role == kOutputColor) item.hatch = Qt::HorPattern;
    const bool is_collapsed = storage.kind == analysis::StorageKind::State && scale_.has_collapsed_ranges();
    scene_.add_legend_entry(
        is_collapsed ? "state, collapsed" : to_display_text(analysis::get_storage_role_name(storage)), item);
    // In a memory plan from a vendor's compiler, a storage with several writers is one tensor that is written in
    // slices, so `is_aliased` then means "written in slices". In any other plan, it means that several values share
    // the storage's memory.
    const bool has_slices = graph_.method->graph_traits.has_vendor_placements;
    const bool is_aliased =
        has_slices ? storage.writers.size() > 1 : storage.values.size() > 1 || storage.alias_set != id;
    if (color_role == kActivationColor && is_aliased && storage.kind != analysis::StorageKind::Scratch) {
      item.fill = {ColorRole::SkyBlue, 0.22F};
      item.stroke = ColorRole::SkyBlue;
      item.hatch = Qt::Dense7Pattern;
      scene_.add_legend_entry(has_slices ? "written in slices" : "aliased", item);
    }
    item.title = format_storage_label(graph_, id);
    item.detail = format_bytes_label(storage.bytes);
    item.tag_index = scene_.add_tag({location_.with_storage(id)});
    for (const analysis::Interval live_interval :
         storage.live_intervals.empty() ? std::span(&all_instructions_, 1) : std::span(storage.live_intervals)) {
      item.bounds = get_allocation_rect(live_interval, offset, storage.bytes);
      scene_.body.add_item(item);
    }
  }

  void add_hazard(const analysis::Hazard& hazard) {
    const analysis::Storage& writer = graph_.dataflow.storages[hazard.writer];
    const analysis::Storage& clobbered = graph_.dataflow.storages[hazard.clobbered];
    if (!writer.placement || !clobbered.placement || clobbered.placement->arena != arena_.id) return;
    const double from = std::max(writer.placement->offset, clobbered.placement->offset);
    const double to = std::min(writer.placement->offset + writer.bytes, clobbered.placement->offset + clobbered.bytes);
    SceneItem item{.fill = {ColorRole::Error, 0.45F}, .stroke = ColorRole::Error, .hatch = Qt::DiagCrossPattern};
    scene_.add_legend_entry("overwritten while live", item);
    item.bounds =
        get_allocation_rect({hazard.instruction_index, hazard.instruction_index}, from, std::max(to - from, 0.0));
    item.tag_index = scene_.add_tag(
        {ProgramLocation{location_.method, location_.call_path, hazard.instruction_index, hazard.clobbered},
         format_instruction_label(graph_, hazard.instruction_index) + " overwrites\n" +
             format_storage_label(graph_, hazard.clobbered) + ", which is still live"});
    scene_.body.add_item(item);
  }

  /// Adds horizontal lines at the lower bound, which is the peak of live bytes, and at the size of a planned arena.
  void add_limit_lines() {
    const auto add_horizontal_line = [&](double height, SceneItem line) {
      line.points = QList<QPointF>{{0, -height}, {all_instructions_.last + 1.0, -height}};
      scene_.body.add_item(std::move(line));
    };
    const SceneItem lower_bound_line{.stroke = ColorRole::Text, .pen_style = Qt::DashLine};
    const std::uint64_t lower_bound_bytes = arena_.peak_live_bytes - get_collapsed_state_bytes();
    scene_.add_legend_entry((get_collapsed_state_bytes() > 0 ? "lower bound, excluding state: " : "lower bound ") +
                                format_bytes_label(lower_bound_bytes),
                            lower_bound_line);
    add_horizontal_line(scale_.get_height(scale_.get_uncollapsed_end(lower_bound_bytes)), lower_bound_line);
    if (is_estimated_) return;
    add_horizontal_line(scale_.get_height(arena_.bytes),
                        {.stroke = ColorRole::SecondaryText, .title = "arena " + format_bytes_label(arena_.bytes)});
  }

  void add_delegate_row() {
    if (graph_.delegate_boundaries.empty()) return;
    const double top = scene_.add_header_row("delegates", kBandHeight);
    for (const analysis::DelegateBoundary& call : graph_.delegate_boundaries) {
      const std::string& backend = graph_.method->delegates[call.delegate].backend;
      SceneItem item{.fill = {get_backend_color(backend), 0.4F}, .stroke = get_backend_color(backend)};
      scene_.add_legend_entry(to_display_text(backend), item);
      item.bounds = get_interval_rect({call.instruction_index, call.instruction_index}, top, kBandHeight);
      item.title = to_display_text(backend);
      const auto& payload = graph_.payloads[call.delegate];
      QString tooltip;
      if (payload && (!payload->arenas.empty() || analysis::estimate_backend_arena(*payload))) {
        tooltip = format_instruction_label(graph_, call.instruction_index) + "\nDouble-click to show its " +
                  (payload->arenas.empty() ? "intermediate tensors" : "memory plan");
      }
      item.tag_index = scene_.add_tag({location_.with_instruction(call.instruction_index), tooltip});
      scene_.header.add_item(std::move(item));
    }
  }

  void add_live_bytes_row() {
    const std::vector<std::uint64_t>& live_bytes = arena_.live_bytes;
    const std::uint64_t baseline_bytes = get_collapsed_state_bytes();
    if (live_bytes.empty() || arena_.peak_live_bytes <= baseline_bytes) return;
    const double top = scene_.add_header_row(baseline_bytes > 0 ? "live non-state" : "live bytes", kLiveRowHeight);
    const double max_bytes = std::max(arena_.peak_live_bytes, min_height_bytes_) - baseline_bytes;
    const auto get_bar_rect = [&](analysis::Interval instructions, std::uint64_t bytes) {
      const double height = kLiveRowHeight * (static_cast<double>(bytes) - baseline_bytes) / max_bytes;
      return get_interval_rect(instructions, top + kLiveRowHeight - height, height);
    };
    for (int first_index = 0, last_index = 0; first_index < live_bytes.size(); first_index = ++last_index) {
      while (last_index + 1 < live_bytes.size() && live_bytes[last_index + 1] == live_bytes[first_index]) ++last_index;
      if (live_bytes[first_index] > baseline_bytes)
        scene_.header.add_item({.bounds = get_bar_rect({first_index, last_index}, live_bytes[first_index]),
                                .fill = {ColorRole::Gray, 0.5F}});
    }
    const int peak_index = arena_.peak_instruction;
    SceneItem item{.stroke = ColorRole::Text};
    scene_.add_legend_entry(to_display_text(fmt::format("peak, at #{}", peak_index)), item);
    const QRectF peak_rect = get_bar_rect({peak_index, peak_index}, arena_.peak_live_bytes);
    item.points = QList<QPointF>{{peak_index + 0.5, peak_rect.bottom()}, {peak_index + 0.5, peak_rect.top()}};
    item.tag_index = scene_.add_tag(
        {location_.with_instruction(peak_index), "Peak\n" + format_bytes_label(arena_.peak_live_bytes) + " live at " +
                                                     format_instruction_label(graph_, peak_index)});
    scene_.header.add_item(std::move(item));
  }

  Scene scene_;
  ProgramLocation location_;
  const analysis::MethodAnalysis& graph_;
  analysis::Interval all_instructions_;
  std::uint64_t min_height_bytes_;  ///< The chart and the live-bytes row are scaled for at least this many bytes.
  bool is_estimated_;               ///< Whether the arena is the one that `analysis::estimate_backend_arena` returns.
  analysis::ArenaUsage arena_;      ///< Default-constructed if the graph does not have the requested arena.
  double max_address_ = 0;          ///< The highest byte offset that the chart must show.
  AddressScale scale_;
  std::vector<ChartedStorage> storages_;
};

}  // namespace

Scene build_timeline_scene(std::shared_ptr<const analysis::Analysis> analysis, const ProgramLocation& graph_location,
                           const report::TimelineOptions& options) {
  return TimelineBuilder(std::move(analysis), graph_location, options).build();
}

void add_outline_row(Scene& scene, const ProgramLocation& graph_location) {
  const analysis::Outline& outline = get_graph_at(*scene.analysis, graph_location).outline;
  if (outline.repeated_blocks.empty()) return;
  const double top = scene.add_header_row("blocks", kBandHeight);
  const auto add_band = [&](analysis::Interval instructions, const QString& name, const QString& title, float opacity) {
    scene.header.add_item({.bounds = get_interval_rect(instructions, top, kBandHeight),
                           .fill = {ColorRole::Gray, opacity},
                           .title = title,
                           .tag_index = scene.add_tag({graph_location.with_instruction(instructions.first),
                                                       name + '\n' + format_interval_label(instructions)})});
  };
  for (const analysis::OutlineSection& section : outline.sections) {
    add_band(section.instructions, to_display_text(section.name), to_display_text(section.name), 0.08F);
  }
  for (const analysis::RepeatedBlock& repeated_block : outline.repeated_blocks) {
    for (std::size_t instance_index = 0; instance_index < repeated_block.instances.size(); ++instance_index) {
      const QString name = to_display_text(repeated_block.name) + ' ' + QString::number(instance_index);
      add_band(repeated_block.instances[instance_index], name,
               repeated_block.instances.size() > 16 ? QString::number(instance_index) : name,
               instance_index % 2 == 0 ? 0.32F : 0.18F);
    }
  }
}

}  // namespace ptescope::render
