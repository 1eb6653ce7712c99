"""Embedding, classifying and generating with Hugging Face and GGUF models."""

import functools
import itertools
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._native import InvalidArgument
from ._refusals import require_counts

Name = str | os.PathLike[str]
Weights = Literal["int8", "int4"] | None

# Ctrl-C is seen between calls with this many texts.
TEXTS_PER_CALL = 256


class _TextModel:
    """It pickles as its name and its settings, so each machine must be able to load that."""

    def __init__(self, model: Name, threads: int | None, weights: Weights, **counts: int | None):
        require_counts(threads=threads, **counts)
        self._name = os.path.abspath(model) if os.path.exists(model) else os.fspath(model)
        self._settings: dict[str, Any] = {"threads": threads, "weights": weights, **counts}
        self._options = _native.Options(threads=threads, weights=weights)
        self._model = _native.TextModel(model)

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[str]]:
        return functools.partial(type(self), **self._settings), (self._name,)


class Embedder(_TextModel):
    """Turns texts into vectors, truncated, pooled and normalised as sentence-transformers does.

    ``model`` is a name on the hub, a folder or a GGUF file. Any threads may share one.
    """

    def __init__(
        self,
        model: Name,
        *,
        threads: int | None = None,
        weights: Weights = None,
        max_tokens: int | None = None,
    ) -> None:
        super().__init__(model, threads, weights, max_tokens=max_tokens)
        self._native = _native.Embedder(self._model, self._options, max_tokens)

    def embed(self, texts: str | Iterable[str], prompt: str | None = None) -> NDArray[np.float32]:
        """A row for each text, or a vector for one string. ``prompt`` goes before each."""
        parts = [self._native.embed(part, prompt) for part in _parts(_strings(texts))]
        rows = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return rows[0] if isinstance(texts, str) else rows

    @property
    def truncated(self) -> int:
        """How many texts have been cut short so far."""
        return self._native.truncated()


@dataclass(frozen=True)
class Classification:
    """One text's best label, and its scores in the order of :attr:`Classifier.labels`."""

    label: str
    logits: list[float]
    probabilities: list[float]
    """A regression has none."""


class Classifier(_TextModel):
    """Scores texts or pairs of them. A model with one score for a pair is a reranker."""

    labels: list[str]

    def __init__(
        self,
        model: Name,
        *,
        threads: int | None = None,
        weights: Weights = None,
        max_tokens: int | None = None,
    ) -> None:
        super().__init__(model, threads, weights, max_tokens=max_tokens)
        self._native = _native.Classifier(self._model, self._options, max_tokens)
        self.labels = self._native.labels()

    def classify(
        self, texts: str | Iterable[str], pairs: str | Iterable[str] | None = None
    ) -> list[Classification]:
        """The scores of each text, with its own of ``pairs``. One string pairs with them all."""
        firsts, seconds = _strings(texts), None if pairs is None else _strings(pairs)
        if seconds is not None:
            if isinstance(texts, str):
                firsts *= len(seconds)
            elif isinstance(pairs, str):
                seconds *= len(firsts)
            if len(firsts) != len(seconds):
                raise InvalidArgument(f"there are {len(firsts)} texts, but {len(seconds)} pairs")
        others = itertools.repeat(None) if seconds is None else _parts(seconds)
        return [
            Classification(self.labels[int(np.argmax(logits))], logits, probabilities)
            for part, other in zip(_parts(firsts), others, strict=False)
            for logits, probabilities in self._native.classify(part, other)
        ]

    @property
    def truncated(self) -> int:
        """How many texts or pairs have been cut short so far."""
        return self._native.truncated()


class Generator(_TextModel):
    """Generates text with a decoder. Iterators that are open together share each step."""

    def __init__(
        self,
        model: Name,
        *,
        threads: int | None = None,
        weights: Weights = None,
        context: int | None = None,
    ) -> None:
        super().__init__(model, threads, weights, context=context)
        self._native = _native.Generator(self._model, self._options, context)
        self._numbers = itertools.count()

    def generate(
        self,
        prompt: str | Sequence[Mapping[str, str]],
        *,
        raw: bool = False,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
        stop: str | Sequence[str] = (),
    ) -> Iterator[str]:
        """The pieces of the answer, as they come. Dropping the iterator ends its work.

        ``prompt`` is a text, which goes through any chat template unless ``raw``, or messages with
        a ``role`` and a ``content``. What is not given is as the model's own files say. The same
        ``seed`` samples the same answer, which also ends when the context is full.
        """
        require_counts(max_tokens=max_tokens)
        require_counts(0, top_k=top_k, seed=seed)
        if isinstance(prompt, str):
            tokens = self._model.encode(prompt, raw)
        else:
            tokens = self._model.encode_chat([_message(it) for it in prompt])
        number, stops = next(self._numbers), _strings(stop or ())
        self._native.start(number, tokens, max_tokens, temperature, top_k, top_p, seed, stops)
        pieces = self._follow(number)
        # An iterator that never starts never reaches its `finally`.
        weakref.finalize(pieces, self._native.abandon, number)
        return pieces

    def _follow(self, number: int) -> Iterator[str]:
        try:
            while (piece := self._native.next_piece(number)) is not None:
                if piece:
                    yield piece
        finally:
            self._native.abandon(number)


def _message(message: Mapping[str, str]) -> tuple[str, str]:
    if not isinstance(message, Mapping) or not {"role", "content"} <= set(message):
        raise InvalidArgument(f"the message {message!r} must have a `role` and a `content`")
    return message["role"], message["content"]


def _strings(texts: str | Iterable[str]) -> list[str]:
    found = [texts] if isinstance(texts, str | bytes) else list(texts)
    for place, text in enumerate(found):
        if not isinstance(text, str):
            raise InvalidArgument(f"text {place} is {text!r}, but must be a string")
    return found


def _parts(texts: list[str]) -> list[list[str]]:
    """There is always one, so that no texts still give an array of the right width."""
    return [texts[at : at + TEXTS_PER_CALL] for at in range(0, len(texts) or 1, TEXTS_PER_CALL)]
