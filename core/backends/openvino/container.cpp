#include "core/backends/openvino/container.h"

#include <array>
#include <ranges>

#include "core/format/flatbuffer_reader.h"

namespace ptescope::backends::openvino {
namespace {

/// Parses a descriptor of what OpenVINO's runtime requires, such as "meta=1.0;ov=2026.5.1;isa=Intel AVX2".
std::vector<PayloadProperty> parse_runtime_requirements(std::string_view descriptor) {
  static constexpr auto kPropertyNames = std::to_array<std::pair<std::string_view, const char*>>(
      {{"ov=", "OpenVINO"}, {"isa=", "Instruction set"}, {"arch=", "Architecture"}, {"caps=", "CPU features"}});
  std::vector<PayloadProperty> properties;
  for (const auto part : std::views::split(descriptor, ';')) {
    const std::string_view entry(part.begin(), part.end());
    for (const auto& [prefix, name] : kPropertyNames) {
      if (entry.starts_with(prefix)) properties.push_back({name, std::string(entry.substr(prefix.size()))});
    }
  }
  return properties;
}

/// Returns the XML in `bytes`, which is either plain or XORed with `kXorMask`, as the CPU plugin does by default.
/// Throws if it is neither, as when an application has supplied its own cipher.
std::string decode_xml(const Blob& bytes) {
  constexpr std::string_view kXorMask = "\x30\x60\x70\x02\x04\x08\x3F\x6F\x72\x74\x78\x7F";
  std::string xml(bytes.as_string_view());
  if (!xml.starts_with("<?xml")) {
    for (std::size_t i = 0; i < xml.size(); ++i) xml[i] = static_cast<char>(xml[i] ^ kXorMask[i % kXorMask.size()]);
  }
  if (!xml.starts_with("<?xml")) throw_error("the model is encrypted, or is not XML");
  return xml;
}

}  // namespace

CpuExport read_cpu_export(const Blob& payload, format::ReadLimit& read_limit) {
  CpuExport exported;
  // ExecuTorch's optional header has an 8-byte magic and then the 32-bit length of the header. Its presence also means
  // that tensors are passed with their axes in memory order.
  exported.uses_memory_order = format::has_magic(payload, 0, "ETOVHDR1");
  std::uint64_t offset = exported.uses_memory_order ? payload.read<std::uint32_t>(8) : 0;
  // Recent plugins add a 20-byte header and a descriptor. The header has "OVCPU_RR" as a little-endian 64-bit integer,
  // a 32-bit version, and the 64-bit length of the descriptor.
  if (format::has_magic(payload, offset, "RR_UPCVO")) {
    constexpr std::uint64_t kMaxDescriptorBytes = 4096;
    const Blob descriptor = payload.slice(offset + 20, payload.read<std::uint64_t>(offset + 12));
    exported.properties = parse_runtime_requirements(descriptor.as_string_view().substr(0, kMaxDescriptorBytes));
    offset += 20 + descriptor.size();
  }
  if (offset > payload.size()) throw_error("header length {} is out of range", offset);
  const Blob stream = payload.slice(offset, payload.size() - offset);
  // Three pairs of an offset into `stream` and a size, in bytes: for custom data, the constants, and the model's XML.
  const auto ranges = stream.read<std::array<std::uint64_t, 6>>(0);
  if (ranges[0] != sizeof(ranges)) throw_error("the payload is not an export of the CPU plugin");
  exported.constants = stream.slice(ranges[2], ranges[3]);
  const Blob model = stream.slice(ranges[4], ranges[5]);
  read_limit.consume_bytes(model.size());
  exported.xml = decode_xml(model);
  return exported;
}

}  // namespace ptescope::backends::openvino
