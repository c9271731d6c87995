#include "views/navigation.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "core/analysis/workspace.h"

namespace ptescope::views {
namespace {

/// Maps storage `id`, an input (or an output, if `is_output`) of the delegate payload at `location`, to the storage of
/// the corresponding argument of the delegate call. Returns nullopt if `location` is not in a payload, or if `id` is
/// not such an input or output.
std::optional<render::ProgramLocation> map_to_caller(const analysis::Analysis& analysis,
                                                     const render::ProgramLocation& location, analysis::StorageId id,
                                                     bool is_output) {
  if (location.call_path.empty()) return std::nullopt;
  render::ProgramLocation caller_location{
      location.method, {location.call_path.begin(), location.call_path.end() - 1}, location.call_path.back()};
  const analysis::MethodAnalysis& payload = render::get_graph_at(analysis, location);
  const analysis::MethodAnalysis& caller = render::get_graph_at(analysis, caller_location);
  const std::vector<ValueId>& args =
      caller.method->instructions[*caller_location.instruction].get_delegate_call()->args;
  std::size_t argument_index = is_output ? caller.dataflow.delegate_input_counts[*caller_location.instruction] : 0;
  for (const ValueId value : is_output ? payload.method->outputs : payload.method->inputs) {
    if (argument_index < args.size() && payload.dataflow.get_storage(value) == id)
      caller_location.storage = caller.dataflow.get_storage(args[argument_index]);
    ++argument_index;
  }
  return caller_location.storage ? std::optional(caller_location) : std::nullopt;
}

/// Returns the last instruction before `end_instruction_index` that writes storage `id` in the graph at
/// `graph_location`. If there is none and `id` is an input of a delegate payload, searches the calling graph.
std::optional<render::ProgramLocation> find_last_writer(const analysis::Analysis& analysis,
                                                        const render::ProgramLocation& graph_location,
                                                        analysis::StorageId id, int end_instruction_index) {
  if (const auto writer_index =
          render::get_graph_at(analysis, graph_location).dataflow.find_previous_writer(id, end_instruction_index))
    return graph_location.with_instruction(*writer_index);
  const auto caller_location = map_to_caller(analysis, graph_location, id, /*is_output=*/false);
  return caller_location
             ? find_last_writer(analysis, *caller_location, *caller_location->storage, *caller_location->instruction)
             : std::nullopt;
}

/// Returns the first instruction at or after `start_instruction_index` that reads storage `id` in the graph at
/// `graph_location`. If there is none and `id` is an output of a delegate payload, searches the calling graph.
std::optional<render::ProgramLocation> find_next_reader(const analysis::Analysis& analysis,
                                                        const render::ProgramLocation& graph_location,
                                                        analysis::StorageId id, int start_instruction_index) {
  for (const analysis::Access& access : render::get_graph_at(analysis, graph_location).dataflow.storages[id].accesses) {
    if (access.is_read() && access.instruction_index >= start_instruction_index)
      return graph_location.with_instruction(access.instruction_index);
  }
  const auto caller_location = map_to_caller(analysis, graph_location, id, /*is_output=*/true);
  return caller_location ? find_next_reader(analysis, *caller_location, *caller_location->storage,
                                            *caller_location->instruction + 1)
                         : std::nullopt;
}

}  // namespace

std::optional<render::ProgramLocation> find_producer_location(const analysis::Analysis& analysis,
                                                              const render::ProgramLocation& location) {
  if (!location.instruction) return std::nullopt;
  if (location.storage) return find_last_writer(analysis, location, *location.storage, *location.instruction + 1);
  for (const analysis::Access& access :
       render::get_graph_at(analysis, location).dataflow.get_accesses(*location.instruction)) {
    auto writer = access.is_read() ? find_last_writer(analysis, location, access.storage, access.instruction_index)
                                   : std::nullopt;
    if (writer) return writer;
  }
  return std::nullopt;
}

std::optional<render::ProgramLocation> find_consumer_location(const analysis::Analysis& analysis,
                                                              const render::ProgramLocation& location) {
  if (!location.instruction) return std::nullopt;
  if (location.storage) return find_next_reader(analysis, location, *location.storage, *location.instruction);
  // A view operator writes nothing, so follow the readers of its input instead.
  const auto accesses = render::get_graph_at(analysis, location).dataflow.get_accesses(*location.instruction);
  const bool has_write = std::ranges::any_of(accesses, &analysis::Access::is_write);
  for (const analysis::Access& access : accesses) {
    auto reader = access.is_write() == has_write
                      ? find_next_reader(analysis, location, access.storage, access.instruction_index + 1)
                      : std::nullopt;
    if (reader) return reader;
  }
  return std::nullopt;
}

std::optional<render::ProgramLocation> offset_instruction(const analysis::Analysis& analysis,
                                                          const render::ProgramLocation& location, int offset) {
  const render::ProgramLocation target_location =
      location.with_instruction(location.instruction ? *location.instruction + offset : 0);
  return render::is_valid_location(analysis, target_location) ? std::optional(target_location) : std::nullopt;
}

const analysis::ArenaUsage* find_peak_arena(const analysis::MethodAnalysis& graph) {
  const auto peak_arena = std::ranges::max_element(graph.arenas, {}, [](const analysis::ArenaUsage& arena) {
    return std::pair(arena.peak_live_bytes - std::min(arena.state_bytes, arena.peak_live_bytes), arena.bytes);
  });
  return peak_arena == graph.arenas.end() ? nullptr : &*peak_arena;
}

std::optional<render::ProgramLocation> find_peak_location(const analysis::Analysis& analysis,
                                                          const render::ProgramLocation& location) {
  const render::ProgramLocation method_location{location.method};
  const analysis::ArenaUsage* arena = find_peak_arena(render::get_graph_at(analysis, method_location));
  return arena && !arena->live_bytes.empty() ? std::optional(method_location.with_instruction(arena->peak_instruction))
                                             : std::nullopt;
}

std::vector<render::ProgramLocation> find_largest_constants(const analysis::Analysis& analysis, int method_index,
                                                            std::size_t max_count) {
  std::vector<std::pair<std::uint64_t, render::ProgramLocation>> constants;
  std::vector<render::ProgramLocation> graph_locations{{method_index}};
  std::set<const analysis::MethodAnalysis*> visited_payloads;
  for (std::size_t graph_index = 0; graph_index < graph_locations.size(); ++graph_index) {
    const render::ProgramLocation location = graph_locations[graph_index];
    const analysis::MethodAnalysis& graph = render::get_graph_at(analysis, location);
    for (const analysis::StorageId id : graph.dataflow.storages.get_ids()) {
      const analysis::Storage& storage = graph.dataflow.storages[id];
      if (storage.kind == analysis::StorageKind::Constant)
        constants.emplace_back(storage.bytes, location.with_storage(id));
    }
    for (const analysis::DelegateBoundary& call : graph.delegate_boundaries) {
      const analysis::MethodAnalysis* payload = graph.payloads[call.delegate].get();
      if (payload && visited_payloads.insert(payload).second)
        graph_locations.push_back(location.enter_delegate(call.instruction_index));
    }
  }
  std::ranges::stable_sort(constants, std::greater(), &std::pair<std::uint64_t, render::ProgramLocation>::first);
  const auto locations = constants | std::views::take(max_count) | std::views::values;
  return {locations.begin(), locations.end()};
}

std::vector<analysis::StorageId> list_live_storages(const analysis::MethodAnalysis& graph, std::uint32_t arena_id,
                                                    int instruction_index) {
  const auto& storages = graph.dataflow.storages;
  std::vector<analysis::StorageId> live_storages;
  for (const analysis::StorageId id : storages.get_ids()) {
    const analysis::Storage& storage = storages[id];
    if (analysis::is_in_arena(graph, storage, arena_id) && storage.is_live(instruction_index))
      live_storages.push_back(id);
  }
  std::ranges::stable_sort(live_storages, std::greater(), [&](analysis::StorageId id) { return storages[id].bytes; });
  return live_storages;
}

}  // namespace ptescope::views
