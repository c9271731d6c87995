#include "core/format/data_store.h"

#include <algorithm>

#include "core/support/error.h"
#include "core/support/files.h"

namespace ptescope::format {

DataStore::DataStore(Program& program, const LoadOptions& options) : program_(program) {
  // Explicit data files disable the directory search: `get_sibling_files` then returns this empty list.
  if (!options.data_files.empty()) sibling_files_.emplace();
  for (const std::filesystem::path& path : options.data_files) {
    DataFile data_file{{path, map_file(path)}, {}};
    try {
      data_file.entries = read_ptd(data_file.file.bytes);
    } catch (const Error& error) {
      throw_error("cannot read data file {}: {}", path.string(), error.what());
    }
    add_data_file(data_file);
  }
}

void DataStore::add_data_file(DataFile& data_file) {
  program_.data_files.push_back(data_file.file);
  program_.named_data.merge(data_file.entries);
  data_file.entries.clear();
}

std::vector<DataStore::DataFile>& DataStore::get_sibling_files() {
  if (sibling_files_) return *sibling_files_;
  sibling_files_.emplace();
  std::error_code ignored_error;
  if (!std::filesystem::is_regular_file(program_.file.path, ignored_error)) return *sibling_files_;
  const auto directory = program_.file.path.has_parent_path() ? program_.file.path.parent_path() : ".";
  for (const auto& entry : std::filesystem::directory_iterator(directory, ignored_error)) {
    if (entry.path().extension() != ".ptd") continue;
    try {
      const Blob bytes = map_file(entry.path());
      sibling_files_->push_back({{entry.path(), bytes}, read_ptd(bytes)});
    } catch (const Error&) {
      // Skip an unreadable file, which may belong to another program. Keys that only it has are reported as missing.
      continue;
    }
  }
  std::ranges::sort(*sibling_files_, {}, [](const DataFile& data_file) { return data_file.file.path; });
  return *sibling_files_;
}

const NamedData* DataStore::find_entry(const std::string& key, bool key_is_hash) {
  if (!program_.named_data.contains(key)) {
    std::vector<DataFile*> candidates;
    for (DataFile& data_file : get_sibling_files()) {
      if (data_file.entries.contains(key)) candidates.push_back(&data_file);
    }
    // Several files may store different weights under one key. Only a file with the program's stem is then safe.
    if (candidates.size() > 1 && !key_is_hash) {
      std::erase_if(candidates,
                    [&](DataFile* data_file) { return data_file->file.path.stem() != program_.file.path.stem(); });
    }
    if (candidates.empty()) return nullptr;
    add_data_file(*candidates.front());
  }
  return &program_.named_data.at(key);
}

Blob DataStore::resolve_tensor_data(const std::string& method_name, const Tensor& tensor) {
  const NamedData* entry = find_entry(tensor.name, /*key_is_hash=*/false);
  if (!entry || !entry->is_external) {
    program_.missing_data.push_back({MissingData::Cause::AbsentKey, method_name, tensor.name, tensor.get_size_bytes()});
    return {};
  }
  const std::optional<Tensor>& layout = entry->layout;
  if (!layout || layout->dtype != tensor.dtype || layout->sizes != tensor.sizes ||
      layout->dim_order != tensor.dim_order || entry->data.size() < tensor.get_size_bytes()) {
    const std::string description = fmt::format("{} (expected {}, stored as {})", tensor.name, describe_tensor(tensor),
                                                layout ? describe_tensor(*layout) : "raw bytes");
    program_.missing_data.push_back(
        {MissingData::Cause::WrongLayout, method_name, description, tensor.get_size_bytes()});
    return {};
  }
  return entry->data.slice(0, tensor.get_size_bytes());
}

const NamedData* DataStore::resolve_delegate_data(const std::string& method_name, const std::string& key,
                                                  std::uint64_t size_bytes) {
  const NamedData* entry = find_entry(key, /*key_is_hash=*/true);
  if (!entry) program_.missing_data.push_back({MissingData::Cause::AbsentKey, method_name, key, size_bytes});
  return entry;
}

const NamedData* DataStore::resolve_sized_data(const std::string& method_name, const std::string& key,
                                               std::uint64_t size_bytes, std::uint64_t max_padding_bytes) {
  const NamedData* entry = find_entry(key, /*key_is_hash=*/false);
  if (!entry) {
    program_.missing_data.push_back({MissingData::Cause::AbsentKey, method_name, key, size_bytes});
  } else if (entry->data.size() >= size_bytes && entry->data.size() - size_bytes <= max_padding_bytes) {
    return entry;
  } else if (entry->is_external || !entry->data.empty()) {  // A truncated segment is already recorded.
    const std::string description =
        fmt::format("{} (expected {} bytes, stored as {})", key, size_bytes, entry->data.size());
    program_.missing_data.push_back({MissingData::Cause::WrongLayout, method_name, description, size_bytes});
  }
  return nullptr;
}

void DataStore::finalize_missing_data() {
  if (!program_.data_files.empty()) return;
  for (MissingData& missing : program_.missing_data) {
    if (missing.cause == MissingData::Cause::AbsentKey) missing.cause = MissingData::Cause::NotSupplied;
  }
}

}  // namespace ptescope::format
