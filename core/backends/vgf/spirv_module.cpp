#include "core/backends/vgf/spirv_module.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/format/flatbuffer_reader.h"

namespace ptescope::backends::vgf {
namespace {

/// Also limits the nesting depth of composite constants, which have one level per axis.
constexpr std::size_t kMaxTensorRank = 16;

/// Returns the index of the result id among the operands of an instruction that defines a type, a constant or an
/// instruction set. Returns nullopt for any other `op`.
std::optional<std::size_t> find_result_index(SpirvOp op) {
  using enum SpirvOp;
  switch (op) {
    case ExtInstImport:
    case TypeBool:
    case TypeInt:
    case TypeFloat:
    case TypeArray:
    case TypeStruct:
    case TypeTensor:
    case TypeGraph:
      return 0;
    case ConstantTrue:
    case ConstantFalse:
    case Constant:
    case ConstantComposite:
    case ConstantNull:
    case ConstantCompositeReplicate:
    case GraphConstant:
      return 1;
    default:
      return std::nullopt;
  }
}

}  // namespace

std::uint32_t SpirvInstruction::get_operand(std::size_t index) const {
  if (index >= operands.size())
    throw_error("a SPIR-V instruction with opcode {} has only {} operands", to_index(op), operands.size());
  return operands[index];
}

std::string_view SpirvInstruction::get_string(std::size_t index) const {
  constexpr std::size_t kMaxStringBytes = 1024;
  const std::span<const std::uint32_t> words = operands.subspan(std::min(index, operands.size()));
  const std::string_view text(reinterpret_cast<const char*>(words.data()),
                              std::min(words.size_bytes(), kMaxStringBytes));
  if (!text.contains('\0'))
    throw_error("a SPIR-V instruction with opcode {} has no string of less than {} bytes", to_index(op),
                kMaxStringBytes);
  return text.substr(0, text.find('\0'));
}

SpirvModule::SpirvModule(std::span<const std::uint32_t> words, format::ReadLimit& read_limit)
    : read_limit_(read_limit) {
  constexpr std::uint32_t kMagicNumber = 0x07230203;
  constexpr std::size_t kHeaderWordCount = 5;
  if (words.size() < kHeaderWordCount || words[0] != kMagicNumber) throw_error("a graph module is not SPIR-V");
  for (words = words.subspan(kHeaderWordCount); !words.empty();) {
    // The first word of an instruction has its word count in the high 16 bits, and its opcode in the low 16 bits.
    const std::size_t word_count = words[0] >> 16;
    if (word_count == 0 || word_count > words.size())
      throw_error("a SPIR-V instruction has {} words, but {} remain in its module", word_count, words.size());
    const SpirvInstruction instruction{static_cast<SpirvOp>(words[0] & 0xffff), words.subspan(1, word_count - 1)};
    if (const auto result_index = find_result_index(instruction.op)) {
      definitions_.emplace(instruction.get_operand(*result_index), instruction);
    } else {
      instructions_.push_back(instruction);
    }
    words = words.subspan(word_count);
  }
}

const SpirvInstruction* SpirvModule::find_definition(std::uint32_t id) const {
  const auto entry = definitions_.find(id);
  return entry == definitions_.end() ? nullptr : &entry->second;
}

const SpirvInstruction& SpirvModule::get_definition(std::uint32_t id) const {
  const SpirvInstruction* definition = find_definition(id);
  if (!definition) throw_error("the SPIR-V id {} is not defined by a supported instruction", id);
  return *definition;
}

tosa::TensorType SpirvModule::get_element_type(std::uint32_t type_id) const {
  struct ScalarType {
    SpirvOp op;
    std::uint32_t bit_count;
    std::optional<std::uint32_t> float_encoding;  ///< SPIR-V's FPEncoding operand, which IEEE 754 types omit.
    DType dtype;
  };
  using enum SpirvOp;
  static constexpr auto kTypes = std::to_array<ScalarType>({{TypeInt, 8, {}, DType::Int8},
                                                            {TypeInt, 16, {}, DType::Int16},
                                                            {TypeInt, 32, {}, DType::Int32},
                                                            {TypeInt, 64, {}, DType::Int64},
                                                            {TypeFloat, 16, {}, DType::Float16},
                                                            {TypeFloat, 32, {}, DType::Float32},
                                                            {TypeFloat, 16, 0, DType::BFloat16},
                                                            {TypeFloat, 8, 4214, tosa::kFloat8E4M3},
                                                            {TypeFloat, 8, 4215, tosa::kFloat8E5M2}});
  const SpirvInstruction* type = find_definition(type_id);
  if (type && type->op == TypeBool) return {DType::Bool};
  for (const ScalarType& candidate : kTypes) {
    if (!type || type->op != candidate.op || type->get_operand(1) != candidate.bit_count) continue;
    const bool has_encoding = type->op == TypeFloat && type->operands.size() > 2;
    if (candidate.float_encoding == (has_encoding ? std::optional(type->operands[2]) : std::nullopt))
      return {candidate.dtype};
  }
  return {.unsupported_format = "unknown_dtype"};
}

tosa::TensorType SpirvModule::get_tensor_type(std::uint32_t type_id) const {
  const SpirvInstruction* definition = find_definition(type_id);
  if (!definition || definition->op != SpirvOp::TypeTensor) return {.unsupported_format = "unknown_type"};
  tosa::TensorType type = get_element_type(definition->get_operand(1));
  constexpr std::int64_t kDynamicSize = -1;
  // The operands are the result id, the element type, and optionally the rank and then the shape.
  if (definition->operands.size() < 3) return {type.dtype, {}, "unranked"};
  const auto rank = static_cast<std::uint64_t>(get_integer(definition->operands[2]));
  if (rank > kMaxTensorRank) throw_error("tensor rank {} exceeds the limit of {}", rank, kMaxTensorRank);
  type.sizes =
      definition->operands.size() < 4 ? Shape(rank, kDynamicSize) : get_shape_array(definition->operands[3], rank);
  return type;
}

Shape SpirvModule::get_shape_array(std::uint32_t id, std::size_t rank) const {
  const SpirvInstruction& array = get_definition(id);
  Shape sizes(rank);
  // The element ids start at operand 2, after the result type and the result id.
  for (std::size_t axis = 0; axis < rank && array.op != SpirvOp::ConstantNull; ++axis)
    sizes[axis] = get_integer(array.get_operand(array.op == SpirvOp::ConstantCompositeReplicate ? 2 : 2 + axis));
  return sizes;
}

Value SpirvModule::get_scalar(std::uint32_t id) const {
  const SpirvInstruction& constant = get_definition(id);
  const tosa::TensorType type = get_element_type(constant.get_operand(0));
  if (!type.unsupported_format.empty()) return Null{};
  // `fill_elements` indirectly calls `get_scalar` to read the shape of a replicated part, so rejecting composites here
  // prevents infinite recursion.
  if (constant.op == SpirvOp::ConstantComposite || constant.op == SpirvOp::ConstantCompositeReplicate)
    throw_error("the SPIR-V constant {} is not a scalar", id);
  std::array<std::byte, 8> bytes{};
  fill_elements(std::span(bytes).first(get_element_bytes(type.dtype)), id, get_element_bytes(type.dtype), /*depth=*/0);
  return tosa::read_scalar_literal(type.dtype, bytes.data());
}

std::int64_t SpirvModule::get_integer(std::uint32_t id) const {
  const Value value = get_scalar(id);
  if (!std::holds_alternative<std::int64_t>(value)) throw_error("the SPIR-V id {} is not an integer constant", id);
  return std::get<std::int64_t>(value);
}

Blob SpirvModule::read_elements(std::uint32_t id, const tosa::TensorType& type) const {
  const std::uint64_t byte_count = format::make_validated_tensor(type.dtype, type.sizes).get_size_bytes();
  read_limit_.consume_bytes(byte_count);
  std::vector<std::byte> bytes(byte_count);
  if (byte_count > 0) fill_elements(bytes, id, get_element_bytes(type.dtype), /*depth=*/0);
  return Blob::from_vector(std::move(bytes));
}

void SpirvModule::fill_elements(std::span<std::byte> bytes, std::uint32_t id, std::size_t element_bytes,
                                int depth) const {
  const SpirvInstruction& constant = get_definition(id);
  const auto require_valid = [&](bool is_valid) {
    if (!is_valid) throw_error("the SPIR-V constant {} does not match its type", id);
  };
  require_valid(std::cmp_less_equal(depth, kMaxTensorRank) && bytes.size() % element_bytes == 0);
  switch (constant.op) {
    case SpirvOp::ConstantNull:
    case SpirvOp::ConstantFalse:
      return;  // `bytes` starts as zeros.
    case SpirvOp::ConstantTrue:
      bytes[0] = std::byte{1};
      return;
    case SpirvOp::Constant: {
      const std::span<const std::byte> literal = std::as_bytes(constant.operands.subspan(2));
      require_valid(bytes.size() == element_bytes && element_bytes <= literal.size());
      std::ranges::copy(literal.first(element_bytes), bytes.begin());
      return;
    }
    case SpirvOp::ConstantComposite: {
      const std::span<const std::uint32_t> part_ids = constant.operands.subspan(2);
      require_valid(!part_ids.empty() && bytes.size() % part_ids.size() == 0);
      const std::size_t part_bytes = bytes.size() / part_ids.size();
      for (std::size_t index = 0; index < part_ids.size(); ++index)
        fill_elements(bytes.subspan(index * part_bytes, part_bytes), part_ids[index], element_bytes, depth + 1);
      return;
    }
    case SpirvOp::ConstantCompositeReplicate: {
      // The replicated value is one element, or a slice whose own type gives its size.
      const std::uint32_t part_id = constant.get_operand(2);
      const std::uint32_t part_type_id = get_definition(part_id).get_operand(0);
      const std::size_t part_bytes = get_element_count(get_tensor_type(part_type_id).sizes) * element_bytes;
      require_valid(part_bytes > 0 && bytes.size() % part_bytes == 0);
      fill_elements(bytes.first(part_bytes), part_id, element_bytes, depth + 1);
      for (std::size_t offset = part_bytes; offset < bytes.size(); ++offset) bytes[offset] = bytes[offset - part_bytes];
      return;
    }
    default:
      require_valid(false);
  }
}

}  // namespace ptescope::backends::vgf
