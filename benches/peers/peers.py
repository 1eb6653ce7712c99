#!/usr/bin/env python3
"""Time tilegraph's benchmark workloads on the established CPU libraries.

Every peer runs in a process of its own, warm, on the same inputs, and its output is compared
with the other peers'. `--list` prints the exact definition of each workload.
"""

from __future__ import annotations

import argparse
import ctypes
import importlib
import importlib.util
import json
import math
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Data = dict[str, Array]
Step = Callable[[], Any]  # Does the timed work once and returns its result.

MIN_RUNS, SLOW_RUNS, SLOW_SECONDS = 7, 3, 0.3  # Steps slower than SLOW_SECONDS get SLOW_RUNS.
LONG_SECONDS = 2.0  # A step this long is an average in itself, and is timed once.
TOLERANCE = 2e-3  # Largest difference between peers, relative to the largest sampled value.
ROUNDED = 0.15  # The same for rounded activations, where one flipped rounding flips many more.

# ---------------------------------------------------------------------------------- workloads

CONVENTIONS = """\
Tensors are row-major f32 unless stated. Element i (row-major) of stream s comes from, in
wrapping u32 arithmetic:
    h = i + s*0x9E3779B9; h ^= h>>16; h *= 0x7FEB352D; h ^= h>>15; h *= 0x846CA68B; h ^= h>>16
U(s,lo,hi) = lo + (hi-lo) * ((h>>9) + 0.5) / 2^23, U(s) = U(s,-1,1), and I(s,n) = h mod n.
A "weight" is known before timing starts, so a peer may repack it."""

HEADS, HEAD_SIZE, TOKENS, FEATURES, MAX_LENGTH = 16, 64, 2048, 1024, 512
LENGTHS = (16, 32, 128, 256, 512, 256, 512, 32)
SEQUENCES = tuple((sum(LENGTHS[:i]), n) for i, n in enumerate(LENGTHS))  # (offset, length)
RAGGED_LENGTHS = (
    (8, 12, 256, 20, 33, 16, 64, 9, 48, 128, 24, 14, 96, 40, 10, 192)
    + (18, 56, 28, 11, 80, 22, 160, 36, 13, 72, 26, 224, 44, 15, 112, 30)
)  # fmt: skip
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RTEN_BUILD = Path(__file__).parent / "rten/target/release/rten-peer"
RTEN_PEER = Path(os.environ.get("RTEN_PEER", RTEN_BUILD))
PERCEPTION = "resnet50 resnet50-int8 mobilenet vit whisper"
QUANTISED_FILE = "; the file is onnx/model_quantized.onnx"
PROMPT, NEW_TOKENS = 32, 100
MLP_RATE, TINY_RATE, TINY_LAMBDA, EPSILON = 0.01, 0.321, 0.26, 1e-5


@dataclass(frozen=True)
class Workload:
    name: str
    kind: str  # Selects the implementations that apply.
    definition: str
    data: Callable[[], Data]
    work: float = 0  # Floating-point operations or bytes moved per step.
    unit: str = "GFLOP/s"
    warmups: int = 2
    tolerance: float = TOLERANCE


