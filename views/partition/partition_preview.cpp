#include "views/partition/partition_preview.h"

#include <QApplication>
#include <QCheckBox>
#include <QClipboard>
#include <QComboBox>
#include <QFileDialog>
#include <QTabBar>
#include <QTabWidget>

#include <fmt/format.h>

#include "core/analysis/describe.h"
#include "core/check/remaining_errors.h"
#include "core/format/save.h"
#include "core/partition/partition.h"
#include "core/partition/payload_writer.h"
#include "core/support/error.h"
#include "core/support/text.h"
#include "render/fonts.h"
#include "render/partition_lanes.h"
#include "views/widgets/canvas.h"
#include "views/widgets/common_widgets.h"
#include "views/widgets/dialogs.h"
#include "views/widgets/location_table.h"

namespace ptescope::views {
namespace {

using Partitionings = std::vector<partition::MethodPartitioning>;  ///< One per method of the program.

class PartitionPreview : public View {
 public:
  explicit PartitionPreview(Document& document) : View(document) {
    profile_combo_->setAccessibleName("Backend profile");
    for (const partition::BackendProfile& profile : profiles_)
      profile_combo_->addItem(render::to_display_text(profile.name));
    profile_combo_->addItem("From a file…");
    // Start with the first profile for whose backend ptescope can write payloads.
    profile_combo_->setCurrentIndex(std::ranges::find_if(profiles_, &partition::BackendProfile::has_own_writer) -
                                    profiles_.begin());
    settings_.profile = profiles_[profile_combo_->currentIndex()];
    connect(profile_combo_, &QComboBox::activated, this, &PartitionPreview::select_profile);
    for (QCheckBox* box : {own_state_checkbox_, match_exporter_checkbox_, nonempty_inputs_checkbox_})
      connect(box, &QCheckBox::clicked, this, &PartitionPreview::rebuild_contents);
    for (QWidget* control : std::initializer_list<QWidget*>{profile_combo_, own_state_checkbox_,
                                                            match_exporter_checkbox_, nonempty_inputs_checkbox_})
      get_toolbar().addWidget(control);
    get_toolbar().addStretch();
    get_toolbar().addWidget(make_button(
        "Copy export options", "Copy Python code that configures the ExecuTorch exporter for this partitioning",
        [this] {
          QApplication::clipboard()->setText(QString::fromStdString(partition::generate_export_snippet(settings_)));
        }));
    get_toolbar().addWidget(set_primary_style(
        make_button("Save As…", "Write the partitioned program, and open it", [this] { save_partitioned_program(); })));

    canvas_->bind_document(document);
    operator_table_->set_placeholder("The method calls no operator that a backend could support.");
    connect(operator_table_, &Table::row_toggled, this, &PartitionPreview::toggle_operator_support);
    tag_table_->set_placeholder("The method has no constants and no state.");
    auto* top_pane = new QWidget;
    make_column_layout(top_pane, {summary_label_, canvas_, reason_label_}, 6)->setContentsMargins(10, 4, 10, 6);
    auto* tables = new QTabWidget;
    tables->setDocumentMode(true);
    tables->tabBar()->setAccessibleName("Tables");
    tables->addTab(operator_table_, "Operators");
    tables->addTab(tag_table_, "State and constants");
    set_body(make_splitter(Qt::Vertical, top_pane, 48, tables, 52));
  }

  render::Picture get_export_picture() override { return make_widget_picture(*canvas_); }

 protected:
  void rebuild_contents() override {
    settings_.move_state_to_delegates = own_state_checkbox_->isChecked();
    settings_.match_exporter = match_exporter_checkbox_->isChecked();
    settings_.has_nonempty_inputs = nonempty_inputs_checkbox_->isChecked();
    nonempty_inputs_checkbox_->setEnabled(settings_.profile.get_writer().mishandles_empty_inputs);
    own_state_checkbox_->setEnabled(settings_.profile.can_own_state);
    match_exporter_checkbox_->setEnabled(settings_.profile.exceeds_exporter());
    partitionings_.reset();
    partition_job_.start(
        "Partitioning",
        [analysis = get_document().get_analysis(), method_index = get_method_location().method,
         settings = settings_](const std::stop_token&) {
          auto partitionings = std::make_shared<const Partitionings>(partition::partition_program(*analysis, settings));
          return std::pair(partitionings,
                           render::build_partition_lanes(analysis, method_index, (*partitionings)[method_index],
                                                         settings.profile.backend));
        },
        [this](auto result) {
          partitionings_ = result.first;
          canvas_->set_scene(std::move(result.second));
          show_body();
          show_partitioning();
          sync_selection();
        },
        make_failure_handler());
  }

