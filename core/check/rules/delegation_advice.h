#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/analysis/analysis.h"
#include "core/check/finding.h"

/// What `graph-break` and `undelegated-work` say about the kernel calls that they report.
namespace ptescope::check::rules {

struct DelegationAdvice {
  /// A sentence per operator and cause, with its reason and source line, each preceded by a space. May be empty.
  std::string explanation;
  std::string fix;  ///< Empty if no specific change is known.
  /// False if the partitioner is known to reject every call whatever its arguments and the export options.
  bool may_be_avoidable = true;
};

/// Explains the kernel calls of one method.
class DelegationAdvisor {
 public:
  explicit DelegationAdvisor(const analysis::MethodAnalysis& method);
  ~DelegationAdvisor();

  /// Explains why the calls at `locations` are not in a delegate of `backend`, starting with those that took the most
  /// measured time, or else have the most FLOPs. Gives only source lines if the backend's partitioner is not modeled.
  /// Each location must be a kernel call. Skips quantization operators, and explains at most three groups of calls.
  DelegationAdvice explain_calls(const std::vector<Location>& locations, const std::string& backend);

 private:
  struct MethodGraph;
  const analysis::MethodAnalysis& method_;
  std::unique_ptr<MethodGraph> graph_;  ///< Null until an explanation needs it.
};

}  // namespace ptescope::check::rules
