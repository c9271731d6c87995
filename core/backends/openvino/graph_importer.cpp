#include "core/backends/openvino/graph_importer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <ranges>
#include <unordered_map>
#include <utility>

#include <pugixml.hpp>

#include "core/backends/flatbuffer_payload.h"
#include "core/backends/openvino/element_types.h"
#include "core/ops/operator_def.h"
#include "core/program/tensor_encoding.h"

namespace ptescope::backends::openvino {
namespace {

/// Returns nullopt unless all of `text`, after any leading spaces, is one number in the range of `Number`.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

std::int64_t require_integer(std::string_view text, std::string_view description) {
  const std::optional<std::int64_t> value = parse_number<std::int64_t>(text);
  if (!value) throw_error("{} '{}' is not an integer", description, text.substr(0, 32));
  return *value;
}

std::int64_t get_integer_attribute(pugi::xml_node node, const char* name) {
  return require_integer(node.attribute(name).value(), name);
}

/// Returns Null for the port of an absent operand.
Value import_port(pugi::xml_node port, std::string_view name) {
  Shape sizes;
  for (const pugi::xml_node dim : port.children("dim")) sizes.push_back(require_integer(dim.child_value(), "size"));
  std::optional<Tensor> tensor = make_port_tensor(port.attribute("precision").value(), std::move(sizes));
  if (!tensor) return Null();
  tensor->name = name;
  return *std::move(tensor);
}

/// One `<layer>` element, which is OpenVINO's term for a graph node.
struct Layer {
  pugi::xml_node node;
  std::string_view type;
  std::vector<ValueId> inputs = {};  ///< In the order of the input ports.
};

class XmlGraphImporter {
 public:
  explicit XmlGraphImporter(Blob constants) : constants_(std::move(constants)) {
    graph_.graph_traits = {.is_backend_graph = true, .has_device_tensors = true};
  }

  Method import_model(pugi::xml_node net) && {
    graph_.outputs = import_layers(net, /*arguments=*/nullptr, /*depth=*/0);
    return std::move(graph_);
  }

 private:
  using PortId = std::pair<std::int64_t, std::int64_t>;  ///< A layer's id, and the id of one of its ports.

  /// Imports the layers of a model, or of the body of a fused layer whose inputs are `arguments`. Layers are stored in
  /// topological order, and parameters and results in the order of the signature. Returns the results.
  /// `arguments` is null for the model itself, and `depth` is the number of enclosing fused layers.
  std::vector<ValueId> import_layers(pugi::xml_node model, const std::vector<ValueId>* arguments, int depth) {
    std::map<PortId, PortId> producers;  // Maps each input port to the output port that it reads.
    for (const pugi::xml_node edge : model.child("edges").children("edge")) {
      producers[{get_integer_attribute(edge, "to-layer"), get_integer_attribute(edge, "to-port")}] = {
          get_integer_attribute(edge, "from-layer"), get_integer_attribute(edge, "from-port")};
    }
    std::map<PortId, ValueId> values;  // By output port.
    std::vector<ValueId> results;
    std::size_t parameter_count = 0;
    for (const pugi::xml_node node : model.child("layers").children("layer")) {
      const std::int64_t layer_id = get_integer_attribute(node, "id");
      Layer layer{node, node.attribute("type").value()};
      for (const pugi::xml_node port : node.child("input").children("port")) {
        const auto producer = producers.find({layer_id, get_integer_attribute(port, "id")});
        const auto value = producer == producers.end() ? values.end() : values.find(producer->second);
        if (value == values.end()) throw_error("an input of layer {} is not produced by an earlier layer", layer_id);
        layer.inputs.push_back(value->second);
      }
      std::vector<ValueId> outputs;
      if (layer.type == "Result") {
        results.append_range(layer.inputs);
      } else if (layer.type == "Parameter" && arguments) {
        if (parameter_count == arguments->size()) throw_error("a fused layer has fewer inputs than its body");
        outputs = {(*arguments)[parameter_count++]};
      } else {
        outputs = import_layer(layer, depth);
      }
      std::size_t output_index = 0;
      for (const pugi::xml_node port : node.child("output").children("port")) {
        if (output_index == outputs.size()) throw_error("layer {} has too many output ports", layer_id);
        values[{layer_id, get_integer_attribute(port, "id")}] = outputs[output_index++];
      }
    }
    return results;
  }

