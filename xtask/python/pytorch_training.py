"""Trains exports of small modules in tilegraph, and compares each loss with PyTorch's own.

Every export must follow PyTorch or be refused. One made with the options that refusals recommend,
and one of a pretrained transformer with a free batch size and length, may not be refused.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pytorch_modules import CLASSES, PROBES, Probe

STEPS, RATE, TOLERANCE = 8, 0.2, 2e-4
FREE = {0: "batch"}
WAYS: dict[str, dict[str, Any]] = {
    "dynamo": {"dynamo": True},
    "dynamo-free": {"dynamo": True},
    "dynamo-unoptimised": {"dynamo": True, "optimize": False},
    "torchscript": {"dynamo": False},
    "torchscript-free": {"dynamo": False},
}


def export(probe: Probe, way: str, path: Path) -> None:
    options = dict(WAYS[way])
    axes = FREE | ({1: "length"} if probe.x.dtype == torch.int64 else {})
    if way == "dynamo-free":
        options["dynamic_shapes"] = (axes,)
    if way == "torchscript-free":
        options["dynamic_axes"] = {"x": axes}
    if probe.training and not options["dynamo"]:
        options |= {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    torch.onnx.export(probe.module, (probe.x,), path, input_names=["x"], verbose=False, **options)


def prepare(name: str, folder: Path) -> None:
    """Writes the exports, the data, and the losses of plain gradient descent in PyTorch."""

    def fresh() -> Probe:
        torch.manual_seed(0)
        probe = PROBES[name]()
        probe.module.train(probe.training)
        return probe

    folder.mkdir(parents=True, exist_ok=True)
    for way in WAYS:
        export(fresh(), way, folder / f"{way}.onnx")
    probe, losses = fresh(), []
    labels = torch.randint(CLASSES, probe.x.shape[:1])
    optimizer = torch.optim.SGD(probe.module.parameters(), lr=RATE)
    for _ in range(STEPS):
        output = probe.module(probe.x)
        loss = torch.nn.functional.cross_entropy(
            output.log() if name == "softmax" else output, labels
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    np.savez(folder / "data.npz", x=probe.x.numpy(), labels=labels.numpy())
    np.save(folder / "expected_losses.npy", np.array(losses))


def judge(program: Path, folder: Path, way: str) -> tuple[str, str]:
    """Whether training follows PyTorch, is refused or is wrong, and the details."""
    model, data = str(folder / f"{way}.onnx"), str(folder / "data.npz")
    command = [str(program), "train", model, "--input", data, "--labels", data]
    flags = f"--loss cross-entropy --lr {RATE} --steps {STEPS} --no-save --json".split()
    done = subprocess.run([*command, *flags], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        is_refusal = done.returncode == 1 and "optimize=False" in done.stderr
        return "refused" if is_refusal else "wrong", done.stderr.strip()
    losses = np.array(json.loads(done.stdout)["losses"])
    error = float(np.abs(losses - np.load(folder / "expected_losses.npy")).max())
    return "followed" if error <= TOLERANCE else "wrong", f"off by {error:.1e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("folder", type=Path, help="where the exports are kept for the next time")
    arguments = parser.parse_args()
    counts: Counter[str] = Counter()
    for name in PROBES:
        folder = arguments.folder / name
        if not (folder / "expected_losses.npy").exists():
            prepare(name, folder)
        for way in WAYS:
            outcome, details = judge(arguments.program, folder, way)
            is_ordinary = name in {"bert", "gpt2", "llama"} and way.endswith("free")
            if outcome == "refused" and (is_ordinary or way == "dynamo-unoptimised"):
                outcome = "wrong"
            counts[outcome] += 1
            print(f"{outcome} {name} {way}: {details}", file=sys.stderr)
    print(", ".join(f"{counts[it]} {it}" for it in ["followed", "refused", "wrong"]))
    sys.exit(1 if counts["wrong"] else 0)


if __name__ == "__main__":
    main()
