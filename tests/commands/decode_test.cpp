#include "core/support/files.h"
#include "core/support/json.h"
#include "tests/support/testing.h"

namespace ptescope::app {
namespace {

using testing::HasSubstr;

constexpr const char* kExampleProgram = "resources/examples/opticks.pte";
/// The prompt for the decoder fixtures. Their greedy continuation starts with 3, 42, 46.
constexpr const char* kFixturePromptIds = "1,49,46,45,22,10,53,46,30,59,54,3,23";

/// `program` is the path of a .pte file, or the name of a fixture directory.
ProcessResult run_decode(const std::string& program, std::vector<std::string> options) {
  options.insert(options.begin(),
                 {"decode", program.ends_with(".pte") ? program : get_fixture_path(program + "/model.pte").string()});
  return run_ptescope(options);
}

Json run_decode_json(const std::string& program, std::vector<std::string> options) {
  options.emplace_back("--json");
  const ProcessResult result = run_decode(program, std::move(options));
  EXPECT_EQ(result.exit_status, 0) << result.stderr_text;
  return Json::parse(result.stdout_text);
}

TEST(DecodeCommand, StreamsTextWithTokenizerFromProgramDirectory) {
  const ProcessResult result = run_decode(kExampleProgram, {"--prompt", "The Rays of Light", "--max-tokens", "3"});
  EXPECT_EQ(result.stdout_text, "The Rays of Light, are refracted\n");
  EXPECT_THAT(result.stderr_text, HasSubstr("3 tokens after 5 prompt tokens"));
  // Token 616 follows " are".
  EXPECT_EQ(run_decode(kExampleProgram, {"--prompt", "The Rays of Light", "--stop", "616"}).stdout_text,
            "The Rays of Light, are\n");
  EXPECT_THAT(run_decode(kExampleProgram, {"--prompt", "a\x1b[2J\nb", "--max-tokens", "1"}).stdout_text,
              HasSubstr("a\\x1b[2J\nb"));
}

TEST(DecodeCommand, PrintsJsonArrayForBatch) {
  const Json batch =
      run_decode_json("resources/examples/opticks-paged.pte",
                      {"--prompt", "The Rays of Light", "--prompt", "And therefore", "--max-tokens", "3"});
  ASSERT_EQ(batch.size(), 2);
  EXPECT_EQ(batch[0]["text"], ", are refracted");
  EXPECT_EQ(batch[1]["prompt_ids"], Json({33, 265, 601}));
  EXPECT_EQ(batch[1]["ids"], Json({12, 462, 69}));
  EXPECT_EQ(batch[1]["ending"], "limit");
}

/// In each bundled program, the first test case has the prompt, and each later one has the token that PyTorch chose
/// greedily.
TEST(DecodeCommand, MlxDecodersGenerateTheTokensOfPyTorch) {
  for (const std::string name : {"decoder-4bit", "decoder-direct", "decoder-ring", "decoder-runner-cache"}) {
    const auto analysis = load_and_analyze("mlx/" + name + ".bpte");
    std::vector<std::int64_t> expected_tokens;
    for (const BundledTestCase& test_case : analysis->program->bundled_test_cases | std::views::drop(1))
      expected_tokens.push_back(std::get<Tensor>(test_case.inputs[0]).data.read<std::int64_t>(0));
    const ProcessResult result =
        run_ptescope({"decode", analysis->program->file.path.string(), "--prompt-ids", "1,17,40", "--max-tokens",
                      std::to_string(expected_tokens.size()), "--json"});
    ASSERT_EQ(result.exit_status, 0) << name << ": " << result.stderr_text;
    EXPECT_EQ(Json::parse(result.stdout_text)["ids"], Json(expected_tokens)) << name;
  }
}

TEST(DecodeCommand, DecodesTokenIdsWithoutTokenizer) {
  EXPECT_EQ(run_decode("direct-bthd", {"--prompt-ids", kFixturePromptIds, "--max-tokens", "2"}).stdout_text,
            std::string(kFixturePromptIds) + " -> 3 42\n");
  EXPECT_EQ(run_decode_json("direct-bthd", {"--prompt-ids", "5", "--bos", "--max-tokens", "1"})["prompt_ids"],
            Json({1, 5}));
  EXPECT_THAT(run_decode("direct-bthd", {"--prompt", "Hello"}).stderr_text, HasSubstr("no tokenizer found"));
}

TEST(DecodeCommand, SuggestsShareStateForUnsharedCache) {
  const ProcessResult rejected_result = run_decode("direct-bs1-unshared", {"--prompt-ids", kFixturePromptIds});
  EXPECT_EQ(rejected_result.exit_status, 2);
  EXPECT_THAT(rejected_result.stderr_text, HasSubstr("--share-state"));
  const ProcessResult unconfirmed_result =
      run_decode("direct-bs1-unshared", {"--prompt-ids", kFixturePromptIds, "--share-state"});
  EXPECT_EQ(unconfirmed_result.exit_status, 1);
  EXPECT_THAT(unconfirmed_result.stdout_text, HasSubstr("proposed"));
  EXPECT_THAT(unconfirmed_result.stderr_text, HasSubstr("--accept-matches"));
  EXPECT_EQ(run_decode_json("direct-bs1-unshared", {"--prompt-ids", kFixturePromptIds, "--share-state",
                                                    "--accept-matches", "--max-tokens", "3"})["ids"],
            Json({3, 42, 46}));
}

TEST(DecodeCommand, ComparesInLockstep) {
  const Json comparison = run_decode_json(
      "direct-bthd", {"--prompt-ids", kFixturePromptIds, "--max-tokens", "3", "--against-stepwise"})["against"];
  EXPECT_EQ(comparison["tokens_compared"], 3);
  EXPECT_TRUE(comparison["first_token"].is_null() && comparison["first_cache_row"].is_null());
  const ProcessResult quantized_result = run_decode(
      kExampleProgram, {"--prompt", "The Rays of Light", "--against", "resources/examples/opticks-xnnpack.pte"});
  EXPECT_THAT(quantized_result.stdout_text,
              HasSubstr("Tokens first differ at position 8 (new token 4): 383 ' at' against 569 ' after'."));
  EXPECT_THAT(quantized_result.stdout_text, HasSubstr("The caches first differ at position 0, in the keys of layer 0"));
}

TEST(DecodeCommand, ExportsTheState) {
  const TemporaryDirectory directory;
  EXPECT_EQ(run_decode("direct-bthd", {"--prompt-ids", "1", "--max-tokens", "1", "--export-state", directory / "state"})
                .exit_status,
            0);
  // One file each for the keys and the values of 2 layers.
  EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(directory / "state")), 4);
}

TEST(DecodeCommand, ReportsUsageErrors) {
  const std::vector<std::pair<std::vector<std::string>, const char*>> cases = {
      {{}, "a prompt is required"},
      {{"--prompt", "a", "--prompt-ids", "1"}, "are mutually exclusive"},
      {{"--prompt", ""}, "no tokens"},
      {{"--prompt", "a", "--top-k", "5"}, "--temperature"},
      {{"--prompt", "a", "--chat"}, "requires a tokenizer with ChatML or Llama 3"},
      {{"--prompt", "a", "--max-tokens", "0"}, "must be at least 1"},
      {{"--prompt", "a", "--tokenizer", kExampleProgram}, "cannot use the tokenizer"},
  };
  for (const auto& [options, expected_message] : cases) {
    const ProcessResult result = run_decode(kExampleProgram, options);
    EXPECT_EQ(result.exit_status, 2) << expected_message;
    EXPECT_THAT(result.stderr_text, HasSubstr(expected_message));
  }
}

}  // namespace
}  // namespace ptescope::app
