#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace ptescope::backends::mlx {

/// The type of a field in ExecuTorch's backends/mlx/serialization/schema.fbs. A Tid is the index of a `Slot` (node.h: a
/// register of the MLX interpreter) that holds a tensor, and a Vid is the index of one that holds a scalar.
/// node.cpp relies on the order: Bool to Float are the numbers, and all from Int8List on are the lists.
enum class FieldType {
  Bool,
  Int8,
  Int32,
  UInt32,
  UInt64,
  Float,
  String,
  Tid,
  Vid,
  IntOrVid,
  FloatOrVid,
  VidOrTid,
  IntOrVidOrTid,
  Int8List,
  Int32List,
  StringList,
  TidList,
  IntOrVidList,
};

struct Field {
  std::string_view name;
  FieldType type;
  /// The operator's parameter, which is `out` for the results. Consecutive fields with the same parameter form a list.
  /// A field without a parameter is not read.
  std::string_view parameter;
  /// The value of a numeric or Bool field that is absent from a node's FlatBuffers table. Nullopt if an absent field
  /// means None.
  std::optional<double> default_value = 0;
};

/// How the dtype of a node's results follows from its tensor operands, unless it has a `dtype` argument.
enum class DTypeRule {
  First,        ///< The first tensor operand's dtype, or int32 if there is no such operand.
  Promoted,     ///< The dtype that MLX promotes all tensor operands to.
  Floating,     ///< The promoted dtype, or float32 if that is not floating point.
  Accumulated,  ///< The first operand's, but int32 for a Bool or a narrower integer.
  Bool,
  UInt32,
  Cumulative,  ///< The first operand's dtype, but int32 for a Bool.
};

/// Describes one FlatBuffers table type of the union `OpNode` in ExecuTorch's MLX schema. `read_node` reads a node with
/// this description, because the accessors that flatc generates for these types are slow to compile.
struct NodeType {
  std::string_view table_name;
  std::string_view operator_name;
  DTypeRule dtype_rule;
  std::vector<Field> fields;  ///< Indexed by field id.
};

/// Returns the node types in the order of their type codes, which start at 1.
std::span<const NodeType> get_node_types();

}  // namespace ptescope::backends::mlx
