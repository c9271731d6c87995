#pragma once

#include "core/ops/operator_def.h"

/// What the naming conventions of PyTorch and of kernel libraries imply. A program may call operators that have no
/// `OperatorDef`, and their names are all that is known about them. No other code interprets an operator's name.
namespace ptescope::ops {

/// Whether `op` updates its first argument and returns it, as `copy_` does. `__rshift__.Scalar_out` does not.
bool is_in_place(const Operator& op);

/// Whether `op` is one of PyTorch's own operators. The exporter treats all others as custom operators.
bool is_aten_operator(const Operator& op);
/// Whether `full_name` is in the namespace of ExecuTorch's primitive operators, which every build includes.
bool is_prim_operator(std::string_view full_name);

/// Whether the method is built for Cadence's kernel libraries. Their kernels, including those registered under ATen
/// names, forbid any overlap of their operands.
bool forbids_operand_overlap(const Method& method);
/// Whether `op` is a Cadence kernel that does nothing, because the memory plan makes its result alias its input.
bool is_planned_no_op(const Operator& op);

/// Like `get_def(op).has(trait)`, but for an unknown operator it guesses `EmbeddingLookup`, `Quantizes` and
/// `Dequantizes` from the name. For heuristics and reports only: no transformation may rely on it.
bool guess_trait(const Operator& op, Trait trait);

}  // namespace ptescope::ops
