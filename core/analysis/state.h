#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/analysis/dataflow.h"

namespace ptescope::analysis {

/// The arena in which the exporter places shared state. A host (see hosts.h) that shares state gives all methods the
/// same arenas, up to and including this one.
inline constexpr std::uint32_t kSharedArena = 2;

enum class StateOwner {
  Method,    ///< Private to one method.
  Shared,    ///< Shared by several methods: one byte range of `kSharedArena`, or one name in a .ptn package.
  Caller,    ///< Passed in, and updated in place or returned.
  Delegate,  ///< Inside a payload.
  Runner,    ///< A KV cache outside the graph, whose capacity the runner chooses.
};
std::string_view get_owner_name(StateOwner owner);

enum class InitialValue {
  None,      ///< Uninitialized arena memory.
  Saved,     ///< Copied from the program at every load.
  External,  ///< Copied from a .ptd at every load.
  Caller,    ///< Passed in by the caller.
  Zeros,     ///< Cleared by the backend that allocates it.
};

/// One method's view of a buffer whose contents persist between calls.
struct StateBuffer {
  std::string name;  ///< Empty unless the file stores a name.
  StateOwner owner = StateOwner::Method;
  Tensor tensor;  ///< Its dtype, shape and placement.
  InitialValue initial = InitialValue::None;
  /// The delegate that owns the buffer. `readers` and `writers` are then delegate calls, and `storage` is an id in the
  /// delegate's graph. If the delegate has only a summary and no graph, `storage` is unused.
  std::optional<DelegateId> delegate;
  StorageId storage{};
  std::vector<int> readers;  ///< Instruction indices.
  /// Instruction indices. For state that is returned and not updated in place, the producers of that output.
  std::vector<int> writers;
  /// For caller-owned state: its index in the inputs, and the index of its new value or new rows in the outputs.
  std::optional<int> input_index;
  std::optional<int> output_index;
  std::uint64_t bytes_copied = 0;  ///< Bytes written per call to update it, temporaries included.
  /// An upper bound on the bytes whose contents change. Nullopt if a delegate computes the update.
  std::optional<std::uint64_t> bytes_changed;
  /// For runner-owned state: the bytes that each token adds.
  std::optional<std::uint64_t> bytes_per_token;
  /// Equal across methods for buffers that are known to be the same, by name or by shared range.
  int id = 0;

  bool is_written() const { return !writers.empty(); }
  /// Whether all methods use one copy of the buffer that is in no arena. This holds for the runner's cache, and for
  /// shared state of a .ptn package.
  bool is_shared_by_name() const {
    return owner == StateOwner::Runner || (owner == StateOwner::Shared && !tensor.placement);
  }
  /// False for a runner-owned buffer if the file declares no bound on its capacity.
  bool is_size_known() const { return owner != StateOwner::Runner || tensor.dynamism != ShapeDynamism::Unbounded; }
};

}  // namespace ptescope::analysis
