#pragma once

#include <optional>
#include <set>
#include <stop_token>
#include <string>
#include <vector>

#include "core/runtime/runtime.h"

namespace ptescope::decode {

enum class StepGranularity { Instruction, Layer, Token };

/// An instruction of a method.
struct CallSite {
  int method = 0;       ///< Index into `Program::methods`.
  int instruction = 0;  ///< Index into `Method::instructions`.
  auto operator<=>(const CallSite&) const = default;
};

/// Values to read just after an instruction has run.
struct Probe {
  CallSite site;
  /// The index of an instruction in the delegate payload at `site`. If set, `values` are IDs of the payload's values.
  std::optional<int> inner_instruction;
  std::vector<ValueId> values;
  bool operator==(const Probe&) const = default;
};

/// Stops a call just after any instruction in `sites` has run.
struct Breakpoint {
  std::string name;
  std::set<CallSite> sites;
};
Breakpoint make_instruction_breakpoint(const analysis::Analysis& analysis, CallSite site);
Breakpoint make_write_breakpoint(const analysis::Analysis& analysis, int method_index, analysis::StorageId storage);
/// Returns one breakpoint per written state buffer, covering all methods that use the buffer.
std::vector<Breakpoint> make_state_breakpoints(const analysis::Analysis& analysis);

struct BreakpointSet {
  std::vector<Breakpoint> entries;
  /// Stops at the first NaN of a call, and at the first infinity that precedes any NaN. Attention masks contain
  /// -infinity, so -infinity counts only if a `KernelCall` instruction computed it from inputs without infinities.
  bool break_on_non_finite = false;

  bool may_stop_in(int method_index) const;
};

/// Runs one method call an instruction at a time.
class CallStepper {
 public:
  CallStepper(runtime::Runtime& runtime, const analysis::Analysis& analysis, int method_index,
              std::span<const HostValue> inputs);

  /// Returns the indices of the instructions that have run, in order.
  const std::vector<int>& get_trace() const { return trace_; }
  bool has_ended() const { return !runtime_.get_next_instruction(); }

  /// Runs one step of `granularity`, at most to the end of the call. Returns a message if a breakpoint was hit.
  std::optional<std::string> advance(StepGranularity granularity, const BreakpointSet& breakpoints,
                                     const std::stop_token& stop);
  /// Runs until `instruction_count` instructions have run in total, or to the end of the call.
  void run_until(std::size_t instruction_count);
  /// Runs through the probe's instruction and returns the probed values. Throws if the instruction never runs.
  std::vector<HostValue> run_to_probe(const Probe& probe);
  /// Returns the number of instructions that had run at the previous step boundary of `granularity`.
  std::size_t get_instruction_count_at_previous_step(StepGranularity granularity) const;

 private:
  void step();
  bool is_step_boundary(StepGranularity granularity, int instruction_index) const;
  /// Returns a message if the instruction wrote the call's first NaN or first infinity, and records that it did in
  /// `has_seen_nan_` or `has_seen_infinity_`.
  std::optional<std::string> find_non_finite(int instruction_index);
  /// Returns true if an input of the instruction contains an infinity, or if the instruction is not a kernel call.
  bool has_infinite_input(int instruction_index) const;

  runtime::Runtime& runtime_;
  const analysis::MethodAnalysis& method_analysis_;
  int method_index_;
  /// The index of the last instruction of each layer, and of the instruction before each repeated block of layers.
  std::set<int> layer_ends_;
  std::vector<int> trace_;
  bool has_seen_nan_ = false;
  bool has_seen_infinity_ = false;
};

}  // namespace ptescope::decode
