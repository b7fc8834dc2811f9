"""Evaluate and differentiate the angles of a circuit that were written as SymPy expressions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from .._types import Counts, IntArray, RealArray
from .angles import Angles
from .circuit import Circuit
from .expressions import Factor, Forms, count_name, function_of, variable_names

Product = tuple[Factor, ...]

_ROUNDING = 1e-12  # an imaginary part below this is taken for rounding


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
    """Splits each term of each angle into a coefficient and a signal; see `Angles`.

    The signal is the product of the factors that read a feature. A term with none is an offset.
    """

    def __init__(self, circuit: Circuit, features: Sequence[str], weights: Sequence[str]) -> None:
        self.feature_names, self.weight_names = tuple(features), tuple(weights)
        counts = [count_name(mode) for mode in circuit.measured_modes]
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
                signal = tuple(
                    factor for factor in factors if feature_set.intersection(factor.names)
                )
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


class FormulaAngles(Angles):
    """A circuit's formulas under fixed weights."""

    def __init__(self, formulas: Formulas, weights: RealArray) -> None:
        self._formulas, self._weights = formulas, weights
        self.varying, self.use_counts = formulas.varying, formulas.use_counts

    def coefficients(self, counts: Counts) -> tuple[RealArray, RealArray]:
        """Return the encoding and the offsets."""
        formulas, start = self._formulas, self._formulas.num_angles
        shape = formulas.signals.size, len(self.varying)
        values = formulas.coefficients.values(self._variables(np.zeros((1, 0)), counts))[0]
        terms = formulas.numbers * values[formulas.sources]
        entries = _sums(formulas.targets, terms, start + shape[0] * shape[1])
        return entries[start:].reshape(shape), entries[:start]

    def coefficients_by_weights(
        self, counts: Counts, d_encoding: RealArray, d_offsets: RealArray
    ) -> RealArray:
        """Return the derivative by all weights."""
        formulas, products = self._formulas, self._formulas.coefficients
        d_terms = np.concatenate([d_offsets, d_encoding.ravel()])[formulas.targets]
        d_values = _sums(formulas.sources, formulas.numbers * d_terms, products.size)
        return products.by_weights(self._variables(np.zeros((1, 0)), counts), d_values[None])

    def signals(self, features: RealArray, counts: Counts) -> RealArray:
        """Return the signals of each row."""
        return self._formulas.signals.values(self._variables(features, counts))

    def signals_by_features(
        self, features: RealArray, counts: Counts, d_signals: RealArray
    ) -> RealArray:
        """Return the derivative by the features of each row."""
        return self._formulas.signals.by_features(self._variables(features, counts), d_signals)

    def signals_by_weights(
        self, features: RealArray, counts: Counts, d_signals: RealArray
    ) -> RealArray:
        """Return the derivative by all weights, summed over the rows."""
        return self._formulas.signals.by_weights(self._variables(features, counts), d_signals)

    def _variables(self, features: RealArray, counts: Counts) -> Sequence[RealArray]:
        return features, self._weights, np.array(counts, dtype=np.float64)


def _sums(places: IntArray, values: RealArray, size: int) -> RealArray:
    """Return `size` totals, with each value added at its place."""
    return np.bincount(places, values, size).astype(np.float64, copy=False)


def _evaluate(group: _Group, variables: Sequence[RealArray], derivative: int | None = None) -> Any:
    pairs = zip(group.kinds, group.slots, strict=True)
    arguments = [variables[kind].take(slots, axis=-1) for kind, slots in pairs]
    with np.errstate(all="ignore"):  # the caller refuses what is not finite, and names the row
        result = function_of(group.forms, derivative)(*arguments)
    if np.iscomplexobj(result):
        return np.where(abs(result.imag) < _ROUNDING, result.real, np.nan)
    return result
