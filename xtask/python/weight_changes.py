"""Writes how far each initialiser of a model fell in training, as an archive of arrays."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import onnx


def initialisers(path: Path) -> dict[str, Any]:
    tensors = onnx.load(path).graph.initializer
    return {it.name: onnx.numpy_helper.to_array(it).astype(np.float64) for it in tensors}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ["model", "trained", "archive"]:
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    before, after = initialisers(arguments.model), initialisers(arguments.trained)
    np.savez(arguments.archive, **{name: before[name] - after[name] for name in before})


if __name__ == "__main__":
    main()
