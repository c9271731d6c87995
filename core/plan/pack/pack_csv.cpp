#include "core/plan/pack/pack_csv.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <limits>

#define CSV_IO_NO_THREAD
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wstringop-truncation"
#endif
#include <libfccp/csv.h>
#pragma GCC diagnostic pop

#include "core/support/csv.h"
#include "core/support/error.h"
#include "core/support/files.h"
#include "core/support/text.h"

namespace ptescope::plan {
namespace {

/// Reads six columns: `id`, `lower`, `upper`, `end`, `size` and `alignment`.
using CsvReader = io::CSVReader<6, io::trim_chars<' ', '\t'>, io::double_quote_escape<',', '"'>, io::throw_on_overflow,
                                io::empty_line_comment>;

/// The limit on the sum of all sizes, which prevents overflow. It also limits the magnitude of each time.
constexpr std::int64_t kMaxTotalBytes = std::int64_t{1} << 60;

/// Converts `text` to comma separators and a lower-case header. The separator is detected from the header.
std::string normalize_csv(std::string text) {
  if (!text.contains('\n')) std::ranges::replace(text, '\r', '\n');
  // Skip a UTF-8 byte order mark and blank lines.
  const std::size_t header_offset = std::min(text.find_first_not_of("\xEF\xBB\xBF \r\n"), text.size());
  const auto header =
      std::span(text).subspan(header_offset, std::min(text.find('\n', header_offset), text.size()) - header_offset);
  for (char& character : header) character = static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
  const auto separator = std::ranges::find_first_of(header, std::string_view(";\t"));
  if (separator == header.end() || std::ranges::contains(header, ',')) return text;
  bool is_quoted = false;
  for (const char old_separator = *separator; char& character : text) {
    is_quoted ^= character == '"';
    if (character == old_separator && !is_quoted) character = ',';
  }
  return text;
}

/// The sums of the numeric columns over a range of rows, modulo 2^64.
struct ColumnSums {
  std::size_t row_count = 0;
  std::uint64_t lower = 0, upper = 0, size = 0;

  void add_row(std::uint64_t row_lower, std::uint64_t row_upper, std::uint64_t row_size) {
    *this = {row_count + 1, lower + row_lower, upper + row_upper, size + row_size};
  }
};

/// In ascending precedence, for a row that is classified against more than one set of sums.
enum class RowKind { Buffer, Ambiguous, Total };

/// Whether `id` is empty or a label such as "Total", "Grand total" or "Sum:". An ID such as "total_3" is not.
bool is_total_label(std::string id) {
  for (char& character : id) character = static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
  if (id.ends_with(':')) id.pop_back();
  constexpr std::array<std::string_view, 6> kLabels{"", "total", "totals", "subtotal", "sub-total", "sum"};
  return std::ranges::contains(kLabels, id) || id.ends_with(" total") || id.starts_with("total ");
}

/// Classifies the row with the given cells as a buffer or as a total of the preceding rows, whose column sums are
/// `sums`. A buffer may be named "sum" or be as large as all preceding buffers, so neither the label nor the size alone
/// identifies a total row that has `lower` or `upper` cells.
RowKind classify_row(const ColumnSums& sums, const std::string& id, const std::string& lower, const std::string& upper,
                     const std::string& size) {
  const auto is_sum = [](const std::string& cell, std::uint64_t sum) {
    return cell == std::to_string(static_cast<std::int64_t>(sum));
  };
  if (sums.row_count == 0) return RowKind::Buffer;
  const bool has_label = is_total_label(id), has_size_sum = is_sum(size, sums.size);
  if (lower.empty() && upper.empty())
    return has_label || (has_size_sum && sums.row_count > 1) ? RowKind::Total : RowKind::Buffer;
  const bool has_lifetime_sums = is_sum(lower, sums.lower) && is_sum(upper, sums.upper);
  if (sums.row_count == 1) return has_label && has_size_sum && has_lifetime_sums ? RowKind::Ambiguous : RowKind::Buffer;
  if (has_label && has_size_sum && has_lifetime_sums) return RowKind::Total;
  const bool is_ambiguous = has_label ? has_size_sum || has_lifetime_sums
                                      : has_size_sum && has_lifetime_sums && sums.row_count > 2 && sums.lower > 0;
  return is_ambiguous ? RowKind::Ambiguous : RowKind::Buffer;
}

PackTable read_rows(CsvReader& reader, const std::string& file_name) {
  reader.read_header(io::ignore_extra_column | io::ignore_missing_column, "id", "lower", "upper", "end", "size",
                     "alignment");
  const bool has_inclusive_end = !reader.has_column("upper") && reader.has_column("end");
  for (const char* column : {"id", "lower", has_inclusive_end ? "end" : "upper", "size"}) {
    if (!reader.has_column(column)) {
      throw_error("{} has no column \"{}\"; its first line must be id,lower,upper,size", file_name, column);
    }
  }
  const auto parse_integer = [&](const std::string& text, std::string_view column, std::int64_t min_value) {
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size() || value < min_value || value > kMaxTotalBytes) {
      throw_error("{}, line {}: {} must be an integer from {} to 2^60, got \"{}\"", file_name, reader.get_file_line(),
                  column, min_value == -kMaxTotalBytes ? "-2^60" : std::to_string(min_value), text);
    }
    return value;
  };

