// Tests the MLX backend on real exports. Eager PyTorch computed the expected outputs of the bundles in fixtures/mlx.

#include <random>

#include <schema/mlx_generated.h>

#include "core/backends/mlx/attention_fusion.h"
#include "core/backends/mlx/node_types.h"
#include "core/backends/mlx/operators.h"
#include "core/backends/mlx/type_inference.h"
#include "core/check/check.h"
#include "core/decode/attention.h"
#include "core/format/load.h"
#include "core/partition/partition.h"
#include "core/plan/replan.h"
#include "core/runtime/inputs.h"
#include "core/support/error.h"
#include "tests/decode/session_fixture.h"
#include "tests/runtime/runtime_helpers.h"

namespace ptescope::backends::mlx {
namespace {

using analysis::CacheLayout;
using analysis::StateOwner;
using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;

std::shared_ptr<const analysis::Analysis> load_mlx_bundle(const std::string& name) {
  return load_and_analyze("mlx/" + name + ".bpte");
}

const analysis::MethodAnalysis& get_main_method(const analysis::Analysis& analysis) {
  return analysis.methods[analysis.get_main_method_index()];
}

const Delegate& get_mlx_delegate(const Program& program) { return program.find_method("forward")->delegates.at(0); }

std::vector<std::string> list_operator_names(const Method& method) {
  std::vector<std::string> names;
  for (const Instruction& instruction : method.instructions) {
    if (const KernelCall* call = instruction.get_kernel_call())
      names.push_back(method.operators[call->op].get_full_name());
  }
  return names;
}

/// Returns the description of the `out` argument of the first call of the operator `name`, or "no such call".
std::string describe_first_result(const Method& graph, std::string_view name) {
  for (const Instruction& instruction : graph.instructions) {
    const KernelCall* call = instruction.get_kernel_call();
    if (call && graph.operators[call->op].name == name) return describe_value(graph, graph.find_argument(*call, "out"));
  }
  return "no such call";
}

std::vector<HostValue> to_host_values(const std::vector<Value>& values) {
  return {std::from_range, values | std::views::transform(runtime::to_host_value)};
}

/// A bundle whose MLX payload can be modified in place.
class MlxPayloadEditor {
 public:
  explicit MlxPayloadEditor(const std::string& name) {
    const Program program = format::load_program(get_fixture_path("mlx/" + name + ".bpte"));
    const Blob& payload = get_mlx_delegate(program).payload;
    bytes_ = program.file.bytes.as_string_view();
    payload_offset_ = payload.data() - program.file.bytes.data();
    payload_size_ = payload.size();
  }

  std::span<char> get_payload() { return std::span(bytes_).subspan(payload_offset_, payload_size_); }
  /// The flatbuffer follows the payload's 24-byte header.
  const mlx_delegate::MLXGraph& get_graph() { return *mlx_delegate::GetMLXGraph(get_payload().data() + 24); }

  /// Returns the first instruction of the main chain whose node has the flatbuffer table type `table_name`.
  const mlx_delegate::Instruction& find_instruction(std::string_view table_name) {
    for (const mlx_delegate::Instruction* instruction : *get_graph().instruction_chains()->Get(0)->instructions()) {
      if (instruction->op_type() == get_type_code(table_name)) return *instruction;
    }
    throw_error("the main chain has no {}", table_name);
  }

  /// Returns the flatbuffer union tag of the node type `table_name`. The tags start at 1.
  static std::uint8_t get_type_code(std::string_view table_name) {
    return std::ranges::find(get_node_types(), table_name, &NodeType::table_name) - get_node_types().begin() + 1;
  }

  template <class Number>
  static void set_field(const void* table, int field_id, Number value) {
    ASSERT_TRUE(static_cast<flatbuffers::Table*>(const_cast<void*>(table))
                    ->SetField<Number>(flatbuffers::FieldIndexToOffset(field_id), value));
  }

  Program read_program() const { return format::read_program({{}, Blob::from_string(bytes_)}); }

