"""Exports full-size models with the stock XNNPACK partitioner, for the memory benchmarks.

Usage: export_models.py OUTPUT_DIRECTORY [MODEL-FORM...], such as resnet18-int8. The default is every model as `float32`
and as `int8`. The weights are random, with a fixed seed. The form `int8` is static quantization for a convolutional
network and dynamic quantization for the others; `static` and `dynamic` select one explicitly.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import torch
import torchvision
import transformers
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config
from executorch.exir import to_edge_transform_and_lower
from torch import Tensor, nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


def make_convolution(input_channels: int, output_channels: int, size: int = 1, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(input_channels, output_channels, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(output_channels), nn.SiLU())


class CrossStageBlock(nn.Module):
    """Concatenates both halves of a projection with the output of each bottleneck, like YOLOv8's C2f."""

    def __init__(self, input_channels: int, output_channels: int, depth: int, is_residual: bool) -> None:
        super().__init__()
        half = output_channels // 2
        self.is_residual = is_residual
        self.project = make_convolution(input_channels, output_channels)
        self.bottlenecks = nn.ModuleList(
            nn.Sequential(make_convolution(half, half, 3), make_convolution(half, half, 3)) for _ in range(depth)
        )
        self.merge = make_convolution((2 + depth) * half, output_channels)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.project(x).chunk(2, 1))
        for bottleneck in self.bottlenecks:
            result = bottleneck(parts[-1])
            parts.append(parts[-1] + result if self.is_residual else result)
        return self.merge(torch.cat(parts, 1))


class Detector(nn.Module):
    """A single-stage detector with the widths and depths of YOLOv8n."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = make_convolution(3, 16, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(make_convolution(width // 2, width, 3, 2), CrossStageBlock(width, width, depth, True))
            for width, depth in [(32, 1), (64, 2), (128, 2), (256, 1)]
        )
        self.pyramid_input = make_convolution(256, 128)
        self.pyramid_output = make_convolution(512, 256)
        self.neck = nn.ModuleList(
            CrossStageBlock(*widths, 1, False) for widths in [(384, 128), (192, 64), (192, 128), (384, 256)]
        )
        self.downsample = nn.ModuleList(make_convolution(width, width, 3, 2) for width in (64, 128))
        self.heads = nn.ModuleList(
            nn.Sequential(make_convolution(width, size, 3), make_convolution(size, size, 3), nn.Conv2d(size, size, 1))
            for width in (64, 128, 256)
            for size in (64, 80)
        )

    def forward(self, x: Tensor) -> Tensor:
        def upsample(features: Tensor) -> Tensor:
            return nn.functional.interpolate(features, scale_factor=2.0)

        large = self.stages[1](self.stages[0](self.stem(x)))
        medium = self.stages[2](large)
        pooled = [self.pyramid_input(self.stages[3](medium))]
        for _ in range(3):
            pooled.append(nn.functional.max_pool2d(pooled[-1], 5, 1, 2))
        small = self.pyramid_output(torch.cat(pooled, 1))
        medium = self.neck[0](torch.cat([upsample(small), medium], 1))
        large = self.neck[1](torch.cat([upsample(medium), large], 1))
        medium = self.neck[2](torch.cat([self.downsample[0](large), medium], 1))
        small = self.neck[3](torch.cat([self.downsample[1](medium), small], 1))
        levels = [
            torch.cat([self.heads[2 * index](level), self.heads[2 * index + 1](level)], 1).flatten(2)
            for index, level in enumerate([large, medium, small])
        ]
        boxes, classes = torch.cat(levels, 2).split([64, 80], 1)
        distances = (boxes.unflatten(1, (4, 16)).softmax(2) * torch.arange(16.0).view(16, 1)).sum(2)
        return torch.cat([distances, classes.sigmoid()], 1)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def make_block(input_channels: int, width: int) -> nn.Module:
            layers: list[nn.Module] = []
            for channels in (input_channels, width):
                layers += [nn.Conv2d(channels, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
            return nn.Sequential(*layers)

        widths = [32, 64, 128, 256, 512]
        self.encoder = nn.ModuleList(map(make_block, [3, *widths], widths))
        self.upsample = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.decoder = nn.ModuleList(make_block(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(32, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for block in self.encoder[:-1]:
            skips.append(block(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.encoder[-1](x)
        for upsample, block in zip(self.upsample, self.decoder):
            x = block(torch.cat([upsample(x), skips.pop()], 1))
        return self.head(x).sigmoid()


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)[0]


def make_whisper_encoder() -> nn.Module:
    return FirstOutput(transformers.WhisperModel(transformers.WhisperConfig(decoder_layers=1)).encoder)


def make_minilm() -> nn.Module:
    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
    return FirstOutput(transformers.BertModel(transformers.BertConfig(**sizes), add_pooling_layer=False))


# Per model: its constructor, and the shape of its input.
CONVOLUTIONAL_MODELS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "mobilenet_v2": (torchvision.models.mobilenet_v2, (1, 3, 224, 224)),
    "mobilenet_v3": (torchvision.models.mobilenet_v3_large, (1, 3, 224, 224)),
    "resnet18": (torchvision.models.resnet18, (1, 3, 224, 224)),
    "detector": (Detector, (1, 3, 640, 640)),
    "unet": (UNet, (1, 3, 256, 256)),
}
MODELS = CONVOLUTIONAL_MODELS | {
    "whisper": (make_whisper_encoder, (1, 80, 3000)),
    "minilm": (make_minilm, (1, 256)),
    "lstm": (lambda: FirstOutput(nn.LSTM(128, 256, 2, batch_first=True)), (1, 24, 128)),
    "vit": (lambda: FirstOutput(transformers.ViTForImageClassification(transformers.ViTConfig())), (1, 3, 224, 224)),
    "wav2vec2": (lambda: FirstOutput(transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config())), (1, 80000)),
}


def calibrate_batch_norms(model: nn.Module, shape: tuple[int, ...]) -> None:
    """Sets the running statistics, without which the activations of a random network vanish."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    model.train()(torch.rand(2, *shape[1:]))


