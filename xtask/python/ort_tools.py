"""Runs onnxruntime's optimiser and quantisers on a model, and writes a test case of each result.

It prints each case's folder, and the relative error that the case allows. Rounded activations are
chaotic, so such a case expects the f32 model's outputs, within 1.2 times onnxruntime's own distance
from them. Any other case expects onnxruntime's outputs, to 1e-4.
"""

import argparse
import logging
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from onnx_data import MINILM, Tensor, fetch_minilm, write_data_set

Inputs = dict[str, Tensor]
# It writes the second file from the first.
Tool = Callable[[Path, Path], object]
EXACT, SLACK, RUINED = 1e-4, 1.2, 0.5
# The ratio of two errors in so few numbers is mostly chance, so the batch is made larger.
FEW_OUTPUTS = 1000


def load(model: Path, options: Any = None) -> Any:
    options = options or onnxruntime.SessionOptions()
    # Without it, products of bytes saturate on a CPU that lacks VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def samples(model: Path, repeats: int = 1) -> Iterator[Inputs]:
    """Padded batches of tokens, or smooth images."""
    names, random = [port.name for port in load(model).get_inputs()], np.random.default_rng(0)
    while True:
        mask = (np.arange(48) < np.tile([48, 31, 40, 9], repeats)[:, None]).astype(np.int64)
        coarse = random.standard_normal((2, 3, 14, 14), np.float32)
        available: Inputs = {
            "input_ids": random.integers(1000, 30000, mask.shape) * mask,
            "attention_mask": mask,
            "token_type_ids": 0 * mask,
            "pixel_values": coarse.repeat(16, 2).repeat(16, 3),
        }
        yield {name: available[name] for name in names}


class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, model: Path) -> None:
        self.left = (sample for _, sample in zip(range(4), samples(model), strict=False))

    def get_next(self) -> Inputs | None:
        return next(self.left, None)


def static(**options: Any) -> Tool:
    def tool(model: Path, to: Path) -> None:
        # Quantising a transformer's masks and norms too leaves nothing of its result.
        kinds = ["MatMul", "Gemm"] if "input_ids" in next(samples(model)) else None
        options["extra_options"] = {"MatMulConstBOnly": True}
        quantization.quantize_static(
            model, to, Calibration(model), op_types_to_quantize=kinds, **options
        )

    return tool


def four_bits(**options: Any) -> Tool:
    def tool(model: Path, to: Path) -> None:
        quantiser = MatMulNBitsQuantizer(onnx.load(model), **options)
        quantiser.process()
        quantiser.model.save_model_to_file(str(to))

    return tool


def transformer_optimiser(model: Path, to: Path) -> None:
    from onnxruntime.transformers import optimizer

    optimizer.optimize_model(str(model), "bert", opt_level=0).save_model_to_file(str(to))


def saved_session(model: Path, to: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(to)
    onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def then(first: Tool, second: Tool) -> Tool:
    def tool(model: Path, to: Path) -> None:
        first(model, between := to.with_name("between.onnx"))
        second(between, to)
        between.unlink()

    return tool


def published(_: Path, to: Path) -> None:
    shutil.copy(huggingface_hub.hf_hub_download(MINILM[0], "onnx/model_quantized.onnx"), to)


def dynamic(**options: Any) -> Tool:
    options["extra_options"] = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    return lambda model, to: quantization.quantize_dynamic(model, to, **options)


UNSIGNED, OPERATORS = quantization.QuantType.QUInt8, quantization.QuantFormat.QOperator
# Each with whether it rounds activations.
TOOLS: dict[str, tuple[Tool, bool]] = {
    "published": (published, True),
    "optimised": (transformer_optimiser, False),
    "saved": (saved_session, False),
    "dynamic": (dynamic(), True),
    "dynamic-unsigned": (dynamic(weight_type=UNSIGNED), True),
    "dynamic-saved": (then(dynamic(per_channel=True), saved_session), True),
    "optimised-dynamic": (then(transformer_optimiser, dynamic()), True),
    "static": (static(), True),
    "static-by-channel": (static(per_channel=True, activation_type=UNSIGNED), True),
    "static-operators": (static(quant_format=OPERATORS, activation_type=UNSIGNED), True),
    "4-bit": (four_bits(), False),
    "4-bit-tables": (four_bits(block_size=32, op_types_to_quantize=("MatMul", "Gather")), False),
    "4-bit-rounded": (four_bits(block_size=32, is_symmetric=True, accuracy_level=4), True),
}


def write_case(model: Path, tool: str, folder: Path) -> float:
    """Returns the relative error to allow."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    convert, rounds = TOOLS[tool]
    convert(model, folder / "model.onnx")
    session, sample = load(folder / "model.onnx"), next(samples(model))
    if rounds and load(model).run(None, sample)[0].size < FEW_OUTPUTS:
        sample = next(samples(model, 64))
    inputs = {
        port.name: sample[port.name].astype(port.type[7:-1].replace("float", "float32"))
        for port in session.get_inputs()
    }
    theirs = session.run(None, inputs)
    expected = load(model).run(None, sample) if rounds else theirs
    write_data_set(folder / "test_data_set_0", list(inputs.values()), expected)
    distances = [
        np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(theirs, expected, strict=True)
    ]
    limit = SLACK * float(max(distances)) if rounds else EXACT
    if limit > RUINED:
        raise SystemExit(f"`{tool}` ruins the model, so any result would pass: {limit:.2f}")
    return limit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tools", nargs="+", choices=TOOLS)
    parser.add_argument("--model", type=Path, help="the f32 model (default: MiniLM)")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    model = args.model or fetch_minilm()
    for tool in args.tools:
        folder = args.folder / tool
        print("case", write_case(model, tool, folder), folder, flush=True)


if __name__ == "__main__":
    main()
