"""Trains a seeded ResNet-18 in tilegraph and in PyTorch, and compares them after ten steps.

The export stays in FOLDER/resnet18-training, where the benchmarks look for it.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

# At ten times this rate, PyTorch in f32 strays from itself in f64 by more than the tolerance.
STEPS, RATE, TOLERANCE = 10, 1e-4, 1e-3


class ResNet(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
        config = transformers.ResNetConfig(layer_type="basic", num_labels=10, **sizes)
        self.model = transformers.ResNetForImageClassification(config)

    def forward(self, x: torch.Tensor) -> Any:
        return self.model(x).logits


def fresh() -> ResNet:
    torch.manual_seed(0)
    module = ResNet()
    module.train()
    return module


def in_pytorch(x: torch.Tensor, labels: torch.Tensor) -> tuple[list[float], dict[str, Any]]:
    """The losses, and the running statistics at the end."""
    module, losses = fresh(), []
    optimiser = torch.optim.SGD(module.parameters(), RATE)
    for _ in range(STEPS):
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(module(x), labels)
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses, {k: v.numpy() for k, v in module.named_buffers() if "running" in k}


def in_tilegraph(program: Path, folder: Path) -> tuple[list[float], dict[str, Any]]:
    """The losses, and every tensor of the saved model."""
    import onnx

    flags = f"--loss cross-entropy --lr {RATE} --steps {STEPS} --batch-size 8 --no-shuffle --json"
    files = "model.onnx --input data.npz --labels data.npz --save trained.onnx"
    command = [str(program.resolve()), "train", *files.split(), *flags.split()]
    report = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout
    saved = onnx.load(folder / "trained.onnx").graph.initializer
    return json.loads(report)["losses"], {t.name: onnx.numpy_helper.to_array(t) for t in saved}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    folder, module = args.folder / "resnet18-training", fresh()
    folder.mkdir(parents=True, exist_ok=True)
    x, labels = torch.randn(8, 3, 96, 96), torch.randint(10, (8,))
    np.savez(folder / "data.npz", x=x.numpy(), labels=labels.numpy())
    if not (folder / "model.onnx").exists():
        axes = ({0: "batch", 2: "height", 3: "width"},)
        options = {"dynamic_shapes": axes, "optimize": False, "verbose": False}
        torch.onnx.export(module, (x,), folder / "model.onnx", input_names=["x"], **options)

    (losses, statistics), (ours, saved) = in_pytorch(x, labels), in_tilegraph(args.program, folder)
    loss_error = np.abs(np.subtract(losses, ours)).max()
    error = np.max([np.abs(saved[name] - value).max() for name, value in statistics.items()])
    print(f"losses within {loss_error:.1e}, and {len(statistics)} statistics within {error:.1e}")
    return int(not (loss_error <= TOLERANCE and error <= TOLERANCE))


if __name__ == "__main__":
    sys.exit(main())
