#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/plan/pack/packer.h"

namespace ptescope::plan {

/// A packing problem in MiniMalloc's CSV format.
struct PackTable {
  std::vector<std::string> ids;  ///< Per item, its `id` cell.
  std::vector<PackItem> items;
  /// The line numbers of the skipped total rows, which hold a spreadsheet's column sums instead of a buffer.
  std::vector<unsigned> total_row_lines = {};
};

/// Reads the columns `id`, `lower`, `upper` and `size`, in any order. An inclusive `end` may replace `upper`.
/// Skips a spreadsheet's total rows, and throws on a row that could be either a total or a buffer.
PackTable read_pack_table(const std::filesystem::path& path);

/// Like `pack_items`, but throws TransformRejected if the packing exceeds `options.capacity`.
Packing pack_table(const PackTable& table, const PackOptions& options);

/// Returns CSV with the columns `id`, `lower`, `upper`, `size` and `offset`.
std::string serialize_pack_table(const PackTable& table, const Packing& packing);

}  // namespace ptescope::plan
