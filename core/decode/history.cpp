#include "core/decode/history.h"

#include <algorithm>

namespace ptescope::decode {
namespace {

/// Returns true if `a` and `b` have the same kind, tokens and effect, so the history needs only one of them. A call
/// with user-provided inputs has no batch plan, and is never equivalent to another step.
bool are_equivalent_steps(const HistoryStep& a, const HistoryStep& b) {
  if (a.kind == HistoryStep::Kind::MethodCall && (!a.call.batch_plan || a.call.batch_plan != b.call.batch_plan))
    return false;
  const auto have_equal_tokens = [](const std::vector<SequenceToken>& left, const std::vector<SequenceToken>& right) {
    return std::ranges::equal(left, right, {}, &SequenceToken::token, &SequenceToken::token);
  };
  return a.kind == b.kind && std::ranges::equal(a.tokens, b.tokens, have_equal_tokens) && a.pipeline == b.pipeline &&
         a.encoder_prompts == b.encoder_prompts && a.candidates == b.candidates && a.delta == b.delta;
}

}  // namespace

int DecodeHistory::add_step(int parent_index, HistoryStep step) {
  for (const int child_index : steps_[parent_index].children) {
    if (are_equivalent_steps(steps_[child_index], step)) return child_index;
  }
  const int step_index = size();
  step.parent = parent_index;
  step.depth = steps_[parent_index].depth + 1;
  step.children.clear();
  step.delta.xor_bytes.shrink_to_fit();
  for (std::vector<SequenceToken>& sequence_tokens : step.tokens) {
    for (SequenceToken& token : sequence_tokens) token.history_step = step_index;
  }
  steps_[parent_index].children.push_back(step_index);
  steps_.push_back(std::move(step));
  return step_index;
}

std::vector<int> DecodeHistory::get_path(int step_index, int ancestor_index) const {
  std::vector<int> path;
  for (; step_index != ancestor_index; step_index = steps_[step_index].parent) path.push_back(step_index);
  std::ranges::reverse(path);
  return path;
}

int DecodeHistory::find_common_ancestor(int left_step_index, int right_step_index) const {
  while (left_step_index != right_step_index) {
    int& deeper_step_index =
        steps_[left_step_index].depth > steps_[right_step_index].depth ? left_step_index : right_step_index;
    deeper_step_index = steps_[deeper_step_index].parent;
  }
  return left_step_index;
}

std::optional<int> DecodeHistory::find_last_step(HistoryStep::Kind kind, int step_index) const {
  while (step_index != 0 && steps_[step_index].kind != kind) step_index = steps_[step_index].parent;
  return steps_[step_index].kind == kind ? std::optional(step_index) : std::nullopt;
}

std::vector<int> DecodeHistory::get_leaves() const {
  std::vector<int> leaf_indices;
  for (int step_index = 1; step_index < size(); ++step_index) {
    if (steps_[step_index].children.empty()) leaf_indices.push_back(step_index);
  }
  return leaf_indices;
}

void DecodeHistory::apply_step(int step_index, std::vector<Sequence>& sequences) const {
  const HistoryStep& history_step = steps_[step_index];
  if (history_step.kind == HistoryStep::Kind::Prompt) sequences.assign(history_step.tokens.size(), {});
  for (std::size_t batch_index = 0; batch_index < history_step.tokens.size(); ++batch_index) {
    Sequence& sequence = sequences[batch_index];
    sequence.tokens.append_range(history_step.tokens[batch_index]);
    if (history_step.kind == HistoryStep::Kind::Prompt) sequence.prompt_length = sequence.get_length();
  }
  if (history_step.call.batch_plan) apply_batch_plan(*history_step.call.batch_plan, sequences);
}

std::vector<Sequence> DecodeHistory::get_sequences_at(int step_index) const {
  std::vector<Sequence> sequences;
  for (const int path_step_index : get_path(step_index)) apply_step(path_step_index, sequences);
  return sequences;
}

void apply_batch_plan(const BatchPlan& batch_plan, std::vector<Sequence>& sequences) {
  for (std::size_t batch_index = 0; batch_index < batch_plan.sequence_plans.size(); ++batch_index) {
    sequences[batch_index].processed_token_count = batch_plan.sequence_plans[batch_index].processed_token_count;
    sequences[batch_index].pages.append_range(batch_plan.sequence_plans[batch_index].new_pages);
  }
}

}  // namespace ptescope::decode
