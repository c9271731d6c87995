#pragma once

#include <QCheckBox>
#include <QGridLayout>
#include <QLabel>
#include <QWidget>
#include <functional>
#include <vector>

#include "core/plan/recipe.h"

namespace ptescope::views {

/// A waterfall chart of one method's working memory (the size of its arenas minus their state): the sizes before and
/// after replanning, and the bytes saved by each step. Each rewrite's row has a checkbox that enables the rewrite.
class WaterfallChart : public QWidget {
 public:
  explicit WaterfallChart(const std::function<void(plan::Rewrite rewrite, bool is_enabled)>& on_toggled);

  void show_settings(const plan::ReplanSettings& settings);
  void show_savings(const plan::MethodReplan& method_replan);

 private:
  class Bar;
  struct Row {
    QWidget* title;  ///< A `QCheckBox` in a rewrite's row, and otherwise a `QLabel`.
    Bar* bar;
    QLabel* value_label;
  };

  Row add_row(QWidget* title);

  QGridLayout* grid_;
  Row before_row_;
  Row quantized_io_row_;
  Row max_shape_row_;              ///< The saving from reducing the upper bounds of dynamic input shapes.
  std::vector<Row> rewrite_rows_;  ///< Indexed by `plan::Rewrite`.
  Row packing_row_;
  Row after_row_;
};

}  // namespace ptescope::views
