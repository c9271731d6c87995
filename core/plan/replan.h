#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <stop_token>
#include <string>
#include <vector>

#include "core/analysis/analysis.h"
#include "core/plan/pack/packer.h"
#include "core/plan/rewrite.h"
#include "core/plan/transform_witness.h"

namespace ptescope::plan {

struct ReplanSettings {
  std::set<Rewrite> disabled_rewrites = {};
  /// Reassigns offsets only; no instruction or value is rewritten, regardless of `disabled_rewrites`.
  bool offsets_only = false;
  /// Kernels that the target's ExecuTorch build lacks, such as "aten::cat.out". `Rewrite::Split` does not add them.
  std::set<std::string> forbidden_kernels = {};
  /// The packer's step budget per arena. With 0 it makes one greedy pass.
  std::int64_t effort = PackOptions{}.effort;
  std::stop_token stop_token = {};
  /// The analysis of the program before `reduce_shape_bounds` was applied. Its offsets determine which state must not
  /// be overwritten if an application passes the same arenas to all methods. If null, the offsets of the program that
  /// is being replanned determine it.
  const analysis::Analysis* analysis_before_bound_reduction = nullptr;
  /// The estimated run time that tiling may add to a method, as a fraction of its original time. If unset, each kind of
  /// tiling uses its own default.
  std::optional<double> max_slowdown = std::nullopt;

  bool is_enabled(Rewrite rewrite) const { return !offsets_only && !disabled_rewrites.contains(rewrite); }
};

struct MethodReplan {
  std::string name;
  /// Working memory in bytes: the size of all arenas minus the state in them.
  std::uint64_t working_before = 0;
  std::uint64_t working_after = 0;
  /// Per rewrite, the reduction of peak live bytes. The sum of this array and of the other `*_saved_bytes` is
  /// `working_before - working_after`.
  std::array<std::int64_t, kRewrites.size()> saved_bytes{};
  std::int64_t packing_saved_bytes = 0;  ///< Saved by assigning new offsets; negative if that increased the size.
  std::int64_t bounds_saved_bytes = 0;   ///< Saved by reducing input bounds, before any rewrite.
  std::array<int, kRewrites.size()> applied_counts{};  ///< How many times each rewrite was used.
  std::vector<PackingStatus> packing_statuses;         ///< Per arena.
  std::vector<InstructionOrigin> origins;              ///< Per new instruction, its original instruction.
  std::vector<std::string> notes;                      ///< User-facing sentences.
  /// The estimated run time that tiling added, as a fraction of the original time.
  double estimated_slowdown = 0;
  /// The FLOPs that tiles compute more than once, as a fraction of the method's FLOPs. Set by `apply_recipe`.
  double added_arithmetic = 0;
  std::int64_t quantized_io_saved_bytes = 0;  ///< Saved by `quantize_io`, before everything else.
};

struct Replan {
  Program program;
  std::vector<MethodReplan> methods;  ///< In the program's order.
  /// Kernels that the original did not need, excluding ExecuTorch's built-in primitive operators.
  std::set<std::string> added_kernels;
};

/// Returns the size of a method's arenas minus the state in them. An arena without working memory counts as 0.
std::uint64_t get_working_bytes(const analysis::MethodAnalysis& analysis);

/// Returns the sum over the method's arenas of their peak live bytes, without state.
std::int64_t get_peak_working_bytes(const analysis::MethodAnalysis& analysis);

/// Rewrites, packs and verifies. Throws TransformRejected if aliasing is ambiguous or the result cannot be verified.
/// `Rewrite::Repartition` is kept only if it reduces the program's RAM. If it fails, a note gives the reason, and all
/// methods are replanned without it.
Replan replan(const analysis::Analysis& analysis, const ReplanSettings& settings = {});

/// Returns the analysis of the program with new offsets, at which no tensors that are live at the same time overlap in
/// memory. Returns null if the program has no such overlap (hazard). Value IDs and instruction indices are preserved.
std::shared_ptr<const analysis::Analysis> repair_hazards(const analysis::Analysis& analysis);

/// Returns a copy of the method in which storages have disjoint byte ranges, unless they are in one alias set (see
/// `analysis::Storage::alias_set`), so that no instruction order causes a hazard. Value IDs and instruction indices are
/// preserved. Call it before a transformation that moves or removes instructions; that transformation must append each
/// new tensor to the end of its arena.
Method disable_buffer_reuse(const analysis::MethodAnalysis& analysis);

/// Packs a `program` that was transformed after `disable_buffer_reuse`, and verifies the offsets. Preserves the
/// alignment of `original` and the isolation and sharing of its state, and pads each method's arenas for delegates that
/// read past the end of a tensor.
Program assign_offsets(Program program, const analysis::Analysis& original);

}  // namespace ptescope::plan

// The public API, in the top-level namespace.
namespace ptescope {
using plan::MethodReplan;
using plan::Replan;
using plan::replan;
using plan::ReplanSettings;
}  // namespace ptescope
