#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/runtime/runtime.h"

namespace ptescope::decode {

/// Returns the buffer's name from the file, or otherwise a description such as "layer 3 keys of forward".
std::string format_state_name(const analysis::Analysis& analysis, runtime::StateRef state);

/// A byte range in one buffer of a StateMirror.
struct StateRange {
  int buffer_index = 0;
  std::uint64_t offset = 0;
  std::uint64_t size_bytes = 0;
  bool operator==(const StateRange&) const = default;
};

/// A state change, stored as old bytes XOR new bytes. Applying it once makes the change; applying it again reverts it.
struct StateDelta {
  std::vector<StateRange> ranges;
  std::vector<std::byte> xor_bytes;  ///< The XOR bytes of all `ranges`, concatenated.
  bool operator==(const StateDelta&) const = default;
};

/// A copy of a program's state in CPU memory. State is "caller-owned" if a method receives it as an input; the mirror
/// is the only copy of such state. In this class, "the runtime" is ptescope's `runtime::Runtime`, which executes the
/// program.
class StateMirror {
 public:
  struct Buffer {
    std::string name;
    Tensor tensor;
    bool is_caller_owned = false;
    std::vector<runtime::StateRef> references;  ///< One reference for each method that uses the buffer.
    std::vector<std::byte> bytes;
    std::uint64_t row_bytes = 0;  ///< Deltas and root mean square (RMS) values cover rows of this many bytes.
  };

  /// If `mirrors_runtime_state` is false, only caller-owned state is stored.
  StateMirror(const analysis::Analysis& analysis, runtime::Runtime& runtime, bool mirrors_runtime_state);

  const std::vector<Buffer>& get_buffers() const { return buffers_; }
  /// Returns the index in `get_buffers()` of the buffer for `state`, or nullopt if that state is not mirrored.
  std::optional<int> find_buffer(runtime::StateRef state) const;
  void set_row_bytes(int buffer_index, std::uint64_t row_bytes);

  /// Fills the empty state entries of `inputs` with views of the caller-owned state, valid until the mirror changes.
  void bind_caller_state(int method_index, std::vector<HostValue>& inputs) const;
  /// Copies the caller-owned state that the method returned in `outputs` to the mirror, and appends the changes to
  /// `delta`.
  void read_caller_state(int method_index, std::span<const HostValue> outputs, StateDelta& delta);
  /// Copies `range` from the runtime to the mirror, and appends the changes to `delta`. Ignores caller-owned buffers.
  void capture_range(const StateRange& range, StateDelta& delta);
  /// Calls `capture_range` on every buffer in full.
  void capture_all(StateDelta& delta);
  /// Restores the initial state in the runtime and the mirror, and appends the changes to `delta`.
  void reset(StateDelta& delta);

  /// Modifies only the mirror; `flush` then writes the modified ranges to the runtime.
  void apply_delta(const StateDelta& delta);
  void flush();

  std::vector<float> read_row(int buffer_index, std::uint64_t row_index) const;
  /// Returns the root mean square of a row, or NaN if the row contains NaN or infinity.
  float get_row_rms(int buffer_index, std::uint64_t row_index) const;

  /// Writes one .npy file per buffer to `output_directory` and returns the paths.
  std::vector<std::filesystem::path> export_buffers(const std::filesystem::path& output_directory) const;

 private:
  /// Writes `new_bytes` to the buffer at byte `offset`, and appends the rows that changed to `delta`.
  void record_delta(int buffer_index, std::uint64_t offset, std::span<const std::byte> new_bytes, StateDelta& delta);
  void invalidate_row_rms(const StateRange& range);

  const analysis::Analysis& analysis_;
  runtime::Runtime& runtime_;
  std::vector<Buffer> buffers_;
  std::map<std::pair<int, int>, int> buffer_indices_;                  ///< Keyed by (method index, state index).
  std::vector<std::pair<std::uint64_t, std::uint64_t>> dirty_ranges_;  ///< Per buffer: [begin, end) byte offsets.
  mutable std::vector<std::vector<float>> row_rms_cache_;  ///< Per buffer and row. Negative if not yet computed.
};

}  // namespace ptescope::decode
