"""Runs the chains of commands on one case, and compares the result of each step with that step's input."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from .case import AxisSizes, Case
from .commands import REWRITES, Step, find_command_failure, has_unmatched_state, list_error_rules, list_steps, run_step
from .oracle import (
    EXACT,
    FLOAT16_SPLIT_TOLERANCE,
    FLOAT_TOLERANCE,
    QUANTIZED_TOLERANCE,
    SPLIT_TOLERANCE,
    Mismatch,
    compare_outcomes,
)
from .scenarios import create_scenarios
from .stock import ArenaMode, Call, Outcome, run_calls

BROKEN_PLAN_RULES = {"overlap", "out-of-arena", "missing-data"}
"""A program with one of these errors has undefined behavior, so it cannot be the reference."""

BoundsKey = tuple[tuple[str, int], ...]
"""The upper bound of each dynamic axis, as hashable (name, bound) pairs."""


@dataclass(frozen=True)
class Node:
    """A program that a chain produced. Equal nodes are explored once."""

    program: bytes
    bounds: BoundsKey
    supports_shared_host: bool
    """Whether the application may give all methods the same arenas."""
    is_state_shared: bool
    """Whether a step of `chain` has used `--share-state`."""
    chain: tuple[Step, ...] = field(default=(), compare=False)


@dataclass
class Finding:
    mismatch: Mismatch
    chain: tuple[Step, ...]
    step_input: bytes
    """The program that the last step of `chain` read."""
    step_result: bytes | None
    """The program that the last step wrote, if any."""
    arena_mode: ArenaMode | None = None
    """None if the mismatch was found without running `step_result`."""
    calls: list[Call] = field(default_factory=list)
    """The calls of the failing scenario, up to and including the one with the mismatch."""


class Explorer:
    def __init__(self, binary: Path, case: Case) -> None:
        self.binary = binary
        self.case = case
        self.steps = {step.name: step for step in list_steps(case)}
        # The number of "chains" that ran, of "rejections" of a step by ptescope, and of "calls" on the stock runtime.
        self.counts: Counter[str] = Counter()
        self.findings: list[Finding] = []
        # The output of each step, by name, when it is applied to the original program.
        self.first_step_outputs: dict[str, bytes | None] = {}
        self.root = Node(case.program, tuple(case.bounds.items()), case.supports_shared_host, is_state_shared=False)
        # Chains often write identical files, so these functions are memoized on the file's contents.
        self.list_error_rules = cache(partial(list_error_rules, binary))
        self.has_unmatched_state = cache(partial(has_unmatched_state, binary))
        self.get_scenarios = cache(lambda bounds: create_scenarios(case, dict(bounds)))
        self.get_outcomes = cache(self.run_scenarios)

    def run_scenarios(self, program: bytes, bounds: BoundsKey, arena_mode: ArenaMode) -> list[list[Outcome]]:
        outcomes = [run_calls(program, calls, arena_mode) for calls in self.get_scenarios(bounds)]
        self.counts["calls"] += sum(map(len, outcomes))
        return outcomes

    def clear_caches(self) -> None:
        """Frees the cached scenarios and outcomes, which can take hundreds of megabytes.

        The caches are in a reference cycle with `self`, so otherwise only the garbage collector would free them.
        """
        self.get_outcomes.cache_clear()
        self.get_scenarios.cache_clear()

    def list_references(self, parent: Node, step: Step) -> Iterator[tuple[bytes, ArenaMode, ArenaMode]]:
        """Yields a reference program, its arena mode, and the arena mode for the result of `step`."""
        if not step.shares_state:
            yield parent.program, "separate", "separate"
            # With one method, both modes allocate the same arenas.
            if parent.supports_shared_host and len(self.case.methods) > 1:
                yield parent.program, "shared", "shared"
        elif parent.is_state_shared or self.case.state_mode == "shared":
            yield parent.program, "shared", "shared"
        elif self.case.state_mode == "common" and self.has_unmatched_state(self.case.program):
            # A method that only reads a buffer holds an unnamed constant, which cannot be matched with that buffer.
            yield parent.program, "separate", "separate"
        elif self.case.state_mode == "common":
            yield self.case.shared_program, "shared", "shared"
        else:
            # No two methods have a buffer in common, so nothing may be merged.
            yield parent.program, "separate", "shared"

    def choose_tolerance(self, step: Step, is_reference_parent: bool) -> float:
        """Returns the tolerance for comparing the outputs of the result of `step` with those of the reference.

        `is_reference_parent` says that the reference is the input of `step`. Otherwise it is a separate export, which
        may be delegated differently, and so needs the same tolerance as a partition step.
        """
        if step.is_partition or not is_reference_parent:
            return QUANTIZED_TOLERANCE if self.case.is_quantized else FLOAT_TOLERANCE
        if not step.may_split:
            return EXACT
        return FLOAT16_SPLIT_TOLERANCE if "float16" in self.case.features else SPLIT_TOLERANCE

    def compare_on_stock_runtime(self, parent: Node, child: Node) -> Iterator[Finding]:
        step = child.chain[-1]
        forbids_empty_inputs = any(chain_step.forbids_empty_inputs for chain_step in child.chain)
        for reference, reference_arena_mode, arena_mode in self.list_references(parent, step):
            tolerance = self.choose_tolerance(step, is_reference_parent=reference is parent.program)
            for calls, expected, actual in zip(
                self.get_scenarios(child.bounds),
                self.get_outcomes(reference, child.bounds, reference_arena_mode),
                self.get_outcomes(child.program, child.bounds, arena_mode),
                strict=True,
            ):
                if forbids_empty_inputs and any(call.has_empty_input for call in calls):
                    continue
                if mismatch := compare_outcomes(calls, expected, actual, tolerance):
                    executed_calls = calls[: (mismatch.call_index or 0) + 1]
                    yield Finding(mismatch, child.chain, parent.program, child.program, arena_mode, executed_calls)

    def apply_step(self, parent: Node, step: Step) -> Node | None:
        """Runs `step` on `parent`, adds any findings to `self.findings`, and returns the resulting node.

        Returns None if there is a finding, if the step was rejected, or if `parent` violates `BROKEN_PLAN_RULES`.
        """
        chain = (*parent.chain, step)
        result = run_step(self.binary, parent.program, step)
        self.counts["chains"] += 1
        if not parent.chain:
            self.first_step_outputs[step.name] = result.program
        input_errors = self.list_error_rules(parent.program)
        mismatch = find_command_failure(step, result, is_input_valid=not input_errors)
        if not mismatch and result.program is not None:
            # An error that the input had may remain, provided that the output does not say "Verified.".
            errors = self.list_error_rules(result.program) - (set() if "Verified." in result.text else input_errors)
            if errors:
                mismatch = Mismatch("error-in-result", ", ".join(sorted(errors)))
        if mismatch:
            self.findings.append(Finding(mismatch, chain, parent.program, result.program))
            return None
        if result.program is None or input_errors & BROKEN_PLAN_RULES:
            self.counts["rejections"] += result.program is None
            return None
        bounds: AxisSizes = dict(parent.bounds) | step.lowered_bounds
        child = Node(
            result.program,
            tuple(bounds.items()),
            parent.supports_shared_host or step.shares_state,
            parent.is_state_shared or step.shares_state,
            chain,
        )
        findings = list(self.compare_on_stock_runtime(parent, child))
        self.findings += findings
        return None if findings else child

    def choose_steps(self, node: Node, rng: random.Random) -> list[Step]:
        """Returns the steps to apply to `node`.

        Except at the root, they include only one `--without` step, which is chosen at random.
        A chain has at most one `--max-shape` step.
        """
        steps = list(self.steps.values())
        if node.chain:
            chosen_name = f"without-{rng.choice(REWRITES)}"
            steps = [step for step in steps if not step.name.startswith("without-") or step.name == chosen_name]
        return [step for step in steps if not step.lowered_bounds or node.bounds == self.root.bounds]

    def explore_chains(self, max_length: int) -> None:
        rng = random.Random(self.case.seed)
        frontier, visited = [self.root], {self.root}
        for _ in range(max_length):
            parents, frontier = frontier, []
            for parent in parents:
                for step in self.choose_steps(parent, rng):
                    child = self.apply_step(parent, step)
                    if child and child not in visited:
                        visited.add(child)
                        frontier.append(child)

    def replay_chain(self, step_names: list[str]) -> None:
        node: Node | None = self.root
        for name in step_names:
            node = node and self.apply_step(node, self.steps[name])

    def list_applied_rewrites(self) -> list[str]:
        """Returns each rewrite that changes the output of `replan`, and "partition" if that added a delegate."""
        replanned = self.first_step_outputs.get("replan")
        applied_names = [
            name for name in REWRITES if self.first_step_outputs.get(f"without-{name}", replanned) != replanned
        ]
        partitioned = self.first_step_outputs.get("partition") or b""
        if partitioned.count(b"XnnpackBackend") > self.case.program.count(b"XnnpackBackend"):
            applied_names.append("partition")
        return applied_names
