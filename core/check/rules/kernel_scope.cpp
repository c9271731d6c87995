#include "core/check/rules/kernel_scope.h"

#include "core/check/device.h"
#include "core/check/rules/rules.h"

namespace ptescope::check::rules {

std::string KernelScope::describe_instruction(int instruction_index) const {
  const Method& method = *analysis->method;
  const Instruction& instruction = method.instructions[instruction_index];
  const KernelCall* call = instruction.get_kernel_call();
  return fmt::format("{}#{} ({})", call_index ? fmt::format("Inside the delegate at #{}, ", *call_index) : "",
                     instruction_index,
                     call ? method.operators[call->op].get_full_name() : get_instruction_name(method, instruction));
}

std::vector<KernelScope> get_kernel_scopes(const analysis::Analysis& analysis) {
  std::vector<KernelScope> scopes;
  if (analysis.program->is_ptn()) return scopes;
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    std::set<const analysis::MethodAnalysis*> visited;
    scopes.push_back({&method, method.method->name});
    for (std::size_t index = scopes.size() - 1; index < scopes.size(); ++index) {
      const KernelScope caller = scopes[index];
      const Method& graph = *caller.analysis->method;
      for (const auto& [payload, call_index] : get_called_payloads(*caller.analysis)) {
        const DelegateId delegate = graph.instructions[call_index].get_delegate_call()->delegate;
        if (graph.delegates[delegate].is_nested_program() && visited.insert(payload).second)
          scopes.push_back({payload, caller.method_name, caller.call_index.value_or(call_index)});
      }
    }
  }
  return scopes;
}

bool is_runtime_before(const Target& target, std::string_view version) {
  return target.runtime_version && parse_runtime_version(*target.runtime_version) < parse_runtime_version(version);
}

Severity get_kernel_specific_severity(const Target& target, bool is_portable_kernel) {
  return target.kernels && target.kernels->contains("optimized") != is_portable_kernel ? Severity::Error
                                                                                       : Severity::Warning;
}

}  // namespace ptescope::check::rules
