#!/usr/bin/env python3
"""Checks the layering of the source tree, its namespaces, and that no name is defined twice.

Usage: structure_test.py [STATIC_LIBRARY...]
It relies on clang-format, which starts each namespace and each declaration in it in the first column.
"""

import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LAYERS = [
    "core/support",
    "core/program",
    "core/ops",
    "core/format",
    "core/analysis",
    "core/plan",
    "core/partition",
    "core/check",
    "core/diff",
    "core/runtime",
    "core/decode",
    "core/report",
    "core/backends",
    "render",
    "views",
    "app",
]
"""A file includes only its own layer and earlier ones. The last component of each layer is its namespace."""
BACKEND_REGISTRY = "core/backends/registry.cpp"
"""Defines the lookup functions that earlier layers declare, so that nothing has to include a backend."""

INCLUDE = re.compile(r'^#\s*include [<"]([^>"]+)', re.MULTILINE)
NAMESPACE_BLOCK = re.compile(r"^namespace (ptescope[\w: ]*) \{$(.*?)^\}  // namespace \1$", re.MULTILINE | re.DOTALL)
ANONYMOUS_NAMESPACE_BLOCK = re.compile(r"^namespace \{$.*?^\}  // namespace$", re.MULTILINE | re.DOTALL)
TYPE_DEFINITION = re.compile(r"^(?:struct|class|union|enum(?: class)?) (\w+)(?: final)?(?: :[^;{]*)? \{", re.MULTILINE)
ALIAS_OR_DECLARATION = re.compile(r"using [\w:]+;|(struct|class) \w+;|//.*|")


def find_layer(path: str) -> str | None:
    return next((layer for layer in LAYERS if path.startswith(f"{layer}/")), None)


def list_namespace_blocks(text: str) -> list[tuple[str, str]]:
    """Returns the name and body of each outermost block that does more than declare or re-export names."""
    blocks = [(match[1].replace("inline ", ""), match[2]) for match in NAMESPACE_BLOCK.finditer(text)]
    return [block for block in blocks if not all(map(ALIAS_OR_DECLARATION.fullmatch, block[1].splitlines()))]


def check_includes(path: str, text: str, layer: str) -> Iterator[str]:
    for header in INCLUDE.findall(text):
        header_layer = find_layer(header)
        if header_layer and LAYERS.index(header_layer) > LAYERS.index(layer):
            yield f"{path}: includes {header}, but {header_layer} is a later layer than {layer}"
        elif header_layer == "core/backends" and layer != header_layer:
            yield f"{path}: includes {header}, but backends are reached only through {BACKEND_REGISTRY}"
        elif layer.startswith("core/") and re.match(r"Q[A-Zt]", header):
            yield f"{path}: includes {header}, but core must not use Qt"
        elif ".." in Path(header).parts or header.startswith("tests/"):
            yield f"{path}: includes {header}, which is not a path in a layer"


def check_namespaces(path: str, text: str, layer: str) -> Iterator[str]:
    expected = f"ptescope::{Path(layer).name}"
    if layer == "core/backends" and path.count("/") > 2:
        expected += f"::{Path(path).parts[2]}"
    for name, _ in list_namespace_blocks(text):
        if not f"{name}::".startswith(f"{expected}::") and path != BACKEND_REGISTRY:
            yield f"{path}: opens the namespace {name}; expected {expected}"


def check_type_definitions(sources: dict[str, str]) -> Iterator[str]:
    """Reports types defined twice, a one-definition rule violation that neither the compiler nor the linker reports."""
    paths_by_type = defaultdict(list)
    for path, text in sources.items():
        for namespace, body in list_namespace_blocks(text):
            for name in TYPE_DEFINITION.findall(ANONYMOUS_NAMESPACE_BLOCK.sub("", body)):
                paths_by_type[f"{namespace}::{name}"].append(path)
    for name, paths in paths_by_type.items():
        if len(paths) > 1:
            yield f"{name} is defined in {' and in '.join(paths)}"


def check_symbol_definitions(library: str) -> Iterator[str]:
    """Reports symbols that several object files of `library` define. The linker would silently use the first."""
    command = ["nm", "--defined-only", "--extern-only", "--demangle", library]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    objects_by_symbol = defaultdict(set)
    for object_name, symbols in re.findall(r"^(\S+\.o):\n((?:.+\n)*)", listing, re.MULTILINE):
        # T, D, B and R are the strong global symbol types: text, data, BSS and read-only data.
        for symbol in re.findall(r"^\w+ [TDBR] (ptescope::.*)", symbols, re.MULTILINE):
            objects_by_symbol[symbol].add(object_name)
    for symbol, object_names in objects_by_symbol.items():
        if len(object_names) > 1:
            yield f"{symbol} is defined in {' and in '.join(sorted(object_names))}"


def main() -> int:
    sources = {
        path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
        for directory in ("core", "render", "views", "app")
        for path in sorted((ROOT / directory).rglob("*"))
        if path.suffix in (".h", ".cpp")
    }
    violations = list(check_type_definitions(sources))
    for path, text in sources.items():
        if layer := find_layer(path):
            violations += [*check_includes(path, text, layer), *check_namespaces(path, text, layer)]
        else:
            violations.append(f"{path}: its directory is not in LAYERS")
    for library in sys.argv[1:]:
        violations += check_symbol_definitions(library)
    print(*violations, f"{len(sources)} files, {len(violations)} violations", sep="\n")
    return 1 if violations or not sources else 0


if __name__ == "__main__":
    sys.exit(main())
