#include "core/decode/generate.h"

#include <algorithm>
#include <chrono>

#include "core/support/error.h"

namespace ptescope::decode {
namespace {

void generate_batch(DecodeSession& session, std::span<GenerationResult> results,
                    const std::function<void(int, Token)>& on_token) {
  const auto start_time = std::chrono::steady_clock::now();
  while (session.can_advance()) {
    if (const auto break_message = session.advance()) {
      throw_error("stopped at position {}. {}", session.get_active_call()->batch_plan->sequence_plans[0].start_position,
                  *break_message);
    }
    const double elapsed_seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_time).count();
    for (int batch_index = 0; batch_index < std::ssize(results); ++batch_index) {
      const Sequence& sequence = session.get_sequences()[batch_index];
      GenerationResult& result = results[batch_index];
      if (sequence.get_generated_count() == std::ssize(result.tokens)) continue;
      if (result.tokens.empty()) {
        result.first_token_seconds = elapsed_seconds;
      } else {
        result.tokens_per_second = result.tokens.size() / (elapsed_seconds - result.first_token_seconds);
      }
      on_token(batch_index, result.tokens.emplace_back(sequence.tokens.back().token));
    }
  }
  for (int batch_index = 0; batch_index < std::ssize(results); ++batch_index)
    results[batch_index].finish_reason = session.get_finish_reason(batch_index);
}

}  // namespace

std::optional<Token> get_bos_token(const CallingConvention& convention, const Tokenizer* tokenizer) {
  // If the tokenizer file defines a prefix, every prompt starts with it, so its BOS takes precedence.
  if (tokenizer && (!convention.bos || !tokenizer->prefix.empty())) return tokenizer->bos;
  return convention.bos;
}

Tokens get_stop_tokens(const CallingConvention& convention, const Tokenizer* tokenizer, ChatFormat chat) {
  Tokens tokens = convention.eos_tokens;
  if (tokenizer && tokens.empty()) tokens = tokenizer->eos_tokens;
  if (const auto end_of_turn = tokenizer ? find_end_of_turn_token(*tokenizer, chat) : std::nullopt)
    tokens.push_back(*end_of_turn);
  return tokens;
}

std::string GenerationResult::decode_text(const Tokenizer& tokenizer, bool is_continuation) const {
  StreamingDetokenizer stream(tokenizer, is_continuation);
  std::string result;
  for (const Token token :
       std::span(tokens).first(tokens.size() - (finish_reason == FinishReason::StopToken ? 1 : 0))) {
    result += stream.push(token);
  }
  return result + stream.finish();
}

std::vector<GenerationResult> generate_tokens(DecodeSession& session, const DecodePipeline& pipeline,
                                              std::span<const Tokens> prompts,
                                              const std::function<void(int, Token)>& on_token) {
  std::vector<GenerationResult> results;
  for (const Tokens& prompt : prompts) results.push_back({.prompt = prompt});
  for (std::size_t first_prompt_index = 0; first_prompt_index < prompts.size();
       first_prompt_index += pipeline.decoder.batch_size) {
    const std::size_t prompt_count =
        std::min<std::size_t>(pipeline.decoder.batch_size, prompts.size() - first_prompt_index);
    session.start(pipeline, prompts.subspan(first_prompt_index, prompt_count));
    generate_batch(session, std::span(results).subspan(first_prompt_index, prompt_count),
                   [&](int batch_index, Token token) {
                     if (on_token) on_token(static_cast<int>(first_prompt_index) + batch_index, token);
                   });
  }
  return results;
}

std::string complete_text(std::shared_ptr<const analysis::Analysis> analysis, const SourceFile& tokenizer_file,
                          std::string_view prompt, int max_tokens) {
  const Tokenizer tokenizer = read_tokenizer(tokenizer_file);
  const CallingConvention convention = infer_calling_convention(*analysis);
  const DecodePipeline pipeline = select_decode_pipeline(*analysis, convention, /*sequence_count=*/1, {});
  DecodeSession session(std::move(analysis), RecordingMode::Off);
  session.settings = {.max_tokens = max_tokens,
                      .stop_tokens = get_stop_tokens(convention, &tokenizer, ChatFormat::None)};
  const Tokens prompt_tokens = encode_prompt(tokenizer, prompt, {}, /*bos=*/std::nullopt);
  return generate_tokens(session, pipeline, {&prompt_tokens, 1})
      .front()
      .decode_text(tokenizer, /*is_continuation=*/true);
}

}  // namespace ptescope::decode
