#include "core/decode/cache_heatmap.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace ptescope::decode {
namespace {

bool is_quantization_plane(const CachePlane& plane) {
  return plane.content == analysis::CacheContent::Scales || plane.content == analysis::CacheContent::ZeroPoints;
}

/// Returns, for each buffer, a flag per row that is set if `delta` modifies the row.
std::vector<std::vector<bool>> find_modified_rows(const StateMirror& mirror, const StateDelta& delta) {
  std::vector<std::vector<bool>> modified_rows;
  for (const StateMirror::Buffer& buffer : mirror.get_buffers())
    modified_rows.emplace_back(buffer.bytes.size() / buffer.row_bytes + 1);
  for (const StateRange& range : delta.ranges) {
    const std::uint64_t row_bytes = mirror.get_buffers()[range.buffer_index].row_bytes;
    const auto first_row_flag = modified_rows[range.buffer_index].begin();
    std::fill(first_row_flag + range.offset / row_bytes,
              first_row_flag + (range.offset + range.size_bytes - 1) / row_bytes + 1, true);
  }
  return modified_rows;
}

}  // namespace

CacheHeatmap build_cache_heatmap(const DecodeSession& session, int batch_index, std::optional<int> head_index) {
  CacheHeatmap heatmap;
  const CacheGeometry& geometry = session.get_cache_geometry();
  if (geometry.get_planes().empty() || batch_index >= std::ssize(session.get_sequences())) return heatmap;
  // Pages that a call in progress is filling count as allocated to the sequence.
  std::vector<Sequence> sequences = session.get_sequences();
  if (session.get_active_call() && session.get_active_call()->batch_plan)
    apply_batch_plan(*session.get_active_call()->batch_plan, sequences);
  const std::int64_t processed_token_count = session.get_sequences()[batch_index].processed_token_count;

  const analysis::KvCache& cache = *session.get_analysis().cache;
  if (geometry.is_paged()) heatmap.page_owners.resize(*cache.page_count);
  for (int owner_batch_index = 0; geometry.is_paged() && owner_batch_index < std::ssize(sequences);
       ++owner_batch_index) {
    for (const int page : sequences[owner_batch_index].pages) heatmap.page_owners[page] = owner_batch_index;
  }
  std::map<int, std::int64_t> first_head_by_shard;
  for (const CachePlane& plane : geometry.get_planes()) {
    heatmap.position_count =
        std::max(heatmap.position_count, geometry.is_paged() ? cache.context_length.value_or(0) : plane.slot_count);
    if (!is_quantization_plane(plane) && first_head_by_shard.emplace(plane.shard, heatmap.head_count).second)
      heatmap.head_count += plane.head_count;
  }

  const auto modified_rows = find_modified_rows(session.get_state_mirror(), session.get_latest_delta());
  for (const CachePlane& plane : geometry.get_planes()) {
    const std::int64_t first_head = head_index ? *head_index - first_head_by_shard[plane.shard] : 0,
                       head_count = head_index ? 1 : plane.head_count;
    if (is_quantization_plane(plane) || first_head < 0 || first_head >= plane.head_count) continue;
    CacheBand& band = heatmap.bands.emplace_back(CacheBand{plane.layer, plane.shard, plane.content});
    band.cells.resize(heatmap.position_count);
    for (std::int64_t position = 0; position < (geometry.is_paged() ? heatmap.position_count : plane.slot_count);
         ++position) {
      const auto first_row_index = geometry.find_row(plane, batch_index, sequences[batch_index], position);
      double sum_of_squares = 0;
      bool is_just_written = false;
      for (std::int64_t plane_head_index = first_head; first_row_index && plane_head_index < first_head + head_count;
           ++plane_head_index) {
        const double rms = session.get_state_mirror().get_row_rms(
            plane.buffer_index, *first_row_index + plane_head_index * plane.head_stride);
        sum_of_squares += rms * rms;
        is_just_written |= modified_rows[plane.buffer_index][*first_row_index + plane_head_index * plane.head_stride];
      }
      CacheCell& cell = band.cells[position];
      cell.rms = static_cast<float>(std::sqrt(sum_of_squares / head_count));
      cell.status = std::isnan(sum_of_squares) ? CacheRowStatus::NotFinite
                    : sum_of_squares == 0      ? CacheRowStatus::Unwritten
                    : is_just_written && position < sequences[batch_index].processed_token_count
                        ? CacheRowStatus::JustWritten
                    : position < processed_token_count ? CacheRowStatus::Live
                                                       : CacheRowStatus::Stale;
    }
  }
  return heatmap;
}

std::vector<float> read_cache_row(const DecodeSession& session, int batch_index, int layer_index,
                                  analysis::CacheContent content, std::int64_t position) {
  const CacheGeometry& geometry = session.get_cache_geometry();
  const Sequence& sequence = session.get_sequences()[batch_index];
  const auto read_head_values = [&](const CachePlane& plane, std::int64_t head_index) {
    const auto first_row_index = geometry.find_row(plane, batch_index, sequence, position);
    const bool is_overwritten = !geometry.is_paged() && position + plane.slot_count < sequence.processed_token_count;
    if (!first_row_index || is_overwritten) return std::vector<float>();
    return session.get_state_mirror().read_row(
        plane.buffer_index, *first_row_index + std::min(head_index, plane.head_count - 1) * plane.head_stride);
  };
  // Returns the plane of scales or zero points, as `kind` selects, for `data_plane`, or null if there is none. Within a
  // layer and shard, the Nth such plane belongs to the Nth key or value plane in buffer order.
  const auto find_quantization_plane = [&](const CachePlane& data_plane,
                                           analysis::CacheContent kind) -> const CachePlane* {
    std::vector<const CachePlane*> data_planes, candidates;
    for (const CachePlane& plane : geometry.get_planes()) {
      if (plane.layer != data_plane.layer || plane.shard != data_plane.shard) continue;
      if (plane.content == kind) candidates.push_back(&plane);
      if (!is_quantization_plane(plane)) data_planes.push_back(&plane);
    }
    const auto plane_index = std::ranges::count_if(
        data_planes, [&](const CachePlane* other) { return other->buffer_index < data_plane.buffer_index; });
    return candidates.size() == data_planes.size() ? candidates[plane_index] : nullptr;
  };

  std::vector<float> result;
  for (const CachePlane& plane : geometry.get_planes()) {
    if (plane.layer != layer_index || plane.content != content) continue;
    const bool is_quantized = is_integer(session.get_state_mirror().get_buffers()[plane.buffer_index].tensor.dtype);
    const CachePlane* scales = is_quantized ? find_quantization_plane(plane, analysis::CacheContent::Scales) : nullptr;
    const CachePlane* zero_points =
        is_quantized ? find_quantization_plane(plane, analysis::CacheContent::ZeroPoints) : nullptr;
    if (is_quantized && !scales) return {};
    for (std::int64_t head_index = 0; head_index < plane.head_count; ++head_index) {
      const std::vector<float> scale = scales ? read_head_values(*scales, head_index) : std::vector{1.0F};
      const std::vector<float> zero_point =
          zero_points ? read_head_values(*zero_points, head_index) : std::vector{0.0F};
      if (scale.size() != 1 || zero_point.size() != 1) return {};
      for (const float stored_value : read_head_values(plane, head_index))
        result.push_back((stored_value - zero_point[0]) * scale[0]);
    }
  }
  return result;
}

}  // namespace ptescope::decode
