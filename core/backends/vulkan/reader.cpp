#include "core/backends/vulkan/reader.h"

#include <bit>
#include <map>
#include <set>

#include <schema/vulkan_generated.h>

#include "core/backends/flatbuffer_payload.h"
#include "core/backends/vulkan/operator_aliases.h"
#include "core/ops/operator_def.h"

namespace ptescope::backends::vulkan {
namespace {

/// Converts the graph of a VulkanBackend payload to a Method.
class VulkanImporter {
 public:
  explicit VulkanImporter(FlatbufferPayload& payload)
      : payload_(payload),
        read_limit_(payload.read_limit),
        graph_(read_limit_.verify_root<vkgraph::VkGraph>(payload.flatbuffer, "the Vulkan graph")) {}

  Method import_graph() && {
    method_.name = "Vulkan graph";
    method_.graph_traits = {.is_backend_graph = true, .has_device_tensors = true};
    method_.values.resize(format::get_vector_size(graph_.values()));
    for (ValueId id{}; const vkgraph::VkValue& value : format::iterate_tables(graph_.values())) {
      Value imported = read_value(id, value);
      method_.values[id] = std::move(imported);
      id = static_cast<ValueId>(to_index(id) + 1);
    }
    method_.inputs = read_limit_.read_vector<ValueId>(graph_.input_ids());
    method_.outputs = read_limit_.read_vector<ValueId>(graph_.output_ids());
    for (const vkgraph::OperatorCall& call : format::iterate_tables(graph_.chain())) add_call(call);
    assign_memory_object_offsets();
    return std::move(method_);
  }

 private:
  /// Converts `source`, and records `id` in `unknown_features_`, `persistent_tensors_` and `memory_objects_` as needed.
  Tensor read_tensor(ValueId id, const vkgraph::VkTensor& source) {
    // Indexed by the schema's datatype code.
    static constexpr std::array kDTypesByCode{DType::Bool,    DType::UInt8,   DType::Int8,    DType::Int32,
                                              DType::Float16, DType::Float32, DType::Float64, DType::Int64};
    const bool is_known_type = static_cast<std::size_t>(source.datatype()) < kDTypesByCode.size();
    Tensor tensor = format::make_validated_tensor(is_known_type ? kDTypesByCode[source.datatype()] : DType::UInt8,
                                                  read_limit_.read_vector<std::int64_t>(source.dims()));
    if (!is_known_type) {
      unknown_features_[id] = fmt::format("datatype_{}", source.datatype());
      // The element size of such a constant is unknown, so it is listed as its stored bytes.
      if (source.constant_id() >= 0) {
        const std::uint64_t byte_count =
            format::get_table_at(graph_.constants(), source.constant_id(), "constant").length();
        tensor = format::make_validated_tensor(DType::UInt8, {static_cast<std::int64_t>(byte_count)});
      }
    }
    if (source.persistent()) persistent_tensors_.insert(id);
    const auto apply_default = [](std::uint8_t tensor_setting, std::uint8_t graph_default) {
      return tensor_setting == GpuLayout::kUnset ? graph_default : tensor_setting;
    };
    tensor.backend_layout =
        std::bit_cast<std::uint16_t>(GpuLayout{apply_default(source.storage_type(), graph_.storage_type_override()),
                                               apply_default(source.memory_layout(), graph_.memory_layout_override())});
    if (source.constant_id() >= 0) {
      payload_.attach_constant(tensor, format::get_table_at(graph_.constants(), source.constant_id(), "constant"));
    } else if (source.mem_obj_id() >= 0) {
      memory_objects_[source.mem_obj_id()].push_back(id);
    }
    return tensor;
  }

