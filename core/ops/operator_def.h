#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "core/program/program.h"

/// The semantics of each operator. Passes, rules and the verifier query `OperatorDef` instead of testing names.
namespace ptescope::ops {

class ShapeContext;
struct TileContext;
struct CostContext;
class CallValidator;
struct WindowContext;

/// Sets the symbolic shapes of a call's results, or the value of its scalar result. See shape_context.h.
using ShapeRule = void(ShapeContext&);
/// Maps one result axis to the operands, and returns whether the call can be tiled along it. See tile_rules.h.
using TileRule = bool(TileContext&);
/// Describes the sliding window of a call along one result axis, and returns whether it has one. See window_rules.h.
using WindowRule = bool(WindowContext&);
/// Returns the FLOPs of a call at the upper bounds of its shapes. See cost_rules.h.
using CostRule = double(const CostContext&);
/// Reports the violations of a kernel's preconditions that `Requires` cannot express. See call_validator.h.
using ValidationRule = void(CallValidator&);

/// The library that provides an operator's kernel.
enum class KernelLibrary {
  None,     ///< The operator occurs only inside a delegate's payload.
  Runtime,  ///< Built into the ExecuTorch runtime, so every build has it.
  Portable,
  Optimized,  ///< Has no portable kernel.
  Quantized,
  Llm,
  CortexM,
  Cadence,
};

/// Whether `library` is for one vendor's processors, and must be linked explicitly.
constexpr bool is_vendor_library(KernelLibrary library) {
  return library == KernelLibrary::CortexM || library == KernelLibrary::Cadence;
}
/// Whether `library` is one of ExecuTorch's general-purpose libraries, whose kernels are called stock kernels.
constexpr bool is_stock_library(KernelLibrary library) {
  return library != KernelLibrary::None && !is_vendor_library(library);
}

/// Whether the argument is temporary memory of the kernel. It is written, but is not a result.
constexpr bool is_scratch(const Parameter& parameter) {
  return parameter.access == AccessKind::Write && parameter.name.ends_with("scratch");
}

/// How a stock kernel behaves when its result has the same address and size as an operand.
enum class InPlaceSafety {
  Unsafe,
  Safe,         ///< Each element is read before it is overwritten.
  SelfCopying,  ///< Correct with common C libraries, but the kernel calls `memcpy` with two equal pointers.
};

/// Which overlaps of an input and a result are known to give wrong values.
enum class ForbiddenOverlap {
  Unknown,  ///< An overlap in a memory plan is assumed to be intentional.
  Partial,  ///< Every overlap, except when each result element has the address of its own input element.
  Any,
};

/// The dim orders for which the portable kernel computes correct values, as of ExecuTorch 1.7.
enum class DimOrderSupport {
  ContiguousOnly,
  SameAndContiguous,  ///< Like `ContiguousOnly`, and the kernel also checks that all operands have one dim order.
  ContiguousOutput,   ///< Inputs may have any dim order.
  SameForAll,         ///< Any dim order, provided that all operands have the same one.
  Any,
  SameInputAndOutput,  ///< `input` and `out` must have one dim order. The other operands may have any.
};

/// How a stock kernel indexes the non-contiguous operands that it does not reject.
enum class DimOrderIndexing {
  Declared,               ///< Each operand by its own dim order.
  AllAsContiguous,        ///< Every operand as if it were contiguous.
  OutputAsContiguous,     ///< Inputs are read by their strides, and outputs are written sequentially.
  SourceAsContiguous,     ///< Only the argument `source` is read sequentially.
  OutputInInputDimOrder,  ///< The output is written in the dim order of the first input.
};

/// Which operands' element values can make a kernel fail.
enum class DataRejection {
  AnyOperand,
  Never,
  InvalidIndex,        ///< The elements of `index`, `indices`, `mask`, `offsets` or `repeats`.
  IntegerZeroDivisor,  ///< The elements of `other`, if the result is an integer tensor.
};

/// The parameter list of a kernel whose only data checks are that its indices are in range, or `None` for any other
/// kernel. See `get_index_checks`.
enum class IndexCheckKind {
  None,
  IndexSelect,  ///< (self, dim, index, out). A negative index is rejected.
  Index,        ///< (self, indices, out)
  IndexPut,     ///< (self, indices, values, accumulate, out). Each index is checked just before its element is written.
};

/// The conditions that an operator's kernel imposes on the addresses, dim orders and elements of its operands.
struct OperandConstraints {
  ForbiddenOverlap forbidden_overlap = ForbiddenOverlap::Unknown;
  DimOrderSupport dim_orders = DimOrderSupport::ContiguousOnly;
  DimOrderIndexing indexing = DimOrderIndexing::Declared;
  DataRejection data_rejection = DataRejection::AnyOperand;
  IndexCheckKind index_checks = IndexCheckKind::None;
};

/// Preconditions of a kernel on the types, dtypes, ranks and values of its arguments, in the notation of
/// preconditions.h.
struct Requires {
  std::string_view text;
};

/// How an operator copies elements of `self` to its results, which may have another dtype or dim order. Names in
/// backticks are parameters that the operator must have. See copy_rules.h.
enum class CopyKind {
  None,
  Identity,
  Assign,    ///< Copies `src`, broadcast to the shape of `self`.
  Reshape,   ///< Keeps the logical order of the elements.
  Expand,    ///< Broadcasts to `size`.
  Repeat,    ///< `repeats`
  Permute,   ///< `dims`
  SwapAxes,  ///< `dim0`, `dim1`
  ReverseAxes,
  Slice,           ///< `dim`, `start`, `end`, `step`
  MultiAxisSlice,  ///< `offsets`, `sizes`
  Narrow,          ///< `dim`, `start`, `length`
  Select,          ///< `dim`, `index`
  Split,           ///< The results are consecutive slices along `dim`.
  Concat,          ///< Joins `tensors` along the existing axis `dim`.
  Stack,           ///< Joins `tensors` along the new axis `dim`.
};

enum class Trait {
  /// The kernel returns an empty result of the correct shape when an axis that it does not reduce has size 0.
  AcceptsEmptyOperands,
  /// `OperandConstraints::indexing` applies only if the first input and the output are both channels-last. The kernel
  /// rejects other non-contiguous operands.
  RequiresSameDimOrder,
  RejectsBeforeWriting,  ///< Every data check precedes the first write to the result.

