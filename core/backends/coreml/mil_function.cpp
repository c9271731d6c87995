// The field numbers are those of MIL.proto in coremltools.

#include "core/backends/coreml/mil_function.h"

#include <algorithm>

#include "core/format/flatbuffer_reader.h"

namespace ptescope::backends::coreml {
namespace {

struct MilDataType {
  int code;  ///< The value of the enum `DataType` in MIL.proto.
  std::string_view name;
  DType dtype;
  int packed_bit_count = 0;  ///< The width in bits of a sub-byte integer type, and otherwise 0.
};

constexpr int kStringTypeCode = 2;
constexpr MilDataType kMilDataTypes[] = {
    {1, "bool", DType::Bool},       {10, "fp16", DType::Float16},   {11, "fp32", DType::Float32},
    {12, "fp64", DType::Float64},   {13, "bf16", DType::BFloat16},  {21, "int8", DType::Int8},
    {22, "int16", DType::Int16},    {23, "int32", DType::Int32},    {24, "int64", DType::Int64},
    {25, "int4", DType::Int8, 4},   {31, "uint8", DType::UInt8},    {32, "uint16", DType::UInt16},
    {33, "uint32", DType::UInt32},  {34, "uint64", DType::UInt64},  {35, "uint4", DType::UInt8, 4},
    {36, "uint2", DType::UInt8, 2}, {37, "uint1", DType::UInt8, 1}, {38, "uint6", DType::UInt8, 6},
    {39, "uint3", DType::UInt8, 3},
};

/// Parses the message `ValueType`. Returns nullopt unless it is a numeric tensor of a known rank.
std::optional<TensorType> parse_tensor_type(const ProtobufMessage& value_type) {
  const ProtobufMessage tensor = value_type.get_field(/*tensorType*/ 1);
  const auto* data_type = std::ranges::find(kMilDataTypes, tensor.get_integer(/*dataType*/ 1), &MilDataType::code);
  if (data_type == std::ranges::end(kMilDataTypes)) return std::nullopt;
  TensorType type{data_type->dtype, data_type->packed_bit_count};
  Shape known_sizes;
  for (const ProtobufMessage& dimension : tensor.get_repeated_field(/*dimensions*/ 3)) {
    if (dimension.get_field(/*unknown*/ 2).get_integer(/*variadic*/ 1)) return std::nullopt;
    const auto constant = dimension.find_field(/*constant*/ 1);
    known_sizes.push_back(constant ? constant->get_integer(/*size*/ 1) : 1);
    type.sizes.push_back(constant ? known_sizes.back() : kUnknownSize);
  }
  if (tensor.get_integer(/*rank*/ 2) != std::ssize(type.sizes)) return std::nullopt;
  format::make_validated_tensor(type.dtype, std::move(known_sizes));
  return type;
}

/// Parses the repeated field `number` of `parent`, whose items are `NamedValueType` messages.
std::vector<MilVariable> parse_variables(const ProtobufMessage& parent, int number) {
  std::vector<MilVariable> variables;
  for (const ProtobufMessage& variable : parent.get_repeated_field(number)) {
    const ProtobufMessage type = variable.get_field(/*type*/ 2);
    const auto state = type.find_field(/*stateType*/ 5);
    variables.push_back({variable.get_string(/*name*/ 1),
                         parse_tensor_type(state ? state->get_field(/*wrappedType*/ 1) : type), state.has_value()});
  }
  return variables;
}

class FunctionParser {
 public:
  FunctionParser(const Blob& model_file, const Blob& weight_file)
      : model_file_(model_file), weight_file_(weight_file) {}

  /// Parses the operations of the message `Block`, which is nested in `depth` other blocks.
  std::vector<MilOperation> parse_operations(const ProtobufMessage& block, int depth) const {
    constexpr int kMaxBlockDepth = 16;
    if (depth > kMaxBlockDepth) throw_error("MIL blocks are nested more than {} levels deep", kMaxBlockDepth);
    std::vector<MilOperation> operations;
    for (const ProtobufMessage& operation : block.get_repeated_field(/*operations*/ 3))
      operations.push_back(parse_operation(operation, depth));
    return operations;
  }

 private:
  MilOperation parse_operation(const ProtobufMessage& message, int depth) const {
    MilOperation operation{message.get_string(/*type*/ 1), {}, parse_variables(message, /*outputs*/ 3)};
    if (operation.type.empty()) throw_error("a MIL operation has no type");
    for (const ProtobufMessage& entry : message.get_repeated_field(/*inputs*/ 2)) {
      MilArgument& argument = operation.arguments.emplace_back(entry.get_string(/*key*/ 1));
      for (const ProtobufMessage& binding : entry.get_field(/*value*/ 2).get_repeated_field(/*arguments*/ 1)) {
        const auto value = binding.find_field(/*value*/ 2);
        argument.operands.push_back(value ? parse_value(*value) : MilOperand{binding.get_string(/*name*/ 1)});
      }
    }
    if (operation.type.starts_with("const")) {
      for (const ProtobufMessage& entry : message.get_repeated_field(/*attributes*/ 5)) {
        const std::string_view key = entry.get_string(/*key*/ 1);
        if (key != "name") operation.arguments.push_back({key, {parse_value(entry.get_field(/*value*/ 2))}});
      }
    }
    for (const ProtobufMessage& block : message.get_repeated_field(/*blocks*/ 4))
      operation.arguments.push_back({kBlocksParameter, collect_block_operands(block, depth + 1)});
    // The order of the entries of a map field is unspecified.
    std::ranges::stable_sort(operation.arguments, {}, &MilArgument::parameter);
    return operation;
  }

