#include <QCheckBox>
#include <QComboBox>
#include <bit>
#include <map>
#include <utility>

#include "core/analysis/describe.h"
#include "core/decode/attention.h"
#include "core/support/text.h"
#include "views/decode/heat_map.h"
#include "views/decode/panels.h"
#include "views/widgets/canvas.h"
#include "views/widgets/common_widgets.h"

namespace ptescope::views {
namespace {

/// How a cache row (the keys or values of one position) with a given status is labeled and drawn.
struct RowStyle {
  const char* label;
  HeatCellKind cell_kind;
};

RowStyle get_row_style(decode::CacheRowStatus status) {
  switch (status) {
    case decode::CacheRowStatus::Absent:
      return {"", HeatCellKind::Absent};
    case decode::CacheRowStatus::Unwritten:
      return {"Unwritten", HeatCellKind::Empty};
    case decode::CacheRowStatus::Live:
      return {"Written", HeatCellKind::Value};
    case decode::CacheRowStatus::JustWritten:
      return {"Just written", HeatCellKind::JustWritten};
    case decode::CacheRowStatus::Stale:
      return {"Stale", HeatCellKind::Stale};
    case decode::CacheRowStatus::NotFinite:
      return {"NaN or infinite", HeatCellKind::NotFinite};
  }
  std::unreachable();
}

/// Returns a function that labels a column with the text of the focused sequence's token at that position, for a cache
/// of `position_count` positions. In a ring buffer, the label is the token that was last written to the column.
/// Columns at or after `processed_token_count` get an empty label.
std::function<QString(std::int64_t)> make_column_labeler(const PanelContext& context,
                                                         std::int64_t processed_token_count,
                                                         std::int64_t position_count) {
  const auto& cache = context.driver.get_analysis()->cache;
  // A direct cache of a mixed layout has a position for every token, so the modulo below does not change its columns.
  const bool is_ring_buffer =
      cache && position_count > 0 &&
      (cache->layout == analysis::CacheLayout::Ring || cache->layout == analysis::CacheLayout::Mixed);
  return [tokens = context.get_focused_sequence()->get_token_ids(), formatter = context.token_formatter,
          processed_token_count, position_count, is_ring_buffer](std::int64_t column) {
    if (column >= processed_token_count) return QString();
    return formatter.format_standalone(
        tokens[is_ring_buffer ? column + (processed_token_count - 1 - column) / position_count * position_count
                              : column]);
  };
}

/// Returns the number of columns up to the last written one, plus one for the next token, rounded up: to a multiple of
/// 8 (at least 32) if fewer than 64 columns are used, and otherwise to a power of two. The result is at most
/// `cache_snapshot.position_count`.
std::int64_t count_visible_columns(const decode::CacheHeatmap& cache_snapshot) {
  std::int64_t used_column_count = 0;
  for (const decode::CacheBand& band : cache_snapshot.bands) {
    std::int64_t band_end_column = std::ssize(band.cells);
    while (band_end_column > used_column_count &&
           band.cells[band_end_column - 1].status <= decode::CacheRowStatus::Unwritten)
      --band_end_column;
    used_column_count = band_end_column;
  }
  return std::min<std::int64_t>(cache_snapshot.position_count,
                                used_column_count < 64 ? std::max<std::uint64_t>(align_up(used_column_count + 1, 8), 32)
                                                       : std::bit_ceil<std::uint64_t>(used_column_count + 1));
}

/// Builds a grid with a row per `decode::CacheBand` and a column per position, shaded by each cell's root mean square.
/// Unless `show_full_context` is true, the grid has only `count_visible_columns` columns.
HeatGrid build_cache_grid(const PanelContext& context, bool show_full_context) {
  const std::shared_ptr<const decode::SessionSnapshot>& snapshot = context.driver.get_snapshot();
  const decode::CacheHeatmap& cache_snapshot = snapshot->cache;
  HeatGrid grid{
      .row_count = std::ssize(cache_snapshot.bands),
      .column_count = show_full_context ? cache_snapshot.position_count : count_visible_columns(cache_snapshot),
      .color_role = render::kStateColor};
  grid.cells.reserve(grid.row_count * grid.column_count);
  for (const decode::CacheBand& band : cache_snapshot.bands) {
    const std::span cells = std::span(band.cells).first(grid.column_count);
    float min_rms = INFINITY, max_rms = 0;
    for (const decode::CacheCell& cell : cells) {
      if (cell.rms > 0)
        std::tie(min_rms, max_rms) = std::pair(std::min(min_rms, cell.rms), std::max(max_rms, cell.rms));
    }
    // The color range spans at least 10% of `max_rms`, so that noise does not appear as a pattern.
    const float rms_range = std::max(max_rms - min_rms, max_rms / 10);
    for (const decode::CacheCell& cell : cells) {
      // The intensity ranges from 1 at `max_rms` down to 0.25 at `max_rms - rms_range`.
      grid.cells.push_back(
          {cell.rms > 0 ? 1 - 0.75F * (max_rms - cell.rms) / rms_range : 0, get_row_style(cell.status).cell_kind});
    }
  }
  const bool is_sharded = context.driver.get_analysis()->cache->shard_count.has_value();
  grid.get_row_label = [snapshot, is_sharded](std::int64_t row) {
    const decode::CacheBand& band = snapshot->cache.bands[row];
    const char* content_suffix = band.content == analysis::CacheContent::Keys     ? " K"
                                 : band.content == analysis::CacheContent::Values ? " V"
                                                                                  : "";
    return (is_sharded ? QString("S%1 ").arg(band.shard) : QString()) + QString("L%1").arg(band.layer) + content_suffix;
  };
  grid.get_column_label = make_column_labeler(context, context.get_focused_sequence()->processed_token_count,
                                              cache_snapshot.position_count);
  // A ring buffer with fewer slots than the grid has columns holds other tokens than the columns' labels name.
  std::map<std::int64_t, std::function<QString(std::int64_t)>> labelers_by_slot_count;
  std::vector<std::int64_t> slot_counts;
  for (const decode::CacheBand& band : cache_snapshot.bands) {
    slot_counts.push_back(std::ranges::find(band.cells, decode::CacheRowStatus::Absent, &decode::CacheCell::status) -
                          band.cells.begin());
    if (!labelers_by_slot_count.contains(slot_counts.back()))
      labelers_by_slot_count[slot_counts.back()] =
          make_column_labeler(context, context.get_focused_sequence()->processed_token_count, slot_counts.back());
  }
  grid.get_tooltip = [snapshot, is_sharded, labelers_by_slot_count, slot_counts](std::int64_t row,
                                                                                 std::int64_t column) {
    const decode::CacheBand& band = snapshot->cache.bands[row];
    const decode::CacheCell& cell = band.cells[column];
    if (cell.status == decode::CacheRowStatus::Absent) return QString();
    return QString("Layer %1, %2")
               .arg(band.layer)
               .arg(render::to_display_text(analysis::get_content_name(band.content))) +
           (is_sharded ? QString(", shard %1").arg(band.shard) : QString()) + QString("\nPosition %1  ").arg(column) +
           labelers_by_slot_count.at(slot_counts[row])(column) + '\n' + get_row_style(cell.status).label +
           (cell.rms > 0 ? QString(", with a root mean square of %1").arg(cell.rms, 0, 'g', 4) : QString());
  };
  grid.legend = {{"Row minimum", {0.25F, HeatCellKind::Value}}, {"Row maximum", {1, HeatCellKind::Value}}};
  for (const decode::CacheRowStatus status : {decode::CacheRowStatus::JustWritten, decode::CacheRowStatus::Stale,
                                              decode::CacheRowStatus::Unwritten, decode::CacheRowStatus::NotFinite}) {
    grid.legend.push_back({get_row_style(status).label, {0, get_row_style(status).cell_kind}});
  }
  return grid;
}

/// Draws all pages of a paged KV cache, colored by owning sequence, and below them each sequence's page table.
render::Scene build_page_table_scene(const decode::SessionSnapshot& snapshot) {
  constexpr double kLabelWidth = 78, kRowPitch = 21;
  constexpr int kPagesPerRow = 24;
  const std::vector<std::optional<int>>& owners = snapshot.cache.page_owners;
  const int batch_size = static_cast<int>(snapshot.sequences.size());
  render::Scene scene;
  double top = 0;
  const auto add_pages = [&](const QString& title, const std::vector<int>& pages) {
    scene.body.add_item({.bounds = {0, top, kLabelWidth, kRowPitch - 2},
                         .title = title,
                         .align = Qt::AlignLeft | Qt::AlignVCenter,
                         .text_color = render::ColorRole::SecondaryText});
    for (int index = 0; index < std::ssize(pages); ++index) {
      if (index > 0 && index % kPagesPerRow == 0) top += kRowPitch;
      const std::optional<int> owner = owners[pages[index]];
      const QString owner_label = !owner               ? "free"
                                  : owner < batch_size ? QString("sequence %1").arg(*owner + 1)
                                                       : "padding for an unused batch slot";
      scene.body.add_item(
          {.bounds = {kLabelWidth + index % kPagesPerRow * (kRowPitch + 5), top, kRowPitch + 3, kRowPitch - 2},
           .fill = !owner ? render::ThemeColor()
                          : render::ThemeColor(
                                owner < batch_size ? render::get_series_color(*owner) : render::ColorRole::Gray, 0.4F),
           .stroke = owner ? render::ThemeColor() : render::ColorRole::Border,
           .radius = 2,
           .title = QString::number(pages[index]),
           .text_size = 10,
           .text_color = owner ? render::ColorRole::Text : render::ColorRole::SecondaryText,
           .tag_index = scene.add_tag({.tooltip = QString("Page %1: %2").arg(pages[index]).arg(owner_label)})});
    }
    top += kRowPitch;
  };
  std::vector<int> all_pages(owners.size());
  std::ranges::iota(all_pages, 0);
  add_pages("All pages", all_pages);
  top += 5;
  for (int batch_index = 0; batch_index < batch_size; ++batch_index)
    add_pages(QString("Sequence %1").arg(batch_index + 1), snapshot.sequences[batch_index].pages);
  scene.bounds = {-10, -4, kLabelWidth + kPagesPerRow * (kRowPitch + 5) + 20, top + 8};
  scene.finalize();
  return scene;
}

class CachePanel : public DecodePanel {
 public:
  explicit CachePanel(PanelContext& context) : DecodePanel(context) {
    head_combo_->setAccessibleName("Head");
    head_combo_->setSizeAdjustPolicy(QComboBox::AdjustToContents);
    full_context_checkbox_->setToolTip("Show all positions, including unwritten ones");
    page_table_canvas_->disable_pan_zoom();
    make_column_layout(
        this, {make_control_row({head_combo_, full_context_checkbox_, summary_label_}), heat_map_, page_table_canvas_});
    connect(head_combo_, &QComboBox::activated, this, [this](int index) {
      // Item 0 is "All heads", and item N is head N - 1.
      context_.driver.set_focus(context_.driver.get_batch_index(), index > 0 ? std::optional(index - 1) : std::nullopt);
    });
    connect(full_context_checkbox_, &QCheckBox::toggled, this, &CachePanel::refresh_contents);
  }

