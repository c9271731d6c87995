#include "views/widgets/dialogs.h"

#include <QFileDialog>
#include <QMessageBox>
#include <QStandardPaths>
#include <algorithm>

#include "render/fonts.h"

namespace ptescope::views {
namespace {

/// The canonical paths, each ending in '/', that were passed to `register_temporary_directory`.
QStringList& get_temporary_directories() {
  static QStringList directories;
  return directories;
}

/// Returns true if `directory` is a registered temporary directory or is inside one.
bool is_temporary_directory(const QString& directory) {
  const QString path = QFileInfo(directory).canonicalFilePath() + '/';
  return std::ranges::any_of(get_temporary_directories(), [&](const QString& root) { return path.startsWith(root); });
}

}  // namespace

std::filesystem::path to_path(const QString& name) { return QFile::encodeName(name).toStdString(); }

QString from_path(const std::filesystem::path& path) { return QFile::decodeName(path.c_str()); }

void register_temporary_directory(const std::filesystem::path& directory) {
  get_temporary_directories() << QFileInfo(from_path(directory)).canonicalFilePath() + '/';
}

QString get_default_save_directory() {
  for (const QString& directory :
       {QDir::currentPath(), QStandardPaths::writableLocation(QStandardPaths::DocumentsLocation)}) {
    if (QFileInfo(directory).isWritable() && !is_temporary_directory(directory)) return directory;
  }
  return QDir::homePath();
}

QString suggest_save_path(std::filesystem::path file, std::string_view suffix) {
  const QFileInfo suggestion(from_path(file.replace_extension().concat(suffix)));
  return is_temporary_directory(suggestion.absolutePath())
             ? QDir(get_default_save_directory()).filePath(suggestion.fileName())
             : suggestion.absoluteFilePath();
}

void show_save_dialog(QWidget* parent, const QString& title, const QString& suggested_path, const QString& filters,
                      const std::function<void(const std::filesystem::path&)>& write) {
  // Make `suggested_path` absolute: given only a file name, QFileDialog opens in the last directory that it visited.
  QFileDialog dialog(parent, title, QDir(get_default_save_directory()).absoluteFilePath(suggested_path), filters);
  dialog.setAcceptMode(QFileDialog::AcceptSave);
  const auto update_default_suffix = [&](const QString& filter) {
    dialog.setDefaultSuffix(filter.section("*.", 1).chopped(1));  // "Recipes (*.json)" gives "json".
  };
  update_default_suffix(dialog.selectedNameFilter());
  QObject::connect(&dialog, &QFileDialog::filterSelected, update_default_suffix);
  if (dialog.exec() != QDialog::Accepted) return;
  try {
    write(to_path(dialog.selectedFiles().front()));
  } catch (const std::exception& error) {
    QMessageBox box(QMessageBox::Warning, title, render::to_display_text(error.what()), QMessageBox::Ok, parent);
    box.setTextFormat(Qt::PlainText);
    box.exec();
  }
}

}  // namespace ptescope::views