def export_model(name: str, form: str) -> bytes:
    torch.manual_seed(0)
    make_model, shape = MODELS[name]
    model = make_model()
    if name in CONVOLUTIONAL_MODELS:
        calibrate_batch_norms(model, shape)
    inputs = (torch.randint(1000, shape) if name == "minilm" else torch.rand(shape),)
    model.eval()
    if form == "float16":
        model, inputs = model.half(), (inputs[0].half() if inputs[0].is_floating_point() else inputs[0],)
    program = torch.export.export(model, inputs)
    if form in ("int8", "static", "dynamic"):
        is_dynamic = form == "dynamic" or (form == "int8" and name not in CONVOLUTIONAL_MODELS)
        config = get_symmetric_quantization_config(is_per_channel=True, is_dynamic=is_dynamic)
        if name == "lstm":  # The quantizer matches only the linear layers of the decomposed recurrence.
            program = program.run_decompositions({torch.ops.aten.lstm.input: torch._decomp.decompositions.lstm_impl})
        prepared = prepare_pt2e(program.module(), XNNPACKQuantizer().set_global(config))
        prepared(*inputs)
        program = torch.export.export(convert_pt2e(prepared), inputs)
    return to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()]).to_executorch().buffer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("exports", nargs="*")
    options = parser.parse_args()
    options.output_directory.mkdir(parents=True, exist_ok=True)
    for export in options.exports or [f"{name}-{form}" for name in MODELS for form in ("float32", "int8")]:
        with torch.no_grad():
            (options.output_directory / f"{export}.pte").write_bytes(export_model(*export.split("-")))


if __name__ == "__main__":
    main()
