#include "core/program/operators.h"

#include <algorithm>
#include <utility>

namespace ptescope::inline program {

std::string_view get_operator_kind_name(OperatorKind kind) {
  switch (kind) {
    case OperatorKind::Elementwise:
      return "elementwise";
    case OperatorKind::Reduction:
      return "reduction";
    case OperatorKind::Norm:
      return "norm";
    case OperatorKind::Softmax:
      return "softmax";
    case OperatorKind::MatMul:
      return "matrix product";
    case OperatorKind::Convolution:
      return "convolution";
    case OperatorKind::Pooling:
      return "pooling";
    case OperatorKind::Attention:
      return "attention";
    case OperatorKind::Layout:
      return "layout";
    case OperatorKind::Gather:
      return "gather";
    case OperatorKind::Update:
      return "update";
    case OperatorKind::Create:
      return "creation";
    case OperatorKind::Random:
      return "random";
    case OperatorKind::Quantize:
      return "quantization";
    case OperatorKind::Scalar:
      return "scalar";
    case OperatorKind::View:
      return "view";
    case OperatorKind::Other:
      return "other";
  }
  std::unreachable();
}

std::optional<std::size_t> OperatorSpec::find_parameter_index(std::string_view parameter) const {
  const auto it = std::ranges::find(parameters, parameter, &Parameter::name);
  if (it == parameters.end()) return std::nullopt;
  return it - parameters.begin();
}

std::string_view Operator::get_short_name() const {
  const std::size_t separator_index = name.rfind("::");
  return std::string_view(name).substr(separator_index == std::string::npos ? 0 : separator_index + 2);
}

}  // namespace ptescope::inline program
