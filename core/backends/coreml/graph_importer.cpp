#include "core/backends/coreml/graph_importer.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "core/backends/coreml/call_forms.h"
#include "core/backends/coreml/shape_bounds.h"
#include "core/backends/flatbuffer_payload.h"
#include "core/ops/operator_def.h"

namespace ptescope::backends::coreml {
namespace {

/// Returns the only operand of `parameter`, or null.
const MilOperand* find_operand(const MilOperation& operation, std::string_view parameter) {
  const auto it = std::ranges::find(operation.arguments, parameter, &MilArgument::parameter);
  return it != operation.arguments.end() && it->operands.size() == 1 ? &it->operands.front() : nullptr;
}

bool has_static_type(const MilVariable& variable) {
  return variable.type && !std::ranges::contains(variable.type->sizes, kUnknownSize);
}

class GraphImporter {
 public:
  GraphImporter(const MilFunction& function, const Container& container, const Blob& weight_file,
                format::ReadLimit& read_limit)
      : function_(function), container_(container), weight_file_(weight_file), read_limit_(read_limit) {}

  Method import_graph() && {
    method_.name = "Core ML graph";
    method_.graph_traits = {.is_backend_graph = true, .has_device_tensors = true};
    definitions_.reserve(function_.operations.size());
    add_inputs();
    if (!state_write_indices_.empty()) scan_state_accesses();
    for (const MilOperation& operation : function_.operations) {
      if (!try_fold_constant(operation) && !try_add_state_access(operation)) add_call(operation);
      ++operation_index_;
    }
    for (const std::string& name : container_.output_names)
      method_.outputs.push_back(get_or_add_value(resolve_operand({name})));
    return std::move(method_);
  }

 private:
  /// What an operand denotes. For a constant, `value` is kNoValue until its first use as a tensor.
  struct Definition {
    MilOperand operand;
    ValueId value = kNoValue;
  };

  void define_variable(std::string_view name, MilOperand literal, ValueId value = kNoValue) {
    literal.variable_name = name;
    if (!definitions_.try_emplace(name, std::move(literal), value).second)
      throw_error("the MIL variable '{}' is defined twice", name);
  }

  Definition resolve_operand(const MilOperand& operand) const {
    if (operand.variable_name.empty()) return {operand};
    const auto it = definitions_.find(operand.variable_name);
    if (it == definitions_.end()) throw_error("the MIL variable '{}' is not defined", operand.variable_name);
    return it->second;
  }

  /// Returns a tensor or a string, or None for an operand of any other type. Adds the value to `method_` if necessary.
  ValueId get_or_add_value(const Definition& definition) {
    const auto& [name, constant, text] = definition.operand;
    if (definition.value != kNoValue) return definition.value;
    if (!constant) return text ? add_string(*text) : method_.values.add(Null{});
    Tensor tensor = import_constant(constant, weight_file_);
    tensor.name = name;
    const ValueId id = method_.values.add(std::move(tensor));
    if (!name.empty()) definitions_.at(name).value = id;
    return id;
  }

  ValueId add_string(std::string_view text) {
    read_limit_.consume_bytes(text.size());
    return method_.values.add(std::string(text));
  }

  /// Adds a tensor for `variable`, or None if it is not a tensor.
  ValueId add_variable(const MilVariable& variable) {
    Value value;
    if (variable.type) {
      Tensor& tensor = value.emplace<Tensor>(Tensor::make_contiguous(variable.type->dtype, variable.type->sizes));
      tensor.name = variable.name;
      if (!has_static_type(variable)) tensor.dynamism = ShapeDynamism::Bounded;
      std::ranges::replace(tensor.sizes, kUnknownSize, kPendingBound);
    }
    return method_.values.add(std::move(value));
  }

  /// A state input becomes a tensor without data, since ExecuTorch's Core ML delegate initializes it with zeros.
  void add_inputs() {
    std::set<ValueId> unlisted_inputs;
    for (const MilVariable& input : function_.inputs) {
      if (input.is_state ? !has_static_type(input) : !input.type)
        throw_error("the MIL function's input '{}' has an unsupported type", input.name);
      const ValueId id = add_variable(input);
      define_variable(input.name, {}, id);
      if (input.is_state) {
        state_write_indices_[id] = {};
      } else {
        unlisted_inputs.insert(id);
      }
    }
    for (const std::string& name : container_.input_names) {
      if (!unlisted_inputs.erase(method_.inputs.emplace_back(resolve_operand({name}).value)))
        throw_error("metadata.json lists '{}' twice, or it is not an input of the MIL function", name);
    }
    if (!unlisted_inputs.empty())
      throw_error("metadata.json does not list the input '{}'", method_.get_tensor(*unlisted_inputs.begin())->name);
  }

  /// Records the last use of each variable, and the operations that may write each state.
  void scan_state_accesses() {
    for (std::size_t index = 0; const MilOperation& operation : function_.operations) {
      for (const MilArgument& argument : operation.arguments) {
        for (const MilOperand& operand : argument.operands) {
          last_use_indices_[operand.variable_name] = index;
          const ValueId state = find_state(&operand);
          if (state != kNoValue && operation.type != "read_state") state_write_indices_[state].push_back(index);
        }
      }
      ++index;
    }
    for (const std::string& name : container_.output_names) last_use_indices_[name] = function_.operations.size();
  }

