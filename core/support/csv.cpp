#include "core/support/csv.h"

#include <algorithm>

#include "core/support/text.h"

namespace ptescope::inline support {
namespace {

/// Whether a spreadsheet could evaluate `text` as a formula; a negative integer is not one. Skips leading whitespace,
/// and also leading apostrophes, so that `decode_csv_key` can tell whether an apostrophe was added.
bool needs_formula_escape(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of("' \t\r\n"), text.size()));
  const bool is_negative_integer =
      text.size() > 1 && text[0] == '-' && text.find_first_not_of("0123456789", 1) == std::string_view::npos;
  return !text.empty() && std::string_view("=+-@").contains(text[0]) && !is_negative_integer;
}

}  // namespace

std::string encode_csv_key(std::string_view key) {
  std::string cell = (needs_formula_escape(key) ? "'" : "") + std::string(key);
  if (cell.find_first_of("\",;\t\r\n") == std::string::npos && !cell.starts_with(' ') && !cell.ends_with(' '))
    return cell;
  std::string quoted = "\"";
  for (const char character : cell) quoted.append(character == '"' ? 2 : 1, character);
  return quoted + '"';
}

std::string decode_csv_key(std::string_view cell) {
  return std::string(cell.substr(cell.starts_with('\'') && needs_formula_escape(cell) ? 1 : 0));
}

std::string format_csv_field(std::string_view text) { return encode_csv_key(escape_control_characters(text)); }

}  // namespace ptescope::inline support
