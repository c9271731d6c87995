// Tests payloads that no released exporter writes: node types from upstream's main branch, and unknown node types.

#include <schema/vulkan_generated.h>
#include <schema/xnnpack_generated.h>

#include "core/check/check.h"
#include "core/format/load.h"
#include "core/format/save.h"
#include "core/report/summary.h"
#include "tests/runtime/runtime_helpers.h"

namespace ptescope::format {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// Serializes, loads and analyzes a program that makes one delegate call of `payload`, a finished flatbuffer.
std::shared_ptr<const analysis::Analysis> load_payload(const std::string& backend,
                                                       const flatbuffers::FlatBufferBuilder& payload,
                                                       const Shape& input_sizes, const Shape& output_sizes) {
  MethodBuilder builder;
  const Blob bytes = Blob::from_string({reinterpret_cast<const char*>(payload.GetBufferPointer()), payload.GetSize()});
  const std::vector arguments{builder.add_input(input_sizes), builder.add_tensor(output_sizes)};
  builder.method.instructions.push_back({DelegateCall{builder.method.delegates.add({backend, bytes}), arguments}});
  return analyze_program(read_program({"model.pte", serialize_to_blob(builder.build_program({arguments[1]}))}));
}

std::vector<check::Finding> list_not_examined_findings(const analysis::Analysis& analysis) {
  std::vector<check::Finding> findings = check::run_checks(analysis, {});
  std::erase_if(findings, [](const check::Finding& finding) { return finding.rule != "not-examined"; });
  return findings;
}

const analysis::MethodAnalysis& get_payload_analysis(const analysis::Analysis& analysis) {
  return *analysis.methods[0].payloads.front();
}

std::vector<std::string> list_operator_names(const analysis::Analysis& analysis) {
  const Method& graph = *get_payload_analysis(analysis).method;
  std::vector<std::string> names;
  for (const Instruction& instruction : graph.instructions)
    names.push_back(graph.operators[instruction.get_kernel_call()->op].get_full_name());
  return names;
}

/// Returns the indices of the payload's instructions that write the value at `value_index`.
std::vector<int> list_writers(const analysis::Analysis& analysis, int value_index) {
  const analysis::Dataflow& dataflow = get_payload_analysis(analysis).dataflow;
  return dataflow.storages[dataflow.get_storage(ValueId{value_index}).value()].writers;
}

/// Builds an XNNPACK payload. In `Create_XNNNode1x1(builder, a, b)`, `a` is the id of the input tensor and `b` is the
/// id of the output tensor.
class XnnpackPayload : public testing::Test {
 protected:
  /// The values of a tensor's `flags`: internal to the graph, an external input, or an external output.
  static constexpr std::uint32_t kInternal = 0, kInput = 1, kOutput = 2;

  /// Creates a tensor whose id is the next index in `values`. A `constant_index` of 0 means that it has no data.
  /// `external_id` is the index among the delegate call's arguments: 0 for the input and 1 for the output.
  flatbuffers::Offset<xnn::XNNTensorValue> create_tensor(const std::vector<std::uint32_t>& dims, std::uint32_t flags,
                                                         xnn::XNNDatatype type, std::uint32_t constant_index = 0) {
    return xnn::CreateXNNTensorValueDirect(builder, type, dims.size(), &dims, constant_index,
                                           /*external_id=*/flags == kOutput, flags, values.size());
  }
  void add_tensor(const std::vector<std::uint32_t>& dims, std::uint32_t flags,
                  xnn::XNNDatatype type = xnn::XNNDatatype::xnn_datatype_fp32) {
    values.push_back(
        xnn::CreateXValue(builder, xnn::XValueUnion::XNNTensorValue, create_tensor(dims, flags, type).Union()));
  }
  void add_node(xnn::XNodeUnion type, auto table) { nodes.push_back(xnn::CreateXNode(builder, type, table.Union())); }

