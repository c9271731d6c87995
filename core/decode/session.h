#pragma once

#include <limits>
#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include "core/decode/cache_geometry.h"
#include "core/decode/history.h"
#include "core/decode/stepping.h"

namespace ptescope::decode {

/// Why generation stopped for a sequence.
enum class FinishReason { None, StopToken, MaxTokens, ContextFull, NotFinite };
/// Returns "none", "stop-token", "limit", "context" or "not-finite".
std::string_view get_finish_reason_name(FinishReason finish_reason);
std::string_view get_finish_reason_message(FinishReason finish_reason);

struct DecodeSettings {
  SamplingOptions sampling;
  std::int64_t max_tokens = std::numeric_limits<std::int64_t>::max();  ///< Per sequence, excluding the prompt.
  Tokens stop_tokens;
};

/// How a session finds the state changes of each call, which it records in order to rewind.
enum class RecordingMode {
  Off,   ///< State changes are not recorded, so the session cannot rewind.
  Auto,  ///< Compares all state after each call if the state is at most 4 MiB; otherwise acts as Rows.
  /// Compares only the KV cache rows that each call is expected to write. `sync_state` compares the rest.
  Rows,
};

/// A debugging session for one program: its sequences, state and history. Not thread-safe.
class DecodeSession {
 public:
  explicit DecodeSession(std::shared_ptr<const analysis::Analysis> analysis,
                         RecordingMode recording_mode = RecordingMode::Auto,
                         const runtime::RuntimeOptions& options = {});

  DecodeSettings settings;
  BreakpointSet breakpoints;

  /// Starts a batch from the initial state. `prompts` may have fewer entries than the pipeline's batch size.
  void start(const DecodePipeline& pipeline, std::span<const Tokens> prompts);
  /// Restarts the same prompts at position 0 without clearing the state.
  void reset_position();
  /// Restores the initial state without changing the position.
  void clear_state();
  /// Starts a call of any method, which `advance` then runs. If an element of `inputs` is empty and the method takes
  /// state through that input, the session passes its stored copy of that state.
  void start_call(int method_index, std::vector<HostValue> inputs);

  bool can_advance() const;
  /// With StepGranularity::Token, runs until a sequence has a new token or a call from `start_call` ends. Returns a
  /// message if a breakpoint was hit. If an Error is thrown, the failed call is rolled back.
  std::optional<std::string> advance(StepGranularity granularity = StepGranularity::Token,
                                     const std::stop_token& stop = {});
  /// With StepGranularity::Token, discards the call in progress or, if there is none, undoes the last token. With a
  /// finer granularity, reruns the current call up to the previous instruction or layer boundary.
  void step_back(StepGranularity granularity);
  /// Replaces the last token of sequence `batch_index` with `token`, on a new branch.
  void force_token(int batch_index, Token token);
  /// Rewinds so that the token at `position` is the last of sequence `batch_index`. A position before the prompt's last
  /// token starts a shorter prompt.
  void rewind(int batch_index, std::int64_t position);
  /// Restores the session to `step_index`, which may be on any branch.
  void restore_step(int step_index);
  /// Records any state changes that are not yet in the history.
  void sync_state();
  /// Reads values of the current call, rerunning it if necessary. The session is restored afterward.
  std::vector<HostValue> read_probe(const Probe& probe);

  const analysis::Analysis& get_analysis() const { return *analysis_; }
  runtime::Runtime& get_runtime() { return runtime_; }
  const StateMirror& get_state_mirror() const { return mirror_; }
  const CacheGeometry& get_cache_geometry() const { return geometry_; }
  const DecodeHistory& get_history() const { return history_; }
  /// Returns the index of the current step in the history.
  int get_current_step() const { return current_step_; }
  /// Returns the index of the last step of the current branch, which is later than the current step after a rewind.
  int get_branch_tip() const { return branch_tip_; }
  /// Returns the step that started the current sequences, or null.
  const HistoryStep* get_prompt_step() const { return prompt_step_ ? &history_[*prompt_step_] : nullptr; }
  const std::vector<Sequence>& get_sequences() const { return sequences_; }
  /// Returns the sequences at the branch tip or, if a Prompt step lies before the tip, just before that step.
  std::vector<Sequence> get_sequences_at_tip() const;
  /// Returns the number of sequences that have a prompt.
  int get_sequence_count() const;
  FinishReason get_finish_reason(int batch_index) const;
  /// Returns the top candidates for the last token of sequence `batch_index`.
  std::span<const TokenCandidate> get_candidates(int batch_index) const;

  /// Returns the call in progress, or null.
  const MethodCall* get_active_call() const { return active_call_ ? &active_call_->call : nullptr; }
  /// Returns the last instruction that the call in progress ran.
  std::optional<CallSite> get_current_site() const;
  /// Returns the state changes of the call in progress, or otherwise of the latest step that is not a TokenChoice.
  const StateDelta& get_latest_delta() const;
  /// Returns the index of the last MethodCall step after the prompt step. Without a prompt step, returns that of the
  /// last MethodCall step up to the current step.
  std::optional<int> find_last_call_step() const;
  /// Returns the call in progress, or otherwise the call at `find_last_call_step`.
  const MethodCall* get_current_call() const;
  /// Returns the outputs of the most recently completed call.
  const std::vector<HostValue>& get_outputs() const { return outputs_; }

 private:
  struct ActiveCall {
    MethodCall call;
    CallStepper stepper;
    StateDelta delta;  ///< The state changes of the call that have been captured so far.
  };

  void add_step(HistoryStep step);
  void begin_sequences(const DecodePipeline& pipeline, std::span<const Tokens> prompts);
  std::vector<Tokens> get_current_prompts() const;
  void set_prompt_step(std::optional<int> step_index);
  /// Returns the next call for the unfinished sequences. If that call takes embeddings, this function runs the
  /// embedding method to compute them.
  MethodCall plan_call();
  std::vector<HostValue> build_inputs_with_state(const MethodCall& call) const;
  /// Makes `call` the active call and runs its first `instruction_count` instructions.
  void begin_call(MethodCall call, std::size_t instruction_count = 0);
  std::optional<std::string> run_step(StepGranularity granularity, const std::stop_token& stop);
  bool finish_call(MethodCall call, StateDelta delta);
  void abort_call();

  std::shared_ptr<const analysis::Analysis> analysis_;
  runtime::Runtime runtime_;
  StateMirror mirror_;
  CacheGeometry geometry_;
  RecordingMode recording_mode_;
  DecodeHistory history_;
  int current_step_ = 0;            ///< Index into `history_`.
  int branch_tip_ = 0;              ///< Index into `history_` of the last step of the current branch.
  std::optional<int> prompt_step_;  ///< Index into `history_` of the step that started `sequences_`.
  std::vector<Sequence> sequences_;
  std::unique_ptr<ActiveCall> active_call_;
  std::vector<HostValue> outputs_;
  bool is_synced_ = true;  ///< True if `mirror_` is known to equal the state in `runtime_`.
};

}  // namespace ptescope::decode
