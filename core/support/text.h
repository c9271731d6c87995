#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ptescope::inline support {

/// Formats `bytes` with a binary unit: "512 B", "1.50 KiB", "117 MiB".
std::string format_bytes(std::uint64_t bytes);
/// Formats `count` with an SI prefix: "950", "1.20 k", "135 M".
std::string format_si_number(double count);
/// Formats 0.12 as "12%". Uses "<1%" and ">99%" so that `fraction` is never rounded to 0% or 100%.
std::string format_percent(double fraction);
/// Formats `count` with a noun: "1 tensor", "3,165 tensors". `plural` defaults to `singular` followed by "s".
std::string format_count(std::uint64_t count, std::string_view singular, std::string_view plural = {});
/// Formats `count` with thousands separators: "3,165".
std::string format_thousands(std::uint64_t count);

/// Parses "4096", "64MiB", "1.5 GB" or "256k". Units such as "k" and "KiB" are powers of 1024; "kB" and "GB", of 1000.
/// Throws an Error if `text` is not such a size.
std::uint64_t parse_bytes(std::string_view text);
/// Parses "90%" or "0.9". A percentage may exceed 100%; a plain number must be in [0, 1]. Throws an Error otherwise.
double parse_fraction(std::string_view text);

/// Returns valid UTF-8 with control characters and bidirectional overrides escaped, to prevent terminal injection.
std::string escape_control_characters(std::string_view text);

/// Aligns `rows` in columns for a terminal. `alignment` has an `l` or `r` per column. Escapes control characters.
std::string format_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment,
                         std::string_view indent = "  ");
/// Escapes control characters and wraps `text` at spaces into indented lines. A line, including `indent`, exceeds
/// `width` bytes only if a single word does not fit.
std::string wrap_text(std::string_view text, std::string_view indent, std::size_t width = 100);

}  // namespace ptescope::inline support
