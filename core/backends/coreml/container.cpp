#include "core/backends/coreml/container.h"

#include "core/backends/payload_fields.h"
#include "core/format/flatbuffer_reader.h"
#include "core/support/json.h"

namespace ptescope::backends::coreml {
namespace {

constexpr std::string_view kReferenceMagic = "CMJR";
constexpr std::size_t kMaxJsonBytes = 1 << 20;

nlohmann::json parse_json(std::string_view text, format::ReadLimit& read_limit) {
  if (text.size() > kMaxJsonBytes)
    throw_error("a JSON document of {} bytes exceeds the limit of {}", text.size(), kMaxJsonBytes);
  read_limit.consume_bytes(text.size());
  return nlohmann::json::parse(text);
}

/// Returns the JSON text of the file index, which is at the end of `bytes`, with its bytes reversed and no stored
/// length. The text begins with `{"nodes"`, so `bytes` ends with the reverse of that string.
std::string extract_index_text(std::string_view bytes, format::ReadLimit& read_limit) {
  if (!bytes.ends_with(R"("sedon"{)")) throw_error("the payload does not end with a Core ML file index");
  bytes.remove_prefix(bytes.size() - std::min(bytes.size(), kMaxJsonBytes));
  int depth = 0;
  bool is_in_string = false, is_escaped = false;
  for (auto it = bytes.rbegin(); it != bytes.rend(); ++it) {
    if (std::exchange(is_escaped, !is_escaped && *it == '\\')) continue;
    if (*it == '"') is_in_string = !is_in_string;
    if (is_in_string) continue;
    if (*it == '{') ++depth;
    if (*it == '}' && --depth == 0) return {bytes.rbegin(), it + 1};
  }
  read_limit.consume_bytes(bytes.size());
  throw_error("the Core ML file index is truncated, or exceeds {} bytes", kMaxJsonBytes);
}

/// Fills `container.files` from the file index of `bytes`. Each node of the index is a file or a directory, and the
/// last node is the root directory.
void read_files(const Blob& bytes, format::ReadLimit& read_limit, Container& container) {
  constexpr int kFileKind = 0;
  const nlohmann::json index = parse_json(extract_index_text(bytes.as_string_view(), read_limit), read_limit);
  const nlohmann::json& nodes = index.at("nodes");
  std::vector<std::pair<std::size_t, std::string>> worklist{{nodes.size() - 1, ""}};
  std::vector<bool> is_visited(nodes.size());
  while (!worklist.empty()) {
    const auto [node_index, path] = std::move(worklist.back());
    worklist.pop_back();
    const nlohmann::json& node = nodes.at(node_index);
    if (is_visited[node_index]) throw_error("node {} of the Core ML file index has two parents", node_index);
    is_visited[node_index] = true;
    if (node.at("kind") == kFileKind) {
      const nlohmann::json& region = node.at("dataRegion");
      container.files[path] = bytes.slice(region.at("offset").get_ref<const std::uint64_t&>(),
                                          region.at("size").get_ref<const std::uint64_t&>());
      continue;
    }
    for (const auto& child : node.at("children").items()) {
      worklist.emplace_back(child.value().get_ref<const std::uint64_t&>(),
                            path.empty() ? child.key() : path + '/' + child.key());
      read_limit.consume_bytes(worklist.back().second.size());
    }
  }
}

/// Returns the bytes of the shared model that a `CMJR` payload refers to. Adds its key to `contents.named_data_keys`,
/// and sets `container.function_name` if the reference names a function.
Blob resolve_reference(const format::PayloadSource& source, format::PayloadContents& contents, Container& container) {
  const nlohmann::json reference =
      parse_json(source.bytes.as_string_view().substr(kReferenceMagic.size()), source.read_limit);
  if (reference.contains("version") && reference.at("version") != 1)
    throw_error("the reference to a shared Core ML model has an unknown version (expected 1)");
  if (reference.contains("functionName")) reference.at("functionName").get_to(container.function_name);
  const auto key = reference.at("key").get<std::string>();
  const Blob model = use_named_data(source, contents, key).value_or(Blob());
  if (model.empty()) throw_error("the shared Core ML model '{}' is missing from the named data", key);
  return model;
}

}  // namespace

const Blob& Container::get_file(std::string_view path) const {
  const auto it = files.find(path);
  if (it == files.end()) throw_error("the Core ML payload has no file '{}'", path);
  return it->second;
}

Container read_container(const format::PayloadSource& source, format::PayloadContents& contents) try {
  Container container;
  const bool is_reference = format::has_magic(source.bytes, 0, kReferenceMagic);
  read_files(is_reference ? resolve_reference(source, contents, container) : source.bytes, source.read_limit,
             container);
  const nlohmann::json metadata = parse_json(container.get_file("metadata.json").as_string_view(), source.read_limit);
  const nlohmann::json& names = metadata.contains("methods") ? metadata.at("methods").at(source.method_name) : metadata;
  names.at("inputNames").get_to(container.input_names);
  names.at("outputNames").get_to(container.output_names);
  return container;
} catch (const Json::exception& error) {
  throw_error("the Core ML container has invalid JSON: {}", format_json_error(error));
}

}  // namespace ptescope::backends::coreml
