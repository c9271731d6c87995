#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

namespace ptescope::plan {

/// An allocation of `bytes` that is live over the half-open time interval [`lower`, `upper`).
struct PackItem {
  std::int64_t lower = 0;
  std::int64_t upper = 0;
  std::uint64_t bytes = 0;
};

struct PackOptions {
  /// In bytes. Any packing whose `Packing::height` is at most this is accepted. If unset, the height is minimized.
  std::optional<std::uint64_t> capacity = std::nullopt;
  /// The step budget; a step takes roughly a nanosecond. Steps are counted, not timed, so results are reproducible.
  /// With 0, one greedy pass is made.
  std::int64_t effort = 100'000'000;
  std::stop_token stop_token = {};
};

/// How close the size of an arena is to the minimum.
struct PackingStatus {
  enum class Kind {
    AtBound,        ///< `Packing::height` equals its lower bound, the peak of live bytes.
    ProvedOptimal,  ///< The height exceeds that peak, but exact search found that no packing is lower.
    AboveBound,     ///< A lower packing may exist.
    OffsetsKept,    ///< No new packing fit in the arena, so the input's offsets are unchanged.
  };
  Kind kind = Kind::AtBound;
  double excess_percent = 0;  ///< For `AboveBound`, relative to the peak of live bytes.
};

/// "at the bound", "proved optimal", "1.25% above the bound" or "old offsets kept".
std::string format_packing_status(const PackingStatus& status);

/// An assignment of offsets at which no two items that are live at the same time overlap.
struct Packing {
  std::vector<std::uint64_t> offsets;    ///< Per item. Each is a sum of sizes, so aligned sizes give aligned offsets.
  std::uint64_t height = 0;              ///< The highest end offset, which is the arena size that the packing needs.
  std::uint64_t lower_bound = 0;         ///< The maximum number of bytes that are live at the same time.
  std::uint64_t proved_lower_bound = 0;  ///< No packing has a smaller height. Search may raise it above `lower_bound`.

  PackingStatus get_status() const;
};

/// Tries greedy orders, then exact search (on only the largest items if there are too many), then local search. Stops
/// when the height reaches `options.capacity` or the proved lower bound, or when `options.effort` is exhausted.
Packing pack_items(std::span<const PackItem> items, const PackOptions& options = {});

}  // namespace ptescope::plan
