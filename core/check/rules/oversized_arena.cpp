#include <ranges>

#include "core/analysis/liveness.h"
#include "core/check/rules/rules.h"
#include "core/plan/pack/packer.h"
#include "core/program/backend_traits.h"

namespace ptescope::check::rules {
namespace {

/// Returns the arena size after one greedy packing pass, with each alias set placed as a unit.
std::uint64_t compute_greedy_arena_size(const analysis::Dataflow& dataflow, std::uint32_t arena_id,
                                        std::uint64_t alignment) {
  std::vector<plan::PackItem> items;
  for (const analysis::AliasSetExtent& extent : analysis::get_alias_set_extents(dataflow, arena_id)) {
    items.push_back({extent.lifetime.first, extent.lifetime.last + 1, align_up(extent.bytes, alignment)});
  }
  return plan::pack_items(items, {.effort = 0}).height;
}

}  // namespace

void check_oversized_arena(const analysis::Analysis& analysis, const Target& /*target*/, Findings& findings) {
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    const bool has_shared_state =
        std::ranges::contains(method.state, analysis::StateOwner::Shared, &analysis::StateBuffer::owner);
    const std::uint64_t tail_padding_bytes = get_overread_bytes(*method.method);
    // `alignment` is the largest power of two that divides every tensor offset, clamped to between 16 and 64 bytes.
    // That power of two is the lowest set bit of `offset_bits`.
    std::uint64_t offset_bits = 64;
    for (const analysis::Storage& storage : method.dataflow.storages)
      offset_bits |= storage.placement ? storage.placement->offset : 0;
    const std::uint64_t alignment = std::max<std::uint64_t>(16, offset_bits & -offset_bits);
    // Only the first 16 arenas are packed, which bounds the running time.
    for (const analysis::ArenaUsage& arena : method.arenas | std::views::take(16)) {
      // A saving is significant if it is at least 4 KiB and at least 10% of the arena.
      const auto has_significant_saving = [&](std::uint64_t required_bytes) {
        return required_bytes + std::max(4 * kKiB, arena.bytes / 10) <= arena.bytes;
      };
      if ((has_shared_state && arena.id == analysis::kSharedArena) || !has_significant_saving(arena.peak_live_bytes))
        continue;
      const std::uint64_t packed_bytes =
          compute_greedy_arena_size(method.dataflow, arena.id, alignment) + tail_padding_bytes;
      if (!has_significant_saving(packed_bytes)) continue;
      findings.push_back(
          {.severity = Severity::Note,
           .certainty = Certainty::Proved,
           .method = method.method->name,
           .subject = fmt::format("arena {}", arena.id),
           .message =
               fmt::format("Arena {} has {}, but at most {} is live at once, and the same tensors fit in {}.", arena.id,
                           format_bytes(arena.bytes), format_bytes(arena.peak_live_bytes), format_bytes(packed_bytes)),
           .fix = "`ptescope replan --offsets-only` repacks it; `ptescope replan` also rewrites instructions to save "
                  "more.",
           .bytes = arena.bytes - packed_bytes,
           .locations = {{arena.peak_instruction}}});
    }
  }
}

}  // namespace ptescope::check::rules
