"""Products with SciPy's sparse matrices."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._native import InvalidArgument
from ._refusals import require_counts

# Each width of the dense operand has a program, with its own copy of the matrix.
WIDTHS_KEPT = 4


class SparseMatrix:
    """A copy of a SciPy matrix of any format, for products ``matrix @ dense`` in ``float32``."""

    shape: tuple[int, int]

    def __init__(self, matrix: Any, *, threads: int | None = None) -> None:
        require_counts(threads=threads)
        if not hasattr(matrix, "tocoo"):
            raise TypeError(f"it takes a sparse matrix of SciPy's, not {type(matrix).__name__}")
        entries = matrix.tocoo()
        if len(entries.shape) != 2 or max(entries.shape) >= 2**32:
            raise InvalidArgument(
                f"the shape is {entries.shape}, but must be two sizes below 2**32"
            )
        self.shape = entries.shape
        rows, columns = entries.row.astype(np.uint32), entries.col.astype(np.uint32)
        self._entries = rows, columns, _floats("the matrix", entries.data).copy()
        self._threads = threads

    @functools.cached_property
    def _product(self) -> Callable[[int, int | None], _native.SparseProduct]:
        compile_for = functools.partial(_native.SparseProduct, self.shape, *self._entries)
        return functools.lru_cache(WIDTHS_KEPT)(compile_for)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_product"}

    def __matmul__(self, dense: ArrayLike) -> NDArray[np.float32]:
        """The product with a matrix or a vector. The first of each width compiles."""
        x = _floats("the dense operand", dense)
        if x.ndim not in (1, 2) or len(x) != self.shape[1]:
            raise InvalidArgument(
                f"the dense operand is {x.shape}, but the matrix is {self.shape}; "
                f"give a vector or a matrix with {self.shape[1]} rows"
            )
        product = self._product(x.shape[1] if x.ndim == 2 else 1, self._threads).multiply(x)
        return product if x.ndim == 2 else product[:, 0]


def _floats(what: str, values: ArrayLike) -> NDArray[np.float32]:
    array = np.asarray(values)
    if not np.can_cast(array.dtype, np.float32, "same_kind"):
        raise InvalidArgument(f"{what} has the type {array.dtype}, but must hold real numbers")
    return array.astype(np.float32, copy=False)
