#include <algorithm>

#include "core/backends/xnnpack/serializer.h"
#include "core/backends/xnnpack/surgery.h"
#include "core/check/check.h"
#include "core/format/load.h"
#include "tests/support/testing.h"

namespace ptescope::check {
namespace {

using testing::HasSubstr;

std::vector<Finding> check_payloads(Program program) {
  std::vector<Finding> findings;
  std::ranges::find(get_all_rules(), "invalid-payload", &Rule::name)
      ->run(*analyze_program(std::move(program)), /*target=*/{}, findings);
  return findings;
}

/// Returns the first delegate call of the method `forward` of `program`, and that method.
std::pair<Method&, DelegateCall&> get_first_delegate_call(Program& program) {
  Method& method = *std::ranges::find(program.methods, "forward", &Method::name);
  const auto is_delegate_call = [](const Instruction& instruction) { return instruction.get_delegate_call(); };
  return {method, std::get<DelegateCall>(std::ranges::find_if(method.instructions, is_delegate_call)->call)};
}

/// Returns an XNNPACK program whose payload has `replacement` at `offset` bytes after the identifier of its flatbuffer.
Program patch_xnnpack_flatbuffer(std::ptrdiff_t offset, std::string_view replacement) {
  std::string bytes(load_program(get_fixture_path("xnnpack-8da4w/model.pte")).file.bytes.as_string_view());
  bytes.replace(bytes.find("XN01") + offset, replacement.size(), replacement);
  return format::read_program({"patched.pte", Blob::from_string(bytes)});
}

// export_invalid_payloads.py confirms each effect, and each fix, on the stock runtime.
TEST(InvalidPayload, ReportsFaultyExportsAndNotTheirFixes) {
  using enum RuntimeEffect;
  const std::tuple<std::string, std::string, RuntimeEffect, std::string> cases[] = {
      {"bias-matrix", "bias shape", WrongValues, "node 0 (fully_connected) has a bias of shape [6, 6]"},
      {"bias-column", "bias shape", WrongValues, "node 0 (fully_connected) has a bias of shape [6, 1]"},
      {"permuted-square", "dim order", WrongValues, "argument 0 is float32[2, 6, 6] with the dim order (0, 2, 1)"},
      {"permuted-rectangle", "dim order", FailsToRun, "node 0 (fully_connected) needs a last dimension of size 6"},
      {"single-channel", "dim order", FailsToRun, "with the dim order (0, 2, 3, 1)"},
      {"shared-bias", "bias scale", WrongValues, "node 4 (fully_connected) has an int32 bias of scale"},
      {"shared-bias-per-channel", "datatype", FailsToLoad, "node 6 (conv2d) has the unsupported datatypes"},
      {"shared-dynamic-quantization", "dynamic quantization", WrongValues, "with the 1x1 convolution at node 2"},
      {"padded-output", "datatype", FailsToLoad, "node 4 (pad) has the unsupported datatypes (fp32) → qint8"},
      {"padded-output", "unwritten output", WrongValues, "no node writes argument 2"},
      {"scale-range", "scale range", FailsToLoad, "which must be below 256"},
  };
  for (const auto& [name, subject, effect, text] : cases) {
    SCOPED_TRACE(name);
    const auto findings = check_payloads(load_program(get_fixture_path("invalid-payloads/" + name + ".pte")));
    EXPECT_THAT(findings, testing::Each(testing::Field(&Finding::method, "faulty")));
    const auto finding = std::ranges::find(findings, subject, &Finding::subject);
    ASSERT_NE(finding, findings.end());
    EXPECT_EQ(finding->severity, Severity::Error);
    EXPECT_EQ(finding->effect, effect);
    EXPECT_THAT(finding->message, HasSubstr(text));
    EXPECT_EQ(finding->locations.size(), 1);
  }
}

TEST(InvalidPayload, AcceptsTheOtherFixtures) {
  int delegated_program_count = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(get_fixture_path(""))) {
    if (entry.path().filename() != "model.pte" && entry.path().extension() != ".bpte") continue;
    Program program = load_program(entry.path());
    if (std::ranges::all_of(program.methods, [](const Method& method) { return method.delegates.empty(); })) continue;
    ++delegated_program_count;
    for (const Finding& finding : check_payloads(std::move(program))) ADD_FAILURE() << entry << ": " << finding.message;
  }
  EXPECT_GT(delegated_program_count, 20);
}

TEST(InvalidPayload, ReportsACorruptPayloadButNotANewerOne) {
  // The offset of the root table precedes the identifier.
  const std::vector<Finding> findings = check_payloads(patch_xnnpack_flatbuffer(-4, "\xF0\xFF\xFF\x0F"));
  ASSERT_EQ(findings.size(), 1);
  EXPECT_EQ(findings[0].subject, "corrupt");
  EXPECT_EQ(findings[0].severity, Severity::Error);
  EXPECT_EQ(findings[0].effect, RuntimeEffect::FailsToLoad);
  EXPECT_THAT(check_payloads(patch_xnnpack_flatbuffer(0, "XN02")), testing::IsEmpty());
}

TEST(InvalidPayload, OnlyWarnsIfJustTheUpperBoundsAreIncompatible) {
  Program program = load_program(get_fixture_path("xnnpack-8da4w/model.pte"));
  const auto [method, call] = get_first_delegate_call(program);
  auto& input = std::get<Tensor>(method.values[call.args.front()]);
  input.sizes.front() *= 2;
  EXPECT_THAT(check_payloads(program), testing::ElementsAre(testing::Field(&Finding::severity, Severity::Error)));
  input.dynamism = ShapeDynamism::Bounded;
  const std::vector<Finding> findings = check_payloads(program);
  ASSERT_EQ(findings.size(), 1);
  EXPECT_EQ(findings[0].subject, "dynamic shape");
  EXPECT_EQ(findings[0].severity, Severity::Warning);
}

TEST(InvalidPayload, ConflictOfUpperBoundsIsAnErrorIfTheLargestInputsReachThem) {
  Program program = load_program(get_fixture_path("invalid-payloads/shared-bias.pte"));
  std::erase_if(program.methods, [](const Method& method) { return method.name != "fixed"; });
  program.methods[0].name = "forward";
  const auto [method, call] = get_first_delegate_call(program);
  backends::xnnpack::GraphComposer composer;
  std::vector<ValueId> operands;
  for (const int index : {0, 1}) {
    auto& input = std::get<Tensor>(method.values[call.args[index]]);
    input.dynamism = ShapeDynamism::Bounded;
    input.sizes.back() -= index;
    operands.push_back(composer.add_input(Tensor::make_contiguous(DType::Float32, input.sizes)));
  }
  const ValueId sum =
      composer.add_tensor(Tensor::make_contiguous(DType::Float32, method.get_tensor(call.args[0])->sizes));
  const ValueId none = composer.add_value(Null());
  composer.add_node("xnnpack::add", {operands[0], operands[1], none, none, sum});
  composer.add_output(sum);
  method.delegates[call.delegate].payload =
      backends::xnnpack::serialize_graph(std::move(composer).finish(), program.named_data);
  const std::vector<Finding> findings = check_payloads(program);
  ASSERT_EQ(findings.size(), 1);
  EXPECT_EQ(findings[0].subject, "dynamic shape");
  EXPECT_EQ(findings[0].severity, Severity::Error);
}

TEST(InvalidPayload, ChecksTheCapacityOfAnOutputOnlyForOneDynamicInput) {
  Program program = load_program(get_fixture_path("invalid-payloads/shared-bias.pte"));
  std::erase_if(program.methods, [](const Method& method) { return method.name != "fixed"; });
  program.methods[0].name = "forward";
  const auto [method, call] = get_first_delegate_call(program);
  auto& output = std::get<Tensor>(method.values[call.args.back()]);
  output.dynamism = ShapeDynamism::Bounded;
  --output.sizes.front();
  std::get<Tensor>(method.values[call.args[0]]).dynamism = ShapeDynamism::Bounded;
  EXPECT_THAT(check_payloads(program), testing::ElementsAre(testing::Field(&Finding::subject, "shape")));
  std::get<Tensor>(method.values[call.args[1]]).dynamism = ShapeDynamism::Bounded;
  EXPECT_THAT(check_payloads(program), testing::IsEmpty());
}

TEST(InvalidPayload, ValidatesCallsInsideANestedProgram) {
  Program program = load_program(get_fixture_path("xnnpack-8da4w/model.pte"));
  const auto [method, call] = get_first_delegate_call(program);
  std::get<Tensor>(method.values[call.args.front()]).sizes.front() *= 2;
  DelegateCall outer_call{.args = method.inputs};
  outer_call.args.append_range(method.outputs);
  outer_call.delegate = method.delegates.add(
      {.backend = "ExecutorBackend", .payload = program.file.bytes, .graph = std::make_shared<const Method>(method)});
  method.instructions = {{outer_call}};
  EXPECT_THAT(check_payloads(program),
              testing::Contains(testing::Field(&Finding::message, HasSubstr("inside the delegate at #0"))));
}

TEST(InvalidPayload, ReportsTheCallsThatExceedTheSignatureLimit) {
  Program program = load_program(get_fixture_path("xnnpack-8da4w/model.pte"));
  const auto [method, first_call] = get_first_delegate_call(program);
  DelegateCall call = first_call;
  Tensor input = *method.get_tensor(call.args.front());
  for (int index = 0; index < 17; ++index) {
    ++input.sizes.front();
    call.args.front() = method.values.add(input);
    method.instructions.push_back({call});
  }
  const std::vector<Finding> findings = check_payloads(program);
  const auto note = std::ranges::find(findings, "not validated", &Finding::subject);
  ASSERT_NE(note, findings.end());
  EXPECT_EQ(note->locations.size(), 2);
}

TEST(InvalidPayload, ALostOutputIsAnErrorOnlyForAModeledBackend) {
  Program program = load_program(get_fixture_path("indirect-frozen/model.pte"));
  for (const Severity severity : {Severity::Error, Severity::Warning}) {
    const std::vector<Finding> findings = run_checks(*analyze_program(program), /*target=*/{});
    const auto finding = std::ranges::find(findings, "lost output", &Finding::subject);
    ASSERT_NE(finding, findings.end());
    EXPECT_EQ(finding->severity, severity);
    const auto [method, call] = get_first_delegate_call(program);
    method.delegates[call.delegate].backend = "OtherBackend";
  }
}

TEST(InvalidPayload, ComparesTheArgumentsOfAnotherBackendWithItsGraph) {
  Program program = load_program(get_fixture_path("bundles/vulkan-int8-transposed.bpte"));
  const auto [method, call] = get_first_delegate_call(program);
  Shape& sizes = std::get<Tensor>(method.values[call.args.front()]).sizes;
  sizes.back() *= 2;
  std::vector<Finding> findings = check_payloads(program);
  ASSERT_EQ(findings.size(), 1);
  EXPECT_EQ(findings[0].subject, "argument shape");
  // This shape has the declared element count, but not the convolution's channel count.
  sizes[1] /= 2;
  findings = check_payloads(program);
  ASSERT_EQ(findings.size(), 1);
  EXPECT_EQ(findings[0].subject, "shape");
  EXPECT_EQ(findings[0].severity, Severity::Warning);
}

}  // namespace
}  // namespace ptescope::check
