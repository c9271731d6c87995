#pragma once

#include <string_view>
#include <vector>

#include "core/ops/axes.h"
#include "core/ops/operator_def.h"

namespace ptescope::ops {

/// The argument of a `TileRule`. To tile a call is to compute its result in slices along one axis. The rule sets
/// `operand_axes` for the inputs that are sliced along with the result. `find_parallel_axes` then checks that each such
/// operand axis has the same size as `axis` of the result.
struct TileContext {
  const SymbolicShapes& shapes;
  const KernelCall& call;
  const std::vector<Operand>& operands;
  const Tensor& result;
  int rank;                       ///< Of `result`.
  int axis;                       ///< The axis of `result` to tile.
  std::vector<int> operand_axes;  ///< Per operand: the axis to slice, or `kReplicatedAxis`.

  const Tensor& get_tensor(std::size_t operand_index) const {
    return *shapes.get_method().get_tensor(operands[operand_index].value);
  }
  ValueId get_argument(std::string_view parameter) const { return shapes.get_method().find_argument(call, parameter); }
  /// Whether the argument `parameter` is an integer literal that selects an axis of `result` other than `axis`.
  bool differs_from_axis(std::string_view parameter) const;
  /// Sets `operand_axes` to `operand_axis` for each tensor of the argument `parameter`. Returns false if there is none.
  bool map_operand(std::string_view parameter, int operand_axis);
  /// Sets `operand_axes` for each input tensor of the argument `parameter` to the axis that broadcasting aligns with
  /// `axis`, unless the tensor lacks that axis or its size is 1. An empty `parameter` selects every input.
  void map_broadcast_operand(std::string_view parameter);
};

/// Each element is computed from the same element of the broadcast inputs.
TileRule tile_elementwise;
/// Tiles any axis of `self` except `dim`.
TileRule tile_except_dim;
/// Tiles any axis of `self` that is not in `dim`. Requires a `keepdim` parameter.
TileRule tile_reduction;
/// These tile any axis except the last two (2D) or the last three (3D). The call must read exactly one tensor.
TileRule tile_pool2d, tile_pool3d;

// Each of these follows the signature of the ATen operator that it is named after.
TileRule tile_permutation, tile_concatenation, tile_select, tile_squeeze;
TileRule tile_convolution, tile_mm, tile_addmm, tile_bmm, tile_linear;
TileRule tile_layer_norm, tile_batch_norm;
TileRule tile_index_select, tile_embedding;
/// For a quantized embedding. Like `tile_embedding`, but does not tile the last axis, which is the weight's columns.
TileRule tile_packed_embedding;

}  // namespace ptescope::ops