  PackTable table;
  std::int64_t total_bytes = 0;
  ColumnSums table_sums, subtotal_sums;  // Over all buffer rows, and over those since the last total row.
  for (std::string id, lower, upper, end, size, alignment; reader.read_row(id, lower, upper, end, size, alignment);) {
    if (id.empty() && lower.empty() && size.empty()) continue;  // Spreadsheets write an empty row as empty cells.
    const std::string& upper_cell = has_inclusive_end ? end : upper;
    const RowKind kind = std::max(classify_row(table_sums, id, lower, upper_cell, size),
                                  classify_row(subtotal_sums, id, lower, upper_cell, size));
    if (kind == RowKind::Ambiguous) {
      throw_error(
          "{}, line {}: \"{}\" may be a total of the rows above it; delete the row if it is, or move it to the top if "
          "it is a buffer",
          file_name, reader.get_file_line(), id);
    }
    if (kind == RowKind::Total) {
      table.total_row_lines.push_back(reader.get_file_line());
      subtotal_sums = {};
      continue;
    }
    if (!alignment.empty() && alignment != "1") {
      throw_error("{}, line {}: alignments are not supported; round the sizes up instead", file_name,
                  reader.get_file_line());
    }
    PackItem& item = table.items.emplace_back();
    item.lower = parse_integer(lower, "lower", -kMaxTotalBytes);
    item.upper =
        has_inclusive_end ? parse_integer(end, "end", item.lower) + 1 : parse_integer(upper, "upper", item.lower);
    item.bytes = parse_integer(size, "size", /*min_value=*/0);
    if ((total_bytes += item.bytes) > kMaxTotalBytes)
      throw_error("the sizes in {} add up to more than 2^60", file_name);
    table.ids.push_back(decode_csv_key(id));
    for (ColumnSums* sums : {&table_sums, &subtotal_sums})
      sums->add_row(item.lower, item.upper - (has_inclusive_end ? 1 : 0), item.bytes);
  }
  return table;
}

}  // namespace

PackTable read_pack_table(const std::filesystem::path& path) {
  const std::string text = normalize_csv(std::string(map_file(path).as_string_view()));
  if (text.empty()) throw_error("{} is empty; its first line must be id,lower,upper,size", path.string());
  try {
    CsvReader reader(path.string(), text.data(), text.data() + text.size());
    return read_rows(reader, path.string());
  } catch (const io::error::base& error) {
    throw_error("{}", error.what());
  }
}

Packing pack_table(const PackTable& table, const PackOptions& options) {
  Packing packing = pack_items(table.items, options);
  if (options.capacity && packing.proved_lower_bound > *options.capacity) {
    throw_rejected("a capacity of {} bytes is infeasible: the buffers need at least {}",
                   format_thousands(*options.capacity), format_thousands(packing.proved_lower_bound));
  }
  if (options.capacity && packing.height > *options.capacity) {
    throw_rejected(
        "the best packing found needs {} bytes, which exceeds the capacity of {}; a higher --effort may find one "
        "that fits",
        format_thousands(packing.height), format_thousands(*options.capacity));
  }
  return packing;
}

std::string serialize_pack_table(const PackTable& table, const Packing& packing) {
  std::string text = "id,lower,upper,size,offset\n";
  for (std::size_t item_index = 0; item_index < table.items.size(); ++item_index) {
    const auto& [lower, upper, bytes] = table.items[item_index];
    text += fmt::format("{},{},{},{},{}\n", encode_csv_key(table.ids[item_index]), lower, upper, bytes,
                        packing.offsets[item_index]);
  }
  return text;
}

}  // namespace ptescope::plan
