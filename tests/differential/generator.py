"""Generates a random model and its export options from a seed."""

from __future__ import annotations

import copy
import random
from dataclasses import dataclass
from typing import Literal, TypeVar, get_args

import torch
from torch import nn

from .case import AxisSizes, InputSpec, StateMode
from .graph import AddLayer, Graph, Value
from .image_layers import CHANNEL_COUNTS, IMAGE_LAYERS, add_convolution_chain
from .sequence_layers import (
    CONTROL_FLOW_LAYERS,
    SEQUENCE_LAYERS,
    WIDE_LAYERS,
    WIDTHS,
    add_linear,
    add_lookup,
    add_norm,
    add_recurrence,
    add_softmax,
)
from .state_layers import POSITIONAL_UPDATES, UPDATES, StateSpec, add_state, create_state_spec

Option = TypeVar("Option")

FAMILIES = ["sequence", "state", "image", "methods", "wide", "control_flow", "state", "quantized", "methods"]
FAMILIES += ["delegated"]
"""Consecutive seeds cycle through these, so that a short run covers every model family."""
Quantization = Literal["float", "float16", "int8_static", "int8_per_tensor", "int8_dynamic", "int4_dynamic"]


@dataclass
class Model:
    """A generated model and the options with which to export it."""

    graphs: dict[str, Graph]
    """The graph of each method, by method name."""
    bounds: AxisSizes
    """The upper bound of each dynamic axis."""
    state_mode: StateMode = "none"
    initializes_state: bool = False
    """Whether the program stores the initial values of the buffers."""
    emits_state_names: bool = False
    delegation: Literal["portable", "xnnpack", "xnnpack_per_operator", "xnnpack_linear_only"] = "portable"
    quantization: Quantization = "float"
    plans_inputs_and_outputs: bool = True
    """Whether the memory plan includes the inputs and outputs (`alloc_graph_input` and `alloc_graph_output`)."""
    removes_view_copies: bool = True


def choose_weighted(rng: random.Random, weights: dict[Option, float]) -> Option:
    return rng.choices(list(weights), list(weights.values()))[0]


def add_layers(graph: Graph, value: Value, layers: dict[AddLayer, float], count: int) -> Value:
    """Adds `count` random layers, each drawn with its relative frequency in `layers`, and returns the last result.

    The first layer reads `value`, and each later one the previous result, except that a layer sometimes reads a random
    earlier value instead. Some results also become outputs.
    """
    for _ in range(count):
        if graph.values and graph.rng.random() < 0.15:
            value = graph.rng.choice([candidate for candidate in graph.values if candidate.width <= 128] or [value])
        add_layer = choose_weighted(graph.rng, layers)
        graph.features.append(add_layer.__name__.removeprefix("add_"))
        value = add_layer(graph, value)
        if graph.rng.random() < 0.1:
            graph.extra_outputs.append(value.name)
    return value


def choose_leading_shape(rng: random.Random, min_row_count: int = 0) -> tuple[list[int | str], AxisSizes]:
    """Returns the axes of a sequence before its last one, and the upper bounds of those that are dynamic."""
    row_count = rng.choice([count for count in (5, 9, 16, 20, 32, 33, 48, 64, 97) if count >= min_row_count])
    shapes: list[list[int | str]] = [["rows"], ["rows"], [1, "rows"], [2, "rows"], ["batch", "rows"], ["batch", "rows"]]
    shapes += [["batch", row_count], [row_count], [row_count], [2, row_count]]
    shape = rng.choice(shapes)
    bounds = {"batch": rng.choice([3, 4]), "rows": row_count}
    return shape, {axis: bound for axis, bound in bounds.items() if axis in shape}


def add_sequence_input(graph: Graph) -> Value:
    rng, shape = graph.rng, graph.leading_shape
    width = rng.choice(WIDTHS)
    kind = choose_weighted(rng, {"normal": 6, "tokens": 2, "ill_conditioned": 1.5})
    graph.features.append(f"{kind}_input")
    if kind == "tokens":
        return graph.add_layer(
            nn.Embedding(40, width), graph.add_input(InputSpec("index", shape, index_limit=40), width)
        )
    if kind == "normal":
        graph.values.append(graph.add_input(InputSpec("normal", [*shape, width]), width))
        return graph.values[-1]
    # An ill-conditioned input amplifies rounding errors, so only one softmax or norm reads it, with no layer between.
    width = rng.choice([24, 48, 96])
    value = graph.add_input(InputSpec("ill_conditioned", [*shape, width]), width)
    return add_softmax(graph, value) if rng.random() < 0.2 else add_norm(graph, value, rng.choice([1e-5, 1e-12]))


