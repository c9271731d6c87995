#include "core/ops/shape_context.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <stdexcept>

#include <fmt/ranges.h>

namespace ptescope::ops {

ShapeContext::ShapeContext(SymbolicShapes& output)
    : shapes(output), method(output.get_method()), symbols(*output.get_symbol_table()), output_(output) {}

void ShapeContext::begin_instruction(int instruction_index, Hash64 instruction_hash) {
  instruction_index_ = instruction_index;
  instruction_hash_ = instruction_hash;
  opaque_scalar_count_ = 0;
  call = method.instructions[instruction_index].get_kernel_call();
  results.clear();
  is_result_shape_set_.clear();
}

void ShapeContext::collect_operands() {
  const Operator& op = method.operators[call->op];
  operands = op.spec ? get_tensor_operands(method, *call) : std::vector<Operand>();
  for (const Operand& operand : operands) {
    if (operand.access_kind == AccessKind::Write && operand.argument_index > 0) results.push_back(operand.value);
  }
  if (results.empty() && op.get_kind() != OperatorKind::Update) {
    for (const ValueId item : method.get_list_items(call->result)) {
      if (method.get_tensor(item) && (call->args.empty() || item != call->args[0])) results.push_back(item);
    }
  }
  if (has_trait(Trait::StacksLoopOutput) && !operands.empty()) results = {operands[0].value};
}

void ShapeContext::apply_rule() {
  ShapeRule* const rule = get_def(method, *call).infer_shape;
  try {
    rule ? rule(*this) : mark_may_reject();
  } catch (const UnsupportedArguments&) {
    mark_may_reject();
  } catch (const std::out_of_range&) {  // A tensor has fewer dimensions than its operator needs.
    mark_may_reject();
  }
}

void ShapeContext::apply_tensor_rule() {
  apply_rule();
  const auto may_be_empty = [&](const Operand& operand) {
    return operand.access_kind == AccessKind::Read && shapes.may_be_empty(operand.value);
  };
  if (is_first_pass_ && !has_trait(Trait::AcceptsEmptyOperands) && std::ranges::any_of(operands, may_be_empty))
    mark_may_reject();
}

void ShapeContext::apply_scalar_rule() {
  scalar_result_.reset();
  apply_rule();
  // A scalar with several definitions, such as a loop counter, gets no inferred value: it differs between reads.
  if (call->result != kNoValue && output_.definition_counts_[call->result] == 1)
    output_.set_scalar(call->result, scalar_result_ ? *scalar_result_ : define_opaque_scalar());
}

void ShapeContext::end_instruction() {
  is_result_shape_set_.resize(results.size());
  for (std::size_t result_index = 0; result_index < results.size(); ++result_index) {
    const Tensor& declared_result = get_declared_result(result_index);
    if (is_result_shape_set_[result_index] ||
        (!ignores_declared_sizes_ && declared_result.dynamism == ShapeDynamism::Static))
      continue;
    SymbolicDims shape;
    for (std::size_t axis = 0; axis < declared_result.sizes.size(); ++axis)
      shape.push_back(define_opaque_size(result_index, axis));
    output_.set_shape(results[result_index], std::move(shape));
  }
}

bool ShapeContext::is_absent(std::string_view parameter) const {
  const ValueId argument = get_argument(parameter);
  // A scalar operator replaces its result, even one that is declared as None.
  return argument == kNoValue || (method.get_if<Null>(argument) && !shapes.is_computed(argument));
}

SymbolicDims ShapeContext::get_shape(ValueId tensor) const {
  if (!method.get_tensor(tensor)) throw UnsupportedArguments();
  return shapes.get_shape(tensor);
}

Shape ShapeContext::get_concrete_shape(std::string_view parameter) const {
  const auto sizes = symbols.is_concrete() ? get_fixed_sizes(get_shape(parameter)) : std::nullopt;
  if (!sizes) throw UnsupportedArguments();
  return *sizes;
}

SymbolicDim ShapeContext::define_opaque_scalar() {
  // The default range, `{}`, is unbounded.
  return symbols.define_opaque(combine_hashes(SymbolSource::Scalar, instruction_hash_, opaque_scalar_count_++), {});
}

SymbolicDim ShapeContext::get_scalar(ValueId value) {
  if (const auto literal = shapes.get_literal(value)) return {*literal};
  const SymbolicDim* scalar = shapes.find_scalar(value);
  return scalar ? symbols.resolve(*scalar) : define_opaque_scalar();
}

ValueRange ShapeContext::get_scalar_range(ValueId value) {
  const auto* double_value = method.get_if<double>(value);
  if (double_value && !shapes.is_computed(value))
    return std::isnan(*double_value) ? ValueRange{} : ValueRange{*double_value, *double_value};
  if (const auto* flag = method.get_if<bool>(value); flag && !shapes.is_computed(value))
    return {double(*flag), double(*flag)};
  return symbols.get_range(get_scalar(value));
}

SymbolicDims ShapeContext::get_scalars(std::string_view parameter) {
  if (!method.get_if<IntList>(get_argument(parameter))) throw UnsupportedArguments();
  SymbolicDims scalars;
  for (const ValueId item : method.get_list_items(get_argument(parameter))) scalars.push_back(get_scalar(item));
  return scalars;
}

Shape ShapeContext::get_literals(std::string_view parameter, std::size_t length) const {
  constexpr std::int64_t kMaxMagnitude = std::int64_t{1} << 31;
  std::optional<Shape> literals = shapes.get_literals(get_argument(parameter));
  if (literals && length > 0 && literals->size() == 1) literals->resize(length, literals->front());
  const auto is_in_range = [](std::int64_t literal) { return -kMaxMagnitude < literal && literal < kMaxMagnitude; };
  if (!literals || (length > 0 && literals->size() != length) || !std::ranges::all_of(*literals, is_in_range))
    throw UnsupportedArguments();
  return *literals;
}

bool ShapeContext::get_flag(std::string_view parameter) const {
  if (is_absent(parameter)) return false;
  const auto* flag = method.get_if<bool>(get_argument(parameter));
  if (!flag || shapes.is_computed(get_argument(parameter))) throw UnsupportedArguments();
  return *flag;
}

int ShapeContext::get_axis(std::string_view parameter, std::size_t rank) const {
  const auto axis = shapes.get_axis(*call, parameter, rank);
  if (!axis) throw UnsupportedArguments();
  return *axis;
}

std::set<int> ShapeContext::get_axes(std::string_view parameter, std::size_t rank) const {
  std::set<int> axes;
  for (const std::int64_t dim : get_literals(parameter)) {
    const auto axis = wrap_axis(dim, rank);
    if (!axis) throw UnsupportedArguments();
    axes.insert(*axis);
  }
  return axes;
}

SymbolicDim ShapeContext::define_opaque_size(std::size_t result_index, std::size_t axis) {
  ValueRange range{0};  // From 0 to infinity.
  if (!ignores_declared_sizes_) range.max = get_declared_result(result_index).sizes.at(axis);
  return symbols.define_opaque(combine_hashes(SymbolSource::Result, instruction_hash_, result_index, axis), range);
}

void ShapeContext::check_result_fits(const SymbolicDims& shape, std::size_t index) const {
  const SymbolicDim element_count = multiply_dims(shape);
  if (!is_concrete(element_count) || ignores_declared_sizes_) return;
  const Tensor& declared_result = get_declared_result(index);
  const std::int64_t max_element_count = get_element_count(declared_result.sizes);
  const bool is_resizable =
      declared_result.dynamism != ShapeDynamism::Static && shape.size() == declared_result.sizes.size();
  if (element_count.factor > max_element_count || (element_count.factor < max_element_count && !is_resizable))
    throw_error("result {} has {} elements, but is declared as {}", index, element_count.factor,
                describe_tensor(declared_result));
}

void ShapeContext::check_result_resizable(const SymbolicDims& shape, std::size_t index) const {
  const Tensor& declared_result = get_declared_result(index);
  if (index > 0 && declared_result.get_size_bytes() == 0 && has_trait(Trait::MayOmitSecondaryResults)) return;
  const SymbolicDim element_count = multiply_dims(shape);
  bool is_resizable = shape.size() == declared_result.sizes.size();
  if (declared_result.dynamism == ShapeDynamism::Static) {
    for (const auto [dim, size] : std::views::zip(shape, declared_result.sizes))
      is_resizable &= dim.is_fixed() ? dim.factor == size : double(size) <= symbols.get_range(dim).max;
  } else if (declared_result.dynamism == ShapeDynamism::Bounded && element_count.is_fixed()) {
    is_resizable &= static_cast<std::uint64_t>(element_count.factor) <= get_element_count(declared_result.sizes);
  }
  if (is_resizable) return;
  std::vector<std::string> sizes;
  for (const SymbolicDim& dim : shape) sizes.push_back(dim.is_fixed() ? std::to_string(dim.factor) : "?");
  const std::string message = fmt::format("{} has the shape [{}], but is declared as {}",
                                          results.size() > 1 ? fmt::format("result {}", index) : "the result",
                                          fmt::join(sizes, ", "), describe_tensor(declared_result));
  if (shape.size() != declared_result.sizes.size()) throw ResultRankError(message);
  throw ResultShapeError(message);
}

void ShapeContext::set_result(SymbolicDims shape, std::size_t index) {
  const Tensor& declared_result = get_declared_result(index);
  if (checks_declared_shapes_) check_result_resizable(shape, index);
  // An unused secondary result may be declared with zero bytes, and exporters disagree on the shape of an empty tensor.
  if (symbols.is_concrete() && declared_result.get_size_bytes() == 0 && (index > 0 || multiply_dims(shape).factor == 0))
    return;
  check_result_fits(shape, index);
  // Inside a backend's graph, even the rank of an unbounded tensor may be unknown.
  const bool accepts_any_rank = ignores_declared_sizes_ && declared_result.dynamism == ShapeDynamism::Unbounded;
  if (shape.size() != declared_result.sizes.size() && !accepts_any_rank) return mark_may_reject();
  is_result_shape_set_.resize(results.size());
  is_result_shape_set_[index] = true;
  if (!ignores_declared_sizes_ && declared_result.dynamism == ShapeDynamism::Static) {
    for (const auto [dim, size] : std::views::zip(shape, declared_result.sizes)) require_equal(dim, {size});
    return;
  }
  // The kernel fails if the result can have more elements than its declared sizes allow.
  if (!ignores_declared_sizes_ &&
      symbols.get_range(multiply_dims(shape)).max > double(get_element_count(declared_result.sizes)))
    mark_may_reject();
  output_.set_shape(results[index], std::move(shape));
}

void ShapeContext::require_equal(const SymbolicDim& a, const SymbolicDim& b) {
  const SymbolicDim left = symbols.resolve(a), right = symbols.resolve(b);
  if (left == right) return;
  if (is_concrete(left) && is_concrete(right)) throw_error("sizes {} and {} must be equal", left.factor, right.factor);
  if (is_first_pass_) output_.checks_[instruction_index_] = SymbolicShapes::Check::Equality;
  if (records_constraints_) symbols.equate(left, right);
}

void ShapeContext::require_shape(std::string_view parameter, const SymbolicDims& expected) {
  for (const auto [size, expected_size] : std::views::zip(get_shape(parameter), expected))
    require_equal(size, expected_size);
}

void ShapeContext::require_at_least(const SymbolicDim& dim, std::int64_t min) {
  if (symbols.get_range(dim).min >= double(min)) return;
  if (is_concrete(dim)) throw_error("a size must be at least {}, got {}", min, dim.factor);
  mark_may_reject();
  if (!records_constraints_) return;
  symbols.narrow_range(dim, {double(min)});
  if (symbols.get_range(dim).min >= double(min)) ++narrowed_range_count_;
}

void ShapeContext::check_at_most(const SymbolicDim& dim, const SymbolicDim& limit, std::string_view description) const {
  if (is_concrete(dim) && is_concrete(limit) && dim.factor > limit.factor)
    throw_error("{} must be at most {}, got {}", description, limit.factor, dim.factor);
}

void ShapeContext::check_broadcastable(const SymbolicDim& source, const SymbolicDim& target) const {
  if (is_concrete(source) && is_concrete(target) && source != target && source.factor != 1)
    throw_error("size {} cannot be broadcast to {}", source.factor, target.factor);
}

void ShapeContext::mark_may_reject() {
  SymbolicShapes::Check& check = output_.checks_[instruction_index_];
  if (is_first_pass_) check = std::max(check, SymbolicShapes::Check::Other);
}

SymbolicDims ShapeContext::broadcast(SymbolicDims a, SymbolicDims b) {
  if (a.size() < b.size()) std::swap(a, b);
  for (const auto [lhs_dim, rhs_dim] : std::views::zip(a | std::views::reverse, b | std::views::reverse)) {
    const SymbolicDim result = symbols.broadcast(lhs_dim, rhs_dim);
    check_broadcastable(lhs_dim, result);
    // `SymbolicDim{}` is size 1, which broadcasts to any size.
    const bool is_proved_compatible = lhs_dim == rhs_dim || lhs_dim == SymbolicDim{} || rhs_dim == SymbolicDim{} ||
                                      (!result.is_fixed() && (result == lhs_dim || result == rhs_dim));
    if (!is_proved_compatible)
      mark_may_reject_if_new_check(combine_hashes(std::min(lhs_dim.get_hash(), rhs_dim.get_hash()),
                                                  std::max(lhs_dim.get_hash(), rhs_dim.get_hash())));
    lhs_dim = result;
  }
  return a;
}

void ShapeContext::require_broadcastable(const SymbolicDims& source, const SymbolicDims& target) {
  if (source.size() > target.size() && checks_declared_shapes_)
    throw_error("rank {} cannot be broadcast to rank {}", source.size(), target.size());
  if (source.size() > target.size()) mark_may_reject();
  for (const auto [source_dim, target_dim] :
       std::views::zip(source | std::views::reverse, target | std::views::reverse)) {
    check_broadcastable(source_dim, target_dim);
    // `SymbolicDim{}` is size 1. The `true` makes the hash differ from that of the symmetric check in `broadcast`.
    if (source_dim != target_dim && source_dim != SymbolicDim{})
      mark_may_reject_if_new_check(combine_hashes(source_dim.get_hash(), target_dim.get_hash(), true));
  }
}

void ShapeContext::mark_may_reject_if_new_check(Hash64 check_hash) {
  if (!records_constraints_ || passed_checks_.insert(check_hash).second) mark_may_reject();
}

}  // namespace ptescope::ops
