#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/decode/decode_pipeline.h"
#include "core/plan/share/match_state.h"

/// Prepares a program for decoding: infers its calling convention, selects its pipeline and shares its cache.
namespace ptescope::decode {

/// A program and the calling convention that is inferred for it, with the user's `role_assignments`.
struct DecodeProgram {
  DecodeProgram() = default;
  DecodeProgram(std::shared_ptr<const analysis::Analysis> program_analysis, std::vector<RoleAssignment> assignments);

  std::shared_ptr<const analysis::Analysis> analysis;
  std::vector<RoleAssignment> role_assignments;
  CallingConvention convention;
};

/// A program and the pipeline of its methods that generates tokens.
struct Decoder {
  DecodeProgram program;
  DecodePipeline pipeline;
};

struct DecoderOptions {
  std::vector<RoleAssignment> role_assignments = {};
  DecodePipelineOptions pipeline = {};
  /// Whether to rewrite a program whose prefill and decode methods do not share their cache. If false,
  /// `create_decoder` throws an Error for such a program.
  bool share_state = false;
  std::vector<std::string> match_overrides = {};  ///< In the override syntax of `plan::match_state`.
  bool accept_matches = false;  ///< Whether to share state even if a match is only proposed (ambiguous).
  /// Called with the state matches before sharing is rejected because one of them is proposed (ambiguous).
  std::function<void(const std::vector<plan::StateMatch>&)> on_unconfirmed_matches = {};
};

/// Returns a decoder for batches of `sequence_count` prompts.
Decoder create_decoder(std::shared_ptr<const analysis::Analysis> analysis, int sequence_count,
                       const DecoderOptions& options = {});

/// The pipeline for a method that the user selected, and any reason that it cannot be used as requested.
struct PipelineSelection {
  enum class MethodStatus {
    Usable,
    BatchTooSmall,  ///< The method's batch size is below the prompt count, so another method decodes.
    NotDecoder,     ///< The method is neither a decoder nor a part of the pipeline.
  };
  DecodePipeline pipeline;
  MethodStatus method_status = MethodStatus::Usable;
  bool has_unshared_cache = false;  ///< True if the prefill and decode methods do not share their KV cache.
};
/// Selects the pipeline for `prompt_count` prompts, preferring the method at `method_index`. If `stepwise` is true, the
/// prompt is processed one token per call, without a prefill method.
PipelineSelection select_pipeline(const DecodeProgram& program, int method_index, int prompt_count, bool stepwise);

struct CacheSharing {
  std::vector<plan::StateMatch> matches;
  /// The program with one copy of the state. Null if one of `matches` is proposed (ambiguous) and not yet confirmed.
  std::shared_ptr<const analysis::Analysis> shared_analysis = nullptr;
};
/// Matches the state tensors of the program's methods and, unless a match is ambiguous, rewrites the program so that
/// the methods share them. `match_overrides` is in the override syntax of `plan::match_state`.
CacheSharing share_cache_if_confirmed(const analysis::Analysis& analysis, std::span<const std::string> match_overrides);

}  // namespace ptescope::decode
