#include "core/analysis/allocator_pools.h"

#include <algorithm>

#include "core/ops/operator_def.h"

namespace ptescope::analysis {
namespace {

/// The alignment with which the backends allocate state and scratch, and the most padding that it needs.
constexpr std::uint64_t kDelegateBufferAlignment = 16;

void add_delegate_pool_use(const MethodAnalysis& method, MicrocontrollerPools& pools) {
  pools.has_delegate |= !method.method->delegates.empty();
  for (const StateBuffer& buffer : method.state) {
    if (buffer.owner == StateOwner::Delegate)
      pools.sizes.method_bytes += buffer.tensor.get_size_bytes() + kDelegateBufferAlignment;
  }
  for (const DelegateBoundary& call : method.delegate_boundaries) {
    if (!call.workspace_bytes) pools.uncounted_temporary_users.insert(method.method->delegates[call.delegate].backend);
    if (const std::uint64_t bytes = call.workspace_bytes.value_or(0); bytes > 0)
      pools.sizes.temporary_bytes = std::max(pools.sizes.temporary_bytes, bytes + kDelegateBufferAlignment);
  }
}

}  // namespace

std::optional<MicrocontrollerPools> compute_microcontroller_pools(std::span<const MethodAnalysis> methods) {
  MicrocontrollerPools pools;
  for (const MethodAnalysis& analysis : methods) {
    const Method& method = *analysis.method;
    if (method.graph_traits.is_backend_graph || !std::ranges::all_of(method.delegates, is_microcontroller_delegate))
      return std::nullopt;
    const AllocatorPoolSizes sizes = compute_allocator_pool_sizes(method, PointerSize::FourBytes);
    // Each method's first allocation is aligned to 8 bytes.
    pools.sizes.method_bytes = align_up(pools.sizes.method_bytes, 8) + sizes.method_bytes;
    pools.sizes.temporary_bytes = std::max(pools.sizes.temporary_bytes, sizes.temporary_bytes);
    add_delegate_pool_use(analysis, pools);
    for (const Operator& op : method.operators) {
      const ops::OperatorDef& def = ops::get_def(op);
      // Which of Cadence's kernels allocate depends on the DSP that they are built for.
      if (!op.spec || def.has(ops::Trait::AllocatesTemporaryMemory) || def.library == ops::KernelLibrary::Cadence)
        pools.uncounted_temporary_users.insert(op.name);
    }
  }
  return pools;
}

}  // namespace ptescope::analysis
