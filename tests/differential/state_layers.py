"""Layers with a mutable buffer, on [..., rows, width] tensors. Each output depends on every element of the buffer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .case import InputSpec
from .graph import Graph, Layer, Value, create_weight


def summarize_rows(x: Tensor) -> Tensor:
    """Reduces `x` to a [width] tensor with values in [-1, 1]. The result is zero if `x` has no rows."""
    return (x.sum(tuple(range(x.dim() - 1))) * 0.05).tanh()


def read_state(layer: Layer, x: Tensor) -> Tensor:
    """Returns a tensor with the shape of `x` that depends on every element of `layer.state`."""
    return x + (x.tanh() @ layer.state.T * 0.2).tanh() @ layer.state * 0.2


def accumulate_state(layer: Layer, x: Tensor) -> Tensor:
    layer.state.add_(summarize_rows(x @ layer.weight) * 0.1)
    return read_state(layer, x)


def decay_state(layer: Layer, x: Tensor) -> Tensor:
    result = read_state(layer, x)
    layer.state.mul_(0.75).add_(summarize_rows(x @ layer.weight))
    return result


def apply_recurrence(layer: Layer, x: Tensor) -> Tensor:
    old_state = layer.state.clone()
    layer.state.copy_((old_state @ layer.weight * 0.4 + summarize_rows(x)).tanh())
    return read_state(layer, x) - old_state.mean(0)


def shift_window(layer: Layer, x: Tensor) -> Tensor:
    layer.state.copy_(torch.cat([layer.state[1:], summarize_rows(x @ layer.weight)[None]]))
    return read_state(layer, x)


def assign_slice(layer: Layer, x: Tensor) -> Tensor:
    layer.state[1:3] = layer.state[:2] * 0.5 + summarize_rows(x @ layer.weight)
    return read_state(layer, x)


def project_rows(layer: Layer, x: Tensor) -> Tensor:
    """Returns a [rows, width] tensor to store in the buffer. A batch axis of `x` is summed."""
    return ((x if x.dim() == 2 else x.sum(0)) @ layer.weight).tanh()


def put_rows(layer: Layer, x: Tensor, positions: Tensor) -> Tensor:
    layer.state[positions] = project_rows(layer, x)
    return read_state(layer, x)


def copy_rows(layer: Layer, x: Tensor, positions: Tensor) -> Tensor:
    layer.state.index_copy_(0, positions, project_rows(layer, x))
    return read_state(layer, x)


def exchange_rows(layer: Layer, x: Tensor, positions: Tensor) -> Tensor:
    old_rows = layer.state[positions]
    layer.state[positions] = project_rows(layer, x)
    return read_state(layer, x) + old_rows


POSITIONAL_UPDATES: list[Callable[..., Tensor]] = [put_rows, copy_rows, exchange_rows]
"""The update functions that take a second input, `positions`, with the indices of the buffer rows to write."""
UPDATES: list[Callable[..., Tensor]] = [
    accumulate_state,
    decay_state,
    apply_recurrence,
    shift_window,
    assign_slice,
    *POSITIONAL_UPDATES,
]


@dataclass
class StateSpec:
    """A mutable buffer and the function that updates it. Several methods can add a layer for the same StateSpec."""

    update_index: int
    """The index of the update function in `UPDATES`."""
    initial_value: Tensor
    weight: Tensor
    """The [width, width] matrix that the update function reads as `layer.weight`."""

    @property
    def width(self) -> int:
        return int(self.initial_value.shape[1])


def create_state_spec(update_index: int, row_count: int, width: int, is_initialized: bool) -> StateSpec:
    initial_value = torch.randn(row_count, width) * 0.5 if is_initialized else torch.zeros(row_count, width)
    return StateSpec(update_index, initial_value, create_weight(width, width))


def add_state(graph: Graph, x: Value, spec: StateSpec, name: str, is_read_only: bool) -> Value:
    """Adds a layer with the buffer of `spec`. `x` must have the width of `spec` and the method's leading shape."""
    update = UPDATES[spec.update_index]
    graph.features.append("read_state" if is_read_only else update.__name__)
    if is_read_only:
        return graph.add_layer(Layer(read_state, spec.initial_value.clone()), x, name=name)
    operands = [x]
    if update in POSITIONAL_UPDATES:
        operands.append(
            graph.add_input(InputSpec("position", graph.leading_shape[-1:], index_limit=len(spec.initial_value)))
        )
    return graph.add_layer(Layer(update, spec.initial_value.clone(), weight=spec.weight), *operands, name=name)
