#include "core/backends/native/reader.h"

#include <map>
#include <set>
#include <unordered_map>

#include <schema/native_generated.h>

#include "core/backends/flatbuffer_payload.h"
#include "core/backends/native/operator_matching.h"
#include "core/backends/native/weight_encodings.h"

namespace ptescope::backends::native {
namespace {

namespace schema = native_backend;
using format::iterate_tables;

/// In a .ptn, a key with this prefix is a buffer that some method mutates.
constexpr std::string_view kStateKeyPrefix = "state/";

/// CpuBackend appends up to this many bytes of padding to each constant.
constexpr std::uint64_t kMaxConstantPaddingBytes = 64;

/// In the native schema, the codes 0 to 15 are PyTorch's, and 16 to 18 are uint16, uint32 and uint64. Returns nullopt
/// for any other `code`.
std::optional<DType> find_dtype(int code) {
  if (code >= 16 && code <= 18) return static_cast<DType>(std::to_underlying(DType::UInt16) + code - 16);
  return code >= 0 && code <= 15 ? std::optional(static_cast<DType>(code)) : std::nullopt;
}

std::string_view remove_prefix(std::string_view text, std::string_view prefix) {
  return text.substr(text.starts_with(prefix) ? prefix.size() : 0);
}

/// Converts one method of a native program to a Method.
class NativeImporter {
 public:
  /// Missing data is reported under `method_name`: the .pte method that owns the delegate, or the .ptn method itself.
  NativeImporter(const format::PayloadSource& source, const schema::Method& source_method, std::string method_name)
      : store_(source.store),
        read_limit_(source.read_limit),
        source_method_(source_method),
        source_graph_(*source_method.graph()),
        reported_method_name_(std::move(method_name)) {}

  format::PayloadContents import_method() && {
    method_.name = read_limit_.read_string(source_method_.name());
    key_prefix_ = method_.name + '/';
    method_.graph_traits = {.is_backend_graph = true, .has_device_tensors = true};
    for (const schema::TensorValue& value : iterate_tables(source_graph_.tensor_values()))
      metadata_by_name_[read_name(value.name())] = value.meta();
    // Quantized constants are added last, because they refer to the constants that hold their scales and zero points.
    for (const bool is_quantized : {false, true}) {
      for (const schema::NamedTensorRef& constant : iterate_tables(source_method_.constants())) {
        if ((constant.meta()->quant() != nullptr) == is_quantized) add_constant(constant);
      }
    }
    for (const schema::MutableBufferSpec& buffer : iterate_tables(source_method_.mutable_buffers()))
      mark_state(define_tensor(read_name(buffer.name())), read_name(buffer.fqn()));
    for (const flatbuffers::String& name : iterate_tables(source_graph_.inputs()))
      method_.inputs.push_back(define_tensor(read_name(&name)));
    first_computed_id_ = static_cast<ValueId>(method_.values.size());
    for (const schema::Node& node : iterate_tables(source_graph_.nodes())) {
      if (node.op_kind() == schema::OpKind::OUTPUT) {
        add_outputs(node);
      } else if (node.op_kind() != schema::OpKind::PLACEHOLDER) {
        add_call(node);
      }
    }
    std::vector<std::string> keys;
    for (const auto& [key, data] : data_by_key_) keys.emplace_back(key);
    return {.graph = std::move(method_), .named_data_keys = std::move(keys)};
  }

 private:
  /// The results of operator matching that are cached for all nodes with the same `target`, the name of an FX operator.
  struct TargetInfo {
    std::string qualified_name;
    std::vector<const ops::OperatorDef*> candidates;                  ///< From `list_candidate_definitions`.
    std::map<const ops::OperatorDef*, OperatorId> operator_ids = {};  ///< For each candidate that a node has matched.
  };

  /// Returns a view of the flatbuffer, or an empty string if `name` is null.
  std::string_view read_name(const flatbuffers::String* name) {
    read_limit_.consume_bytes(sizeof(flatbuffers::uoffset_t) + (name ? name->size() : 0));
    return name ? name->string_view() : std::string_view();
  }

