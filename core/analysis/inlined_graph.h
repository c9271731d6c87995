#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/analysis/analysis.h"
#include "core/ops/operator_def.h"

namespace ptescope::analysis {

enum class DefinitionId : std::int32_t {};

/// One version of the contents of a storage: its contents at the start of the call, or those that an operation writes.
struct Definition {
  const Tensor* tensor = nullptr;     ///< Null for a scalar.
  std::optional<int> producer_index;  ///< Index into `InlinedGraph::operations`. Nullopt for initial contents.
  std::optional<int> input_index;     ///< For an input of the outermost method: its index in `Method::inputs`.
  std::optional<int> state_index;     ///< For the initial contents of state: its index in `MethodAnalysis::state`.
  bool is_constant = false;           ///< Whether it is constant data that no instruction writes.
  bool is_in_payload = false;
};

/// A read of a definition.
struct DefinitionUse {
  DefinitionId definition{};
  ValueId value = kNoValue;  ///< The operand, which may be a view of the definition's tensor.
  bool is_shape_only = false;
};

/// An instruction of the method or of a payload. A delegate call is an operation only if its payload is opaque.
struct InlinedOperation {
  const MethodAnalysis* graph = nullptr;  ///< The method or the payload that contains the instruction.
  int instruction_index = 0;              ///< In `graph`.
  int outer_index = 0;  ///< The index in the outermost method of the instruction, or of the enclosing delegate call.
  const KernelCall* call = nullptr;       ///< Null unless the instruction is a kernel call.
  const ops::OperatorDef* def = nullptr;  ///< Never null. It has only defaults unless `call` has a known operator.
  std::span<const DefinitionUse> uses;    ///< In argument order.
  std::span<const DefinitionId> results;

  /// Returns the argument for `parameter`, or kNoValue.
  ValueId find_argument(std::string_view parameter) const;
  /// Returns the definition that `value` reads, or the first one if `value` spans several storages. Returns nullopt if
  /// the operation does not read the elements of `value`, as for a literal.
  std::optional<DefinitionId> find_definition(ValueId value) const;
  const Tensor* get_tensor(ValueId value) const { return graph->method->get_tensor(value); }
};

/// A method in static single assignment form, with the graph of each payload inlined at each of its calls. A read
/// refers to the preceding write in program order, regardless of jumps.
class InlinedGraph {
 public:
  /// Treats further payloads as opaque once 2,000,000 storages and instructions are inlined.
  explicit InlinedGraph(const MethodAnalysis& analysis);
  InlinedGraph(const InlinedGraph&) = delete;
  InlinedGraph& operator=(const InlinedGraph&) = delete;

  /// Returns the operation that writes `id`, or null if `id` is the initial contents of a storage.
  const InlinedOperation* find_producer(DefinitionId id) const;
  /// Returns the first operation of the instruction at `outer_index` in the outermost method. The instruction must not
  /// be a delegate call.
  const InlinedOperation& get_operation(int outer_index) const;

  /// The definitions of one state buffer at the start and at the end of a call.
  struct StateVersions {
    DefinitionId initial{};
    DefinitionId final{};
  };

  std::vector<InlinedOperation> operations;  ///< In execution order.
  IdVector<DefinitionId, Definition> definitions;
  /// Parallel to `MethodAnalysis::state`. Nullopt for a buffer of a delegate that is not inlined.
  std::vector<std::optional<StateVersions>> state_versions;

 private:
  friend class GraphInliner;
  std::vector<DefinitionUse> uses_;
  std::vector<DefinitionId> results_;
};

/// Returns, for each instruction, whether it is in a branch or in the body of a loop.
std::vector<bool> find_control_flow_instructions(const Method& method);

/// Returns the operand of a matmul or a convolution that holds its activations, or kNoValue for another operation.
ValueId find_activation_operand(const InlinedOperation& operation);
/// Returns the other factor of a matmul or a convolution, whether or not it is constant, or else kNoValue.
ValueId find_weight_operand(const InlinedOperation& operation);

/// Returns, for each definition that is computed only from constants and literals, the constant with the most elements
/// among those. A constant maps to itself. Any other definition, and one that depends on no constant, maps to nullopt.
IdVector<DefinitionId, std::optional<DefinitionId>> find_source_constants(const InlinedGraph& graph);

/// Returns the quantized tensor that `id` is, or whose dequantized values it holds. A tensor counts as quantized if it
/// has quantization parameters or an integer dtype of at most 16 bits. The dequantization may be one operator, or be
/// decomposed into a cast, a subtraction and a multiplication. Follows only first operands, through 7 operations at
/// most.
std::optional<DefinitionId> find_quantized_source(const InlinedGraph& graph, DefinitionId id);

}  // namespace ptescope::analysis
