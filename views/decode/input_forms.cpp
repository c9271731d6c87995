#include "views/decode/input_forms.h"

#include <QDialog>
#include <QDialogButtonBox>
#include <QFileDialog>
#include <QFormLayout>
#include <QStyle>

#include "core/decode/arrays.h"
#include "core/support/error.h"
#include "render/fonts.h"
#include "views/widgets/common_widgets.h"

namespace ptescope::views {
namespace {

/// The maximum number of input widgets in `CallForm` and in the role dialog, since creating more would block the UI
/// thread. The remaining inputs keep their defaults.
constexpr int kMaxInputFields = 256;

/// Whether the input is a state buffer, such as a KV cache, that the caller passes to the method in each call.
bool is_caller_owned_state(const analysis::MethodAnalysis& method, int input_index) {
  return std::ranges::contains(method.state, std::optional(input_index), &analysis::StateBuffer::input_index);
}

QLabel* make_input_label(const Method& method, int input_index) {
  return make_label(QString("Input %1   ").arg(input_index) +
                    render::to_display_text(describe_value(method, method.inputs[input_index])));
}

QString format_input_placeholder(const analysis::MethodAnalysis& method, int input_index) {
  const Tensor* tensor = method.method->get_tensor(method.method->inputs[input_index]);
  if (!tensor) return "The exported value";
  const QString default_value = is_caller_owned_state(method, input_index) ? "The current state"
                                : is_floating_point(tensor->dtype)         ? "Random"
                                                                           : "Zeros";
  return default_value + ". Or type zeros, ones, random, numbers or a .npy file";
}

}  // namespace

CallForm::CallForm(std::function<void(int)> on_method_selected) {
  method_combo_->setAccessibleName("Method to call");
  fields_area_->setAccessibleName("Inputs");
  fields_area_->setWidgetResizable(true);
  fields_area_->setFrameShape(QFrame::NoFrame);
  QBoxLayout* form_layout = make_row_layout(this, {method_combo_, fields_area_}, 12);
  form_layout->setContentsMargins(10, 8, 10, 8);
  form_layout->setAlignment(method_combo_, Qt::AlignTop);
  connect(method_combo_, &QComboBox::activated, this, std::move(on_method_selected));
}

void CallForm::show_method(std::shared_ptr<const analysis::Analysis> analysis, int method_index) {
  // The dynamic property "shown" holds the index of the method that `fields_` were created for.
  if (analysis == analysis_ && method_combo_->property("shown") == method_index) return;
  analysis_ = std::move(analysis);
  method_combo_->clear();
  for (const Method& program_method : analysis_->program->methods)
    method_combo_->addItem(render::to_display_text(program_method.name));
  method_combo_->setCurrentIndex(method_index);
  method_combo_->setProperty("shown", method_index);

  const analysis::MethodAnalysis& method_analysis = analysis_->methods[method_index];
  auto* page = new QWidget;
  auto* form = new QFormLayout(page);
  form->setContentsMargins({});
  fields_.clear();
  for (int input_index = 0; input_index < std::min<int>(std::ssize(method_analysis.method->inputs), kMaxInputFields);
       ++input_index) {
    QLineEdit* field = fields_.emplace_back(new QLineEdit);
    field->setAccessibleName(QString("Input %1").arg(input_index));
    field->setPlaceholderText(format_input_placeholder(method_analysis, input_index));
    QAction* browse_action =
        field->addAction(style()->standardIcon(QStyle::SP_DirOpenIcon), QLineEdit::TrailingPosition);
    connect(browse_action, &QAction::triggered, field, [field] {
      const QString path = QFileDialog::getOpenFileName(field, "Choose an input", {}, "NumPy arrays (*.npy)");
      if (!path.isEmpty()) field->setText(path);
    });
    form->addRow(make_input_label(*method_analysis.method, input_index), field);
  }
  if (fields_.empty()) form->addRow(make_label("The method has no inputs.", TextStyle::Dim));
  fields_area_->setWidget(page);
  fields_area_->setFixedHeight(std::clamp(page->sizeHint().height(), method_combo_->sizeHint().height(), 114));
}

CallForm::Request CallForm::build_request() const {
  const int method_index = method_combo_->currentIndex();
  std::vector<std::string> input_specs(analysis_->program->methods[method_index].inputs.size());
  for (std::size_t input_index = 0; input_index < fields_.size(); ++input_index)
    input_specs[input_index] = fields_[input_index]->text().trimmed().toStdString();
  return {method_index, [analysis = analysis_, method_index, input_specs] {
            const analysis::MethodAnalysis& method_analysis = analysis->methods[method_index];
            std::vector<HostValue> inputs(input_specs.size());
            for (int input_index = 0; input_index < std::ssize(input_specs); ++input_index) {
              if (input_specs[input_index].empty() && is_caller_owned_state(method_analysis, input_index)) continue;
              try {
                inputs[input_index] =
                    decode::parse_input(method_analysis.method->values[method_analysis.method->inputs[input_index]],
                                        input_specs[input_index]);
              } catch (const Error& error) {
                throw_error("input {}: {}", input_index, error.what());
              }
            }
            return inputs;
          }};
}

void show_input_role_dialog(QWidget* parent, const analysis::Analysis& analysis,
                            const decode::CallingConvention& convention,
                            std::function<void(std::vector<decode::RoleAssignment>)> on_assigned) {
  auto* page = new QWidget;
  auto* form = new QFormLayout(page);
  std::vector<std::pair<decode::RoleAssignment, QComboBox*>> role_combos;
  for (int method_index = 0; method_index < std::ssize(analysis.methods); ++method_index) {
    const Method& method = *analysis.methods[method_index].method;
    const auto decoder = std::ranges::find(convention.decoders, method_index, &decode::EntryPoint::method);
    const decode::EntryPoint* entry_point = decoder != convention.decoders.end() ? &*decoder
                                            : convention.encoder && convention.encoder->method == method_index
                                                ? &*convention.encoder
                                                : nullptr;
    if (!method.inputs.empty()) form->addRow(make_label(render::to_display_text(method.name), TextStyle::Heading));
    for (int input_index = 0; input_index < std::ssize(method.inputs) && role_combos.size() < kMaxInputFields;
         ++input_index) {
      if (is_caller_owned_state(analysis.methods[method_index], input_index)) continue;
      auto* role_combo = new QComboBox;
      role_combo->setAccessibleName(render::to_display_text(method.name) + QString(" input %1").arg(input_index));
      for (int role_index = 0; role_index < decode::kInputRoleCount; ++role_index)
        role_combo->addItem(render::to_display_text(decode::get_role_name(static_cast<decode::InputRole>(role_index))));
      role_combo->setCurrentIndex(entry_point ? static_cast<int>(entry_point->roles[input_index]) : 0);
      form->addRow(make_input_label(method, input_index), role_combo);
      role_combos.push_back({{method.name, input_index}, role_combo});
    }
  }
  auto* dialog = new QDialog(parent);
  dialog->setWindowTitle("Assign the inputs");
  dialog->setAttribute(Qt::WA_DeleteOnClose);
  auto* buttons = new QDialogButtonBox(QDialogButtonBox::Ok | QDialogButtonBox::Cancel);
  const QString help =
      "'start' is the position of a call's first token; 'positions' holds the position of each token. "
      "Lengths include the call's tokens. Masks are causal.";
  make_column_layout(dialog, {make_wrapping_label(help, TextStyle::Dim), make_scroll_area(page), buttons}, 8)
      ->setContentsMargins(12, 12, 12, 12);
  QObject::connect(buttons, &QDialogButtonBox::accepted, dialog, &QDialog::accept);
  QObject::connect(buttons, &QDialogButtonBox::rejected, dialog, &QDialog::reject);
  QObject::connect(dialog, &QDialog::accepted, parent, [role_combos, on_assigned = std::move(on_assigned)] {
    std::vector<decode::RoleAssignment> assignments;
    for (const auto& [assignment, role_combo] : role_combos) {
      assignments.push_back(
          {assignment.method, assignment.input_index, static_cast<decode::InputRole>(role_combo->currentIndex())});
    }
    on_assigned(std::move(assignments));
  });
  dialog->resize(460, 420);
  dialog->open();
}

}  // namespace ptescope::views
