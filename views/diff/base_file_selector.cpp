#include "views/diff/base_file_selector.h"

#include <QFileDialog>

#include "render/fonts.h"
#include "views/widgets/dialogs.h"

namespace ptescope::views {

BaseFileSelector::BaseFileSelector(const Document& document, bool select_first, std::function<void()> on_changed)
    : document_(document), on_changed_(std::move(on_changed)) {
  setAccessibleName("File to compare with");
  setSizeAdjustPolicy(AdjustToContents);
  addItems({"None", "Another file…"});
  // The files are listed between "None" and "Another file…", so a `count()` above 2 means that there is a file.
  add_open_files();
  if (select_first && count() > 2) setCurrentIndex(1);
  connect(this, &QComboBox::activated, this,
          [this](int index) { index + 1 == count() ? show_open_dialog() : on_changed_(); });
}

std::filesystem::path BaseFileSelector::get_path() const { return to_path(currentData().toString()); }

int BaseFileSelector::add_file(const std::filesystem::path& path) {
  const QString full_path = from_path(path);
  // Include the parent directory in the label, since two exports often have the same file name.
  if (findData(full_path) < 0)
    insertItem(count() - 1, render::to_display_text((path.parent_path().filename() / path.filename()).string()),
               full_path);
  return findData(full_path);
}

void BaseFileSelector::add_open_files() {
  for (const Document* other : Document::get_open_documents()) {
    if (other != &document_) add_file(other->get_path());
  }
}

void BaseFileSelector::showPopup() {
  add_open_files();
  QComboBox::showPopup();
}

void BaseFileSelector::show_open_dialog() {
  const QString path = QFileDialog::getOpenFileName(this, "Compare with", from_path(document_.get_path().parent_path()),
                                                    "ExecuTorch programs (*.pte *.bpte *.ptn)");
  setCurrentIndex(path.isEmpty() ? 0 : add_file(to_path(path)));
  on_changed_();
}

std::function<std::shared_ptr<const analysis::Analysis>()> BaseFileSelector::make_loader() const {
  return [path = get_path()] {
    return path.empty() ? nullptr : analysis::make_shared_analysis(format::load_program(path));
  };
}

}  // namespace ptescope::views
