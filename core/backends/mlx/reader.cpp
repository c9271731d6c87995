#include "core/backends/mlx/reader.h"

#include <schema/mlx_generated.h>

#include "core/backends/mlx/attention_fusion.h"
#include "core/backends/mlx/chain_importer.h"
#include "core/backends/mlx/type_inference.h"
#include "core/format/data_store.h"

namespace ptescope::backends::mlx {
namespace {

/// Returns the key of a slot without its prefix, such as "1a2b/". The prefix is a hash of the graph, so it changes with
/// every export.
std::string get_tensor_name(std::string_view key) {
  constexpr std::size_t kHashLength = 4;
  const bool has_prefix = key.find_first_not_of("0123456789abcdef") == kHashLength && key[kHashLength] == '/';
  return std::string(key.substr(has_prefix ? kHashLength + 1 : 0));
}

Slot read_slot_variant(const mlx_delegate::SlotVariant& source) {
  using enum mlx_delegate::SlotType;
  if (source.slot_type() != TensorSlot && source.slot_type() != IntValueSlot)
    throw_error("an input or output has the slot type {}, which is neither a tensor nor an integer",
                static_cast<int>(source.slot_type()));
  return {source.slot_type() == TensorSlot, source.idx()};
}

/// Converts the graph of an MLXBackend payload to a Method.
class MlxImporter {
 public:
  MlxImporter(const format::PayloadSource& source, Blob flatbuffer)
      : source_(source),
        read_limit_(source.read_limit),
        flatbuffer_(std::move(flatbuffer)),
        graph_(read_limit_.verify_root<mlx_delegate::MLXGraph>(flatbuffer_, "the MLX graph")) {}

  format::PayloadContents import_graph() && {
    const std::string version = read_limit_.read_string(graph_.version());
    if (!version.empty() && version != "1" && version != "2")
      throw_error("the MLX graph has version {} (expected 1 or 2)", version);
    method_.name = "MLX graph";
    method_.graph_traits = {.is_backend_graph = true, .has_device_tensors = true};
    read_chains();
    declare_slots();

    ChainImporter importer(method_, builder_, declarations_, read_limit_);
    if (graph_.init_chain_idx() >= 0) importer.import_init_chain(graph_.init_chain_idx());
    importer.import_chain(graph_.main_chain_idx());
    std::vector<Slot> output_slots;
    for (const mlx_delegate::SlotVariant& output : format::iterate_tables(graph_.output_map()))
      method_.outputs.push_back(importer.read_slot(output_slots.emplace_back(read_slot_variant(output))));
    fuse_cache_slices(method_, builder_.blocks);
    std::move(builder_).emit_instructions();
    infer_result_shapes(method_, dynamic_axes_);
    for (const auto [slot, output] : std::views::zip(output_slots, method_.outputs)) declare_output(slot, output);
    return {.graph = std::move(method_), .named_data_keys = std::move(named_data_keys_)};
  }

 private:
  void read_chains() {
    for (const mlx_delegate::InstructionChain& chain : format::iterate_tables(graph_.instruction_chains())) {
      std::vector<Node>& nodes = declarations_.chains.emplace_back();
      for (const mlx_delegate::Instruction& instruction : format::iterate_tables(chain.instructions())) {
        const auto* table = reinterpret_cast<const flatbuffers::Table*>(instruction.op());
        read_limit_.consume_bytes(sizeof(flatbuffers::uoffset_t));
        nodes.push_back(read_node(instruction.op_type(), format::require_table(table, "the node of an instruction"),
                                  flatbuffer_, read_limit_));
      }
    }
  }

  /// Returns the tensor that the payload declares for a slot, and appends its dynamic axes to `dynamic_axes`. The
  /// payload gives those the size -1. In the result, each has its upper bound as its size, or 0 if it has no bound.
  Tensor read_declared_tensor(std::uint32_t slot_index, std::vector<std::size_t>& dynamic_axes) {
    const mlx_delegate::TensorMeta& meta = format::get_table_at(graph_.tensor_meta(), slot_index, "tensor metadata");
    Shape sizes;
    ShapeDynamism dynamism = ShapeDynamism::Static;
    for (const mlx_delegate::ShapeDim& dim : format::iterate_tables(meta.shape())) {
      if (dim.value() == -1) {
        dynamic_axes.push_back(sizes.size());
        dynamism = std::max(dynamism, dim.max_value() < 0 ? ShapeDynamism::Unbounded : ShapeDynamism::Bounded);
      }
      sizes.push_back(dim.value() == -1 ? std::max(dim.max_value(), 0) : dim.value());
    }
    Tensor tensor = format::make_validated_tensor(decode_dtype(meta.scalar_type()), std::move(sizes));
    tensor.dynamism = dynamism;
    tensor.name = get_tensor_name(get_key(slot_index));
    return tensor;
  }

