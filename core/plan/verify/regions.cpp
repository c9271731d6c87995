// The SymbolicExecutor methods that check a new delegate call against the instructions that it replaces.

#include <algorithm>
#include <ranges>

#include <fmt/format.h>

#include "core/plan/verify/symbolic_executor.h"

namespace ptescope::plan::verify {

/// Records the terms of the inputs of `region` that the current instruction of the reference reads. Checks that each
/// other tensor that it reads is a constant, state or an earlier result of `region`, as the payload assumes.
void SymbolicExecutor::record_region_reads(const DelegatedRegion& region) {
  std::deque<ReferenceTrace::RegionCall>& calls = trace_.region_calls[&region];
  if (instruction_index_ == region.instructions.front()) {
    calls.emplace_back();
  }
  if (calls.empty()) throw_mismatch("is reached without executing the first instruction of its partition");
  ReferenceTrace::RegionCall& call = calls.back();
  for (const analysis::Access& access : trace_.original.dataflow.get_accesses(instruction_index_)) {
    const ValueId value = access.value;
    if (!access.is_read() || region.constants.contains(value) || std::ranges::contains(region.state, access.storage))
      continue;
    if (std::ranges::contains(region.inputs, value)) {
      if (call.input_terms.try_emplace(value, get_term(value)).first->second != get_term(value))
        throw_mismatch("reads an input of its partition that has changed since the partition began");
    } else if (method_.get_tensor(value)) {
      const auto base = region.view_bases.find(value);
      const auto result = call.results.find(base == region.view_bases.end() ? value : base->second);
      if (result == call.results.end() || result->second != get_content(value))
        throw_mismatch("reads bytes that are neither an input nor a result of its partition");
    }
  }
}

/// Records the results of the current instruction. `effects_before` is `effects_hash_` before that instruction ran.
void SymbolicExecutor::record_region_writes(const DelegatedRegion& region, Hash64 effects_before) {
  ReferenceTrace::RegionCall& call = trace_.region_calls[&region].back();
  if (effects_hash_ != effects_before)
    call.effects_hashes = {call.effects_hashes ? call.effects_hashes->first : effects_before, effects_hash_};
  const auto record_result = [&](ValueId value) {
    if (method_.get_tensor(value)) call.results[value] = get_content(value);
    if (value != kNoValue && !method_.get_tensor(value)) call.scalar_results[value] = get_term(value);
  };
  for (const analysis::Access& access : trace_.original.dataflow.get_accesses(instruction_index_)) {
    if (access.is_write()) record_result(access.value);
  }
  if (const KernelCall* kernel_call = method_.instructions[instruction_index_].get_kernel_call())
    record_result(kernel_call->result);
}

/// Checks the inputs of `call` against the reference's next execution of `region`, and stores its recorded results.
void SymbolicExecutor::execute_delegated_region(const DelegateCall& call, const DelegatedRegion& region) {
  std::deque<ReferenceTrace::RegionCall>& calls = trace_.region_calls[&region];
  if (calls.empty()) throw_mismatch("calls a partition whose instructions the original does not run");
  const ReferenceTrace::RegionCall expected = std::move(calls.front());
  calls.pop_front();
  if (call.args.size() != region.inputs.size() + region.outputs.size())
    throw_mismatch(fmt::format("has {} arguments, but its partition has {} inputs and {} outputs", call.args.size(),
                               region.inputs.size(), region.outputs.size()));

  std::vector<ops::Operand> operands;
  for (const auto [old_value, argument] : std::views::zip(region.inputs, call.args)) {
    const auto input = expected.input_terms.find(old_value);
    if (input != expected.input_terms.end() && input->second != get_term(argument))
      throw_mismatch(fmt::format("receives a different value for %{} than the instructions that it replaces",
                                 to_index(old_value)));
    operands.push_back({argument, AccessKind::Read});
  }
  const auto outputs = std::span(call.args).subspan(region.inputs.size());
  for (const ValueId argument : outputs) operands.push_back({argument, AccessKind::Write});
  check_overlaps(/*call=*/nullptr, operands, /*scratch=*/{});

  if (expected.effects_hashes &&
      std::exchange(effects_hash_, expected.effects_hashes->second) != expected.effects_hashes->first)
    throw_mismatch("generates random numbers in a different order from the original");
  for (const auto [old_value, argument] : std::views::zip(region.outputs, outputs)) {
    if (const auto result = expected.results.find(old_value); result != expected.results.end()) {
      store_content(argument, result->second);
    } else if (expected.scalar_results.contains(old_value)) {
      assign_term(argument, expected.scalar_results.at(old_value));
    } else {
      throw_mismatch(fmt::format("has an output, %{}, that its partition does not compute", to_index(old_value)));
    }
  }
}

}  // namespace ptescope::plan::verify
