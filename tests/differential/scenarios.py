"""Creates scenarios: the sequences of calls on which a transformed program is compared with its reference.

Each scenario starts from a newly loaded program. A bound is the maximum size of a dynamic axis.
"""

from __future__ import annotations

import itertools
import math

import numpy as np

from .case import AxisSizes, Case
from .inputs import generate_input
from .stock import Call, Outcome, Validity, run_calls

REPEATS_AT_BOUND = 6
"""The number of extra calls of each method with every axis at its bound. Their random inputs are likely to take both
branches of a `cond`, and they advance the state of a program that has no dynamic axis.
"""


class ScenarioBuilder:
    def __init__(self, case: Case, bounds: AxisSizes) -> None:
        self.case = case
        self.bounds = bounds
        self.rng = np.random.default_rng(case.seed)

    def create_call(self, method: str, axis_sizes: AxisSizes, validity: Validity = "valid") -> Call:
        inputs = [generate_input(spec, axis_sizes, self.rng) for spec in self.case.methods[method]]
        return Call(method, inputs, axis_sizes, validity)

    def list_axes(self, method: str) -> list[str]:
        return [axis for axis in self.bounds if any(axis in spec.shape for spec in self.case.methods[method])]

    def create_calls_at_bound(self) -> list[Call]:
        return [self.create_call(method, self.bounds) for method in self.case.methods]

    def create_sweep(self) -> list[Call]:
        """Returns a call for each method and each combination of axis sizes from 0 to the bound, in random order.

        The result also has `REPEATS_AT_BOUND` extra calls of each method at the bounds.
        """
        calls = [call for _ in range(REPEATS_AT_BOUND) for call in self.create_calls_at_bound()]
        for method in self.case.methods:
            axes = self.list_axes(method)
            for sizes in itertools.product(*(range(self.bounds[axis] + 1) for axis in axes)):
                calls.append(self.create_call(method, dict(zip(axes, sizes, strict=True))))
        return [calls[index] for index in self.rng.permutation(len(calls))]

    def create_rejection_scenario(self) -> list[Call]:
        """Returns calls with an out-of-range index or an oversized input, and valid calls before and after each.

        The valid calls show whether a rejected call changed the state.
        """
        calls = self.create_calls_at_bound()
        for method, specs in self.case.methods.items():
            invalid_calls = [
                self.create_call(method, self.case.bounds | {axis: self.case.bounds[axis] + 1}, "invalid")
                for axis in self.list_axes(method)
            ]
            for index, spec in enumerate(specs):
                if spec.index_limit:
                    invalid_calls.append(self.create_call(method, self.bounds, "invalid"))
                    invalid_calls[-1].inputs[index].flat[-1] = spec.index_limit + 3
            for call in invalid_calls:
                calls += [call, *self.create_calls_at_bound()]
        return calls

    def create_over_bound_scenarios(self) -> list[list[Call]]:
        """Returns one-call scenarios in which one axis exceeds its bound and the other axes have size 1.

        ExecuTorch before release 1.7 checks only the total size of an input, so it may accept such a call.
        """
        scenarios = []
        for method in self.case.methods:
            axes = self.list_axes(method)
            capacity = math.prod(self.bounds[axis] for axis in axes)
            for axis in axes:
                for size in sorted({self.bounds[axis] + 1, capacity, self.case.bounds[axis]}):
                    if size > self.bounds[axis]:
                        axis_sizes = dict.fromkeys(axes, 1) | {axis: size}
                        scenarios.append([self.create_call(method, axis_sizes, "over_bound")])
        return scenarios


def select_empty_calls(sweep: list[Call]) -> list[Call]:
    """Returns the calls with an empty input, and the call after each, which observes the state."""
    return [
        call
        for index, call in enumerate(sweep)
        if call.has_empty_input or (index > 0 and sweep[index - 1].has_empty_input)
    ]


def is_usable(call: Call, outcome: Outcome) -> bool:
    """Returns whether an `invalid` call was rejected, or any other call succeeded with only finite outputs.

    Non-finite values are excluded because XNNPACK is documented to treat them differently.
    """
    if call.validity == "invalid":
        return outcome.status == "error"
    return outcome.status == "ok" and all(np.isfinite(output).all() for output in outcome.outputs)


def keep_usable_calls(program: bytes, calls: list[Call]) -> list[Call]:
    """Returns the calls for which `is_usable` holds. Removing a call may change the state, so the rest are rerun."""
    while calls:
        outcomes = run_calls(program, calls, "separate")
        usable = [call for call, outcome in zip(calls, outcomes, strict=False) if is_usable(call, outcome)]
        if len(usable) == len(outcomes):
            break
        calls = usable + calls[len(outcomes) :]
    return calls


def create_scenarios(case: Case, bounds: AxisSizes) -> list[list[Call]]:
    """Returns the scenarios of `case`. The original program accepts every call in them that is not `invalid`.

    `bounds` equals `case.bounds`, or is lower if a `--max-shape` step has reduced the bounds of the program.
    """
    builder = ScenarioBuilder(case, bounds)
    sweep = builder.create_sweep()
    # The first scenario has no empty input, so that a failure on an empty input cannot hide another failure.
    scenarios = [[call for call in sweep if not call.has_empty_input], select_empty_calls(sweep)]
    scenarios += [builder.create_rejection_scenario(), *builder.create_over_bound_scenarios()]
    return [usable for calls in scenarios if (usable := keep_usable_calls(case.program, calls))]