  /// Returns the outputs of `layer`.
  std::vector<ValueId> import_layer(const Layer& layer, int depth) {
    if (layer.type == "Const") return {add_constant(layer.node)};
    // The CPU plugin fuses sequences of operators into `Subgraph` layers, which are inlined.
    if (layer.type == "Subgraph") {
      constexpr int kMaxDepth = 4;
      if (depth == kMaxDepth) throw_error("fused layers are nested more than {} deep", kMaxDepth);
      return import_layers(layer.node.child("body"), &layer.inputs, depth + 1);
    }
    if (layer.type == "Assign" && layer.inputs.size() == 1) {
      add_call(layer,
               {get_or_add_known_operator(layer.type), {layer.inputs[0], get_or_add_variable(layer, layer.inputs[0])}});
      return layer.inputs;
    }
    std::vector<ValueId> outputs = add_outputs(layer.node);
    if (layer.type == "Parameter") {
      graph_.inputs.append_range(outputs);
    } else if (layer.type == "ReadValue" && outputs.size() == 1) {
      const ValueId variable = get_or_add_variable(layer, outputs[0]);
      if (!layer.inputs.empty()) set_initial_value(variable, layer.inputs[0]);
      add_call(layer, {get_or_add_known_operator(layer.type), {variable, outputs[0]}});
    } else if (std::optional<std::vector<ValueId>> args = bind_arguments(layer, outputs)) {
      add_call(layer, {get_or_add_known_operator(layer.type), *std::move(args)});
    } else {
      add_call(layer, {get_or_add_unknown_operator(layer.type), layer.inputs, graph_.values.add(TensorList{outputs})});
    }
    return outputs;
  }

  /// Adds a value for each output port of `layer`. A tensor has the last of its port's `names`, which is that of the
  /// PyTorch node. The first port without names has the name of the layer.
  std::vector<ValueId> add_outputs(pugi::xml_node layer) {
    std::vector<ValueId> outputs;
    std::string_view layer_name = layer.attribute("name").value();
    for (const pugi::xml_node port : layer.child("output").children("port")) {
      const std::string_view names = port.attribute("names").value();
      Value value =
          import_port(port, names.empty() ? std::exchange(layer_name, {}) : names.substr(names.rfind(',') + 1));
      if (auto* tensor = std::get_if<Tensor>(&value); tensor && tensor->encoding) {
        // Only a constant may have an encoding. Without one, `dtype` and `sizes` would give a wrong size in bytes, so
        // the tensor is marked as `Unbounded`, which means that its size is unknown.
        tensor->encoding = nullptr;
        tensor->dynamism = ShapeDynamism::Unbounded;
      }
      outputs.push_back(graph_.values.add(std::move(value)));
    }
    return outputs;
  }

  ValueId add_constant(pugi::xml_node layer) {
    Value value = import_port(layer.child("output").child("port"), layer.attribute("name").value());
    if (auto* tensor = std::get_if<Tensor>(&value)) {
      const pugi::xml_node data = layer.child("data");
      tensor->source = DataSource::Embedded;
      const Blob bytes = constants_.slice(get_integer_attribute(data, "offset"), get_integer_attribute(data, "size"));
      // An encoding with no decoder has no known size either, so the size of the layer's data is used.
      if (tensor->encoding && !tensor->encoding->decode)
        tensor->encoding = std::make_shared<const TensorEncoding>(TensorEncoding{tensor->encoding->name, bytes.size()});
      tensor->data = bytes.slice(0, tensor->get_size_bytes());
    }
    return graph_.values.add(std::move(value));
  }

