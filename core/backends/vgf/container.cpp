#include "core/backends/vgf/container.h"

#include <schema/vgf_generated.h>

#include "core/format/flatbuffer_reader.h"

namespace ptescope::backends::vgf {
namespace {

/// `section` has an 8-byte tag and a 64-bit constant count, then one record per constant, and then the data.
std::vector<ConstantEntry> read_constant_records(const Blob& section) {
  constexpr std::uint64_t kHeaderBytes = 16, kRecordBytes = 24;
  const auto count = section.read<std::uint64_t>(8);
  if (count > (section.size() - kHeaderBytes) / kRecordBytes)
    throw_error("the constant section has {} bytes, which is too few for {} constants", section.size(), count);
  const std::uint64_t data_offset = kHeaderBytes + count * kRecordBytes;
  const Blob data = section.slice(data_offset, section.size() - data_offset);
  std::vector<ConstantEntry> constants;
  // A record has the resource index at byte 0, the size at 8 and the offset into `data` at 16.
  for (std::uint64_t record_offset = kHeaderBytes; record_offset < data_offset; record_offset += kRecordBytes) {
    constants.push_back(
        {section.read<std::uint32_t>(record_offset),
         data.slice(section.read<std::uint64_t>(record_offset + 16), section.read<std::uint64_t>(record_offset + 8))});
  }
  return constants;
}

std::vector<ConstantEntry> read_constants(const Blob& section, format::ReadLimit& read_limit) {
  if (section.empty()) return {};
  if (format::has_magic(section, 0, {"CONST00\0", 8})) return read_constant_records(section);
  // In older files, the constant section is a flatbuffer.
  const Blob flatbuffer = format::ensure_aligned(section);
  const auto& table = read_limit.verify_root<vgf_fb::ConstantSection>(flatbuffer, "the VGF constant section");
  std::vector<ConstantEntry> constants;
  for (const vgf_fb::ConstantData& constant : format::iterate_tables(table.data()))
    constants.push_back({constant.mrt_index(), format::get_vector_bytes(flatbuffer, constant.raw())});
  return constants;
}

}  // namespace

Container read_container(const Blob& file, format::ReadLimit& read_limit) {
  constexpr int kMaxMinorVersion = 6;
  // The earliest VGF files have the identifier C3 D2 E1 F0 instead of "VGF1".
  if (!format::has_magic(file, 0, "VGF1") && !format::has_magic(file, 0, "\xC3\xD2\xE1\xF0"))
    throw_error("the payload is not a VGF file (expected identifier VGF1)");
  // Bytes 8 to 10 are the major, minor and patch versions.
  const int major = file.read<std::uint8_t>(8), minor = file.read<std::uint8_t>(9);
  std::string version = fmt::format("{}.{}.{}", major, minor, file.read<std::uint8_t>(10));
  if (major != 0 || minor > kMaxMinorVersion)
    throw_error("VGF version {} is not supported (expected at most 0.{})", version, kMaxMinorVersion);
  // From byte 16, the header has a 64-bit offset and size for each section.
  const auto get_section = [&](std::uint64_t index) {
    return file.slice(file.read<std::uint64_t>(16 + 16 * index), file.read<std::uint64_t>(24 + 16 * index));
  };
  return {.version = std::move(version),
          .modules = format::ensure_aligned(get_section(0)),
          .sequence = format::ensure_aligned(get_section(1)),
          .resources = format::ensure_aligned(get_section(2)),
          .constants = read_constants(get_section(3), read_limit)};
}

}  // namespace ptescope::backends::vgf
