#include "core/backends/backend.h"

#include "core/backends/payload_fields.h"
#include "core/support/error.h"
#include "core/support/text.h"

namespace ptescope::backends::neuropilot {
namespace {

/// The payload is a version byte, the input count, the output count, and the length-prefixed compiled network.
format::PayloadContents read_payload(const format::PayloadSource& source) {
  ByteReader reader(source.bytes);
  const auto version = reader.read<std::uint8_t>();
  if (version != 1) throw_error("the payload has the unknown version {}", version);
  const auto input_count = reader.read<std::int32_t>();
  if (input_count < 0) throw_error("input count {} is negative", input_count);
  reader.read<std::uint32_t>();  // The output count.
  const Blob network = reader.read_bytes(reader.read<std::uint32_t>());

  format::PayloadContents contents;
  PayloadSummary summary{.target = get_compile_spec_text(source, "platform-config"),
                         .properties = {{"Compiled network", format_bytes(network.size())}},
                         .input_count = input_count};
  if (!summary.target.empty()) summary.requirements.chips = {summary.target};
  // The compile spec `ExtractSharedBlobKey` is the named data key of weights that several payloads share.
  if (const std::string key = get_compile_spec_text(source, "ExtractSharedBlobKey"); !key.empty()) {
    if (const std::optional<Blob> weights = use_named_data(source, contents, key))
      summary.properties.push_back({"Shared weights", format_bytes(weights->size())});
  }
  contents.summary = std::move(summary);
  return contents;
}

}  // namespace

extern const Backend kBackend{.id = "NeuropilotBackend", .read_payload = read_payload};

}  // namespace ptescope::backends::neuropilot