 private:
  std::string bytes_;
  std::size_t payload_offset_ = 0;
  std::size_t payload_size_ = 0;
};

using MlxBundle = testing::TestWithParam<std::string>;

TEST_P(MlxBundle, ComputesEagerOutputsWithInferredShapes) {
  const auto analysis = load_mlx_bundle(GetParam());
  // PyTorch and MLX round half-precision intermediate results at different steps. The logits of decoder-4bit have
  // magnitudes up to 4.
  const runtime::Tolerance tolerance = GetParam() == "decoder-4bit"  ? runtime::Tolerance{.absolute = 0.1}
                                       : GetParam() == "vit-float16" ? runtime::Tolerance{.absolute = 3e-3}
                                                                     : runtime::Tolerance{};
  runtime::Runtime vulkan_runtime(analysis);
  ASSERT_THAT(analysis->program->bundled_test_cases, testing::Not(IsEmpty()));
  for (const BundledTestCase& test_case : analysis->program->bundled_test_cases) {
    runtime::expect_near(vulkan_runtime.run(analysis->get_main_method_index(), to_host_values(test_case.inputs)),
                         to_host_values(test_case.expected_outputs), tolerance);
  }
  EXPECT_TRUE(analysis->flops.is_complete);
  const Method &method = *get_main_method(*analysis).method, &graph = *get_mlx_delegate(*analysis->program).graph;
  for (const Value& value : graph.values) {
    const auto* tensor = std::get_if<Tensor>(&value);
    EXPECT_TRUE(!tensor || tensor->dynamism != ShapeDynamism::Unbounded) << describe_tensor(*tensor);
  }
  const ValueId last_delegate_output = get_main_method(*analysis).delegate_boundaries.at(0).outputs.back();
  EXPECT_EQ(describe_value(graph, graph.outputs.back()), describe_value(method, last_delegate_output));
  for (const check::Finding& finding : check::run_checks(*analysis))
    EXPECT_NE(finding.severity, check::Severity::Error) << finding.message;
}

INSTANTIATE_TEST_SUITE_P(Mlx, MlxBundle,
                         testing::Values("mobilenet-v3", "resnet", "vit-float16", "whisper", "llama", "decoder-4bit",
                                         "decoder-direct", "decoder-ring", "decoder-runner-cache", "mixture-of-experts",
                                         "scan", "quantized-layers", "input-update"));

TEST(MlxDecoder, AttentionWeightsCoverOnlyTheFilledKeys) {
  decode::SessionFixture session(load_mlx_bundle("decoder-direct"), {1, 17, 40});
  session.advance_tokens(2);
  const auto sites =
      decode::find_attention_sites(session.get_analysis(), session.get_analysis().get_main_method_index());
  const decode::AttentionWeights attention = decode::read_attention_weights(session, sites.at(0), /*batch_index=*/0);
  // The 3 prompt tokens and the first generated token have been processed, so each head attends to 4 keys.
  EXPECT_EQ(std::ranges::count_if(attention.weights, [](float weight) { return weight > 0; }),
            4 * attention.head_count);
}

TEST(MlxAttentionFusion, KeepsSlicesWithANegativeEnd) {
  for (const auto& [end, expected_instruction_count] : {std::pair(3, 1U), std::pair(-1, 3U)}) {
    Method method;
    const auto add_tensor = [&] { return method.values.add(Tensor::make_contiguous(DType::Float32, {1, 1, 4, 2})); };
    const auto add_int = [&](std::int64_t value) { return method.values.add(value); };
    const OperatorId slice = method.operators.add(make_mlx_operator("mlx::slice"));
    const OperatorId sdpa = method.operators.add(make_mlx_operator("mlx::sdpa"));
    const ValueId key = add_tensor(), value = add_tensor(), none = method.values.add(Null());
    std::vector<std::vector<Instruction>> blocks(1);
    for (const ValueId result : {key, value})
      blocks[0].push_back(
          // The arguments are self, dim, start, end, step and out.
          {KernelCall{slice, {add_tensor(), add_int(2), add_int(0), add_int(end), add_int(1), result}}});
    blocks[0].push_back({KernelCall{sdpa, {add_tensor(), key, value, none, none, none, none, add_tensor()}}});
    fuse_cache_slices(method, blocks);
    EXPECT_EQ(blocks[0].size(), expected_instruction_count) << "end = " << end;
  }
}

TEST(MlxState, CachesHaveTheirOwnerAndLayout) {
  for (const auto& [name, owner, layout, context_length] :
       {std::tuple("llama", StateOwner::Delegate, CacheLayout::Direct, 32),
        std::tuple("decoder-4bit", StateOwner::Delegate, CacheLayout::Direct, 32),
        std::tuple("decoder-direct", StateOwner::Delegate, CacheLayout::Direct, 32),
        std::tuple("decoder-ring", StateOwner::Delegate, CacheLayout::Ring, 7),
        std::tuple("decoder-runner-cache", StateOwner::Runner, CacheLayout::Unknown, 32)}) {
    const auto analysis = load_mlx_bundle(name);
    ASSERT_TRUE(analysis->cache) << name;
    EXPECT_EQ(analysis->cache->owner, owner) << name;
    EXPECT_EQ(analysis->cache->layout, layout) << name;
    EXPECT_EQ(analysis->cache->context_length, context_length) << name;
  }
}

TEST(MlxState, BuffersKeepTheirNamesAndAreUpdatedInPlace) {
  const auto analysis = load_mlx_bundle("decoder-direct");
  const std::vector<analysis::StateBuffer>& state = get_main_method(*analysis).state;
  ASSERT_EQ(state.size(), 2U);
  EXPECT_EQ(state[0].name, "cache.k_cache");
  EXPECT_EQ(describe_tensor(state[0].tensor), "float32[1, 2, 32, 8]");
  EXPECT_EQ(state[0].bytes_copied, 2U * 4 * 8 * sizeof(float));  // 2 heads, 4 tokens per call and 8 features.
  EXPECT_THAT(list_operator_names(*get_mlx_delegate(*analysis->program).graph), testing::Not(Contains("mlx::slice")));
}

TEST(MlxState, AMutatedInputIsCallerOwnedAndSurvivesReplan) {
  const auto analysis = load_mlx_bundle("input-update");
  ASSERT_EQ(get_main_method(*analysis).state.size(), 1U);
  EXPECT_EQ(get_main_method(*analysis).state[0].owner, StateOwner::Caller);
  const BundledTestCase& test_case = analysis->program->bundled_test_cases.at(0);
  runtime::Runtime vulkan_runtime(analyze_program(plan::replan(*analysis).program));
  runtime::expect_near(vulkan_runtime.run(0, to_host_values(test_case.inputs)),
                       to_host_values(test_case.expected_outputs));
}

TEST(MlxReader, InfersBoundsThroughScalarArithmetic) {
  const auto analysis = load_mlx_bundle("decoder-ring");
  const Method& graph = *get_mlx_delegate(*analysis->program).graph;
  EXPECT_EQ(describe_first_result(graph, "mlx::rope"), "float32[1, 4, 4, 8]≤");
  EXPECT_EQ(describe_first_result(graph, "mlx::slice"), "float32[1, 2, 4, 8]≤");
}

TEST(MlxReader, AMetalKernelHasShapesButNoCostAndDoesNotRun) {
  const auto analysis = load_mlx_bundle("metal-kernel");
  EXPECT_EQ(describe_first_result(*get_mlx_delegate(*analysis->program).graph, "mlx::metal_kernel"),
            "[float32[1, 3, 2, 4], float32[1, 2, 4, 32]]");
  EXPECT_FALSE(analysis->flops.is_complete);
  EXPECT_THAT(runtime::find_unsupported_instructions(get_main_method(*analysis)).at(0).reason,
              HasSubstr("mlx::metal_kernel"));
}

TEST(MlxReader, ReadsWeightsFromADataFileAndReportsMissingOnes) {
  const Program program = format::load_program(get_fixture_path("mlx/external-weights/model.pte"));
  EXPECT_THAT(program.missing_data, IsEmpty());
  EXPECT_EQ(program.data_files.size(), 1U);

  const auto analysis = analyze_program(format::read_program({{}, program.file.bytes}));
  EXPECT_EQ(analysis->program->missing_data.size(), 2U);
  // 2 FLOPs per multiply-add × 2 rows × 4 input features × 3 output features.
  EXPECT_EQ(analysis->flops.delegated, 2 * 2 * 4 * 3);
  runtime::Runtime vulkan_runtime(analysis);
  const std::vector<HostValue> inputs{runtime::make_float_array({2, 4}, std::vector<float>(8))};
  EXPECT_THAT(get_error_message([&] { vulkan_runtime.run(0, inputs); }), HasSubstr("the data of weight is missing"));
}

TEST(MlxReader, ANewerNodeIsOneOpaqueInstruction) {
  // Each case changes the type code of a node, which is field 0 of its instruction: to an unknown code, or to that of
  // ExpNode, whose schema lacks some of the fields that a TakeNode has.
  for (const auto& [table_name, type_code, operator_name] :
       {std::tuple("SiluNode", std::uint8_t{250}, "mlx::node_250"),
        std::tuple("TakeNode", MlxPayloadEditor::get_type_code("ExpNode"), "mlx::exp")}) {
    MlxPayloadEditor editor("decoder-direct");
    const std::size_t instruction_count = get_mlx_delegate(editor.read_program()).graph->instructions.size();
    MlxPayloadEditor::set_field(&editor.find_instruction(table_name), /*field_id=*/0, type_code);
    const auto analysis = analyze_program(editor.read_program());
    const Delegate& delegate = get_mlx_delegate(*analysis->program);
    ASSERT_TRUE(delegate.graph) << delegate.opaque_reason;
    EXPECT_EQ(delegate.graph->instructions.size(), instruction_count);
    EXPECT_EQ(describe_value(*delegate.graph, delegate.graph->outputs[0]), "float32[1, 4, 64]≤");
    EXPECT_EQ(get_main_method(*analysis).state.size(), 2U);
    EXPECT_FALSE(analysis->flops.is_complete);
    EXPECT_THAT(runtime::find_unsupported_instructions(get_main_method(*analysis)).at(0).reason,
                HasSubstr(operator_name));
  }
}

TEST(MlxReader, ANewerVersionOrARecursiveChainMakesThePayloadOpaque) {
  MlxPayloadEditor newer("scan");
  const_cast<char&>(*newer.get_graph().version()->c_str()) = '3';
  EXPECT_THAT(get_mlx_delegate(newer.read_program()).opaque_reason, HasSubstr("version 3"));

  MlxPayloadEditor recursive("scan");
  // Field 4 of a ScanNode is the index of its body chain. The value 0 makes the main chain the body of its own scan.
  MlxPayloadEditor::set_field<std::int32_t>(recursive.find_instruction("ScanNode").op(), /*field_id=*/4, 0);
  EXPECT_THAT(get_mlx_delegate(recursive.read_program()).opaque_reason, HasSubstr("nested more than"));
}

TEST(MlxReader, ACorruptPayloadIsAnalyzedOrOpaque) {
  std::mt19937 generator(1);
  for (const char* name : {"decoder-ring", "mixture-of-experts", "scan", "metal-kernel"}) {
    const MlxPayloadEditor original(name);
    for (int trial = 0; trial < 100; ++trial) {
      MlxPayloadEditor editor = original;
      // Small values are often valid slots, axes and type codes.
      editor.get_payload()[generator() % editor.get_payload().size()] =
          static_cast<char>(generator() % (trial % 2 ? 256 : 16));
      const auto analysis = analyze_program(editor.read_program());
      const Delegate& delegate = get_mlx_delegate(*analysis->program);
      EXPECT_NE(delegate.graph != nullptr, !delegate.opaque_reason.empty()) << name << ", trial " << trial;
    }
  }
}

TEST(MlxNodeTypes, EachHasAnOperatorWithAParameterForEachOperand) {
  for (const NodeType& type : get_node_types()) {
    if (type.table_name == "NoopNode" || type.table_name == "IfNode" || type.table_name == "ScanNode") continue;
    const OperatorSpec* spec = make_mlx_operator(type.operator_name).spec;
    ASSERT_TRUE(spec) << type.table_name;
    for (const Field& field : type.fields) {
      // An `out` field of type Vid is a scalar result, which is the call's return slot and not a parameter.
      const bool is_implied = field.type == FieldType::Vid && field.parameter == "out";
      // These fields have no parameter: the payload reader itself uses `axes` and `width`, and it ignores `precise`,
      // because ptescope computes every softmax precisely.
      const bool is_dropped = std::ranges::contains(std::array{"", "axes", "width", "precise"}, field.parameter);
      EXPECT_TRUE(is_implied || is_dropped || spec->find_parameter_index(field.parameter))
          << type.table_name << '.' << field.name;
    }
  }
}

TEST(MlxNodeTypes, CumsumWidensOnlyBool) {
  const NodeType& type = get_node_types()[MlxPayloadEditor::get_type_code("CumsumNode") - 1];
  for (const auto& [input_dtype, expected_dtype] :
       {std::pair(DType::Bool, DType::Int32), std::pair(DType::UInt8, DType::UInt8),
        std::pair(DType::Int16, DType::Int16)}) {
    Method method;
    const ValueId input = method.values.add(Tensor::make_contiguous(input_dtype, {4}));
    const ValueId result = method.values.add(make_unknown_tensor()), none = method.values.add(Null());
    const KernelCall call{method.operators.add(make_mlx_operator(type.operator_name)),
                          {input, none, none, none, result}};
    infer_result_dtypes(method, call, type.dtype_rule);
    EXPECT_EQ(method.get_tensor(result)->dtype, expected_dtype) << get_dtype_name(input_dtype);
  }
}

TEST(MlxProfile, LeavesTheSameKernelsUndelegatedAsTheExporter) {
  const auto portable = load_and_analyze("mlx/partition/portable.pte");
  const Method& method = *portable->methods[0].method;
  const partition::MethodPartitioning partitioning =
      partition::partition_program(*portable, {partition::find_profile("mlx")}).at(0);
  std::vector<std::string> predicted;
  for (const auto [name, partition_index] :
       std::views::zip(list_operator_names(method), partitioning.partition_indices)) {
    if (partition_index == partition::MethodPartitioning::kOnCpu) predicted.push_back(name);
  }
  // The MLX examples export without dim order operators.
  std::ranges::replace(predicted, "dim_order_ops::_to_dim_order_copy.out", "aten::_to_copy.out");
  const Program exported = format::load_program(get_fixture_path("mlx/partition/model.pte"));
  EXPECT_THAT(predicted, testing::UnorderedElementsAreArray(list_operator_names(exported.methods[0])));
  EXPECT_THAT(get_mlx_delegate(exported).opaque_reason, IsEmpty());
}

}  // namespace
}  // namespace ptescope::backends::mlx
