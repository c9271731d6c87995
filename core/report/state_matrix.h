#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "core/analysis/hosts.h"

namespace ptescope::report {

/// A table of state buffers (rows) by methods (columns). Buffers that have the same `StateBuffer::id` share a row. Also
/// tells whether a buffer has a conflict, and which part of the KV cache it holds.
class StateMatrix {
 public:
  explicit StateMatrix(std::shared_ptr<const analysis::Analysis> analysis);

  const std::shared_ptr<const analysis::Analysis>& get_analysis() const { return analysis_; }
  /// Returns the indices of the methods that have state.
  const std::vector<int>& get_stateful_method_indices() const { return methods_; }
  int get_row_count() const { return static_cast<int>(rows_.size()); }
  int get_row_index(analysis::BufferRef buffer) const { return row_index_by_buffer_id_.at(get_buffer(buffer).id); }

  bool has_buffer(int row_index, int method_index) const { return rows_[row_index].contains(method_index); }
  /// Returns the buffer of `row_index` in the method at `method_index`. If that method lacks it, or `method_index` is
  /// -1, returns the buffer in the first method that has it.
  analysis::BufferRef find_buffer(int row_index, int method_index = -1) const;
  const analysis::StateBuffer& get_buffer(analysis::BufferRef buffer) const;

  /// Whether `buffer` is part of an `analysis::StateConflict`.
  bool has_conflict(analysis::BufferRef buffer) const;
  /// Returns, for each way in which an application can load the program, whether that is safe for `buffer`.
  std::vector<analysis::HostCompatibility> get_host_compatibility(analysis::BufferRef buffer) const;
  /// Returns null if `buffer` is not part of the KV cache.
  const analysis::CacheBuffer* find_cache_buffer(analysis::BufferRef buffer) const;
  /// For example "keys of layer 0". Empty if `buffer` is neither in the KV cache nor the state of a decoder's layer.
  std::string format_cache_content(analysis::BufferRef buffer) const;

 private:
  using BufferKey = std::pair<int, int>;  ///< A method index, and an index into that method's `state`.

  std::shared_ptr<const analysis::Analysis> analysis_;
  std::vector<int> methods_;              ///< See `get_stateful_method_indices`.
  std::vector<std::map<int, int>> rows_;  ///< Each maps a method index to an index into that method's state.
  std::map<int, int> row_index_by_buffer_id_;
  std::map<BufferKey, const analysis::CacheBuffer*> cache_buffers_;
  std::set<BufferKey> conflicting_buffers_;
};

}  // namespace ptescope::report