 private:
  void refresh_contents() override {
    const auto& cache = context_.driver.get_analysis()->cache;
    const decode::CacheHeatmap& cache_snapshot = context_.get_snapshot().cache;
    summary_label_->setText(cache ? render::to_display_text(analysis::describe_kv_cache(*cache)) : QString());
    if (head_combo_->count() != cache_snapshot.head_count + 1) {
      head_combo_->clear();
      head_combo_->addItem("All heads");
      for (int head_index = 0; head_index < cache_snapshot.head_count; ++head_index)
        head_combo_->addItem(QString("Head %1").arg(head_index));
    }
    head_combo_->setEnabled(cache_snapshot.head_count > 0);
    page_table_canvas_->setVisible(!cache_snapshot.page_owners.empty());
    if (cache_snapshot.page_owners != shown_page_owners_ ||
        context_.get_snapshot().sequences.size() != shown_sequence_count_ || !context_.driver.is_running()) {
      shown_page_owners_ = cache_snapshot.page_owners;
      shown_sequence_count_ = context_.get_snapshot().sequences.size();
      if (!shown_page_owners_.empty()) page_table_canvas_->set_scene(build_page_table_scene(context_.get_snapshot()));
      page_table_canvas_->setFixedHeight(std::min(qRound(page_table_canvas_->get_scene().bounds.height()), 170));
    }
    if (!cache_snapshot.bands.empty())
      return heat_map_->set_grid(build_cache_grid(context_, full_context_checkbox_->isChecked()));
    heat_map_->set_placeholder(
        !cache ? "This program has no KV cache. Select any state buffer to see it under Tensor."
        : context_.get_focused_sequence()
            ? "The rows of this cache cannot be located. Select a state buffer to see it under Tensor."
            : "Step to see the cached keys and values of each token, by layer.");
  }

