#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/decode/decode_pipeline.h"
#include "core/decode/sequence.h"
#include "core/program/array.h"

/// Plans method calls for a batch of sequences, and builds their inputs, including the page table of a paged cache.
namespace ptescope::decode {

/// The part of one call that belongs to one sequence.
struct SequencePlan {
  std::int64_t start_position = 0;         ///< Position of the sequence's first token in the call.
  std::int64_t processed_token_count = 0;  ///< The value of `Sequence::processed_token_count` after the call.
  std::vector<int> new_pages;              ///< The cache pages that the call appends to `Sequence::pages`.
  bool samples_token = false;  ///< The call reaches the end of the sequence, so a token is sampled from its logits.
  bool operator==(const SequencePlan&) const = default;
};

/// One call of an entry point on a batch of sequences.
struct BatchPlan {
  EntryPoint entry;                          ///< The method to call.
  std::int64_t token_count = 0;              ///< Tokens per sequence, including padding.
  std::vector<SequencePlan> sequence_plans;  ///< Indexed by batch index.

  /// Returns the index, within the call, of the last token of sequence `batch_index`.
  std::int64_t get_last_token_index(int batch_index) const {
    return sequence_plans[batch_index].processed_token_count - 1 - sequence_plans[batch_index].start_position;
  }
  /// Returns the logits of the last token of sequence `batch_index`.
  std::vector<float> extract_logits(std::span<const HostValue> outputs, int batch_index) const;
  bool operator==(const BatchPlan&) const = default;
};

/// Plans the next prefill or decode call. `is_active` has a flag per sequence, and at least one must be set. An
/// inactive sequence does not advance: it reprocesses its last tokens or, if all sequences share one position input,
/// starts at the position of the active sequences.
BatchPlan plan_batch(const analysis::Analysis& analysis, const DecodePipeline& pipeline,
                     std::span<const Sequence> sequences, const std::vector<bool>& is_active);

/// Plans a call of `encoder` on complete prompts. Throws an Error if a non-empty prompt is too long or needs padding.
BatchPlan plan_encoder_batch(const EntryPoint& encoder, std::span<const Sequence> prompts);

/// Builds the call's inputs, leaving State inputs empty. `encoder_output` fills EncoderOutput and Embeddings inputs.
std::vector<HostValue> build_batch_inputs(const analysis::Analysis& analysis, const BatchPlan& batch_plan,
                                          std::span<const Sequence> sequences, const HostValue& encoder_output = {});

}  // namespace ptescope::decode
