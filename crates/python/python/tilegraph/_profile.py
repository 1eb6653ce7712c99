"""What a model costs on a machine of tiles."""

import html
import os
from collections.abc import Mapping, Sequence
from typing import Literal

from . import _native
from ._native import InvalidArgument
from ._refusals import require_counts


class Profile:
    """What :func:`profile` gives. It prints as a summary, and shows its page in a notebook.

    Its figures are modelled, not measured on hardware.
    """

    fits: bool
    """Whether no tile overflows."""
    cycles: int
    seconds: float
    """The time of a run, or of a whole update."""
    samples_per_second: float | None
    """Over all the replicas, if the inputs agree on a first dimension of samples."""
    max_tile_memory: int
    """The bytes on the fullest tile."""
    total_memory: int

    def __init__(self, native: _native.Profile) -> None:
        self._native = native
        self.fits, self.cycles, self.seconds, *memory = native.figures()
        self.max_tile_memory, self.total_memory = memory
        self.samples_per_second = native.samples_per_second()

    def to_json(self) -> str:
        """What ``profile.json`` holds, which ``tilegraph profile`` and ``compare`` read."""
        return self._native.json()

    def to_html(self) -> str:
        """The whole page, which loads nothing else."""
        return self._native.html()

    def __str__(self) -> str:
        return self._native.text()

    def __repr__(self) -> str:
        return f"<Profile fits={self.fits} cycles={self.cycles:,} tile={self.max_tile_memory:,} B>"

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and script apart from the notebook's.
        return (
            '<iframe title="tilegraph profile" sandbox="allow-scripts" style="width: 100%; '
            f'height: 800px; border: 0" srcdoc="{html.escape(self.to_html())}"></iframe>'
        )


def profile(
    model: str | os.PathLike[str],
    target: str | os.PathLike[str] = "mk2",
    *,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    chips: int | None = None,
    precision: Literal["half", "bf16"] | None = None,
    weights: Literal["int8", "int4"] | None = None,
    partials: Literal["half", "float"] = "float",
    memory_proportion: float | Sequence[float] = 0.6,
    place: Mapping[str, int] | None = None,
    pipeline: bool = False,
    accumulate: int = 1,
    replicas: int = 1,
    optimizer: Literal["sgd", "adam", "adamw", "lamb"] | None = None,
    optimizer_state: Literal["on-chip", "off-chip"] = "on-chip",
    recompute: bool = False,
) -> Profile:
    """Says whether a model fits a target, and what it costs there. It needs no data.

    ``model`` is an ONNX file, whose sizes ``dims`` gives by name or ``shapes`` by input; or a
    folder or a name on the hub, whose ``dims`` are ``batch`` and ``sequence``. ``target`` is
    ``mk1``, ``mk2``, ``bow``, ``c600`` or a ``.toml`` file. With an ``optimizer`` the profile is of
    an update in training. The rest are the flags of ``tilegraph profile``, with ``chips`` for
    ``--ipus``.
    """
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"`model` must be a path or a name, not {type(model).__name__}")
    dims, place = dict(dims or {}), place or {}
    require_counts(chips=chips, accumulate=accumulate, replicas=replicas)
    require_counts(0, **{**dims, **place})
    for name, shape in (shapes or {}).items():
        require_counts(0, **{f"{name}[{dim}]": size for dim, size in enumerate(shape)})
    training = None
    if optimizer:
        training = _native.Training(
            "l1-norm", optimizer, 0.01, precision=precision, optimizer_state=optimizer_state
        )
    elif recompute or optimizer_state != "on-chip":
        raise InvalidArgument(
            "`recompute` and `optimizer_state` are for training; give `optimizer`"
        )
    elif accumulate > 1 and not pipeline:
        raise InvalidArgument(
            "`accumulate` counts the micro-batches of an update or of a pipeline; give `optimizer`"
            " or `pipeline`"
        )
    if isinstance(memory_proportion, int | float):
        memory_proportion = [memory_proportion]
    options = _native.Options(weights=weights, precision=None if training else precision)
    options = options.on_machine(
        os.fspath(target),
        chips,
        partials,
        memory_proportion,
        list(place.items()),
        pipeline,
        replicas,
        recompute,
    )
    return Profile(
        _native.Profile.of(model, dims, dict(shapes or {}), options, training, accumulate)
    )
