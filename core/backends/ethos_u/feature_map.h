#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "core/program/tensor.h"

namespace ptescope::backends::ethos_u {

/// The NPU addresses memory as a region from 0 to 7 and an offset. Values from 8 denote the NPU's internal memories,
/// and are not part of its command set.
enum class Region {
  Weights = 0,
  Scratch = 1,
  FastScratch = 2,
  Inputs = 3,
  Outputs = 4,
  PersistentState = 5,
  LookupTables = 8,
  ChainBuffers,  ///< A U85 passes a result to the next operation in one of these. The offset is the buffer's index.
  Accumulators,
};

constexpr bool is_internal(Region region) { return region >= Region::LookupTables; }
std::string get_region_name(Region region);

/// `run_count` runs of `run_bytes` each, which start `period` bytes apart. The runs contain every byte of an access,
/// and may also contain bytes that are not accessed, since the gaps inside a run are not represented.
struct StridedRange {
  std::uint64_t begin = 0;
  std::uint64_t run_bytes = 0;
  std::uint64_t period = 0;  ///< 0 if there is one run.
  std::uint64_t run_count = 1;
  std::uint64_t accessed_bytes = run_bytes;  ///< The total size of the accessed elements, without any gaps.

  std::uint64_t get_end() const { return begin + (run_count - 1) * period + run_bytes; }
  bool has_gaps() const { return accessed_bytes < get_end() - begin; }
  /// Returns false only if no byte is in both ranges.
  bool may_intersect(const StridedRange& other) const;
};

/// The sizes or the strides of the three axes of a feature map. `depth` is the channel axis.
struct HwcVector {
  std::int64_t height = 1;
  std::int64_t width = 1;
  std::int64_t depth = 1;
};

/// The number of channels in a brick, which is the group of channels that the NHCWB16 layout stores together.
inline constexpr std::int64_t kBrickDepth = 16;

/// The elements that an operation reads or writes. A DMA operand is a feature map whose channels are bytes.
struct FeatureMap {
  Region region{};
  DType dtype = DType::UInt8;
  HwcVector shape = {};  ///< As stored, so after any transposition of the result.
  /// In bytes; negative for a reversed axis. In NHWC, `depth` is unused. In NHCWB16, `depth` is the stride of a brick,
  /// and `width` is unused.
  HwcVector strides = {};
  bool is_nhcwb16 = false;
  /// The offsets of the top left, top right, bottom left and bottom right tiles. A rolling buffer wraps around at a
  /// tile boundary.
  std::array<std::uint64_t, 4> tile_offsets = {};
  std::int64_t left_tile_width = shape.width;
  std::array<std::int64_t, 2> top_tile_heights = {shape.height, shape.height};  ///< The left, then the right tile's.
  std::int64_t zero_point = 0;
};

/// Returns `bytes` contiguous bytes at `offset`.
FeatureMap make_byte_range(Region region, std::uint64_t offset, std::uint64_t bytes);

/// Returns the bytes of each tile that `map` uses, including the padding of NHCWB16 bricks. Throws an Error if a
/// negative stride takes a tile below offset 0.
std::vector<StridedRange> get_tile_ranges(const FeatureMap& map);

/// Returns the smallest contiguous range that contains `ranges`, which must not be empty.
StridedRange get_bounding_range(const std::vector<StridedRange>& ranges);

/// Returns a text such as "scratch + 0x5a0, NHWC, strides [480, 20, 1]", followed by the offsets of any further tiles.
/// The layout and strides are omitted for an internal memory and for a contiguous range of bytes.
std::string describe_address(const FeatureMap& map);

}  // namespace ptescope::backends::ethos_u
