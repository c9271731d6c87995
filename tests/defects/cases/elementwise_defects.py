"""Defects of elementwise kernels and of scalar operators."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from reproduction import Call, Reproduction, make_channels_last, make_random
from torch import tensor
from torch.export import Dim

MASK = tensor([[True, False, True], [False, False, True]])
ROW_MASK = tensor([True, True, False])
SIGNED = tensor([-7, 7, -1, 12])
LARGE = tensor([2**62 + 1, 2**61 + 3])
IMAGE = make_channels_last(2, 3, 4, 4)
COMPLEX = make_random(2, 3, dtype=torch.complex64)
DYNAMIC_LENGTH = ({0: Dim.DYNAMIC(max=32)},)


def make_length_call(function: Callable[[torch.Tensor], torch.Tensor]) -> Call:
    return Call(function, make_random(13), dynamic_shapes=DYNAMIC_LENGTH)


def raise_by_squaring(base: torch.Tensor, exponent: torch.Tensor) -> torch.Tensor:
    """Returns `base ** exponent` for exponents below 32."""
    result = torch.ones_like(base)
    for bit in range(5):
        result = torch.where((exponent & 2**bit) != 0, result * base, result)
        base = base * base
    return result


REPRODUCTIONS = {
    "integer-pow-in-double": Reproduction(
        [
            Call(lambda x: x**20, tensor([3, 7], dtype=torch.uint8)),
            Call(lambda x: x ** tensor([39, 21]), tensor([3, 7])),
            Call(lambda x: 3**x, tensor([39, 2])),
        ],
        [Call(lambda x: x**2, tensor([3, 200], dtype=torch.uint8)), Call(lambda x: 2**x, tensor([60, 2]))],
        lambda x: (y := x * x * x * x * x) * y * y * y,
    ),
    "integer-pow-variable-exponent": Reproduction(
        [Call(torch.pow, tensor([3, 7], dtype=torch.uint8), tensor([20, 13], dtype=torch.uint8))],
        [Call(lambda x: x ** tensor([3, 2]), tensor([3, 7]))],
        raise_by_squaring,
    ),
    "le-swaps-broadcast-operands": Reproduction(
        [Call(torch.le, ROW_MASK, MASK), Call(torch.le, MASK[:, :1].clone(), MASK)],
        [Call(torch.le, MASK, ROW_MASK), Call(torch.le, ROW_MASK.float(), MASK.float())],
        lambda a, b: b >= a,
    ),
    "add-scales-wrong-operand": Reproduction(
        [Call(lambda a, b: torch.add(a, b, alpha=3), make_random(1), make_random(4))],
        [Call(lambda a, b: torch.add(a, b, alpha=3), make_random(4), make_random(1))],
        lambda a, b: a + b * 3,
    ),
    "broadcast-rank-mismatch": Reproduction(
        [
            Call(torch.add, make_random(2, 3), make_random(1, 1, 3)),
            Call(torch.mul, make_random(1, 2, 1), make_random(2, 3)),
        ],
        [
            Call(torch.add, make_random(2, 3), make_random(1, 3)),
            Call(torch.sub, make_random(4, 1), make_random(3)),
            Call(torch.add, make_random(2, 3), make_random(1, 1, 1)),
        ],
        lambda a, b: a.unsqueeze(0) + b,
    ),
    "broadcast-channels-last": Reproduction(
        [
            Call(torch.maximum, IMAGE, make_channels_last(2, 3, 1, 4)),
            Call(torch.mul, IMAGE, make_channels_last(2, 3, 4, 1)),
            Call(lambda a, b: torch.where(a > 0, a, b), IMAGE, make_channels_last(1, 3, 4, 4)),
            Call(torch.pow, IMAGE.abs() / 8, make_channels_last(2, 3, 1, 4) / 8),
            Call(lambda a, b: torch.clamp(a, min=b), IMAGE, make_channels_last(2, 3, 1, 4)),
        ],
        [Call(torch.maximum, IMAGE, -IMAGE)],
        lambda a, b: torch.maximum(a.contiguous(), b.contiguous()),
    ),
    "complex-div-ignores-broadcast": Reproduction(
        [Call(torch.div, COMPLEX, COMPLEX[1].clone())],
        [Call(torch.div, COMPLEX, COMPLEX + 1)],
        lambda a, b: a / torch.cat([b[None], b[None]]),
    ),
    "complex-scalar-operand": Reproduction(
        [
            Call(torch.mul, COMPLEX, make_random(1, dtype=torch.complex64)),
            Call(torch.sub, COMPLEX, make_random(1, dtype=torch.complex64)),
        ],
        [Call(torch.mul, COMPLEX, COMPLEX + 1)],
        lambda a, b: a * torch.cat([b, b, b]),
    ),
    "integer-remainder-sign": Reproduction(
        [Call(lambda x: -x % 3, SIGNED), Call(lambda x: x % -3, SIGNED), Call(lambda x: (x - 9) % 4, SIGNED)],
        [Call(lambda x: -x % 3, SIGNED.float()), Call(lambda x: x % 3, SIGNED.abs())],
        lambda x: -x - (-x // 3) * 3,
    ),
    "integer-remainder-negative-input": Reproduction(
        [Call(lambda x: x % 3, SIGNED)],
        [Call(lambda x: x + torch.arange(4) % 3, SIGNED)],
        lambda x: x - (x // 3) * 3,
    ),
    "float64-remainder-precision": Reproduction(
        [Call(lambda x: x % 1000, tensor([123456789.123456789], dtype=torch.float64))],
        [Call(lambda x: x % 1000, tensor([12345.5]))],
        lambda x: x - torch.floor(x / 1000) * 1000,
    ),
    "floor-divide-not-whole": Reproduction(
        [
            Call(lambda x: x // 0.7, make_random(256) * 100),
            Call(lambda x, y: torch.div(x, y, rounding_mode="floor"), make_random(256) * 100, make_random(256, seed=1)),
        ],
        [Call(lambda x: x // 3, make_random(256) * 100)],
        lambda x: torch.floor(x / 0.7),
        tolerance=0,
    ),
    "int64-division-in-double": Reproduction(
        [Call(lambda x: torch.div(x, 3, rounding_mode="trunc"), LARGE), Call(lambda x: torch.fmod(x, 7), LARGE)],
        [Call(lambda x: torch.fmod(x, 7), SIGNED.int())],
        lambda x: x.abs() // 3 * x.sign(),
    ),
    "integer-division-overflow": Reproduction(
        [Call(lambda x, y: x // y, tensor([-(2**31)], dtype=torch.int32), tensor([-1], dtype=torch.int32))],
        [Call(lambda x: x // 3, tensor([-(2**31)], dtype=torch.int32))],
        lambda x, y: (x.long() // y.long()).int(),
    ),
    "dropout-omits-scale": Reproduction(
        [Call(lambda x: F.dropout(x, 0.5, training=True).amax(), torch.ones(64))],
        [Call(lambda x: torch.native_dropout(x, 1.0, True)[0].amax(), torch.ones(64))],
        lambda x: (x * (torch.rand(64) >= 0.5) / 0.5).amax(),
    ),
    "bucketize-nan": Reproduction(
        [Call(torch.bucketize, tensor([torch.nan, 2.0]), tensor([1.0, 3.0]))],
        [Call(torch.bucketize, tensor([5, 2]), tensor([1, 3]))],
        lambda x, boundaries: (~(x[:, None] <= boundaries)).sum((1,)),
    ),
    "symbolic-mod-sign": Reproduction(
        [
            make_length_call(lambda x: F.pad(x, (0, -x.shape[0] % 4))),
            make_length_call(lambda x: x + (5 - x.shape[0]) % 3),
        ],
        [make_length_call(lambda x: F.pad(x, (0, x.shape[0] % 4)))],
        lambda x: F.pad(x, (0, (x.shape[0] + 3) // 4 * 4 - x.shape[0])),
    ),
}
