#include "core/decode/session.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/analysis/runner_cache.h"
#include "core/support/error.h"

namespace ptescope::decode {
namespace {

constexpr std::size_t kMaxCandidateCount = 10;  // The most probable tokens that are recorded per sampled token.
/// The largest state that `RecordingMode::Auto` compares in full after every call. Comparing this many bytes takes well
/// under a millisecond.
constexpr std::uint64_t kMaxFullComparisonBytes = 4 << 20;

std::vector<SequenceToken> make_prompt_tokens(const Tokens& tokens) {
  std::vector<SequenceToken> prompt;
  for (const Token token : tokens) prompt.push_back({.token = token});
  return prompt;
}

std::int64_t get_logit_count(const analysis::Analysis& analysis, const DecodePipeline& pipeline) {
  const Method& method = *analysis.methods[pipeline.decoder.method].method;
  return method.get_tensor(method.outputs[pipeline.decoder.output_index])->sizes.back();
}

void require_valid_token(Token token, std::int64_t vocab_size) {
  if (token < 0 || token >= vocab_size) {
    throw_error("token {} is outside the model's vocabulary of {}; check that the tokenizer matches the model", token,
                vocab_size);
  }
}

}  // namespace

std::string_view get_finish_reason_name(FinishReason finish_reason) {
  switch (finish_reason) {
    case FinishReason::None:
      return "none";
    case FinishReason::StopToken:
      return "stop-token";
    case FinishReason::MaxTokens:
      return "limit";
    case FinishReason::ContextFull:
      return "context";
    case FinishReason::NotFinite:
      return "not-finite";
  }
  std::unreachable();
}

std::string_view get_finish_reason_message(FinishReason finish_reason) {
  switch (finish_reason) {
    case FinishReason::None:
      return "";
    case FinishReason::StopToken:
      return "The model generated a stop token.";
    case FinishReason::MaxTokens:
      return "The limit on new tokens was reached.";
    case FinishReason::ContextFull:
      return "The context is full.";
    case FinishReason::NotFinite:
      return "The logits contain NaN or infinity, so no token can be sampled.";
  }
  std::unreachable();
}

DecodeSession::DecodeSession(std::shared_ptr<const analysis::Analysis> analysis, RecordingMode recording_mode,
                             const runtime::RuntimeOptions& options)
    : analysis_(analysis::allocate_runner_cache(std::move(analysis))),
      runtime_(analysis_, options),
      mirror_(*analysis_, runtime_, recording_mode != RecordingMode::Off),
      recording_mode_(recording_mode) {
  std::uint64_t state_bytes = 0;
  for (const StateMirror::Buffer& buffer : mirror_.get_buffers()) state_bytes += buffer.bytes.size();
  if (recording_mode == RecordingMode::Auto && state_bytes > kMaxFullComparisonBytes)
    recording_mode_ = RecordingMode::Rows;
}

void DecodeSession::start(const DecodePipeline& pipeline, std::span<const Tokens> prompts) {
  if (has_unshared_cache(*analysis_, pipeline)) throw_error("{}", format_unshared_cache_message(*analysis_, pipeline));
  if (prompts.empty() || std::ssize(prompts) > pipeline.decoder.batch_size) {
    throw_error("expected 1 to {} prompts per batch, got {}", pipeline.decoder.batch_size, prompts.size());
  }
  for (const Tokens& prompt : prompts) {
    if (prompt.empty()) throw_error("the prompt has no tokens; provide text or a BOS token");
    for (const Token token : prompt) require_valid_token(token, get_logit_count(*analysis_, pipeline));
    if (pipeline.context_length && std::ssize(prompt) > pipeline.context_length &&
        !pipeline.decoder.has_role(InputRole::EncoderOutput)) {
      throw_error("the prompt has {} tokens, which exceeds the context length of {}", prompt.size(),
                  *pipeline.context_length);
    }
  }
  if (recording_mode_ == RecordingMode::Off && current_step_ != 0) {
    StateDelta discarded_delta;
    mirror_.reset(discarded_delta);
    history_ = {};
    current_step_ = branch_tip_ = 0;
  }
  restore_step(0);
  begin_sequences(pipeline, prompts);
}

void DecodeSession::begin_sequences(const DecodePipeline& pipeline, std::span<const Tokens> prompts) {
  HistoryStep step{.kind = HistoryStep::Kind::Prompt, .pipeline = pipeline};
  step.tokens.assign_range(std::views::transform(prompts, make_prompt_tokens));
  if (pipeline.decoder.has_role(InputRole::EncoderOutput)) {
    std::vector<Sequence> encoder_sequences(std::max<std::size_t>(pipeline.encoder->batch_size, prompts.size()));
    for (std::size_t batch_index = 0; batch_index < prompts.size(); ++batch_index) {
      encoder_sequences[batch_index].tokens =
          std::exchange(step.tokens[batch_index], make_prompt_tokens({pipeline.decoder_start_token}));
    }
    const BatchPlan batch_plan = plan_encoder_batch(*pipeline.encoder, encoder_sequences);
    step.encoder_output =
        runtime_.run(batch_plan.entry.method,
                     build_batch_inputs(*analysis_, batch_plan, encoder_sequences))[batch_plan.entry.output_index];
    step.encoder_prompts.assign_range(prompts);
    mirror_.capture_all(step.delta);
  }
  step.tokens.resize(pipeline.decoder.batch_size);
  add_step(std::move(step));
  set_prompt_step(current_step_);
}

void DecodeSession::set_prompt_step(std::optional<int> step_index) {
  prompt_step_ = step_index;
  geometry_ =
      step_index ? CacheGeometry(*analysis_, history_[*step_index].pipeline->decoder.method, mirror_) : CacheGeometry();
}

std::vector<Tokens> DecodeSession::get_current_prompts() const {
  std::vector<Tokens> prompts = get_prompt_step()->encoder_prompts;
  for (int batch_index = static_cast<int>(prompts.size()); batch_index < get_sequence_count(); ++batch_index) {
    prompts.emplace_back(sequences_[batch_index].get_token_ids()).resize(sequences_[batch_index].prompt_length);
  }
  return prompts;
}

void DecodeSession::reset_position() {
  if (!prompt_step_) return;
  abort_call();
  begin_sequences(DecodePipeline(*get_prompt_step()->pipeline), get_current_prompts());
}

void DecodeSession::clear_state() {
  abort_call();
  HistoryStep step{.kind = HistoryStep::Kind::StateChange};
  mirror_.reset(step.delta);
  add_step(std::move(step));
}

void DecodeSession::start_call(int method_index, std::vector<HostValue> inputs) {
  abort_call();
  begin_call({method_index, std::move(inputs)});
}

void DecodeSession::add_step(HistoryStep step) {
  if (recording_mode_ == RecordingMode::Off) step.delta = {};
  const int previous_step_count = history_.size();
  current_step_ = history_.add_step(current_step_, std::move(step));
  // `branch_tip_` is kept only if the step already existed and is the tip or one of its ancestors.
  if (current_step_ >= previous_step_count ||
      history_.find_common_ancestor(current_step_, branch_tip_) != current_step_)
    branch_tip_ = current_step_;
  history_.apply_step(current_step_, sequences_);
}

int DecodeSession::get_sequence_count() const {
  return static_cast<int>(
      std::ranges::count_if(sequences_, [](const Sequence& sequence) { return sequence.get_length() > 0; }));
}

FinishReason DecodeSession::get_finish_reason(int batch_index) const {
  const Sequence& sequence = sequences_[batch_index];
  if (sequence.get_generated_count() > 0 && std::ranges::contains(settings.stop_tokens, sequence.tokens.back().token)) {
    return FinishReason::StopToken;
  }
  if (sequence.get_generated_count() >= settings.max_tokens) return FinishReason::MaxTokens;
  if (const auto context_length = get_prompt_step()->pipeline->context_length;
      context_length && sequence.get_length() > context_length)
    return FinishReason::ContextFull;
  // If every token was processed but no new token was appended, the logits were not finite.
  return sequence.processed_token_count == sequence.get_length() ? FinishReason::NotFinite : FinishReason::None;
}

std::span<const TokenCandidate> DecodeSession::get_candidates(int batch_index) const {
  if (batch_index >= get_sequence_count() || sequences_[batch_index].get_generated_count() == 0) return {};
  return history_[history_[sequences_[batch_index].tokens.back().history_step].parent].candidates[batch_index];
}

bool DecodeSession::can_advance() const {
  return active_call_ || std::ranges::any_of(std::views::iota(0, get_sequence_count()), [&](int batch_index) {
           return get_finish_reason(batch_index) == FinishReason::None;
         });
}

std::optional<CallSite> DecodeSession::get_current_site() const {
  if (!active_call_ || active_call_->stepper.get_trace().empty()) return std::nullopt;
  return CallSite{active_call_->call.method, active_call_->stepper.get_trace().back()};
}

std::optional<int> DecodeSession::find_last_call_step() const {
  const std::optional<int> last_call_step_index = history_.find_last_step(HistoryStep::Kind::MethodCall, current_step_);
  return last_call_step_index > prompt_step_ ? last_call_step_index : std::nullopt;
}

const MethodCall* DecodeSession::get_current_call() const {
  if (active_call_) return &active_call_->call;
  return find_last_call_step() ? &history_[*find_last_call_step()].call : nullptr;
}

std::vector<Sequence> DecodeSession::get_sequences_at_tip() const {
  std::vector<Sequence> tip_sequences = sequences_;
  for (const int step_index : history_.get_path(branch_tip_, current_step_)) {
    if (history_[step_index].kind == HistoryStep::Kind::Prompt) break;
    history_.apply_step(step_index, tip_sequences);
  }
  return tip_sequences;
}

const StateDelta& DecodeSession::get_latest_delta() const {
  int step_index = current_step_;
  while (history_[step_index].kind == HistoryStep::Kind::TokenChoice) step_index = history_[step_index].parent;
  return active_call_ ? active_call_->delta : history_[step_index].delta;
}

MethodCall DecodeSession::plan_call() {
  const DecodePipeline& pipeline = *get_prompt_step()->pipeline;
  std::vector<bool> is_active(sequences_.size());
  for (int batch_index = get_sequence_count(); batch_index-- > 0;)
    is_active[batch_index] = get_finish_reason(batch_index) == FinishReason::None;
  BatchPlan batch_plan = plan_batch(*analysis_, pipeline, sequences_, is_active);
  HostValue encoder_output = get_prompt_step()->encoder_output;
  if (batch_plan.entry.has_role(InputRole::Embeddings)) {
    BatchPlan embedding_plan = batch_plan;
    embedding_plan.entry = *pipeline.encoder;
    encoder_output =
        runtime_.run(embedding_plan.entry.method,
                     build_batch_inputs(*analysis_, embedding_plan, sequences_))[embedding_plan.entry.output_index];
  }
  return {batch_plan.entry.method, build_batch_inputs(*analysis_, batch_plan, sequences_, encoder_output), batch_plan};
}

std::vector<HostValue> DecodeSession::build_inputs_with_state(const MethodCall& call) const {
  std::vector<HostValue> inputs = call.inputs;
  mirror_.bind_caller_state(call.method, inputs);
  return inputs;
}

void DecodeSession::begin_call(MethodCall call, std::size_t instruction_count) {
  CallStepper stepper(runtime_, *analysis_, call.method, build_inputs_with_state(call));
  active_call_ = std::make_unique<ActiveCall>(ActiveCall{std::move(call), std::move(stepper)});
  is_synced_ = false;
  active_call_->stepper.run_until(instruction_count);
}

std::optional<std::string> DecodeSession::advance(StepGranularity granularity, const std::stop_token& stop) {
  settings.sampling.validate();
  try {
    return run_step(granularity, stop);
  } catch (const Error&) {
    // Roll back the failed call's writes, and any other change that was not yet recorded: capture them in a delta,
    // and then apply that delta again.
    StateDelta partial_delta = active_call_ ? std::move(active_call_->delta) : StateDelta();
    active_call_.reset();
    mirror_.capture_all(partial_delta);
    mirror_.apply_delta(partial_delta);  // The mirror already contains the changes, so this reverts them.
    mirror_.flush();
    is_synced_ = true;
    if (!stop.stop_requested()) throw;
    return std::nullopt;
  }
}

std::optional<std::string> DecodeSession::run_step(StepGranularity granularity, const std::stop_token& stop) {
  while (can_advance() && !stop.stop_requested()) {
    if (!active_call_) {
      MethodCall call = plan_call();
      if (granularity == StepGranularity::Token && !breakpoints.may_stop_in(call.method)) {
        outputs_ = runtime_.run(call.method, build_inputs_with_state(call), stop);
        if (finish_call(std::move(call), {})) break;
        continue;
      }
      begin_call(std::move(call));
    }
    if (!active_call_->stepper.has_ended()) {
      is_synced_ = false;
      auto break_message = active_call_->stepper.advance(granularity, breakpoints, stop);
      if (break_message || granularity != StepGranularity::Token) return break_message;
      continue;
    }
    outputs_ = runtime_.get_outputs();
    const std::unique_ptr<ActiveCall> ended_call = std::move(active_call_);
    if (finish_call(std::move(ended_call->call), std::move(ended_call->delta)) || granularity != StepGranularity::Token)
      break;
  }
  return std::nullopt;
}

/// Records a completed call and samples its tokens. Returns false if the call processed only part of a prompt.
bool DecodeSession::finish_call(MethodCall call, StateDelta delta) {
  HistoryStep step{.kind = HistoryStep::Kind::MethodCall, .call = std::move(call), .delta = std::move(delta)};
  const std::optional<BatchPlan>& batch_plan = step.call.batch_plan;
  mirror_.read_caller_state(step.call.method, outputs_, step.delta);
  is_synced_ = recording_mode_ != RecordingMode::Rows || !batch_plan;
  if (is_synced_) {
    mirror_.capture_all(step.delta);
  } else {
    std::vector<Sequence> updated_sequences = sequences_;
    apply_batch_plan(*batch_plan, updated_sequences);
    for (const StateRange& range : geometry_.get_expected_writes(mirror_, *batch_plan, updated_sequences))
      mirror_.capture_range(range, step.delta);
  }

  HistoryStep choice{.kind = HistoryStep::Kind::TokenChoice};
  bool has_prediction = !batch_plan, has_new_token = false;
  for (int batch_index = 0; batch_plan && batch_index < std::ssize(batch_plan->sequence_plans); ++batch_index) {
    std::vector<TokenCandidate>& candidates = step.candidates.emplace_back();
    std::vector<SequenceToken>& new_tokens = choice.tokens.emplace_back();
    if (!batch_plan->sequence_plans[batch_index].samples_token) continue;
    has_prediction = true;
    const TokenDistribution distribution(batch_plan->extract_logits(outputs_, batch_index));
    if (!distribution.is_valid()) continue;
    candidates = distribution.get_top_candidates(kMaxCandidateCount);
    const TokenCandidate sampled = distribution.sample_token(settings.sampling, sequences_[batch_index].get_length());
    new_tokens.push_back({sampled.token, TokenSource::Sampled, sampled.probability});
    has_new_token = true;
  }
  add_step(std::move(step));
  if (has_new_token) add_step(std::move(choice));
  return has_prediction;
}

void DecodeSession::sync_state() {
  if (std::exchange(is_synced_, true)) return;
  HistoryStep unexpected_change{.kind = HistoryStep::Kind::StateChange};
  mirror_.capture_all(active_call_ ? active_call_->delta : unexpected_change.delta);
  if (unexpected_change.delta.ranges.empty()) return;
  // The program writes outside its expected cache rows, so compare all state from now on.
  recording_mode_ = RecordingMode::Auto;
  add_step(std::move(unexpected_change));
}

/// Discards any call in progress and restores the model state in `runtime_` to that of the current step.
void DecodeSession::abort_call() {
  sync_state();
  if (const std::unique_ptr<ActiveCall> call = std::move(active_call_)) {
    mirror_.apply_delta(call->delta);
    mirror_.flush();
  }
}

void DecodeSession::restore_step(int step_index) {
  if (recording_mode_ == RecordingMode::Off && step_index != current_step_)
    throw_error("cannot restore step {}: recording is off for this session", step_index);
  abort_call();
  const int common_ancestor = history_.find_common_ancestor(current_step_, step_index);
  // XOR deltas are their own inverses and commute, so one loop undoes the old branch and applies the new one.
  for (const int path_end : {current_step_, step_index}) {
    for (const int path_step : history_.get_path(path_end, common_ancestor))
      mirror_.apply_delta(history_[path_step].delta);
  }
  mirror_.flush();
  if (history_.find_common_ancestor(step_index, branch_tip_) != step_index) branch_tip_ = step_index;
  current_step_ = step_index;
  sequences_ = history_.get_sequences_at(step_index);
  set_prompt_step(history_.find_last_step(HistoryStep::Kind::Prompt, step_index));
}

void DecodeSession::step_back(StepGranularity granularity) {
  if (granularity == StepGranularity::Token) {
    if (active_call_) return abort_call();
    // A decode call and the token choice that follows it are one user-visible step.
    int step_index = history_[current_step_].parent;
    while (history_[step_index].kind == HistoryStep::Kind::MethodCall && history_[step_index].call.batch_plan)
      step_index = history_[step_index].parent;
    if (step_index != 0 || !prompt_step_) restore_step(step_index);
    return;
  }
  std::size_t instruction_count =
      active_call_ ? active_call_->stepper.get_instruction_count_at_previous_step(granularity) : 0;
  MethodCall call;
  if (active_call_) {
    call = active_call_->call;
    abort_call();
  } else if (const auto last_call_step_index = find_last_call_step()) {
    call = history_[*last_call_step_index].call;
    instruction_count = std::numeric_limits<std::size_t>::max();  // Reruns the call through its last instruction.
    restore_step(history_[*last_call_step_index].parent);
  } else {
    return;
  }
  if (instruction_count == 0 && call.batch_plan) return;
  begin_call(std::move(call), instruction_count);
}

void DecodeSession::force_token(int batch_index, Token token) {
  if (get_candidates(batch_index).empty()) throw_error("there is no generated token to replace");
  require_valid_token(token, get_logit_count(*analysis_, *get_prompt_step()->pipeline));
  const auto candidate = std::ranges::find(get_candidates(batch_index), token, &TokenCandidate::token);
  const HistoryStep& replaced_step = history_[sequences_[batch_index].tokens.back().history_step];
  HistoryStep choice{.kind = HistoryStep::Kind::TokenChoice, .tokens = replaced_step.tokens};
  choice.tokens[batch_index] = {
      {token, TokenSource::Forced, candidate == get_candidates(batch_index).end() ? 0 : candidate->probability}};
  restore_step(replaced_step.parent);
  add_step(std::move(choice));
}

void DecodeSession::rewind(int batch_index, std::int64_t position) {
  const std::vector<Sequence> tip_sequences = get_sequences_at_tip();
  if (batch_index >= get_sequence_count() || position < 0 || position >= tip_sequences[batch_index].get_length())
    throw_error("sequence {} has no token at position {}", batch_index, position);
  if (position + 1 >= tip_sequences[batch_index].prompt_length)
    return restore_step(tip_sequences[batch_index].tokens[position].history_step);
  std::vector<Tokens> prompts = get_current_prompts();
  prompts[batch_index].resize(position + 1);
  const DecodePipeline pipeline = *get_prompt_step()->pipeline;
  restore_step(get_prompt_step()->parent);
  begin_sequences(pipeline, prompts);
}

std::vector<HostValue> DecodeSession::read_probe(const Probe& probe) {
  const MethodCall* call = get_current_call();
  if (!call) throw_error("no method has been called yet");
  if (call->method != probe.site.method)
    throw_error("the probe is in a different method from the last call ({})",
                analysis_->methods[call->method].method->name);
  if (active_call_ && !std::ranges::contains(active_call_->stepper.get_trace(), probe.site.instruction)) {
    throw_error("instruction {} has not run yet in this call", probe.site.instruction);
  }
  std::vector<HostValue> values;
  if (active_call_ && !probe.inner_instruction && get_current_site() == probe.site) {
    for (const ValueId value : probe.values)
      values.push_back(value == kNoValue ? HostValue() : runtime_.read_value(value));
    return values;
  }
  const MethodCall saved_call = *call;
  const auto executed_instruction_count =
      active_call_ ? std::optional(active_call_->stepper.get_trace().size()) : std::nullopt;
  sync_state();
  const int saved_step_index = current_step_;
  const auto restore_session = [&] {
    restore_step(saved_step_index);
    if (executed_instruction_count) begin_call(saved_call, *executed_instruction_count);
  };
  restore_step(active_call_ ? saved_step_index : history_[*find_last_call_step()].parent);
  try {
    begin_call(saved_call);
    values = active_call_->stepper.run_to_probe(probe);
  } catch (const Error&) {
    restore_session();
    throw;
  }
  restore_session();
  return values;
}

}  // namespace ptescope::decode
