"""Evaluate and differentiate the angles of a circuit that were written as SymPy expressions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._numerics.gates import RowAngles
from .._types import Counts, IntArray, RealArray
from .angles import Angles
from .circuit import Circuit
from .expressions import Factor, Forms, function_of, variable_names

Product = tuple[Factor, ...]

_ROUNDING = 1e-12  # an imaginary part below this is taken for rounding
_MOST_KNOWN = 2000  # outcomes whose coefficients are kept
_SPARSITY = 64  # an encoding with more entries than this for each term is kept as a sparse matrix


class Kind(IntEnum):
    """What a name in an expression stands for."""

    FEATURE = 0
    WEIGHT = 1
    COUNT = 2


class _Group(NamedTuple):
    """Products that differ only in the variables that they read."""

    forms: Forms
    kinds: tuple[Kind, ...]  # of each argument
    slots: IntArray  # (arguments, products): the position of each variable among its kind
    places: IntArray  # the position of each product in the result


class Products:
    """A list of products of factors, evaluated with one call for each form.

    The `variables` of its methods are a (rows, features) array, the weights and the counts.
    """

    def __init__(self, products: Sequence[Product], names: Mapping[str, tuple[Kind, int]]) -> None:
        members = defaultdict(list)
        for place, product in enumerate(products):
            forms = tuple((factor.form, len(factor.names)) for factor in product)
            arguments = [names[name] for factor in product for name in factor.names]
            kinds, slots = tuple(kind for kind, _ in arguments), [slot for _, slot in arguments]
            members[forms, kinds].append([place, *slots])
        tables = {key: np.array(table, dtype=np.int64).T for key, table in members.items()}
        self._groups = [_Group(*key, table[1:], table[0]) for key, table in tables.items()]
        self.size = len(products)

    def values(self, variables: Sequence[RealArray]) -> RealArray:
        """Return a (rows, products) array. It holds NaN where a product is not real."""
        result = np.empty((len(variables[Kind.FEATURE]), self.size))
        for group in self._groups:
            result[:, group.places] = _evaluate(group, variables)
        return result

    def by_features(self, variables: Sequence[RealArray], d_values: RealArray) -> RealArray:
        """Turn derivatives by `values` into derivatives by each row's features."""
        total = np.zeros_like(variables[Kind.FEATURE])
        for slots, part in self._parts(variables, d_values, Kind.FEATURE):
            np.add.at(total.T, slots, part.T)
        return total

    def by_weights(self, variables: Sequence[RealArray], d_values: RealArray) -> RealArray:
        """Turn derivatives by `values` into derivatives by the weights."""
        total = np.zeros(len(variables[Kind.WEIGHT]))
        for slots, part in self._parts(variables, d_values, Kind.WEIGHT):
            total += _sums(slots, part.sum(axis=0), len(total))
        return total

    def _parts(
        self, variables: Sequence[RealArray], d_values: RealArray, kind: Kind
    ) -> Iterator[tuple[IntArray, RealArray]]:
        for group in self._groups:
            for argument, slots in enumerate(group.slots):
                if group.kinds[argument] == kind:
                    derivative = _evaluate(group, variables, argument)
                    if not np.isfinite(derivative).all():
                        raise ValueError(
                            f"An angle has no finite derivative by a {kind.name.lower()} here, as "
                            "sqrt(x) has none at 0. Move the data or the weights off that point."
                        )
                    yield slots, d_values[:, group.places] * derivative


class Formulas:
    """Splits each term of each angle into a signal and a coefficient, so that for each row

        angles = offsets,    angles[varying] += signals @ encoding

    A *signal* is the product of a term's factors that read a feature. The other factors are its
    *coefficient*, which all rows share. It is an entry of the encoding, or else an offset.
    """

    def __init__(self, circuit: Circuit, features: Sequence[str], weights: Sequence[str]) -> None:
        self.feature_names, self.weight_names = tuple(features), tuple(weights)
        counts = circuit.count_names
        names = {
            name: (kind, slot)
            for kind, each in zip(Kind, (features, weights, counts), strict=True)
            for slot, name in enumerate(each)
        }
        coefficients: dict[Product, int] = {}
        signals: dict[Product, int] = {(): 0}  # the constant signal, whose row is the offsets
        terms, numbers, feature_set = [], [], set(features)
        for angle, expression in enumerate(circuit.expressions):
            for number, factors in expression:
                signal = tuple(each for each in factors if feature_set.intersection(each.names))
                rest = tuple(factor for factor in factors if factor not in signal)
                row = signals.setdefault(signal, len(signals))
                terms.append((angle, row, coefficients.setdefault(rest, len(coefficients))))
                numbers.append(number)
        angles, rows, self.sources = np.array(terms, dtype=np.int64).reshape(-1, 3).T
        self.numbers, self.num_angles = np.array(numbers), circuit.num_angles
        self.use_counts = not variable_names(circuit.expressions).isdisjoint(counts)
        self.varying = np.unique(angles[rows > 0])
        self.coefficients = Products(list(coefficients), names)
        self.signals = Products(list(signals)[1:], names)
        # Each term adds to one entry of the offsets, or of the encoding that follows them.
        entries = (rows - 1) * len(self.varying) + np.searchsorted(self.varying, angles)
        self.targets = np.where(rows > 0, self.num_angles + entries, angles)

    @cached_property
    def in_encoding(self) -> tuple[IntArray, IntArray, IntArray]:
        """The terms that have a signal, and the row and the column of each in the encoding."""
        terms = np.flatnonzero(self.targets >= self.num_angles)
        rows, columns = np.divmod(self.targets[terms] - self.num_angles, len(self.varying) or 1)
        return terms, rows, columns

    @property
    def entries(self) -> int:
        """The numbers that the encoding holds. If it is sparse, that is one for each term."""
        dense, terms = self.signals.size * len(self.varying), len(self.in_encoding[0])
        return dense if dense <= _SPARSITY * terms else terms


