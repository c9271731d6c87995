#include "core/analysis/describe.h"
#include "core/analysis/unexamined.h"
#include "core/program/tensor_encoding.h"
#include "tests/backends/vendor_payloads.h"

namespace ptescope::backends::openvino {
namespace {

using namespace vendor_testing;
using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> list_instruction_names(const Method& graph) {
  std::vector<std::string> names;
  names.reserve(graph.instructions.size());
  for (const Instruction& instruction : graph.instructions) names.push_back(get_instruction_name(graph, instruction));
  return names;
}

/// Returns a program whose payload is an export of OpenVINO's CPU plugin, without the optional headers. Layer 1 of the
/// model has `type` and the XML `attributes`, and reads the layer `producer_id`.
PayloadProgram make_plain_export(const std::string& type, int producer_id, const std::string& attributes = "") {
  const std::string xml = fmt::format(
      R"(<?xml version="1.0"?><net version="11"><layers>
      <layer id="0" type="Parameter"><output><port id="0" precision="FP32"><dim>4</dim></port></output></layer>
      <layer id="1" type="{}"><data {}/><input><port id="0"/></input><output><port id="1" precision="FP32"><dim>4</dim></port></output></layer>
      <layer id="2" type="Result"><input><port id="0"/></input></layer></layers><edges>
      <edge from-layer="{}" from-port="0" to-layer="1" to-port="0"/>
      <edge from-layer="1" from-port="1" to-layer="2" to-port="0"/></edges></net>)",
      type, attributes, producer_id);
  // The 48-byte table has an offset and a size for each of the custom data, the constants and the XML.
  return {"OpenvinoBackend", pack_fields(std::array<std::uint64_t, 6>{48, 0, 48, 0, 48, xml.size()}) + xml};
}

TEST(Openvino, EveryOperatorOfMobileNetIsKnown) {
  const auto analysis = load_and_analyze("openvino-mobilenet/model.pte");
  EXPECT_THAT(analysis::find_unexamined_parts(*analysis->program), testing::IsEmpty());
  const analysis::MethodAnalysis& graph = *analysis->methods[0].payloads[DelegateId{0}];
  // The first layer has 8 filters of 3×3×3, a stride of 2, and a result of 16×16.
  EXPECT_THAT(analysis::describe_instruction(graph, graph.method->instructions[0]),
              HasSubstr("strides = [2, 2], pads_begin = [1, 1]"));
  // 2 FLOPs per multiply-add × 8 filters × 27 weights per filter × 256 result positions.
  EXPECT_EQ(graph.costs[0].flop_count, 2 * 8 * 27 * 256);
  EXPECT_EQ(analysis::describe_values(*graph.method, graph.method->outputs), "float32[1, 10]");
  EXPECT_EQ(get_properties(get_first_summary(*analysis->program))["OpenVINO"], "2026.5.1");
}

TEST(Openvino, ReadsVariablesFusedLayersAndPackedWeights) {
  const auto analysis = load_and_analyze("openvino-state/model.pte");
  const Method& graph = *get_first_delegate(*analysis->program).graph;
  EXPECT_THAT(list_instruction_names(graph),
              ElementsAre("ReadValue", "FullyConnectedCompressed", "Add", "Tanh", "Assign"));
  ASSERT_EQ(analysis->methods[0].state.size(), 1);
  const analysis::StateBuffer& buffer = analysis->methods[0].state[0];
  EXPECT_EQ(buffer.name, "total");
  EXPECT_EQ(buffer.owner, analysis::StateOwner::Delegate);
  EXPECT_EQ(buffer.initial, analysis::InitialValue::Saved);

  // The 4-bit elements are packed into bytes whose values count up from 0, so byte 0x21 holds the elements 66 and 67,
  // which are 1 and 2.
  const Tensor& weight = *graph.get_tensor(graph.find_argument(*graph.instructions[1].get_kernel_call(), "weight"));
  EXPECT_EQ(weight.get_size_bytes(), 256);
  EXPECT_EQ(decode_tensor(weight).data.read<std::uint16_t>(66), 0x0201);
}

TEST(Openvino, ADynamicGraphHasUnknownCosts) {
  const auto analysis = load_and_analyze("openvino-dynamic/model.pte");
  const Method& graph = *get_first_delegate(*analysis->program).graph;
  EXPECT_EQ(describe_value(graph, graph.inputs[0]), "float32[?, 8]");
  EXPECT_FALSE(analysis->flops.is_complete);
  EXPECT_EQ(analysis->methods[0].delegate_boundaries[0].workspace_bytes, std::nullopt);
}

TEST(Openvino, AnUnknownLayerIsOneOpaqueInstruction) {
  EXPECT_THAT(analysis::find_unexamined_parts(make_plain_export("Future", /*producer_id=*/0).load()),
              ElementsAre(testing::Field(&analysis::UnexaminedPart::description, HasSubstr("openvino::Future"))));
  EXPECT_THAT(analysis::find_unexamined_parts(make_plain_export("ReLU", /*producer_id=*/0).load()), testing::IsEmpty());
}

TEST(Openvino, AnAttributeIsANumberOnlyIfAllOfItsTextParses) {
  const Program program = make_plain_export("Clamp", /*producer_id=*/0, R"(min="0.0" max="6.5x")").load();
  const Method& graph = *get_first_delegate(program).graph;
  const KernelCall& call = *graph.instructions.at(0).get_kernel_call();
  EXPECT_THAT(graph.get_if<double>(graph.find_argument(call, "min")), testing::Pointee(0.0));
  EXPECT_THAT(graph.get_if<std::string>(graph.find_argument(call, "max")), testing::Pointee(std::string("6.5x")));
}

TEST(Openvino, ACycleIsRejected) {
  EXPECT_THAT(get_first_delegate(make_plain_export("ReLU", /*producer_id=*/1).load()).opaque_reason,
              HasSubstr("earlier layer"));
}

TEST(Openvino, AnotherDeviceHasOnlyATarget) {
  const Program program = PayloadProgram{"OpenvinoBackend", "compiled", {{"device", "NPU"}}}.load();
  EXPECT_EQ(get_first_summary(program).target, "NPU");
  EXPECT_EQ(get_first_delegate(program).graph, nullptr);
}

TEST(Openvino, CorruptPayloadsLoad) {
  expect_corruption_is_contained({"OpenvinoBackend", read_fixture_payload("openvino-state/model.pte")});
}

}  // namespace
}  // namespace ptescope::backends::openvino
