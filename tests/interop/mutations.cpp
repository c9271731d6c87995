#include "tests/interop/mutations.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/format.h>

#include "core/format/save.h"
#include "core/ops/operator_def.h"
#include "core/program/operands.h"
#include "core/support/error.h"
#include "tests/interop/xnnpack_mutations.h"

namespace ptescope::interop {
namespace {

/// Edits a method. Each mutation returns what it changed, or an empty string if it does not apply.
class MethodMutator {
 public:
  MethodMutator(Method& method, std::mt19937_64& random) : method_(method), random_(random) {}

  std::string mutate() {
    using Self = MethodMutator;
    // A mutation that is listed twice is chosen twice as often.
    static constexpr std::array kMutations{&Self::change_dtype,        &Self::change_dtype,    &Self::change_size,
                                           &Self::change_size,         &Self::change_rank,     &Self::permute_dims,
                                           &Self::change_memory,       &Self::change_literal,  &Self::change_literal,
                                           &Self::change_type,         &Self::change_list,     &Self::replace_operand,
                                           &Self::replace_operand,     &Self::change_arity,    &Self::replace_operator,
                                           &Self::change_instructions, &Self::change_interface};
    if (method_.instructions.empty() || method_.values.empty()) return "";
    index_ = draw(method_.instructions.size());
    const std::string location = fmt::format("#{} {}", index_, get_instruction_name(method_, get_instruction()));
    const std::string change = (this->*kMutations[draw(kMutations.size())])();
    return change.empty() ? "" : location + ": " + change;
  }

 private:
  std::size_t draw(std::size_t count) { return random_() % count; }
  template <class T>
  T choose(std::initializer_list<T> options) {
    return options.begin()[draw(options.size())];
  }
  ValueId choose_value() { return static_cast<ValueId>(draw(method_.values.size())); }
  Instruction& get_instruction() { return method_.instructions[index_]; }

  /// Returns a random operand of the instruction, or item of an operand, that satisfies `is_eligible`; else kNoValue.
  ValueId choose_operand(bool (*is_eligible)(const Value&)) {
    std::vector<ValueId> operands;
    for_each_value(get_instruction(), [&](ValueId id) {
      operands.push_back(id);
      for_each_list_item(method_, id, [&](ValueId item) { operands.push_back(item); });
    });
    std::erase_if(operands, [&](ValueId id) { return !is_eligible(method_.values[id]); });
    return operands.empty() ? kNoValue : operands[draw(operands.size())];
  }

  /// Applies `edit` to a random tensor operand. A tensor that grows moves to the end of its arena, so that the mutant
  /// has no overlap that would mask the edit.
  template <class Edit>
  std::string edit_tensor(Edit edit) {
    const ValueId id = choose_operand([](const Value& value) { return std::holds_alternative<Tensor>(value); });
    if (id == kNoValue) return "";
    auto& tensor = std::get<Tensor>(method_.values[id]);
    const Tensor original = tensor;
    if (!edit(tensor)) return "";
    if (tensor.has_data() && tensor.is_data_missing()) {
      std::vector<std::byte> data(std::from_range, original.data.as_bytes());
      data.resize(tensor.get_size_bytes());
      tensor.data = Blob::from_vector(std::move(data));
    }
    if (tensor.placement && tensor.get_size_bytes() > original.get_size_bytes()) {
      constexpr std::uint64_t kAlignment = 64;
      std::uint64_t& arena_bytes = method_.arenas.at(tensor.placement->arena - 1).bytes;
      tensor.placement->offset = (arena_bytes / kAlignment + 1) * kAlignment;
      arena_bytes = tensor.placement->offset + tensor.get_size_bytes() + kAlignment;
    }
    const auto describe = [](const Tensor& described) {
      return fmt::format("{} ({}) at {}", describe_tensor(described), fmt::join(described.dim_order, ","),
                         described.placement
                             ? fmt::format("{}:{}", described.placement->arena, described.placement->offset)
                         : described.has_data() ? "a constant"
                                                : "null");
    };
    return fmt::format("%{} from {} to {}", to_index(id), describe(original), describe(tensor));
  }

  std::string change_dtype() {
    return edit_tensor([&](Tensor& tensor) {
      using enum DType;
      const DType dtype =
          choose({UInt8, Int8, Int16, Int32, Int64, Float16, BFloat16, Float32, Float64, Bool, Complex64, UInt16});
      return std::exchange(tensor.dtype, dtype) != dtype;
    });
  }

  std::string change_size() {
    return edit_tensor([&](Tensor& tensor) {
      if (tensor.sizes.empty()) return false;
      std::int64_t& size = tensor.sizes[draw(tensor.sizes.size())];
      const auto new_size = choose<std::int64_t>({size + 1, size + 1, size - 1, size - 1, 2 * size, 1, 0});
      return new_size >= 0 && std::exchange(size, new_size) != new_size;
    });
  }

