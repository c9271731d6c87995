#include <numeric>

#include "core/analysis/shape_inference.h"
#include "core/check/check.h"
#include "core/check/remaining_errors.h"
#include "core/format/load.h"
#include "core/format/save.h"
#include "core/ops/shapes.h"
#include "core/plan/recipe.h"
#include "core/support/error.h"
#include "tests/support/method_builder.h"
#include "tests/support/random_program.h"
#include "tests/support/testing.h"

namespace ptescope::plan {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

ReplanSettings make_settings_with_only(std::initializer_list<Rewrite> enabled) {
  ReplanSettings settings;
  for (const RewriteInfo& info : kRewrites) settings.disabled_rewrites.insert(info.rewrite);
  for (const Rewrite rewrite : enabled) settings.disabled_rewrites.erase(rewrite);
  return settings;
}

std::vector<std::string> get_instruction_names(const Replan& result) {
  const Method& method = result.program.methods[0];
  std::vector<std::string> names;
  for (const Instruction& instruction : method.instructions) names.push_back(get_instruction_name(method, instruction));
  return names;
}

/// The tests compare `working_after`, the method's working memory after the replan, with byte counts. Tensors are
/// float32 by default and are aligned to 16 bytes, so a tensor of 64 elements takes 256 bytes and a scalar takes 16.
class Rewrites : public testing::Test {
 protected:
  Replan run_replan(std::vector<ValueId> outputs, const ReplanSettings& settings = {}) {
    Replan result = replan(*analyze_program(builder.build_program(std::move(outputs))), settings);
    EXPECT_THAT(result.methods[0].notes, testing::Not(testing::Contains(HasSubstr("were skipped"))));
    return result;
  }
  /// Adds a call of the operator `name` with `args` and a new output tensor of `sizes`, and returns that tensor.
  ValueId add_call(std::string_view name, std::vector<ValueId> args, Shape sizes) {
    args.push_back(builder.add_tensor(std::move(sizes)));
    return builder.add_call(name, std::move(args));
  }
  ValueId make_dynamic(ValueId value) { return builder.make_dynamic(value); }
  /// Adds a slice of the rows of `x` from `start` to `end`. `sizes` is the shape of the result.
  ValueId add_slice(ValueId x, int start, int end, Shape sizes) {
    return add_call("aten::slice_copy.Tensor_out",
                    {x, builder.add_int(0), builder.add_int(start), builder.add_int(end), builder.add_int(1)},
                    std::move(sizes));
  }
  ValueId add_index_put(ValueId cache, ValueId row, ValueId values) {
    return builder.add_same_shape_call(
        "aten::index_put.out",
        {cache, builder.add_value(TensorList{{row}, /*has_optional_items=*/true}), values, builder.add_value(false)});
  }
  ValueId add_sum(ValueId x) {
    return add_call("aten::sum.IntList_out",
                    {x, builder.add_int_list({}), builder.add_value(false), builder.add_none()}, {});
  }

