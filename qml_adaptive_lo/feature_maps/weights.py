"""Named weights, and the patterns that freeze some of them."""

import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from .._checks import as_reals
from .._types import RealArray


class NamedWeights(Mapping[str, float]):
    """A read-only dictionary of weights, over a vector of their values."""

    def __init__(self, names: tuple[str, ...], vector: RealArray) -> None:
        self.names, self.vector = names, vector

    @classmethod
    def of(cls, weights: Mapping[Any, Any]) -> "NamedWeights":
        """Check and copy a mapping. A key is a name, or a parameter object that has one."""
        if isinstance(weights, NamedWeights):
            return weights
        names = as_names(weights, "The keys of weights")
        values = [
            as_reals(v, f"weights[{n!r}]") for n, v in zip(names, weights.values(), strict=True)
        ]
        for name, value in zip(names, values, strict=True):
            if value.size != 1:
                raise ValueError(
                    f"weights[{name!r}] must be one number; got shape {value.shape}. Give each "
                    "weight a name of its own, or pass all weights as one array."
                )
        return cls(names, read_only(np.array([value.item() for value in values])))

    def __getitem__(self, name: str) -> float:
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return repr(self._by_name)

    def __reduce__(self) -> tuple[Any, ...]:
        return NamedWeights.of, (dict(zip(self.names, self.vector.tolist(), strict=True)),)

    @cached_property
    def _by_name(self) -> dict[str, float]:
        return dict(zip(self.names, self.vector.tolist(), strict=True))


Weights: TypeAlias = RealArray | NamedWeights | None


def read_only(array: RealArray) -> RealArray:
    """Return a copy that cannot be edited."""
    private = array.copy()
    private.flags.writeable = False
    return private


def as_names(items: Any, what: str) -> tuple[str, ...]:
    """Return distinct names, given as text or as parameter objects that have a `name`."""
    names = tuple(getattr(item, "name", item) for item in items) if np.iterable(items) else (None,)
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ValueError(f"{what} must be names, each given once; got {reprlib.repr(items)}.")
    return tuple(map(str, names))


def as_patterns(frozen: Any) -> tuple[str, ...]:
    """Return the `frozen` parameter as a tuple. None is empty, and one pattern needs no list."""
    if frozen is None:
        return ()
    return (frozen,) if isinstance(frozen, str) else as_names(frozen, "frozen")


def trainable_mask(names: Sequence[str], frozen: Sequence[str]) -> np.ndarray:
    """Return False for each weight that `frozen` names, or matches with a shell pattern."""
    mask, places = np.ones(len(names), dtype=bool), {name: i for i, name in enumerate(names)}
    for pattern in frozen:
        # An exact name comes first, since a name such as theta[0] is also a pattern.
        if pattern in places:
            mask[places[pattern]] = False
        elif matches := [i for i, name in enumerate(names) if fnmatchcase(name, pattern)]:
            mask[matches] = False
        else:
            raise ValueError(
                f"frozen holds {pattern!r}, which matches no weight. Use a name or a shell pattern "
                f"from weight_names: {reprlib.repr(list(names))}."
            )
    return mask


def in_numeric_order(names: Iterable[str]) -> tuple[str, ...]:
    """Sort names with their numbers read as numbers, so that x2 comes before x10."""

    def key(name: str) -> tuple[list[Any], str]:
        parts = re.split(r"(\d+)", name)
        return [int(part) if i % 2 else part for i, part in enumerate(parts)], name

    return tuple(sorted(names, key=key))
