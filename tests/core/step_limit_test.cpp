#include "core/support/step_limit.h"

#include <gtest/gtest.h>

namespace ptescope {
namespace {

TEST(StepLimit, AllowsExactlyTheLimitAndStaysExceeded) {
  StepLimit limit(5);
  EXPECT_TRUE(limit.try_consume(4));
  EXPECT_TRUE(limit.try_consume());
  EXPECT_FALSE(limit.try_consume());
  EXPECT_FALSE(limit.try_consume(0));
  EXPECT_EQ(limit.get_max_steps(), 5);
}

}  // namespace
}  // namespace ptescope
