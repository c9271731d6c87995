#include "core/check/remaining_errors.h"

#include "core/check/check.h"
#include "core/support/error.h"

namespace ptescope::check {

std::optional<std::string> find_remaining_error(const analysis::Analysis& result) {
  std::vector<Finding> findings = run_error_checks(result);
  std::erase_if(findings, [](const Finding& finding) { return finding.subject == kEncodingSubject; });
  if (findings.empty() || findings[0].severity != Severity::Error) return std::nullopt;
  return fmt::format("It has the error `{}`. {} {}", findings[0].rule, findings[0].message, findings[0].fix);
}

void require_no_errors(const Program& result) {
  // The aliasing constructor, given an empty owner, makes a `shared_ptr` that does not own `result`.
  require_no_errors(analysis::analyse({std::shared_ptr<void>(), &result}));
}

void require_no_errors(const analysis::Analysis& result) {
  if (const auto error = find_remaining_error(result)) throw_rejected("the result cannot be verified. {}", *error);
}

}  // namespace ptescope::check
