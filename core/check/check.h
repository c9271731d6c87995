#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/analysis/analysis.h"
#include "core/check/finding.h"
#include "core/check/target.h"

namespace ptescope::check {

/// Runs every rule that applies. Sorts the findings by severity, errors first, then by descending measured time, bytes
/// and FLOPs.
std::vector<Finding> run_checks(const analysis::Analysis& analysis, const Target& target = {});
/// Like `run_checks`, but skips the rules that cannot report an error. The result may still have warnings and notes.
std::vector<Finding> run_error_checks(const analysis::Analysis& analysis);
/// Returns the findings whose `effect` is not `None`, for the default target, in the order of `run_checks`.
std::vector<Finding> find_runtime_faults(const analysis::Analysis& analysis);
/// "On a device, forward may fail. ... (invalid-instruction)". `fault` must have an effect.
std::string describe_runtime_fault(const Finding& fault);

struct Rule {
  std::string_view name;
  std::string_view title;
  void (*run)(const analysis::Analysis& analysis, const Target& target, std::vector<Finding>& findings);
  bool can_report_error = true;     ///< For the default `Target`. Another target may raise a finding to an error.
  bool can_predict_effect = false;  ///< Whether it can report a finding whose `effect` is not `None`.
};

/// Returns every rule, with "budget" last.
std::span<const Rule> get_all_rules();
/// Returns the rules that are specific to a backend. Defined by the backend registry.
std::vector<Rule> get_backend_rules();

}  // namespace ptescope::check
