#pragma once

#include <QWidget>
#include <functional>
#include <initializer_list>

#include "views/decode/driver.h"
#include "views/decode/token_formatter.h"
#include "views/document.h"

namespace ptescope::views {

/// The state shared by the panels of one decode view.
struct PanelContext {
  Document& document;
  SessionDriver driver;
  TokenFormatter token_formatter;

  const decode::SessionSnapshot& get_snapshot() const { return *driver.get_snapshot(); }
  /// The sequence at the driver's batch index, or null before a prompt has started.
  const decode::Sequence* get_focused_sequence() const {
    return driver.get_batch_index() < std::ssize(get_snapshot().sequences)
               ? &get_snapshot().sequences[driver.get_batch_index()]
               : nullptr;
  }
};

/// Displays one aspect of the session, and refreshes only while it is visible.
class DecodePanel : public QWidget {
 public:
  explicit DecodePanel(PanelContext& context) : context_(context) {
    connect(&context.driver, &SessionDriver::state_changed, this, &DecodePanel::refresh_if_visible);
  }

 protected:
  virtual void refresh_contents() = 0;
  void refresh_if_visible() {
    if (isVisible() && context_.driver.get_analysis()) refresh_contents();
  }
  void showEvent(QShowEvent* /*event*/) override { refresh_if_visible(); }

  PanelContext& context_;
};

/// A horizontal row of controls with margins. A null child is stretchable space.
QWidget* make_control_row(std::initializer_list<QWidget*> children);

DecodePanel* make_cache_panel(PanelContext& context);
DecodePanel* make_attention_panel(PanelContext& context);
DecodePanel* make_tensor_panel(PanelContext& context);
DecodePanel* make_candidate_panel(PanelContext& context);
/// `on_compare` receives the last step of the branch that the user selects, or nullopt for the current branch.
DecodePanel* make_branch_panel(PanelContext& context, std::function<void(std::optional<int>)> on_compare);
DecodePanel* make_breakpoint_panel(PanelContext& context);

/// Sets or clears a breakpoint on the selected instruction, or on writes to the selected tensor.
void toggle_breakpoint(PanelContext& context);

}  // namespace ptescope::views