  Tensor read_static_tensor(std::uint32_t slot_index) {
    std::vector<std::size_t> dynamic_axes;
    Tensor tensor = read_declared_tensor(slot_index, dynamic_axes);
    if (!dynamic_axes.empty()) throw_error("the constant or buffer in slot {} has a dynamic shape", slot_index);
    return tensor;
  }

  /// Returns the slot's name in `named_slots`, or an empty string. For a constant, it is the key of its named data.
  std::string get_key(std::uint32_t slot_index) {
    const auto entry = keys_.find(slot_index);
    return entry == keys_.end() ? std::string() : read_limit_.read_string(entry->second);
  }

  Tensor read_constant(std::uint32_t slot_index) {
    Tensor tensor = read_static_tensor(slot_index);
    const std::string& key = named_data_keys_.emplace_back(get_key(slot_index));
    if (key.empty()) throw_error("the constant in slot {} has no name", slot_index);
    const NamedData* entry = source_.store.resolve_sized_data(source_.method_name, key, tensor.get_size_bytes());
    tensor.source = entry && !entry->is_external ? DataSource::Embedded : DataSource::External;
    if (entry) tensor.data = entry->data;
    return tensor;
  }

  void declare_slots() {
    for (const mlx_delegate::NamedSlot& named : format::iterate_tables(graph_.named_slots())) {
      if (named.slot() && named.slot()->slot_type() == mlx_delegate::SlotType::TensorSlot)
        keys_[named.slot()->idx()] = named.name();
    }
    declarations_.first_output_index = std::uint64_t{graph_.num_constant_tensors()} + graph_.num_input_tensors();
    declarations_.tensor_count = declarations_.first_output_index + graph_.num_output_tensors() +
                                 graph_.num_mutable_buffer_tensors() + graph_.num_temp_tensors();
    for (std::uint32_t slot_index = 0; slot_index < graph_.num_constant_tensors(); ++slot_index)
      declarations_.constants.push_back(read_constant(slot_index));

    for (const mlx_delegate::SlotVariant& input : format::iterate_tables(graph_.input_map())) {
      const Slot slot = read_slot_variant(input);
      const ValueId id = method_.inputs.emplace_back(builder_.add_value(slot));
      if (slot.is_tensor) method_.values[id] = read_declared_tensor(slot.index, dynamic_axes_[id]);
      builder_.define_slot(slot, {id});
    }
    for (const std::uint32_t input_index : read_limit_.read_vector<std::uint32_t>(graph_.mutated_inputs())) {
      const Slot slot = read_slot_variant(format::get_table_at(graph_.input_map(), input_index, "mutated input"));
      if (!slot.is_tensor) throw_error("mutated input {} is not a tensor", input_index);
      declarations_.persistent_values[slot] = builder_.read_slot(slot);
    }
    // MLX fills each mutable buffer with zeros, whatever its value at export.
    for (const mlx_delegate::SlotVariant& buffer : format::iterate_tables(graph_.mutable_buffer_map())) {
      const Slot slot{.index = buffer.idx()};
      declarations_.persistent_values[slot] = method_.values.add(read_static_tensor(slot.index));
      builder_.define_slot(slot, {declarations_.persistent_values[slot]});
    }
  }

  /// Names a computed output, and gives it the shape that the payload declares if none could be inferred.
  void declare_output(Slot slot, ValueId output) {
    auto* tensor = std::get_if<Tensor>(&method_.values[output]);
    if (!tensor || !tensor->name.empty() || slot.index >= format::get_vector_size(graph_.tensor_meta())) return;
    std::vector<std::size_t> dynamic_axes;
    Tensor declared = read_declared_tensor(slot.index, dynamic_axes);
    tensor->name = declared.name;
    if (tensor->dynamism == ShapeDynamism::Unbounded) *tensor = std::move(declared);
  }

  const format::PayloadSource& source_;
  format::ReadLimit& read_limit_;
  Blob flatbuffer_;
  const mlx_delegate::MLXGraph& graph_;
  Method method_;
  SsaBuilder builder_{method_};
  GraphDeclarations declarations_;
  std::map<std::uint32_t, const flatbuffers::String*> keys_;  ///< The name of each tensor slot, by its index.
  std::map<ValueId, std::vector<std::size_t>> dynamic_axes_;  ///< The dynamic axes of each input tensor.
  std::vector<std::string> named_data_keys_;
};

}  // namespace

format::PayloadContents read_payload(const format::PayloadSource& source) {
  // After the identifier, the header has the offset and size of a data segment, which the exporter leaves empty.
  constexpr std::uint64_t kHeaderBytes = 24;
  if (!format::has_magic(source.bytes, 4, "MLX0") || source.bytes.size() < kHeaderBytes)
    throw_error("the payload is not an MLX graph of a known version (expected identifier MLX0)");
  const Blob flatbuffer = source.bytes.slice(kHeaderBytes, source.bytes.size() - kHeaderBytes);
  return MlxImporter(source, format::ensure_aligned(flatbuffer)).import_graph();
}

}  // namespace ptescope::backends::mlx
