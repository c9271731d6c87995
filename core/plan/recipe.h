#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/plan/quantized_io.h"
#include "core/plan/replan.h"
#include "core/plan/share/match_state.h"
#include "core/plan/share/saved_matches.h"
#include "core/plan/tradeoffs.h"

namespace ptescope::plan {

/// All user options of a replan. It contains no value IDs, so it also applies to later exports of the model.
struct Recipe {
  ReplanSettings settings = {};
  std::vector<std::string> max_shapes = {};  ///< In the syntax of `reduce_shape_bounds`.
  bool share_state = false;  ///< Whether to place the methods' copies of each state buffer at one address.
  /// Which copies are the same state, in the override syntax of `match_state`. Stored under the key "matches".
  std::vector<std::string> match_overrides = {};
  /// Whether to accept proposed matches without confirmation. Not serialized: a saved recipe lists the confirmed
  /// matches, and each new match must be reviewed.
  bool accept_matches = false;
  /// For each label (the name of a state buffer) in `match_overrides`, the signature that it had when the user
  /// confirmed the match. A different signature shows that the label now names another buffer.
  StateSignatures signatures = {};
  /// Whether to remove the leading quantize and the trailing dequantize operators, which the host must then apply.
  bool has_quantized_io = false;
  /// If set, `settings.max_slowdown` is ignored, and the fastest plan whose RAM is at most this size is chosen.
  std::optional<std::uint64_t> max_ram_bytes = std::nullopt;
};

Recipe read_recipe(const std::filesystem::path& path);
std::string serialize_recipe(const Recipe& recipe);

/// Appends `overrides` to `recipe.match_overrides`. If `recipe.share_state` is set, also records the signature that
/// each label of `recipe.match_overrides` has in `analysis`. The recipe must be valid for `analysis`.
void add_match_overrides(Recipe& recipe, const analysis::Analysis& analysis, std::span<const std::string> overrides);

/// Returns the state matches for `recipe`, which are empty unless `recipe.share_state` is set. Throws TransformRejected
/// if a label in `recipe.match_overrides` no longer names the buffer that it was confirmed for.
std::vector<StateMatch> match_recipe_state(const analysis::Analysis& analysis, const Recipe& recipe);

struct RecipeResult {
  Replan replan;  ///< Its savings and instruction origins are relative to the program that the recipe was applied to.
  std::vector<StateMatch> matches;
  std::vector<std::string> notes;  ///< User-facing sentences about the whole program.
  /// The program whose outputs the result must reproduce: the original with its overlaps repaired, its state shared or
  /// its inputs and outputs quantized. Null if that program is the unmodified original.
  std::shared_ptr<const analysis::Analysis> reference;
  std::shared_ptr<const analysis::Analysis> analysis;  ///< The analysis of `replan.program`.
  /// `MemoryBudget::get_ram_bytes` of the program that the recipe was applied to.
  std::uint64_t ram_before = 0;
  Tradeoff tradeoff;                               ///< The RAM and the estimated slowdown of the result.
  bool is_over_budget = false;                     ///< Whether the result needs more RAM than `Recipe::max_ram_bytes`.
  std::vector<QuantizedTensor> quantized_tensors;  ///< Empty unless `Recipe::has_quantized_io` is set.
};

/// Quantizes inputs and outputs, repairs hazards, reduces shape bounds, shares state and replans. Throws
/// TransformRejected if a state match is neither confirmed nor accepted, or if one of those steps does. With
/// `recipe.max_ram_bytes`, it replans several times; if no plan fits, it returns the smallest, with `is_over_budget`.
RecipeResult apply_recipe(const analysis::Analysis& analysis, const Recipe& recipe);

/// Returns `list_pareto_tradeoffs` for `recipe`, ignoring its own `max_ram_bytes` and `settings.max_slowdown`.
std::vector<Tradeoff> list_recipe_tradeoffs(const analysis::Analysis& analysis, const Recipe& recipe);

/// The bytes that one stage of a replan saved; one bar of the waterfall chart.
struct MemorySaving {
  enum class Stage { Bounds, Rewriting, Packing, QuantizedIo };
  Stage stage{};
  std::string_view name;                          ///< The stage's identifier, such as "max-shape" or "in-place".
  std::string_view title;                         ///< The stage's display name.
  std::int64_t bytes = 0;                         ///< Negative if the stage increased the memory use.
  std::optional<Rewrite> rewrite = std::nullopt;  ///< Set only for Stage::Rewriting.
};
/// Returns the savings in this order: quantized I/O and bound reduction (unless they are 0), each rewrite, and packing.
std::vector<MemorySaving> list_savings(const MethodReplan& method);
/// Formats a saving as a change in memory: "−1.50 KiB" if `bytes` is positive, "+16 B" if negative, or "0".
std::string format_saving(std::int64_t bytes);
/// Formats the change in working memory as "3.1× less", "4% less", "no change" or "16 KiB more".
std::string format_reduction(const MethodReplan& method);
/// Formats the fraction `estimated_slowdown` as "an estimated 4% more time" or "no added time".
std::string format_slowdown(double estimated_slowdown);
/// Returns the packing status that all arenas share, that of each arena if they differ, or "none" without arenas.
std::string format_packing_status(const MethodReplan& method);

}  // namespace ptescope::plan
