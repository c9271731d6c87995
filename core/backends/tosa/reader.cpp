#include "core/backends/tosa/reader.h"

#include <array>
#include <map>

#include <schema/tosa_generated.h>

#include "core/backends/flatbuffer_payload.h"
#include "core/backends/tosa/opcodes.h"
#include "core/backends/tosa/shape_operators.h"
#include "core/program/tensor_encoding.h"

namespace ptescope::backends::tosa {
namespace {

struct ElementFormat {
  DType dtype;
  int packed_bits = 0;                       ///< Nonzero if a constant stores fewer bits per element than `dtype` has.
  std::string_view unsupported_format = {};  ///< See `TensorType::unsupported_format`.
};

/// `code` is a value of the DType enumeration in TOSA's schema. An unknown code has the format of code 0.
ElementFormat get_element_format(std::uint32_t code) {
  using enum DType;
  static constexpr auto kFormats = std::to_array<ElementFormat>({
      {UInt8, 0, "unknown_dtype"},
      {Bool},
      {Int8, 4},
      {Int8},
      {Int16},
      {Int32},
      {Int64, 48},
      {Float32},
      {Float16},
      {BFloat16},
      {Int64, 0, "shape"},
      {kFloat8E4M3},
      {kFloat8E5M2},
      {UInt8, 0, "fp6e2m3"},
      {UInt8, 0, "fp6e3m2"},
      {UInt8, 0, "fp4e2m1"},
      {UInt8, 0, "fp8ue8m0"},
      {Int64},
      {UInt8, 0, "mxint8"},
  });
  return kFormats[code < kFormats.size() ? code : 0];
}

/// Each byte holds two elements, the first in its low bits.
Blob decode_int4(const Tensor& tensor) {
  std::vector<std::int8_t> elements(get_element_count(tensor.sizes));
  for (std::size_t index = 0; index < elements.size(); ++index) {
    const int nibble = tensor.data.read<std::uint8_t>(index / 2) >> (index % 2 * 4) & 0xf;
    elements[index] = static_cast<std::int8_t>((nibble ^ 8) - 8);
  }
  return Blob::from_vector(std::move(elements));
}

/// Each element is a signed little-endian integer of 6 bytes.
Blob decode_int48(const Tensor& tensor) {
  std::vector<std::int64_t> elements(get_element_count(tensor.sizes));
  for (std::size_t index = 0; index < elements.size(); ++index) {
    elements[index] =
        std::int64_t{tensor.data.read<std::int16_t>(6 * index + 4)} << 32 | tensor.data.read<std::uint32_t>(6 * index);
  }
  return Blob::from_vector(std::move(elements));
}

/// `packed_bits` is 0, 4 or 48. Returns null if it is 0.
std::shared_ptr<const TensorEncoding> make_packed_encoding(int packed_bits, const Shape& sizes) {
  if (packed_bits == 0) return nullptr;
  return std::make_shared<const TensorEncoding>(fmt::format("int{}", packed_bits),
                                                (get_element_count(sizes) * packed_bits + 7) / 8,
                                                packed_bits == 4 ? decode_int4 : decode_int48);
}

/// Returns the names of the regions that `op` executes if it is a COND_IF or a WHILE_LOOP, and otherwise no names.
std::vector<const flatbuffers::String*> get_called_region_names(const tosa_fb::TosaOperator& op) {
  if (const auto* branch = op.attribute_as_CondIfAttribute()) return {branch->then_graph(), branch->else_graph()};
  if (const auto* loop = op.attribute_as_WhileLoopAttribute()) return {loop->cond_graph(), loop->body_graph()};
  return {};
}

/// Converts a basic block of a TOSA flatbuffer to a Method.
class BlockImporter {
 public:
  BlockImporter(const Blob& payload, const tosa_fb::TosaGraph& graph, format::ReadLimit& read_limit)
      : payload_(payload), read_limit_(read_limit) {
    for (const tosa_fb::TosaRegion& region : format::iterate_tables(graph.regions()))
      unvisited_regions_[read_limit_.read_string(region.name())] = &region;
  }

  Method import_block(const tosa_fb::TosaBasicBlock& block) && {
    for (const tosa_fb::TosaTensor& tensor : format::iterate_tables(block.tensors()))
      values_by_name_[read_limit_.read_string(tensor.name())] = import_tensor(tensor);
    for (const tosa_fb::TosaShape& shape : format::iterate_tables(block.shapes())) import_shape(shape);
    for (const ValueId input : get_named_values(block.inputs())) builder_.add_input(input);
    for (const tosa_fb::TosaOperator& op : format::iterate_tables(block.operators())) import_operator(op);
    for (const ValueId output : get_named_values(block.outputs())) builder_.add_output(output);
    return std::move(builder_).finish();
  }

