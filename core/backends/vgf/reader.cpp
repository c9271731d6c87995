#include "core/backends/vgf/reader.h"

#include <charconv>
#include <ranges>

#include <schema/vgf_generated.h>

#include "core/backends/payload_fields.h"
#include "core/backends/vgf/container.h"
#include "core/backends/vgf/spirv_graph.h"
#include "core/format/flatbuffer_reader.h"

namespace ptescope::backends::vgf {
namespace {

/// The value of the schema's fields `alias_group_id` and `set_index` when a file does not set them.
constexpr std::uint32_t kUnsetIndex = UINT32_MAX;

/// `vk_format` is the VkFormat of a one-channel element. Returns nullopt if it is unknown. TOSA's integer types are
/// signless, so a UINT format has the same dtype as the SINT format.
std::optional<DType> find_format_dtype(std::uint32_t vk_format) {
  using enum DType;
  static const std::map<std::uint32_t, DType> dtypes{{13, Int8},
                                                     {14, Int8},
                                                     {74, Int16},
                                                     {75, Int16},
                                                     {76, Float16},
                                                     {98, Int32},
                                                     {99, Int32},
                                                     {100, Float32},
                                                     {110, Int64},
                                                     {111, Int64},
                                                     {1000460000, Bool},
                                                     {1000460001, BFloat16},
                                                     {1000460002, tosa::kFloat8E4M3},
                                                     {1000460003, tosa::kFloat8E5M2}};
  const auto entry = dtypes.find(vk_format);
  return entry == dtypes.end() ? std::nullopt : std::optional(entry->second);
}

/// A model input and a model output that are one state buffer, and so are not arguments of the delegate call.
struct MutableBufferPair {
  std::uint32_t input_index = 0;
  std::uint32_t output_index = 0;
};

/// `text` is a comma-separated list of `id:input_index:output_index`. The id is ignored.
std::vector<MutableBufferPair> parse_mutable_buffer_pairs(std::string_view text) {
  std::vector<MutableBufferPair> pairs;
  for (const auto item : std::views::split(text, ',')) {
    std::vector<std::uint32_t> numbers;
    bool is_valid = true;
    for (const auto field : std::views::split(std::string_view(item), ':')) {
      const char* field_end = field.data() + field.size();
      const auto [end, error] = std::from_chars(field.data(), field_end, numbers.emplace_back());
      is_valid = is_valid && error == std::errc() && end == field_end;
    }
    if (!is_valid || numbers.size() != 3)
      throw_error("mutable_buffer_pairs has the item '{}', expected id:input:output", std::string_view(item));
    pairs.push_back({numbers[1], numbers[2]});
  }
  return pairs;
}

/// Converts the segments of a VGF file, in order, to one Method. A segment executes one graph or compute shader. The
/// schema's `mrt_index` is an index into the model resource table, `resources_`.
class SequenceImporter {
 public:
  SequenceImporter(const Container& container, format::ReadLimit& read_limit)
      : container_(container),
        read_limit_(read_limit),
        modules_(read_limit.verify_root<vgf_fb::ModuleTable>(container.modules, "the VGF module table")),
        sequence_(read_limit.verify_root<vgf_fb::ModelSequenceTable>(container.sequence, "the VGF sequence table")),
        resources_(read_limit.verify_root<vgf_fb::ModelResourceTable>(container.resources, "the VGF resource table")) {}

  format::PayloadContents import_sequence(std::span<const MutableBufferPair> pairs) && {
    // An input that reads a state buffer is replaced with kNoValue below.
    std::vector<ValueId> inputs = add_model_inputs();
    std::map<std::uint32_t, ValueId> variables;  // Keyed by the index of the model output that updates the variable.
    for (const auto [input_index, output_index] : pairs) {
      if (input_index >= inputs.size() || inputs[input_index] == kNoValue || variables.contains(output_index) ||
          output_index >= format::get_vector_size(sequence_.outputs())) {
        throw_error("mutable_buffer_pairs has an invalid or repeated pair of input {} and output {}", input_index,
                    output_index);
      }
      variables[output_index] = add_variable(output_index, std::exchange(inputs[input_index], kNoValue));
    }
    for (const ValueId input : inputs) {
      if (input != kNoValue) builder_.add_input(input);
    }

    for (const vgf_fb::SegmentInfo& segment : format::iterate_tables(sequence_.segments())) import_segment(segment);

    for (std::uint32_t index = 0; const vgf_fb::BindingSlot& slot : format::iterate_tables(sequence_.outputs())) {
      const ValueId output = read_resource(slot.mrt_index());
      if (const auto variable = variables.find(index++); variable != variables.end()) {
        builder_.add_node({.name = "variable_write", .inputs = {output}, .outputs = {variable->second}});
      } else {
        builder_.add_output(output);
      }
    }
    return {.graph = std::move(builder_).finish(), .summary = make_summary()};
  }

