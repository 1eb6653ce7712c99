"""Exports a BERT of transformers, with the inputs and the output of MiniLM's ONNX file."""

import argparse
from pathlib import Path

import torch
import transformers

INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


def export(repository: str, path: Path) -> None:
    model = transformers.AutoModel.from_pretrained(repository, add_pooling_layer=False).eval()
    ids = torch.arange(1000, 1000 + 2 * 9).reshape(2, 9)
    mask = torch.ones_like(ids)
    # Tracing an unpadded batch could record a path that ignores the mask.
    mask[1, 6:] = 0
    torch.onnx.export(
        model,
        (),
        path,
        kwargs=dict(zip(INPUTS, (ids, mask, torch.zeros_like(ids)), strict=True)),
        output_names=["last_hidden_state"],
        dynamic_shapes=dict.fromkeys(INPUTS, {0: "batch", 1: "sequence"}),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="the ONNX file to write")
    parser.add_argument("--model", default="google-bert/bert-base-uncased")
    args = parser.parse_args()
    export(args.model, args.path)


if __name__ == "__main__":
    main()
