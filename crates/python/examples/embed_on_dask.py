"""Embeds each line of a file on a Dask cluster, and saves the vectors in the lines' order.

python embed_on_dask.py corpus.txt vectors.npy [--scheduler tcp://HOST:8786]
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tilegraph
from distributed import Client
from numpy.typing import NDArray

TEXTS_PER_TASK = 256


def embed_corpus(client: Client, model: str, texts: Sequence[str]) -> NDArray[np.float32]:
    """A row for each text. Each worker loads the model once, and gives each task one thread."""
    embedder = client.scatter(tilegraph.Embedder(model, threads=1), broadcast=True, hash=False)
    starts = range(0, len(texts) or 1, TEXTS_PER_TASK)
    parts = [texts[start : start + TEXTS_PER_TASK] for start in starts]
    tasks = [client.submit(tilegraph.Embedder.embed, embedder, part) for part in parts]
    return np.concatenate(client.gather(tasks))


def main() -> None:
    """Runs it on the files of the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("vectors", type=Path)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--scheduler", help="by default, a cluster on this machine")
    args = parser.parse_args()
    with args.corpus.open(encoding="utf-8-sig") as lines:
        texts = [line.removesuffix("\n") for line in lines]
    local = {} if args.scheduler else {"dashboard_address": None}
    with Client(args.scheduler, **local) as client:
        np.save(args.vectors, embed_corpus(client, args.model, texts))


if __name__ == "__main__":
    main()
