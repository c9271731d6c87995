#pragma once

#include <cstdint>
#include <optional>
#include <stop_token>
#include <vector>

#include "core/ops/window_rules.h"
#include "core/plan/passes/rewrites.h"
#include "core/plan/split/tile_group.h"

/// Tiling with halos, also called patch-based inference. A chain is a sequence of consecutive operations that runs once
/// per tile, so that only its inputs and results exist in full. A row is one index of the tiled axis. Adjacent tiles
/// both compute the rows that their windows share. A window is an `ops::Window` here, and not the range of operations
/// that it is in tile_group.h. A full result is the untiled one, which exists only if it is live after the chain.
namespace ptescope::plan::splitting {

/// A tensor's memory as an array of `outer_size` × `row_count` × `row_bytes` bytes. `outer_size` is the product of
/// the sizes before the tiled axis in memory order, so a range of rows is a byte range if it is 1.
struct RowLayout {
  std::int64_t outer_size = 0;
  std::int64_t row_count = 0;
  std::int64_t row_bytes = 0;

  std::int64_t get_bytes(std::int64_t rows) const { return outer_size * rows * row_bytes; }
  bool operator==(const RowLayout&) const = default;
};

/// An operation that can run in tiles along one axis of its first result.
struct WindowedOp {
  /// An operand of which a tile reads a range of rows.
  struct Input {
    int operand_index = 0;
    BufferId buffer = kNoBuffer;
    int writer_index = -1;  ///< See `SplitContext::tileable_writer_index`.
    RowLayout layout;
    bool can_alias = false;    ///< Whether new tensors may be placed inside `buffer`.
    bool is_permuted = false;  ///< Whether its dim order differs from the default, which the slice kernel needs.
  };

  std::vector<ops::Operand> operands;
  ops::Window window;
  int result_index = 0;  ///< The index of the first result in `operands`.
  BufferId result_buffer = kNoBuffer;
  RowLayout result_layout = {};
  std::vector<Input> inputs = {};
  std::int64_t scratch_bytes = 0;
  std::int64_t unread_bytes_per_row = 0;  ///< Of the other results, which no operation reads.
  int written_tensor_count = 0;           ///< The number of nonempty results and scratch tensors.
  double work_per_row = 0;                ///< In FLOPs; a copied byte counts as one.

  int get_axis() const { return window.operand_axes[result_index]; }
};

/// Returns one entry for each axis along which operation `operation_index` can be tiled.
std::vector<WindowedOp> list_windowed_ops(const SplitContext& context, int operation_index);

/// What one operation of a chain does in one tile.
struct TileStep {
  ops::IndexRange required_rows;  ///< The smallest range with `owned_rows` and the rows that later steps read.
  /// The rows that this tile contributes to the full result. Empty if no operation after the chain reads the result.
  ops::IndexRange owned_rows;
  ops::WindowTile tile;
  bool writes_full_result = false;  ///< Whether the call writes directly into the buffer of the full result.
};

/// The operations from `first_index` to `get_last_index()`.
struct HaloChain {
  int first_index = 0;
  std::vector<const WindowedOp*> operations;

  int get_last_index() const { return first_index + int(operations.size()) - 1; }
  /// Whether `input` is written by an operation of the chain.
  bool is_internal(const WindowedOp::Input& input) const { return input.writer_index >= first_index; }
  /// Adds the entry of `candidates`, which describe operation `first_index - 1`, whose rows are those that the chain
  /// reads. Returns false if there is none. The chain keeps a pointer to the entry.
  bool try_prepend(const SplitContext& context, const std::vector<WindowedOp>& candidates);
  /// Sets `steps` to those of tile `tile_index`, one per operation. Returns false if a window rule does not allow them,
  /// or if a result has too few rows for `tile_count` tiles.
  bool plan_tile(const SplitContext& context, int tile_index, int tile_count, std::vector<TileStep>& steps) const;
  /// Returns the rows of `input` that are in memory during the tile with `steps`.
  ops::IndexRange get_available_rows(const WindowedOp::Input& input, const std::vector<TileStep>& steps) const;
  /// Whether `rows` of `input` must be copied, because they are not an aligned byte range that a tensor can alias.
  bool needs_copy(const WindowedOp::Input& input, const std::vector<TileStep>& steps, ops::IndexRange rows,
                  std::uint64_t alignment) const;
};

/// Returns the operations that replace `chain`. `HaloChain::plan_tile` must succeed for each of `tile_count` tiles.
std::vector<Operation> emit_chain_tiles(BufferGraph& graph, const SplitContext& context, const HaloChain& chain,
                                        int tile_count);

struct HaloLimits {
  std::optional<double> max_slowdown;  ///< As in `ReplanSettings`.
  std::int64_t max_growth_bytes = 0;   ///< Of the serialized method.
  std::int64_t max_ram_bytes = 0;      ///< Limits the peak live bytes plus the added calls' and tensors' metadata.
  bool can_slice = true;               ///< Whether `kSliceKernel` may be added.
  bool can_concatenate = true;         ///< Whether `kConcatKernel` may be added.
};

/// Tiles the disjoint chains that minimize the RAM within `limits`. If `limits.max_slowdown` is unset, it minimizes the
/// product of RAM and estimated time instead. Leaves `graph`, which `context` must describe, unchanged if no choice is
/// within `limits`.
SplitResult tile_with_halos(BufferGraph& graph, const SplitContext& context, const HaloLimits& limits,
                            const std::stop_token& stop_token);

}  // namespace ptescope::plan::splitting
