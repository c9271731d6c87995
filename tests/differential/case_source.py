"""Supplies the case for a seed, from the cache or from the export process."""

from __future__ import annotations

import hashlib
import multiprocessing
import os
import traceback
from importlib import metadata
from multiprocessing.pool import Pool
from pathlib import Path

from .case import Case, load_case, save_case

EXPORT_TIMEOUT_SECONDS = 300
EXPORTS_PER_PROCESS = 300
"""PyTorch's caches grow with each export, so the process is replaced after this many."""
GENERATOR_SOURCES = ["case.py", "exporter.py", "generator.py", "graph.py", "inputs.py", "*_layers.py"]
"""Glob patterns for the source files that determine an exported program."""


class ExportError(Exception):
    """The exporter rejected the model, or timed out. This is not a finding."""


def compute_generator_version() -> str:
    """Returns a hash of everything but the seed that determines an exported program."""
    digest = hashlib.sha256(f"{metadata.version('executorch')} {metadata.version('torch')}".encode())
    for pattern in GENERATOR_SOURCES:
        for path in sorted(Path(__file__).parent.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def discard_output() -> None:
    """Redirects stdout and stderr to the null device, because the exporter prints warnings and whole graphs."""
    null_descriptor = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_descriptor, 1)
    os.dup2(null_descriptor, 2)


def export_to_directory(seed: int, directory: Path) -> None:
    """Saves the case of `seed` in `directory`, or the traceback as export_error.txt if the export fails."""
    from .exporter import export_case

    try:
        case = export_case(seed)
    except Exception:  # noqa: BLE001  The exporter raises exceptions of many types.
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "export_error.txt").write_text(traceback.format_exc())
    else:
        save_case(case, directory)


class CaseSource:
    """Exports in a child process, so that this process forks quickly and cached cases need no PyTorch import."""

    def __init__(self, cache_directory: Path) -> None:
        self.directory = cache_directory / compute_generator_version()
        self.pool: Pool | None = None

    def get_case(self, seed: int) -> Case:
        directory = self.directory / str(seed)
        error_path = directory / "export_error.txt"
        if not (directory / "case.json").exists() and not error_path.exists():
            context = multiprocessing.get_context("spawn")
            self.pool = self.pool or context.Pool(1, discard_output, maxtasksperchild=EXPORTS_PER_PROCESS)
            try:
                self.pool.apply_async(export_to_directory, (seed, directory)).get(EXPORT_TIMEOUT_SECONDS)
            except multiprocessing.TimeoutError:
                self.close()
                raise ExportError(f"no result within {EXPORT_TIMEOUT_SECONDS} s") from None
        if error_path.exists():
            raise ExportError(error_path.read_text())
        return load_case(directory)

    def close(self) -> None:
        if self.pool:
            self.pool.terminate()
            self.pool = None
