#include "views/decode/prompt_form.h"

#include <QFileDialog>
#include <QFormLayout>
#include <QKeyEvent>
#include <QMenu>
#include <QWidgetAction>

#include "core/support/text.h"
#include "render/fonts.h"
#include "views/widgets/common_widgets.h"
#include "views/widgets/dialogs.h"

namespace ptescope::views {
namespace {

/// The item data of "Token ids" in `format_combo_`. The data of every other item is a `decode::ChatFormat`.
constexpr int kTokenIdsFormat = -1;
/// The default prompt. It is from the training text of the bundled example model, and is valid for any model.
constexpr const char* kDefaultPrompt = "The Rays of Light";

/// Sets the height of `edit` to fit its text, from 1 to 4 lines, plus 14 pixels of frame and padding.
void fit_height_to_lines(QPlainTextEdit& edit) {
  const int line_count = std::clamp(edit.document()->lineCount(), 1, 4);
  edit.setVerticalScrollBarPolicy(line_count < 4 ? Qt::ScrollBarAlwaysOff : Qt::ScrollBarAsNeeded);
  edit.setFixedHeight(line_count * edit.fontMetrics().lineSpacing() + 14);
}

}  // namespace

PromptForm::PromptForm() {
  add_prompt_button_ = make_button("Add prompt", "Decode another prompt in the same batch", [this] { add_prompt(); });
  tokenizer_button_ = make_button("Tokenizer…", "Choose a tokenizer file", [this] {
    const QString path = QFileDialog::getOpenFileName(this, "Choose a tokenizer", {},
                                                      "Tokenizers (*.json *.model *.bin);;All files (*)");
    if (!path.isEmpty()) open_tokenizer(to_path(path));
  });
  bos_checkbox_->setToolTip("Start each prompt with the beginning-of-text token");
  format_combo_->setAccessibleName("Prompt format");
  format_combo_->setSizeAdjustPolicy(QComboBox::AdjustToContents);
  auto* sampling_button = new QPushButton("Sampling");
  sampling_button->setMenu(new QMenu(sampling_button));
  auto* sampling_form_action = new QWidgetAction(sampling_button);
  sampling_form_action->setDefaultWidget(make_sampling_form());
  sampling_button->menu()->addAction(sampling_form_action);

  auto* side_controls = new QWidget;
  make_row_layout(side_controls, {add_prompt_button_, format_combo_, bos_checkbox_, sampling_button, tokenizer_button_},
                  8);
  QBoxLayout* form_layout = make_row_layout(this, {}, 8);
  form_layout->setContentsMargins(10, 8, 10, 8);
  form_layout->addLayout(prompt_layout_, 1);
  form_layout->addWidget(side_controls, 0, Qt::AlignTop);
  prompt_layout_->setSpacing(4);
  add_prompt();
  setFocusProxy(prompt_edits_.front());
  set_tokenizer(nullptr, {});
  for (QCheckBox* box : {bos_checkbox_, stepwise_checkbox_, stop_tokens_checkbox_})
    connect(box, &QCheckBox::clicked, this, &PromptForm::edited);
  connect(extra_stop_tokens_edit_, &QLineEdit::editingFinished, this, &PromptForm::edited);
  for (QSpinBox* box : {max_tokens_, top_k_, seed_}) connect(box, &QSpinBox::valueChanged, this, &PromptForm::edited);
  for (QDoubleSpinBox* box : {temperature_, top_p_})
    connect(box, &QDoubleSpinBox::valueChanged, this, &PromptForm::edited);
  connect(format_combo_, &QComboBox::activated, this, &PromptForm::update_fields);
}

QWidget* PromptForm::make_sampling_form() {
  temperature_->setRange(0, 10);
  temperature_->setSingleStep(0.1);
  temperature_->setSpecialValueText("Greedy");
  top_p_->setRange(0.01, 1);
  top_p_->setSingleStep(0.05);
  top_p_->setValue(1);
  for (QSpinBox* box : {top_k_, seed_, max_tokens_}) box->setRange(0, std::numeric_limits<int>::max());
  top_k_->setSpecialValueText("All");
  max_tokens_->setSpecialValueText("No limit");
  stop_tokens_checkbox_->setChecked(true);
  extra_stop_tokens_edit_->setPlaceholderText("Ids, such as 13, 198");
  const auto update_sampling_fields = [this](double temperature) {
    for (QWidget* field : std::initializer_list<QWidget*>{top_k_, top_p_, seed_}) field->setEnabled(temperature > 0);
  };
  connect(temperature_, &QDoubleSpinBox::valueChanged, this, update_sampling_fields);
  update_sampling_fields(0);

  auto* page = new QWidget;
  auto* form = new QFormLayout(page);
  const std::initializer_list<std::pair<const char*, QWidget*>> fields = {{"Temperature", temperature_},
                                                                          {"Top-k", top_k_},
                                                                          {"Top-p", top_p_},
                                                                          {"Seed", seed_},
                                                                          {"New tokens", max_tokens_},
                                                                          {"Stop", stop_tokens_checkbox_},
                                                                          {"Also stop at", extra_stop_tokens_edit_},
                                                                          {"Prefill", stepwise_checkbox_}};
  for (const auto& [name, field] : fields) {
    field->setAccessibleName(name);
    form->addRow(name, field);
  }
  return page;
}

void PromptForm::add_prompt() {
  auto* edit = prompt_edits_.emplace_back(new QPlainTextEdit);
  edit->setAccessibleName(QString("Prompt %1").arg(prompt_edits_.size()));
  edit->setTabChangesFocus(true);
  edit->installEventFilter(this);
  prompt_layout_->addWidget(edit);
  fit_height_to_lines(*edit);
  connect(edit, &QPlainTextEdit::textChanged, this, [this, edit] {
    fit_height_to_lines(*edit);
    emit edited();
  });
  if (prompt_edits_.size() > 1) edit->setFocus();
  update_fields();
}

bool PromptForm::eventFilter(QObject* /*watched*/, QEvent* event) {
  const auto* key_event = event->type() == QEvent::KeyPress ? static_cast<QKeyEvent*>(event) : nullptr;
  const bool is_submit_key = key_event && (key_event->key() == Qt::Key_Return || key_event->key() == Qt::Key_Enter) &&
                             !key_event->modifiers().testFlag(Qt::ShiftModifier);
  if (is_submit_key) emit submitted();
  return is_submit_key;
}

void PromptForm::set_convention(const decode::CallingConvention& convention) {
  convention_ = convention;
  update_fields();
}

void PromptForm::open_tokenizer(const std::filesystem::path& path) {
  job_.start(
      "Reading the tokenizer",
      [path](const std::stop_token&) {
        return std::make_shared<const decode::Tokenizer>(decode::load_tokenizer(path));
      },
      [this, path](std::shared_ptr<const decode::Tokenizer> tokenizer) {
        set_tokenizer(std::move(tokenizer), render::to_display_text(path.string()));
      },
      [this](const QString& message) { emit tokenizer_failed(message); });
}

void PromptForm::set_tokenizer(std::shared_ptr<const decode::Tokenizer> tokenizer, const QString& display_path) {
  tokenizer_ = std::move(tokenizer);
  format_combo_->clear();
  if (tokenizer_) {
    format_combo_->addItem("Text", static_cast<int>(decode::ChatFormat::None));
    for (const decode::ChatFormat chat_format : decode::get_supported_chat_formats(*tokenizer_)) {
      format_combo_->addItem(chat_format == decode::ChatFormat::ChatMl ? "ChatML chat" : "Llama 3 chat",
                             static_cast<int>(chat_format));
    }
    tokenizer_button_->setToolTip(Qt::convertFromPlainText(
        display_path + '\n' +
        render::to_display_text(tokenizer_->kind + ", " + format_count(tokenizer_->pieces.size(), "token"))));
    bos_checkbox_->setChecked(!tokenizer_->prefix.empty());
    if (prompt_edits_.front()->toPlainText().isEmpty()) prompt_edits_.front()->insertPlainText(kDefaultPrompt);
  }
  format_combo_->addItem("Token ids", kTokenIdsFormat);
  update_fields();
}

void PromptForm::update_fields() {
  const bool is_token_ids = format_combo_->currentData() == kTokenIdsFormat;
  for (QPlainTextEdit* edit : prompt_edits_) {
    edit->setPlaceholderText(is_token_ids ? "Token ids, such as 1, 20, 3"
                                          : "A prompt. Press Enter to step, or Shift+Enter for a new line.");
  }
  int max_batch_size = 1;
  for (const decode::EntryPoint& entry : convention_.decoders)
    max_batch_size = std::max(max_batch_size, entry.batch_size);
  add_prompt_button_->setVisible(std::ssize(prompt_edits_) < max_batch_size);
  bos_checkbox_->setEnabled(decode::get_bos_token(convention_, tokenizer_.get()).has_value());
  emit edited();
}

decode::ChatFormat PromptForm::get_chat_format() const {
  // `std::max` maps `kTokenIdsFormat` to 0, which is `decode::ChatFormat::None`.
  return static_cast<decode::ChatFormat>(std::max(format_combo_->currentData().toInt(), 0));
}

std::vector<decode::Tokens> PromptForm::encode_prompts() const {
  const std::optional<decode::Token> bos_token = decode::get_bos_token(convention_, tokenizer_.get());
  const bool add_bos = bos_token && bos_checkbox_->isChecked();
  // When unchecked, the checkbox removes only a BOS that the tokenizer adds, never one that the user typed.
  const bool overrides_bos = add_bos || (tokenizer_ && !tokenizer_->prefix.empty());
  std::vector<decode::Tokens> prompts;
  for (const QPlainTextEdit* edit : prompt_edits_) {
    const std::string text = edit->document()
                                 ->toRawText()
                                 .replace(QChar::ParagraphSeparator, '\n')
                                 .replace(QChar::LineSeparator, '\n')
                                 .toStdString();
    if (text.empty() && (!add_bos || edit != prompt_edits_.front())) continue;
    if (format_combo_->currentData() == kTokenIdsFormat) {
      prompts.push_back(add_bos ? decode::add_or_remove_bos(decode::parse_tokens(text), /*add_bos=*/true, bos_token)
                                : decode::parse_tokens(text));
    } else {
      prompts.push_back(decode::encode_prompt(
          *tokenizer_, text, {overrides_bos ? std::optional(add_bos) : std::nullopt, get_chat_format()}, bos_token));
    }
  }
  return prompts;
}

decode::DecodeSettings PromptForm::read_settings() const {
  decode::DecodeSettings settings{.sampling = {temperature_->value(), top_k_->value(), top_p_->value(), seed_->value()},
                                  .stop_tokens = decode::parse_tokens(extra_stop_tokens_edit_->text().toStdString())};
  if (max_tokens_->value() > 0) settings.max_tokens = max_tokens_->value();
  if (stop_tokens_checkbox_->isChecked())
    settings.stop_tokens.append_range(decode::get_stop_tokens(convention_, tokenizer_.get(), get_chat_format()));
  return settings;
}

}  // namespace ptescope::views
