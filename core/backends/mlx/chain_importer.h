#pragma once

#include <map>
#include <set>
#include <vector>

#include "core/backends/mlx/ssa_builder.h"

namespace ptescope::backends::mlx {

/// What a payload declares before its first instruction.
struct GraphDeclarations {
  std::vector<std::vector<Node>> chains;
  std::vector<Tensor> constants;  ///< Indexed by tensor slot. The constants occupy the first slots.
  /// The mutable buffers and the mutated inputs. Each keeps one value, which is updated in place.
  std::map<Slot, ValueId> persistent_values;
  std::uint64_t first_output_index = 0;  ///< Tensor slots with a lower index are constants and inputs.
  std::uint64_t tensor_count = 0;        ///< The number of tensor slots, including the temporaries.
};

/// Converts instruction chains to instructions of a method. The chains of IfNode and ScanNode are inlined, with jumps.
class ChainImporter {
 public:
  ChainImporter(Method& method, SsaBuilder& builder, const GraphDeclarations& graph, format::ReadLimit& read_limit)
      : method_(method), builder_(builder), graph_(graph), read_limit_(read_limit) {}

  /// MLX runs the init chain once, when the delegate is loaded. The imported instructions run in every call instead.
  /// That gives the same results unless a node accesses a persistent value, so such a node becomes opaque.
  void import_init_chain(std::int64_t chain_index);
  /// `depth` is the number of IfNodes and ScanNodes that enclose the chain.
  void import_chain(std::int64_t chain_index, int depth = 0);
  /// Returns the current value of `slot`. An undefined slot becomes a result of the last node of an unknown type.
  /// Throws an Error if there is no such node.
  ValueId read_slot(Slot slot);

 private:
  using Definitions = std::map<Slot, SsaBuilder::Definition>;
  using NamedValues = std::vector<std::pair<std::string_view, ValueId>>;

  /// Consumes the chain's length from `read_limit_`. Throws an Error if `chain_index` or `depth` is out of range.
  const std::vector<Node>& get_chain(std::int64_t chain_index, int depth) const;
  SsaBuilder::Definition get_or_add_definition(Slot slot);
  /// Adds the current definition of each slot that `node` or its chains may write, except the persistent ones.
  void collect_overwritten_definitions(const Node& node, int depth, Definitions& definitions);
  /// Makes `value` the current definition of `slot`. For a persistent slot, instead adds an instruction that copies
  /// `value` into the slot's persistent value.
  void write_slot(Slot slot, ValueId value);
  ValueId read_operand(const Operand& operand);
  ValueId read_argument(const Argument& argument);
  bool accesses_persistent_value(const Node& node) const;

  /// Passes None for each parameter that `arguments` lacks, and ignores an argument that matches no parameter.
  void add_call(std::string_view operator_name, const NamedValues& arguments);
  /// Adds a call of a scalar operator, and returns its result. The result is a new value if `result` is kNoValue.
  ValueId add_scalar_call(std::string_view operator_name, std::vector<ValueId> arguments, ValueId result = kNoValue);
  OperatorId get_or_add_operator(std::string_view name);

  void import_if(const Node& node, int depth);
  void import_scan(const Node& node, int depth);
  void import_unknown_node(const Node& node);
  bool try_fold_transpose(const Node& node);
  /// Returns the operator that computes `node`, or an empty name if it has no definition for these arguments.
  std::string_view select_operator(const Node& node) const;
  void import_operator(const Node& node);

  Method& method_;
  SsaBuilder& builder_;
  const GraphDeclarations& graph_;
  format::ReadLimit& read_limit_;
  std::map<std::string_view, OperatorId> operator_ids_;
  ValueId unknown_node_results_ = kNoValue;  ///< The result list of the last node of an unknown type.
  bool is_init_chain_ = false;
};

}  // namespace ptescope::backends::mlx
