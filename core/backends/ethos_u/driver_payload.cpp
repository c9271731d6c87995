#include "core/backends/ethos_u/driver_payload.h"

#include <array>
#include <optional>
#include <utility>

#include "core/format/flatbuffer_reader.h"

namespace ptescope::backends::ethos_u {
namespace {

constexpr std::array kProductNames{"u55", "u65", "u85"};

/// Bits 28 to 31 of `word` are the product, and bits 0 to 3 are the base-2 logarithm of the MACs per cycle.
NpuConfiguration decode_configuration(std::uint32_t word) {
  const std::uint32_t product = word >> 28;
  if (product >= kProductNames.size()) throw_error("the commands are for the unknown NPU product {}", product);
  return {static_cast<Product>(product), 1 << (word & 0xF)};
}

/// COP1 is a sequence of 32-bit actions, some of which are followed by data.
DriverPayload read_cop1(const Blob& data) {
  constexpr std::uint32_t kConfigure = 1;
  constexpr std::uint32_t kRunCommands = 2;
  constexpr std::uint32_t kNoOperation = 5;
  std::optional<NpuConfiguration> npu;
  std::optional<Blob> commands;
  for (std::uint64_t offset = 4; offset < data.size();) {
    const auto word = data.read<std::uint32_t>(offset);
    const std::uint32_t action = word & 0xFF;
    offset += 4;
    if (action == kConfigure) {
      npu = decode_configuration(data.read<std::uint32_t>(offset));
      offset += 8;  // The configuration word and the architecture ID.
    } else if (action == kRunCommands && !commands) {
      // The upper half of `word` holds bits 0 to 15 of the count, and its second byte holds bits 16 to 23.
      const std::uint64_t word_count = (word >> 16) | (word & 0xFF00) << 8;
      commands = data.slice(offset, 4 * word_count);
      offset += commands->size();
    } else if (action != kNoOperation) {
      throw_error("cmd_data has the unknown or repeated driver action {} at byte {}", action, offset - 4);
    }
  }
  if (!npu || !commands) throw_error("cmd_data has no {}", npu ? "commands" : "NPU configuration");
  return {*npu, *commands};
}

/// `entry` holds the 4-byte size of the metadata, the metadata, and the commands.
DriverPayload read_cop2_command_entry(const Blob& entry) {
  constexpr std::uint64_t kConfigurationOffset = 12;
  constexpr std::uint64_t kFastScratchSizeOffset = 24;
  const Blob metadata = entry.slice(4, entry.read<std::uint32_t>(0));
  if (!format::has_magic(metadata, 0, "VEUM")) throw_error("the metadata in cmd_data does not start with VEUM");
  const auto fast_scratch_bytes = metadata.read<std::uint64_t>(kFastScratchSizeOffset);
  if (fast_scratch_bytes > format::kMaxArenaBytes)
    throw_error("the fast scratch size {} exceeds the limit of {}", fast_scratch_bytes, format::kMaxArenaBytes);
  return {decode_configuration(metadata.read<std::uint32_t>(kConfigurationOffset)),
          entry.slice(4 + metadata.size(), entry.size() - 4 - metadata.size()), fast_scratch_bytes};
}

/// COP2 is a header, followed by entries. Each entry starts with its type and its size, in 4 bytes each.
DriverPayload read_cop2(const Blob& data) {
  constexpr std::uint64_t kHeaderBytes = 16;
  constexpr std::uint32_t kCommandEntry = 1;
  if (const auto major_version = data.read<std::uint16_t>(4); major_version != 1)
    throw_error("cmd_data has COP2 version {}; expected 1", major_version);
  const Blob entries = data.slice(kHeaderBytes, data.read<std::uint64_t>(8));
  std::optional<DriverPayload> payload;
  for (std::uint64_t offset = 0; offset < entries.size();) {
    const Blob entry = entries.slice(offset + 8, entries.read<std::uint32_t>(offset + 4));
    if (entries.read<std::uint32_t>(offset) == kCommandEntry) {
      if (payload) throw_error("cmd_data has more than one command stream");
      payload = read_cop2_command_entry(entry);
    }
    offset += 8 + align_up(entry.size(), 4);
  }
  if (!payload) throw_error("cmd_data has no commands");
  return *payload;
}

}  // namespace

std::string NpuConfiguration::get_name() const {
  return fmt::format("ethos-{}-{}", kProductNames[std::to_underlying(product)], macs_per_cycle);
}

bool has_known_driver_format(const Blob& data) {
  return format::has_magic(data, 0, "COP1") || format::has_magic(data, 0, "COP2");
}

DriverPayload read_driver_payload(const Blob& data) {
  if (!has_known_driver_format(data)) throw_error("cmd_data starts with neither COP1 nor COP2");
  return format::has_magic(data, 0, "COP1") ? read_cop1(data) : read_cop2(data);
}

}  // namespace ptescope::backends::ethos_u
