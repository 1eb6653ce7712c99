"""Holds each of GGUF's types to the `gguf` package, with a small Llama of random blocks."""

import argparse
import subprocess
from pathlib import Path
from typing import Any

import gguf
import numpy as np

WIDTH, WORDS = 256, 320
TYPES = "F16 BF16 Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q4_K Q5_K Q6_K IQ4_NL"
# The K types have their scales rounded to f16, and every product has its activations rounded.
EXACT, SCALES_ROUNDED, ACTIVATIONS_ROUNDED = 1e-5, 2e-3, 3e-2
MATRICES = {"token_embd": WORDS, "blk.0.attn_k": WIDTH // 2, "blk.0.attn_v": WIDTH // 2} | {
    f"blk.0.{name}": WIDTH for name in ("attn_q", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
}


def random_matrix(kind: Any, rows: int, random: Any) -> Any:
    """Any bytes are a block, but for its 16-bit scales, which are set to give modest weights."""
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    if elements == 1:
        return gguf.quantize(random.normal(0, 0.05, (rows, WIDTH)).astype(np.float32), kind)
    blocks = random.integers(0, 256, (rows, WIDTH // elements, size), np.uint8)
    halves = blocks.view(np.float16)
    scales = halves[..., -1:] if kind.name == "Q6_K" else halves[..., :1]
    scales[:] = random.uniform(0.5, 1, scales.shape) / 64
    if kind.name in ("Q4_1", "Q5_1", "Q4_K", "Q5_K"):
        middle = 2 ** (int(kind.name[1]) - 1) - 0.5
        halves[..., 1] = halves[..., 0] * (middle if kind.name.endswith("K") else -middle)
        scales = halves[..., :2]
    scales *= 0.05 / gguf.dequantize(blocks.reshape(rows, -1), kind).std()
    return blocks.reshape(rows, -1)


def write(path: Path, matrices: dict[str, Any], kind: Any) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    sizes = {"block_count": 1, "context_length": 64, "embedding_length": WIDTH}
    sizes |= {"feed_forward_length": WIDTH, "attention.head_count": 4, "attention.head_count_kv": 2}
    for key, size in sizes.items():
        writer.add_uint32(f"llama.{key}", size)
    for name, matrix in matrices.items():
        writer.add_tensor(f"{name}.weight", matrix, raw_dtype=kind)
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def logits(program: Path, model: Path, *flags: str) -> Any:
    folder = model.parent
    np.save(folder / "ids.npy", np.arange(5, WORDS, 9)[None])
    command = [program, "run", model, "--input", folder / "ids.npy", "--output-dir", folder, *flags]
    subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE)
    return np.load(folder / "logits.npy")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("folder", type=Path)
    args, random, reports = parser.parse_args(), np.random.default_rng(0), []
    own, floats = args.folder / "own.gguf", args.folder / "floats.gguf"
    for name in TYPES.split():
        kind = gguf.GGMLQuantizationType[name]
        matrices = {it: random_matrix(kind, rows, random) for it, rows in MATRICES.items()}
        write(own, matrices, kind)
        write(floats, {key: gguf.dequantize(it, kind) for key, it in matrices.items()}, None)
        expected = logits(args.program, floats)
        as_floats, in_bits = (
            np.linalg.norm(logits(args.program, own, *flags) - expected) / np.linalg.norm(expected)
            for flags in (["--no-fusion"], [])
        )
        reports.append(f"{name} {as_floats:.0e} and {in_bits:.0e}")
        limit = SCALES_ROUNDED if name.endswith("K") else EXACT
        if not (as_floats <= limit and in_bits <= ACTIVATIONS_ROUNDED):
            raise SystemExit(reports[-1])
    print("errors as floats and in their own bits:", ", ".join(reports))


if __name__ == "__main__":
    main()
