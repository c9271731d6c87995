#include "core/analysis/decoder_structure.h"
#include "core/check/rules/rules.h"

namespace ptescope::check::rules {

void check_recomputed_cross_attention(const analysis::Analysis& analysis, const Target& /*target*/,
                                      Findings& findings) {
  for (std::size_t method_index = 0; analysis.decoder && method_index < analysis.methods.size(); ++method_index) {
    const analysis::MethodAnalysis& method = analysis.methods[method_index];
    const analysis::MethodLayers& method_layers = analysis.decoder->methods[method_index];
    // Without a self-attention cache, the method is not meant to be called once per token.
    if (method_layers.cross_projection_flops.empty() ||
        !std::ranges::contains(method_layers.state, analysis::LayerStateKind::SelfAttentionCache,
                               &analysis::LayerState::kind))
      continue;
    Finding finding{.severity = Severity::Note, .method = method.method->name};
    for (const auto& [instruction_index, flop_count] : method_layers.cross_projection_flops) {
      finding.flop_count += flop_count;
      finding.locations.push_back({instruction_index});
    }
    const double total_flop_count = method.flops.delegated + method.flops.undelegated;
    const bool has_cache = std::ranges::contains(method_layers.state, analysis::LayerStateKind::CrossAttentionCache,
                                                 &analysis::LayerState::kind);
    finding.message = fmt::format(
        "The cross-attention keys and values of {} depend only on the encoder's output, but are computed again for "
        "each token{}.{}",
        format_count(std::ranges::count_if(method_layers.layers, &analysis::DecoderLayer::has_cross_attention),
                     "layer"),
        finding.flop_count > 0 && method.flops.is_complete
            ? fmt::format(", which takes {} of the method's FLOPs",
                          format_percent(finding.flop_count / total_flop_count))
            : "",
        has_cache ? " Each call overwrites their cache, so the cache saves nothing." : "");
    finding.fix =
        "Compute them once, in the encoder's method, and pass them to the decoder as inputs or in buffers that are "
        "exported with share_mutable_buffers=True.";
    findings.push_back(std::move(finding));
  }
}

}  // namespace ptescope::check::rules
