// Tests decode sessions whose KV cache is inside a backend's graph.

#include <numeric>

#include "core/decode/attention.h"
#include "core/decode/cache_heatmap.h"
#include "tests/decode/session_fixture.h"

namespace ptescope::decode {
namespace {

TEST(DelegateState, IsShownRewoundAndCleared) {
  for (const char* fixture_file : {"core-ml/llama.bpte", "mlx/llama.bpte", "native-llama/model.ptn"}) {
    SCOPED_TRACE(fixture_file);
    SessionFixture session(load_and_analyze(fixture_file), {1, 17, 40});
    const std::string initial_state = session.read_state_bytes();
    const Tokens tokens = session.advance_tokens(2);

    const CacheHeatmap heatmap = build_cache_heatmap(session, /*batch_index=*/0, /*head_index=*/std::nullopt);
    ASSERT_EQ(std::ssize(heatmap.bands), 2 * session.get_analysis().cache->layer_count.value());
    // The 3 prompt tokens and the first generated token have been processed, so positions 0 to 3 are written.
    EXPECT_EQ(heatmap.bands.back().cells[3].status, CacheRowStatus::JustWritten);

    const AttentionWeights attention = read_attention_weights(
        session, find_attention_sites(session.get_analysis(), session.get_current_call()->method).back(),
        /*batch_index=*/0);
    // The first head's weights for those 4 positions sum to 1.
    EXPECT_NEAR(std::accumulate(attention.weights.begin(), attention.weights.begin() + 4, 0.0), 1, 1e-3);

    const std::string state = session.read_state_bytes();
    session.step_back(StepGranularity::Token);
    EXPECT_NE(session.read_state_bytes(), state);
    EXPECT_EQ(session.advance_tokens(1), tokens);
    EXPECT_EQ(session.read_state_bytes(), state);

    session.clear_state();
    EXPECT_EQ(session.read_state_bytes(), initial_state);
  }
}

}  // namespace
}  // namespace ptescope::decode
