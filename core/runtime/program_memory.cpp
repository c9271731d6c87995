#include "core/runtime/program_memory.h"

#include <algorithm>

#include "core/support/error.h"

namespace ptescope::runtime {
namespace {

std::shared_ptr<MemoryRegion> make_arena(std::uint64_t bytes) {
  return std::make_shared<MemoryRegion>(MemoryRegion{MemoryRegion::Kind::Arena, bytes});
}

bool has_shared_state(const analysis::Analysis& analysis, std::uint32_t arena_id) {
  return std::ranges::any_of(analysis.methods, [&](const analysis::MethodAnalysis& method) {
    return std::ranges::any_of(method.state, [&](const analysis::StateBuffer& buffer) {
      return buffer.owner == analysis::StateOwner::Shared && buffer.tensor.placement->arena == arena_id;
    });
  });
}

}  // namespace

ProgramMemory::ProgramMemory(const analysis::Analysis& analysis, ArenaSharing sharing) {
  Arenas shared_arenas;
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    for (std::size_t arena_index = 0; const Arena& arena : method.method->arenas) {
      if (arena_index == shared_arenas.size()) {
        const bool is_shared = sharing == ArenaSharing::Shared ||
                               (sharing == ArenaSharing::AsPlanned && has_shared_state(analysis, arena_index + 1));
        shared_arenas.push_back(is_shared ? make_arena(0) : nullptr);
      }
      if (const auto& memory = shared_arenas[arena_index++])
        memory->size_bytes = std::max(memory->size_bytes, arena.bytes);
    }
  }
  std::map<std::string, DeviceAddress> shared_buffers;
  for (const analysis::MethodAnalysis& method : analysis.methods)
    methods.push_back(load_method(method, shared_arenas, shared_buffers));
  std::ranges::sort(state_memories);
  state_memories.erase(std::unique(state_memories.begin(), state_memories.end()), state_memories.end());
}

std::unique_ptr<MethodInstance> ProgramMemory::load_method(const analysis::MethodAnalysis& analysis, Arenas arenas,
                                                           std::map<std::string, DeviceAddress>& shared_buffers) {
  const Method& method = *analysis.method;
  const bool is_backend_graph = method.graph_traits.is_backend_graph;
  auto instance = std::make_unique<MethodInstance>(MethodInstance{&analysis});
  arenas.resize(method.arenas.size());
  for (std::size_t arena_index = 0; arena_index < arenas.size(); ++arena_index) {
    if (!arenas[arena_index]) arenas[arena_index] = make_arena(method.arenas[arena_index].bytes);
  }

  instance->value_locations.resize(method.values.size());
  for (const analysis::StateBuffer& buffer : analysis.state) {
    if (buffer.delegate || !buffer.is_shared_by_name()) continue;
    const std::uint64_t bytes = buffer.tensor.get_size_bytes();
    const DeviceAddress& address =
        shared_buffers.try_emplace(buffer.name, DeviceAddress{make_arena(bytes)}).first->second;
    if (address.memory->size_bytes != bytes) {
      throw_error("method {} cannot be loaded: {} has {} bytes here, but {} in an earlier graph", method.name,
                  buffer.name, bytes, address.memory->size_bytes);
    }
    instance->value_locations[analysis.dataflow.storages[buffer.storage].get_defining_value()] = address;
  }
  for (const ValueId id : method.values.get_ids()) {
    const Tensor* tensor = method.get_tensor(id);
    if (!tensor) continue;
    const auto storage = analysis.dataflow.get_storage(id);
    const bool is_state = storage && analysis.dataflow.storages[*storage].kind == analysis::StorageKind::State;
    DeviceAddress& location = instance->value_locations[id];
    if (is_state && tensor->encoding)
      throw_error("method {} cannot be loaded: value {} is state, but is encoded", method.name, to_index(id));
    if (tensor->placement && !is_backend_graph) {
      const auto [arena, offset] = *tensor->placement;
      const std::uint64_t arena_bytes = arena >= 1 && arena <= arenas.size() ? method.arenas[arena - 1].bytes : 0;
      if (arena_bytes == 0 && tensor->get_size_bytes() == 0) continue;
      if (offset > arena_bytes || tensor->get_size_bytes() > arena_bytes - offset) {
        throw_error("method {} cannot be loaded: value {} has {} bytes at offset {}, but arena {} has only {} bytes",
                    method.name, to_index(id), tensor->get_size_bytes(), offset, arena, arena_bytes);
      }
      location = {arenas[arena - 1], offset};
    } else if (is_state && analysis.dataflow.storages[*storage].get_defining_value() < id) {
      // An alias of a state buffer uses the address of the value that defines the buffer.
      location = instance->value_locations[analysis.dataflow.storages[*storage].get_defining_value()];
      continue;
    } else if (tensor->has_data() && !is_state) {
      // `CallFrame` decodes an encoded constant into its region when a call first uses it.
      const Blob data = tensor->encoding ? Blob() : tensor->data;
      location = {std::make_shared<MemoryRegion>(MemoryRegion{MemoryRegion::Kind::Constant, data.size(), data})};
      continue;
    } else if (!location.memory && (is_state || !is_backend_graph)) {
      location = {make_arena(tensor->get_size_bytes())};
    }
    if (tensor->has_data()) {
      if (tensor->is_data_missing())
        throw_error("method {} cannot be loaded: the initial data of value {} is missing", method.name, to_index(id));
      initial_values.emplace_back(location, tensor->data);
    }
    if (is_state || tensor->has_data()) {
      location.memory->state_ranges.assign(location.offset, location.offset + tensor->get_size_bytes(), true);
      state_memories.push_back(location.memory);
    }
  }

  for (const DelegateId id : method.delegates.get_ids()) {
    const auto& payload = analysis.payloads[id];
    instance->payloads.push_back(payload ? load_method(*payload, /*arenas=*/{}, shared_buffers) : nullptr);
  }
  return instance;
}

DeviceAddress ProgramMemory::get_state_address(int method_index, const analysis::StateBuffer& buffer) const {
  if (buffer.owner == analysis::StateOwner::Caller)
    throw_error("the state buffer is owned by the caller, so the runtime cannot access it");
  if (buffer.delegate && !methods[method_index]->payloads[*buffer.delegate])
    throw_error("the state buffer is inside an opaque delegate, so the runtime cannot access it");
  const MethodInstance& owner =
      buffer.delegate ? *methods[method_index]->payloads[*buffer.delegate] : *methods[method_index];
  return owner.value_locations[owner.analysis->dataflow.storages[buffer.storage].get_defining_value()];
}

}  // namespace ptescope::runtime
