#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "core/backends/mlx/node_types.h"
#include "core/format/flatbuffer_reader.h"

namespace ptescope::backends::mlx {

/// A register of the MLX interpreter. Tensor slots and scalar slots are numbered separately.
struct Slot {
  bool is_tensor = true;
  std::uint32_t index = 0;
  auto operator<=>(const Slot&) const = default;
};

/// A slot or a literal.
using Operand = std::variant<Slot, std::int64_t, bool, double, std::string>;

/// The operands of one parameter.
struct Argument {
  std::string_view parameter;
  FieldType type;
  bool is_list = false;
  std::vector<Operand> items = {};  ///< Empty for None and for an empty list.
};

struct Node {
  const NodeType* type = nullptr;   ///< Null if `type_code` is from a newer schema.
  int type_code = 0;                ///< The node's type in the union `OpNode` of ExecuTorch's MLX schema.
  bool has_unknown_fields = false;  ///< Whether its FlatBuffers table has a field after those that `type` lists.
  /// A node of an unknown type has only the argument `out`: each of its fields that could be a Tid.
  std::vector<Argument> arguments = {};

  bool is_operator(std::string_view name) const { return type && type->operator_name == name; }
  /// Returns an empty list if the node has no such parameter.
  const std::vector<Operand>& get_operands(std::string_view parameter) const;
  /// Returns the operands of a parameter whose fields are all integers.
  Shape get_integers(std::string_view parameter) const;
};

/// Verifies and reads the fields of `table`, which must be a verified table of `flatbuffer`.
Node read_node(int type_code, const flatbuffers::Table& table, const Blob& flatbuffer, format::ReadLimit& read_limit);

}  // namespace ptescope::backends::mlx
