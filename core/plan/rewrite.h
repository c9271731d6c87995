#pragma once

#include <array>
#include <string>
#include <string_view>

namespace ptescope::plan {

/// The memory optimizations that the user can disable, in the order in which their savings are reported.
enum class Rewrite { Fold, DeadCode, Alias, State, InPlace, Reorder, Split, Concat, Repartition };

struct RewriteInfo {
  Rewrite rewrite;
  std::string_view name;   ///< For the command line and recipes.
  std::string_view title;  ///< The display name.
  std::string_view description;
};

/// Indexed by `Rewrite`.
inline constexpr std::array<RewriteInfo, 9> kRewrites{{
    {Rewrite::Fold, "fold", "Fold constants", "Stores a weight pre-transposed, if the file does not grow."},
    {Rewrite::DeadCode, "dead-code", "Remove dead code", "Removes unused instructions and duplicate constants."},
    {Rewrite::Alias, "alias", "Alias copies", "Turns reshapes, clones and contiguous slices into views."},
    {Rewrite::State, "state", "Update state in place", "Removes cache-sized temporaries and their write-backs."},
    {Rewrite::InPlace, "in-place", "Compute in place", "Writes elementwise results, norms and softmax over an input."},
    {Rewrite::Reorder, "reorder", "Reorder", "Schedules independent instructions to minimize peak memory."},
    {Rewrite::Split, "split", "Split the peak", "Computes a sequence of large tensors in tiles."},
    {Rewrite::Concat, "concat", "Concatenate in place",
     "Writes the inputs of a concatenation directly into its output."},
    {Rewrite::Repartition, "repartition", "Repartition delegates",
     "Cuts, merges and tiles delegate calls to reduce their workspace and repacked weights."},
}};

/// The only ExecuTorch kernels, other than primitive operators, that a rewrite may add.
/// Only tiling adds them, in `Rewrite::Split` or `Rewrite::Repartition`. Disabling the former disables all tiling.
inline constexpr std::string_view kSliceKernel = "aten::slice_copy.Tensor_out";
inline constexpr std::string_view kConcatKernel = "aten::cat.out";

/// Throws if no rewrite is called `name`.
Rewrite parse_rewrite(std::string_view name);
/// Returns the names of all rewrites, as "fold, dead-code, ...".
std::string format_rewrite_names();

}  // namespace ptescope::plan
