#include "core/plan/bounds.h"

#include "core/analysis/shape_inference.h"
#include "core/ops/shapes.h"
#include "core/plan/recipe.h"
#include "core/plan/verify/bounds_check.h"
#include "core/runtime/interpreter.h"
#include "core/runtime/runtime.h"
#include "core/support/error.h"
#include "tests/support/method_builder.h"
#include "tests/support/random_program.h"
#include "tests/support/testing.h"

namespace ptescope::plan {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Method make_constant_method(const std::string& name, const Value& value) {
  Method method{name};
  method.outputs.push_back(method.values.add(value));
  return method;
}

/// Embeds up to 100 tokens. Outputs the embeddings, the embeddings from row 3 on, and `table[token_count:]`.
Program make_embedding_program() {
  MethodBuilder builder;
  const auto make_dynamic = [&](ValueId value) { return builder.make_dynamic(value); };
  const ValueId table = builder.add_constant({100, 8}, std::vector<float>(800));
  const ValueId tokens = make_dynamic(builder.add_input({1, 100}, DType::Int64));
  const ValueId rows = builder.add_call(
      "aten::embedding.out", {table, tokens, builder.add_int(-1), builder.add_value(false), builder.add_value(false),
                              make_dynamic(builder.add_tensor({1, 100, 8}))});
  const ValueId tail_rows = builder.add_call("aten::slice_copy.Tensor_out",
                                             {rows, builder.add_int(1), builder.add_int(3), builder.add_none(),
                                              builder.add_int(1), make_dynamic(builder.add_tensor({1, 97, 8}))});
  const ValueId token_count = builder.add_call("aten::sym_size.int", {tokens, builder.add_int(1), builder.add_int(0)});
  const ValueId table_tail =
      builder.add_call("aten::slice_copy.Tensor_out", {table, builder.add_int(0), token_count, builder.add_none(),
                                                       builder.add_int(1), make_dynamic(builder.add_tensor({99, 8}))});
  Program program = builder.build_program({rows, tail_rows, table_tail});
  program.methods.push_back(make_constant_method("get_max_seq_len", std::int64_t{101}));
  program.methods.push_back(make_constant_method("use_kv_cache", true));
  return program;
}

/// Returns the embedding program with its upper bounds reduced by `request`, a value of the `--max-shape` option:
/// either a token count, or `[METHOD:]INPUT_INDEX=SHAPE`, where SHAPE is sizes joined by "x".
Program apply_max_shape(const std::string& request) {
  std::vector<std::string> notes;
  return reduce_shape_bounds(*analyze_program(make_embedding_program()), std::array{request}, notes);
}

TEST(Bounds, DependentBoundsShrinkUnlessTheyGrowAsTheInputShrinks) {
  for (const std::string request : {"20", "0=1x20", "forward:0=1x20"}) {
    const Method method = apply_max_shape(request).methods[0];
    EXPECT_THAT(method.get_tensor(method.inputs[0])->sizes, ElementsAre(1, 20));
    EXPECT_THAT(method.get_tensor(method.outputs[0])->sizes, ElementsAre(1, 20, 8));
    EXPECT_THAT(method.get_tensor(method.outputs[1])->sizes, ElementsAre(1, 17, 8));
    EXPECT_THAT(method.get_tensor(method.outputs[2])->sizes, ElementsAre(99, 8));
  }
}

TEST(Bounds, MetadataIsUpdatedAndTheContextLengthIsPreserved) {
  const Program program = apply_max_shape("20");
  EXPECT_THAT(program.get_metadata("get_max_seq_len"), ElementsAre(20));
  EXPECT_THAT(program.get_metadata("get_max_context_len"), ElementsAre(101));
  EXPECT_THAT(program.get_metadata("get_is_ring_only"), ElementsAre(0));
}

// Without `get_is_ring_only`, ExecuTorch's text runner treats the KV cache as a ring buffer if `get_max_seq_len` is
// less than the context length.
TEST(Bounds, TheVerifierRejectsMetadataFromWhichTheRunnerInfersARing) {
  Program program = apply_max_shape("20");
  EXPECT_EQ(find_runner_difference(make_embedding_program(), program), std::nullopt);
  std::erase_if(program.methods, [](const Method& method) { return method.name == "get_is_ring_only"; });
  EXPECT_THAT(find_runner_difference(make_embedding_program(), program), testing::Optional(HasSubstr("as a ring")));
  std::erase_if(program.methods, [](const Method& method) { return method.name == "get_max_context_len"; });
  EXPECT_THAT(find_runner_difference(make_embedding_program(), program),
              testing::Optional(HasSubstr("a different context length")));
}

TEST(Bounds, ASizeThatIsNotMonotonicKeepsItsLargestValue) {
  MethodBuilder builder;
  const ValueId length = builder.add_call(
      "aten::sym_size.int", {builder.make_dynamic(builder.add_input({127})), builder.add_int(0), builder.add_int(0)});
  const ValueId remainder =
      builder.add_call("executorch_prim::mod.Scalar", {length, builder.add_int(8), builder.add_int(0)});
  const ValueId filled =
      builder.add_dynamic_call("aten::full.out", {builder.add_value(IntList{{remainder}}), builder.add_int(1)}, {7});
  const Program original = builder.build_program({filled});
  std::vector<std::string> notes;
  Method method = reduce_shape_bounds(*analyze_program(original), std::array{std::string("0=66")}, notes).methods[0];
  EXPECT_THAT(method.get_tensor(filled)->sizes, ElementsAre(7));
  EXPECT_EQ(find_unproved_bound(original.methods[0], method), std::nullopt);
  std::get<Tensor>(method.values[filled]).sizes = {2};
  EXPECT_THAT(find_unproved_bound(original.methods[0], method), testing::Optional(HasSubstr("not proved to fit")));
}

/// Runs method 0, and returns the actual shape of each tensor that an instruction wrote.
std::map<ValueId, Shape> run_and_get_shapes(runtime::Runtime& runtime, const analysis::MethodAnalysis& method,
                                            std::span<const HostValue> inputs) {
  std::map<ValueId, Shape> shapes;
  runtime.begin_call(0, inputs);
  while (const auto instruction_index = runtime.get_next_instruction()) {
    runtime.step();
    for (const ValueId value : runtime::get_instruction_outputs(method, *instruction_index)) {
      if (method.method->get_tensor(value)) shapes[value] = {};
    }
  }
  for (auto& [value, shape] : shapes) shape = std::get<Array>(runtime.read_value(value)).sizes;
  return shapes;
}

/// Checks, for each call, that equal symbolic dims have equal sizes within their inferred ranges, and that the inferred
/// concrete shapes equal the actual ones.
TEST(Bounds, InferredShapesAgreeWithExecution) {
  int dynamic_program_count = 0;
  for (std::uint32_t seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    const auto test_case = generate_random_test_case(seed);
    const auto analysis = analyze_program(test_case.program);
    const Method& method = *analysis->methods[0].method;
    const ops::SymbolicShapes shapes = analysis::infer_shapes(method);
    if (shapes.has_fixed_shape(method.inputs[0])) continue;
    ++dynamic_program_count;
    runtime::Runtime runtime(analysis);
    for (const auto& inputs : test_case.call_inputs) {
      std::map<ValueId, Shape> input_shapes;
      for (const auto [input, array] : std::views::zip(method.inputs, inputs))
        input_shapes[input] = std::get<Array>(array).sizes;
      const ops::SymbolicShapes concrete_shapes = analysis::infer_concrete_shapes(method, input_shapes);
      std::map<Hash64, std::int64_t> sizes_by_dim_hash;
      for (const auto& [value, actual] : run_and_get_shapes(runtime, analysis->methods[0], inputs)) {
        SCOPED_TRACE(fmt::format("value {}", to_index(value)));
        EXPECT_EQ(ops::get_fixed_sizes(concrete_shapes.get_shape(value)).value_or(actual), actual);
        for (const auto [dim, size] : std::views::zip(shapes.get_shape(value), actual)) {
          EXPECT_TRUE(shapes.get_range(dim).contains(size));
          EXPECT_EQ(sizes_by_dim_hash.try_emplace(dim.get_hash(), size).first->second, size);
        }
      }
    }
  }
  EXPECT_GT(dynamic_program_count, 2);
}

/// Applies the `--max-shape` values `requests` to a method with two dynamic inputs of at most [8, 4], to which
/// `add_calls` adds the instructions. Returns the error message, or an empty string if the requests are accepted.
std::string get_rejection_message(const std::function<ValueId(MethodBuilder&, ValueId, ValueId)>& add_calls,
                                  const std::vector<std::string>& requests) {
  MethodBuilder builder;
  const ValueId x = builder.make_dynamic(builder.add_input({8, 4})),
                y = builder.make_dynamic(builder.add_input({8, 4}));
  const auto analysis = analyze_program(builder.build_program({add_calls(builder, x, y)}));
  std::vector<std::string> notes;
  try {
    reduce_shape_bounds(*analysis, requests, notes);
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

TEST(Bounds, InputsThatMustAgreeAreReducedTogether) {
  const auto multiply = [](MethodBuilder& builder, ValueId x, ValueId y) {
    return builder.add_dynamic_call("aten::mul.out", {x, y}, {8, 4});
  };
  EXPECT_THAT(get_rejection_message(multiply, {"0=5x4"}),
              HasSubstr("instruction 0 (mul): size 5 cannot be broadcast to 8"));
  EXPECT_EQ(get_rejection_message(multiply, {"0=5x4", "1=5x4"}), "");
  EXPECT_EQ(get_rejection_message(multiply, {"0=1x4"}), "");

  const auto overwrite_rows = [](MethodBuilder& builder, ValueId x, ValueId y) {
    return builder.add_dynamic_call(
        "aten::slice_scatter.out",
        {x, y, builder.add_int(0), builder.add_none(), builder.add_none(), builder.add_int(1)}, {8, 4});
  };
  EXPECT_THAT(get_rejection_message(overwrite_rows, {"1=5x4"}), HasSubstr("sizes 5 and 8 must be equal"));
  EXPECT_EQ(get_rejection_message(overwrite_rows, {"0=5x4", "1=5x4"}), "");
}

TEST(Bounds, ABoundThatFollowsFromTheRequestedOneIsReducedWithIt) {
  const auto concatenate = [](MethodBuilder& builder, ValueId x, ValueId y) {
    return builder.add_dynamic_call("aten::cat.out", {builder.add_value(TensorList{{x, y}}), builder.add_int(1)},
                                    {8, 8});
  };
  EXPECT_EQ(get_rejection_message(concatenate, {"0=5x4"}), "");
}

TEST(Bounds, AnInputThatIsTooSmallForAnOperatorIsRejected) {
  const auto select_row = [](MethodBuilder& builder, ValueId x, ValueId) {
    return builder.add_dynamic_call("aten::select_copy.int_out", {x, builder.add_int(0), builder.add_int(3)}, {4});
  };
  EXPECT_THAT(get_rejection_message(select_row, {"0=3x4"}), HasSubstr("index 3 is out of range for an axis of size 3"));
  EXPECT_EQ(get_rejection_message(select_row, {"0=4x4"}), "");

  const auto unfold_rows = [](MethodBuilder& builder, ValueId x, ValueId) {
    return builder.add_dynamic_call("aten::unfold_copy.out",
                                    {x, builder.add_int(0), builder.add_int(3), builder.add_int(1)}, {6, 4, 3});
  };
  EXPECT_THAT(get_rejection_message(unfold_rows, {"0=2x4"}), HasSubstr("the window size must be at most 2, got 3"));
  EXPECT_EQ(get_rejection_message(unfold_rows, {"0=3x4"}), "");
}

TEST(Bounds, ARuleForConcreteShapesRejectsInvalidCalls) {
  const auto scale_diagonal = [](MethodBuilder& builder, ValueId x, ValueId) {
    const ValueId diagonal = builder.add_dynamic_call(
        "aten::diagonal_copy.out", {x, builder.add_int(0), builder.add_int(0), builder.add_int(1)}, {4});
    return builder.add_dynamic_call("aten::mul.out", {diagonal, builder.add_constant({4}, std::vector<float>(4))}, {4});
  };
  EXPECT_THAT(get_rejection_message(scale_diagonal, {"0=3x4"}), HasSubstr("size 3 cannot be broadcast to 4"));
  EXPECT_EQ(get_rejection_message(scale_diagonal, {"0=4x4"}), "");

  const auto normalize = [](MethodBuilder& builder, ValueId x, ValueId) {
    const ValueId weight = builder.add_constant({4}, std::vector<float>(4));
    return builder.add_dynamic_call("et_vk::rms_norm.default", {x, weight, builder.add_value(1e-5)}, {8, 4});
  };
  EXPECT_THAT(get_rejection_message(normalize, {"0=8x3"}), HasSubstr("axis 0 of weight must have size 3, got 4"));
  EXPECT_EQ(get_rejection_message(normalize, {"0=5x4"}), "");
}

TEST(Bounds, AnInputOfAKernelThatDoesNotResizeItsResultKeepsItsBound) {
  const auto apply_softmax = [](MethodBuilder& builder, ValueId x, ValueId) {
    return builder.add_dynamic_call("cadence::_softmax_f32_f32.out", {x, builder.add_int(1), builder.add_none()},
                                    {8, 4});
  };
  EXPECT_THAT(get_rejection_message(apply_softmax, {"0=5x4"}), HasSubstr("self must keep the size 8, got 5"));
  EXPECT_EQ(get_rejection_message(apply_softmax, {"1=5x4"}), "");
}

TEST(Bounds, ASliceThatIsAlwaysEmptyUnderTheNewBoundIsVerified) {
  MethodBuilder builder;
  const ValueId x = builder.make_dynamic(builder.add_input({48, 4}));
  const ValueId tail = builder.add_dynamic_call(
      "aten::slice_copy.Tensor_out",
      {x, builder.add_int(0), builder.add_int(32), builder.add_none(), builder.add_int(1)}, {16, 4});
  const auto original = analyze_program(
      builder.build_program({builder.add_dynamic_call("aten::flip.out", {tail, builder.add_int_list({1})}, {16, 4})}));
  const Replan result = apply_recipe(*original, {.max_shapes = {"0=32x4"}}).replan;
  EXPECT_THAT(result.methods[0].notes, testing::IsEmpty());
  EXPECT_EQ(result.methods[0].working_after, 32 * 16 + 16);
}

TEST(Bounds, AnInvalidRequestReportsTheCause) {
  EXPECT_THAT(get_error_message([] { apply_max_shape("0=1x200"); }),
              HasSubstr("does not reduce the bounds of input 0 of forward"));
  EXPECT_THAT(get_error_message([] { apply_max_shape("200"); }), HasSubstr("no method has a dynamic sequence bound"));
  EXPECT_THAT(get_error_message([] { apply_max_shape("other:0=1x2"); }), HasSubstr("matches no dynamic input"));
  for (const char* request : {"", "0", "0=", "0=1x", "x=1", "12k"}) {
    EXPECT_THAT(get_error_message([&] { apply_max_shape(request); }), HasSubstr("expected a token count")) << request;
  }
}

}  // namespace
}  // namespace ptescope::plan