  MethodBuilder builder;
};

TEST_F(Rewrites, AnElementwiseChainRunsInOneBuffer) {
  const Replan result = run_replan({builder.add_same_shape_call(
      "aten::exp.out", {builder.add_same_shape_call("aten::sin.out", {builder.add_input({64})})})});
  EXPECT_EQ(result.methods[0].working_after, 256);
  EXPECT_EQ(result.methods[0].saved_bytes[to_index(Rewrite::InPlace)], 256);
}

TEST_F(Rewrites, AnOperandThatMayBeBroadcastAtRunTimeIsNotOverwritten) {
  const ValueId x = make_dynamic(builder.add_input({64}));
  const ValueId y = make_dynamic(builder.add_input({64}));
  EXPECT_EQ(run_replan({make_dynamic(builder.add_same_shape_call("aten::mul.out", {x, y}))}).methods[0].working_after,
            3 * 256);
}

TEST_F(Rewrites, ADynamicOperandOfProvedShapeIsOverwritten) {
  const ValueId x = make_dynamic(builder.add_input({64}));
  const ValueId gate = make_dynamic(builder.add_same_shape_call("aten::sigmoid.out", {x}));
  EXPECT_EQ(
      run_replan({make_dynamic(builder.add_same_shape_call("aten::mul.out", {x, gate}))}).methods[0].working_after,
      2 * 256);
}

// `tril` is not declared safe to run in place, so its input and its result need 256 bytes each.
TEST_F(Rewrites, KernelsThatMoveElementsDoNotRunInPlace) {
  EXPECT_EQ(run_replan({builder.add_same_shape_call("aten::tril.out", {builder.add_input({8, 8}), builder.add_int(0)})})
                .methods[0]
                .working_after,
            512);
}

TEST_F(Rewrites, TheCallersMemoryIsNotOverwritten) {
  const ValueId x = builder.add_input({64});
  const ValueId y = builder.add_same_shape_call("aten::sin.out", {x});
  // An input without a placement is not memory-planned: it stays in the caller's buffer.
  std::get<Tensor>(builder.method.values[x]).placement.reset();
  EXPECT_EQ(run_replan({y}).methods[0].applied_counts[to_index(Rewrite::InPlace)], 0);
}

TEST_F(Rewrites, ChainedUpdatesThroughAViewRunInPlaceInTheCache) {
  const ValueId cache = builder.add_tensor({256});
  const ValueId row = builder.add_input({1}, DType::Int64);
  const ValueId values = builder.add_input({1, 4});
  const ValueId updated_twice =
      add_index_put(add_index_put(builder.add_view(cache, {64, 4}), row, values), row, values);
  builder.add_call("aten::copy_", {cache, builder.add_view(updated_twice, {256}), builder.add_value(false)});
  const Replan result = run_replan({add_sum(updated_twice)});
  EXPECT_THAT(get_instruction_names(result), ElementsAre("index_put", "index_put", "sum"));
  EXPECT_EQ(result.methods[0].working_after, 32);
  EXPECT_THAT(result.methods[0].notes, ElementsAre(HasSubstr("memcpy with equal pointers")));
}

TEST_F(Rewrites, StateThatIsReadAfterItsUpdateKeepsItsWriteBack) {
  const ValueId cache = builder.add_tensor({64, 4});
  const ValueId row = builder.add_input({1}, DType::Int64);
  const ValueId updated = add_index_put(cache, row, builder.add_input({1, 4}));
  const ValueId difference =
      add_sum(builder.add_same_shape_call("aten::sub.out", {updated, cache, builder.add_int(1)}));
  builder.add_call("aten::copy_", {cache, updated, builder.add_value(false)});
  EXPECT_THAT(get_instruction_names(run_replan({difference})), testing::Contains("copy_"));
}

TEST_F(Rewrites, ACallerOwnedCacheIsUpdatedInPlace) {
  const ValueId cache = builder.add_input({64, 4});
  const ValueId row = builder.add_input({1}, DType::Int64);
  const ValueId updated = add_index_put(cache, row, builder.add_input({1, 4}));
  builder.add_call("aten::copy_", {cache, updated, builder.add_value(false)});
  // An input without a placement is not memory-planned: it stays in the caller's buffer.
  std::get<Tensor>(builder.method.values[cache]).placement.reset();
  const Replan result = run_replan({cache, add_sum(updated)});
  EXPECT_THAT(get_instruction_names(result), ElementsAre("index_put", "sum"));
  EXPECT_EQ(result.methods[0].working_after, 32);
}

TEST_F(Rewrites, ReshapesAndAlignedSlicesBecomeViews) {
  const ValueId unsqueezed =
      add_call("aten::unsqueeze_copy.out", {builder.add_input({16}), builder.add_int(1)}, {16, 1});
  const Replan result =
      run_replan({add_sum(add_slice(unsqueezed, 4, 12, {8, 1})), add_sum(add_slice(unsqueezed, 1, 3, {2, 1}))},
                 make_settings_with_only({Rewrite::Alias}));
  EXPECT_THAT(get_instruction_names(result), ElementsAre("sum", "slice_copy", "sum"));
}

TEST_F(Rewrites, ADynamicReshapeBecomesAViewInstruction) {
  const ValueId unsqueezed = make_dynamic(
      add_call("aten::unsqueeze_copy.out", {make_dynamic(builder.add_input({4, 8})), builder.add_int(1)}, {4, 1, 8}));
  EXPECT_THAT(get_instruction_names(run_replan({add_sum(unsqueezed)})),
              ElementsAre("sym_size", "sym_size", "et_view", "sum"));
}

TEST_F(Rewrites, ABoundOfOneIsNotASizeOfOne) {
  const ValueId x = make_dynamic(builder.add_input({1, 8}));
  const ValueId unsqueezed = builder.add_dynamic_call("aten::unsqueeze_copy.out", {x, builder.add_int(2)}, {1, 8, 1});
  const Method method =
      run_replan({make_dynamic(builder.add_same_shape_call("aten::sin.out", {unsqueezed}))}).program.methods[0];
  const ops::SymbolicShapes shapes = analysis::infer_shapes(method);
  EXPECT_EQ(shapes.get_shape(method.outputs[0])[0], shapes.get_shape(method.inputs[0])[0]);
  EXPECT_FALSE(shapes.get_shape(method.outputs[0])[0].is_fixed());
}

TEST_F(Rewrites, NoKernelRunsInPlaceInACadenceProgram) {
  const ValueId state = builder.add_tensor({64});
  const ValueId x = builder.add_same_shape_call(
      "cadence::_softmax_f32_f32.out", {builder.add_input({64}), builder.add_int(0), builder.add_value(false)});
  builder.add_call("aten::copy_", {state, builder.add_same_shape_call("aten::pow.Tensor_Tensor_out", {state, x}),
                                   builder.add_value(false)});
  const Replan result =
      run_replan({builder.add_same_shape_call("aten::exp.out", {builder.add_same_shape_call("aten::sin.out", {x})})});
  EXPECT_EQ(result.methods[0].applied_counts[to_index(Rewrite::InPlace)], 0);
  EXPECT_THAT(get_instruction_names(result), testing::Contains("copy_"));
  EXPECT_THAT(result.methods[0].notes, testing::Contains(HasSubstr("Cadence")));
}

TEST_F(Rewrites, WithoutInPlaceNoStateUpdateOverlapsItsOperand) {
  const ValueId state = builder.add_tensor({64});
  const ValueId x = builder.add_input({64});
  builder.add_call("aten::copy_", {state, builder.add_same_shape_call("aten::pow.Tensor_Tensor_out", {state, x}),
                                   builder.add_value(false)});
  EXPECT_THAT(get_instruction_names(run_replan({x})), ElementsAre("pow"));
  EXPECT_THAT(get_instruction_names(run_replan({x}, {.disabled_rewrites = {Rewrite::InPlace}})),
              ElementsAre("pow", "copy_"));
}

TEST_F(Rewrites, APythonOperatorNameDoesNotMeanInPlace) {
  const ValueId x = builder.add_input({4}, DType::Int32);
  const ValueId shifted = builder.add_same_shape_call("aten::__rshift__.Scalar_out", {x, builder.add_int(1)});
  const Method method = run_replan({builder.add_same_shape_call("aten::mul.out", {x, shifted})}).program.methods[0];
  const KernelCall& shift = *method.instructions[0].get_kernel_call();
  EXPECT_NE(method.get_tensor(shift.result)->placement, method.get_tensor(shift.args[0])->placement);
}

TEST_F(Rewrites, AViewWhoseBoundOverrunsTheArenaIsRepaired) {
  const ValueId x = make_dynamic(builder.add_input({8}));
  const ValueId total = builder.add_tensor({});
  const ValueId view = make_dynamic(builder.add_view(x, {16, 2}));
  builder.add_call("executorch_prim::et_view.default", {x, builder.add_int_list({-1, 2}), view});
  builder.add_call("aten::sum.IntList_out",
                   {view, builder.add_int_list({}), builder.add_value(false), builder.add_none(), total});
  EXPECT_THAT(get_error_message([&] { check::require_no_errors(builder.build_program({total})); }),
              HasSubstr("`out-of-arena`"));
  EXPECT_NO_THROW(check::require_no_errors(run_replan({total}).program));
}

TEST_F(Rewrites, AnOutputIsNeverAViewOfState) {
  const ValueId state = builder.add_tensor({16});
  builder.add_input({1});
  EXPECT_THAT(
      get_instruction_names(run_replan({builder.add_same_shape_call("aten::clone.out", {state, builder.add_none()})})),
      ElementsAre("clone"));
}

TEST_F(Rewrites, ConcatenationInputsAreWrittenDirectlyIntoTheOutput) {
  const ValueId x = builder.add_input({1, 4});
  const ValueId weights = builder.add_constant({4, 64}, std::vector<float>(256));
  const TensorList inputs{
      {add_call("aten::mm.out", {x, weights}, {1, 64}), add_call("aten::mm.out", {x, weights}, {1, 64})}};
  const Replan result =
      run_replan({add_call("aten::cat.out", {builder.add_value(inputs), builder.add_int(1)}, {1, 128})},
                 make_settings_with_only({Rewrite::Concat}));
  EXPECT_THAT(get_instruction_names(result), ElementsAre("mm", "mm"));
  EXPECT_EQ(result.methods[0].working_after, 16 + 512);
}

TEST_F(Rewrites, ATransposedWeightIsStoredTransposed) {
  const ValueId weight = builder.add_constant({2, 3}, std::vector<float>{1, 2, 3, 4, 5, 6});
  const ValueId x = builder.add_input({1, 3});
  const Replan result = run_replan(
      {add_call("aten::mm.out", {x, add_call("aten::permute_copy.out", {weight, builder.add_int_list({1, 0})}, {3, 2})},
                {1, 2})});
  ASSERT_THAT(get_instruction_names(result), ElementsAre("mm"));
  const Method& method = result.program.methods[0];
  EXPECT_EQ(method.get_tensor(method.instructions[0].get_kernel_call()->args[1])->data.as_string_view(),
            Blob::from_vector(std::vector<float>{1, 4, 2, 5, 3, 6}).as_string_view());
}

// Constant folding of the permute_copy would store a second, transposed copy of `weight`.
TEST_F(Rewrites, AWeightThatIsAlsoUsedUntransposedIsNotFolded) {
  const ValueId weight = builder.add_constant({2, 3}, std::vector<float>{1, 2, 3, 4, 5, 6});
  const ValueId hidden = add_call("aten::mm.out", {builder.add_input({1, 2}), weight}, {1, 3});
  const ValueId transposed = add_call("aten::permute_copy.out", {weight, builder.add_int_list({1, 0})}, {3, 2});
  EXPECT_THAT(get_instruction_names(run_replan({add_call("aten::mm.out", {hidden, transposed}, {1, 2})})),
              testing::Contains("permute_copy"));
}

TEST_F(Rewrites, DeadCodeAndDuplicateConstantsAreRemovedButRandomOperatorsAreKept) {
  const ValueId first = builder.add_constant({1024}, std::vector<float>(1024, 2));
  const ValueId second = builder.add_constant({1024}, std::vector<float>(1024, 2));
  const ValueId x = builder.add_input({1024});
  builder.add_same_shape_call("aten::exp.out", {builder.add_same_shape_call("aten::sin.out", {x})});
  add_call("aten::rand.out", {builder.add_int_list({4})}, {4});
  const Replan result =
      run_replan({builder.add_same_shape_call("aten::mul.out",
                                              {builder.add_same_shape_call("aten::mul.out", {x, first}), second})},
                 make_settings_with_only({Rewrite::DeadCode}));
  EXPECT_THAT(get_instruction_names(result), ElementsAre("rand", "mul", "mul"));
  EXPECT_LT(format::serialize_to_blob(result.program).size(), 2 * 4096);
}

TEST_F(Rewrites, IndependentBranchesAreScheduledSequentially) {
  const ValueId x = builder.add_input({1, 4});
  std::vector<ValueId> values(4);
  for (ValueId& value : values) value = add_call("aten::repeat.out", {x, builder.add_int_list({64, 1})}, {64, 4});
  for (ValueId& value : values) value = add_sum(value);
  const Replan result = run_replan(values, make_settings_with_only({Rewrite::Reorder}));
  EXPECT_EQ(result.methods[0].working_after, 1024 + 4 * 16);
}

TEST_F(Rewrites, UnknownOperatorsAreNotReorderedOrCoalesced) {
  const ValueId copy = builder.add_same_shape_call("aten::clone.out", {builder.add_input({64}), builder.add_none()});
  const ValueId first = builder.add_same_shape_call("vendor::first.out", {copy});
  const ValueId second = builder.add_same_shape_call("vendor::second.out", {copy});
  builder.add_same_shape_call("vendor::unused.out", {second});
  const Replan result = run_replan({builder.add_same_shape_call("aten::sin.out", {first})});
  std::vector<std::string> names = get_instruction_names(result);
  std::erase(names, "sin");
  EXPECT_THAT(names, ElementsAre("clone", "first", "second", "unused"));
  EXPECT_EQ(result.methods[0].applied_counts[to_index(Rewrite::InPlace)], 0);
}

/// A two-layer MLP whose hidden activation, [256, 1024] floats, dominates the peak memory.
class WideLayer : public Rewrites {
 protected:
  ValueId build_layer() {
    const ValueId up_weight = builder.add_constant({64, 1024}, std::vector<float>(65536, 1));
    const ValueId down_weight = builder.add_constant({1024, 64}, std::vector<float>(65536, 2));
    const ValueId hidden = builder.add_same_shape_call(
        "aten::relu.out", {add_call("aten::mm.out", {builder.add_input({256, 64}), up_weight}, {256, 1024})});
    return add_call("aten::mm.out", {hidden, down_weight}, {256, 64});
  }
};

TEST_F(WideLayer, IsTiled) {
  const Replan result = run_replan({build_layer()});
  EXPECT_LT(result.methods[0].working_after, 256 * 1024 * 4 / 3);
  EXPECT_THAT(result.added_kernels, testing::IsSubsetOf({std::string(kSliceKernel), std::string(kConcatKernel)}));
  EXPECT_GE(std::ranges::count_if(result.methods[0].origins,
                                  [](const InstructionOrigin& origin) { return origin.slice.has_value(); }),
            12);
}

TEST_F(WideLayer, IsNotTiledIfTheConcatKernelIsForbidden) {
  EXPECT_EQ(run_replan({build_layer()}, {.forbidden_kernels = {"aten::cat.out"}})
                .methods[0]
                .applied_counts[to_index(Rewrite::Split)],
            0);
}

std::vector<std::string> get_error_finding_messages(const Program& program) {
  std::vector<std::string> errors;
  for (const check::Finding& finding :
       check::run_checks(*analyze_program(format::read_program({"result.pte", format::serialize_to_blob(program)})))) {
    if (finding.severity == check::Severity::Error) errors.push_back(finding.message);
  }
  return errors;
}

TEST(Replan, RandomProgramsVerifyShrinkAndCanBeReplannedAgain) {
  for (std::uint32_t seed = 1000; seed < 1150; ++seed) {
    SCOPED_TRACE(seed);
    const Replan first = replan(*analyze_program(generate_random_test_case(seed).program), {.effort = 100'000});
    const MethodReplan& report = first.methods[0];
    EXPECT_THAT(report.notes, testing::Not(testing::Contains(HasSubstr("were skipped"))));
    EXPECT_THAT(get_error_finding_messages(first.program), testing::IsEmpty());
    EXPECT_EQ(std::reduce(report.saved_bytes.begin(), report.saved_bytes.end(), report.packing_saved_bytes),
              report.working_before - report.working_after);
    const Replan second = replan(*analyze_program(first.program), {.effort = 100'000});
    EXPECT_LE(second.methods[0].working_after, report.working_after);
    EXPECT_THAT(second.methods[0].notes, testing::Not(testing::Contains(HasSubstr("verifier"))));
  }
}

TEST(Replan, OffsetsOnlyKeepsEveryInstructionAndValue) {
  const auto original = load_and_analyze("sharded-bs1/model.pte");
  const Replan result = replan(*original, {.offsets_only = true});
  for (std::size_t method_index = 0; method_index < result.methods.size(); ++method_index) {
    const Method& before = original->program->methods[method_index];
    const Method& after = result.program.methods[method_index];
    EXPECT_EQ(after.instructions.size(), before.instructions.size());
    EXPECT_EQ(after.values.size(), before.values.size());
    for (const analysis::StateBuffer& state : original->methods[method_index].state) {
      EXPECT_EQ(after.get_tensor(original->methods[method_index].dataflow.storages[state.storage].get_defining_value())
                    ->placement,
                state.tensor.placement);
    }
  }
}

TEST(Replan, PreservesXnnpackPaddingAndDelegateScratch) {
  for (const std::string name : {"xnnpack-kv-cache", "delegate-scratch"}) {
    const auto result = analyze_program(replan(*load_and_analyze(name + "/model.pte")).program);
    EXPECT_THAT(result->methods[0].hazards, testing::IsEmpty());
    for (const analysis::Storage& storage : result->methods[0].dataflow.storages) {
      if (!storage.placement || name != "xnnpack-kv-cache") continue;
      // XNNPACK may read past the end of a tensor, so the arena keeps 64 bytes of tail padding.
      EXPECT_LE(storage.placement->offset + storage.bytes + 64, result->methods[0].arenas[0].bytes);
    }
  }
}

// Every original offset is a multiple of 256, so `replan` must keep that alignment instead of the default of 16.
TEST_F(Rewrites, ALargerAlignmentIsKept) {
  ValueId value = builder.method.inputs.emplace_back(builder.add_tensor_at({1, 0}, {5}));
  for (std::uint64_t i = 1; i < 4; ++i)
    value = builder.add_call("aten::flip.out",
                             {value, builder.add_int_list({0}), builder.add_tensor_at({1, 256 * i}, {5})});
  builder.method.arenas[0].bytes = 1024;
  const Method method = run_replan({value}).program.methods[0];
  for (const Instruction& instruction : method.instructions)
    EXPECT_EQ(method.get_tensor(instruction.get_kernel_call()->result)->placement->offset % 256, 0);
  EXPECT_LT(method.arenas[0].bytes, 512);
}

TEST(Replan, RepairsUnambiguousOverlaps) {
  for (const std::string name : {"v1.0-two-conds", "overlap-state"}) {
    const auto original = load_and_analyze(name + "/model.pte");
    ASSERT_FALSE(original->methods[0].hazards.empty());
    const RecipeResult result = apply_recipe(*original, {});
    EXPECT_THAT(get_error_finding_messages(result.replan.program), testing::IsEmpty());
    EXPECT_THAT(result.notes, testing::Contains(HasSubstr("the new plan separates them")));
  }
}

TEST_F(Rewrites, AnOverlapWithAnAmbiguousViewIsRejected) {
  const ValueId x = builder.add_input({4});
  const ValueId first = builder.add_same_shape_call("aten::sin.out", {x});
  builder.add_call("aten::cos.out", {x, builder.add_view(first, {4})});
  const ValueId ambiguous_view = builder.add_view(first, {1, 4});
  const auto overlapping =
      analyze_program(builder.build_program({builder.add_same_shape_call("aten::mul.out", {ambiguous_view, first})}));
  EXPECT_THROW(replan(*overlapping), TransformRejected);
  EXPECT_THAT(get_error_message([&] { replan(*overlapping); }), HasSubstr("could refer to either"));
}

}  // namespace
}  // namespace ptescope::plan
