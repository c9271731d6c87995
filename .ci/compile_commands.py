"""The compile commands of the `tidy` preset, for the CI steps that parse the sources without building them."""

import json
import os
import shlex
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD_DIRECTORY = ROOT / "build/tidy"


@dataclass
class Unit:
    """A translation unit."""

    path: Path
    command: list[str]
    """The compiler and its options, without the input and output files."""


def prepare_units() -> list[Unit]:
    """Installs Clang, configures the preset, and builds its generated and precompiled headers.

    Returns the preset's translation units, except those that Qt generates.
    """
    packages = ["clang-22", "clang-tidy-22", "libc++-22-dev", "libc++abi-22-dev"]
    subprocess.run([ROOT / "run", "packages", *packages], check=True)
    subprocess.run(["cmake", "--preset", "tidy"], cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    units, header_commands = [], []
    for entry in json.loads((BUILD_DIRECTORY / "compile_commands.json").read_text()):
        command = shlex.split(entry["command"])
        output_index = command.index("-o")
        if command[output_index + 1].endswith(".pch"):
            header_commands.append(command)
        elif "_autogen" not in entry["file"] and "/qrc_" not in entry["file"]:
            units.append(Unit(Path(entry["file"]), command[:output_index]))
    subprocess.run(["ninja", "--quiet", "generated_sources"], cwd=BUILD_DIRECTORY, check=True)
    # Ninja would first compile every library that the target of a precompiled header links.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda command: subprocess.run(command, cwd=BUILD_DIRECTORY, check=True), header_commands))
    return units


def run_checker(*command: str | Path) -> bool:
    """Returns whether `command` succeeded, and prints its output if not."""
    result = subprocess.run(command, cwd=BUILD_DIRECTORY, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout, result.stderr, flush=True)
    return result.returncode == 0


def check_units(check_unit: Callable[[Unit], bool], units: list[Unit], path_patterns: Sequence[str]) -> int:
    """Checks the units whose path contains one of `path_patterns`, or all units if there are no patterns.

    Returns the exit status: 0 if at least one unit was checked and all passed, and otherwise 1.
    """
    selected_units = [unit for unit in units if any(pattern in str(unit.path) for pattern in path_patterns or [""])]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(check_unit, selected_units))
    print(f"{sum(results)} of {len(results)} units passed")
    return 0 if results and all(results) else 1
