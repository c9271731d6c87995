#include "core/decode/state_mirror.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/decode/arrays.h"
#include "core/format/npy.h"
#include "core/program/constant_data.h"
#include "core/support/error.h"

namespace ptescope::decode {
namespace {

// The value of `Buffer::row_bytes` until `set_row_bytes` sets the size of a KV cache row.
constexpr std::uint64_t kDefaultRowBytes = 256;
constexpr std::pair<std::uint64_t, std::uint64_t> kEmptyDirtyRange{std::numeric_limits<std::uint64_t>::max(), 0};

void apply_xor(std::byte* __restrict target, const std::byte* __restrict xor_bytes, std::uint64_t size_bytes) {
  std::uint64_t offset = 0;
  for (std::uint64_t word = 0, mask = 0; offset + sizeof word <= size_bytes; offset += sizeof word) {
    std::memcpy(&word, target + offset, sizeof word);
    std::memcpy(&mask, xor_bytes + offset, sizeof word);
    word ^= mask;
    std::memcpy(target + offset, &word, sizeof word);
  }
  for (; offset < size_bytes; ++offset) target[offset] ^= xor_bytes[offset];
}

/// Returns the elements of `buffer` in row-major order of its shape, whatever its dim order is.
Array copy_in_logical_order(const StateMirror::Buffer& buffer) {
  Tensor tensor = buffer.tensor;
  tensor.source = DataSource::Embedded;
  tensor.data = Blob(/*owner=*/nullptr, buffer.bytes);
  if (buffer.is_caller_owned) tensor.dim_order = make_contiguous_dim_order(tensor.sizes.size());
  return read_tensor_values(tensor);
}

}  // namespace

std::string format_state_name(const analysis::Analysis& analysis, runtime::StateRef state) {
  const analysis::MethodAnalysis& method_analysis = analysis.methods[state.method];
  if (!method_analysis.state[state.state].name.empty()) return method_analysis.state[state.state].name;
  for (const analysis::CacheBuffer& cache_buffer :
       analysis.cache ? std::span(analysis.cache->buffers) : std::span<const analysis::CacheBuffer>()) {
    const bool is_keys_or_values =
        cache_buffer.content == analysis::CacheContent::Keys || cache_buffer.content == analysis::CacheContent::Values;
    if (cache_buffer.method_index == state.method && cache_buffer.state_index == state.state &&
        cache_buffer.layer_index && is_keys_or_values) {
      return fmt::format("layer {} {} of {}", *cache_buffer.layer_index,
                         analysis::get_content_name(cache_buffer.content), method_analysis.method->name);
    }
  }
  return fmt::format("state {} of {}", state.state, method_analysis.method->name);
}

StateMirror::StateMirror(const analysis::Analysis& analysis, runtime::Runtime& runtime, bool mirrors_runtime_state)
    : analysis_(analysis), runtime_(runtime) {
  // Buffers of different methods are the same if they have the same shared ID, or if they are caller-owned and have
  // the same dtype, shape and index among the caller-owned buffers of their method. The key is (Caller, that index,
  // dtype, shape), (Shared, shared ID, 0, {}) or (Method, method index, state index, {}).
  std::map<std::tuple<analysis::StateOwner, int, int, Shape>, int> buffer_index_by_key;
  for (int method_index = 0; method_index < std::ssize(analysis.methods); ++method_index) {
    const analysis::MethodAnalysis& method_analysis = analysis.methods[method_index];
    for (int state_index = 0, caller_buffer_count = 0; state_index < std::ssize(method_analysis.state); ++state_index) {
      const analysis::StateBuffer& state = method_analysis.state[state_index];
      const bool is_caller_owned = state.input_index.has_value();
      if (!is_caller_owned &&
          (!mirrors_runtime_state || (!state.is_written() && state.owner != analysis::StateOwner::Shared)))
        continue;
      const auto key = is_caller_owned ? std::tuple(analysis::StateOwner::Caller, caller_buffer_count++,
                                                    static_cast<int>(state.tensor.dtype), state.tensor.sizes)
                       : state.owner == analysis::StateOwner::Shared || state.is_shared_by_name()
                           ? std::tuple(analysis::StateOwner::Shared, state.id, 0, Shape())
                           : std::tuple(analysis::StateOwner::Method, method_index, state_index, Shape());
      const auto [entry, is_new] = buffer_index_by_key.emplace(key, buffers_.size());
      if (is_new) {
        buffers_.push_back({.name = format_state_name(analysis, {method_index, state_index}),
                            .tensor = state.tensor,
                            .is_caller_owned = is_caller_owned,
                            .bytes = std::vector<std::byte>(state.tensor.get_size_bytes()),
                            .row_bytes = kDefaultRowBytes});
      }
      buffers_[entry->second].references.push_back({method_index, state_index});
      buffer_indices_[{method_index, state_index}] = entry->second;
    }
  }
  dirty_ranges_.assign(buffers_.size(), kEmptyDirtyRange);
  row_rms_cache_.resize(buffers_.size());
  StateDelta discarded_delta;
  capture_all(discarded_delta);
}

std::optional<int> StateMirror::find_buffer(runtime::StateRef state) const {
  const auto found = buffer_indices_.find({state.method, state.state});
  return found == buffer_indices_.end() ? std::nullopt : std::optional(found->second);
}

void StateMirror::set_row_bytes(int buffer_index, std::uint64_t row_bytes) {
  if (std::exchange(buffers_[buffer_index].row_bytes, row_bytes) != row_bytes) row_rms_cache_[buffer_index].clear();
}

void StateMirror::bind_caller_state(int method_index, std::vector<HostValue>& inputs) const {
  const std::vector<analysis::StateBuffer>& state_buffers = analysis_.methods[method_index].state;
  for (int state_index = 0; state_index < std::ssize(state_buffers); ++state_index) {
    if (!state_buffers[state_index].input_index ||
        !std::holds_alternative<std::monostate>(inputs[*state_buffers[state_index].input_index]))
      continue;
    const Buffer& buffer = buffers_[*find_buffer({method_index, state_index})];
    inputs[*state_buffers[state_index].input_index] =
        Array{buffer.tensor.dtype, buffer.tensor.sizes, Blob(/*owner=*/nullptr, buffer.bytes)};
  }
}

void StateMirror::read_caller_state(int method_index, std::span<const HostValue> outputs, StateDelta& delta) {
  const std::vector<analysis::StateBuffer>& state_buffers = analysis_.methods[method_index].state;
  for (int state_index = 0; state_index < std::ssize(state_buffers); ++state_index) {
    const Array* new_value = state_buffers[state_index].input_index && state_buffers[state_index].output_index
                                 ? std::get_if<Array>(&outputs[*state_buffers[state_index].output_index])
                                 : nullptr;
    if (new_value && new_value->data.size() == state_buffers[state_index].tensor.get_size_bytes())
      record_delta(*find_buffer({method_index, state_index}), /*offset=*/0, new_value->data.as_bytes(), delta);
  }
}

void StateMirror::capture_range(const StateRange& range, StateDelta& delta) {
  const Buffer& buffer = buffers_[range.buffer_index];
  if (buffer.is_caller_owned || range.size_bytes == 0) return;
  record_delta(range.buffer_index, range.offset,
               runtime_.read_state(buffer.references.front(), range.offset, range.size_bytes).as_bytes(), delta);
}

void StateMirror::capture_all(StateDelta& delta) {
  for (int buffer_index = 0; buffer_index < std::ssize(buffers_); ++buffer_index)
    capture_range({buffer_index, 0, buffers_[buffer_index].bytes.size()}, delta);
}

void StateMirror::reset(StateDelta& delta) {
  runtime_.reset_state();
  capture_all(delta);
  for (int buffer_index = 0; buffer_index < std::ssize(buffers_); ++buffer_index) {
    if (buffers_[buffer_index].is_caller_owned)
      record_delta(buffer_index, /*offset=*/0, std::vector<std::byte>(buffers_[buffer_index].bytes.size()), delta);
  }
}

void StateMirror::record_delta(int buffer_index, std::uint64_t offset, std::span<const std::byte> new_bytes,
                               StateDelta& delta) {
  std::byte* old_bytes = buffers_[buffer_index].bytes.data() + offset;
  const std::uint64_t row_bytes = buffers_[buffer_index].row_bytes;
  const auto has_difference = [&](std::uint64_t cursor, std::uint64_t compared_bytes) {
    return std::memcmp(old_bytes + cursor, &new_bytes[cursor],
                       std::min<std::uint64_t>(compared_bytes, new_bytes.size() - cursor)) != 0;
  };
  // Skip unchanged regions 64 rows at a time.
  const std::uint64_t chunk_bytes = 64 * row_bytes;
  for (std::uint64_t cursor = 0; cursor < new_bytes.size();) {
    if (cursor % chunk_bytes == 0 && !has_difference(cursor, chunk_bytes)) {
      cursor += chunk_bytes;
      continue;
    }
    const std::uint64_t changed_offset = cursor;
    while (cursor < new_bytes.size() && has_difference(cursor, row_bytes)) cursor += row_bytes;
    if (cursor == changed_offset) {
      cursor += row_bytes;
      continue;
    }
    const std::uint64_t changed_bytes = std::min<std::uint64_t>(cursor, new_bytes.size()) - changed_offset;
    delta.xor_bytes.insert(delta.xor_bytes.end(), old_bytes + changed_offset,
                           old_bytes + changed_offset + changed_bytes);
    apply_xor(&delta.xor_bytes[delta.xor_bytes.size() - changed_bytes], &new_bytes[changed_offset], changed_bytes);
    std::memcpy(old_bytes + changed_offset, &new_bytes[changed_offset], changed_bytes);
    invalidate_row_rms(delta.ranges.emplace_back(StateRange{buffer_index, offset + changed_offset, changed_bytes}));
  }
}

void StateMirror::apply_delta(const StateDelta& delta) {
  const std::byte* xor_bytes = delta.xor_bytes.data();
  for (const StateRange& range : delta.ranges) {
    apply_xor(&buffers_[range.buffer_index].bytes[range.offset], xor_bytes, range.size_bytes);
    xor_bytes += range.size_bytes;
    invalidate_row_rms(range);
    auto& [begin_offset, end_offset] = dirty_ranges_[range.buffer_index];
    begin_offset = std::min(begin_offset, range.offset);
    end_offset = std::max(end_offset, range.offset + range.size_bytes);
  }
}

void StateMirror::flush() {
  for (std::size_t buffer_index = 0; buffer_index < buffers_.size(); ++buffer_index) {
    const Buffer& buffer = buffers_[buffer_index];
    const auto [begin_offset, end_offset] = std::exchange(dirty_ranges_[buffer_index], kEmptyDirtyRange);
    if (begin_offset < end_offset && !buffer.is_caller_owned) {
      runtime_.write_state(buffer.references.front(), begin_offset,
                           std::span(buffer.bytes).subspan(begin_offset, end_offset - begin_offset));
    }
  }
}

void StateMirror::invalidate_row_rms(const StateRange& range) {
  std::vector<float>& rms_values = row_rms_cache_[range.buffer_index];
  if (rms_values.empty()) return;
  const std::uint64_t row_bytes = buffers_[range.buffer_index].row_bytes;
  std::fill(&rms_values[range.offset / row_bytes], &rms_values[(range.offset + range.size_bytes - 1) / row_bytes] + 1,
            -1.0F);
}

std::vector<float> StateMirror::read_row(int buffer_index, std::uint64_t row_index) const {
  const Buffer& mirror_buffer = buffers_[buffer_index];
  return read_floats(
      mirror_buffer.tensor.dtype,
      std::span(mirror_buffer.bytes).subspan(row_index * mirror_buffer.row_bytes, mirror_buffer.row_bytes));
}

float StateMirror::get_row_rms(int buffer_index, std::uint64_t row_index) const {
  const Buffer& mirror_buffer = buffers_[buffer_index];
  std::vector<float>& rms_values = row_rms_cache_[buffer_index];
  if (rms_values.empty()) rms_values.assign(mirror_buffer.bytes.size() / mirror_buffer.row_bytes + 1, -1.0F);
  if (!(rms_values[row_index] < 0)) return rms_values[row_index];  // Also returns a cached NaN.
  const std::byte* bytes = &mirror_buffer.bytes[row_index * mirror_buffer.row_bytes];
  // Fast path for a row whose bytes are all zero.
  if (bytes[0] == std::byte{0} && std::memcmp(bytes, bytes + 1, mirror_buffer.row_bytes - 1) == 0)
    return rms_values[row_index] = 0;
  const std::vector<float> values = read_row(buffer_index, row_index);
  double sum_of_squares = 0;
  for (const double value : values) sum_of_squares += value * value;
  return rms_values[row_index] =
             std::isfinite(sum_of_squares) ? static_cast<float>(std::sqrt(sum_of_squares / values.size())) : NAN;
}

std::vector<std::filesystem::path> StateMirror::export_buffers(const std::filesystem::path& output_directory) const {
  std::error_code error;
  std::filesystem::create_directories(output_directory, error);
  if (error) throw_error("cannot create the directory {}: {}", output_directory.string(), error.message());
  std::vector<std::filesystem::path> paths;
  for (const Buffer& buffer : buffers_) {
    // Truncate the name so that the file name stays below the usual file system limit of 255 bytes.
    std::string name = buffer.name.substr(0, 200);
    std::ranges::replace_if(
        name, [](unsigned char character) { return !std::isalnum(character) && character != '.'; }, '_');
    format::write_npy(paths.emplace_back(output_directory / fmt::format("{:03}_{}.npy", paths.size(), name)),
                      copy_in_logical_order(buffer));
  }
  return paths;
}

}  // namespace ptescope::decode
