"""Prints the signatures of the installed ExecuTorch's kernels and Vulkan operators as JSON.

Kernels are keyed by their registered name, and Vulkan operators by the name that a payload stores. Each has `written`,
which says for each argument whether the operator writes it, and `result_count`. An operator that has no schema, such as
`operator.add`, is null.
"""

import json
import sys
from functools import reduce
from typing import Any

import executorch.backends.vulkan.custom_ops_lib
import executorch.exir.passes.executorch_prim_ops_registry
import executorch.extension.llm.custom_ops.custom_ops
import executorch.kernels.quantized  # noqa: F401
import torch
from executorch.backends.vulkan.op_registry import vulkan_supported_ops
from executorch.extension.pybindings.portable_lib import _get_operator_names

# The Vulkan partitioner accepts these operators, but the backend removes them before it serializes a graph.
NEVER_SERIALIZED = {"getitem", "_assert_scalar.default", "sym_constrain_range_for_size.default"}


def find_operator(name: str) -> Any:
    """Returns the overload for a name such as `aten::add.out` or `aten::copy_`, or None if PyTorch lacks it."""
    path = [*name.replace("::", ".").split("."), "default"][:3]
    return reduce(lambda parent, attribute: getattr(parent, attribute, None), path, torch.ops)


def describe_signature(operator: Any) -> dict[str, Any] | None:
    schema = getattr(operator, "_schema", None)
    if schema is None:
        return None
    written = [bool(argument.alias_info and argument.alias_info.is_write) for argument in schema.arguments]
    return {"written": written, "result_count": len(schema.returns)}


def list_vulkan_operators() -> dict[str, Any]:
    """Returns each signature by serialized name. The registry is keyed by operator, or by qualified operator name."""
    operators = {}
    for key in vulkan_supported_ops:
        if isinstance(key, str):
            operators[key.replace("::", ".") + ".default"] = find_operator(key)
        else:
            operators[key.__name__] = key
    return {name: describe_signature(operator) for name, operator in operators.items() if name not in NEVER_SERIALIZED}


def main() -> None:
    kernels = {name: describe_signature(find_operator(name)) for name in _get_operator_names()}
    json.dump({"kernels": kernels, "vulkan": list_vulkan_operators()}, sys.stdout)


if __name__ == "__main__":
    main()
