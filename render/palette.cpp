#include "render/palette.h"

#include <array>
#include <numeric>

#include "core/program/backend_traits.h"

namespace ptescope::render {
namespace {

struct ThemeRgb {
  QRgb light;
  QRgb dark;
};

/// Indexed by `ColorRole`.
constexpr std::array<ThemeRgb, to_index(ColorRole::Gray) + 1> kRoleColors{{
    {0xffffff, 0x16191e},  // None
    {0xffffff, 0x16191e},  // Background
    {0xf4f5f7, 0x1e2229},  // Panel
    {0xd9dde3, 0x343a45},  // Border
    {0x606a78, 0x9aa4b2},  // SecondaryText
    {0x1b2129, 0xe6e9ee},  // Text
    {0x2456d6, 0x7aa5ff},  // Accent
    {0xcf2e2e, 0xff6b62},  // Error
    {0x1f74b8, 0x4f9fe0},  // Blue
    {0x3fa9e0, 0x7cc8f2},  // SkyBlue
    {0x00895f, 0x2fbf8f},  // Green
    {0xcc7a00, 0xf0a830},  // Orange
    {0xa8529a, 0xd58bc8},  // Purple
    {0xb39b00, 0xd9c94a},  // Yellow
    {0x0b8c99, 0x3cc0cc},  // Teal
    {0x8c6240, 0xc0946e},  // Brown
    {0x7b8594, 0x8590a0},  // Gray
}};

}  // namespace

QColor resolve_color(ThemeColor color, Theme theme) {
  if (!color) return Qt::transparent;
  const auto get_rgb = [&](ColorRole color_role) {
    return theme == Theme::Light ? kRoleColors[to_index(color_role)].light : kRoleColors[to_index(color_role)].dark;
  };
  const auto blend_channel = [&](int (*get_channel)(QRgb)) {
    const int background = get_channel(get_rgb(ColorRole::Background));
    return background + qRound((get_channel(get_rgb(color.role)) - background) * color.opacity);
  };
  return {blend_channel(qRed), blend_channel(qGreen), blend_channel(qBlue)};
}

ColorRole get_storage_color(const analysis::Storage& storage) {
  switch (storage.kind) {
    case analysis::StorageKind::State:
      return kStateColor;
    case analysis::StorageKind::Input:
      return kInputColor;
    case analysis::StorageKind::Activation:
      return storage.is_output ? kOutputColor : kActivationColor;
    default:
      return ColorRole::Gray;
  }
}

ColorRole get_backend_color(std::string_view backend) {
  switch (get_backend_traits(backend).color) {
    case BackendColor::Teal:
      return ColorRole::Teal;
    case BackendColor::Yellow:
      return ColorRole::Yellow;
    case BackendColor::Automatic:
      break;
  }
  // A checksum of the name selects one of two colors, so that the choice is the same in every run.
  return std::accumulate(backend.begin(), backend.end(), 0U) % 2 == 0 ? ColorRole::Brown : ColorRole::SkyBlue;
}

ColorRole get_severity_color(check::Severity severity) {
  if (severity == check::Severity::Error) return ColorRole::Error;
  return severity == check::Severity::Warning ? ColorRole::Orange : ColorRole::Gray;
}

ColorRole get_series_color(std::size_t index) {
  constexpr std::array kSeries{ColorRole::Blue,   ColorRole::Orange,  ColorRole::Green, ColorRole::Purple,
                               ColorRole::Yellow, ColorRole::SkyBlue, ColorRole::Brown, ColorRole::Teal};
  return kSeries[index % kSeries.size()];
}

}  // namespace ptescope::render