 private:
  using NameVector = flatbuffers::Vector<flatbuffers::Offset<flatbuffers::String>>;

  /// Returns an empty blob unless `tensor` is a constant, or a variable with an initial value.
  Blob get_tensor_data(const tosa_fb::TosaTensor& tensor) const {
    // An offset above 1 means that the data is stored in the payload after the flatbuffer.
    return tensor.offset() > 1 ? payload_.slice(tensor.offset(), tensor.size())
                               : format::get_vector_bytes(payload_, tensor.data());
  }

  ValueId import_tensor(const tosa_fb::TosaTensor& source) {
    const ElementFormat element_format = get_element_format(source.type());
    TensorType type{element_format.dtype, read_limit_.read_vector<std::int64_t>(source.shape()),
                    element_format.unsupported_format};
    if (source.is_unranked()) type.unsupported_format = "unranked";
    if (source.scale_type() != 0) type.unsupported_format = "block_scaled";
    const bool has_variable_name = source.variable() && format::get_vector_size(source.variable_name()) > 0;
    const std::string name = read_limit_.read_string(has_variable_name ? source.variable_name() : source.name());
    const Blob data = get_tensor_data(source);
    const ValueId id =
        data.empty()
            ? builder_.add_tensor(type, name)
            : builder_.add_constant(type, data, name, make_packed_encoding(element_format.packed_bits, type.sizes));
    if (source.variable()) builder_.mark_as_variable(id);
    if (const Blob scales = format::get_vector_bytes(payload_, source.scale_data()); !scales.empty())
      block_scales_[id] =
          builder_.add_constant({DType::UInt8, {std::ssize(scales.as_bytes())}}, scales, name + ".scales");
    return id;
  }

  /// Imports the constants of the regions that `op` executes, directly or through nested control flow. Skips a region
  /// that an earlier operator executes, so that each constant is imported once.
  std::vector<ValueId> import_region_constants(const tosa_fb::TosaOperator& op) {
    std::vector<ValueId> constants;
    std::vector<const flatbuffers::String*> region_names = get_called_region_names(op);
    // The loop appends the names of nested regions to `region_names`.
    for (std::size_t index = 0; index < region_names.size(); ++index) {
      const auto region = unvisited_regions_.extract(read_limit_.read_string(region_names[index]));
      if (region.empty()) continue;
      for (const tosa_fb::TosaBasicBlock& block : format::iterate_tables(region.mapped()->blocks())) {
        for (const tosa_fb::TosaTensor& tensor : format::iterate_tables(block.tensors())) {
          if (!tensor.variable() && !get_tensor_data(tensor).empty()) constants.push_back(import_tensor(tensor));
        }
        for (const tosa_fb::TosaOperator& nested_op : format::iterate_tables(block.operators()))
          region_names.append_range(get_called_region_names(nested_op));
      }
    }
    return constants;
  }

  /// Imports a constant shape as an IntList. A computed shape is imported as an int64 tensor, which `import_operator`
  /// replaces with an IntList unless the operator that computes it is opaque. The calls that read such a tensor are
  /// opaque too.
  void import_shape(const tosa_fb::TosaShape& source) {
    const std::string name = read_limit_.read_string(source.name());
    if (source.rank() > kMaxShapeLength)
      throw_error("the shape {} has {} entries, which exceeds the limit of {}", name, source.rank(), kMaxShapeLength);
    const Blob data = format::get_vector_bytes(payload_, source.data());
    if (data.empty() && source.rank() > 0) {
      values_by_name_[name] = builder_.add_tensor({DType::Int64, {source.rank()}}, name);
      return;
    }
    read_limit_.consume_bytes(source.rank() * sizeof(std::int64_t));
    Shape entries(source.rank());
    for (std::size_t index = 0; index < entries.size(); ++index) entries[index] = data.read<std::int64_t>(8 * index);
    values_by_name_[name] = add_int_list(builder_.method, entries);
  }

  /// Returns the tensor or shape for each of `names`. Throws if a name is undefined.
  std::vector<ValueId> get_named_values(const NameVector* names) {
    std::vector<ValueId> ids;
    for (const flatbuffers::String& name : format::iterate_tables(names)) {
      const auto entry = values_by_name_.find(name.string_view());
      if (entry == values_by_name_.end()) throw_error("the graph has no tensor or shape named {}", name.string_view());
      // A shape operand is a list, and each use of it takes time proportional to its length.
      read_limit_.consume_bytes(name.size() + sizeof(ValueId) * builder_.method.get_list_items(entry->second).size());
      ids.push_back(entry->second);
    }
    return ids;
  }

