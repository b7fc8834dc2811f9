"""A feature map made of the user's own circuits."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._checks import as_integer
from .._engine.branches import Batch, Branches, Shapes
from .._runtime.tasks import counted
from .._types import RealArray
from ..optics import AdaptiveInterferometer
from .base import FeatureMap, Outcome, checked_outcome

_SAMPLE_ROWS = 8


class CustomFeatureMap(FeatureMap):
    """Encode each row in a circuit of your own.

    Parameters
    ----------
    build : callable
        Takes a row, as a float array, and returns an `AdaptiveInterferometer`. It is called anew
        for every matrix, since it may depend on state that the map cannot see.
    feature_dimension : int
    outcome : tuple, callable or "all"
        The counts to post-select, a function that gives them for a row, or "all" to keep every
        outcome.

    Examples
    --------
    >>> from qml_adaptive_lo import AdaptiveLinearOpticsKernel, beam_splitter
    >>> def build(x):
    ...     return AdaptiveInterferometer([beam_splitter(x[0])], input_state=(1, 0))
    >>> feature_map = CustomFeatureMap(build, 1, outcome=())
    >>> AdaptiveLinearOpticsKernel(feature_map=feature_map).evaluate([[0.0], [np.pi / 3]])
    array([[1.  , 0.25],
           [0.25, 1.  ]])
    """

    build: Callable[[RealArray], AdaptiveInterferometer]

    def __init__(
        self,
        build: Callable[[RealArray], AdaptiveInterferometer],
        feature_dimension: int,
        *,
        outcome: Outcome,
    ) -> None:
        self._configure(build=build, feature_dimension=feature_dimension, outcome=outcome)

    def shapes(self, rows: RealArray, name: str, noise: Any = None) -> Shapes:
        """Size the job from the circuits of a few checked rows."""
        count = min(len(rows), _SAMPLE_ROWS)
        picks = np.linspace(0, len(rows) - 1, count, dtype=int).tolist()
        sample = self._groups(rows[picks], name, picks)
        return {batch.shapes: math.ceil(len(batch.rows) * len(rows) / count) for batch in sample}

    def branches(self, rows: RealArray, name: str, noise: Any = None) -> list[Batch]:
        """Build the circuit of each checked row."""
        return self._groups(rows, name, range(len(rows)))

    def _configure(self, **params: Any) -> None:
        if not callable(params["build"]):
            raise ValueError(
                "build must be a function from a row to an AdaptiveInterferometer; "
                f"got {params['build']!r}."
            )
        self.__dict__.update(
            build=params["build"],
            feature_dimension=as_integer(params["feature_dimension"], "feature_dimension", 1),
            outcome=checked_outcome(params["outcome"]),
        )

    def _interferometer(self, row: RealArray) -> AdaptiveInterferometer:
        circuit = self.build(row)
        if not isinstance(circuit, AdaptiveInterferometer):
            raise ValueError(
                f"build must return an AdaptiveInterferometer; got {type(circuit).__name__}. Wrap "
                "a unitary as AdaptiveInterferometer([unitary], input_state)."
            )
        return circuit

    def _groups(self, rows: RealArray, name: str, labels: Sequence[int]) -> list[Batch]:
        """Return the branches of `rows`, which errors call ``name[labels[i]]``."""

        def branches_of(index: int) -> list[Branches]:
            where, row = f"{name}[{labels[index]}]", rows[index]
            try:
                circuit = self._interferometer(row.copy())
                outcomes = self._outcomes(row, where, circuit.num_measurements, circuit.num_photons)
                return [circuit.branch(outcome) for outcome in outcomes]
            except Exception as error:
                error.add_note(f"This happened in the circuit for {where}.")
                raise

        found = defaultdict(list)
        with counted("Building circuits", branches_of, len(rows)) as build:
            for index, branches in enumerate(build(i) for i in range(len(rows))):
                found[tuple(branch.shape for branch in branches)].append((index, branches))
        return [
            Batch(
                np.array([index for index, _ in members]),
                tuple(
                    Branches(shape, np.concatenate([row[i].columns for _, row in members]))
                    for i, shape in enumerate(signature)
                ),
            )
            for signature, members in found.items()
        ]
