"""Defects of reductions, normalizations, matrix products, convolutions and resampling."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from reproduction import Call, Reproduction, make_lowering, make_random
from torch import tensor

aten = torch.ops.aten
IMAGE = make_random(1, 2, 16, 16)
OFFSET_IMAGE = make_random(1, 2, 4, 4) + 3000


def make_ones(*sizes: int) -> torch.Tensor:
    return torch.ones(sizes, dtype=torch.bfloat16)


def reproduce_accumulation(
    function: Callable[..., torch.Tensor], make_inputs: Callable[[int], tuple[torch.Tensor, ...]]
) -> Reproduction:
    """Reproduces a sum that is kept in bfloat16. `make_inputs(n)` returns inputs for which the sum has `n` terms."""
    return Reproduction(
        [Call(function, *make_inputs(1024))],
        [Call(function, *make_inputs(16))],
        lambda *inputs: function(*(x.float() for x in inputs)).bfloat16(),
    )


def normalize_centered(x: torch.Tensor) -> torch.Tensor:
    """Normalizes each channel of one image, without a normalization kernel."""
    centered = x - x.mean((2, 3), keepdim=True)
    return centered * torch.rsqrt((centered * centered).mean((2, 3), keepdim=True) + 1e-5)


def compute_pool_gradient(gradient: torch.Tensor, x: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    return aten.max_pool2d_with_indices_backward(gradient, x, [2, 2], [2, 2], [0, 0], [1, 1], False, indices)


def resize(x: torch.Tensor, size: int) -> torch.Tensor:
    return aten._upsample_bilinear2d_aa(x, [size, size], False)


REPRODUCTIONS = {
    "addmm-half-accumulation": reproduce_accumulation(
        torch.addmm, lambda n: (make_ones(2), make_ones(1, n), make_ones(n, 2))
    ),
    "var-half-accumulation": reproduce_accumulation(
        lambda x: x.var(0), lambda n: (make_random(n, dtype=torch.bfloat16).sign(),)
    ),
    "cumsum-half-accumulation": reproduce_accumulation(lambda x: x.cumsum(0), lambda n: (make_ones(n),)),
    "avg-pool-half-accumulation": reproduce_accumulation(
        lambda x: F.avg_pool2d(x, x.shape[2:]), lambda n: (make_ones(1, 1, 4, n // 4),)
    ),
    "convolution-half-accumulation": reproduce_accumulation(
        F.conv2d, lambda n: (make_ones(1, n // 4, 2, 2), make_ones(1, n // 4, 2, 2))
    ),
    "softmax-half-accumulation": reproduce_accumulation(lambda x: x.softmax(1), lambda n: (make_ones(1, n),)),
    "mean-half-accumulation": reproduce_accumulation(lambda x: x.mean(0), lambda n: (make_ones(n, 2),)),
    "sum-half-accumulation": reproduce_accumulation(lambda x: x.sum((0, 1)), lambda n: (make_ones(4, n // 4, 2),)),
    "addmm-reads-unused-bias": Reproduction(
        [Call(lambda c, a: torch.addmm(c, a, a, beta=0), torch.full((2, 2), torch.nan), make_random(2, 2))],
        [Call(lambda c, a: torch.addmm(c, a, a, beta=2), torch.full((2, 2), torch.nan), make_random(2, 2))],
        lambda c, a: a @ a,
    ),
    "sum-of-scalar": Reproduction(
        [Call(lambda x: x.sum().sum(0), make_random(4))],
        [Call(lambda x: x.sum().sum(), make_random(4))],
        lambda x: x.sum(),
    ),
    "float64-sum-in-float32": Reproduction(
        [Call(lambda x: x.sum(1), tensor([[1e8, 1.0]], dtype=torch.float64))],
        [Call(lambda x: x.sum((0, 1)), tensor([[1e8, 1.0]], dtype=torch.float64))],
        lambda x: x.unsqueeze(-1).sum((1, -1)),
    ),
    "integer-sum-in-float32": Reproduction(
        [Call(lambda x: x.sum(1), tensor([[2**24, 1]]))],
        [Call(lambda x: (x > 0).sum(1), tensor([[2**24, 1]]))],
        lambda x: x.unsqueeze(-1).sum((1, -1)),
    ),
    "amax-empty-input": Reproduction(
        [Call(lambda x: x.amax(1), torch.ones(0, 5))],
        [Call(lambda x: x.amax(1), torch.ones(1, 5))],
        lambda x: x.new_zeros(0),
    ),
    "log-softmax-empty-input": Reproduction(
        [Call(lambda x: x.log_softmax(1), torch.ones(3, 0)), Call(lambda x: x.log_softmax(1), torch.ones(0, 2, 0))],
        [Call(lambda x: x.log_softmax(1), torch.ones(0, 3)), Call(lambda x: x.log_softmax(2), torch.ones(5, 0, 0))],
        lambda x: x.new_zeros(3, 0),
    ),
    "log-softmax-float64": Reproduction(
        [Call(lambda x: x.log_softmax(1), make_random(3, 4, dtype=torch.float64))],
        [Call(lambda x: x.log_softmax(1), make_random(3, 4))],
        lambda x: x - x.logsumexp(1, keepdim=True),
        tolerance=1e-6,
    ),
    "group-norm-variance": Reproduction(
        [Call(lambda x: F.group_norm(x, 2), OFFSET_IMAGE)],
        [Call(lambda x: F.layer_norm(x, (16, 16)), IMAGE)],
        normalize_centered,
        tolerance=1e-2,
    ),
    "group-norm-float16-count": Reproduction(
        [Call(lambda x: F.group_norm(x, 1), make_random(1, 2, 256, 256, dtype=torch.float16))],
        [Call(lambda x: F.group_norm(x, 1), IMAGE.half())],
        lambda x: F.group_norm(x.float(), 1).half(),
    ),
    "batch-statistics-variance": Reproduction(
        [Call(F.instance_norm, OFFSET_IMAGE)],
        [Call(lambda x: F.batch_norm(x, torch.zeros(2), torch.ones(2)), OFFSET_IMAGE)],
        normalize_centered,
        tolerance=1e-2,
    ),
    "batch-statistics-uninitialized": Reproduction(
        [Call(F.instance_norm, IMAGE)],
        [Call(lambda x: F.batch_norm(x, torch.zeros(2), torch.ones(2)), IMAGE)],
        lambda x: F.group_norm(x, 2),
    ),
    "convolution-3d": Reproduction(
        [Call(F.conv3d, make_random(1, 2, 2, 4, 4), make_random(3, 2, 2, 2, 2))],
        [Call(F.conv2d, make_random(1, 2, 4, 4), make_random(3, 2, 2, 2))],
        lambda x, weight: (F.conv2d(x[:, :, 0], weight[:, :, 0]) + F.conv2d(x[:, :, 1], weight[:, :, 1])).unsqueeze(2),
    ),
    "max-pool-gradient-uninitialized": Reproduction(
        [
            Call(
                lambda *inputs: compute_pool_gradient(*inputs) + 1,
                torch.ones(1, 1, 1, 1),
                make_random(1, 1, 2, 2),
                tensor([[[[1]]]]),
            )
        ],
        [Call(lambda x: F.max_pool2d(x, 2), IMAGE)],
        lambda gradient, x, indices: (
            torch.zeros(4).scatter_add(0, indices.flatten(), gradient.flatten()).view(x.shape) + 1
        ),
    ),
    "antialiased-resize-window": Reproduction(
        [Call(lambda x: resize(x, 4), IMAGE), Call(lambda x: resize(x, 7), IMAGE)],
        [Call(lambda x: resize(x, 8), IMAGE), Call(lambda x: resize(x, 20), IMAGE)],
        None,
        make_lowering([aten._upsample_bilinear2d_aa.default]),
    ),
}
