#include "core/plan/buffer_graph/renumber.h"

#include <algorithm>

#include "core/program/operands.h"

namespace ptescope::plan {
namespace {

/// Keeps the items that `for_each_use` visits a reference to, and updates those references.
template <class Id, class Item, class ForEachUse>
void compact_items(IdVector<Id, Item>& items, ForEachUse for_each_use) {
  // -1 marks an unused item. 0 marks a used item until the loop below assigns its new index.
  IdVector<Id, int> new_indices(items.size(), -1);
  for_each_use([&](Id& id) { new_indices[id] = 0; });
  IdVector<Id, Item> used_items;
  for (const Id id : items.get_ids()) {
    if (new_indices[id] == 0) new_indices[id] = to_index(used_items.add(std::move(items[id])));
  }
  items = std::move(used_items);
  for_each_use([&](Id& id) { id = Id(new_indices[id]); });
}

std::vector<ValueId>* get_mutable_list_items(Value& value) {
  if (auto* tensors = std::get_if<TensorList>(&value)) return &tensors->items;
  auto* ints = std::get_if<IntList>(&value);
  return ints ? &ints->items : nullptr;
}

}  // namespace

void remove_unused_entries(Method& method, const IdVector<ValueId, ValueId>& replacements,
                           std::vector<ValueId>& retained_values) {
  const auto for_each_root = [&](auto visit) {
    for (Instruction& instruction : method.instructions) for_each_value(instruction, visit);
    for (auto* values : {&method.inputs, &method.outputs, &retained_values}) std::ranges::for_each(*values, visit);
  };
  // Unreferenced lists are cleared first, so that the items of every remaining list count as used.
  IdVector<ValueId, bool> is_referenced(method.values.size());
  for_each_root([&](ValueId& value) { is_referenced[value] = true; });
  for (const ValueId id : method.values.get_ids()) {
    if (!is_referenced[id] && get_mutable_list_items(method.values[id])) method.values[id] = Null{};
  }
  const auto for_each_use = [&](auto visit) {
    for_each_root(visit);
    for (Value& value : method.values) {
      auto* items = get_mutable_list_items(value);
      if (!items) continue;
      for (ValueId& item : *items) {
        if (item != kNoValue) visit(item);
      }
    }
  };
  for_each_use([&](ValueId& value) { value = to_index(value) < replacements.size() ? replacements[value] : value; });
  compact_items(method.values, for_each_use);

  compact_items(method.operators, [&](auto visit) {
    for (Instruction& instruction : method.instructions) {
      if (auto* call = std::get_if<KernelCall>(&instruction.call)) visit(call->op);
    }
  });
  compact_items(method.delegates, [&](auto visit) {
    for (Instruction& instruction : method.instructions) {
      if (auto* call = std::get_if<DelegateCall>(&instruction.call)) visit(call->delegate);
    }
  });
}

}  // namespace ptescope::plan
