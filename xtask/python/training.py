"""Trains models with `tilegraph train`, and checks the results against other libraries."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

Tensor = npt.NDArray[Any]

LEAST_ACCURACY = 0.95
LOSS_TOLERANCE = 1e-3
STEPS, BATCH_SIZE, LENGTH, RATE = 20, 8, 128, 2e-5


def tilegraph(program: Path, folder: Path, *arguments: object) -> Any:
    command = [str(program.resolve()), *map(str, arguments), "--json"]
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def save(folder: Path, **tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        np.save(folder / f"{name}.npy", tensor)


def write_mlp(path: Path, widths: list[int], random: np.random.Generator) -> None:
    """An untrained ReLU network, whose number of rows is symbolic."""
    import onnx
    from onnx import helper, numpy_helper

    nodes, weights, x = [], [], "x"
    for layer, (inputs, outputs) in enumerate(zip(widths, widths[1:], strict=False)):
        matrix = random.normal(0, (2 / inputs) ** 0.5, (outputs, inputs)).astype(np.float32)
        weights.append(numpy_helper.from_array(matrix, f"w{layer}"))
        weights.append(numpy_helper.from_array(np.zeros(outputs, np.float32), f"b{layer}"))
        if layer:
            nodes.append(helper.make_node("Relu", [x], [f"hidden{layer}"]))
            x = f"hidden{layer}"
        y = "logits" if layer == len(widths) - 2 else f"sum{layer}"
        nodes.append(helper.make_node("Gemm", [x, f"w{layer}", f"b{layer}"], [y], transB=1))
        x = y
    ends = [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["rows", width])
        for name, width in [("x", widths[0]), ("logits", widths[-1])]
    ]
    graph = helper.make_graph(nodes, "mlp", ends[:1], ends[1:], weights)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def digits(program: Path, folder: Path) -> str:
    """Alpaydin and Kaynak's handwritten digits, from the UCI repository by way of scikit-learn."""
    import onnxruntime
    from sklearn.datasets import load_digits

    random = np.random.default_rng(0)
    pixels, labels = load_digits(return_X_y=True)
    x = (pixels / 16).astype(np.float32)
    held, used = np.split(random.permutation(len(x)), [len(x) // 5])
    save(folder, x=x[used], labels=labels[used], held=x[held])
    write_mlp(folder / "mlp.onnx", [64, 64, 10], random)

    flags = "--loss cross-entropy --optimizer adam --lr 0.003 --epochs 30 --save trained.onnx"
    data = ["--input=x=x.npy", "--labels=labels.npy"]
    tilegraph(program, folder, "train", "mlp.onnx", *data, *flags.split())
    tilegraph(program, folder, "run", "trained.onnx", "--input=x=held.npy", "--output-dir=.")
    ours = np.load(folder / "logits.npy").argmax(1)
    session = onnxruntime.InferenceSession(folder / "trained.onnx")
    theirs = session.run(None, {"x": x[held]})[0].argmax(1)

    if differing := np.count_nonzero(ours != theirs):
        sys.exit(f"onnxruntime predicts otherwise for {differing} rows")
    accuracy = np.mean(ours == labels[held])
    if accuracy < LEAST_ACCURACY:
        sys.exit(f"only {accuracy:.1%} of the held-out rows are right")
    return f"{accuracy:.1%} of {len(held)} held-out rows are right, and onnxruntime agrees on all"


def pytorch_losses(batches: dict[str, Tensor]) -> list[float]:
    import torch

    from export_transformers import load

    model, losses = load("distilbert"), []
    optimiser = torch.optim.AdamW(model.parameters(), RATE)
    tensors = [torch.from_numpy(tensor).split(BATCH_SIZE) for tensor in batches.values()]
    for ids, mask, labels in zip(*tensors, strict=True):
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(ids, mask), labels)
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


def distilbert(program: Path, folder: Path, models: list[Path]) -> str:
    """Fine-tunes on random tokens of ragged lengths, with dropout off."""
    random, rows = np.random.default_rng(0), STEPS * BATCH_SIZE
    mask = (np.arange(LENGTH) < random.integers(8, LENGTH + 1, (rows, 1))).astype(np.int64)
    ids = random.integers(1000, 30000, mask.shape) * mask
    batches = {"input_ids": ids, "attention_mask": mask, "labels": random.integers(0, 2, rows)}
    save(folder, **batches)
    expected = np.array(pytorch_losses(batches))

    flags = ["--loss=cross-entropy", "--optimizer=adamw", f"--lr={RATE}", "--no-shuffle"]
    flags += [f"--batch-size={BATCH_SIZE}", "--labels=labels.npy", "--no-save"]
    flags += [f"--input={name}={name}.npy" for name in ["input_ids", "attention_mask"]]
    worst = 0.0
    for model in models:
        losses = tilegraph(program, folder, "train", model.resolve(), *flags)["losses"]
        difference = np.abs(losses - expected).max()
        if not difference <= LOSS_TOLERANCE:
            sys.exit(f"{model}: the losses are {losses}, but PyTorch's are {expected.tolist()}")
        worst = max(worst, difference)
    return f"{STEPS} losses differ from PyTorch's by at most {worst:.1e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the tilegraph program")
    parser.add_argument("folder", type=Path, help="an empty folder to work in")
    parser.add_argument("--distilbert", type=Path, nargs="+", help="check these, not the digits")
    args = parser.parse_args()
    if args.distilbert:
        print(distilbert(args.program, args.folder, args.distilbert))
    else:
        print(digits(args.program, args.folder))


if __name__ == "__main__":
    main()
