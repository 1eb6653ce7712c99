"""The everyday part of onnxruntime's API."""

import contextlib
import enum
import os
import typing
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._native import FileError, InvalidArgument, UnsupportedError
from ._refusals import missing, require_counts

PROVIDER = "CPUExecutionProvider"

Source = str | os.PathLike[str] | bytes


def get_available_providers() -> list[str]:
    """The one provider that there is."""
    return [PROVIDER]


def get_device() -> str:
    """Always ``"CPU"``."""
    return "CPU"


class GraphOptimizationLevel(enum.IntEnum):
    """The lowest computes each operator as it is written. The others all recognise and fuse."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


@dataclass
class SessionOptions:
    """Options for an :class:`InferenceSession`. Any other of onnxruntime's is refused."""

    intra_op_num_threads: int = 0
    """The threads of a run, or with 0 one for each core that the process may use."""
    inter_op_num_threads: int = 0
    """It does nothing, as in onnxruntime's default mode: operators run one after another."""
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL

    if not typing.TYPE_CHECKING:

        def __getattr__(self, name):
            raise missing("SessionOptions", name, self.__dataclass_fields__)

        def __setattr__(self, name, value):
            if name not in self.__dataclass_fields__:
                raise missing("SessionOptions", name, self.__dataclass_fields__)
            super().__setattr__(name, value)


