#pragma once

#include <QBoxLayout>
#include <QLabel>
#include <QPushButton>
#include <QStackedLayout>
#include <QWidget>
#include <functional>
#include <vector>

#include "render/export.h"
#include "views/document.h"

namespace ptescope::views {

/// Displays one document: a toolbar above either the body widget or a notice that explains why the body is unavailable.
/// A view is created when first shown, after the first load, and tracks the selection only while it is visible.
/// `rebuild_contents` and `sync_selection` are called only for a program that has at least one method.
class View : public QWidget {
 public:
  explicit View(Document& document);

  Document& get_document() const { return document_; }
  /// The picture that "Export view" saves. The default is the body as displayed.
  virtual render::Picture get_export_picture();

 protected:
  /// Called when the analysis or the selected method changes, after any notice has been hidden.
  virtual void rebuild_contents() = 0;
  /// Called when the selection or the current instruction changes, and after `rebuild_contents`.
  virtual void sync_selection() {}

  const analysis::Analysis& get_analysis() const { return *document_.get_analysis(); }
  /// The analysis of the selected method.
  const analysis::MethodAnalysis& get_selected_method() const {
    return get_analysis().methods[document_.get_selection().method];
  }

  /// Makes the toolbar visible, and returns its layout. A view that never calls this function has no toolbar.
  QHBoxLayout& get_toolbar();
  void set_body(QWidget* body);
  /// Replaces the body with a plain-text notice, and with a button that runs `action` if `button_text` is not empty.
  void show_notice(const QString& title, const QString& text, const QString& button_text = {},
                   std::function<void()> action = {});
  void show_body();
  /// Returns a job failure callback that shows the message as a notice, with a button that rebuilds the view.
  Job::FailureCallback make_failure_handler();

  void showEvent(QShowEvent* event) override;

 private:
  void sync_with_document();

  Document& document_;
  std::weak_ptr<const analysis::Analysis> shown_analysis_;
  int shown_method_index_ = -1;      ///< -1 if the contents must be built when the view is next visible.
  int shown_history_entry_id_ = -1;  ///< -1 if `sync_selection` has not run since the last rebuild.
  QWidget* toolbar_;
  QStackedLayout* pages_;  ///< Holds `notice_`, followed by the body widget.
  class Notice* notice_;
};

/// Registers a view with the window. Each view's source file defines one at namespace scope.
struct ViewEntry {
  /// Where the window puts the view: in a central tab, or in the right or bottom dock.
  enum class Area { Tab, Right, Bottom };
  using Factory = std::function<View*(Document&)>;

  /// `name` is the value for `--view` and Document::navigate_to. Tabs are sorted by `order`: overview 10, graph 20,
  /// delegates 30, state 40, timeline 50, replan 60, decode 70, diff 80.
  ViewEntry(int order, QString name, QString title, Factory create_view, Area area = Area::Tab);

  static const std::vector<const ViewEntry*>& get_registered_views();

  int order;
  QString name;
  QString title;
  Factory create_view;
  Area area;
};

/// A `ViewEntry::Factory` for view class `T`: `const ViewEntry kEntry(20, "graph", "Graph", make_view<GraphView>);`
template <class T>
View* make_view(Document& document) {
  return new T(document);
}

}  // namespace ptescope::views
