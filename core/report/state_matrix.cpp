#include "core/report/state_matrix.h"

#include <fmt/format.h>

#include "core/analysis/decoder_structure.h"

namespace ptescope::report {

StateMatrix::StateMatrix(std::shared_ptr<const analysis::Analysis> analysis) : analysis_(std::move(analysis)) {
  for (int method_index = 0; method_index < std::ssize(analysis_->methods); ++method_index) {
    const std::vector<analysis::StateBuffer>& state = analysis_->methods[method_index].state;
    if (!state.empty()) methods_.push_back(method_index);
    for (int state_index = 0; state_index < std::ssize(state); ++state_index) {
      const auto [entry, is_new] = row_index_by_buffer_id_.try_emplace(state[state_index].id, get_row_count());
      if (is_new) rows_.emplace_back();
      rows_[entry->second].emplace(method_index, state_index);
    }
  }
  if (analysis_->cache) {
    for (const analysis::CacheBuffer& buffer : analysis_->cache->buffers)
      cache_buffers_[{buffer.method_index, buffer.state_index}] = &buffer;
  }
  for (const analysis::StateConflict& conflict : analysis::find_state_conflicts(*analysis_)) {
    for (const analysis::BufferRef buffer : {conflict.buffer, conflict.conflicting})
      conflicting_buffers_.emplace(buffer.method_index, buffer.state_index);
  }
}

analysis::BufferRef StateMatrix::find_buffer(int row_index, int method_index) const {
  const auto entry =
      has_buffer(row_index, method_index) ? rows_[row_index].find(method_index) : rows_[row_index].begin();
  return {entry->first, entry->second};
}

const analysis::StateBuffer& StateMatrix::get_buffer(analysis::BufferRef buffer) const {
  return analysis_->methods[buffer.method_index].state[buffer.state_index];
}

bool StateMatrix::has_conflict(analysis::BufferRef buffer) const {
  return conflicting_buffers_.contains({buffer.method_index, buffer.state_index});
}

std::vector<analysis::HostCompatibility> StateMatrix::get_host_compatibility(analysis::BufferRef buffer) const {
  return analysis::check_host_compatibility(*analysis_, get_buffer(buffer).id);
}

const analysis::CacheBuffer* StateMatrix::find_cache_buffer(analysis::BufferRef buffer) const {
  const auto entry = cache_buffers_.find({buffer.method_index, buffer.state_index});
  return entry == cache_buffers_.end() ? nullptr : entry->second;
}

std::string StateMatrix::format_cache_content(analysis::BufferRef buffer) const {
  const analysis::CacheBuffer* cache_buffer = find_cache_buffer(buffer);
  if (!cache_buffer) {
    const analysis::LayerState* state =
        analysis_->decoder ? analysis_->decoder->find_layer_state(buffer.method_index, buffer.state_index) : nullptr;
    if (!state || state->kind == analysis::LayerStateKind::None) return {};
    return std::string(analysis::get_layer_state_name(state->kind)) +
           (state->layer_indices.size() == 1 ? fmt::format(" of layer {}", state->layer_indices.front()) : "") +
           (state->is_reset_at_position_zero ? ", reset at position 0" : "");
  }
  const bool is_mixed = analysis_->cache->layout == analysis::CacheLayout::Mixed;
  return std::string(analysis::get_content_name(cache_buffer->content)) +
         (cache_buffer->layer_index ? fmt::format(" of layer {}", *cache_buffer->layer_index) : "") +
         (cache_buffer->shard_index ? fmt::format(", shard {}", *cache_buffer->shard_index) : "") +
         (is_mixed ? fmt::format(", {}", analysis::get_layout_name(cache_buffer->layout)) : "");
}

}  // namespace ptescope::report
