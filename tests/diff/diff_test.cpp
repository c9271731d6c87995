#include "core/diff/diff.h"

#include <numeric>

#include <rapidcheck.h>

#include "core/analysis/weights.h"
#include "core/format/load.h"
#include "core/partition/partition.h"
#include "core/report/command_json.h"
#include "core/support/files.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::diff {
namespace {

using testing::Contains;
using testing::HasSubstr;

std::vector<std::string> get_messages(const Diff& diff, check::Severity severity) {
  std::vector<std::string> messages;
  for (const DiffChange& change : diff.changes) {
    if (change.severity == severity) messages.push_back(change.message);
  }
  return messages;
}

Diff compare_fixtures(const std::string& old_fixture_name, const std::string& new_fixture_name) {
  return compare_programs(*load_and_analyze(old_fixture_name + "/model.pte"),
                          *load_and_analyze(new_fixture_name + "/model.pte"));
}

TEST(Diff, IdenticalFilesHaveNoChanges) {
  for (const char* name : {"sharded-bs1", "vulkan-cache", "map-with-cond"}) {
    const Diff diff = compare_fixtures(name, name);
    EXPECT_TRUE(diff.changes.empty()) << name;
    for (const DiffMetric& metric : diff.metrics) EXPECT_EQ(metric.format_change(), "same");
  }
}

TEST(Diff, LostDelegationIsAnErrorUnlessAllowed) {
  const auto portable = load_and_analyze("portable-classifier/model.pte");
  const auto delegate_without = [&](const std::vector<std::string>& denied_operators) {
    partition::PartitionSettings settings{partition::find_profile("xnnpack")};
    for (const std::string& name : denied_operators) settings.profile.deny_operator(name);
    return analyze_program(
        partition::apply_partitions(*portable, settings, partition::partition_program(*portable, settings)));
  };
  const auto full = delegate_without({}), partial = delegate_without({"aten::convolution"});
  EXPECT_THAT(get_messages(compare_programs(*full, *portable), check::Severity::Error),
              Contains(HasSubstr("now runs entirely on CPU kernels")));
  EXPECT_THAT(get_messages(compare_programs(*full, *partial), check::Severity::Error),
              Contains(testing::AllOf(HasSubstr("Delegation is lost"), HasSubstr("convolution"))));
  EXPECT_THAT(get_messages(compare_programs(*full, *partial, {.allows_lost_delegation = true}), check::Severity::Error),
              testing::IsEmpty());
  const Diff gain = compare_programs(*portable, *full);
  for (const DiffChange::Kind kind : {DiffChange::Kind::Delegation, DiffChange::Kind::Precision})
    EXPECT_FALSE(std::ranges::contains(gain.changes, kind, &DiffChange::kind));
}

TEST(Diff, StatesAChangeOfPrecision) {
  EXPECT_THAT(get_messages(compare_fixtures("xnnpack-kv-cache", "xnnpack-8da4w"), check::Severity::Warning),
              Contains(HasSubstr("changed from float32 to int4 weights with int8 activations")));
}

TEST(Diff, FindingsOfARenamedMethodAreNotNew) {
  const auto original = load_and_analyze("overlap-state/model.pte");
  Program renamed = *original->program;
  renamed.methods.at(0).name = "step";
  const Diff diff = compare_programs(*original, *analysis::make_shared_analysis(std::move(renamed)));
  ASSERT_EQ(diff.method_matches.size(), 1U);
  EXPECT_FALSE(std::ranges::contains(diff.changes, DiffChange::Kind::Finding, &DiffChange::kind));
}

/// Builds two chained matrix products, whose weights are filled with `first_value` and `second_value`. With
/// `has_activation`, a ReLU is between them. `output_width` is the column count of the second weight.
Program make_matmul_chain(float first_value, float second_value, bool has_activation = false,
                          std::int64_t output_width = 4) {
  MethodBuilder builder;
  const ValueId first_weights = builder.add_constant({4, 4}, std::vector<float>(16, first_value));
  const ValueId second_weights =
      builder.add_constant({4, output_width}, std::vector<float>(4 * output_width, second_value));
  ValueId hidden = builder.add_same_shape_call("aten::mm.out", {builder.add_input({1, 4}), first_weights});
  if (has_activation) hidden = builder.add_same_shape_call("aten::relu.out", {hidden});
  return builder.build_program(
      {builder.add_call("aten::mm.out", {hidden, second_weights, builder.add_tensor({1, output_width})})});
}

TEST(Diff, ReportsChangedConstants) {
  const auto list_changes = [](const Program& after) {
    std::vector<std::string> descriptions;
    for (const ChangedConstant& constant :
         compare_programs(*analyze_program(make_matmul_chain(1, 2)), *analyze_program(after)).changed_constants)
      descriptions.push_back(std::string(get_property_name(constant.changed_property)) + ' ' +
                             describe_constant_change(constant));
    return descriptions;
  };
  using testing::ElementsAre;
  EXPECT_THAT(list_changes(make_matmul_chain(1, 2, /*has_activation=*/true)), ElementsAre());
  EXPECT_THAT(list_changes(make_matmul_chain(1, 3)), ElementsAre("values %1 (float32[4, 4])"));
  EXPECT_THAT(list_changes(make_matmul_chain(3, 2, /*has_activation=*/true)), ElementsAre("values %0 (float32[4, 4])"));
  EXPECT_THAT(list_changes(make_matmul_chain(2, 1)), testing::SizeIs(2));
  EXPECT_THAT(list_changes(make_matmul_chain(1, 2, /*has_activation=*/false, /*output_width=*/8)),
              ElementsAre("shape %1 (from float32[4, 4] to float32[4, 8])"));
}

TEST(Diff, ReportsChangeInLongerConstantAtSameAddress) {
  const auto analyze_shared_constants = [](float last_element) {
    MethodBuilder builder;
    const Blob data = Blob::from_vector(std::vector<float>{1, 2, 3, last_element});
    std::vector<ValueId> outputs;
    for (const std::int64_t element_count : {2, 4}) {
      Tensor constant = Tensor::make_contiguous(DType::Float32, {element_count});
      constant.source = DataSource::Embedded;
      constant.data = data.slice(0, element_count * sizeof(float));
      outputs.push_back(builder.add_same_shape_call("aten::relu.out", {builder.add_value(constant)}));
    }
    return analyze_program(builder.build_program(outputs));
  };
  EXPECT_THAT(compare_programs(*analyze_shared_constants(4), *analyze_shared_constants(5)).changed_constants,
              testing::SizeIs(1));
}

TEST(Diff, FindsOneChangedByteInAPayloadOrADataFile) {
  for (const char* name : {"xnnpack-8da4w", "vulkan-cache", "v1.4-external"}) {
    const auto before = load_and_analyze(std::string(name) + "/model.pte");
    const Program& program = *before->program;
    // The largest weight, preferring those inside a payload. One bit near its end is flipped below.
    const Blob weight =
        std::ranges::max(analysis::collect_weights(program), {}, [&](const analysis::Weight& candidate) {
          return std::pair(candidate.delegate != nullptr, candidate.tensor->data.size());
        }).tensor->data;
    const TemporaryDirectory directory;
    std::vector<SourceFile> files = program.data_files;
    files.push_back(program.file);
    for (const SourceFile& file : files) {
      std::string bytes(file.bytes.as_string_view());
      if (file.bytes.contains_slice(weight)) bytes[weight.data() - file.bytes.data() + weight.size() - 4] ^= 1;
      write_file(directory / file.path.filename(), bytes);
    }
    const Diff diff = compare_programs(*before, *analyze_program(format::load_program(directory / "model.pte")));
    EXPECT_THAT(get_messages(diff, check::Severity::Note), testing::ElementsAre(HasSubstr("1 constant changed")))
        << name;
    const Json changed_constants = report::serialize_diff(diff)["changed_constants"];
    ASSERT_EQ(changed_constants.size(), 1) << name;
    EXPECT_EQ(changed_constants[0]["change"], "values");
  }
}

TEST(Diff, FrozenStateAndNewOwnersAreErrors) {
  EXPECT_THAT(get_messages(compare_fixtures("indirect-method-owned", "indirect-frozen"), check::Severity::Error),
              Contains(HasSubstr("became a constant")));
  EXPECT_THAT(get_messages(compare_fixtures("split-method-owned", "split-frozen-copy"), check::Severity::Error),
              Contains(HasSubstr("a constant copy")));
  EXPECT_THAT(
      get_messages(compare_fixtures("indirect-undelegated", "indirect-nested-delegate-owned"), check::Severity::Error),
      Contains(HasSubstr("is now delegate-owned")));
  const auto unshared_errors =
      get_messages(compare_fixtures("accessors-shared", "accessors-unshared"), check::Severity::Error);
  EXPECT_THAT(unshared_errors, Contains(HasSubstr("was shared by the methods, and is now private")));
  EXPECT_THAT(unshared_errors, Contains(HasSubstr("became a constant")));
}

TEST(Diff, DelegatingStateUpdateIsNotAnError) {
  const Diff diff = compare_fixtures("indirect-undelegated", "indirect-method-owned");
  EXPECT_THAT(get_messages(diff, check::Severity::Error), testing::IsEmpty());
  EXPECT_THAT(get_messages(diff, check::Severity::Warning), Contains("A build must now also link XnnpackBackend."));
}

TEST(Diff, GrowthAboveBudgetIsAnError) {
  MethodBuilder builder;
  Program program = builder.build_program({builder.add_same_shape_call("aten::sin.out", {builder.add_input({100})})});
  const auto before = analyze_program(program);
  program.methods[0].arenas[0].bytes += 48;
  // The third argument holds `max_growth`, as a fraction. The 48 added bytes are 6% of the arena.
  EXPECT_THAT(get_messages(compare_programs(*before, *analyze_program(program), {0.06}), check::Severity::Error),
              testing::IsEmpty());
  EXPECT_THAT(get_messages(compare_programs(*before, *analyze_program(program), {0.05}), check::Severity::Error),
              Contains("The arenas grew by more than 5%: +48 B (+6.0%)."));
}

/// The program has six parallel chains of operators ("branches"), which differ only in their weights and are emitted in
/// random order. In the new program, one branch has an extra operator.
TEST(Diff, MatchesInstructionsInAnyOrder) {
  const auto build_program = [](const std::vector<int>& order, int extended_branch) {
    MethodBuilder builder;
    const ValueId x = builder.add_input({4});
    std::vector<ValueId> outputs(order.size());
    for (const int branch : order) {
      ValueId y = builder.add_same_shape_call("aten::mul.out",
                                              {builder.add_same_shape_call("aten::sin.out", {x}),
                                               builder.add_constant({4}, std::vector(4, static_cast<float>(branch)))});
      if (branch == extended_branch) y = builder.add_same_shape_call("aten::abs.out", {y});
      outputs[branch] = builder.add_same_shape_call("aten::cos.out", {y});
    }
    return analyze_program(builder.build_program(outputs));
  };
  EXPECT_TRUE(rc::check([&] {
    std::vector<int> order(6);
    std::ranges::iota(order, 0);
    const auto before = build_program(order, /*extended_branch=*/-1);  // No branch has the extra operator.
    for (int& item : order) std::swap(item, order[*rc::gen::inRange(0, 6)]);
    const int extended_branch = *rc::gen::inRange(0, 6);
    const Diff diff = compare_programs(*before, *build_program(order, extended_branch));
    // `old_to_new.instructions` maps an instruction index in `before`, whose branches are in ascending order.
    // Each branch is sin, mul and cos; the extended branch also has abs.
    for (int instruction_index = 0; const int branch : order) {
      RC_ASSERT(diff.method_matches[0].old_to_new.instructions[3 * branch] == instruction_index);
      instruction_index += branch == extended_branch ? 4 : 3;
      RC_ASSERT(diff.method_matches[0].old_to_new.instructions[3 * branch + 2] == instruction_index - 1);
    }
    RC_ASSERT(get_messages(diff, check::Severity::Note) == std::vector<std::string>{"Instructions added: abs."});
  }));
}

}  // namespace
}  // namespace ptescope::diff