  /// Finishes the graph and returns the analysis of a program that calls it. `constant_data` has constant index 1.
  std::shared_ptr<const analysis::Analysis> load(const Shape& input_sizes, const Shape& output_sizes,
                                                 const std::vector<std::uint8_t>& constant_data = {}) {
    const std::vector constants{xnn::CreateBuffer(builder), xnn::CreateBufferDirect(builder, &constant_data)};
    xnn::FinishXNNGraphBuffer(builder,
                              xnn::CreateXNNGraphDirect(builder, /*version=*/"0", &nodes, &values, /*num_externs=*/2,
                                                        /*input_ids=*/nullptr, /*output_ids=*/nullptr, &constants));
    return load_payload("XnnpackBackend", builder, input_sizes, output_sizes);
  }

  flatbuffers::FlatBufferBuilder builder;
  std::vector<flatbuffers::Offset<xnn::XValue>> values;
  std::vector<flatbuffers::Offset<xnn::XNode>> nodes;
};

TEST_F(XnnpackPayload, RunsStaticMax) {
  add_tensor({2, 3}, kInput);
  add_tensor({2}, kOutput);
  const std::vector<std::uint32_t> axes{1};
  // Node type 51 is XNNStaticMax.
  add_node(xnn::XNodeUnion{51}, xnn::Create_XNNStaticReduceDirect(builder, &axes, /*input_id=*/0, /*output_id=*/1));
  const auto analysis = load({2, 3}, {2});
  runtime::Runtime runtime(analysis, runtime::make_validation_options());
  EXPECT_THAT(runtime::to_doubles(
                  runtime::run_first_method(runtime, {runtime::make_float_array({2, 3}, {1, 5, 2, -7, -3, -4})})[0]),
              ElementsAre(5, -3));
  EXPECT_THAT(list_not_examined_findings(*analysis), testing::IsEmpty());
}

TEST_F(XnnpackPayload, RunsTwoBitWeightsWhoseRowsShareAByte) {
  add_tensor({1, 3}, kInput);
  const std::vector scales{1.0F, 0.5F};
  // Datatype 15 is xnn_datatype_qcint2.
  const auto weight = xnn::CreateXNNQuantizedTensorValue(
      builder, create_tensor({2, 3}, kInternal, xnn::XNNDatatype{15}, /*constant_index=*/1),
      xnn::XNNQuantParams::PerChannelQuant, xnn::CreatePerChannelQuantDirect(builder, &scales).Union());
  values.push_back(xnn::CreateXValue(builder, xnn::XValueUnion::XNNQuantizedTensorValue, weight.Union()));
  add_tensor({1, 2}, kOutput);
  // The bias id 0xFFFFFFFF means that there is no bias.
  add_node(xnn::XNodeUnion::XNNFullyConnected, xnn::CreateXNNFullyConnected(builder, /*input1_id=*/0, /*filter_id=*/1,
                                                                            /*bias_id=*/0xFFFFFFFF, /*output_id=*/2));
  // The weight's rows are [1, -2, -1] and [0, 1, -2], as 2-bit values packed from the lowest bits of each byte.
  const auto analysis = load({1, 3}, {1, 2}, {0b00'11'10'01, 0b10'01});
  const Tensor& tensor = *get_payload_analysis(*analysis).method->get_tensor(ValueId{1});
  EXPECT_EQ(describe_tensor(tensor), "int2[2, 3]");
  EXPECT_EQ(read_dequantized_element(tensor, 5), -1);
  runtime::Runtime runtime(analysis, runtime::make_validation_options());
  EXPECT_THAT(
      runtime::to_doubles(runtime::run_first_method(runtime, {runtime::make_float_array({1, 3}, {1, 10, 100})})[0]),
      ElementsAre(-119, -95));
}

TEST_F(XnnpackPayload, UnknownNodeIsOneOpaqueInstructionAndIsReported) {
  for (const std::uint32_t flags : {kInput, kInternal, kInternal, kOutput}) add_tensor({4}, flags);
  add_node(xnn::XNodeUnion::XNNAbs, xnn::Create_XNNNode1x1(builder, 0, 1));
  // Node type 200 is not in the schema. Its table has the layout of a leaky ReLU from tensor 1 to tensor 2.
  add_node(xnn::XNodeUnion{200}, xnn::CreateXNNLeakyReLU(builder, 0.5, 1, 2));
  add_node(xnn::XNodeUnion::XNNNegate, xnn::Create_XNNNode1x1(builder, 2, 3));
  const auto analysis = load({4}, {4});
  EXPECT_THAT(list_operator_names(*analysis), ElementsAre("xnnpack::abs", "xnnpack::node_type_200", "xnnpack::neg"));
  EXPECT_THAT(get_payload_analysis(*analysis).method->instructions[1].get_kernel_call()->args, ElementsAre(ValueId{1}));
  EXPECT_THAT(list_writers(*analysis, 2), ElementsAre(1));
  EXPECT_THAT(analysis->methods[0].state, testing::IsEmpty());

  const std::vector<check::Finding> findings = list_not_examined_findings(*analysis);
  ASSERT_EQ(findings.size(), 1);
  EXPECT_THAT(findings[0].message, testing::ContainsRegex("is newer than.*1 call of xnnpack::node_type_200"));
  EXPECT_EQ(findings[0].locations.at(0).instruction_index, 0);
  const Json file = report::serialize_summary(*analysis, /*include_instructions=*/false)["file"];
  EXPECT_EQ(file["newer_than_tool"], true);
  EXPECT_EQ(file["not_examined"].at(0)["kind"], "operator");
  EXPECT_THAT(runtime::find_unsupported_instructions(analysis->methods[0]).at(0).reason,
              HasSubstr("node 1 of the XnnpackBackend payload"));
}

TEST_F(XnnpackPayload, UnknownNodeWithOperandsInAVectorKeepsTheGraphConnected) {
  for (const std::uint32_t flags : {kInput, kInternal, kInternal, kOutput}) add_tensor({4}, flags);
  add_node(xnn::XNodeUnion::XNNAbs, xnn::Create_XNNNode1x1(builder, 0, 1));
  const std::vector<std::uint32_t> operands{1, 2};
  add_node(xnn::XNodeUnion{200}, xnn::CreateXNNStaticConstantPadDirect(builder, &operands));
  add_node(xnn::XNodeUnion::XNNNegate, xnn::Create_XNNNode1x1(builder, 2, 3));
  const auto analysis = load({4}, {4});
  EXPECT_THAT(get_payload_analysis(*analysis).method->instructions[1].get_kernel_call()->args,
              testing::Contains(ValueId{1}));
  EXPECT_THAT(list_writers(*analysis, 2), ElementsAre(1));
}

TEST_F(XnnpackPayload, UnknownDatatypeOrFieldMakesOnlyItsNodesOpaque) {
  add_tensor({4}, kInput);
  add_tensor({4}, kInternal, xnn::XNNDatatype{99});
  for (const std::uint32_t flags : {kInternal, kInternal, kOutput}) add_tensor({4}, flags);
  add_node(xnn::XNodeUnion::XNNConvert, xnn::Create_XNNNode1x1(builder, 0, 1));
  add_node(xnn::XNodeUnion::XNNConvert, xnn::Create_XNNNode1x1(builder, 1, 2));
  add_node(xnn::XNodeUnion::XNNNegate, xnn::Create_XNNNode1x1(builder, 2, 3));
  // A unary node has three fields: the input id (3), the output id (4) and the flags (0). This table has the layout of
  // a binary node, so its fourth field (7) is unknown.
  add_node(xnn::XNodeUnion::XNNAbs, xnn::Create_XNNNode2x1(builder, 3, 4, 0, 7));
  const auto analysis = load({4}, {4});
  EXPECT_THAT(list_operator_names(*analysis),
              ElementsAre("xnnpack::convert.datatype_99", "xnnpack::convert.datatype_99", "xnnpack::neg",
                          "xnnpack::abs.unknown_fields"));
  EXPECT_THAT(list_writers(*analysis, 2), ElementsAre(1));
}

TEST(UnreadablePayload, IsReportedAsFinding) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(xnn::CreateXNNGraph(builder), "XN02");
  const std::vector<check::Finding> findings =
      list_not_examined_findings(*load_payload("XnnpackBackend", builder, {1}, {1}));
  ASSERT_EQ(findings.size(), 1);
  EXPECT_THAT(findings[0].message, testing::ContainsRegex("corrupt, or newer.*1 payload of XnnpackBackend"));
}

