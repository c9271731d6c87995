#pragma once

#include <cstdint>
#include <string_view>

#include "core/program/program.h"

namespace ptescope::inline program {

struct PayloadMemory;

/// The color in which the views draw a backend's delegates.
enum class BackendColor {
  Automatic,  ///< Derived from the backend ID.
  Teal,
  Yellow,
};

/// The memory model and the display data of a backend. The defaults describe an unknown backend.
struct BackendTraits {
  /// The number of bytes that the backend may read past the end of a tensor.
  std::uint64_t overread_bytes = 0;
  /// Whether all of its delegates can use one workspace for their intermediate tensors.
  bool shares_workspace = false;
  /// Whether it reads its weights where the file is stored, such as in flash, and does not copy them to RAM.
  bool reads_weights_in_place = false;
  /// Whether it runs on 32-bit microcontrollers, where it takes its workspace from the temporary allocator.
  bool runs_on_microcontroller = false;
  BackendColor color = BackendColor::Automatic;
  /// Returns the RAM that one delegate instance allocates for `graph`, a payload of the backend. Null if the backend's
  /// allocations are not modeled.
  PayloadMemory (*estimate_payload_memory)(const Method& graph) = nullptr;
};

/// Returns the traits of the backend `backend_id`, or the defaults if it is unknown. This function is defined with the
/// backend registry, in core/backends.
const BackendTraits& get_backend_traits(std::string_view backend_id);

/// Returns the largest `overread_bytes` among the delegates of `method`: the tail padding that its arenas need.
std::uint64_t get_overread_bytes(const Method& method);

}  // namespace ptescope::inline program
