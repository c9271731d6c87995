#!/usr/bin/env python3
"""Times ptescope's runtime and the stock ExecuTorch runtime on the same files, and prints a Markdown table.

    compare_with_stock.py decode PROGRAM.pte...    Decoders whose `forward` takes tokens and a position
    compare_with_stock.py run PROGRAM.pte...       One call of `forward`, on random inputs

It needs `pip install executorch==1.7.0`: the stock attention kernels come only with the Python runtime.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from executorch.exir.tensor import get_scalar_type
from executorch.extension.pybindings import portable_lib as stock

PROMPT = list(range(100, 118))
NEW_TOKEN_COUNT = 32
ROUND_COUNT = 3


def run_ptescope(binary: str, *arguments: Any, cache_directory: str) -> tuple[Any, float]:
    """Returns the JSON output of the command and its wall time in seconds."""
    start_time = time.perf_counter()
    command = [binary, *map(str, arguments), "--json"]
    environment = {**os.environ, "XDG_CACHE_HOME": cache_directory}
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if process.returncode != 0:
        raise SystemExit(process.stderr)
    return json.loads(process.stdout), time.perf_counter() - start_time


def load_stock_method(program: Path) -> tuple[Any, list[Any]] | None:
    """Returns `forward` and its input metadata; None if the stock runtime cannot load it, as for a missing backend."""
    try:
        loaded = stock._load_program(str(program))
        method, meta = loaded.load_method("forward"), loaded.method_meta("forward")
    except RuntimeError:
        return None
    return method, [meta.input_tensor_meta(index) for index in range(meta.num_inputs())]


def time_stock_decode(method: Any, input_metadata: list[Any]) -> tuple[float, float]:
    """Returns the prefill time in seconds and the decode rate in tokens per second, each from its best round."""
    chunk_size, has_position_per_token = input_metadata[0].sizes()[1], input_metadata[1].sizes()[0] > 1
    prefill_seconds, rates = [], []
    for _ in range(ROUND_COUNT):
        tokens, processed_count, seconds = list(PROMPT), 0, []
        for _ in range(NEW_TOKEN_COUNT):
            start_time = time.perf_counter()
            while processed_count < len(tokens):
                chunk = tokens[processed_count : processed_count + chunk_size]
                positions = torch.arange(
                    processed_count, processed_count + (len(chunk) if has_position_per_token else 1)
                )
                logits = method([torch.tensor([chunk]), positions])[0]
                processed_count += len(chunk)
            tokens.append(int(logits.flatten(0, -2)[-1].argmax()))
            seconds.append(time.perf_counter() - start_time)
        prefill_seconds.append(seconds[0])
        rates.append(1 / statistics.mean(seconds[1:]))
    return min(prefill_seconds), max(rates)


def benchmark_decode(binary: str, program: Path, cache_directory: str) -> dict[str, str]:
    prompt = ["--prompt-ids", ",".join(map(str, PROMPT))]
    cold_seconds, warm_seconds = (
        run_ptescope(binary, "decode", program, *prompt, "--max-tokens", 1, cache_directory=cache_directory)[1]
        for _ in range(2)
    )
    # The prompt is repeated once per round, plus once to compile the GPU kernels and record the command buffers.
    options = [*prompt * (ROUND_COUNT + 1), "--max-tokens", NEW_TOKEN_COUNT, "--stop", ""]
    rounds = run_ptescope(binary, "decode", program, *options, cache_directory=cache_directory)[0]
    rate = max(result["tokens_per_second"] for result in rounds)
    loaded = load_stock_method(program)
    stock_result = time_stock_decode(*loaded) if loaded else None
    return {
        "Tokens/s": f"{rate:.1f}",
        "Stock": f"{stock_result[1]:.1f}" if stock_result else "-",
        "Ratio": f"{rate / stock_result[1]:.2f}" if stock_result else "-",
        "Prefill, ms": f"{min(result['first_token_seconds'] for result in rounds) * 1e3:.0f}",
        "Stock prefill, ms": f"{stock_result[0] * 1e3:.0f}" if stock_result else "-",
        "First token, s": f"{warm_seconds:.2f}",
        "With no shader cache, s": f"{cold_seconds:.2f}",
    }


def time_stock_call(method: Any, input_metadata: list[Any]) -> float:
    """Returns the minimum time in seconds of five calls on random tensors."""
    tensors = [torch.rand(meta.sizes()).to(get_scalar_type(meta.dtype())) for meta in input_metadata]
    seconds = []
    for _ in range(5):
        start_time = time.perf_counter()
        method(tensors)
        seconds.append(time.perf_counter() - start_time)
    return min(seconds)


def benchmark_run(binary: str, program: Path, cache_directory: str) -> dict[str, str]:
    result = run_ptescope(binary, "run", program, "--profile", cache_directory=cache_directory)[0]
    call_seconds = result["profiles"][0]["call_seconds"]
    loaded = load_stock_method(program)
    return {
        "Call, ms": f"{call_seconds * 1e3:.2f}",
        "Stock, ms": f"{time_stock_call(*loaded) * 1e3:.2f}" if loaded else "-",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=["decode", "run"])
    parser.add_argument("programs", type=Path, nargs="+")
    parser.add_argument("--bin", default="build/release/ptescope")
    options = parser.parse_args()
    for kernel_module in "executorch.kernels.quantized", "executorch.extension.llm.custom_ops.custom_ops":
        importlib.import_module(kernel_module)  # Registers the kernels with the stock runtime, imported above.
    stock._unsafe_reset_threadpool(len(os.sched_getaffinity(0)))
    for index, program in enumerate(options.programs):
        with tempfile.TemporaryDirectory() as cache_directory:
            measurements = (benchmark_decode if options.mode == "decode" else benchmark_run)(
                options.bin, program, cache_directory
            )
        row = {"Program": f"{program.parent.name}/{program.name}", **measurements}
        if index == 0:
            print("|", " | ".join(row), "|\n|---|" + "---:|" * len(measurements))
        print("|", " | ".join(row.values()), "|", flush=True)


if __name__ == "__main__":
    main()
