#include "core/runtime/vulkan/gpu.h"

#include <algorithm>
#include <bit>
#include <map>

#include <sys/mman.h>

#include "core/runtime/vulkan/driver.h"
#include "core/runtime/vulkan/hazard_tracker.h"
#include "core/runtime/vulkan/shader_cache.h"
#include "core/support/error.h"
#include "core/support/text.h"

namespace ptescope::runtime {

struct DeviceAllocation {
  std::shared_ptr<const void>
      imported_memory_owner;  ///< Keeps imported host memory alive. Null if nothing is imported.
  vk::raii::DeviceMemory memory = nullptr;
  vk::raii::Buffer buffer = nullptr;
  std::byte* mapped = nullptr;  ///< The host address of the allocation, or null if it is not mapped.
};

struct ComputePipeline {
  vk::raii::DescriptorSetLayout descriptor_set_layout = nullptr;
  vk::raii::PipelineLayout layout = nullptr;
  vk::raii::Pipeline pipeline = nullptr;
};

struct RecordedCommands {
  std::vector<DeviceCommand> device_commands;  ///< Keeps the buffers and pipelines that the commands use alive.
  std::vector<vk::raii::BufferView> views;
  vk::raii::DescriptorPool descriptor_pool = nullptr;
  vk::raii::QueryPool timestamps = nullptr;
  vk::raii::CommandBuffer buffer = nullptr;
};

namespace {

using Stage = vk::PipelineStageFlagBits;
using Access = vk::AccessFlagBits;
using MemoryProperty = vk::MemoryPropertyFlagBits;

/// The minimum size of an allocation from which constants are suballocated.
constexpr std::uint64_t kConstantChunkBytes = 64 << 20;
/// The size of the host-visible buffer through which unmapped device memory is read and written.
constexpr std::uint64_t kStagingBytes = 16 << 20;
/// A GPU kernel reads an input of up to this size directly from host-visible memory, which is faster than a transfer.
constexpr std::uint64_t kSmallUploadBytes = 1024;
constexpr std::uint32_t kPushConstantBytes = 128;  ///< The size that every Vulkan device supports.
constexpr auto kHostAllocation = vk::ExternalMemoryHandleTypeFlagBits::eHostAllocationEXT;

vk::Format get_texel_format(std::int64_t texel_bytes) {
  using enum vk::Format;
  return std::array{eR8Uint, eR16Uint, eR32Uint, eR32G32Uint,
                    eR32G32B32A32Uint}[std::countr_zero<std::uint64_t>(texel_bytes)];
}

vk::DescriptorType get_descriptor_type(bool is_writable) {
  return is_writable ? vk::DescriptorType::eStorageTexelBuffer : vk::DescriptorType::eUniformTexelBuffer;
}

void record_barrier(const vk::raii::CommandBuffer& commands, vk::PipelineStageFlags extra_stages = {}) {
  const vk::PipelineStageFlags stages = Stage::eComputeShader | Stage::eTransfer;
  const vk::MemoryBarrier memory_barrier(Access::eMemoryWrite, Access::eMemoryRead | Access::eMemoryWrite);
  commands.pipelineBarrier(stages, stages | extra_stages, {}, memory_barrier, {}, {});
}

}  // namespace

struct Gpu::Impl {
  Impl(const RuntimeOptions& options, Workload workload)
      : driver(options.validate, workload),
        physical_device(driver.select_device(options.device)),
        name(get_device_name(physical_device)),
        target(query_target(physical_device, options.emulation)),
        properties(physical_device.getProperties()),
        memory_types(physical_device.getMemoryProperties()) {
    // 256 is the strictest alignment that Vulkan allows a device to require.
    if (options.emulation != DeviceEmulation::None) properties.limits.minTexelBufferOffsetAlignment = 256;
    call_vulkan("open " + name, [&] { create_device(); });
  }

