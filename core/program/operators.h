#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ptescope::inline program {

/// How an operator accesses an argument. For a list, it applies to each item.
enum class AccessKind {
  Read,
  ShapeOnly,  ///< Only its shape and dtype are read.
  Write,      ///< Every element is overwritten.
  ReadWrite,  ///< Some elements are overwritten, and the others are preserved.
};

enum class OperatorKind {
  Elementwise,
  Reduction,
  Norm,
  Softmax,
  MatMul,
  Convolution,
  Pooling,  ///< Also resampling.
  Attention,
  Layout,  ///< Copies elements to indices that depend only on shapes and scalars.
  Gather,  ///< Reads at indices that depend on tensor data.
  Update,  ///< Returns one of its inputs with some elements replaced, as `index_put` does.
  Create,  ///< Creates a tensor from scalars or a shape, as `full` and `arange` do.
  Random,
  Quantize,
  Scalar,  ///< Returns an Int, Bool or Double.
  View,    ///< Reinterprets the bytes of argument 0 with another shape.
  Other,
};

std::string_view get_operator_kind_name(OperatorKind kind);
/// Whether `kind` is a tensor contraction: a matrix multiplication or a convolution.
constexpr bool is_contraction(OperatorKind kind) {
  return kind == OperatorKind::MatMul || kind == OperatorKind::Convolution;
}
/// Whether `kind` is one of ExecuTorch's primitive operators, which need no kernel library. Such an operator writes its
/// return slot (`KernelCall::result`) and has no out argument.
constexpr bool is_primitive(OperatorKind kind) { return kind == OperatorKind::Scalar || kind == OperatorKind::View; }

struct Parameter {
  std::string_view name;
  AccessKind access = AccessKind::Read;
};

/// The signature of a known operator. It is always the base of an `ops::OperatorDef`, which adds the semantics.
struct OperatorSpec {
  std::string_view name;  ///< With its overload: "aten::add.out".
  OperatorKind kind;
  std::vector<Parameter> parameters;  ///< In call order, without the return slot.

  std::optional<std::size_t> find_parameter_index(std::string_view parameter) const;

 protected:
  explicit OperatorSpec(OperatorKind kind) : kind(kind) {}
};

/// An entry of a method's operator list. `ops::make_operator` creates one.
struct Operator {
  std::string name;                    ///< Without the overload: "aten::add".
  std::string overload;                ///< For example "out". May be empty.
  const OperatorSpec* spec = nullptr;  ///< Null for an unknown operator. Otherwise every call matches the spec.

  std::string get_full_name() const { return overload.empty() ? name : name + '.' + overload; }
  /// "add", without the namespace. For display: several dialects use the same short names.
  std::string_view get_short_name() const;
  OperatorKind get_kind() const { return spec ? spec->kind : OperatorKind::Other; }
};

}  // namespace ptescope::inline program
