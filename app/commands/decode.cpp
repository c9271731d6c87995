#include <algorithm>
#include <cstdio>
#include <ranges>

#include <fmt/ranges.h>

#include "app/commands/command.h"
#include "app/commands/runtime_faults.h"
#include "app/commands/state_matches.h"
#include "core/decode/decode_json.h"
#include "core/report/command_json.h"
#include "core/support/error.h"
#include "core/support/files.h"
#include "core/support/text.h"

namespace ptescope::app {
namespace {

/// Prints generated text with control characters escaped, except for newlines and tabs.
void print_model_text(std::string_view text) {
  for (std::size_t separator_index = 0; !text.empty(); text.remove_prefix(std::min(separator_index + 1, text.size()))) {
    separator_index = std::min(text.find_first_of("\n\t"), text.size());
    fmt::print("{}{}", escape_control_characters(text.substr(0, separator_index)), text.substr(separator_index, 1));
  }
  std::fflush(stdout);
}

class DecodeCommand : public Command {
 public:
  void declare_options(Options& options) override {
    program_.declare_options(options);
    options.add_option("--tokenizer", "FILE", tokenizer_file_,
                       "The tokenizer (default: search the program's directory)");
    options.add_option_allowing_empty("--prompt", "TEXT", prompt_texts_, "A prompt; repeat it for a batch");
    options.add_option_allowing_empty("--prompt-ids", "1,2,3", prompt_id_lists_,
                                      "A prompt as token ids; repeat it for a batch");
    options.add_flag("--bos", bos_, "Start each prompt with the BOS token");
    options.add_flag("--no-bos", no_bos_, "Omit the BOS token that the tokenizer would add");
    options.add_flag("--chat", chat_,
                     "Wrap each prompt as a user message in the tokenizer's chat format: ChatML or Llama 3");
    options.add_option("--max-tokens", "N", settings_.max_tokens, "Maximum new tokens per prompt (default 64)");
    options.add_option_allowing_empty("--stop", "1,2,3", stop_ids_,
                                      "Stop token ids, overriding the model's; '' for none");
    options.add_option("--temperature", "T", settings_.sampling.temperature, "Sample at this temperature; 0 is greedy");
    options.add_option("--top-k", "K", settings_.sampling.top_k, "Sample from the K most probable tokens");
    options.add_option("--top-p", "P", settings_.sampling.top_p,
                       "Sample from the most probable tokens with cumulative probability P");
    options.add_option("--seed", "N", settings_.sampling.seed, "The seed for sampling");
    options.add_option("--method", "NAME", decoder_options_.pipeline.method,
                       "The decode method, if the program has several");
    options.add_option("--input", "[METHOD:]N=ROLE", input_role_assignments_,
                       "Set the role of input N, if it cannot be inferred");
    options.add_flag("--stepwise", decoder_options_.pipeline.stepwise, "Prefill prompts one token at a time");
    options.add_flag("--share-state", decoder_options_.share_state,
                     "Share the cache between prefill and decode if the file does not");
    declare_match_options(options, decoder_options_.accept_matches, decoder_options_.match_overrides);
    options.add_option("--against", "FILE", reference_path_,
                       "Decode another program in lockstep, and report the first difference");
    options.add_flag("--against-stepwise", against_stepwise_,
                     "Like --against, using this program with a stepwise prefill");
    options.add_option("--tolerance", "X", tolerance_, "Relative error tolerance for comparisons (default 1e-4)");
    options.add_flag("--break-on-nan", break_on_nan_,
                     "Stop at the instruction that produces the first NaN or infinity");
    options.add_option("--export-state", "DIR", state_directory_, "Write the final state as .npy files");
    options.add_option("--device", "NAME", runtime_options_.device, "The Vulkan device, by index or name substring");
  }

