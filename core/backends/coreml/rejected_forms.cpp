#include "core/backends/coreml/rejected_forms.h"

#include <algorithm>
#include <array>

#include "core/partition/nested.h"

namespace ptescope::backends::coreml {
namespace {

/// Returns the reason why the Core ML partitioner rejects the `aten::index_put` in `call`, or nullopt.
std::optional<std::string> find_rejected_index_put(const Method& method, const KernelCall& call, const Tensor& self) {
  const auto* list = method.get_if<TensorList>(method.find_argument(call, "indices"));
  const Tensor* values = method.get_tensor(method.find_argument(call, "values"));
  if (!list || !values) return std::nullopt;
  std::vector<const Tensor*> indices;
  std::int64_t trailing_rank = 0;  // The number of axes of `self` after the last indexed one.
  for (std::int64_t axis = 0; axis < std::ssize(list->items); ++axis) {
    if (!method.get_tensor(list->items[axis])) continue;
    indices.push_back(method.get_tensor(list->items[axis]));
    trailing_rank = std::ssize(self.sizes) - 1 - axis;
  }
  if (indices.empty()) return std::nullopt;
  if (indices.size() == list->items.size()) {
    if (self.dtype == DType::Bool) return "the backend does not scatter into a bool tensor";
    const auto is_incompatible = [&](const Tensor* index) {
      return index->dtype == DType::Bool || index->sizes != indices[0]->sizes;
    };
    if (indices.size() > 1 && std::ranges::any_of(indices, is_incompatible))
      return "several indices must be integer tensors of one shape";
    return std::nullopt;
  }

  // `indices` skips an axis, so the call becomes a slice update.
  const bool* accumulates = method.get_if<bool>(method.find_argument(call, "accumulate"));
  if (accumulates && *accumulates) return "argument 'accumulate' must be false if 'indices' skips an axis";
  const auto selects_one_position = [](const Tensor* index) {
    return index->dtype != DType::Bool && index->sizes.size() <= 1 && get_element_count(index->sizes) == 1;
  };
  if (!std::ranges::all_of(indices, selects_one_position))
    return "each index must be one integer if 'indices' skips an axis";
  if (self.dynamism != ShapeDynamism::Static) return "the target must have a static shape if 'indices' skips an axis";
  const std::int64_t leading_rank =
      std::clamp<std::int64_t>(std::ssize(values->sizes) - trailing_rank, 0, std::ssize(values->sizes));
  if ((indices.size() > 1 || indices[0]->sizes.empty()) &&
      get_element_count({values->sizes.begin(), values->sizes.begin() + leading_rank}) != 1)
    return "with a 0-d index or several indices, 'values' may vary only after the last indexed axis";
  if (self.dtype == DType::Bool) return "the backend updates a slice of a bool tensor only from iOS 18";
  return std::nullopt;
}

std::optional<std::string> find_rejected_form(const partition::PartitionContext& context, int instruction_index) {
  const Method& method = context.method;
  const KernelCall& call = *method.instructions[instruction_index].get_kernel_call();
  const Operator& op = method.operators[call.op];
  const Tensor* self = method.get_tensor(method.find_argument(call, "self"));
  if (!self) return std::nullopt;
  if (op.name == "aten::index_put") return find_rejected_index_put(method, call, *self);
  if (op.get_kind() == OperatorKind::Reduction && self->sizes.empty())
    return "the backend does not reduce a 0-d tensor";
  const auto is_named = [&](std::string_view name) { return op.name == name; };
  if (std::ranges::any_of(std::array{"aten::argmax", "aten::argmin"}, is_named) &&
      method.get_if<Null>(method.find_argument(call, "dim")))
    return "argument 'dim' must not be None";
  const Tensor* other = method.get_tensor(method.find_argument(call, "other"));
  constexpr std::array kExtrema{"aten::amax", "aten::amin", "aten::max", "aten::maximum", "aten::min", "aten::minimum"};
  if (std::ranges::any_of(kExtrema, is_named) && self->dtype == DType::Bool && (!other || other->dtype == DType::Bool))
    return "the backend does not compare bool tensors";
  return std::nullopt;
}

}  // namespace

const partition::PayloadWriter kPayloadWriter = [] {
  partition::PayloadWriter writer = partition::kNestedProgramWriter;
  writer.find_unsupported_reason = find_rejected_form;
  return writer;
}();

}  // namespace ptescope::backends::coreml
