#pragma once

#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "core/runtime/codegen/kernel.h"
#include "core/runtime/driver_environment.h"
#include "core/runtime/options.h"

namespace ptescope::runtime {

struct DeviceAllocation;
struct ComputePipeline;
struct RecordedCommands;

/// A byte range of an allocation. The allocation is padded to a multiple of `kMaxTexelBytes`.
struct DeviceBuffer {
  std::shared_ptr<DeviceAllocation> allocation;
  std::uint64_t base_offset = 0;  ///< In bytes from the start of `allocation`.
  std::uint64_t size_bytes = 0;

  DeviceBuffer slice(std::uint64_t offset, std::uint64_t slice_bytes) const {
    return {allocation, base_offset + offset, slice_bytes};
  }
};

struct BufferBinding {
  DeviceBuffer range;            ///< Starts at a multiple of `Gpu::get_binding_alignment`.
  std::int64_t texel_bytes = 0;  ///< The element size of the texel buffer view: 1, 2, 4, 8 or 16.
  bool is_writable = false;
};

struct Dispatch {
  std::shared_ptr<ComputePipeline> pipeline;
  std::vector<BufferBinding> bindings;
  std::vector<std::int32_t> push_constants;
  std::int64_t workgroup_count = 0;
};

struct BufferCopyCommand {
  DeviceBuffer source;
  DeviceBuffer destination;
};

using DeviceCommand = std::variant<Dispatch, BufferCopyCommand>;

/// One Vulkan device behind an interface that exposes no Vulkan types. Must outlive the objects that it creates.
/// Driver failures, device loss and validation layer messages are all thrown as an Error.
class Gpu {
 public:
  Gpu(const RuntimeOptions& options, Workload workload);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  const std::string& get_name() const;
  const CodegenTarget& get_target() const;
  std::uint64_t get_binding_alignment() const;

  DeviceBuffer allocate(std::uint64_t size_bytes, MemoryRegion::Kind kind);
  /// Allocates a buffer and fills it with `fill_word`.
  DeviceBuffer allocate_filled(std::uint64_t size_bytes, std::uint32_t fill_word);
  /// On a software driver, imports the host memory of `constant` without copying, if it is aligned and at least one
  /// page long. Otherwise, copies it to the device.
  DeviceBuffer import_constant(const Blob& constant);
  Blob read(const DeviceBuffer& buffer);
  void write(const DeviceBuffer& buffer, std::span<const std::byte> bytes);

  /// Pipelines are cached by shader source.
  std::shared_ptr<ComputePipeline> get_or_create_pipeline(const Shader& shader);
  /// Records `device_commands` with the barriers that sequential execution requires.
  std::shared_ptr<RecordedCommands> record_commands(std::span<const DeviceCommand> device_commands,
                                                    bool is_timed = false);
  /// Blocks until `commands` complete. If they are timed, returns the duration of each command in seconds.
  std::vector<double> submit_and_wait(const RecordedCommands& commands);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace ptescope::runtime