class VulkanPayload : public testing::Test {
 protected:
  static constexpr std::int8_t kFloat32 = 5;  // VkDataType::FLOAT32 in upstream's schema.

  void add_tensor(std::int8_t type = kFloat32, bool is_persistent = false) {
    const std::vector<std::uint32_t> dims{4};
    // An id of -1 means no constant or no shared memory object. 255 is the schema's default for `storage_type` and
    // `memory_layout`, and 127 is its default for `staging_datatype`.
    const auto tensor =
        vkgraph::CreateVkTensorDirect(builder, type, &dims, /*constant_id=*/-1, /*mem_obj_id=*/-1, /*storage_type=*/255,
                                      /*memory_layout=*/255, /*staging_datatype=*/127, is_persistent);
    values.push_back(vkgraph::CreateVkValue(builder, vkgraph::GraphTypes::VkTensor, tensor.Union()));
  }
  /// Each entry of `arguments` is an index into `values`.
  void add_call(const char* name, const std::vector<int>& arguments) {
    calls.push_back(vkgraph::CreateOperatorCallDirect(builder, /*node_id=*/0, name, &arguments));
  }

  /// Finishes the graph and returns the analysis of a program that calls it. The graph's input is the first entry of
  /// `values`, and its output is the last.
  std::shared_ptr<const analysis::Analysis> load() {
    const std::vector<std::uint32_t> inputs{0}, outputs{static_cast<std::uint32_t>(values.size() - 1)};
    vkgraph::FinishVkGraphBuffer(builder,
                                 vkgraph::CreateVkGraphDirect(builder, "0", &calls, &values, &inputs, &outputs));
    return load_payload("VulkanBackend", builder, {4}, {4});
  }

