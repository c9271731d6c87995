#include <rapidcheck/gtest.h>

#include "core/runtime/ir/lazy_tensor.h"
#include "tests/support/testing.h"

namespace ptescope::runtime {
namespace {

RC_GTEST_PROP(IndexArithmetic, SimplificationPreservesValueAndBounds, ()) {
  const auto draw_int = [](int min_value, int max_value) {
    return *rc::gen::resize(100, rc::gen::inRange(min_value, max_value + 1));
  };
  Rewriter substitution;
  std::vector<std::pair<Expr, std::int64_t>> pool;  // Each expression with its expected value under `substitution`.
  for (int iteration = 0; iteration < 3; ++iteration) {
    const int extent = draw_int(2, 24);
    pool.emplace_back(make_variable(extent), draw_int(0, extent - 1));
    substitution.replace(pool.back().first, pool.back().second);
  }
  for (int iteration = 0; iteration < 7; ++iteration) {
    const auto [a, a_value] = pool.back();
    const auto [b, b_value] = pool[draw_int(0, pool.size() - 1)];
    const int constant = draw_int(1, 8);
    const std::array<std::pair<Expr, std::int64_t>, 5> candidates{{{a * constant + b, a_value * constant + b_value},
                                                                   {a / constant, a_value / constant},
                                                                   {a % constant, a_value % constant},
                                                                   {b + constant, b_value + constant},
                                                                   {minimum(a, b), std::min(a_value, b_value)}}};
    const auto& [expr, value] = pool.emplace_back(candidates[draw_int(0, 4)]);
    RC_ASSERT(substitution(expr).get_constant_value().value() == value);
    RC_ASSERT(expr->min_value <= value && value <= expr->max_value);
  }
}

TEST(IndexArithmetic, FlattenInvertsUnflatten) {
  const Shape sizes{3, 1, 5, 4};
  const Expr offset = make_variable(60);
  EXPECT_EQ(flatten_index(unflatten_offset(offset, sizes), sizes)->hash, offset->hash);
}

}  // namespace
}  // namespace ptescope::runtime
