#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "core/analysis/analysis.h"
#include "core/backends/xnnpack/graph_terms.h"
#include "core/ops/window_rules.h"
#include "core/plan/transform_witness.h"

/// Repartitioning inlines the XNNPACK payloads of a method into one flat graph, tiles regions of that graph, groups its
/// delegated nodes into new calls, and writes the method again.
namespace ptescope::backends::xnnpack::repartition {

// Times are rough nanoseconds on one core. Only their ratios matter.
inline constexpr double kDelegateCallTime = 2000;   ///< The fixed cost of one delegate call.
inline constexpr double kNodeTime = 200;            ///< The fixed cost of one kernel call or delegated node.
inline constexpr double kStreamTimePerByte = 0.15;  ///< Copying a byte, or reading a weight that is not in the cache.
/// Building one byte of an indirection buffer: XNNPACK's table of pointers to the input pixels of each output pixel.
inline constexpr double kIndirectionTimePerByte = 0.5;

/// Identifies an axis of a buffer independently of the shape through which the buffer is viewed.
struct AxisKey {
  std::int64_t outer_size = 0;  ///< The product of the sizes before the axis.
  std::int64_t length = 0;
  bool is_outer_dynamic = false;
  bool is_dynamic = false;
  auto operator<=>(const AxisKey&) const = default;
};

/// A shape in memory order. Two views of one buffer have at most one dynamic axis each, so equal shapes of one buffer
/// are equal for all dynamic sizes.
struct FlatShape {
  Shape sizes;                     ///< The upper bound for a dynamic axis.
  std::uint32_t dynamic_axes = 0;  ///< Bit N is set if the size of axis N is known only at run time.

  bool is_dynamic(int axis) const { return (dynamic_axes >> axis & 1) != 0; }
  AxisKey get_axis_key(int axis) const;
  /// Returns a copy in which `axis` has the size `length`.
  FlatShape resize_axis(int axis, std::int64_t length) const;
  /// Whether a range of `axis` is one range of bytes with a fixed offset.
  bool has_contiguous_slices(int axis) const { return dynamic_axes == 0 && get_axis_key(axis).outer_size == 1; }
  bool operator==(const FlatShape&) const = default;
};

enum class FlatBufferId : std::int32_t {};
inline constexpr FlatBufferId kNoFlatBuffer{-1};

enum class BufferKind {
  Viewable,  ///< A contiguous tensor with one definition. Each operand may give it another shape.
  Fixed,     ///< A tensor or scalar with one definition, which is accessed only through `FlatBuffer::value`.
  /// Any other value, such as state or a constant. It keeps its address, and only barriers write it.
  Pinned,
};

/// The data of a tensor or a scalar, in the method or inside a payload.
struct FlatBuffer {
  BufferKind kind = BufferKind::Viewable;
  DType dtype = DType::Float32;
  FlatShape shape = {};      ///< The shape with which it is written.
  ValueId value = kNoValue;  ///< The method's value that must hold it; kNoValue if a new tensor may.
  std::uint64_t bytes = 0;   ///< The working memory that it occupies while it is live.
  /// Whether XNNPACK may fuse the buffer's producer with its only consumer, so that the two must stay in one call.
  bool is_fused = false;
  /// The buffer of which this one becomes a byte range once `replan` has removed the slice or concatenation between
  /// them, or kNoFlatBuffer. If it is set, `bytes` is 0.
  FlatBufferId container = kNoFlatBuffer;
};

struct FlatOperand {
  FlatBufferId buffer{};
  FlatShape shape;
  ValueId value = kNoValue;  ///< The argument in the node's own method or payload.
};

enum class NodeKind {
  Kernel,     ///< A kernel call without side effects.
  Delegated,  ///< A node of an XNNPACK payload.
  /// An instruction that writes a pinned buffer or has unknown effects, or a delegate call that is not inlined. No node
  /// moves across a barrier.
  Barrier,
  Slice,   ///< Inserted by tiling: copies `FlatNode::slice` of its input.
  Concat,  ///< Inserted by tiling: joins its inputs along the axis of `FlatNode::slice`.
};

struct NodeCost {
  double time = 0;
  double min_shape_time = 0;            ///< The time when every dynamic size is 1.
  std::uint64_t packed_bytes = 0;       ///< Its repacked weights.
  std::uint64_t indirection_bytes = 0;  ///< Its indirection buffer, if that persists between calls.
  std::uint64_t scratch_bytes = 0;      ///< The workspace that it needs besides its operands.
  /// The part of `scratch_bytes` that is an indirection buffer which repartitioning has made transient: the node then
  /// rebuilds it in the workspace on each call.
  std::uint64_t transient_bytes = 0;
  std::uint64_t pinned_bytes = 0;  ///< The pinned working memory that is live while it runs.
};

struct FlatNode {
  NodeKind kind = NodeKind::Kernel;
  int origin_index = 0;  ///< The index of the method's instruction that it comes from, or was inserted for.
  /// The shapes of the method or payload that has the node's instruction. Null for a slice or a concatenation.
  const ops::SymbolicShapes* shapes = nullptr;
  int instruction_index = 0;  ///< In that method or payload.
  /// The non-constant operands of a delegated node and of its attached nodes, or all operands of any other node.
  std::vector<FlatOperand> inputs = {};
  std::vector<FlatOperand> results = {};
  /// The instruction indices of the attached nodes, in execution order. An attached node has no `FlatNode`, and is
  /// copied into each payload that has this node. It computes an operand that cannot be an argument of a call: a
  /// dynamically quantized tensor, or a function of constants.
  std::vector<int> attached_indices = {};
  /// A hash of the operator, the literals, the element types and a payload's constants, including those of attached
  /// nodes. It excludes the shapes of the other operands, so that a tile has the signature of the untiled node.
  Hash64 signature = 0;
  bool is_identity = false;  ///< Whether its result has the bytes of its first input.
  bool can_run_in_place = false;
  bool begins_call = false;  ///< Whether a delegated node must be the first of its call.
  NodeCost cost = {};
  plan::AxisSlice slice = {};
  /// For a node of a tile: the index of the same node in the representative tile, whose grouping into calls the other
  /// tiles copy. -1 in the representative tile and for an untiled node.
  int representative_index = -1;
  int tile_count = 1;  ///< The number of tiles of its region; 1 outside a region.

