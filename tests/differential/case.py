"""Defines a test case, which is an exported program with its input specifications, and saves and loads it."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

AxisSizes = dict[str, int]
"""The size of each dynamic axis, by name."""

StateMode = Literal["none", "single", "private", "common", "shared"]
"""How methods relate through state.

none: there is no state. single: one method has state. private: each method has buffers of its own. common: the methods
name the same buffers, but each has its own copy. shared: they were exported with `share_mutable_buffers`.
"""


@dataclass
class InputSpec:
    kind: Literal["normal", "ill_conditioned", "index", "position", "flag"]
    """How the elements are generated.

    normal: standard normal floats. ill_conditioned: float rows that may be constant or have a mean far above their
    standard deviation. index: random integers. position: consecutive integers. flag: random booleans.
    """
    shape: list[int | str]
    """A string is the name of a dynamic axis."""
    index_limit: int = 0
    """The exclusive upper limit of the elements of an `index` or `position` input."""
    is_channels_last: bool = False

    def resolve_shape(self, axis_sizes: AxisSizes) -> list[int]:
        return [axis_sizes[size] if isinstance(size, str) else size for size in self.shape]


@dataclass
class Case:
    seed: int
    bounds: AxisSizes
    """The upper bound of each dynamic axis."""
    methods: dict[str, list[InputSpec]]
    """The specification of each input, by method name."""
    state_mode: StateMode
    is_quantized: bool
    features: list[str]
    """The names of the model's layers and export options."""
    supports_shared_host: bool = True
    """False if one method's arena overlaps another's private state when the application gives both the same arenas."""
    program: bytes = field(default=b"", repr=False)
    """The contents of the exported .pte file."""
    shared_program: bytes = field(default=b"", repr=False)
    """For the state mode `common`, the same model exported with `share_mutable_buffers`."""


def save_case(case: Case, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    fields = asdict(case)
    (directory / "model.pte").write_bytes(fields.pop("program"))
    if shared_program := fields.pop("shared_program"):
        (directory / "shared.pte").write_bytes(shared_program)
    # Written last and atomically, since its presence marks a complete cache entry.
    (directory / "case.part").write_text(json.dumps(fields))
    (directory / "case.part").replace(directory / "case.json")


def load_case(directory: Path) -> Case:
    fields = json.loads((directory / "case.json").read_text())
    fields["methods"] = {name: [InputSpec(**spec) for spec in specs] for name, specs in fields["methods"].items()}
    shared_path = directory / "shared.pte"
    shared_program = shared_path.read_bytes() if shared_path.exists() else b""
    return Case(**fields, program=(directory / "model.pte").read_bytes(), shared_program=shared_program)