def empty(shape: Sequence[int], dtype: DTypeLike = np.float32) -> Array:
    """An uninitialised array that starts on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def hashes(stream: int, start: int, stop: int) -> Array:
    h = np.arange(start, stop, dtype=np.uint32) + np.uint32(stream * 0x9E3779B9 % 2**32)
    h ^= h >> 16
    h *= np.uint32(0x7FEB352D)
    h ^= h >> 15
    h *= np.uint32(0x846CA68B)
    h ^= h >> 16
    return h


def uniform(stream: int, *shape: int, lo: float = -1, hi: float = 1) -> Array:
    out, chunk = empty(shape), 1 << 14
    flat = out.reshape(-1)
    for i in range(0, flat.size, chunk):
        bits = hashes(stream, i, min(i + chunk, flat.size)) >> 9
        flat[i : i + chunk] = (bits.view(np.int32).astype(np.float32) + 0.5) * 2**-23
        flat[i : i + chunk] = lo + (hi - lo) * flat[i : i + chunk]
    return out


def integers(stream: int, count: int, limit: int) -> Array:
    return (hashes(stream, 0, count) % limit).astype(np.int64)


def gemm(name: str, m: int, k: int, n: int, groups: int = 0, half: bool = False) -> Workload:
    g, dtype = [groups] if groups else [], np.float16 if half else np.float32

    def data() -> Data:
        a, b = uniform(1, *g, m, k), uniform(2, *g, k, n)
        a, b = a.astype(dtype, copy=False), b.astype(dtype, copy=False)
        return {"a": a, "b": b, "y": empty([*g, m, n], dtype)}

    kind = "gemm-f16" if half else "gemm-grouped" if groups else "gemm"
    text = f"y = a @ b; a = U(1) {[*g, m, k]}, b = U(2) {[*g, k, n]}; "
    text += "b is a weight" if kind == "gemm" else "both are inputs"
    text += "; a, b and y are f16, sums are f32, conversions are timed" if half else ""
    return Workload(name, kind, text, data, 2 * m * k * n * max(groups, 1))


def unary(name: str, kind: str, formula: str, dtype: DTypeLike = np.float32) -> Workload:
    n = 1 << 20

    def data() -> Data:
        return {"x": uniform(1, n, lo=-4, hi=4), "y": empty([n], dtype)}

    text = f"y = {formula}; x = U(1,-4,4) [{n}]"
    return Workload(name, kind, text, data, n * (4 + np.dtype(dtype).itemsize), "GB/s")


def spmm(name: str, percent: int, block: int = 1) -> Workload:
    side = 4096 // block

    def data() -> Data:
        keep = integers(3, side * side, 100).reshape(side, 1, side, 1) < percent
        a = uniform(1, 4096, 4096)
        np.copyto(a.reshape(side, block, side, block), 0, where=~keep)
        return {"a": a, "b": uniform(2, 4096, 256), "y": empty([4096, 256])}

    text = (
        f"y = a @ b; weight a = U(1) [4096, 4096] keeps the {block}x{block} blocks where "
        f"I(3,100) [{side}, {side}] < {percent}; b = U(2) [4096, 256]; the rate counts non-zeros"
    )
    kind = "spmm" if block == 1 else "spmm-block16"
    return Workload(name, kind, text, data, 2 * 4096 * 4096 * 256 * percent / 100)


def minilm(name: str, kind: str, lengths: Sequence[int], note: str = "") -> Workload:
    shape = (len(lengths), max(lengths))

    def data() -> Data:
        mask = (np.arange(shape[1]) < np.array(lengths)[:, None]).astype(np.int64)
        ids = (1000 + integers(1, mask.size, 29000).reshape(shape)) * mask
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}

    text = (
        f"last_hidden_state of onnx/model.onnx of Xenova/all-MiniLM-L6-v2; i64 input_ids = "
        f"1000 + I(1,29000) {list(shape)}, 0 where masked; token_type_ids = 0; attention_mask "
        f"gives the lengths {list(lengths)}; the rate counts the matmuls of unmasked tokens{note}"
    )
    work = sum(6 * (24 * 384**2 * n + 4 * 384 * n * n) for n in lengths)
    return Workload(name, kind, text, data, work, warmups=2 if len(lengths) == 1 else 1)


def bert_query() -> Workload:
    note = "; but the model is BERT-base, as export_encoder.py writes it"
    query = minilm("bert-1x16", "model-bert", [16], note)
    return replace(query, work=12 * (24 * 768**2 * 16 + 4 * 768 * 16 * 16))


def minilm_varied() -> Workload:
    lengths = (8 + integers(2, 200, 249)).tolist()
    note = "; each sequence runs alone, unpadded, and any compiling is timed in every step"
    return minilm("minilm-varied", "model-varied", lengths, note)


def in_bytes(workload: Workload) -> Workload:
    return replace(workload, unit="GOP/s", tolerance=ROUNDED)


def smollm2(name: str, note: str) -> Workload:
    def data() -> Data:
        return {"ids": 1000 + integers(1, PROMPT + NEW_TOKENS, 29000).reshape(1, -1)}

    text = (
        f"the last 64 logits of each run of SmolLM2-135M as export_decoder.py writes it: {PROMPT} "
        f"tokens at once, then {NEW_TOKENS} one at a time; input_ids = 1000 + I(1,29000); {note}; "
        "the rate counts each weight's bytes once in a run"
    )
    return Workload(name, "decoder", text, data, 4 * 134.5e6 * (1 + NEW_TOKENS), "GB/s", warmups=1)


def perception(name: str, model: str, gflop: float) -> Workload:
    def data() -> Data:
        if name != "whisper":
            return {"pixel_values": uniform(1, 1, 3, 224, 224)}
        ids = integers(2, 5, 50000)[None]
        return {"input_features": uniform(1, 1, 80, 3000), "decoder_input_ids": ids}

    text = f"the logits of {model}, as export_perception.py writes it with the dynamo exporter; "
    text += "the input is U(1) [1, 3, 224, 224], or for speech [1, 80, 3000] with I(2,50000) [1, 5]"
    return Workload(name, name, text, data, gflop * 1e9)


def embedding_data(rows: str) -> Data:
    values = empty([65536, 256]) if rows == "y" else uniform(3, 65536, 256)
    return {"table": uniform(1, 200000, 256), "index": integers(2, 65536, 200000), rows: values}


def attention_data() -> Data:
    return {
        "x": uniform(1, TOKENS, FEATURES),
        "wqkv": uniform(2, FEATURES, 3 * FEATURES, lo=-0.09, hi=0.1),
        "wout": uniform(3, FEATURES, FEATURES, lo=-0.09, hi=0.1),
        "y": empty([TOKENS, FEATURES]),
    }


def mlp_data() -> Data:
    data = {"x": uniform(1, 256, 784), "labels": integers(2, 256, 10)}
    for i, (rows, columns) in enumerate([(784, 1024), (1024, 1024), (1024, 10)]):
        data[f"w{i}"] = uniform(3 + i, rows, columns, lo=-0.05, hi=0.05)
        data[f"b{i}"] = uniform(6 + i, columns, lo=-0.05, hi=0.05)
    return data


WORKLOADS = {w.name: w for w in [
    gemm("gemm-1024", 1024, 1024, 1024),
    gemm("gemm-bert", 2048, 1024, 3072),
    gemm("gemm-skinny", 1, 4096, 4096),
    gemm("gemm-skinny-16", 16, 4096, 4096),
    gemm("gemm-grouped", 512, 64, 512, groups=32),
    gemm("gemm-bert-f16", 2048, 1024, 3072, half=True),
    unary("unary-exp", "exp", "exp(x)"),
    unary("unary-tanh", "tanh", "tanh(x)"),
    unary("unary-gelu-erf", "gelu", "x * (1 + erf(x / sqrt(2))) / 2"),
    unary("cast-f32-f16", "cast", "x rounded to the nearest f16", np.float16),
    Workload(
        "fused-chain", "chain", "y = tanh(a*b + c) * a - b; a, b, c = U(1), U(2), U(3) [16777216]",
        lambda: {k: uniform(s, 1 << 24) for s, k in enumerate("abc", 1)} | {"y": empty([1 << 24])},
        16 << 24, "GB/s"),
    Workload(
        "softmax", "softmax", "y = softmax of each row of x = U(1,-4,4) [8192, 512]",
        lambda: {"x": uniform(1, 8192, 512, lo=-4, hi=4), "y": empty([8192, 512])},
        8 * 8192 * 512, "GB/s"),
    Workload(
        "layernorm", "layernorm",
        "y = (x - mean) / sqrt(variance + 1e-5) * scale + bias over each row of x = U(1) "
        "[8192, 1024]; weights scale, bias = U(2), U(3) [1024]",
        lambda: {"x": uniform(1, 8192, 1024), "scale": uniform(2, 1024), "bias": uniform(3, 1024),
                 "y": empty([8192, 1024])},
        8 * 8192 * 1024, "GB/s"),
    Workload(
        "gather-embedding", "gather",
        "y = table[index]; table = U(1) [200000, 256], index = I(2,200000) [65536]",
        partial(embedding_data, "y"), 8 * 65536 * 256, "GB/s"),
    Workload(
        "scatter-add", "scatter",
        "table[index] += x in place, repeats accumulating; table and index as in "
        "gather-embedding, x = U(3) [65536, 256]",
        partial(embedding_data, "x"), 12 * 65536 * 256, "GB/s"),
    spmm("spmm-90", 10),
    spmm("spmm-99", 1),
    spmm("spmm-block16-90", 10, block=16),
    Workload(
        "packed-attention", "attention",
        "qkv = x @ wqkv viewed as [2048, 16 heads, 3, 64]; per sequence and head z = (q @ k^T)^T "
        "@ v, with no scale, mask or softmax and no reassociation; y = z @ wout, z being 0 past "
        f"the last sequence; lengths {list(LENGTHS)} packed from token 0; x = U(1) [2048, 1024]; "
        "weights wqkv = U(2,-.09,.1) [1024, 3072], wout = U(3,-.09,.1) [1024, 1024]",
        attention_data, 8 * TOKENS * FEATURES**2 + sum(4 * FEATURES * n * n for n in LENGTHS)),
    minilm("minilm-1x16", "model", [16]),
    bert_query(),
    minilm("minilm-1x128", "model", [128]),
    minilm("minilm-ragged", "model-ragged", RAGGED_LENGTHS),
    minilm_varied(),
    minilm("minilm-pruned", "model-pruned", [128],
           "; in each of the encoder's matrices the 90% of least magnitude are zero"),
    in_bytes(minilm("minilm-pruned-int8", "model-pruned-int8", [128],
                    "; pruned as above, then by --weights int8 or onnxruntime's quantize_dynamic")),
    minilm("minilm-startup", "model-startup", [128], "; each step loads the file, and runs once"),
    in_bytes(minilm("minilm-int8-1x128", "model-int8", [128], QUANTISED_FILE)),
    in_bytes(minilm("minilm-int8-8x64", "model-int8", [64] * 8, QUANTISED_FILE)),
    replace(minilm("minilm-bf16", "model-bf16", [128], "; products may be bf16"), tolerance=0.02),
    in_bytes(minilm("minilm-weights-int8", "model", [128],
                    "; tilegraph quantises the weights as they load, and the peers keep f32")),
    smollm2("smollm2-generate", "tilegraph keeps the key/value cache in a state"),
    smollm2("smollm2-fed-back", "each run's cache is returned, and passed to the next"),
    perception("resnet50", "microsoft/resnet-50", 8.2),
    in_bytes(perception("resnet50-int8", "the same after ort_tools.py's static-by-channel", 8.2)),
    perception("mobilenet", "a seeded MobileNetV2", 0.6),
    perception("vit", "google/vit-base-patch16-224", 35.1),
    perception("whisper", "openai/whisper-tiny", 40.8),
    Workload(
        "train-mlp", "mlp",
        "one in-place SGD step (rate 0.01) of a 784-1024-1024-10 ReLU network with biases and "
        "mean softmax cross-entropy, returning the loss; x = U(1) [256, 784], labels = I(2,10); "
        "matrices [in, out] = U(3..5,-.05,.05), biases = U(6..8,-.05,.05)",
        mlp_data, 2 * 256 * (2 * 784 * 1024 + 3 * 1024 * 1024 + 3 * 1024 * 10)),
    Workload(
        "train-tiny", "tiny",
        "one in-place SGD step (rate 0.321) on a, b and c, returning the loss 0.26 * "
        "mean(|a @ b @ c|); a = U(1,-4,4) [1, 8]; b, c = U(2,-4,4), U(3,-4,4) [8, 8]",
        lambda: {k: uniform(s, 1 if k == "a" else 8, 8, lo=-4, hi=4)
                 for s, k in enumerate("abc", 1)}),
    Workload(
        "train-distilbert", "distilbert",
        "one in-place AdamW step (rate 2e-6, PyTorch's other defaults) of the classifier "
        f"{DISTILBERT}, with dropout off and mean cross-entropy, returning the loss; input_ids = "
        "1000 + I(1,29000) [8, 128], none masked; labels = I(2,2) [8]",
        lambda: {"input_ids": 1000 + integers(1, 8 * 128, 29000).reshape(8, 128),
                 "attention_mask": np.ones((8, 128), np.int64), "labels": integers(2, 8, 2)},
        3 * 8 * 6 * (24 * 768**2 * 128 + 4 * 768 * 128**2)),
    Workload(
        "train-resnet18", "resnet18",
        "one in-place SGD step (rate 0.001) of the seeded ResNet-18 that pytorch_resnet.py writes, "
        "with batch statistics and mean cross-entropy, returning the loss; x = U(1) "
        "[16, 3, 224, 224]; labels = I(2,10) [16]",
        lambda: {"pixel_values": uniform(1, 16, 3, 224, 224), "labels": integers(2, 16, 10)},
        16 * 10.7e9),
    Workload(
        "limit-copy", "copy", "y = x; x = U(1) [67108864]; the rate counts bytes read and written",
        lambda: {"x": uniform(1, 1 << 26), "y": empty([1 << 26])}, 8 << 26, "GB/s"),
]}  # fmt: skip

# -------------------------------------------------------------------------------------- peers


@dataclass(frozen=True)
class Job:
    kind: str
    data: Data
    threads: int


Prepare = Callable[[Job], Step]


@dataclass(frozen=True)
class Peer:
    name: str  # "library" or "library/formulation"
    modules: tuple[str, ...]
    kinds: tuple[str, ...]
    prepare: Prepare


class MissingPeer(Exception):
    """A library or file that the peer needs is not installed."""


PEERS: list[Peer] = []
SPMM = "spmm spmm-block16"
ELEMENTWISE = "exp tanh gelu cast chain softmax layernorm"


def peer(name: str, modules: str, kinds: str, **options: Any) -> Callable[[Any], Any]:
    """Register a function that prepares the step for workloads of the given kinds."""

    def register(prepare: Any) -> Any:
        bound = partial(prepare, **options)
        PEERS.append(Peer(name, tuple(modules.split()), tuple(kinds.split()), bound))
        return prepare

    return register


def operands(data: dict[str, Any]) -> list[Any]:
    """The arrays named a, b, c, x and y, with None for those that the workload lacks."""
    return [data.get(name) for name in "abcxy"]


def eager_attention(xp: Any, d: dict[str, Any], padded: bool) -> Step:
    """Packed attention for numpy or torch, by sequence or in zero-padded pairs of sequences."""

    def zeros(*shape: int) -> Any:
        return xp.zeros(shape, dtype=xp.float32)

    qkv, z = zeros(TOKENS, HEADS, 3, HEAD_SIZE), zeros(TOKENS, HEADS, HEAD_SIZE)
    scores = zeros(2 * HEADS * MAX_LENGTH**2)
    pair_in = zeros(3, 2, HEADS, MAX_LENGTH, HEAD_SIZE)
    pair_out = zeros(2, HEADS, MAX_LENGTH, HEAD_SIZE)

    def attend(operands: Any, out: Any) -> None:
        q, k, v = operands
        shape = (*q.shape[:-1], q.shape[-2])
        s = scores[: math.prod(shape)].reshape(shape)
        xp.matmul(k, q.swapaxes(-1, -2), out=s)
        xp.matmul(s, v, out=out)

    def step() -> Any:
        xp.matmul(d["x"], d["wqkv"], out=qkv.reshape(TOKENS, -1))
        if padded:
            for pair in zip(SEQUENCES[::2], SEQUENCES[1::2], strict=True):
                for i, (at, n) in enumerate(pair):
                    pair_in[:, i, :, :n] = qkv[at : at + n].swapaxes(0, 2)
                    pair_in[:, i, :, n:] = 0
                attend(pair_in, pair_out)
                for i, (at, n) in enumerate(pair):
                    z[at : at + n] = pair_out[i, :, :n].swapaxes(0, 1)
        else:
            for at, n in SEQUENCES:
                attend(qkv[at : at + n].swapaxes(0, 2), z[at : at + n].swapaxes(0, 1))
        return xp.matmul(z.reshape(TOKENS, -1), d["wout"], out=d["y"])

    return step


@peer("numpy/loop", "numpy", "attention", padded=False)
@peer("numpy/padded", "numpy", "attention", padded=True)
def numpy_attention(job: Job, padded: bool) -> Step:
    return eager_attention(np, job.data, padded)


@peer("numpy/dense", "numpy", SPMM)
@peer("numpy", "numpy", "gemm gemm-grouped")
def numpy_gemm(job: Job) -> Step:
    return partial(np.matmul, job.data["a"], job.data["b"], out=job.data["y"])


@peer("numpy", "numpy", "gemm-f16 exp tanh cast chain softmax layernorm gather scatter tiny copy")
def numpy_ops(job: Job) -> Step:
    d: dict[str, Any] = job.data
    a, b, c, x, y = operands(d)
    pool = ThreadPoolExecutor(job.threads)

    def assign(out: Array, value: Array) -> Array:
        out[...] = value
        return out

    def chain() -> Array:
        np.tanh(np.add(np.multiply(a, b, out=y), c, out=y), out=y)
        return np.subtract(np.multiply(y, a, out=y), b, out=y)

    def softmax() -> Array:
        np.exp(np.subtract(x, x.max(1, keepdims=True), out=y), out=y)
        return np.multiply(y, 1 / y.sum(1, keepdims=True), out=y)

    def layernorm() -> Array:
        np.subtract(x, x.mean(1, keepdims=True), out=y)
        np.multiply(y, (np.vecdot(y, y)[:, None] / y.shape[1] + EPSILON) ** -0.5, out=y)
        return np.add(np.multiply(y, d["scale"], out=y), d["bias"], out=y)

    def scatter() -> Array:
        np.add.at(d["table"], d["index"], x)
        return d["table"]

    def tiny() -> float:
        hidden = a @ b
        out = hidden @ c
        g_out = np.sign(out) * (TINY_RATE * TINY_LAMBDA / 8)
        g_hidden = g_out @ c.T
        for weight, change in (a, g_hidden @ b.T), (b, a.T @ g_hidden), (c, hidden.T @ g_out):
            weight -= change
        return np.abs(out).sum() * (TINY_LAMBDA / 8)

    def copy() -> Array:
        list(pool.map(assign, np.array_split(y, job.threads), np.array_split(x, job.threads)))
        return y

    steps: dict[str, Step] = {f.__name__: f for f in (chain, softmax, layernorm, scatter, tiny)}
    steps |= {
        "copy": copy,
        "gemm-f16": lambda: assign(y, a.astype(np.float32) @ b.astype(np.float32)),
        "exp": lambda: np.exp(x, out=y),
        "tanh": lambda: np.tanh(x, out=y),
        "cast": lambda: assign(y, x),
        "gather": lambda: np.take(d["table"], d["index"], axis=0, out=y, mode="clip"),
    }
    return steps[job.kind]


@peer("numexpr", "numexpr", "exp tanh chain")
def numexpr_ops(job: Job) -> Step:
    import numexpr

    formula = {"exp": "exp(x)", "tanh": "tanh(x)", "chain": "tanh(a*b + c) * a - b"}[job.kind]
    return partial(numexpr.evaluate, formula, job.data, out=job.data["y"])


def compress(dense: Array, blocked: bool) -> Any:
    import scipy.sparse

    csr = scipy.sparse.csr_array(dense)
    return csr.tobsr((16, 16)) if blocked else csr


@peer("scipy/bsr", "scipy", "spmm-block16", blocked=True)
@peer("scipy/csr", "scipy", SPMM, blocked=False)
def scipy_spmm(job: Job, blocked: bool) -> Step:
    a = compress(job.data["a"], blocked)
    return lambda: a @ job.data["b"]


@peer("mkl/bsr", "scipy", "spmm-block16", blocked=True)
@peer("mkl/csr", "scipy", SPMM, blocked=False)
def mkl_spmm(job: Job, blocked: bool) -> Step:
    """MKL's inspector-executor interface, with the inspection done before timing."""
    path = next(Path(sys.prefix, "lib").glob("libmkl_rt.so*"), None)
    if path is None:
        raise MissingPeer("libmkl_rt")
    mkl = ctypes.CDLL(str(path))
    no_transpose, row_major, zero_based = 10, 101, 0

    class Description(ctypes.Structure):
        _fields_ = [(name, ctypes.c_int) for name in ("type", "mode", "diagonal")]

    def call(name: str, *args: Any) -> None:
        raw = (ctypes.c_void_p(v.ctypes.data) if isinstance(v, np.ndarray) else v for v in args)
        if status := getattr(mkl, f"mkl_sparse_{name}")(*raw):
            raise RuntimeError(f"mkl_sparse_{name} returned {status}")

    a, b, y = compress(job.data["a"], blocked), job.data["b"], job.data["y"]
    general, handle, n = Description(20, 40, 50), ctypes.c_void_p(), b.shape[1]
    create = "s_create_bsr" if blocked else "s_create_csr"
    shape = (row_major, a.shape[0] // 16, a.shape[1] // 16, 16) if blocked else a.shape
    arrays = a.indptr, a.indptr[1:], a.indices, a.data
    call(create, ctypes.byref(handle), zero_based, *shape, *arrays)
    call("set_mm_hint", handle, no_transpose, general, row_major, n, 10000)
    call("optimize", handle)

    def step(_borrowed_by_mkl: Any = arrays) -> Array:
        one, zero = ctypes.c_float(1), ctypes.c_float(0)
        call("s_mm", no_transpose, one, handle, general, row_major, b, n, n, zero, y, n)
        return y

    return step


def torch_tensors(job: Job) -> tuple[Any, dict[str, Any]]:
    import torch

    torch.set_num_threads(job.threads)
    return torch, {name: torch.from_numpy(array) for name, array in job.data.items()}


@peer("torch/dense", "torch", SPMM)
@peer("torch", "torch", f"gemm gemm-grouped gemm-f16 {ELEMENTWISE} gather scatter copy")
def torch_ops(job: Job) -> Step:
    torch, d = torch_tensors(job)
    a, b, c, x, y = operands(d)
    return {
        "gemm-f16": lambda: y.copy_(a.float() @ b.float()),
        "exp": lambda: torch.exp(x, out=y),
        "tanh": lambda: torch.tanh(x, out=y),
        "gelu": lambda: torch.nn.functional.gelu(x, out=y),
        "cast": lambda: y.copy_(x),
        "copy": lambda: y.copy_(x),
        "chain": lambda: torch.addcmul(c, a, b, out=y).tanh_().mul_(a).sub_(b),
        "softmax": lambda: torch.softmax(x, 1, out=y),
        "layernorm": lambda: torch.layer_norm(x, x.shape[1:], d["scale"], d["bias"], EPSILON),
        "gather": lambda: torch.index_select(d["table"], 0, d["index"], out=y),
        "scatter": lambda: d["table"].index_add_(0, d["index"], x),
    }.get(job.kind, lambda: torch.matmul(a, b, out=y))


@peer("torch/packed", "torch", "gemm")
def torch_packed_gemm(job: Job) -> Step:
    """MKL's GEMM on a prepacked weight, as torch.compile calls it for frozen models."""
    torch, d = torch_tensors(job)
    weight, rows = d["b"].T.contiguous(), len(d["a"])
    packed = torch.ops.mkl._mkl_reorder_linear_weight(weight, rows)
    return lambda: torch.ops.mkl._mkl_linear(d["a"], packed, weight, None, rows)


@peer("torch/csr", "torch", SPMM)
def torch_spmm(job: Job) -> Step:
    torch, d = torch_tensors(job)
    return partial(torch.addmm, d["y"], d["a"].to_sparse_csr(), d["b"], beta=0, out=d["y"])


@peer("torch/loop", "torch", "attention", padded=False)
@peer("torch/padded", "torch", "attention", padded=True)
def torch_attention(job: Job, padded: bool) -> Step:
    return eager_attention(*torch_tensors(job), padded)


@peer("torch/autograd", "torch", "mlp tiny")
def torch_autograd(job: Job) -> Step:
    torch, d = torch_tensors(job)
    weights = [v.requires_grad_() for k, v in d.items() if k not in ("x", "labels")]
    optimiser = torch.optim.SGD(weights, MLP_RATE if job.kind == "mlp" else TINY_RATE)

    def step() -> Any:
        if job.kind == "mlp":
            hidden = torch.addmm(d["b0"], d["x"], d["w0"]).relu_()
            hidden = torch.addmm(d["b1"], hidden, d["w1"]).relu_()
            logits = torch.addmm(d["b2"], hidden, d["w2"])
            loss = torch.nn.functional.cross_entropy(logits, d["labels"])
        else:
            loss = TINY_LAMBDA * (d["a"] @ d["b"] @ d["c"]).abs().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.detach()

    return step


@peer("torch/by-hand", "torch", "mlp")
def torch_mlp_by_hand(job: Job) -> Step:
    """A hand-written backward pass that folds each weight update into its GEMM."""
    torch, d = torch_tensors(job)
    target = torch.nn.functional.one_hot(d["labels"], 10).float()

    def step() -> Any:
        inputs = [d["x"]]
        for i in 0, 1:
            inputs.append(torch.addmm(d[f"b{i}"], inputs[i], d[f"w{i}"]).relu_())
        log_p = torch.addmm(d["b2"], inputs[2], d["w2"]).log_softmax(1)
        gradient = (log_p.exp() - target) / len(target)
        for i in 2, 1, 0:
            above = gradient
            if i:
                gradient = torch.ops.aten.threshold_backward(above @ d[f"w{i}"].T, inputs[i], 0)
            d[f"w{i}"].addmm_(inputs[i].T, above, alpha=-MLP_RATE)
            d[f"b{i}"].sub_(above.sum(0), alpha=MLP_RATE)
        return torch.nn.functional.nll_loss(log_p, d["labels"])

    return step


@peer("torch/autograd", "torch transformers", "distilbert", fused=False)
@peer("torch/fused", "torch transformers", "distilbert", fused=True)
def torch_distilbert(job: Job, fused: bool) -> Step:
    from transformers import AutoModelForSequenceClassification

    torch, d = torch_tensors(job)
    model = AutoModelForSequenceClassification.from_pretrained(DISTILBERT).eval()
    optimiser = torch.optim.AdamW(model.parameters(), 2e-6, fused=fused)

    def step() -> Any:
        optimiser.zero_grad()
        loss = model(**d).loss
        loss.backward()
        optimiser.step()
        return loss.detach()

    return step


@peer("torch/channels-last", "torch transformers", "resnet18", channels_last=True)
@peer("torch/autograd", "torch transformers", "resnet18", channels_last=False)
def torch_resnet(job: Job, channels_last: bool) -> Step:
    from transformers import ResNetConfig, ResNetForImageClassification

    torch, d = torch_tensors(job)
    torch.manual_seed(0)
    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
    model = ResNetForImageClassification(ResNetConfig(layer_type="basic", num_labels=10, **sizes))
    if channels_last:
        model.to(memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(model.train().parameters(), 1e-3)

    def step() -> Any:
        optimiser.zero_grad()
        loss = model(**d).loss
        loss.backward()
        optimiser.step()
        return loss.detach()

    return step


def padding_maps() -> tuple[Array, Array]:
    """The packed row of each padded row and the reverse; one past the end means "zero"."""
    pad = np.full((len(SEQUENCES), MAX_LENGTH), TOKENS)
    unpad = np.full(TOKENS, pad.size)
    for i, (at, n) in enumerate(SEQUENCES):
        pad[i, :n] = at + np.arange(n)
        unpad[at : at + n] = i * MAX_LENGTH + np.arange(n)
    return pad, unpad


@peer("jax/loop", "jax", "attention")
@peer("jax/padded", "jax", "attention", padded=True)
@peer("jax", "jax", f"gemm gemm-grouped gemm-f16 {ELEMENTWISE} gather scatter mlp tiny")
def jax_ops(job: Job, padded: bool = False) -> Step:
    import jax
    import jax.numpy as jnp

    # XLA sizes its thread pool from the affinity mask when the first array is made.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-job.threads :])
    jax.config.update("jax_cpu_enable_async_dispatch", False)

    def attend(qkv: Any) -> Any:
        q, k, v = jnp.moveaxis(qkv, -2, 0)
        return jnp.einsum("...hji,...ihd->...jhd", jnp.einsum("...jhd,...ihd->...hji", k, q), v)

    def attention(x: Any, wqkv: Any, wout: Any) -> Any:
        qkv = (x @ wqkv).reshape(TOKENS, HEADS, 3, HEAD_SIZE)
        if padded:
            pad, unpad = padding_maps()
            z = attend(jnp.take(qkv, pad, 0, fill_value=0)).reshape(-1, FEATURES)
            return jnp.take(z, unpad, 0, fill_value=0) @ wout
        z = jnp.concatenate([attend(qkv[at : at + n]) for at, n in SEQUENCES])
        return jnp.pad(z.reshape(-1, FEATURES), ((0, TOKENS - len(z)), (0, 0))) @ wout

    def mlp_loss(weights: Any, x: Any, labels: Any) -> Any:
        w0, b0, w1, b1, w2, b2 = weights
        logits = jax.nn.relu(jax.nn.relu(x @ w0 + b0) @ w1 + b1) @ w2 + b2
        return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, 10)).sum() / len(x)

    def tiny_loss(weights: Any) -> Any:
        return TINY_LAMBDA * jnp.abs(weights[0] @ weights[1] @ weights[2]).mean()

    def sgd(loss: Any, rate: float, weights: Any, *batch: Any) -> Any:
        value, gradients = jax.value_and_grad(loss)(weights, *batch)
        return [w - rate * g for w, g in zip(weights, gradients, strict=True)], value

    args = [jnp.array(array) for name, array in job.data.items() if name != "y"]
    stateful = {  # The update, the state that it replaces, and its other arguments.
        "scatter": (lambda s, i, x: ([s[0].at[i].add(x)], None), args[:1], args[1:]),
        "mlp": (partial(sgd, mlp_loss, MLP_RATE), args[2:], args[:2]),
        "tiny": (partial(sgd, tiny_loss, TINY_RATE), args, []),
    }
    if job.kind in stateful:
        function, state, others = stateful[job.kind]
        update = jax.jit(function, donate_argnums=0)

        def step() -> Any:
            state[:], loss = update(state, *others)
            return (state[0] if loss is None else loss).block_until_ready()

        return step
    functions = {
        "gemm-f16": lambda a, b: (a.astype("float32") @ b.astype("float32")).astype("float16"),
        "exp": jnp.exp,
        "tanh": jnp.tanh,
        "gelu": partial(jax.nn.gelu, approximate=False),
        "cast": lambda x: x.astype("float16"),
        "chain": lambda a, b, c: jnp.tanh(a * b + c) * a - b,
        "softmax": jax.nn.softmax,
        "layernorm": lambda x, scale, bias: jax.nn.standardize(x, epsilon=EPSILON) * scale + bias,
        "gather": lambda table, index: table[index],
        "attention": attention,
    }
    compiled = jax.jit(functions.get(job.kind, jnp.matmul))
    return lambda: compiled(*args).block_until_ready()


