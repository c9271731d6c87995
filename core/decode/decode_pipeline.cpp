#include "core/decode/decode_pipeline.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "core/analysis/passes.h"
#include "core/plan/share/share_state.h"
#include "core/support/error.h"

namespace ptescope::decode {
namespace {

const Method& get_entry_method(const analysis::Analysis& analysis, const EntryPoint& entry) {
  return *analysis.methods[entry.method].method;
}

/// Throws an Error if an input of `entry` has no known role, or if the method takes a state tensor as an input and
/// returns its new value with a different shape.
void require_callable(const analysis::Analysis& analysis, const EntryPoint& entry) {
  const Method& method = get_entry_method(analysis, entry);
  for (int input_index = 0; input_index < std::ssize(entry.roles); ++input_index) {
    if (entry.roles[input_index] == InputRole::Unknown) {
      throw_error("cannot infer the role of input {} of {} ({}); assign one, for example --input {}:{}=mask",
                  input_index, method.name, describe_value(method, method.inputs[input_index]), method.name,
                  input_index);
    }
  }
  for (const analysis::StateBuffer& state : analysis.methods[entry.method].state) {
    const Tensor* output_tensor =
        state.input_index && state.output_index ? method.get_tensor(method.outputs[*state.output_index]) : nullptr;
    if (output_tensor && output_tensor->sizes != method.get_tensor(method.inputs[*state.input_index])->sizes) {
      throw_error(
          "{} returns its cache (input {}) with a different shape, and the file does not specify how the caller stores "
          "it",
          method.name, *state.input_index);
    }
  }
}

/// Selects the decode entry point. In order of priority, it: is called `requested_name` (if that is not empty), can
/// continue a sequence, has a batch size of at least `sequence_count`, has the closest batch size, is called "forward"
/// or has "decode" in its name, and takes the fewest tokens. Throws an Error if no decoder is called `requested_name`.
const EntryPoint& select_decoder(const analysis::Analysis& analysis, const CallingConvention& convention,
                                 int sequence_count, const std::string& requested_name) {
  const auto get_sort_key = [&](const EntryPoint& entry) {
    const std::string& method_name = get_entry_method(analysis, entry).name;
    const bool has_conventional_name = method_name == "forward" || method_name.contains("decode");
    return std::tuple(!requested_name.empty() && method_name != requested_name, entry.requires_position_zero,
                      entry.batch_size < sequence_count, std::abs(entry.batch_size - sequence_count),
                      !has_conventional_name, entry.max_token_count);
  };
  const EntryPoint& best_entry = *std::ranges::min_element(convention.decoders, {}, get_sort_key);
  if (std::get<0>(get_sort_key(best_entry)))
    throw_error("no method named {} takes tokens and returns logits", requested_name);
  return best_entry;
}

bool is_prefill(const analysis::Analysis& analysis, const EntryPoint& entry) {
  return entry.requires_position_zero || get_entry_method(analysis, entry).name.contains("prefill");
}

/// Returns true if a delegate owns state that `entry` writes. No other method can read such a cache, so a prefill
/// method cannot pass it to a decode method.
bool has_delegate_owned_cache(const analysis::Analysis& analysis, const EntryPoint& entry) {
  return std::ranges::any_of(analysis.methods[entry.method].state, [](const analysis::StateBuffer& state) {
    return state.owner == analysis::StateOwner::Delegate && state.is_written();
  });
}

}  // namespace

bool DecodePipeline::calls_method(int method_index) const {
  return decoder.method == method_index || (prefill && prefill->method == method_index) ||
         (encoder && encoder->method == method_index);
}

DecodePipeline select_decode_pipeline(const analysis::Analysis& analysis, const CallingConvention& convention,
                                      int sequence_count, const DecodePipelineOptions& options) {
  if (convention.decoders.empty()) {
    if (analysis.cache && analysis.cache->layout == analysis::CacheLayout::Unknown && analysis.has_opaque_delegate()) {
      throw_error("this decoder's computation is inside an opaque delegate, which runs only on its own backend");
    }
    throw_error("this is not a decoder: no method takes integer tokens and returns one logit per vocabulary entry");
  }
  DecodePipeline pipeline{.decoder = select_decoder(analysis, convention, sequence_count, options.method),
                          .context_length = convention.context_length,
                          .decoder_start_token = convention.decoder_start_token,
                          .stepwise = options.stepwise};
  const std::string& decoder_name = get_entry_method(analysis, pipeline.decoder).name;
  if (pipeline.decoder.requires_position_zero) {
    const bool is_stateless =
        std::ranges::none_of(analysis.methods[pipeline.decoder.method].state, &analysis::StateBuffer::is_written);
    if (is_stateless && analysis::declares_kv_cache(*analysis.program)) {
      throw_error(
          "the metadata declares a KV cache, but {} writes no state, so earlier tokens would be lost; run `check` for "
          "details",
          decoder_name);
    }
    pipeline.context_length = pipeline.decoder.max_token_count;
  }
  const bool can_share_cache = !has_delegate_owned_cache(analysis, pipeline.decoder);
  // The prefill method is the one with the decoder's batch size that takes the most tokens per call.
  for (const EntryPoint& entry : convention.decoders) {
    const std::int64_t max_token_count = pipeline.prefill.value_or(pipeline.decoder).max_token_count;
    if (is_prefill(analysis, entry) && !options.stepwise && !pipeline.decoder.requires_position_zero &&
        entry.batch_size == pipeline.decoder.batch_size && entry.max_token_count > max_token_count &&
        !analysis.methods[entry.method].state.empty() && can_share_cache &&
        !has_delegate_owned_cache(analysis, entry)) {
      pipeline.prefill = entry;
    }
  }
  if (pipeline.decoder.has_role(InputRole::EncoderOutput) || pipeline.decoder.has_role(InputRole::Embeddings)) {
    if (!convention.encoder)
      throw_error("{} requires an encoder output, but no method computes one from tokens", decoder_name);
    pipeline.encoder = convention.encoder;
  }
  for (const auto& entry : {std::optional(pipeline.decoder), pipeline.prefill, pipeline.encoder}) {
    if (entry) require_callable(analysis, *entry);
  }
  return pipeline;
}

DecodePipeline select_decode_pipeline_for_method(const analysis::Analysis& analysis,
                                                 const CallingConvention& convention, int method_index,
                                                 int sequence_count, bool stepwise) {
  const auto entry = std::ranges::find(convention.decoders, method_index, &EntryPoint::method);
  if (entry == convention.decoders.end() || entry->batch_size < sequence_count)
    return select_decode_pipeline(analysis, convention, sequence_count, {.stepwise = stepwise});
  if (is_prefill(analysis, *entry) && !analysis.methods[method_index].state.empty()) {
    DecodePipeline pipeline = select_decode_pipeline(analysis, convention, entry->batch_size, {.stepwise = stepwise});
    if (stepwise || pipeline.calls_method(method_index)) return pipeline;
    if (pipeline.prefill && pipeline.prefill->batch_size == entry->batch_size) {
      require_callable(analysis, *entry);
      pipeline.prefill = *entry;
      return pipeline;
    }
  }
  return select_decode_pipeline(analysis, convention, sequence_count,
                                {get_entry_method(analysis, *entry).name, stepwise});
}

bool has_unshared_cache(const analysis::Analysis& analysis, const DecodePipeline& pipeline) {
  const auto is_private = [](const analysis::StateBuffer& state) {
    return state.is_written() &&
           (state.owner == analysis::StateOwner::Method || state.owner == analysis::StateOwner::Delegate);
  };
  const auto is_shared = [](const analysis::StateBuffer& state) {
    return state.owner != analysis::StateOwner::Method && state.owner != analysis::StateOwner::Delegate;
  };
  if (!pipeline.prefill) return false;
  const std::vector<analysis::StateBuffer>& prefill_state = analysis.methods[pipeline.prefill->method].state;
  return std::ranges::any_of(prefill_state, is_private) ||
         std::ranges::none_of(analysis.methods[pipeline.decoder.method].state, is_shared);
}

std::string format_unshared_cache_message(const analysis::Analysis& analysis, const DecodePipeline& pipeline) {
  return fmt::format("{0} and {1} do not share their cache, so {1} cannot attend to the prompt",
                     get_entry_method(analysis, *pipeline.prefill).name,
                     get_entry_method(analysis, pipeline.decoder).name);
}

std::shared_ptr<const analysis::Analysis> create_shared_state_analysis(const analysis::Analysis& analysis,
                                                                       std::span<const std::string> overrides,
                                                                       bool accept_matches) {
  std::vector<std::string> notes;
  const std::vector<plan::StateMatch> matches = plan::match_state(analysis, overrides);
  return plan::share_state(analysis, accept_matches ? plan::accept_proposals(matches) : matches, overrides, notes);
}

std::string format_decode_pipeline(const analysis::Analysis& analysis, const DecodePipeline& pipeline) {
  std::vector<std::string> calls;
  for (const auto& entry : {pipeline.encoder, pipeline.prefill, std::optional(pipeline.decoder)}) {
    if (!entry) continue;
    std::vector<std::string_view> roles(entry->roles.size());
    std::ranges::transform(entry->roles, roles.begin(), get_role_name);
    calls.push_back(fmt::format("{}({})", get_entry_method(analysis, *entry).name, fmt::join(roles, ", ")));
  }
  return fmt::format("{}", fmt::join(calls, ", then "));
}

}  // namespace ptescope::decode
