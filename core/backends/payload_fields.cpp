#include "core/backends/payload_fields.h"

#include <algorithm>

#include "core/format/data_store.h"

namespace ptescope::backends {

Blob ByteReader::read_bytes(std::uint64_t size_bytes) {
  Blob bytes = bytes_.slice(offset_, size_bytes);
  offset_ += size_bytes;
  return bytes;
}

std::string ByteReader::read_string() { return std::string(read_bytes(read<std::uint32_t>()).as_string_view()); }

std::optional<Blob> find_compile_spec(const format::PayloadSource& source, std::string_view key) {
  const auto spec = std::ranges::find(source.compile_specs, key, &CompileSpec::key);
  return spec == source.compile_specs.end() ? std::nullopt : std::optional(spec->value);
}

std::string get_compile_spec_text(const format::PayloadSource& source, std::string_view key) {
  return std::string(find_compile_spec(source, key).value_or(Blob()).as_string_view());
}

std::optional<Blob> use_named_data(const format::PayloadSource& source, format::PayloadContents& contents,
                                   const std::string& key, std::uint64_t size_bytes) {
  contents.named_data_keys.push_back(key);
  const NamedData* entry = source.store.resolve_delegate_data(source.method_name, key, size_bytes);
  return entry ? std::optional(entry->data) : std::nullopt;
}

}  // namespace ptescope::backends
