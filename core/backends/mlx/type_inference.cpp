#include "core/backends/mlx/type_inference.h"

#include <cmath>

#include "core/analysis/liveness.h"
#include "core/backends/flatbuffer_payload.h"
#include "core/ops/shape_context.h"

namespace ptescope::backends::mlx {
namespace {

/// MLX promotes as JAX does: to the narrowest dtype that holds both, with any floating-point dtype above the integers.
DType promote_dtypes(DType a, DType b) {
  using enum DType;
  if (a == b || b == Bool) return a;
  if (a == Bool) return b;
  if (is_floating_point(a) || is_floating_point(b)) return is_integer(a) ? b : is_integer(b) ? a : Float32;
  const auto is_unsigned = [](DType dtype) { return dtype == UInt8 || dtype == UInt16 || dtype == UInt32; };
  if (is_unsigned(a) != is_unsigned(b)) {
    DType& unsigned_dtype = is_unsigned(a) ? a : b;
    unsigned_dtype = unsigned_dtype == UInt8 ? Int16 : unsigned_dtype == UInt16 ? Int32 : Int64;
  }
  return get_element_bytes(a) > get_element_bytes(b) ? a : b;
}

DType apply_dtype_rule(DTypeRule rule, const std::vector<DType>& operand_dtypes) {
  const DType first = operand_dtypes.empty() ? DType::Int32 : operand_dtypes.front();
  const DType promoted = std::ranges::fold_left(operand_dtypes, first, promote_dtypes);
  switch (rule) {
    case DTypeRule::First:
      return first;
    case DTypeRule::Promoted:
      return promoted;
    case DTypeRule::Floating:
      return is_floating_point(promoted) ? promoted : DType::Float32;
    case DTypeRule::Accumulated:
      return !is_floating_point(first) && get_element_bytes(first) < 4 ? DType::Int32 : first;
    case DTypeRule::Bool:
      return DType::Bool;
    case DTypeRule::UInt32:
      return DType::UInt32;
    case DTypeRule::Cumulative:
      return first == DType::Bool ? DType::Int32 : first;
  }
  std::unreachable();
}

/// Applies the operators' shape rules, and stores each inferred shape in its tensor's declaration. A dynamic size of an
/// input is a symbol whose range contains only its upper bound. A size that depends on that symbol therefore has one
/// value, which becomes its upper bound, and is still recognized as dynamic. An input size that has no upper bound is
/// a symbol with an unlimited range.
class ResultShapeInference final : public ops::ShapeContext {
 public:
  ResultShapeInference(Method& graph, ops::SymbolicShapes& output) : ShapeContext(output), graph_(graph) {
    ignores_declared_sizes_ = true;
    records_constraints_ = !analysis::has_jumps(graph);
  }

  void define_input(ValueId input, const std::vector<std::size_t>& dynamic_axes) {
    const Hash64 input_hash = combine_hashes(ops::SymbolSource::Input, input);
    const Tensor* tensor = method.get_tensor(input);
    if (!tensor) return output_.set_scalar(input, symbols.define_opaque(input_hash, {0}));
    ops::SymbolicDims shape;
    for (const std::int64_t size : tensor->sizes) shape.push_back({size});
    for (const std::size_t axis : dynamic_axes) {
      const auto bound = static_cast<double>(tensor->sizes[axis]);
      shape[axis] = symbols.define_input(combine_hashes(input_hash, axis), {bound, bound > 0 ? bound : HUGE_VAL});
    }
    output_.set_shape(input, std::move(shape));
  }

  void infer_instruction(int index) {
    begin_instruction(index, combine_hashes(index));
    if (const auto* move = std::get_if<MoveCall>(&method.instructions[index].call)) return infer_move(*move);
    if (!call || !method.operators[call->op].spec) return;
    operands = ops::get_tensor_operands(method, *call);
    for (const ops::Operand& operand : operands) {
      const bool is_result = operand.argument_index > 0 ? operand.access_kind == AccessKind::Write
                                                        : has_trait(ops::Trait::StacksLoopOutput);
      if (is_result) {
        results.push_back(operand.value);
      } else if (!has_known_rank(operand.value)) {
        return;
      }
    }
    if (method.operators[call->op].get_kind() == OperatorKind::Scalar) return apply_scalar_rule();
    if (!results.empty() && !infer_results()) make_opaque(std::get<KernelCall>(graph_.instructions[index].call));
  }

 private:
  std::optional<Hash64> find_content_hash(ValueId /*tensor*/) override { return std::nullopt; }

  Tensor& get_declaration(ValueId tensor) { return std::get<Tensor>(graph_.values[tensor]); }

  bool has_known_rank(ValueId tensor) const {
    return shapes.has_inferred_shape(tensor) || method.get_tensor(tensor)->dynamism == ShapeDynamism::Static;
  }

