#!/usr/bin/env python3
"""Runs ptescope's commands and views on mutated programs, and saves each mutant that causes a crash or a timeout.

Use a build with sanitizers. Mutant N is deterministic, so --first N --count 1 reproduces it.
"""

from __future__ import annotations

import argparse
import os
import random
import shutil
import struct
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

TIMEOUT_SECONDS = 60
SANITIZER_ENVIRONMENT = {
    "ASAN_OPTIONS": "exitcode=99:detect_leaks=0:hard_rss_limit_mb=4000:allocator_may_return_null=1",
    "UBSAN_OPTIONS": "exitcode=99:print_stacktrace=1",
}
BOUNDARY_VALUES = [0, 1, 2, 3, 7, 16, 255, 4096, 2**20, 2**31 - 1, 2**31, 2**32 - 1]
VIEWS = ["overview", "graph", "delegates", "state", "timeline", "replan", "decode", "report", "tensors", "instructions"]


def mutate_bytes(data: bytes, generator: random.Random) -> bytes:
    """Returns a copy of `data` with up to four aligned 32-bit words replaced, all within its first 256 KiB.

    Words with a value from 1 to 4095 are preferred. They are likely to be sizes, offsets or indices, whose corruption
    the FlatBuffers verifier often does not detect.
    """
    mutant = bytearray(data)
    word_count = min(len(mutant), 1 << 18) // 4
    for _ in range(generator.choice([1, 1, 2, 4])):
        for _ in range(20):
            offset = 4 * generator.randrange(word_count)
            (old_value,) = struct.unpack_from("<I", mutant, offset)
            if 0 < old_value < 4096:
                break
        boundary_value = generator.choice(BOUNDARY_VALUES)
        new_value = generator.choice(
            [boundary_value, old_value + 1, old_value - 1, old_value * 2, generator.randrange(old_value + 1)]
        )
        struct.pack_into("<I", mutant, offset, new_value % 2**32)
    return bytes(mutant)


def make_commands(original: Path, generator: random.Random) -> list[list[str]]:
    backend = generator.choice(["xnnpack", "xnnpack", "vulkan", "mps"])
    return [
        ["info", "bad.pte", "--instructions"],
        ["check", "bad.pte"],
        ["replan", "bad.pte", "-o", "out.pte", *generator.choice([[], [], ["--share-state", "--accept-matches"]])],
        ["partition", "bad.pte", "--backend", backend, "--own-state", "-o", "out.pte"],
        ["diff", str(original), "bad.pte"],
        ["report", "bad.pte", "-o", "out." + generator.choice(["html", "png", "pdf", "json", "csv", "dot"])],
        generator.choice([["run", "bad.pte"], ["decode", "bad.pte", "--prompt-ids", "1,2", "--max-tokens", "2"]]),
        ["bad.pte", "--view", generator.choice(VIEWS), "--size", "800x600", "--screenshot", "out.png"],
    ]


def run_command(command: list[str], directory: Path) -> tuple[int | None, str]:
    """Returns the exit status (None after a timeout) and standard error."""
    try:
        process = subprocess.run(
            command,
            cwd=directory,
            env=os.environ | SANITIZER_ENVIRONMENT,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return None, f"timed out after {TIMEOUT_SECONDS} s"
    return process.returncode, process.stderr.decode(errors="replace")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first mutant")
    parser.add_argument("--count", type=int, default=1000, help="the number of mutants")
    parser.add_argument("--keep", type=Path, default=Path("faults"), help="output directory for failing mutants")
    options = parser.parse_args()
    counts: Counter[str] = Counter()
    for seed in range(options.first, options.first + options.count):
        generator = random.Random(seed)
        original = generator.choice(options.files).resolve()
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            (directory / "bad.pte").write_bytes(mutate_bytes(original.read_bytes(), generator))
            for arguments in make_commands(original, generator):
                status, errors = run_command([str(options.binary.resolve()), *arguments], directory)
                if status not in (0, 1, 2):  # ptescope's own exit statuses. Any other is a crash or a timeout.
                    counts["faults"] += 1
                    options.keep.mkdir(exist_ok=True)
                    shutil.copyfile(directory / "bad.pte", options.keep / f"{seed}.pte")
                    print(
                        f"seed {seed} of {original}: {' '.join(arguments)}: status {status}\n{errors[:2000]}",
                        flush=True,
                    )
                if arguments[0] == "info":
                    counts["rejected" if status else "opened"] += 1
                    if status:
                        break  # Every other command would fail with the same load error.
    print(", ".join(f"{counts[key]} {key}" for key in ("opened", "rejected", "faults")))
    return 1 if counts["faults"] else 0


if __name__ == "__main__":
    sys.exit(main())
