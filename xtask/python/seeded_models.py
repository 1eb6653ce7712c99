"""Small seeded models of every architecture, with what transformers computes for them.

`record` writes the file that the tests of `crates/models` compare with. Those make the same weights
from the tensors' names, so the file holds only settings, shapes and some results.
"""

import argparse
import json
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

WORDS, TOKENS, NEW_TOKENS, SAMPLES = 264, 21, 12, 24
Settings = dict[str, Any]

ENCODER: Settings = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
    "max_position_embeddings": 160,
    "num_labels": 3,
}
DISTILLED: Settings = {"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 48, "num_labels": 3}
GPT2: Settings = {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 96, "pad_token_id": 1}
DECODER: Settings = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 96,
    "max_position_embeddings": 512,
    "pad_token_id": 1,
}
SCALED: Settings = {"rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 128}
LLAMA3 = SCALED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
WINDOWS: Settings = {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1}
UNSCALED: Settings = {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True}
FACTORS: Settings = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.1,
    "residual_multiplier": 0.5,
    "logits_scaling": 2.0,
}
# The example `own_architecture` defines it, so the program does not have it.
EXAMPLE = "granite"

CASES: dict[str, tuple[str, Settings]] = {
    "bert": ("BertForSequenceClassification", ENCODER),
    "bert-masked": ("BertForMaskedLM", ENCODER | {"hidden_act": "relu"}),
    "bert-tokens": ("BertForTokenClassification", ENCODER | {"layer_norm_eps": 0.01}),
    "roberta": ("RobertaForSequenceClassification", ENCODER | {"type_vocab_size": 1}),
    "xlm-roberta": ("XLMRobertaForMaskedLM", ENCODER | {"hidden_act": "gelu_new"}),
    "distilbert": ("DistilBertForSequenceClassification", DISTILLED),
    "distilbert-masked": ("DistilBertForMaskedLM", DISTILLED),
    "mpnet": ("MPNetForSequenceClassification", ENCODER),
    "gpt2": ("GPT2LMHeadModel", GPT2),
    "gpt2-unscaled": ("GPT2LMHeadModel", GPT2 | UNSCALED | {"tie_word_embeddings": False}),
    "gpt2-classes": ("GPT2ForSequenceClassification", GPT2 | {"n_inner": 40}),
    "llama": ("LlamaForCausalLM", DECODER | {"tie_word_embeddings": True}),
    "llama3": ("LlamaForCausalLM", DECODER | {"rope_parameters": LLAMA3, "head_dim": 24}),
    "llama-biased": ("LlamaForCausalLM", DECODER | {"attention_bias": True, "mlp_bias": True}),
    "llama-linear": (
        "LlamaForSequenceClassification",
        DECODER | {"rope_parameters": {"rope_type": "linear", "rope_theta": 500.0, "factor": 2.0}},
    ),
    "mistral": ("MistralForCausalLM", DECODER | {"sliding_window": 5}),
    "qwen2": ("Qwen2ForCausalLM", DECODER | WINDOWS),
    "qwen2-yarn": (
        "Qwen2ForCausalLM",
        DECODER | {"rope_parameters": SCALED | {"rope_type": "yarn"}},
    ),
    "qwen3": ("Qwen3ForCausalLM", DECODER | {"head_dim": 32, "tie_word_embeddings": True}),
    EXAMPLE: ("GraniteForCausalLM", DECODER | FACTORS),
}


def uniform(name: str, count: int) -> Any:
    """Numbers from 0 up to 1, which the name decides."""
    h = np.arange(count, dtype=np.uint32) + np.uint32(zlib.crc32(name.encode()))
    for shift, factor in [(16, 0x7FEB352D), (15, 0x846CA68B)]:
        h = (h ^ h >> shift) * np.uint32(factor)
    return ((h ^ h >> 16) >> 8).astype(np.float32) / np.float32(1 << 24)


def build(case: str) -> tuple[Any, dict[str, list[int]]]:
    """The model, and the shape of each tensor that its file holds."""
    kind = getattr(transformers, CASES[case][0])
    config = kind.config_class(vocab_size=WORDS, architectures=[kind.__name__], **CASES[case][1])
    config.eos_token_id = config.bos_token_id = None
    model = kind(config).eval().requires_grad_(False)
    shapes = {}
    # A file has a tied tensor under the name that is not the decoder's.
    named = sorted(
        model.named_parameters(remove_duplicate=False), key=lambda it: "decoder" in it[0]
    )
    for tensor, name in {it[1]: it[0] for it in reversed(named)}.items():
        values = (uniform(name, tensor.numel()) - np.float32(0.5)) * np.float32(0.5)
        is_scale = tensor.dim() == 1 and name.endswith("weight")
        tensor.copy_(torch.from_numpy(values + np.float32(is_scale)).reshape(tensor.shape))
        shapes[re.sub(r"\.\d+\.", ".#.", name)] = list(tensor.shape)
    return model, shapes


def batch() -> dict[str, Any]:
    """Two sequences, of which the second is padded."""
    mask = np.arange(TOKENS) < np.array([[TOKENS], [TOKENS - 8]])
    ids = 8 + (uniform("ids", 2 * TOKENS) * (WORDS - 8)).astype(np.int64).reshape(2, TOKENS)
    return {"input_ids": np.where(mask, ids, 1), "attention_mask": mask.astype(np.int64)}


def results(case: str) -> Settings:
    model, shapes = build(case)
    inputs = {name: torch.from_numpy(array) for name, array in batch().items()}
    if model.config.model_type == "bert":
        inputs["token_type_ids"] = (torch.arange(TOKENS) > 6).long().repeat(2, 1)
    logits = model(**inputs).logits
    real = (logits[inputs["attention_mask"] > 0] if logits.dim() == 3 else logits).flatten()
    places = (uniform("places", SAMPLES) * len(real)).astype(np.int64)
    greedy = []
    if model.can_generate():
        prompt = inputs["input_ids"][:1]
        greedy = model.generate(prompt, max_new_tokens=NEW_TOKENS)[0, TOKENS:].tolist()
    return {
        "config": json.loads(model.config.to_json_string()),
        "tensors": dict(sorted(shapes.items())),
        "logits": [round(it, 6) for it in real[places].tolist()],
        "greedy": greedy,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["record"])
    parser.add_argument("path", type=Path, help="crates/models/tests/it/transformers.jsonl")
    lines = [json.dumps({"name": it} | results(it), separators=(",", ":")) + "\n" for it in CASES]
    parser.parse_args().path.write_text("".join(lines))


if __name__ == "__main__":
    main()
