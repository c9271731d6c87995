#pragma once

#include "core/runtime/lowering/call.h"

/// Many of ExecuTorch's kernels index their operands without regard to the declared dim order.
namespace ptescope::runtime {

/// Returns the dim order in which ExecuTorch's kernel for `call` reads or writes the bytes of tensor `id`. This is the
/// declared dim order if that kernel honors it, rejects the call or has undefined behavior, and in a delegate graph.
DimOrder get_effective_dim_order(const Call& call, ValueId id, AccessKind access);

/// Returns the tensor of the same shape whose bytes in `new_order` equal the bytes of `x` in `old_order`.
LazyTensor relabel_dim_order(const LazyTensor& x, DimOrder old_order, DimOrder new_order);

}  // namespace ptescope::runtime
