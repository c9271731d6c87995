#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/check/defects/condition.h"

/// The known defects of ExecuTorch's releases. docs/known-defects.md describes the format of known_defects.json.
namespace ptescope::check::defects {

/// The part of ExecuTorch that has a defect. The optimized library includes the portable kernels that it does not
/// replace.
enum class Component { Exporter, Runtime, Portable, Optimized, Quantized, Llm, Backend };
enum class Consequence {
  LoadError,
  Error,
  Crash,
  WrongValues,
  PrecisionLoss,  ///< A float64 result has only the accuracy of float32.
};
/// For which inputs a call that matches the pattern has the consequence.
enum class Occurrence { Always, SomeInputs, RareInputs };

/// An index in `Database::releases`.
using ReleaseIndex = int;

struct Defect {
  std::string id;
  Component component{};
  std::string description;
  std::string reference;  ///< The URL of the upstream fix or report.
  ReleaseIndex introduced = 0;
  std::optional<ReleaseIndex> fixed;  ///< The first later release without the defect; nullopt if there is none.
  Consequence consequence{};
  Occurrence occurrence{};
  std::string workaround;

  bool affects(ReleaseIndex release) const { return release >= introduced && (!fixed || release < *fixed); }
};

/// One way in which a defect shows in a file.
struct Pattern {
  std::size_t defect_index = 0;       ///< An index in `Database::defects`.
  std::vector<Condition> conditions;  ///< The pattern matches if all are true.
};

struct Database {
  std::vector<std::string> releases;  ///< Oldest first.
  /// Without a runtime version, a program is assumed to run on this release or a later one.
  ReleaseIndex oldest_current_release = 0;
  /// The first release with each stock kernel or payload operator that the oldest release lacks, by full name.
  std::map<std::string, ReleaseIndex, std::less<>> added_kernels;
  std::vector<Defect> defects;
  std::map<const OperatorSpec*, std::vector<Pattern>> call_patterns;
  std::vector<Pattern> constant_patterns;

  /// Returns the latest release that is not later than `version`, or the oldest if all are. Throws an Error if
  /// `version` is malformed.
  ReleaseIndex find_release(std::string_view version) const;
};

/// Returns the contents of known_defects.json, which is parsed on first use.
const Database& get_database();

}  // namespace ptescope::check::defects
