#include "core/decode/decode_json.h"

namespace ptescope::decode {
namespace {

template <class T, class Convert>
Json to_json_or_null(const std::optional<T>& value, Convert convert) {
  return value ? convert(*value) : Json();
}

Json serialize_comparison(const DecodeComparison& comparison) {
  const auto serialize_token_difference = [](const DecodeComparison::TokenDifference& mismatch) {
    const auto serialize_id = [](Token token) { return Json(token); };
    return Json{{"position", mismatch.position},
                {"id", to_json_or_null(mismatch.actual, serialize_id)},
                {"against_id", to_json_or_null(mismatch.reference, serialize_id)}};
  };
  const auto serialize_logit_difference = [](const DecodeComparison::LogitDifference& mismatch) {
    return Json{{"position", mismatch.position}, {"error", mismatch.error}};
  };
  const auto serialize_row_difference = [](const DecodeComparison::CacheRowDifference& mismatch) {
    return Json{{"position", mismatch.position},
                {"layer", mismatch.layer},
                {"content", analysis::get_content_name(mismatch.content)},
                {"error", mismatch.error}};
  };
  return {{"tokens_compared", comparison.compared_token_count},
          {"rows_compared", comparison.compared_cache_row_count},
          {"greatest_logit_error", comparison.max_logit_error},
          {"first_token", to_json_or_null(comparison.token, serialize_token_difference)},
          {"first_logits", to_json_or_null(comparison.logits, serialize_logit_difference)},
          {"first_cache_row", to_json_or_null(comparison.row, serialize_row_difference)}};
}

/// Returns the only element of the array `items`, or the array itself if its size is not 1.
Json unwrap_single_item(Json items) { return items.size() == 1 ? std::move(items[0]) : std::move(items); }

}  // namespace

Json serialize_generations(std::span<const GenerationResult> results, const DecodePipeline& pipeline,
                           const Tokenizer* tokenizer) {
  Json items = Json::array();
  for (const GenerationResult& result : results) {
    items.push_back({{"prompt_ids", result.prompt},
                     {"ids", result.tokens},
                     {"text", tokenizer ? Json(result.decode_text(*tokenizer, pipeline.continues_prompt())) : Json()},
                     {"tokens_per_second", result.tokens_per_second},
                     {"first_token_seconds", result.first_token_seconds},
                     {"ending", get_finish_reason_name(result.finish_reason)}});
  }
  return unwrap_single_item(std::move(items));
}

Json serialize_comparisons(std::span<const DecodeComparison> comparisons) {
  Json items = Json::array();
  for (const DecodeComparison& comparison : comparisons)
    items.push_back(
        {{"prompt_ids", comparison.prompt}, {"ids", comparison.tokens}, {"against", serialize_comparison(comparison)}});
  return unwrap_single_item(std::move(items));
}

}  // namespace ptescope::decode
