#include "core/analysis/decoder_structure.h"
#include "core/check/rules/rules.h"

namespace ptescope::check::rules {

void check_llm_metadata(const analysis::Analysis& analysis, const Target& /*target*/, Findings& findings) {
  static constexpr std::array<std::string_view, 2> kBooleanKeys{"enable_dynamic_shape", "get_is_ring_only"};
  const Program& program = *analysis.program;
  const auto get_metadata_int = [&](std::string_view name) {
    const std::vector<std::int64_t> values = program.get_metadata(name);
    return values.size() == 1 ? std::optional(values[0]) : std::nullopt;
  };
  // `name` is a metadata key. A key of `kBooleanKeys` is reported only when it is set, so its value is shown as "true".
  const auto report_contradiction = [&](const char* name, const std::string& contradiction) {
    const std::string value =
        std::ranges::contains(kBooleanKeys, name) ? "true" : std::to_string(*get_metadata_int(name));
    findings.push_back({.subject = name,
                        .message = fmt::format("{} is {}, but {}.", name, value, contradiction),
                        .fix = "Export with metadata that matches the model: runners do not validate it."});
  };
  const std::optional<analysis::KvCache>& cache = analysis.cache;
  const bool is_mixed = cache && cache->layout == analysis::CacheLayout::Mixed;
  const bool has_sliding_window =
      is_mixed || (cache && cache->layout == analysis::CacheLayout::Ring) || program.find_method("sliding_window");
  // One layer with a direct cache limits the position, whatever the other layers have.
  const bool positions_may_wrap = has_sliding_window && !is_mixed;
  const auto context_length = get_metadata_int("get_max_context_len");
  // Both `get_max_context_len` and `get_max_seq_len` may exceed the program's actual capacity by one token.
  if (context_length && cache && cache->context_length && !positions_may_wrap &&
      *cache->context_length < *context_length - 1) {
    report_contradiction("get_max_context_len",
                         fmt::format("the cache holds {}, so a long sequence writes out of bounds",
                                     format_count(*cache->context_length, "token")));
  }
  // If `get_is_ring_only` is set, ExecuTorch's text runner lets the position exceed the context length.
  if (get_metadata_int("get_is_ring_only").value_or(0) != 0 && cache &&
      (cache->layout == analysis::CacheLayout::Direct || is_mixed) && !positions_may_wrap) {
    report_contradiction("get_is_ring_only", fmt::format("{} is not a ring, so a long sequence writes out of bounds",
                                                         is_mixed ? "the cache of some layers" : "the cache"));
  }

  const Method* decoder = nullptr;
  for (const char* name : {"forward", "text_decoder", "prefill"}) {
    if (!decoder) decoder = program.find_method(name);
  }
  const Tensor* token_input = decoder && !decoder->inputs.empty() ? decoder->get_tensor(decoder->inputs[0]) : nullptr;
  if (!token_input || token_input->sizes.size() != 2 || !is_integer(token_input->dtype)) return;
  const bool has_dynamic_token_count = token_input->dynamism != ShapeDynamism::Static;
  if (get_metadata_int("use_kv_cache") && !program.find_method("get_max_seq_len")) {
    findings.push_back({.certainty = Certainty::TargetDependent,
                        .subject = "get_max_seq_len",
                        .message = "get_max_seq_len is absent, so the stock text runner does not load the program.",
                        .fix = "Add get_max_seq_len to the constant methods of the export."});
  }
  if (const auto max_sequence_length = get_metadata_int("get_max_seq_len");
      max_sequence_length && has_dynamic_token_count && !has_sliding_window &&
      *max_sequence_length > token_input->sizes[1] + 1) {
    report_contradiction(
        "get_max_seq_len",
        fmt::format("a call accepts at most {}, so a long prompt fails on runners before ExecuTorch 1.7",
                    format_count(token_input->sizes[1], "token")));
  }
  // Only the text runner reads `enable_dynamic_shape`, and it cannot run a decoder that needs an encoder's output.
  const bool has_cross_attention =
      analysis.decoder &&
      std::ranges::any_of(analysis.decoder->get_main_layers().layers, &analysis::DecoderLayer::has_cross_attention);
  if (get_metadata_int("enable_dynamic_shape") == 1 && !has_dynamic_token_count && !has_cross_attention) {
    report_contradiction("enable_dynamic_shape", fmt::format("a call requires exactly {}, so a batched prefill fails",
                                                             format_count(token_input->sizes[1], "token")));
  }
  const auto vocab_size = get_metadata_int("get_vocab_size");
  std::int64_t logit_count = 0;
  if (decoder->name == "prefill" && program.find_method("decode")) decoder = program.find_method("decode");
  for (const ValueId output : decoder->outputs) {
    const Tensor* tensor = decoder->get_tensor(output);
    if (tensor && is_floating_point(tensor->dtype) && !tensor->sizes.empty() && tensor->sizes.size() <= 3)
      logit_count = std::max(logit_count, tensor->sizes.back());
  }
  // The output layer is often padded to a round size, so `logit_count` may exceed `vocab_size` by 512 or by 2% of
  // `logit_count`, whichever is more.
  if (vocab_size && logit_count > 0 &&
      (*vocab_size > logit_count || *vocab_size < logit_count - std::max<std::int64_t>(512, logit_count / 50))) {
    report_contradiction("get_vocab_size", fmt::format("there are {}", format_count(logit_count, "logit")));
  }
}

}  // namespace ptescope::check::rules
