"""Defines and runs the ptescope commands that form the steps of a chain."""

from __future__ import annotations

import json
import random
import re
import signal
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .case import AxisSizes, Case
from .oracle import Mismatch

TIMEOUT_SECONDS = 300
REWRITES = ["fold", "dead-code", "alias", "state", "in-place", "reorder", "split", "concat", "repartition"]
"""The rewrites of `ptescope replan`, by the names that `--without` takes. "fold" is constant folding."""
VERIFIER_REJECTION = re.compile(r"(verifier (found|rejected)|verification failed)[^.]{0,200}")


@dataclass(frozen=True)
class Step:
    name: str
    """Identifies the step among those of one case."""
    arguments: list[str]
    """The ptescope subcommand and its options, without the input and output files."""
    lowered_bounds: AxisSizes = field(default_factory=dict)
    """The new, smaller upper bound of each dynamic axis that the step limits with `--max-shape`."""

    @property
    def is_partition(self) -> bool:
        return self.arguments[0] == "partition"

    @property
    def may_split(self) -> bool:
        """False for `--offsets-only` and `--without split`, which disable the split rewrite."""
        return not {"--offsets-only", "split"} & set(self.arguments)

    @property
    def forbids_empty_inputs(self) -> bool:
        return "--nonempty-inputs" in self.arguments

    @property
    def shares_state(self) -> bool:
        return "--share-state" in self.arguments


@dataclass
class CommandResult:
    exit_status: int
    """Negative for a signal."""
    text: str
    """Standard output and standard error, with each run of whitespace as one space."""
    program: bytes | None
    """The contents of result.pte, or None if the command did not write that file."""


def create_max_shape_step(case: Case, name: str, lowered_bounds: AxisSizes) -> Step:
    arguments = ["replan"]
    for method, specs in case.methods.items():
        for index, spec in enumerate(specs):
            if any(axis in spec.shape for axis in lowered_bounds):
                sizes = spec.resolve_shape(case.bounds | lowered_bounds)
                arguments += ["--max-shape", f"{method}:{index}={'x'.join(map(str, sizes))}"]
    return Step(name, arguments, lowered_bounds)


def list_steps(case: Case) -> list[Step]:
    """Returns every step that applies to `case`, the plain replan first."""
    rng = random.Random(case.seed)
    steps = [
        Step("replan", ["replan"]),
        Step("partition", ["partition", "--backend", "xnnpack"]),
        # With a limit, `replan` also tiles and repartitions where the saving is small.
        Step("max-slowdown", ["replan", "--max-slowdown", "300%"]),
        Step("offsets-only", ["replan", "--offsets-only"]),
        *(Step(f"without-{rewrite}", ["replan", "--without", rewrite]) for rewrite in REWRITES),
    ]
    if case.bounds:
        steps.append(Step("partition-nonempty", ["partition", "--backend", "xnnpack", "--nonempty-inputs"]))
        lowered_bounds = {axis: rng.randint(bound // 2, bound - 1) for axis, bound in case.bounds.items()}
        steps.append(create_max_shape_step(case, "max-shape", lowered_bounds))
        steps.append(create_max_shape_step(case, "max-shape-1", {rng.choice(list(case.bounds)): 1}))
    # A later partition step merges the calls that the denied operator separates.
    denied_operator = rng.choice(["add", "addmm", "convolution", "mul", "permute_copy", "relu"])
    steps.append(Step("partition-deny", ["partition", "--backend", "xnnpack", "--deny", f"aten::{denied_operator}"]))
    if len(case.methods) > 1:
        steps.append(Step("share-state", ["replan", "--share-state"]))
    if case.state_mode == "common":
        steps.append(Step("accept-matches", ["replan", "--share-state", "--accept-matches"]))
    return steps


def run_command(binary: Path, program: bytes, arguments: list[str]) -> CommandResult:
    """Runs the command on `program`. The result includes the file result.pte, if the command wrote it."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "input.pte").write_bytes(program)
        command = [str(binary), arguments[0], "input.pte", *arguments[1:]]
        try:
            process = subprocess.run(
                command, cwd=directory, capture_output=True, errors="replace", timeout=TIMEOUT_SECONDS, check=False
            )
        except subprocess.TimeoutExpired:
            return CommandResult(-signal.SIGKILL, f"killed after {TIMEOUT_SECONDS} s", None)
        result_path = Path(directory, "result.pte")
        text = " ".join((process.stdout + process.stderr).split())
        return CommandResult(process.returncode, text, result_path.read_bytes() if result_path.exists() else None)


def run_step(binary: Path, program: bytes, step: Step) -> CommandResult:
    return run_command(binary, program, [*step.arguments, "-o", "result.pte"])


def parse_json(result: CommandResult) -> Any:
    """Parses the JSON at the start of `result.text`, and ignores the standard error text that follows it."""
    return json.JSONDecoder().raw_decode(result.text)[0]


def list_error_rules(binary: Path, program: bytes) -> set[str]:
    """Returns the rules that `check` reports at the level `error`, or an error message if `check` itself fails."""
    result = run_command(binary, program, ["check", "--json"])
    if result.exit_status not in (0, 1):
        return {f"check exited with status {result.exit_status}: {result.text[-200:]}"}
    findings = parse_json(result)["findings"]
    return {finding["rule"] for finding in findings if finding["level"] == "error"}


def has_unmatched_state(binary: Path, program: bytes) -> bool:
    """Whether `--share-state` reports a buffer for which it finds no copy in another method."""
    result = run_command(binary, program, ["replan", "--share-state", "--accept-matches", "--json"])
    return result.exit_status == 0 and any(len(copies) == 1 for copies in parse_json(result)["matches"])


def find_command_failure(step: Step, result: CommandResult, is_input_valid: bool) -> Mismatch | None:
    """Returns a mismatch if the exit status or the messages of `result` show a failure.

    `is_input_valid` says that `check` finds no error in the input program of `step`. Only `--max-shape` and
    `--share-state` may reject such a program.
    """
    message = f"exit status {result.exit_status}: {result.text[-300:]}"
    if result.exit_status not in (0, 1):
        return Mismatch("command-signal" if result.exit_status < 0 else "command-error", message)
    if (result.program is not None) != (result.exit_status == 0):
        return Mismatch("output-contradicts-status", message)
    if not is_input_valid:
        return None
    if rejection := VERIFIER_REJECTION.search(result.text):
        return Mismatch("verifier-rejection", f"exit status {result.exit_status}: {rejection.group()}")
    if result.exit_status == 1 and not step.lowered_bounds and not step.shares_state:
        return Mismatch("rejection", message)
    return None
