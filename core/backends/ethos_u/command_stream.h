#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/backends/ethos_u/driver_payload.h"
#include "core/backends/ethos_u/feature_map.h"

namespace ptescope::format {
class ReadLimit;
}

namespace ptescope::backends::ethos_u {

/// An input of an operation: a feature map or an immediate scalar. Neither is set if the operation has no such input.
struct NpuOperand {
  std::optional<FeatureMap> map = std::nullopt;
  std::optional<std::int64_t> scalar = std::nullopt;
};

/// The sliding window of a convolution or pooling operation. Pairs are [height, width].
struct NpuWindow {
  std::array<std::int64_t, 2> size = {1, 1};  ///< Without dilation.
  std::array<std::int64_t, 2> stride = {1, 1};
  std::array<std::int64_t, 2> dilation = {1, 1};
  std::array<std::int64_t, 4> padding = {};  ///< Top, left, bottom, right.
  std::string_view upscaling = {};           ///< How the input's size is doubled: "nearest" or "zeros"; or empty.
};

/// One operation or DMA transfer, with the register values that applied to it.
struct NpuOperation {
  std::string name;  ///< The operator's name without its dialect, such as "conv2d". It may have no definition.
  NpuOperand input = {};
  NpuOperand other = {};                                 ///< The second operand, or the indices of a gather or scatter.
  std::optional<FeatureMap> accumulator = std::nullopt;  ///< The accumulators' initial values; nullopt for zeros.
  std::optional<FeatureMap> output = std::nullopt;
  std::int64_t output_channel_count = 0;  ///< Before any transposition of the output.
  NpuWindow window = {};
  std::vector<FeatureMap> weights = {};            ///< The byte range of each core's or decoder's stream.
  std::vector<FeatureMap> scales = {};             ///< The byte ranges of the biases and scales.
  std::optional<FeatureMap> table = std::nullopt;  ///< The first 256-byte slot of the activation's lookup table.
  std::string_view activation = {};                ///< "table", "tanh" or "sigmoid"; or empty.
  std::optional<std::array<std::int64_t, 2>> clamp = std::nullopt;  ///< The minimum and maximum of the result.
};

/// Returns the operations in stream order. Commands that set a register, wait, stop or signal the host yield none.
/// A branch is one operation, and is not followed.
std::vector<NpuOperation> decode_commands(const DriverPayload& payload, format::ReadLimit& read_limit);

}  // namespace ptescope::backends::ethos_u
