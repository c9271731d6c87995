#include "core/check/device.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <ranges>

#include "core/support/error.h"

namespace ptescope::check {
namespace {

std::optional<int> parse_unsigned_int(std::string_view text) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() && value >= 0 ? std::optional(value) : std::nullopt;
}

/// Parses "17.4", and drops trailing zeros.
std::optional<std::vector<int>> parse_dotted_version(std::string_view text) {
  std::vector<int> version;
  for (const auto part : std::views::split(text, '.')) {
    const std::optional<int> number = parse_unsigned_int({part.begin(), part.end()});
    if (!number) return std::nullopt;
    version.push_back(*number);
  }
  if (version.empty()) return std::nullopt;
  while (!version.empty() && version.back() == 0) version.pop_back();
  return version;
}

/// Keeps only letters and digits, in lower case, so that "i.MX RT700" equals "imxrt700".
std::string normalize_device_name(std::string_view name) {
  std::string normalized;
  for (const unsigned char character : name) {
    if (std::isalnum(character)) normalized.push_back(static_cast<char>(std::tolower(character)));
  }
  return normalized == "ipados" ? "ios" : normalized;  // iPadOS and iOS have the same version numbers.
}

RequirementComparison make_comparison(std::string_view key, const std::vector<std::string>& alternatives,
                                      const std::optional<std::string>& actual, bool is_met) {
  using enum RequirementComparison::Result;
  return {key, fmt::format("{}", fmt::join(alternatives, " or ")), actual.value_or(""),
          !actual  ? NotStatedByTarget
          : is_met ? Met
                   : Unmet};
}

RequirementComparison compare_names(std::string_view key, const std::vector<std::string>& accepted_names,
                                    const std::optional<std::string>& actual) {
  return make_comparison(
      key, accepted_names, actual,
      actual && std::ranges::contains(accepted_names, normalize_device_name(*actual), normalize_device_name));
}

RequirementComparison compare_os(const DeviceRequirements& requirements, const std::optional<std::string>& actual) {
  const OsVersion os = actual ? parse_os(*actual) : OsVersion();
  std::vector<std::string> alternatives;
  for (const auto& [name, min_version] : requirements.min_os_versions) {
    alternatives.push_back(fmt::format("{} {}+", name, min_version));
    if (actual && normalize_device_name(name) == normalize_device_name(os.name)) {
      const std::optional<std::vector<int>> version = parse_dotted_version(min_version);
      return make_comparison("os", {alternatives.back()}, actual, version && os.version >= *version);
    }
  }
  return make_comparison("os", alternatives, actual, /*is_met=*/false);
}

/// A payload's machine code must be for exactly the target's architecture, because the backend does not fall back to a
/// library for an earlier minor version. Only `min_gpu_architecture` also accepts later architectures.
RequirementComparison compare_gpu(const DeviceRequirements& requirements, const std::optional<std::string>& actual) {
  const int architecture = actual ? parse_gpu_architecture(*actual) : 0;
  std::vector<std::string> alternatives;
  alternatives.reserve(requirements.gpu_architectures.size() + 1);
  for (const int supported : requirements.gpu_architectures) alternatives.push_back(fmt::format("sm_{}", supported));
  bool is_met = std::ranges::contains(requirements.gpu_architectures, architecture);
  if (requirements.min_gpu_architecture) {
    alternatives.push_back(fmt::format("sm_{}+", *requirements.min_gpu_architecture));
    is_met |= architecture >= *requirements.min_gpu_architecture;
  }
  return make_comparison("gpu", alternatives, actual, is_met);
}

}  // namespace

OsVersion parse_os(std::string_view text) {
  const std::size_t space_index = text.rfind(' ');
  const auto version =
      space_index == std::string_view::npos ? std::nullopt : parse_dotted_version(text.substr(space_index + 1));
  if (!version || space_index == 0)
    throw_error("expected a name and a version, such as \"iOS 17.4\", got \"{}\"", text);
  return {std::string(text.substr(0, space_index)), *version};
}

std::vector<int> parse_runtime_version(std::string_view text) {
  const std::optional<std::vector<int>> version = parse_dotted_version(text.substr(0, text.find('+')));
  if (!version) throw_error("expected an ExecuTorch version, such as \"1.6.0\", got \"{}\"", text);
  return *version;
}

int parse_gpu_architecture(std::string_view text) {
  const std::optional<int> architecture = text.starts_with("sm_") ? parse_unsigned_int(text.substr(3)) : std::nullopt;
  if (!architecture) throw_error("expected a CUDA architecture, such as \"sm_86\", got \"{}\"", text);
  return *architecture;
}

std::vector<RequirementComparison> compare_requirements(const DeviceRequirements& requirements, const Target& target) {
  std::vector<RequirementComparison> comparisons;
  if (!requirements.chips.empty()) comparisons.push_back(compare_names("chip", requirements.chips, target.chip));
  if (!requirements.npu.empty()) comparisons.push_back(compare_names("npu", {requirements.npu}, target.npu));
  if (!requirements.min_os_versions.empty()) comparisons.push_back(compare_os(requirements, target.os));
  if (!requirements.gpu_architectures.empty() || requirements.min_gpu_architecture)
    comparisons.push_back(compare_gpu(requirements, target.gpu));
  return comparisons;
}

}  // namespace ptescope::check
