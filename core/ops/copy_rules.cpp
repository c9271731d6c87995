#include "core/ops/copy_rules.h"

#include <algorithm>
#include <numeric>

#include "core/ops/axes.h"

namespace ptescope::ops {

std::optional<std::vector<int>> get_permutation(const SymbolicShapes& shapes, const KernelCall& call) {
  const Method& method = shapes.get_method();
  const CopyKind kind = get_def(method, call).copy_kind;
  if (kind != CopyKind::Permute && kind != CopyKind::SwapAxes && kind != CopyKind::ReverseAxes) return std::nullopt;
  const Tensor* source = method.get_tensor(call.args.front());
  const Tensor* result = method.get_tensor(call.args.back());
  if (!source || !result || source->sizes.size() != result->sizes.size()) return std::nullopt;
  const std::size_t rank = source->sizes.size();
  std::vector<int> identity(rank);
  std::iota(identity.begin(), identity.end(), 0);

  std::vector<int> axes = identity;
  if (kind == CopyKind::ReverseAxes) {
    std::ranges::reverse(axes);
  } else if (kind == CopyKind::SwapAxes) {
    const auto first = shapes.get_axis(call, "dim0", rank);
    const auto second = shapes.get_axis(call, "dim1", rank);
    if (!first || !second) return std::nullopt;
    std::swap(axes[*first], axes[*second]);
  } else {
    const auto dims = shapes.get_literals(method.find_argument(call, "dims"));
    if (!dims || dims->size() != rank) return std::nullopt;
    // An out-of-range axis becomes -1, which fails the permutation check below.
    for (std::size_t axis = 0; axis < rank; ++axis) axes[axis] = wrap_axis((*dims)[axis], rank).value_or(-1);
  }
  if (!std::ranges::is_permutation(axes, identity)) return std::nullopt;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (result->sizes[axis] != source->sizes[axes[axis]]) return std::nullopt;
  }
  return axes;
}

bool preserves_element_order(const SymbolicShapes& shapes, const KernelCall& call, ValueId source) {
  switch (get_def(shapes.get_method(), call).copy_kind) {
    case CopyKind::Identity:
    case CopyKind::Assign:
    case CopyKind::Reshape:
    case CopyKind::Expand:
    case CopyKind::Repeat:
    case CopyKind::Slice:
    case CopyKind::Narrow:
    case CopyKind::Select:
    case CopyKind::Concat:
    case CopyKind::Stack:
      return true;
    case CopyKind::Permute:
    case CopyKind::SwapAxes:
    case CopyKind::ReverseAxes: {
      std::optional<std::vector<int>> permutation = get_permutation(shapes, call);
      if (!permutation) return false;
      const SymbolicDims shape = shapes.get_shape(source);
      // Axes of size 1 (`SymbolicDim{}`) can move without changing the order of the elements.
      std::erase_if(*permutation, [&](int axis) { return shape[axis] == SymbolicDim{}; });
      return std::ranges::is_sorted(*permutation);
    }
    case CopyKind::None:
    case CopyKind::MultiAxisSlice:
    case CopyKind::Split:
      return false;
  }
  std::unreachable();
}

std::pair<std::int64_t, std::int64_t> clamp_slice_range(std::int64_t start, std::int64_t end, std::int64_t size) {
  const auto clamp_index = [&](std::int64_t index) {
    return std::clamp<std::int64_t>(index < 0 ? index + size : index, 0, size);
  };
  return {clamp_index(start), std::max(clamp_index(start), clamp_index(end))};
}

}  // namespace ptescope::ops
