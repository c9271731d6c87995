#include "core/format/load.h"
#include "core/support/files.h"
#include "tests/decode/session_fixture.h"
#include "tests/support/method_builder.h"

namespace ptescope::decode {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<GenerationResult> run_generation(const std::shared_ptr<const analysis::Analysis>& analysis,
                                             const std::vector<Tokens>& prompts, const DecodeSettings& settings,
                                             const DecodePipelineOptions& options = {}) {
  DecodeSession session(analysis, RecordingMode::Off);
  session.settings = settings;
  return generate_tokens(session, select_test_pipeline(*analysis, static_cast<int>(prompts.size()), options), prompts);
}

/// Adds logits of shape [1, `token_count`, 4], in which the most likely token after token t is t + 1, modulo 4.
ValueId add_successor_logits(MethodBuilder& builder, ValueId tokens, std::int64_t token_count) {
  const ValueId table = builder.add_constant<float>({4, 4}, {0, 9, 0, 0, 0, 0, 9, 0, 0, 0, 0, 9, 9, 0, 0, 0});
  // The arguments are weight, indices, padding_idx, scale_grad_by_freq, sparse and out.
  return builder.add_call("aten::embedding.out", {table, tokens, builder.add_int(-1), builder.add_value(false),
                                                  builder.add_value(false), builder.add_tensor({1, token_count, 4})});
}

/// The parameter names a decoder fixture. Each fixture has a different KV cache layout or owner.
class EveryLayout : public testing::TestWithParam<const char*> {};

TEST_P(EveryLayout, MatchesUncachedReference) {
  const auto analysis = load_decoder(GetParam());
  EXPECT_EQ(run_generation(analysis, {kPrompt}, {.max_tokens = 22})[0].tokens, kContinuation);
  EXPECT_EQ(run_generation(analysis, {kPrompt}, {.max_tokens = 22}, {.stepwise = true})[0].tokens, kContinuation);
}

TEST_P(EveryLayout, BatchedOutputMatchesUnbatchedOutput) {
  const auto analysis = load_decoder(GetParam());
  Tokens long_prompt = kPrompt;  // Extended below, so that it exceeds the prefill length and fills the context first.
  for (int copy_index = 0; copy_index < 2; ++copy_index) long_prompt.append_range(kContinuation);
  const std::vector<Tokens> prompts = {kPrompt, {1}, long_prompt, {1, 7, 9, 30, 12}, {1, 5}};
  const DecodeSettings settings{.sampling = {.temperature = 0.5, .seed = 7}, .max_tokens = 12, .stop_tokens = {51}};
  const std::vector<GenerationResult> batched = run_generation(analysis, prompts, settings);
  DecodeSession session(analysis, RecordingMode::Off);
  session.settings = settings;
  for (std::size_t index = 0; index < prompts.size(); ++index) {
    const GenerationResult unbatched =
        generate_tokens(session, select_test_pipeline(*analysis), {&prompts[index], 1})[0];
    EXPECT_EQ(batched[index].tokens, unbatched.tokens) << index;
    EXPECT_EQ(batched[index].finish_reason, unbatched.finish_reason) << index;
  }
}

INSTANTIATE_TEST_SUITE_P(Decode, EveryLayout,
                         testing::Values("direct-bs4", "paged-bs1-4", "sharded-bs4", "paged-caller-bs1-4",
                                         "direct-caller-bs1", "paged-method-bs4", "direct-bthd"));

TEST(Generate, FinishesOnStopTokenMaxTokensOrFullContext) {
  const auto analysis = load_decoder("direct-bthd");
  const GenerationResult stopped_result = run_generation(analysis, {kPrompt}, {.stop_tokens = {54}})[0];
  EXPECT_THAT(stopped_result.tokens, ElementsAre(3, 42, 46, 54));
  EXPECT_EQ(stopped_result.finish_reason, FinishReason::StopToken);
  EXPECT_EQ(run_generation(analysis, {kPrompt}, {.max_tokens = 2})[0].finish_reason, FinishReason::MaxTokens);
  const GenerationResult full_context_result = run_generation(analysis, {kPrompt}, {})[0];
  EXPECT_EQ(full_context_result.finish_reason, FinishReason::ContextFull);
  // The context length is 64. The last generated token is not processed, so it needs no cache row.
  EXPECT_EQ(full_context_result.tokens.size(), 64 - kPrompt.size() + 1);
}

TEST(Generate, WrapsRingBufferUntilDeclaredContextLength) {
  const auto analysis = load_decoder("ring");
  const GenerationResult chunked_prefill_result = run_generation(analysis, {kPrompt}, {})[0];
  EXPECT_EQ(chunked_prefill_result.tokens.size(), 64 - kPrompt.size() + 1);
  EXPECT_EQ(chunked_prefill_result.tokens, run_generation(analysis, {kPrompt}, {}, {.stepwise = true})[0].tokens);
}

TEST(Generate, RejectsInvalidPrompts) {
  const auto analysis = load_decoder("direct-bthd");
  EXPECT_THAT(get_error_message([&] { run_generation(analysis, {Tokens()}, {}); }), HasSubstr("no tokens"));
  EXPECT_THAT(get_error_message([&] { run_generation(analysis, {Tokens{64}}, {}); }),
              HasSubstr("outside the model's vocabulary of 64"));
  EXPECT_THAT(get_error_message([&] { run_generation(analysis, {Tokens(65, 1)}, {}); }),
              HasSubstr("exceeds the context length of 64"));
}

TEST(Generate, RejectsUnsharedCacheUntilStateIsShared) {
  for (const char* fixture_name : {"direct-bs1-unshared", "paged-bs1-4-unshared"}) {
    const auto analysis = load_decoder(fixture_name);
    EXPECT_THAT(get_error_message([&] { run_generation(analysis, {kPrompt}, {}); }),
                HasSubstr("do not share their cache"));
    EXPECT_THAT(get_error_message([&] { create_shared_state_analysis(*analysis, {}, /*accept_matches=*/false); }),
                HasSubstr("unconfirmed"));
    EXPECT_EQ(run_generation(create_shared_state_analysis(*analysis, {}, /*accept_matches=*/true), {kPrompt},
                             {.max_tokens = 22})[0]
                  .tokens,
              kContinuation);
    EXPECT_EQ(run_generation(analysis, {kPrompt}, {.max_tokens = 22}, {.stepwise = true})[0].tokens, kContinuation);
  }
}

TEST(Generate, PassesFullPaddedSequenceToModelWithoutCache) {
  MethodBuilder builder;
  const ValueId tokens = builder.add_input({1, 6}, DType::Int64);
  const GenerationResult result = run_generation(
      analyze_program(builder.build_program({add_successor_logits(builder, tokens, 6)})), {{0, 1}}, {})[0];
  EXPECT_THAT(result.tokens, ElementsAre(2, 3, 0, 1, 2));
  EXPECT_EQ(result.finish_reason, FinishReason::ContextFull);
}

TEST(Generate, PassesThePromptThroughAnEncoder) {
  MethodBuilder encoder("encoder");
  Program program = encoder.build_program({add_successor_logits(encoder, encoder.add_input({1, 1}, DType::Int64), 1)});
  // The decoder outputs its own successor logits plus twice the encoder's, so the encoder decides each token.
  MethodBuilder decoder("text_decoder");
  const ValueId tokens = decoder.add_input({1, 3}, DType::Int64), encoded = decoder.add_input({1, 1, 4});
  const ValueId sum = decoder.add_same_shape_call(
      "aten::add.out", {add_successor_logits(decoder, tokens, 3), encoded, decoder.add_int(2)});
  program.methods.push_back(decoder.build_program({sum}).methods[0]);
  const auto analysis = analyze_program(std::move(program));
  EXPECT_EQ(format_decode_pipeline(*analysis, select_test_pipeline(*analysis)),
            "encoder(tokens), then text_decoder(tokens, encoded)");
  const std::vector<GenerationResult> results = run_generation(analysis, {{1}, {2}}, {});
  EXPECT_THAT(results[0].tokens, ElementsAre(2, 2, 2));
  EXPECT_THAT(results[1].tokens, ElementsAre(3, 3, 3));
}

TEST(Generate, UsesSeparateEmbeddingMethod) {
  MethodBuilder embedder("token_embedding");
  Program program =
      embedder.build_program({add_successor_logits(embedder, embedder.add_input({1, 3}, DType::Int64), 3)});
  MethodBuilder decoder("text_decoder");
  program.methods.push_back(
      decoder.build_program({decoder.add_same_shape_call("aten::relu.out", {decoder.add_input({1, 3, 4})})})
          .methods[0]);
  EXPECT_THAT(run_generation(analyze_program(std::move(program)), {{2}}, {})[0].tokens, ElementsAre(3, 0, 1));
}

TEST(CallingConvention, ReportsUnknownInputRoleAndAcceptsAssignment) {
  MethodBuilder builder;
  const ValueId tokens = builder.add_input({1, 4}, DType::Int64), mask = builder.add_input({1, 4, 4});
  const ValueId masked = builder.add_same_shape_call(
      "aten::add.out", {add_successor_logits(builder, tokens, 4), mask, builder.add_int(1)});
  const auto analysis = analyze_program(builder.build_program({masked}));
  EXPECT_THAT(get_error_message([&] { select_test_pipeline(*analysis); }),
              HasSubstr("cannot infer the role of input 1 of forward (float32[1, 4, 4])"));

  // The causal mask is added to the logits, so at position p it suppresses every token ID above p.
  const RoleAssignment assignment = parse_role_assignment("forward:1=mask");
  DecodeSession session(analysis);
  const DecodePipeline pipeline = select_decode_pipeline(
      *analysis, infer_calling_convention(*analysis, {&assignment, 1}), /*sequence_count=*/1, {});
  EXPECT_THAT(generate_tokens(session, pipeline, std::vector<Tokens>{{0}})[0].tokens, ElementsAre(0, 1, 2, 3));

  for (const char* text : {"", "1", "=mask", "1=what", "forward:x=mask", "-1=mask"}) {
    EXPECT_THAT(get_error_message([&] { parse_role_assignment(text); }), HasSubstr("is not [METHOD:]INDEX=ROLE"))
        << text;
  }
  const RoleAssignment out_of_range = parse_role_assignment("2=mask");
  EXPECT_THAT(get_error_message([&] { infer_calling_convention(*analysis, {&out_of_range, 1}); }),
              HasSubstr("has an input with index 2"));
}

TEST(CallingConvention, InfersServingSignaturesAndSelectsBatchSize) {
  const auto analysis = load_decoder("paged-bs1-4");
  EXPECT_EQ(format_decode_pipeline(*analysis, select_test_pipeline(*analysis, /*sequence_count=*/1)),
            "prefill_bs1(tokens, lengths, pages), then decode_bs1(tokens, lengths, start, pages)");
  EXPECT_EQ(select_test_pipeline(*analysis, /*sequence_count=*/2).decoder.batch_size, 4);
  EXPECT_EQ(select_test_pipeline(*analysis, /*sequence_count=*/9).decoder.batch_size, 4);
  EXPECT_EQ(select_test_pipeline(*analysis, 1, {.method = "decode_bs4"}).prefill->batch_size, 4);
  EXPECT_THAT(get_error_message([&] { select_test_pipeline(*analysis, 1, {.method = "get_n_layers"}); }),
              HasSubstr("no method named"));
}

TEST(CallingConvention, RejectsNonDecoderProgram) {
  EXPECT_THAT(get_error_message([] { select_test_pipeline(*load_decoder("v0.4-cnn-xnnpack")); }),
              HasSubstr("not a decoder"));
}

TEST(Examples, GenerateSameTextAsStockRuntime) {
  const std::filesystem::path directory = "resources/examples";
  const SourceFile tokenizer{"tokenizer.json", map_file(directory / "tokenizer.json")};
  const auto complete_example = [&](const char* name, int max_tokens) {
    return complete_text(analyze_program(format::load_program(directory / name)), tokenizer, "The Rays of Light",
                         max_tokens);
  };
  EXPECT_EQ(complete_example("opticks.pte", 10), ", are refracted at their Incidence on the first Surface");
  EXPECT_EQ(complete_example("opticks-paged.pte", 10), ", are refracted at their Incidence on the first Surface");
  EXPECT_EQ(complete_example("opticks-xnnpack.pte", 3), ", are refracted");
}

}  // namespace
}  // namespace ptescope::decode
