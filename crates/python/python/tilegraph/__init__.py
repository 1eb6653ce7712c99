"""Runs ONNX and Hugging Face models on a CPU, and profiles them for machines of tiles.

``import tilegraph as ort`` stands in for onnxruntime. tilegraph is independent of Graphcore, and
the figures of a profile are modelled, not measured on hardware.
"""

import os
import typing

from . import _native, _refusals
from ._native import (
    Error,
    FileError,
    InternalError,
    InvalidArgument,
    UnsupportedError,
    __version__,
)
from ._profile import Profile, profile
from ._session import (
    GraphOptimizationLevel,
    InferenceSession,
    ModelMetadata,
    NodeArg,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
)
from ._sparse import SparseMatrix
from ._text import Classification, Classifier, Embedder, Generator
from ._trainer import Trainer

__all__ = [
    "Classification",
    "Classifier",
    "Embedder",
    "Error",
    "FileError",
    "Generator",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InternalError",
    "InvalidArgument",
    "ModelMetadata",
    "NodeArg",
    "Profile",
    "RunOptions",
    "SessionOptions",
    "SparseMatrix",
    "Trainer",
    "UnsupportedError",
    "__version__",
    "get_available_providers",
    "get_device",
    "profile",
]

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_native.before_fork,
        after_in_parent=lambda: _native.after_fork(False),
        after_in_child=lambda: _native.after_fork(True),
    )

if not typing.TYPE_CHECKING:

    def __getattr__(name):
        raise _refusals.missing("tilegraph", name, __all__)