  ValueId get_value(std::string_view name) const {
    const auto entry = values_by_name_.find(name);
    if (entry == values_by_name_.end()) throw_error("the value '{}' is used before it is defined", name);
    return entry->second;
  }

  /// Records that `name` refers to `id`, and returns `id`. Throws if `name` is already bound.
  ValueId bind_name(std::string_view name, ValueId id) {
    if (!values_by_name_.emplace(name, id).second) throw_error("the value '{}' is defined twice", name);
    return id;
  }

  Tensor& get_tensor(ValueId id) { return std::get<Tensor>(method_.values[id]); }

  ValueId define_tensor(std::string_view name, const schema::TensorMeta& metadata) {
    Shape sizes;
    ShapeDynamism dynamism = ShapeDynamism::Static;
    for (const schema::Dim& dim : iterate_tables(metadata.sizes())) {
      sizes.push_back(std::max<std::int64_t>(dim.max(), 0));
      if (dim.min() != dim.max())
        dynamism = std::max(dynamism, dim.max() < 0 ? ShapeDynamism::Unbounded : ShapeDynamism::Bounded);
    }
    const std::optional<DType> dtype = find_dtype(metadata.dtype());
    Tensor tensor = format::make_validated_tensor(dtype.value_or(DType::UInt8), std::move(sizes),
                                                  read_limit_.read_vector<std::uint8_t>(metadata.dim_order()));
    tensor.dynamism = dynamism;
    tensor.name = name;
    const ValueId id = bind_name(name, method_.values.add(std::move(tensor)));
    if (!dtype || metadata.quant()) unsupported_values_.insert(id);
    return id;
  }

  ValueId define_tensor(std::string_view name) {
    const auto entry = metadata_by_name_.find(name);
    if (entry == metadata_by_name_.end()) throw_error("the tensor '{}' has no dtype and shape", name);
    return define_tensor(name, *entry->second);
  }

  /// Returns nullopt if the scheme or one of its dtypes is unknown.
  std::optional<TensorEncoding> read_encoding(const schema::QuantSpec& spec, const Shape& sizes) {
    if (const auto* packed = spec.scheme_as_PackedQuant()) return make_gguf_encoding(read_name(packed->codec()), sizes);
    const schema::AffineGroup* affine = spec.scheme_as_AffineGroup();
    if (!affine || !find_dtype(affine->scale_dtype()) || !find_dtype(affine->zero_point_dtype())) return std::nullopt;
    AffineParameters parameters{affine->quant_min(), affine->quant_max(), affine->group_size(),
                                *find_dtype(affine->scale_dtype()), *find_dtype(affine->zero_point_dtype())};
    const auto get_bytes = [&](std::string_view key) {
      if (!data_by_key_.contains(key))
        throw_error("the quantization parameter '{}' is not a constant of the method", key);
      return data_by_key_.at(key);
    };
    parameters.scales = get_bytes(read_name(affine->scale_data_key()));
    if (const std::string_view key = read_name(affine->zero_point_data_key()); !key.empty())
      parameters.zero_points = get_bytes(key);
    return make_affine_encoding(std::move(parameters), sizes);
  }

