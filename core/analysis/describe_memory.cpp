#include "core/analysis/describe_memory.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/analysis/allocator_pools.h"
#include "core/analysis/context_memory.h"
#include "core/analysis/describe.h"
#include "core/support/text.h"

namespace ptescope::analysis {
namespace {

/// "1.50 MiB + 45.0 KiB × n + 12 B × n²". Terms of 0 are omitted, unless all are 0.
std::string format_context_polynomial(const ContextPolynomial& polynomial) {
  std::vector<std::string> terms;
  const auto add_term = [&](double bytes, std::string_view factor) {
    if (bytes <= 0) return;
    // A coefficient of a few bytes needs its fraction, because it is multiplied by a large factor.
    terms.push_back(
        fmt::format("{}{}", bytes < 100 ? fmt::format("{:.3g} B", bytes) : format_bytes(std::llround(bytes)), factor));
  };
  add_term(polynomial.fixed_bytes, "");
  add_term(polynomial.bytes_per_token, " × n");
  add_term(polynomial.bytes_per_token_squared, " × n²");
  return terms.empty() ? format_bytes(0) : fmt::format("{}", fmt::join(terms, " + "));
}

std::string describe_context_memory(const ContextMemory& memory) {
  std::vector<std::string> formulas;
  std::ranges::transform(memory.ram, std::back_inserter(formulas), format_context_polynomial);
  std::string text =
      fmt::format("For a context of n tokens, the RAM is about {}",
                  formulas.size() == 1 ? formulas[0] : fmt::format("max({})", fmt::join(formulas, ", ")));
  if (!memory.read_only.is_constant())
    text += fmt::format(", and the read-only weights are {}", format_context_polynomial(memory.read_only));
  text += '.';
  if (memory.context_length) {
    text += fmt::format(" This file has n = {}{}.", format_thousands(*memory.context_length),
                        memory.has_proportional_prompt_bound ? ", and its prompt bound is assumed to grow with n" : "");
  }
  if (memory.is_length_ambiguous) text += " That is also a feature size, so some growth may be missed.";
  return text;
}

std::string describe_microcontroller_pools(const MicrocontrollerPools& pools) {
  std::string text =
      fmt::format("On a 32-bit target, the method allocator needs {} bytes, and the temporary allocator {} bytes.",
                  format_thousands(pools.sizes.method_bytes), format_thousands(pools.sizes.temporary_bytes));
  if (pools.has_delegate) text += " Each delegate adds its handle to the first.";
  if (!pools.uncounted_temporary_users.empty()) {
    text += fmt::format(" The second excludes the scratch of {}.",
                        format_truncated_list({std::from_range, pools.uncounted_temporary_users}));
  }
  return text;
}

}  // namespace

std::vector<std::string> describe_memory_notes(const Analysis& analysis) {
  std::vector<std::string> notes;
  const std::uint64_t cached_ram_bytes = analysis.memory.get_ram_bytes_with_weights_cache();
  // A saving that the formatted sizes do not show is omitted.
  if (format_bytes(cached_ram_bytes) != format_bytes(analysis.memory.get_ram_bytes()))
    notes.push_back(
        fmt::format("With the weights cache enabled, the RAM is about {}.", format_bytes(cached_ram_bytes)));
  if (const auto pools = compute_microcontroller_pools(analysis.methods))
    notes.push_back(describe_microcontroller_pools(*pools));
  if (const auto memory = estimate_context_memory(analysis)) notes.push_back(describe_context_memory(*memory));
  return notes;
}

}  // namespace ptescope::analysis
