"""Defects of the exporter, which are in the file whichever runtime executes it."""

import torch
from executorch.exir import ExecutorchBackendConfig, ExecutorchProgramManager, to_edge
from executorch.exir.passes.constant_prop_pass import constant_prop_pass
from reproduction import Call, Reproduction, make_random
from torch import tensor
from torch.export import ExportedProgram

MASK = tensor([[True, False, True], [False, True, True]])
FLOAT64 = make_random(4, dtype=torch.float64)


class Offset(torch.nn.Module):
    """Adds `2 * value`, which is either a constant expression or a buffer called `name`."""

    def __init__(self, value: float, name: str | None = None) -> None:
        super().__init__()
        self.name = name
        self.register_buffer(name or "half_offset", torch.full((4,), 2 * value if name else value))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + (getattr(self, self.name) if self.name else self.half_offset * 2)


def lower_with_external_constants(programs: dict[str, ExportedProgram]) -> ExecutorchProgramManager:
    folded_programs = {name: constant_prop_pass(program) for name, program in programs.items()}
    return to_edge(folded_programs).to_executorch(ExecutorchBackendConfig(external_constants=True))


REPRODUCTIONS = {
    "nonzero-column-order": Reproduction(
        [Call(torch.nonzero, MASK)],
        [Call(torch.nonzero, MASK.flatten())],
        lambda x: torch.stack([(i := torch.arange(6).masked_select(x.flatten())) // 3, i % 3], 1),
    ),
    "float64-scalar-rounded": Reproduction(
        [Call(lambda x: x * 0.1, FLOAT64)],
        [Call(lambda x: x * 0.5, FLOAT64)],
        lambda x: x * tensor(0.1, dtype=torch.float64),
        exporter="1.6.0",
    ),
    "external-constant-collision": Reproduction(
        [Call(Offset(1.0), make_random(4))],
        [Call(Offset(5.0, "shared"), make_random(4)), Call(Offset(5.0, "shared"), make_random(4))],
        Offset(1.0, "first_offset"),
        lower_with_external_constants,
        exporter="1.6.0",
        causes=[Call(Offset(3.0), make_random(4))],
    ),
}