  /// Returns the state buffer that `layer` names. At its first use, creates it with the type of `prototype`.
  ValueId get_or_add_variable(const Layer& layer, ValueId prototype) {
    const std::string_view name = layer.node.child("data").attribute("variable_id").value();
    const auto [variable, is_new] = variables_.try_emplace(name);
    if (is_new) {
      const Tensor& source = format::require_table(graph_.get_tensor(prototype), "the tensor of a variable");
      Tensor buffer = Tensor::make_contiguous(source.dtype, source.sizes);
      buffer.dynamism = source.dynamism;
      buffer.name = name;
      variable->second = graph_.values.add(std::move(buffer));
    }
    return variable->second;
  }

  /// Gives `variable` the data of `initializer`, if that is unencoded and has the same dtype and shape.
  void set_initial_value(ValueId variable, ValueId initializer) {
    auto& buffer = std::get<Tensor>(graph_.values[variable]);
    const Tensor* constant = graph_.get_tensor(initializer);
    if (!constant || constant->encoding || constant->dtype != buffer.dtype || constant->sizes != buffer.sizes) return;
    buffer.source = constant->source;
    buffer.data = constant->data;
  }

  /// Adds the text of `attribute` as the first type that it parses as: Bool, Int, IntList, Double or string.
  ValueId add_attribute(pugi::xml_attribute attribute) {
    const std::string_view text = attribute.value();
    if (text == "true" || text == "false") return graph_.values.add(text == "true");
    std::vector<std::int64_t> integers;
    for (const auto part : std::views::split(text, ',')) {
      const std::optional<std::int64_t> integer = parse_number<std::int64_t>({part.begin(), part.end()});
      if (!integer || integers.size() == kMaxListSize) {
        const std::optional<double> number = parse_number<double>(text);
        return number ? graph_.values.add(*number) : graph_.values.add(std::string(text));
      }
      integers.push_back(*integer);
    }
    return integers.size() == 1 ? graph_.values.add(integers[0]) : add_int_list(graph_, integers);
  }

  /// Returns an Int or IntList with the elements of `input` if `parameter` takes axes, offsets or sizes, and `input` is
  /// a constant integer scalar or a vector of at most `kMaxListSize` elements. Otherwise returns `input`.
  ValueId fold_to_literal(std::string_view parameter, ValueId input) {
    static constexpr auto kLiteralParameters = std::to_array<std::string_view>(
        {"axes", "begin", "dim", "dims", "end", "pads_begin", "pads_end", "shape", "sizes", "step"});
    const Tensor* tensor = graph_.get_tensor(input);
    if (!std::ranges::contains(kLiteralParameters, parameter) || !tensor || !tensor->has_data() ||
        (tensor->dtype != DType::Int32 && tensor->dtype != DType::Int64) || tensor->sizes.size() > 1 ||
        get_element_count(tensor->sizes) > kMaxListSize)
      return input;
    std::vector<std::int64_t> integers(get_element_count(tensor->sizes));
    for (std::size_t i = 0; i < integers.size(); ++i) {
      integers[i] = tensor->dtype == DType::Int32 ? tensor->data.read<std::int32_t>(4 * i)
                                                  : tensor->data.read<std::int64_t>(8 * i);
    }
    return tensor->sizes.empty() ? graph_.values.add(integers[0]) : add_int_list(graph_, integers);
  }

  /// The last axis of `coordinates` has an index for each leading axis of the tensor that ScatterNDUpdate updates.
  /// Returns a list that repeats `coordinates` once per such axis, since the analyses expect `indices` to have the form
  /// that it has in `aten::index_put`.
  ValueId add_index_list(ValueId coordinates) {
    const Tensor* tensor = graph_.get_tensor(coordinates);
    const std::size_t axis_count =
        tensor && !tensor->sizes.empty() ? std::clamp<std::size_t>(tensor->sizes.back(), 1, kMaxListSize) : 1;
    return graph_.values.add(TensorList{std::vector(axis_count, coordinates)});
  }