  /// Returns an IntList if every item is an integer, and otherwise a TensorList in which None becomes kNoValue.
  Value read_list(const vkgraph::ValueList& source) {
    const auto get_value_type = [&](ValueId item) {
      return format::get_table_at(graph_.values(), to_index(item), "value").value_type();
    };
    TensorList list{read_limit_.read_vector<ValueId>(source.items())};
    const auto is_integer = [&](ValueId item) {
      return get_value_type(item) == vkgraph::GraphTypes::Int || get_value_type(item) == vkgraph::GraphTypes::SymInt;
    };
    if (std::ranges::all_of(list.items, is_integer)) return IntList{std::move(list.items)};
    for (ValueId& item : list.items) {
      if (get_value_type(item) != vkgraph::GraphTypes::Null) continue;
      item = kNoValue;
      list.has_optional_items = true;
    }
    return list;
  }

  Value read_value(ValueId id, const vkgraph::VkValue& value) {
    if (const auto* tensor = value.value_as_VkTensor()) return read_tensor(id, *tensor);
    if (const auto* integer = value.value_as_Int()) return integer->int_val();
    if (const auto* sym_int = value.value_as_SymInt()) return std::int64_t{sym_int->value()};
    if (const auto* double_value = value.value_as_Double()) return double_value->double_val();
    if (const auto* bool_value = value.value_as_Bool()) return bool_value->bool_val();
    if (const auto* string_value = value.value_as_String()) return read_limit_.read_string(string_value->string_val());
    if (const auto* double_list = value.value_as_DoubleList())
      return read_limit_.read_vector<double>(double_list->items());
    if (const auto* bool_list = value.value_as_BoolList()) return read_limit_.read_vector<bool>(bool_list->items());
    if (const auto* list = value.value_as_ValueList()) return read_list(*list);
    if (const auto* int_list = value.value_as_IntList()) {
      return method_.values[add_int_list(method_, read_limit_.read_vector<std::int64_t>(int_list->items()))];
    }
    if (value.value_type() > vkgraph::GraphTypes::MAX)
      unknown_features_[id] = fmt::format("value_type_{}", to_index(value.value_type()));
    return Null{};
  }

  /// Replaces the result of a prepack call with its constant operand, because prepacking runs once at load time.
  /// Returns false, and changes nothing, unless `args` are a constant and a result tensor.
  bool try_fold_prepack(const std::vector<ValueId>& args) {
    const Tensor* constant = args.size() == 2 ? method_.get_tensor(args[0]) : nullptr;
    const Tensor* packed = args.size() == 2 ? method_.get_tensor(args[1]) : nullptr;
    if (!constant || !packed || !constant->has_data()) return false;
    Tensor packed_constant = *constant;
    packed_constant.backend_layout = packed->backend_layout;
    method_.values[args[1]] = std::move(packed_constant);
    if (unknown_features_.contains(args[0])) unknown_features_[args[1]] = unknown_features_[args[0]];
    return true;
  }

  void add_call(const vkgraph::OperatorCall& source) {
    const std::string name = read_limit_.read_string(source.name());
    std::vector<ValueId> args = read_limit_.read_vector<ValueId>(source.args());
    if (args.empty()) throw_error("a call to {} has no result", name);
    // `get_table_at` throws if an argument index is out of range.
    for (const ValueId arg : args) format::get_table_at(graph_.values(), to_index(arg), "value");
    if (name == "et_vk.prepack.default" && try_fold_prepack(args)) return;

    const std::string unknown_feature = find_unknown_feature(args);
    // The last serialized argument is the result, or a list of results.
    const ValueId result = args.back();
    args.pop_back();
    const auto [spec, argument_indices] = find_vulkan_operator(name);
    KernelCall call{{}, args};
    if (!argument_indices.empty() && argument_indices.back() < args.size()) {
      call.args.clear();
      for (const std::size_t index : argument_indices) call.args.push_back(args[index]);
    }
    if (spec && spec->kind == OperatorKind::Scalar) {
      call.result = result;
    } else if (spec && call.args.size() + 1 == spec->parameters.size() && !has_multiple_outputs(*spec)) {
      call.args.push_back(result);
    } else {
      call.args.append_range(get_list_items(result));
    }

    if (!spec || call.args.size() != spec->parameters.size() || !unknown_feature.empty()) {
      const std::string suffix = unknown_feature.empty() ? "" : '.' + unknown_feature;
      return add_opaque_call(qualify_vulkan_name(name) + suffix, std::move(args), result);
    }
    call.op = ops::get_or_add_operator(method_, spec->name);
    method_.instructions.push_back({std::move(call)});
  }

