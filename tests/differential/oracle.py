"""Decides whether a transformed program's outcomes on a sequence of calls agree with the reference program's.

A tolerance is the allowed absolute error, as a fraction of the largest magnitude in the reference tensor, or of 1 if
that magnitude is below 1.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .stock import Call, Outcome

EXACT = 0.0
"""The tolerance that requires bit-identical outputs."""
SPLIT_TOLERANCE = 1e-5
"""For a step that may split operators: ExecuTorch's kernels choose their vector and blocking code by tensor size, so a
slice may round differently from the full tensor.
"""
FLOAT16_SPLIT_TOLERANCE = 4e-3
"""Replaces `SPLIT_TOLERANCE` for a float16 program. XNNPACK may keep float32 between the nodes of one call."""
FLOAT_TOLERANCE = 2e-4
"""For a step that partitions an unquantized program, or whose reference is a separate export."""
QUANTIZED_TOLERANCE = 0.1
"""Replaces `FLOAT_TOLERANCE` for a quantized or float16 program. A difference in the last bit of a quantizer's operand
can change its result by one quantization step, and XNNPACK quantizes dynamically with a range per row.
"""


@dataclass
class Mismatch:
    kind: str
    """The category, such as `wrong-values`. It is part of the name of the saved finding's directory."""
    message: str
    call_index: int | None = None
    """The index of the failing call in its sequence, or None if the mismatch is not attributed to a call."""


def compare_tensors(expected: np.ndarray, actual: np.ndarray, tolerance: float) -> Mismatch | None:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return Mismatch("wrong-shape", f"{actual.dtype}{actual.shape}, expected {expected.dtype}{expected.shape}")
    if actual.tobytes() == expected.tobytes():
        return None
    error = float(np.abs(actual - expected).max() / max(1, np.abs(expected).max()))
    if tolerance != EXACT and error <= tolerance:
        return None
    return Mismatch("not-bit-identical" if error <= FLOAT_TOLERANCE else "wrong-values", f"relative error {error:.2g}")


def compare_outcome(call: Call, expected: Outcome, actual: Outcome, tolerance: float) -> Mismatch | None:
    """An abort is always a mismatch. An error is one only if `call` is `valid` and succeeded on the reference."""
    if actual.status == "abort":
        return Mismatch("runtime-abort", actual.message)
    if expected.status != "ok":
        return None
    if actual.status == "error":
        return Mismatch("call-rejected", actual.message) if call.validity == "valid" else None
    if len(actual.outputs) != len(expected.outputs):
        return Mismatch("wrong-shape", f"{len(actual.outputs)} outputs, expected {len(expected.outputs)}")
    for index, (expected_tensor, actual_tensor) in enumerate(zip(expected.outputs, actual.outputs, strict=True)):
        if mismatch := compare_tensors(expected_tensor, actual_tensor, tolerance):
            return Mismatch(mismatch.kind, f"output {index}: {mismatch.message}")
    return None


def compare_outcomes(
    calls: Sequence[Call], expected: Sequence[Outcome], actual: Sequence[Outcome], tolerance: float
) -> Mismatch | None:
    """Returns the first mismatch, with a suffix on its `kind` that says what is unusual about the call, if anything.

    The comparison stops at the first call on which the reference aborts.
    """
    for index, (call, expected_outcome, actual_outcome) in enumerate(zip(calls, expected, actual, strict=False)):
        if expected_outcome.status == "abort":
            break
        if mismatch := compare_outcome(call, expected_outcome, actual_outcome, tolerance):
            kind = mismatch.kind
            if call.validity != "valid":
                kind += f"-on-{call.validity.replace('_', '-')}-call"
            elif call.has_empty_input:
                kind += "-on-empty-input"
            elif any(earlier.validity == "invalid" for earlier in calls[:index]):
                kind += "-after-rejected-call"
            return Mismatch(kind, f"call {index}, {call.method} at {call.axis_sizes}: {mismatch.message}", index)
    return None
