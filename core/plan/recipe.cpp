#include "core/plan/recipe.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "core/format/save.h"
#include "core/plan/bounds.h"
#include "core/plan/share/share_state.h"
#include "core/support/error.h"
#include "core/support/json.h"
#include "core/support/text.h"

namespace ptescope::plan {
namespace {

constexpr int kRecipeVersion = 1;

Recipe parse_recipe(const Json& json) {
  if (!json.is_object() || !json.contains("version")) throw_error("the \"version\" key is missing");
  if (json["version"] != kRecipeVersion)
    throw_error("expected version {}, got {}", kRecipeVersion, json["version"].dump());
  Recipe recipe;
  StateSignatures signatures;
  for (const auto& [key, value] : json.items()) {
    if (key == "offsets_only") {
      value.get_to(recipe.settings.offsets_only);
    } else if (key == "without") {
      for (const auto& name : value.get<std::vector<std::string>>())
        recipe.settings.disabled_rewrites.insert(parse_rewrite(name));
    } else if (key == "forbidden_kernels") {
      value.get_to(recipe.settings.forbidden_kernels);
    } else if (key == "max_shapes") {
      value.get_to(recipe.max_shapes);
    } else if (key == "share_state") {
      value.get_to(recipe.share_state);
    } else if (key == "quantized_io") {
      value.get_to(recipe.has_quantized_io);
    } else if (key == "max_ram") {
      recipe.max_ram_bytes = parse_bytes(value.is_string() ? value.get<std::string>() : value.dump());
    } else if (key == "max_slowdown") {
      recipe.settings.max_slowdown = value.get<double>();
      if (value < 0) throw_error("\"max_slowdown\" is negative");
    } else if (key == "matches") {
      value.get_to(recipe.match_overrides);
    } else if (key == "signatures") {
      value.get_to(signatures);
    } else if (key != "version") {
      throw_error("\"{}\" is not a setting", key);
    }
  }
  for (const std::string& label : list_labels(recipe.match_overrides)) recipe.signatures[label] = signatures[label];
  return recipe;
}

/// Whether the main method has a bounded dynamic input, and its working memory after `replan` is more than half of what
/// it was before.
bool is_limited_by_bounds(const analysis::Analysis& analysis, const Replan& replan) {
  if (analysis.methods.empty()) return false;
  const Method& method = *analysis.methods[analysis.get_main_method_index()].method;
  const MethodReplan& report = replan.methods[analysis.get_main_method_index()];
  return 2 * report.working_after > report.working_before && std::ranges::any_of(method.inputs, [&](ValueId input) {
           return method.get_tensor(input) && method.get_tensor(input)->dynamism == ShapeDynamism::Bounded;
         });
}

/// Sets `report.added_arithmetic` from the FLOPs of a method `before` and `after` it was replanned, and adds a note.
/// Does nothing if the method was not tiled, or if its FLOPs grew by less than 0.01%.
void report_added_arithmetic(const analysis::MethodAnalysis& before, const analysis::MethodAnalysis& after,
                             MethodReplan& report) {
  const auto count_flops = [](const analysis::MethodAnalysis& method) {
    double flop_count = 0;
    for (const analysis::InstructionCost& cost : method.costs) flop_count += cost.flop_count;
    return flop_count;
  };
  const double old_flop_count = count_flops(before), added_flop_count = count_flops(after) - old_flop_count;
  if (report.estimated_slowdown == 0 || old_flop_count == 0 || added_flop_count < 1e-4 * old_flop_count) return;
  report.added_arithmetic = added_flop_count / old_flop_count;
  report.notes.push_back(
      fmt::format("Adjacent tiles both compute the rows that they share, which is {:.2f}% more arithmetic.",
                  100 * report.added_arithmetic));
}

/// Like `apply_recipe`, but `max_slowdown` replaces `recipe.max_ram_bytes` and `recipe.settings.max_slowdown`.
RecipeResult apply_recipe_with_limit(const analysis::Analysis& analysis, const Recipe& recipe,
                                     std::optional<double> max_slowdown) {
  format::require_pte(*analysis.program);
  RecipeResult result;
  result.matches = match_recipe_state(analysis, recipe);
  const std::vector<StateMatch> confirmed_matches =
      recipe.accept_matches ? accept_proposals(result.matches) : result.matches;
  require_confirmed(confirmed_matches);
  // Each stage before `replan` preserves value IDs and instruction indices.
  std::shared_ptr<const analysis::Analysis> staged_analysis = repair_hazards(analysis);
  const auto get_current_analysis = [&]() -> const analysis::Analysis& {
    return staged_analysis ? *staged_analysis : analysis;
  };
  if (staged_analysis) {
    result.reference = staged_analysis;
    result.notes.emplace_back(
        "The input plan had overlapping allocations that were live at the same time; the new plan separates them.");
  }
  std::vector<std::int64_t> bounds_saved_bytes(analysis.methods.size());
  const std::shared_ptr<const analysis::Analysis> repaired_analysis = staged_analysis;
  if (!recipe.max_shapes.empty()) {
    staged_analysis =
        analysis::make_shared_analysis(reduce_shape_bounds(get_current_analysis(), recipe.max_shapes, result.notes));
    std::ranges::transform(analysis.methods, staged_analysis->methods, bounds_saved_bytes.begin(),
                           [](const auto& before, const auto& after) {
                             return get_peak_working_bytes(before) - get_peak_working_bytes(after);
                           });
  }
  if (recipe.share_state) {
    staged_analysis = share_state(get_current_analysis(), confirmed_matches, recipe.match_overrides, result.notes);
    result.reference = staged_analysis;
  }

  ReplanSettings settings = recipe.settings;
  settings.max_slowdown = max_slowdown;
  if (!recipe.share_state)
    settings.analysis_before_bound_reduction = repaired_analysis ? repaired_analysis.get() : &analysis;
  result.replan = replan(get_current_analysis(), settings);
  result.analysis = analysis::make_shared_analysis(result.replan.program);
  result.ram_before = analysis.memory.get_ram_bytes();
  result.tradeoff = {.max_slowdown = max_slowdown, .ram_bytes = result.analysis->memory.get_ram_bytes()};
  for (std::size_t method_index = 0; method_index < analysis.methods.size(); ++method_index) {
    MethodReplan& method = result.replan.methods[method_index];
    const std::uint64_t original_bytes = get_working_bytes(analysis.methods[method_index]);
    result.tradeoff.estimated_slowdown = std::max(result.tradeoff.estimated_slowdown, method.estimated_slowdown);
    method.bounds_saved_bytes = bounds_saved_bytes[method_index];
    report_added_arithmetic(get_current_analysis().methods[method_index], result.analysis->methods[method_index],
                            method);
    // `replan` measured `working_before` on `staged_analysis`; replace it with the value for `analysis`. The part of
    // the difference that shape bound reduction does not explain counts as a packing saving.
    method.packing_saved_bytes +=
        std::int64_t(original_bytes - std::exchange(method.working_before, original_bytes)) - method.bounds_saved_bytes;
  }
  if (recipe.max_shapes.empty() && !recipe.settings.offsets_only && is_limited_by_bounds(analysis, result.replan)) {
    result.notes.emplace_back(
        "The arena is sized for the largest inputs that the export allows. Reduce their bounds "
        "(--max-shape) to save more.");
  }
  if (!result.replan.added_kernels.empty()) {
    result.notes.push_back(
        fmt::format("The result also needs these portable kernels: {}.", fmt::join(result.replan.added_kernels, ", ")));
  }
  return result;
}

/// Applies `recipe` to the result of `quantize_io`, and reports the result relative to `analysis`.
RecipeResult apply_recipe_with_quantized_io(const analysis::Analysis& analysis, Recipe recipe) {
  format::require_pte(*analysis.program);
  QuantizedIo quantized = quantize_io(analysis);
  recipe.has_quantized_io = false;
  RecipeResult result = apply_recipe(*quantized.analysis, recipe);
  if (!result.reference) result.reference = quantized.analysis;
  result.ram_before = analysis.memory.get_ram_bytes();
  for (std::size_t method_index = 0; method_index < analysis.methods.size(); ++method_index) {
    MethodReplan& method = result.replan.methods[method_index];
    const std::uint64_t original_bytes = get_working_bytes(analysis.methods[method_index]);
    method.quantized_io_saved_bytes =
        std::int64_t(original_bytes - std::exchange(method.working_before, original_bytes));
    for (InstructionOrigin& origin : method.origins)
      origin.instruction_index = quantized.original_indices[method_index][origin.instruction_index];
  }
  for (const QuantizedTensor& tensor : quantized.tensors) result.notes.push_back(describe_conversion(tensor));
  result.notes.append_range(quantized.notes);
  result.quantized_tensors = std::move(quantized.tensors);
  return result;
}

}  // namespace

Recipe read_recipe(const std::filesystem::path& path) {
  const Json json = read_json(path);
  try {
    return parse_recipe(json);
  } catch (const std::exception& error) {
    throw_error("{} is not a recipe: {}", path.string(), error.what());
  }
}

std::string serialize_recipe(const Recipe& recipe) {
  std::vector<std::string_view> disabled_names;
  for (const Rewrite rewrite : recipe.settings.disabled_rewrites)
    disabled_names.push_back(kRewrites[to_index(rewrite)].name);
  Json json{{"version", kRecipeVersion},        {"offsets_only", recipe.settings.offsets_only},
            {"without", disabled_names},        {"forbidden_kernels", recipe.settings.forbidden_kernels},
            {"max_shapes", recipe.max_shapes},  {"share_state", recipe.share_state},
            {"matches", recipe.match_overrides}};
  if (recipe.has_quantized_io) json["quantized_io"] = true;
  if (recipe.max_ram_bytes) json["max_ram"] = *recipe.max_ram_bytes;
  if (recipe.settings.max_slowdown) json["max_slowdown"] = *recipe.settings.max_slowdown;
  for (const auto& [label, signature] : recipe.signatures) {
    if (!signature.empty()) json["signatures"][label] = signature;
  }
  return serialize_json(json);
}

void add_match_overrides(Recipe& recipe, const analysis::Analysis& analysis, std::span<const std::string> overrides) {
  recipe.match_overrides.append_range(overrides);
  if (recipe.share_state) recipe.signatures = compute_state_signatures(analysis, recipe.match_overrides);
}

std::vector<StateMatch> match_recipe_state(const analysis::Analysis& analysis, const Recipe& recipe) {
  if (!recipe.share_state) return {};
  require_current_labels(analysis, recipe.match_overrides, recipe.signatures);
  return match_state(analysis, recipe.match_overrides);
}

RecipeResult apply_recipe(const analysis::Analysis& analysis, const Recipe& recipe) {
  if (recipe.has_quantized_io) return apply_recipe_with_quantized_io(analysis, recipe);
  if (!recipe.max_ram_bytes) return apply_recipe_with_limit(analysis, recipe, recipe.settings.max_slowdown);
  std::map<std::optional<double>, RecipeResult> results_by_limit;
  const Tradeoff best = find_fastest_within_ram(
      [&](std::optional<double> max_slowdown) {
        return (results_by_limit[max_slowdown] = apply_recipe_with_limit(analysis, recipe, max_slowdown)).tradeoff;
      },
      *recipe.max_ram_bytes);
  RecipeResult result = std::move(results_by_limit.at(best.max_slowdown));
  result.is_over_budget = best.ram_bytes > *recipe.max_ram_bytes;
  if (result.is_over_budget) {
    result.notes.push_back(
        fmt::format("No plan fits in {} of RAM. This is the smallest one that was found, and it needs {} more.",
                    format_bytes(*recipe.max_ram_bytes), format_bytes(best.ram_bytes - *recipe.max_ram_bytes)));
  } else if (result.analysis->memory.get_accuracy() == analysis::Accuracy::Unknown) {
    result.notes.emplace_back("Part of the RAM is unknown, so only the known part was compared with the budget.");
  }
  return result;
}

std::vector<Tradeoff> list_recipe_tradeoffs(const analysis::Analysis& analysis, const Recipe& recipe) {
  const auto quantized = recipe.has_quantized_io ? quantize_io(analysis).analysis : nullptr;
  return list_pareto_tradeoffs([&](std::optional<double> max_slowdown) {
    return apply_recipe_with_limit(quantized ? *quantized : analysis, recipe, max_slowdown).tradeoff;
  });
}

std::vector<MemorySaving> list_savings(const MethodReplan& method) {
  std::vector<MemorySaving> savings;
  if (method.quantized_io_saved_bytes != 0)
    savings.push_back(
        {MemorySaving::Stage::QuantizedIo, "quantized-io", "Quantize I/O", method.quantized_io_saved_bytes});
  if (method.bounds_saved_bytes != 0)
    savings.push_back({MemorySaving::Stage::Bounds, "max-shape", "Reduce bounds", method.bounds_saved_bytes});
  for (const RewriteInfo& info : kRewrites)
    savings.push_back({MemorySaving::Stage::Rewriting, info.name, info.title,
                       method.saved_bytes[to_index(info.rewrite)], info.rewrite});
  savings.push_back({MemorySaving::Stage::Packing, "packing", "Pack", method.packing_saved_bytes});
  return savings;
}

std::string format_saving(std::int64_t bytes) {
  return bytes == 0 ? "0" : (bytes > 0 ? "−" : "+") + format_bytes(std::abs(bytes));
}

std::string format_reduction(const MethodReplan& method) {
  if (method.working_after == method.working_before) return "no change";
  if (method.working_after > method.working_before)
    return format_bytes(method.working_after - method.working_before) + " more";
  const double ratio = double(method.working_before) / std::max<std::uint64_t>(method.working_after, 1);
  return ratio < 1.5 ? format_percent(1 - 1 / ratio) + " less" : fmt::format("{:.1f}× less", ratio);
}

std::string format_slowdown(double estimated_slowdown) {
  return estimated_slowdown > 0 ? fmt::format("an estimated {} more time", format_percent(estimated_slowdown))
                                : "no added time";
}

std::string format_packing_status(const MethodReplan& method) {
  std::vector<std::string> statuses;
  for (const PackingStatus& status : method.packing_statuses) statuses.push_back(format_packing_status(status));
  if (std::ranges::adjacent_find(statuses, std::not_equal_to()) == statuses.end())
    return statuses.empty() ? "none" : statuses[0];
  for (std::size_t arena_index = 0; arena_index < statuses.size(); ++arena_index)
    statuses[arena_index] = fmt::format("arena {} {}", arena_index + 1, statuses[arena_index]);
  return fmt::format("{}", fmt::join(statuses, ", "));
}

}  // namespace ptescope::plan
