#include "core/backends/vgf/spirv_graph.h"

#include <ranges>

#include "core/backends/tosa/opcodes.h"
#include "core/support/error.h"

namespace ptescope::backends::vgf {
namespace {

/// Returns the space-separated names of the attributes of the TOSA instruction `name`, which precede its inputs. The
/// attributes that affect the result are named as the parameters in tosa/operators.cpp.
std::string_view get_attribute_names(std::string_view name) {
  static const std::map<std::string_view, std::string_view> attribute_names{
      {"argmax", "dim nan_mode"},
      {"arithmetic_right_shift", "round"},
      {"avg_pool2d", "kernel_size stride padding acc_type"},
      {"clamp", "min max nan_mode"},
      {"concat", "dim"},
      {"conv2d", "padding stride dilation acc_type local_bound"},
      {"conv3d", "padding stride dilation acc_type local_bound"},
      {"depthwise_conv2d", "padding stride dilation acc_type local_bound"},
      {"max_pool2d", "kernel_size stride padding nan_mode"},
      {"maximum", "nan_mode"},
      {"minimum", "nan_mode"},
      {"reduce_all", "dim"},
      {"reduce_any", "dim"},
      {"reduce_max", "dim nan_mode"},
      {"reduce_min", "dim nan_mode"},
      {"reduce_product", "dim"},
      {"reduce_sum", "dim"},
      {"rescale", "scale32 rounding_mode per_channel input_unsigned output_unsigned"},
      {"resize", "mode"},
      {"reverse", "dim"},
      {"transpose", "dims"},
      {"transpose_conv2d", "padding stride acc_type local_bound"},
  };
  const auto entry = attribute_names.find(name);
  return entry == attribute_names.end() ? std::string_view() : entry->second;
}

class SpirvGraphImporter {
 public:
  SpirvGraphImporter(const SpirvModule& module, const SegmentInterface& segment, tosa::GraphBuilder& builder)
      : module_(module), segment_(segment), builder_(builder) {}

  void import_graph(std::string_view entry_point) {
    bool is_in_graph = false;
    for (const SpirvInstruction& instruction : module_.get_instructions()) {
      if (is_in_graph) {
        if (instruction.op == SpirvOp::GraphEnd) return;
        import_instruction(instruction);
      } else if (instruction.op == SpirvOp::Decorate) {
        read_decoration(instruction);
      } else if (instruction.op == SpirvOp::GraphEntryPoint && instruction.get_string(1) == entry_point) {
        graph_id_ = instruction.get_operand(0);
        // The operands are the graph's id, its name, and the ids of its interface variables. The name and its NUL are
        // padded to whole 4-byte words.
        interface_ids_ = instruction.operands.subspan(2 + entry_point.size() / 4);
      } else if (instruction.op == SpirvOp::Graph && instruction.get_operand(1) == graph_id_) {
        // The operands are the graph's type and id. Operand 1 of that type is the input count.
        input_count_ = module_.get_definition(instruction.get_operand(0)).get_operand(1);
        is_in_graph = true;
      }
    }
    throw_error("the SPIR-V module has no complete graph named {}", entry_point);
  }

 private:
  void read_decoration(const SpirvInstruction& instruction) {
    constexpr std::uint32_t kBindingDecoration = 33, kDescriptorSetDecoration = 34;
    const std::uint32_t target_id = instruction.get_operand(0), decoration = instruction.get_operand(1);
    if (decoration == kBindingDecoration) bindings_[target_id].binding = instruction.get_operand(2);
    if (decoration == kDescriptorSetDecoration) bindings_[target_id].set = instruction.get_operand(2);
  }

  /// Returns the descriptor of the variable `interface_ids_[index]`. Throws if it has none.
  DescriptorBinding get_interface_binding(std::uint64_t index) const {
    const auto entry = index < interface_ids_.size() ? bindings_.find(interface_ids_[index]) : bindings_.end();
    if (entry == bindings_.end()) throw_error("variable {} of the graph's interface has no descriptor binding", index);
    return entry->second;
  }

  /// Imports one instruction of the graph's body. Ignores an unknown one, such as debug information, and a later use of
  /// its result then throws.
  void import_instruction(const SpirvInstruction& instruction) {
    switch (instruction.op) {
      case SpirvOp::GraphInput: {  // Operands: result type, result id, id of the input index.
        const DescriptorBinding binding = get_interface_binding(module_.get_integer(instruction.get_operand(2)));
        values_[instruction.get_operand(1)] = segment_.read_resource(binding);
        return;
      }
      case SpirvOp::GraphSetOutput: {  // Operands: value id, id of the output index.
        const auto index = static_cast<std::uint64_t>(module_.get_integer(instruction.get_operand(1)));
        return segment_.write_resource(get_interface_binding(input_count_ + index),
                                       get_or_import_value(instruction.get_operand(0)));
      }
      case SpirvOp::CompositeExtract: {  // Operands: result type, result id, composite id, member index.
        const auto* results = builder_.method.get_if<TensorList>(get_or_import_value(instruction.get_operand(2)));
        if (results && instruction.get_operand(3) < results->items.size())
          values_[instruction.get_operand(1)] = results->items[instruction.get_operand(3)];
        return;
      }
      case SpirvOp::ExtInst:
        return import_extended_instruction(instruction);
      default:
        return;
    }
  }

