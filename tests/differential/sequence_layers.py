"""Stateless layers on [..., rows, width] tensors.

Every layer is continuous in its floating-point operands and well conditioned, so that a difference in the last bit of
one result stays within the tolerance in the outputs. Predicates and indices come only from the method's inputs.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan
from torch.nn import functional

from .case import InputSpec
from .graph import AddLayer, Graph, Layer, Value, create_weight

WIDTHS = [4, 8, 12, 16, 24, 32, 64]
ACTIVATIONS: list[Callable[[Tensor], Tensor]] = [
    torch.relu,
    torch.tanh,
    torch.sigmoid,
    functional.gelu,
    functional.silu,
    functional.hardswish,
    functional.hardtanh,
    functional.leaky_relu,
    functional.elu,
    torch.abs,
    torch.neg,
    torch.clone,
    lambda x: x * 0.5 + 0.25,
    lambda x: 1 - x,
    lambda x: x.clamp(-0.5, 2),
    lambda x: (x * x + 1).rsqrt(),
    lambda x: (x.abs() + 1).log(),
    lambda x: (-x.abs()).exp(),
    lambda x: x.tanh() ** 2,
    lambda x: x.double().sin().float(),
]
BINARY_OPERATORS: list[Callable[[Tensor, Tensor], Tensor]] = [
    torch.add,
    torch.sub,
    torch.maximum,
    torch.minimum,
    lambda x, y: y + x,
    lambda x, y: x * y.tanh(),
    lambda x, y: x / (y.abs() + 1),
    lambda x, y: torch.add(x, y, alpha=0.5),
]
REDUCTIONS: list[Callable[..., Tensor]] = [
    torch.amax,
    torch.amin,
    torch.mean,
    lambda x, axis, keepdim: x.sum(axis, keepdim) * 0.05,
    lambda x, axis, keepdim: x.tanh().var(axis, correction=0, keepdim=keepdim),
    lambda x, axis, keepdim: x.max(axis, keepdim).values,
]


def add_activation(graph: Graph, x: Value) -> Value:
    return graph.add_function(graph.rng.choice(ACTIVATIONS), x)


def add_binary(graph: Graph, x: Value) -> Value:
    return graph.add_function(graph.rng.choice(BINARY_OPERATORS), x, graph.choose_peer(x))


def add_broadcast(graph: Graph, x: Value) -> Value:
    operator = graph.rng.choice(BINARY_OPERATORS)
    if x.shape_class == "input" and graph.rng.random() < 0.6:
        shapes: list[list[int | str]] = [[graph.leading_shape[-1], 1], [1, x.width], [graph.leading_shape[-1], x.width]]
        return graph.add_function(operator, x, graph.add_input(InputSpec("normal", graph.rng.choice(shapes))))
    weight = torch.randn(graph.rng.choice([(x.width,), (1, x.width), (1,), ()]))
    return graph.add_layer(Layer(lambda layer, x: operator(x, layer.weight), weight=weight), x)


def add_linear(graph: Graph, x: Value, width: int = 0) -> Value:
    """`width` is the width of the result. 0 selects a random one."""
    width = width or graph.rng.choice(WIDTHS)
    if graph.rng.random() < 0.3:
        weight = create_weight(width, x.width).T.contiguous()
        return graph.add_layer(Layer(lambda layer, x: x @ layer.weight, weight=weight), x, width=width)
    return graph.add_layer(nn.Linear(x.width, width, bias=graph.rng.random() < 0.6), x, width=width)


def add_mlp(graph: Graph, x: Value) -> Value:
    hidden = add_activation(graph, add_linear(graph, x, graph.rng.choice(graph.hidden_widths)))
    if graph.rng.random() < 0.3:
        hidden = graph.add_function(torch.mul, hidden, add_linear(graph, x, hidden.width))
    elif graph.rng.random() < 0.3:
        hidden = graph.rng.choice([add_softmax, add_norm, add_broadcast, add_centering])(graph, hidden)
    result = add_linear(graph, hidden, x.width)
    return graph.add_function(torch.add, result, x) if graph.rng.random() < 0.5 else result


def add_recurrence(graph: Graph, x: Value) -> Value:
    """Applies one linear layer several times, as an unrolled recurrent network does."""

    def apply_steps(layer: Layer, x: Tensor) -> Tensor:
        hidden = x
        for _ in range(4):
            hidden = functional.linear(hidden, layer.weight).tanh() + x
        return hidden

    width = 96
    return graph.add_layer(Layer(apply_steps, weight=create_weight(width, width)), add_linear(graph, x, width))


def add_wide_reduction(graph: Graph, x: Value) -> Value:
    """Projects `x` to one of `graph.hidden_widths`, reduces each row, and adds that to `x` or subtracts it."""
    reduction = graph.rng.choice(REDUCTIONS)
    hidden = add_linear(graph, x, graph.rng.choice(graph.hidden_widths))
    if graph.rng.random() < 0.5:
        return graph.add_function(lambda x, hidden: x + reduction(hidden, -1, True), x, hidden)
    return graph.add_function(lambda x, hidden: x - reduction(hidden, -1, False).unsqueeze(-1), x, hidden)


def add_centering(graph: Graph, x: Value) -> Value:
    """Subtracts from `x` a random one of `REDUCTIONS` of `x`, along a random axis."""
    reduction, axis = graph.rng.choice(REDUCTIONS), graph.rng.choice([-1, -1, -2, 0])
    return graph.add_function(lambda x: x - reduction(x, axis, True), x)


def add_pooling(graph: Graph, x: Value) -> Value:
    reduction = graph.rng.choice(REDUCTIONS)
    return graph.add_function(lambda x: reduction(x, -2, True), x, resizes=True)


def add_softmax(graph: Graph, x: Value) -> Value:
    function, axis = graph.rng.choice([torch.softmax, torch.log_softmax]), graph.rng.choice([-1, -1, -2])
    return graph.add_function(lambda x: function(x, axis), x)


def add_norm(graph: Graph, x: Value, epsilon: float = 1e-2) -> Value:
    """The default `epsilon` limits the gain on a row of nearly equal elements to 10."""
    if graph.rng.random() < 0.3:
        return graph.add_layer(nn.RMSNorm(x.width, epsilon), x)
    norm = nn.LayerNorm(x.width, epsilon, elementwise_affine=graph.rng.random() < 0.7)
    for parameter in norm.parameters():
        nn.init.uniform_(parameter, 0.5, 1.5)
    return graph.add_layer(norm, x)


def add_attention(graph: Graph, x: Value) -> Value:
    head_count, head_width = graph.rng.choice([1, 2, 4]), graph.rng.choice([4, 8])
    is_causal, is_fused = graph.rng.random() < 0.4, graph.rng.random() < 0.4
    width = head_count * head_width

    def attend(*projections: Tensor) -> Tensor:
        query, key, value = (x.tanh().unflatten(-1, (head_count, head_width)).transpose(-2, -3) for x in projections)
        if is_fused:
            result = functional.scaled_dot_product_attention(query, key, value, is_causal=is_causal)
        else:
            scores = query @ key.transpose(-1, -2) * head_width**-0.5
            if is_causal:
                rows = torch.arange(scores.shape[-1])
                scores = scores.masked_fill(rows[:, None] < rows, -1e4)
            result = scores.softmax(-1) @ value
        return result.transpose(-2, -3).flatten(-2)

    return graph.add_function(attend, *(add_linear(graph, x, width) for _ in range(3)))


def add_gram_product(graph: Graph, x: Value) -> Value:
    """Multiplies `x` by its Gram matrix, taken over either its rows or its columns."""
    if graph.rng.random() < 0.5:
        return graph.add_function(lambda x: (x.tanh() @ x.tanh().mT * 0.1).sigmoid() @ x * 0.1, x)
    return graph.add_function(lambda x: x @ (x.tanh().mT @ x.tanh()) * 0.01, x)


def add_concatenation(graph: Graph, x: Value) -> Value:
    if graph.rng.random() < 0.5:
        peer = graph.choose_peer(x, same_width=False)
        return graph.add_function(lambda x, y: torch.cat([x, y], -1), x, peer, width=x.width + peer.width)
    return graph.add_function(lambda x, y: torch.cat([x, y.sin()], -2), x, graph.choose_peer(x), resizes=True)


def add_stacked_branches(graph: Graph, x: Value) -> Value:
    """Joins tensors on the outermost axis, so that `replan` can write static operands directly into the result."""
    branches = [add_activation(graph, add_linear(graph, x, x.width)) for _ in range(graph.rng.randint(2, 3))]
    if graph.rng.random() < 0.5:
        return graph.add_function(lambda *tensors: torch.stack(tensors).tanh().sum(0), *branches)
    branch_count = len(branches)
    return graph.add_function(
        lambda *tensors: torch.cat(tensors).sin().view(branch_count, *tensors[0].shape).sum(0), *branches
    )


def add_column_slice(graph: Graph, x: Value) -> Value:
    start, step = graph.rng.randrange(x.width // 2 + 1), graph.rng.choice([1, 1, 2])
    return graph.add_function(lambda x: x[..., start::step], x, width=len(range(start, x.width, step)))


def add_rearrangement(graph: Graph, x: Value) -> Value:
    half = x.width // 2
    functions: list[Callable[[Tensor], Tensor]] = [
        lambda x: torch.cat([-x[..., half:], x[..., :half]], -1),
        lambda x: x.mT.contiguous().tanh().mT.contiguous(),
        lambda x: x.reshape(-1, x.shape[-1]).sigmoid().view(x.shape),
        lambda x: x.mT.reshape(x.shape),
        lambda x: torch.stack([x, x.cos()])[1] + x,
        lambda x: x.unsqueeze(0).expand(3, *x.shape).sin().sum(0),
        lambda x: x.flip(-2),
        lambda x: x.tanh().cumsum(-2) * 0.1,
        lambda x: x + x[..., :1, :],
        lambda x: x + x.select(-2, -1).unsqueeze(-2),
        lambda x: x + torch.arange(x.shape[-2]).unsqueeze(-1) * 0.01,
        lambda x: torch.cat([part.cos() for part in x.split(half + 1, -1)][::-1], -1),
    ]
    return graph.add_function(graph.rng.choice(functions), x)


def add_row_resize(graph: Graph, x: Value) -> Value:
    """Changes the row count. Some variants make it a non-monotonic function of the row count of `x`."""
    period = graph.rng.choice([3, 4, 8])

    def append_rows(x: Tensor, count: int) -> Tensor:
        return torch.cat([x, x.new_ones(*x.shape[:-2], count, x.shape[-1])], -2)

    functions: list[Callable[[Tensor], Tensor]] = [
        lambda x: functional.pad(x, (0, 0, 0, period + 1 - x.shape[-2] % period)),
        lambda x: append_rows(x, period + 1 - x.shape[-2] % period),
        lambda x: append_rows(x, x.shape[-2] % period + 2),
        lambda x: functional.pad(x, (0, 0, 0, (x.shape[-2] + period - 1) // period * period - x.shape[-2])),
        lambda x: functional.pad(x, (0, 0, 1, 2), value=0.5),
        lambda x: x[..., 1:, :],
        lambda x: x[..., ::2, :],
        lambda x: x[..., -1:, :],
        lambda x: x.repeat(*[1] * (x.dim() - 2), 2, 1),
    ]
    return graph.add_function(graph.rng.choice(functions), x, resizes=True)


def add_convolution_1d(graph: Graph, x: Value) -> Value:
    width = graph.rng.choice(WIDTHS[:4])

    def convolve(layer: Layer, x: Tensor) -> Tensor:
        if x.dim() == 2:
            return functional.conv1d(x.T[None], layer.weight, padding=1)[0].T
        return functional.conv1d(x.mT, layer.weight, padding=1).mT

    return graph.add_layer(
        Layer(convolve, weight=torch.randn(width, x.width, 3) / (3 * x.width) ** 0.5), x, width=width
    )


def add_lookup(graph: Graph, x: Value) -> Value:
    """Adds a table lookup, whose ExecuTorch kernel rejects an index outside the table."""
    row_count = graph.rng.choice([5, 50])
    functions: list[Callable[[Layer, Tensor, Tensor], Tensor]] = [
        lambda layer, x, index: x + functional.embedding(index, layer.table),
        lambda layer, x, index: x + layer.table[index],
        lambda layer, x, index: x + layer.table.index_select(0, index),
        lambda layer, x, index: x + (layer.table + x.tanh().sum() * 0.01).index_select(0, index),
        lambda layer, x, index: x + layer.table.gather(0, index[:, None].expand(-1, x.shape[-1])),
    ]
    index = graph.add_input(InputSpec("index", [graph.leading_shape[-1] if x.shape_class == "input" else 1], row_count))
    return graph.add_layer(Layer(graph.rng.choice(functions), table=torch.randn(row_count, x.width)), x, index)


def add_where(graph: Graph, x: Value) -> Value:
    mask = graph.add_input(InputSpec("flag", [x.width]))
    return graph.add_function(lambda x, y, mask: torch.where(mask, x, -y), x, graph.choose_peer(x), mask)


def add_cond(graph: Graph, x: Value) -> Value:
    activation, hidden_width = graph.rng.choice(ACTIVATIONS[:5]), graph.rng.choice(graph.hidden_widths)

    def apply_cond(layer: Layer, x: Tensor, y: Tensor, flag: Tensor) -> Tensor:
        return torch.cond(
            flag,
            lambda x, y, up, down: (activation(x @ up.T) @ down.T).contiguous(),
            lambda x, y, up, down: (x.sin() + y).contiguous(),
            (x.contiguous(), y.cos().contiguous(), layer.up, layer.down),
        )

    layer = Layer(apply_cond, up=create_weight(hidden_width, x.width), down=create_weight(x.width, hidden_width))
    return graph.add_layer(layer, x, graph.choose_peer(x), graph.add_input(InputSpec("flag", [1])))


def add_map(graph: Graph, x: Value) -> Value:
    def apply_map(layer: Layer, x: Tensor) -> Tensor:
        return map_rows(lambda row, weight: (row * weight).tanh() + row, x, layer.weight)

    return graph.add_layer(Layer(apply_map, weight=torch.randn(x.width)), x)


def add_scan(graph: Graph, x: Value) -> Value:
    def apply_scan(layer: Layer, x: Tensor) -> Tensor:
        def advance_carry(carry: Tensor, row: Tensor) -> tuple[Tensor, Tensor]:
            carry = (carry * 0.5 + row).tanh()
            return carry, carry * row

        last_carry, rows = scan(advance_carry, x.new_zeros(x.shape[1:]), x.contiguous())
        return rows + last_carry

    return graph.add_layer(Layer(apply_scan), x)


SEQUENCE_LAYERS: dict[AddLayer, float] = {
    add_activation: 3,
    add_binary: 3,
    add_broadcast: 2,
    add_linear: 2,
    add_mlp: 4,
    add_wide_reduction: 2,
    add_centering: 1.5,
    add_pooling: 0.5,
    add_softmax: 1.5,
    add_norm: 1.5,
    add_attention: 1.5,
    add_gram_product: 1,
    add_concatenation: 2,
    add_stacked_branches: 2,
    add_column_slice: 1.5,
    add_rearrangement: 3,
    add_row_resize: 2.5,
    add_convolution_1d: 0.7,
    add_lookup: 1.5,
    add_where: 0.5,
}
"""For each function that adds a layer, its relative probability of being chosen."""
WIDE_LAYERS: dict[AddLayer, float] = {add_mlp: 4, add_wide_reduction: 2, add_attention: 1, add_gram_product: 1}
"""Layers whose intermediate tensors are large enough for `replan` to split."""
CONTROL_FLOW_LAYERS: dict[AddLayer, float] = {add_cond: 3, add_map: 1, add_scan: 1}
"""`while_loop` is omitted, because the exporter cannot emit it."""