  void add_constant(const schema::NamedTensorRef& constant) {
    const ValueId id = define_tensor(read_name(constant.name()), *constant.meta());
    const std::string_view key = read_name(constant.data_key());
    Tensor& tensor = get_tensor(id);
    tensor.name = remove_prefix(key, key_prefix_);
    if (constant.mutated() || key.starts_with(kStateKeyPrefix)) {
      mark_state(id, key);
      // A buffer that only other methods write holds what they wrote. Its initial data is not attached here, because
      // this method would then treat it as a constant.
      if (!constant.mutated()) return;
    }
    std::optional<TensorEncoding> encoding;
    if (constant.meta()->quant()) encoding = read_encoding(*constant.meta()->quant(), tensor.sizes);
    if (encoding) {
      tensor.dtype = DType::Float32;
      tensor.encoding = std::make_shared<const TensorEncoding>(*std::move(encoding));
      unsupported_values_.erase(id);
    }
    const bool is_size_known = !unsupported_values_.contains(id);
    const NamedData* entry =
        store_.resolve_sized_data(reported_method_name_, std::string(key), is_size_known ? tensor.get_size_bytes() : 0,
                                  is_size_known ? kMaxConstantPaddingBytes : UINT64_MAX);
    if (!is_size_known) {
      tensor.encoding = std::make_shared<const TensorEncoding>(
          TensorEncoding{"unknown encoding", entry ? entry->data.size() : tensor.get_size_bytes()});
    }
    tensor.source = entry && !entry->is_external ? DataSource::Embedded : DataSource::External;
    if (entry) tensor.data = entry->data.slice(0, tensor.get_size_bytes());
    data_by_key_[key] = tensor.data;
  }

  /// Records that the tensor `id` is the mutable buffer `key`, and names the tensor after that buffer.
  void mark_state(ValueId id, std::string_view key) {
    get_tensor(id).name = remove_prefix(key, kStateKeyPrefix);
    state_by_key_[key] = id;
  }

  /// Returns the computed scalar that `reference` names or, if it is empty, a new value for `literal`.
  ValueId read_scalar(const flatbuffers::String* reference, Value literal) {
    const std::string_view name = read_name(reference);
    return name.empty() ? method_.values.add(std::move(literal)) : get_value(name);
  }

  ValueId read_int_list(const schema::IntListArg& source) {
    IntList list;
    for (const std::int64_t literal : read_limit_.read_vector<std::int64_t>(source.values())) {
      const bool has_reference = list.items.size() < format::get_vector_size(source.refs());
      list.items.push_back(read_scalar(has_reference ? source.refs()->Get(list.items.size()) : nullptr, literal));
    }
    return method_.values.add(std::move(list));
  }

  ValueId read_optional_tensor_list(const schema::OptionalTensorListArg& source) {
    TensorList list{{}, /*has_optional_items=*/true};
    for (const bool is_present : read_limit_.read_vector<bool>(source.has_value())) {
      const flatbuffers::String& name = format::get_table_at(source.names(), list.items.size(), "list item");
      list.items.push_back(is_present ? get_value(read_name(&name)) : kNoValue);
    }
    return method_.values.add(std::move(list));
  }

  ValueId read_argument(const schema::Argument& argument) {
    if (const auto* tensor = argument.value_as_TensorArg()) return get_value(read_name(tensor->name()));
    if (const auto* integer = argument.value_as_IntArg()) return read_scalar(integer->ref(), integer->value());
    if (const auto* number = argument.value_as_FloatArg()) return read_scalar(number->ref(), number->value());
    if (const auto* flag = argument.value_as_BoolArg()) return read_scalar(flag->ref(), flag->value());
    if (const auto* list = argument.value_as_IntListArg()) return read_int_list(*list);
    if (const auto* list = argument.value_as_OptionalTensorListArg()) return read_optional_tensor_list(*list);
    Value value;
    if (const auto* text = argument.value_as_StringArg()) value = read_limit_.read_string(text->value());
    if (const auto* graph = argument.value_as_GraphArg()) value = read_limit_.read_string(graph->name());
    if (const auto* dtype = argument.value_as_ScalarTypeArg())
      value = std::int64_t{std::to_underlying(find_dtype(dtype->value()).value_or(DType{dtype->value()}))};
    if (const auto* list = argument.value_as_FloatListArg()) value = read_limit_.read_vector<double>(list->values());
    if (const auto* list = argument.value_as_BoolListArg()) value = read_limit_.read_vector<bool>(list->values());
    if (const auto* list = argument.value_as_TensorListArg()) {
      TensorList tensors;
      for (const flatbuffers::String& name : iterate_tables(list->names()))
        tensors.items.push_back(get_value(read_name(&name)));
      value = std::move(tensors);
    }
    const ValueId id = method_.values.add(std::move(value));
    // A subgraph is unsupported, and so is any argument type that a newer schema adds after `GraphArg`.
    if (argument.value_type() >= schema::ArgumentValue::GraphArg) unsupported_values_.insert(id);
    return id;
  }

