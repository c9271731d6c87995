#include "core/decode/cache_geometry.h"

#include <algorithm>
#include <map>

namespace ptescope::decode {
namespace {

/// Returns the product of the sizes of the axes from `first_axis` up to, but excluding, `end_axis`.
std::int64_t multiply_dims(const Shape& shape, std::size_t first_axis, std::size_t end_axis) {
  return static_cast<std::int64_t>(get_element_count(Shape(shape.begin() + first_axis, shape.begin() + end_axis)));
}

}  // namespace

CacheGeometry::CacheGeometry(const analysis::Analysis& analysis, int method_index, StateMirror& mirror) {
  if (!analysis.cache) return;
  const analysis::KvCache& cache = *analysis.cache;
  is_paged_ = cache.page_size && cache.page_count;
  // In a mixed layout, the direct buffers limit the position, so only the ring buffers ever wrap around.
  is_ring_ = cache.layout == analysis::CacheLayout::Ring || cache.layout == analysis::CacheLayout::Mixed;
  const std::int64_t batch_size = cache.batch_sizes.empty() ? 1 : std::ranges::max(cache.batch_sizes);
  std::map<std::pair<int, analysis::CacheContent>, int> next_layer_index;
  for (const analysis::CacheBuffer& cache_buffer : cache.buffers) {
    const std::optional<int> buffer_index = mirror.find_buffer({cache_buffer.method_index, cache_buffer.state_index});
    if (cache_buffer.method_index != method_index || !buffer_index || !cache_buffer.position_axis ||
        cache_buffer.content == analysis::CacheContent::Positions)
      continue;
    const Tensor& tensor = mirror.get_buffers()[*buffer_index].tensor;
    const Shape& shape = cache_buffer.shape;
    if (tensor.get_size_bytes() == 0 || get_element_count(shape) != get_element_count(tensor.sizes) ||
        !tensor.is_contiguous())
      continue;

    // The shape is [outer axes..., slots, heads, row] or [outer axes..., heads, slots, row]. Each index of the outer
    // axes selects a block: the rows of one `CachePlane` for one page or one sequence.
    const std::size_t position_axis = *cache_buffer.position_axis,
                      head_axis = cache_buffer.head_axis.value_or(position_axis);
    const std::size_t block_axis_count = std::min(position_axis, head_axis);
    CachePlane plane{.buffer_index = *buffer_index,
                     .shard = cache_buffer.shard_index.value_or(0),
                     .slot_count = shape[position_axis]};
    plane.head_count = head_axis > position_axis ? shape[head_axis] : multiply_dims(shape, head_axis, position_axis);
    plane.slot_stride = head_axis > position_axis ? plane.head_count : 1;
    plane.head_stride = head_axis > position_axis ? 1 : plane.slot_count;
    const std::int64_t rows_per_block = plane.slot_count * plane.head_count,
                       block_count = multiply_dims(shape, 0, block_axis_count);

    // In a paged cache, each page holds one block of every plane. Otherwise all blocks of a plane are consecutive.
    const bool has_keys_and_values = cache_buffer.content == analysis::CacheContent::KeysAndValues;
    plane.group_count = is_paged_                                          ? *cache.page_count
                        : cache_buffer.layer_index && !has_keys_and_values ? block_count
                                                                           : batch_size;
    if (plane.group_count <= 0 || block_count % plane.group_count != 0) continue;
    const std::int64_t plane_count = block_count / plane.group_count;
    plane.group_stride = is_paged_ ? plane_count * rows_per_block : rows_per_block;
    mirror.set_row_bytes(*buffer_index, tensor.get_size_bytes() / (block_count * rows_per_block));
    for (std::int64_t plane_index = 0; plane_index < plane_count; ++plane_index) {
      plane.first_row = plane_index * rows_per_block * (is_paged_ ? 1 : plane.group_count);
      plane.content = !has_keys_and_values   ? cache_buffer.content
                      : plane_index % 2 == 0 ? analysis::CacheContent::Keys
                                             : analysis::CacheContent::Values;
      plane.layer =
          cache_buffer.layer_index ? *cache_buffer.layer_index : next_layer_index[{plane.shard, plane.content}]++;
      planes_.push_back(plane);
    }
  }
  std::ranges::sort(planes_, {}, [](const CachePlane& plane) {
    return std::tuple(plane.shard, plane.layer, plane.content, plane.buffer_index);
  });
}

std::optional<std::int64_t> CacheGeometry::find_row(const CachePlane& plane, int batch_index, const Sequence& sequence,
                                                    std::int64_t position) const {
  const std::int64_t page_table_index = position / plane.slot_count;
  if (is_paged_ ? page_table_index >= std::ssize(sequence.pages) : page_table_index > 0 && !is_ring_)
    return std::nullopt;
  const std::int64_t group_index = is_paged_ ? sequence.pages[page_table_index] : batch_index;
  if (group_index >= plane.group_count) return std::nullopt;
  return plane.first_row + group_index * plane.group_stride + position % plane.slot_count * plane.slot_stride;
}

std::vector<StateRange> CacheGeometry::get_expected_writes(const StateMirror& mirror, const BatchPlan& batch_plan,
                                                           std::span<const Sequence> sequences) const {
  std::vector<StateRange> ranges;
  std::vector<bool> has_planes(mirror.get_buffers().size());
  // A ring buffer may keep its first tokens permanently (attention sinks), so the slot that a token writes is unknown.
  // This loop therefore skips the planes of a ring buffer cache, and the last loop adds each of its buffers in full.
  for (const CachePlane& plane : is_ring_ ? std::span<const CachePlane>() : planes_) {
    has_planes[plane.buffer_index] = true;
    const std::uint64_t row_bytes = mirror.get_buffers()[plane.buffer_index].row_bytes;
    for (int batch_index = 0; batch_index < std::ssize(sequences); ++batch_index) {
      // If heads are the inner axis, `slot_stride` is the head count, so one range covers all heads of a token.
      for (std::int64_t head_index = 0; head_index < plane.head_count; head_index += plane.slot_stride) {
        for (std::int64_t token_index = 0; token_index < batch_plan.token_count; ++token_index) {
          const auto first_row = find_row(plane, batch_index, sequences[batch_index],
                                          batch_plan.sequence_plans[batch_index].start_position + token_index);
          if (!first_row) continue;
          const StateRange range{plane.buffer_index, (*first_row + head_index * plane.head_stride) * row_bytes,
                                 plane.slot_stride * row_bytes};
          if (token_index > 0 && !ranges.empty() && ranges.back().buffer_index == range.buffer_index &&
              ranges.back().offset + ranges.back().size_bytes == range.offset) {
            ranges.back().size_bytes += range.size_bytes;
          } else {
            ranges.push_back(range);
          }
        }
      }
    }
  }
  for (int buffer_index = 0; buffer_index < std::ssize(has_planes); ++buffer_index) {
    if (!has_planes[buffer_index]) ranges.push_back({buffer_index, 0, mirror.get_buffers()[buffer_index].bytes.size()});
  }
  return ranges;
}

}  // namespace ptescope::decode
