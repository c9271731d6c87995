"""Defects of the XNNPACK backend that leave a payload valid. The rule `invalid-payload` reports the others."""

from collections.abc import Callable

from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import ExecutorchProgramManager, to_edge_transform_and_lower
from reproduction import Call, Reproduction, make_random
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.nn import functional

IMAGE = make_random(1, 3, 5, 6)
ROWS = make_random(4, 3)


class Layer(nn.Module):
    """Calls `function` with itself, for its parameters, and the input."""

    def __init__(self, function: Callable[["Layer", Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function
        self.filter = nn.Parameter(make_random(4, 3, 1, 1))
        self.weight = nn.Parameter(make_random(8, 3))
        self.bias = nn.Parameter(make_random(8))
        self.slope = nn.Parameter(make_random(3))

    def forward(self, x: Tensor) -> Tensor:
        return self.function(self, x)


def lower_to_xnnpack(programs: dict[str, ExportedProgram]) -> ExecutorchProgramManager:
    return to_edge_transform_and_lower(programs, partitioner=[XnnpackPartitioner()]).to_executorch()


REPRODUCTIONS = {
    "xnnpack-softmax-over-channels": Reproduction(
        [Call(Layer(lambda m, x: functional.conv2d(x, m.filter).softmax(-1)), IMAGE)],
        [Call(lambda x: x.softmax(-1), IMAGE)],
        Layer(lambda m, x: functional.conv2d(x, m.filter).flatten(0, 2).softmax(-1).view(1, 4, 5, 6)),
        lower_to_xnnpack,
        exporter="1.6.0",
    ),
    "xnnpack-unpacked-constant-freed": Reproduction(
        [
            Call(Layer(lambda m, x: functional.prelu(x, m.slope)), IMAGE),
            Call(Layer(lambda m, x: functional.linear(x, m.weight).relu() - m.bias), ROWS),
        ],
        [Call(lambda x: x.sigmoid() - x, ROWS)],
        None,
        lower_to_xnnpack,
    ),
    "xnnpack-shared-bias-freed": Reproduction(
        [Call(Layer(lambda m, x: functional.linear(x, m.weight, m.bias).relu() - m.bias), ROWS)],
        [Call(Layer(lambda m, x: functional.linear(x, m.weight, m.bias) - x[:, :1]), ROWS)],
        None,
        lower_to_xnnpack,
    ),
}
