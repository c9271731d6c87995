#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/check/finding.h"
#include "core/program/program.h"

namespace ptescope::check {

/// A condition that a delegate's payload, or the arguments of a call to it, must satisfy and do not.
struct PayloadViolation {
  std::string_view subject;  ///< The kind of condition, as in `Finding::subject`.
  RuntimeEffect effect = RuntimeEffect::None;
  /// A sentence without its capital and period: "node 2 (softmax) has an input of rank 0".
  std::string description;
  std::string_view fix;
  /// For `RuntimeEffect::WrongValues`: whether the behavior is undefined, so that the call may also fail or crash.
  bool may_fail = true;
  Severity severity = Severity::Error;
  Certainty certainty = Certainty::Proved;
  /// Whether this is only a warning because the call's dynamic inputs might not reach their upper bounds together.
  bool assumes_joint_bounds = false;
};

/// Returns the violations of `call`, an instruction of `caller`, and of the payload that it calls, in the order in
/// which the backend's runtime reaches them. Returns none if the payload has a feature that is newer than ptescope.
using PayloadValidator = std::vector<PayloadViolation>(const Program& program, const Method& caller,
                                                       const DelegateCall& call);

/// Returns null if the checks of the backend's runtime are not modeled. Defined by the backend registry.
PayloadValidator* find_payload_validator(std::string_view backend_id);

}  // namespace ptescope::check
