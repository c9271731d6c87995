"""Exports the reproductions of known defects, runs them on every release, and compares the outcomes with the data file.

The exit status is 1 if an entry's releases or consequence differ from what was observed, or if a near miss or a
workaround fails on an affected release. See docs/known-defects.md.
"""

import argparse
import importlib
import itertools
import json
import os
import pickle
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from reproduction import Reproduction

DIRECTORY = Path(__file__).resolve().parent
DATABASE = json.loads((DIRECTORY.parents[1] / "core/check/defects/known_defects.json").read_text())
RELEASES: list[str] = DATABASE["releases"]
CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ptescope"
# The PyTorch for each release whose bindings cannot read the tensors of the installed one.
TORCH_VERSIONS = {"1.0.0": "2.9.1", "1.0.1": "2.9.1", "1.1.0": "2.12.0", "1.2.0": "2.12.0", "1.3.1": "2.12.0"}

# The outcome and the log of a method, by release.
Outcomes = dict[str, tuple[str, str]]


def load_reproductions() -> dict[str, Reproduction]:
    reproductions: dict[str, Reproduction] = {}
    for path in sorted(DIRECTORY.glob("cases/*_defects.py")):
        reproductions |= importlib.import_module(f"cases.{path.stem}").REPRODUCTIONS
    return reproductions


def install_package(name: str, version: str, *pip_options: str) -> Path:
    """Returns the directory into which pip installs the package on first use."""
    directory = CACHE_DIRECTORY / f"{name}-{version}" / "package"
    if not directory.exists():
        options = ["--quiet", "--disable-pip-version-check", "--no-compile", "--target", str(directory), *pip_options]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, f"{name}=={version}"], check=True)
    return directory


def install_executorch(release: str) -> Path:
    directory = install_package("executorch", release, "--no-deps")
    # Its libraries look for CUDA's beside the package.
    if not (link := directory / "nvidia").is_symlink():
        link.symlink_to(Path(sysconfig.get_path("platlib"), "nvidia"))
    return directory


def run_on_wheels(jobs_by_release: dict[str, list[Any]], torch_version: str | None) -> dict[str, Any]:
    """Returns the result of wheel_runner.py for each release. None selects the installed PyTorch."""
    environment = {"PYTHONPATH": str(install_package("torch", torch_version))} if torch_version else {}
    wheels = {release: install_executorch(release) for release in jobs_by_release}
    with tempfile.TemporaryDirectory() as directory:
        jobs_path, results_path = Path(directory, "jobs"), Path(directory, "results")
        jobs_path.write_bytes(pickle.dumps({wheels[release]: jobs for release, jobs in jobs_by_release.items()}))
        command = [sys.executable, str(DIRECTORY / "wheel_runner.py"), str(jobs_path), str(results_path)]
        subprocess.run(command, env=os.environ | environment, check=True)
        results = pickle.loads(results_path.read_bytes())
    return {release: results[wheel] for release, wheel in wheels.items()}


def get_program_path(defect_id: str) -> Path:
    return DIRECTORY / "programs" / f"{defect_id}.pte"


def export_program(defect_id: str, reproduction: Reproduction) -> None:
    """Writes the defect's program with the imported exporter, and its external data, if any, as a .ptd beside it."""
    program = reproduction.lowering({name: call.export() for name, call in reproduction.get_methods().items()})
    get_program_path(defect_id).write_bytes(program.buffer)
    with tempfile.TemporaryDirectory() as directory:
        program.write_tensor_data_to_file(directory)
        for data_path in Path(directory).glob("*.ptd"):
            get_program_path(defect_id).with_suffix(".ptd").write_bytes(data_path.read_bytes())


def export_programs(reproductions: dict[str, Reproduction]) -> None:
    """Exports each reproduction, in a new process if it needs an older exporter."""
    ids_by_exporter: dict[str, list[str]] = {}
    for defect_id, reproduction in reproductions.items():
        if reproduction.exporter:
            ids_by_exporter.setdefault(reproduction.exporter, []).append(defect_id)
        else:
            export_program(defect_id, reproduction)
    for release, defect_ids in ids_by_exporter.items():
        environment = os.environ | {"PYTHONPATH": str(install_executorch(release))}
        subprocess.run([sys.executable, __file__, "--export-only", *defect_ids], env=environment, check=True)


