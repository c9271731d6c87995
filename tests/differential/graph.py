"""A method under construction: a directed acyclic graph of layers, which is also the module to export."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .case import InputSpec


class Layer(nn.Module):
    """Calls `function(layer, *operands)`. The weights are its attributes, and `state` is its mutable buffer."""

    def __init__(self, function: Callable[..., Tensor], state: Tensor | None = None, **weights: Tensor) -> None:
        super().__init__()
        self.function = function
        if state is not None:
            self.register_buffer("state", state)
        for name, weight in weights.items():
            self.register_parameter(name, nn.Parameter(weight, requires_grad=False))

    def forward(self, *operands: Tensor) -> Tensor:
        return self.function(self, *operands)


@dataclass(frozen=True)
class Value:
    """A tensor in a graph: [..., rows, width] for a sequence, and [batch, width, rows, columns] for an image."""

    name: str
    width: int
    shape_class: str = "input"
    """The name of the last layer that resized an axis other than that of `width`, or "input" if none did.

    Two values with equal `shape_class` have the same sizes on all those axes.
    """


class Graph(nn.Module):
    """A method. Its outputs are the layer results that no layer reads, and those in `extra_outputs`."""

    def __init__(self, rng: random.Random, leading_shape: Sequence[int | str]) -> None:
        super().__init__()
        self.rng = rng
        # The axes of a sequence input before its last one. A string is the name of a dynamic axis.
        self.leading_shape = list(leading_shape)
        # The choices for the width of an intermediate tensor inside a layer.
        self.hidden_widths = [96, 256, 384, 512, 1024]
        self.input_specs: list[InputSpec] = []
        self.layers = nn.ModuleDict()
        # For each layer name, the names of the values that the layer reads.
        self.operand_names: dict[str, list[str]] = {}
        # The values from which a new layer may choose its operands.
        self.values: list[Value] = []
        self.extra_outputs: list[str] = []
        # The kinds of layers and inputs that were generated, for `Case.features`.
        self.features: list[str] = []

    def add_input(self, spec: InputSpec, width: int = 0) -> Value:
        """Adds a method input. `width` may stay 0 if no layer takes its result width from this input."""
        self.input_specs.append(spec)
        return Value(f"input{len(self.input_specs) - 1}", width)

    def add_layer(
        self, layer: nn.Module, *operands: Value, width: int | None = None, resizes: bool = False, name: str = ""
    ) -> Value:
        """Adds `layer`, and returns its result, which has the width of the first operand unless `width` is given.

        `resizes` says that the layer changes the size of another axis, so that the result gets a new shape class.
        """
        name = name or f"layer{len(self.layers)}"
        self.layers[name] = layer
        self.operand_names[name] = [operand.name for operand in operands]
        self.values.append(Value(name, width or operands[0].width, name if resizes else operands[0].shape_class))
        return self.values[-1]

    def add_function(self, function: Callable[..., Tensor], *operands: Value, **options: Any) -> Value:
        return self.add_layer(Layer(lambda _, *tensors: function(*tensors)), *operands, **options)

    def choose_peer(self, value: Value, same_width: bool = True) -> Value:
        """Returns a random value with the shape class of `value`, which may be `value` itself.

        With `same_width`, the result also has the width of `value`.
        """
        peers = [
            peer
            for peer in self.values
            if peer.shape_class == value.shape_class and (peer.width == value.width or not same_width)
        ]
        return self.rng.choice(peers or [value])

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        tensors = {f"input{index}": tensor for index, tensor in enumerate(inputs)}
        for name, layer in self.layers.items():
            tensors[name] = layer(*(tensors[operand] for operand in self.operand_names[name]))
        read_names = {operand for operands in self.operand_names.values() for operand in operands}
        return tuple(tensors[name] for name in self.layers if name not in read_names or name in self.extra_outputs)


AddLayer = Callable[[Graph, Value], Value]
"""A function that adds layers that read the given value to the graph, and returns their result."""


def create_weight(*shape: int) -> Tensor:
    """Returns random weights, scaled so that a product along the last axis keeps the magnitude of its input."""
    return torch.randn(shape) / shape[-1] ** 0.5
