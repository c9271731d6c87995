#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/analysis/dataflow.h"

namespace ptescope::check {

enum class Severity { Error, Warning, Note };
enum class Certainty {
  Proved,           ///< Follows from the contents of the file.
  Inferred,         ///< Based on a heuristic.
  TargetDependent,  ///< Depends on the device or the build.
};
/// What a finding predicts of the ExecuTorch runtime on a device, where that differs from the values that the program
/// describes. `run`, `decode` and the debugger report every finding whose effect is not `None`.
enum class RuntimeEffect {
  None,
  FailsToLoad,  ///< Loading the program or the method returns an error or crashes.
  FailsToRun,   ///< Executing the method returns an error or crashes.
  WrongValues,  ///< The method runs without an error, but may compute wrong values or access invalid memory.
};
std::string_view get_severity_name(Severity severity);
std::string_view get_certainty_name(Certainty certainty);
std::string_view get_effect_name(RuntimeEffect effect);

/// The subject of a finding about how the file is encoded, which does not apply to a file that ptescope writes from it.
inline constexpr std::string_view kEncodingSubject = "encoding";

/// An instruction, a storage or both, in the method that `Finding::method` names (never inside a delegate payload).
struct Location {
  std::optional<int> instruction_index = std::nullopt;
  std::optional<analysis::StorageId> storage = std::nullopt;
};

/// One problem, or several of the same kind in one method. Its strings contain unescaped names from the file.
struct Finding {
  std::string rule = {};  ///< The name of the rule that reported the finding.
  Severity severity = Severity::Warning;
  Certainty certainty = Certainty::Inferred;
  std::string method = {};   ///< The method name. Empty if the finding applies to the entire file.
  std::string subject = {};  ///< Distinguishes a rule's findings in one method, and is stable across exports.
  std::string message = {};
  std::string fix = {};     ///< Tells the user how to resolve the problem.
  std::uint64_t bytes = 0;  ///< The bytes of memory, file data or memory traffic that are affected, or 0.
  double flop_count = 0;    ///< The arithmetic operations per call that are affected, or 0.
  std::vector<Location> locations = {};
  RuntimeEffect effect = RuntimeEffect::None;
  /// The fraction of the method's measured time that the affected instructions take. Nullopt without an ETDump.
  std::optional<double> time_fraction = std::nullopt;
};

}  // namespace ptescope::check