def onnx_graph(job: Job, padded: bool) -> tuple[bytes, Data]:
    """The workload as a serialised ONNX model whose output is "y", and its run-time inputs."""
    from onnx import TensorProto, helper, numpy_helper

    nodes: list[Any] = []
    weights = {"b"} if job.kind == "gemm" else {"scale", "bias", "wqkv", "wout"}
    constants = {k: v for k, v in job.data.items() if k in weights}
    inputs = {k: v for k, v in job.data.items() if k not in weights and k != "y"}

    def op(name: str, *args: Any, **attributes: Any) -> str:
        """Append a node; arguments other than value names become constants."""
        out = f"v{len(nodes)}"
        names = [a if isinstance(a, str) else f"{out}_{i}" for i, a in enumerate(args)]
        named = zip(names, args, strict=True)
        constants.update({n: np.asarray(a) for n, a in named if not isinstance(a, str)})
        nodes.append(helper.make_node(name, names, [out], **attributes))
        return out

    def attend(qkv: str, count: int, length: int) -> str:
        qkv = op("Reshape", qkv, [count, length, HEADS, 3 * HEAD_SIZE])
        q, k, v = (op("Slice", qkv, [i * HEAD_SIZE], [(i + 1) * HEAD_SIZE], [3]) for i in range(3))
        k, v = (op("Transpose", t, perm=[0, 2, 1, 3]) for t in (k, v))
        z = op("MatMul", op("MatMul", k, op("Transpose", q, perm=[0, 2, 3, 1])), v)
        return op("Reshape", op("Transpose", z, perm=[0, 2, 1, 3]), [-1, FEATURES])

    def attention() -> str:
        qkv = op("MatMul", "x", "wqkv")
        if padded:
            pad, unpad = padding_maps()
            z = attend(op("Gather", op("Pad", qkv, [0, 0, 1, 0]), pad), *pad.shape)
            return op("MatMul", op("Gather", op("Pad", z, [0, 0, 1, 0]), unpad), "wout")
        parts = [attend(op("Slice", qkv, [at], [at + n], [0]), 1, n) for at, n in SEQUENCES]
        unused = np.zeros((TOKENS - sum(LENGTHS), FEATURES), np.float32)
        return op("MatMul", op("Concat", *parts, unused, axis=0), "wout")

    def chain() -> str:
        return op("Sub", op("Mul", op("Tanh", op("Add", op("Mul", "a", "b"), "c")), "a"), "b")

    widen, narrow = (partial(op, "Cast", to=t) for t in (TensorProto.FLOAT, TensorProto.FLOAT16))
    {
        "gemm-f16": lambda: narrow(op("MatMul", widen("a"), widen("b"))),
        "exp": lambda: op("Exp", "x"),
        "tanh": lambda: op("Tanh", "x"),
        "gelu": lambda: op("Gelu", "x"),
        "cast": lambda: narrow("x"),
        "chain": chain,
        "softmax": lambda: op("Softmax", "x"),
        "layernorm": lambda: op("LayerNormalization", "x", "scale", "bias", epsilon=EPSILON),
        "gather": lambda: op("Gather", "table", "index"),
        "attention": attention,
    }.get(job.kind, lambda: op("MatMul", "a", "b"))()
    nodes[-1].output[0] = "y"

    def describe(name: str) -> Any:
        array = job.data[name]
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        return helper.make_tensor_value_info(name, element, array.shape)

    initialisers = [numpy_helper.from_array(v, k) for k, v in constants.items()]
    graph = helper.make_graph(nodes, job.kind, map(describe, inputs), [describe("y")], initialisers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    return model.SerializeToString(), inputs


def load_onnxruntime(model: bytes | str, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def load_openvino(
    model: bytes | str, threads: int, shapes: dict[str, Any] | None = None, precision: str = "f32"
) -> Any:
    import openvino

    core = openvino.Core()
    graph = core.read_model(model)
    if shapes:
        graph.reshape(shapes)
    config = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads}
    config |= {"PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
    return core.compile_model(graph, "CPU", config).create_infer_request()


GRAPH_KINDS = f"gemm gemm-grouped gemm-f16 {ELEMENTWISE} gather"


@peer("onnxruntime/loop", "onnxruntime onnx", "attention")
@peer("onnxruntime/padded", "onnxruntime onnx", "attention", padded=True)
@peer("onnxruntime", "onnxruntime onnx", GRAPH_KINDS)
def onnxruntime_ops(job: Job, padded: bool = False) -> Step:
    model, inputs = onnx_graph(job, padded)
    runtime, y = load_onnxruntime(model, job.threads), job.data["y"]
    binding = runtime.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y", "cpu", 0, y.dtype.type, y.shape, y.ctypes.data)

    def step() -> Array:
        runtime.run_with_iobinding(binding)
        return y

    return step


@peer("openvino/loop", "openvino onnx", "attention")
@peer("openvino/padded", "openvino onnx", "attention", padded=True)
@peer("openvino", "openvino onnx", GRAPH_KINDS)
def openvino_ops(job: Job, padded: bool = False) -> Step:
    import openvino

    model, inputs = onnx_graph(job, padded)
    request = load_openvino(model, job.threads)
    for name, array in inputs.items():
        request.set_tensor(name, openvino.Tensor(array, shared_memory=True))
    return lambda: request.infer(share_outputs=True)[0]


def model_step(run: Callable[[Data], Array], data: Data, loop: bool) -> Step:
    """Run the batch whole or one trimmed sequence at a time; return each first token's state."""
    lengths = data["attention_mask"].sum(1)
    singles = [{k: v[i : i + 1, :n].copy() for k, v in data.items()} for i, n in enumerate(lengths)]
    return lambda: np.concatenate([run(b)[:, 0].copy() for b in (singles if loop else [data])])


def encoder_file(job: Job) -> str:
    others = {"model-int8": "MINILM_INT8_ONNX", "model-bert": "BERT_ONNX"}
    variable = others.get(job.kind, "MINILM_ONNX")
    if variable not in os.environ:
        raise MissingPeer(variable)
    return os.environ[variable]


@peer("onnxruntime/loop", "onnxruntime", "model-ragged model-varied", loop=True)
@peer("onnxruntime/padded", "onnxruntime", "model-ragged")
@peer("onnxruntime", "onnxruntime", "model model-bert model-int8")
def onnxruntime_model(job: Job, loop: bool = False) -> Step:
    runtime = load_onnxruntime(encoder_file(job), job.threads)
    return model_step(lambda batch: runtime.run(None, batch)[0], job.data, loop)


@peer("onnxruntime", "onnxruntime onnx", "model-pruned model-pruned-int8")
def onnxruntime_pruned(job: Job) -> Step:
    import onnx

    model = onnx.load(os.environ["MINILM_ONNX"])
    for tensor in model.graph.initializer:
        if len(tensor.dims) == 2 and not any(size % 384 for size in tensor.dims):
            matrix = onnx.numpy_helper.to_array(tensor)
            limit = np.sort(np.abs(matrix), axis=None)[matrix.size * 9 // 10 - 1]
            pruned = np.where(np.abs(matrix) <= limit, np.float32(0), matrix)
            tensor.CopyFrom(onnx.numpy_helper.from_array(pruned, tensor.name))
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        if job.kind == "model-pruned-int8":
            importlib.import_module("onnxruntime.quantization").quantize_dynamic(model, file.name)
        else:
            onnx.save(model, file.name)
        runtime = load_onnxruntime(file.name, job.threads)
    return model_step(lambda batch: runtime.run(None, batch)[0], job.data, loop=False)


@peer("onnxruntime", "onnxruntime", "model-startup")
def onnxruntime_startup(job: Job) -> Step:
    return lambda: onnxruntime_model(job)()


@peer("onnxruntime", "onnxruntime", "decoder")
def onnxruntime_decoder(job: Job) -> Step:
    """Its outputs are arrays over its own memory, so feeding them back copies nothing."""
    if "SMOLLM2_ONNX" not in os.environ:
        raise MissingPeer("SMOLLM2_ONNX")
    runtime, ids = load_onnxruntime(os.environ["SMOLLM2_ONNX"], job.threads), job.data["ids"]
    ports = runtime.get_inputs()[3:]
    spans = [(0, PROMPT), *((at, at + 1) for at in range(PROMPT, ids.size))]

    def step() -> Array:
        cache = [np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in ports]
        kept = []
        for start, end in spans:
            inputs = {port.name: past for port, past in zip(ports, cache, strict=True)}
            inputs["input_ids"] = ids[:, start:end]
            inputs["attention_mask"] = np.ones((1, end), np.int64)
            inputs["position_ids"] = np.arange(start, end)[None]
            logits, *cache = runtime.run(None, inputs)
            kept.append(logits[0, -1, -64:].copy())
        return np.concatenate(kept)

    return step


def perception_file(job: Job) -> str:
    if "PERCEPTION_MODELS" not in os.environ:
        raise MissingPeer("PERCEPTION_MODELS")
    folder = "static-by-channel" if job.kind == "resnet50-int8" else f"{job.kind}-dynamo"
    return str(Path(os.environ["PERCEPTION_MODELS"], folder, "model.onnx"))


@peer("onnxruntime", "onnxruntime", PERCEPTION)
def onnxruntime_perception(job: Job) -> Step:
    runtime = load_onnxruntime(perception_file(job), job.threads)
    return lambda: runtime.run(None, job.data)[0]


@peer("openvino", "openvino", PERCEPTION)
def openvino_perception(job: Job) -> Step:
    shapes = {name: list(array.shape) for name, array in job.data.items()}
    request = load_openvino(perception_file(job), job.threads, shapes)
    return lambda: request.infer(job.data, share_outputs=True)[0]


@peer("rten", "", "model")
def rten_model(job: Job) -> Step:
    """The Rust crate, in a process of its own that answers each line of ids with a state."""
    command = [str(RTEN_PEER), os.environ["MINILM_ONNX"]]
    env = os.environ | {"RTEN_NUM_THREADS": str(job.threads)}
    child = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    line = " ".join(map(str, job.data["input_ids"][0])).encode() + b"\n"

    def step() -> Array:
        assert child.stdin is not None and child.stdout is not None
        child.stdin.write(line)
        child.stdin.flush()
        return np.frombuffer(child.stdout.read(4 * 384), "<f4")

    return step


@peer("openvino/loop", "openvino", "model-ragged model-varied", loop=True)
@peer("openvino/padded", "openvino", "model-ragged")
@peer("openvino", "openvino", "model model-bert model-int8 model-bf16")
def openvino_model(job: Job, loop: bool = False) -> Step:
    shapes = {name: [1, -1] if loop else list(array.shape) for name, array in job.data.items()}
    precision = "bf16" if job.kind == "model-bf16" else "f32"
    request = load_openvino(encoder_file(job), job.threads, shapes, precision)
    return model_step(lambda batch: request.infer(batch, share_outputs=True)[0], job.data, loop)


# ------------------------------------------------------------------------------------ harness

Result = dict[str, Any]


def peers_of(workload: Workload) -> dict[str, Peer]:
    return {p.name: p for p in PEERS if workload.kind in p.kinds}


def timed(step: Step, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        step()
    return (time.perf_counter() - start) / calls


def page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def measure(workload: Workload, chosen: Peer, threads: int, seconds: float) -> Result:
    """Time one peer in this process."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Importing it now fails.
    for module in chosen.modules:
        importlib.import_module(module)
    job = Job(workload.kind, workload.data(), threads)
    start = time.perf_counter()
    step = chosen.prepare(job)
    load = time.perf_counter() - start
    for _ in range(workload.warmups):
        output = step()
    flat = np.asarray(output).reshape(-1)
    sample = flat[integers(9, 256, flat.size)].astype(float).tolist()
    del output, flat

    for _ in range(16):  # A peer that allocates is warm only once its heap stops growing.
        faults = page_faults()
        times = [timed(step, 1)]
        if page_faults() - faults < 16 or times[0] > SLOW_SECONDS:
            break
    calls = math.ceil(1e-3 / times[0])  # Very short steps are timed in batches.
    runs = 1 if times[0] > LONG_SECONDS else SLOW_RUNS if times[0] > SLOW_SECONDS else MIN_RUNS
    while len(times) < runs or sum(times) * calls < seconds:
        times.append(timed(step, calls))
    peak_kib = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return {
        "median_s": statistics.median(times),
        "min_s": min(times),
        "runs": len(times),
        "load_s": load,
        "peak_rss_mib": int(peak_kib) // 1024,
        "sample": sample,
    }


def environment(workload: Workload, threads: int) -> dict[str, str]:
    env = {k: v for k, v in os.environ.items() if k != "OPENBLAS_CORETYPE"}
    env |= {f"{name}_NUM_THREADS": str(threads) for name in ("OMP", "MKL", "OPENBLAS", "NUMEXPR")}
    env |= {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "JAX_PLATFORMS": "cpu"}
    if not workload.kind.startswith("model"):
        # Keep freed memory, so that a peer that must allocate its output pays no page faults.
        env |= {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}
    elif "MINILM_ONNX" not in env:
        if importlib.util.find_spec("huggingface_hub") is None:
            raise MissingPeer("huggingface_hub (or set MINILM_ONNX)")
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        from huggingface_hub import hf_hub_download

        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        env["MINILM_ONNX"] = os.environ["MINILM_ONNX"] = path
    return env


def run_child(workload: Workload, chosen: Peer, threads: int, seconds: float) -> Result:
    """Time one peer in a fresh process."""
    if missing := [m for m in chosen.modules if importlib.util.find_spec(m) is None]:
        raise MissingPeer(", ".join(missing))
    if chosen.name == "rten" and not RTEN_PEER.exists():
        raise MissingPeer("`cargo build --release` in benches/peers/rten")
    command = [sys.executable, __file__, workload.name, f"--child={chosen.name}"]
    command += [f"--threads={threads}", f"--seconds={seconds}"]
    env = environment(workload, threads)
    child = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if child.returncode:
        return {"error": (child.stderr.strip() or f"exit {child.returncode}").splitlines()[-1]}
    return json.loads(child.stdout.splitlines()[-1])


def compare(workload: Workload, args: argparse.Namespace) -> Result:
    """Time every selected peer and rank those whose output agrees with the consensus."""
    results: dict[str, Result] = {}
    for name, chosen in peers_of(workload).items():
        in_family = {name, name.split("/")[0]} & set(args.peer)
        if in_family or name in args.only or not (args.peer or args.only):
            try:
                results[name] = run_child(workload, chosen, args.threads, args.seconds)
            except MissingPeer as missing:
                results[name] = {"skipped": f"needs {missing}"}
    samples = {name: np.array(r.pop("sample")) for name, r in results.items() if "sample" in r}
    if samples:
        consensus = np.nanmedian(list(samples.values()), axis=0)
        for name, sample in samples.items():
            difference = np.abs(sample - consensus).max() / np.abs(consensus).max()
            results[name]["rate"] = workload.work / results[name]["median_s"] / 1e9 or None
            if args.samples:  # JSON has no NaN or infinity.
                results[name]["sample"] = [v if math.isfinite(v) else None for v in sample]
            if not difference <= workload.tolerance:
                results[name]["error"] = f"output differs from the other peers by {difference:.1e}"

    def seconds(name: str) -> float:
        return math.inf if "error" in results[name] else results[name].get("median_s", math.inf)

    ranked = sorted(results, key=seconds)
    return {
        "workload": workload.name,
        "threads": args.threads,
        "work": workload.work,
        "unit": workload.unit,
        "tolerance": workload.tolerance,
        "fastest": next((name for name in ranked if seconds(name) < math.inf), None),
        "peers": {name: results[name] for name in ranked},
    }


def render(report: Result) -> str:
    lines = [f"{report['workload']}, {report['threads']} thread(s): fastest {report['fastest']}"]
    for name, r in report["peers"].items():
        if problem := next((f"{k}: {r[k]}" for k in ("skipped", "error") if k in r), None):
            lines.append(f"  {name:20}{problem}")
            continue
        line = f"  {name:20}{r['median_s']:.6f} s (min {r['min_s']:.6f}, {r['runs']:3} runs)"
        if r["rate"]:
            line += f" {r['rate']:7.1f} {report['unit']}"
        kind = WORKLOADS[report["workload"]].kind
        if kind.startswith(("model", "decoder", "distilbert", *PERCEPTION.split())):
            line += f", load {r['load_s']:.2f} s, peak RSS {r['peak_rss_mib']} MiB"
        lines.append(line)
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help='a name, or "all"')
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=0.4, help="least timed span per peer")
    repeatable = partial(parser.add_argument, action="append", default=[], metavar="NAME")
    repeatable("--peer", help='time this peer; "torch" includes "torch/packed" (repeatable)')
    repeatable("--only", help="time the peer of exactly this name (repeatable)")
    parser.add_argument("--json", action="store_true", help="print one JSON object per workload")
    parser.add_argument("--samples", action="store_true", help="add output values to --json")
    parser.add_argument("--list", action="store_true", help="print the workloads' definitions")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()

    if unknown := set(args.workloads) - {"all", *WORKLOADS}:
        parser.error(f"unknown workload {', '.join(sorted(unknown))}; see --list")
    if args.threads < 1 or not (args.workloads or args.list):
        parser.error("give at least one workload and at least one thread")
    names = WORKLOADS if "all" in args.workloads or not args.workloads else args.workloads
    workloads = [WORKLOADS[name] for name in names]

    if args.list and args.json:
        print(json.dumps({w.name: w.definition for w in workloads}))
        return 0
    if args.list:
        print(CONVENTIONS, *(f"{w.name}: {w.definition}" for w in workloads), sep="\n\n")
        return 0
    if args.child:
        try:
            chosen = peers_of(workloads[0])[args.child]
            print(json.dumps(measure(workloads[0], chosen, args.threads, args.seconds)))
        except MissingPeer as missing:
            print(json.dumps({"skipped": f"needs {missing}"}))
        return 0
    failed = False
    for workload in workloads:
        report = compare(workload, args)
        print(json.dumps(report) if args.json else render(report), flush=True)
        failed |= any("error" in result for result in report["peers"].values())
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
