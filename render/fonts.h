#pragma once

#include <QFont>
#include <QString>
#include <string_view>

/// The embedded font, text measurement and label formatting. Thread-safe once a QGuiApplication exists.
namespace ptescope::render {

/// Installs a Qt message handler that prints only the first line of critical and fatal messages. After a fatal message,
/// such as a failure to load a platform plugin, the process exits with status 2 instead of aborting.
void silence_qt_warnings();
/// Creates an offscreen QGuiApplication, unless an application exists. Commands that paint must call it first.
void initialize_headless_gui();

QFont get_embedded_font(int pixel_size, bool bold = false);

/// Returns the approximate width of `text` in pixels: the sum of its glyph advances, without kerning or shaping, which
/// is fast enough for large graphs. A character outside Latin-1 counts as one em.
double measure_text_width(QStringView text, double pixel_size, bool bold = false);
/// Returns `text` if it fits in `width` pixels. Otherwise replaces its middle with an ellipsis, since names in one
/// model often share a prefix, or returns "" if fewer than 5 characters fit beside the ellipsis.
QString elide_text(const QString& text, double width, double pixel_size, bool bold = false);

/// Converts `text`, which may come from an input file, to a QString with control characters escaped.
QString to_display_text(std::string_view text);
QString format_bytes_label(std::uint64_t bytes);
/// Formats a duration in seconds, milliseconds or microseconds, such as "12.5 µs" or "1.20 s".
QString format_seconds_label(double seconds);

}  // namespace ptescope::render