  /// Stores the inferred shape of `id` in its declaration. Returns false if that shape is absent or invalid.
  bool declare_inferred_shape(ValueId id) try {
    if (!shapes.has_inferred_shape(id)) return false;
    Shape sizes;
    ShapeDynamism dynamism = ShapeDynamism::Static;
    for (const ops::SymbolicDim& dim : shapes.get_shape(id)) {
      const double bound = symbols.get_range(dim).max;
      const bool is_bounded = std::abs(bound) <= INT32_MAX;
      if (!is_bounded && dim.is_fixed()) return false;
      sizes.push_back(is_bounded ? static_cast<std::int64_t>(bound) : 0);
      if (!dim.is_fixed())
        dynamism = std::max(dynamism, is_bounded ? ShapeDynamism::Bounded : ShapeDynamism::Unbounded);
    }
    Tensor& tensor = get_declaration(id);
    tensor = format::make_validated_tensor(tensor.dtype, std::move(sizes));
    tensor.dynamism = dynamism;
    return true;
  } catch (const Error&) {
    return false;
  }

  /// Returns whether the shape of every result was inferred. Any other result is declared with an unknown shape.
  bool infer_results() {
    // Some rules read the declared rank of their result, which is then that of their first operand.
    const Shape first_sizes = method.get_tensor(operands.front().value)->sizes;
    for (const ValueId result : results) get_declaration(result).sizes = first_sizes;
    apply_tensor_rule();
    bool is_inferred = true;
    for (const ValueId result : results) {
      if (declare_inferred_shape(result)) continue;
      get_declaration(result).sizes = make_unknown_tensor().sizes;
      output_.erase_shape(result);
      is_inferred = false;
    }
    return is_inferred;
  }

  /// The target of several moves gets the shape of the source with the most elements.
  void infer_move(const MoveCall& move) {
    const Tensor* source = method.get_tensor(move.from);
    if (!source || !has_known_rank(move.from)) return;
    const auto get_max_element_count = [&](ValueId id) {
      return symbols.get_range(ops::multiply_dims(shapes.get_shape(id))).max;
    };
    if (shapes.has_inferred_shape(move.to) && get_max_element_count(move.to) >= get_max_element_count(move.from))
      return;
    output_.set_shape(move.to, shapes.get_shape(move.from));
    declare_inferred_shape(move.to);
  }

  void make_opaque(KernelCall& kernel) {
    std::vector<ValueId> arguments;
    for (const auto [parameter, argument] :
         std::views::zip(method.operators[kernel.op].spec->parameters, kernel.args)) {
      if (parameter.access != AccessKind::Write) arguments.push_back(argument);
    }
    kernel = {get_or_add_opaque_operator(graph_, method.operators[kernel.op].get_full_name()), std::move(arguments),
              graph_.values.add(TensorList{results})};
  }

  Method& graph_;  ///< Mutable access to the base class's `method`.
};

}  // namespace

Tensor make_unknown_tensor() {
  Tensor tensor = Tensor::make_contiguous(DType::Float32, {0});
  tensor.dynamism = ShapeDynamism::Unbounded;
  return tensor;
}

void infer_result_dtypes(Method& method, const KernelCall& call, DTypeRule rule) {
  std::vector<DType> operand_dtypes;
  for (const ops::Operand& operand : ops::get_tensor_operands(method, call)) {
    if (operand.access_kind != AccessKind::Write) operand_dtypes.push_back(method.get_tensor(operand.value)->dtype);
  }
  const DType default_dtype = apply_dtype_rule(rule, operand_dtypes);
  std::vector<ValueId> dtype_codes = method.get_list_items(method.find_argument(call, "dtype"));
  dtype_codes.append_range(method.get_list_items(method.find_argument(call, "out_dtype")));
  for (std::size_t index = 0; const ValueId result : method.get_list_items(method.find_argument(call, "out"))) {
    const auto* code = index < dtype_codes.size() ? method.get_if<std::int64_t>(dtype_codes[index++]) : nullptr;
    std::get<Tensor>(method.values[result]).dtype = code ? decode_dtype(*code) : default_dtype;
  }
}

void infer_result_shapes(Method& method, const std::map<ValueId, std::vector<std::size_t>>& dynamic_axes) {
  ops::SymbolicShapes shapes(method, std::make_shared<ops::SymbolTable>());
  ResultShapeInference inference(method, shapes);
  for (const ValueId input : method.inputs) {
    const auto entry = dynamic_axes.find(input);
    inference.define_input(input, entry == dynamic_axes.end() ? std::vector<std::size_t>() : entry->second);
  }
  for (int index = 0; index < std::ssize(method.instructions); ++index) inference.infer_instruction(index);
}

}  // namespace ptescope::backends::mlx
