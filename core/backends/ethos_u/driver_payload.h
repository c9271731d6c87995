#pragma once

#include <cstdint>
#include <string>

#include "core/support/blob.h"

/// The contents of the block `cmd_data`, which Arm's driver calls a custom operator payload (COP).
namespace ptescope::backends::ethos_u {

/// The enumerators have the values of the product field in the NPU's configuration register.
enum class Product { U55, U65, U85 };

struct NpuConfiguration {
  Product product = Product::U55;
  int macs_per_cycle = 0;

  /// Returns Vela's name for the configuration: "ethos-u55-128".
  std::string get_name() const;
};

struct DriverPayload {
  NpuConfiguration npu;
  Blob commands;
  std::uint64_t fast_scratch_bytes = 0;  ///< The size of the fast scratch region. 0 for COP1, which lacks it.
};

/// Whether `data` starts with "COP1" or "COP2".
bool has_known_driver_format(const Blob& data);

/// Throws an Error if `data` is corrupt, has another format, or is for an unknown product.
DriverPayload read_driver_payload(const Blob& data);

}  // namespace ptescope::backends::ethos_u
