#include "core/support/text.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <utility>

#include <utf8proc.h>

#include "core/support/error.h"

namespace ptescope::inline support {
namespace {

/// Formats `value` with three significant digits, or as an integer if it is shown in `units[0]`. Each of `units` is
/// `unit_ratio` times the preceding one.
std::string format_with_unit(double value, double unit_ratio, const std::array<std::string_view, 7>& units) {
  std::size_t unit_index = 0;
  for (; value >= 999.5 && unit_index + 1 < units.size(); ++unit_index) value /= unit_ratio;
  const int decimals = unit_index == 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return fmt::format("{:.{}f}{}", value, decimals, units[unit_index]);
}

/// Returns the leading number of `text`, or -1 if there is none, and the trimmed, lower-case unit that follows it.
std::pair<double, std::string> split_quantity(std::string_view text) {
  const auto trim_spaces = [](std::string_view token) {
    constexpr std::string_view kSpaces = " \t\r\n";
    token.remove_prefix(std::min(token.find_first_not_of(kSpaces), token.size()));
    return token.substr(0, token.find_last_not_of(kSpaces) + 1);
  };
  text = trim_spaces(text);
  double value = -1;
  const char* const begin = std::to_address(text.begin());
  const char* const end = begin + text.size();
  std::string unit(trim_spaces({std::from_chars(begin, end, value).ptr, end}));
  for (char& character : unit) character = static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
  return {value, unit};
}

/// Calls `visit(code_point, bytes)` for each code point, with -1 for a byte that is not valid UTF-8.
template <class Visit>
void for_each_code_point(std::string_view text, Visit visit) {
  while (!text.empty()) {
    utf8proc_int32_t code_point = -1;
    const auto length = std::max<utf8proc_ssize_t>(
        1, utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code_point));
    visit(code_point, text.substr(0, length));
    text.remove_prefix(length);
  }
}

std::size_t get_display_width(std::string_view text) {
  std::size_t column_count = 0;
  for_each_code_point(text, [&](int code_point, std::string_view) { column_count += utf8proc_charwidth(code_point); });
  return column_count;
}

}  // namespace

std::string format_bytes(std::uint64_t bytes) {
  return format_with_unit(static_cast<double>(bytes), 1024, {" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"});
}

std::string format_si_number(double count) {
  return format_with_unit(count, 1000, {"", " k", " M", " G", " T", " P", " E"});
}

std::string format_percent(double fraction) {
  if (fraction > 0 && fraction < 0.01) return "<1%";
  if (fraction > 0.99 && fraction < 1) return ">99%";
  return fmt::format("{:.0f}%", fraction * 100);
}

std::string format_thousands(std::uint64_t count) {
  return count < 1000 ? std::to_string(count) : fmt::format("{},{:03}", format_thousands(count / 1000), count % 1000);
}

std::string format_count(std::uint64_t count, std::string_view singular, std::string_view plural) {
  if (count == 1) return fmt::format("1 {}", singular);
  return plural.empty() ? fmt::format("{} {}s", format_thousands(count), singular)
                        : fmt::format("{} {}", format_thousands(count), plural);
}

std::uint64_t parse_bytes(std::string_view text) {
  const auto [value, unit] = split_quantity(text);
  double factor = unit.empty() || unit == "b" ? 1 : 0;  // 0 means that the unit is invalid.
  if (const auto power = std::string_view("kmgt").find(unit[0]); power != std::string_view::npos) {
    const std::string suffix = unit.substr(1);
    factor = std::pow(suffix == "b" ? 1000 : suffix.empty() || suffix == "ib" ? 1024 : 0, power + 1);
  }
  if (!(value >= 0 && factor > 0 && value * factor < 0x1p63))
    throw_error("'{}' is not a size such as 4096 or 64MiB", text);
  return std::llround(value * factor);
}

double parse_fraction(std::string_view text) {
  const auto [value, unit] = split_quantity(text);
  if (unit == "%" && value >= 0 && std::isfinite(value)) return value / 100;
  if (unit.empty() && value >= 0 && value <= 1) return value;
  throw_error("'{}' is not a fraction such as 90% or 0.9", text);
}

std::string escape_control_characters(std::string_view text) {
  std::string result;
  for_each_code_point(text, [&](int code_point, std::string_view bytes) {
    const bool is_bidi_control =
        (code_point >= 0x202A && code_point <= 0x202E) || (code_point >= 0x2066 && code_point <= 0x2069);
    if (code_point < 0x20 || code_point == 0x7F) {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(bytes[0]));
    } else if (is_bidi_control || utf8proc_category(code_point) == UTF8PROC_CATEGORY_CC) {
      result += fmt::format("\\u{:04x}", code_point);
    } else {
      result += bytes;
    }
  });
  return result;
}

std::string format_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment,
                         std::string_view indent) {
  std::vector<std::size_t> widths(alignment.size());
  for (const auto& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths.at(column) = std::max(widths.at(column), get_display_width(escape_control_characters(row[column])));
    }
  }
  std::string table;
  for (const auto& row : rows) {
    std::string line(indent);
    for (std::size_t column = 0; column < row.size(); ++column) {
      if (widths[column] == 0) continue;
      const std::string cell = escape_control_characters(row[column]);
      const std::string padding(widths[column] - get_display_width(cell), ' ');
      line += (alignment[column] == 'r' ? padding + cell : cell + padding) + "  ";
    }
    table += line.erase(line.find_last_not_of(' ') + 1) + '\n';
  }
  return table;
}

std::string wrap_text(std::string_view text, std::string_view indent, std::size_t width) {
  const std::string escaped = escape_control_characters(text);
  const std::size_t available_width = width - indent.size();
  std::string lines;
  for (std::string_view remaining = escaped; !remaining.empty();) {
    std::size_t break_index =
        remaining.size() <= available_width ? remaining.size() : remaining.rfind(' ', available_width);
    if (break_index == std::string_view::npos) break_index = std::min(remaining.find(' '), remaining.size());
    lines += fmt::format("{}{}\n", indent, remaining.substr(0, remaining.find_last_not_of(' ', break_index - 1) + 1));
    remaining.remove_prefix(std::min(remaining.find_first_not_of(' ', break_index), remaining.size()));
  }
  return lines;
}

}  // namespace ptescope::inline support
