#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/check/check.h"

namespace ptescope::check::rules {

/// A method or a nested program: a list of instructions that the ExecuTorch runtime itself executes.
struct KernelScope {
  const analysis::MethodAnalysis* analysis = nullptr;
  std::string method_name;  ///< Of the program's method, even for a nested program.
  /// For a nested program, the index of the first instruction of that method that leads to it.
  std::optional<int> call_index = std::nullopt;

  /// "#3 (aten::add.out)", or "Inside the delegate at #1, #3 (aten::add.out)".
  std::string describe_instruction(int instruction_index) const;
  Location get_location(int instruction_index) const { return {call_index.value_or(instruction_index)}; }
};

/// Returns each method, followed by the distinct nested programs that it calls. A .ptn has none.
std::vector<KernelScope> get_kernel_scopes(const analysis::Analysis& analysis);

/// Whether `target` names a runtime version, and it is earlier than `version`.
bool is_runtime_before(const Target& target, std::string_view version);

/// Returns the severity of a call that only the portable kernel rejects, or only the optimized one. It is an error if
/// `target` lists its kernel libraries and selects that kernel.
Severity get_kernel_specific_severity(const Target& target, bool is_portable_kernel);

}  // namespace ptescope::check::rules
