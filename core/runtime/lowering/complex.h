#pragma once

#include "core/runtime/lowering/lowering.h"

/// A complex tensor is stored as a real tensor with an extra last dimension of size 2: the real and imaginary parts.
namespace ptescope::runtime {

struct ComplexTensor {
  LazyTensor real;
  LazyTensor imaginary;
};

/// Reads a tensor or scalar argument. The imaginary part of a real argument is zero.
ComplexTensor read_complex_operand(const Call& call, Call::Name name);
/// Returns `z` with its components in a last dimension, which is how a lowering returns a complex result.
LazyTensor interleave_components(const ComplexTensor& z);

bool has_complex_operand(const Call& call);
/// Lowers a call that has a complex operand, with `lowering.lower_complex` if that is set. Otherwise, an operator whose
/// `OperatorKind` satisfies `is_primitive` uses `lowering.lower`, and a Layout, Gather or Update operator is lowered
/// for each component separately, unless it has a scalar argument `value`. Throws in every other case.
OutputTensors lower_complex_call(Call& call, const Lowering& lowering);

/// Returns a copy of `lowering` that uses `lower_complex` for calls with a complex operand.
Lowering make_complex_capable_lowering(Lowering lowering, LoweringFunction lower_complex);
/// Returns `lowering`, extended to complex operands by lowering each component separately.
Lowering make_componentwise(const Lowering& lowering);

// Lowerings that read both components of their operands, for use as `Lowering::lower_complex`.
LazyTensor lower_complex_add(const Call& call);
LazyTensor lower_complex_sub(const Call& call);
LazyTensor lower_complex_mul(const Call& call);
LazyTensor lower_complex_div(const Call& call);
LazyTensor lower_complex_abs(const Call& call);
LazyTensor lower_complex_bmm(const Call& call);

}  // namespace ptescope::runtime
