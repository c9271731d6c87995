#pragma once

#include <optional>
#include <vector>

#include "core/format/load.h"
#include "core/format/ptd.h"

namespace ptescope::format {

/// Resolves named data for a program that is being loaded. Searches the program itself, then the .ptd files in
/// `LoadOptions::data_files` or, if that is empty, those in the program's directory. Records the files that it used in
/// `Program::data_files` and the unresolved keys in `Program::missing_data`.
class DataStore {
 public:
  DataStore(Program& program, const LoadOptions& options);

  /// Returns the data of an external tensor, or an empty blob if its key is missing or its stored layout differs.
  /// Like the other `resolve_*` functions, records a failure in `Program::missing_data`, with `method_name`.
  Blob resolve_tensor_data(const std::string& method_name, const Tensor& tensor);

  /// Returns the entry that a delegate payload references by `key`, a content hash, or null if there is none.
  /// `size_bytes` is used only to record the size of missing data.
  const NamedData* resolve_delegate_data(const std::string& method_name, const std::string& key,
                                         std::uint64_t size_bytes);

  /// Like `resolve_delegate_data`, for a `key` that is a name and not a content hash. Also returns null if the entry is
  /// smaller than `size_bytes`, or larger by more than `max_padding_bytes`.
  const NamedData* resolve_sized_data(const std::string& method_name, const std::string& key, std::uint64_t size_bytes,
                                      std::uint64_t max_padding_bytes = 0);

  /// Reclassifies absent keys as `NotSupplied` if no data file was used. Call it after the last lookup.
  void finalize_missing_data();

 private:
  struct DataFile {
    SourceFile file;
    NamedDataMap entries;
  };

  /// Adds the file to `Program::data_files`, and moves its entries to `Program::named_data`, where existing keys win.
  void add_data_file(DataFile& data_file);
  /// Returns the entry for `key`, or null. If only a sibling file has `key`, adds that file to the program.
  /// `key_is_hash` means that `key` is a content hash, so every file that has the key stores the same data.
  const NamedData* find_entry(const std::string& key, bool key_is_hash);
  /// Returns the readable .ptd files in the program's directory, which the first call reads. The list is empty if
  /// `LoadOptions::data_files` was specified.
  std::vector<DataFile>& get_sibling_files();

  Program& program_;
  std::optional<std::vector<DataFile>> sibling_files_;
};

}  // namespace ptescope::format
