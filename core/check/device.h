#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/check/target.h"
#include "core/program/payload_summary.h"

namespace ptescope::check {

struct OsVersion {
  std::string name;
  std::vector<int> version;  ///< Has no trailing zeros, so that versions compare lexicographically.
};
/// Parses "iOS 17.4". Throws if `text` is not a name and a version.
OsVersion parse_os(std::string_view text);
/// Parses an ExecuTorch version such as "1.4.1" or "1.5.0+cpu" into numbers without trailing zeros, so that versions
/// compare lexicographically. Ignores the part from a "+" on, and throws on any other form.
std::vector<int> parse_runtime_version(std::string_view text);
/// Parses "sm_86" as 86. Throws on any other form.
int parse_gpu_architecture(std::string_view text);

/// The result of comparing one requirement of a payload with a target device.
struct RequirementComparison {
  enum class Result { Met, Unmet, NotStatedByTarget };
  std::string_view key;     ///< The key of a target profile: "chip", "npu", "os" or "gpu".
  std::string requirement;  ///< The accepted values, such as "iOS 18+" or "sm_80 or sm_86".
  std::string actual;       ///< The target's value, or an empty string.
  Result result = Result::Met;
};

/// Returns an entry for each kind of requirement that `requirements` states.
std::vector<RequirementComparison> compare_requirements(const DeviceRequirements& requirements, const Target& target);

}  // namespace ptescope::check
