#pragma once

#include <QBoxLayout>
#include <QCheckBox>
#include <QComboBox>
#include <QDoubleSpinBox>
#include <QLineEdit>
#include <QPlainTextEdit>
#include <QPushButton>
#include <QSpinBox>

#include "core/decode/generate.h"
#include "views/job.h"

namespace ptescope::views {

/// The form for the prompts of a batch, the tokenizer and the sampling settings.
class PromptForm : public QWidget {
  Q_OBJECT

 public:
  PromptForm();

  void set_convention(const decode::CallingConvention& convention);
  /// Loads the tokenizer at `path` in the background.
  void open_tokenizer(const std::filesystem::path& path);
  const std::shared_ptr<const decode::Tokenizer>& get_tokenizer() const { return tokenizer_; }

  /// Returns the tokens of each prompt. An empty prompt is skipped, unless it is the first one and the BOS token is
  /// added. Throws if a prompt cannot be parsed.
  std::vector<decode::Tokens> encode_prompts() const;
  /// Throws if the list of extra stop tokens cannot be parsed.
  decode::DecodeSettings read_settings() const;
  /// Whether the prefill passes one prompt token per call.
  bool is_stepwise() const { return stepwise_checkbox_->isChecked(); }

 signals:
  void edited();
  /// Enter was pressed in a prompt.
  void submitted();
  void tokenizer_failed(const QString& message);

 protected:
  bool eventFilter(QObject* watched, QEvent* event) override;

 private:
  QWidget* make_sampling_form();
  void add_prompt();
  /// Installs `tokenizer`, which may be null, and refills `format_combo_`. A non-null `tokenizer` also sets the BOS
  /// checkbox, fills an empty first prompt with a default text, and shows `display_path` in a tooltip.
  void set_tokenizer(std::shared_ptr<const decode::Tokenizer> tokenizer, const QString& display_path);
  /// Updates the placeholders and controls for the current format, convention and tokenizer, and emits `edited`.
  void update_fields();
  /// The selected chat template: `None` for plain text or token IDs.
  decode::ChatFormat get_chat_format() const;

  decode::CallingConvention convention_;
  std::shared_ptr<const decode::Tokenizer> tokenizer_;
  std::vector<QPlainTextEdit*> prompt_edits_;
  QVBoxLayout* prompt_layout_ = new QVBoxLayout;
  QPushButton* add_prompt_button_;
  QPushButton* tokenizer_button_;
  QCheckBox* bos_checkbox_ = new QCheckBox("BOS");
  QComboBox* format_combo_ = new QComboBox;
  QDoubleSpinBox* temperature_ = new QDoubleSpinBox;  ///< 0 selects greedy sampling.
  QSpinBox* top_k_ = new QSpinBox;                    ///< 0 keeps all candidates.
  QDoubleSpinBox* top_p_ = new QDoubleSpinBox;
  QSpinBox* seed_ = new QSpinBox;
  QSpinBox* max_tokens_ = new QSpinBox;  ///< The maximum number of generated tokens, or 0 for no limit.
  QCheckBox* stop_tokens_checkbox_ = new QCheckBox("At the model's stop tokens");
  QLineEdit* extra_stop_tokens_edit_ = new QLineEdit;
  QCheckBox* stepwise_checkbox_ = new QCheckBox("One token at a time");
  Job job_;  ///< Loads the tokenizer.
};

}  // namespace ptescope::views
