#pragma once

#include <map>

#include "core/runtime/loop_monitor.h"
#include "core/runtime/lowering/call_frame.h"
#include "core/support/error.h"

namespace ptescope::runtime {

/// An error whose message already includes the method and instruction.
struct LocatedError : Error {
  using Error::Error;
};

/// Lowers each instruction of a method to lazy tensor expressions in a `Trace`. Runs no GPU kernel itself, but asks the
/// trace to read back any tensor data that a branch or a scalar depends on.
class Interpreter {
 public:
  /// Caller-provided outputs for instructions that cannot run, keyed by instruction index.
  using OutputOverrides = std::map<int, std::vector<Array>>;
  /// Called after each instruction of a delegate's graph, with its index in that graph and the graph's frame.
  using Observer = std::function<void(int instruction_index, const CallFrame& payload_frame)>;

  /// Binds the inputs of `trace`. Throws if they do not match the method's signature.
  Interpreter(const MethodInstance& instance, Trace& trace, OutputOverrides output_overrides = {});

  const CallFrame& get_frame() const { return frame_; }
  CallFrame& get_frame() { return frame_; }
  /// Returns the index of the instruction that `step` will execute, or nullopt after the call has ended.
  std::optional<int> get_next_instruction() const;
  /// Executes one instruction. Any Error that it throws names the instruction.
  void step(const Observer& observer = nullptr);

  /// The instruction that created a node or a range check. Method inputs and outputs have no source location.
  struct SourceLocation {
    int instruction = 0;                       ///< The index of the instruction in the top-level method.
    const Operator* inner_operator = nullptr;  ///< The operator inside a delegate payload; otherwise null.
  };
  /// `id` is the id of a `TensorNode` or of an `Op::Check` term. Returns nullopt if no instruction created it.
  std::optional<SourceLocation> find_source_location(std::int64_t id) const;
  /// Returns `message` prefixed with the method and the instruction.
  std::string add_location(const std::optional<SourceLocation>& source, std::string_view message) const;

 private:
  void bind_input(std::size_t input_index);
  /// Executes one instruction of `frame`, and returns the index of the instruction to execute next.
  int execute_instruction(CallFrame& frame, int instruction_index, const Observer& observer);
  void call_delegate(CallFrame& frame, int call_instruction_index, const Observer& observer);
  void apply_output_override(const std::vector<Array>& arrays);

  CallFrame frame_;
  OutputOverrides output_overrides_;
  int next_instruction_index_ = 0;
  std::int64_t executed_instruction_count_ =
      0;  ///< The instructions executed in this call, including those inside payloads.
  LoopMonitor loop_monitor_;
  /// Each location with the first node id that it covers, in ascending id order. An `instruction` of -1 marks the ids
  /// that were allocated after the last instruction.
  std::vector<std::pair<std::int64_t, SourceLocation>> source_locations_;
};

/// Returns the reason why ptescope cannot run the instruction at `instruction_index`, or nullopt if it can.
std::optional<std::string> get_unsupported_reason(const analysis::MethodAnalysis& analysis, int instruction_index);
/// Returns the results of a kernel call or the outputs of a delegate call. Other instructions have none.
std::vector<ValueId> get_instruction_outputs(const analysis::MethodAnalysis& analysis, int instruction_index);

}  // namespace ptescope::runtime
