#include "core/plan/replan.h"
#include "core/runtime/differential_test.h"
#include "tests/support/method_builder.h"
#include "tests/support/random_program.h"
#include "tests/support/testing.h"

namespace ptescope::plan {
namespace {

TEST(DifferentialTest, ReplannedRandomProgramsHaveEqualOutputsOnTheVulkanRuntime) {
  for (std::uint32_t seed = 200; seed < 206; ++seed) {
    const auto original = analyze_program(generate_random_test_case(seed).program);
    const std::vector<runtime::DifferentialTestResult> results =
        runtime::compare_outputs(original, replan(*original).program);
    ASSERT_FALSE(results.empty());
    EXPECT_EQ(results[0].skip_reason, std::nullopt) << seed;
  }
}

TEST(DifferentialTest, DetectsAPlanThatReadsUninitializedMemory) {
  MethodBuilder builder;
  const ValueId sine = builder.add_same_shape_call("aten::sin.out", {builder.add_input({8})});
  const ValueId view = builder.add_view(sine, {2, 4});
  const auto original = analyze_program(builder.build_program({builder.add_same_shape_call("aten::cos.out", {view})}));
  Program corrupted = *original->program;
  // Moves `view` to 32 new bytes at the end of the arena, which no instruction writes.
  std::get<Tensor>(corrupted.methods[0].values[view]).placement->offset = corrupted.methods[0].arenas[0].bytes;
  corrupted.methods[0].arenas[0].bytes += 32;
  EXPECT_THAT(get_error_message([&] { runtime::compare_outputs(original, corrupted); }),
              testing::HasSubstr("output 0 of forward differs from the original"));
}

}  // namespace
}  // namespace ptescope::plan
