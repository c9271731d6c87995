// Tests the backends for which ptescope reads only a header or a manifest from the payload.

#include <schema/enn_generated.h>

#include "tests/backends/vendor_payloads.h"

namespace ptescope::backends::vendor_headers {
namespace {

using namespace vendor_testing;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

/// Returns a program whose payload declares two inputs, one output, 64 bytes of microcode and 32 bytes of weights.
PayloadProgram make_neutron_program(char version) {
  // The NPU's input and output counts, the call's input count, two bytes per NPU input and output, and the version.
  std::string header{2, 1, 2, 0, 0, 0, 0, 1, 0, version};
  header.resize(16);
  // The microcode header's words from index 9: the scratch size; in version 1, the profile size (whose top bit is a
  // flag) and the debug size; then the prefetch size, the input count and the output count.
  const std::string sizes =
      version == 0 ? pack_fields(1000, 500, 2, 1, 0, 0, 0) : pack_fields(1000, 0x80000010, 4, 500, 2, 1, 0);
  return {"NeutronBackend",
          // Words 0 to 8 of the microcode header: word 0 is the magic, 6 the microcode size and 7 the weight size.
          header + pack_fields(0x64434D6E, 0, 0, 0, 0, 0, 64, 32, 0) + sizes + std::string(32, '\0'),
          {{"target", "imxrt700"}}};
}

TEST(Neutron, ReadsTheSizesOfBothVersions) {
  const PayloadSummary summary = get_first_summary(make_neutron_program(0).load());
  EXPECT_THAT(summary.requirements.chips, ElementsAre("imxrt700"));
  EXPECT_EQ(summary.input_count, 2);
  EXPECT_EQ(summary.weight_bytes, 32);
  EXPECT_EQ(summary.workspace_bytes, 1000);

  PayloadProgram program = make_neutron_program(1);
  EXPECT_EQ(get_first_summary(program.load()).workspace_bytes, 1000 + 16 + 4);
  program.compile_specs["fetch_constants_to_sram"] = "True";
  EXPECT_EQ(get_first_summary(program.load()).workspace_bytes, 1000 + 16 + 4 + 500);
  EXPECT_THAT(get_first_delegate(make_neutron_program(2).load()).opaque_reason, HasSubstr("unknown version 2"));
}

PayloadProgram make_neuropilot_program() {
  return {"NeuropilotBackend",
          // The version, the input count, the output count and the byte count of the compiled network.
          pack_fields(char{1}, 2, 1, 3) + "dla",
          {{"platform-config", "mt6989"}, {"ExtractSharedBlobKey", "shared"}}};
}

TEST(Neuropilot, ReadsThePlatformAndReportsMissingSharedWeights) {
  const Program program = make_neuropilot_program().load();
  EXPECT_THAT(get_first_summary(program).requirements.chips, ElementsAre("mt6989"));
  EXPECT_EQ(get_first_summary(program).input_count, 2);
  EXPECT_THAT(program.missing_data, ElementsAre(testing::Field(&MissingData::description, "shared")));
}

TEST(Enn, ReadsTheChipAndTheSharedWeights) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(ptescope::enn::CreateEnnExecuTorchOptions(builder, 9955, 0, 1), "EETO");
  const std::string options(reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize());
  const PayloadProgram program{"EnnBackend",
                               "nnc",
                               {{"enn_compile_options", options}, {"enn_weight_buffer_hash_id", "hash"}},
                               {{"hash", "1234"}}};
  const PayloadSummary summary = get_first_summary(program.load());
  EXPECT_THAT(summary.requirements.chips, ElementsAre("E9955"));
  EXPECT_EQ(get_properties(summary)["Shared weights"], "4 B");
}

PayloadProgram make_core_ai_program(const std::string& packaging_members) {
  return {"CoreAIBackend", "{" + packaging_members + R"(, "export_hash": "ab", "function": "main",
      "input_names": ["x"], "output_names": ["y", "z"], "files": {"model/main": 7}})"};
}

PayloadProgram make_source_bundle_program() {
  return make_core_ai_program(R"("packaging": "aimodel", "min_deployment_version": null)");
}

TEST(CoreAi, ReadsTheOperatingSystemsAndTheFiles) {
  const Program program = make_source_bundle_program().load();
  EXPECT_THAT(get_first_summary(program).requirements.min_os_versions,
              ElementsAre(Pair("iOS", "27"), Pair("macOS", "27")));
  EXPECT_EQ(get_first_summary(program).input_count, 1);
  EXPECT_THAT(program.missing_data, ElementsAre(testing::Field(&MissingData::description, "coreai/ab/model/main")));

  const PayloadProgram compiled = make_core_ai_program(
      R"("packaging": "aimodelc", "min_deployment_version": "27.2", "platform": "iOS", "archs": {"h18p": "path"})");
  EXPECT_THAT(get_first_summary(compiled.load()).requirements.min_os_versions, ElementsAre(Pair("iOS", "27.2")));
  EXPECT_THAT(get_first_delegate(PayloadProgram{"CoreAIBackend", std::string(1000, '[')}.load()).opaque_reason,
              HasSubstr("nested"));
}

TEST(VendorHeaders, CorruptPayloadsLoad) {
  for (const PayloadProgram& program :
       {make_neutron_program(1), make_neuropilot_program(), make_source_bundle_program()})
    expect_corruption_is_contained(program);
}

}  // namespace
}  // namespace ptescope::backends::vendor_headers
