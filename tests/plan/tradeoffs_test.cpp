#include "core/plan/tradeoffs.h"

#include <random>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "core/plan/recipe.h"
#include "core/support/files.h"
#include "tests/support/testing.h"

namespace ptescope::plan {
namespace {

/// A planner with a fixed list of plans, which returns the smallest one within the limit. Its default limit is 10%.
struct FakePlanner {
  std::vector<Tradeoff> plans;  ///< Fastest first. The first adds no time.
  int call_count = 0;

  Tradeoff operator()(std::optional<double> max_slowdown) {
    ++call_count;
    Tradeoff best = plans.front();
    for (const Tradeoff& plan : plans) {
      if (plan.estimated_slowdown <= max_slowdown.value_or(0.1)) best = plan;
    }
    best.max_slowdown = max_slowdown;
    return best;
  }
};

const std::vector<Tradeoff> kFakePlans{{{}, 0, 1000}, {{}, 0.02, 700}, {{}, 0.08, 500}, {{}, 0.3, 400}, {{}, 2, 300}};

TEST(Tradeoffs, BudgetChoosesTheFastestPlanThatFits) {
  for (const auto& [budget, expected_bytes] :
       {std::pair(5000, 1000), {1000, 1000}, {999, 700}, {699, 500}, {450, 400}, {399, 300}}) {
    EXPECT_EQ(find_fastest_within_ram(FakePlanner{kFakePlans}, budget).ram_bytes, expected_bytes) << budget;
  }
}

TEST(Tradeoffs, UnreachableBudgetGivesTheSmallestPlan) {
  EXPECT_EQ(find_fastest_within_ram(FakePlanner{kFakePlans}, 1).ram_bytes, 300);
}

TEST(Tradeoffs, ParetoFrontListsEachPlanOnce) {
  std::vector<std::uint64_t> ram_sizes;
  for (const Tradeoff& tradeoff : list_pareto_tradeoffs(FakePlanner{kFakePlans}))
    ram_sizes.push_back(tradeoff.ram_bytes);
  EXPECT_THAT(ram_sizes, testing::ElementsAre(1000, 700, 500, 400, 300));
}

TEST(Tradeoffs, ChosenLimitReproducesAPlanThatFitsIfAnyDoes) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    FakePlanner planner{{{{}, 0, 1000}}};
    while (random() % 8 != 0 && planner.plans.back().ram_bytes > 100 && planner.plans.back().estimated_slowdown < 1) {
      const Tradeoff last = planner.plans.back();
      planner.plans.push_back(
          {{}, 2 * last.estimated_slowdown + random() % 50 / 1000.0, last.ram_bytes - random() % 100});
    }
    const std::uint64_t budget = random() % 1100;
    const Tradeoff chosen = find_fastest_within_ram(std::ref(planner), budget);
    EXPECT_LE(planner.call_count, 8);
    EXPECT_LE(chosen.ram_bytes, std::max(budget, planner.plans.back().ram_bytes));
    EXPECT_EQ(planner(chosen.max_slowdown).ram_bytes, chosen.ram_bytes);
  }
}

TEST(Tradeoffs, RecipeStoresBothLimits) {
  const TemporaryDirectory directory;
  write_file(directory / "recipe.json", serialize_recipe({.settings = {.max_slowdown = 0.25}, .max_ram_bytes = 4096}));
  EXPECT_EQ(read_recipe(directory / "recipe.json").settings.max_slowdown, 0.25);
  EXPECT_EQ(read_recipe(directory / "recipe.json").max_ram_bytes, 4096);
  write_file(directory / "recipe.json", R"({"version": 1, "max_ram": "2MiB"})");
  EXPECT_EQ(read_recipe(directory / "recipe.json").max_ram_bytes, 2 << 20);
}

}  // namespace
}  // namespace ptescope::plan
