#include "views/document.h"

#include <QDateTime>
#include <QDir>
#include <QFileInfo>

#include "core/check/check.h"
#include "core/format/save.h"
#include "core/support/files.h"
#include "render/fonts.h"

namespace ptescope::views {
namespace {

constexpr int kDebounceMilliseconds = 300;
constexpr std::size_t kMaxHistoryEntries = 1000;

/// Returns the program file at `path` and, unless `analysis` is null, the program's external data files.
QList<QFileInfo> list_source_files(const std::filesystem::path& path, const analysis::Analysis* analysis) {
  QList<QFileInfo> files{QFileInfo(path)};
  if (!analysis) return files;
  for (const SourceFile& data_file : analysis->program->data_files) files << QFileInfo(data_file.path);
  return files;
}

std::vector<const Document*>& get_document_registry() {
  static std::vector<const Document*> documents;
  return documents;
}

}  // namespace

Document::Document(std::filesystem::path path, format::LoadOptions options) : path_(std::move(path)) {
  // An exporter writes the file in several steps, so debounce the change notifications.
  debounce_timer_.setSingleShot(true);
  debounce_timer_.setInterval(kDebounceMilliseconds);
  connect(&watcher_, &QFileSystemWatcher::fileChanged, &debounce_timer_, qOverload<>(&QTimer::start));
  connect(&watcher_, &QFileSystemWatcher::directoryChanged, &debounce_timer_, qOverload<>(&QTimer::start));
  connect(&debounce_timer_, &QTimer::timeout, this, [this] {
    if (serialize_file_metadata() != loaded_file_metadata_) reload_program();
  });
  load_with_options(std::move(options));
  get_document_registry().push_back(this);
}

Document::~Document() { std::erase(get_document_registry(), this); }

const std::vector<const Document*>& Document::get_open_documents() { return get_document_registry(); }

QString Document::get_display_name() const {
  const QFileInfo file(path_);
  const QString text =
      file.baseName() == "model" ? file.absoluteDir().dirName() + '/' + file.fileName() : file.fileName();
  return render::to_display_text(text.toStdString());
}

QString Document::serialize_file_metadata() const {
  QString text;
  for (const QFileInfo& file : list_source_files(path_, analysis_.get())) {
    text += QString("%1 %2;").arg(file.size()).arg(file.metadataChangeTime().toMSecsSinceEpoch());
  }
  return text;
}

/// Watches each source file and its directory. `watcher_` stops watching a file that is replaced, so only a change of
/// the directory reports the new file.
void Document::watch_source_files() {
  for (const QFileInfo& file : list_source_files(path_, analysis_.get())) {
    if (file.exists()) watcher_.addPaths({file.absoluteFilePath(), file.absolutePath()});
  }
}

void Document::load_with_options(format::LoadOptions options) {
  options_ = std::move(options);
  loaded_file_metadata_ = serialize_file_metadata();
  watch_source_files();
  load_job_.start(
      "Loading " + get_display_name(),
      [path = path_, options = options_](const std::stop_token&) {
        auto analysis = analysis::make_shared_analysis(format::load_program(path, options));
        std::ranges::for_each(format::list_source_bytes(*analysis->program), require_unchanged_file);
        return analysis;
      },
      [this](std::shared_ptr<const analysis::Analysis> analysis) { set_analysis(std::move(analysis)); },
      [this](const QString& message) {
        error_ = message;
        emit load_finished();
      });
}

void Document::set_analysis(std::shared_ptr<const analysis::Analysis> analysis) {
  const auto previous_analysis = std::exchange(analysis_, std::move(analysis));
  if (list_source_files(path_, analysis_.get()) != list_source_files(path_, previous_analysis.get())) {
    // The load found other data files. Keep the program file's entry, so that a write during the load is detected.
    loaded_file_metadata_ = loaded_file_metadata_.section(';', 0, 0) + ';' + serialize_file_metadata().section(';', 1);
  }
  // Keep the selection across a reload if the new program has a method with the same name.
  render::ProgramLocation location{analysis_->get_main_method_index()};
  if (previous_analysis && render::is_valid_location(*previous_analysis, get_selection())) {
    const Program& program = *analysis_->program;
    if (const Method* same_name_method =
            program.find_method(previous_analysis->program->methods[get_selection().method].name)) {
      render::ProgramLocation previous_selection = get_selection();
      previous_selection.method = location.method = static_cast<int>(same_name_method - program.methods.data());
      if (render::is_valid_location(*analysis_, previous_selection)) location = previous_selection;
    }
  }
  history_ = {{get_view_name(), location, ++last_entry_id_}};
  history_index_ = 0;
  error_.clear();
  findings_.reset();
  watch_source_files();
  const auto publish_findings = [this](std::vector<check::Finding> findings) {
    findings_ = std::move(findings);
    emit findings_ready();
  };
  check_job_.start(
      "Checking", [analysis = analysis_](const std::stop_token&) { return check::run_checks(*analysis); },
      publish_findings,
      [publish_findings](const QString& message) {
        publish_findings(
            {{.rule = "not-checked", .severity = check::Severity::Warning, .message = message.toStdString()}});
      });
  emit load_finished();
}

render::ProgramLocation Document::resolve_instruction(render::ProgramLocation location) const {
  if (!location.storage || location.instruction) return location;
  const analysis::Storage& storage = render::get_graph_at(*analysis_, location).dataflow.storages[*location.storage];
  const std::optional<int> current_instruction_index = get_selection().get_instruction_in(location);
  if (current_instruction_index && storage.placement && storage.is_live(*current_instruction_index)) {
    location.instruction = current_instruction_index;
  } else if (!storage.accesses.empty()) {
    location.instruction = storage.accesses.front().instruction_index;
  }
  return location;
}

void Document::navigate_to(const QString& view_name, render::ProgramLocation location) {
  HistoryEntry next_entry{view_name,
                          analysis_ && render::is_valid_location(*analysis_, location)
                              ? resolve_instruction(std::move(location))
                              : get_selection(),
                          ++last_entry_id_};
  if (next_entry.view == this->get_view_name() && next_entry.location == get_selection()) return;
  history_.resize(history_index_ + 1);
  if (history_.size() == kMaxHistoryEntries) history_.erase(history_.begin());
  history_.push_back(std::move(next_entry));
  history_index_ = static_cast<int>(history_.size()) - 1;
  emit selection_changed();
}

void Document::replace_selection(render::ProgramLocation location) {
  if (!analysis_ || !render::is_valid_location(*analysis_, location) || location == get_selection()) return;
  history_[history_index_] = {get_view_name(), resolve_instruction(std::move(location)), ++last_entry_id_};
  emit selection_changed();
}

void Document::navigate_history(int offset) {
  if (!can_navigate_history(offset)) return;
  history_index_ += offset;
  emit selection_changed();
}

}  // namespace ptescope::views