def run_programs(
    reproductions: dict[str, Reproduction], defects: dict[str, Any]
) -> tuple[dict[str, dict[str, Outcomes]], dict[str, set[str]]]:
    """Returns the outcomes by defect and method, and the kernel names by release.

    An affected method of a runtime defect runs on every release. Its other methods run on the affected releases and
    on the latest. The methods of an exporter defect run on the latest only.
    """
    jobs: dict[str, dict[tuple[str, str], Any]] = {release: {} for release in RELEASES}
    for defect_id, reproduction in reproductions.items():
        defect = defects[defect_id]
        for name, call in reproduction.get_methods().items():
            expected_outputs = (reproduction.affected[0] if name == "workaround" else call).compute_outputs()
            job = (get_program_path(defect_id), name, call.call_inputs, expected_outputs, reproduction.tolerance)
            releases = RELEASES if name.startswith("affected") else get_affected_releases(defect)
            for release in {RELEASES[-1], *([] if defect["component"] == "exporter" else releases)}:
                jobs[release][defect_id, name] = job
    results: dict[str, Any] = {}
    for torch_version, release_group in itertools.groupby(RELEASES, TORCH_VERSIONS.get):
        results |= run_on_wheels({release: list(jobs[release].values()) for release in release_group}, torch_version)
    outcomes: dict[str, dict[str, Outcomes]] = {}
    for release in RELEASES:
        for (defect_id, name), outcome in zip(jobs[release], results[release][0], strict=True):
            outcomes.setdefault(defect_id, {}).setdefault(name, {})[release] = outcome
    return outcomes, {release: results[release][1] for release in RELEASES}


def get_affected_releases(defect: dict[str, Any]) -> list[str]:
    end = RELEASES.index(defect["fixed"]) if "fixed" in defect else None
    return RELEASES[RELEASES.index(defect["introduced"]) : end]


def is_outcome_expected(defect: dict[str, Any], method_name: str, release: str, outcome: str) -> bool:
    is_affected = defect["component"] == "exporter" or release in get_affected_releases(defect)
    if not is_affected and RELEASES.index(release) < RELEASES.index(defect["introduced"]):
        # An earlier release may lack the kernel or the dtype altogether.
        return outcome in ("correct", "missing-kernel", "error")
    if not (is_affected and method_name.startswith("affected")):
        return outcome == "correct"
    # The way in which a kernel fails can change between releases. The entry gives that of the last affected one.
    is_last_affected = defect["component"] == "exporter" or release == get_affected_releases(defect)[-1]
    return (
        outcome == defect["consequence"].replace("precision-loss", "wrong-values")
        if is_last_affected
        else outcome != "correct"
    )


def report_outcomes(defect: dict[str, Any], outcomes_by_method: dict[str, Outcomes]) -> bool:
    """Prints a row per method, and the first unexpected log. Returns whether every outcome agrees with `defect`."""
    print(defect["id"])
    is_confirmed = True
    for name, outcomes in sorted(outcomes_by_method.items()):
        unexpected_logs = [
            log
            for release, (outcome, log) in outcomes.items()
            if not is_outcome_expected(defect, name, release, outcome)
        ]
        cells = (outcomes.get(release, ("", ""))[0].replace("correct", ".")[:5] for release in RELEASES)
        print(f"  {name:<12}", *(f"{cell:<5}" for cell in cells), "UNEXPECTED" if unexpected_logs else "")
        if unexpected_logs:
            is_confirmed = False
            for line in unexpected_logs[-1].splitlines()[-3:]:
                print("     ", line[:200])
    return is_confirmed


def find_added_kernels(kernels_by_release: dict[str, set[str]]) -> dict[str, list[str]]:
    """Returns, for each release that adds any, the latest release's kernels that no earlier release has."""
    remaining_kernels = kernels_by_release[RELEASES[-1]] - kernels_by_release[RELEASES[0]]
    added_kernels = {}
    for release in RELEASES[1:]:
        if kernels := remaining_kernels & kernels_by_release[release]:
            added_kernels[release] = sorted(kernels)
            remaining_kernels -= kernels
    return added_kernels


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="*", metavar="ID", help="the defects to reproduce; all by default")
    steps = parser.add_mutually_exclusive_group()
    steps.add_argument("--run-only", action="store_true", help="run the programs that are already in programs/")
    steps.add_argument("--export-only", action="store_true", help="export with the importable release, and exit")
    arguments = parser.parse_args()
    all_reproductions = load_reproductions()
    reproductions = {defect_id: all_reproductions[defect_id] for defect_id in arguments.ids or all_reproductions}
    if arguments.export_only:
        for defect_id, reproduction in reproductions.items():
            export_program(defect_id, reproduction)
        return 0
    if not arguments.run_only:
        export_programs(reproductions)

    defects = {defect["id"]: defect for defect in DATABASE["defects"]}
    outcomes, kernels_by_release = run_programs(reproductions, defects)
    print(" " * 14, *RELEASES)
    unconfirmed = [key for key in reproductions if not report_outcomes(defects[key], outcomes[key])]
    if (added_kernels := find_added_kernels(kernels_by_release)) != DATABASE["added_kernels"]:
        print("The wheels give these added_kernels:", json.dumps(added_kernels))
        unconfirmed.append("added_kernels")
    print("Not confirmed:", ", ".join(unconfirmed) or "none")
    return 1 if unconfirmed else 0


if __name__ == "__main__":
    sys.exit(main())
