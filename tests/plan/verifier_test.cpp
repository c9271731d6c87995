#include <random>

#include "core/ops/axes.h"
#include "core/ops/copy_rules.h"
#include "core/plan/buffer_graph/memory_plan.h"
#include "core/plan/passes/rewrites.h"
#include "core/plan/replan.h"
#include "core/plan/verify/paths.h"
#include "core/plan/verify/verify.h"
#include "tests/support/method_builder.h"
#include "tests/support/random_program.h"
#include "tests/support/testing.h"

namespace ptescope::plan {
namespace {

/// A rewritten method and its witness, which the tests mutate to check that the verifier rejects them.
struct VerifierCase {
  /// Applies `rewrite` to method 0 of `program`. If `rewrite` is empty, only the arena offsets are planned again.
  explicit VerifierCase(Program program, const std::function<void(BufferGraph&)>& rewrite = {})
      : original(analyze_program(std::move(program))) {
    BufferGraph graph(original->methods[0], /*alignment=*/16, /*should_elide_views=*/rewrite != nullptr);
    if (rewrite) rewrite(graph);
    const MemoryPlanOptions options{std::vector<std::uint64_t>(graph.method.arenas.size()), {.effort = 0}};
    // Disable buffer reuse for rewritten methods; otherwise stale bytes could mask a missing write.
    EmittedMethod emitted =
        emit_method(graph, rewrite ? plan_disjoint_offsets(graph) : *plan_offsets(graph, {}, options));
    method = std::move(emitted.method);
    witness = std::move(emitted.witness);
  }

  std::string verify_method() const {
    return find_semantic_difference(original->methods[0], *original->methods[0].method, method, witness)
        .value_or("equivalent");
  }
  Tensor& get_tensor(ValueId value) { return std::get<Tensor>(method.values[value]); }
  KernelCall& find_call(std::string_view name) {
    const auto is_named = [&](const Instruction& instruction) {
      return get_instruction_name(method, instruction) == name;
    };
    return std::get<KernelCall>(std::ranges::find_if(method.instructions, is_named)->call);
  }