  void create_device() {
    const auto families = physical_device.getQueueFamilyProperties();
    const auto supports_compute = [](const auto& family) {
      return bool(family.queueFlags & vk::QueueFlagBits::eCompute);
    };
    const std::uint32_t queue_family_index = std::ranges::find_if(families, supports_compute) - families.begin();
    if (queue_family_index == families.size()) throw_error("{} has no compute queue", name);
    timestamp_valid_bits = families[queue_family_index].timestampValidBits;

    vk::PhysicalDeviceFeatures features;
    features.robustBufferAccess = VK_TRUE;
    features.shaderStorageImageExtendedFormats = VK_TRUE;
    features.shaderInt64 = target.has_int64;
    features.shaderFloat64 = target.has_float64;
    if (!physical_device.getFeatures().shaderStorageImageExtendedFormats) {
      throw_error("{} cannot store single bytes (shaderStorageImageExtendedFormats)", name);
    }
    const auto available_extensions = physical_device.enumerateDeviceExtensionProperties();
    std::vector<const char*> extensions;
    if (has_extension(available_extensions, "VK_KHR_portability_subset"))
      extensions.push_back("VK_KHR_portability_subset");
    if (target.is_cpu && has_extension(available_extensions, VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME)) {
      extensions.push_back(VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME);
      using Host = vk::PhysicalDeviceExternalMemoryHostPropertiesEXT;
      page_bytes = physical_device.getProperties2<vk::PhysicalDeviceProperties2, Host>()
                       .get<Host>()
                       .minImportedHostPointerAlignment;
    }
    const float priority = 1;
    const vk::DeviceQueueCreateInfo queue_info({}, queue_family_index, 1, &priority);
    device = physical_device.createDevice({{}, queue_info, {}, extensions, &features});
    queue = device.getQueue(queue_family_index, 0);
    pool = device.createCommandPool({{}, queue_family_index});
    fence = device.createFence({});
    const Blob saved_cache = read_cache_entry(get_cache_key());
    cache = device.createPipelineCache({{}, saved_cache.size(), saved_cache.data()});
    saved_cache_bytes = saved_cache.size();
  }

  std::string get_cache_key() const { return fmt::format("{} {}", name, fmt::join(properties.pipelineCacheUUID, " ")); }

  /// Returns the index of a memory type in `allowed_type_bits` that has all the flags of an entry of `preferred_flags`.
  /// Earlier entries take precedence. Throws if there is no such type.
  std::uint32_t find_memory_type(std::uint32_t allowed_type_bits,
                                 std::initializer_list<vk::MemoryPropertyFlags> preferred_flags) const {
    for (const vk::MemoryPropertyFlags flags : preferred_flags) {
      for (std::uint32_t type_index = 0; type_index < memory_types.memoryTypeCount; ++type_index) {
        if (allowed_type_bits >> type_index & 1 &&
            (memory_types.memoryTypes[type_index].propertyFlags & flags) == flags)
          return type_index;
      }
    }
    throw_error("{} has no memory type with the required properties (allowed type bits: {:#x})", name,
                allowed_type_bits);
  }

