#pragma once

#include <string_view>
#include <vector>

#include "core/program/program.h"

namespace ptescope::inline test_support {

/// Builds a method as ExecuTorch's exporter emits one. Each planned tensor gets its own range of arena 1, except with
/// `add_tensor_at` and `add_view`. Add state tensors before the inputs, as the exporter does.
class MethodBuilder {
 public:
  explicit MethodBuilder(std::string name = "forward");

  ValueId add_tensor(Shape sizes, DType dtype = DType::Float32);
  ValueId add_tensor_at(Placement placement, Shape sizes, DType dtype = DType::Float32);
  ValueId add_input(Shape sizes, DType dtype = DType::Float32);
  /// Makes `tensor` dynamic, with its current sizes as the upper bounds. Returns `tensor`.
  ValueId make_dynamic(ValueId tensor);
  /// Adds a call whose last argument is a new dynamic tensor with upper bounds `bounds`.
  ValueId add_dynamic_call(std::string_view name, std::vector<ValueId> args, Shape bounds,
                           DType dtype = DType::Float32);
  /// Adds a tensor of shape `sizes` that aliases the memory of `base`. Adds no instruction.
  ValueId add_view(ValueId base, Shape sizes);
  template <class T>
  ValueId add_constant(Shape sizes, std::vector<T> elements, DType dtype = DType::Float32) {
    Tensor tensor = Tensor::make_contiguous(dtype, std::move(sizes));
    tensor.source = DataSource::Embedded;
    tensor.data = Blob::from_vector(std::move(elements));
    return add_value(std::move(tensor));
  }
  ValueId add_value(Value value) { return method.values.add(std::move(value)); }
  ValueId add_int(std::int64_t number) { return add_value(number); }
  ValueId add_int_list(const std::vector<std::int64_t>& numbers);
  ValueId add_none() { return add_value(Null{}); }

  /// Adds a call of the operator `name`, and returns its `KernelCall::result`. That is the operator's `Write` argument,
  /// or a list if it has several. A `ReadWrite` argument also counts if `name` ends in '_', as "aten::copy_" does. If
  /// there is no such argument, as for a scalar operator or a view, pass the result after the arguments in `args`;
  /// without one, the result is `kNoValue`. For an operator without an `OperatorSpec`, it is the last of `args`.
  ValueId add_call(std::string_view name, std::vector<ValueId> args);
  /// Like `add_call`, but first appends to `args` a new tensor with the shape and dtype of `args[0]`.
  ValueId add_same_shape_call(std::string_view name, std::vector<ValueId> args);

  /// Sets the outputs of `method`, and returns a program whose only method is a copy of `method`.
  Program build_program(std::vector<ValueId> outputs);

  Method method;
};

}  // namespace ptescope::inline test_support
