"""Checks that `--weights int8` keeps MiniLM's embeddings of real text, alone or in a batch.

`embed` must give the same ones from the model's name, and from its ONNX file.
"""

import argparse
import re
import subprocess
from pathlib import Path
from pydoc_data.topics import topics

import huggingface_hub
import numpy as np
import tokenizers
from numpy.typing import NDArray

from onnx_data import MINILM, fetch_minilm

Floats = NDArray[np.float64]
LEAST_COSINE, SENTENCES, ALONE = 0.999, 96, 3
# Attention sums in f32, in an order that follows the batch's length.
MOST_BATCH_EFFECT = 1e-5


def sentences() -> list[str]:
    """Prose from Python's own manual."""
    text = " ".join(" ".join(topics.values()).split())
    prose = re.findall(r"(?<=\. )[A-Z][a-z ,]{20,300}\.", text)
    return list(dict.fromkeys(prose))[:SENTENCES]


def embed(program: Path, folder: Path, texts: list[str], *flags: str) -> Floats:
    """The mean of each text's states, at unit length."""
    tokenizer = tokenizers.Tokenizer.from_file(
        huggingface_hub.hf_hub_download(MINILM[0], "tokenizer.json")
    )
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(texts)
    ids, mask = np.array([e.ids for e in encoded]), np.array([e.attention_mask for e in encoded])
    np.savez(folder / "inputs.npz", input_ids=ids, attention_mask=mask, token_type_ids=0 * ids)
    command = [program, "run", fetch_minilm(), "--input", folder / "inputs.npz", *flags]
    subprocess.run([*map(str, command), "--output-dir", folder], check=True, capture_output=True)
    sums: Floats = (np.load(folder / "last_hidden_state.npy") * mask[..., None]).sum(1)
    lengths: Floats = np.linalg.norm(sums, axis=1, keepdims=True)
    return sums / lengths


def embed_by_name(program: Path, folder: Path, name: str, texts: list[str]) -> Floats:
    (folder / "texts.txt").write_text("\n".join(texts))
    command = [
        program,
        "embed",
        name,
        "--input",
        folder / "texts.txt",
        "--output",
        folder / "e.npy",
    ]
    subprocess.run([*map(str, command)], check=True, stdout=subprocess.PIPE)
    rows: Floats = np.load(folder / "e.npy")
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("folder", type=Path)
    args, texts = parser.parse_args(), sentences()
    exact = embed(args.program, args.folder, texts)
    for name in ("sentence-transformers/all-MiniLM-L6-v2", f"{MINILM[0]}/{MINILM[1]}"):
        error = np.abs(embed_by_name(args.program, args.folder, name, texts) - exact).max()
        if not error <= MOST_BATCH_EFFECT:
            raise SystemExit(f"`embed {name}` is off by {error:.1e}")
    rounded = embed(args.program, args.folder, texts, "--weights=int8")
    alone = [embed(args.program, args.folder, [it], "--weights=int8")[0] for it in texts[:ALONE]]
    cosines, effect = (exact * rounded).sum(1), np.abs(rounded[:ALONE] - alone).max()
    report = (
        f"{len(texts)} sentences keep a cosine of {cosines.min():.5f} or more "
        f"({cosines.mean():.5f} on average); the batch changes an embedding by {effect:.1e}"
    )
    if not (cosines.min() >= LEAST_COSINE and effect <= MOST_BATCH_EFFECT):
        raise SystemExit(report)
    print(report)


if __name__ == "__main__":
    main()
