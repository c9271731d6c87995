#!/usr/bin/env python3
"""Times `ptescope info` and Netron's parser on the same files, and prints a Markdown table.

    compare_with_netron.py PROGRAM.pte...      Netron parses each program
    compare_with_netron.py PROGRAM.pte=FILE    Netron parses FILE, a payload that it reads only outside a program

It needs Node.js and `pip install netron`. ptescope's time is that of its whole process. Netron's excludes the start of
Node.js and any layout: its first parse includes loading the format's modules and metadata, and its second does not.
The node counts show whether Netron parsed the payloads. Each time is the median of several processes.
"""

import argparse
import importlib.metadata
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

PARSER_SCRIPT = Path(__file__).with_name("netron_parse.mjs")


def run_command(*command: str | Path) -> str:
    """Runs `command` and returns its standard output. Exits with its standard error if it fails."""
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode != 0:
        raise SystemExit(process.stderr)
    return process.stdout


def time_ptescope(binary: str, program: str) -> float:
    start_time = time.perf_counter()
    run_command(binary, "info", program)
    return time.perf_counter() - start_time


def measure_row(argument: str, binary: str, netron_directory: Path, round_count: int) -> str:
    """Times both tools on `argument`, which is PROGRAM.pte or PROGRAM.pte=FILE, and returns a table row."""
    program, _, payload = argument.partition("=")
    methods = json.loads(run_command(binary, "info", program, "--json"))["methods"]
    calls = [call for method in methods for call in method["delegate_calls"]]
    ptescope_seconds = statistics.median(time_ptescope(binary, program) for _ in range(round_count))
    cells = [
        "/".join(Path(program).parts[-2:]),
        ", ".join(sorted({call["backend"] for call in calls})),
        str(sum(call["operators"] or 0 for call in calls)),
        f"{ptescope_seconds * 1000:.0f} ms",
    ]

    results = []
    for _ in range(round_count):
        results.append(json.loads(run_command("node", PARSER_SCRIPT, netron_directory, payload or program)))
        if "error" in results[0]:
            return "| " + " | ".join([*cells, f"Fails: {results[0]['error']}", "", "", ""]) + " |"
    first_parse_seconds = statistics.median(result["seconds"] for result in results)
    second_parse_seconds = statistics.median(result["repeatedSeconds"] for result in results)
    cells += [
        str(results[0]["nodeCount" if payload else "payloadNodeCount"]),
        f"{first_parse_seconds * 1000:.0f} ms",
        f"{second_parse_seconds * 1000:.0f} ms",
        f"{ptescope_seconds / first_parse_seconds:.2f}",
    ]
    return "| " + " | ".join(cells) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", nargs="+")
    parser.add_argument("--bin", default="build/release/ptescope")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    netron = importlib.metadata.distribution("netron")
    print(
        f"| File | Backend | Payload operators | ptescope | Payload nodes in Netron {netron.version} "
        "| First parse | Second parse | ptescope / first parse |\n|---|---|---:|---:|---:|---:|---:|---:|"
    )
    with tempfile.TemporaryDirectory() as directory:
        # Netron's sources are ES modules, which Node.js must be told in a package.json beside them.
        netron_directory = Path(directory) / "netron"
        shutil.copytree(str(netron.locate_file("netron")), netron_directory)
        (netron_directory / "package.json").write_text('{"type": "module"}')
        for program in arguments.programs:
            print(measure_row(program, arguments.bin, netron_directory, arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
