"""Runs calls on the unmodified (stock) ExecuTorch runtime, in a forked child, since it aborts on some inputs."""

from __future__ import annotations

import ctypes
import os
import pickle
import resource
import signal
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from typing import Any, Literal

import numpy as np

from .axis_bounds import remove_axis_bounds
from .case import AxisSizes

TIMEOUT_SECONDS = 120

ArenaMode = Literal["separate", "shared"]
"""Whether each method has arenas of its own, or all methods use the same ones."""

Validity = Literal["valid", "over_bound", "invalid"]
"""valid: the call must succeed. over_bound: one axis exceeds its bound but the total size may fit, so the call may be
rejected. invalid: an index is out of range or an input is oversized, so the original program rejects the call.
"""


@dataclass
class Call:
    method: str
    inputs: list[np.ndarray]
    axis_sizes: AxisSizes
    validity: Validity = "valid"

    @property
    def has_empty_input(self) -> bool:
        return 0 in self.axis_sizes.values()


@dataclass
class Outcome:
    status: Literal["ok", "error", "abort"]
    """error: the program failed to load, or the call failed or modified an input. abort: a signal ended the process."""
    outputs: list[np.ndarray] = field(default_factory=list)
    message: str = ""


@cache
def load_bindings() -> Any:
    # Without this setting, each child process imports PyTorch to wrap its outputs.
    os.environ["EXECUTORCH_PYBINDINGS_TENSOR_OUTPUT"] = "executorch"
    from executorch.extension.pybindings import portable_lib

    # This library registers the quantized kernels. Importing `executorch.kernels.quantized` would also import PyTorch.
    ctypes.CDLL(
        str(metadata.distribution("executorch").locate_file("executorch/lib/libexecutorch_kernels_quantized.so"))
    )
    # Worker threads do not survive a fork, and a pool of size 1 has none.
    portable_lib._unsafe_reset_threadpool(1)
    return portable_lib


def execute_calls(program: bytes, calls: Sequence[Call], arena_mode: ArenaMode) -> Iterator[Outcome]:
    """Yields the outcome of each call. An `over_bound` call must be the only one in `calls`.

    This must run in a child process, since `remove_axis_bounds` modifies `program` in place.
    """
    bindings = load_bindings()
    is_over_bound = any(call.validity == "over_bound" for call in calls)
    # Unlike the module API, the program API shares the arenas between methods. It also loads each method before its
    # first call, which `remove_axis_bounds` requires.
    uses_program_api = arena_mode == "shared" or is_over_bound
    try:
        if uses_program_api:
            loaded_program = bindings._load_program_from_buffer(program)
            names = [loaded_program.get_method_name(index) for index in range(loaded_program.num_methods())]
            methods = {name: loaded_program.load_method(name) for name in names}
            if is_over_bound:
                remove_axis_bounds(program)
        else:
            module = bindings._load_for_executorch_from_buffer(program)
    except RuntimeError as error:
        yield from (Outcome("error", message=str(error)) for _ in calls)
        return
    for call in calls:
        # ExecuTorch does not copy an input that is not memory-planned, so a faulty program could overwrite it.
        inputs = [array.copy(order="K") for array in call.inputs]
        try:
            outputs = methods[call.method](inputs) if uses_program_api else module.run_method(call.method, inputs)
        except (RuntimeError, ValueError) as error:
            yield Outcome("error", message=str(error))
            continue
        outcome = Outcome("ok", [np.array(output) for output in outputs])
        if not all(np.array_equal(*pair) for pair in zip(inputs, call.inputs, strict=True)):
            outcome = Outcome("error", message="the call modified the caller's input")
        yield outcome


def run_calls(program: bytes, calls: Sequence[Call], arena_mode: ArenaMode) -> list[Outcome]:
    """Runs the calls in order on one loaded program. If the process dies, the last outcome has the status `abort`."""
    load_bindings()
    with tempfile.TemporaryFile() as outcome_file, tempfile.TemporaryFile() as log:
        process_id = os.fork()
        if process_id == 0:
            try:
                os.dup2(log.fileno(), 1)  # stdout
                os.dup2(log.fileno(), 2)  # stderr
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                signal.alarm(TIMEOUT_SECONDS)
                for outcome in execute_calls(program, calls, arena_mode):
                    outcome_file.write(pickle.dumps(outcome))
                    outcome_file.flush()
                os._exit(0)
            except BaseException as error:  # noqa: BLE001  The child must not return into its parent's stack.
                os.write(2, repr(error).encode())
            os._exit(1)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
        outcome_file.seek(0)
        outcomes = []
        while outcome_file.peek(1):
            outcomes.append(pickle.load(outcome_file))
        if exit_code != 0:
            log.seek(0)
            last_line = b"".join(log.read().splitlines()[-1:]).decode(errors="replace")
            if exit_code > 0:
                raise RuntimeError(f"the child of run_calls exited with status {exit_code}: {last_line}")
            # If the child died after its last call, the abort replaces the outcome of that call.
            outcomes[len(calls) - 1 :] = []
            outcomes.append(Outcome("abort", message=f"{signal.Signals(-exit_code).name}: {last_line}"))
        return outcomes
