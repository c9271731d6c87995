#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "core/ops/axes.h"
#include "core/ops/operator_def.h"

/// Tiling along an axis on which each result element depends on a sliding window of the input. The input ranges of
/// adjacent tiles then overlap, and the overlap is called a halo. A call's first result is the first operand that it
/// writes, other than scratch.
namespace ptescope::ops {

/// The indices [begin, end) along one axis.
struct IndexRange {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  std::int64_t get_length() const { return end - begin; }
  bool operator==(const IndexRange&) const = default;
};

/// The padding that a tile of a call may have along the tiled axis.
enum class TilePadding {
  Any,             ///< Each side has its own amount.
  NoneOrOriginal,  ///< Either 0 on both sides or that of the untiled call, as when one amount applies to both sides.
  Original,        ///< Only that of the untiled call.
};

/// The padding on one side of an axis, and the item of an integer list argument that states it.
struct PaddingItem {
  std::int64_t amount = 0;
  int argument_index = -1;  ///< -1 if no argument states it.
  int item_index = 0;
  Shape list = {};  ///< All items of the argument.
};

/// How a call's first result depends on its inputs along one axis. Result index `i` is computed from the `extent`
/// input indices that start at `i * stride - before.amount`. Indices outside the input are padding.
struct Window {
  /// Per operand: its axis that is tiled, or `kReplicatedAxis` for scratch and for an input that every tile reads
  /// entirely. A tiled result other than the first, such as the indices of a max pool, has unspecified values.
  std::vector<int> operand_axes;
  std::int64_t input_size = 0;  ///< The size of the tiled axis in each tiled input.
  std::int64_t result_size = 0;
  std::int64_t extent = 1;  ///< The dilated kernel size.
  std::int64_t stride = 1;
  PaddingItem before = {};
  PaddingItem after = {};
  TilePadding tile_padding = TilePadding::Any;
  std::int64_t min_input_length = 1;  ///< The kernel behaves differently, or needs other scratch, on a shorter input.
  /// The kernel rounds differently unless a tile's result begins and ends at multiples of this, or at `result_size`.
  std::int64_t alignment = 1;
};

/// One call that computes a part of a result. Its scratch arguments have the sizes of the untiled call's.
struct WindowTile {
  IndexRange input;   ///< The range of each tiled input that the call reads.
  IndexRange result;  ///< The indices of the untiled result to which the elements of the call's result correspond.
  std::int64_t padding_before = 0;
  std::int64_t padding_after = 0;
};

/// Returns the window of `call` along `axis` of its first result. Returns nullopt if the operator has no window rule,
/// if that rule rejects the axis or the arguments, or if the axis is dynamic. `operands` is `get_tensor_operands`.
std::optional<Window> find_window(const SymbolicShapes& shapes, const KernelCall& call,
                                  const std::vector<Operand>& operands, int axis);

/// Returns a tile that computes at least the nonempty range `required` of the result, or nullopt if its input would be
/// too short. The tile is larger where `window` restricts its padding or its alignment.
/// With `TilePadding::Any` and an alignment of 1, `WindowTile::result` equals `required`.
std::optional<WindowTile> make_window_tile(const Window& window, IndexRange required);

/// Returns the part of `tile.result` that equals the untiled result. The remaining elements, at its ends, are computed
/// from padding where the untiled call reads input. Returns nullopt if `window` does not allow `tile`.
std::optional<IndexRange> find_valid_range(const Window& window, const WindowTile& tile);

/// Returns the integer lists that replace arguments of the untiled call in `tile`, by argument index.
std::map<int, Shape> get_tile_arguments(const Window& window, const WindowTile& tile);

/// The argument of a `WindowRule`, which fills in `window`. `find_window` sets its sizes and the results' axes.
struct WindowContext {
  const SymbolicShapes& shapes;
  const KernelCall& call;
  const std::vector<Operand>& operands;
  const Tensor& input;  ///< The first operand.
  const Tensor& result;
  int axis;  ///< The axis of `result` to tile.
  Window window;

  /// Returns the literal integers of the argument `parameter`, or an empty list if it is absent or computed.
  Shape get_literals(std::string_view parameter) const;
  /// Returns the index of `axis` among the `spatial_rank` spatial axes, or nullopt if it is not one of them.
  std::optional<int> find_spatial_index(int spatial_rank) const;
  /// Tiles the first operand along `axis`, and sets the extent and stride of spatial axis `spatial_index` from
  /// `kernel_size` and the arguments `stride` and `dilation`. Returns false if one of them is invalid.
  bool set_geometry(std::int64_t kernel_size, int spatial_index);
  /// Like `set_geometry`, with the kernel size from the argument `kernel_size`.
  bool set_pool_geometry(int spatial_index);
  /// Sets `padding` to item `item_index` of the argument `parameter`. A list of one item stands for `item_count` equal
  /// ones. Returns false unless the list has `item_count` literal items and the selected one is a valid size.
  bool read_padding(PaddingItem& padding, std::string_view parameter, int item_index, int item_count) const;
  /// Sets both sides to the item `spatial_index` of the argument `padding`, which has one item per spatial axis.
  /// Sets `window.tile_padding` to `NoneOrOriginal`, since a tile cannot pad one side alone.
  bool read_symmetric_padding(int spatial_index, int spatial_rank);
};

/// Each of these follows the signature of an ATen operator: `convolution`, a 2-D pool and `constant_pad_nd`.
WindowRule map_convolution_window, map_pool2d_window, map_constant_pad_window;

}  // namespace ptescope::ops
