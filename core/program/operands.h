#pragma once

#include <type_traits>

#include "core/program/program.h"

namespace ptescope::inline program {

/// Calls `visit` on each value that `instruction` references directly, by mutable reference unless `instruction` is
/// const. Lists are not expanded.
template <class MaybeConstInstruction, class Visit>
void for_each_value(MaybeConstInstruction& instruction, Visit visit) {
  const auto visit_call = [&]<class MaybeConstCall>(MaybeConstCall& call) {
    using Call = std::remove_const_t<MaybeConstCall>;
    if constexpr (std::is_same_v<Call, KernelCall>) {
      for (auto& argument : call.args) visit(argument);
      if (call.result != kNoValue) visit(call.result);
    } else if constexpr (std::is_same_v<Call, DelegateCall>) {
      for (auto& argument : call.args) visit(argument);
    } else if constexpr (std::is_same_v<Call, MoveCall>) {
      visit(call.from);
      visit(call.to);
    } else if constexpr (std::is_same_v<Call, JumpFalseCall>) {
      visit(call.condition);
    } else {
      static_assert(std::is_same_v<Call, FreeCall>);
      visit(call.value);
    }
  };
  std::visit(visit_call, instruction.call);
}

/// Calls `visit` on each element of `method.get_list_items(id)`, without allocating.
template <class Visit>
void for_each_list_item(const Method& method, ValueId id, Visit visit) {
  if (id == kNoValue) return;
  const auto* tensors = method.get_if<TensorList>(id);
  const auto* ints = method.get_if<IntList>(id);
  if (!tensors && !ints) return visit(id);
  for (const ValueId item : tensors ? tensors->items : ints->items) {
    if (item != kNoValue) visit(item);
  }
}

}  // namespace ptescope::inline program
