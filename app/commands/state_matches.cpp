#include "app/commands/state_matches.h"

#include <ranges>

#include <fmt/format.h>

#include "core/support/error.h"
#include "core/support/text.h"

namespace ptescope::app {

void declare_match_options(Options& options, bool& accept_matches, std::vector<std::string>& match_overrides) {
  options.add_flag("--accept-matches", accept_matches, "Accept the proposed (ambiguous) state buffer matches");
  options.add_option("--match", "A=B", match_overrides, "Merge state buffers A and B, or keep A separate with A=none");
}

void validate_match_options(bool share_state, bool accept_matches, const std::vector<std::string>& match_overrides) {
  if (!share_state && (accept_matches || !match_overrides.empty()))
    throw_error("--match and --accept-matches require --share-state");
}

std::string format_matches(const std::vector<plan::StateMatch>& matches) {
  std::vector<std::vector<std::string>> rows;
  // Each `match` lists the copies of one state buffer. Every copy after the first is shown against `match[0]`.
  for (const plan::StateMatch& match : matches) {
    if (match.size() == 1) rows.push_back({match[0].label, "", "", "no match in other methods"});
    for (const plan::StateCopy& copy : match | std::views::drop(1)) {
      rows.push_back({match[0].label, "= " + copy.label, copy.is_proposed ? "proposed" : "matched",
                      plan::describe_match_reason(copy)});
    }
  }
  return rows.empty() ? "" : fmt::format("State\n{}\n", format_table(rows, "llll"));
}

}  // namespace ptescope::app