  void import_operator(const tosa_fb::TosaOperator& source) {
    Node node{get_opcode_name(source.op())};
    // `import_block` has already defined the constants and variables. ASSERT_EQUAL_SHAPE is omitted because the
    // lowering of each operator checks the shapes of its operands.
    if (node.name == "const" || node.name == "const_shape" || node.name == "variable" ||
        node.name == "assert_equal_shape")
      return;
    // An adaptive pooling operator is imported as the ordinary one. It differs only in that its window size, stride and
    // padding are inputs instead of attributes.
    if (node.name.ends_with("_adaptive")) node.name.resize(node.name.rfind('_'));
    node.inputs = get_named_values(source.inputs());
    node.outputs = get_named_values(source.outputs());
    if (to_index(source.attribute_type()) == source.op() && source.attribute()) read_attributes(source, node);
    if (const auto shape = node.outputs.size() == 1 ? import_shape_operator(builder_, node) : std::nullopt) {
      read_limit_.consume_bytes(sizeof(std::int64_t) * builder_.method.get_list_items(*shape).size());
      values_by_name_[source.outputs()->Get(0)->str()] = *shape;
      return;
    }
    // Control flow is opaque. Listing the constants of its regions as inputs makes them count as weights.
    node.inputs.append_range(import_region_constants(source));
    // The scales of each block-scaled constant are an additional input.
    for (std::size_t index = node.inputs.size(); index-- > 0;) {
      if (const auto scales = block_scales_.find(node.inputs[index]); scales != block_scales_.end())
        node.inputs.push_back(scales->second);
    }
    builder_.add_node(node);
  }

  /// Returns the element in `bytes`, which has the dtype of the first input of `node`. Returns None if that input is
  /// not a tensor, and throws if `bytes` is too short.
  Value read_clamp_limit(const Node& node, const flatbuffers::Vector<std::uint8_t>* bytes) const {
    const Tensor* input = node.inputs.empty() ? nullptr : builder_.method.get_tensor(node.inputs[0]);
    if (!input) return Null{};
    const Blob element = format::get_vector_bytes(payload_, bytes).slice(0, get_element_bytes(input->dtype));
    return read_scalar_literal(input->dtype, element.data());
  }

  /// Sets `node.attributes`, without the attributes that do not affect the result or that the operands imply. Appends
  /// an overload to `node.name` for CUSTOM and for an unsigned CAST.
  void read_attributes(const tosa_fb::TosaOperator& source, Node& node) {
    const auto set_attribute = [&](std::string_view name, Value value) {
      node.attributes[name] = builder_.method.values.add(std::move(value));
    };
    const auto set_integer = [&](std::string_view name, std::int64_t value) { set_attribute(name, value); };
    const auto set_list = [&](std::string_view name, const flatbuffers::Vector<std::int32_t>* list) {
      node.attributes[name] = add_int_list(builder_.method, read_limit_.read_vector<std::int64_t>(list));
    };
    const auto set_pool_window = [&](const auto& pool) {
      set_list("kernel_size", pool.kernel());
      set_list("stride", pool.stride());
      set_list("padding", pool.pad());
    };
    // Attribute tables that start with the same fields have the same layout, so the cases below cast each group of such
    // tables to one type.
    const void* attribute_table = source.attribute();
    using enum tosa_fb::Attribute;
    switch (source.attribute_type()) {
      case ArgMaxAttribute:
      case ReduceMaxAttribute:
      case ReduceMinAttribute:
        set_integer("dim", static_cast<const tosa_fb::ArgMaxAttribute*>(attribute_table)->axis());
        return set_integer("nan_mode", static_cast<const tosa_fb::ArgMaxAttribute*>(attribute_table)->nan_mode());
      case ConcatAttribute:
      case DimAttribute:
      case ReduceAllAttribute:
      case ReduceAnyAttribute:
      case ReduceProductAttribute:
      case ReduceSumAttribute:
      case ReverseAttribute:
        return set_integer("dim", static_cast<const tosa_fb::ConcatAttribute*>(attribute_table)->axis());
      case MaximumAttribute:
      case MinimumAttribute:
      case MaxPool2dAdaptiveAttribute:
        return set_integer("nan_mode", static_cast<const tosa_fb::MaximumAttribute*>(attribute_table)->nan_mode());
      case Conv2dAttribute:
      case Conv3dAttribute:
      case DepthwiseConv2dAttribute: {
        const auto& convolution = *static_cast<const tosa_fb::Conv2dAttribute*>(attribute_table);
        set_list("padding", convolution.pad());
        set_list("stride", convolution.stride());
        return set_list("dilation", convolution.dilation());
      }
      case TransposeConv2dAttribute:
        set_list("padding", source.attribute_as_TransposeConv2dAttribute()->out_pad());
        return set_list("stride", source.attribute_as_TransposeConv2dAttribute()->stride());
      case AvgPool2dAttribute:
        return set_pool_window(*source.attribute_as_AvgPool2dAttribute());
      case MaxPool2dAttribute:
        set_pool_window(*source.attribute_as_MaxPool2dAttribute());
        return set_integer("nan_mode", source.attribute_as_MaxPool2dAttribute()->nan_mode());
      case ClampAttribute:
        set_attribute("min", read_clamp_limit(node, source.attribute_as_ClampAttribute()->min_val()));
        set_attribute("max", read_clamp_limit(node, source.attribute_as_ClampAttribute()->max_val()));
        return set_integer("nan_mode", source.attribute_as_ClampAttribute()->nan_mode());
      case ArithmeticRightShiftAttribute:
        return set_attribute("round", source.attribute_as_ArithmeticRightShiftAttribute()->round());
      case TransposeAttribute:
        return set_list("dims", source.attribute_as_TransposeAttribute()->perms());
      case ResizeAttribute:
        return set_integer("mode", source.attribute_as_ResizeAttribute()->mode());
      case RescaleAttribute:
        set_integer("rounding_mode", source.attribute_as_RescaleAttribute()->rounding_mode());
        set_attribute("input_unsigned", source.attribute_as_RescaleAttribute()->input_unsigned());
        return set_attribute("output_unsigned", source.attribute_as_RescaleAttribute()->output_unsigned());
      // The suffixes below are overloads that have no definition, so those calls are opaque.
      case CastAttribute:
        if (source.attribute_as_CastAttribute()->input_unsigned()) node.name += ".input_unsigned";
        return;
      case CustomAttribute:
        node.name += '.' + read_limit_.read_string(source.attribute_as_CustomAttribute()->operator_name());
        return;
      default:
        return;
    }
  }

