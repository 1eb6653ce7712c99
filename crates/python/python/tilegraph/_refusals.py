"""Refusing, by name, the parts of onnxruntime's API that are not here."""

from collections.abc import Iterable

from ._native import InvalidArgument, UnsupportedError


class UnsupportedAttribute(UnsupportedError, AttributeError):
    """It is an ``AttributeError`` too, so that ``hasattr`` works."""


def missing(owner: str, name: str, present: Iterable[str]) -> AttributeError:
    """The error for an attribute that ``owner`` lacks."""
    names = ", ".join(sorted(it for it in present if not it.startswith("_")))
    return UnsupportedAttribute(f"`{owner}.{name}` is not supported; it has {names}")


def require_counts(least: int = 1, /, **counts: int | None) -> None:
    """Raises unless each of those that are given is a whole number of at least ``least``."""
    for name, count in counts.items():
        if count is not None and not (hasattr(count, "__index__") and least <= count < 2**63):
            raise InvalidArgument(f"`{name}` is {count!r}, but must be a whole number from {least}")