  ValueId define_result(const schema::Output& output) {
    const std::string_view name = read_name(output.name());
    switch (output.kind()) {
      case schema::OutputValueKind::INT:
        return bind_name(name, method_.values.add(std::int64_t{0}));
      case schema::OutputValueKind::BOOL:
        return bind_name(name, method_.values.add(false));
      case schema::OutputValueKind::FLOAT:
        return bind_name(name, method_.values.add(0.0));
      case schema::OutputValueKind::TENSOR_LIST: {
        // Later nodes refer to the items by name, and never to the list.
        TensorList list;
        for (const flatbuffers::String& item : iterate_tables(output.names()))
          list.items.push_back(define_tensor(read_name(&item)));
        return method_.values.add(std::move(list));
      }
      default:
        // The result of a function that returns None is a tensor without metadata.
        return metadata_by_name_.contains(name) ? define_tensor(name) : bind_name(name, method_.values.add(Null{}));
    }
  }

  bool has_unsupported_value(const std::vector<ValueId>& ids) const {
    return !unsupported_values_.empty() && std::ranges::any_of(ids, [&](ValueId id) {
      return std::ranges::any_of(method_.get_list_items(id),
                                 [&](ValueId item) { return unsupported_values_.contains(item); });
    });
  }

  /// Whether `id` is a tensor whose dim order is the identity.
  bool has_contiguous_order(ValueId id) const {
    return method_.get_tensor(id) && std::ranges::is_sorted(method_.get_tensor(id)->dim_order);
  }

  /// The arguments and results of one node.
  struct NodeOperands {
    std::vector<std::string_view> argument_names;
    std::vector<ValueId> arguments;
    std::vector<ValueId> mutated_arguments;
    std::vector<ValueId> results;
  };

  NodeOperands read_operands(const schema::Node& node) {
    NodeOperands operands;
    for (const schema::NamedArgument& input : iterate_tables(node.inputs())) {
      operands.argument_names.push_back(read_name(input.name()));
      operands.arguments.push_back(read_argument(*input.arg()));
      if (input.mutated()) operands.mutated_arguments.push_back(operands.arguments.back());
    }
    for (const schema::Output& output : iterate_tables(node.outputs())) {
      // The result of an in-place operator is the argument that it mutates.
      const std::string_view base = read_name(output.alias_of());
      const bool is_in_place = !base.empty() && operands.mutated_arguments == std::vector{get_value(base)};
      operands.results.push_back(is_in_place ? bind_name(read_name(output.name()), get_value(base))
                                             : define_result(output));
    }
    return operands;
  }

  /// Returns nullopt if `operands` are not a call of `def`. Leaves `KernelCall::op` unset.
  std::optional<KernelCall> bind_call(const ops::OperatorDef& def, const NodeOperands& operands) {
    const auto argument_indices = match_arguments(def, operands.argument_names);
    const bool is_in_place = !operands.mutated_arguments.empty();
    if (!argument_indices || (is_in_place && operands.mutated_arguments != operands.results)) return std::nullopt;
    // The strides of `as_strided` index `self` in memory order, but its lowering indexes `self` in logical order.
    if (def.find_parameter_index("storage_offset") && !has_contiguous_order(operands.arguments[0])) return std::nullopt;
    KernelCall call;
    auto next_result = operands.results.begin();
    for (const std::optional<std::size_t> argument_index : *argument_indices) {
      if (argument_index) {
        call.args.push_back(operands.arguments[*argument_index]);
      } else if (def.parameters[call.args.size()].access != AccessKind::Write) {
        call.args.push_back(method_.values.add(Null{}));
      } else if (next_result != operands.results.end()) {
        call.args.push_back(*next_result++);
      } else {
        return std::nullopt;
      }
    }
    if (is_primitive(def.kind) && next_result != operands.results.end()) call.result = *next_result++;
    if (is_primitive(def.kind) && call.result == kNoValue) return std::nullopt;
    const bool binds_all_results =
        def.has(ops::Trait::UpdatesSelf) ? is_in_place : next_result == operands.results.end();
    return binds_all_results ? std::optional(std::move(call)) : std::nullopt;
  }

