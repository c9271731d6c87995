#include "core/backends/espnn/reader.h"

#include <array>

#include "core/backends/flatbuffer_payload.h"
#include "core/backends/payload_fields.h"
#include "core/ops/operator_def.h"

namespace ptescope::backends::espnn {
namespace {

/// The location of one integer argument, or of a list of integers, in an operation's parameter block.
struct ParameterField {
  std::uint64_t offset = 0;  ///< In bytes from the start of the block.
  int count = 0;  ///< 1 for an integer, 2 for a list of two, and 0 for an unused element of `OperationLayout::fields`.
  bool is_byte = false;  ///< Whether an integer is an unsigned byte. Otherwise it has 32 bits.
};

struct OperationLayout {
  std::string_view name;
  std::size_t input_count = 0;                ///< 0 if the operator takes any number of inputs, as one tensor list.
  std::array<ParameterField, 6> fields = {};  ///< The operator's parameters between its inputs and `out`, in order.
};

/// The `{offset, count, is_byte}` of `stride`, `padding`, `dilation`, `groups`, `min` and `max`.
constexpr std::array<ParameterField, 6> kConvolutionFields{
    {{2, 2, true}, {4, 2, true}, {6, 2, true}, {8, 1}, {12, 1}, {16, 1}}};
/// The `{offset, count, is_byte}` of `kernel_size`, `stride` and `padding`.
constexpr std::array<ParameterField, 6> kPoolFields{{{0, 2, true}, {2, 2, true}, {4, 2, true}}};
constexpr std::uint8_t kDepthwiseOpcode = 1, kTransposedOpcode = 15;

/// Indexed by opcode. Each row is `{name, input_count, fields}`; operators.cpp names the parameters in `fields`.
constexpr auto kOperationLayouts = std::to_array<OperationLayout>({
    {"espnn::conv2d", 3, kConvolutionFields},
    {"espnn::depthwise_conv2d", 3, kConvolutionFields},
    {"espnn::relu6", 1, {{{0, 1}, {4, 1}}}},
    {"espnn::add", 2, {{{28, 1}, {32, 1}}}},
    {"espnn::global_avg_pool2d", 1},
    {"espnn::linear", 3, {{{0, 1}, {4, 1}}}},
    {"espnn::flatten", 1},
    {"espnn::max_pool2d", 1, kPoolFields},
    {"espnn::avg_pool2d", 1, kPoolFields},
    {"espnn::concat"},
    {"espnn::lut", 1},
    {"espnn::mul", 2, {{{8, 1}, {12, 1}}}},
    {"espnn::softmax", 1},
    {"espnn::copy"},
    {"espnn::upsample", 1},
    {"espnn::transpose_conv2d", 3, {{{8, 2}, {16, 2}, {32, 2}, {40, 1}, {44, 1}, {48, 1}}}},
});

/// An element of the payload's tensor table, as it is stored.
struct TensorRecord {
  /// The bits of `flags`.
  static constexpr std::uint8_t kConstant = 1, kQuantized = 2, kInput = 4, kOutput = 8, kState = 16;

  std::uint32_t id;
  std::uint32_t data_offset;  ///< In bytes from the start of the constant section. Only for a constant or a state.
  std::uint8_t dtype;
  std::uint8_t flags;
  std::uint16_t rank;
  std::array<std::int32_t, 4> sizes;
  float scale;
  std::int32_t zero_point;
};
static_assert(sizeof(TensorRecord) == 36);

/// An element of the payload's operation table, as it is stored. `inputs` and `outputs` hold tensor ids.
struct OperationRecord {
  std::uint8_t id;
  std::uint8_t opcode;
  std::uint8_t input_count;
  std::uint8_t output_count;
  std::array<std::uint32_t, 6> inputs;
  std::array<std::uint32_t, 2> outputs;
  std::uint32_t parameter_offset;  ///< In bytes from the start of the parameter section.
  std::uint32_t parameter_bytes;
};
static_assert(sizeof(OperationRecord) == 44);

Tensor import_tensor(const TensorRecord& record, const Blob& constants) {
  constexpr std::array kDTypes{DType::Float32, DType::Int8, DType::UInt8, DType::Int32};  // Codes 1 to 4.
  if (record.dtype == 0 || record.dtype > kDTypes.size())
    throw_error("tensor {} has the unknown dtype {}", record.id, record.dtype);
  if (record.rank > record.sizes.size()) throw_error("tensor {} has the invalid rank {}", record.id, record.rank);
  Tensor tensor = format::make_validated_tensor(kDTypes[record.dtype - 1],
                                                {record.sizes.begin(), record.sizes.begin() + record.rank});
  if (record.flags & TensorRecord::kQuantized) {
    tensor.quantization =
        std::make_shared<const Quantization>(Quantization{.scale = record.scale, .zero_point = record.zero_point});
  }
  if (record.flags & (TensorRecord::kConstant | TensorRecord::kState)) {
    tensor.source = DataSource::Embedded;
    tensor.data = constants.slice(record.data_offset, tensor.get_size_bytes());
    if (record.rank == 4) tensor.dim_order = {0, 2, 3, 1};  // Channels-last.
  }
  return tensor;
}

/// Converts an XTS3 payload to a Method. The tensors are the first values, so a tensor's id is also its ValueId.
class Xts3Importer {
 public:
  explicit Xts3Importer(const format::PayloadSource& source) : reader_(source.bytes, /*offset=*/4) {
    graph_.graph_traits = {.is_backend_graph = true, .has_device_tensors = true};
  }

