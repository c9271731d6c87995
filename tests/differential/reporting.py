"""Saves findings so that they can be replayed."""

from __future__ import annotations

import json
import shlex
from pathlib import Path
from typing import Any

import numpy as np

from .case import Case, save_case
from .explorer import Finding


def save_finding(finding: Finding, case: Case, binary: Path, output_directory: Path) -> str:
    """Saves `finding` in a subdirectory of `output_directory`, and returns the command that replays it."""
    step_names = [step.name for step in finding.chain]
    directory = output_directory.resolve() / f"{finding.mismatch.kind}-{case.seed}-{'+'.join(step_names)}"
    save_case(case, directory)
    (directory / "step_input.pte").write_bytes(finding.step_input)
    if finding.step_result is not None:
        (directory / "step_result.pte").write_bytes(finding.step_result)
    arrays: dict[str, Any] = {
        f"call{call_index}_input{input_index}": array
        for call_index, call in enumerate(finding.calls)
        for input_index, array in enumerate(call.inputs)
    }
    np.savez_compressed(directory / "inputs.npz", **arrays)
    script = Path(__file__).resolve().with_name("run.sh")
    replay_command = shlex.join([str(script), "--bin", str(binary), "--replay", str(directory)])
    description = {
        "kind": finding.mismatch.kind,
        "message": finding.mismatch.message,
        "chain": step_names,
        "commands": [shlex.join(step.arguments) for step in finding.chain],
        "host": finding.arena_mode,
        "calls": [{"method": call.method, "lengths": call.axis_sizes, "role": call.validity} for call in finding.calls],
        "replay": replay_command,
    }
    (directory / "finding.json").write_text(json.dumps(description, indent=1))
    return replay_command


def load_chain(directory: Path) -> list[str]:
    """Returns the names of the steps that produced the finding saved in `directory`, in order."""
    return list(json.loads((directory / "finding.json").read_text())["chain"])