  /// Whether `operands` are those of a `view` that can share the bytes of an intermediate tensor. Any other view is
  /// executed as a copy, which gives the values of the functional graph that the exporter started from.
  bool is_aliasing_reshape(const TargetInfo& target, const NodeOperands& operands) const {
    return target.qualified_name == "aten::view.default" && !operands.arguments.empty() &&
           operands.arguments[0] >= first_computed_id_ && has_contiguous_order(operands.arguments[0]) &&
           operands.results.size() == 1 && has_contiguous_order(operands.results[0]);
  }

  /// Returns false if `operands` are not a call of `def`.
  bool try_add_call(TargetInfo& target, const ops::OperatorDef& def, const NodeOperands& operands) {
    std::optional<KernelCall> call = bind_call(def, operands);
    if (!call) return false;
    const auto [entry, is_new] = target.operator_ids.try_emplace(&def);
    if (is_new) {
      Operator op = ops::make_operator(target.qualified_name);
      op.spec = &def;
      entry->second = method_.operators.add(std::move(op));
    }
    call->op = entry->second;
    method_.instructions.push_back({*std::move(call)});
    return true;
  }

  void add_call(const schema::Node& node) {
    const auto [entry, is_new] = targets_.try_emplace(read_name(node.target()));
    TargetInfo& target = entry->second;
    if (is_new) {
      target.qualified_name = qualify_target(entry->first);
      target.candidates = list_candidate_definitions(target.qualified_name);
    }
    NodeOperands operands = read_operands(node);
    if (node.op_kind() == schema::OpKind::CALL_FUNCTION && !has_unsupported_value(operands.arguments) &&
        !has_unsupported_value(operands.results)) {
      if (is_aliasing_reshape(target, operands) &&
          try_add_call(target, *ops::find_operator("executorch_prim::et_view.default"), operands))
        return;
      for (const ops::OperatorDef* def : target.candidates) {
        if (try_add_call(target, *def, operands)) return;
      }
    }
    // No definition matches, so the call is opaque. It writes its results and its mutated arguments.
    TensorList written_tensors;
    if (operands.mutated_arguments != operands.results) operands.results.append_range(operands.mutated_arguments);
    for (const ValueId result : operands.results) written_tensors.items.append_range(method_.get_list_items(result));
    const ValueId result =
        written_tensors.items.size() == 1 ? written_tensors.items[0] : method_.values.add(std::move(written_tensors));
    method_.instructions.push_back({KernelCall{get_or_add_opaque_operator(method_, target.qualified_name),
                                               std::move(operands.arguments), result}});
  }

  /// Returns the buffer or input that the output `spec` updates, or kNoValue if it is a result for the caller.
  ValueId find_mutated_value(const schema::OutputSpec& spec) {
    const std::string_view target = read_name(spec.target());
    if (spec.kind() == schema::OutputKind::USER_OUTPUT) return kNoValue;
    if (spec.kind() == schema::OutputKind::USER_INPUT_MUTATION) return get_value(target);
    const auto entry = state_by_key_.find(target);
    if (spec.kind() != schema::OutputKind::BUFFER_MUTATION || entry == state_by_key_.end())
      throw_error("an output of kind {} updates '{}', which is not a mutable buffer", to_index(spec.kind()), target);
    return entry->second;
  }

