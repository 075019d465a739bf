"""Sequence parameters of the Python calls."""

from collections.abc import Iterable, Mapping
from typing import Any


def to_list(items: object) -> list[Any]:
    """A single value, such as a string, a path, a number or a mapping, becomes a list of that one item."""
    if isinstance(items, Iterable) and not isinstance(items, str | Mapping):
        return list(items)
    return [items]
