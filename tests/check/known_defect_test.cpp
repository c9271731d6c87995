#include <fstream>
#include <random>
#include <set>

#include <gmock/gmock.h>

#include "core/check/check.h"
#include "core/check/defects/database.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::check::defects {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

/// Loads the program that tests/defects/reproduce.py exported for a defect.
std::shared_ptr<const analysis::Analysis> load_reproduction(const std::string& defect_id) {
  return load_and_analyze("../defects/programs/" + defect_id + ".pte");
}

std::vector<Finding> find_known_defects(const analysis::Analysis& analysis, const Target& target,
                                        std::string_view subject) {
  std::vector<Finding> findings;
  std::ranges::find(get_all_rules(), "known-defect", &Rule::name)->run(analysis, target, findings);
  std::erase_if(findings, [&](const Finding& finding) { return finding.subject != subject; });
  return findings;
}

/// Returns the severity of the defect in its own program, or nullopt if it is not reported for `target`.
std::optional<Severity> find_severity(const std::string& defect_id, const Target& target = {}) {
  const std::vector<Finding> findings = find_known_defects(*load_reproduction(defect_id), target, defect_id);
  return findings.empty() ? std::nullopt : std::optional(findings.front().severity);
}

TEST(KnownDefects, EachMatchesExactlyItsAffectedMethodsInExactlyItsReleases) {
  const Database& database = get_database();
  std::set<std::string> ids;
  for (const Defect& defect : database.defects) {
    SCOPED_TRACE(defect.id);
    EXPECT_TRUE(ids.insert(defect.id).second);
    EXPECT_TRUE(defect.affects(defect.introduced));
    const auto analysis = load_reproduction(defect.id);
    std::set<std::string> affected_methods;
    for (const Method& method : analysis->program->methods) {
      if (method.name.starts_with("affected") || method.name.starts_with("cause")) affected_methods.insert(method.name);
    }
    EXPECT_TRUE(affected_methods.contains("affected_0"));
    EXPECT_NE(analysis->program->find_method("near_miss_0"), nullptr);
    for (ReleaseIndex release = 0; release < std::ssize(database.releases); ++release) {
      std::set<std::string> reported_methods;
      for (const Finding& finding :
           find_known_defects(*analysis, {.runtime_version = database.releases[release]}, defect.id))
        reported_methods.insert(finding.method);
      const bool is_reported = defect.component == Component::Exporter || defect.affects(release);
      EXPECT_EQ(reported_methods, is_reported ? affected_methods : std::set<std::string>())
          << database.releases[release];
    }
  }
}

TEST(KnownDefects, FindingNamesTheReleasesTheReferenceAndTheWorkaround) {
  const std::string id = "le-swaps-broadcast-operands";
  const std::vector<Finding> findings = find_known_defects(*load_reproduction(id), {}, id);
  ASSERT_FALSE(findings.empty());
  EXPECT_EQ(findings[0].certainty, Certainty::TargetDependent);
  EXPECT_EQ(findings[0].effect, RuntimeEffect::WrongValues);
  EXPECT_EQ(findings[0].locations.at(0).instruction_index, 0);
  EXPECT_THAT(findings[0].message, HasSubstr("optimized kernels of ExecuTorch 1.0.0 to 1.6.0"));
  EXPECT_THAT(findings[0].message, HasSubstr("pytorch/executorch/pull/24486"));
  EXPECT_EQ(findings[0].fix, "Write a <= b as b >= a. Or run on ExecuTorch 1.7.0 or later.");
}

TEST(KnownDefects, SeverityDependsOnTheOccurrenceAndTheTarget) {
  // Always wrong, up to 1.6.0.
  EXPECT_EQ(find_severity("le-swaps-broadcast-operands"), Severity::Warning);
  EXPECT_EQ(find_severity("le-swaps-broadcast-operands", {.runtime_version = "1.6"}), Severity::Error);
  EXPECT_EQ(find_severity("le-swaps-broadcast-operands", {.kernels = {{"portable"}}}), std::nullopt);
  EXPECT_EQ(find_severity("le-swaps-broadcast-operands", {.kernels = {{"aten::le.Tensor_out"}}}), Severity::Warning);
  // Wrong for some inputs, and not fixed.
  EXPECT_EQ(find_severity("integer-pow-in-double", {.runtime_version = "2.0"}), Severity::Warning);
  // Fixed before the oldest current release.
  EXPECT_EQ(find_severity("broadcast-rank-mismatch"), Severity::Note);
  // Rare, and either fixed or not.
  EXPECT_EQ(find_severity("group-norm-variance"), Severity::Note);
  EXPECT_EQ(find_severity("quantize-non-finite"), std::nullopt);
  EXPECT_EQ(find_severity("quantize-non-finite", {.runtime_version = "1.2.0"}), Severity::Note);
}