  ExitStatus run() override {
    validate_options();
    const bool should_compare = against_stepwise_ || !reference_path_.empty();
    for (const std::string& assignment : input_role_assignments_)
      decoder_options_.role_assignments.push_back(decode::parse_role_assignment(assignment));
    decoder_options_.on_unconfirmed_matches = [this](const std::vector<plan::StateMatch>& matches) {
      fmt::print("{}", program_.json ? serialize_json(report::serialize_unconfirmed_matches(matches))
                                     : format_matches(matches));
    };
    const auto analysis = program_.load_and_analyze();
    std::set<std::string> method_names;
    for (const Method& method : analysis->program->methods) method_names.insert(method.name);
    warn_of_runtime_faults(*analysis, method_names);
    // `actual_decoder` decodes the program in FILE; a comparison also has a reference decoder. A comparison runs one
    // prompt at a time, so its sequence count is 1.
    const decode::Decoder actual_decoder = decode::create_decoder(
        analysis, should_compare ? 1 : std::ssize(prompt_texts_) + std::ssize(prompt_id_lists_), decoder_options_);
    initialize_tokenizer();
    const std::vector<decode::Tokens> prompts =
        read_prompts(decode::get_bos_token(actual_decoder.program.convention, get_tokenizer()));
    settings_.stop_tokens =
        stop_ids_ ? decode::parse_tokens(*stop_ids_)
                  : decode::get_stop_tokens(actual_decoder.program.convention, get_tokenizer(), prompt_options_.chat);

    // Print the selected pipeline only if --method is absent and the program has decoder methods that the pipeline does
    // not use. A pipeline uses 2 of them if it has a separate prefill method, and otherwise 1.
    if (decoder_options_.pipeline.method.empty() &&
        actual_decoder.program.convention.decoders.size() > (actual_decoder.pipeline.prefill ? 2 : 1))
      fmt::print(stderr, "Decoding with {}; use --method to select another method.\n",
                 escape_control_characters(
                     decode::format_decode_pipeline(*actual_decoder.program.analysis, actual_decoder.pipeline)));

    decode::DecodeSession session(
        actual_decoder.program.analysis,
        should_compare || !state_directory_.empty() ? decode::RecordingMode::Auto : decode::RecordingMode::Off,
        runtime_options_);
    session.settings = settings_;
    session.breakpoints.break_on_non_finite = break_on_nan_;
    std::vector<decode::DecodeComparison> comparisons;
    std::vector<decode::GenerationResult> generations;
    if (should_compare) {
      comparisons = compare_and_print(session, actual_decoder, prompts);
    } else {
      generations = program_.json ? decode::generate_tokens(session, actual_decoder.pipeline, prompts)
                                  : generate_and_print(session, actual_decoder.pipeline, prompts);
    }
    if (!state_directory_.empty()) {
      session.sync_state();
      const auto files = session.get_state_mirror().export_buffers(state_directory_);
      fmt::print(stderr, "Wrote {} to {}\n", format_count(files.size(), "buffer"),
                 escape_control_characters(state_directory_.string()));
    }
    require_unchanged_inputs();
    if (program_.json) {
      fmt::print("{}", serialize_json(should_compare ? decode::serialize_comparisons(comparisons)
                                                     : decode::serialize_generations(
                                                           generations, actual_decoder.pipeline, get_tokenizer())));
    }
    if (std::ranges::contains(generations, decode::FinishReason::NotFinite, &decode::GenerationResult::finish_reason))
      throw_error("the logits contain a NaN or an infinity; --break-on-nan finds the instruction that produces it");
    return ExitStatus::Success;
  }

 private:
  const decode::Tokenizer* get_tokenizer() const { return tokenizer_ ? &*tokenizer_ : nullptr; }

  void validate_options() const {
    const decode::SamplingOptions& sampling = settings_.sampling;
    sampling.validate();
    if (prompt_texts_.empty() && prompt_id_lists_.empty())
      throw_error("a prompt is required: use --prompt TEXT or --prompt-ids 1,2,3");
    if (!prompt_texts_.empty() && !prompt_id_lists_.empty())
      throw_error("--prompt and --prompt-ids are mutually exclusive");
    if (chat_ && prompt_texts_.empty()) throw_error("--chat requires --prompt");
    validate_match_options(decoder_options_.share_state, decoder_options_.accept_matches,
                           decoder_options_.match_overrides);
    if (bos_ && no_bos_) throw_error("--bos and --no-bos are mutually exclusive");
    if (against_stepwise_ && !reference_path_.empty())
      throw_error("--against and --against-stepwise are mutually exclusive");
    if (settings_.max_tokens < 1) throw_error("--max-tokens must be at least 1, got {}", settings_.max_tokens);
    if (sampling.temperature == 0 && (sampling.top_k > 0 || sampling.top_p < 1)) {
      throw_error("--top-k and --top-p require a --temperature above 0");
    }
  }

  /// Loads the --tokenizer file, or else a tokenizer from the program's directory. With --prompt-ids, a tokenizer that
  /// is absent from that directory or fails to load from it is not an error, and `tokenizer_` stays nullopt.
  void initialize_tokenizer() {
    if (!tokenizer_file_.empty()) {
      tokenizer_ = decode::load_tokenizer(tokenizer_file_);
    } else if (const auto tokenizer_path = decode::find_tokenizer_file(program_.file)) {
      try {
        tokenizer_ = decode::load_tokenizer(*tokenizer_path);
      } catch (const Error& error) {
        if (!prompt_texts_.empty()) throw;
        fmt::print(stderr, "Printing token ids, because the tokenizer failed to load: {}\n",
                   escape_control_characters(error.what()));
      }
    } else if (!prompt_texts_.empty()) {
      throw_error("no tokenizer found in the directory of {}; use --tokenizer or --prompt-ids", program_.file.string());
    }
  }