def generate_sequence_graph(rng: random.Random, shape: list[int | str], main_layers: dict[AddLayer, float]) -> Graph:
    graph = Graph(rng, shape)
    value = add_layers(graph, add_sequence_input(graph), SEQUENCE_LAYERS, rng.randint(0, 2))
    if main_layers is WIDE_LAYERS:
        # `replan` splits a dynamic axis only if the added instructions cost little compared with the work on one row.
        graph.hidden_widths = [2048, 4096, 6144]
    value = add_layers(graph, value, main_layers, rng.randint(1, 2))
    add_layers(graph, value, SEQUENCE_LAYERS, rng.randint(0, 4 if main_layers is SEQUENCE_LAYERS else 2))
    return graph


def generate_state_specs(rng: random.Random, is_initialized: bool) -> list[StateSpec]:
    """Returns one or two state buffers. They differ in width, so no two of them can be confused by their shapes."""
    specs = []
    for width in rng.sample(WIDTHS, rng.randint(1, 2)):
        update_index = rng.randrange(len(UPDATES))
        row_count = rng.choice([100, 128] if UPDATES[update_index] in POSITIONAL_UPDATES else [3, 8, 40])
        specs.append(create_state_spec(update_index, row_count, width, is_initialized))
    return specs


def generate_state_graph(
    rng: random.Random, shape: list[int | str], specs: list[StateSpec], is_read_only: bool = False
) -> Graph:
    graph = Graph(rng, shape)
    value = first_value = add_sequence_input(graph)
    for index, spec in enumerate(specs):
        value = add_layers(graph, value, SEQUENCE_LAYERS, rng.randint(0, 1))
        value = value if value.shape_class == "input" else first_value
        value = value if value.width == spec.width else add_linear(graph, value, spec.width)
        value = add_state(graph, value, spec, f"buffer{index}", is_read_only)
    if rng.random() < 0.3:
        value = add_layers(graph, value, WIDE_LAYERS, 1)
    if rng.random() < 0.4:
        value = add_layers(graph, value, {add_lookup: 1}, 1)
    add_layers(graph, value, SEQUENCE_LAYERS | {add: 0.3 for add in CONTROL_FLOW_LAYERS}, rng.randint(0, 2))
    return graph


def copy_with_other_buffers(graph: Graph) -> Graph:
    """Returns a graph with the same layers and weights, whose buffers have other names."""

    def rename_buffer(name: str) -> str:
        return name.replace("buffer", "other_buffer")

    result = copy.deepcopy(graph)
    result.layers = nn.ModuleDict({rename_buffer(name): layer for name, layer in result.layers.items()})
    result.operand_names = {
        rename_buffer(name): list(map(rename_buffer, names)) for name, names in graph.operand_names.items()
    }
    result.extra_outputs = list(map(rename_buffer, graph.extra_outputs))
    return result


def generate_state_model(rng: random.Random, has_several_methods: bool) -> Model:
    shape, bounds = choose_leading_shape(rng)
    model = Model({}, bounds, "single", initializes_state=rng.random() < 0.5, emits_state_names=rng.random() < 0.5)
    specs = generate_state_specs(rng, model.initializes_state)
    model.graphs["forward"] = generate_state_graph(rng, shape, specs)
    if not has_several_methods:
        return model
    # How the second method relates to `forward`. same_names: its buffers have the same names, but other update weights.
    # same_weights: it is a copy with renamed buffers. For "common" and "shared", see `StateMode`.
    relation = rng.choice(["stateless", "stateless", "same_names", "same_weights", "common", "common", "shared"])
    other_shape = rng.choice([shape, [*shape[:-1], 1]])
    if relation == "stateless":
        # A small method, whose arena often ends below the offset of the state of `forward`.
        other = Graph(rng, [1])
        add_layers(other, add_sequence_input(other), SEQUENCE_LAYERS, rng.randint(1, 2))
    elif relation == "same_names":
        model.state_mode = "private"
        specs = [
            StateSpec(spec.update_index, spec.initial_value, torch.randn_like(spec.weight) * 0.2) for spec in specs
        ]
        other = generate_state_graph(rng, other_shape, specs)
    elif relation == "same_weights":
        model.state_mode = "private"
        other = copy_with_other_buffers(model.graphs["forward"])
    else:
        model.state_mode = "common" if relation == "common" else "shared"
        other = generate_state_graph(rng, other_shape, specs, is_read_only=rng.random() < 0.4)
    other.features.append(f"{relation}_method")
    model.graphs["other"] = other
    return model


