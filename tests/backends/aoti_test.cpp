// Tests the readers of the CUDA and Metal backends, whose payloads AOTInductor (AOTI) compiles.

#include "core/check/check.h"
#include "core/plan/replan.h"
#include "core/support/files.h"
#include "tests/backends/vendor_payloads.h"

namespace ptescope::backends::aoti {
namespace {

using namespace vendor_testing;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kCudaFixture = "cuda-weights/model.pte";

/// Returns `text` with a 32-bit length prefix.
std::string pack_string(const std::string& text) { return pack_fields(static_cast<int>(text.size())) + text; }

/// Returns the weight table entry of a float32[4] weight whose storage key is its name.
std::string pack_weight(const std::string& name) {
  return pack_string(name) + pack_string(name) +
         // The storage bytes, dtype (float32), device type (CUDA), storage offset, rank, size and stride.
         pack_fields(std::uint64_t{16}, 6, 1, std::int64_t{0}, 1, std::int64_t{4}, std::int64_t{1});
}

TEST(Cuda, ReadsTheTargetsAndTheWeightTable) {
  const Program program = format::load_program(get_fixture_path(kCudaFixture));
  const PayloadSummary summary = get_first_summary(program);
  EXPECT_THAT(program.missing_data, testing::IsEmpty());
  EXPECT_EQ(summary.target, "sm_80, sm_86, PTX for sm_90 or later");
  EXPECT_THAT(summary.requirements.gpu_architectures, ElementsAre(80, 86));
  EXPECT_EQ(summary.requirements.min_gpu_architecture, 90);
  // The fixture's two weights have storages of 128 and 32 bytes.
  EXPECT_EQ(summary.weight_bytes, 128 + 32);
  ASSERT_EQ(summary.weights.size(), 2);
  EXPECT_EQ(summary.weights[0].name, "linear.weight");
  EXPECT_THAT(summary.weights[0].dim_order, ElementsAre(1, 0));
  EXPECT_EQ(summary.weights[1].data.read<float>(0), 4);  // Its storage offset is four elements.
}

TEST(Cuda, MissingWeightsAreReported) {
  const auto analysis = analyze_program(format::read_program({{}, map_file(get_fixture_path(kCudaFixture))}));
  const std::vector<check::Finding> findings = check::run_checks(*analysis);
  const auto finding = std::ranges::find(findings, "missing-data", &check::Finding::rule);
  ASSERT_NE(finding, findings.end());
  EXPECT_THAT(finding->message, HasSubstr("cuda_fqn_weight:cuda:linear.weight"));
  EXPECT_EQ(finding->bytes, 128 + 32);
}

TEST(Cuda, ReadsTheEarlierTableAndChecksStorageSizes) {
  // The payload has the magic of format version 3, which ExecuTorch 1.5 wrote, then the named data key of the compiled
  // library, the weight count and the weight table.
  const PayloadProgram payload_program{.backend = "CudaBackend",
                                       .payload = "ETCUDAFQN3" + pack_string("library") + pack_fields(2) +
                                                  pack_weight("w") + pack_weight("__et_offgraph_kv_0"),
                                       .named_data = {{"library", "code"}, {"w", "too short"}}};
  const Program program = payload_program.load();
  EXPECT_EQ(get_first_summary(program).target, "");
  // `__et_offgraph_kv_0` is a KV cache buffer, so it does not count as a weight.
  EXPECT_EQ(get_first_summary(program).weights.size(), 1);
  ASSERT_EQ(program.missing_data.size(), 1);
  EXPECT_EQ(program.missing_data[0].description, "w (expected 16 bytes, stored as 9)");
}

TEST(Cuda, ReplanKeepsThePayloadAndItsAlignedNamedData) {
  const auto original = load_and_analyze(kCudaFixture);
  const Blob file = format::serialize_to_blob(plan::replan(*original).program);
  const Program result = format::read_program({{}, file});
  EXPECT_EQ(get_first_delegate(result).payload.as_string_view(), read_fixture_payload(kCudaFixture));
  EXPECT_EQ(result.named_data.size(), 3);
  for (const auto& [key, entry] : result.named_data) {
    // Each entry is a stub for a compiled library, whose contents are its own key. It was exported 4096-byte aligned.
    EXPECT_EQ(entry.data.as_string_view(), key);
    EXPECT_EQ((entry.data.data() - file.data()) % 4096, 0) << key;
  }
}

TEST(Cuda, CorruptPayloadsLoad) { expect_corruption_is_contained({"CudaBackend", read_fixture_payload(kCudaFixture)}); }

TEST(Metal, ReadsTheMinimumOsVersionAndTheWeightSize) {
  // A Mach-O header, a 16-byte command of another type, and LC_BUILD_VERSION for macOS 14.2.
  const std::string library =
      pack_fields(0xFEEDFACF, 0, 0, 0, 2, 0, 0, 0, 0x19, 16, 0, 0, 0x32, 24, 1, 0x000E0200, 0, 0);
  const Program program = PayloadProgram{.backend = "MetalBackend",
                                         .payload = "ab_so_blob\ncd_weights_blob",
                                         .named_data = {{"ab_so_blob", library}, {"cd_weights_blob", "12345"}}}
                              .load();
  EXPECT_EQ(get_first_summary(program).target, "macOS 14.2");
  EXPECT_EQ(get_first_summary(program).weight_bytes, 5);
  EXPECT_THAT(program.missing_data, testing::IsEmpty());
}

TEST(Metal, AnEmptyPayloadUsesTheKeysOfItsMethod) {
  const Program program =
      PayloadProgram{"MetalBackend", "", {{"method_name", "encode"}}, {{"encode_so_blob", "code"}}}.load();
  EXPECT_EQ(get_first_summary(program).weight_bytes, std::nullopt);
  EXPECT_THAT(program.missing_data, ElementsAre(testing::Field(&MissingData::description, "encode_weights_blob")));
}

}  // namespace
}  // namespace ptescope::backends::aoti