TEST(KnownDefects, NewerKernelExcludesTheReleasesThatLackIt) {
  MethodBuilder builder;
  const ValueId row = builder.add_input({3}, DType::Bool), matrix = builder.add_input({2, 3}, DType::Bool);
  const ValueId result =
      builder.add_call("aten::le.Tensor_out", {row, matrix, builder.add_tensor({2, 3}, DType::Bool)});
  const std::string id = "le-swaps-broadcast-operands";
  EXPECT_EQ(find_known_defects(*analyze_program(builder.build_program({result})), {}, id).size(), 1);

  builder.add_call("executorch_prim::floor.Scalar", {builder.add_value(1.5), builder.add_int(0)});
  const auto analysis = analyze_program(builder.build_program({result}));
  EXPECT_THAT(find_known_defects(*analysis, {}, id), IsEmpty());
  EXPECT_THAT(find_known_defects(*analysis, {.runtime_version = "1.7.0"}, "newer-kernels"), IsEmpty());
  EXPECT_THAT(find_known_defects(*analysis, {.runtime_version = "1.6.0"}, "newer-kernels"),
              ElementsAre(testing::Field(&Finding::fix, "Run on ExecuTorch 1.7.0 or later.")));
}

TEST(KnownDefects, KernelDefectAppliesInsideANestedProgramButNotABackendGraph) {
  const std::string id = "le-swaps-broadcast-operands";
  for (const bool is_backend_graph : {false, true}) {
    Method graph = *load_reproduction(id)->program->find_method("affected_0");
    graph.graph_traits.is_backend_graph = is_backend_graph;
    MethodBuilder builder;
    const ValueId row = builder.add_input({3}, DType::Bool), matrix = builder.add_input({2, 3}, DType::Bool);
    const ValueId copy = builder.add_same_shape_call("aten::alias_copy.out", {matrix});
    const ValueId result = builder.add_tensor({2, 3}, DType::Bool);
    const DelegateId delegate =
        builder.method.delegates.add({.backend = "Nested", .graph = std::make_shared<const Method>(graph)});
    builder.method.instructions.push_back({DelegateCall{delegate, {row, copy, result}}});
    const std::vector<Finding> findings = find_known_defects(*analyze_program(builder.build_program({result})), {}, id);
    ASSERT_EQ(findings.size(), is_backend_graph ? 0 : 1);
    for (const Finding& finding : findings) EXPECT_EQ(finding.locations.at(0).instruction_index, 1);
  }
}

TEST(KnownDefects, ReportsPayloadOperatorsThatTheReleaseLacks) {
  const auto analysis = load_and_analyze("bundles/xnnpack-depth-to-space.bpte");
  EXPECT_THAT(find_known_defects(*analysis, {.runtime_version = "1.7.0"}, "newer-kernels"), IsEmpty());
  EXPECT_THAT(find_known_defects(*analysis, {.runtime_version = "1.6.0"}, "newer-kernels"),
              ElementsAre(testing::Field(&Finding::message, HasSubstr("xnnpack::depth_to_space"))));
}

TEST(KnownDefects, VersionSelectsTheLatestReleaseThatIsNotLater) {
  const auto get_release = [](std::string_view version) {
    return get_database().releases[get_database().find_release(version)];
  };
  EXPECT_EQ(get_release("1.4"), "1.4.0");
  EXPECT_EQ(get_release("1.4.7+cpu"), "1.4.1");
  EXPECT_EQ(get_release("0.7"), "1.0.0");
  EXPECT_EQ(get_release("1.100"), get_database().releases.back());
  EXPECT_THAT(get_error_message([&] { get_release("latest"); }), HasSubstr("expected an ExecuTorch version"));
}

TEST(KnownDefects, CommandLineVersionOverridesTheProfile) {
  const TemporaryDirectory directory;
  const std::string profile = directory / "target.json";
  std::ofstream(profile) << R"({"runtime_version": "1.6.0"})";
  const std::string program = get_fixture_path("../defects/programs/le-swaps-broadcast-operands.pte");
  EXPECT_EQ(run_ptescope({"check", program, "--target", profile}).exit_status, 1);
  EXPECT_EQ(run_ptescope({"check", program, "--target", profile, "--runtime-version", "1.7.0"}).exit_status, 0);
  EXPECT_EQ(run_ptescope({"check", program, "--runtime-version", "new"}).exit_status, 2);
}

