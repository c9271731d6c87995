#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/program/operators.h"
#include "core/program/tensor.h"
#include "core/support/id_vector.h"

/// The in-memory program model. A .pte method, a delegate's payload and a nested program are all a `Method`.
/// The file and payload readers validate every index, so code that uses a `Program` need not. They do not check that an
/// argument has the type that its operator expects, nor that a placement lies inside its arena.
namespace ptescope::inline program {

enum class ValueId : std::int32_t {};
enum class OperatorId : std::int32_t {};
enum class DelegateId : std::int32_t {};

/// An absent item of a list of optional tensors, or an absent return slot.
inline constexpr ValueId kNoValue{-1};

/// Items are Int values, which an instruction may compute. Equal lists are shared between calls: never edit one.
struct IntList {
  std::vector<ValueId> items;
};
/// Items are Tensor values.
struct TensorList {
  std::vector<ValueId> items;
  bool has_optional_items = false;  ///< Items may be kNoValue.
};
using Null = std::monostate;
using Value = std::variant<Null, std::int64_t, bool, double, Tensor, std::string, IntList, std::vector<double>,
                           std::vector<bool>, TensorList>;

struct KernelCall {
  OperatorId op{};
  std::vector<ValueId> args;  ///< Out arguments included.
  /// The return slot: the extra value that ends the call's argument list in the file. Scalar operators and views write
  /// it; for other operators it repeats or aliases the out argument. `et_copy_index` has no return slot, and inside a
  /// payload only scalar operators have one.
  ValueId result = kNoValue;
  /// Only inside a payload: the backend-specific flag bits of the node that no argument represents.
  std::uint32_t backend_flags = 0;
};

/// Planned bytes that a delegate may use during one call.
struct ScratchBuffer {
  Placement placement;
  std::uint64_t bytes = 0;
};
/// `args` holds the inputs, then the outputs. `Dataflow` records the input count of each call.
struct DelegateCall {
  DelegateId delegate{};
  std::vector<ValueId> args;
  std::vector<ScratchBuffer> scratch;
};
/// Makes `to` an alias of `from`, without copying data.
struct MoveCall {
  ValueId from{};
  ValueId to{};
};
/// Jumps to the instruction at index `target` if `condition` is false. `target` may equal the number of instructions.
struct JumpFalseCall {
  ValueId condition{};
  int target = 0;
};
/// Releases the data of the tensor `value`.
struct FreeCall {
  ValueId value{};
};

struct SourceFrame {
  std::string file;
  int line = 0;
  std::string function;
  // `file`, `line` and `function` locate a line of the model's Python source.
  std::string code;  ///< The text of the source line.
};
/// The source location of an instruction, from the file's stack traces or from an ETRecord.
struct DebugOrigin {
  std::string node;                 ///< The graph node's name.
  std::string module;               ///< "layers.0.attention"
  std::vector<SourceFrame> frames;  ///< Outermost first.
};

struct Instruction {
  std::variant<KernelCall, DelegateCall, MoveCall, JumpFalseCall, FreeCall> call;
  std::shared_ptr<const DebugOrigin> origin = nullptr;
  std::optional<double> mean_seconds = std::nullopt;  ///< The mean execution time over the runs in an ETDump.
  std::uint32_t debug_handle = 0;  ///< Only inside a payload: the exporter's ID of the node, or 0 if it has none.

  const KernelCall* get_kernel_call() const { return std::get_if<KernelCall>(&call); }
  const DelegateCall* get_delegate_call() const { return std::get_if<DelegateCall>(&call); }
};

struct Method;

struct CompileSpec {
  std::string key;
  Blob value;
};

struct PayloadSummary;

struct Delegate {
  std::string backend;  ///< The backend ID, such as "XnnpackBackend".
  Blob payload;
  std::vector<CompileSpec> compile_specs;
  /// The payload's graph, converted to a `Method`, or null if the payload is opaque (ptescope cannot read its
  /// operators). A call's arguments are the graph's inputs, then its outputs. A constant that the graph writes is
  /// delegate-owned state.
  std::shared_ptr<const Method> graph;
  std::shared_ptr<const PayloadSummary> summary;  ///< Null unless the backend's payload reader provided one.
  std::string opaque_reason;                      ///< Why the payload of a known backend could not be imported.
  std::vector<std::string> named_data_keys;       ///< The named data that the payload is known to use.

  /// Returns how many of a call's arguments are inputs, or nullopt if the payload does not state it.
  std::optional<int> get_input_count() const;

