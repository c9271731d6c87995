#include "core/backends/backend.h"

#include "core/backends/payload_fields.h"
#include "core/support/error.h"
#include "core/support/text.h"

namespace ptescope::backends::neutron {
namespace {

/// The payload is a header, the microcode, the weights and the NPU's kernel code, each aligned to 16 bytes.
format::PayloadContents read_payload(const format::PayloadSource& source) {
  constexpr std::uint64_t kAlignment = 16;
  constexpr std::uint32_t kMicrocodeMagic = 0x64434D6E;
  ByteReader reader(source.bytes);
  const auto npu_input_count = reader.read<std::uint8_t>(), npu_output_count = reader.read<std::uint8_t>();
  const auto call_input_count = reader.read<std::uint8_t>();  // The inputs of the delegate call.
  // Skips two bytes for each NPU input and output: its layout, and the index of its argument in the delegate call.
  reader.read_bytes(std::uint64_t{2} * (npu_input_count + npu_output_count));
  const auto version = reader.read<std::uint8_t>();
  if (version > 1) throw_error("the payload has the unknown version {}", version);
  reader.skip_padding(kAlignment);

  // The indices of the 32-bit words in the microcode's header. Only version 1 has the profile and debug sizes.
  constexpr std::uint64_t kMicrocodeSizeIndex = 6, kWeightsSizeIndex = 7, kScratchSizeIndex = 9, kProfileSizeIndex = 10,
                          kDebugSizeIndex = 11;
  const std::uint64_t prefetch_size_index = version == 0 ? 10 : 12;
  const std::uint64_t input_count_index = prefetch_size_index + 1, output_count_index = prefetch_size_index + 2;
  const Blob microcode_header = reader.read_bytes(sizeof(std::uint32_t) * (output_count_index + 1));
  const auto get_word = [&](std::uint64_t index) -> std::uint64_t {
    return microcode_header.read<std::uint32_t>(4 * index);
  };
  if (get_word(0) != kMicrocodeMagic) throw_error("the payload has no Neutron microcode");
  if (get_word(input_count_index) != npu_input_count || get_word(output_count_index) != npu_output_count)
    throw_error("the header and the microcode have different input or output counts");
  const std::uint64_t microcode_bytes = get_word(kMicrocodeSizeIndex), weight_bytes = get_word(kWeightsSizeIndex);
  const std::uint64_t weights_offset =
      microcode_header.data() - source.bytes.data() + align_up(microcode_bytes, kAlignment);
  if (!source.bytes.has_range(weights_offset, weight_bytes)) throw_error("the weights are out of range of the payload");

  // Version 1 adds buffers for profiling and debugging. The top bit of the profile size is a flag.
  std::uint64_t workspace_bytes =
      get_word(kScratchSizeIndex) +
      (version == 0 ? 0 : (get_word(kProfileSizeIndex) & 0x7FFFFFFF) + get_word(kDebugSizeIndex));
  // With `fetch_constants_to_sram`, the workspace also has a buffer into which the weights are prefetched.
  if (get_compile_spec_text(source, "fetch_constants_to_sram") == "True")
    workspace_bytes += get_word(prefetch_size_index);

  PayloadSummary summary{.target = get_compile_spec_text(source, "target"),
                         .properties = {{"Microcode", format_bytes(microcode_bytes)}},
                         .workspace_bytes = workspace_bytes,
                         .weight_bytes = weight_bytes,
                         .input_count = call_input_count};
  if (!summary.target.empty()) summary.requirements.chips = {summary.target};
  return {.summary = std::move(summary)};
}

}  // namespace

extern const Backend kBackend{
    .id = "NeutronBackend",
    .traits = {.shares_workspace = true, .reads_weights_in_place = true, .runs_on_microcontroller = true},
    .read_payload = read_payload};

}  // namespace ptescope::backends::neutron
