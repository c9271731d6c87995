#pragma once

#include <optional>
#include <vector>

#include "core/decode/cache_heatmap.h"

namespace ptescope::decode {

/// One sequence at the last step of a history branch.
struct HistoryBranch {
  int step = 0;  ///< Index of the branch's last step in the DecodeHistory.
  Sequence sequence;
  bool is_current = false;
  std::int64_t common_prefix_length = 0;  ///< Number of leading tokens in common with the current branch.
  /// Summed over the generated tokens; nullopt if a forced token was not among the candidates.
  std::optional<double> log_probability;
};

/// A copy of the session data that the UI displays. Safe to pass to another thread.
struct SessionSnapshot {
  std::vector<Sequence> sequences;      ///< Only the sequences that have a prompt.
  std::vector<Sequence> tip_sequences;  ///< The same sequences at the tip of the current branch.
  std::vector<FinishReason> finish_reasons;
  std::vector<TokenCandidate> candidates;
  CacheHeatmap cache;
  std::vector<HistoryBranch> branches;
  std::optional<DecodePipeline> pipeline;
  std::optional<int> method;     ///< Index of the method of the current call.
  std::optional<CallSite> site;  ///< The last instruction run by the call in progress.
  bool is_in_call = false;
  bool can_advance = false;
  std::uint64_t history_bytes = 0;  ///< Total size of the state deltas in the history.
};

/// The candidates, cache and branches in the result are those of sequence `batch_index`. If `head` is set, the cache
/// heatmap describes only the attention head with that index, counted across all shards.
SessionSnapshot take_snapshot(const DecodeSession& session, int batch_index, std::optional<int> head);

}  // namespace ptescope::decode
