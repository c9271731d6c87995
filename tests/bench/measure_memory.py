#!/usr/bin/env python3
"""Compares the RAM that `ptescope info` estimates with the stock ExecuTorch runtime's, and prints a Markdown table.

The measurement is the growth of a Linux process's anonymous resident memory while it maps a file, loads its main method
and calls it once, on one thread and with inputs at their upper bounds. The estimate is `memory.ram_bytes`. The exit
status is 1 if an estimate is off by more than the tolerance. It needs `pip install executorch==1.7.0`.
"""

import argparse
import ctypes
import importlib
import json
import multiprocessing
import re
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from executorch.extension.pybindings import portable_lib as stock

# The parameter of glibc's `mallopt` for the size above which a block has its own mapping, which `free` unmaps.
M_MMAP_THRESHOLD = -3


def read_anonymous_bytes() -> int:
    return 1024 * int(re.findall(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def measure_growth(program: Path, method: dict[str, Any]) -> int:
    """Returns the growth in bytes of the calling process. `method` is an element of `methods` in the JSON of `info`."""
    torch.set_num_threads(1)
    stock._unsafe_reset_threadpool(1)
    inputs = [torch.zeros(spec["shape"], dtype=getattr(torch, spec["dtype"])) for spec in method["inputs"]]
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, 65536)
    libc.malloc_trim(0)
    baseline_bytes = read_anonymous_bytes()
    module = stock._load_for_executorch(str(program))
    module.run_method(method["name"], inputs, clone_outputs=False)
    return read_anonymous_bytes() - baseline_bytes


def measure_in_child(program: Path, summary: dict[str, Any]) -> int:
    """Runs `measure_growth` in a new process, on the method of `summary` that has the most instructions."""
    method = max(summary["methods"], key=lambda entry: entry["instructions"])
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
        return executor.submit(measure_growth, program, method).result()


def read_summary(binary: str, program: Path) -> Any:
    return json.loads(subprocess.run([binary, "info", program, "--json"], capture_output=True, check=True).stdout)


def register_kernels() -> None:
    """Registers the quantized and the LLM kernels with the stock runtime."""
    importlib.import_module("executorch.kernels.quantized")
    importlib.import_module("executorch.extension.llm.custom_ops.custom_ops")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", type=Path, nargs="+")
    parser.add_argument("--bin", default="build/release/ptescope")
    parser.add_argument("--tolerance", type=float, default=0.15, help="as a fraction of the measurement")
    options = parser.parse_args()
    register_kernels()
    print("| File | Measured, MiB | Estimated, MiB | Error |\n|---|---:|---:|---:|")
    max_error = 0.0
    for program in options.programs:
        summary = read_summary(options.bin, program)
        measured_bytes, estimated_bytes = measure_in_child(program, summary), summary["memory"]["ram_bytes"]
        error = estimated_bytes / measured_bytes - 1
        max_error = max(max_error, abs(error))
        print(
            f"| {program} | {measured_bytes / 2**20:.1f} | {estimated_bytes / 2**20:.1f} | {error:+.1%} |", flush=True
        )
    return int(max_error > options.tolerance)


if __name__ == "__main__":
    raise SystemExit(main())
