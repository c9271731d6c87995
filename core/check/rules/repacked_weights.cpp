#include "core/analysis/repeated_packing.h"
#include "core/check/rules/rules.h"

namespace ptescope::check::rules {
namespace {

/// "float32[1024, 256] of lstm.cell (24 copies of 1.00 MiB)". The module is known only with an ETRecord or stack
/// traces.
std::string describe_repeated_packing(const analysis::Analysis& analysis, const analysis::RepeatedPacking& packing) {
  const Method& method = *analysis.methods[packing.method_index].method;
  const DebugOrigin* origin = packing.call_index ? method.instructions[*packing.call_index].origin.get() : nullptr;
  const std::string owner = origin && !origin->module.empty() ? " of " + origin->module
                            : packing.call_index              ? fmt::format(" of call #{}", *packing.call_index)
                                                              : "";
  return fmt::format("{}{} ({} copies of {})", describe_tensor(*packing.weight), owner,
                     format_thousands(packing.copy_count), format_bytes(packing.copy_bytes));
}

}  // namespace

void check_repacked_weights(const analysis::Analysis& analysis, const Target& /*target*/, Findings& findings) {
  constexpr std::uint64_t kMinNoteBytes = 256 * kKiB, kMinWarningBytes = 1024 * kKiB;
  const std::uint64_t ram_bytes = analysis.memory.get_ram_bytes();
  const std::uint64_t cached_ram_bytes = analysis.memory.get_ram_bytes_with_weights_cache();
  if (ram_bytes - cached_ram_bytes < std::max(kMinNoteBytes, ram_bytes / 10)) return;
  const std::vector<analysis::RepeatedPacking> packings = analysis::find_repeated_packings(analysis);
  const analysis::RepeatedPacking& largest = packings.front();
  Finding finding{.certainty = Certainty::TargetDependent,
                  .method = analysis.methods[largest.method_index].method->name,
                  .subject = largest.backend,
                  .fix =
                      "Build the runtime with -DEXECUTORCH_XNNPACK_ENABLE_WEIGHT_CACHE=ON, as the Android and Apple "
                      "presets do. From ExecuTorch 1.3, you can instead set the backend option weight_cache_enabled to "
                      "true before loading the method.",
                  .bytes = ram_bytes - cached_ram_bytes};
  std::vector<std::string> descriptions;
  // An application may load only one of the methods, so the copies in different methods give no warning.
  std::uint64_t same_method_bytes = 0;
  for (const analysis::RepeatedPacking& packing : packings) {
    descriptions.push_back(describe_repeated_packing(analysis, packing));
    same_method_bytes += packing.copy_bytes * (packing.copy_count - packing.method_count);
    if (packing.method_index == largest.method_index && packing.call_index &&
        (finding.locations.empty() || finding.locations.back().instruction_index != packing.call_index))
      finding.locations.push_back({packing.call_index});
  }
  finding.severity =
      same_method_bytes >= std::max(kMinWarningBytes, ram_bytes / 4) ? Severity::Warning : Severity::Note;
  finding.message = fmt::format(
      "{} packs a weight again for each node that uses it, which raises the RAM from {} to {} unless its weights cache "
      "is enabled: {}.",
      largest.backend, format_bytes(cached_ram_bytes), format_bytes(ram_bytes),
      analysis::format_truncated_list(descriptions));
  findings.push_back(std::move(finding));
}

}  // namespace ptescope::check::rules
