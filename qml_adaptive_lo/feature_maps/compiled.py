"""Feature maps whose circuit is known as data, and runs for all rows at once in compiled code."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from .. import _costs as costs
from .._checks import as_counts
from .._engine.branches import Batch, Branches, Shapes
from .._engine.ports import Ports
from .._engine.shapes import BranchShape
from .._numerics.lanes import WIDTH
from .._numerics.phasors import MAX_ANGLE
from .._runtime.limits import Work
from .._runtime.memo import row_cache
from .._runtime.tasks import checkpoint, row_slices, run_tasks
from .._types import ComplexArray, Counts, IntArray, RealArray
from ..optics import AdaptiveInterferometer
from ..optics.noise import Noise
from .angles import Angles
from .base import FeatureMap, column_bytes
from .circuit import Circuit, interferometer_with
from .selection import Selection, among, checked_keep, checked_outcome
from .shifters import Setting
from .wide import wide_columns
from .wiring import MOST_ROWS, CircuitSize, wiring_of


class CompiledFeatureMap(FeatureMap, ABC):
    """A map that is a `Circuit`, and `Angles` that say how rows, weights and counts set it.

    A subclass gives `_circuit` and `_angles`, and its `_check` sets `_size` and calls `_select`.
    That must be cheap, since it decides whether a job is refused.
    """

    _only_parameters = True
    _selection: Selection
    _size: CircuitSize

    @property
    def cache_key(self) -> object:
        """A key for caches, which changes whenever a parameter does."""
        return self._cache.setdefault("identity", object())

    def shapes(self, rows: RealArray, name: str, noise: Noise | None = None) -> Shapes:
        """Count the checked rows that keep each outcome."""
        return {
            shapes: len(picks) for shapes, picks in self._rows_by_shapes(rows, name, noise).items()
        }

    def work(self, shapes: Shapes, backward: bool = False, **parts: bool) -> Work:
        """Estimate the work of `branches`, and with `backward` that of `vjp`, for any `parts`."""
        return _work(self._size, tuple(shapes.items()), backward)

    def branches(
        self,
        rows: RealArray,
        name: str,
        noise: Noise | None = None,
        outcomes: Collection[Counts] | None = None,
    ) -> list[Batch]:
        """Return the branches of checked rows, in one batch for each tuple of shapes."""
        members, features = self._rows_by_shapes(rows, name, noise), self._features(rows)
        return [
            self._batch(features, name, among(shapes, outcomes), picks, cached=outcomes is None)
            for shapes, picks in members.items()
        ]

    def noise_in_force(self, noise: Any) -> Noise | None:
        """Return the noise as any map does, but a loss or a max_error is never ideal."""
        found = super().noise_in_force(noise)
        return Noise() if found is None and self._selection.is_noisy else found

    @property
    def _own_noise(self) -> tuple[float | None, bool]:
        return self._selection.largest_error, self._selection.ports.lossy

    def vjp(
        self,
        rows: RealArray,
        batch: Batch,
        d_columns: Sequence[ComplexArray],
        *,
        by_rows: bool = True,
        by_weights: bool = True,
    ) -> tuple[RealArray, RealArray]:
        """Turn derivatives by a batch's conjugate columns into ones by its rows and the weights."""
        features, circuit = self._features(rows[batch.rows]), self._circuit

        def backward(part: slice) -> tuple[RealArray, RealArray]:
            picked = features[part]
            d_features, d_weights = np.zeros_like(picked), np.zeros(self._num_weights)
            for shape, d in zip(batch.shapes, d_columns, strict=True):
                checkpoint()
                counts, angles = shape.outcome, self._angles(shape.outcome)
                d_light = shape.past_input_loss(Branches(shape, d[part]).unfolded.parts[0])
                if shape.phases is None:
                    d_angles = wiring_of(circuit, shape).vjp(
                        angles.of_rows(picked, counts), d_light
                    )
                else:
                    shifters = circuit.shifters
                    drawn = shifters.disturbed(angles.values(picked, counts), shape.phases)
                    d_drawn = wiring_of(shifters.circuit, shape).vjp(drawn, d_light)
                    d_angles = shifters.vjp(d_drawn, shape.draws)
                if by_rows:
                    d_features += angles.by_features(picked, counts, d_angles)
                if by_weights:
                    d_weights += angles.by_weights(picked, counts, d_angles)
            return d_features, d_weights

        seconds = costs.BACKWARD_PASSES * self._size.branches_seconds(batch.shapes)
        parts = _slices(len(features), seconds, batch.shapes[0].draws)
        results = run_tasks(backward, parts, seconds * len(features))
        d_features, d_weights = zip(*results, strict=True)
        return np.concatenate(d_features) * self._gains, np.add.reduce(d_weights)

    @property
    @abstractmethod
    def _circuit(self) -> Circuit:
        """The gates."""

    @property
    def _ancillas(self) -> Mapping[int, int]:
        return self._circuit.ancillas

    @abstractmethod
    def _angles(self, outcome: Counts) -> Angles:
        """Return the angles under the weights in force, for rows that keep this outcome."""

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in super().__getstate__().items() if k not in ("_selection", "_size")}

    def _select(
        self,
        ports: Ports,
        heralds: Sequence[tuple[int, int]] = (),
        largest_error: float | None = 0.0,
    ) -> None:
        """Check `outcome` and `keep` against the circuit's ports."""
        ports = ports if self._input is None else ports.with_input(self._input)
        self._selection = Selection(ports, checked_keep(self.keep), heralds, largest_error)
        if isinstance(outcome := checked_outcome(self.outcome), tuple):
            self._selection.fixed_outcomes(outcome)

    def _selection_for(self, ports: Ports) -> Selection:
        return self._selection

    def _interferometer(self, row: RealArray, name: str) -> AdaptiveInterferometer:
        selection, circuit, features = self._selection, self._circuit, self._features(row)
        one = (0,) * selection.num_free if self.outcome == "all" else self.outcome
        outcome = selection.outcomes(one, row, name)[0]
        angles = self._angles(outcome)
        values = angles.values(features[None], outcome)
        _check_angles(values, [name])
        stages: list[Any] = []
        for level, gates in enumerate(circuit.stages):
            read_counts = (gate.conditions or (gate.angles and angles.use_counts) for gate in gates)
            if level and any(read_counts):
                stages.append(partial(_stage, circuit, angles, features))
            else:
                stages.append(circuit.stage(values[0], outcome[:level]) if gates else None)
        setting = Setting(circuit, partial(_angles_after, circuit, angles, features))
        return interferometer_with(stages, selection.ports, setting)

    def _rows_by_shapes(
        self, rows: RealArray, name: str, noise: Noise | None
    ) -> dict[tuple[BranchShape, ...], IntArray]:
        """Sort the rows by the outcomes that they keep."""
        selection = self._selection
        if not len(rows):
            return {}
        if not callable(self.outcome):
            shapes = selection.shapes(selection.fixed_outcomes(self.outcome), noise)
            return {shapes: np.arange(len(rows))}
        members: dict[Counts, list[int]] = defaultdict(list)
        checked: dict[Counts, Counts] = {}  # few answers differ, so each is checked once
        for index, row in enumerate(rows.copy()):
            chosen = self.outcome(row)
            try:
                outcome = checked.get(chosen)
            except TypeError:  # a list or an array
                outcome = None
            if outcome is None:
                outcome = selection.completed(chosen, f"outcome({name}[{index}])")
                if isinstance(chosen, tuple):
                    checked[as_counts(chosen, "outcome")] = outcome
            members[outcome].append(index)
        return {
            selection.shapes((each,), noise): np.array(picks) for each, picks in members.items()
        }

    def _batch(
        self,
        features: RealArray,
        name: str,
        shapes: tuple[BranchShape, ...],
        picks: IntArray,
        cached: bool,
    ) -> Batch:
        """Return the branches of ``features[picks]``."""
        picked = features if len(picks) == len(features) else features[picks]
        angles_of = [self._angles(shape.outcome) for shape in shapes]  # before any thread starts
        circuit, wide, draws = self._circuit, self._size.is_wide, shapes[0].draws
        row_seconds = self._size.branches_seconds(shapes)

        def checked_angles(i: int, part: slice) -> RealArray:
            values = angles_of[i].values(picked[part], shapes[i].outcome)
            _check_angles(values, [f"{name}[{row}]" for row in picks[part]])
            return values

        def fill(columns: list[ComplexArray], part: slice) -> None:
            if (phases := shapes[0].phases) is not None:
                for i, shape in enumerate(shapes):
                    checkpoint()
                    drawn = circuit.shifters.disturbed(checked_angles(i, part), phases)
                    out = columns[i][draws * part.start : draws * part.stop]
                    wiring_of(circuit.shifters.circuit, shape).propagate(drawn, out)
                return
            if wide:
                values = [checked_angles(i, part) for i in range(len(shapes))]
                wide_columns(circuit, shapes, values, [each[part] for each in columns])
                return
            for i, shape in enumerate(shapes):
                checkpoint()
                angles = angles_of[i].of_rows(picked[part], shape.outcome)
                if not wiring_of(circuit, shape).propagate(angles, columns[i][part]):
                    checked_angles(i, part)

        def compute() -> Batch:
            columns = [
                np.empty((draws * len(picked), s.num_modes, len(s.inputs)), complex) for s in shapes
            ]
            if wide:
                parts = row_slices(len(picked), row_seconds, WIDTH)
            else:
                parts = _slices(len(picked), row_seconds, draws)
            run_tasks(partial(fill, columns), parts, row_seconds * len(picked))
            if not shapes[0].is_plain:
                for i, shape in enumerate(shapes):
                    light = shape.past_input_loss(columns[i])
                    columns[i] = shape.folded(self._selection.ports.with_amplitudes(shape, light))
            return Batch(picks, tuple(map(Branches, shapes, columns)))

        if not cached or row_seconds * len(picked) < costs.CACHE_SECONDS:
            return compute()
        key = self.cache_key, shapes
        return row_cache.get(key, [picked, picks], column_bytes({shapes: len(picked)}), compute)


