#include "core/format/ptn_reader.h"

#include <set>

#include "core/format/data_store.h"
#include "core/format/flatbuffer_reader.h"
#include "core/format/payload_reader.h"
#include "core/format/zip_archive.h"
#include "core/support/json.h"

namespace ptescope::format {
namespace {

constexpr const char* kPtnGraphEntry = "program.ptg";

/// Calls `read` with the JSON object in `text`. An error names the archive entry `entry_name`.
void read_ptn_json(const std::string& entry_name, const Blob& text,
                   const std::function<void(const nlohmann::json::object_t&)>& read) {
  try {
    const nlohmann::json json = nlohmann::json::parse(text.as_string_view());
    read(json.get_ref<const nlohmann::json::object_t&>());
  } catch (const Json::exception& error) {
    throw_error("{} is invalid: {}", entry_name, format_json_error(error));
  }
}

/// Adds each tensor of a safetensors file to `program.named_data`, and sets the named data `entry_name` to the file's
/// header. A safetensors file is a 64-bit length, a JSON header of that length, and the data.
void read_safetensors(const std::string& entry_name, const Blob& bytes, Program& program) {
  if (bytes.size() < 8 || !bytes.has_range(8, bytes.read<std::uint64_t>(0)))
    throw_error("the header of {} is truncated", entry_name);
  const Blob header = bytes.slice(8, bytes.read<std::uint64_t>(0));
  const Blob data = bytes.slice(8 + header.size(), bytes.size() - 8 - header.size());
  program.named_data[entry_name] = {header};
  read_ptn_json(entry_name, header, [&](const nlohmann::json::object_t& tensors) {
    for (const auto& [key, tensor] : tensors) {
      if (key == "__metadata__" || key.starts_with("__padding__")) continue;
      const auto [begin, end] = tensor.at("data_offsets").get<std::pair<std::uint64_t, std::uint64_t>>();
      if (begin > end || end > data.size())
        throw_error("'{}' is at bytes {} to {}, but {} has {} bytes of data", key, begin, end, entry_name, data.size());
      program.named_data[key] = {data.slice(begin, end - begin)};
    }
  });
}

/// Returns a constant method whose outputs are the items of the list `json`, or `json` itself.
Method make_metadata_method(const std::string& name, const nlohmann::json& json) {
  Method method{name};
  // In nlohmann::json, iterating over a scalar yields the scalar itself.
  for (const nlohmann::json& item : json) {
    Value value;
    if (item.is_boolean()) value = item.get<bool>();
    if (item.is_number_integer()) value = item.get<std::int64_t>();
    if (item.is_number_float()) value = item.get<double>();
    if (item.is_string()) value = item.get<std::string>();
    method.outputs.push_back(method.values.add(std::move(value)));
  }
  return method;
}

}  // namespace

bool try_read_ptn(const Blob& bytes, const LoadOptions& options, Program& program) {
  const std::optional<ZipArchive> archive =
      has_magic(bytes, /*offset=*/0, "PK") ? ZipArchive::open(bytes) : std::nullopt;
  if (!archive || !archive->has_entry(kPtnGraphEntry)) return false;
  std::map<std::string, Blob> entries = archive->slice_stored_entries();
  const auto read_entry_if_present = [&](const std::string& name, const auto& read) {
    if (!archive->has_entry(name)) return;
    if (!entries.contains(name))
      throw_error("{} is compressed or corrupt; a .ptn stores its entries uncompressed", name);
    read(name, entries.at(name));
  };
  // Every entry except the graph becomes named data, so that it counts toward the file's size breakdown.
  for (const auto& [name, data] : entries) {
    if (name != kPtnGraphEntry) program.named_data[name] = {data};
  }
  read_entry_if_present("program.safetensors",
                        [&](const std::string& name, const Blob& data) { read_safetensors(name, data, program); });
  read_entry_if_present("aliases.json", [&](const std::string& name, const Blob& text) {
    read_ptn_json(name, text, [&](const nlohmann::json::object_t& aliases) {
      for (const auto& [alias, key] : aliases) {
        if (const auto entry = program.named_data.find(key.get<std::string>()); entry != program.named_data.end())
          program.named_data.emplace(alias, entry->second);
      }
    });
  });
  read_entry_if_present(kPtnGraphEntry, [&](const std::string& /*name*/, const Blob& flatbuffer) {
    ReadLimit read_limit(bytes.size());
    DataStore store(program, options);
    program.flatbuffer = flatbuffer;
    program.methods = read_package_methods({flatbuffer, /*method_name=*/{}, read_limit, store});
  });
  if (program.methods.empty()) throw_error("{} has no methods", kPtnGraphEntry);
  read_entry_if_present("metadata.json", [&](const std::string& name, const Blob& text) {
    read_ptn_json(name, text, [&](const nlohmann::json::object_t& metadata) {
      std::set<std::string> graph_names;
      for (const Method& method : program.methods) graph_names.insert(method.name);
      for (const auto& [key, value] : metadata) {
        if (!graph_names.contains(key)) program.methods.push_back(make_metadata_method(key, value));
      }
      // The metadata key "import.NAME" declares that the data NAME comes from a base package.
      for (MissingData& missing : program.missing_data) {
        if (metadata.contains("import." + missing.description)) missing.cause = MissingData::Cause::NotSupplied;
      }
    });
  });
  return true;
}

}  // namespace ptescope::format