  Method import_graph() && {
    const auto version = reader_.read<std::uint16_t>();
    if (version < 5 || version > 8) throw_error("the payload has the unknown version {}", version);
    tensor_count_ = reader_.read<std::uint32_t>();
    const std::uint64_t operation_count = reader_.read<std::uint32_t>();
    const auto parameter_bytes = reader_.read<std::uint32_t>(), constant_bytes = reader_.read<std::uint32_t>();
    if (version >= 6) {
      const auto input_count = reader_.read<std::uint16_t>(), output_count = reader_.read<std::uint16_t>();
      graph_.inputs = read_tensor_ids(input_count);
      graph_.outputs = read_tensor_ids(output_count);
    }
    std::vector<ValueId> state_pairs;  // Each state buffer, followed by the tensor that is copied to it after a call.
    if (version >= 8) {
      const auto state_count = reader_.read<std::uint16_t>();
      reader_.read<std::uint16_t>();  // Reserved.
      state_pairs = read_tensor_ids(2 * state_count);
    }
    if (version >= 7) reader_.skip_padding(4);
    ByteReader tensors(reader_.read_bytes(tensor_count_ * sizeof(TensorRecord)));
    ByteReader operations(reader_.read_bytes(operation_count * sizeof(OperationRecord)));
    const Blob parameters = reader_.read_bytes(parameter_bytes);
    const Blob constants = reader_.read_bytes(constant_bytes);

    while (!tensors.is_at_end()) {
      const auto record = tensors.read<TensorRecord>();
      const ValueId id = graph_.values.add(import_tensor(record, constants));
      if (record.id != to_index(id)) throw_error("tensor {} has the id {}", to_index(id), record.id);
      if (version == 5 && (record.flags & TensorRecord::kInput)) graph_.inputs.push_back(id);
      if (version == 5 && (record.flags & TensorRecord::kOutput)) graph_.outputs.push_back(id);
    }
    while (!operations.is_at_end()) add_operation(operations.read<OperationRecord>(), parameters);
    for (std::size_t i = 0; i < state_pairs.size(); i += 2) {
      graph_.instructions.push_back(
          {KernelCall{ops::get_or_add_operator(graph_, "espnn::update_state"), {state_pairs[i + 1], state_pairs[i]}}});
    }
    return std::move(graph_);
  }

 private:
  ValueId get_tensor_value(std::uint32_t id) const {
    if (id >= tensor_count_) throw_error("tensor id {} is out of range (count: {})", id, tensor_count_);
    return static_cast<ValueId>(id);
  }

  std::vector<ValueId> read_tensor_ids(int count) {
    std::vector<ValueId> ids(count);
    for (ValueId& id : ids) id = get_tensor_value(reader_.read<std::uint32_t>());
    return ids;
  }

  ValueId add_field(const ParameterField& field, const Blob& parameters) {
    ByteReader reader(parameters, field.offset);
    std::vector<std::int64_t> integers(field.count);
    for (std::int64_t& integer : integers)
      integer = field.is_byte ? reader.read<std::uint8_t>() : reader.read<std::int32_t>();
    return field.count == 1 ? graph_.values.add(integers[0]) : add_int_list(graph_, integers);
  }

  /// Sets the dim order of `weight` for a depthwise or transposed convolution, whose filters are not channels-last.
  void set_filter_layout(std::uint8_t opcode, ValueId weight) {
    auto& tensor = std::get<Tensor>(graph_.values[weight]);
    if (tensor.sizes.size() != 4) return;
    if (opcode == kDepthwiseOpcode) tensor.dim_order = {1, 2, 3, 0};
    if (opcode == kTransposedOpcode) tensor.dim_order = make_contiguous_dim_order(4);
  }

  void add_operation(const OperationRecord& record, const Blob& all_parameters) {
    if (record.input_count > record.inputs.size() || record.output_count > record.outputs.size())
      throw_error("an operation has {} inputs and {} outputs", record.input_count, record.output_count);
    std::vector<ValueId> inputs, outputs;
    for (const std::uint32_t id : std::span(record.inputs).first(record.input_count))
      inputs.push_back(get_tensor_value(id));
    for (const std::uint32_t id : std::span(record.outputs).first(record.output_count))
      outputs.push_back(get_tensor_value(id));
    const OperationLayout* layout =
        record.opcode < kOperationLayouts.size() ? &kOperationLayouts[record.opcode] : nullptr;
    if (!layout || outputs.size() != 1 || (layout->input_count != 0 && layout->input_count != inputs.size())) {
      const OperatorId op = get_or_add_opaque_operator(graph_, fmt::format("espnn::opcode_{}", record.opcode));
      graph_.instructions.push_back({KernelCall{op, inputs, graph_.values.add(TensorList{outputs})}});
      return;
    }
    if (inputs.size() > 1) set_filter_layout(record.opcode, inputs[1]);
    KernelCall call{ops::get_or_add_operator(graph_, layout->name),
                    layout->input_count == 0 ? std::vector{graph_.values.add(TensorList{inputs})} : inputs};
    const Blob parameters = all_parameters.slice(record.parameter_offset, record.parameter_bytes);
    for (const ParameterField& field : layout->fields) {
      if (field.count > 0) call.args.push_back(add_field(field, parameters));
    }
    call.args.push_back(outputs[0]);
    graph_.instructions.push_back({std::move(call)});
  }

  ByteReader reader_;
  Method graph_{"espnn"};
  std::uint64_t tensor_count_ = 0;
};

}  // namespace

format::PayloadContents read_payload(const format::PayloadSource& source) {
  if (!format::has_magic(source.bytes, 0, "XTS3")) throw_error("the payload does not start with XTS3");
  source.read_limit.consume_bytes(source.bytes.size());
  return {.graph = Xts3Importer(source).import_graph()};
}

}  // namespace ptescope::backends::espnn
