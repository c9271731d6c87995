#include "core/analysis/hosts.h"

#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "core/analysis/address_map.h"

namespace ptescope::analysis {
namespace {

/// A method, and its `StateBuffer` for the state that is being checked.
struct BufferUse {
  const MethodAnalysis* method;
  const StateBuffer* buffer;
};

/// Returns a method that would overwrite another method's buffer in `uses` if they shared arenas, or null.
const Method* find_overlapping_method(const Analysis& analysis, const std::vector<BufferUse>& uses) {
  for (const MethodAnalysis& other_method : analysis.methods) {
    const auto other_method_use = std::ranges::find(uses, &other_method, &BufferUse::method);
    for (const StorageId id : other_method.dataflow.storages.get_ids()) {
      const Storage& storage = other_method.dataflow.storages[id];
      if (storage.kind == StorageKind::Unused) continue;
      const bool has_overlap = std::ranges::any_of(uses, [&](const BufferUse& use) {
        const ByteRange range = get_range(use.buffer->tensor);
        const bool is_same_buffer =
            other_method_use != uses.end() && other_method_use->buffer->storage == id && range == get_range(storage);
        return use.method != &other_method && !is_same_buffer && range.overlaps(get_range(storage));
      });
      if (has_overlap) return other_method.method;
    }
  }
  return nullptr;
}

}  // namespace

std::vector<StateConflict> find_state_conflicts(const Analysis& analysis) {
  const auto get_buffer = [&](BufferRef ref) -> const StateBuffer& {
    return analysis.methods[ref.method_index].state[ref.state_index];
  };
  std::vector<StateConflict> conflicts;
  std::map<std::string, BufferRef> first_buffer_by_name;
  // `AddressMap` stores `StorageId`s; here they are indices into `placed_buffers` and do not identify storages.
  IdVector<StorageId, BufferRef> placed_buffers;
  AddressMap placed_ranges;
  for (int method_index = 0; method_index < std::ssize(analysis.methods); ++method_index) {
    for (int state_index = 0; state_index < std::ssize(analysis.methods[method_index].state); ++state_index) {
      const BufferRef ref{method_index, state_index};
      const StateBuffer& buffer = get_buffer(ref);
      if (buffer.name.empty() || buffer.owner != StateOwner::Shared || !buffer.tensor.placement) continue;
      const ByteRange range = get_range(buffer.tensor);
      std::optional<BufferRef> conflicting;
      if (const BufferRef first_with_name = first_buffer_by_name.try_emplace(buffer.name, ref).first->second;
          get_range(get_buffer(first_with_name).tensor) != range)
        conflicting = first_with_name;
      for (const StorageId overlapping_id : placed_ranges.find_overlapping(range)) {
        if (!conflicting && get_buffer(placed_buffers[overlapping_id]).name != buffer.name)
          conflicting = placed_buffers[overlapping_id];
      }
      placed_ranges.assign(range, placed_buffers.add(ref));
      if (conflicting) conflicts.push_back({ref, *conflicting});
    }
  }
  return conflicts;
}

std::vector<HostCompatibility> check_host_compatibility(const Analysis& analysis, int state_id) {
  std::vector<BufferUse> uses;
  for (const MethodAnalysis& method : analysis.methods) {
    const auto buffer = std::ranges::find(method.state, state_id, &StateBuffer::id);
    if (buffer != method.state.end()) uses.push_back({&method, &*buffer});
  }
  if (uses.empty()) return {};
  const StateBuffer& first_buffer = *uses.front().buffer;
  if (first_buffer.owner == StateOwner::Caller)
    return {{"Every host", /*is_safe=*/true, "The caller owns the buffer and passes it to each call."}};
  if (first_buffer.owner == StateOwner::Delegate)
    return {{"Every host", /*is_safe=*/uses.size() == 1, "Each loaded method's delegate has a private copy."}};
  if (first_buffer.owner == StateOwner::Runner)
    return {{"Every host", /*is_safe=*/true, "The runner must create the cache before it loads the method."}};
  if (uses.front().method->method->graph_traits.is_backend_graph)
    return {{"Every engine", /*is_safe=*/true, "One copy per loaded program, shared by its methods."}};
  if (!first_buffer.tensor.placement)
    return {{"Every host", /*is_safe=*/true, "The host must supply its memory before the first call."}};

  // The results for a host that gives each method its own arenas, and for one that shares them. `host` is set below.
  const HostCompatibility with_private_arenas =
      uses.size() == 1
          ? HostCompatibility{{}, /*is_safe=*/true, "Preserved between calls."}
          : HostCompatibility{
                {}, /*is_safe=*/false, "Each method has a private copy, so writes are not visible to other methods."};
  HostCompatibility with_shared_arenas = with_private_arenas;
  if (const Method* overlapping_method = find_overlapping_method(analysis, uses)) {
    with_shared_arenas = {
        {},
        /*is_safe=*/false,
        fmt::format("Overwritten by '{}', which places another tensor in the same bytes.", overlapping_method->name)};
  } else if (uses.size() > 1 && std::ranges::all_of(uses, [&](const BufferUse& use) {
               return use.buffer->tensor.placement == first_buffer.tensor.placement;
             })) {
    with_shared_arenas = {{},
                          /*is_safe=*/true,
                          first_buffer.initial == InitialValue::None
                              ? "One copy, shared by the methods."
                              : "One copy, which each method load resets; load all methods first."};
  }
  const auto copy_with_host_name = [](const char* host, HostCompatibility compatibility) {
    compatibility.host = host;
    return compatibility;
  };
  // `share_memory_arenas` shares only the arenas up to `kSharedArena`. Python's Runtime shares every CPU arena.
  return {copy_with_host_name("Module, by default, and the LLM runner", with_private_arenas),
          copy_with_host_name("Module with share_memory_arenas", first_buffer.tensor.placement->arena <= kSharedArena
                                                                     ? with_shared_arenas
                                                                     : with_private_arenas),
          copy_with_host_name("Python's Runtime",
                              first_buffer.tensor.device == Device{} ? with_shared_arenas : with_private_arenas)};
}

}  // namespace ptescope::analysis