@lru_cache(maxsize=16)
def _work(size: CircuitSize, counted: tuple[Any, ...], backward: bool) -> Work:
    seconds = workspace = 0.0
    for each, count in counted:
        columns = max(len(shape.inputs) for shape in each)
        seconds += len(each) * costs.WIRING_CALL + count * size.branches_seconds(each)
        draws = each[0].draws  # their angles take several copies
        one_copy = size.workspace_bytes(count, columns, backward or draws > 1)
        workspace = max(workspace, one_copy * (1 + draws // 8))
    passes, num_bytes = 1 + backward * costs.BACKWARD_PASSES, column_bytes(dict(counted))
    held = num_bytes * (2 if backward else 1)  # the columns, and their derivatives
    return Work(passes * seconds + costs.FRESH_BYTE * num_bytes, held + workspace)


def _slices(count: int, row_seconds: float, draws: int) -> list[slice]:
    """Cut rows into calls of the compiled loops, in which each draw takes a lane."""
    return row_slices(count, row_seconds, MOST_ROWS // draws, -(-WIDTH // draws))


def _angles_after(
    circuit: Circuit, angles: Angles, features: RealArray, counts: Counts
) -> RealArray:
    """Return the angles after these counts. Those of later stages, which need more, are unused."""
    padded = counts + (0,) * (len(circuit.measured_modes) - len(counts))
    return angles.values(features[None], padded)[0]


def _stage(circuit: Circuit, angles: Angles, features: RealArray, counts: Counts) -> ComplexArray:
    """Return the stage after these counts."""
    with np.errstate(invalid="ignore"):
        return circuit.stage(_angles_after(circuit, angles, features, counts), counts)


def _check_angles(angles: RealArray, names: Sequence[str]) -> None:
    """Refuse the first row of (rows, angles) values that cannot be computed reliably."""
    for name, largest in zip(names, np.abs(angles).max(axis=1, initial=0.0), strict=True):
        if not np.isfinite(largest):
            raise ValueError(
                f"{name} gives an angle that is not a finite real number. Keep the data and the "
                "weights inside the domain of the circuit's expressions."
            )
        if largest > MAX_ANGLE:
            raise ValueError(
                f"{name} gives a phase of {largest:.3g} radians, and at most {MAX_ANGLE:g} can be "
                "computed reliably. Standardise the data, or call feature_map.calibrate(X)."
            )
