#include "core/backends/backend.h"

#include "core/backends/aoti_payload.h"
#include "core/support/error.h"

namespace ptescope::backends::metal {
namespace {

/// Returns the OS name and its minimum version from the load command LC_BUILD_VERSION of `library`. Returns nullopt if
/// `library` is not a 64-bit Mach-O file, lacks that command, or is for an OS other than macOS and iOS.
std::optional<std::pair<std::string, std::string>> find_min_os_version(const Blob& library) {
  constexpr std::uint32_t kMachOMagic = 0xFEEDFACF, kBuildVersionCommand = 0x32;
  constexpr std::uint64_t kHeaderBytes = 32, kCommandCountOffset = 16, kMinCommandBytes = 16;
  constexpr std::uint32_t kMacOsPlatform = 1, kIosPlatform = 2;
  if (library.size() < kHeaderBytes || library.read<std::uint32_t>(0) != kMachOMagic) return std::nullopt;
  constexpr std::uint32_t kMaxCommandCount = 1024;
  const std::uint32_t command_count = std::min(library.read<std::uint32_t>(kCommandCountOffset), kMaxCommandCount);
  std::uint64_t offset = kHeaderBytes;
  // A load command starts with its type and its size. LC_BUILD_VERSION continues with the platform and the
  // minimum version, which has 16 bits for the major number, 8 for the minor number and 8 for the patch number.
  for (std::uint32_t i = 0; i < command_count && library.has_range(offset, kMinCommandBytes); ++i) {
    if (library.read<std::uint32_t>(offset) == kBuildVersionCommand) {
      const auto platform = library.read<std::uint32_t>(offset + 8), version = library.read<std::uint32_t>(offset + 12);
      if (platform != kMacOsPlatform && platform != kIosPlatform) return std::nullopt;
      return {{platform == kMacOsPlatform ? "macOS" : "iOS", fmt::format("{}.{}", version >> 16, version >> 8 & 0xFF)}};
    }
    offset += library.read<std::uint32_t>(offset + 4);
  }
  return std::nullopt;
}

format::PayloadContents read_payload(const format::PayloadSource& source) {
  AotiPayload payload = read_aoti_payload(source);
  if (const auto os_version = find_min_os_version(payload.library)) {
    payload.contents.summary->target = os_version->first + ' ' + os_version->second;
    payload.contents.summary->requirements.min_os_versions = {*os_version};
  }
  return std::move(payload.contents);
}

}  // namespace

extern const Backend kBackend{.id = "MetalBackend", .read_payload = read_payload};

}  // namespace ptescope::backends::metal
