"""Random values for a method's inputs."""

from __future__ import annotations

import numpy as np

from .case import AxisSizes, InputSpec


def generate_input(spec: InputSpec, axis_sizes: AxisSizes, rng: np.random.Generator) -> np.ndarray:
    shape = spec.resolve_shape(axis_sizes)
    if spec.kind == "flag":
        return rng.random(shape) < 0.5
    if spec.kind == "index":
        return rng.integers(spec.index_limit, size=shape)
    if spec.kind == "position":  # Consecutive indices from a random start, which wrap around at `index_limit`.
        return (rng.integers(spec.index_limit) + np.arange(shape[0])) % spec.index_limit
    values = rng.standard_normal(shape)
    if spec.kind == "ill_conditioned":
        # About a third of the rows are constant, and about half have a mean far above their standard deviation.
        row_shape = [*shape[:-1], 1]
        means = rng.standard_normal(row_shape) * rng.choice([1, 30], row_shape)
        values = means + values * (rng.random(row_shape) > 1 / 3)
    if spec.is_channels_last:
        return np.ascontiguousarray(values.transpose(0, 2, 3, 1), np.float32).transpose(0, 3, 1, 2)
    return values.astype(np.float32)