  /// Whether the payload is itself a .pte file, whose FlatBuffers identifier is at bytes 4 to 7.
  bool is_nested_program() const { return payload.size() >= 8 && payload.as_string_view().substr(4, 4) == "ET12"; }
};

/// A buffer of planned memory: one entry of ExecuTorch's `non_const_buffer_sizes`.
struct Arena {
  std::uint64_t bytes = 0;
  Device device = {};
  std::string name = {};  ///< Only inside a payload: what its backend calls the region, such as "scratch".
};

/// How a backend's graph differs from a .pte method. All are false for a method and for a nested program.
struct GraphTraits {
  /// The backend allocates the tensors, and resizes them regardless of their declared sizes.
  bool is_backend_graph = false;
  /// The graph's inputs and outputs have the axes of the call's arguments in memory order, and not in logical order.
  bool uses_memory_order = false;
  /// The backend uploads each constant to a separate device tensor, which is state if the graph writes it. No other
  /// tensor is state.
  bool has_device_tensors = false;
  /// A vendor's compiler assigned the placements. Tensors may be strided or wrap around in a ring buffer, so their byte
  /// ranges may overlap while their elements do not. Arena 1 is the delegate's scratch buffer. Tensors that have the
  /// same arena and `Tensor::name` share a storage: the one with the highest value ID is the whole tensor, and each of
  /// the others is a slice of it that at most one instruction writes.
  bool has_vendor_placements = false;
};

struct Method {
  std::string name;
  IdVector<ValueId, Value> values;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<Instruction> instructions;
  IdVector<OperatorId, Operator> operators;
  IdVector<DelegateId, Delegate> delegates;
  /// The arena with ID N is `arenas[N - 1]`, since arena IDs start at 1.
  std::vector<Arena> arenas;
  std::string input_tree;         ///< The serialized pytree spec of the inputs, which applications may read.
  std::string output_tree;        ///< The serialized pytree spec of the outputs.
  bool has_stack_traces = false;  ///< Whether the file itself holds the frames of each instruction's origin.
  GraphTraits graph_traits = {};

  /// Returns the lowest value ID among the inputs, or 0 if there is no input. The exporter emits buffers, weights and
  /// inputs before computed values, so every lower ID is a placeholder for a buffer or a weight.
  ValueId get_placeholders_end() const;

  /// Returns null if `id` is kNoValue or the value is not a `T`.
  template <class T>
  const T* get_if(ValueId id) const {
    return id == kNoValue ? nullptr : std::get_if<T>(&values[id]);
  }
  const Tensor* get_tensor(ValueId id) const { return get_if<Tensor>(id); }
  /// Returns the items of a tensor list or an int list, or else `id` itself. kNoValue items are omitted.
  std::vector<ValueId> get_list_items(ValueId id) const;

  /// Returns the argument of `call` that the operator table names `parameter`, or kNoValue.
  ValueId find_argument(const KernelCall& call, std::string_view parameter) const;

  /// Whether the method only returns constants, as `get_max_seq_len` does.
  bool is_constant() const { return inputs.empty() && instructions.empty() && arenas.empty(); }
};

/// A blob that delegates or tensors reference by key.
struct NamedData {
  Blob data;
  std::optional<Tensor> layout = std::nullopt;  ///< The dtype, sizes and dim order, if a .ptd stores them.
  bool is_external = false;                     ///< From a .ptd.
};

/// A test case from a bundled program (.bpte). Its tensors include their data.
struct BundledTestCase {
  std::string method;  ///< The name of the method to call.
  std::vector<Value> inputs;
  std::vector<Value> expected_outputs;
};

/// A file that a program was read from.
struct SourceFile {
  std::filesystem::path path;
  Blob bytes;
};

/// Data that the program references but that could not be loaded.
struct MissingData {
  enum class Cause {
    NotSupplied,  ///< The data is external, and no data file was supplied.
    AbsentKey,    ///< The named data has no entry with the key.
    WrongLayout,  ///< The entry does not have the layout or the size that the program expects.
    OutOfRange,   ///< The data lies outside the buffer or segment that should contain it.
    Truncated     ///< The file ends before one of its segments does.
  };
  Cause cause{};
  std::string method;       ///< The name of the method that references the data. Empty for `Truncated`.
  std::string description;  ///< A key, or a tensor's description. Empty for `Truncated`.
  std::uint64_t bytes = 0;  ///< The size of the missing data.
};

/// A property of a file that ptescope's reader tolerates, and for which the ExecuTorch runtime refuses the file.
struct FormatViolation {
  enum class Kind {
    InlineConstants,  ///< The constants are in `Program.constant_buffer`, as old exporters wrote them.
    Malformed,        ///< For example, a field that the runtime requires is absent.
  };
  Kind kind{};
  std::string method;       ///< The name of the method that fails to load. Empty if the program fails to load.
  std::string description;  ///< A clause that states the violation.
};

struct Program {
  std::vector<Method> methods;
  std::map<std::string, NamedData, std::less<>> named_data;
  std::vector<BundledTestCase> bundled_test_cases;

  SourceFile file;
  Blob flatbuffer;                     ///< The part of the file that describes the program.
  std::vector<SourceFile> data_files;  ///< The .ptd files.
  std::vector<MissingData> missing_data;
  /// Fields from a newer schema version that the reader skipped. A program that has any cannot be written.
  std::vector<std::string> unknown_fields;
  std::vector<FormatViolation> format_violations;

  /// Whether the program was read from a .ptn, whose methods are backend graphs and have no memory plan.
  bool is_ptn() const { return !methods.empty() && methods.front().graph_traits.is_backend_graph; }
  const Method* find_method(std::string_view name) const;
  /// Returns the Int or Bool outputs of the constant method `name`, with lists flattened and a Bool as 0 or 1. Returns
  /// an empty list if there is no constant method of that name.
  std::vector<std::int64_t> get_metadata(std::string_view name) const;
};

/// Returns the operator's short name, such as "add"; a delegate's backend name; or "move", "jump" or "free".
std::string get_instruction_name(const Method& method, const Instruction& instruction);
/// A tensor's dtype and shape, or a literal: "-1", "[0, 2, 1]", "None".
std::string describe_value(const Method& method, ValueId id);

}  // namespace ptescope::inline program
