#pragma once

#include <optional>

#include "core/ops/axes.h"

namespace ptescope::ops {

/// An operand whose dim order the kernels of ExecuTorch 1.7 do not support.
struct DimOrderFault {
  enum class Outcome {
    Rejected,                  ///< The call fails.
    RejectedByPortableKernel,  ///< The optimized kernel accepts it, and computes the right values.
    Ignored,                   ///< The kernel succeeds, but reads or writes the elements in another order.
    RejectedOrIgnored,         ///< The portable kernel rejects it, and the optimized kernel ignores it.
  };
  Outcome outcome{};
  Operand operand;
  /// An operand with another dim order, if the kernel would support the dim order of `operand` were that one equal.
  std::optional<Operand> conflicting_operand = std::nullopt;
  bool requires_channels_last = false;  ///< Otherwise the kernel supports a contiguous `operand`.
};

/// Returns the first fault of `call`, preferring an input to a result. Returns nullopt for an unknown operator.
std::optional<DimOrderFault> find_dim_order_fault(const Method& method, const KernelCall& call);

}  // namespace ptescope::ops
