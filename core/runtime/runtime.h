#pragma once

#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "core/analysis/analysis.h"
#include "core/program/array.h"
#include "core/runtime/options.h"

namespace ptescope::runtime {

/// Identifies a state buffer by its indices into `Analysis::methods` and that method's `state`.
struct StateRef {
  int method = 0;
  int state = 0;
};

/// An instruction that ptescope's `Runtime` cannot execute.
struct UnsupportedInstruction {
  int instruction = 0;  ///< The index of the instruction in its method.
  std::string reason;
};

/// Returns the unsupported instructions of `method` in order. Does not require a device.
std::vector<UnsupportedInstruction> find_unsupported_instructions(const analysis::MethodAnalysis& method);

/// The device time of one GPU kernel dispatch. A fused dispatch is attributed to its most expensive instruction.
struct KernelTiming {
  std::optional<int> instruction;  ///< The instruction index; nullopt for input and output transfers.
  /// The name of the operator, even if it is inside a delegate; "inputs and outputs" if `instruction` is nullopt.
  std::string name;
  double seconds = 0;
};

/// A program loaded on a Vulkan device, executing with the file's memory plan. Not thread-safe.
/// `method_index` indexes `Analysis::methods`. A failure throws an Error, which names the failing instruction if any.
class Runtime {
 public:
  explicit Runtime(std::shared_ptr<const analysis::Analysis> analysis, const RuntimeOptions& options = {});
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime();

  std::string get_device_name() const;

  /// Runs one complete call without stepping. Throws if `stop` is requested.
  std::vector<HostValue> run(int method_index, std::span<const HostValue> inputs, const std::stop_token& stop = {});

  /// Like `run`, and appends the duration of each dispatch to `times`.
  std::vector<HostValue> run_profiled(int method_index, std::span<const HostValue> inputs,
                                      std::vector<KernelTiming>& times);
  /// Makes later calls skip the instruction at `instruction_index` and use `outputs` as its results. `run` throws if an
  /// unsupported instruction has no override.
  void override_outputs(int method_index, int instruction_index, std::vector<Array> outputs);

  /// Starts a call that `step` runs one instruction at a time. Discards any call in progress.
  void begin_call(int method_index, std::span<const HostValue> inputs);
  /// Returns the index of the instruction that `step` will run, or nullopt if no stepped call is in progress.
  std::optional<int> get_next_instruction() const;
  /// Called after each instruction of a delegate's graph, with a function that reads that graph's values.
  using InnerObserver = std::function<void(int inner_instruction, const std::function<HostValue(ValueId)>& read_value)>;
  /// Runs the next instruction. Its computation is deferred until a value is read or the call ends, so an error in
  /// tensor data, such as an out-of-range index, may be reported only then.
  void step(const InnerObserver& observer = nullptr);
  /// Returns the current contents of `value` in the stepped method, with its current shape.
  HostValue read_value(ValueId value);
  /// The outputs of a stepped call that has ended.
  std::vector<HostValue> get_outputs();

  /// Reads `size_bytes` raw bytes at byte `offset` of a state buffer. Throws if the range exceeds the buffer, if the
  /// buffer's owner is `StateOwner::Caller`, or if it is inside an opaque delegate.
  Blob read_state(StateRef buffer, std::uint64_t offset, std::uint64_t size_bytes);
  void write_state(StateRef buffer, std::uint64_t offset, std::span<const std::byte> bytes);
  /// Restores all state to its initial values.
  void reset_state();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace ptescope::runtime