def generate_image_model(rng: random.Random) -> Model:
    bounds = {"batch": rng.choice([3, 4]), "rows": rng.choice([12, 16, 21])}
    dynamic_axes = rng.choice([[], ["batch"], ["rows"], ["batch", "rows"]])
    width = rng.choice(CHANNEL_COUNTS[:4])
    shape: list[int | str] = [
        "batch" if "batch" in dynamic_axes else rng.choice([1, 2]),
        width,
        "rows" if "rows" in dynamic_axes else bounds["rows"],
        rng.choice([8, 11, 16]),
    ]
    graph = Graph(rng, [])
    spec = InputSpec("normal", shape, is_channels_last=width > 1 and rng.random() < 0.25)
    graph.features.append("channels_last_input" if spec.is_channels_last else "image_input")
    graph.values.append(graph.add_input(spec, width))
    add_layers(graph, graph.values[0], IMAGE_LAYERS, rng.randint(2, 6))
    return Model({"forward": graph}, {axis: bounds[axis] for axis in dynamic_axes})


def generate_large_image_model(rng: random.Random) -> Model:
    """Returns a model whose images are static and have enough rows to be tiled with halos."""
    width = rng.choice(CHANNEL_COUNTS[:4])
    shape: list[int | str] = [rng.choice([1, 1, 1, 2]), width, rng.choice([48, 61, 64, 90]), rng.choice([16, 23])]
    graph = Graph(rng, [])
    spec = InputSpec("normal", shape, is_channels_last=width > 1 and rng.random() < 0.25)
    graph.values.append(graph.add_input(spec, width))
    value = add_layers(graph, graph.values[0], {add_convolution_chain: 1}, 1)
    add_layers(graph, value, IMAGE_LAYERS | {add_convolution_chain: 6}, rng.randint(1, 4))
    return Model({"forward": graph}, {})


def generate_delegated_model(rng: random.Random) -> Model:
    """Returns a delegated model whose tensors are large enough for `replan` to repartition its payloads."""
    kind = choose_weighted(rng, {"large_image": 4, "image": 1, "sequence": 4, "state": 1})
    if kind == "sequence":
        shape, bounds = choose_leading_shape(rng, min_row_count=32)
        graph = generate_sequence_graph(rng, shape, WIDE_LAYERS)
        add_layers(graph, graph.values[-1], {add_recurrence: 1}, int(rng.random() < 0.4))
        model = Model({"forward": graph}, bounds)
    elif kind == "state":
        model = generate_state_model(rng, has_several_methods=rng.random() < 0.5)
    else:
        model = generate_large_image_model(rng) if kind == "large_image" else generate_image_model(rng)
    if kind != "state":
        model.quantization = rng.choice(["float", "float", "int8_static", "int8_dynamic"])
    model.delegation = rng.choice(["xnnpack", "xnnpack", "xnnpack", "xnnpack_per_operator"])
    model.plans_inputs_and_outputs = rng.random() < 0.8
    return model


def generate_model(seed: int) -> Model:
    rng = random.Random(seed)
    torch.manual_seed(seed)
    family = FAMILIES[seed % len(FAMILIES)]
    if family == "delegated":
        return generate_delegated_model(rng)
    if family in ("state", "methods"):
        model = generate_state_model(rng, family == "methods")
    elif family == "image" or (family == "quantized" and rng.random() < 0.3):
        model = generate_image_model(rng)
    else:
        shape, bounds = choose_leading_shape(rng, min_row_count=32 if family == "wide" else 0)
        if family == "wide" and "rows" in bounds and rng.random() < 0.7:
            # `replan` most often splits a dynamic axis when it is the only one, and the outermost.
            shape, bounds = [1, "rows"] if rng.random() < 0.3 else ["rows"], {"rows": bounds["rows"]}
        main_layers = {"wide": WIDE_LAYERS, "control_flow": CONTROL_FLOW_LAYERS}.get(family, SEQUENCE_LAYERS)
        model = Model({"forward": generate_sequence_graph(rng, shape, main_layers)}, bounds)
    if family == "quantized":
        model.quantization = rng.choice(get_args(Quantization)[1:])
    if rng.random() < (0.6 if family == "quantized" else 0.25):
        model.delegation = rng.choice(["xnnpack", "xnnpack", "xnnpack_per_operator", "xnnpack_linear_only"])
    model.plans_inputs_and_outputs = rng.random() < 0.8
    model.removes_view_copies = rng.random() < 0.85
    return model
