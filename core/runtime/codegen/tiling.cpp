#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "core/runtime/codegen/cost.h"
#include "core/runtime/codegen/kernel.h"

namespace ptescope::runtime {
namespace {

// Costs are in the units of cost.h. The code size of a kernel is the cost of executing each of its terms once.
constexpr double kInvocationCost = 40;
constexpr double kShuffleCost = 1.5;
constexpr double kSubgroupReduceCost = 60;
/// Compilation cost per unit of code size, amortized over a few thousand runs of the kernel.
constexpr double kCompileCost = 300;
/// Large kernels spill registers. At this code size, the estimated run time doubles.
constexpr double kRegisterSpillCodeSize = 5000;
constexpr double kMaxCodeSize = 2500;
/// A kernel whose untiled cost is at most this is left untiled, since the search would cost more than it saves.
constexpr double kMinCostToTile = kDispatchCost / 16;
/// The limit on the result elements per tile. Each needs an accumulator, and more would not fit in a CPU's registers.
constexpr int kMaxTileElements = 16;

/// Estimates the cost of a tiling without applying it, from the set of variables that each term depends on.
class TilingModel {
 public:
  TilingModel(const Kernel& kernel, const CodegenTarget& target) : kernel_(kernel), target_(target) {
    std::vector<Expr> roots = kernel.axes;
    roots.insert(roots.end(), {kernel.offset, kernel.value, kernel.condition});
    std::unordered_map<std::uint64_t, std::set<std::int64_t>> dependencies;
    for (const Expr& term : collect_subexpressions(roots)) {
      std::set<std::int64_t>& variable_ids = dependencies[term->hash];
      for (const Expr& arg : term->args) variable_ids.insert_range(dependencies[arg->hash]);
      if (term->op == Op::Variable) {
        variable_ids.insert(term->immediate);
        variables_.resize(std::max<std::size_t>(variables_.size(), term->immediate + 1));
        variables_[term->immediate].expr = term;
      } else if (term->op == Op::Reduce) {
        variables_[term->args[0]->immediate].loop = term;
      }
      if (!term->args.empty()) terms_.push_back({term, {variable_ids.begin(), variable_ids.end()}});
      if (term->op == Op::Reduce) variable_ids.erase(term->args[0]->immediate);
    }
    const std::set<std::int64_t>& offset_variable_ids = dependencies[kernel.offset->hash];
    store_ = {Expr(Term{.op = Op::Read, .args = {kernel.offset}, .immediate = kResultOperand, .dtype = kernel.dtype}),
              {offset_variable_ids.begin(), offset_variable_ids.end()}};
  }

  /// Starts untiled, and repeatedly applies the change of one factor that lowers the estimated cost the most.
  Tiling find_best_tiling(SubgroupStrategy strategy, std::int64_t lane_axis_id = 0) {
    Tiling tiling{std::vector<int>(variables_.size(), 1), strategy, lane_axis_id};
    tiling.is_streaming =
        strategy == SubgroupStrategy::SharedFetch && std::ranges::any_of(terms_, [&](const TermDependencies& term) {
          return term.depends_on(lane_axis_id) && is_sequential_read(term);
        });
    tiling.cost = estimate_cost(tiling);
    for (bool has_improved = !kernel_.accumulates && tiling.cost > kMinCostToTile; has_improved;) {
      has_improved = false;
      const Tiling previous_tiling = tiling;
      for (std::size_t id = 0; id < variables_.size(); ++id) {
        for (const int factor : get_candidate_factors(id)) {
          Tiling candidate = previous_tiling;
          candidate.factors[id] = factor;
          candidate.cost = estimate_cost(candidate);
          if (candidate.cost < tiling.cost) tiling = candidate, has_improved = true;
        }
      }
    }
    return tiling;
  }

  bool can_share_fetches() const {
    return target_.is_cpu && target_.subgroup_size > 1 && !kernel_.accumulates &&
           std::ranges::any_of(variables_, [](const VariableInfo& variable) { return variable.loop.has_value(); });
  }

  bool can_split_reductions() const {
    const auto is_splittable = [&](const VariableInfo& variable) {
      return !is_outer_loop(variable) ||
             ((*variable.loop)->type == ComputeType::Float && (*variable.loop)->name != "*");
    };
    return target_.subgroup_size > 1 && !kernel_.accumulates && kernel_.checks.empty() &&
           std::ranges::all_of(variables_, is_splittable) &&
           std::ranges::any_of(variables_, [&](const VariableInfo& variable) { return is_outer_loop(variable); });
  }

