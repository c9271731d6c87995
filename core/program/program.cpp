#include "core/program/program.h"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "core/program/payload_summary.h"
#include "core/support/overloaded.h"

namespace ptescope::inline program {

std::optional<int> Delegate::get_input_count() const {
  if (graph) return static_cast<int>(graph->inputs.size());
  return summary ? summary->input_count : std::nullopt;
}

ValueId Method::get_placeholders_end() const { return inputs.empty() ? ValueId{0} : std::ranges::min(inputs); }

std::vector<ValueId> Method::get_list_items(ValueId id) const {
  std::vector<ValueId> items{id};
  if (const auto* tensors = get_if<TensorList>(id)) items = tensors->items;
  if (const auto* ints = get_if<IntList>(id)) items = ints->items;
  std::erase(items, kNoValue);
  return items;
}

ValueId Method::find_argument(const KernelCall& call, std::string_view parameter) const {
  const OperatorSpec* spec = operators[call.op].spec;
  const auto parameter_index = spec ? spec->find_parameter_index(parameter) : std::nullopt;
  return parameter_index ? call.args[*parameter_index] : kNoValue;
}

const Method* Program::find_method(std::string_view name) const {
  const auto it = std::ranges::find(methods, name, &Method::name);
  return it == methods.end() ? nullptr : &*it;
}

std::vector<std::int64_t> Program::get_metadata(std::string_view name) const {
  std::vector<std::int64_t> metadata_values;
  const Method* method = find_method(name);
  if (!method || !method->is_constant()) return metadata_values;
  for (const ValueId output : method->outputs) {
    for (const ValueId item : method->get_list_items(output)) {
      if (const auto* integer = method->get_if<std::int64_t>(item)) metadata_values.push_back(*integer);
      if (const auto* flag = method->get_if<bool>(item)) metadata_values.push_back(*flag ? 1 : 0);
    }
  }
  return metadata_values;
}

std::string get_instruction_name(const Method& method, const Instruction& instruction) {
  return std::visit(Overloaded{
                        [&](const KernelCall& call) { return std::string(method.operators[call.op].get_short_name()); },
                        [&](const DelegateCall& call) { return method.delegates[call.delegate].backend; },
                        [](const MoveCall&) { return std::string("move"); },
                        [](const JumpFalseCall&) { return std::string("jump"); },
                        [](const FreeCall&) { return std::string("free"); },
                    },
                    instruction.call);
}

std::string describe_value(const Method& method, ValueId id) {
  const auto describe_list = [&](const std::vector<ValueId>& items) {
    std::vector<std::string> item_descriptions;
    item_descriptions.reserve(items.size());
    for (const ValueId item : items) item_descriptions.push_back(describe_value(method, item));
    return fmt::format("[{}]", fmt::join(item_descriptions, ", "));
  };
  if (id == kNoValue) return "None";
  return std::visit(
      Overloaded{
          [](Null) { return std::string("None"); },
          [](const Tensor& tensor) { return describe_tensor(tensor); },
          [](const std::string& text) { return '"' + text + '"'; },
          [&](const IntList& ints) { return describe_list(ints.items); },
          [&](const TensorList& tensors) { return describe_list(tensors.items); },
          []<class T>(const std::vector<T>& literals) { return fmt::format("[{}]", fmt::join(literals, ", ")); },
          [](const auto& scalar) { return fmt::format("{}", scalar); },
      },
      method.values[id]);
}

}  // namespace ptescope::inline program
