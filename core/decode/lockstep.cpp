#include "core/decode/lockstep.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "core/decode/cache_heatmap.h"
#include "core/support/error.h"
#include "core/support/text.h"

namespace ptescope::decode {
namespace {

/// Returns the maximum absolute difference of `a` and `b` divided by their maximum magnitude, or infinity if their
/// non-finite elements differ. Compares only their common length, because one vocabulary may be padded.
double compute_relative_error(std::span<const float> a, std::span<const float> b) {
  double max_difference = 0, max_magnitude = 0;
  for (std::size_t index = 0; index < std::min(a.size(), b.size()); ++index) {
    const double left = a[index], right = b[index];
    if (std::isfinite(left) && std::isfinite(right)) {
      max_difference = std::max(max_difference, std::abs(left - right));
      max_magnitude = std::max({max_magnitude, std::abs(left), std::abs(right)});
    } else if (left != right && !(std::isnan(left) && std::isnan(right))) {
      return std::numeric_limits<double>::infinity();
    }
  }
  return max_difference == 0 ? 0 : max_difference / max_magnitude;
}

std::vector<float> get_last_logits(const DecodeSession& session) {
  return session.get_current_call()->batch_plan->extract_logits(session.get_outputs(), /*batch_index=*/0);
}

/// Compares the key and value rows of sequence 0 from `first_position` on, and records in `result` the first row whose
/// error exceeds `tolerance`. Skips rows that cannot be read or that differ in size.
void compare_cache_rows(const DecodeSession& actual, const DecodeSession& reference, std::int64_t first_position,
                        double tolerance, DecodeComparison& result) {
  std::set<std::pair<int, analysis::CacheContent>> layer_contents;
  for (const CachePlane& plane : actual.get_cache_geometry().get_planes()) {
    if (plane.content == analysis::CacheContent::Keys || plane.content == analysis::CacheContent::Values)
      layer_contents.emplace(plane.layer, plane.content);
  }
  for (std::int64_t position = first_position; position < actual.get_sequences()[0].processed_token_count; ++position) {
    for (const auto& [layer, content] : layer_contents) {
      const std::vector<float> actual_row = read_cache_row(actual, /*batch_index=*/0, layer, content, position);
      const std::vector<float> reference_row = read_cache_row(reference, /*batch_index=*/0, layer, content, position);
      if (actual_row.empty() || actual_row.size() != reference_row.size()) continue;
      ++result.compared_cache_row_count;
      if (const double error = compute_relative_error(actual_row, reference_row); error > tolerance) {
        result.row = {position, layer, content, error};
        return;
      }
    }
  }
}

std::optional<Token> get_token_at(const DecodeSession& session, std::int64_t position) {
  const Sequence& sequence = session.get_sequences()[0];
  return position < sequence.get_length() ? std::optional(sequence.tokens[position].token) : std::nullopt;
}

}  // namespace

DecodeComparison compare_decodes(DecodeSession& actual, const DecodePipeline& actual_pipeline, DecodeSession& reference,
                                 const DecodePipeline& reference_pipeline, const Tokens& prompt, double tolerance,
                                 const std::stop_token& stop) {
  if (!(tolerance >= 0)) throw_error("the tolerance must be 0 or more, not {}", tolerance);
  reference.settings = actual.settings;
  actual.start(actual_pipeline, {&prompt, 1});
  reference.start(reference_pipeline, {&prompt, 1});
  DecodeComparison result;
  while (!result.token && actual.can_advance() && reference.can_advance()) {
    const std::int64_t position = actual.get_sequences()[0].get_length(),
                       processed_token_count = actual.get_sequences()[0].processed_token_count;
    for (DecodeSession* session : {&actual, &reference}) {
      // Resume after each breakpoint until the token is complete.
      while (session->advance(StepGranularity::Token, stop) && !stop.stop_requested()) continue;
    }
    if (stop.stop_requested()) break;
    ++result.compared_token_count;
    if (!result.row) compare_cache_rows(actual, reference, processed_token_count, tolerance, result);
    const double error = compute_relative_error(get_last_logits(actual), get_last_logits(reference));
    result.max_logit_error = std::max(result.max_logit_error, error);
    if (!result.logits && error > tolerance) result.logits = {position, error};
    const auto actual_token = get_token_at(actual, position), reference_token = get_token_at(reference, position);
    if (actual_token != reference_token) result.token = {position, actual_token, reference_token};
  }
  const Sequence& sequence = actual.get_sequences().front();
  result.prompt = prompt;
  result.tokens = sequence.get_token_ids(sequence.prompt_length);
  return result;
}

DecodeComparison compare_with_reference(DecodeSession& session, const Decoder& actual,
                                        const std::shared_ptr<const analysis::Analysis>& reference_analysis,
                                        const Tokens& prompt, const std::stop_token& stop) {
  const bool is_stepwise = !reference_analysis;
  const int method_index = actual.pipeline.decoder.method;
  const DecodePipeline actual_pipeline =
      is_stepwise ? select_pipeline(actual.program, method_index, /*prompt_count=*/1, /*stepwise=*/false).pipeline
                  : actual.pipeline;
  const DecodeProgram reference =
      is_stepwise ? actual.program : DecodeProgram(reference_analysis, actual.program.role_assignments);
  const Program& reference_program = *reference.analysis->program;
  const Method* same_name_method =
      reference_program.find_method(actual.program.analysis->methods[method_index].method->name);
  // The index -1 matches no method, so the default pipeline is selected.
  const int reference_method_index =
      same_name_method ? static_cast<int>(same_name_method - reference_program.methods.data()) : -1;
  const DecodePipeline reference_pipeline =
      select_pipeline(reference, reference_method_index, /*prompt_count=*/1, is_stepwise).pipeline;
  DecodeSession reference_session(reference.analysis);
  return compare_decodes(session, actual_pipeline, reference_session, reference_pipeline, prompt, kDefaultTolerance,
                         stop);
}

std::vector<std::string> format_comparison(const DecodeComparison& comparison, const Tokenizer* tokenizer) {
  const auto format_token = [&](std::optional<Token> token) {
    if (!token) return std::string("none (non-finite logits)");
    return tokenizer ? fmt::format("{} '{}'", *token, tokenizer->format_token(*token)) : std::to_string(*token);
  };
  std::vector<std::string> lines;
  if (const auto& token = comparison.token) {
    lines.push_back(fmt::format("Tokens first differ at position {} (new token {}): {} against {}.", token->position,
                                comparison.compared_token_count, format_token(token->actual),
                                format_token(token->reference)));
  } else {
    lines.push_back(fmt::format("Tokens are the same over {}.", format_count(comparison.compared_token_count, "step")));
  }
  if (const auto& logits = comparison.logits) {
    lines.push_back(fmt::format("Logits first differ for position {}, by {:.2g}; the maximum error is {:.2g}.",
                                logits->position, logits->error, comparison.max_logit_error));
  } else if (comparison.max_logit_error > 0) {
    lines.push_back(fmt::format("Logits agree to {:.2g}.", comparison.max_logit_error));
  } else {
    lines.emplace_back("Logits are identical.");
  }
  if (const auto& row = comparison.row) {
    lines.push_back(fmt::format("The caches first differ at position {}, in the {} of layer {}, by {:.2g}.",
                                row->position, analysis::get_content_name(row->content), row->layer, row->error));
  } else if (comparison.compared_cache_row_count > 0) {
    lines.push_back(
        fmt::format("The caches agree in all {}.", format_count(comparison.compared_cache_row_count, "row")));
  } else {
    lines.emplace_back("The caches were not compared: their rows cannot be found, or cannot be matched.");
  }
  return lines;
}

}  // namespace ptescope::decode