 private:
  PayloadSummary make_summary() const {
    return {.properties = {{"VGF version", container_.version},
                           {"Segments", std::to_string(format::get_vector_size(sequence_.segments()))},
                           {"Graph constants", std::to_string(container_.constants.size())},
                           {"Graph SPIR-V words", std::to_string(spirv_word_count_)}}};
  }

  const vgf_fb::ModelResourceTableEntry& get_resource(std::uint32_t index) const {
    return format::get_table_at(resources_.mrt_entry(), index, "resource");
  }

  tosa::TensorType get_resource_type(std::uint32_t index) {
    const vgf_fb::ModelResourceTableEntry& resource = get_resource(index);
    const vgf_fb::Description& description = format::require_table(resource.description(), "a resource's description");
    const std::optional<DType> dtype = find_format_dtype(resource.vk_format());
    tosa::TensorType type{dtype.value_or(DType::UInt8), read_limit_.read_vector<std::int64_t>(description.shape())};
    if (!dtype) type.unsupported_format = "unknown_dtype";
    if (format::get_vector_size(description.strides()) > 0) type.unsupported_format = "strided";
    if (resource.extra_config() && resource.extra_config()->scaled_tensor_config())
      type.unsupported_format = "block_scaled";
    return type;
  }

  /// Returns the same key for all resources of an alias group, which share their memory. The keys of groups start at
  /// 2^32, so that they differ from the key of a resource in no group, which is its index.
  std::uint64_t get_memory_key(std::uint32_t resource_index) const {
    const std::uint32_t group = get_resource(resource_index).alias_group_id();
    return group == kUnsetIndex ? resource_index : (std::uint64_t{1} << 32) + group;
  }

  /// Returns the value that was last written to the memory of resource `index`. Throws if there is none.
  ValueId read_resource(std::uint32_t index) const {
    const auto entry = memory_contents_.find(get_memory_key(index));
    if (entry == memory_contents_.end()) throw_error("resource {} is read before it is written", index);
    return entry->second;
  }

  /// Records that the memory of resource `index` now holds `value`, and returns `value`.
  ValueId write_resource(std::uint32_t index, ValueId value) { return memory_contents_[get_memory_key(index)] = value; }

  /// Returns one value per model input. An input that Arm's model converter removed because it is unused is None.
  std::vector<ValueId> add_model_inputs() {
    const std::size_t name_count = format::get_vector_size(sequence_.input_names());
    std::vector<ValueId> inputs(std::max(name_count, format::get_vector_size(sequence_.inputs())),
                                builder_.method.values.add(Null{}));
    for (const vgf_fb::BindingSlot& slot : format::iterate_tables(sequence_.inputs())) {
      // The binding of a model input is its index.
      const std::uint32_t index = slot.binding();
      if (index >= inputs.size() || builder_.method.get_tensor(inputs[index]))
        throw_error("the binding {} of a model input is repeated or out of range (count: {})", index, inputs.size());
      std::string name = index < name_count ? read_limit_.read_string(sequence_.input_names()->Get(index)) : "";
      inputs[index] =
          write_resource(slot.mrt_index(), builder_.add_tensor(get_resource_type(slot.mrt_index()), std::move(name)));
    }
    return inputs;
  }

  /// Adds and returns the state buffer that the model output `output_index` updates. Unless the model input `input` is
  /// None, also adds an instruction that copies the buffer to it.
  ValueId add_variable(std::uint32_t output_index, ValueId input) {
    const ValueId variable =
        builder_.add_tensor(get_resource_type(sequence_.outputs()->Get(output_index)->mrt_index()));
    builder_.mark_as_variable(variable);
    if (builder_.method.get_tensor(input))
      builder_.add_node({.name = "variable_read", .inputs = {variable}, .outputs = {input}});
    return variable;
  }

  /// Returns entry `index` of the constant section, which is added to the graph at its first use.
  ValueId get_or_add_constant(std::uint32_t index) {
    if (const auto entry = constants_.find(index); entry != constants_.end()) return entry->second;
    if (index >= container_.constants.size())
      throw_error("constant index {} is out of range (count: {})", index, container_.constants.size());
    const ConstantEntry& constant = container_.constants[index];
    return constants_[index] = builder_.add_constant(get_resource_type(constant.resource_index), constant.data);
  }