  /// Sets the method's outputs from the OUTPUT node `node`. For an output that is the new value of a buffer or an
  /// input, adds an instruction that copies it to that tensor. Mutated inputs are returned after the other outputs.
  void add_outputs(const schema::Node& node) {
    std::set<ValueId> updated_ids;
    std::vector<ValueId> mutated_inputs;
    std::size_t spec_index = 0;
    for (const schema::NamedArgument& output : iterate_tables(node.inputs())) {
      const ValueId id = read_argument(*output.arg());
      const schema::OutputSpec* spec =
          method_.get_tensor(id) && spec_index < format::get_vector_size(source_method_.output_specs())
              ? source_method_.output_specs()->Get(spec_index++)
              : nullptr;
      const ValueId target = spec ? find_mutated_value(*spec) : kNoValue;
      // The exporter classifies outputs by name, so a new value that is also returned to the caller is listed as two
      // mutations of one tensor. The second is the returned value.
      if (target == kNoValue || !updated_ids.insert(target).second) {
        method_.outputs.push_back(id);
        continue;
      }
      if (spec->kind() == schema::OutputKind::USER_INPUT_MUTATION) mutated_inputs.push_back(target);
      if (target == id) continue;
      method_.instructions.push_back({KernelCall{ops::get_or_add_operator(method_, "aten::copy_"),
                                                 {target, id, /*non_blocking=*/method_.values.add(false)}}});
    }
    method_.outputs.append_range(mutated_inputs);
  }

  format::DataStore& store_;
  format::ReadLimit& read_limit_;
  const schema::Method& source_method_;
  const schema::Graph& source_graph_;
  std::string reported_method_name_;
  Method method_;
  /// The method's name and a slash. In a .ptn, the key of each read-only constant starts with it.
  std::string key_prefix_;
  ValueId first_computed_id_{};  ///< Constants, buffers and inputs have lower ids.
  std::unordered_map<std::string_view, const schema::TensorMeta*> metadata_by_name_;
  std::unordered_map<std::string_view, ValueId> values_by_name_;
  std::unordered_map<std::string_view, TargetInfo> targets_;
  std::map<std::string_view, ValueId> state_by_key_;
  /// The data of each constant. A blob is empty if its data is missing.
  std::map<std::string_view, Blob> data_by_key_;
  /// Subgraphs, and values with a dtype, quantization scheme or argument type that this reader does not know. A call
  /// that uses one is opaque.
  std::set<ValueId> unsupported_values_;
};

/// `flatbuffer` must be aligned.
const schema::Program& verify_program(const Blob& flatbuffer, format::ReadLimit& read_limit) {
  if (!format::has_magic(flatbuffer, /*offset=*/4, "NPTG"))
    throw_error("the identifier of a native graph, NPTG, is missing");
  const auto& program = read_limit.verify_root<schema::Program>(flatbuffer, "the native graph");
  const std::string version = read_limit.read_string(program.version());
  if (!version.empty() && !version.starts_with("1."))
    throw_error("the native graph has version {}; only 1.x is supported", version);
  return program;
}

}  // namespace

format::PayloadContents read_payload(const format::PayloadSource& source) {
  const Blob flatbuffer = format::ensure_aligned(source.bytes);
  const schema::Program& program = verify_program(flatbuffer, source.read_limit);
  if (program.methods()->size() != 1) throw_error("the payload has {} methods; expected 1", program.methods()->size());
  format::PayloadContents contents =
      NativeImporter(source, *program.methods()->Get(0), source.method_name).import_method();
  contents.graph->name = "native graph";
  return contents;
}

std::vector<Method> read_package_methods(const format::PayloadSource& source) {
  const Blob flatbuffer = format::ensure_aligned(source.bytes);
  std::vector<Method> methods;
  for (const schema::Method& method : iterate_tables(verify_program(flatbuffer, source.read_limit).methods())) {
    const std::string name = source.read_limit.read_string(method.name());
    try {
      methods.push_back(*NativeImporter(source, method, name).import_method().graph);
      format::validate_references(methods.back());
    } catch (const Error& error) {
      throw_error("method '{}' is corrupt: {}", name, error.what());
    }
  }
  return methods;
}

}  // namespace ptescope::backends::native
