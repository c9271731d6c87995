#pragma once

#include <QStackedWidget>
#include <map>

#include "views/view.h"
#include "views/widgets/common_widgets.h"

namespace ptescope::app {

/// The container for one view type. It holds one view per document, created when the view is first shown.
class Pane : public QStackedWidget {
 public:
  /// The widget at index 0 is a blank placeholder, shown while the pane has no document.
  explicit Pane(const views::ViewEntry& entry) : entry_(entry) { addWidget(new QWidget); }

  /// The initial size of a dock.
  QSize sizeHint() const override { return {300, 220}; }
  const views::ViewEntry& get_entry() const { return entry_; }
  /// Returns the displayed view, or null while the placeholder is displayed.
  views::View* get_view() const { return dynamic_cast<views::View*>(currentWidget()); }

  /// Displays the view of `document`, creating it if necessary. A hidden pane defers this until it is shown.
  /// `document` must have at least one method. If it is null, the placeholder is displayed.
  void set_document(views::Document* document) {
    document_ = document;
    if (!document) return setCurrentIndex(0);
    if (!isVisible()) return;
    views::View*& view = views_[document];
    if (!view) {
      view = entry_.create_view(*document);
      view->setAccessibleName(entry_.title);
      addWidget(view);
      views::set_tab_order(*view);
    }
    setCurrentWidget(view);
  }

  void destroy_view(const views::Document& document) {
    if (document_ == &document) set_document(nullptr);
    if (const auto node = views_.extract(&document)) delete node.mapped();
  }

 protected:
  void showEvent(QShowEvent* /*event*/) override { set_document(document_); }

 private:
  const views::ViewEntry& entry_;
  views::Document* document_ = nullptr;
  std::map<const views::Document*, views::View*> views_;
};

}  // namespace ptescope::app
