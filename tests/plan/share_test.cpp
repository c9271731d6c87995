#include "core/analysis/hosts.h"
#include "core/partition/partition.h"
#include "core/plan/recipe.h"
#include "core/plan/share/share_state.h"
#include "core/plan/share/verify_sharing.h"
#include "core/support/error.h"
#include "core/support/files.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::plan {
namespace {

/// Formats each match like "forward:s0 getter:c0?". A label is a method name and then the buffer's name, or sN for the
/// method's Nth state buffer, or cN for its Nth constant. "?" marks a match that is proposed but not confirmed.
std::vector<std::string> format_matches(const std::vector<StateMatch>& matches) {
  std::vector<std::string> lines;
  for (const StateMatch& match : matches) {
    std::string& line = lines.emplace_back();
    for (const StateCopy& copy : match) line += (line.empty() ? "" : " ") + copy.label + (copy.is_proposed ? "?" : "");
  }
  return lines;
}

/// Builds a method with two state buffers of the same type. Buffer N is set to the product of the input and
/// `weights[weight_indices[N]]`.
Method make_stateful_method(const std::string& name, const std::vector<Tensor>& weights,
                            std::array<int, 2> weight_indices) {
  MethodBuilder builder(name);
  const std::array constants{builder.add_value(weights[weight_indices[0]]),
                             builder.add_value(weights[weight_indices[1]])};
  const std::array state{builder.add_tensor({1, 4}), builder.add_tensor({1, 4})};
  const ValueId x = builder.add_input({1, 4});
  for (const int i : {0, 1})
    builder.add_call("aten::copy_", {state[i], builder.add_same_shape_call("aten::mm.out", {x, constants[i]}),
                                     builder.add_value(false)});
  return builder.build_program({x}).methods[0];
}

/// Builds the methods "a" and "b". In each, values 0 and 1 are weights, 2 and 3 are state, and 4 is the input.
Program make_two_method_program(std::array<int, 2> first_weight_indices, std::array<int, 2> second_weight_indices) {
  MethodBuilder weight_builder;
  std::vector<Tensor> weights;
  for (const float value : {1.F, 2.F, 3.F, 4.F})
    weights.push_back(
        *weight_builder.method.get_tensor(weight_builder.add_constant({4, 4}, std::vector<float>(16, value))));
  return {{make_stateful_method("a", weights, first_weight_indices),
           make_stateful_method("b", weights, second_weight_indices)}};
}

TEST(ShareState, ProposesMatchesByWeightsInAnyOrder) {
  EXPECT_THAT(format_matches(match_state(*analyze_program(make_two_method_program({0, 1}, {1, 0})))),
              testing::ElementsAre("a:s0 b:s1?", "a:s1 b:s0?"));
}

TEST(ShareState, EqualNamesAndWeightsNeedConfirmation) {
  Program program = make_two_method_program({0, 1}, {0, 1});
  for (Method& method : program.methods) {
    std::get<Tensor>(method.values[ValueId{2}]).name = "h";
    std::get<Tensor>(method.values[ValueId{3}]).name = "c";
  }
  const auto analysis = analyze_program(program);
  EXPECT_THAT(format_matches(match_state(*analysis)), testing::ElementsAre("a:h b:h?", "a:c b:c?"));
  EXPECT_THROW(apply_recipe(*analysis, {.share_state = true}), TransformRejected);
  std::vector<std::string> notes;
  EXPECT_THROW(share_state(*analysis, match_state(*analysis), {}, notes), TransformRejected);
}

TEST(ShareState, SameSharedArenaRangeNeedsNoConfirmation) {
  const RecipeResult result = apply_recipe(*load_and_analyze("accessors-shared/model.pte"), {.share_state = true});
  EXPECT_THAT(result.matches, testing::ElementsAre(testing::SizeIs(4), testing::SizeIs(4)));
}

std::shared_ptr<const analysis::Analysis> partition_with_xnnpack(const analysis::Analysis& analysis) {
  const partition::PartitionSettings settings{.profile = partition::find_profile("xnnpack")};
  return analyze_program(
      partition::apply_partitions(analysis, settings, partition::partition_program(analysis, settings)));
}

// A frozen copy is a constant that the exporter made from state that only another method updates.
TEST(ShareState, ReportsFrozenCopyInsidePayload) {
  const auto partitioned = partition_with_xnnpack(*load_and_analyze("accessors-unshared/model.pte"));
  Recipe recipe{.share_state = true, .accept_matches = true};
  EXPECT_THAT(get_error_message([&] { apply_recipe(*partitioned, recipe); }),
              testing::ContainsRegex("XnnpackBackend payload at instruction 0 of score may be a copy of forward:s0"));
  recipe.match_overrides = {"score:unmatched=none"};
  EXPECT_NO_THROW(apply_recipe(*partitioned, recipe));
}

TEST(ShareState, ReportsFrozenCopyInMethodWithOwnWeights) {
  MethodBuilder reader("reader");
  const ValueId frozen = reader.add_constant({1, 4}, std::vector<float>(4, 0));
  const ValueId weights = reader.add_constant({4, 4}, std::vector<float>(16, 9));
  const ValueId sum =
      reader.add_same_shape_call("aten::add.out", {reader.add_input({1, 4}), frozen, reader.add_int(1)});
  Program program = make_two_method_program({0, 1}, {0, 1});
  program.methods[1] = reader.build_program({reader.add_same_shape_call("aten::mm.out", {sum, weights})}).methods[0];
  const auto analysis = analyze_program(program);
  EXPECT_THAT(get_error_message([&] { apply_recipe(*analysis, {.share_state = true}); }),
              testing::HasSubstr("share it with --match reader:c0=a:s0"));
  const Program shared =
      apply_recipe(*analysis, {.share_state = true, .match_overrides = {"reader:c0=a:s1"}}).replan.program;
  EXPECT_EQ(analyze_program(shared)->methods[1].state.at(0).owner, analysis::StateOwner::Shared);
  EXPECT_NO_THROW(apply_recipe(*analysis, {.share_state = true, .match_overrides = {"reader:c0=none"}}));
}

// Constant folding would replace the frozen copy by its transpose, which could no longer be matched with the state.
TEST(ShareState, AnEarlierReplanDoesNotFoldAFrozenCopy) {
  MethodBuilder writer("writer"), reader("reader");
  const ValueId state = writer.add_tensor({4, 4});
  const ValueId input = writer.add_input({4, 4});
  writer.add_call("aten::copy_", {state, input, writer.add_value(false)});
  const ValueId frozen = reader.add_constant({4, 4}, std::vector<float>(16, 0));
  const ValueId transposed =
      reader.add_same_shape_call("aten::permute_copy.out", {frozen, reader.add_int_list({1, 0})});
  const Program program{{writer.build_program({input}).methods[0],
                         reader.build_program({reader.add_same_shape_call("aten::exp.out", {transposed})}).methods[0]}};
  const auto replanned = analyze_program(replan(*analyze_program(program)).program);
  const auto shared =
      analyze_program(apply_recipe(*replanned, {.share_state = true, .accept_matches = true}).replan.program);
  const Method& method = *shared->methods[1].method;
  EXPECT_EQ(get_instruction_name(method, method.instructions.at(shared->methods[1].state.at(0).readers.at(0))),
            "permute_copy");
}

TEST(ShareState, TheVerifierRejectsEachKindOfWrongResult) {
  Program program = make_two_method_program({0, 1}, {0, 1});
  const auto get_tensor = [](Program& target_program, int method_index, int value_id) -> Tensor& {
    return std::get<Tensor>(target_program.methods[method_index].values[ValueId{value_id}]);
  };
  get_tensor(program, 0, 2).source = DataSource::Embedded;
  get_tensor(program, 0, 2).data = Blob::from_vector(std::vector<float>(4, 7));
  const auto original = analyze_program(program);
  const std::vector<StateMatch> proposed = match_state(*original), confirmed = accept_proposals(proposed);
  std::vector<std::string> notes;
  const auto shared = share_state(*original, confirmed, {}, notes);
  const auto find_violation = [&](const std::function<void(Program&)>& mutate) {
    Program mutant = *shared->program;
    mutate(mutant);
    return find_sharing_violation(*original, *analyze_program(mutant), confirmed).value_or("none");
  };
  using testing::HasSubstr;
  EXPECT_EQ(find_violation([](Program&) {}), "none");
  EXPECT_THAT(find_sharing_violation(*original, *shared, proposed).value_or(""), HasSubstr("without proof"));
  EXPECT_THAT(find_violation([&](Program& mutant) {
                std::swap(get_tensor(mutant, 1, 2).placement, get_tensor(mutant, 1, 3).placement);
              }),
              HasSubstr("b:s0 is not at the address of a:s0"));
  EXPECT_THAT(find_violation([&](Program& mutant) {
                for (const int method_index : {0, 1}) get_tensor(mutant, method_index, 3).placement->offset = 8;
              }),
              HasSubstr("a:s1 overlaps a:s0"));
  EXPECT_THAT(find_violation([&](Program& mutant) { get_tensor(mutant, 1, 4).placement = Placement{2, 0}; }),
              HasSubstr("overlaps a:s0 and is not matched"));
  EXPECT_THAT(find_violation([&](Program& mutant) {
                get_tensor(mutant, 0, 2).data = Blob::from_vector(std::vector<float>(4, 8));
              }),
              HasSubstr("the initial value of a:s0 changed"));
}

TEST(ShareState, MatchesByTypeAndIndexNeedConfirmation) {
  const auto analysis = analyze_program(make_two_method_program({0, 1}, {2, 3}));
  EXPECT_THAT(format_matches(match_state(*analysis)), testing::ElementsAre("a:s0 b:s0?", "a:s1 b:s1?"));
  EXPECT_THROW(apply_recipe(*analysis, {.share_state = true}), TransformRejected);
}

TEST(ShareState, OverridesTakePrecedence) {
  const auto analysis = analyze_program(make_two_method_program({0, 1}, {2, 3}));
  const auto match_with_overrides = [&](const std::vector<std::string>& overrides) {
    return format_matches(match_state(*analysis, overrides));
  };
  EXPECT_THAT(match_with_overrides({"b:s1=a:s0", "b:s0=none"}), testing::ElementsAre("a:s0 b:s1", "a:s1", "b:s0"));
  EXPECT_THAT(match_with_overrides({"b:s0=a:s0", "b:s1=a:s1", "b:s1=none"}),
              testing::ElementsAre("a:s0 b:s0", "a:s1", "b:s1"));
  EXPECT_THAT(get_error_message([&] { match_with_overrides({"b:s7=a:s0"}); }),
              testing::HasSubstr("no state or constant \"b:s7\""));
  EXPECT_THAT(get_error_message([&] { match_with_overrides({"a:s0=a:s1"}); }),
              testing::HasSubstr("of the same method"));
  EXPECT_THAT(get_error_message([&] { match_with_overrides({"b:c0=a:s0"}); }),
              testing::HasSubstr("so they cannot share a buffer"));
}

TEST(ShareState, SupportsCustomArenasAndPromotesGetterConstants) {
  const auto original = load_and_analyze("accessors-custom-arenas/model.pte");
  const auto result =
      analyze_program(apply_recipe(*original, {.share_state = true, .accept_matches = true}).replan.program);
  for (const analysis::MethodAnalysis& method : result->methods) {
    ASSERT_EQ(method.state.size(), 2) << method.method->name;
    for (const analysis::StateBuffer& state : method.state) {
      EXPECT_EQ(state.owner, analysis::StateOwner::Shared);
      // Arena 2 is the shared arena. The rank-2 buffer `hidden` is at offset 96, and `total` is at offset 192.
      EXPECT_EQ(state.tensor.placement, (Placement{2, state.tensor.sizes.size() == 2 ? 96U : 192U}));
    }
  }
}

TEST(ShareState, MatchingByNameResolvesRangeConflicts) {
  const auto original = load_and_analyze("unshared-state-conflict/model.pte");
  ASSERT_FALSE(analysis::find_state_conflicts(*original).empty());
  const Recipe recipe{.share_state = true, .accept_matches = true};
  EXPECT_TRUE(analysis::find_state_conflicts(*analyze_program(apply_recipe(*original, recipe).replan.program)).empty());
}

TEST(ShareState, InitialValuesArePreservedAndMustBeEqual) {
  Program program = make_two_method_program({0, 1}, {0, 1});
  const auto set_initial_value = [&](int method_index, float value) {
    auto& tensor = std::get<Tensor>(program.methods[method_index].values[ValueId{2}]);
    tensor.source = DataSource::Embedded;
    tensor.data = Blob::from_vector(std::vector<float>(4, value));
  };
  set_initial_value(0, 7);
  const RecipeResult result = apply_recipe(*analyze_program(program), {.share_state = true, .accept_matches = true});
  EXPECT_EQ(read_dequantized_element(analyze_program(result.replan.program)->methods[0].state[0].tensor, 3), 7);
  EXPECT_THAT(result.notes, testing::Contains(testing::HasSubstr("load every method before")));
  set_initial_value(1, 8);
  EXPECT_THAT(get_error_message(
                  [&] { apply_recipe(*analyze_program(program), {.share_state = true, .accept_matches = true}); }),
              testing::HasSubstr("different initial values"));
}

TEST(Recipes, ApplySettingsAndConfirmedMatchesToNewExport) {
  const TemporaryDirectory directory;
  Recipe recipe{.settings = {.disabled_rewrites = {Rewrite::Split}}, .share_state = true, .accept_matches = true};
  const auto first_export = analyze_program(make_two_method_program({0, 1}, {2, 3}));
  add_match_overrides(recipe, *first_export, make_confirmation_overrides(match_state(*first_export)));
  write_file(directory / "recipe.json", serialize_recipe(recipe));
  const Recipe saved = read_recipe(directory / "recipe.json");
  EXPECT_FALSE(saved.accept_matches);
  EXPECT_THAT(saved.settings.disabled_rewrites, testing::ElementsAre(Rewrite::Split));
  EXPECT_THAT(format_matches(apply_recipe(*analyze_program(make_two_method_program({3, 2}, {0, 1})), saved).matches),
              testing::ElementsAre("a:s0 b:s0", "a:s1 b:s1"));
}

/// Builds a method in which `operators[N]` updates unnamed state buffer N, of shape [1, `width`]. `update_order` lists
/// the buffer indices in the order of their updates.
Method make_accumulator(const std::string& name, const std::vector<std::string>& operators,
                        const std::vector<int>& update_order, std::int64_t width = 4) {
  MethodBuilder builder(name);
  std::vector<ValueId> state;
  while (state.size() < operators.size()) state.push_back(builder.add_tensor({1, width}));
  const ValueId input = builder.add_input({1, width});
  for (const int index : update_order)
    builder.add_call("aten::copy_", {state[index], builder.add_same_shape_call(operators[index], {state[index], input}),
                                     builder.add_value(false)});
  return builder.build_program({input}).methods[0];
}

TEST(Recipes, AreRejectedWhenLabelMayNameDifferentBuffer) {
  const std::string mul = "aten::mul.out", max = "aten::maximum.out";
  const auto make_export = [&](const std::vector<std::string>& operators, const std::vector<int>& update_order,
                               std::int64_t width = 4) {
    return analyze_program(Program{
        {make_accumulator("step", operators, update_order, width), make_accumulator("set", {mul}, {0}, width)}});
  };
  Recipe recipe{.share_state = true};
  add_match_overrides(recipe, *make_export({mul, max}, {0, 1}), std::vector<std::string>{"set:s0=step:s0"});
  const auto get_error = [&](const std::shared_ptr<const analysis::Analysis>& next_export) {
    return get_error_message([&] { apply_recipe(*next_export, recipe); });
  };
  EXPECT_EQ(get_error(make_export({mul, max}, {0, 1}, /*width=*/8)), "no error");
  for (const auto& stale :
       {make_export({max, mul}, {1, 0}), make_export({max, mul}, {0, 1}), make_export({mul, mul, max}, {0, 1, 2})})
    EXPECT_THAT(get_error(stale), testing::HasSubstr("the uses of step:s0 have changed"));
  EXPECT_THAT(get_error(make_export({}, {})), testing::HasSubstr("the label step:s0 does not exist"));
}

TEST(Recipes, WithoutSignaturesMustBeUnambiguous) {
  const TemporaryDirectory directory;
  const auto get_error = [&](const std::string& matches, std::array<int, 2> second_weight_indices) {
    write_file(directory / "recipe.json", R"({"version": 1, "share_state": true, "matches": [)" + matches + "]}");
    return get_error_message([&] {
      apply_recipe(*analyze_program(make_two_method_program({0, 1}, second_weight_indices)),
                   read_recipe(directory / "recipe.json"));
    });
  };
  EXPECT_EQ(get_error(R"("b:s0=a:s0", "b:s1=a:s1")", {0, 1}), "no error");
  EXPECT_THAT(get_error(R"("b:s0=a:s0")", {0, 1}), testing::HasSubstr("does not mention a:s1"));
  EXPECT_THAT(get_error(R"("b:s0=a:s0", "b:s1=a:s1")", {1, 0}), testing::HasSubstr("used to compute a:s1"));
}

TEST(Recipes, UnknownKeyOrNewerVersionIsAnError) {
  const TemporaryDirectory directory;
  const auto get_recipe_error = [&](std::string_view text) {
    write_file(directory / "recipe.json", text);
    return get_error_message([&] { read_recipe(directory / "recipe.json"); });
  };
  EXPECT_THAT(get_recipe_error(R"({"version": 2})"), testing::HasSubstr("expected version 1, got 2"));
  EXPECT_THAT(get_recipe_error(R"({"version": 1, "sharestate": true})"),
              testing::HasSubstr("\"sharestate\" is not a setting"));
  EXPECT_THAT(get_recipe_error(R"({"version": 1, "without": ["spilt"]})"), testing::HasSubstr("no rewrite \"spilt\""));
}

TEST(ShareState, RejectsTensorInNonexistentArena) {
  MethodBuilder builder;
  const ValueId state = builder.add_tensor({4});
  const ValueId sum = builder.add_same_shape_call("aten::add.out", {state, builder.add_input({4}), builder.add_int(1)});
  // Arena IDs start at 1, so arena 0 does not exist.
  std::get<Tensor>(builder.method.values[sum]).placement->arena = 0;
  const auto analysis = analyze_program(builder.build_program({sum}));
  EXPECT_THAT(get_error_message([&] { apply_recipe(*analysis, {.share_state = true}); }),
              testing::HasSubstr("in arena 0"));
}

}  // namespace
}  // namespace ptescope::plan
