#pragma once

#include "core/program/program.h"

/// Programs for scalability tests, each large in one respect. Their memory plans reuse no buffers.
namespace ptescope::inline test_support {

/// Attention layers with one cache each, about `instruction_count` instructions in total.
Program make_deep_program(int instruction_count);
/// `branch_count` independent chains from one input, concatenated at the end.
Program make_wide_program(int branch_count);
/// `method_count` methods with one attention layer each.
Program make_many_methods_program(int method_count);
/// `call_count` XNNPACK delegate calls, each followed by one operator that is not delegated.
Program make_many_delegates_program(int call_count);
/// Matmuls whose matrices are consecutive 256 MiB slices of `weights`. `weights.size()` must be a multiple of 256 MiB.
Program make_program_with_weights(const Blob& weights);

}  // namespace ptescope::inline test_support