class FormulaAngles(Angles):
    """A circuit's formulas under fixed weights."""

    def __init__(self, formulas: Formulas, weights: RealArray) -> None:
        self._formulas, self._weights = formulas, weights
        self.varying, self.use_counts = formulas.varying, formulas.use_counts

    def of_rows(self, features: RealArray, counts: Counts) -> RowAngles:
        encoding, offsets = self._coefficients(counts)
        signals = self._formulas.signals.values(self._variables(features, counts))
        return RowAngles(offsets, self.varying, np.ascontiguousarray(signals @ encoding))

    def by_features(self, features: RealArray, counts: Counts, d_angles: RealArray) -> RealArray:
        d_signals = d_angles[:, self.varying] @ self._coefficients(counts)[0].T
        return self._formulas.signals.by_features(self._variables(features, counts), d_signals)

    def by_weights(self, features: RealArray, counts: Counts, d_angles: RealArray) -> RealArray:
        """Return the derivative by the weights, through the signals and the coefficients."""
        formulas, variables = self._formulas, self._variables(features, counts)
        signals, d_phases = formulas.signals.values(variables), d_angles[:, self.varying]
        encoding, (terms, rows, columns) = self._coefficients(counts)[0], formulas.in_encoding
        d_terms = d_angles.sum(axis=0).take(formulas.targets, mode="clip")  # right for the offsets
        if isinstance(encoding, np.ndarray):
            d_terms[terms] = (signals.T @ d_phases)[rows, columns]
        else:
            d_terms[terms] = np.einsum("rt,rt->t", signals[:, rows], d_phases[:, columns])
        d_values = _sums(formulas.sources, formulas.numbers * d_terms, formulas.coefficients.size)
        direct = formulas.coefficients.by_weights(variables, d_values[None])
        return direct + formulas.signals.by_weights(variables, d_phases @ encoding.T)

    @cached_property
    def _known(self) -> dict[Counts, tuple[Any, RealArray]]:
        """The results of `_coefficients` so far. Angles saved in format 2 lack this attribute."""
        return {}

    def _coefficients(self, counts: Counts) -> tuple[Any, RealArray]:
        """Return the (signals, varying) encoding, dense or sparse, and the offsets."""
        key = counts if self.use_counts else ()
        if (found := self._known.get(key)) is None:
            formulas, start = self._formulas, self._formulas.num_angles
            shape = formulas.signals.size, len(self.varying)
            terms, rows, columns = formulas.in_encoding
            values = formulas.coefficients.values(self._variables(np.zeros((1, 0)), counts))[0]
            values = formulas.numbers * values[formulas.sources]
            if formulas.entries < shape[0] * shape[1]:
                encoding = csr_array((values[terms], (rows, columns)), shape)
            else:
                encoding = _sums(formulas.targets[terms] - start, values[terms], formulas.entries)
            offsets = _sums(formulas.targets.clip(max=start), values, start + 1)[:start]
            found = encoding.reshape(shape), offsets
            if len(self._known) < _MOST_KNOWN:
                self._known[key] = found
        return found

    def _variables(self, features: RealArray, counts: Counts) -> Sequence[RealArray]:
        return features, self._weights, np.array(counts, dtype=np.float64)


def _sums(places: IntArray, values: RealArray, size: int) -> RealArray:
    """Return `size` totals, with each value added at its place."""
    return np.bincount(places, values, size).astype(np.float64, copy=False)


def _evaluate(group: _Group, variables: Sequence[RealArray], derivative: int | None = None) -> Any:
    pairs = zip(group.kinds, group.slots, strict=True)
    arguments = [variables[kind].take(slots, axis=-1) for kind, slots in pairs]
    if len({each.ndim for each in arguments}) > 1:
        # SymPy's And and Or, as in the derivative of Max, need equal shapes
        arguments = list(np.broadcast_arrays(*arguments))
    with np.errstate(all="ignore"):  # the caller refuses what is not finite, and names the row
        result = function_of(group.forms, derivative)(*arguments)
    if np.iscomplexobj(result):
        return np.where(abs(result.imag) < _ROUNDING, result.real, np.nan)
    return result
