#pragma once

#include "core/ops/operator_def.h"
#include "core/runtime/ir/primitives.h"
#include "core/runtime/lowering/call_frame.h"
#include "core/support/error.h"

namespace ptescope::runtime {

/// Gives a lowering, the function that translates an operator to lazy tensors, access to one `KernelCall` instruction.
/// Arguments are looked up by their names in the operator schema. Unless documented otherwise, a getter throws an Error
/// if the argument has a different type. The getters that return plain integers specialize a symbolic argument: they
/// record a guard on its value (see `Trace`).
class Call {
 public:
  using Name = std::string_view;

  Call(CallFrame& frame, const KernelCall& call)
      : frame(frame), call_(call), def_(ops::get_def(frame.get_method(), call)) {}

  const ops::OperatorDef& get_def() const { return def_; }
  const std::vector<ValueId>& get_arguments() const { return call_.args; }
  /// Makes later reads and updates of complex operands use their real (0) or imaginary (1) component. The imaginary
  /// component of a real operand reads as zero, except that index and mask operands are read unchanged.
  void select_component(int component) { component_ = component; }
  /// Returns kNoValue if the operator has no argument `name`.
  ValueId get_value_id(Name name) const { return frame.get_method().find_argument(call_, name); }
  /// Returns true if the operator has the argument `name` and its value is not None.
  bool has_argument(Name name) const;
  bool is_tensor(Name name) const { return frame.find_declared_tensor(get_value_id(name)) != nullptr; }

  /// A quantized tensor of a delegate payload is returned dequantized.
  LazyTensor get_tensor(Name name) const { return get_tensor(get_value_id(name)); }
  std::optional<LazyTensor> get_optional_tensor(Name name) const;
  /// Returns a tensor list in which entries may be None.
  std::vector<std::optional<LazyTensor>> get_optional_tensors(Name name) const;
  std::vector<LazyTensor> get_tensors(Name name) const;
  Shape get_sizes(Name name) const { return frame.get_sizes(get_value_id(name)); }
  /// Returns a tensor argument, or a scalar argument as a 0-d tensor.
  LazyTensor get_operand(Name name) const;

  HostScalar get_scalar(Name name) const;
  /// Returns a scalar argument as an expression, which may be symbolic.
  Expr get_scalar_expr(Name name) const;
  Expr get_scalar_expr(Name name, const Expr& fallback) const {
    return has_argument(name) ? get_scalar_expr(name) : fallback;
  }
  std::int64_t get_int(Name name) const { return frame.get_trace().specialize_scalar(get_scalar(name)); }
  std::int64_t get_int(Name name, std::int64_t fallback) const { return has_argument(name) ? get_int(name) : fallback; }
  /// Returns an integer argument. Throws unless it is in [`min_value`, INT32_MAX].
  int get_checked_int(Name name, int min_value = 1) const;
  double get_double(Name name) const;
  double get_double(Name name, double fallback) const { return has_argument(name) ? get_double(name) : fallback; }
  /// Returns false if the argument is absent or None.
  bool get_bool(Name name) const { return get_int(name, 0) != 0; }
  /// A single integer is returned as a list of length 1, and None as an empty list.
  Shape get_int_list(Name name) const;
  /// Returns `length` integers in [`min_value`, INT32_MAX], or throws. An empty list is replaced by `fallback`, and a
  /// single integer is repeated.
  Shape get_checked_int_list(Name name, std::size_t length, int min_value, const Shape& fallback = {}) const;
  /// `get_double_list` and `get_bool_list` return an empty list if the argument is absent or has another type.
  std::vector<double> get_double_list(Name name) const;
  std::vector<bool> get_bool_list(Name name) const;
  /// Returns an empty string if the argument is absent, None or not a string.
  std::string_view get_string(Name name) const;

  /// Returns the ids of the output tensors in parameter order, without scratch tensors and in-place arguments.
  std::vector<ValueId> get_output_ids() const;
  const Tensor& get_output_tensor(std::size_t index = 0) const;
  /// Returns the dtype that output 0 is computed in: float32 if it is quantized, the component dtype if it is complex.
  DType get_output_dtype() const;
  /// Writes `results` to the outputs, converted and quantized according to their declarations. For an in-place
  /// operator, also makes the call's result an alias of its first argument.
  void set_outputs(const std::vector<LazyTensor>& results);
  /// Writes `value` to an argument that the operator mutates in place.
  void update_argument(Name name, const LazyTensor& value);
  ValueId get_result_id() const { return call_.result; }

  /// Returns the value of `condition` for the current inputs, and records it as a guard of the trace.
  bool evaluate_guard(const Expr& condition) const { return frame.get_trace().evaluate_guard(condition); }

  CallFrame& frame;

 private:
  LazyTensor get_tensor(ValueId id) const;

  const KernelCall& call_;
  const ops::OperatorDef& def_;
  std::optional<int> component_;  ///< Set by `select_component`. Reading a complex tensor throws while it is unset.
};

/// The result of a lowering: one tensor per output of the call, or none if the lowering wrote its outputs itself.
struct OutputTensors : std::vector<LazyTensor> {
  using std::vector<LazyTensor>::vector;
  OutputTensors(const LazyTensor& tensor) : std::vector<LazyTensor>{tensor} {}
};

}  // namespace ptescope::runtime