  QComboBox* head_combo_ = new QComboBox;
  QCheckBox* full_context_checkbox_ = new QCheckBox("Full context");
  QLabel* summary_label_ = make_elided_label();
  HeatMap* heat_map_ = new HeatMap("Cache");
  Canvas* page_table_canvas_ = new Canvas("Page table");
  std::vector<std::optional<int>> shown_page_owners_;  ///< The `page_owners` that `page_table_canvas_` shows.
  std::size_t shown_sequence_count_ = 0;
};

class AttentionPanel : public DecodePanel {
 public:
  explicit AttentionPanel(PanelContext& context) : DecodePanel(context) {
    layer_combo_->setAccessibleName("Layer");
    layer_combo_->setSizeAdjustPolicy(QComboBox::AdjustToContents);
    make_column_layout(this, {make_control_row({layer_combo_, query_label_}), heat_map_});
    connect(layer_combo_, &QComboBox::activated, this, &AttentionPanel::refresh_contents);
  }

 private:
  /// Fills `sites_` and `layer_combo_` with a method's attention layers, unless they already list that method.
  void populate_layers(int method_index) {
    const auto& analysis = context_.driver.get_analysis();
    if (listed_analysis_.lock() == analysis && listed_method_index_ == method_index) return;
    listed_analysis_ = analysis;
    listed_method_index_ = method_index;
    sites_ = decode::find_attention_sites(*analysis, method_index);
    const int selected_index = layer_combo_->currentIndex();
    layer_combo_->clear();
    for (const decode::AttentionSite& site : sites_) layer_combo_->addItem(render::to_display_text(site.name));
    if (selected_index > 0 && selected_index < layer_combo_->count()) layer_combo_->setCurrentIndex(selected_index);
  }