  /// Sets `prompt_options_` from --bos, --no-bos and --chat, and returns the tokens of each prompt.
  std::vector<decode::Tokens> read_prompts(std::optional<decode::Token> bos_token) {
    if (bos_ || no_bos_) prompt_options_.add_bos = bos_;
    if (chat_ && decode::get_supported_chat_formats(*tokenizer_).empty())
      throw_error("--chat requires a tokenizer with ChatML or Llama 3 special tokens");
    if (chat_) prompt_options_.chat = decode::get_supported_chat_formats(*tokenizer_).front();
    std::vector<decode::Tokens> prompts;
    for (const std::string& text : prompt_texts_)
      prompts.push_back(decode::encode_prompt(*tokenizer_, text, prompt_options_, bos_token));
    for (const std::string& id_list : prompt_id_lists_) {
      prompts.push_back(prompt_options_.add_bos ? decode::add_or_remove_bos(decode::parse_tokens(id_list),
                                                                            *prompt_options_.add_bos, bos_token)
                                                : decode::parse_tokens(id_list));
    }
    return prompts;
  }

  void print_prompt(const decode::Tokens& prompt, const decode::DecodePipeline& pipeline) const {
    if (!tokenizer_) return fmt::print("{} ->", fmt::join(prompt, ","));
    print_model_text(tokenizer_->decode(prompt) + (pipeline.continues_prompt() ? "" : "\n"));
  }

  /// Streams the output for a single prompt. For a batch, prints the outputs after generation finishes.
  std::vector<decode::GenerationResult> generate_and_print(decode::DecodeSession& session,
                                                           const decode::DecodePipeline& pipeline,
                                                           const std::vector<decode::Tokens>& prompts) const {
    const bool is_streaming = prompts.size() == 1;
    std::optional<decode::StreamingDetokenizer> detokenizer;
    if (tokenizer_) detokenizer.emplace(*tokenizer_, pipeline.continues_prompt());
    bool is_prompt_printed = false;
    const auto print_token = [&](int prompt_index, decode::Token token) {
      if (!std::exchange(is_prompt_printed, true)) print_prompt(prompts[prompt_index], pipeline);
      const bool is_stop_token = std::ranges::contains(settings_.stop_tokens, token);
      print_model_text(!detokenizer ? fmt::format(" {}", token) : is_stop_token ? "" : detokenizer->push(token));
    };
    std::vector<decode::GenerationResult> results =
        decode::generate_tokens(session, pipeline, prompts, [&](int prompt_index, decode::Token token) {
          if (is_streaming) print_token(prompt_index, token);
        });
    for (const decode::GenerationResult& result : results) {
      for (const decode::Token token : is_streaming ? decode::Tokens() : result.tokens)
        print_token(&result - results.data(), token);
      print_model_text((detokenizer ? detokenizer->finish() : "") + "\n");
      is_prompt_printed = false;
      fmt::print(stderr, "[{} after {}, {:.1f} tokens/s. {}]\n", format_count(result.tokens.size(), "token"),
                 format_count(result.prompt.size(), "prompt token"), result.tokens_per_second,
                 decode::get_finish_reason_message(result.finish_reason));
    }
    return results;
  }

  std::vector<decode::DecodeComparison> compare_and_print(decode::DecodeSession& session,
                                                          const decode::Decoder& actual_decoder,
                                                          const std::vector<decode::Tokens>& prompts) const {
    decode::DecoderOptions options = decoder_options_;
    options.pipeline.stepwise |= against_stepwise_;
    const decode::Decoder reference_decoder =
        decode::create_decoder(against_stepwise_ ? actual_decoder.program.analysis
                                                 : ProgramArguments{.file = reference_path_}.load_and_analyze(),
                               /*sequence_count=*/1, options);
    decode::DecodeSession reference_session(reference_decoder.program.analysis, decode::RecordingMode::Auto,
                                            runtime_options_);
    std::vector<decode::DecodeComparison> comparisons;
    for (const decode::Tokens& prompt : prompts) {
      comparisons.push_back(decode::compare_decodes(session, actual_decoder.pipeline, reference_session,
                                                    reference_decoder.pipeline, prompt, tolerance_));
      if (program_.json) continue;
      if (prompts.size() > 1) fmt::print("Prompt {}\n", comparisons.size());
      for (const std::string& line : decode::format_comparison(comparisons.back(), get_tokenizer()))
        fmt::print("{}\n", escape_control_characters(line));
    }
    return comparisons;
  }

  ProgramArguments program_;
  std::filesystem::path tokenizer_file_, reference_path_, state_directory_;
  std::vector<std::string> prompt_texts_, prompt_id_lists_, input_role_assignments_;
  std::optional<std::string> stop_ids_;  ///< The unparsed --stop list of token IDs.
  bool bos_ = false, no_bos_ = false, chat_ = false, against_stepwise_ = false, break_on_nan_ = false;
  double tolerance_ = decode::kDefaultTolerance;
  decode::DecodeSettings settings_{.max_tokens = 64};
  decode::DecoderOptions decoder_options_;
  runtime::RuntimeOptions runtime_options_;

  decode::PromptOptions prompt_options_;
  std::optional<decode::Tokenizer> tokenizer_;
};

const CommandEntry kDecodeEntry(70, "decode", "Generate tokens from a language model",
                                [] { return std::make_unique<DecodeCommand>(); });

}  // namespace
}  // namespace ptescope::app
