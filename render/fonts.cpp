#include "render/fonts.h"

#include <QFontDatabase>
#include <QFontMetricsF>
#include <QGuiApplication>
#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "core/support/text.h"

namespace ptescope::render {
namespace {

constexpr int kFatalErrorExitStatus = 2;  // The process exit status after a fatal Qt error.

/// The advance widths of the Latin-1 characters, in ems.
using GlyphAdvances = std::array<double, 256>;

GlyphAdvances measure_advances(bool bold) {
  constexpr int kPixelsPerEm = 100;
  const QFontMetricsF metrics(get_embedded_font(kPixelsPerEm, bold));
  GlyphAdvances advances{};
  for (std::size_t code_point = ' '; code_point < advances.size(); ++code_point) {
    // Measuring a character that the font lacks would search every installed font, so it is given a width of 1 em.
    // The font has the printable characters, except the soft hyphen (0xad).
    const bool has_glyph = code_point < 0x7f || (code_point > 0xa0 && code_point != 0xad);
    advances[code_point] =
        has_glyph ? metrics.horizontalAdvance(QChar(static_cast<char16_t>(code_point))) / kPixelsPerEm : 1;
  }
  return advances;
}

}  // namespace

void silence_qt_warnings() {
  qInstallMessageHandler([](QtMsgType type, const QMessageLogContext& /*context*/, const QString& message) {
    if (type != QtFatalMsg && type != QtCriticalMsg) return;
    fmt::print(stderr, "ptescope: {}\n", escape_control_characters(message.section('\n', 0, 0).toStdString()));
    if (type == QtFatalMsg) std::_Exit(kFatalErrorExitStatus);
  });
}

void initialize_headless_gui() {
  if (QCoreApplication::instance()) return;
  qputenv("QT_QPA_PLATFORM", "offscreen");
  silence_qt_warnings();
  static int argc = 1;
  static std::array<char*, 2> argv{const_cast<char*>("ptescope"), nullptr};
  new QGuiApplication(argc, argv.data());  // Intentionally leaked: Qt is unsafe in static destructors.
}

QFont get_embedded_font(int pixel_size, bool bold) {
  // The initializer of this static registers both font files, once. The value is meaningless.
  [[maybe_unused]] static const int font_registration = QFontDatabase::addApplicationFont(":/fonts/Inter-Regular.otf") +
                                                        QFontDatabase::addApplicationFont(":/fonts/Inter-SemiBold.otf");
  QFont font("Inter");
  font.setPixelSize(pixel_size);
  font.setWeight(bold ? QFont::DemiBold : QFont::Normal);
  font.setHintingPreference(QFont::PreferNoHinting);
  font.setStyleStrategy(QFont::NoSubpixelAntialias);
  return font;
}

double measure_text_width(QStringView text, double pixel_size, bool bold) {
  static const std::array<GlyphAdvances, 2> advances_by_weight{measure_advances(/*bold=*/false),
                                                               measure_advances(/*bold=*/true)};
  const GlyphAdvances& advances = advances_by_weight[bold ? 1 : 0];
  double width_in_ems = 0;
  for (const QChar character : text)
    width_in_ems += character.unicode() < advances.size() ? advances[character.unicode()] : 1;
  return width_in_ems * pixel_size;
}

QString elide_text(const QString& text, double width, double pixel_size, bool bold) {
  const double full_width = measure_text_width(text, pixel_size, bold);
  if (full_width <= width) return text;
  for (auto length = static_cast<qsizetype>(text.size() * width / full_width); length >= 5; --length) {
    QString elided = text.left(length - length / 2) + u'…' + text.right(length / 2);
    if (measure_text_width(elided, pixel_size, bold) <= width) return elided;
  }
  return {};
}

QString to_display_text(std::string_view text) { return QString::fromStdString(escape_control_characters(text)); }

QString format_bytes_label(std::uint64_t bytes) { return QString::fromStdString(format_bytes(bytes)); }

QString format_seconds_label(double seconds) {
  // The thresholds are slightly below 1 s and 1 ms, so that a value that rounds up to 1000 uses the larger unit.
  if (seconds >= 0.9995) return QString::number(seconds, 'f', 2) + " s";
  return seconds >= 0.9995e-3 ? QString::number(seconds * 1e3, 'g', 3) + " ms"
                              : QString::number(seconds * 1e6, 'g', 3) + " µs";
}

}  // namespace ptescope::render