class RunOptions:
    """Only what clients give by default is accepted, and it changes nothing."""

    terminate = False

    def __setattr__(self, name: str, value: object) -> None:
        raise UnsupportedError(f"setting `RunOptions.{name}` is not supported; leave it out")

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Takes the key about onnxruntime's arena, which tilegraph has no use for."""
        if key != "memory.enable_memory_arena_shrinkage":
            raise UnsupportedError(f"the run's option `{key}` is not supported; leave it out")


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, as the model declares it."""

    name: str
    type: str | None
    """Such as ``"tensor(float)"``."""
    shape: list[int | str | None]
    """Each size, or its name, or ``None`` if it has neither."""


@dataclass(frozen=True)
class ModelMetadata:
    """What a model says about itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Runs an ONNX model, from its path or its bytes, on inputs of any shapes.

    Any threads may share one. It works in a forked child, and can be pickled: the pickle holds the
    whole model, or its path if it has external data.
    """

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, dict[str, Any]]] | None = None,
        provider_options: Sequence[dict[str, Any]] | None = None,
        **others: object,
    ) -> None:
        for name in others:
            raise UnsupportedError(f"the argument `{name}` is not supported; leave it out")
        _check_providers(providers or (), provider_options or ())
        self._options = _own_copy(sess_options or SessionOptions())
        self._model = load_model(path_or_bytes)
        self._source: str | bytes
        if isinstance(path_or_bytes, bytes):
            self._source = path_or_bytes
        else:
            self._source = os.path.abspath(path_or_bytes)
        self._stamps = {file: _stamp(file) for file in map(os.path.abspath, self._model.files())}
        options = _native.Options(
            threads=self._options.intra_op_num_threads or None,
            fusion=self._options.graph_optimization_level > 0,
        )
        self._run = _native.Session(self._model, options).run

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[NDArray[Any]]:
        """The named outputs, or with ``None`` all of them.

        A contiguous array of the declared type is read where it lies, so no other thread may write
        it meanwhile. The first run of a shape may compile. Ctrl-C stops a run at its next step.
        """
        if run_options is not None and getattr(run_options, "terminate", True):
            raise UnsupportedError("`run_options` with any effect is not supported; leave it out")
        if isinstance(output_names, str):
            raise TypeError(f"`output_names` must be a list, such as [{output_names!r}], or None")
        if type(input_feed) is not dict or list in map(type, input_feed.values()):
            return self._run(output_names, self._with_arrays(input_feed))
        return self._run(output_names, input_feed)

    def _with_arrays(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """A list has no type of its own, so it takes the input's if that changes no number."""
        if not isinstance(feed, Mapping):
            raise TypeError(f"`input_feed` must be a dictionary, not {type(feed).__name__}")
        arrays = dict(feed)
        for port in self.get_inputs() + self.get_overridable_initializers():
            if port.type and isinstance(arrays.get(port.name), list):
                with contextlib.suppress(TypeError, ValueError), np.errstate(invalid="ignore"):
                    given = np.asarray(arrays[port.name])
                    typed = given.astype(port.type.removeprefix("tensor(").removesuffix(")"))
                    arrays[port.name] = typed if np.array_equal(typed, given) else given
        return arrays

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run must be given."""
        return [NodeArg(*port) for port in self._model.ports()[0]]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default."""
        return [NodeArg(*port) for port in self._model.ports()[1]]

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the order in which a run gives them."""
        return [NodeArg(*port) for port in self._model.ports()[2]]

    def get_modelmeta(self) -> ModelMetadata:
        """What the model says about itself."""
        fields = self._model.metadata()
        return ModelMetadata(*fields[:6], dict(fields[6]))

    def get_providers(self) -> list[str]:
        """The one provider that there is."""
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """That provider has none."""
        return {PROVIDER: {}}

    def get_session_options(self) -> SessionOptions:
        """A copy of its options."""
        return _own_copy(self._options)

    def __reduce__(self) -> tuple[Any, ...]:
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                raise FileError(f"{path} has changed since it was loaded; load it again")
        source = self._source
        if len(self._stamps) > 1:
            return type(self), (source, self._options), {"checksum": _checksum(self._stamps)}
        if isinstance(source, str):
            with open(source, "rb") as file:
                source = file.read()
        return type(self), (source, self._options)

    def __setstate__(self, state: dict[str, int]) -> None:
        if _checksum(self._stamps) != state["checksum"]:
            raise FileError(f"{self._source!r} or its data has changed since it was pickled")

    if not typing.TYPE_CHECKING:

        def __getattr__(self, name):
            raise missing("InferenceSession", name, dir(type(self)))


def load_model(source: Source) -> _native.OnnxModel:
    """The model in a file, or in the bytes of one."""
    if isinstance(source, bytes):
        return _native.OnnxModel.from_bytes(source)
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"a model is a path or bytes, not {type(source).__name__}")
    return _native.OnnxModel.load(source)


def _stamp(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _checksum(paths: Iterable[str]) -> int:
    checksum = 0
    for path in sorted(paths):
        with open(path, "rb") as file:
            while part := file.read(1 << 20):
                checksum = zlib.crc32(part, checksum)
    return checksum


def _own_copy(options: SessionOptions) -> SessionOptions:
    """It may be onnxruntime's own object, as when only the session's class is replaced."""
    if not hasattr(options, "intra_op_num_threads"):
        raise TypeError(f"`sess_options` must be SessionOptions, not {type(options).__name__}")
    require_counts(0, intra_op_num_threads=options.intra_op_num_threads)
    if not isinstance(options, SessionOptions):
        for name in ("enable_profiling", "optimized_model_filepath"):
            if getattr(options, name):
                raise UnsupportedError(f"`SessionOptions.{name}` is not supported; leave it unset")
    level = int(options.graph_optimization_level)
    if level not in list(GraphOptimizationLevel):
        raise InvalidArgument(f"`graph_optimization_level` is {level}, which is not a level")
    return SessionOptions(
        options.intra_op_num_threads, options.inter_op_num_threads, GraphOptimizationLevel(level)
    )


def _check_providers(
    providers: Sequence[str | tuple[str, dict[str, Any]]], options: Sequence[dict[str, Any]]
) -> None:
    pairs: list[Any] = [(it, {}) if isinstance(it, str) else it for it in _listed(providers)]
    for name, _ in pairs:
        if name != PROVIDER:
            raise UnsupportedError(f"the provider `{name}` is not supported; use {PROVIDER}")
    for key in (key for given in [*options, *(it[1] for it in pairs)] for key in given or ()):
        raise UnsupportedError(f"the provider's option `{key}` is not supported; leave it out")


def _listed(providers: Sequence[Any]) -> Sequence[Any]:
    return [providers] if isinstance(providers, str) else providers