  std::shared_ptr<const analysis::Analysis> original;
  Method method;
  TransformWitness witness;
};

TEST(Verifier, RejectsResultThatOverwritesLiveTensor) {
  int mutation_count = 0;
  for (std::uint32_t seed = 0; seed < 300; ++seed) {
    VerifierCase test_case(generate_random_test_case(seed).program);
    ASSERT_EQ(test_case.verify_method(), "equivalent") << seed;
    const analysis::Dataflow& dataflow = test_case.original->methods[0].dataflow;
    std::mt19937 generator(seed);
    const int instruction_index = generator() % test_case.method.instructions.size();
    const analysis::Storage& clobbered = dataflow.storages[analysis::StorageId(generator() % dataflow.storages.size())];
    const analysis::Access& write = dataflow.get_accesses(instruction_index).back();
    const bool is_read_later = std::ranges::any_of(clobbered.accesses, [&](const analysis::Access& access) {
      return access.instruction_index > instruction_index && access.kind == AccessKind::Read;
    });
    if (write.kind != AccessKind::Write || dataflow.storages[write.storage].kind != analysis::StorageKind::Activation ||
        !clobbered.placement || clobbered.kind == analysis::StorageKind::State ||
        !clobbered.is_live(instruction_index) || !is_read_later || &clobbered == &dataflow.storages[write.storage]) {
      continue;
    }
    test_case.method.arenas[0].bytes *= 2;
    for (const ValueId value : dataflow.storages[write.storage].values)
      test_case.get_tensor(value).placement = test_case.get_tensor(clobbered.get_defining_value()).placement;
    EXPECT_NE(test_case.verify_method(), "equivalent") << seed;
    ++mutation_count;
  }
  EXPECT_GT(mutation_count, 10);
}

/// Whether the result of the instruction reaches no output or state, directly or through later instructions. Dead code
/// removal can leave such an instruction if it feeds an unused view, which is retained because it checks shapes.
bool is_effectively_unused(const Method& method, int instruction_index) {
  const analysis::Dataflow dataflow = analysis::analyze_aliases(method);
  const KernelCall& call = *method.instructions[instruction_index].get_kernel_call();
  const auto id = dataflow.get_storage(call.result);
  if (!id || dataflow.storages[*id].is_output || dataflow.storages[*id].kind == analysis::StorageKind::State)
    return false;
  return std::ranges::all_of(dataflow.storages[*id].accesses, [&](const analysis::Access& use) {
    return use.instruction_index <= instruction_index || is_effectively_unused(method, use.instruction_index);
  });
}

TEST(Verifier, RejectsMissingInstruction) {
  for (std::uint32_t seed = 0; seed < 100; ++seed) {
    VerifierCase test_case(generate_random_test_case(seed).program, [](BufferGraph& graph) {
      remove_dead_code(graph);
      alias_copies(graph, CopyScope::FullCopies);
      update_state_in_place(graph);
      compute_in_place(graph);
    });
    ASSERT_EQ(test_case.verify_method(), "equivalent") << seed;
    const int instruction_index = seed % test_case.method.instructions.size();
    const std::string name = get_instruction_name(test_case.method, test_case.method.instructions[instruction_index]);
    // The verifier may accept the removal of these instructions: a `sym_size`, because sizes are checked when the
    // method runs; an unused instruction; and a static `et_view`, whose result has the correct address without the
    // call.
    if (name == "sym_size" || is_effectively_unused(test_case.method, instruction_index) ||
        (name == "et_view" &&
         test_case.method.get_tensor(test_case.method.instructions[instruction_index].get_kernel_call()->result)
                 ->dynamism == ShapeDynamism::Static))
      continue;
    test_case.method.instructions.erase(test_case.method.instructions.begin() + instruction_index);
    test_case.witness.origins.erase(test_case.witness.origins.begin() + instruction_index);
    EXPECT_NE(test_case.verify_method(), "equivalent") << seed << " without " << name;
  }
}

Program make_wide_softmax() {
  MethodBuilder builder;
  const ValueId weights = builder.add_constant({64, 512}, std::vector<float>(32768, 1));
  const ValueId x = builder.add_input({256, 64});
  const ValueId scores = builder.add_call("aten::mm.out", {x, weights, builder.add_tensor({256, 512})});
  const ValueId probabilities =
      builder.add_same_shape_call("aten::_softmax.out", {scores, builder.add_int(1), builder.add_value(false)});
  return builder.build_program(
      {builder.add_call("aten::amax.out", {probabilities, builder.add_int_list({1}), builder.add_value(true),
                                           builder.add_tensor({256, 1})})});
}

TEST(Verifier, ChecksEachSliceOfASplit) {
  const auto split = [](BufferGraph& graph) {
    ASSERT_EQ(split_peak(graph, {}, /*max_growth_bytes=*/100'000).group_count, 1);
  };
  EXPECT_EQ(VerifierCase(make_wide_softmax(), split).verify_method(), "equivalent");

  VerifierCase shifted(make_wide_softmax(), split);
  const ValueId one = shifted.method.values.add(std::int64_t{1});
  shifted.find_call("slice_copy").args[2] = one;  // The start of the first slice, which should be 0.
  EXPECT_THAT(shifted.verify_method(), testing::HasSubstr("wrong slice"));

  VerifierCase shuffled(make_wide_softmax(), split);
  std::ranges::reverse(std::get<TensorList>(shuffled.method.values[shuffled.find_call("cat").args[0]]).items);
  EXPECT_THAT(shuffled.verify_method(), testing::HasSubstr("output 0"));

  VerifierCase wrong_axis(make_wide_softmax(), split);
  for (InstructionOrigin& origin : wrong_axis.witness.origins) {
    if (origin.slice && origin.instruction_index == 1) origin.slice->axis = 1;
  }
  EXPECT_THAT(wrong_axis.verify_method(), testing::HasSubstr("not a parallel axis"));
}

/// `reduction` is the name of an operator with the parameters self, dim and keepdim.
Program make_dynamic_row_reduction(std::string_view reduction) {
  MethodBuilder builder;
  const ValueId weights = builder.add_constant({64, 512}, std::vector<float>(32768, 1));
  const ValueId scores = builder.add_dynamic_call(
      "aten::mm.out", {builder.make_dynamic(builder.add_input({256, 64})), weights}, {256, 512});
  return builder.build_program(
      {builder.add_dynamic_call(reduction, {scores, builder.add_int(1), builder.add_value(true)}, {256, 1})});
}

TEST(Verifier, RejectsEmptySliceForKernelNotInAllowlist) {
  VerifierCase test_case(make_dynamic_row_reduction("aten::any.out"),
                         [](BufferGraph& graph) { ASSERT_EQ(split_peak(graph, {}, 100'000).group_count, 1); });
  ASSERT_EQ(test_case.verify_method(), "equivalent");
  Program with_argmax = *test_case.original->program;
  with_argmax.methods[0].operators.back() = ops::make_operator("aten::argmax.out");
  test_case.original = analyze_program(std::move(with_argmax));
  test_case.method.operators[test_case.find_call("any").op] = ops::make_operator("aten::argmax.out");
  EXPECT_THAT(test_case.verify_method(), testing::HasSubstr("may be empty"));

  BufferGraph graph(test_case.original->methods[0], /*alignment=*/16, /*should_elide_views=*/true);
  EXPECT_EQ(split_peak(graph, {}, 100'000).group_count, 0);
}

// The last slice of a dynamic axis must have the end `kOpenSliceEnd`. The mutation replaces that end by 256, the
// declared upper bound of the axis, and the verifier must reject it.
TEST(Verifier, RejectsALastSliceThatStopsAtTheBound) {
  VerifierCase test_case(make_dynamic_row_reduction("aten::any.out"),
                         [](BufferGraph& graph) { split_peak(graph, {}, 100'000); });
  ASSERT_EQ(test_case.verify_method(), "equivalent");
  const auto open_end = std::ranges::find_if(test_case.method.values, [](const Value& value) {
    return std::holds_alternative<std::int64_t>(value) && std::get<std::int64_t>(value) == ops::kOpenSliceEnd;
  });
  ASSERT_NE(open_end, test_case.method.values.end());
  *open_end = std::int64_t{256};
  EXPECT_THAT(test_case.verify_method(), testing::HasSubstr("wrong slice"));
}

TEST(Verifier, RejectsViewThatIsCorrectOnlyAtUpperBounds) {
  MethodBuilder builder;
  const ValueId x = builder.make_dynamic(builder.add_input({1, 8}));
  const ValueId unsqueezed = builder.add_dynamic_call("aten::unsqueeze_copy.out", {x, builder.add_int(2)}, {1, 8, 1});
  VerifierCase test_case(builder.build_program({builder.add_dynamic_call("aten::sin.out", {unsqueezed}, {1, 8, 1})}),
                         [](BufferGraph& graph) { ASSERT_EQ(alias_copies(graph, CopyScope::FullCopies), 1); });
  ASSERT_EQ(test_case.verify_method(), "equivalent");
  IntList sizes;
  for (const std::int64_t size : {1, -1, 1}) sizes.items.push_back(test_case.method.values.add(size));
  test_case.find_call("et_view").args[1] = test_case.method.values.add(sizes);
  EXPECT_THAT(test_case.verify_method(), testing::HasSubstr("not the original's at every input size"));
}

TEST(Verifier, RejectsAnUpdateInPlaceWhoseIndicesAreNotCheckedFirst) {
  MethodBuilder builder;
  const ValueId cache = builder.add_tensor({64, 4});
  const ValueId rows = builder.add_input({2}, DType::Int64);
  const ValueId values = builder.add_input({2, 4});
  const ValueId updated = builder.add_same_shape_call(
      "aten::index_put.out",
      {cache, builder.add_value(TensorList{{rows}, /*has_optional_items=*/true}), values, builder.add_value(false)});
  builder.add_call("aten::copy_", {cache, updated, builder.add_value(false)});
  VerifierCase test_case(builder.build_program({values}),
                         [](BufferGraph& graph) { ASSERT_EQ(update_state_in_place(graph), 1); });
  ASSERT_EQ(test_case.verify_method(), "equivalent");
  ASSERT_EQ(test_case.method.instructions.size(), 2);
  test_case.method.instructions.erase(test_case.method.instructions.begin());
  test_case.witness.origins.erase(test_case.witness.origins.begin());
  EXPECT_THAT(test_case.verify_method(), testing::HasSubstr("can reject an input after state has changed"));
}

TEST(Verifier, RejectsAWriteToStateThatIsMovedBeforeACheck) {
  MethodBuilder builder;
  const ValueId state = builder.add_tensor({4});
  const ValueId x = builder.add_input({4});
  const ValueId selected = builder.add_same_shape_call("aten::index_select.out",
                                                       {x, builder.add_int(0), builder.add_input({4}, DType::Int64)});
  builder.add_call("aten::copy_", {state, x, builder.add_value(false)});
  VerifierCase test_case(builder.build_program({selected}), [](BufferGraph&) {});
  ASSERT_EQ(test_case.verify_method(), "equivalent");
  std::ranges::reverse(test_case.method.instructions);
  std::ranges::reverse(test_case.witness.origins);
  EXPECT_THAT(test_case.verify_method(), testing::HasSubstr("can reject an input after state has changed"));
}

TEST(Verifier, RejectsAKernelInPlaceInACadenceProgram) {
  MethodBuilder builder;
  const ValueId x = builder.add_same_shape_call(
      "aten::sin.out",
      {builder.add_same_shape_call("cadence::_softmax_f32_f32.out",
                                   {builder.add_input({4}), builder.add_int(0), builder.add_value(false)})});
  const ValueId y = builder.add_same_shape_call("aten::exp.out", {x});
  VerifierCase test_case(builder.build_program({y}));
  test_case.get_tensor(y).placement = test_case.get_tensor(x).placement;
  EXPECT_THAT(test_case.verify_method(), testing::HasSubstr("overwrites one of its own operands"));
}

TEST(Verifier, CoversEveryBranchArmAtAnyProgramSize) {
  constexpr int kBranchCount = 40, kInstructionCount = 100'000;
  for (const bool is_nested : {false, true}) {
    MethodBuilder builder;
    const ValueId condition = builder.add_input({1}, DType::Bool);
    for (int index = 0; index < kBranchCount; ++index) {
      builder.method.instructions.push_back({JumpFalseCall{condition, is_nested ? 2 * kBranchCount : 2 * index + 2}});
      builder.method.instructions.push_back({FreeCall{condition}});
    }
    builder.method.instructions.resize(kInstructionCount, {FreeCall{condition}});

    // Each tuple has the indices of two jumps on the same path, each followed by whether that jump was taken.
    std::set<std::tuple<int, bool, int, bool>> direction_pairs;
    for (verify::PathEnumerator paths(builder.method); paths.start_next_path();) {
      std::map<int, bool> directions;
      for (int index = 0; index < 2 * kBranchCount;) {
        const bool is_taken = directions[index] = paths.decide_jump(index);
        index = is_taken ? std::get<JumpFalseCall>(builder.method.instructions[index].call).target : index + 2;
      }
      for (const auto [first_jump_index, is_first_taken] : directions) {
        for (const auto [second_jump_index, is_second_taken] : directions)
          direction_pairs.emplace(first_jump_index, is_first_taken, second_jump_index, is_second_taken);
      }
    }
    for (int index = 0; index < 2 * kBranchCount; index += 2) {
      for (const bool is_taken : {false, true})
        EXPECT_TRUE(direction_pairs.contains({index, is_taken, index, is_taken})) << index;
    }
    if (!is_nested) {
      // Each ordered pair of distinct jumps has 4 combinations of directions, and a jump paired with itself has 2.
      EXPECT_EQ(direction_pairs.size(), 4 * kBranchCount * (kBranchCount - 1) + 2 * kBranchCount);
    }
  }
}

TEST(Verifier, ChecksTheBytesOfAFoldedConstant) {
  MethodBuilder builder;
  const ValueId weight = builder.add_constant({2, 2}, std::vector<float>{1, 2, 3, 4});
  const ValueId x = builder.add_input({2, 2});
  const ValueId transposed =
      builder.add_same_shape_call("aten::permute_copy.out", {weight, builder.add_int_list({1, 0})});
  VerifierCase test_case(builder.build_program({builder.add_same_shape_call("aten::mm.out", {x, transposed})}),
                         [](BufferGraph& graph) { fold_constants(std::array{&graph}); });
  ASSERT_EQ(test_case.verify_method(), "equivalent");
  // The mutation replaces the result of constant folding by the bytes of the untransposed weight.
  test_case.witness.constants[transposed] = test_case.get_tensor(test_case.find_call("mm").args[1]).data =
      builder.method.get_tensor(weight)->data;
  EXPECT_THAT(test_case.verify_method(), testing::HasSubstr("bytes of its folded constant"));
}

TEST(Verifier, RejectsUnsafeInPlaceKernel) {
  MethodBuilder builder;
  const ValueId x = builder.add_input({4, 4});
  const ValueId lower = builder.add_same_shape_call("aten::tril.out", {x, builder.add_int(0)});
  VerifierCase test_case(builder.build_program({lower}));
  test_case.get_tensor(lower).placement = test_case.get_tensor(x).placement;
  EXPECT_THAT(test_case.verify_method(), testing::HasSubstr("overwrites one of its own operands"));
  test_case.get_tensor(lower).placement->offset = test_case.method.arenas[0].bytes - 16;
  EXPECT_THAT(test_case.verify_method(), testing::HasSubstr("outside arena 1"));
}

TEST(Verifier, FollowsLoopsAndBothArmsOfABranch) {
  for (const std::string name : {"scan-carry", "map-with-cond"}) {
    const VerifierCase valid_case(*load_and_analyze(name + "/model.pte")->program);
    ASSERT_EQ(valid_case.verify_method(), "equivalent");
    // An input that a later iteration or either branch arm still reads must not be overwritten.
    const analysis::Dataflow& dataflow = valid_case.original->methods[0].dataflow;
    int mutation_count = 0;
    for (const analysis::Storage& clobbered : dataflow.storages) {
      for (const analysis::Storage& written_storage : dataflow.storages) {
        if (&clobbered == &written_storage || !is_working_memory(clobbered) || !is_working_memory(written_storage) ||
            written_storage.writers.empty())
          continue;
        const int instruction_index = written_storage.writers[0];
        if (!clobbered.is_live(instruction_index) || !clobbered.is_live(instruction_index + 1) ||
            clobbered.kind != analysis::StorageKind::Input)
          continue;
        VerifierCase test_case = valid_case;
        test_case.method.arenas[0].bytes *= 2;
        for (const ValueId value : written_storage.values)
          test_case.get_tensor(value).placement = test_case.get_tensor(clobbered.get_defining_value()).placement;
        EXPECT_NE(test_case.verify_method(), "equivalent") << name << ", instruction " << instruction_index;
        ++mutation_count;
      }
    }
    EXPECT_GT(mutation_count, 3);
  }
}

TEST(Verifier, AcceptsRenumberedDynamicTensorThatIsNeverWritten) {
  MethodBuilder builder;
  const ValueId input = builder.add_input({4});
  builder.add_same_shape_call("aten::neg.out", {input});  // Its removal renumbers the later values.
  const ValueId unwritten = builder.make_dynamic(builder.add_tensor({4}));
  // The shape of `magnitude` derives from that of `unwritten`.
  const ValueId magnitude = builder.add_dynamic_call("aten::abs.out", {unwritten}, {4});
  const ValueId result = builder.add_dynamic_call("aten::mul.out", {input, magnitude}, {4});
  const Replan replanned = replan(*analyze_program(builder.build_program({result})));
  EXPECT_EQ(replanned.program.methods[0].instructions.size(), 2);
  EXPECT_THAT(replanned.methods[0].notes, testing::Not(testing::Contains(testing::HasSubstr("verifier"))));
}

}  // namespace
}  // namespace ptescope::plan