  std::vector<MilOperand> collect_block_operands(const ProtobufMessage& block, int depth) const {
    std::vector<MilOperand> operands;
    for (const MilOperation& operation : parse_operations(block, depth)) {
      for (const MilArgument& argument : operation.arguments) operands.append_range(argument.operands);
    }
    for (const ProtobufMessage& output : block.get_repeated_field(/*outputs*/ 2)) operands.push_back({output.bytes});
    return operands;
  }

  /// Parses the message `Value`.
  MilOperand parse_value(const ProtobufMessage& value) const {
    const ProtobufMessage value_type = value.get_field(/*type*/ 2);
    const ProtobufMessage immediate = value.get_field(/*immediateValue*/ 3).get_field(/*tensor*/ 1);
    if (value_type.get_field(/*tensorType*/ 1).get_integer(/*dataType*/ 1) == kStringTypeCode)
      return {.text = immediate.get_field(/*strings*/ 4).get_string(/*values*/ 1)};
    std::optional<TensorType> type = parse_tensor_type(value_type);
    if (!type) return {};
    if (std::ranges::contains(type->sizes, kUnknownSize)) throw_error("a MIL constant has an unknown size");
    const auto blob_reference = value.find_field(/*blobFileValue*/ 5);
    Blob data = blob_reference ? read_blob(*blob_reference) : read_immediate(immediate, type->dtype);
    if (data.size() != type->get_size_bytes())
      throw_error("a MIL constant of shape [{}] needs {} bytes, got {}", fmt::join(type->sizes, ", "),
                  type->get_size_bytes(), data.size());
    return {.constant = std::make_shared<const MilConstant>(*std::move(type), std::move(data))};
  }

  /// Reads the message `BlobFileValue`, which has the offset of a record in the weight file.
  Blob read_blob(const ProtobufMessage& reference) const {
    constexpr std::uint32_t kRecordSentinel = 0xDEADBEEF;
    if (const std::string_view path = reference.get_string(/*fileName*/ 1); path != "@model_path/weights/weight.bin")
      throw_error("a MIL constant is in the unknown weight file '{}'", path);
    const std::uint64_t offset = reference.get_integer(/*offset*/ 2);
    if (!weight_file_.has_range(offset, 24) || weight_file_.read<std::uint32_t>(offset) != kRecordSentinel)
      throw_error("the Core ML weight file has no record at offset {}", offset);
    // The 24-byte record has `kRecordSentinel` at byte 0, the data's size at byte 8, and the data's offset at byte 16.
    return weight_file_.slice(weight_file_.read<std::uint64_t>(offset + 16),
                              weight_file_.read<std::uint64_t>(offset + 8));
  }

  /// Returns the element bytes of the message `TensorValue`. It has one field per element type, and each of those is a
  /// message whose field number 1 holds the elements.
  Blob read_immediate(const ProtobufMessage& tensor, DType dtype) const {
    for (const int number : {/*floats*/ 1, /*doubles*/ 6, /*bytes*/ 7}) {
      if (const std::string_view bytes = tensor.get_field(number).get_string(1); !bytes.empty())
        return model_file_.slice(bytes.data() - model_file_.as_string_view().data(), bytes.size());
    }
    std::vector<std::uint8_t> bytes;
    for (const int number : {/*ints*/ 2, /*bools*/ 3, /*longInts*/ 5}) {
      for (const std::int64_t integer : tensor.get_field(number).get_integers(1)) {
        for (std::uint64_t index = 0; index < get_element_bytes(dtype); ++index) bytes.push_back(integer >> 8 * index);
      }
    }
    return Blob::from_vector(std::move(bytes));
  }

  const Blob& model_file_;
  const Blob& weight_file_;
};

}  // namespace

std::optional<DType> find_mil_dtype(std::string_view name) {
  const auto* it = std::ranges::find(kMilDataTypes, name, &MilDataType::name);
  return it == std::ranges::end(kMilDataTypes) ? std::nullopt : std::optional(it->dtype);
}

MilFunction parse_mil_function(const ProtobufMessage& function, const Blob& model_file, const Blob& weight_file) {
  const std::string_view opset = function.get_string(/*opset*/ 2);
  const auto block = function.find_map_value(/*block_specializations*/ 3, opset);
  if (!block) throw_error("the MIL function has no block for its opset '{}'", opset);
  return {parse_variables(function, /*inputs*/ 1),
          FunctionParser(model_file, weight_file).parse_operations(*block, /*depth=*/0)};
}

}  // namespace ptescope::backends::coreml
