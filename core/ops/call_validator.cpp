#include "core/ops/call_validator.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <stdexcept>

#include <fmt/ranges.h>

#include "core/program/operands.h"
#include "core/support/error.h"

namespace ptescope::ops {
namespace {

/// Returns the indices of the bits that are set in `set`.
std::vector<int> list_set_bits(std::uint32_t set) {
  std::vector<int> indices;
  for (; set != 0; set &= set - 1) indices.push_back(std::countr_zero(set));
  return indices;
}

Hash64 hash_static_value(Hash64 hash, const Value& value) {
  if (const auto* tensor = std::get_if<Tensor>(&value)) {
    // The dim order and the sizes are small, so one multiplication each mixes them well enough.
    constexpr Hash64 kMultiplier = 0x9e3779b97f4a7c15;
    for (const auto [size, axis] : std::views::zip(tensor->sizes, tensor->dim_order))
      hash = (std::rotl(hash, 29) ^ (static_cast<Hash64>(size) << 4 | axis)) * kMultiplier;
    return mix_hash(hash, static_cast<Hash64>(tensor->device.type) << 24 | tensor->sizes.size() << 16 |
                              static_cast<Hash64>(tensor->dtype) << 1 | tensor->is_constant());
  }
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return mix_hash(hash, *integer);
  if (const auto* number = std::get_if<double>(&value)) return mix_hash(hash, std::bit_cast<Hash64>(*number));
  if (const auto* flag = std::get_if<bool>(&value)) return mix_hash(hash, *flag);
  if (const auto* text = std::get_if<std::string>(&value)) return mix_hash(hash, hash_bytes(*text));
  if (const auto* numbers = std::get_if<std::vector<double>>(&value)) {
    for (const double item : *numbers) hash = mix_hash(hash, std::bit_cast<Hash64>(item));
  }
  if (const auto* flags = std::get_if<std::vector<bool>>(&value)) {
    for (const bool item : *flags) hash = mix_hash(hash, item);
  }
  return hash;
}

/// Returns the items of a tensor list or an Int list, including kNoValue, or else `id` itself.
std::span<const ValueId> view_list_items(const Method& method, const ValueId& id) {
  if (const auto* tensors = method.get_if<TensorList>(id)) return tensors->items;
  if (const auto* integers = method.get_if<IntList>(id)) return integers->items;
  return {&id, 1};
}

}  // namespace

CallValidator::CallValidator(SymbolicShapes& max_shapes) : ShapeContext(max_shapes) {
  checks_declared_shapes_ = true;
  value_types.reserve(method.values.size());
  for (const Value& value : method.values) value_types.add(get_value_type(value));
}

std::optional<Violation> CallValidator::validate(int instruction_index) {
  begin_instruction(instruction_index, mix_hash(static_cast<Hash64>(SymbolSource::Result), instruction_index));
  const OperatorDef& def = get_def(method, *call);
  const Preconditions* preconditions = find_preconditions(def);
  if (!preconditions) return std::nullopt;
  std::optional<Violation> violation;
  if (const auto signature = hash_signature(); !signature || !valid_signatures_.contains(*signature)) {
    evaluator.has_read_elements = false;
    violation = find_violation(*preconditions);
    if (signature && !violation && !evaluator.has_read_elements) valid_signatures_.insert(*signature);
  }
  if (def.kind == OperatorKind::Scalar) value_types[call->result] = infer_scalar_result_type(*preconditions);
  if (def.has(Trait::UpdatesSelf)) value_types[call->result] = value_types[call->args[0]];
  return violation;
}

bool CallValidator::is_dynamic(ValueId value) const {
  const Tensor* tensor = method.get_tensor(value);
  return tensor ? tensor->dynamism != ShapeDynamism::Static : shapes.is_computed(value);
}

int CallValidator::count_dynamic_inputs() const {
  int count = 0;
  for (const auto [argument, parameter] : std::views::zip(call->args, get_def(method, *call).parameters)) {
    if (parameter.access != AccessKind::Write || argument == call->args[0])
      for_each_list_item(method, argument, [&](ValueId item) { count += is_dynamic(item) ? 1 : 0; });
  }
  return count;
}

std::optional<Hash64> CallValidator::hash_signature() const {
  Hash64 hash = mix_hash(0, to_index(call->op));
  const auto hash_argument = [&](const ValueId& argument) {
    const std::span<const ValueId> items = view_list_items(method, argument);
    hash += items.size() << 16 | value_types[argument];
    for (const ValueId item : items) {
      if (item != kNoValue && (is_dynamic(item) || value_types[item] != get_value_type(method.values[item])))
        return false;
      hash =
          item == kNoValue ? mix_hash(hash, 0) : hash_static_value(hash ^ value_types[item] << 8, method.values[item]);
    }
    hash = std::rotl(hash, 17);
    return true;
  };
  const OperatorKind kind = method.operators[call->op].get_kind();
  if (!std::ranges::all_of(call->args, hash_argument) || (kind == OperatorKind::View && !hash_argument(call->result)))
    return std::nullopt;
  return hash;
}

std::optional<Violation> CallValidator::find_violation(const Preconditions& preconditions) {
  for (std::size_t index = 0; index < call->args.size(); ++index) {
    if (auto violation = check_declaration(index, preconditions.parameters[index])) return violation;
  }
  if (method.operators[call->op].get_kind() == OperatorKind::View) {
    const Tensor *base = method.get_tensor(call->args[0]), *view = method.get_tensor(call->result);
    if (base && (!view || view->dtype != base->dtype)) {
      return Violation{Violation::Kind::ArgumentType,
                       fmt::format("the result must be a Tensor of dtype {}, but is {}", get_dtype_name(base->dtype),
                                   describe_value(method, call->result))};
    }
  }
  // A violation that only some kernels reject is reported last, since it is the less severe.
  std::optional<Violation> lesser_violation;
  for (const Condition& condition : preconditions.conditions) {
    std::optional<Violation> violation = check_condition(condition);
    if (violation && violation->enforcement == Enforcement::AllKernels) return violation;
    if (violation && (!lesser_violation || violation->enforcement == Enforcement::None))
      lesser_violation = std::move(violation);
  }
  // The shape rule may reject a call for what its kernel only assumes.
  if (lesser_violation && lesser_violation->enforcement == Enforcement::None) return lesser_violation;
  std::optional<Violation> violation = check_rules();
  return violation ? violation : lesser_violation;
}

std::optional<Violation> CallValidator::check_declaration(std::size_t index,
                                                          const ParameterConstraint& constraint) const {
  const ValueId& argument = call->args[index];
  const std::string_view parameter = get_def(method, *call).parameters[index].name;
  if ((value_types[argument] & constraint.types) == 0) {
    return Violation{Violation::Kind::ArgumentType,
                     fmt::format("{} must be {}, but is {}", parameter, describe_value_types(constraint.types),
                                 describe_value_types(value_types[argument]))};
  }
  const auto* text = method.get_if<std::string>(argument);
  if (text && !constraint.strings.empty() && !std::ranges::contains(constraint.strings, *text)) {
    return Violation{Violation::Kind::OperandValue, fmt::format("{} must be \"{}\", but is \"{}\"", parameter,
                                                                fmt::join(constraint.strings, "\" or \""), *text)};
  }
  const bool is_int_list = method.get_if<IntList>(argument) != nullptr;
  const auto* tensor_list = method.get_if<TensorList>(argument);
  ValueTypeSet item_types = is_int_list ? get_value_type(std::int64_t{}) : get_value_type(Tensor());
  if (tensor_list && tensor_list->has_optional_items) item_types |= get_value_type(Null());
  for (const ValueId item : view_list_items(method, argument)) {
    if (item == kNoValue) continue;
    if ((is_int_list || tensor_list) && (value_types[item] & item_types) == 0) {
      return Violation{Violation::Kind::ArgumentType,
                       fmt::format("each item of {} must be {}, but one is {}", parameter,
                                   describe_value_types(item_types), describe_value_types(value_types[item]))};
    }
    const Tensor* tensor = method.get_tensor(item);
    if (tensor && constraint.ranks != 0 && (constraint.ranks >> tensor->sizes.size() & 1) == 0) {
      return Violation{Violation::Kind::Rank,
                       fmt::format("{} must have rank {}, but is {}", parameter,
                                   fmt::join(list_set_bits(constraint.ranks), " or "), describe_tensor(*tensor))};
    }
  }
  return std::nullopt;
}

std::optional<Violation> CallValidator::check_condition(const Condition& condition) {
  evaluator.has_read_dynamic_value = false;
  if (evaluator.holds(condition)) return std::nullopt;
  std::vector<std::size_t> indices = condition.parameter_indices;
  const Tensor* first = indices.empty() ? nullptr : method.get_tensor(call->args[indices.front()]);
  if (first && condition.expression.kind == Expression::Kind::SameDType) {
    // Describe only the first argument and those that differ from it.
    const auto is_irrelevant = [&](std::size_t index) {
      const Tensor* tensor = method.get_tensor(call->args[index]);
      return tensor ? tensor->dtype == first->dtype : method.get_if<Null>(call->args[index]) != nullptr;
    };
    indices.erase(std::remove_if(indices.begin() + 1, indices.end(), is_irrelevant), indices.end());
  }
  std::vector<std::string> arguments;
  for (const std::size_t index : indices) {
    std::string& text = arguments.emplace_back(
        describe_argument(shapes, get_def(method, *call).parameters[index].name, call->args[index]));
    if (const auto range = evaluator.find_element_range(call->args[index]); range && !condition.is_about_dtypes)
      text += fmt::format(" with elements from {:.6g} to {:.6g}", range->first, range->second);
  }
  return Violation{
      condition.is_about_dtypes ? Violation::Kind::DTypeRelation : Violation::Kind::OperandValue,
      fmt::format("the kernel {} `{}`, but {}", condition.enforcement == Enforcement::None ? "assumes" : "requires",
                  condition.text, fmt::join(arguments, ", ")),
      condition.enforcement, evaluator.has_read_dynamic_value};
}

std::optional<Violation> CallValidator::check_rules() {
  const OperatorDef& def = get_def(method, *call);
  try {
    if (def.kind != OperatorKind::Scalar) collect_operands();
    // The kernel replaces its return slot instead of resizing it.
    if (def.has(Trait::UpdatesSelf)) results.clear();
    if (def.validate_call) def.validate_call(*this);
    if (def.kind != OperatorKind::Scalar) apply_tensor_rule();
  } catch (const UnsupportedArguments&) {
    return std::nullopt;  // From `validate_call`, for arguments that it does not model.
  } catch (const std::out_of_range&) {
    return std::nullopt;  // From `validate_call`, if a move has put a tensor in a value that is not declared as one.
  } catch (const Error& error) {
    std::vector<std::string> inputs;
    for (const auto [argument, parameter] : std::views::zip(call->args, def.parameters)) {
      if (parameter.access != AccessKind::Write && !method.get_if<Null>(argument))
        inputs.push_back(describe_argument(shapes, parameter.name, argument));
    }
    return Violation{
        dynamic_cast<const ResultShapeError*>(&error) ? Violation::Kind::ResultShape : Violation::Kind::OperandValue,
        fmt::format("{}, where {}", error.what(), fmt::join(inputs, ", ")), Enforcement::AllKernels,
        def.kind != OperatorKind::Scalar && !dynamic_cast<const ResultRankError*>(&error) &&
            count_dynamic_inputs() > 0};
  }
  return std::nullopt;
}

ValueTypeSet CallValidator::infer_scalar_result_type(const Preconditions& preconditions) const {
  if (preconditions.result_types != 0) return preconditions.result_types;
  const ValueTypeSet double_type = get_value_type(0.0), bool_type = get_value_type(false);
  ValueTypeSet types = 0;
  for (const ValueId argument : call->args) {
    const Tensor* tensor = method.get_tensor(argument);
    types |= !tensor                            ? value_types[argument]
             : tensor->dtype == DType::Bool     ? bool_type
             : is_floating_point(tensor->dtype) ? double_type
                                                : get_value_type(std::int64_t{});
    // An argument that may have several types makes the result's type unknown too.
    if (!std::has_single_bit(value_types[argument])) return value_types[argument] | double_type;
  }
  return types & double_type ? double_type : types == bool_type ? bool_type : get_value_type(std::int64_t{});
}

std::string describe_argument(const SymbolicShapes& shapes, std::string_view parameter, ValueId value) {
  constexpr std::size_t kMaxItemCount = 8;
  const Method& method = shapes.get_method();
  const std::span<const ValueId> items = view_list_items(method, value);
  std::vector<std::string> texts;
  for (const ValueId item : items.first(std::min(items.size(), kMaxItemCount))) {
    const Tensor* tensor = method.get_tensor(item);
    const SymbolicDim* scalar = shapes.find_scalar(item);
    if (const auto sizes = tensor ? get_fixed_sizes(shapes.get_shape(item)) : std::nullopt) {
      texts.push_back(describe_tensor(Tensor::make_contiguous(tensor->dtype, *sizes)));
    } else if (item != kNoValue && shapes.is_computed(item)) {
      texts.push_back(scalar && scalar->is_fixed() ? std::to_string(scalar->factor)
                                                   : fmt::format("%{}", to_index(item)));
    } else {
      texts.push_back(describe_value(method, item));
    }
  }
  if (items.size() > kMaxItemCount) texts.emplace_back("…");
  const bool is_list = items.data() != &value;
  return fmt::format("{} is {}{}{}", parameter, is_list ? "[" : "", fmt::join(texts, ", "), is_list ? "]" : "");
}

std::optional<UnsupportedDType> find_unsupported_dtype(const Method& method, const KernelCall& call) {
  const OperatorDef& def = get_def(method, call);
  const Preconditions* preconditions = find_preconditions(def);
  for (std::size_t index = 0; preconditions && index < call.args.size(); ++index) {
    const std::uint32_t dtypes = preconditions->parameters[index].dtypes;
    for (const ValueId item : view_list_items(method, call.args[index])) {
      const Tensor* tensor = method.get_tensor(item);
      if (!tensor || dtypes == 0 || (dtypes >> static_cast<int>(tensor->dtype) & 1) != 0) continue;
      UnsupportedDType result{def.parameters[index].name, tensor->dtype, {}};
      for (const int code : list_set_bits(dtypes)) result.supported_dtypes.push_back(static_cast<DType>(code));
      return result;
    }
  }
  return std::nullopt;
}

}  // namespace ptescope::ops
