"""Fetches and makes the data that `cargo xtask conformance` checks ONNX models against."""

import argparse
import io
import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import numpy.typing as npt

WHEEL = "onnx==1.19.1"
NODE_TESTS = "onnx/backend/test/data/node/"
MINILM = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
SENTENCES = ["həlˈoʊ wˈɜːld.", "ðə kˈæt sˈæt ɔnðə mˈæt.", "ɪt wɪl ɹˈeɪn təmˈɑːɹoʊ, aɪ θˈɪŋk."]  # noqa: RUF001
# The lengths of each batch's sequences, and the length that they are padded to.
BATCHES = [([128], 128), ([1], 1), ([7, 3], 7), ([33, 12, 1, 20, 32], 37), ([100, 61, 9], 100)]
ELEMENT_TYPES = {
    "float32": 1,
    "int8": 3,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
}

Tensor = npt.NDArray[np.generic]


def fetch_node_tests(folder: Path) -> None:
    """Unpacks ONNX's own operator tests from its wheel, unless `folder` has them."""
    if folder.exists():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "--no-deps", "--only-binary=:all:", "-d", scratch, WHEEL], check=True)
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            wheel.extractall(scratch, [n for n in wheel.namelist() if n.startswith(NODE_TESTS)])
        Path(scratch, NODE_TESTS).rename(folder)


def fetch_minilm() -> Path:
    import huggingface_hub

    return Path(huggingface_hub.hf_hub_download(*MINILM))


def varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def write_tensor(path: Path, tensor: Tensor) -> None:
    """Writes a TensorProto: its dimensions, element type and raw data."""
    dims = b"".join(b"\x08" + varint(size) for size in tensor.shape)
    raw = tensor.astype(tensor.dtype.newbyteorder("<")).tobytes()
    kind = b"\x10" + varint(ELEMENT_TYPES[tensor.dtype.name])
    path.write_bytes(dims + kind + b"\x4a" + varint(len(raw)) + raw)


