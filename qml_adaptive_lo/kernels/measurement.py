"""From rows of data to features: the feature map, then a `Reader`, then any shots."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .._engine.branches import Batch, Shapes, count_shapes
from .._engine.keep import Keep
from .._engine.methods import Method
from .._engine.observables import observables
from .._engine.observables.matrices import DensityMatrix, Hermitian, OneBody
from .._engine.observables.observables import Observable, Probabilities
from .._engine.observables.reader import Reader, Reading
from .._engine.observables.shots import Tomography, draw_work, frequencies
from .._engine.prepare import content
from .._runtime.limits import Work
from .._runtime.memo import row_cache
from .._seeds import Seed
from .._types import Counts, Gradients, RealArray
from ..feature_maps import FeatureMap
from ..optics.noise import Noise
from .base import map_gradients
from .blocks import Blocks

OBSERVABLES = (
    "probabilities",
    "photon_numbers",
    "one_body",
    "density_matrix",
    "joint",
    "amplitudes",
)

# Features are cached if they take longer than this. The copy then adds a few percent at most.
_KEPT_SECONDS, _KEPT_ENTRY_SECONDS = 1e-3, 5e-8


class Columns(NamedTuple):
    """What fixes the columns of the features.

    Attributes
    ----------
    observable : str
        One of `OBSERVABLES`.
    num_modes : int
        The unmeasured modes.
    photon_counts : tuple of int
        The numbers of photons that a row may leave in them.
    outcomes : tuple
        For "joint": each outcome that all rows keep, with the photons that it leaves.
    """

    observable: str
    num_modes: int
    photon_counts: tuple[int, ...]
    outcomes: tuple[tuple[Counts, int], ...] = ()

    @classmethod
    def of(cls, observable: str, feature_map: FeatureMap, shapes: Shapes) -> "Columns":
        """Return the columns for rows like those that have these shapes."""
        every = [shape for each in shapes for shape in each]
        counts, outcomes = {shape.num_remaining for shape in every}, {}
        if callable(feature_map.outcome) or len({each[0].num_photons for each in shapes}) > 1:
            counts = set(range(max(s.num_photons for s in every) + 1))  # other rows may differ
        if observable == "joint" and not callable(feature_map.outcome):
            outcomes = dict.fromkeys((shape.outcome, shape.num_remaining) for shape in every)
        return cls(observable, every[0].num_final_modes, tuple(sorted(counts)), tuple(outcomes))

    def new_observable(self, keep: Keep | None) -> Observable:
        """Return the observable that fills them."""
        sizes = self.num_modes, self.photon_counts, keep
        if self.observable == "probabilities":
            return Probabilities(*sizes)
        if self.observable == "joint":
            return observables.Joint(*sizes, self.outcomes)
        if self.observable == "amplitudes":
            return observables.Amplitudes(*sizes)
        if self.observable == "density_matrix":
            return DensityMatrix(self.num_modes, keep)
        one_body = self.observable == "one_body"
        return (OneBody if one_body else observables.PhotonNumbers)(self.num_modes)


class Measurement:
    """One of `OBSERVABLES` on a feature map's circuits.

    Parameters
    ----------
    feature_map : FeatureMap
    columns : Columns
    shapes : Shapes
        Those of the rows that will be measured.
    noise : Noise or None
        The noise in force.
    shots : int or None
    methods : sequence of Method
        Those of the back end.
    """

    def __init__(
        self,
        feature_map: FeatureMap,
        columns: Columns,
        shapes: Shapes,
        noise: Noise | None,
        shots: int | None,
        methods: Sequence[Method],
    ) -> None:
        self.feature_map, self.noise, self.shots = feature_map, noise, shots
        if columns.observable == "amplitudes" and shots is not None:
            raise ValueError(
                f'observable="amplitudes" cannot be counted, but shots={shots}. Use shots=None, or '
                'observable="probabilities".'
            )
        self._averages_counts = columns.observable == "photon_numbers" and shots is not None
        if self._averages_counts:
            columns = columns._replace(observable="probabilities")
        self.observable = columns.new_observable(keep_of(shapes))
        self._reader, self._settings = Reader(self.observable, methods), (columns, methods)
        if noise is not None and shapes:
            photons = max(shape.num_photons for each in shapes for shape in each)
            noise.check_sources(photons, "this feature map")
        self._blocks = Blocks(feature_map, self._reader, noise, shapes)

    @property
    def tomography(self) -> Tomography:
        """How a matrix is measured."""
        assert isinstance(self.observable, Hermitian)
        return Tomography(self.observable)

    def work(self, shapes: Shapes, backward: bool = False, **wanted: bool) -> Work:
        """Estimate `values`, or `vjp` with the `wanted` derivatives, for rows of these shapes."""
        work = self._blocks.work(shapes, backward, **wanted)
        if self.shots is None:
            return work
        count, observable = sum(shapes.values()), self.observable
        if isinstance(observable, Hermitian):
            return work + self.tomography.work(count)
        return work + draw_work(count, observable.width)

    def values(self, rows: RealArray, name: str, seed: Seed) -> RealArray:
        """Return the features of checked rows. `seed` fixes the shots, if there are any."""
        observable = self.observable
        if self.shots is not None and isinstance(observable, Hermitian):
            return self.tomography.features(self.frequencies(rows, name, seed))
        exact = self._exact(rows, name)
        if self.shots is None:
            return exact
        draw = partial(frequencies, rows=rows, shots=self.shots, seed=seed)
        assert isinstance(observable, Probabilities)
        if not observable.power:  # a run that is not kept is a shot too
            return draw(np.column_stack([exact, 1 - exact.sum(axis=1)]))[:, :-1].copy()
        return draw(exact) @ observable.patterns() if self._averages_counts else draw(exact)

    def frequencies(self, rows: RealArray, name: str, seed: Seed) -> RealArray:
        """Draw the (rows, settings, results) frequencies of a matrix's tomography."""
        assert self.shots
        chances = self.tomography.chances(self._exact(rows, name))
        return frequencies(chances, rows, self.shots, seed)

    def vjp(
        self, rows: RealArray, name: str, **wanted: bool
    ) -> tuple[RealArray, Callable[[RealArray], Gradients]]:
        """Return the exact features, and a function from derivatives by them to `Gradients`."""

        def pull(reading: Reading, some: RealArray, d_values: RealArray) -> Gradients:
            slopes = zip(itertools.repeat(0), reading.batches, reading.vjp(d_values))
            return map_gradients(self.feature_map, [some], slopes, **wanted)

        def pull_blocks(d_values: RealArray) -> Gradients:
            def again(part: slice, batches: list[Batch], label: str) -> Gradients:
                return pull(self._reader.read(batches, label, True), rows[part], d_values[part])

            d_rows, _, d_weights = zip(*self._blocks.for_each(again, rows, name), strict=True)
            return Gradients(np.concatenate(d_rows), None, np.add.reduce(d_weights))

        if self._blocks.needed:
            return self._blocks.values(rows, name, self._settings), pull_blocks
        reading = self._reader.read(self.feature_map.branches(rows, name, self.noise), name, True)
        return reading.values, partial(pull, reading, rows)

    def _exact(self, rows: RealArray, name: str) -> RealArray:
        """Read the features. Costly ones are cached, since a model asks for its rows again."""
        if self._blocks.needed:
            return self._blocks.values(rows, name, self._settings)
        batches = self.feature_map.branches(rows, name, self.noise)
        shapes = count_shapes(batches)
        entries = sum(shapes.values()) * self.observable.width
        if self._reader.work(shapes).seconds < _KEPT_SECONDS + _KEPT_ENTRY_SECONDS * entries:
            return self._reader.read(batches, name).values
        key = self._settings, list(shapes)
        return row_cache.get(
            key, content(batches), 8 * entries, lambda: self._reader.read(batches, name).values
        ).copy()


def check_differentiable(shots: int | None) -> None:
    """Refuse to differentiate counts."""
    if shots is not None:
        raise ValueError(
            f"Gradients need shots=None; got shots={shots}. Train on exact values and then set "
            "shots, or train with an optimiser that needs no gradient, such as Qiskit's SPSA."
        )


def keep_of(shapes: Shapes) -> Keep | None:
    """Return the post-selection that all of a map's shapes share."""
    return next((each[0].keep for each in shapes), None)
