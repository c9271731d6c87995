#include <map>

#include <fmt/format.h>

#include "core/analysis/footprint.h"
#include "core/ops/naming_conventions.h"

namespace ptescope::analysis {
namespace {

/// Collects the kernels and backends that methods need.
struct RequirementCollector {
  std::map<std::string, BuildManifest::Kernel> kernels;
  std::set<std::string> backends;
  std::set<const Method*> visited;  ///< The methods already added; several delegates may share a nested program.

  void add_method(const Method& method) {
    if (!visited.insert(&method).second) return;
    IdVector<OperatorId, BuildManifest::Kernel> used_kernels(method.operators.size());
    for (const Instruction& instruction : method.instructions) {
      const KernelCall* call = instruction.get_kernel_call();
      if (!call) continue;
      BuildManifest::Kernel& kernel = used_kernels[call->op];
      ++kernel.call_count;
      for (const ValueId arg : call->args) {
        const auto* list = method.get_if<TensorList>(arg);
        for (const ValueId item : list ? std::span(list->items) : std::span(&arg, 1)) {
          if (const Tensor* tensor = method.get_tensor(item)) kernel.dtypes.insert(tensor->dtype);
        }
      }
    }
    for (const OperatorId id : used_kernels.get_ids()) {
      if (used_kernels[id].call_count == 0) continue;
      BuildManifest::Kernel& kernel = kernels[method.operators[id].get_full_name()];
      kernel.call_count += used_kernels[id].call_count;
      kernel.dtypes.merge(used_kernels[id].dtypes);
    }
    // ExecuTorch initializes every delegate of a method at load time, even one that no instruction calls. A nested
    // program uses the same kernel registry as the outer program.
    for (const Delegate& delegate : method.delegates) {
      backends.insert(delegate.backend);
      if (delegate.graph && delegate.is_nested_program()) add_method(*delegate.graph);
    }
  }
};

}  // namespace

BuildManifest compute_build_manifest(const Program& program) {
  RequirementCollector collector;
  for (const Method& method : program.methods) collector.add_method(method);
  BuildManifest manifest{{}, std::move(collector.backends)};
  for (auto& [name, kernel] : collector.kernels) {
    kernel.name = name;
    manifest.dtypes.insert_range(kernel.dtypes);
    manifest.kernels.push_back(std::move(kernel));
  }
  return manifest;
}

std::string format_selective_build_list(const BuildManifest& manifest) {
  std::vector<std::string_view> kernel_names;
  for (const BuildManifest::Kernel& kernel : manifest.kernels) {
    const ops::OperatorDef* def = ops::find_operator(kernel.name);
    const bool is_built_in = def ? def->library == ops::KernelLibrary::Runtime : ops::is_prim_operator(kernel.name);
    if (!is_built_in) kernel_names.emplace_back(kernel.name);
  }
  return fmt::format("{}", fmt::join(kernel_names, ","));
}

}  // namespace ptescope::analysis
