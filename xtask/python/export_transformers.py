"""Exports DistilBERT and distilgpt2 with dynamic shapes, by both of PyTorch's ONNX exporters.

Writes FOLDER/MODEL-EXPORTER/model.onnx, and skips the files that are already there.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
import transformers

MODELS = {
    "distilbert": (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "AutoModelForSequenceClassification",
    ),
    "distilgpt2": ("distilbert/distilgpt2", "AutoModelForCausalLM"),
}
EXPORTERS = ["torchscript", "dynamo"]
INPUTS = ["input_ids", "attention_mask"]


class Logits(torch.nn.Module):  # type: ignore[misc]
    """Gives a model positional inputs and one plain output."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


def load(name: str) -> Logits:
    repository, head = MODELS[name]
    model = getattr(transformers, head).from_pretrained(repository)
    model.config.use_cache = False
    module = Logits(model)
    module.eval()
    return module


def export(name: str, exporter: str, path: Path) -> None:
    ids = torch.arange(1000, 1000 + 2 * 9).reshape(2, 9)
    mask = torch.ones_like(ids)
    # Tracing an unpadded batch could record a path that ignores the mask.
    mask[1, 6:] = 0
    axes = {0: "batch", 1: "sequence"}
    options: dict[str, Any]
    if exporter == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": dict.fromkeys(INPUTS, axes)}
    else:
        logits = axes if name == "distilgpt2" else {0: "batch"}
        options = {
            "dynamo": False,
            "dynamic_axes": {**dict.fromkeys(INPUTS, axes), "logits": logits},
        }
    torch.onnx.export(
        load(name), (ids, mask), path, input_names=INPUTS, output_names=["logits"], **options
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder: Path = parser.parse_args().folder
    for name in MODELS:
        for exporter in EXPORTERS:
            done = folder / f"{name}-{exporter}"
            if not done.exists():
                partial = done.with_suffix(".partial")
                partial.mkdir(parents=True, exist_ok=True)
                export(name, exporter, partial / "model.onnx")
                partial.rename(done)
            print(done / "model.onnx", flush=True)


if __name__ == "__main__":
    main()
