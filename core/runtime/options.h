#pragma once

#include <string>

namespace ptescope::runtime {

/// Which methods use the same arenas.
enum class ArenaSharing {
  AsPlanned,  ///< Arenas that contain shared state are shared; all others are private to a method.
  Separate,   ///< No arena is shared, as in ExecuTorch's `Module` by default.
  Shared,     ///< Every arena is shared, as in ExecuTorch's Python bindings.
};

/// Makes a device emulate a less capable one, so that tests can cover those code paths.
enum class DeviceEmulation {
  None,
  Gpu,         ///< Memory that is not host-visible, bindings aligned to 256 bytes, and GPU tilings.
  MinimalGpu,  ///< Like Gpu, and without 64-bit arithmetic or subgroup operations.
};

struct RuntimeOptions {
  ArenaSharing sharing = ArenaSharing::AsPlanned;
  bool poison_arenas = false;  ///< Fills arenas with NaN instead of zero.
  std::string device = {};     ///< A device index or a substring of a device name. Empty selects the preferred device.
  bool validate = false;       ///< Enables the Vulkan validation layers, and throws any message that they report.
  DeviceEmulation emulation = DeviceEmulation::None;
  bool is_prefill_heavy = false;  ///< A decoder will be called with complete prompts instead of one token at a time.
};

}  // namespace ptescope::runtime
