"""The description of a defect's reproduction, and the inputs that the modules in cases/ share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, ExecutorchProgramManager, to_edge
from torch.export import ExportedProgram

Lowering = Callable[[dict[str, ExportedProgram]], ExecutorchProgramManager]


class Call(torch.nn.Module):
    """A function or module, with the inputs that it is exported for and called with. It becomes one method.

    If `call_inputs` is given, the method is called with those instead, and `dynamic_shapes` must allow their shapes.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *inputs: torch.Tensor,
        dynamic_shapes: tuple[Any, ...] | None = None,
        call_inputs: tuple[torch.Tensor, ...] | None = None,
    ) -> None:
        super().__init__()
        self.function = function
        self.inputs = inputs
        self.dynamic_shapes = dynamic_shapes
        self.call_inputs = call_inputs or inputs

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.function(*inputs)

    def export(self) -> ExportedProgram:
        dynamic_shapes = self.dynamic_shapes and (self.dynamic_shapes,)
        return torch.export.export(self, tuple(x.clone() for x in self.inputs), dynamic_shapes=dynamic_shapes)

    def compute_outputs(self) -> list[torch.Tensor]:
        """Returns the outputs of eager PyTorch for `call_inputs`."""
        with torch.no_grad():
            outputs = self(*(x.clone() for x in self.call_inputs))
        return list(outputs) if isinstance(outputs, (tuple, list)) else [outputs]


def make_lowering(preserve_ops: Sequence[Any] = (), **backend_options: Any) -> Lowering:
    """Returns a lowering without delegates. `backend_options` are fields of `ExecutorchBackendConfig`."""
    compile_config = EdgeCompileConfig(_check_ir_validity=False, preserve_ops=list(preserve_ops))
    backend_config = ExecutorchBackendConfig(**backend_options)
    return lambda programs: to_edge(programs, compile_config=compile_config).to_executorch(backend_config)


@dataclass
class Reproduction:
    """The methods of one defect's program."""

    # Calls that the defect's pattern matches, and on which an affected release differs from eager PyTorch.
    affected: list[Call]
    # Similar calls that the pattern does not match, and that every affected release computes correctly.
    near_misses: list[Call]
    # `affected[0]` with the workaround applied: a function of the same inputs, or a call with inputs of its own. None
    # if the only workaround is another release.
    workaround: Callable[..., Any] | None
    lowering: Lowering = field(default_factory=make_lowering)
    # The release that exports the program, if the latest one does not write the pattern.
    exporter: str | None = None
    # The largest acceptable error, relative to the largest magnitude in an output. The default depends on its dtype.
    tolerance: float | None = None
    # Calls that the pattern also matches, and that are correct themselves but are needed for the defect.
    causes: Sequence[Call] = ()

    def get_methods(self) -> dict[str, Call]:
        methods = {f"affected_{index}": call for index, call in enumerate(self.affected)}
        methods |= {f"cause_{index}": call for index, call in enumerate(self.causes)}
        methods |= {f"near_miss_{index}": call for index, call in enumerate(self.near_misses)}
        if isinstance(self.workaround, Call):
            methods["workaround"] = self.workaround
        elif self.workaround:
            original = self.affected[0]
            methods["workaround"] = Call(
                self.workaround,
                *original.inputs,
                dynamic_shapes=original.dynamic_shapes,
                call_inputs=original.call_inputs,
            )
        return methods


def make_random(*sizes: int, dtype: torch.dtype = torch.float32, seed: int = 0) -> torch.Tensor:
    """Returns normally distributed values that depend only on the arguments."""
    generator = torch.Generator().manual_seed(seed + sum(sizes))
    return torch.randn(sizes, generator=generator, dtype=torch.complex64 if dtype.is_complex else None).to(dtype)


def make_channels_last(*sizes: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Like `make_random`, with channels-last strides even if a size is 1."""
    return torch.empty(sizes, dtype=dtype, memory_format=torch.channels_last).copy_(make_random(*sizes) * 8)
