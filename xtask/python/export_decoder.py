"""Exports a decoder of transformers with a key/value cache as inputs and outputs."""

import argparse
from pathlib import Path
from typing import Any

import torch
import transformers


class WithCache(torch.nn.Module):  # type: ignore[misc]
    """Gives a model its cache as a list of tensors, and returns the logits and the longer cache."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Any, mask: Any, positions: Any, past: list[Any]) -> tuple[Any, ...]:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        outputs = self.model(
            input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache
        )
        layers = outputs.past_key_values.layers
        return (outputs.logits, *(it for layer in layers for it in (layer.keys, layer.values)))


def export(repository: str, path: Path) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    names = [f"{i}.{kind}" for i in range(config.num_hidden_layers) for kind in ("key", "value")]
    # The exporter would take a size of one, or two that are equal, as a rule.
    positions = torch.arange(7, 10).repeat(2, 1)
    mask = torch.ones(2, 10, dtype=torch.long)
    past = [torch.zeros(2, heads, 7, width) for _ in names]
    tokens, all_tokens = {0: "batch", 1: "sequence"}, {0: "batch", 1: "total"}
    module = WithCache(model)
    module.eval()
    torch.onnx.export(
        module,
        (positions + 1, mask, positions, past),
        path,
        input_names=["input_ids", "attention_mask", "position_ids"]
        + [f"past_key_values.{name}" for name in names],
        output_names=["logits"] + [f"present.{name}" for name in names],
        dynamic_shapes=(tokens, all_tokens, tokens, [{0: "batch", 2: "past"}] * len(names)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="the ONNX file to write")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    args = parser.parse_args()
    export(args.model, args.path)


if __name__ == "__main__":
    main()
