#pragma once

#include <optional>
#include <string_view>

#include "core/program/program.h"

/// Maps MIL's calling conventions to the `mil::` operator definitions, whose parameters have ATen's names.
namespace ptescope::backends::coreml {

/// How a parameter of a `mil::` operator receives a constant operand. A literal is a scalar, list or string `Value`.
enum class ParameterForm {
  Tensor,           ///< A constant stays a tensor.
  TensorOrScalar,   ///< An uncompressed 0-d constant becomes a literal.
  TensorOrLiteral,  ///< A small uncompressed constant of any rank becomes a literal.
  Literal,          ///< The operand must be a string or a small uncompressed constant, and becomes a literal.
};

ParameterForm get_parameter_form(std::string_view parameter);

/// Returns the index in `spec` of the input parameter that MIL calls `mil_parameter`, or nullopt if there is none.
std::optional<std::size_t> find_mil_parameter(const OperatorSpec& spec, std::string_view mil_parameter);

/// Whether the results of a call do not depend on `mil_parameter`, or their declared types imply its value.
bool is_redundant_parameter(std::string_view mil_parameter);

/// Converts the literal arguments of `call` to the conventions of its definition `spec`, and supplies those that MIL
/// leaves implicit. Returns false if the definition does not describe this form of the operation.
bool normalize_call(Method& method, const OperatorSpec& spec, KernelCall& call);

}  // namespace ptescope::backends::coreml
