"""Exports vision and speech models with dynamic shapes, by both of PyTorch's ONNX exporters.

Each FOLDER/MODEL-EXPORTER is a case for `tilegraph check`, with onnxruntime's outputs at several
sizes. Folders that are already there are skipped.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
import transformers

from onnx_data import write_data_set

Inputs = dict[str, torch.Tensor]
EXPORTERS = ["dynamo", "torchscript"]


class Logits(torch.nn.Module):  # type: ignore[misc]
    """Gives a model positional inputs and one plain output."""

    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, inputs: list[torch.Tensor]) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True))).logits


class Model(NamedTuple):
    load: Callable[[], Any]
    # The first is traced, so it has no size of 1 that is meant to vary.
    samples: Callable[[], list[Inputs]]
    axes: dict[str, dict[int, str]]


def images(*shapes: tuple[int, int, int]) -> Callable[[], list[Inputs]]:
    return lambda: [{"pixel_values": torch.randn(n, 3, h, w)} for n, h, w in shapes]


def utterances() -> list[Inputs]:
    return [
        {
            "input_features": torch.randn(n, 80, 3000),
            "decoder_input_ids": torch.randint(999, (n, k)),
        }
        for n, k in [(2, 4), (1, 5), (1, 1)]
    ]


def mobilenet() -> Any:
    """Seeded weights, and statistics that keep the activations of every layer near 1."""
    config = transformers.MobileNetV2Config(num_labels=1000, initializer_range=0.1)
    model = transformers.MobileNetV2ForImageClassification(config)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.normal_(module.bias, 0.5, 0.2)
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 128, 128))
    return model


def whisper() -> Any:
    return transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")


class Tagger(torch.nn.Module):  # type: ignore[misc]
    """Two bidirectional LSTM layers and a linear one, with seeded weights."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = torch.nn.LSTM(40, 96, 2, batch_first=True, bidirectional=True)
        self.head = torch.nn.Linear(192, 10)

    def forward(self, frames: torch.Tensor) -> Any:
        return SimpleNamespace(logits=self.head(self.lstm(frames)[0]))


def classifier(repository: str) -> Callable[[], Any]:
    return lambda: transformers.AutoModelForImageClassification.from_pretrained(repository)


ANY_IMAGE = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
MODELS = {
    "resnet50": Model(
        classifier("microsoft/resnet-50"),
        images((2, 160, 192), (1, 224, 224), (3, 65, 97)),
        ANY_IMAGE,
    ),
    "mobilenet": Model(mobilenet, images((2, 160, 192), (1, 224, 224), (3, 64, 96)), ANY_IMAGE),
    "vit": Model(
        classifier("google/vit-base-patch16-224"),
        images((2, 224, 224), (1, 224, 224)),
        {"pixel_values": {0: "batch"}},
    ),
    "whisper": Model(
        whisper,
        utterances,
        {"input_features": {0: "batch"}, "decoder_input_ids": {0: "batch", 1: "tokens"}},
    ),
    "lstm": Model(
        Tagger,
        lambda: [{"frames": torch.randn(n, k, 40)} for n, k in [(2, 12), (1, 50), (3, 1)]],
        {"frames": {0: "batch", 1: "steps"}},
    ),
}


def export(model: Model, exporter: str, folder: Path) -> None:
    # After torch, whose C++ library may be newer than the system's.
    import onnxruntime

    torch.manual_seed(0)
    names, path = list(model.axes), folder / "model.onnx"
    module, samples = Logits(model.load(), names), model.samples()
    module.eval()
    options: dict[str, Any] = {"dynamo": False, "dynamic_axes": model.axes}
    if exporter == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": (list(model.axes.values()),)}
    arguments = (list(samples[0].values()),)
    torch.onnx.export(
        module, arguments, path, input_names=names, output_names=["logits"], **options
    )
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for number, sample in enumerate(samples):
        inputs = {name: tensor.numpy() for name, tensor in sample.items()}
        outputs = session.run(None, inputs)
        write_data_set(folder / f"test_data_set_{number}", list(inputs.values()), outputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder: Path = parser.parse_args().folder
    for exporter in EXPORTERS:
        for name, model in MODELS.items():
            done = folder / f"{name}-{exporter}"
            if not done.exists():
                partial = done.with_suffix(".partial")
                partial.mkdir(parents=True, exist_ok=True)
                export(model, exporter, partial)
                partial.rename(done)
            print(done / "model.onnx", flush=True)


if __name__ == "__main__":
    main()
