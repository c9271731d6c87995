#pragma once

#include "core/runtime/interpreter.h"
#include "core/runtime/vulkan/executor.h"

namespace ptescope::runtime {

/// One call of a method on the device. Instructions are traced, that is, recorded as lazy tensor expressions, and the
/// device runs only when a value is read, pending stores are flushed or the call ends. A completed call can be replayed
/// with new inputs from its recorded command buffers.
class Execution {
 public:
  Execution(Executor& executor, const MethodInstance& instance, std::span<const HostValue> inputs,
            Interpreter::OutputOverrides output_overrides);

  const Interpreter& get_interpreter() const { return interpreter_; }
  /// Traces one instruction. The step that ends the call also runs `finish`. Throws if `stop` is requested.
  void step(const Interpreter::Observer& observer = nullptr, const std::stop_token& stop = {});
  /// Writes all pending stores to the arenas.
  void flush(const std::stop_token& stop = {});
  /// Flushes if `id` is a tensor, and returns its current contents in `frame`. A quantized tensor is dequantized.
  HostValue read_value(const CallFrame& frame, ValueId id);
  std::vector<HostValue> get_outputs();

  /// Replays the call with `inputs`. Returns false without running if the call has not finished, or if `inputs` would
  /// produce a different trace.
  bool try_replay(std::span<const HostValue> inputs, const std::stop_token& stop);

  /// The duration of one dispatch, and the instruction that it is attributed to.
  struct Timing {
    std::optional<Interpreter::SourceLocation> source;
    double seconds = 0;
  };
  /// Appends the duration of each subsequent dispatch to `timings`. Null disables timing.
  void set_timing_output(std::vector<Timing>* timings) { timings_ = timings; }
  /// Selects whether the end of the call writes every value to its arena, for later reads, or only the state.
  void set_flush_scope(DeferredWriteCache::FlushScope scope) { flush_scope_ = scope; }
  /// Computes the outputs and writes the state. Does nothing if the call is already finished.
  void finish(const std::stop_token& stop);

 private:
  void upload_inputs();
  void submit_stores(std::vector<PendingStore> stores, const std::stop_token& stop);
  void run_batch(const CommandBatch& batch, const std::stop_token& stop);
  /// Returns a store of `lazy_tensor` to new host-readable memory. `read_store` reads it after it has been submitted.
  static PendingStore make_download_store(const LazyTensor& lazy_tensor);
  Array read_store(const PendingStore& store);
  HostValue read_non_tensor(const CallFrame& frame, ValueId id);

  Executor& executor_;
  Trace trace_;
  Interpreter interpreter_;
  DeferredWriteCache::FlushScope flush_scope_ = DeferredWriteCache::FlushScope::StateOnly;
  std::vector<Timing>* timings_ = nullptr;
  int unflushed_step_count_ = 0;       ///< The number of instructions traced since the last `flush`.
  std::vector<CommandBatch> batches_;  ///< The submitted batches, in order, which `try_replay` runs again.
  /// Set when the call ends. A tensor output is held as the store that wrote it to host-readable memory.
  std::optional<std::vector<std::variant<HostValue, PendingStore>>> outputs_;
};

}  // namespace ptescope::runtime