  flatbuffers::FlatBufferBuilder builder;
  std::vector<flatbuffers::Offset<vkgraph::VkValue>> values;
  std::vector<flatbuffers::Offset<vkgraph::OperatorCall>> calls;
};

TEST_F(VulkanPayload, UnknownValueTypeOrDatatypeMakesOnlyItsCallsOpaque) {
  add_tensor();
  values.push_back(vkgraph::CreateVkValue(builder, vkgraph::GraphTypes{77}, vkgraph::CreateNull(builder).Union()));
  add_tensor();
  add_tensor();
  add_tensor(/*type=*/42);
  add_call("aten.mul.Scalar", {0, 1, 2});
  add_call("aten.neg.default", {2, 3});
  add_call("aten.abs.default", {3, 4});
  const auto analysis = load();
  EXPECT_THAT(list_operator_names(*analysis),
              ElementsAre("aten::mul.Scalar.value_type_77", "aten::neg.out", "aten::abs.default.datatype_42"));
  EXPECT_EQ(list_not_examined_findings(*analysis).size(), 1);
}

TEST_F(VulkanPayload, UnknownOperatorMayWriteAPersistentTensor) {
  add_tensor();
  add_tensor(kFloat32, /*is_persistent=*/true);
  add_tensor();
  add_call("et_vk.future.default", {0, 1, 2});
  const auto analysis = load();
  EXPECT_THAT(list_writers(*analysis, 1), ElementsAre(0));
  EXPECT_THAT(list_writers(*analysis, 0), testing::IsEmpty());
}

}  // namespace
}  // namespace ptescope::format
