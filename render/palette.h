#pragma once

#include <QColor>
#include <cstdint>
#include <string_view>

#include "core/analysis/dataflow.h"
#include "core/check/finding.h"

namespace ptescope::render {

/// A theme-independent color, so that one scene can be painted in either theme.
enum class ColorRole : std::uint8_t {
  None,
  Background,  ///< The background of scenes and tables.
  Panel,       ///< The background of controls.
  Border,      ///< Borders and grid lines.
  SecondaryText,
  Text,
  Accent,  ///< The selection and links.
  Error,   ///< Red, reserved for errors.
  // The data colors below are based on the Okabe-Ito palette, which is designed for color-blind readers.
  Blue,
  SkyBlue,
  Green,
  Orange,
  Purple,
  Yellow,
  Teal,
  Brown,
  Gray,
};

inline constexpr ColorRole kActivationColor = ColorRole::Blue;
inline constexpr ColorRole kInputColor = ColorRole::Green;
inline constexpr ColorRole kOutputColor = ColorRole::Orange;
inline constexpr ColorRole kStateColor = ColorRole::Purple;

/// A color role blended with the background color: `opacity` 0 gives the background, and 1 gives the role's own color.
/// Text is legible on a fill with `opacity` up to 0.5.
struct ThemeColor {
  ThemeColor(ColorRole role = ColorRole::None, float opacity = 1) : role(role), opacity(opacity) {}
  explicit operator bool() const { return role != ColorRole::None; }

  ColorRole role;
  float opacity;
};

enum class Theme { Light, Dark };

/// Returns the opaque color that `color` has in `theme`, or a transparent color if its role is `None`.
QColor resolve_color(ThemeColor color, Theme theme);

/// The next three functions give a storage, a backend or a severity the same color in every view.
ColorRole get_storage_color(const analysis::Storage& storage);
ColorRole get_backend_color(std::string_view backend);
ColorRole get_severity_color(check::Severity severity);
/// Returns a color for a category that has no assigned color. Consecutive indices get different colors.
ColorRole get_series_color(std::size_t index);

}  // namespace ptescope::render