  /// Returns the state input that `operand` names, or kNoValue. The result of a `read_state` is not a state input.
  ValueId find_state(const MilOperand* operand) const {
    const auto it = operand ? definitions_.find(operand->variable_name) : definitions_.end();
    if (it == definitions_.end() || !state_write_indices_.contains(it->second.value)) return kNoValue;
    return method_.get_tensor(it->second.value)->name == operand->variable_name ? it->second.value : kNoValue;
  }

  /// If `operation` is a `const`, or a known compression of constants, defines its results and returns true.
  bool try_fold_constant(const MilOperation& operation) {
    // `kMaxDepth` limits the nesting of compression operations, and `kMaxOperandCount` the arguments of each. Together
    // they limit the number of stored operands of one constant.
    constexpr int kMaxDepth = 3;
    constexpr std::size_t kMaxOperandCount = 4;
    if (operation.type == "const") {
      const MilOperand* literal = find_operand(operation, "val");
      if (!literal || operation.results.size() != 1) throw_error("a MIL const must have one value and one result");
      define_variable(operation.results[0].name, *literal);
      return true;
    }
    if (!is_known_compression(operation.type) || operation.arguments.size() > kMaxOperandCount ||
        operation.results.size() > 2 || !std::ranges::all_of(operation.results, has_static_type))
      return false;
    MilConstant result{.type = {}, .operation = std::string(operation.type)};
    for (const MilArgument& argument : operation.arguments) {
      if (is_redundant_parameter(argument.parameter)) continue;
      const auto operand =
          argument.operands.size() == 1 ? resolve_operand(argument.operands[0]).operand.constant : nullptr;
      if (!operand || operand->depth == kMaxDepth) return false;
      result.operands.emplace(argument.parameter, operand);
      result.depth = std::max(result.depth, operand->depth + 1);
    }
    if (result.operands.empty()) return false;
    for (const MilVariable& variable : operation.results) {
      result.type = *variable.type;
      define_variable(variable.name, {.constant = std::make_shared<const MilConstant>(result)});
      ++result.result_index;
    }
    return true;
  }

  /// If `operation` is a `write_state`, or a `read_state` whose result can alias the state because no write to the
  /// state precedes the result's last use, imports it and returns true.
  bool try_add_state_access(const MilOperation& operation) {
    const ValueId state = find_state(find_operand(operation, "input"));
    if (state == kNoValue) return false;
    if (operation.type == "read_state" && operation.results.size() == 1) {
      const std::vector<std::size_t>& write_indices = state_write_indices_[state];
      const auto next_write = std::ranges::upper_bound(write_indices, operation_index_);
      const std::string_view name = operation.results[0].name;
      if (next_write != write_indices.end() && *next_write < last_use_indices_[name]) return false;
      define_variable(name, {}, state);
      return true;
    }
    const MilOperand* data = find_operand(operation, "data");
    if (operation.type != "write_state" || !data || operation.arguments.size() != 2 || !operation.results.empty())
      return false;
    const ValueId source = get_or_add_value(resolve_operand(*data));
    // `KernelCall::result` is a new None, since `IntegerEvaluator::find_producer` needs increasing result ids.
    method_.instructions.push_back({KernelCall{
        ops::get_or_add_operator(method_, "mil::write_state"), {state, source}, method_.values.add(Null{})}});
    return true;
  }

  ValueId add_literal(const MilConstant& constant) {
    const DType dtype = constant.type.dtype;
    std::vector<double> numbers(get_element_count(constant.type.sizes));
    read_limit_.consume_bytes(numbers.size() * sizeof(double));
    for (std::size_t index = 0; index < numbers.size(); ++index)
      numbers[index] = read_element(dtype, constant.data.data() + index * get_element_bytes(dtype));
    const bool is_scalar = constant.type.sizes.empty();
    if (is_floating_point(dtype)) return method_.values.add(is_scalar ? Value(numbers[0]) : Value(std::move(numbers)));
    if (dtype == DType::Bool)
      return method_.values.add(is_scalar ? Value(numbers[0] != 0) : std::vector<bool>(numbers.begin(), numbers.end()));
    const Shape integers(numbers.begin(), numbers.end());
    return is_scalar ? method_.values.add(integers[0]) : add_int_list(method_, integers);
  }

  /// Returns kNoValue if `operand` cannot be passed in `form`.
  ValueId bind_operand(const MilOperand& operand, ParameterForm form) {
    constexpr std::uint64_t kMaxLiteralLength = 4096;
    const Definition definition = resolve_operand(operand);
    if (const MilConstant* constant = definition.operand.constant.get(); constant && form != ParameterForm::Tensor &&
                                                                         constant->is_plain() &&
                                                                         get_element_bytes(constant->type.dtype) <= 4) {
      const Shape& sizes = constant->type.sizes;
      if (sizes.empty() || (form != ParameterForm::TensorOrScalar && get_element_count(sizes) <= kMaxLiteralLength))
        return add_literal(*constant);
    }
    if (form == ParameterForm::Literal) return definition.operand.text ? get_or_add_value(definition) : kNoValue;
    const ValueId value = get_or_add_value(definition);
    return method_.get_tensor(value) ? value : kNoValue;
  }

