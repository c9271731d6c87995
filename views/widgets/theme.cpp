#include <QApplication>
#include <QFile>
#include <QStyleFactory>

#include "render/fonts.h"
#include "views/widgets/common_widgets.h"

namespace ptescope::views {

render::Theme get_widget_theme(const QWidget& widget) {
  return QApplication::palette(&widget).color(QPalette::Window).lightness() < 128 ? render::Theme::Dark
                                                                                  : render::Theme::Light;
}

void apply_theme(render::Theme theme) {
  const auto resolve_theme_color = [&](render::ThemeColor color) { return render::resolve_color(color, theme); };
  // The arguments are the window text, button, light, dark, mid, text, bright text, base and window colors.
  QPalette palette(resolve_theme_color(render::ColorRole::Text), resolve_theme_color(render::ColorRole::Panel),
                   resolve_theme_color(render::ColorRole::Background), resolve_theme_color(render::ColorRole::Border),
                   resolve_theme_color(render::ColorRole::Border), resolve_theme_color(render::ColorRole::Text),
                   resolve_theme_color(render::ColorRole::Background),
                   resolve_theme_color(render::ColorRole::Background),
                   resolve_theme_color(render::ColorRole::Background));
  palette.setColor(QPalette::AlternateBase, resolve_theme_color(render::ColorRole::Panel));
  palette.setColor(QPalette::Highlight, resolve_theme_color({render::ColorRole::Accent, 0.22F}));
  palette.setColor(QPalette::HighlightedText, resolve_theme_color(render::ColorRole::Text));
  palette.setColor(QPalette::Link, resolve_theme_color(render::ColorRole::Accent));
  palette.setColor(QPalette::PlaceholderText, resolve_theme_color(render::ColorRole::SecondaryText));
  for (const auto role : {QPalette::Text, QPalette::WindowText, QPalette::ButtonText}) {
    palette.setColor(QPalette::Disabled, role, resolve_theme_color({render::ColorRole::SecondaryText, 0.6F}));
  }

  QFile file(":/style.qss");
  file.open(QFile::ReadOnly);
  QString style_sheet = QString::fromUtf8(file.readAll());
  // Each variable in style.qss, and the color that replaces it.
  const std::initializer_list<std::pair<const char*, render::ThemeColor>> color_variables{
      {"$background", render::ColorRole::Background},
      {"$panel", render::ColorRole::Panel},
      {"$border", render::ColorRole::Border},
      {"$dim", render::ColorRole::SecondaryText},
      {"$text", render::ColorRole::Text},
      {"$accent", render::ColorRole::Accent},
      {"$warning", {render::ColorRole::Orange, 0.3F}},
      {"$error", render::ColorRole::Error},
      {"$banner", {render::ColorRole::Error, 0.14F}},
      {"$selected", {render::ColorRole::Accent, 0.18F}},
      {"$hover", {render::ColorRole::Gray, 0.18F}},
      {"$muted", {render::ColorRole::SecondaryText, 0.5F}}};
  for (const auto& [name, color] : color_variables) style_sheet.replace(name, resolve_theme_color(color).name());

  // The style sheet is empty only on the first call.
  if (qApp->styleSheet().isEmpty()) QApplication::setStyle(QStyleFactory::create("Fusion"));
  QApplication::setFont(render::get_embedded_font(13));
  QApplication::setPalette(palette);
  qApp->setStyleSheet(style_sheet);
}

}  // namespace ptescope::views
