#include "core/runtime/lowering/dim_order.h"

#include "core/ops/conditions.h"

namespace ptescope::runtime {

DimOrder get_effective_dim_order(const Call& call, ValueId id, AccessKind access) {
  const DimOrder& declared_order = call.frame.find_declared_tensor(id)->dim_order;
  // A delegate graph runs on its backend's kernels, not on ExecuTorch's, so the declared dim order applies.
  if (call.frame.get_method().graph_traits.is_backend_graph) return declared_order;
  using enum ops::DimOrderIndexing;

  const bool is_output = access == AccessKind::Write;
  if (call.get_def().has(ops::Trait::RequiresSameDimOrder)) {
    const Tensor* input = call.frame.find_declared_tensor(call.get_arguments().front());
    // ExecuTorch's kernel rejects mixed dim orders, so the indexing matters only if both tensors are channels-last.
    if (!input || !ops::is_channels_last(input->dim_order) ||
        !ops::is_channels_last(call.get_output_tensor().dim_order))
      return declared_order;
  }
  switch (call.get_def().constraints.indexing) {
    case Declared:
      return declared_order;
    case AllAsContiguous:
      return make_contiguous_dim_order(declared_order.size());
    case OutputAsContiguous:
      return is_output ? make_contiguous_dim_order(declared_order.size()) : declared_order;
    case SourceAsContiguous:
      return id == call.get_value_id("source") ? make_contiguous_dim_order(declared_order.size()) : declared_order;
    case OutputInInputDimOrder:
      const Tensor* input = call.frame.find_declared_tensor(call.get_arguments().front());
      return is_output && input && input->dim_order.size() == declared_order.size() ? input->dim_order : declared_order;
  }
  return declared_order;
}

LazyTensor relabel_dim_order(const LazyTensor& x, DimOrder old_order, DimOrder new_order) {
  if (old_order == new_order || x.get_rank() < std::ssize(old_order)) return x;
  // The components of a complex tensor stay innermost.
  for (int dim = old_order.size(); dim < x.get_rank(); ++dim) {
    old_order.push_back(dim);
    new_order.push_back(dim);
  }
  const Shape stored_sizes = to_memory_order(make_uninitialized_tensor(x.sizes, x.get_dtype()), new_order).sizes;
  return to_logical_order(reshape(to_memory_order(x, old_order), stored_sizes), new_order);
}

}  // namespace ptescope::runtime
