// Tests the graphs of the native backend, as delegate payloads and as .ptn packages, and the KV cache that the runner
// (the application that calls the model) owns.

#include <random>

#include "core/analysis/describe.h"
#include "core/backends/native/operator_matching.h"
#include "core/backends/native/weight_encodings.h"
#include "core/check/check.h"
#include "core/decode/attention.h"
#include "core/decode/decoder.h"
#include "core/decode/generate.h"
#include "core/diff/diff.h"
#include "core/format/npy.h"
#include "core/format/runner_cache.h"
#include "core/format/zip_archive.h"
#include "core/report/summary.h"
#include "core/runtime/compare.h"
#include "core/runtime/method_calls.h"
#include "core/support/files.h"
#include "tests/backends/vendor_payloads.h"

namespace ptescope::backends::native {
namespace {

using analysis::StateBuffer;
using analysis::StateOwner;
using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr const char* kSharedStatePackage = "native-shared-state/model.ptn";
constexpr const char* kRunnerCachePackage = "native-runner-cache/model.ptn";
constexpr const char* kRunnerCacheDelegate = "native-runner-cache-delegate/model.pte";

std::string read_package_entry(const std::string& fixture, const std::string& entry_name) {
  return *format::ZipArchive::open(map_file(get_fixture_path(fixture)))->read_entry(entry_name);
}

Program load_package_with_entry(const std::string& fixture, const std::string& entry_name,
                                const std::string& contents) {
  return format::read_program(
      {{}, format::ZipArchive::open(map_file(get_fixture_path(fixture)))->replace_entries({{entry_name, contents}})});
}

/// Replaces the first `old_text` in an entry of the package `fixture`, and loads the result.
Program load_edited_package(const std::string& fixture, const std::string& entry_name, std::string_view old_text,
                            std::string_view new_text) {
  std::string contents = read_package_entry(fixture, entry_name);
  return load_package_with_entry(fixture, entry_name,
                                 contents.replace(contents.find(old_text), old_text.size(), new_text));
}

std::vector<std::string> list_warnings_and_errors(const analysis::Analysis& analysis) {
  std::vector<std::string> messages;
  for (const check::Finding& finding : check::run_checks(analysis)) {
    if (finding.severity != check::Severity::Note) messages.push_back(finding.message);
  }
  return messages;
}

using NativeExport = testing::TestWithParam<const char*>;

TEST_P(NativeExport, ComputesTheValuesOfEagerPyTorchAndHasNoFindings) {
  const auto analysis = load_and_analyze(GetParam());
  EXPECT_TRUE(analysis->flops.is_complete);
  EXPECT_THAT(list_warnings_and_errors(*analysis), IsEmpty());
  const std::filesystem::path directory = get_fixture_path(GetParam()).parent_path();
  const Json expected_calls = read_json(directory / "calls.json");
  runtime::Runtime device_runtime(analysis);
  for (std::size_t index = 0;
       const auto& call : runtime::read_calls_file(*analysis->program, directory / "calls.json")) {
    const std::vector<HostValue> outputs = device_runtime.run(call.method, call.inputs);
    ASSERT_EQ(outputs.size(), 1U);
    const Array expected = format::read_npy(directory / expected_calls[index++]["outputs"][0].get<std::string>());
    EXPECT_EQ(runtime::find_value_difference(outputs[0], expected, {}), std::nullopt) << "call " << index - 1;
  }
}

INSTANTIATE_TEST_SUITE_P(Fixtures, NativeExport,
                         testing::Values("native-llama/model.ptn", "native-mobilenet-v3/model.ptn",
                                         "native-quantized/model.ptn", "native-resnet-cpu/model.pte",
                                         "native-vit-delegate/model.pte", "native-whisper/model.ptn",
                                         kRunnerCachePackage, kRunnerCacheDelegate, kSharedStatePackage));

/// Returns the name of the operator definition that matches a node's `target` and `argument_names`, or "opaque".
std::string_view match_target(std::string_view target, const std::vector<std::string_view>& argument_names) {
  for (const ops::OperatorDef* def : list_candidate_definitions(qualify_target(target))) {
    if (match_arguments(*def, argument_names)) return def->name;
  }
  return "opaque";
}

TEST(NativeOperators, BindByOverloadAndParameterNames) {
  EXPECT_EQ(match_target("torch.ops.aten.add.Tensor", {"self", "other", "alpha"}), "aten::add.out");
  EXPECT_EQ(match_target("torch.ops.aten.add.Scalar", {"self", "other", "alpha"}), "aten::add.Scalar_out");
  EXPECT_EQ(match_target("torch.ops.aten.div.Tensor_mode", {"self", "other", "rounding_mode"}), "aten::div.out_mode");
  EXPECT_EQ(match_target("torch.ops.aten.mean.default", {"self", "dtype"}), "aten::mean.dtype_out");
  EXPECT_EQ(match_target("torch.ops.aten.relu_.default", {"self"}), "aten::relu.out");
  EXPECT_EQ(match_target("torch.ops.aten.select.int", {"self", "dim", "index"}), "aten::select_copy.int_out");
  EXPECT_EQ(match_target("torch.ops.aten.full.default", {"size", "fill_value", "dtype", "device"}), "aten::full.out");
  EXPECT_EQ(match_target("_operator.floordiv", {"", ""}), "executorch_prim::floordiv.Scalar");
  EXPECT_EQ(match_target("torch.ops.aten.round.decimals", {"self", "decimals"}), "opaque");
  EXPECT_EQ(match_target("torch.ops.aten.view.dtype", {"self", "dtype"}), "opaque");
  EXPECT_EQ(match_target("torch.ops.other.relu.default", {"self"}), "opaque");
}

TEST(NativeOperators, AnUnknownTargetIsOneOpaqueInstruction) {
  const auto analysis =
      analyze_program(load_edited_package(kSharedStatePackage, "program.ptg", "aten.sum.", "aten.mus."));
  EXPECT_FALSE(analysis->flops.is_complete);
  EXPECT_THAT(runtime::find_unsupported_instructions(analysis->methods[0]),
              ElementsAre(Field(&runtime::UnsupportedInstruction::reason, HasSubstr("aten::mus.dim_IntList"))));
}

TEST(NativeWeights, AnUnknownCodecMakesOnlyItsReaderOpaque) {
  const auto analysis =
      analyze_program(load_edited_package("native-quantized/model.ptn", "program.ptg", "gguf:q4_k", "gguf:q9_k"));
  EXPECT_EQ(runtime::find_unsupported_instructions(analysis->methods[0]).size(), 1U);
  EXPECT_THAT(analysis->program->missing_data, IsEmpty());
}

TEST(NativeWeights, AffineCodesMaySpanBytes) {
  // The 3-bit codes 0, 7, 5 and 2, in two groups.
  Tensor tensor = Tensor::make_contiguous(DType::Float32, {1, 4});
  const AffineParameters parameters{.quant_min = -4,
                                    .quant_max = 3,
                                    .group_size = 2,
                                    .scales = Blob::from_vector<float>({1, 10}),
                                    .zero_points = Blob::from_vector<std::int8_t>({0, 1})};
  tensor.encoding = std::make_shared<const TensorEncoding>(make_affine_encoding(parameters, tensor.sizes));
  tensor.source = DataSource::Embedded;
  tensor.data = Blob::from_vector<std::uint8_t>({0b01'111'000, 0b010'1});
  EXPECT_EQ(decode_tensor(tensor).data.as_string_view(), Blob::from_vector<float>({-4, 3, 0, -30}).as_string_view());
  EXPECT_THAT(get_error_message([&] { make_affine_encoding(parameters, {1, 5}); }),
              HasSubstr("groups of 2 in rows of 5"));
  EXPECT_THAT(get_error_message([&] { make_gguf_encoding("gguf:q4_k", {2, 32}); }), HasSubstr("a multiple of 256"));
}

TEST(NativePayload, ANewerVersionStaysOpaque) {
  std::string graph = read_package_entry(kRunnerCachePackage, "program.ptg");
  // Finds the version string "1.0" with its 4-byte length prefix, and changes the major version to 2.
  graph[graph.find(std::string("\3\0\0\0"
                               "1.0",
                               7)) +
        4] = '2';
  EXPECT_THAT(
      vendor_testing::get_first_delegate(vendor_testing::PayloadProgram{"NativeBackend", graph}.load()).opaque_reason,
      HasSubstr("version 2.0"));
}

TEST(NativePayload, CorruptionIsContained) {
  vendor_testing::expect_corruption_is_contained(
      {"CpuBackend", read_package_entry("native-quantized/model.ptn", "program.ptg")});
}

TEST(PtnPackage, HasMetadataAliasesAndSharedState) {
  const auto analysis = load_and_analyze(kSharedStatePackage);
  const Program& program = *analysis->program;
  EXPECT_THAT(program.get_metadata("get_eos_ids"), ElementsAre(2, 3));
  const Method& author = *program.find_method("author");
  EXPECT_EQ(describe_value(author, author.outputs.at(0)), "\"nobody\"");
  const Blob& weight = program.named_data.at("read/weight").data;
  EXPECT_EQ(weight.data(), program.named_data.at("accumulate/weight").data.data());
  EXPECT_TRUE(program.file.bytes.contains_slice(weight));

  const StateBuffer &writer_buffer = analysis->methods[0].state.at(0),
                    &reader_buffer = analysis->methods[1].state.at(0);
  EXPECT_EQ(writer_buffer.name, "total");
  EXPECT_EQ(writer_buffer.id, reader_buffer.id);
  EXPECT_EQ(reader_buffer.owner, StateOwner::Shared);
  EXPECT_EQ(reader_buffer.initial, analysis::InitialValue::Saved);
  EXPECT_TRUE(writer_buffer.is_written() && !reader_buffer.is_written());

  std::uint64_t part_bytes = 0;
  for (const analysis::FilePart& part : analysis->file_parts) part_bytes += part.bytes;
  EXPECT_EQ(part_bytes, program.file.bytes.size());
}

TEST(PtnPackage, ReportsAbsentWeightsAndInvalidEntries) {
  EXPECT_THAT(load_package_with_entry(kSharedStatePackage, "aliases.json", "{}").missing_data,
              ElementsAre(Field(&MissingData::description, testing::EndsWith("/weight"))));
  const auto get_load_error = [](const char* entry_name, const std::string& contents) {
    return get_error_message([&] { load_package_with_entry(kSharedStatePackage, entry_name, contents); });
  };
  const std::string header = R"({"w": {"data_offsets": [0, 9]}})";
  EXPECT_THAT(get_load_error("program.safetensors", vendor_testing::pack_fields(header.size()) + header),
              HasSubstr("'w' is at bytes 0 to 9"));
  EXPECT_THAT(get_load_error("program.safetensors", "12345678"),
              HasSubstr("header of program.safetensors is truncated"));
  EXPECT_THAT(get_load_error("metadata.json", "[1]"), HasSubstr("metadata.json is invalid"));
  EXPECT_THAT(get_load_error("program.ptg", ""), HasSubstr("NPTG"));
}

TEST(PtnPackage, AnImportedWeightIsANote) {
  const Blob package =
      format::ZipArchive::open(map_file(get_fixture_path(kSharedStatePackage)))
          ->replace_entries({{"aliases.json", "{}"},
                             {"metadata.json", R"({"import.read/weight": "w", "import.accumulate/weight": "w"})"}});
  const auto analysis = analyze_program(format::read_program({{}, package}));
  EXPECT_THAT(list_warnings_and_errors(*analysis), IsEmpty());
  EXPECT_THAT(check::run_checks(*analysis),
              testing::Contains(Field(&check::Finding::message, HasSubstr("base package"))));
}

TEST(PtnPackage, CorruptionIsAnErrorOrAnalyzable) {
  const std::string original(map_file(get_fixture_path(kSharedStatePackage)).as_string_view());
  std::mt19937 generator(1);
  int rejected_count = 0;
  for (int trial = 0; trial < 300; ++trial) {
    std::string bytes = original;
    bytes[generator() % bytes.size()] = static_cast<char>(generator());
    rejected_count += get_error_message([&] {
                        check::run_checks(*analyze_program(format::read_program({{}, Blob::from_string(bytes)})));
                      }) != "no error";
  }
  EXPECT_GT(rejected_count, 0);
  EXPECT_LT(rejected_count, 300);
}

TEST(PtnPackage, CommandsThatWriteAPteRefuseIt) {
  const TemporaryDirectory directory;
  const std::string package = get_fixture_path(kSharedStatePackage), output_path = directory / "out.pte";
  for (const ProcessResult& result :
       {run_ptescope({"replan", package, "--share-state", "-o", output_path}),
        run_ptescope({"partition", package, "--backend", "xnnpack", "-o", output_path})}) {
    EXPECT_EQ(result.exit_status, 1);
    EXPECT_THAT(result.stderr_text, HasSubstr("the file is a .ptn"));
  }
  EXPECT_FALSE(std::filesystem::exists(output_path));
}

/// The fixtures have two layers, with capacities of 32 and 4 tokens. Each layer stores 8 floats of keys and 8 floats of
/// values per token.
TEST(RunnerCache, IsReportedWithItsBytesPerToken) {
  for (const char* fixture : {kRunnerCachePackage, kRunnerCacheDelegate}) {
    const auto analysis = load_and_analyze(fixture);
    EXPECT_EQ(analysis::describe_kv_cache(analysis->cache.value()),
              "128 B per token, up to 2.25 KiB, owned by the runner; 2 layers, 32 positions");
    EXPECT_EQ(analysis->cache->position_inputs[0], 1);
    const Json summary = report::serialize_summary(*analysis);
    EXPECT_EQ(summary["cache"]["bytes_per_token"], 128);
    EXPECT_EQ(summary["methods"][0]["state"].size(), 4U);
    EXPECT_EQ(summary["methods"][0]["state"][0]["owner"], "runner");
    EXPECT_EQ(summary["methods"][0]["state"][0]["bytes_per_token"], 32);
    std::vector<std::uint64_t> state_item_bytes;
    for (const analysis::MemoryItem& item : analysis->memory.items) {
      if (item.kind == analysis::MemoryItem::Kind::State) state_item_bytes.push_back(item.bytes);
    }
    EXPECT_THAT(state_item_bytes, ElementsAre(64 * (32 + 4)));
  }
}

TEST(RunnerCache, HasAnUnknownSizeWithoutAContextLength) {
  const auto analysis = analyze_program(load_package_with_entry(kRunnerCachePackage, "metadata.json", "{}"));
  const Json summary = report::serialize_summary(*analysis);
  EXPECT_TRUE(summary["cache"]["bytes"].is_null());
  EXPECT_TRUE(summary["methods"][0]["state"][0]["bytes"].is_null());
  EXPECT_EQ(analysis->cache->bytes_per_token, 128U);
  EXPECT_EQ(analysis->memory.get_accuracy(), analysis::Accuracy::Unknown);
  EXPECT_THAT(diff::compare_programs(*load_and_analyze(kRunnerCachePackage), *analysis).changes,
              testing::Contains(Field(&diff::DiffChange::kind, diff::DiffChange::Kind::Cache)));
}

TEST(RunnerCache, IsFoundInTheMetadataIfTheDelegateIsOpaque) {
  Program program = format::load_program(get_fixture_path(kRunnerCacheDelegate));
  program.methods[0].delegates[DelegateId{0}].graph = nullptr;
  const auto analysis = analyze_program(std::move(program));
  EXPECT_EQ(analysis->cache.value().bytes_per_token, 64U);  // The default dtype is bfloat16.
  EXPECT_THAT(analysis->methods[0].state, testing::SizeIs(4));
  EXPECT_THAT(analysis->methods[0].state, Each(Field(&StateBuffer::owner, StateOwner::Runner)));
  EXPECT_THAT(list_warnings_and_errors(*analysis), IsEmpty());
}

TEST(RunnerCache, CountsQuantizedLayersByTheirFormat) {
  const Program program = load_package_with_entry(kSharedStatePackage, "metadata.json", R"({"get_n_caches": 3,
      "get_kv_heads": [2, 2, 2], "get_head_dims": [64, 64, 64], "get_offgraph_kv_formats": [0, 1, 3],
      "get_activation_dtype": 6, "get_max_context_len": 10})");
  std::vector<std::uint64_t> sizes;
  for (const Tensor& tensor : format::make_declared_cache_tensors(program)) sizes.push_back(tensor.get_size_bytes());
  // The keys and the values of a layer each have 10 positions × 2 heads × 64 elements. Format 0 is the activation
  // dtype (6 is float32), format 1 takes 20 bytes per 32 elements, and format 3 takes 9 bytes per 16 elements.
  EXPECT_THAT(sizes, ElementsAre(5120, 5120, 800, 800, 720, 720));
}

TEST(RunnerCache, DecodesTheTokensOfEagerPyTorch) {
  for (const char* fixture : {kRunnerCachePackage, kRunnerCacheDelegate}) {
    decode::Tokens expected_tokens;
    for (const char* name : {"1_input0.npy", "2_input0.npy", "3_input0.npy"})
      expected_tokens.push_back(format::read_npy(get_fixture_path(fixture).parent_path() / name).get_element(0));
    const decode::Decoder decoder = decode::create_decoder(load_and_analyze(fixture), /*sequence_count=*/1);
    decode::DecodeSession session(decoder.program.analysis);
    session.settings.max_tokens = 3;
    const std::vector<decode::Tokens> prompts{{1, 17, 40, 8, 23, 5}};
    EXPECT_EQ(decode::generate_tokens(session, decoder.pipeline, prompts)[0].tokens, expected_tokens);
    EXPECT_EQ(session.get_cache_geometry().get_planes().size(), 4U);

    // The last call is at position 7, where the second layer's window has the keys 4 to 7.
    const auto site = decode::find_attention_sites(session.get_analysis(), /*method_index=*/0).at(1);
    const std::vector<float> weights = decode::read_attention_weights(session, site, /*batch_index=*/0).weights;
    for (int key_index = 0; key_index < 32; ++key_index)
      EXPECT_EQ(weights.at(key_index) > 0, key_index >= 4 && key_index <= 7) << key_index;
  }
}

TEST(RunnerCache, RejectsAPositionBeyondItsCapacity) {
  runtime::Runtime device_runtime(load_and_analyze(kRunnerCachePackage));
  const Blob position = Blob::from_vector<std::int64_t>({32});
  const std::vector<HostValue> inputs{Array{DType::Int64, {1, 1}, position}, Array{DType::Int64, {1}, position}};
  EXPECT_THAT(get_error_message([&] { device_runtime.run(0, inputs); }),
              HasSubstr("1 token at position 32 would exceed the cache length of 32"));
}

}  // namespace
}  // namespace ptescope::backends::native
