#include "core/backends/xnnpack/validation/validate.h"

#include <algorithm>

#include "core/backends/xnnpack/validation/subgraph.h"

namespace ptescope::backends::xnnpack {

std::vector<check::PayloadViolation> validate_payload(const Program& program, const Method& caller,
                                                      const DelegateCall& call) {
  const Delegate& delegate = caller.delegates[call.delegate];
  std::optional<validation::Subgraph> subgraph = validation::define_values(program, delegate.payload);
  if (!subgraph) return {};
  // The reader gives a node that has an unknown field an operator without a spec.
  const auto is_unknown = [](const Operator& op) { return !op.spec; };
  if (!subgraph->violations.empty() || (delegate.graph && std::ranges::any_of(delegate.graph->operators, is_unknown)))
    return std::move(subgraph->violations);
  // What follows a failure or undefined behavior cannot be predicted.
  const auto can_continue = [&] {
    return std::ranges::all_of(subgraph->violations, [](const check::PayloadViolation& violation) {
      return violation.effect == check::RuntimeEffect::WrongValues && !violation.may_fail;
    });
  };
  define_nodes(*subgraph);
  if (can_continue()) schedule_nodes(*subgraph);
  if (can_continue()) create_operators(*subgraph);
  if (can_continue()) check_call(*subgraph, caller, call);
  return std::move(subgraph->violations);
}

}  // namespace ptescope::backends::xnnpack
