"""From rows of data to features: the feature map, then a `Reader`, then any shots."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from .._engine.branches import Batch, Shapes, count_shapes
from .._engine.prepare import content
from .._runtime.limits import Work
from .._runtime.memo import row_cache
from .._types import ComplexArray, Gradients, RealArray
from ..feature_maps import FeatureMap
from ..optics.noise import Noise
from . import shots as counting
from .observables import Observable, OneBody, PhotonNumbers, Probabilities
from .reader import Reader

OBSERVABLES = ("probabilities", "photon_numbers", "one_body")

# Features are cached if they take longer than this. The copy then adds a few percent at most.
_KEPT_SECONDS, _KEPT_ENTRY_SECONDS = 1e-3, 5e-8


class Measurement:
    """One of `OBSERVABLES` on a feature map's circuits.

    Parameters
    ----------
    feature_map : FeatureMap
    observable : str
    num_modes : int
        The unmeasured modes.
    photon_counts : sequence of int
        The numbers of photons that a row may leave in them.
    noise : Noise or None
        The noise in force.
    shots : int or None
    """

    def __init__(
        self,
        feature_map: FeatureMap,
        observable: str,
        num_modes: int,
        photon_counts: Sequence[int],
        noise: Noise | None,
        shots: int | None,
    ) -> None:
        self.feature_map, self.noise, self.shots = feature_map, noise, shots
        self._averages_counts = observable == "photon_numbers" and shots is not None
        self.observable: Observable
        if observable == "probabilities" or self._averages_counts:
            self.observable = Probabilities(num_modes, photon_counts)
        else:
            self.observable = (OneBody if observable == "one_body" else PhotonNumbers)(num_modes)
        self._reader = Reader(self.observable, noise)
        self._settings = type(self.observable), tuple(photon_counts), noise and noise.device

    def work(self, shapes: Shapes, backward: bool = False, **wanted: bool) -> Work:
        """Estimate `values`, or `vjp` with the `wanted` derivatives, for rows of these shapes."""
        work = self._reader.work(shapes, int(backward))
        work += self.feature_map.work(shapes, backward, **wanted)
        if self.shots is None:
            return work
        count, observable = sum(shapes.values()), self.observable
        if isinstance(observable, OneBody):
            return work + counting.tomography_work(count, observable.num_modes)
        return work + counting.draw_work(count, observable.width)

    def values(self, rows: RealArray, name: str, seed: int) -> RealArray:
        """Return the features of checked rows. `seed` fixes the shots, if there are any."""
        observable = self.observable
        exact = self._exact(self.feature_map.branches(rows, name, self.noise), name)
        if self.shots is None:
            return exact
        draw = partial(counting.frequencies, rows=rows, shots=self.shots, seed=seed)
        if isinstance(observable, OneBody):
            return observable.features(counting.tomography(observable.matrices(exact), draw))
        assert isinstance(observable, Probabilities)
        return draw(exact) @ observable.patterns() if self._averages_counts else draw(exact)

    def vjp(
        self, rows: RealArray, name: str, *, by_rows: bool, by_weights: bool
    ) -> tuple[RealArray, Callable[[RealArray], Gradients]]:
        """Return the exact features, and a function from derivatives by them to `Gradients`."""
        batches = self.feature_map.branches(rows, name, self.noise)
        reading = self._reader.read(batches, name)

        def pull_back(d_values: RealArray) -> Gradients:
            d_columns = reading.vjp(d_values)
            return map_gradients(self.feature_map, rows, batches, d_columns, by_rows, by_weights)

        return reading.values, pull_back

    def _exact(self, batches: Sequence[Batch], name: str) -> RealArray:
        """Read the features. Costly ones are cached, since a model asks for its rows again."""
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


def map_gradients(
    feature_map: FeatureMap,
    rows: RealArray,
    batches: Sequence[Batch],
    d_columns: Sequence[Sequence[ComplexArray]],
    by_rows: bool,
    by_weights: bool,
) -> Gradients:
    """Turn derivatives by the columns of all of a table's batches into `Gradients`."""
    d_rows, d_weights = np.zeros_like(rows), np.zeros_like(feature_map.weight_values)
    for batch, own in zip(batches, d_columns, strict=True):
        d_rows[batch.rows], part = feature_map.vjp(
            rows, batch, own, by_rows=by_rows, by_weights=by_weights
        )
        d_weights += part
    return Gradients(d_rows, None, d_weights)


def final_sizes(feature_map: FeatureMap, shapes: Shapes) -> tuple[int, tuple[int, ...]]:
    """Return the unmeasured modes of rows like these, and the numbers of photons they may hold."""
    every = [shape for each in shapes for shape in each]
    counts = {shape.num_remaining for shape in every}
    if callable(feature_map.outcome) or len({shape.num_photons for shape in every}) > 1:
        counts = set(range(max(shape.num_photons for shape in every) + 1))  # other rows may differ
    return every[0].num_modes - every[0].num_measurements, tuple(sorted(counts))
