#include "app/window/command_palette.h"

#include <QApplication>
#include <QHeaderView>
#include <QKeyEvent>

#include "views/widgets/common_widgets.h"
#include "views/widgets/table.h"

namespace ptescope::app {
namespace {

views::Table* make_command_table(const std::vector<PaletteCommand>& commands) {
  auto* table = new views::Table("Commands");
  table->set_rows(static_cast<int>(commands.size()),
                  {{.title = "Command",
                    .get_text = [commands](int command_index) { return commands[command_index].name; },
                    .stretch = true},
                   {"Shortcut", [commands](int command_index) { return commands[command_index].shortcut; }}});
  return table;
}

class CommandPalette : public QDialog {
 public:
  CommandPalette(QWidget* parent, const std::vector<PaletteCommand>& commands)
      : QDialog(parent, Qt::Popup), table_(make_command_table(commands)) {
    setAttribute(Qt::WA_DeleteOnClose);
    setObjectName("palette");
    auto* filter_edit = new QLineEdit;
    filter_edit->setPlaceholderText("Type a command");
    filter_edit->setAccessibleName("Command");
    table_->horizontalHeader()->hide();
    table_->setFocusPolicy(Qt::NoFocus);
    table_->set_placeholder("No command matches the filter.");
    table_->highlight_row(0);
    views::make_column_layout(this, {filter_edit, table_}, /*spacing=*/6)->setContentsMargins(8, 8, 8, 8);
    // The 520 by 380 pixel popup is centered horizontally, 70 pixels below the top of `parent`.
    setGeometry({parent->mapToGlobal(QPoint(parent->width() / 2 - 260, 70)), QSize(520, 380)});
    filter_edit->setFocus();
    connect(filter_edit, &QLineEdit::textChanged, this, [this](const QString& text) {
      table_->get_model().set_filter(text);
      table_->selectRow(0);
    });
    const auto execute_command = [this, commands](int command_index) {
      close();
      commands[command_index].execute();
    };
    connect(table_, &views::Table::row_activated, this, execute_command);
    connect(table_, &views::Table::clicked, this, [this, execute_command](const QModelIndex& index) {
      execute_command(table_->get_model().get_source_row(index.row()));
    });
  }

 protected:
  /// Forwards key events that the filter field does not handle to the table.
  void keyPressEvent(QKeyEvent* event) override {
    if (event->key() == Qt::Key_Escape) return reject();
    if (std::exchange(is_forwarding_key_, true)) return;
    QApplication::sendEvent(table_, event);
    is_forwarding_key_ = false;
  }

 private:
  views::Table* table_;
  bool is_forwarding_key_ = false;  ///< Prevents recursion when the table propagates an unhandled event back here.
};

}  // namespace

void show_command_palette(QWidget* parent, const std::vector<PaletteCommand>& commands) {
  (new CommandPalette(parent, commands))->show();
}

void show_shortcuts_dialog(QWidget* parent, const std::vector<PaletteCommand>& commands) {
  // These entries are only displayed, so they have no `execute` function.
  std::vector<PaletteCommand> rows{{"Pan", "Drag, scroll or arrows"},
                                   {"Zoom", "Ctrl+wheel, pinch, + or -"},
                                   {"Zoom a chart's offset axis", "Ctrl+Shift+wheel, PgUp or PgDown"},
                                   {"Fit everything", "Home"},
                                   {"Fit the selection", "F"},
                                   {"Move a chart's cursor", "Click, or drag along its axis"},
                                   {"Collapse or expand a group", "Double-click or Enter"},
                                   {"Collapse the parent group of the selection", "Backspace"},
                                   {"Next or previous match", "Enter or Shift+Enter"},
                                   {"Copy a table as CSV", "Ctrl+C"},
                                   {"Decode: run or pause", "F5"},
                                   {"Decode: restart", "Ctrl+Shift+F5"},
                                   {"Decode: breakpoint", "F9"},
                                   {"Decode: step a token, or back", "F10 or Shift+F10"},
                                   {"Decode: step an instruction, or back", "F11 or Shift+F11"},
                                   {"Decode: step a layer, or back", "Ctrl+F11 or Ctrl+Shift+F11"}};
  std::ranges::copy_if(commands, std::back_inserter(rows),
                       [](const PaletteCommand& command) { return !command.shortcut.isEmpty(); });
  auto* dialog = new QDialog(parent);
  dialog->setAttribute(Qt::WA_DeleteOnClose);
  dialog->setWindowTitle("Keyboard and mouse shortcuts");
  views::make_column_layout(dialog, {make_command_table(rows)});
  dialog->resize(540, 600);
  dialog->show();
}

}  // namespace ptescope::app
