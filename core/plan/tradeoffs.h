#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

/// Chooses between plans that trade run time for RAM, by varying `ReplanSettings::max_slowdown`.
namespace ptescope::plan {

/// The RAM and the run time of the plan that one value of `ReplanSettings::max_slowdown` gives.
struct Tradeoff {
  std::optional<double> max_slowdown;  ///< Nullopt for the default plan.
  double estimated_slowdown = 0;       ///< The added run time of the most affected method, as a fraction.
  std::uint64_t ram_bytes = 0;
};

/// Replans with the given `ReplanSettings::max_slowdown`.
using TradeoffEvaluator = std::function<Tradeoff(std::optional<double> max_slowdown)>;

/// The largest `max_slowdown` that the searches try: four times the original run time in all.
inline constexpr double kLargestSlowdown = 3;

/// Returns the fastest evaluated plan that needs at most `max_ram_bytes`, or the smallest one if none fits. Calls
/// `evaluate` at most eight times.
Tradeoff find_fastest_within_ram(const TradeoffEvaluator& evaluate, std::uint64_t max_ram_bytes);

/// Evaluates the default plan and a series of slowdown limits. Returns the Pareto front, fastest plan first: each plan
/// needs less RAM than all before it.
std::vector<Tradeoff> list_pareto_tradeoffs(const TradeoffEvaluator& evaluate);

}  // namespace ptescope::plan
