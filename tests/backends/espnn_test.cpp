#include "core/analysis/describe.h"
#include "core/analysis/unexamined.h"
#include "tests/backends/vendor_payloads.h"

namespace ptescope::backends::espnn {
namespace {

using namespace vendor_testing;
using testing::HasSubstr;

TEST(EspNn, EveryOperatorOfMobileNetIsKnown) {
  const auto analysis = load_and_analyze("espnn-mobilenet/model.pte");
  EXPECT_THAT(analysis::find_unexamined_parts(*analysis->program), testing::IsEmpty());
  const analysis::MethodAnalysis& graph = *analysis->methods[0].payloads[DelegateId{0}];
  // The first layer has 8 filters of 3×3×3, a stride of 2, and a result of 16×16.
  EXPECT_THAT(analysis::describe_instruction(graph, graph.method->instructions[0]),
              HasSubstr("stride = [2, 2], padding = [1, 1], dilation = [1, 1], groups = 1"));
  // 2 FLOPs per multiply-add × 8 filters × 27 weights per filter × 256 result positions.
  EXPECT_EQ(graph.costs[0].flop_count, 2 * 8 * 27 * 256);
  EXPECT_TRUE(graph.flops.is_complete);
}

TEST(EspNn, StateIsOwnedByTheDelegate) {
  const auto analysis = load_and_analyze("espnn-state/model.pte");
  ASSERT_EQ(analysis->methods[0].state.size(), 1);
  const analysis::StateBuffer& buffer = analysis->methods[0].state[0];
  EXPECT_EQ(buffer.owner, analysis::StateOwner::Delegate);
  EXPECT_EQ(describe_tensor(buffer.tensor), "int8[1, 4, 2, 1]");
  EXPECT_EQ(buffer.initial, analysis::InitialValue::Saved);
  EXPECT_TRUE(buffer.is_written());
}

TEST(EspNn, AnUnknownOpcodeOfVersion5IsOneOpaqueInstruction) {
  // Returns the `TensorRecord` of a float32[4] tensor. The flag 4 marks an input, and 8 marks an output.
  const auto pack_tensor = [](int id, char flags) {
    return pack_fields(id, 0, char{2}, flags, std::uint16_t{1}, 4, 0, 0, 0, 1.0F, 0);
  };
  // The header (version 5, 2 tensors, 1 operation, no parameters or constants), the two tensors, and an
  // `OperationRecord` with opcode 99 that reads tensor 0 and writes tensor 1.
  const std::string payload = "XTS3" + pack_fields(std::uint16_t{5}, 2, 1, 0, 0) + pack_tensor(0, 4) +
                              pack_tensor(1, 8) +
                              pack_fields(char{0}, char{99}, char{1}, char{1}, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0);
  const Program program = PayloadProgram{"EspNNBackend", payload}.load();
  EXPECT_THAT(
      analysis::find_unexamined_parts(program),
      testing::ElementsAre(testing::Field(&analysis::UnexaminedPart::description, HasSubstr("espnn::opcode_99"))));
  EXPECT_EQ(get_first_delegate(program).get_input_count(), 1);
}

TEST(EspNn, CorruptPayloadsLoad) {
  expect_corruption_is_contained({"EspNNBackend", read_fixture_payload("espnn-state/model.pte")});
}

}  // namespace
}  // namespace ptescope::backends::espnn