  void sync_selection() override {
    if (!partitionings_) return;
    canvas_->show_selection(get_method_location());
    const auto instruction_index = get_document().get_selection().get_instruction_in(get_method_location());
    reason_label_->setText(instruction_index
                               ? render::format_instruction_label(get_selected_method(), *instruction_index) + ": " +
                                     render::to_display_text(get_partitioning().describe_assignment(*instruction_index))
                               : "Select an instruction, here or in any other view, to see why it is not delegated.");
  }

 private:
  render::ProgramLocation get_method_location() const { return {get_document().get_selection().method}; }
  const partition::MethodPartitioning& get_partitioning() const {
    return (*partitionings_)[get_method_location().method];
  }

  void select_profile(int profile_index) {
    if (profile_index == std::ssize(profiles_)) {  // The last item, "From a file…".
      const QString path =
          QFileDialog::getOpenFileName(this, "Open a backend profile", {}, "Backend profiles (*.json)");
      try {
        if (!path.isEmpty()) profiles_.push_back(partition::find_profile(to_path(path)));
      } catch (const Error& error) {
        show_notice("The profile cannot be used", render::to_display_text(error.what()), "Back",
                    [this] { show_body(); });
      }
      // If no profile was loaded, select the previous profile again.
      if (profile_index == std::ssize(profiles_))
        return profile_combo_->setCurrentText(render::to_display_text(settings_.profile.name));
      profile_combo_->insertItem(profile_index, render::to_display_text(profiles_.back().name));
      profile_combo_->setCurrentIndex(profile_index);
    }
    settings_.profile = profiles_[profile_index];
    rebuild_contents();
  }

  void toggle_operator_support(int row) {
    if (!partitionings_) return;
    const Operator& op = *(*outcomes_)[row].op;
    settings_.profile.set_supported(op.name, !settings_.profile.find_support(op));
    toggled_row_ = row;
    rebuild_contents();
  }

  void show_partitioning() {
    const auto delegated_fraction = get_partitioning().flop_counts.get_delegated_fraction();
    summary_label_->setText(render::to_display_text(fmt::format(
        "{}, with {} of the FLOPs. At most {} transferred per call. Peak live memory would be {}; the current "
        "arenas total {}. Existing delegate calls: {}.{}",
        format_count(get_partitioning().partitions.size(), "partition"),
        delegated_fraction ? format_percent(*delegated_fraction) : "an unknown fraction",
        format_bytes(get_partitioning().boundary_bytes), format_bytes(get_partitioning().peak_live_bytes),
        format_bytes(analysis::get_total_arena_bytes(*get_selected_method().method)),
        get_partitioning().describe_existing_calls(),
        settings_.profile.checked_against.empty() ? " This profile has not been validated." : "")));
    populate_operator_table();
    const auto graph = get_shared_graph(get_document(), get_method_location());
    const auto get_tag_decision = [partitionings = partitionings_, method_index = get_method_location().method](
                                      int row) -> const partition::TagDecision& {
      return (*partitionings)[method_index].tags[row];
    };
    tag_table_->set_locations(
        static_cast<int>(get_partitioning().tags.size()),
        [=, location = get_method_location()](int row) { return location.with_storage(get_tag_decision(row).storage); },
        {{"Tensor", [=](int row) { return render::format_storage_label(*graph, get_tag_decision(row).storage); }},
         make_bytes_column("Size",
                           [=](int row) { return graph->dataflow.storages[get_tag_decision(row).storage].bytes; }),
         {"Decision",
          [=](int row) { return render::to_display_text(partition::get_outcome_name(get_tag_decision(row).outcome)); }},
         {.title = "Reason",
          .get_text = [=](int row) { return render::to_display_text(get_tag_decision(row).reason); },
          .stretch = true}});
  }

