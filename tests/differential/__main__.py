"""Exports random programs, rewrites them with ptescope, and compares the results on the stock ExecuTorch runtime.

The exit status is 1 if there is a finding, or if no call was compared.
"""

from __future__ import annotations

import argparse
import itertools
import math
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from .case import load_case
from .case_source import CaseSource, ExportError
from .commands import REWRITES
from .explorer import Explorer
from .reporting import load_chain, save_finding


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/differential/run.sh", description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/release/ptescope"), help="the ptescope to test")
    parser.add_argument("--seed", type=int, default=0, help="the first seed; each seed is one program")
    parser.add_argument("--count", type=int, help="the number of seeds (default: 10, or no limit with --seconds)")
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no program after this time")
    parser.add_argument("--chain-length", type=int, default=2, help="the most commands in a chain (default: 2)")
    parser.add_argument("--cache", type=Path, help="a directory in which exported programs are kept between runs")
    parser.add_argument("--out", type=Path, default=Path("build/differential"), help="where findings are saved")
    parser.add_argument("--replay", type=Path, metavar="DIRECTORY", help="run only the chain of this saved finding")
    options = parser.parse_args()
    options.bin = options.bin.resolve()
    if not options.bin.is_file() or not os.access(options.bin, os.X_OK):
        parser.error(f"--bin {options.bin} is not an executable file")
    if options.count is None and options.seconds == math.inf:
        options.count = 10
    return options


def report_findings(explorer: Explorer, output_directory: Path | None) -> int:
    """Prints the shortest failing chain for each mismatch kind and type of last step, and returns their number.

    Also saves each printed finding in `output_directory`, unless that is None.
    """
    reported_keys = set()
    for finding in explorer.findings:
        key = (finding.mismatch.kind, finding.chain[-1].is_partition, finding.chain[-1].shares_state)
        if key in reported_keys:
            continue
        reported_keys.add(key)
        chain = " + ".join(step.name for step in finding.chain)
        arenas = f" with {finding.arena_mode} arenas" if finding.arena_mode else ""
        print(f"FAIL seed {explorer.case.seed}, {chain}: {finding.mismatch.kind}{arenas}: {finding.mismatch.message}")
        if output_directory:
            print(f"  {save_finding(finding, explorer.case, explorer.binary, output_directory)}")
    sys.stdout.flush()
    return len(reported_keys)


def replay_finding(options: argparse.Namespace) -> int:
    """Runs the chain of the saved finding in `options.replay`, and returns the exit status."""
    explorer = Explorer(options.bin, load_case(options.replay))
    explorer.replay_chain(load_chain(options.replay))
    finding_count = report_findings(explorer, None)
    print(f"differential: {finding_count} findings, {explorer.counts['rejections']} rejections")
    return int(finding_count > 0)


def fuzz_seeds(options: argparse.Namespace, source: CaseSource) -> int:
    """Explores the case of each seed, prints the totals, and returns the exit status."""
    deadline = time.monotonic() + options.seconds
    counts: Counter[str] = Counter()
    applied_counts: Counter[str] = Counter()
    for seed in itertools.islice(itertools.count(options.seed), options.count):
        if time.monotonic() >= deadline:
            break
        try:
            explorer = Explorer(options.bin, source.get_case(seed))
        except ExportError:
            counts["failed exports"] += 1
            continue
        explorer.explore_chains(options.chain_length)
        counts.update(explorer.counts)
        counts["programs"] += 1
        counts["programs not compared"] += explorer.counts["calls"] == 0
        counts["findings"] += report_findings(explorer, options.out)
        applied_counts.update(explorer.list_applied_rewrites())
        explorer.clear_caches()
    count_names = ["programs", "failed exports", "programs not compared", "chains", "rejections", "calls", "findings"]
    totals = ", ".join(f"{counts[name]} {name}" for name in count_names)
    rewrite_totals = ", ".join(f"{name} {applied_counts[name]}" for name in [*REWRITES, "partition"])
    print(f"differential: {totals}; programs changed by {rewrite_totals}")
    return int(counts["findings"] > 0 or counts["calls"] == 0)


def main() -> int:
    options = parse_options()
    if options.replay:
        return replay_finding(options)
    with tempfile.TemporaryDirectory() as directory, closing(CaseSource(options.cache or Path(directory))) as source:
        return fuzz_seeds(options, source)


if __name__ == "__main__":
    sys.exit(main())