  /// Returns the value for `argument`, which is a TensorList if the ATen name `parameter` is "tensors". Returns
  /// kNoValue if `parameter` cannot receive the operands of `argument`.
  ValueId bind_argument(const MilArgument& argument, std::string_view parameter) {
    if (parameter != "tensors")
      return argument.operands.size() == 1 ? bind_operand(argument.operands[0], get_parameter_form(parameter))
                                           : kNoValue;
    TensorList list;
    for (const MilOperand& operand : argument.operands)
      list.items.push_back(bind_operand(operand, ParameterForm::Tensor));
    return list.items.empty() || std::ranges::contains(list.items, kNoValue) ? kNoValue
                                                                             : method_.values.add(std::move(list));
  }

  /// Returns nullopt if `def` does not describe `operation`.
  std::optional<KernelCall> bind_call(const MilOperation& operation, const ops::OperatorDef& def,
                                      const std::vector<ValueId>& results) {
    const std::size_t output_count = std::ranges::count(def.parameters, AccessKind::Write, &Parameter::access);
    const bool returns_list = def.copy_kind == ops::CopyKind::Split;
    if (def.has(ops::Trait::UpdatesSelf) || (returns_list ? results.empty() : results.size() != output_count) ||
        !std::ranges::all_of(results, [&](ValueId result) { return method_.get_tensor(result) != nullptr; }))
      return std::nullopt;
    KernelCall call{{}, std::vector(def.parameters.size() - output_count, kNoValue)};
    for (const MilArgument& argument : operation.arguments) {
      if (is_redundant_parameter(argument.parameter)) continue;
      const auto index = find_mil_parameter(def, argument.parameter);
      if (!index || call.args[*index] != kNoValue) return std::nullopt;
      call.args[*index] = bind_argument(argument, def.parameters[*index].name);
      if (call.args[*index] == kNoValue) return std::nullopt;
    }
    if (call.args.front() == kNoValue) return std::nullopt;
    for (ValueId& argument : call.args) {
      if (argument == kNoValue) argument = method_.values.add(Null{});
    }
    call.args.append_range(returns_list ? std::vector{method_.values.add(TensorList{results})} : results);
    if (!normalize_call(method_, def, call)) return std::nullopt;
    call.op = ops::get_or_add_operator(method_, def.name);
    return call;
  }

  /// Returns a call that reads all operands of `operation`, and writes `results` and each state among the operands.
  KernelCall make_opaque_call(const MilOperation& operation, std::string_view name, std::vector<ValueId> results) {
    KernelCall call{get_or_add_opaque_operator(method_, name), {}};
    for (const MilArgument& argument : operation.arguments) {
      for (const MilOperand& operand : argument.operands) {
        const bool is_block_local = argument.parameter == kBlocksParameter && !operand.variable_name.empty() &&
                                    !definitions_.contains(operand.variable_name);
        if (is_block_local) continue;
        call.args.push_back(get_or_add_value(resolve_operand(operand)));
        if (find_state(&operand) != kNoValue) results.push_back(call.args.back());
      }
    }
    std::erase_if(results, [&](ValueId result) { return !method_.get_tensor(result); });
    call.result = method_.values.add(TensorList{std::move(results)});
    return call;
  }

  void add_call(const MilOperation& operation) {
    std::vector<ValueId> results;
    results.reserve(operation.results.size());
    for (const MilVariable& result : operation.results) results.push_back(add_variable(result));
    const std::string name = "mil::" + std::string(operation.type);
    const ops::OperatorDef* def = ops::find_operator(name);
    std::optional<KernelCall> call = def ? bind_call(operation, *def, results) : std::nullopt;
    method_.instructions.push_back({call ? *std::move(call) : make_opaque_call(operation, name, results)});
    for (std::size_t index = 0; index < results.size(); ++index)
      define_variable(operation.results[index].name, {}, results[index]);
  }

  const MilFunction& function_;
  const Container& container_;
  const Blob& weight_file_;
  format::ReadLimit& read_limit_;
  Method method_;
  std::size_t operation_index_ = 0;
  std::unordered_map<std::string_view, Definition> definitions_;
  // The values of these two maps are indices into `function_.operations`.
  std::map<ValueId, std::vector<std::size_t>> state_write_indices_;  ///< Has an entry for each state.
  std::unordered_map<std::string_view, std::size_t> last_use_indices_;
};

}  // namespace

Method import_function(const MilFunction& function, const Container& container, const Blob& weight_file,
                       format::ReadLimit& read_limit) {
  return GraphImporter(function, container, weight_file, read_limit).import_graph();
}

}  // namespace ptescope::backends::coreml
