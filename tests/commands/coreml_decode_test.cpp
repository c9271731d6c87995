#include <fmt/ranges.h>

#include "core/format/load.h"
#include "core/support/json.h"
#include "tests/support/testing.h"

namespace ptescope::app {
namespace {

TEST(DecodeCommand, StatefulCoreMlDecoderGivesPyTorchTokens) {
  // Each test case of the fixture has one input token: first the 3 prompt tokens, and then PyTorch's greedy tokens.
  const std::filesystem::path path = get_fixture_path("core-ml/llama.bpte");
  std::vector<std::int64_t> tokens;
  for (const BundledTestCase& test_case : load_program(path).bundled_test_cases)
    tokens.push_back(std::get<Tensor>(test_case.inputs[0]).data.read<std::int64_t>(0));
  ASSERT_EQ(tokens.size(), 12);
  const std::vector prompt(tokens.begin(), tokens.begin() + 3), expected_tokens(tokens.begin() + 3, tokens.end());
  const ProcessResult result = run_ptescope({"decode", path.string(), "--prompt-ids",
                                             fmt::format("{}", fmt::join(prompt, ",")), "--max-tokens", "9", "--json"});
  ASSERT_EQ(result.exit_status, 0) << result.stderr_text;
  EXPECT_EQ(Json::parse(result.stdout_text)["ids"], Json(expected_tokens));
}

}  // namespace
}  // namespace ptescope::app
