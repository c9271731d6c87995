#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/program/tensor.h"

namespace ptescope::inline program {

/// What a payload needs of the device in order to load. An empty member means that the payload states no requirement.
struct DeviceRequirements {
  std::vector<std::string> chips = {};  ///< The payload loads on any one of these chips, such as "SM8650".
  std::string npu = {};                 ///< The exact NPU configuration: "ethos-u55-128".
  /// Each operating system that the payload loads on, with the minimum version: {"iOS", "18"}.
  std::vector<std::pair<std::string, std::string>> min_os_versions = {};
  /// The CUDA compute capabilities for which the payload has machine code, times 10: 80 means 8.0.
  std::vector<int> gpu_architectures = {};
  /// The lowest compute capability, times 10, for which the payload has PTX, which any later GPU can compile.
  std::optional<int> min_gpu_architecture = std::nullopt;
};

/// The signature of a compiled graph whose operators cannot be read.
struct GraphSignature {
  std::string name;
  std::vector<Tensor> inputs = {};
  std::vector<Tensor> outputs = {};
};

/// A fact about a payload that is only displayed: {"SDK build", "v2.37.0"}.
struct PayloadProperty {
  std::string name;
  std::string value;
};

/// Metadata that a delegate's payload declares. A backend's payload reader can provide it without decoding a graph.
struct PayloadSummary {
  std::string target = {};  ///< The hardware or OS that it was compiled for, for display; empty if it states none.
  DeviceRequirements requirements = {};
  std::vector<PayloadProperty> properties = {};
  /// Scratch memory, whether it comes from the temporary allocator or from the call's planned `ScratchBuffer`s.
  std::optional<std::uint64_t> workspace_bytes = std::nullopt;

  // The remaining members are ignored if `Delegate::graph` is not null.
  /// The size of the weights once loaded, excluding `state`.
  std::optional<std::uint64_t> weight_bytes = std::nullopt;
  std::vector<Tensor> weights = {};  ///< The weight table, if the payload has one.
  std::vector<Tensor> state = {};    ///< The mutable buffers that the delegate owns.
  std::vector<GraphSignature> signatures = {};
  std::optional<int> input_count = std::nullopt;  ///< How many of a call's arguments are inputs.
};

}  // namespace ptescope::inline program
