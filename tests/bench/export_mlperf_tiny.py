"""Exports the four architectures of MLPerf Tiny for the Cortex-M55, in int8, with random weights and a fixed seed.

Usage: PYTHONPATH=tests/fixtures export_mlperf_tiny.py OUTPUT_DIRECTORY

The models omit batch normalization, which is folded into the preceding layer before deployment, and the final softmax.
"""

import argparse
import itertools
from pathlib import Path

import torch
from export.cortex_m_cases import CortexMFixture, Residual
from torch import Tensor, nn


def make_downsampling(input_channels: int, output_channels: int, group_count: int = 1) -> nn.Module:
    """Returns a 3 × 3 convolution with stride 2 and TensorFlow's SAME padding for an input of even size."""
    convolution = nn.Conv2d(input_channels, output_channels, 3, stride=2, groups=group_count)
    return nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), convolution)


def make_separable_block(input_channels: int, output_channels: int, stride: int = 1) -> nn.Module:
    depthwise = (
        nn.Conv2d(input_channels, input_channels, 3, padding=1, groups=input_channels)
        if stride == 1
        else make_downsampling(input_channels, input_channels, group_count=input_channels)
    )
    return nn.Sequential(depthwise, nn.ReLU(), nn.Conv2d(input_channels, output_channels, 1), nn.ReLU())


def make_classifier(pool_size: tuple[int, int], channel_count: int, class_count: int) -> nn.Module:
    return nn.Sequential(nn.AvgPool2d(pool_size), nn.Flatten(), nn.Linear(channel_count, class_count))


def make_ds_cnn() -> nn.Module:
    stem = nn.Conv2d(1, 64, (10, 4), stride=2, padding=(5, 1))
    blocks = [make_separable_block(64, 64) for _ in range(4)]
    return nn.Sequential(stem, nn.ReLU(), *blocks, make_classifier((25, 5), 64, 12))


def make_mobilenet_v1() -> nn.Module:
    channels = [8, 16, 32, 32, 64, 64, *[128] * 6, 256, 256]
    strides = [1, 2, 1, 2, 1, 2, 1, 1, 1, 1, 1, 2, 1]
    blocks = map(make_separable_block, channels, channels[1:], strides)
    return nn.Sequential(make_downsampling(3, 8), nn.ReLU(), *blocks, make_classifier((3, 3), 256, 2))


class DownsamplingBlock(nn.Module):
    """A residual block that halves the height and the width, and doubles the channels."""

    def __init__(self, input_channels: int) -> None:
        super().__init__()
        channels = 2 * input_channels
        self.body = nn.Sequential(
            make_downsampling(input_channels, channels), nn.ReLU(), nn.Conv2d(channels, channels, 3, padding=1)
        )
        self.shortcut = nn.Conv2d(input_channels, channels, 1, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.body(x) + self.shortcut(x))


def make_resnet8() -> nn.Module:
    stem = nn.Conv2d(3, 16, 3, padding=1)
    block = Residual(nn.Conv2d(16, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 3, padding=1))
    classifier = make_classifier((8, 8), 64, 10)
    return nn.Sequential(stem, nn.ReLU(), block, nn.ReLU(), DownsamplingBlock(16), DownsamplingBlock(32), classifier)


def make_autoencoder() -> nn.Module:
    widths = [640, *[128] * 4, 8, *[128] * 4]
    layers = [nn.Sequential(nn.Linear(*sizes), nn.ReLU()) for sizes in itertools.pairwise(widths)]
    return nn.Sequential(*layers, nn.Linear(128, 640))


MODELS = {
    "ds-cnn": (make_ds_cnn, (1, 1, 49, 10)),
    "mobilenet-v1": (make_mobilenet_v1, (1, 3, 96, 96)),
    "resnet-8": (make_resnet8, (1, 3, 32, 32)),
    "autoencoder": (make_autoencoder, (1, 640)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output_directory", type=Path)
    output_directory = parser.parse_args().output_directory
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, (make_model, input_sizes) in MODELS.items():
        torch.manual_seed(0)
        with torch.no_grad():
            (output_directory / f"{name}.pte").write_bytes(CortexMFixture(make_model(), input_sizes).export())


if __name__ == "__main__":
    main()
