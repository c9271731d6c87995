#include "core/runtime/profile.h"

#include <algorithm>
#include <map>

#include <fmt/format.h>

namespace ptescope::runtime {

RuntimeProfile summarize_timings(const analysis::MethodAnalysis& method, std::span<const KernelTiming> timings) {
  std::map<std::string, ProfileRow> operators;
  std::map<int, ProfileRow> layers;  // Keyed by first instruction index.
  for (const analysis::OutlineSection& section : method.outline.sections)
    layers[section.instructions.first] = {section.name};
  for (const analysis::RepeatedBlock& repeated_block : method.outline.repeated_blocks) {
    for (int layer_index = 0; const analysis::Interval& instance_range : repeated_block.instances)
      layers[instance_range.first] = {fmt::format("{} {}", repeated_block.name, layer_index++)};
  }

  RuntimeProfile profile;
  for (const KernelTiming& timing : timings) {
    const auto accumulate_into = [&](ProfileRow& row) {
      ++row.dispatch_count;
      row.seconds += timing.seconds;
    };
    accumulate_into(operators.try_emplace(timing.name, ProfileRow{timing.name}).first->second);
    // Input and output transfers have no instruction. The index -1 precedes every layer, so they count toward none.
    if (const auto next_layer = layers.upper_bound(timing.instruction.value_or(-1)); next_layer != layers.begin())
      accumulate_into(std::prev(next_layer)->second);
    profile.seconds += timing.seconds;
  }
  for (auto& [name, row] : operators) profile.operators.push_back(std::move(row));
  for (auto& [first_instruction_index, row] : layers) profile.layers.push_back(std::move(row));
  std::ranges::sort(profile.operators, std::greater(), &ProfileRow::seconds);
  return profile;
}

}  // namespace ptescope::runtime
