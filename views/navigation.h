#pragma once

#include <optional>
#include <vector>

#include "render/program_location.h"

/// Finds the locations to which the navigation commands move the selection. `location` is the current selection. The
/// functions that return an optional return nullopt if there is no such location.
namespace ptescope::views {

/// The last instruction, up to and including the current one, that writes the selected tensor. If only an instruction
/// is selected, the last earlier writer of the first of its inputs that has a writer. For an input of a delegate
/// payload, the search continues in the calling graph.
std::optional<render::ProgramLocation> find_producer_location(const analysis::Analysis& analysis,
                                                              const render::ProgramLocation& location);
/// The first instruction, starting at the current one, that reads the selected tensor. If only an instruction is
/// selected, the next instruction that reads its result. For an output of a delegate payload, the search continues in
/// the calling graph.
std::optional<render::ProgramLocation> find_consumer_location(const analysis::Analysis& analysis,
                                                              const render::ProgramLocation& location);
/// The instruction whose index is the selected instruction's index plus `offset`, which may be negative.
/// Returns instruction 0 if no instruction is selected.
std::optional<render::ProgramLocation> offset_instruction(const analysis::Analysis& analysis,
                                                          const render::ProgramLocation& location, int offset);

/// The arena with the most peak live bytes, excluding the bytes of state buffers. Null if `graph` has no arena.
const analysis::ArenaUsage* find_peak_arena(const analysis::MethodAnalysis& graph);
/// The instruction of the selected method at which the live bytes of the arena from `find_peak_arena` are highest.
std::optional<render::ProgramLocation> find_peak_location(const analysis::Analysis& analysis,
                                                          const render::ProgramLocation& location);

/// Up to `max_count` constants of a method, largest first, including the constants in its delegate payloads.
std::vector<render::ProgramLocation> find_largest_constants(const analysis::Analysis& analysis, int method_index,
                                                            std::size_t max_count);

/// The storages in the arena `arena_id` that are live at `instruction_index`, largest first.
std::vector<analysis::StorageId> list_live_storages(const analysis::MethodAnalysis& graph, std::uint32_t arena_id,
                                                    int instruction_index);

}  // namespace ptescope::views