 private:
  struct VariableInfo {
    Expr expr;
    std::optional<Expr> loop;  ///< The Reduce term whose counter this variable is, or nullopt for an axis.
  };
  struct TermDependencies {
    Expr expr;
    std::vector<std::int64_t> variable_ids;

    bool depends_on(std::int64_t id) const { return std::ranges::contains(variable_ids, id); }
  };

  /// Returns the variable with id `level` if it is a loop counter; otherwise null.
  const VariableInfo* find_loop(std::int64_t level) const {
    return level > 0 && variables_[level].loop ? &variables_[level] : nullptr;
  }
  bool is_outer_loop(const VariableInfo& variable) const {
    return variable.loop && !find_loop((*variable.loop)->loop_level);
  }

  std::vector<int> get_candidate_factors(std::size_t id) const {
    const std::int64_t extent = get_extent(variables_[id].expr);
    std::vector<int> factors;
    for (const int factor : {1, 2, 3, 4, 5, 6, 7, 8, 9, 16, 32}) {
      if (extent % factor == 0 || (!variables_[id].loop && factor < extent && factor <= 8)) factors.push_back(factor);
    }
    return factors;
  }

  /// Returns the number of fetches that the copies of `read` need when variable `id` is tiled by `factor`.
  int count_fetches(const Expr& read, std::int64_t id, int factor) {
    const auto [it, is_new] = fetch_counts_.try_emplace({read->hash, id, factor}, factor);
    const std::int64_t extent = get_extent(variables_[id].expr);
    if (!is_new || factor == 1 || extent % factor != 0) return it->second;
    const std::int64_t elements_per_texel = kMaxTexelBytes / get_element_bytes(read->dtype);
    std::set<std::uint64_t> texels;
    for (int copy_index = 0; copy_index < factor; ++copy_index) {
      Rewriter substitute;
      substitute.replace(variables_[id].expr, make_variable(extent / factor, id) * factor + copy_index);
      const Expr offset = substitute(read->args[0]);
      texels.insert(((offset % elements_per_texel).get_constant_value() ? offset / elements_per_texel : offset)->hash);
    }
    return it->second = texels.size();
  }

  /// Returns the number of copies of `term` in the tiled code. For a Read, returns the number of fetches.
  double count_copies(const TermDependencies& term, const Tiling& tiling) {
    double count = 1;
    for (const std::int64_t id : term.variable_ids) {
      count *= term.expr->op == Op::Read ? count_fetches(term.expr, id, tiling.factors[id]) : tiling.factors[id];
    }
    return count;
  }

  double get_trip_count(std::int64_t level, const Tiling& tiling) const {
    const VariableInfo* variable = find_loop(level);
    if (!variable) return 1;
    const double lane_count = tiling.subgroup_strategy == SubgroupStrategy::SplitReduction && is_outer_loop(*variable)
                                  ? target_.subgroup_size
                                  : 1;
    const std::int64_t tile_count = get_extent(variable->expr) / tiling.factors[level];
    return std::ceil(tile_count / lane_count) * get_trip_count((*variable->loop)->loop_level, tiling);
  }

  /// Returns true if `read` is in a loop that reads consecutive elements of an operand of at least 64 KiB.
  bool is_sequential_read(const TermDependencies& read) {
    return read.expr->op == Op::Read && find_loop(read.expr->loop_level) &&
           kernel_.operands[read.expr->immediate].size_bytes >= 65536 &&
           count_fetches(read.expr, read.expr->loop_level, 4) < 4;
  }

  /// Returns the cost multiplier of a read for which `is_sequential_read` holds; 1 for any other term. On a GPU it is 6
  /// if the read is uncoalesced (adjacent lanes do not read adjacent bytes). On a CPU it is 3 without a lane axis, and
  /// 2 if tiling makes each lane read several streams instead of one contiguous stream.
  double get_access_penalty(const TermDependencies& term, const Tiling& tiling) {
    if (!is_sequential_read(term)) return 1;
    if (!target_.is_cpu) {
      const auto innermost_axis = std::ranges::find_if(kernel_.axes.rbegin(), kernel_.axes.rend(),
                                                       [](const Expr& axis) { return !axis.get_constant_value(); });
      return tiling.subgroup_strategy == SubgroupStrategy::None && innermost_axis != kernel_.axes.rend() &&
                     term.depends_on((*innermost_axis)->immediate)
                 ? 6
                 : 1;
    }
    if (!tiling.lane_axis_id) return 3;
    const auto is_tiled = [&](std::int64_t id) {
      return !variables_[id].loop && count_fetches(term.expr, id, tiling.factors[id]) > 1;
    };
    return term.depends_on(tiling.lane_axis_id) && std::ranges::any_of(term.variable_ids, is_tiled) ? 2 : 1;
  }