TEST(KnownDefects, InfoShowsTheExternalKeysOfEachMethod) {
  const std::string program = get_fixture_path("../defects/programs/external-constant-collision.pte");
  EXPECT_THAT(run_ptescope({"info", program}).stdout_text, testing::ContainsRegex("external +_prop_tensor_constant0"));
  EXPECT_THAT(run_ptescope({"info", program, "--json"}).stdout_text, HasSubstr("\"_prop_tensor_constant0\""));
}

/// Evaluates conditions on `add(self = float32[2, 3] input, other = int64 constant {-1, 4}, alpha = 2)`.
class DefectConditionTest : public testing::Test {
 protected:
  DefectConditionTest() {
    MethodBuilder builder;
    const ValueId input = builder.add_input({2, 3});
    const ValueId constant = builder.add_constant<std::int64_t>({2, 1}, {-1, 4}, DType::Int64);
    analysis_ = analyze_program(
        builder.build_program({builder.add_same_shape_call("aten::add.out", {input, constant, builder.add_int(2)})}));
  }

  bool is_true(const std::string& text) const {
    const std::map<std::string_view, int> external_name_counts;
    MatchContext context(analysis_->methods[0], external_name_counts);
    return Condition(text, context.method.operators[OperatorId{0}].spec).is_true({context});
  }

  std::shared_ptr<const analysis::Analysis> analysis_;
};

TEST_F(DefectConditionTest, EvaluatesPropertiesAndOperators) {
  for (const std::string text : {
           "alpha == 2 and self.is_input and out.is_output and not self.is_constant",
           "self.sizes == [2, 3] and self.sizes[-1] == 3 and self.sizes != other.sizes",
           "other.min == -1 and other.max == 4 and other.is_whole",
           "1 + 2 * 3 - 4 == 3 and (1 + 2) * 3 % 5 == 4 and 8 / 4 / 2 == 1",
           "self.dtype in ['float16', 'float32'] and 'add' in operator",
           "any([self, other], it.is_integer) and not any(self.sizes, it > 3)",
           "alpha == 2 or alpha == 3 and alpha == 4",
       }) {
    EXPECT_TRUE(is_true(text)) << text;
    EXPECT_FALSE(is_true("not (" + text + ")")) << text;
  }
}

TEST_F(DefectConditionTest, UnknownIsNeitherTrueNorFalse) {
  for (const std::string text :
       {"self.min < 0", "self.sizes[2] == 1", "self.producer.operator == ''", "self.dtype == 1"}) {
    EXPECT_FALSE(is_true(text)) << text;
    EXPECT_FALSE(is_true("not " + text)) << text;
    EXPECT_TRUE(is_true(text + " or alpha == 2")) << text;
    EXPECT_TRUE(is_true("not (" + text + " and alpha == 3)")) << text;
  }
}

TEST_F(DefectConditionTest, RejectsMalformedText) {
  EXPECT_THAT(get_error_message([&] { is_true("weight.rank == 1"); }),
              HasSubstr("a parameter of aten::add.out at column 1"));
  for (const char* text : {"", "alpha ==", "(alpha", "alpha 2", "self.", "'open", "[1, 2", "any(self.sizes)"})
    EXPECT_THAT(get_error_message([&] { is_true(text); }), testing::StartsWith("expected ")) << text;
}

TEST(KnownDefects, RandomBroadcastMatchesIfOneAxisIsBroadcastFromTheHigherRank) {
  std::mt19937 generator(1);
  int match_count = 0;
  for (int trial = 0; trial < 100; ++trial) {
    const Shape result_sizes{1, 2 + std::int64_t(generator() % 2), 4};
    Shape small_sizes = result_sizes;
    for (std::int64_t& size : small_sizes) size = generator() % 2 == 0 ? 1 : size;
    const Shape large_sizes(result_sizes.begin() + std::int64_t(generator() % 2), result_sizes.end());
    const auto count_matches = [&](const Shape& left_sizes, const Shape& right_sizes) {
      MethodBuilder builder;
      const ValueId left = builder.add_input(left_sizes), right = builder.add_input(right_sizes);
      const ValueId result = builder.add_call("aten::mul.out", {left, right, builder.add_tensor(result_sizes)});
      return find_known_defects(*analyze_program(builder.build_program({result})), {}, "broadcast-rank-mismatch")
          .size();
    };
    const bool broadcasts_one_axis = (small_sizes[1] == 1) != (small_sizes[2] == 1);
    const std::size_t expected_count = large_sizes.size() == 2 && broadcasts_one_axis ? 1 : 0;
    ASSERT_EQ(count_matches(small_sizes, large_sizes), expected_count);
    ASSERT_EQ(count_matches(large_sizes, small_sizes), expected_count);
    match_count += static_cast<int>(expected_count);
  }
  EXPECT_GT(match_count, 10);
}

}  // namespace
}  // namespace ptescope::check::defects