  /// If `host_memory` is not null, imports it instead of allocating. It must then consist of complete pages.
  std::shared_ptr<DeviceAllocation> allocate(std::uint64_t size_bytes, bool is_host_visible,
                                             const std::byte* host_memory = nullptr) {
    return call_vulkan(fmt::format("allocate {} of memory on {}", format_bytes(size_bytes), name), [&] {
      using Usage = vk::BufferUsageFlagBits;
      auto result = std::make_shared<DeviceAllocation>();
      const vk::ExternalMemoryBufferCreateInfo external_memory_info(kHostAllocation);
      vk::BufferCreateInfo buffer_info(
          {}, align_up(std::max<std::uint64_t>(size_bytes, 1), kMaxTexelBytes),
          Usage::eUniformTexelBuffer | Usage::eStorageTexelBuffer | Usage::eTransferSrc | Usage::eTransferDst);
      if (host_memory) buffer_info.pNext = &external_memory_info;
      result->buffer = device.createBuffer(buffer_info);
      const vk::MemoryRequirements requirements = result->buffer.getMemoryRequirements();
      const vk::MemoryPropertyFlags mappable_flags = MemoryProperty::eHostVisible | MemoryProperty::eHostCoherent;
      const bool should_map = is_host_visible || target.is_cpu;
      vk::MemoryAllocateInfo allocate_info(
          requirements.size, should_map
                                 ? find_memory_type(requirements.memoryTypeBits,
                                                    {mappable_flags | MemoryProperty::eHostCached, mappable_flags})
                                 : find_memory_type(requirements.memoryTypeBits, {MemoryProperty::eDeviceLocal, {}}));
      const vk::ImportMemoryHostPointerInfoEXT import(kHostAllocation, const_cast<std::byte*>(host_memory));
      if (host_memory) allocate_info.pNext = &import;
      result->memory = device.allocateMemory(allocate_info);
      result->buffer.bindMemory(*result->memory, 0);
      if (should_map) result->mapped = static_cast<std::byte*>(result->memory.mapMemory(0, VK_WHOLE_SIZE));
      return result;
    });
  }

  std::shared_ptr<RecordedCommands> begin_commands() {
    auto commands = std::make_shared<RecordedCommands>();
    commands->buffer = std::move(device.allocateCommandBuffers({*pool, vk::CommandBufferLevel::ePrimary, 1}).front());
    commands->buffer.begin({});
    return commands;
  }

  void record_command(RecordedCommands& commands, const Dispatch& dispatch) {
    const ComputePipeline& pipeline = *dispatch.pipeline;
    // `commands.descriptor_pool` frees the descriptor set, so the RAII handle releases its ownership.
    const vk::DescriptorSet set =
        device.allocateDescriptorSets({*commands.descriptor_pool, *pipeline.descriptor_set_layout}).front().release();
    for (std::uint32_t binding_index = 0; const auto& [range, texel_bytes, is_writable] : dispatch.bindings) {
      if (range.size_bytes / texel_bytes > target.max_texel_count)
        throw_error("a tensor of {} exceeds the limit of {} texels per buffer on {}", format_bytes(range.size_bytes),
                    target.max_texel_count, name);
      commands.views.push_back(device.createBufferView({{},
                                                        *range.allocation->buffer,
                                                        get_texel_format(texel_bytes),
                                                        range.base_offset,
                                                        align_up(range.size_bytes, texel_bytes)}));
      device.updateDescriptorSets(vk::WriteDescriptorSet(set, binding_index, 0, get_descriptor_type(is_writable), {},
                                                         {}, *commands.views.back()),
                                  {});
      ++binding_index;
    }
    commands.buffer.bindPipeline(vk::PipelineBindPoint::eCompute, *pipeline.pipeline);
    commands.buffer.bindDescriptorSets(vk::PipelineBindPoint::eCompute, *pipeline.layout, 0, set, {});
    commands.buffer.pushConstants<std::int32_t>(*pipeline.layout, vk::ShaderStageFlagBits::eCompute, 0,
                                                dispatch.push_constants);
    // Workgroups beyond the limit of the x dimension continue in further rows along y.
    const std::int64_t row_count = (dispatch.workgroup_count - 1) / properties.limits.maxComputeWorkGroupCount[0] + 1;
    commands.buffer.dispatch((dispatch.workgroup_count - 1) / row_count + 1, row_count, 1);
  }

  static void record_command(RecordedCommands& commands, const BufferCopyCommand& copy) {
    commands.buffer.copyBuffer(
        *copy.source.allocation->buffer, *copy.destination.allocation->buffer,
        vk::BufferCopy(copy.source.base_offset, copy.destination.base_offset, copy.source.size_bytes));
  }

