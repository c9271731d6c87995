#include "core/decode/decoder.h"

#include <algorithm>

#include "core/support/error.h"

namespace ptescope::decode {

DecodeProgram::DecodeProgram(std::shared_ptr<const analysis::Analysis> program_analysis,
                             std::vector<RoleAssignment> assignments)
    : analysis(std::move(program_analysis)),
      role_assignments(std::move(assignments)),
      convention(infer_calling_convention(*analysis, role_assignments)) {}

Decoder create_decoder(std::shared_ptr<const analysis::Analysis> analysis, int sequence_count,
                       const DecoderOptions& options) {
  const auto build_decoder = [&](std::shared_ptr<const analysis::Analysis> program_analysis) {
    DecodeProgram program(std::move(program_analysis), options.role_assignments);
    DecodePipeline pipeline =
        select_decode_pipeline(*program.analysis, program.convention, sequence_count, options.pipeline);
    return Decoder{std::move(program), std::move(pipeline)};
  };
  Decoder decoder = build_decoder(std::move(analysis));
  const analysis::Analysis& original_analysis = *decoder.program.analysis;
  if (!has_unshared_cache(original_analysis, decoder.pipeline)) return decoder;
  if (!options.share_state) {
    throw_error(
        "{}; --share-state shares it for this run, `replan --share-state` fixes the file, and --stepwise skips "
        "the prefill method",
        format_unshared_cache_message(original_analysis, decoder.pipeline));
  }
  if (options.on_unconfirmed_matches && !options.accept_matches) {
    const std::vector<plan::StateMatch> matches = plan::match_state(original_analysis, options.match_overrides);
    if (plan::count_proposed_matches(matches) > 0) options.on_unconfirmed_matches(matches);
  }
  return build_decoder(
      create_shared_state_analysis(original_analysis, options.match_overrides, options.accept_matches));
}

PipelineSelection select_pipeline(const DecodeProgram& program, int method_index, int prompt_count, bool stepwise) {
  PipelineSelection selection{select_decode_pipeline_for_method(*program.analysis, program.convention, method_index,
                                                                std::max(prompt_count, 1), stepwise)};
  const auto entry = std::ranges::find(program.convention.decoders, method_index, &EntryPoint::method);
  if (entry == program.convention.decoders.end()) {
    if (!selection.pipeline.calls_method(method_index))
      selection.method_status = PipelineSelection::MethodStatus::NotDecoder;
  } else if (entry->batch_size < selection.pipeline.decoder.batch_size) {
    selection.method_status = PipelineSelection::MethodStatus::BatchTooSmall;
  }
  selection.has_unshared_cache = has_unshared_cache(*program.analysis, selection.pipeline);
  return selection;
}

CacheSharing share_cache_if_confirmed(const analysis::Analysis& analysis,
                                      std::span<const std::string> match_overrides) {
  CacheSharing sharing{plan::match_state(analysis, match_overrides)};
  if (plan::count_proposed_matches(sharing.matches) == 0)
    sharing.shared_analysis = create_shared_state_analysis(analysis, match_overrides, /*accept_matches=*/false);
  return sharing;
}

}  // namespace ptescope::decode
