#include <bit>

#include <schema/qnn_context_generated.h>
#include <schema/qnn_options_generated.h>

#include "core/diff/diff.h"
#include "core/report/summary.h"
#include "tests/backends/vendor_payloads.h"

namespace ptescope::backends::qnn {
namespace {

using namespace vendor_testing;
using testing::ElementsAre;
using testing::HasSubstr;

std::string get_builder_bytes(const flatbuffers::FlatBufferBuilder& builder) {
  return {reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()};
}

/// Returns a compile spec for HTP (Hexagon Tensor Processor) V75. With several `soc_models`, which are Qualcomm's chip
/// ids, it describes a multi-chip build.
std::string build_compile_spec(const std::vector<int>& soc_models) {
  using namespace qnn_options;
  flatbuffers::FlatBufferBuilder builder;
  // 75 is the HTP architecture, and 8 is the size of its tightly coupled memory in MB.
  const auto add_soc = [&](int model) { return CreateSocInfo(builder, model, CreateHtpInfo(builder, 75, 8)); };
  std::vector<flatbuffers::Offset<QnnExecuTorchTarget>> targets;
  targets.reserve(soc_models.size());
  for (const int model : soc_models) targets.push_back(CreateQnnExecuTorchTarget(builder, add_soc(model)));
  const auto target_options = targets.size() > 1 ? CreateQnnExecuTorchTargetOptionsDirect(builder, &targets) : 0;
  const auto backend = CreateQnnExecuTorchBackendOptions(builder, 2, CreateQnnExecuTorchHtpBackendOptions(builder));
  builder.Finish(CreateQnnExecuTorchOptions(builder, add_soc(soc_models[0]), backend, target_options));
  return get_builder_bytes(builder);
}

/// Returns a payload with a context binary of two graphs. "prefill" has two inputs. "decode" has one input and a
/// mutable buffer.
std::string build_context_payload(const char* sdk_build, int soc_model, float scale) {
  using namespace qnn_context;
  flatbuffers::FlatBufferBuilder builder;
  const auto add_tensor = [&](const char* name, std::uint32_t data_type) {
    const std::vector<std::uint32_t> dimensions{1, 4};
    return CreateTensorDirect(builder, data_type, 2, &dimensions, name, QuantizationEncoding::ScaleOffset,
                              CreateScaleOffset(builder, scale, -128).Union());
  };
  const auto add_graph = [&](const char* name, const char* second_input) {
    // The data type codes are int32 (0x032), and 16-bit (0x416) and 8-bit (0x408) unsigned fixed point.
    const std::vector inputs{add_tensor("input_0_tokens", 0x032), add_tensor(second_input, 0x416)};
    const std::vector outputs{add_tensor("output_logits", 0x408)};
    const auto info = CreateGraphInfoV1Direct(builder, name, 2, &inputs, 1, &outputs);
    return CreateGraphInfo(builder, GraphInfoVersion::GraphInfoV3,
                           CreateGraphInfoV3(builder, CreateGraphInfoV2(builder, info)).Union());
  };
  const std::vector graphs{add_graph("prefill", "input_1_mask"), add_graph("decode", "input_1_mutbuf_0_cache")};
  // Two 32-bit integers: the constant 1, and the HTP architecture, V79.
  const std::vector<std::uint8_t> htp_metadata{1, 0, 0, 0, 79, 0, 0, 0};
  const auto info = CreateBinaryInfoV3Direct(builder, sdk_build, 2, &graphs, &htp_metadata, soc_model);
  builder.Finish(CreateMetadata(builder, CreateBinaryInfo(builder, BinaryInfoVersion::BinaryInfoV3, info.Union())));
  const std::uint64_t metadata_bytes = builder.GetSize(), compiled_bytes = 32;
  // The context binary starts with a 40-byte header: four big-endian words, of which the first two are the version,
  // then the size of the metadata, and the offset and size of the compiled graphs.
  const std::string binary = pack_fields(std::byteswap(2), std::byteswap(3), 0, std::byteswap(1), metadata_bytes,
                                         40 + metadata_bytes, compiled_bytes) +
                             get_builder_bytes(builder) + std::string(compiled_bytes, '\0');
  // ExecuTorch's 256-byte header has a magic number, a signature and the size of the context binary.
  std::string header = pack_fields(0x5678ABCD, std::int64_t{0}, std::uint64_t{binary.size()});
  header.resize(256);
  return header + binary;
}

/// `soc_model` is the chip in the context binary; 69 is SM8750. The compile spec always names chip 57, SM8650.
PayloadProgram make_qnn_program(const char* sdk_build = "v2.37.0", int soc_model = 69, float scale = 0.25F) {
  return {.backend = "QnnBackend",
          .payload = build_context_payload(sdk_build, soc_model, scale),
          .compile_specs = {{"qnn_compile_spec", build_compile_spec({57})}},
          .method_names = {"prefill", "decode"}};
}

TEST(Qnn, ReadsTheChipAndTheSignatureFromTheContextBinary) {
  const auto analysis = analyze_program(make_qnn_program().load());
  const Json call =
      report::serialize_summary(*analysis, /*include_instructions=*/false)["methods"][0]["delegate_calls"][0];
  EXPECT_EQ(call["target"], "SM8750");
  EXPECT_EQ(call["requirements"]["chips"], Json::array({"SM8750"}));
  EXPECT_EQ(call["properties"]["Architecture"], "V79");
  EXPECT_EQ(call["properties"]["SDK build"], "v2.37.0");
  EXPECT_EQ(call["split_inferred"], false);
  EXPECT_FALSE(call["graphs"][0]["inputs"][0].contains("scale"));
  EXPECT_EQ(call["graphs"][0]["inputs"][1]["dtype"], "uint16");
  EXPECT_EQ(call["graphs"][0]["inputs"][1]["scale"], 0.25);
  EXPECT_EQ(call["graphs"][0]["inputs"][1]["zero_point"], 128);
}

TEST(Qnn, EachMethodOfASharedBinaryUsesItsOwnGraph) {
  const auto analysis = analyze_program(make_qnn_program().load());
  EXPECT_EQ(analysis->methods[0].delegate_boundaries[0].inputs.size(), 2);
  EXPECT_EQ(analysis->methods[1].delegate_boundaries[0].inputs.size(), 1);
  EXPECT_TRUE(get_first_summary(*analysis->program, 0).state.empty());
  EXPECT_THAT(get_first_summary(*analysis->program, 1).state,
              ElementsAre(testing::Field(&Tensor::name, "input_1_mutbuf_0_cache")));
}

TEST(Qnn, UnknownMetadataLeavesTheChipOfTheCompileSpec) {
  PayloadProgram program = make_qnn_program();
  program.payload[256 + 3] = 9;  // Corrupts the first word of the context binary, which follows a 256-byte header.
  const PayloadSummary summary = get_first_summary(program.load());
  EXPECT_EQ(summary.target, "SM8650");
  EXPECT_EQ(get_properties(summary)["Architecture"], "V75");
  EXPECT_THAT(get_properties(summary)["Context metadata"], HasSubstr("unknown header"));
  EXPECT_EQ(summary.input_count, std::nullopt);
}

TEST(Qnn, OnlyKnownChipsOfPrecompiledPayloadsAreRequired) {
  const auto get_chips = [](const std::vector<int>& soc_models) {
    const PayloadProgram program{"QnnBackend", "PK\x03\x04", {{"qnn_compile_spec", build_compile_spec(soc_models)}}};
    return get_first_summary(program.load()).requirements.chips;
  };
  // The SoC models 57 and 69 are SM8650 and SM8750, and 999 is unknown.
  EXPECT_THAT(get_chips({57, 69}), ElementsAre("SM8650", "SM8750"));
  EXPECT_THAT(get_chips({57, 999}), ElementsAre());
  EXPECT_THAT(get_chips({57}), ElementsAre());
}

TEST(Qnn, DiffReportsTheChipTheSdkAndTheScales) {
  const auto before = analyze_program(make_qnn_program().load());
  const auto after = analyze_program(make_qnn_program("v2.40.0", 87, 0.5F).load());
  EXPECT_THAT(diff::compare_programs(*before, *before).changes, testing::IsEmpty());
  std::vector<std::string> messages;
  for (const diff::DiffChange& change : diff::compare_programs(*before, *after).changes)
    messages.push_back(change.message);
  ASSERT_FALSE(messages.empty());
  EXPECT_EQ(messages[0], "Target of QnnBackend changed from SM8750 to SM8850.");
  EXPECT_THAT(messages, testing::Contains("SDK build of QnnBackend changed from v2.37.0 to v2.40.0."));
  EXPECT_THAT(messages, testing::Contains(HasSubstr("scale 0.25, zero point 128 → 16 bits, per tensor, scale 0.5")));
}

TEST(Qnn, CorruptPayloadsLoad) { expect_corruption_is_contained(make_qnn_program()); }

}  // namespace
}  // namespace ptescope::backends::qnn
