"""Small PyTorch modules, each with something that an exporter merges, folds or leaves unmarked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import nn

SAMPLES, TOKENS, WIDTH, CLASSES, VOCABULARY = 12, 6, 8, 3, 40


class Net(nn.Module):  # type: ignore[misc]
    """A module of these parts, whose forward pass is `compute`."""

    def __init__(self, compute: Callable[[Any, Any], Any], **parts: Any) -> None:
        super().__init__()
        self.compute = compute
        for name, part in parts.items():
            if isinstance(part, nn.Module | nn.Parameter):
                setattr(self, name, part)
            else:
                self.register_buffer(name, part)

    def forward(self, x: Any) -> Any:
        return self.compute(self, x)


@dataclass
class Probe:
    module: Any
    x: Any
    training: bool = False


def rows() -> Any:
    return torch.randn(SAMPLES, WIDTH)


def sequences() -> Any:
    return torch.randn(SAMPLES, TOKENS, WIDTH)


def tokens() -> Any:
    return torch.randint(1, VOCABULARY, (SAMPLES, TOKENS))


def layer(bias: bool = True) -> Any:
    return nn.Linear(WIDTH, WIDTH, bias=bias)


def head() -> Any:
    return nn.Linear(WIDTH, CLASSES)


def zeroed(module: Any, name: str) -> Any:
    nn.init.zeros_(getattr(module, name))
    return module


def buffers() -> Probe:
    net = Net(lambda m, x: m.head((x - m.mean) / m.spread), head=head())
    net.register_buffer("mean", torch.randn(WIDTH))
    net.register_buffer("spread", torch.rand(WIDTH) + 1)
    return Probe(net, rows())


def buffer_matrix() -> Probe:
    turn = torch.randn(WIDTH, WIDTH)
    return Probe(
        Net(lambda m, x: m.head((x @ m.turn.T).mean(1)), head=head(), turn=turn), sequences()
    )


def plain_tensor() -> Probe:
    offset = torch.randn(WIDTH)
    return Probe(Net(lambda m, x: m.head(x + offset), head=head()), rows())


def scalar(value: float) -> Probe:
    heat = nn.Parameter(torch.tensor(value))
    return Probe(Net(lambda m, x: m.head(x) * m.heat + 2.0, head=head(), heat=heat), rows())


def exponential_scale() -> Probe:
    scale = nn.Parameter(torch.tensor(0.3))
    return Probe(Net(lambda m, x: m.head(x) * m.scale.exp(), head=head(), scale=scale), rows())


def fresh_norms() -> Probe:
    parts = [layer(), nn.LayerNorm(WIDTH), nn.Tanh(), layer(), nn.LayerNorm(WIDTH), head()]
    return Probe(nn.Sequential(*parts), rows())


def norms_side_by_side() -> Probe:
    def compute(m: Any, x: Any) -> Any:
        return m.head(m.left(x).tanh() * m.right(x).exp())

    norms = {side: nn.LayerNorm(WIDTH) for side in ["left", "right"]}
    return Probe(Net(compute, head=head(), **norms), rows())


def fresh_encoder() -> Probe:
    block = nn.TransformerEncoderLayer(WIDTH, 2, 16, dropout=0.0, batch_first=True)
    body = nn.TransformerEncoder(block, 3, enable_nested_tensor=False)
    return Probe(Net(lambda m, x: m.head(m.body(x)[:, 0]), body=body, head=head()), sequences())


def lora(x: Any) -> Probe:
    def block() -> Net:
        down, up = nn.Linear(WIDTH, 2, bias=False), nn.Linear(2, WIDTH, bias=False)
        parts = {"base": layer(), "lora_A": down, "lora_B": zeroed(up, "weight")}
        return Net(lambda m, x: (m.base(x) + m.lora_B(m.lora_A(x))).tanh(), **parts)

    def compute(m: Any, x: Any) -> Any:
        return m.head(m.blocks(x).reshape(x.shape[0], -1, WIDTH).mean(1))

    return Probe(Net(compute, blocks=nn.Sequential(block(), block(), block()), head=head()), x)


def zero_biases(x: Any) -> Probe:
    def compute(m: Any, x: Any) -> Any:
        return m.head(m.b(m.a(x).tanh()).reshape(x.shape[0], -1, WIDTH).mean(1))

    a, b = zeroed(layer(), "bias"), zeroed(layer(), "bias")
    return Probe(Net(compute, a=a, b=b, head=head()), x)


def called_twice() -> Probe:
    return Probe(
        Net(lambda m, x: m.head(m.a(m.a(x).tanh()).mean(1)), a=layer(), head=head()), sequences()
    )


def tied_layers(x: Any) -> Probe:
    def compute(m: Any, x: Any) -> Any:
        return m.head(m.b(m.a(x).tanh()).reshape(x.shape[0], -1, WIDTH).mean(1))

    a, b = layer(), layer()
    b.weight = a.weight
    return Probe(Net(compute, a=a, b=b, head=head()), x)


def tied_table(width: int) -> Probe:
    table, out = nn.Embedding(VOCABULARY, width), nn.Linear(width, VOCABULARY, bias=False)
    nn.init.normal_(table.weight, std=0.1)
    out.weight = table.weight
    return Probe(Net(lambda m, x: m.out(m.table(x).tanh()).mean(1), table=table, out=out), tokens())


def positions() -> Probe:
    def compute(m: Any, x: Any) -> Any:
        return m.head((x + m.places(torch.arange(x.shape[1]))).tanh().mean(1))

    return Probe(Net(compute, places=nn.Embedding(10, WIDTH), head=head()), sequences())


def class_token() -> Probe:
    def compute(m: Any, x: Any) -> Any:
        joined = torch.cat([m.token.expand(x.shape[0], -1, -1), x], 1)
        return m.head(m.a(joined).tanh().mean(1))

    token = nn.Parameter(torch.randn(1, 1, WIDTH))
    return Probe(Net(compute, token=token, a=layer(), head=head()), sequences())


def one_plus_scale() -> Probe:
    gain = Net(lambda m, x: x * (1 + m.weight), weight=nn.Parameter(torch.randn(WIDTH) / 4))
    return Probe(nn.Sequential(layer(), gain, head()), rows())


def batch_norm(training: bool) -> Probe:
    norm = nn.BatchNorm1d(WIDTH)
    return Probe(nn.Sequential(layer(), norm, nn.Tanh(), head()), rows(), training)


def batch_norm_twice() -> Probe:
    def compute(m: Any, x: Any) -> Any:
        return m.head(m.norm(m.a(x).tanh()) * m.norm(x.sin()))

    module = Net(compute, a=layer(), norm=nn.BatchNorm1d(WIDTH), head=head())
    return Probe(module, rows(), training=True)


def softmax() -> Probe:
    return Probe(nn.Sequential(layer(), nn.Tanh(), head(), nn.Softmax(-1)), rows())


def transformer(kind: str, pretrained: bool) -> Probe:
    """A tiny model of a real architecture. Noise makes its weights all differ, as training does."""
    sizes = {"vocab_size": VOCABULARY, "hidden_size": 16, "num_attention_heads": 2}
    sizes |= {"num_hidden_layers": 2, "max_position_embeddings": 16, "intermediate_size": 24}
    config = transformers.AutoConfig.for_model(kind, use_cache=False, pad_token_id=None, **sizes)
    config.tie_word_embeddings = True
    if kind == "bert":
        config.num_labels = CLASSES
        model = transformers.AutoModelForSequenceClassification.from_config(config)
    else:
        model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters() if pretrained else []:
        parameter.data += torch.randn_like(parameter) / 20

    def compute(m: Any, x: Any) -> Any:
        logits = m.model(input_ids=x, attention_mask=(x > 2).long()).logits
        return logits if kind == "bert" else logits.mean(1)

    x = tokens()
    x[:, 0] = 5
    return Probe(Net(compute, model=model), x)


PROBES: dict[str, Callable[[], Probe]] = {
    "buffers": buffers,
    "buffer_matrix": buffer_matrix,
    "plain_tensor": plain_tensor,
    "scalar": lambda: scalar(1.5),
    "scalar_like_a_constant": lambda: scalar(2.0),
    "scalar_of_one": lambda: scalar(1.0),
    "exponential_scale": exponential_scale,
    "fresh_norms": fresh_norms,
    "norms_side_by_side": norms_side_by_side,
    "fresh_encoder": fresh_encoder,
    "lora_rows": lambda: lora(rows()),
    "lora_sequences": lambda: lora(sequences()),
    "zero_biases_rows": lambda: zero_biases(rows()),
    "zero_biases_sequences": lambda: zero_biases(sequences()),
    "called_twice": called_twice,
    "tied_rows": lambda: tied_layers(rows()),
    "tied_sequences": lambda: tied_layers(sequences()),
    "tied_small_table": lambda: tied_table(8),
    "tied_large_table": lambda: tied_table(256),
    "positions": positions,
    "class_token": class_token,
    "one_plus_scale": one_plus_scale,
    "batch_norm_training": lambda: batch_norm(training=True),
    "batch_norm_evaluating": lambda: batch_norm(training=False),
    "batch_norm_twice": batch_norm_twice,
    "softmax": softmax,
    "bert": lambda: transformer("bert", pretrained=True),
    "bert_fresh": lambda: transformer("bert", pretrained=False),
    "gpt2": lambda: transformer("gpt2", pretrained=True),
    "gpt2_fresh": lambda: transformer("gpt2", pretrained=False),
    "llama": lambda: transformer("llama", pretrained=True),
    "llama_fresh": lambda: transformer("llama", pretrained=False),
}
