#pragma once

#include <QFileSystemWatcher>
#include <QObject>
#include <QTimer>
#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "core/check/finding.h"
#include "core/format/load.h"
#include "render/program_location.h"
#include "views/job.h"

namespace ptescope::views {

/// An open file and the state that its views share: the analysis, the selection and the navigation history.
/// It loads in the background, and reloads whenever the file changes.
class Document : public QObject {
  Q_OBJECT

 public:
  explicit Document(std::filesystem::path path, format::LoadOptions options = {});

  ~Document() override;
  /// All open documents, oldest first.
  static const std::vector<const Document*>& get_open_documents();

  const std::filesystem::path& get_path() const { return path_; }
  /// The file name, prefixed with its directory name if the base name is "model", since many exports have that name.
  QString get_display_name() const;
  const format::LoadOptions& get_load_options() const { return options_; }
  /// Null until the first successful load. A failed reload keeps the previous analysis.
  const std::shared_ptr<const analysis::Analysis>& get_analysis() const { return analysis_; }
  /// Nullopt until the check job, which starts after each successful load, finishes.
  const std::optional<std::vector<check::Finding>>& get_findings() const { return findings_; }
  /// The error message of the last load, or an empty string if it succeeded.
  const QString& get_error() const { return error_; }
  void reload_program() { load_with_options(options_); }
  /// Reloads with `options`, which may name other data files, an ETRecord or an ETDump.
  void load_with_options(format::LoadOptions options);

  /// The selected location. Its `instruction` is the index of the current instruction, and its `storage`, if set, is
  /// the selected tensor.
  const render::ProgramLocation& get_selection() const { return history_[history_index_].location; }
  /// The `ViewEntry::name` of the active view.
  const QString& get_view_name() const { return history_[history_index_].view; }
  /// A unique ID of the current history entry, with which a view saves and restores its scroll position.
  int get_history_entry_id() const { return history_[history_index_].id; }

  /// Selects `location` in the active view; see `navigate_to`. If `location` has a storage but no instruction, the
  /// current instruction is kept if the storage is in an arena and live at that instruction. Otherwise the instruction
  /// that first accesses the storage, if any, becomes the current instruction.
  void set_selection(render::ProgramLocation location) { navigate_to(get_view_name(), std::move(location)); }
  /// Activates the view named `view_name`, selects `location` as `set_selection` does, and adds a history entry unless
  /// neither the view nor the selection changes. If `location` is invalid, the current selection is kept.
  void navigate_to(const QString& view_name, render::ProgramLocation location);
  /// Changes the selection by replacing the current history entry instead of adding one. Ignores an invalid `location`.
  /// Used for dragging and stepping.
  void replace_selection(render::ProgramLocation location);
  bool can_navigate_history(int offset) const {
    return history_index_ + offset >= 0 && history_index_ + offset < std::ssize(history_);
  }
  /// Moves `offset` entries through the history: -1 is back and 1 is forward. Does nothing if there is no such entry.
  void navigate_history(int offset);

 signals:
  /// A load succeeded or failed.
  void load_finished();
  void findings_ready();
  /// The selection or the active view changed.
  void selection_changed();
  /// A view asks the window to open another file, such as one that it has just written.
  void open_requested(const QString& path);

 private:
  struct HistoryEntry {
    QString view;  ///< The `ViewEntry::name` of the active view.
    render::ProgramLocation location;
    int id = 0;  ///< See `get_history_entry_id`.
  };

  /// Installs the result of a successful load: resets the history, starts `check_job_` and emits `load_finished`.
  void set_analysis(std::shared_ptr<const analysis::Analysis> analysis);
  /// Returns `location` with its `instruction` filled in by the rule that `set_selection` describes.
  render::ProgramLocation resolve_instruction(render::ProgramLocation location) const;
  void watch_source_files();
  /// Returns a string of the size and change time of the program file and each data file, for change detection.
  QString serialize_file_metadata() const;

  std::filesystem::path path_;
  format::LoadOptions options_;
  std::shared_ptr<const analysis::Analysis> analysis_;
  std::optional<std::vector<check::Finding>> findings_;
  QString error_;
  std::vector<HistoryEntry> history_{{"overview", {}, 0}};
  int history_index_ = 0;
  int last_entry_id_ = 0;
  QFileSystemWatcher watcher_;
  QTimer debounce_timer_;         ///< Delays a reload until the change notifications of `watcher_` stop.
  QString loaded_file_metadata_;  ///< The sizes and change times of the source files when the last load started.
  Job load_job_;
  Job check_job_;  ///< Keeps running if a reload fails, since the previous analysis is still shown.
};

}  // namespace ptescope::views
