#include "app/window/welcome_page.h"

#include <QFileInfo>

#include "views/widgets/common_widgets.h"
#include "views/widgets/table.h"

namespace ptescope::app {

WelcomePage::WelcomePage(Actions actions)
    : actions_(std::move(actions)), recent_table_(new views::Table("Recent files")) {
  auto* logo = new QLabel;
  logo->setPixmap(QIcon(":/icons/ptescope.svg").pixmap(QSize(56, 56), devicePixelRatio()));
  auto* title_widget = new QWidget;
  views::make_column_layout(
      title_widget,
      {views::make_label("ptescope", views::TextStyle::Metric),
       views::make_label("See what the exporter did. Open an ExecuTorch program, or drop one on this window.",
                         views::TextStyle::Dim)});
  auto* heading = new QWidget;
  views::make_row_layout(
      heading,
      {logo, title_widget, nullptr,
       views::set_primary_style(views::make_button("Open a file…", "Ctrl+O", actions_.show_open_dialog))},
      /*spacing=*/14);

  auto* tiles = new QWidget;
  QBoxLayout* tile_layout = views::make_row_layout(tiles, {}, /*spacing=*/12);
  for (const Example& example : get_examples()) {
    auto* tile = new views::Tile(example.title, [this, &example] { actions_.open_example(example); });
    tile->set_children({views::make_label(example.title, views::TextStyle::Heading),
                        views::make_wrapping_label(example.description, views::TextStyle::Dim), nullptr});
    tile_layout->addWidget(tile);
  }
  recent_table_->fit_height_to_rows(8);
  recent_card_ = views::make_card("Recent files", recent_table_);
  connect(recent_table_, &views::Table::row_activated, this,
          [this](int row) { actions_.open_file(QString(recent_paths_[row])); });

  auto* content = new QWidget;
  content->setMaximumWidth(780);
  // `insertSpacing` adds 14 more pixels at index 1, below `heading`.
  views::make_column_layout(
      content, {heading, views::make_label("Examples", views::TextStyle::Heading), tiles, recent_card_}, /*spacing=*/14)
      ->insertSpacing(1, 14);
  auto* centered_container = new QWidget;
  // The null children are stretchable margins. `content`, at index 1, expands first, up to its maximum width.
  views::make_row_layout(centered_container, {nullptr, content, nullptr})->setStretch(1, 100);
  centered_container->setContentsMargins(0, 60, 0, 0);
  views::make_column_layout(this, {views::make_card_page({centered_container})});
}

void WelcomePage::set_recent_files(const QStringList& paths) {
  recent_paths_ = paths;
  recent_card_->setVisible(!paths.empty());
  recent_table_->set_rows(static_cast<int>(paths.size()),
                          {{"File", [paths](int row) { return QFileInfo(paths[row]).fileName(); }},
                           {"Directory", [paths](int row) { return QFileInfo(paths[row]).path(); }}});
}

}  // namespace ptescope::app
