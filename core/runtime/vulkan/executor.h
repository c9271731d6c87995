#pragma once

#include <map>
#include <stop_token>

#include "core/runtime/codegen/schedule.h"
#include "core/runtime/vulkan/gpu.h"
#include "core/support/error.h"

namespace ptescope::runtime {

/// An error attributed to a `TensorNode` or a `check_range`, and through it to the instruction that created it.
struct NodeError : Error {
  NodeError(std::int64_t node_id, const std::string& message) : Error(message), node_id(node_id) {}
  std::int64_t node_id;
};

/// Recorded device commands, which can be submitted repeatedly.
struct CommandBatch {
  std::vector<DeviceCommand> commands;
  std::vector<std::int64_t> node_ids;  ///< Per command: the ID of the node that accounts for most of its work.
  /// The `check_range` expressions. A GPU kernel reports a failed check by its one-based index in this list.
  std::vector<Expr> checks;
  /// `commands`, split into buffers of about one second each, to allow cancellation and avoid GPU watchdog timeouts.
  std::vector<std::shared_ptr<RecordedCommands>> command_buffers;
};

/// Compiles pending stores into GPU kernel dispatches and runs them. Allocates device memory on first use.
class Executor {
 public:
  Executor(const RuntimeOptions& options, Workload workload);

  Gpu& get_gpu() { return gpu_; }
  /// Returns the device range of `size_bytes` at `address`. The first access to a memory region allocates it.
  DeviceBuffer get_buffer(const DeviceAddress& address, std::uint64_t size_bytes);
  /// Restores a range of an arena to its initial fill value: zero, or a NaN pattern if `poison_arenas_` is set.
  void reset_range(const DeviceAddress& address, std::uint64_t size_bytes);

  /// Returns a different random seed for each execution of a method: the number of executions so far.
  std::int32_t allocate_call_seed() { return ++call_count_; }

  /// Schedules `stores`, compiles their GPU kernels and records the command buffers, without running them.
  CommandBatch prepare_batch(std::vector<PendingStore> stores);
  /// Blocks until `batch` completes. Throws a NodeError if one of its checks fails, or an Error if `stop` is requested.
  void run_batch(const CommandBatch& batch, const std::stop_token& stop = {});
  /// Runs `batch` and returns the duration of each command in seconds.
  std::vector<double> run_batch_timed(const CommandBatch& batch);

 private:
  struct CompiledKernel {
    Shader shader;
    std::shared_ptr<ComputePipeline> pipeline;
    double cost = 0;  ///< The estimated cost of one dispatch, in the units of codegen/cost.h.
  };

  DeviceBuffer allocate(const MemoryRegion& memory);
  const CompiledKernel& compile_kernel(const Kernel& kernel);
  /// Compiles `scheduled_kernel` and appends its dispatch to `batch`. Returns the estimated cost of the dispatch.
  double append_dispatch(CommandBatch& batch, const ScheduledKernel& scheduled_kernel);
  void throw_if_check_failed(const CommandBatch& batch);

  Gpu gpu_;
  bool poison_arenas_;            ///< Whether new arenas are filled with a NaN pattern instead of zeros.
  std::uint32_t call_count_ = 0;  ///< The number of calls of `allocate_call_seed`.
  DeviceBuffer fault_buffer_;     ///< Receives the one-based index and the out-of-range value of a failed check.
  DeviceBuffer scratch_;          ///< The buffer that the Scratch regions of all batches share.
  /// The device buffer of each constant, keyed by host address and size in bytes. The Blob keeps that address valid.
  std::map<std::pair<const std::byte*, std::uint64_t>, std::pair<Blob, DeviceBuffer>> constants_;
  std::unordered_map<std::uint64_t, CompiledKernel> compiled_kernels_;  ///< Keyed by kernel hash.
};

}  // namespace ptescope::runtime
