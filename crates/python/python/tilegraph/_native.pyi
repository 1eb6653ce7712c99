import os
from collections.abc import Sequence
from typing import Any, final

from numpy.typing import NDArray

__all__ = [
    "Classifier",
    "Embedder",
    "Error",
    "FileError",
    "Generator",
    "InternalError",
    "InvalidArgument",
    "OnnxModel",
    "Options",
    "Profile",
    "Session",
    "SparseProduct",
    "TextModel",
    "Trainer",
    "Training",
    "UnsupportedError",
    "__version__",
    "after_fork",
    "before_fork",
]
__version__: str

_Path = str | os.PathLike[str]

class Error(Exception): ...
class InvalidArgument(Error): ...
class UnsupportedError(Error): ...
class FileError(Error): ...
class InternalError(Error): ...

def before_fork() -> None: ...
def after_fork(is_child: bool) -> None: ...

@final
class Options:
    def __new__(
        cls,
        *,
        threads: int | None = None,
        fusion: bool = True,
        weights: str | None = None,
        precision: str | None = None,
    ) -> Options: ...
    def on_machine(
        self,
        target: str,
        chips: int | None,
        partials: str,
        memory_proportion: Sequence[float],
        place: Sequence[tuple[str, int]],
        pipeline: bool,
        replicas: int,
        recompute: bool,
    ) -> Options: ...

@final
class OnnxModel:
    @staticmethod
    def load(path: _Path) -> OnnxModel: ...
    @staticmethod
    def from_bytes(data: bytes) -> OnnxModel: ...
    def ports(self) -> list[list[tuple[str, str | None, list[int | str | None]]]]: ...
    def files(self) -> list[os.PathLike[str]]: ...
    def metadata(self) -> tuple[str, str, str, str, str, int, list[tuple[str, str]]]: ...

@final
class Session:
    def __new__(cls, model: OnnxModel, options: Options) -> Session: ...
    def run(self, names: Sequence[str] | None, feed: dict[str, Any]) -> list[NDArray[Any]]: ...

@final
class Training:
    def __new__(
        cls,
        loss: str,
        optimizer: str,
        learning_rate: float,
        *,
        weight_decay: float | None = None,
        momentum: float | None = None,
        clip_norm: float | None = None,
        precision: str | None = None,
        freeze: Sequence[str] = ...,
        train_only: Sequence[str] = ...,
        seed: int = 0,
        optimizer_state: str = "on-chip",
    ) -> Training: ...

@final
class Trainer:
    def __new__(
        cls,
        model: OnnxModel,
        example: dict[str, Any],
        training: Training,
        options: Options,
    ) -> Trainer: ...
    def step(self, batch: dict[str, Any]) -> float: ...
    def steps(self) -> int: ...
    def weights(self) -> list[tuple[str, NDArray[Any]]]: ...
    def save(self, path: _Path) -> None: ...
    def save_checkpoint(self, path: _Path) -> None: ...
    def restore_checkpoint(self, path: _Path) -> None: ...

@final
class Profile:
    @staticmethod
    def of(
        model: _Path,
        dims: dict[str, int],
        shapes: dict[str, Sequence[int]],
        options: Options,
        training: Training | None,
        batches: int,
    ) -> Profile: ...
    def figures(self) -> tuple[bool, int, float, int, int]: ...
    def samples_per_second(self) -> float | None: ...
    def text(self) -> str: ...
    def json(self) -> str: ...
    def html(self) -> str: ...

@final
class SparseProduct:
    def __new__(
        cls,
        shape: tuple[int, int],
        rows: NDArray[Any],
        columns: NDArray[Any],
        values: NDArray[Any],
        width: int,
        threads: int | None,
    ) -> SparseProduct: ...
    def multiply(self, dense: NDArray[Any]) -> NDArray[Any]: ...

@final
class TextModel:
    def __new__(cls, name: _Path) -> TextModel: ...
    def encode(self, text: str, is_raw: bool) -> list[int]: ...
    def encode_chat(self, messages: Sequence[tuple[str, str]]) -> list[int]: ...

@final
class Embedder:
    def __new__(cls, model: TextModel, options: Options, max_tokens: int | None) -> Embedder: ...
    def embed(self, texts: Sequence[str], prompt: str | None) -> NDArray[Any]: ...
    def truncated(self) -> int: ...

@final
class Classifier:
    def __new__(cls, model: TextModel, options: Options, max_tokens: int | None) -> Classifier: ...
    def labels(self) -> list[str]: ...
    def classify(
        self, texts: Sequence[str], pairs: Sequence[str] | None
    ) -> list[tuple[list[float], list[float]]]: ...
    def truncated(self) -> int: ...

@final
class Generator:
    def __new__(cls, model: TextModel, options: Options, context: int | None) -> Generator: ...
    def start(
        self,
        number: int,
        prompt: Sequence[int],
        max_tokens: int | None,
        temperature: float | None,
        top_k: int | None,
        top_p: float | None,
        seed: int,
        stop: Sequence[str],
    ) -> None: ...
    def abandon(self, number: int) -> None: ...
    def next_piece(self, number: int) -> str | None: ...