  void refresh_contents() override {
    const std::optional<int> method_index = context_.get_snapshot().method;
    populate_layers(method_index.value_or(context_.driver.get_analysis()->get_main_method_index()));
    if (!method_index || !context_.get_focused_sequence())
      return show_placeholder("Step to see the attention weights of each head.");
    if (sites_.empty()) return show_placeholder("No attention was found in this method.");
    if (context_.driver.is_running()) return show_placeholder("Pause to see the attention weights.");
    if (!context_.driver.is_idle()) return;
    const auto read_weights = [this, site = sites_[layer_combo_->currentIndex()],
                               batch_index = context_.driver.get_batch_index()](decode::DecodeSession& session) {
      auto weights =
          std::make_shared<const decode::AttentionWeights>(decode::read_attention_weights(session, site, batch_index));
      return [this, weights] { show_weights(weights); };
    };
    context_.driver.request_inspection(
        read_weights, [this](const QString& message) { show_placeholder("No weights: " + message + '.'); });
  }

  void show_placeholder(const QString& message) {
    query_label_->clear();
    heat_map_->set_placeholder(message);
  }

  /// Shows a heat map with a row per head and a column per key, up to the last key that has a nonzero weight. A cell's
  /// intensity is the square root of its weight, so that small weights remain visible.
  void show_weights(const std::shared_ptr<const decode::AttentionWeights>& attention) {
    HeatGrid grid{.row_count = attention->head_count, .column_count = 1};
    for (std::int64_t index = 0; index < std::ssize(attention->weights); ++index) {
      if (attention->weights[index] != 0)
        grid.column_count = std::max(grid.column_count, index % attention->key_count + 1);
    }
    for (std::int64_t head_index = 0; head_index < attention->head_count; ++head_index) {
      for (const float weight :
           std::span(attention->weights).subspan(head_index * attention->key_count, grid.column_count)) {
        const HeatCellKind cell_kind = !std::isfinite(weight) ? HeatCellKind::NotFinite
                                       : weight > 0           ? HeatCellKind::Value
                                                              : HeatCellKind::Empty;
        grid.cells.push_back({cell_kind == HeatCellKind::Value ? std::sqrt(weight) : 0, cell_kind});
      }
    }
    grid.get_row_label = [](std::int64_t head_index) { return QString("Head %1").arg(head_index); };
    // More columns than processed tokens indicate cross-attention, whose keys are encoder positions, not tokens.
    const auto get_token_label = make_column_labeler(
        context_, grid.column_count <= attention->position + 1 ? attention->position + 1 : 0, attention->key_count);
    grid.get_column_label = get_token_label;
    grid.get_tooltip = [attention, get_token_label](std::int64_t head_index, std::int64_t key_index) {
      return QString("Head %1: weight %2 for key %3  ")
                 .arg(head_index)
                 .arg(attention->weights[head_index * attention->key_count + key_index], 0, 'g', 4)
                 .arg(key_index) +
             get_token_label(key_index);
    };
    grid.legend = {{"1%", {0.1F, HeatCellKind::Value}},
                   {"25%", {0.5F, HeatCellKind::Value}},
                   {"100%", {1, HeatCellKind::Value}},
                   {"Masked", {0, HeatCellKind::Empty}}};
    query_label_->setText(
        QString("Attention weights of position %1, ").arg(attention->position) +
        context_.token_formatter.format_with_id(context_.get_focused_sequence()->tokens[attention->position].token));
    heat_map_->set_grid(std::move(grid));
  }

  QComboBox* layer_combo_ = new QComboBox;
  QLabel* query_label_ = make_elided_label();
  HeatMap* heat_map_ = new HeatMap("Attention");
  std::weak_ptr<const analysis::Analysis> listed_analysis_;
  int listed_method_index_ = -1;              ///< -1 until `populate_layers` is first called.
  std::vector<decode::AttentionSite> sites_;  ///< The attention layers of the listed method, one per combo box item.
};

}  // namespace

QWidget* make_control_row(std::initializer_list<QWidget*> children) {
  auto* control_row = new QWidget;
  make_row_layout(control_row, children, 10)->setContentsMargins(10, 6, 10, 6);
  return control_row;
}

DecodePanel* make_cache_panel(PanelContext& context) { return new CachePanel(context); }
DecodePanel* make_attention_panel(PanelContext& context) { return new AttentionPanel(context); }

}  // namespace ptescope::views
