#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/runtime/compare.h"
#include "core/runtime/method_calls.h"
#include "core/runtime/profile.h"
#include "core/support/error.h"

namespace ptescope::runtime {

struct RunOptions {
  RuntimeOptions runtime = {};
  /// Stops each call before the instruction with this index. The call then returns that instruction's inputs.
  std::optional<std::int64_t> stop_instruction = std::nullopt;
  /// Maps the index of an instruction to skip to the outputs that replace it.
  std::map<int, std::vector<Array>> supplied_outputs = {};
  bool profile = false;  ///< Runs the calls several more times, to fill `RunResult::profiles`.
  /// Call i is compared with ETDump run `traced_runs[i]`, if it exists. `debug_buffer` holds the logged tensor data.
  std::vector<format::TracedRun> traced_runs = {};
  Blob debug_buffer = {};
  Tolerance tolerance = {};
};

struct CallResult {
  /// A comparison with an ETDump, or with one expected output.
  struct Comparison {
    bool is_match = true;
    std::string message;
  };

  std::string method_name;
  std::vector<HostValue> outputs = {};
  std::optional<int> stopped_before = std::nullopt;    ///< `RunOptions::stop_instruction`, if the call reached it.
  std::optional<int> first_difference = std::nullopt;  ///< The first instruction index that differs from the ETDump.
  std::vector<Comparison> comparisons = {};

  bool has_mismatch() const;
};

struct MethodProfile {
  std::string method_name;
  double min_call_seconds = 0;  ///< The fastest complete call, without per-dispatch timing.
  RuntimeProfile dispatches;    ///< The device time per operator and per layer, summed over the method's calls.
};

struct RunResult {
  std::string device_name;
  std::vector<CallResult> calls = {};
  std::optional<std::vector<MethodProfile>> profiles = std::nullopt;  ///< Set if `RunOptions::profile` is.
};

/// Thrown if a called method contains `instructions`, which ptescope's `Runtime` cannot execute.
class UnsupportedInstructionsError : public Error {
 public:
  UnsupportedInstructionsError(const std::string& message, std::vector<UnsupportedInstruction> instructions)
      : Error(message), instructions(std::move(instructions)) {}

  std::vector<UnsupportedInstruction> instructions;
};

/// Runs `calls` in order on one loaded program. If a called method has an unsupported instruction that `options`
/// neither replaces nor stops before, throws UnsupportedInstructionsError without opening a device.
RunResult run_program(const std::shared_ptr<const analysis::Analysis>& analysis, std::span<const MethodCall> calls,
                      const RunOptions& options = {});

}  // namespace ptescope::runtime