def write_data_set(folder: Path, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    folder.mkdir()
    for role, tensors in [("input", inputs), ("output", outputs)]:
        for index, tensor in enumerate(tensors):
            write_tensor(folder / f"{role}_{index}.pb", tensor)


def read_tensor(path: Path) -> Tensor:
    """Reads a TensorProto whose elements are raw data."""
    stream = io.BytesIO(path.read_bytes())

    def number() -> int:
        byte = stream.read(1)[0]
        return byte if byte < 0x80 else byte & 0x7F | number() << 7

    numbers: dict[int, list[int]] = {1: [], 2: []}
    strings: dict[int, bytes] = {}
    while key := stream.read(1):
        if key[0] & 7 == 0:
            numbers[key[0] >> 3].append(number())
        else:
            strings[key[0] >> 3] = stream.read(number())
    (name,) = [name for name, code in ELEMENT_TYPES.items() if [code] == numbers[2]]
    return np.frombuffer(strings[9], np.dtype(name).newbyteorder("<")).reshape(numbers[1])


def renew_outputs(folder: Path, cases: list[Path]) -> None:
    """Copies test cases into `folder`, with onnxruntime's outputs in place of the stored ones."""
    import onnxruntime

    for case in cases:
        copy = Path(shutil.copytree(case, folder / case.name))
        model = copy / "model.onnx"
        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        for data in copy.glob("test_data_set_*"):
            ports = enumerate(session.get_inputs())
            inputs = {port.name: read_tensor(data / f"input_{index}.pb") for index, port in ports}
            for index, tensor in enumerate(session.run(None, inputs)):
                write_tensor(data / f"output_{index}.pb", tensor)


def write_cases(model: Path, folder: Path) -> None:
    """Runs a text model in onnxruntime, and writes its inputs and outputs three ways.

    `padded` and `packed` are test cases; in the second, what belongs to padding is zero. `first`
    has the first batch as .npy files.
    """
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    random = np.random.default_rng(0)
    for case in ["padded", "packed", "first"]:
        (folder / case).mkdir(parents=True)
        try:
            (folder / case / "model.onnx").symlink_to(model.resolve())
        except OSError:
            for file in model.parent.glob(f"{model.name}*"):
                shutil.copy(file, folder / case)
    for number, (lengths, length) in enumerate(BATCHES):
        mask = (np.arange(length) < np.array(lengths)[:, None]).astype(np.int64)
        available = {
            "input_ids": random.integers(1000, 30000, mask.shape) * mask,
            "attention_mask": mask,
            "token_type_ids": random.integers(0, 2, mask.shape) * mask,
        }
        inputs = {port.name: available[port.name] for port in session.get_inputs()}
        padded = session.run(None, inputs)
        packed = [np.where(mask[..., None], y, 0) if y.ndim == 3 else y for y in padded]
        for case, outputs in [("padded", padded), ("packed", packed)]:
            # Sequences of one token are never packed.
            if case == "packed" and length == 1:
                continue
            write_data_set(folder / case / f"test_data_set_{number}", [*inputs.values()], outputs)
        if number == 0:
            for name, tensor in {**inputs, "expected": padded[0]}.items():
                np.save(folder / "first" / f"{name}.npy", tensor)


def write_generation(model: Path, folder: Path) -> None:
    """Writes a test case in which a decoder takes a prompt, and then 100 tokens one at a time.

    Its inputs are the tokens, the mask, the positions and the cache; its outputs, the logits and
    the cache.
    """
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    ports = session.get_inputs()
    shutil.copy(model, folder / "model.onnx")
    cache = [np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in ports[3:]]
    ids, start = np.array([[3, 1, 4, 1, 5]]), 0
    for number in range(101):
        end = start + ids.size
        inputs = [ids, np.ones((1, end), np.int64), np.arange(start, end)[None], *cache]
        outputs = session.run(None, {port.name: x for port, x in zip(ports, inputs, strict=True)})
        write_data_set(folder / f"test_data_set_{number}", inputs, outputs)
        ids, start, cache = outputs[0][:, -1:].argmax(2), end, outputs[1:]


def write_speech(folder: Path) -> None:
    """Writes a test case in which a piper voice speaks, without noise, at several lengths."""
    import huggingface_hub
    import onnxruntime

    model = shutil.copy(huggingface_hub.hf_hub_download(*PIPER), folder / "model.onnx")
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    config = Path(huggingface_hub.hf_hub_download(PIPER[0], f"{PIPER[1]}.json"))
    ids = json.loads(config.read_bytes())["phoneme_id_map"]
    for number, sentence in enumerate(SENTENCES):
        phonemes = np.array([[ids[symbol][0] for symbol in "_".join(f"^{sentence}$")]])
        inputs = [phonemes, np.array([phonemes.size]), np.array([0, 1, 0], np.float32)]
        names = [port.name for port in session.get_inputs()]
        outputs = session.run(None, dict(zip(names, inputs, strict=True)))
        write_data_set(folder / f"test_data_set_{number}", inputs, outputs)


def run_exported(folder: Path) -> None:
    """Runs each FOLDER/NAME/model.onnx on its in/*.npy, and writes onnxruntime/*.npy."""
    import onnxruntime

    for model in folder.glob("*/model.onnx"):
        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        inputs = {path.stem: np.load(path) for path in model.parent.glob("in/*.npy")}
        (model.parent / "onnxruntime").mkdir()
        for port, tensor in zip(session.get_outputs(), session.run(None, inputs), strict=True):
            np.save(model.parent / "onnxruntime" / f"{port.name}.npy", tensor)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "what", choices=["node-tests", "cases", "generation", "speech", "run", "renew"]
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", type=Path, nargs="*", help="the cases to renew")
    parser.add_argument("--model", type=Path, help="the model of the cases (default: MiniLM)")
    args = parser.parse_args()
    if args.what == "node-tests":
        fetch_node_tests(args.folder)
    elif args.what == "renew":
        renew_outputs(args.folder, args.cases)
    elif args.what == "generation":
        write_generation(args.model, args.folder)
    elif args.what == "speech":
        write_speech(args.folder)
    elif args.what == "run":
        run_exported(args.folder)
    else:
        write_cases(args.model or fetch_minilm(), args.folder)


if __name__ == "__main__":
    main()