  VulkanDriver driver;
  vk::raii::PhysicalDevice physical_device;
  std::string name;
  CodegenTarget target;
  vk::PhysicalDeviceProperties properties;
  vk::PhysicalDeviceMemoryProperties memory_types;
  std::uint64_t page_bytes = 0;  ///< The alignment of imported host memory, or 0 if it cannot be imported.
  std::uint32_t timestamp_valid_bits = 0;
  vk::raii::Device device = nullptr;
  vk::raii::Queue queue = nullptr;
  vk::raii::CommandPool pool = nullptr;
  vk::raii::Fence fence = nullptr;
  vk::raii::PipelineCache cache = nullptr;  ///< The driver's pipeline cache, which is saved to disk by `~Gpu`.
  std::size_t saved_cache_bytes = 0;        ///< The size of `cache` as it was loaded from disk.
  std::map<std::string, std::shared_ptr<ComputePipeline>> pipelines;  ///< Keyed by shader source.
  DeviceBuffer constant_chunk;  ///< The unused part of the chunk that constants are copied into.
  DeviceBuffer staging;         ///< Allocated on the first read or write of unmapped memory.
};

Gpu::Gpu(const RuntimeOptions& options, Workload workload) : impl_(std::make_unique<Impl>(options, workload)) {}

Gpu::~Gpu() try {
  std::vector<std::uint8_t> data = impl_->cache.getData();
  if (data.size() > impl_->saved_cache_bytes)
    write_cache_entry(impl_->get_cache_key(), Blob::from_vector(std::move(data)));
} catch (const vk::SystemError&) {
  return;
}

const std::string& Gpu::get_name() const { return impl_->name; }
const CodegenTarget& Gpu::get_target() const { return impl_->target; }

std::uint64_t Gpu::get_binding_alignment() const {
  return std::max<std::uint64_t>(impl_->properties.limits.minTexelBufferOffsetAlignment, kMaxTexelBytes);
}

DeviceBuffer Gpu::allocate(std::uint64_t size_bytes, MemoryRegion::Kind kind) {
  return {impl_->allocate(size_bytes, kind == MemoryRegion::Kind::Download ||
                                          (kind == MemoryRegion::Kind::Upload && size_bytes <= kSmallUploadBytes)),
          0, size_bytes};
}

DeviceBuffer Gpu::allocate_filled(std::uint64_t size_bytes, std::uint32_t fill_word) {
  if (impl_->page_bytes && fill_word == 0) {  // Fresh pages are zero, and take no memory until they are touched.
    const std::uint64_t mapping_bytes = align_up(size_bytes + 1, impl_->page_bytes);
    void* pages = mmap(nullptr, mapping_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) throw_error("there is not enough memory for an arena of {}", format_bytes(size_bytes));
    const std::shared_ptr<void> owner(pages, [mapping_bytes](void* start) { munmap(start, mapping_bytes); });
    DeviceBuffer buffer{impl_->allocate(mapping_bytes, /*is_host_visible=*/true, static_cast<std::byte*>(pages)), 0,
                        size_bytes};
    buffer.allocation->imported_memory_owner = owner;
    return buffer;
  }
  DeviceBuffer buffer = allocate(size_bytes, MemoryRegion::Kind::Arena);
  submit_and_wait(*call_vulkan("clear an arena", [&] {
    auto commands = impl_->begin_commands();
    commands->buffer.fillBuffer(*buffer.allocation->buffer, 0, VK_WHOLE_SIZE, fill_word);
    record_barrier(commands->buffer, Stage::eHost);
    commands->buffer.end();
    return commands;
  }));
  return buffer;
}

DeviceBuffer Gpu::import_constant(const Blob& constant) {
  const auto address = reinterpret_cast<std::uintptr_t>(constant.data());
  if (const std::uint64_t page_bytes = impl_->page_bytes;
      page_bytes && constant.size() >= page_bytes && address % kMaxTexelBytes == 0) {
    const std::uint64_t page_offset = address % page_bytes;
    DeviceBuffer buffer{impl_->allocate(align_up(page_offset + constant.size(), page_bytes), /*is_host_visible=*/true,
                                        constant.data() - page_offset),
                        page_offset, constant.size()};
    buffer.allocation->imported_memory_owner = std::make_shared<Blob>(constant);
    return buffer;
  }
  // Devices limit the number of allocations, so constants are suballocated from shared chunks.
  DeviceBuffer& free_range = impl_->constant_chunk;
  const std::uint64_t aligned_size_bytes = align_up(constant.size(), get_binding_alignment());
  if (free_range.size_bytes < aligned_size_bytes)
    free_range = allocate(std::max(aligned_size_bytes, kConstantChunkBytes), MemoryRegion::Kind::Constant);
  DeviceBuffer buffer = free_range.slice(0, constant.size());
  free_range = free_range.slice(aligned_size_bytes, free_range.size_bytes - aligned_size_bytes);
  write(buffer, constant.as_bytes());
  return buffer;
}

Blob Gpu::read(const DeviceBuffer& buffer) {
  if (buffer.size_bytes == 0) return {};
  if (const std::byte* mapped = buffer.allocation->mapped) {
    return Blob::from_vector(
        std::vector<std::byte>(mapped + buffer.base_offset, mapped + buffer.base_offset + buffer.size_bytes));
  }
  if (!impl_->staging.allocation) impl_->staging = allocate(kStagingBytes, MemoryRegion::Kind::Download);
  std::vector<std::byte> bytes(buffer.size_bytes);
  for (std::uint64_t offset = 0; offset < bytes.size(); offset += kStagingBytes) {
    const std::uint64_t chunk_bytes = std::min(bytes.size() - offset, kStagingBytes);
    submit_and_wait(*record_commands(
        std::array{DeviceCommand(BufferCopyCommand{buffer.slice(offset, chunk_bytes), impl_->staging})}));
    std::memcpy(bytes.data() + offset, impl_->staging.allocation->mapped, chunk_bytes);
  }
  return Blob::from_vector(std::move(bytes));
}

void Gpu::write(const DeviceBuffer& buffer, std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  if (std::byte* mapped = buffer.allocation->mapped) {
    std::memcpy(mapped + buffer.base_offset, bytes.data(), bytes.size());
    return;
  }
  if (!impl_->staging.allocation) impl_->staging = allocate(kStagingBytes, MemoryRegion::Kind::Download);
  for (std::uint64_t offset = 0; offset < bytes.size(); offset += kStagingBytes) {
    const std::uint64_t chunk_bytes = std::min(bytes.size() - offset, kStagingBytes);
    write(impl_->staging, bytes.subspan(offset, chunk_bytes));
    submit_and_wait(*record_commands(std::array{
        DeviceCommand(BufferCopyCommand{impl_->staging.slice(0, chunk_bytes), buffer.slice(offset, chunk_bytes)})}));
  }
}

std::shared_ptr<ComputePipeline> Gpu::get_or_create_pipeline(const Shader& shader) {
  if (const auto cached = impl_->pipelines.find(shader.source); cached != impl_->pipelines.end()) return cached->second;
  const std::vector<std::uint32_t> spirv_words = compile_shader(shader.source);
  auto result = std::make_shared<ComputePipeline>();
  call_vulkan("compile a kernel", [&] {
    const vk::raii::Device& device = impl_->device;
    constexpr auto kCompute = vk::ShaderStageFlagBits::eCompute;
    std::vector<vk::DescriptorSetLayoutBinding> bindings;
    // The inputs are followed by the result and, if the shader has checks, by the fault record.
    for (std::uint32_t binding_index = 0; binding_index < shader.inputs.size() + (shader.has_checks ? 2 : 1);
         ++binding_index) {
      bindings.emplace_back(binding_index, get_descriptor_type(binding_index >= shader.inputs.size()), 1, kCompute);
    }
    result->descriptor_set_layout = device.createDescriptorSetLayout({{}, bindings});
    const vk::PushConstantRange push_constant_range(kCompute, 0, kPushConstantBytes);
    result->layout = device.createPipelineLayout({{}, *result->descriptor_set_layout, push_constant_range});
    const vk::raii::ShaderModule module = device.createShaderModule({{}, spirv_words});
    result->pipeline =
        device.createComputePipeline(impl_->cache, {{}, {{}, kCompute, *module, "main"}, *result->layout});
  });
  return impl_->pipelines[shader.source] = result;
}

std::shared_ptr<RecordedCommands> Gpu::record_commands(std::span<const DeviceCommand> device_commands, bool is_timed) {
  if (is_timed && impl_->timestamp_valid_bits == 0) throw_error("{} does not support timestamp queries", get_name());
  return call_vulkan("record commands", [&] {
    const auto commands = impl_->begin_commands();
    commands->device_commands.assign_range(device_commands);
    // The count starts at 1 because a descriptor pool size must not be zero.
    std::uint32_t view_count = 1;
    for (const DeviceCommand& command : device_commands)
      view_count += command.index() == 0 ? std::get<Dispatch>(command).bindings.size() : 0;
    const std::array pool_sizes{vk::DescriptorPoolSize(vk::DescriptorType::eUniformTexelBuffer, view_count),
                                vk::DescriptorPoolSize(vk::DescriptorType::eStorageTexelBuffer, view_count)};
    // One timestamp precedes each command, and one follows the last. `timestamp_count` is also the descriptor pool's
    // `maxSets`, since each command needs at most one descriptor set.
    const std::uint32_t timestamp_count = device_commands.size() + 1;
    commands->descriptor_pool = impl_->device.createDescriptorPool(
        {vk::DescriptorPoolCreateFlagBits::eFreeDescriptorSet, timestamp_count, pool_sizes});
    if (is_timed) {
      commands->timestamps = impl_->device.createQueryPool({{}, vk::QueryType::eTimestamp, timestamp_count});
      commands->buffer.resetQueryPool(*commands->timestamps, 0, timestamp_count);
    }
    HazardTracker hazards;
    // A barrier precedes the first command, each conflicting or timed command, and the end of the buffer.
    for (std::uint32_t index = 0; index < timestamp_count; ++index) {
      if (index == device_commands.size() || hazards.add_command(device_commands[index]) || index == 0 || is_timed)
        record_barrier(commands->buffer, index == device_commands.size() ? Stage::eHost : vk::PipelineStageFlags());
      if (is_timed) commands->buffer.writeTimestamp(Stage::eBottomOfPipe, *commands->timestamps, index);
      if (index < device_commands.size())
        std::visit([&](const auto& command) { impl_->record_command(*commands, command); }, device_commands[index]);
    }
    commands->buffer.end();
    return commands;
  });
}

std::vector<double> Gpu::submit_and_wait(const RecordedCommands& commands) {
  impl_->driver.throw_if_validation_failed();
  std::vector<double> seconds;
  call_vulkan("run kernels", [&] {
    impl_->queue.submit(vk::SubmitInfo({}, {}, *commands.buffer), *impl_->fence);
    while (impl_->device.waitForFences(*impl_->fence, VK_TRUE, UINT64_MAX) == vk::Result::eTimeout) {
    }
    impl_->device.resetFences(*impl_->fence);
    if (!*commands.timestamps) return;
    const std::uint32_t timestamp_count = commands.device_commands.size() + 1;
    const auto ticks = commands.timestamps
                           .getResults<std::uint64_t>(0, timestamp_count, timestamp_count * 8, 8,
                                                      vk::QueryResultFlagBits::e64 | vk::QueryResultFlagBits::eWait)
                           .second;
    for (std::uint32_t index = 1; index < timestamp_count; ++index) {
      // The mask keeps only the valid timestamp bits, so that the difference is correct if the counter wraps around.
      const std::uint64_t elapsed_ticks =
          (ticks[index] - ticks[index - 1]) & UINT64_MAX >> (64 - impl_->timestamp_valid_bits);
      seconds.push_back(elapsed_ticks * 1e-9 * impl_->properties.limits.timestampPeriod);
    }
  });
  impl_->driver.throw_if_validation_failed();
  return seconds;
}

}  // namespace ptescope::runtime
