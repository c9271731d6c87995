#include "core/check/rules/rules.h"

namespace ptescope::check::rules {

void check_cache_copy(const analysis::Analysis& analysis, const Target& /*target*/, Findings& findings) {
  std::set<std::pair<int, int>> cache_buffers;  // The method index and state index of each KV cache buffer.
  if (analysis.cache) {
    for (const analysis::CacheBuffer& buffer : analysis.cache->buffers)
      cache_buffers.emplace(buffer.method_index, buffer.state_index);
  }
  for (int method_index = 0; method_index < std::ssize(analysis.methods); ++method_index) {
    const analysis::MethodAnalysis& method = analysis.methods[method_index];
    const bool has_dynamic_input = std::ranges::any_of(method.method->inputs, [&](ValueId input) {
      return method.method->get_tensor(input) && method.method->get_tensor(input)->dynamism != ShapeDynamism::Static;
    });
    StateFindingBuilder copied_buffers;
    std::uint64_t copied_bytes = 0, changed_bytes = 0;
    int max_lifetime = 0;  // The longest lifetime of a temporary with the size of its buffer, in instructions.
    bool is_changed_size_known = !has_dynamic_input;
    for (int state_index = 0; state_index < std::ssize(method.state); ++state_index) {
      const analysis::StateBuffer& buffer = method.state[state_index];
      const std::uint64_t bytes = buffer.tensor.get_size_bytes();
      if (buffer.delegate || method.method->graph_traits.is_backend_graph || buffer.bytes_copied < bytes) continue;
      // `bytes_changed` assumes the maximum size of the dynamic input, which may fill the whole KV cache. Most calls
      // append only one token.
      const bool is_usually_small_update = has_dynamic_input && cache_buffers.contains({method_index, state_index}) &&
                                           buffer.bytes_copied > buffer.bytes_changed.value_or(0);
      // A full copy is not reported if at least a quarter of the buffer changes.
      if (buffer.bytes_changed && *buffer.bytes_changed * 4 >= bytes && !is_usually_small_update) continue;
      copied_buffers.add(method, buffer);
      copied_bytes += buffer.bytes_copied;
      changed_bytes += buffer.bytes_changed.value_or(0);
      is_changed_size_known &= buffer.bytes_changed.has_value();
      for (const analysis::Access& access : method.dataflow.get_accesses(buffer.writers.back())) {
        const analysis::Storage& temporary = method.dataflow.storages[access.storage];
        if (temporary.kind == analysis::StorageKind::Activation && temporary.bytes == bytes &&
            !temporary.live_intervals.empty()) {
          max_lifetime = std::max(max_lifetime, temporary.get_lifetime().last - temporary.get_lifetime().first + 1);
        }
      }
    }
    // Buffers that total less than 64 KiB are not reported.
    if (copied_buffers.bytes < 64 * kKiB) continue;
    findings.push_back(copied_buffers.make_finding(
        Severity::Warning, is_changed_size_known || has_dynamic_input ? Certainty::Proved : Certainty::Inferred,
        /*subject=*/"",
        fmt::format("Each call copies {} to update {}, {}. A full-size temporary is live for up to {}.",
                    format_bytes(copied_bytes), copied_buffers.format_buffers(),
                    is_changed_size_known ? "of which " + format_bytes(changed_bytes) + " changes"
                                          : "regardless of how many rows change",
                    format_count(max_lifetime, "instruction")),
        "`ptescope replan` updates it in place. Or export with use_sdpa_with_kv_cache or run_reinplace_pass."));
    findings.back().bytes = copied_bytes;
  }
}

}  // namespace ptescope::check::rules
