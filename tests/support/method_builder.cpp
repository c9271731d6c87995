#include "tests/support/method_builder.h"

#include "core/ops/operator_def.h"

namespace ptescope::inline test_support {

MethodBuilder::MethodBuilder(std::string name) {
  method.name = std::move(name);
  method.arenas.resize(1);
}

ValueId MethodBuilder::add_tensor(Shape sizes, DType dtype) {
  return add_tensor_at({/*arena=*/1, /*offset=*/method.arenas[0].bytes}, std::move(sizes), dtype);
}

ValueId MethodBuilder::add_tensor_at(Placement placement, Shape sizes, DType dtype) {
  Tensor planned_tensor = Tensor::make_contiguous(dtype, std::move(sizes));
  planned_tensor.placement = placement;
  method.arenas.resize(std::max<std::size_t>(method.arenas.size(), placement.arena));
  std::uint64_t& arena_bytes = method.arenas[placement.arena - 1].bytes;
  arena_bytes = std::max(arena_bytes, align_up(placement.offset + planned_tensor.get_size_bytes(), /*alignment=*/16));
  return add_value(std::move(planned_tensor));
}

ValueId MethodBuilder::add_input(Shape sizes, DType dtype) {
  return method.inputs.emplace_back(add_tensor(std::move(sizes), dtype));
}

ValueId MethodBuilder::make_dynamic(ValueId tensor) {
  std::get<Tensor>(method.values[tensor]).dynamism = ShapeDynamism::Bounded;
  return tensor;
}

ValueId MethodBuilder::add_dynamic_call(std::string_view name, std::vector<ValueId> args, Shape bounds, DType dtype) {
  args.push_back(make_dynamic(add_tensor(std::move(bounds), dtype)));
  return add_call(name, std::move(args));
}

ValueId MethodBuilder::add_view(ValueId base, Shape sizes) {
  Tensor alias = *method.get_tensor(base);
  alias.dim_order = make_contiguous_dim_order(sizes.size());
  alias.sizes = std::move(sizes);
  return add_value(std::move(alias));
}

ValueId MethodBuilder::add_int_list(const std::vector<std::int64_t>& numbers) {
  IntList list;
  for (const std::int64_t number : numbers) list.items.push_back(add_int(number));
  return add_value(std::move(list));
}

ValueId MethodBuilder::add_call(std::string_view name, std::vector<ValueId> args) {
  const OperatorId op = ops::get_or_add_operator(method, name);
  const OperatorSpec* spec = method.operators[op].spec;
  ValueId result = args.back();
  if (spec) {
    std::vector<ValueId> written_arguments;
    for (std::size_t i = 0; i < spec->parameters.size(); ++i) {
      const AccessKind access_kind = spec->parameters[i].access;
      if (access_kind == AccessKind::Write || (access_kind == AccessKind::ReadWrite && name.ends_with('_')))
        written_arguments.push_back(args.at(i));
    }
    if (written_arguments.size() == 1) result = written_arguments[0];
    if (written_arguments.size() > 1) result = add_value(TensorList{written_arguments});
    if (written_arguments.empty() && args.size() == spec->parameters.size()) result = kNoValue;
    args.resize(spec->parameters.size());
  }
  method.instructions.push_back({KernelCall{op, std::move(args), result}});
  return result;
}

ValueId MethodBuilder::add_same_shape_call(std::string_view name, std::vector<ValueId> args) {
  const Tensor first_operand = *method.get_tensor(args.front());
  args.push_back(add_tensor(first_operand.sizes, first_operand.dtype));
  return add_call(name, std::move(args));
}

Program MethodBuilder::build_program(std::vector<ValueId> outputs) {
  method.outputs = std::move(outputs);
  Program program;
  program.methods.push_back(method);
  return program;
}

}  // namespace ptescope::inline test_support
