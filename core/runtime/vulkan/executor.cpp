#include "core/runtime/vulkan/executor.h"

#include "core/runtime/codegen/cost.h"

namespace ptescope::runtime {
namespace {

/// A bit pattern that is NaN as float32, as float16 or bfloat16 (each half), and as float64 (when repeated).
constexpr std::uint32_t kPoisonPattern = 0x7fff7fff;
/// The estimated cost after which a new command buffer begins: about one second, in the units of codegen/cost.h.
constexpr double kMaxCommandBufferCost = 2e10;

/// The record that a GPU kernel writes when a `check_range` fails.
struct FaultRecord {
  std::uint32_t check_number = 0;  ///< One-based; 0 means that no check failed.
  std::uint32_t low_word = 0;      ///< The low 32 bits of the out-of-range value.
  std::uint32_t high_word = 0;     ///< The high 32 bits of the out-of-range value.
  std::uint32_t padding = 0;
};

}  // namespace

Executor::Executor(const RuntimeOptions& options, Workload workload)
    : gpu_(options, workload),
      poison_arenas_(options.poison_arenas),
      fault_buffer_(gpu_.allocate(sizeof(FaultRecord), MemoryRegion::Kind::Download)) {
  gpu_.write(fault_buffer_, std::array<std::byte, sizeof(FaultRecord)>{});
}

DeviceBuffer Executor::allocate(const MemoryRegion& memory) {
  switch (memory.kind) {
    case MemoryRegion::Kind::Arena:
      return gpu_.allocate_filled(memory.size_bytes, poison_arenas_ ? kPoisonPattern : 0);
    case MemoryRegion::Kind::Scratch:  // Batches run one at a time, so they share one scratch buffer.
      if (scratch_.size_bytes < memory.size_bytes) scratch_ = gpu_.allocate(memory.size_bytes, memory.kind);
      return scratch_;
    case MemoryRegion::Kind::Constant: {
      auto& [data, buffer] = constants_[{memory.data.data(), memory.data.size()}];
      if (!buffer.allocation) buffer = gpu_.import_constant(data = memory.data);
      return buffer;
    }
    default:
      return gpu_.allocate(memory.size_bytes, memory.kind);
  }
}

DeviceBuffer Executor::get_buffer(const DeviceAddress& address, std::uint64_t size_bytes) {
  if (size_bytes == 0) return {};
  MemoryRegion& memory = *address.memory;
  if (address.offset > memory.size_bytes || size_bytes > memory.size_bytes - address.offset) {
    throw_error("{} bytes at offset {} exceed the buffer size of {} bytes", size_bytes, address.offset,
                memory.size_bytes);
  }
  if (!memory.buffer) memory.buffer = std::make_shared<DeviceBuffer>(allocate(memory));
  return memory.buffer->slice(address.offset, size_bytes);
}

void Executor::reset_range(const DeviceAddress& address, std::uint64_t size_bytes) {
  // Two extra words cover the rounding and the `address.offset % 4` bytes skipped to keep the pattern word-aligned.
  const std::vector<std::uint32_t> words(size_bytes / 4 + 2, poison_arenas_ ? kPoisonPattern : 0);
  gpu_.write(get_buffer(address, size_bytes), std::as_bytes(std::span(words)).subspan(address.offset % 4, size_bytes));
}

const Executor::CompiledKernel& Executor::compile_kernel(const Kernel& kernel) {
  if (const auto cached = compiled_kernels_.find(kernel.hash); cached != compiled_kernels_.end()) return cached->second;
  const Tiling tiling = choose_tiling(kernel, gpu_.get_target());
  Shader shader = generate_shader(apply_tiling(kernel, tiling, gpu_.get_target()), tiling, gpu_.get_target());
  auto pipeline = gpu_.get_or_create_pipeline(shader);
  shader.source = {};
  return compiled_kernels_[kernel.hash] = {std::move(shader), std::move(pipeline), tiling.cost};
}

double Executor::append_dispatch(CommandBatch& batch, const ScheduledKernel& scheduled_kernel) {
  // A binding starts at the aligned address at or below its tensor. The GPU kernel skips the `misalignment` bytes.
  std::vector<DeviceBuffer> bound_buffers;
  const auto bind_tensor = [&](const DeviceAddress& address, const TensorNode& node) {
    const DeviceBuffer tensor_range = get_buffer(address, node.get_size_bytes());
    const std::uint64_t misalignment = tensor_range.base_offset % gpu_.get_binding_alignment();
    bound_buffers.push_back(
        {tensor_range.allocation, tensor_range.base_offset - misalignment, tensor_range.size_bytes + misalignment});
    return BindingRange{misalignment, tensor_range.size_bytes + misalignment};
  };
  std::vector<BindingRange> binding_ranges;
  for (std::size_t index = 0; index < scheduled_kernel.operands.size(); ++index)
    binding_ranges.push_back(bind_tensor(scheduled_kernel.operands[index], *scheduled_kernel.group.operands[index]));
  const Kernel kernel = make_kernel(scheduled_kernel.group, std::move(binding_ranges),
                                    bind_tensor(scheduled_kernel.result, *scheduled_kernel.group.node));
  const auto& [shader, pipeline, cost] = compile_kernel(kernel);

  Dispatch dispatch{pipeline, {}, shader.parameters, shader.workgroup_count};
  for (const Shader::Input& input : shader.inputs)
    dispatch.bindings.push_back({bound_buffers[input.operand_index], input.texel_bytes});
  dispatch.bindings.push_back({bound_buffers.back(), shader.result_texel_bytes, /*is_writable=*/true});
  if (shader.has_checks) {
    dispatch.bindings.push_back({fault_buffer_, sizeof(FaultRecord), /*is_writable=*/true});
    // The last push constant is the number of earlier checks in the batch, which the shader adds to its check numbers.
    dispatch.push_constants.back() = batch.checks.size();
    batch.checks.append_range(kernel.checks);
  }
  batch.commands.emplace_back(std::move(dispatch));
  return cost;
}

CommandBatch Executor::prepare_batch(std::vector<PendingStore> stores) {
  CommandBatch batch;
  std::size_t recorded_command_count = 0;
  double unrecorded_cost = 0;
  const auto flush_command_buffer = [&] {
    if (recorded_command_count < batch.commands.size())
      batch.command_buffers.push_back(gpu_.record_commands(std::span(batch.commands).subspan(recorded_command_count)));
    recorded_command_count = batch.commands.size();
    unrecorded_cost = 0;
  };
  for (const auto& step : build_schedule(std::move(stores)).steps) {
    const auto* copy = std::get_if<ScheduledCopy>(&step);
    batch.node_ids.push_back(copy ? copy->node_id : std::get<ScheduledKernel>(step).group.costliest_node_id);
    try {
      if (copy)
        batch.commands.emplace_back(BufferCopyCommand{get_buffer(copy->source, copy->size_bytes),
                                                      get_buffer(copy->destination, copy->size_bytes)});
      unrecorded_cost +=
          kDispatchCost + (copy ? copy->size_bytes : append_dispatch(batch, std::get<ScheduledKernel>(step)));
    } catch (const Error& error) {
      throw NodeError(batch.node_ids.back(), error.what());
    }
    if (unrecorded_cost > kMaxCommandBufferCost) flush_command_buffer();
  }
  flush_command_buffer();
  return batch;
}

void Executor::run_batch(const CommandBatch& batch, const std::stop_token& stop) {
  for (const auto& command_buffer : batch.command_buffers) {
    if (stop.stop_requested()) throw_error("the run was stopped");
    gpu_.submit_and_wait(*command_buffer);
    throw_if_check_failed(batch);
  }
}

std::vector<double> Executor::run_batch_timed(const CommandBatch& batch) {
  std::vector<double> seconds = gpu_.submit_and_wait(*gpu_.record_commands(batch.commands, /*is_timed=*/true));
  throw_if_check_failed(batch);
  return seconds;
}

void Executor::throw_if_check_failed(const CommandBatch& batch) {
  if (batch.checks.empty()) return;
  const auto record = gpu_.read(fault_buffer_).read<FaultRecord>(0);
  if (record.check_number == 0) return;
  gpu_.write(fault_buffer_, std::array<std::byte, sizeof(FaultRecord)>{});
  const Term& check = *batch.checks.at(record.check_number - 1);
  const auto value = static_cast<std::int64_t>(std::uint64_t{record.high_word} << 32 | record.low_word);
  // A check stores its ID in `immediate`, its message format in `name`, and its limits in `args[1]` and `args[2]`.
  throw NodeError(check.immediate,
                  fmt::format(fmt::runtime(check.name), value, check.args[1]->immediate, check.args[2]->immediate));
}

}  // namespace ptescope::runtime