  std::string change_rank() {
    return edit_tensor([&](Tensor& tensor) {
      if (tensor.sizes.empty() || draw(2) == 0) {
        tensor.sizes.insert(tensor.sizes.begin() + draw(tensor.sizes.size() + 1), 1);
      } else {
        tensor.sizes.erase(tensor.sizes.begin() + draw(tensor.sizes.size()));
      }
      tensor.dim_order = make_contiguous_dim_order(tensor.sizes.size());
      return true;
    });
  }

  std::string permute_dims() {
    return edit_tensor([&](Tensor& tensor) {
      DimOrder& order = tensor.dim_order;
      if (order.size() < 2) return false;
      if (!std::ranges::is_sorted(order)) {
        std::ranges::sort(order);
      } else if (order.size() >= 4 && draw(3) > 0) {
        std::rotate(order.begin() + 1, order.begin() + 2, order.end());  // Channels-last.
      } else {
        std::swap(order.back(), order[draw(order.size() - 1)]);
      }
      return true;
    });
  }

  std::string change_memory() {
    return edit_tensor([&](Tensor& tensor) {
      const std::size_t choice = draw(6);
      if (choice <= 1) {
        tensor.placement.reset();
        tensor.source = DataSource::None;
        tensor.data = {};
      } else if (choice == 2) {
        tensor.dynamism = static_cast<ShapeDynamism>((static_cast<int>(tensor.dynamism) + 1 + draw(2)) % 3);
      } else if (tensor.placement) {
        if (choice == 3) tensor.placement->arena += choose({-1, 1});
        if (choice > 3) tensor.placement->offset += choose<std::uint64_t>({16, 64, 4096});
      }
      return choice <= 2 || tensor.placement;
    });
  }

  /// Replaces the value `id`, and describes the change.
  std::string replace_value(ValueId id, Value value) {
    const std::string old_text = describe_value(method_, id);
    method_.values[id] = std::move(value);
    return fmt::format("%{} from {} to {}", to_index(id), old_text, describe_value(method_, id));
  }

  std::string change_literal() {
    const ValueId id = choose_operand([](const Value& value) {
      return std::holds_alternative<std::int64_t>(value) || std::holds_alternative<double>(value) ||
             std::holds_alternative<bool>(value) || std::holds_alternative<std::string>(value);
    });
    if (const auto* integer = method_.get_if<std::int64_t>(id)) {
      const std::int64_t number = std::clamp<std::int64_t>(*integer, INT32_MIN, INT32_MAX);
      return replace_value(id, choose<std::int64_t>({number + 1, number - 1, -number - 1, 0, -1, 2, 7, 1000}));
    }
    if (const auto* number = method_.get_if<double>(id))
      return replace_value(id, choose<double>({0, -*number, *number * 2, 1e40, NAN}));
    if (const auto* flag = method_.get_if<bool>(id)) return replace_value(id, !*flag);
    return id == kNoValue ? "" : replace_value(id, std::string("other"));
  }

  std::string change_type() {
    const ValueId id = choose_operand([](const Value&) { return true; });
    if (id == kNoValue) return "";
    return replace_value(id, choose<Value>({Null(), std::int64_t{1}, 0.5, true, IntList(), std::string("text")}));
  }

  /// Removes, repeats or replaces an element of `ids`.
  std::string edit_ids(std::vector<ValueId>& ids) {
    if (ids.empty()) return "";
    const std::size_t index = draw(ids.size()), choice = draw(3);
    if (choice == 0) ids.erase(ids.begin() + index);
    if (choice == 1) ids.insert(ids.begin() + index, ValueId(ids[index]));
    if (choice == 2) ids[index] = choose_value();
    return fmt::format("element {} {}", index, choice == 0 ? "removed" : choice == 1 ? "repeated" : "replaced");
  }

  std::string change_list() {
    const ValueId id = choose_operand([](const Value& value) {
      return std::holds_alternative<IntList>(value) || std::holds_alternative<TensorList>(value);
    });
    if (id == kNoValue) return "";
    auto* integers = std::get_if<IntList>(&method_.values[id]);
    const std::string change = edit_ids(integers ? integers->items : std::get<TensorList>(method_.values[id]).items);
    return change.empty() ? "" : fmt::format("{} in the list %{}", change, to_index(id));
  }

