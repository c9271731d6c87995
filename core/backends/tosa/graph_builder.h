#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/program/program.h"

namespace ptescope::backends::tosa {

/// PyTorch's scalar type codes for TOSA's FP8E5M2 and FP8E4M3.
inline constexpr DType kFloat8E5M2{23}, kFloat8E4M3{24};

struct TensorType {
  DType dtype = DType::UInt8;
  Shape sizes = {};  ///< A negative size is dynamic.
  /// Empty, unless `dtype` and `sizes` cannot describe the tensor. It then names the element type or layout, such as
  /// "block_scaled", and the calls that use the tensor are opaque.
  std::string_view unsupported_format = {};
};

/// One operator of a TOSA flatbuffer or of a SPIR-V graph.
struct Node {
  std::string name = {};  ///< Without the dialect: "conv2d".
  std::vector<ValueId> inputs = {};
  /// Keyed by the parameter names in operators.cpp. The value of an enumeration attribute is an Int with TOSA's code,
  /// and that of a list attribute is an IntList or a constant tensor.
  std::map<std::string_view, ValueId> attributes = {};
  std::vector<ValueId> outputs = {};
};

/// Builds a graph of `tosa::` operators. The TOSA reader and the VGF reader share it.
class GraphBuilder {
 public:
  explicit GraphBuilder(std::string graph_name);

  /// Adds a tensor that has no value until `add_input` or a call defines it.
  ValueId add_tensor(const TensorType& type, std::string name = {});
  /// Throws if `data` is too short. `encoding` is null unless the elements are packed.
  ValueId add_constant(const TensorType& type, const Blob& data, std::string name = {},
                       std::shared_ptr<const TensorEncoding> encoding = nullptr);
  /// Makes the tensor `id` a variable, which is mutable state that persists across executions. Its data, if it has any,
  /// is its initial value. Throws if the tensor has an encoding.
  void mark_as_variable(ValueId id);
  void add_input(ValueId id);
  void add_output(ValueId id);

  /// Adds one instruction, which is opaque unless `node` matches the definition of its operator. Throws if an input is
  /// not yet defined, or if an output other than a variable is already defined.
  void add_node(const Node& node);
  /// Adds one opaque instruction. Throws in the same cases as `add_node`.
  void add_opaque_call(std::string_view full_name, std::vector<ValueId> inputs, std::vector<ValueId> outputs);

  /// Marks the tensors in `ids`, and in the lists among `ids`, as used, so that `finish` keeps them. Throws if one of
  /// them is not yet defined.
  void record_reads(std::span<const ValueId> ids);

  /// Returns the elements of a constant integer tensor with at most 32 elements, or nullopt for any other value.
  std::optional<Shape> find_constant_integers(ValueId id) const;

  /// Returns the graph. Each unused tensor, such as a constant that was converted to a literal, is replaced with None.
  Method finish() &&;

  /// The graph under construction. The readers add literals and scalar instructions to it directly.
  Method method;

 private:
  /// Returns nullopt if `node` does not match the parameters of `spec`. Leaves `KernelCall::op` unset.
  std::optional<KernelCall> bind_arguments(const Node& node, const OperatorSpec& spec);
  /// Returns `id` in the form that `parameter` requires, or kNoValue if it has no such form.
  ValueId convert_argument(std::string_view parameter, ValueId id);
  /// Returns the elements of a constant tensor with at most 32 elements, or nullopt for any other value.
  std::optional<std::vector<Value>> find_constant_elements(ValueId id) const;
  /// Marks the tensors `ids` as defined and used. Throws if one is already defined and is not a variable.
  void record_writes(std::span<const ValueId> ids);
  std::string describe_operand(ValueId id) const;

  std::set<ValueId> defined_tensors_;
  std::set<ValueId> variables_;
  std::set<ValueId> used_tensors_;  ///< The graph's inputs and outputs, and the operands of its instructions.
  std::map<ValueId, std::string_view> unsupported_formats_;  ///< Each non-empty `TensorType::unsupported_format`.
};

/// Returns the element of type `dtype` at `element` as a Bool, an Int or a Double.
Value read_scalar_literal(DType dtype, const std::byte* element);

}  // namespace ptescope::backends::tosa
