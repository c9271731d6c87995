#pragma once

#include <optional>

#include "core/partition/partition_context.h"

/// The cases in which an XNNPACK node behaves differently from the ExecuTorch kernel.
namespace ptescope::backends::xnnpack {

/// Whether a tensor that the instruction reads, or its first result, can be empty even if all inputs of the method are
/// nonempty.
bool may_have_empty_operand(const partition::PartitionContext& context, int instruction_index);

/// Whether an empty input of the method can give the instruction's XNNPACK node an axis of size 0 on which the node
/// fails or returns a wrong shape. Always false with `context.has_nonempty_inputs`.
bool mishandles_empty_input(const partition::PartitionContext& context, int instruction_index);

/// Whether the window of the pooling `call` can exceed its padded input. The ExecuTorch kernels accept that if the
/// stride is above 1, and XNNPACK then averages over a different number of elements.
bool may_have_partial_window(const partition::PartitionContext& context, const KernelCall& call);

/// Returns the factors by which the nearest upsampling `call` enlarges the height and the width. Returns nullopt unless
/// the input has rank 4, only its batch size may be dynamic, and each factor is an integer from 1 to 5.
std::optional<Shape> find_upsampling_factors(const partition::PartitionContext& context, const KernelCall& call);

}  // namespace ptescope::backends::xnnpack
