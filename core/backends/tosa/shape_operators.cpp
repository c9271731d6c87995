#include "core/backends/tosa/shape_operators.h"

#include <ranges>

#include "core/ops/operator_def.h"

namespace ptescope::backends::tosa {
namespace {

/// The Int values of a TOSA shape, each of which is a literal or the result of a scalar instruction.
using ShapeEntries = std::vector<ValueId>;

/// Appends a call to the scalar operator `full_name`, and returns its result: an Int whose value 0 is a placeholder.
ValueId add_scalar_call(Method& method, std::string_view full_name, std::vector<ValueId> args) {
  const ValueId result = method.values.add(std::int64_t{0});
  method.instructions.push_back({KernelCall{ops::get_or_add_operator(method, full_name), std::move(args), result}});
  return result;
}

/// Adds the instructions that apply the binary shape operator `name` to the entries `a` and `b`, and returns the
/// result. Returns kNoValue if `name` is not such an operator.
ValueId combine_entries(Method& method, std::string_view name, ValueId a, ValueId b) {
  static const std::map<std::string_view, std::string_view> primitives{
      {"add_shape", "executorch_prim::add.Scalar"},     {"sub_shape", "executorch_prim::sub.Scalar"},
      {"mul_shape", "executorch_prim::mul.Scalar"},     {"mod_shape", "executorch_prim::mod.Scalar"},
      {"max_shape", "executorch_prim::sym_max.Scalar"}, {"div_floor_shape", "executorch_prim::floordiv.Scalar"},
      {"min_shape", "executorch_prim::sym_min.Scalar"}};
  if (name == "div_ceil_shape") {
    const ValueId sum = combine_entries(method, "add_shape", a, b);
    const ValueId dividend = combine_entries(method, "sub_shape", sum, method.values.add(std::int64_t{1}));
    return combine_entries(method, "div_floor_shape", dividend, b);
  }
  const auto primitive = primitives.find(name);
  return primitive == primitives.end() ? kNoValue : add_scalar_call(method, primitive->second, {a, b});
}

/// Evaluates SLICE_SHAPE. Returns nullopt unless its start and length, inputs 1 and 2, are constant and in range.
std::optional<ShapeEntries> slice_shape(const GraphBuilder& builder, const ShapeEntries& entries, const Node& node) {
  const auto start = builder.find_constant_integers(node.inputs[1]);
  const auto length = builder.find_constant_integers(node.inputs[2]);
  if (!start || !length || start->size() != 1 || length->size() != 1) return std::nullopt;
  const std::int64_t begin = start->front(), count = length->front();
  if (begin < 0 || count < 0 || count > std::ssize(entries) - begin) return std::nullopt;
  return ShapeEntries(entries.begin() + begin, entries.begin() + begin + count);
}

/// Adds the scalar instructions for the shape operator `node`. Returns nullopt if `node` is not a supported one.
std::optional<ShapeEntries> compute_shape_entries(GraphBuilder& builder, const Node& node) {
  Method& method = builder.method;
  if (node.name == "dim" && node.inputs.size() == 1 && method.get_tensor(node.inputs[0]) &&
      node.attributes.contains("dim")) {
    builder.record_reads(node.inputs);
    return ShapeEntries{add_scalar_call(method, "aten::sym_size.int", {node.inputs[0], node.attributes.at("dim")})};
  }
  std::vector<ShapeEntries> shapes;
  for (const ValueId input : node.inputs) {
    const auto* list = method.get_if<IntList>(input);
    if (!list) break;
    shapes.push_back(list->items);
  }
  if (node.name == "slice_shape" && shapes.size() == 1 && node.inputs.size() == 3)
    return slice_shape(builder, shapes[0], node);
  if (shapes.size() != node.inputs.size()) return std::nullopt;
  ShapeEntries entries;
  if (node.name == "concat_shape") {
    for (const ShapeEntries& shape : shapes) entries.append_range(shape);
    return entries;
  }
  if (shapes.size() != 2 || shapes[0].size() != shapes[1].size()) return std::nullopt;
  for (const auto [a, b] : std::views::zip(shapes[0], shapes[1])) {
    if (entries.emplace_back(combine_entries(method, node.name, a, b)) == kNoValue) return std::nullopt;
  }
  return entries;
}

}  // namespace

std::optional<ValueId> import_shape_operator(GraphBuilder& builder, const Node& node) {
  std::optional<ShapeEntries> entries = compute_shape_entries(builder, node);
  if (!entries || entries->size() > kMaxShapeLength) return std::nullopt;
  return builder.method.values.add(IntList{*std::move(entries)});
}

}  // namespace ptescope::backends::tosa