  const Blob& payload_;
  format::ReadLimit& read_limit_;
  GraphBuilder builder_{"TOSA graph"};
  std::map<std::string, ValueId, std::less<>> values_by_name_;  ///< Tensors and shapes, by name.
  std::map<ValueId, ValueId> block_scales_;                     ///< The scales of each block-scaled constant.
  /// The regions whose constants `import_region_constants` has not yet imported, by name.
  std::map<std::string, const tosa_fb::TosaRegion*> unvisited_regions_;
};

/// Returns a version such as "1.0.0" or "1.1.0 draft". Throws unless it is 1.0.x or 1.1.x.
std::string read_supported_version(const Blob& payload, format::ReadLimit& read_limit) {
  const tosa_fb::Version& version = format::require_table(
      read_limit.verify_root<tosa_fb::TosaHeader>(payload, "the TOSA header").version(), "the TOSA version");
  const std::string text =
      fmt::format("{}.{}.{}{}", version._major(), version._minor(), version._patch(), version._draft() ? " draft" : "");
  if (version._major() != 1 || version._minor() < 0 || version._minor() > 1)
    throw_error("TOSA version {} is not supported (expected 1.0 or 1.1)", text);
  return text;
}

/// Returns the first block of the region named "main", or of the first region if none has that name.
const tosa_fb::TosaBasicBlock& get_main_block(const tosa_fb::TosaGraph& graph) {
  const tosa_fb::TosaRegion* main_region = &format::get_table_at(graph.regions(), 0, "region");
  for (const tosa_fb::TosaRegion& region : format::iterate_tables(graph.regions())) {
    if (flatbuffers::GetStringView(region.name()) == "main") main_region = &region;
  }
  return format::get_table_at(main_region->blocks(), 0, "basic block");
}

}  // namespace

format::PayloadContents read_payload(const format::PayloadSource& source) {
  // Bit 1 marks block-scaled tensors and bit 2 unsigned casts. The calls that use either are opaque.
  constexpr std::uint64_t kKnownFeatureMask = 0b110;
  if (!format::has_magic(source.bytes, /*offset=*/4, "TOSA"))
    throw_error("the payload is not a TOSA flatbuffer (expected identifier TOSA)");
  const Blob payload = format::ensure_aligned(source.bytes);
  std::string version = read_supported_version(payload, source.read_limit);
  const auto& graph = source.read_limit.verify_root<tosa_fb::TosaGraph>(payload, "the TOSA graph");
  if (const std::uint64_t features = graph.compatibility() ? graph.compatibility()->features() & ~kKnownFeatureMask : 0)
    throw_error("the TOSA graph requires the unknown serialization features {:#x}", features);
  return {.graph = BlockImporter(payload, graph, source.read_limit).import_block(get_main_block(graph)),
          .summary = PayloadSummary{.properties = {{"TOSA version", std::move(version)}}}};
}

}  // namespace ptescope::backends::tosa
