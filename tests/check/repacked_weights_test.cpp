#include "core/check/check.h"
#include "tests/support/testing.h"

namespace ptescope::check {
namespace {

std::vector<Finding> find_repacked_weights(const std::string& fixture_name) {
  std::vector<Finding> findings = run_checks(*load_and_analyze(fixture_name + "/model.pte"));
  std::erase_if(findings, [](const Finding& finding) { return finding.rule != "repacked-weights"; });
  return findings;
}

TEST(RepackedWeights, NamesAWeightThatOneMethodPacksRepeatedly) {
  for (const char* fixture_name : {"repacked-weights", "repacked-weights-in-one-payload"}) {
    const std::vector<Finding> findings = find_repacked_weights(fixture_name);
    ASSERT_EQ(findings.size(), 1) << fixture_name;
    EXPECT_EQ(findings[0].severity, Severity::Warning);
    EXPECT_THAT(findings[0].message,
                testing::AllOf(testing::HasSubstr("float32[128, 128]"), testing::HasSubstr("20 copies")));
    EXPECT_EQ(findings[0].locations.size(), 1);
  }
}

TEST(RepackedWeights, CopiesInDifferentMethodsAreANote) {
  EXPECT_THAT(find_repacked_weights("repacked-weights-across-methods"),
              testing::ElementsAre(testing::Field(&Finding::severity, Severity::Note)));
}

TEST(RepackedWeights, WeightsWithOneUseAreNotReported) {
  EXPECT_THAT(find_repacked_weights("memory-segmenter"), testing::IsEmpty());
}

}  // namespace
}  // namespace ptescope::check
