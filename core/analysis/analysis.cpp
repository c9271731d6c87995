#include "core/analysis/analysis.h"

#include <algorithm>
#include <future>
#include <map>

#include "core/analysis/launch_policy.h"
#include "core/analysis/passes.h"
#include "core/analysis/runner_cache.h"
#include "core/analysis/workspace.h"
#include "core/program/backend_traits.h"
#include "core/program/payload_memory.h"
#include "core/support/error.h"

namespace ptescope::analysis {
namespace {

/// A method with more instructions than this is analyzed on two threads.
constexpr std::size_t kParallelInstructionThreshold = 10'000;

/// The results for payloads, which many delegates may share.
struct PayloadCache {
  std::map<const Method*, std::shared_ptr<const MethodAnalysis>> analyses;
  std::map<const Method*, std::shared_ptr<const PayloadMemory>> memory;
  WorkspaceCalculator workspace_calculator;
};

/// Returns the element of `MethodAnalysis::payload_memory` for `delegate`.
std::shared_ptr<const PayloadMemory> find_payload_memory(const Delegate& delegate, PayloadCache& payload_cache) {
  const auto estimate = get_backend_traits(delegate.backend).estimate_payload_memory;
  // A nested program may have any backend's ID, and is not in that backend's format.
  if (!estimate || !delegate.graph || !delegate.graph->graph_traits.is_backend_graph) return nullptr;
  std::shared_ptr<const PayloadMemory>& memory = payload_cache.memory[delegate.graph.get()];
  if (!memory) memory = std::make_shared<const PayloadMemory>(estimate(*delegate.graph));
  return memory;
}

DelegateBoundary make_delegate_boundary(const MethodAnalysis& analysis, int instruction_index,
                                        WorkspaceCalculator& workspace_calculator) {
  const DelegateCall& call = *analysis.method->instructions[instruction_index].get_delegate_call();
  const auto first_output = call.args.begin() + analysis.dataflow.delegate_input_counts[instruction_index];
  const InstructionCost& cost = analysis.costs[instruction_index];
  const WorkspaceSize workspace = workspace_calculator.compute_call_workspace(analysis, call);
  return {instruction_index,
          call.delegate,
          /*inputs=*/{call.args.begin(), first_output},
          /*outputs=*/{first_output, call.args.end()},
          /*input_bytes=*/cost.bytes_read,
          /*output_bytes=*/cost.bytes_written,
          /*is_io_split_inferred=*/!analysis.method->delegates[call.delegate].get_input_count(),
          workspace.accuracy == Accuracy::Unknown ? std::nullopt : std::optional(workspace.bytes)};
}

MethodAnalysis analyze_method(const Method& method, PayloadCache& payload_cache) {
  MethodAnalysis analysis{&method, analyze_aliases(method)};
  for (const Delegate& delegate : method.delegates) {
    const Method* graph = delegate.graph.get();
    if (graph && !payload_cache.analyses.contains(graph)) {
      auto payload_analysis = std::make_shared<const MethodAnalysis>(analyze_method(*graph, payload_cache));
      payload_cache.analyses[graph] = std::move(payload_analysis);
    }
    analysis.payloads.add(graph ? payload_cache.analyses[graph] : nullptr);
    analysis.payload_memory.add(find_payload_memory(delegate, payload_cache));
  }
  const auto launch_policy =
      method.instructions.size() > kParallelInstructionThreshold ? std::launch::async : std::launch::deferred;
  auto background_task = std::async(launch_policy, [&] {
    analysis.hazards = find_hazards(method, analysis.dataflow);
    analysis.outline = find_outline(method, analysis.dataflow);
  });
  analysis.arenas = compute_arena_usage(method, analysis.dataflow);
  analysis.costs.reserve(method.instructions.size());
  for (int instruction_index = 0; instruction_index < std::ssize(method.instructions); ++instruction_index) {
    InstructionCost& cost =
        analysis.costs.emplace_back(compute_instruction_cost(method, analysis.dataflow, instruction_index));
    const DelegateCall* call = method.instructions[instruction_index].get_delegate_call();
    if (call) {
      const auto& payload = analysis.payloads[call->delegate];
      if (payload) cost.flop_count = payload->flops.delegated + payload->flops.undelegated;
      cost.is_flop_count_known = payload && payload->flops.is_complete;
      analysis.delegate_boundaries.push_back(
          make_delegate_boundary(analysis, instruction_index, payload_cache.workspace_calculator));
    }
    analysis.flops.is_complete &= cost.is_flop_count_known;
    (call ? analysis.flops.delegated : analysis.flops.undelegated) += cost.flop_count;
  }
  analysis.state = find_state_buffers(analysis);
  mark_runner_state(analysis);
  background_task.get();
  return analysis;
}

}  // namespace

std::optional<double> FlopCounts::get_delegated_fraction() const {
  if (!is_complete) return std::nullopt;
  return delegated > 0 ? delegated / (delegated + undelegated) : 0;
}

const StateBuffer* MethodAnalysis::find_payload_buffer(const StateBuffer& buffer) const {
  const MethodAnalysis* payload = buffer.delegate ? payloads[*buffer.delegate].get() : nullptr;
  if (!payload) return nullptr;
  const auto match = std::ranges::find(payload->state, buffer.storage, &StateBuffer::storage);
  return match == payload->state.end() ? nullptr : &*match;
}

bool MethodAnalysis::has_opaque_delegate() const {
  return std::ranges::any_of(delegate_boundaries, [&](const DelegateBoundary& boundary) {
    return !costs[boundary.instruction_index].is_flop_count_known;
  });
}

bool MethodAnalysis::has_opaque_kernel() const {
  for (std::size_t index = 0; index < costs.size(); ++index) {
    if (!costs[index].is_flop_count_known && method->instructions[index].get_kernel_call()) return true;
  }
  return false;
}

double count_delegable_cpu_flops(const MethodAnalysis& analysis) {
  double flop_count = 0;
  for (std::size_t index = 0; index < analysis.costs.size(); ++index) {
    const KernelCall* call = analysis.method->instructions[index].get_kernel_call();
    if (call && analysis.method->operators[call->op].get_kind() != OperatorKind::Attention)
      flop_count += analysis.costs[index].flop_count;
  }
  return flop_count;
}

bool Analysis::has_opaque_delegate() const {
  return std::ranges::any_of(methods, &MethodAnalysis::has_opaque_delegate);
}

bool Analysis::has_opaque_kernel() const { return std::ranges::any_of(methods, &MethodAnalysis::has_opaque_kernel); }

int Analysis::get_main_method_index() const {
  const auto get_priority = [](const MethodAnalysis& method_analysis) {
    return std::pair(method_analysis.method->name == "forward", method_analysis.method->instructions.size());
  };
  return std::ranges::max_element(methods, {}, get_priority) - methods.begin();
}

Analysis analyse(std::shared_ptr<const Program> program) {
  Analysis analysis{std::move(program)};
  PayloadCache payload_cache;
  for (const Method& method : analysis.program->methods) {
    try {
      const FlopCounts& flops = analysis.methods.emplace_back(analyze_method(method, payload_cache)).flops;
      analysis.flops = {analysis.flops.delegated + flops.delegated, analysis.flops.undelegated + flops.undelegated,
                        analysis.flops.is_complete && flops.is_complete};
    } catch (const Error& error) {
      throw_error("cannot analyze method '{}': {}", method.name, error.what());
    }
  }
  add_declared_runner_state(analysis);
  link_state_buffers(analysis.methods);
  auto background_task = std::async(get_launch_policy(*analysis.program), [&] {
    analysis.file_parts = compute_file_parts(*analysis.program);
    analysis.manifest = compute_build_manifest(*analysis.program);
  });
  analyze_decoder(analysis);
  analysis.memory = compute_memory_budget(analysis);
  background_task.get();
  return analysis;
}

std::shared_ptr<const Analysis> make_shared_analysis(Program program) {
  return std::make_shared<const Analysis>(analyse(std::make_shared<const Program>(std::move(program))));
}

}  // namespace ptescope::analysis
