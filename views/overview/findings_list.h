#pragma once

#include <QWidget>

#include "views/document.h"

namespace ptescope::views {

/// Lists the document's findings, each with its suggested fix and a link to its location. Only the first few are shown
/// until the user clicks a button to show more.
class FindingsList : public QWidget {
 public:
  explicit FindingsList(Document& document);

 private:
  /// Replaces `entries_` with a widget that lists the first `max_count` findings.
  void populate_list(std::size_t max_count);
  QWidget* make_finding_widget(const check::Finding& finding);

  Document& document_;
  QWidget* entries_ = nullptr;
};

}  // namespace ptescope::views
