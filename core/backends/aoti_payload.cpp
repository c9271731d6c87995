#include "core/backends/aoti_payload.h"

#include "core/backends/payload_fields.h"
#include "core/support/error.h"
#include "core/support/text.h"

namespace ptescope::backends {
namespace {

/// Returns the named-data keys of the shared library and of the weights. The payload has one key on each of two lines.
/// The exporter ends the library's key with "so_blob" and the weights' key with "weights_blob".
std::pair<std::string, std::string> read_aoti_keys(const format::PayloadSource& source) {
  const std::string_view text = source.bytes.as_string_view();
  if (text.empty()) {  // The earliest exports derive the keys from the name of the method.
    const std::string method_name = get_compile_spec_text(source, "method_name");
    const std::string prefix = method_name.empty() ? "" : method_name + '_';
    return {prefix + "so_blob", prefix + "weights_blob"};
  }
  constexpr std::size_t kMaxPayloadBytes = 4096;
  if (text.size() > kMaxPayloadBytes || !text.contains("so_blob\n") || !text.ends_with("weights_blob"))
    throw_error("the payload does not name a library and a blob of weights");
  const std::size_t library_key_length = text.find('\n');
  return {std::string(text.substr(0, library_key_length)), std::string(text.substr(library_key_length + 1))};
}

}  // namespace

AotiPayload read_aoti_payload(const format::PayloadSource& source) {
  const auto [library_key, weights_key] = read_aoti_keys(source);
  AotiPayload payload;
  PayloadSummary& summary = payload.contents.summary.emplace();
  if (const std::optional<Blob> library = use_named_data(source, payload.contents, library_key)) {
    payload.library = *library;
    summary.properties.push_back({"Native code", format_bytes(library->size())});
  }
  if (const std::optional<Blob> weights = use_named_data(source, payload.contents, weights_key))
    summary.weight_bytes = weights->size();
  return payload;
}

}  // namespace ptescope::backends
