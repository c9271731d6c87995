#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "core/support/blob.h"

struct zip;
struct zip_source;

namespace ptescope::format {

/// A ZIP archive in memory. The entries that `read_entry` extracts may total at most 16 times the archive's size, which
/// rejects a ZIP bomb.
class ZipArchive {
 public:
  /// Returns nullopt if `file` is not a ZIP archive.
  static std::optional<ZipArchive> open(Blob file);

  bool has_entry(const std::string& name) const;
  /// Returns nullopt if there is no entry `name`. Throws Error if the entry is corrupt or exceeds the size limit.
  std::optional<std::string> read_entry(const std::string& name);
  /// Returns, by name, the slice of the file that holds each uncompressed entry. Does not verify checksums.
  std::map<std::string, Blob> slice_stored_entries() const;
  /// Returns a copy of the archive with new contents, stored uncompressed, for the entries that are keys of `contents`.
  /// Throws Error if one of those entries does not exist, or if the archive is corrupt.
  Blob replace_entries(const std::map<std::string, std::string>& contents) const;

 private:
  using Handle = std::unique_ptr<zip, void (*)(zip*)>;

  ZipArchive(Blob file, Handle archive, zip_source* source)
      : file_(std::move(file)), archive_(std::move(archive)), source_(source), remaining_bytes_(16 * file_.size()) {}

  Blob file_;
  Handle archive_;
  zip_source* source_;             ///< Reads `file_`. Owned by `archive_`.
  std::uint64_t remaining_bytes_;  ///< The number of bytes that `read_entry` may still extract.
};

}  // namespace ptescope::format
