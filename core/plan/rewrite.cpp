#include "core/plan/rewrite.h"

#include <algorithm>
#include <ranges>

#include "core/support/error.h"

namespace ptescope::plan {

std::string format_rewrite_names() {
  return fmt::format("{}", fmt::join(kRewrites | std::views::transform(&RewriteInfo::name), ", "));
}

Rewrite parse_rewrite(std::string_view name) {
  const auto* info = std::ranges::find(kRewrites, name, &RewriteInfo::name);
  if (info == kRewrites.end())
    throw_error("there is no rewrite \"{}\"; expected one of {}", name, format_rewrite_names());
  return info->rewrite;
}

}  // namespace ptescope::plan
