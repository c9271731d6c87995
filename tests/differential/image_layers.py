"""Layers on [batch, channels, rows, columns] tensors. `Value.width` is the number of channels."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from .graph import AddLayer, Graph, Layer, Value
from .sequence_layers import BINARY_OPERATORS, add_activation, add_binary

CHANNEL_COUNTS = [1, 3, 4, 8, 16]


def add_convolution(graph: Graph, x: Value) -> Value:
    rng = graph.rng
    kernel_size, stride, dilation = rng.choice([1, 3, 3]), rng.choice([1, 1, 2]), rng.choice([1, 1, 2])
    group_count = rng.choice([1, 1, x.width])
    width = rng.choice(CHANNEL_COUNTS) if group_count == 1 else x.width * rng.choice([1, 2])
    padding = dilation * (kernel_size // 2)
    layer = nn.Conv2d(x.width, width, kernel_size, stride, padding, dilation, group_count, bias=rng.random() < 0.7)
    result = graph.add_layer(layer, x, width=width, resizes=stride > 1)
    return add_batch_norm(graph, result) if rng.random() < 0.3 else result


def add_transposed_convolution(graph: Graph, x: Value) -> Value:
    return graph.add_layer(nn.ConvTranspose2d(x.width, 4, 2, stride=2), x, width=4, resizes=True)


def add_inverted_residual(graph: Graph, x: Value) -> Value:
    width = graph.rng.choice([24, 48])
    layers = [nn.Conv2d(x.width, width, 1), nn.ReLU6(), nn.Conv2d(width, width, 3, padding=1, groups=width), nn.ReLU()]
    return graph.add_function(torch.add, graph.add_layer(nn.Sequential(*layers, nn.Conv2d(width, x.width, 1)), x), x)


def add_convolution_chain(graph: Graph, x: Value) -> Value:
    """Widens the image, applies one or two windows with any size, stride and padding, and narrows the image again."""
    rng = graph.rng
    width, result_width = rng.choice([32, 64]), rng.choice(CHANNEL_COUNTS)
    layers: list[nn.Module] = [nn.Conv2d(x.width, width, 3, padding=1), rng.choice([nn.Hardswish(), nn.SiLU()])]
    for _ in range(rng.randint(1, 2)):
        size, stride, dilation = rng.choice([2, 3, 5]), rng.choice([1, 1, 2]), rng.choice([1, 1, 2])
        padding = rng.randint(0, size // 2)
        if rng.random() < 0.2:
            layers.append(nn.ZeroPad2d((1, 0, rng.randint(0, 2), rng.randint(0, 2))))
        if rng.random() < 0.25:
            layers.append(nn.MaxPool2d((size, 2), (stride, 1), (padding, 1)))
        else:
            groups = rng.choice([1, width])
            layers.append(nn.Conv2d(width, width, (size, 3), (stride, 1), (padding, 1), (dilation, 1), groups))
    layers.append(nn.Conv2d(width, result_width, 1))
    return graph.add_layer(nn.Sequential(*layers), x, width=result_width, resizes=True)


def add_batch_norm(graph: Graph, x: Value) -> Value:
    norm = nn.BatchNorm2d(x.width)
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(tensor, 0.5, 1.5)
    return graph.add_layer(norm, x)


def add_resampling(graph: Graph, x: Value) -> Value:
    """Adds a pool, an interpolation, a padding, a mean or a transposition of the rows and columns."""
    functions: list[Callable[[Tensor], Tensor]] = [
        lambda x: functional.max_pool2d(x, 3, 2, 1),
        lambda x: functional.max_pool2d(x, 2, ceil_mode=True),
        lambda x: functional.avg_pool2d(x, 2),
        lambda x: functional.avg_pool2d(x, 3, 1, 1),
        lambda x: functional.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        lambda x: functional.interpolate(x, scale_factor=2.0),
        lambda x: functional.interpolate(x, scale_factor=2.0, mode="bilinear"),
        lambda x: functional.pad(x, (1, 0, 2, 1)),
        lambda x: x.mean((2, 3), keepdim=True),
        lambda x: x.transpose(2, 3).contiguous(),
    ]
    return graph.add_function(graph.rng.choice(functions), x, resizes=True)


def add_channel_mixing(graph: Graph, x: Value) -> Value:
    """Adds a function that keeps the shape: a gate, a normalization, or a ReLU in channels-last order."""
    functions: list[Callable[[Tensor], Tensor]] = [
        lambda x: x * x.mean((2, 3), keepdim=True).sigmoid(),
        lambda x: x.softmax(1),
        lambda x: x - x.amax(1, keepdim=True),
        lambda x: functional.group_norm(x, 1, eps=1e-2),
        lambda x: functional.layer_norm(x.permute(0, 2, 3, 1), x.shape[1:2], eps=1e-2).permute(0, 3, 1, 2),
        lambda x: x.contiguous(memory_format=torch.channels_last).relu().contiguous(),
    ]
    return graph.add_function(graph.rng.choice(functions), x)


def add_channel_broadcast(graph: Graph, x: Value) -> Value:
    operator = graph.rng.choice(BINARY_OPERATORS)
    return graph.add_layer(Layer(lambda layer, x: operator(x, layer.weight), weight=torch.randn(x.width, 1, 1)), x)


def add_channel_concatenation(graph: Graph, x: Value) -> Value:
    peer = graph.choose_peer(x, same_width=False)
    return graph.add_function(lambda x, y: torch.cat([x, y], 1), x, peer, width=x.width + peer.width)


def add_channel_slice(graph: Graph, x: Value) -> Value:
    start = x.width // 2
    return graph.add_function(lambda x: x[:, start:], x, width=x.width - start)


IMAGE_LAYERS: dict[AddLayer, float] = {
    add_convolution: 5,
    add_transposed_convolution: 0.5,
    add_inverted_residual: 2,
    add_batch_norm: 1,
    add_resampling: 3,
    add_channel_mixing: 2,
    add_channel_broadcast: 1,
    add_channel_concatenation: 1.5,
    add_channel_slice: 1,
    add_activation: 3,
    add_binary: 2,
}
"""The relative frequency with which each layer is chosen."""
