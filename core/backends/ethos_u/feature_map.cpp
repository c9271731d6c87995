#include "core/backends/ethos_u/feature_map.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/support/error.h"

namespace ptescope::backends::ethos_u {
namespace {

struct Tile {
  std::uint64_t offset = 0;
  std::int64_t first_row = 0;
  std::int64_t first_column = 0;
  std::int64_t height = 0;
  std::int64_t width = 0;
};

/// Returns the tiles that hold at least one element.
std::vector<Tile> get_tiles(const FeatureMap& map) {
  const std::int64_t left_width = std::min(map.left_tile_width, map.shape.width);
  std::vector<Tile> tiles;
  for (std::size_t index = 0; index < map.tile_offsets.size(); ++index) {
    const bool is_right = index % 2 == 1;
    const bool is_bottom = index >= 2;
    const std::int64_t top_height = std::min(map.top_tile_heights[index % 2], map.shape.height);
    const Tile tile{map.tile_offsets[index], is_bottom ? top_height : 0, is_right ? left_width : 0,
                    is_bottom ? map.shape.height - top_height : top_height,
                    is_right ? map.shape.width - left_width : left_width};
    if (tile.height > 0 && tile.width > 0) tiles.push_back(tile);
  }
  return tiles;
}

struct StridedAxis {
  std::int64_t stride = 0;
  std::int64_t size = 1;
};

/// Returns the range of a run of `run_bytes` at `offset` that is repeated along each of `axes`.
StridedRange make_strided_range(std::uint64_t offset, std::uint64_t run_bytes, std::array<StridedAxis, 3> axes) {
  StridedRange range{offset, run_bytes};
  std::ranges::sort(axes, {}, [](const StridedAxis& axis) { return std::abs(axis.stride); });
  for (const StridedAxis& axis : axes) {
    if (axis.size == 1 || axis.stride == 0) continue;
    const std::uint64_t stride = std::abs(axis.stride);
    const std::uint64_t size = axis.size;
    if (axis.stride < 0) {
      if (range.begin < stride * (size - 1))
        throw_error("a feature map at offset {} with stride {} starts below its region", offset, axis.stride);
      range.begin -= stride * (size - 1);
    }
    range.accessed_bytes *= size;
    const std::uint64_t inner_bytes = range.get_end() - range.begin;
    if (stride == range.period * range.run_count) {
      range.run_count *= size;
    } else if (stride <= inner_bytes) {
      range = {range.begin, inner_bytes + stride * (size - 1), /*period=*/0, /*run_count=*/1, range.accessed_bytes};
    } else {
      range = {range.begin, inner_bytes, stride, size, range.accessed_bytes};
    }
  }
  return range;
}

}  // namespace

std::string get_region_name(Region region) {
  switch (region) {
    case Region::Weights:
      return "weights";
    case Region::Scratch:
      return "scratch";
    case Region::FastScratch:
      return "fast scratch";
    case Region::Inputs:
      return "inputs";
    case Region::Outputs:
      return "outputs";
    case Region::PersistentState:
      return "persistent state";
    case Region::LookupTables:
      return "lookup tables";
    case Region::ChainBuffers:
      return "chain buffers";
    case Region::Accumulators:
      return "accumulators";
  }
  return fmt::format("region {}", std::to_underlying(region));
}

bool StridedRange::may_intersect(const StridedRange& other) const {
  if (begin >= other.get_end() || other.begin >= get_end()) return false;
  if (other.begin < begin) return other.may_intersect(*this);
  const std::uint64_t common_period = std::max(period, other.period);
  if (common_period == 0 || (period != other.period && period != 0 && other.period != 0)) return true;
  const std::uint64_t phase = (other.begin - begin) % common_period;
  return phase < run_bytes || phase + other.run_bytes > common_period;
}

FeatureMap make_byte_range(Region region, std::uint64_t offset, std::uint64_t bytes) {
  return {.region = region, .shape = {.depth = static_cast<std::int64_t>(bytes)}, .tile_offsets = {offset}};
}

std::vector<StridedRange> get_tile_ranges(const FeatureMap& map) {
  const auto element_bytes = static_cast<std::int64_t>(get_element_bytes(map.dtype));
  std::vector<StridedRange> ranges;
  for (const Tile& tile : get_tiles(map)) {
    std::int64_t run_depth = map.shape.depth;
    std::array<StridedAxis, 3> axes{{{map.strides.height, tile.height}, {map.strides.width, tile.width}}};
    if (map.is_nhcwb16) {
      run_depth = kBrickDepth;
      axes[1].stride = kBrickDepth * element_bytes;
      axes[2] = {map.strides.depth, (map.shape.depth + kBrickDepth - 1) / kBrickDepth};
    }
    ranges.push_back(make_strided_range(tile.offset, run_depth * element_bytes, axes));
  }
  return ranges;
}

StridedRange get_bounding_range(const std::vector<StridedRange>& ranges) {
  const std::uint64_t begin = std::ranges::min(ranges, {}, &StridedRange::begin).begin;
  return {begin, std::ranges::max(ranges, {}, &StridedRange::get_end).get_end() - begin};
}

std::string describe_address(const FeatureMap& map) {
  std::string text = fmt::format("{} + {:#x}", get_region_name(map.region), map.tile_offsets[0]);
  if (is_internal(map.region) || (map.shape.height * map.shape.width == 1 && !map.is_nhcwb16)) return text;
  text += fmt::format(", {}, strides [{}, {}, {}]", map.is_nhcwb16 ? "NHCWB16" : "NHWC", map.strides.height,
                      map.strides.width, map.strides.depth);
  for (const Tile& tile : get_tiles(map)) {
    if (tile.first_row > 0 || tile.first_column > 0)
      text += fmt::format(", row {} and column {} at {:#x}", tile.first_row, tile.first_column, tile.offset);
  }
  return text;
}

}  // namespace ptescope::backends::ethos_u
