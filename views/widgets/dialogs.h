#pragma once

#include <QWidget>
#include <filesystem>
#include <functional>

namespace ptescope::views {

/// Converts `name` to a path in the file system's native encoding.
std::filesystem::path to_path(const QString& name);
/// The inverse of `to_path`.
QString from_path(const std::filesystem::path& path);
/// Records that `directory` will be deleted when the process exits, so that no dialog suggests it.
void register_temporary_directory(const std::filesystem::path& directory);
/// The first of the working directory and the user's documents directory that is writable and not temporary, or else
/// the home directory.
QString get_default_save_directory();
/// Returns the path of `file` with its extension replaced by `suffix`. The result is in the default save directory if
/// the directory of `file` is temporary.
QString suggest_save_path(std::filesystem::path file, std::string_view suffix);

/// Asks for a path, calls `write(path)`, and shows the message of any exception that it throws. If the entered name has
/// no extension, the extension of the selected entry of `filters` is appended.
void show_save_dialog(QWidget* parent, const QString& title, const QString& suggested_path, const QString& filters,
                      const std::function<void(const std::filesystem::path&)>& write);

}  // namespace ptescope::views
