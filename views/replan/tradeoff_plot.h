#pragma once

#include <QWidget>
#include <functional>
#include <optional>
#include <vector>

#include "core/plan/tradeoffs.h"

namespace ptescope::views {

/// Plots RAM against estimated run time, with one point per plan. A click or an arrow key chooses a plan.
class TradeoffPlot : public QWidget {
 public:
  explicit TradeoffPlot(std::function<void(const plan::Tradeoff&)> on_chosen);

  /// `tradeoffs` is a Pareto front, fastest plan first. While it is empty, the plot says that it is being computed.
  void show_tradeoffs(std::vector<plan::Tradeoff> tradeoffs);
  /// Marks the plan that is previewed, which need not be one of the plotted plans.
  void show_current_plan(const plan::Tradeoff& current);

 protected:
  bool event(QEvent* event) override;
  void paintEvent(QPaintEvent* event) override;
  void mousePressEvent(QMouseEvent* event) override;
  void keyPressEvent(QKeyEvent* event) override;

 private:
  QRectF get_plot_rect() const;
  /// Returns the values at the top right corner of the plot. Both axes start at 0.
  plan::Tradeoff get_axis_limits() const;
  QPointF get_position(const plan::Tradeoff& tradeoff) const;
  /// Returns the plotted plan that is closest to `position`, or null if none is plotted.
  const plan::Tradeoff* find_nearest_plan(QPointF position) const;

  std::function<void(const plan::Tradeoff&)> on_chosen_;
  std::vector<plan::Tradeoff> tradeoffs_;
  plan::Tradeoff current_;
};

}  // namespace ptescope::views