  std::string replace_operand() {
    std::vector<ValueId*> operands;
    for_each_value(get_instruction(), [&](ValueId& id) { operands.push_back(&id); });
    if (operands.empty()) return "";
    const std::size_t index = draw(operands.size());
    // Most replacements have the same type, so that they pass the first checks.
    ValueId replacement = choose_value();
    for (int attempt = draw(4) == 0 ? 0 : 8; attempt > 0; --attempt) {
      if (method_.values[replacement].index() != method_.values[*operands[index]].index()) replacement = choose_value();
    }
    if (std::exchange(*operands[index], replacement) == replacement) return "";
    return fmt::format("operand {} to %{}", index, to_index(replacement));
  }

  std::string change_arity() {
    auto* kernel_call = std::get_if<KernelCall>(&get_instruction().call);
    auto* delegate_call = std::get_if<DelegateCall>(&get_instruction().call);
    if (!kernel_call && !delegate_call) return "";
    const std::string change = edit_ids(kernel_call ? kernel_call->args : delegate_call->args);
    return change.empty() ? "" : change + " in the arguments";
  }

  /// Calls another portable operator that has as many parameters.
  std::string replace_operator() {
    auto* call = std::get_if<KernelCall>(&get_instruction().call);
    std::vector<std::string_view> names;
    for (const ops::OperatorDef& def : ops::get_operator_table()) {
      if (call && def.library == ops::KernelLibrary::Portable && def.parameters.size() == call->args.size())
        names.push_back(def.name);
    }
    if (names.empty()) return "";
    const std::string_view name = names[draw(names.size())];
    call->op = ops::get_or_add_operator(method_, name);
    return fmt::format("operator to {}", name);
  }

  std::string change_instructions() {
    if (auto* jump = std::get_if<JumpFalseCall>(&get_instruction().call)) {
      jump->target = static_cast<int>(draw(method_.instructions.size() + 2));
      return fmt::format("target to {}", jump->target);
    }
    const std::size_t other_index = draw(method_.instructions.size());
    if (draw(4) == 0) {
      get_instruction().call = FreeCall{choose_value()};
      return "replaced by a free";
    }
    std::swap(get_instruction(), method_.instructions[other_index]);
    return other_index == index_ ? "" : fmt::format("swapped with #{}", other_index);
  }

  std::string change_interface() {
    const std::size_t choice = draw(3);
    if (choice == 2 && !method_.arenas.empty()) {
      std::uint64_t& bytes = method_.arenas[draw(method_.arenas.size())].bytes;
      bytes = draw(bytes + 1);
      return fmt::format("an arena's size to {}", bytes);
    }
    const std::string change = edit_ids(choice == 0 ? method_.inputs : method_.outputs);
    return change.empty() ? "" : fmt::format("{} in the method's {}", change, choice == 0 ? "inputs" : "outputs");
  }

  Method& method_;
  std::mt19937_64& random_;
  std::size_t index_ = 0;  ///< The index of the instruction to mutate.
};

/// Changes one byte of the headers or the flatbuffer, or clears two, which removes a field if they are in a vtable.
std::string mutate_flatbuffer(std::string& bytes, std::mt19937_64& random) {
  const Blob file = Blob::from_vector(std::vector(bytes.begin(), bytes.end()));
  // The extended header, if there is one, has the size of the flatbuffer at byte 16.
  const std::size_t size = bytes.substr(8, 2) == "eh" ? file.read<std::uint64_t>(16) : bytes.size();
  const std::size_t offset = random() % (size / 2) * 2;
  if (random() % 2 == 0) {
    if (bytes[offset] == 0) return "";
    bytes[offset] = bytes[offset + 1] = 0;
    return fmt::format("bytes {} and {} cleared", offset, offset + 1);
  }
  const int bit = static_cast<int>(random() % 4);
  bytes[offset] = static_cast<char>(bytes[offset] ^ 1 << bit);
  return fmt::format("bit {} of byte {} flipped", bit, offset);
}

}  // namespace

std::optional<Mutant> make_mutant(Program program, std::mt19937_64& random) {
  const bool mutates_bytes = random() % 8 == 0;
  Mutant mutant;
  if (!mutates_bytes) {
    const bool mutates_delegate_call = !program.methods[0].delegates.empty() && random() % 3 != 0;
    mutant.description = mutates_delegate_call ? mutate_delegate_call(program, random).value_or("")
                                               : MethodMutator(program.methods[0], random).mutate();
  }
  if (!mutates_bytes && mutant.description.empty()) return std::nullopt;
  try {
    mutant.bytes = format::serialize_to_blob(program).as_string_view();
  } catch (const Error&) {
    return std::nullopt;
  }
  if (mutates_bytes) mutant.description = mutate_flatbuffer(mutant.bytes, random);
  return mutant.description.empty() ? std::nullopt : std::optional(std::move(mutant));
}

}  // namespace ptescope::interop
