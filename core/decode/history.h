#pragma once

#include <optional>
#include <vector>

#include "core/decode/batch_plan.h"
#include "core/decode/state_mirror.h"

namespace ptescope::decode {

struct MethodCall {
  int method = 0;                       ///< Index into `Program::methods`.
  std::vector<HostValue> inputs;        ///< An entry is left empty if `StateMirror` supplies it as state.
  std::optional<BatchPlan> batch_plan;  ///< nullopt for a call with user-provided inputs.
};

/// One event in a session's history.
struct HistoryStep {
  enum class Kind {
    Load,
    Prompt,  ///< Starts new sequences at position 0 without modifying the state.
    MethodCall,
    TokenChoice,  ///< Appends a token to one or more sequences.
    StateChange,  ///< Modifies only the state.
  };
  Kind kind = Kind::Load;
  int parent = 0;             ///< Index of the preceding step in the DecodeHistory.
  int depth = 0;              ///< Number of ancestors of this step; 0 for the root.
  std::vector<int> children;  ///< Indices of the steps whose `parent` is this step.

  std::vector<std::vector<SequenceToken>> tokens;  ///< Per sequence: the tokens that a Prompt or TokenChoice step adds.
  /// `pipeline` is set only in a Prompt step. `encoder_output` and `encoder_prompts` are set only in a Prompt step of
  /// an encoder-decoder model.
  std::optional<DecodePipeline> pipeline;
  HostValue encoder_output;
  std::vector<Tokens> encoder_prompts;

  MethodCall call;  ///< Set only in a MethodCall step.
  /// In a MethodCall step, per sequence: the most probable next tokens. Empty if no token was sampled for the sequence.
  std::vector<std::vector<TokenCandidate>> candidates;
  StateDelta delta;  ///< The changes that this step made to the model's state.
};

/// An append-only tree of steps whose root, step 0, is the program load. Every branch can therefore be restored.
class DecodeHistory {
 public:
  DecodeHistory() : steps_(1) {}

  const HistoryStep& operator[](int step_index) const { return steps_[step_index]; }
  int size() const { return static_cast<int>(steps_.size()); }

  /// Returns the index of the new step, or of an existing equivalent child of `parent_index`.
  int add_step(int parent_index, HistoryStep step);

  /// Returns the indices of the steps after `ancestor_index`, down to and including `step_index`.
  std::vector<int> get_path(int step_index, int ancestor_index = 0) const;
  int find_common_ancestor(int left_step_index, int right_step_index) const;
  /// Returns the nearest step of `kind` among `step_index` and its ancestors.
  std::optional<int> find_last_step(HistoryStep::Kind kind, int step_index) const;
  /// Returns the index of the last step of each branch, oldest first.
  std::vector<int> get_leaves() const;

  /// Updates `sequences` from their state before `step_index` to their state after it.
  void apply_step(int step_index, std::vector<Sequence>& sequences) const;
  std::vector<Sequence> get_sequences_at(int step_index) const;

 private:
  std::vector<HistoryStep> steps_;
};

/// Updates `sequences` from their state before the call that `batch_plan` describes to their state after it.
void apply_batch_plan(const BatchPlan& batch_plan, std::vector<Sequence>& sequences);

}  // namespace ptescope::decode
