#pragma once

#include <QComboBox>
#include <QLineEdit>
#include <QScrollArea>
#include <functional>
#include <memory>

#include "core/decode/convention.h"
#include "core/program/array.h"

namespace ptescope::views {

/// A method selector and a text field for each input, for calling any method manually.
class CallForm : public QWidget {
 public:
  struct Request {
    int method = 0;  ///< An index into `Program::methods`.
    /// Builds the method's inputs from the field texts. It reads files and allocates arrays, so call it from a job.
    std::function<std::vector<HostValue>()> make_inputs;
  };

  /// `on_method_selected` receives the index of the method that the user selects.
  explicit CallForm(std::function<void(int)> on_method_selected);

  void show_method(std::shared_ptr<const analysis::Analysis> analysis, int method_index);
  Request build_request() const;

 private:
  std::shared_ptr<const analysis::Analysis> analysis_;
  QComboBox* method_combo_ = new QComboBox;
  QScrollArea* fields_area_ = new QScrollArea;
  std::vector<QLineEdit*> fields_;
};

/// Opens a dialog in which the user assigns a role to each input of each method.
void show_input_role_dialog(QWidget* parent, const analysis::Analysis& analysis,
                            const decode::CallingConvention& convention,
                            std::function<void(std::vector<decode::RoleAssignment>)> on_assigned);

}  // namespace ptescope::views
