"""Checks `replan` on Cortex-M programs against ExecuTorch's Python reference operators.

Usage: cortex_m_reference.py PTESCOPE PROGRAM.pte..., with a Python that has tests/differential/requirements.txt.
A program has one input and one output, and calls no softmax.

Each program is replanned with each of OPTION_SETS and interpreted at its planned addresses, in an arena of random
bytes. The outputs must equal the original's bit for bit, and each tile of a convolution must have the scratch
size of the original call, and require the same size from CMSIS-NN on each kind of processor.
"""

import importlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import Mock

import torch
from executorch.backends.cortex_m.library import cmsis_nn
from executorch.exir import schema
from executorch.exir._serialize._program import deserialize_pte_binary
from executorch.exir.tensor import get_scalar_type, stride_from_dim_order
from torch import Tensor

OPTION_SETS = [[], ["--quantized-io"], ["--quantized-io", "--max-slowdown", "100%"]]
BACKENDS = [cmsis_nn.Backend.SCALAR, cmsis_nn.Backend.DSP, cmsis_nn.Backend.MVE]


def compute_scratch_sizes(name: str, arguments: dict[str, Any]) -> list[int]:
    """Returns the bytes that a convolution requires on each of BACKENDS."""

    def get_nhwc_sizes(tensor: Tensor) -> list[int]:
        return list(tensor.shape if name.endswith("_nhwc") else tensor.permute(0, 2, 3, 1).shape)

    options = {key: arguments[key] for key in ("input_offset", "output_offset", "activation_min", "activation_max")}
    options |= {f"{key}_hw": arguments[key][:2] for key in ("stride", "padding", "dilation")}
    options |= {"input_nhwc": get_nhwc_sizes(arguments["input"]), "output_nhwc": get_nhwc_sizes(arguments["out"])}
    filter_sizes = list(arguments.get("filter_shape", arguments["weight"].shape))
    if "depth_multiplier" in arguments:
        get_size = cmsis_nn.depthwise_conv_wrapper_buffer_size
        options |= {"filter_nhwc": [filter_sizes[3], *filter_sizes[1:3], 1], "ch_mult": arguments["depth_multiplier"]}
    else:
        get_size = cmsis_nn.convolve_wrapper_buffer_size
        options |= {"filter_nhwc": filter_sizes, "weights_packed": "filter_shape" in arguments}
    is_mve_only = "filter_shape" in arguments
    return [get_size(backend, cmsis_nn.DataType.A8W8, **options) for backend in BACKENDS[2 if is_mve_only else 0 :]]


class Interpreter:
    """Runs the first method of a program whose tensors are static and planned or constant."""

    def __init__(self, path: Path) -> None:
        self.program = deserialize_pte_binary(path.read_bytes()).program
        self.plan = self.program.execution_plan[0]
        self.arenas = [torch.randint(256, (size,), dtype=torch.uint8) for size in self.plan.non_const_buffer_sizes]
        self.scratch_sizes: dict[int, list[int]] = {}
        """For each convolution that has run, by instruction index: its scratch size, then the required ones."""

    def get_value(self, index: int) -> Any:
        value = self.plan.values[index].val
        if isinstance(value, (schema.IntList, schema.TensorList)):
            return [self.get_value(item) for item in value.items]
        if not isinstance(value, schema.Tensor):
            return next(iter(vars(value).values()), None)
        dtype = get_scalar_type(value.scalar_type)
        byte_count = torch.Size(value.sizes).numel() * dtype.itemsize
        if byte_count == 0:
            return torch.empty(value.sizes, dtype=dtype)
        if placement := value.allocation_info:
            data = self.arenas[placement.memory_id][placement.memory_offset :]
        else:
            storage = self.program.constant_buffer[value.data_buffer_idx].storage
            data = torch.frombuffer(bytearray(storage), dtype=torch.uint8)
        strides = stride_from_dim_order(value.sizes, value.dim_order)
        return data[:byte_count].view(dtype).as_strided(value.sizes, strides)

    def run_call(self, instruction_index: int, call: Any) -> None:
        operator = self.plan.operators[call.op_index]
        namespace, name = operator.name.split("::")
        overloads = getattr(getattr(torch.ops, namespace), name)
        parameters = getattr(overloads, operator.overload)._schema.arguments
        arguments = {parameter.name: self.get_value(index) for parameter, index in zip(parameters, call.args)}
        if "conv2d" in name:
            required_sizes = compute_scratch_sizes(name, arguments)
            self.scratch_sizes[instruction_index] = [arguments["scratch"].numel(), *required_sizes]
        if "dtype" in arguments:
            arguments["dtype"] = get_scalar_type(schema.ScalarType(arguments["dtype"]))
        if "scratch" in arguments:
            arguments["scratch"].random_(256)
        keywords = {parameter.name for parameter in parameters if parameter.kwarg_only}
        result = overloads(
            *(value for key, value in arguments.items() if key not in keywords),
            **{key: arguments[key] for key in keywords - {"out"}},
        )
        if result.shape != arguments["out"].shape:
            raise AssertionError(f"instruction {instruction_index} computes {result.shape}, unlike its `out`")
        arguments["out"].copy_(result.clone())

    def run_method(self, input_tensor: Tensor) -> Tensor:
        self.get_value(self.plan.inputs[0]).copy_(input_tensor)
        for index, instruction in enumerate(self.plan.chains[0].instructions):
            self.run_call(index, instruction.instr_args)
        return self.get_value(self.plan.outputs[0]).clone()


def check_program(ptescope: str, path: Path, directory: Path) -> None:
    original = Interpreter(path)
    real_input = torch.randn(original.get_value(original.plan.inputs[0]).shape)
    expected = original.run_method(real_input)
    if len(expected.unique()) < 2:
        raise AssertionError(f"{path} has a constant output")
    for options in OPTION_SETS:
        command = [ptescope, "replan", str(path), "--json", "-o", f"{directory}/out.pte", "--map", f"{directory}/map"]
        report = json.loads(subprocess.run(command + options, check=True, stdout=subprocess.PIPE).stdout)
        replanned = Interpreter(directory / "out.pte")
        if report["quantized_io"]:
            first, last = report["quantized_io"]
            limits = (first["quant_min"], first["quant_max"], torch.int8)
            stored = torch.ops.cortex_m.quantize_per_tensor(real_input, first["scale"], first["zero_point"], *limits)
            actual = (replanned.run_method(stored).float() - last["zero_point"]) * last["scale"]
        else:
            actual = replanned.run_method(real_input)
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
        new_to_old = json.loads((directory / "map").read_text())["methods"]["forward"]["new_to_old"]
        for index, sizes in replanned.scratch_sizes.items():
            if sizes != (old_sizes := original.scratch_sizes[new_to_old[index]]):
                raise AssertionError(f"instruction {index} has the scratch sizes {sizes}, expected {old_sizes}")
        method = report["methods"][0]
        print(path, *options, f"{method['working_before']} -> {method['working_after']} bytes, identical outputs")


def register_reference_operators() -> None:
    # The operators take two constants of softmax from this module, which imports the whole Arm backend.
    sys.modules["executorch.backends.cortex_m.quantizer.quantization_configs"] = Mock()
    importlib.import_module("executorch.backends.cortex_m.ops.operators")


def main() -> None:
    register_reference_operators()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as directory:
        for path in sys.argv[2:]:
            check_program(sys.argv[1], Path(path), Path(directory))


if __name__ == "__main__":
    main()
