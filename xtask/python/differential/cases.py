"""Turns a seed and a number into a folder in the layout of ONNX's own test cases."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from differential.builder import Array, Builder
from differential.families import FAMILIES
from differential.reference import comparable_data_sets


@dataclass
class Case:
    folder: Path
    mode: str
    tolerance: float
    notes: list[str]


def generate(seed: int, index: int, only_family: str | None) -> tuple[str, str, Builder]:
    """The family of a case, the mode in which tilegraph is to run it, and its graph."""
    graph = Builder(f"{seed}/{index}")
    # Drawn even if one is given, so that naming a case's own family gives the same graph.
    drawn = graph.random.choices(list(FAMILIES), [it.frequency for it in FAMILIES.values()])[0]
    family = only_family or drawn
    modes = ["host", "host", "avx2", "mk2"]
    if family == "transformer":
        modes += ["packed"] * 3
    mode = graph.pick(modes)
    graph.will_be_packed = mode == "packed"
    graph.dtype = np.float16 if graph.chance(0.12, "f16") else np.float32
    FAMILIES[family].build(graph)
    return family, mode, graph


def write_case(root: Path, seed: int, index: int, only_family: str | None) -> Case | None:
    """Gives nothing if onnxruntime refuses the graph, or it is too ill-conditioned to compare."""
    family, mode, graph = generate(seed, index, only_family)
    tolerance = 5e-2 if graph.dtype == np.float16 else 1e-3
    model = graph.model()
    data_sets = comparable_data_sets(graph, model, tolerance)
    if not data_sets:
        return None
    folder = root / f"{family}-{mode}-{seed}-{index}"
    for number, (feed, expected) in enumerate(data_sets):
        data = folder / f"test_data_set_{number}"
        data.mkdir(parents=True)
        save_tensors(data, "input", [feed[port.name] for port in graph.inputs])
        save_tensors(data, "output", expected)
    onnx.save(model, folder / "model.onnx")
    return Case(folder, mode, tolerance, graph.notes)


def save_tensors(folder: Path, prefix: str, arrays: list[Array]) -> None:
    for place, array in enumerate(arrays):
        tensor = numpy_helper.from_array(np.asarray(array))
        onnx.save_tensor(tensor, folder / f"{prefix}_{place}.pb")
