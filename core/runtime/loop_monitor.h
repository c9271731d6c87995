#pragma once

#include <map>

#include "core/runtime/lowering/call_frame.h"

namespace ptescope::runtime {

/// ExecuTorch's runtime fails a call after this many executed instructions.
inline constexpr std::int64_t kMaxInstructionCount = 10'000'000;

/// Detects early that a loop will exceed `kMaxInstructionCount`. Rejects a loop only if that is proven.
class LoopMonitor {
 public:
  /// Records that `frame` ran the instruction at `instruction_index` and continues at `next_instruction_index`. Throws
  /// if that closes a loop that provably never ends, or that would exceed `kMaxInstructionCount`.
  void record_step(CallFrame& frame, int instruction_index, int next_instruction_index);

 private:
  struct BackwardJump {
    std::size_t history_size = 0;  ///< The size of `history_` when the jump was last taken.
    std::int64_t taken_count = 0;
    std::int64_t next_check_count = 16;  ///< The value of `taken_count` at which the loop is next analyzed.
  };

  std::vector<int> history_;           ///< The indices of the instructions run so far.
  std::map<int, BackwardJump> jumps_;  ///< Keyed by the instruction index of the jump.
};

}  // namespace ptescope::runtime
