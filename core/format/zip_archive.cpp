#include "core/format/zip_archive.h"

#include <array>
#include <cstdlib>
#include <cstring>
#include <tuple>

#include <zip.h>

#include "core/support/error.h"

namespace ptescope::format {

std::optional<ZipArchive> ZipArchive::open(Blob file) {
  zip_source_t* source = zip_source_buffer_create(file.data(), file.size(), /*freep=*/0, /*error=*/nullptr);
  Handle archive(source ? zip_open_from_source(source, ZIP_RDONLY, nullptr) : nullptr, zip_discard);
  if (archive) return ZipArchive(std::move(file), std::move(archive), source);
  zip_source_free(source);
  return std::nullopt;
}

bool ZipArchive::has_entry(const std::string& name) const {
  return zip_name_locate(archive_.get(), name.c_str(), /*flags=*/0) >= 0;
}

std::optional<std::string> ZipArchive::read_entry(const std::string& name) {
  zip_stat_t entry_info;
  if (zip_stat(archive_.get(), name.c_str(), /*flags=*/0, &entry_info) != 0) return std::nullopt;
  if (entry_info.size > remaining_bytes_)
    throw_error("archive entry {} declares {} bytes, which exceeds the limit of {}", name, entry_info.size,
                remaining_bytes_);
  remaining_bytes_ -= entry_info.size;
  std::string text(entry_info.size, '\0');
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> entry(zip_fopen(archive_.get(), name.c_str(), /*flags=*/0),
                                                                 zip_fclose);
  if (!entry || zip_fread(entry.get(), text.data(), text.size()) != std::ssize(text))
    throw_error("archive entry {} is corrupt", name);
  return text;
}

std::map<std::string, Blob> ZipArchive::slice_stored_entries() const {
  std::map<std::string, Blob> entries;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive_.get(), /*flags=*/0); ++index) {
    zip_stat_t entry_info;
    if (zip_stat_index(archive_.get(), index, /*flags=*/0, &entry_info) != 0 || entry_info.comp_method != ZIP_CM_STORE)
      continue;
    // libzip has no function for an entry's offset, so read the entry's first bytes and subtract their count from the
    // position of `source_`.
    const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> entry(zip_fopen_index(archive_.get(), index, /*flags=*/0),
                                                                   zip_fclose);
    std::array<char, 64> head{};
    const zip_int64_t head_bytes = entry ? zip_fread(entry.get(), head.data(), head.size()) : -1;
    const zip_int64_t offset = zip_source_tell(source_) - head_bytes;
    if (head_bytes < 0 || offset < 0 || !file_.has_range(offset, entry_info.size)) continue;
    const Blob data = file_.slice(offset, entry_info.size);
    if (data.as_string_view().starts_with(std::string_view(head.data(), head_bytes)))
      entries.emplace(entry_info.name, data);
  }
  return entries;
}

Blob ZipArchive::replace_entries(const std::map<std::string, std::string>& contents) const {
  const auto require_success = [](bool succeeded) {
    if (!succeeded) throw_error("cannot rewrite the ZIP archive: it is corrupt");
  };
  // libzip 1.7 frees the buffer of a source that it has rewritten, even with `freep` = 0, so pass it a copy.
  void* copy = std::malloc(file_.size());
  if (!copy) throw std::bad_alloc();
  std::memcpy(copy, file_.data(), file_.size());
  const std::unique_ptr<zip_source_t, decltype(&zip_source_free)> source(
      zip_source_buffer_create(copy, file_.size(), /*freep=*/1, /*error=*/nullptr), zip_source_free);
  Handle archive(source ? zip_open_from_source(source.get(), /*flags=*/0, /*error=*/nullptr) : nullptr, zip_discard);
  require_success(archive != nullptr);
  zip_source_keep(source.get());  // Adds a reference: closing the archive releases one, and `source` is read later.

  for (const auto& [name, text] : contents) {
    const zip_int64_t index = zip_name_locate(archive.get(), name.c_str(), /*flags=*/0);
    require_success(index >= 0 &&
                    zip_file_replace(archive.get(), index,
                                     zip_source_buffer(archive.get(), text.data(), text.size(), /*freep=*/0),
                                     /*flags=*/0) == 0 &&
                    zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0);
  }
  require_success(zip_close(archive.get()) == 0);
  std::ignore = archive.release();  // `zip_close` has freed the archive.

  zip_stat_t source_info;
  require_success(zip_source_stat(source.get(), &source_info) == 0 && zip_source_open(source.get()) == 0);
  std::vector<char> bytes(source_info.size);
  require_success(zip_source_read(source.get(), bytes.data(), bytes.size()) == std::ssize(bytes));
  return Blob::from_vector(std::move(bytes));
}

}  // namespace ptescope::format
