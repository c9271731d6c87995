#include <cmath>
#include <numeric>

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "core/decode/arrays.h"
#include "core/decode/attention.h"
#include "core/decode/lockstep.h"
#include "core/decode/snapshot.h"
#include "core/format/load.h"
#include "core/format/npy.h"
#include "tests/decode/session_fixture.h"
#include "tests/support/method_builder.h"

namespace ptescope::decode {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

/// Returns the first `count` tokens of `kContinuation`.
Tokens get_continuation(int count) { return {kContinuation.begin(), kContinuation.begin() + count}; }

/// Returns the status of each of the first `position_count` cache rows in one band of the heatmap, as one character:
/// ' ' absent, '.' unwritten, 'w' live, 'f' just written, 's' stale, 'n' NaN.
std::string format_row_statuses(const DecodeSession& session, int position_count, int band_index = 0) {
  const CacheHeatmap heatmap = build_cache_heatmap(session, /*batch_index=*/0, /*head_index=*/std::nullopt);
  std::string letters;
  for (int position = 0; position < position_count; ++position)
    letters += " .wfsn"[to_index(heatmap.bands.at(band_index).cells[position].status)];
  return letters;
}

/// Decodes 6 tokens from `kPrompt` with both programs in lockstep. `reference_options` apply only to `reference`.
DecodeComparison run_comparison(std::shared_ptr<const analysis::Analysis> actual,
                                std::shared_ptr<const analysis::Analysis> reference,
                                const DecodePipelineOptions& reference_options = {},
                                double tolerance = kDefaultTolerance) {
  DecodeSession actual_session(std::move(actual)), reference_session(std::move(reference));
  actual_session.settings.max_tokens = 6;
  return compare_decodes(actual_session, select_test_pipeline(actual_session.get_analysis()), reference_session,
                         select_test_pipeline(reference_session.get_analysis(), 1, reference_options), kPrompt,
                         tolerance);
}

/// The parameters are the name of a decoder fixture, and the mode in which the session records state changes.
class EveryStateKind : public testing::TestWithParam<std::tuple<const char*, RecordingMode>> {};

TEST_P(EveryStateKind, RewindRestoresStateBitExactly) {
  SessionFixture session(load_decoder(std::get<0>(GetParam())), kPrompt, std::get<1>(GetParam()));
  session.advance_tokens(2);
  const std::string state = session.read_state_bytes();
  session.advance_tokens(1);
  const std::vector<float> logits = session.get_logits();
  const Tokens tokens = session.advance_tokens(5);
  const int step_count = session.get_history().size();
  session.sync_state();
  EXPECT_EQ(session.get_history().size(), step_count) << "sync_state found an unrecorded write";

  session.rewind(/*batch_index=*/0, std::ssize(kPrompt) + 1);
  EXPECT_TRUE(session.read_state_bytes() == state);
  session.advance_tokens(1);
  EXPECT_EQ(session.get_logits(), logits);
  EXPECT_EQ(session.advance_tokens(5), tokens);
  EXPECT_EQ(session.get_history().size(), step_count) << "repeating identical steps created a branch";
}

INSTANTIATE_TEST_SUITE_P(Decode, EveryStateKind,
                         testing::Combine(testing::Values("direct-bthd", "direct-bs4", "sharded-bs4",
                                                          "paged-caller-bs1-4", "ring", "quantised-int8",
                                                          "llama-vulkan-4w"),
                                          testing::Values(RecordingMode::Auto, RecordingMode::Rows)));

TEST(Session, RecordsOnlyModifiedRows) {
  SessionFixture session(load_decoder("paged-bs1-4"));
  session.advance_tokens(2);
  // One row for each of 2 layers, keys and values, and 4 heads; a row has 8 floats.
  EXPECT_EQ(session.get_latest_delta().xor_bytes.size(), 2 * 2 * 4 * 8 * sizeof(float));
}

RC_GTEST_PROP(Session, StateAtStepIsPathIndependent, ()) {
  static SessionFixture session(load_decoder("paged-bs1-4"), kPrompt, RecordingMode::Rows);
  static std::map<int, std::size_t> state_hash_by_step;
  for (int action_index = 0; action_index < 4; ++action_index) {
    switch (*rc::gen::resize(100, rc::gen::inRange(0, 8))) {
      case 0:
        session.restore_step(*rc::gen::resize(100, rc::gen::inRange(1, session.get_history().size())));
        break;
      case 1:
        if (!session.get_candidates(/*batch_index=*/0).empty())
          session.force_token(/*batch_index=*/0, *rc::gen::inRange(0, 64));  // The vocabulary has 64 tokens.
        break;
      case 2:
        session.step_back(StepGranularity::Token);
        break;
      case 3:
        session.reset_position();
        break;
      case 4:
        session.clear_state();
        break;
      default:
        session.advance();
    }
    const std::size_t hash = std::hash<std::string>()(session.read_state_bytes());
    RC_ASSERT(state_hash_by_step.emplace(session.get_current_step(), hash).first->second == hash);
  }
}

TEST(Session, ForcedTokenCreatesBranchEquivalentToPrompt) {
  const auto analysis = load_decoder("direct-bthd");
  SessionFixture session(analysis);
  session.advance_tokens(6);
  const int first_branch_last_step = session.get_current_step();
  session.rewind(/*batch_index=*/0, std::ssize(kPrompt) + 1);
  EXPECT_EQ(session.get_sequences_at_tip()[0].get_generated_count(), 6);
  const TokenCandidate second_candidate = session.get_candidates(/*batch_index=*/0)[1];
  session.force_token(/*batch_index=*/0, second_candidate.token);
  EXPECT_EQ(session.get_sequences()[0].tokens.back().probability, second_candidate.probability);
  const Tokens prompt = session.get_sequences()[0].get_token_ids();
  session.advance_tokens(4);
  EXPECT_EQ(session.get_sequences()[0].get_token_ids(std::ssize(prompt)),
            SessionFixture(analysis, prompt).advance_tokens(4));

  const SessionSnapshot snapshot = take_snapshot(session, /*batch_index=*/0, /*head=*/std::nullopt);
  ASSERT_EQ(snapshot.branches.size(), 2);
  EXPECT_EQ(snapshot.branches[0].common_prefix_length, kPrompt.size() + 1);
  EXPECT_TRUE(snapshot.branches[1].is_current);
  session.restore_step(first_branch_last_step);
  EXPECT_EQ(session.advance_tokens(2), get_continuation(8));
}

TEST(Session, RewindIntoPromptTruncatesPrompt) {
  const auto analysis = load_decoder("direct-bthd");
  SessionFixture session(analysis);
  session.advance_tokens(3);
  session.rewind(/*batch_index=*/0, /*position=*/2);
  EXPECT_EQ(session.advance_tokens(3), SessionFixture(analysis, {1, 49, 46}).advance_tokens(3));
}

TEST(Session, ResetsThePositionAndClearsTheStateSeparately) {
  SessionFixture session(load_decoder("direct-bthd"), {1, 49, 46});
  const Tokens tokens = session.advance_tokens(3);
  EXPECT_EQ(format_row_statuses(session, 7), "wwwwf..");
  session.reset_position();
  EXPECT_EQ(format_row_statuses(session, 7), "sssss..");
  EXPECT_EQ(session.advance_tokens(1)[0], tokens[0]);
  EXPECT_EQ(format_row_statuses(session, 7), "wwwss..");
  session.clear_state();
  EXPECT_EQ(format_row_statuses(session, 7), ".......");
  EXPECT_EQ(session.get_sequences()[0].processed_token_count, 3);
  session.step_back(StepGranularity::Token);
  EXPECT_EQ(format_row_statuses(session, 7), "wwwss..");
}

TEST(Session, StepsByInstructionAndLayerToTheSameToken) {
  SessionFixture session(analyze_program(format::load_program("resources/examples/opticks.pte")), {773});
  const Tokens tokens = session.advance_tokens(2);
  session.step_back(StepGranularity::Token);
  const std::string state_before_call = session.read_state_bytes();
  session.advance(StepGranularity::Instruction);
  session.advance(StepGranularity::Instruction);
  EXPECT_EQ(session.get_current_site()->instruction, 1);
  session.step_back(StepGranularity::Instruction);
  EXPECT_EQ(session.get_current_site()->instruction, 0);

  const analysis::RepeatedBlock& layers =
      session.get_analysis().methods[session.get_current_site()->method].outline.repeated_blocks.at(0);
  while (session.get_current_site()->instruction < layers.instances[1].last) session.advance(StepGranularity::Layer);
  EXPECT_EQ(session.get_current_site()->instruction, layers.instances[1].last);
  session.sync_state();
  // Band 0 belongs to layer 0, which has run, and band 7 to layer 3, which has not.
  EXPECT_EQ(format_row_statuses(session, 3, /*band_index=*/0), "wf.");
  EXPECT_EQ(format_row_statuses(session, 3, /*band_index=*/7), "w..");
  session.step_back(StepGranularity::Layer);
  EXPECT_EQ(session.get_current_site()->instruction, layers.instances[0].last);
  session.step_back(StepGranularity::Token);
  EXPECT_TRUE(session.read_state_bytes() == state_before_call);
  session.advance(StepGranularity::Layer);
  EXPECT_EQ(session.advance_tokens(1), tokens);
}

TEST(Session, BreaksOnAnInstructionAndOnAWrite) {
  SessionFixture session(load_decoder("direct-bthd"), {1});
  const int method_index = session.get_prompt_step()->pipeline->decoder.method;
  const Breakpoint write_breakpoint = make_state_breakpoints(session.get_analysis()).back();
  session.breakpoints.entries = {make_instruction_breakpoint(session.get_analysis(), {method_index, 5}),
                                 write_breakpoint};
  EXPECT_THAT(session.advance().value_or(""), HasSubstr("instruction 5"));
  EXPECT_THAT(session.advance().value_or(""), HasSubstr("a write to"));
  EXPECT_EQ(session.get_current_site(), *write_breakpoint.sites.begin());
  EXPECT_EQ(session.advance(), std::nullopt);
  EXPECT_EQ(session.get_sequences()[0].get_generated_count(), 1);
}

TEST(Session, DebugsAnyMethodAndFindsItsFirstNanOrInfinity) {
  MethodBuilder builder;
  const ValueId x = builder.add_input({2});
  const ValueId masked = builder.add_same_shape_call(
      "aten::add.out", {x, builder.add_constant<float>({2}, {0, -INFINITY}), builder.add_int(1)});
  const ValueId exponential = builder.add_same_shape_call("aten::exp.out", {masked});
  const ValueId square_root = builder.add_same_shape_call("aten::sqrt.out", {x});
  DecodeSession session(analyze_program(builder.build_program({exponential, square_root})));
  session.breakpoints.break_on_non_finite = true;
  const auto run_to_breakpoint = [&](double first_element) {
    session.start_call(/*method_index=*/0, {make_array(DType::Float32, {2}, std::array{first_element, 4.0})});
    return session.advance().value_or("none");
  };
  EXPECT_EQ(run_to_breakpoint(0), "none");
  EXPECT_THAT(read_floats(std::get<Array>(session.get_outputs()[1])), ElementsAre(0, 2));
  // A probe is {{method index, instruction index}, instruction index inside a delegate, values to read}.
  EXPECT_THAT(read_floats(std::get<Array>(session.read_probe({{0, 1}, {}, {exponential}})[0])), ElementsAre(1, 0));
  EXPECT_EQ(run_to_breakpoint(1000), "First infinity: instruction 1 (exp) wrote 1 of 2 elements");
  EXPECT_THAT(get_error_message([&] { session.read_probe({{0, 2}, {}, {square_root}}); }),
              HasSubstr("has not run yet"));
  EXPECT_THAT(read_floats(std::get<Array>(session.read_probe({{0, 0}, {}, {masked}})[0])),
              ElementsAre(1000, -INFINITY));
  EXPECT_EQ(session.get_current_site()->instruction, 1);
  EXPECT_EQ(run_to_breakpoint(-1), "First NaN: instruction 2 (sqrt) wrote 1 of 2 elements");
}

TEST(Session, ReportsNanRowsAndSamplesNoToken) {
  SessionFixture session(load_decoder("direct-bthd"), {1, 2});
  session.advance_tokens(1);
  const float nan = NAN;
  const int key_buffer_index = session.get_cache_geometry().get_planes()[0].buffer_index;
  session.get_runtime().write_state(session.get_state_mirror().get_buffers()[key_buffer_index].references[0],
                                    /*offset=*/0, std::as_bytes(std::span(&nan, 1)));
  EXPECT_EQ(session.advance_tokens(1).size(), 1);
  EXPECT_EQ(session.get_finish_reason(0), FinishReason::NotFinite);
  EXPECT_EQ(format_row_statuses(session, 4), "nwf.");
}

TEST(Session, SyncStateRecordsWriteOutsideExpectedRows) {
  SessionFixture session(load_decoder("direct-bthd"), {1, 2}, RecordingMode::Rows);
  const std::string initial_state = session.read_state_bytes();
  session.advance_tokens(1);
  const float one = 1;
  session.get_runtime().write_state(session.get_state_mirror().get_buffers()[0].references[0], /*offset=*/4096,
                                    std::as_bytes(std::span(&one, 1)));
  session.rewind(/*batch_index=*/0, /*position=*/1);
  EXPECT_TRUE(session.read_state_bytes() == initial_state);
}

TEST(Session, ExportsStateBuffers) {
  SessionFixture session(load_decoder("direct-bthd"));
  session.advance_tokens(1);
  const TemporaryDirectory directory;
  const auto files = session.get_state_mirror().export_buffers(directory / "state");
  ASSERT_EQ(files.size(), 4);
  const Array keys = format::read_npy(files[session.get_cache_geometry().get_planes()[0].buffer_index]);
  EXPECT_THAT(keys.sizes, ElementsAre(1, 64, 4, 8));
  // Compares position 5. A position has 4 heads of 8 elements.
  EXPECT_EQ(read_floats(keys, /*first_index=*/32 * 5, /*element_count=*/32),
            read_cache_row(session, /*batch_index=*/0, /*layer_index=*/0, analysis::CacheContent::Keys, 5));
}

TEST(CacheHeatmap, ShowsPagesAndShards) {
  const auto analysis = load_decoder("sharded-bs4");
  DecodeSession session(analysis);
  session.start(select_test_pipeline(*analysis, /*sequence_count=*/2), std::vector<Tokens>{Tokens(32, 5), {1, 2}});
  session.advance();
  session.advance();
  EXPECT_THAT(session.get_sequences()[0].pages, ElementsAre(0, 1, 8));
  const CacheHeatmap heatmap = build_cache_heatmap(session, /*batch_index=*/1, /*head_index=*/std::nullopt);
  EXPECT_EQ(heatmap.bands.size(), 8);
  EXPECT_EQ(heatmap.head_count, 4);
  // `page_owners` maps a page to the batch index of the sequence that uses it.
  EXPECT_EQ(heatmap.page_owners[2], 1);
  EXPECT_EQ(heatmap.page_owners[9], std::nullopt);
  EXPECT_EQ(heatmap.bands[7].cells[2].status, CacheRowStatus::JustWritten);
  EXPECT_EQ(heatmap.bands[7].cells[3].status, CacheRowStatus::Stale);  // The prefill's padding.
  EXPECT_THAT(build_cache_heatmap(session, /*batch_index=*/1, /*head_index=*/3).bands,
              testing::AllOf(testing::SizeIs(4), Each(testing::Field(&CacheBand::shard, 1))));
}

TEST(Attention, SoftmaxAndFusedOperatorWeightsMatch) {
  const auto read_weights = [](const char* name, int layer_index) {
    SessionFixture session(analyze_program(format::load_program(std::filesystem::path("resources/examples") / name)),
                           {773, 69, 389, 267, 347});
    session.advance_tokens(2);
    const std::string state = session.read_state_bytes();
    const std::vector<AttentionSite> sites =
        find_attention_sites(session.get_analysis(), session.get_current_call()->method);
    EXPECT_EQ(sites.size(), 4);
    const AttentionWeights result = read_attention_weights(session, sites.at(layer_index), /*batch_index=*/0);
    EXPECT_EQ(std::tuple(result.position, result.head_count, result.key_count), std::tuple(5, 4, 128));
    // The first head's weights for positions 0 to 5 sum to 1.
    EXPECT_NEAR(std::accumulate(result.weights.begin(), result.weights.begin() + 6, 0.0), 1, 1e-5);
    EXPECT_TRUE(session.read_state_bytes() == state);
    return result.weights;
  };
  EXPECT_THAT(read_weights("opticks-paged.pte", 3),
              testing::Pointwise(testing::FloatNear(1e-4), read_weights("opticks.pte", 3)));
  EXPECT_THAT(read_weights("opticks-xnnpack.pte", 0),
              testing::Pointwise(testing::FloatNear(0.1), read_weights("opticks.pte", 0)));
}

TEST(Attention, IsReadInsideADelegate) {
  SessionFixture session(load_decoder("llama-vulkan-4w"), {352, 358, 402, 281, 261});
  EXPECT_THAT(session.advance_tokens(1), ElementsAre(423));
  const AttentionSite site = find_attention_sites(session.get_analysis(), session.get_current_call()->method).at(2);
  EXPECT_TRUE(site.inner_instruction);
  const AttentionWeights result = read_attention_weights(session, site, /*batch_index=*/0);
  EXPECT_NEAR(std::accumulate(result.weights.begin(), result.weights.begin() + 5, 0.0), 1, 1e-5);
  EXPECT_THAT(session.advance_tokens(1), ElementsAre(423, 299));
}

TEST(Lockstep, FindsNoDifferenceBetweenLayoutsOrPrefills) {
  for (const char* reference_name : {"paged-bs1-4", "sharded-bs4", "direct-caller-bs1", "direct-bs4"}) {
    // Only the paged reference is prefilled stepwise.
    const DecodeComparison result = run_comparison(load_decoder("direct-bthd"), load_decoder(reference_name),
                                                   {.stepwise = reference_name[0] == 'p'});
    EXPECT_FALSE(result.token || result.logits || result.row) << reference_name;
    EXPECT_EQ(result.compared_token_count, 6);
    // 13 prompt tokens and 5 generated tokens are processed, each with keys and values in 2 layers.
    EXPECT_EQ(result.compared_cache_row_count, (13 + 5) * 4) << reference_name;
  }
}

TEST(Lockstep, DequantizesCacheBeforeComparison) {
  const DecodeComparison default_tolerance_result =
      run_comparison(load_decoder("direct-bthd"), load_decoder("quantised-int8"));
  EXPECT_EQ(std::tuple(default_tolerance_result.row->position, default_tolerance_result.row->layer,
                       default_tolerance_result.row->content),
            std::tuple(0, 0, analysis::CacheContent::Keys));
  EXPECT_LT(default_tolerance_result.row->error, 0.005);
  EXPECT_FALSE(run_comparison(load_decoder("direct-bthd"), load_decoder("quantised-int8"), {}, /*tolerance=*/0.05).row);
}

TEST(Lockstep, FindsFirstSlidingWindowDivergence) {
  // The cache rows of layer 0 depend only on their own token, so layer 1 is the first to differ. With a sliding window
  // of 6, position 6 is the first that no longer attends to position 0.
  const Tokens prompt = {1, 49, 46};
  DecodeSession full_cache(load_decoder("direct-bthd")), ring(load_decoder("ring"));
  const DecodeComparison result = compare_decodes(full_cache, select_test_pipeline(full_cache.get_analysis()), ring,
                                                  select_test_pipeline(ring.get_analysis()), prompt, kDefaultTolerance);
  EXPECT_EQ(std::tuple(result.row->position, result.row->layer), std::tuple(6, 1));
  EXPECT_EQ(result.logits->position, 7);
  EXPECT_GE(result.token->position, 7);
  EXPECT_THAT(format_comparison(result, /*tokenizer=*/nullptr)[2], HasSubstr("position 6, in the keys of layer 1"));
}

}  // namespace
}  // namespace ptescope::decode
