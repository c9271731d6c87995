"""Runs methods on the runtimes of several ExecuTorch wheels: wheel_runner.py JOBS RESULTS.

JOBS is a pickled dict from a wheel's directory to a list of `Job`s. RESULTS receives a dict from each directory to its
list of outcomes, and its set of kernel names.

Every wheel is loaded into the importable PyTorch, in a process of its own, and each job runs in a child of that process.
This script imports no Python module of ExecuTorch, which would load the installed release's libraries.
"""

import ctypes
import importlib.machinery
import importlib.util
import os
import pickle
import resource
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

# The program's path, the method's name, its inputs, its expected outputs and `Reproduction.tolerance`.
Job = tuple[Path, str, tuple[torch.Tensor, ...], list[torch.Tensor], float | None]

DEFAULT_TOLERANCES = {torch.float64: 1e-12, torch.float16: 4e-3, torch.bfloat16: 2e-2}
TIMEOUT_SECONDS = 60

# The kernel libraries of releases before 1.3 declare their operators to PyTorch through an overload of
# torch::Library::_def that newer releases of PyTorch lack. The ExecuTorch runtime does not use those declarations.
LIBRARY_DEF_SOURCE = """
void* _ZNR5torch7Library4_defEON3c1014FunctionSchemaEPNS1_12OperatorNameERKSt6vectorIN2at3TagESaIS8_EENS_17_Register\
OrVerifyE(void* library) { return library; }
"""


def call_in_child(function: Callable[[], Any]) -> Any:
    """Returns the result of `function` from a child process, or None if that process ends without one."""
    with tempfile.TemporaryFile() as result_file:
        if (child := os.fork()) == 0:
            try:
                pickle.dump(function(), result_file)
                result_file.flush()
            finally:
                if sys.exception():
                    traceback.print_exc()
                os._exit(0)
        os.waitpid(child, 0)
        result_file.seek(0)
        result = result_file.read()
        return pickle.loads(result) if result else None


def define_missing_symbols() -> None:
    with tempfile.TemporaryDirectory() as directory:
        library = f"{directory}/library_def.so"
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
        subprocess.run(command, input=LIBRARY_DEF_SOURCE, text=True, check=True)
        ctypes.CDLL(library, os.RTLD_GLOBAL)


def load_runtime(wheel: Path) -> ModuleType:
    """Loads the Python bindings of `wheel`, and its quantized and LLM kernels."""
    # Lazy binding, because older wheels refer to functions of PyTorch that are gone, and that they do not call here.
    sys.setdlopenflags(os.RTLD_LAZY)
    package = wheel / "executorch"
    (path,) = package.glob("extension/pybindings/_[Cp]*.so")
    loader = importlib.machinery.ExtensionFileLoader(path.name.split(".")[0], str(path))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec
    bindings = importlib.util.module_from_spec(spec)
    loader.exec_module(bindings)
    # `ctypes.CDLL` always adds RTLD_NOW.
    libc = ctypes.CDLL(None)
    libc.dlopen.restype = ctypes.c_void_p
    for name in ("kernels/quantized/libquantized_ops_aot_lib.so", "extension/llm/custom_ops/libcustom_ops_aot_lib.so"):
        if not libc.dlopen(bytes(package / name), os.RTLD_LAZY):
            raise OSError(f"cannot load {package / name}")
    return bindings


def are_close(actual: torch.Tensor, expected: torch.Tensor, tolerance: float | None) -> bool:
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return False
    if expected.numel() == 0 or not (expected.is_floating_point() or expected.is_complex()):
        return torch.equal(actual, expected)
    if tolerance is None:
        tolerance = DEFAULT_TOLERANCES.get(expected.dtype, 1e-4)
    max_error = tolerance * float(expected.abs().nan_to_num(0, 0, 0).max())
    return torch.allclose(actual, expected, rtol=0, atol=max_error, equal_nan=True)


def run_job(bindings: ModuleType, job: Job, log_file: Any) -> str:
    """Returns "correct", or a defect's consequence other than "crash"."""
    path, method_name, inputs, expected_outputs, tolerance = job
    os.dup2(log_file.fileno(), sys.stderr.fileno())
    signal.alarm(TIMEOUT_SECONDS)
    data_path = path.with_suffix(".ptd")
    try:
        program = bindings._load_program(str(path), **({"data_path": str(data_path)} if data_path.exists() else {}))
        method = program.load_method(method_name)
    except RuntimeError:
        return "load-error"
    # The second call exposes a kernel that depends on the previous contents of the arena.
    for _ in range(2):
        try:
            outputs = method([x.clone() for x in inputs])
        except RuntimeError as error:
            print(error, file=sys.stderr, flush=True)
            return "error"
        # A program that mutates an input returns it before its own outputs.
        if not all(map(partial(are_close, tolerance=tolerance), outputs[-len(expected_outputs) :], expected_outputs)):
            return "wrong-values"
    return "correct"


def run_jobs(wheel: Path, jobs: list[Job]) -> tuple[list[tuple[str, str]], set[str]]:
    """Returns the outcome and the log of each job, and the names of the wheel's kernels."""
    bindings = load_runtime(wheel)
    outcomes = []
    for job in jobs:
        with tempfile.TemporaryFile("w+", errors="replace") as log_file:
            outcome = call_in_child(partial(run_job, bindings, job, log_file)) or "crash"
            log_file.seek(0)
            log = log_file.read()
        outcomes.append(("missing-kernel" if "Missing operator" in log else outcome, log))
    return outcomes, set(bindings._get_operator_names())


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    torch.set_num_threads(1)
    define_missing_symbols()
    jobs_by_wheel = pickle.loads(Path(sys.argv[1]).read_bytes())
    results = {wheel: call_in_child(partial(run_jobs, wheel, jobs)) for wheel, jobs in jobs_by_wheel.items()}
    if failed_wheels := [str(wheel) for wheel, result in results.items() if result is None]:
        sys.exit(f"cannot run the wheels in {', '.join(failed_wheels)}")
    Path(sys.argv[2]).write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main()
