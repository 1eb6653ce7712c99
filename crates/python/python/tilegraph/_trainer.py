"""Training an ONNX model."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from numpy.typing import ArrayLike, NDArray

from . import _native
from ._native import InvalidArgument
from ._refusals import require_counts
from ._session import Source, load_model

_NO_LIMIT = 1e30

Loss = Literal[
    "cross-entropy",
    "binary-cross-entropy",
    "soft-cross-entropy",
    "squared-error",
    "l1",
    "l1-norm",
    "output",
]


class Trainer:
    """Trains an ONNX model on a loss of its first output.

    ``example`` has the inputs of one batch, for their shapes. Later batches may have any number
    of samples, but no other size may change. A model whose file fixes that number takes a larger
    batch in parts, and any other takes it whole. ``freeze`` and ``train_only`` are patterns of
    weights' names, in which ``*`` is any run of characters. Formulas and defaults are PyTorch's.
    """

    def __init__(
        self,
        model: Source,
        example: Mapping[str, ArrayLike],
        *,
        loss: Loss,
        learning_rate: float,
        optimizer: Literal["sgd", "adam", "adamw", "lamb"] = "adamw",
        weight_decay: float | None = None,
        momentum: float | None = None,
        clip_norm: float | None = None,
        precision: Literal["half", "bf16"] | None = None,
        freeze: str | Sequence[str] = (),
        train_only: str | Sequence[str] = (),
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        require_counts(threads=threads)
        require_counts(0, seed=seed)
        if momentum is not None and optimizer != "sgd":
            raise InvalidArgument(f"`momentum` is for sgd, not {optimizer}; leave it out")
        training = _native.Training(
            loss,
            optimizer,
            learning_rate,
            weight_decay=weight_decay,
            momentum=momentum,
            # Clipping takes the norm, which shows a gradient that is not finite before it is used.
            clip_norm=_NO_LIMIT if clip_norm is None else clip_norm,
            precision=precision,
            freeze=[freeze] if isinstance(freeze, str) else freeze,
            train_only=[train_only] if isinstance(train_only, str) else train_only,
            seed=seed,
        )
        options = _native.Options(threads=threads)
        self._native = _native.Trainer(load_model(model), dict(example), training, options)

    def step(self, inputs: Mapping[str, ArrayLike], labels: ArrayLike | None = None) -> float:
        """Updates the weights once, and gives the loss from before that.

        A loss or a gradient that is not finite raises, and changes no trained weight. Ctrl-C waits
        for a step.
        """
        if labels is not None and "labels" in inputs:
            raise InvalidArgument("`labels` is given twice; leave it out of the inputs")
        return self._native.step({**inputs} if labels is None else {**inputs, "labels": labels})

    @property
    def steps(self) -> int:
        """How many steps it has taken, with those of any checkpoint."""
        return self._native.steps()

    def weights(self) -> dict[str, NDArray[Any]]:
        """A copy of each weight that training changes."""
        return dict(self._native.weights())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the trained model for inference, whole or not at all, in place of any file."""
        self._native.save(path)

    def save_checkpoint(self, path: str | os.PathLike[str]) -> None:
        """Writes the weights and the optimiser's state. It replaces only a checkpoint."""
        self._native.save_checkpoint(path)

    def restore_checkpoint(self, path: str | os.PathLike[str]) -> None:
        """Goes on from a checkpoint of the same model and optimiser."""
        self._native.restore_checkpoint(path)