  void populate_operator_table() {
    outcomes_ = std::make_shared<const std::vector<partition::OperatorOutcome>>(
        partition::list_operator_outcomes(*get_selected_method().method, get_partitioning()));
    // `analysis` is captured only to keep alive the operators that the outcomes point to.
    const auto get_outcome = [outcomes = outcomes_, analysis = get_document().get_analysis()](
                                 int row) -> const partition::OperatorOutcome& { return (*outcomes)[row]; };
    const auto make_outcome_column = [get_outcome](const QString& title,
                                                   int partition::OperatorOutcome::* count_member) {
      // A count of 0 becomes -1, which is shown as an empty cell.
      return make_count_column(
          title, [=](int row) { return get_outcome(row).*count_member > 0 ? get_outcome(row).*count_member : -1; });
    };
    const auto is_supported = [get_outcome, profile = settings_.profile](int row) {
      return static_cast<bool>(profile.find_support(*get_outcome(row).op));
    };
    operator_table_->set_locations(
        static_cast<int>(outcomes_->size()),
        [get_outcome, location = get_method_location()](int row) {
          return location.with_instruction(get_outcome(row).example_instruction);
        },
        {{.title = "Supported operator",
          .get_text = [get_outcome](int row) { return render::to_display_text(get_outcome(row).op->get_short_name()); },
          .is_checked = is_supported},
         make_outcome_column("Delegated", &partition::OperatorOutcome::delegated_count),
         make_outcome_column("Undelegated", &partition::OperatorOutcome::undelegated_count),
         make_outcome_column("Partitions saved if supported", &partition::OperatorOutcome::partitions_saved),
         {.title = "Reason not delegated",
          .get_text = [get_outcome](int row) { return render::to_display_text(get_outcome(row).reason); },
          .stretch = true}});
    operator_table_->highlight_row(std::exchange(toggled_row_, std::nullopt));
  }

  void save_partitioned_program() {
    if (!partitionings_) return;
    // Copy both pointers, since a reload while the dialog is open replaces the analysis and `partitionings_`.
    const auto analysis = get_document().get_analysis();
    const auto partitionings = partitionings_;
    show_save_dialog(
        this, "Save the partitioned program", suggest_save_path(get_document().get_path(), "-partitioned.pte"),
        "ExecuTorch programs (*.pte)", [&, settings = settings_](const std::filesystem::path& path) {
          save_job_.start(
              "Writing the partitions",
              [analysis, settings, partitionings, path](const std::stop_token&) {
                const Program partitioned_program = partition::apply_partitions(*analysis, settings, *partitionings);
                check::require_no_errors(partitioned_program);
                format::save_program(partitioned_program, path);
                return from_path(path);
              },
              [this](const QString& saved_path) { emit get_document().open_requested(saved_path); },
              [this](const QString& message) { show_notice("Save failed", message, "Back", [this] { show_body(); }); });
        });
  }

  std::vector<partition::BackendProfile> profiles_ = partition::get_builtin_profiles();
  partition::PartitionSettings settings_;
  std::shared_ptr<const Partitionings> partitionings_;  ///< Null while `partition_job_` runs, or if it failed.
  QComboBox* profile_combo_ = new QComboBox;
  // These checkboxes set `move_state_to_delegates`, `has_nonempty_inputs` and `match_exporter` in `settings_`.
  QCheckBox* own_state_checkbox_ = new QCheckBox("Delegates may own state");
  QCheckBox* nonempty_inputs_checkbox_ = new QCheckBox("Non-empty inputs");
  QCheckBox* match_exporter_checkbox_ = new QCheckBox("Match the exporter");
  QLabel* summary_label_ = make_wrapping_label();
  Canvas* canvas_ = new Canvas("Partition lanes");
  QLabel* reason_label_ = make_wrapping_label({}, TextStyle::Dim);
  LocationTable* operator_table_ = new LocationTable(get_document(), "Backend operators", "graph");
  std::shared_ptr<const std::vector<partition::OperatorOutcome>> outcomes_;  ///< The rows of `operator_table_`.
  std::optional<int> toggled_row_;  ///< The row to select after partitioning finishes.
  /// Lists where each constant and mutable buffer is stored after partitioning.
  LocationTable* tag_table_ = new LocationTable(get_document(), "Tagging decisions", "graph");
  Job partition_job_;
  Job save_job_{Job::SideEffect::WritesFile};
};

}  // namespace

View* make_partition_preview(Document& document) { return new PartitionPreview(document); }

}  // namespace ptescope::views