  static bool has_multiple_outputs(const OperatorSpec& spec) {
    return std::ranges::count(spec.parameters, AccessKind::Write, &Parameter::access) > 1;
  }

  /// Like `Method::get_list_items`, but counts the items against the read limit.
  std::vector<ValueId> get_list_items(ValueId id) {
    std::vector<ValueId> items = method_.get_list_items(id);
    if (items.size() > 1) read_limit_.consume_bytes(items.size() * sizeof(ValueId));
    return items;
  }

  /// Returns the entry of `unknown_features_` for the first of `args` or their list items that has one, or else "".
  std::string find_unknown_feature(const std::vector<ValueId>& args) {
    if (unknown_features_.empty()) return {};
    for (const ValueId argument : args) {
      for (const ValueId item : get_list_items(argument)) {
        if (const auto it = unknown_features_.find(item); it != unknown_features_.end()) return it->second;
      }
    }
    return {};
  }

  /// Adds a call that is assumed to read all of `args`, and to write `result` and every persistent tensor in `args`.
  void add_opaque_call(const std::string& name, std::vector<ValueId> args, ValueId result) {
    TensorList results{get_list_items(result)};
    const std::size_t result_count = results.items.size();
    for (const ValueId argument : args) {
      std::ranges::copy_if(get_list_items(argument), std::back_inserter(results.items),
                           [&](ValueId item) { return persistent_tensors_.contains(item); });
    }
    if (results.items.size() > result_count) result = method_.values.add(std::move(results));
    method_.instructions.push_back({KernelCall{get_or_add_opaque_operator(method_, name), std::move(args), result}});
  }

  /// Places the memory objects consecutively in arena 1, aligned to 16 bytes. Tensors of one object share an offset.
  void assign_memory_object_offsets() {
    std::uint64_t arena_bytes = 0;
    for (const auto& [object_id, ids] : memory_objects_) {
      std::uint64_t object_bytes = 0;
      for (const ValueId id : ids) {
        auto& tensor = std::get<Tensor>(method_.values[id]);
        if (tensor.has_data()) continue;
        tensor.placement = Placement{1, arena_bytes};
        object_bytes = std::max(object_bytes, tensor.get_size_bytes());
      }
      arena_bytes += align_up(object_bytes, 16);
      if (arena_bytes > format::kMaxArenaBytes)
        throw_error("the memory objects need {} bytes, which exceeds the limit of {}", arena_bytes,
                    format::kMaxArenaBytes);
    }
    if (!memory_objects_.empty()) method_.arenas.push_back({arena_bytes});
  }

  FlatbufferPayload& payload_;
  format::ReadLimit& read_limit_;
  const vkgraph::VkGraph& graph_;
  Method method_;
  /// For each value whose type or datatype this reader does not know, a name for that type, such as "datatype_9".
  std::map<ValueId, std::string> unknown_features_;
  std::set<ValueId> persistent_tensors_;                ///< The tensors that hold mutable state across executions.
  std::map<int, std::vector<ValueId>> memory_objects_;  ///< The tensors of each `mem_obj_id`.
};

}  // namespace

format::PayloadContents read_payload(const format::PayloadSource& source) {
  // "VH00" is the magic of the header that precedes the flatbuffer.
  FlatbufferPayload payload(source, "VH00");
  if (!format::has_magic(payload.flatbuffer, 4, "VK00"))
    throw_error("the payload is not a Vulkan graph of a known version (expected identifier VK00)");
  return {.graph = VulkanImporter(payload).import_graph(), .named_data_keys = std::move(payload.named_data_keys)};
}

}  // namespace ptescope::backends::vulkan