  /// Returns the cost of executing every tiled copy of `term` once.
  double estimate_code_size(const TermDependencies& term, const Tiling& tiling) {
    const double count = count_copies(term, tiling);
    if (term.expr->op == Op::Sum) return 0.25 * count;
    if (term.expr->op != Op::Read || !tiling.lane_axis_id || term.depends_on(tiling.lane_axis_id) || count < 2)
      return get_operation_cost(*term.expr) * count;
    double element_count = 1;
    for (const std::int64_t id : term.variable_ids) element_count *= tiling.factors[id];
    return std::ceil(count / target_.subgroup_size) * kFetchCost + element_count * kShuffleCost;
  }

  /// Returns the total cost of the kernel under `tiling`, including compilation; infinity if `tiling` is ruled out.
  double estimate_cost(const Tiling& tiling) {
    double invocation_count = tiling.subgroup_strategy == SubgroupStrategy::None ? 1 : target_.subgroup_size;
    double iteration_count = 0;
    double tile_size = 1;
    double invocation_cost = kInvocationCost + kStoreCost * count_copies(store_, tiling);
    for (std::size_t id = 0; id < variables_.size(); ++id) {
      const std::int64_t extent = get_extent(variables_[id].expr);
      if (!variables_[id].loop) {
        const std::int64_t tile_count =
            (extent - 1) / (tiling.factors[id] * (id == tiling.lane_axis_id ? target_.subgroup_size : 1)) + 1;
        invocation_count *= tile_count;
        tile_size *= tiling.factors[id];
      } else if (extent > tiling.factors[id]) {
        iteration_count += get_trip_count(id, tiling);
      } else if (tiling.subgroup_strategy == SubgroupStrategy::SplitReduction && is_outer_loop(variables_[id])) {
        return INFINITY;
      }
    }
    double code_size = 0;
    for (const TermDependencies& term : terms_) {
      const bool is_loop = term.expr->op == Op::Reduce;
      const std::int64_t level = is_loop ? term.expr->args[0]->immediate : term.expr->loop_level;
      double term_cost = estimate_code_size(term, tiling);
      code_size += term_cost;
      term_cost *= get_access_penalty(term, tiling);
      invocation_cost += term_cost * get_trip_count(level, tiling);
      if (is_loop && tiling.subgroup_strategy == SubgroupStrategy::SplitReduction && is_outer_loop(variables_[level]))
        invocation_cost += kSubgroupReduceCost * term_cost / tiling.factors[level];
    }
    if (tile_size > 1 || std::ranges::count(tiling.factors, 1) < std::ssize(tiling.factors)) {
      if (tile_size > kMaxTileElements || code_size > kMaxCodeSize) return INFINITY;
    }
    // The factor 1e6 rules out a tiling that exceeds the driver's loop limit, unless every tiling does.
    invocation_cost += kLoopCost * iteration_count * (iteration_count > target_.max_loop_iterations ? 1e6 : 1);
    // A kernel with fewer than `min_invocation_count` invocations leaves part of the device idle, so it is no faster.
    const double min_invocation_count = target_.is_cpu ? 8 : 16384;
    // A GPU driver is assumed to compile 16 times more slowly, relative to the run time, than a CPU driver.
    return std::max(invocation_count, min_invocation_count) * invocation_cost *
               (1 + code_size / kRegisterSpillCodeSize) +
           code_size * kCompileCost * (target_.is_cpu ? 1 : 16);
  }

  const Kernel& kernel_;
  const CodegenTarget& target_;
  std::vector<VariableInfo> variables_;  ///< Indexed by variable id.
  std::vector<TermDependencies> terms_;
  TermDependencies store_;  ///< The kernel's store, modeled as a Read of the result buffer.
  std::map<std::tuple<std::uint64_t, std::int64_t, int>, int> fetch_counts_;  ///< Memoizes `count_fetches`.
};

}  // namespace

Tiling choose_tiling(const Kernel& kernel, const CodegenTarget& target) {
  TilingModel model(kernel, target);
  std::vector<Tiling> candidates{model.find_best_tiling(SubgroupStrategy::None)};
  if (model.can_split_reductions()) candidates.push_back(model.find_best_tiling(SubgroupStrategy::SplitReduction));
  for (const Expr& axis : kernel.axes) {
    if (model.can_share_fetches() && 2 * get_extent(axis) > target.subgroup_size)
      candidates.push_back(model.find_best_tiling(SubgroupStrategy::SharedFetch, axis->immediate));
  }
  return std::ranges::min(candidates, {}, &Tiling::cost);
}

}  // namespace ptescope::runtime
