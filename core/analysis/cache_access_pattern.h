#pragma once

#include <optional>
#include <vector>

#include "core/analysis/analysis.h"

namespace ptescope::analysis {

/// The accesses of one method to one state buffer that determine whether it is a KV cache, and its layout.
struct CacheAccessPattern {
  /// A write of new rows to the buffer.
  struct Write {
    Shape shape;  ///< The shape of the tensor that is written, which may be a view or a slice of the buffer.
    /// The axis of `shape` along which rows are written: the last axis with an input-dependent index, or else the last
    /// indexed axis; -1 if unknown.
    int axis = 0;
    /// The index of the method input that holds the position. Nullopt if the position is constant or comes from state.
    std::optional<int> position_input;
    /// The index of the method input that is an integer matrix (a page table), if the write's indices depend on one.
    std::optional<int> table_input;
    std::optional<int> table_axis;  ///< The axis of `shape` that `table_input` indexes.
    std::int64_t modulus = 0;       ///< The modulus applied to the position, or 0.
    /// Identifies the tensor that the new rows are a slice of, so that writes of slices of one tensor have equal ids.
    /// 0 if the rows are not a slice.
    int slice_source_id = 0;
    bool is_input_dependent = false;  ///< Whether the row index depends on an input or on state.
  };

  /// The first write whose index depends on an input or on state; otherwise the first write.
  std::optional<Write> write;
  std::vector<int> read_table_inputs;  ///< The indices of the page table inputs that index reads of the buffer.
  /// The attention operations that read the buffer as keys. The method's attention operations are numbered from 0, in
  /// execution order.
  std::vector<int> key_uses;
  std::vector<int> value_uses;     ///< The attention operations that read the buffer as values.
  bool has_opaque_reader = false;  ///< Whether an opaque delegate or a kernel with no schema reads its contents.
  /// If the buffer holds scales or zero points: the index in `MethodAnalysis::state` of the buffer that they apply to.
  std::optional<int> quantized_buffer_index;
  /// The only decoder layer that stores its state in the buffer. `analyze_decoder` sets it.
  std::optional<int> layer_index;
};

/// Returns one access pattern per buffer of `analysis.state`.
std::vector<CacheAccessPattern> find_cache_access_patterns(const MethodAnalysis& analysis);

/// A constant of a backend's graph that is used as a KV cache: each call writes new rows to a copy of the constant, at
/// an index that depends on an input, and attention reads that copy. The rows are lost when the call returns.
struct FrozenCacheBuffer {
  const Tensor* tensor = nullptr;
  std::optional<DelegateId> delegate;  ///< Nullopt if the method is itself the backend's graph.
};
/// Returns the frozen cache buffers of the method, or none unless they include both keys and values.
std::vector<FrozenCacheBuffer> find_frozen_cache_buffers(const MethodAnalysis& analysis);

}  // namespace ptescope::analysis