  /// Binds each parameter of the layer's definition to the attribute of that name, or else to the next input or output.
  /// `tensors` takes all remaining inputs, `outs` all remaining outputs, and a missing input is None. Returns nullopt
  /// if there is no definition, if an output is missing, or if an input or output is left over.
  std::optional<std::vector<ValueId>> bind_arguments(const Layer& layer, std::span<const ValueId> outputs) {
    const ops::OperatorDef* def = ops::find_operator(get_operator_name(layer.type));
    if (!def) return std::nullopt;
    const pugi::xml_node attributes = layer.node.child("data");
    std::span<const ValueId> inputs = layer.inputs;
    std::vector<ValueId> args;
    for (const Parameter& parameter : def->parameters) {
      const bool is_output = parameter.access == AccessKind::Write;
      std::span<const ValueId>& operands = is_output ? outputs : inputs;
      if (parameter.name == "tensors" || parameter.name == "outs") {
        args.push_back(graph_.values.add(TensorList{{operands.begin(), operands.end()}}));
        operands = {};
      } else if (const auto attribute = attributes.attribute(std::string(parameter.name).c_str());
                 attribute && !is_output) {
        args.push_back(add_attribute(attribute));
      } else if (!operands.empty()) {
        const bool is_coordinate_list = def->kind == OperatorKind::Update && parameter.name == "indices";
        args.push_back(is_coordinate_list ? add_index_list(operands.front())
                                          : fold_to_literal(parameter.name, operands.front()));
        operands = operands.subspan(1);
      } else if (is_output) {
        return std::nullopt;
      } else {
        args.push_back(graph_.values.add(Null()));
      }
    }
    return inputs.empty() && outputs.empty() ? std::optional(std::move(args)) : std::nullopt;
  }

  static std::string get_operator_name(std::string_view type) { return fmt::format("openvino::{}", type); }

  OperatorId get_or_add_known_operator(std::string_view type) {
    const auto [op, is_new] = operators_.try_emplace(type);
    if (is_new) op->second = graph_.operators.add(ops::make_operator(get_operator_name(type)));
    return op->second;
  }

  OperatorId get_or_add_unknown_operator(std::string_view type) {
    const auto [op, is_new] = opaque_operators_.try_emplace(type);
    if (is_new) op->second = get_or_add_opaque_operator(graph_, get_operator_name(type));
    return op->second;
  }

  void add_call(const Layer& layer, KernelCall call) {
    graph_.instructions.push_back(
        {std::move(call), std::make_shared<const DebugOrigin>(DebugOrigin{layer.node.attribute("name").value()})});
  }

  /// The maximum length of an IntList or an index list that the importer creates. Such a list has one item per axis.
  static constexpr std::size_t kMaxListSize = 16;

  Blob constants_;
  Method graph_{"openvino"};
  // The keys of these maps are views of the XML document: variable ids and layer types.
  std::unordered_map<std::string_view, ValueId> variables_;
  std::unordered_map<std::string_view, OperatorId> operators_;
  std::unordered_map<std::string_view, OperatorId> opaque_operators_;
};

}  // namespace

Method import_graph(std::string xml, const Blob& constants) {
  pugi::xml_document document;
  const pugi::xml_parse_result result =
      document.load_buffer_inplace(xml.data(), xml.size(), pugi::parse_default, pugi::encoding_utf8);
  if (!result) throw_error("the model is not valid XML at byte {}: {}", result.offset, result.description());
  const pugi::xml_node net = document.child("net");
  if (const std::string_view version = net.attribute("version").value(); version != "11")
    throw_error("the model has the unknown IR version '{}'", version);
  return XmlGraphImporter(constants).import_model(net);
}

}  // namespace ptescope::backends::openvino