  void import_segment(const vgf_fb::SegmentInfo& segment) {
    constexpr std::uint8_t kGraphModuleType = 1;
    const vgf_fb::Module& module = format::get_table_at(modules_.modules(), segment.module_index(), "module");
    if (module.type() != kGraphModuleType) return import_opaque_segment(segment, "vgf::compute_shader");
    if (!module.code_as_SPIRV()) return import_opaque_segment(segment, "vgf::external_graph");

    const std::map<DescriptorBinding, std::uint32_t> resource_indices = read_descriptor_sets(segment);
    const auto get_resource_index = [&](DescriptorBinding descriptor) {
      const auto entry = resource_indices.find(descriptor);
      if (entry == resource_indices.end())
        throw_error("a segment has no binding {} in descriptor set {}", descriptor.binding, descriptor.set);
      return entry->second;
    };
    const std::map<std::uint32_t, std::uint32_t> constant_indices = read_constant_bindings(segment);
    const SegmentInterface segment_interface{
        .read_resource = [&](DescriptorBinding descriptor) { return read_resource(get_resource_index(descriptor)); },
        .write_resource = [&](DescriptorBinding descriptor,
                              ValueId value) { write_resource(get_resource_index(descriptor), value); },
        .get_or_add_constant =
            [&](std::uint32_t id) {
              if (!constant_indices.contains(id)) throw_error("a segment has no binding for graph constant {}", id);
              return get_or_add_constant(constant_indices.at(id));
            }};
    const auto words = read_limit_.read_vector<std::uint32_t>(module.code_as_SPIRV()->words());
    spirv_word_count_ += words.size();
    import_spirv_graph(SpirvModule(words, read_limit_), read_limit_.read_string(module.entry_point()),
                       segment_interface, builder_);
  }

  void import_opaque_segment(const vgf_fb::SegmentInfo& segment, std::string_view operator_name) {
    std::vector<ValueId> inputs, outputs;
    for (const vgf_fb::BindingSlot& slot : format::iterate_tables(segment.inputs()))
      inputs.push_back(read_resource(slot.mrt_index()));
    for (const auto& [id, constant_index] : read_constant_bindings(segment))
      inputs.push_back(get_or_add_constant(constant_index));
    for (const vgf_fb::BindingSlot& slot : format::iterate_tables(segment.outputs()))
      outputs.push_back(write_resource(slot.mrt_index(), builder_.add_tensor(get_resource_type(slot.mrt_index()))));
    builder_.add_opaque_call(operator_name, std::move(inputs), std::move(outputs));
  }

  /// Returns the resource index of each descriptor.
  static std::map<DescriptorBinding, std::uint32_t> read_descriptor_sets(const vgf_fb::SegmentInfo& segment) {
    std::map<DescriptorBinding, std::uint32_t> resource_indices;
    for (std::uint32_t set_list_index = 0;
         const vgf_fb::DescriptorSetInfo& set : format::iterate_tables(segment.set_infos())) {
      for (const vgf_fb::BindingSlot& slot : format::iterate_tables(set.bindings()))
        resource_indices[{set.set_index() == kUnsetIndex ? set_list_index : set.set_index(), slot.binding()}] =
            slot.mrt_index();
      ++set_list_index;
    }
    return resource_indices;
  }

  /// Maps each graph constant id of `segment` to its index in the constant section. In a segment without
  /// `constant_bindings`, the two are equal.
  std::map<std::uint32_t, std::uint32_t> read_constant_bindings(const vgf_fb::SegmentInfo& segment) {
    std::map<std::uint32_t, std::uint32_t> constant_indices;
    for (const vgf_fb::ConstantBinding& binding : format::iterate_tables(segment.constant_bindings()))
      constant_indices[binding.graph_constant_id()] = binding.constant_table_index();
    if (segment.constant_bindings()) return constant_indices;
    for (const std::uint32_t index : read_limit_.read_vector<std::uint32_t>(segment.constants()))
      constant_indices[index] = index;
    return constant_indices;
  }

  const Container& container_;
  format::ReadLimit& read_limit_;
  const vgf_fb::ModuleTable& modules_;
  const vgf_fb::ModelSequenceTable& sequence_;
  const vgf_fb::ModelResourceTable& resources_;
  tosa::GraphBuilder builder_{"VGF graph"};
  std::map<std::uint64_t, ValueId> memory_contents_;  ///< The last value written, by `get_memory_key`.
  std::map<std::uint32_t, ValueId> constants_;        ///< By index in the constant section.
  std::uint64_t spirv_word_count_ = 0;                ///< Summed over the graph segments that have been imported.
};

}  // namespace

format::PayloadContents read_payload(const format::PayloadSource& source) {
  const Container container = read_container(source.bytes, source.read_limit);
  const auto pairs = parse_mutable_buffer_pairs(get_compile_spec_text(source, "mutable_buffer_pairs"));
  return SequenceImporter(container, source.read_limit).import_sequence(pairs);
}

}  // namespace ptescope::backends::vgf
