#include "core/backends/backend.h"

#include <schema/enn_generated.h>

#include "core/backends/payload_fields.h"
#include "core/format/flatbuffer_reader.h"
#include "core/support/text.h"

namespace ptescope::backends::enn {
namespace {

/// The payload is in Samsung's undocumented format and is not read. The summary comes from the compile specs.
format::PayloadContents read_payload(const format::PayloadSource& source) {
  const std::optional<Blob> spec = find_compile_spec(source, "enn_compile_options");
  if (!spec) throw_error("the compile spec enn_compile_options is missing");
  const Blob flatbuffer = format::ensure_aligned(*spec);
  const auto& options =
      source.read_limit.verify_root<ptescope::enn::EnnExecuTorchOptions>(flatbuffer, "enn_compile_options");

  format::PayloadContents contents;
  PayloadSummary summary{.properties = {{"Performance mode", options.perf_mode() == 0 ? "default" : "high"}}};
  if (options.chipset() != 0) {
    summary.target = fmt::format("E{}", options.chipset());
    summary.requirements.chips = {summary.target};
  }
  const std::string key = get_compile_spec_text(source, "enn_weight_buffer_hash_id");
  if (options.weight_sharing_flag() != 0 && !key.empty()) {
    if (const std::optional<Blob> weights = use_named_data(source, contents, key))
      summary.properties.push_back({"Shared weights", format_bytes(weights->size())});
  }
  contents.summary = std::move(summary);
  return contents;
}

}  // namespace

extern const Backend kBackend{.id = "EnnBackend", .read_payload = read_payload};

}  // namespace ptescope::backends::enn
