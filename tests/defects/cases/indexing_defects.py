"""Defects of kernels that index, pad or copy."""

import torch
import torch.nn.functional as F
from reproduction import Call, Reproduction, make_channels_last, make_lowering, make_random
from torch import tensor

MATRIX = make_random(4, 3)
CACHE = make_random(1, 2, 4, 3)
IN_PLACE = make_lowering(run_reinplace_pass=True)


def put_rows(x: torch.Tensor, indices: torch.Tensor, rows: torch.Tensor, accumulate: bool = False) -> torch.Tensor:
    """Updates a temporary, so that the exporter's reinplace pass may overwrite it."""
    return torch.ops.aten.index_put((x + 1), [None] * (x.dim() - 2) + [indices], rows, accumulate) * 2


REPRODUCTIONS = {
    "scatter-add-scalar-target": Reproduction(
        [Call(lambda x, i, src: x.scatter_add(0, i, src), tensor(0.0), tensor([0, 0, 0]), tensor([1.0, 2.0, 3.0]))],
        [Call(lambda x, i, src: x.scatter_add(0, i, src), tensor([0.0]), tensor([0, 0, 0]), tensor([1.0, 2.0, 3.0]))],
        lambda x, i, src: x.reshape(1).scatter_add(0, i, src).reshape(()),
    ),
    "scatter-scalar-index": Reproduction(
        [Call(lambda x, i, src: x.scatter(0, i, src), torch.zeros(3), tensor(1), tensor([1.0, 2.0, 3.0]))],
        [Call(lambda x, i, src: x.scatter(0, i, src), torch.zeros(3), tensor([1]), tensor([1.0, 2.0, 3.0]))],
        lambda x, i, src: x.scatter(0, i.reshape(1), src),
    ),
    "index-negative": Reproduction(
        [Call(lambda x: x[tensor([0, -1])], MATRIX)],
        [Call(lambda x: x[tensor([0, 3])], MATRIX), Call(lambda x: x[tensor([[0, -1]])], MATRIX)],
        lambda x: x[tensor([0, 3])],
    ),
    "index-put-accumulate": Reproduction(
        [Call(lambda x, i, rows: put_rows(x, i, rows, True), MATRIX, tensor([1, 1]), make_random(2, 3))],
        [Call(put_rows, MATRIX, tensor([1, 2]), make_random(2, 3))],
        lambda x, i, rows: (x + 1).scatter_add(0, i[:, None].expand(2, 3), rows) * 2,
        IN_PLACE,
    ),
    "index-put-negative": Reproduction(
        [Call(lambda x, rows: put_rows(x, tensor([-1]), rows), MATRIX, make_random(1, 3))],
        [Call(lambda x, rows: put_rows(x, tensor([0]), rows), MATRIX, make_random(1, 3))],
        lambda x, rows: put_rows(x, tensor([3]), rows),
        IN_PLACE,
    ),
    "index-put-omitted-dims": Reproduction(
        [Call(put_rows, CACHE, tensor([1]), make_random(2, 1, 3))],
        [Call(put_rows, CACHE, tensor([1]), make_random(1, 2, 1, 3))],
        lambda x, i, rows: put_rows(x, i, rows.unsqueeze(0)),
        IN_PLACE,
    ),
    "negative-padding": Reproduction(
        [Call(lambda x: F.pad(x, (1, -1)), MATRIX)],
        [Call(lambda x: F.pad(x, (1, 0)), MATRIX)],
        lambda x: F.pad(x[:, :-1], (1, 0)),
    ),
    "narrow-negative-dim": Reproduction(
        [Call(lambda x: torch.narrow_copy(x, -1, 1, 2), MATRIX)],
        [Call(lambda x: torch.narrow_copy(x, 1, 1, 2), MATRIX)],
        lambda x: torch.narrow_copy(x, 1, 1, 2),
        make_lowering([torch.ops.aten.narrow_copy.default]),
    ),
    "view-copy-channels-last": Reproduction(
        [Call(lambda x: x.view(2, 3, 16) + 1, make_channels_last(2, 3, 4, 4))],
        [Call(lambda x: x.view(2, 3, 16) + 1, make_random(2, 3, 4, 4))],
        lambda x: x.contiguous().view(2, 3, 16) + 1,
    ),
    "cat-reinterprets-dtype": Reproduction(
        [Call(lambda a, b: torch.cat([a, b]), make_random(2), tensor([1, 2], dtype=torch.int32))],
        [Call(lambda a, b: torch.cat([a, b]), make_random(2), tensor([1, 2]))],
        lambda a, b: torch.cat([a, b.float()]),
        exporter="1.5.1",
    ),
}