  /// The operands are the result type, the result id, the instruction set, the opcode in that set, and the arguments.
  void import_extended_instruction(const SpirvInstruction& instruction) {
    const std::uint64_t opcode = instruction.get_operand(3);
    const std::string_view set_name = module_.get_definition(instruction.operands[2]).get_string(1);
    if (set_name.starts_with("NonSemantic.")) return;
    std::span<const std::uint32_t> arguments = instruction.operands.subspan(4);
    tosa::Node node{.outputs = add_results(instruction.operands[0])};
    if (set_name == "TOSA.001000.1") {
      node.name = tosa::get_opcode_name(opcode + 1);  // This instruction set numbers the operators from 0.
      for (const auto name : std::views::split(get_attribute_names(node.name), ' ')) {
        if (arguments.empty()) break;
        node.attributes[std::string_view(name)] = get_or_import_value(arguments[0]);
        arguments = arguments.subspan(1);
      }
      for (const std::uint32_t id : arguments) node.inputs.push_back(get_or_import_value(id));
      builder_.add_node(node);
    } else {
      // An argument of another instruction set may be a literal, so only the known tensors are taken as inputs.
      for (const std::uint32_t id : arguments) {
        const SpirvInstruction* definition = module_.find_definition(id);
        if (values_.contains(id) || (definition && definition->op == SpirvOp::GraphConstant))
          node.inputs.push_back(get_or_import_value(id));
      }
      std::string name = fmt::format("vgf::{}_{}", set_name, opcode);
      std::ranges::replace(name, '.', '_');  // A period would start the name of an overload.
      builder_.add_opaque_call(name, node.inputs, node.outputs);
    }
    values_[instruction.operands[1]] =
        node.outputs.size() == 1 ? node.outputs[0] : builder_.method.values.add(TensorList{node.outputs});
  }

  /// Adds a tensor of the type `type_id`, or one per member if that is a structure.
  std::vector<ValueId> add_results(std::uint32_t type_id) {
    constexpr std::size_t kMaxResultCount = 16;
    const SpirvInstruction& type = module_.get_definition(type_id);
    const auto member_types = type.op == SpirvOp::TypeStruct ? type.operands.subspan(1) : type.operands.first(1);
    if (member_types.size() > kMaxResultCount)
      throw_error("an operator has {} results, which exceeds the limit of {}", member_types.size(), kMaxResultCount);
    std::vector<ValueId> results;
    for (const std::uint32_t member_type : member_types)
      results.push_back(builder_.add_tensor(module_.get_tensor_type(member_type)));
    return results;
  }

  /// Returns the value of the SPIR-V id `id`. A constant is imported at its first use.
  ValueId get_or_import_value(std::uint32_t id) {
    if (const auto entry = values_.find(id); entry != values_.end()) return entry->second;
    const SpirvInstruction& constant = module_.get_definition(id);
    if (constant.op == SpirvOp::GraphConstant)
      return values_[id] = segment_.get_or_add_constant(constant.get_operand(2));
    if (module_.get_definition(constant.get_operand(0)).op != SpirvOp::TypeTensor)
      return values_[id] = builder_.method.values.add(module_.get_scalar(id));
    const tosa::TensorType type = module_.get_tensor_type(constant.get_operand(0));
    const Blob data = type.unsupported_format.empty() ? module_.read_elements(id, type) : Blob();
    return values_[id] = builder_.add_constant(type, data);
  }

  const SpirvModule& module_;
  const SegmentInterface& segment_;
  tosa::GraphBuilder& builder_;
  std::map<std::uint32_t, DescriptorBinding> bindings_;  ///< By the id of the variable.
  std::optional<std::uint32_t> graph_id_;                ///< Set once the entry point has been read.
  std::span<const std::uint32_t> interface_ids_;  ///< The variables of the graph's inputs, then those of its outputs.
  std::uint64_t input_count_ = 0;
  std::map<std::uint32_t, ValueId> values_;  ///< By SPIR-V result id.
};

}  // namespace

void import_spirv_graph(const SpirvModule& module, std::string_view entry_point, const SegmentInterface& segment,
                        tosa::GraphBuilder& builder) {
  SpirvGraphImporter(module, segment, builder).import_graph(entry_point);
}

}  // namespace ptescope::backends::vgf
