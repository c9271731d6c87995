#include "core/decode/snapshot.h"

#include <algorithm>
#include <cmath>

namespace ptescope::decode {
namespace {

std::vector<HistoryBranch> list_branches(const DecodeSession& session, int batch_index,
                                         const Sequence& current_sequence) {
  const DecodeHistory& history = session.get_history();
  std::vector<HistoryBranch> branches;
  for (const int leaf_index : history.get_leaves()) {
    std::vector<Sequence> sequences = history.get_sequences_at(leaf_index);
    if (batch_index >= std::ssize(sequences) || sequences[batch_index].get_length() == 0) continue;
    HistoryBranch& branch = branches.emplace_back(
        HistoryBranch{leaf_index, std::move(sequences[batch_index]), leaf_index == session.get_branch_tip()});
    const std::vector<SequenceToken>& tokens = branch.sequence.tokens;
    branch.common_prefix_length =
        std::ranges::mismatch(tokens, current_sequence.tokens, {}, &SequenceToken::token, &SequenceToken::token).in1 -
        tokens.begin();
    double total_log_probability = 0;
    for (const SequenceToken& token : std::span(tokens).subspan(branch.sequence.prompt_length))
      total_log_probability += std::log(token.probability);
    if (std::isfinite(total_log_probability)) branch.log_probability = total_log_probability;
  }
  return branches;
}

}  // namespace

SessionSnapshot take_snapshot(const DecodeSession& session, int batch_index, std::optional<int> head) {
  SessionSnapshot snapshot{.sequences = session.get_sequences(),
                           .tip_sequences = session.get_sequences_at_tip(),
                           .site = session.get_current_site(),
                           .is_in_call = session.get_active_call() != nullptr,
                           .can_advance = session.can_advance()};
  const int sequence_count = session.get_sequence_count();
  snapshot.sequences.resize(sequence_count);
  snapshot.tip_sequences.resize(sequence_count);
  for (int sequence_index = 0; sequence_index < sequence_count; ++sequence_index)
    snapshot.finish_reasons.push_back(session.get_finish_reason(sequence_index));
  if (const MethodCall* call = session.get_current_call()) snapshot.method = call->method;
  for (int step_index = 0; step_index < session.get_history().size(); ++step_index)
    snapshot.history_bytes += session.get_history()[step_index].delta.xor_bytes.size();
  if (batch_index >= sequence_count) return snapshot;
  snapshot.pipeline = session.get_prompt_step()->pipeline;
  snapshot.candidates.append_range(session.get_candidates(batch_index));
  snapshot.cache = build_cache_heatmap(session, batch_index, head);
  snapshot.branches = list_branches(session, batch_index, snapshot.tip_sequences[batch_index]);
  return snapshot;
}

}  // namespace ptescope::decode
