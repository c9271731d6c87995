#include "core/backends/tosa/graph_builder.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/backends/flatbuffer_payload.h"
#include "core/ops/operator_def.h"
#include "core/program/tensor_encoding.h"

namespace ptescope::backends::tosa {
namespace {

/// The maximum element count of a constant that is converted to literals: two paddings for each of 16 axes.
constexpr std::uint64_t kMaxListLength = 32;

/// The parameters that take an IntList. A constant integer tensor that is passed to one is converted.
constexpr auto kListParameters =
    std::to_array<std::string_view>({"border", "dilation", "dims", "kernel_size", "offset", "offsets", "padding",
                                     "repeats", "scale", "size", "sizes", "stride"});
/// A constant argument of these parameters becomes a literal if it has one element.
constexpr auto kScalarParameters =
    std::to_array<std::string_view>({"input_zp", "mat2_zp", "multiplier", "output_zp", "shift", "value", "weight_zp"});

/// Returns the names of the values 1, 2, ... of the enumeration `parameter`. Empty for any other parameter.
std::vector<std::string_view> get_enumerator_names(std::string_view parameter) {
  if (parameter == "nan_mode") return {"propagate", "ignore"};
  if (parameter == "rounding_mode") return {"single_round", "inexact_round", "double_round"};
  if (parameter == "mode") return {"nearest", "bilinear"};
  return {};
}

}  // namespace

Value read_scalar_literal(DType dtype, const std::byte* element) {
  if (dtype == DType::Int64) {  // A double cannot represent every such value.
    std::int64_t integer = 0;
    std::memcpy(&integer, element, sizeof(integer));
    return integer;
  }
  const double number = read_element(dtype, element);
  if (dtype == DType::Bool) return number != 0;
  return is_floating_point(dtype) ? Value(number) : Value(static_cast<std::int64_t>(number));
}

GraphBuilder::GraphBuilder(std::string graph_name) {
  method.name = std::move(graph_name);
  method.graph_traits = {.is_backend_graph = true, .uses_memory_order = true, .has_device_tensors = true};
}

ValueId GraphBuilder::add_tensor(const TensorType& type, std::string name) {
  Shape sizes = type.sizes;
  std::ranges::replace_if(sizes, [](std::int64_t size) { return size < 0; }, 0);
  Tensor tensor = format::make_validated_tensor(type.dtype, std::move(sizes));
  if (tensor.sizes != type.sizes) tensor.dynamism = ShapeDynamism::Unbounded;
  tensor.name = std::move(name);
  const ValueId id = method.values.add(std::move(tensor));
  if (!type.unsupported_format.empty()) unsupported_formats_[id] = type.unsupported_format;
  return id;
}

ValueId GraphBuilder::add_constant(const TensorType& type, const Blob& data, std::string name,
                                   std::shared_ptr<const TensorEncoding> encoding) {
  const ValueId id = add_tensor(type, std::move(name));
  auto& tensor = std::get<Tensor>(method.values[id]);
  if (tensor.dynamism != ShapeDynamism::Static)
    throw_error("the constant {} has a dynamic shape", describe_operand(id));
  tensor.encoding = std::move(encoding);
  if (!type.unsupported_format.empty())
    tensor.encoding = std::make_shared<const TensorEncoding>(std::string(type.unsupported_format), data.size());
  if (data.size() < tensor.get_size_bytes()) {
    throw_error("the constant {} has {} bytes of data, expected {}", describe_operand(id), data.size(),
                tensor.get_size_bytes());
  }
  tensor.source = DataSource::Embedded;
  tensor.data = data.slice(0, tensor.get_size_bytes());
  defined_tensors_.insert(id);
  return id;
}

void GraphBuilder::mark_as_variable(ValueId id) {
  if (method.get_tensor(id)->encoding) throw_error("the variable {} has packed elements", describe_operand(id));
  variables_.insert(id);
  defined_tensors_.insert(id);
}

void GraphBuilder::add_input(ValueId id) {
  record_writes({&id, 1});
  method.inputs.push_back(id);
}

void GraphBuilder::add_output(ValueId id) {
  if (!method.get_tensor(id)) throw_error("the output {} is not a tensor", describe_operand(id));
  record_reads({&id, 1});
  method.outputs.push_back(id);
}

void GraphBuilder::add_node(const Node& node) {
  const std::string full_name = "tosa::" + node.name;
  for (const std::vector<ValueId>* operands : {&node.inputs, &node.outputs}) {
    for (const ValueId id : *operands) {
      if (const auto format = unsupported_formats_.find(id); format != unsupported_formats_.end())
        return add_opaque_call(fmt::format("{}.{}", full_name, format->second), node.inputs, node.outputs);
    }
  }
  const ops::OperatorDef* def = ops::find_operator(full_name);
  std::optional<KernelCall> call = def ? bind_arguments(node, *def) : std::nullopt;
  if (!call) return add_opaque_call(def ? full_name + ".unknown_form" : full_name, node.inputs, node.outputs);
  // The last argument is the output.
  record_reads(std::span(call->args).first(call->args.size() - 1));
  record_writes(node.outputs);
  call->op = ops::get_or_add_operator(method, full_name);
  method.instructions.push_back({*std::move(call)});
}

void GraphBuilder::add_opaque_call(std::string_view full_name, std::vector<ValueId> inputs,
                                   std::vector<ValueId> outputs) {
  record_reads(inputs);
  record_writes(outputs);
  const ValueId result = outputs.size() == 1 ? outputs[0] : method.values.add(TensorList{std::move(outputs)});
  method.instructions.push_back({KernelCall{get_or_add_opaque_operator(method, full_name), std::move(inputs), result}});
}

std::optional<KernelCall> GraphBuilder::bind_arguments(const Node& node, const OperatorSpec& spec) {
  if (node.outputs.size() != 1 || !method.get_tensor(node.outputs[0])) return std::nullopt;
  const auto is_tensor = [&](ValueId id) { return method.get_tensor(id) != nullptr; };
  KernelCall call;
  std::size_t input_index = 0;
  for (const Parameter& parameter : spec.parameters) {
    ValueId argument = kNoValue;
    if (parameter.access == AccessKind::Write) {
      argument = node.outputs[0];
    } else if (const auto attribute = node.attributes.find(parameter.name); attribute != node.attributes.end()) {
      argument = convert_argument(parameter.name, attribute->second);
    } else if (parameter.name == "tensors" && std::ranges::all_of(node.inputs, is_tensor)) {
      argument = method.values.add(TensorList{node.inputs});
      input_index = node.inputs.size();
    } else if (input_index < node.inputs.size() && !method.get_if<TensorList>(node.inputs[input_index])) {
      argument = convert_argument(parameter.name, node.inputs[input_index++]);
    }
    if (argument == kNoValue) return std::nullopt;
    call.args.push_back(argument);
  }
  if (input_index != node.inputs.size()) return std::nullopt;
  return call;
}

ValueId GraphBuilder::convert_argument(std::string_view parameter, ValueId id) {
  if (std::ranges::contains(kListParameters, parameter)) {
    if (method.get_if<IntList>(id)) return id;
    const std::optional<Shape> integers = find_constant_integers(id);
    return integers ? add_int_list(method, *integers) : kNoValue;
  }
  if (std::ranges::contains(kScalarParameters, parameter)) {
    const auto elements = find_constant_elements(id);
    if (!elements || elements->size() != 1) return id;
    return method.values.add(elements->front());
  }
  const std::vector<std::string_view> names = get_enumerator_names(parameter);
  if (names.empty()) return id;
  const auto* enumerator = method.get_if<std::int64_t>(id);
  if (!enumerator || *enumerator < 1 || *enumerator > std::ssize(names)) return kNoValue;
  return method.values.add(std::string(names[*enumerator - 1]));
}

std::optional<std::vector<Value>> GraphBuilder::find_constant_elements(ValueId id) const {
  const Tensor* tensor = method.get_tensor(id);
  if (!tensor || !tensor->has_data() || variables_.contains(id) || unsupported_formats_.contains(id) ||
      get_element_count(tensor->sizes) > kMaxListLength)
    return std::nullopt;
  const Tensor decoded = decode_tensor(*tensor);
  std::vector<Value> elements;
  for (std::uint64_t offset = 0; offset < decoded.data.size(); offset += get_element_bytes(decoded.dtype))
    elements.push_back(read_scalar_literal(decoded.dtype, decoded.data.data() + offset));
  return elements;
}

std::optional<Shape> GraphBuilder::find_constant_integers(ValueId id) const {
  const auto elements = find_constant_elements(id);
  if (!elements || !is_integer(method.get_tensor(id)->dtype)) return std::nullopt;
  Shape integers;
  for (const Value& element : *elements) integers.push_back(std::get<std::int64_t>(element));
  return integers;
}

void GraphBuilder::record_reads(std::span<const ValueId> ids) {
  for (const ValueId id : ids) {
    for (const ValueId item : method.get_list_items(id)) {
      if (!method.get_tensor(item)) continue;
      if (!defined_tensors_.contains(item)) throw_error("{} is read before it is written", describe_operand(item));
      used_tensors_.insert(item);
    }
  }
}

void GraphBuilder::record_writes(std::span<const ValueId> ids) {
  for (const ValueId id : ids) {
    if (method.get_if<Null>(id)) continue;
    if (!method.get_tensor(id) || (!defined_tensors_.insert(id).second && !variables_.contains(id)))
      throw_error("{} is defined twice", describe_operand(id));
    used_tensors_.insert(id);
  }
}

std::string GraphBuilder::describe_operand(ValueId id) const {
  const Tensor* tensor = method.get_tensor(id);
  return tensor && !tensor->name.empty() ? tensor->name : describe_value(method, id);
}

Method GraphBuilder::finish() && {
  for (const ValueId id : method.values.get_ids()) {
    if (method.get_tensor(id) && !used_tensors_.contains(id)) method.values[id] = Null{};
  }
  return std::move(method);
}

}  // namespace ptescope::backends::tosa