  UpdatesSelf,           ///< Updates its first argument and returns it, as `copy_` does.
  NoReturnSlot,          ///< The serialized arguments do not end with the extra one that holds the return value.
  StacksLoopOutput,      ///< Its first argument grows by one row in each iteration of a loop.
  HasDummyOutput,        ///< The kernel never writes `out`.
  ReturnsUninitialized,  ///< The kernel only sets the shape of its result.

  ChannelsLast,           ///< Images are logically [N, H, W, C], not [N, C, H, W].
  TransposedConvolution,  ///< Transposed, although it has no `transposed` argument.
  SequenceBeforeHeads,    ///< Attention over [batch, tokens, heads, size], unless `is_seq_at_dim_2` is true.

  Addition,         ///< Adds its first two arguments elementwise.
  Modulo,           ///< The remainder of its first argument divided by its second.
  BatchedMatMul,    ///< Multiplies two rank-3 tensors.
  LogSoftmax,       ///< A softmax that returns logarithms.
  EmbeddingLookup,  ///< Returns the rows of `weight` that `indices` selects.
  FillsWithScalar,  ///< Has no tensor input. Every element of the result is `fill_value` or `s`.
  Quantizes,
  Dequantizes,

  /// Appends to a KV cache that the runner owns. `format::bind_runner_cache` sets its caches and its `window`.
  UsesRunnerCache,
  /// If its first argument is an input of a backend's graph, the update also reaches the delegate call's argument.
  UpdatesDelegateArgument,
  MayOmitSecondaryResults,  ///< A result after the first may be declared empty, and is then not computed.
  /// Its kernel may take scratch memory from the runtime's temporary allocator.
  AllocatesTemporaryMemory,
  SkipsUnplannedIndices,  ///< The kernel does not write the result `indices` if it has no memory.
  /// The kernel writes `out0` in the dim order of `input`, and `out1` in that of `weight`.
  WritesGradientsInOperandOrder,
};

/// Everything that is known about one operator. Every default is the conservative choice: it disables the
/// transformations that depend on the field. Definitions are built by `OperatorTable`, in operator_table.h.
struct OperatorDef : OperatorSpec {
  OperatorDef(OperatorKind kind, KernelLibrary library) : OperatorSpec(kind), library(library) {}

  KernelLibrary library;
  InPlaceSafety in_place = InPlaceSafety::Unsafe;
  OperandConstraints constraints;
  CopyKind copy_kind = CopyKind::None;
  ShapeRule* infer_shape = nullptr;     ///< If null, dynamic results get opaque sizes and the call may fail.
  TileRule* map_tiled_axis = nullptr;   ///< If null, calls are never tiled.
  CostRule* count_flops = nullptr;      ///< If null, the cost is unknown.
  std::bitset<64> traits;               ///< Indexed by `Trait`.
  std::vector<Requires> preconditions;  ///< Those of the operator's group, then those of its row.
  ValidationRule* validate_call = nullptr;
  WindowRule* map_window = nullptr;  ///< If null, calls are never tiled with a halo.

  bool has(Trait trait) const { return traits[std::to_underlying(trait)]; }
};

/// The definitions of every dialect, including those of the backends.
std::span<const OperatorDef> get_operator_table();
/// Returns the definition of `full_name`, such as "aten::add.out", or null.
const OperatorDef* find_operator(std::string_view full_name);

/// Returns the definition of `op`. For an unknown operator, every field has its default and the name is empty.
const OperatorDef& get_def(const Operator& op);
inline const OperatorDef& get_def(const Method& method, const KernelCall& call) {
  return get_def(method.operators[call.op]);
}

/// Splits `full_name` into name and overload, and looks up its definition. `spec` is null for an unknown operator.
Operator make_operator(std::string_view full_name);
/// Returns the ID of the operator `full_name` in `method`, adding it if necessary.
OperatorId get_or_add_operator(Method& method, std::string_view full_name);

}  // namespace ptescope::ops
