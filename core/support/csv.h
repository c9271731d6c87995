#pragma once

#include <string>
#include <string_view>

namespace ptescope::inline support {

/// Encodes `key` reversibly as a CSV cell. Prefixes an apostrophe if a spreadsheet would evaluate it as a formula, and
/// quotes the cell if it contains a quote, a separator or a line break, or starts or ends with a space.
std::string encode_csv_key(std::string_view key);
/// The inverse of `encode_csv_key`, for a cell whose quotes have been removed.
std::string decode_csv_key(std::string_view cell);
/// Escapes the control characters in `text`, and then encodes it with `encode_csv_key`. This is not reversible.
std::string format_csv_field(std::string_view text);

}  // namespace ptescope::inline support
