"""Defects of the quantized and LLM kernels."""

import executorch.exir.passes._quant_patterns_and_replacements
import executorch.extension.llm.custom_ops.custom_ops
import executorch.kernels.quantized  # noqa: F401
import torch
from reproduction import Call, Reproduction, make_channels_last, make_random
from torch import tensor

quantized = torch.ops.quantized_decomposed
SCALES = tensor([0.5, 0.25, 2.0])
ZERO_POINTS = tensor([1, -2, 3])
WEIGHT = (make_random(3, 4) * 20).to(torch.int8)
PACKED_WEIGHT = WEIGHT.view(torch.uint8)
INDICES = tensor([2, 0])
QUERY = make_random(1, 4, 2, 8)


def dequantize_channels(x: torch.Tensor, zero_points: torch.Tensor, axis: int = 0) -> torch.Tensor:
    return quantized.dequantize_per_channel(x, SCALES, zero_points, axis, -128, 127, torch.int8)


def quantize(x: torch.Tensor) -> torch.Tensor:
    return quantized.quantize_per_tensor(x, 0.5, 0, -128, 127, torch.int8)


def embed_bytes(scales: torch.Tensor, zero_points: torch.Tensor | None, dtype: torch.dtype) -> torch.Tensor:
    return quantized.embedding_byte.dtype(WEIGHT, scales, zero_points, -128, 127, INDICES, dtype=dtype)


def embed_nibbles(indices: torch.Tensor) -> torch.Tensor:
    return quantized.embedding_4bit(PACKED_WEIGHT, SCALES, None, -8, 7, indices)


def attend(x: torch.Tensor) -> torch.Tensor:
    return torch.ops.llama.custom_sdpa(x, x, x, 0, None, 0.0, True)


REPRODUCTIONS = {
    "dequantize-int32-zero-points": Reproduction(
        [Call(dequantize_channels, WEIGHT, ZERO_POINTS.int())],
        [Call(dequantize_channels, WEIGHT, ZERO_POINTS)],
        lambda x, zero_points: dequantize_channels(x, zero_points.long()),
    ),
    "quantize-non-finite": Reproduction(
        [Call(quantize, tensor([torch.inf, 1.0]))],
        [Call(lambda x: quantize(x.clamp(-64, 64)), tensor([3.0, 1.0]))],
        lambda x: quantize(x.clamp(-64, 64)),
    ),
    "dequantize-channels-last": Reproduction(
        [Call(lambda x: dequantize_channels(x, ZERO_POINTS, 1), make_channels_last(2, 3, 3, 3, dtype=torch.int8))],
        [Call(lambda x: dequantize_channels(x, ZERO_POINTS, 1), (make_random(2, 3, 3, 3) * 8).to(torch.int8))],
        lambda x: dequantize_channels(x.contiguous(), ZERO_POINTS, 1),
    ),
    "embedding-zero-point-dtype": Reproduction(
        [Call(lambda s, z: embed_bytes(s, z, torch.float32), SCALES.half(), ZERO_POINTS.half())],
        [Call(lambda s: embed_bytes(s, None, torch.float32), SCALES.half())],
        lambda s, z: embed_bytes(s.float(), z.float(), torch.float32),
    ),
    "embedding-bfloat16-output": Reproduction(
        [Call(lambda s: embed_bytes(s, None, torch.bfloat16), SCALES)],
        [Call(lambda s: embed_bytes(s, None, torch.float32), SCALES)],
        lambda s: embed_bytes(s, None, torch.float32).bfloat16(),
    ),
    "packed-embedding-int32-indices": Reproduction(
        [Call(embed_nibbles, INDICES.int())],
        [Call(embed_nibbles, INDICES)],
        lambda indices: embed_nibbles(indices.long()),
    ),
    "custom-sdpa-half": Reproduction(
        [Call(attend, QUERY.bfloat16())],
        [Call(attend, QUERY)],
        lambda x: attend(x.float()).bfloat16(),
    ),
}