  const Method& get_method() const { return shapes->get_method(); }
  const KernelCall& get_call() const { return *get_method().instructions[instruction_index].get_kernel_call(); }
  const ops::OperatorDef& get_def() const { return ops::get_def(get_method(), get_call()); }
};

/// A method without control flow, with its XNNPACK calls replaced by their nodes. It points into the method.
struct FlatGraph {
  std::vector<std::shared_ptr<const ops::SymbolicShapes>>
      shapes;  ///< Those of the method, then those of each inlined call.
  IdVector<FlatBufferId, FlatBuffer> buffers;
  std::vector<FlatNode> nodes;  ///< In execution order.
  std::vector<FlatOperand> outputs;
  IdVector<ValueId, FlatBufferId> value_buffers;  ///< Per value of the method; kNoFlatBuffer for a literal.
  int inlined_call_count = 0;

  const Method& get_method() const { return shapes.front()->get_method(); }
  /// Returns the size of `operand`, even if its buffer is not working memory.
  std::uint64_t get_operand_bytes(const FlatOperand& operand) const;
};

/// Builds the flat graph of a method that has no control flow and no hazard (live tensors that overlap in memory).
/// `terms` interns the constants, so the signatures of two graphs are comparable only if they share it. With
/// `should_elide_copies`, an identity node between viewable buffers is removed, and its result becomes a view of its
/// input, unless that result is an output of the method.
FlatGraph flatten_method(const analysis::MethodAnalysis& analysis, GraphTerms& terms, bool should_elide_copies);

/// The live ranges of the buffers of a flat graph, as node indices.
struct FlatLiveness {
  explicit FlatLiveness(const FlatGraph& graph);

  IdVector<FlatBufferId, int> producer_indices;  ///< -1 if no node writes the buffer.
  /// The node count for an output, and the producer's index for a buffer that nothing reads.
  IdVector<FlatBufferId, int> last_use_indices;
  IdVector<FlatBufferId, int> use_counts;  ///< The number of nodes that read the buffer, plus 1 for an output.
  std::vector<std::vector<FlatBufferId>> distinct_inputs;  ///< Per node.
  std::vector<std::uint64_t> entry_bytes;                  ///< The live bytes before each node, and after the last one.
  /// The footprint of each node: the bytes of its scratch and of all buffers that are live while it runs.
  std::vector<std::uint64_t> footprints;
};

/// How a node computes a range of one axis of its first result from ranges of its inputs.
struct AxisRule {
  std::vector<int> input_axes;   ///< Per input: the tiled axis, or `ops::kReplicatedAxis` if each tile reads it all.
  std::vector<int> result_axes;  ///< Per result.
  /// Nullopt if each index of the result depends only on the same index of the inputs.
  std::optional<ops::Window> window = std::nullopt;
};

/// Returns nullopt if `node` cannot be tiled along `axis` of its first result.
std::optional<AxisRule> find_axis_rule(const FlatGraph& graph, const FlatNode& node, int axis);

}  // namespace ptescope::backends::xnnpack::repartition
