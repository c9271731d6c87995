#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/backends/tosa/graph_builder.h"

namespace ptescope::format {
class ReadLimit;
}

namespace ptescope::backends::vgf {

/// The instructions that graph modules use, from SPIR-V and its extensions SPV_ARM_graph and SPV_ARM_tensors.
enum class SpirvOp : std::uint16_t {
  ExtInstImport = 11,
  ExtInst = 12,
  TypeBool = 20,
  TypeInt = 21,
  TypeFloat = 22,
  TypeArray = 28,
  TypeStruct = 30,
  ConstantTrue = 41,
  ConstantFalse = 42,
  Constant = 43,
  ConstantComposite = 44,
  ConstantNull = 46,
  Decorate = 71,
  CompositeExtract = 81,
  TypeTensor = 4163,
  GraphConstant = 4181,
  GraphEntryPoint = 4182,
  Graph = 4183,
  GraphInput = 4184,
  GraphSetOutput = 4185,
  GraphEnd = 4186,
  TypeGraph = 4190,
  ConstantCompositeReplicate = 4461,
};

struct SpirvInstruction {
  SpirvOp op;
  std::span<const std::uint32_t> operands;  ///< Includes the result type and the result id.

  /// Throws if `index` is out of range.
  std::uint32_t get_operand(std::size_t index) const;
  /// Returns the NUL-terminated string that starts at operand `index`.
  std::string_view get_string(std::size_t index) const;
};

/// The instructions of a SPIR-V module, with lookup of its types and constants by id. Unless its comment says
/// otherwise, a function throws if the id is undefined or is not of the expected kind.
class SpirvModule {
 public:
  /// Keeps a reference to `words`.
  SpirvModule(std::span<const std::uint32_t> words, format::ReadLimit& read_limit);

  /// Returns all instructions, in order, except those that define a type, a constant or an instruction set.
  const std::vector<SpirvInstruction>& get_instructions() const { return instructions_; }
  /// Returns the type, constant or instruction set `id`, or null.
  const SpirvInstruction* find_definition(std::uint32_t id) const;
  const SpirvInstruction& get_definition(std::uint32_t id) const;

  /// If `type_id` is not a ranked tensor type with a known dtype, the result has an `unsupported_format`.
  tosa::TensorType get_tensor_type(std::uint32_t type_id) const;
  /// Returns a scalar constant as a Bool, an Int or a Double. Integers are signed, as in TOSA. Returns None
  /// for a constant of any other type.
  Value get_scalar(std::uint32_t id) const;
  std::int64_t get_integer(std::uint32_t id) const;
  /// Returns the elements of the constant `id`, whose type is `type`.
  Blob read_elements(std::uint32_t id, const tosa::TensorType& type) const;

 private:
  /// Returns the scalar type `type_id` as a tensor type of rank 0, which has an `unsupported_format` if it is unknown.
  tosa::TensorType get_element_type(std::uint32_t type_id) const;
  /// Returns the first `rank` integers of the constant array `id`.
  Shape get_shape_array(std::uint32_t id, std::size_t rank) const;
  /// Fills `bytes`, which must be zeroed, with the elements of the scalar or composite constant `id`. `depth` is the
  /// number of composites that enclose that constant.
  void fill_elements(std::span<std::byte> bytes, std::uint32_t id, std::size_t element_bytes, int depth) const;

  format::ReadLimit& read_limit_;
  std::vector<SpirvInstruction> instructions_;
  std::map<std::uint32_t, SpirvInstruction> definitions_;
};

}  // namespace ptescope::backends::vgf
