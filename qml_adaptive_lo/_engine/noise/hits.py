"""Algorithm 1 on a noisy device, as one static circuit for each pair of branches.

The n photons of the *forward* branch (the ket) pass its stages, and its k heralds report q. The
other modes enter the *backward* branch (the bra) from its far end, with r fresh photons for its
outcome p. A run is a hit if m detectors then report that branch's input state. Feed-forward follows
the reported counts, so the stages are those of q and p in every run that can be a hit.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from ... import _costs as costs
from ..._numerics.expansion import Expansion, expansion_size
from ..._numerics.generating import Series
from ..._numerics.lanes import WIDTH
from ..._runtime.limits import Work
from ..._types import ComplexArray, RealArray
from ..branches import Branches
from ..device import Device
from ..shapes import BranchShape
from .patterns import Pattern
from .readout import detectors_of

_UNDERFLOW = 1e-100
_KEPT_BYTES = 2**21  # the nodes of a larger series are made again for each call
_MOST_NUMBERS = 2**19  # in the table of an expansion, which takes 16 bytes for each lane
_MOST_PHOTONS = 16  # in an expansion, whose price leaves out the permanent that normalises it


@dataclass(frozen=True)
class Factors:
    """How the columns of two branches make the two factors of their circuit, ``W = left^H right``.

    W has a row for each detector and a column for each photon. The factors have m + k rows: the
    modes of the backward branch, then the heralds. Each field is a matrix that selects columns.
    """

    ports: RealArray  # (backward inputs, detectors)
    heralds: RealArray  # (k, detectors)
    photons: RealArray  # (forward inputs, n)
    injected: RealArray  # (k, r)

    def both(
        self, backward: ComplexArray, forward: ComplexArray
    ) -> tuple[ComplexArray, ComplexArray]:
        """Return the left factors for some backward columns, and the right for some forward."""
        heralds = np.broadcast_to(self.heralds, (len(backward), *self.heralds.shape))
        (k, r), m, n = self.injected.shape, forward.shape[1], self.photons.shape[1]
        right = np.zeros((len(forward), m + k, n + r), complex)
        photons = _times(forward, self.photons)
        right[:, :k, n:] = self.injected
        right[:, k:m, :n], right[:, m:, :n] = photons[:, k:], photons[:, :k]
        return np.hstack([_times(backward, self.ports), heralds]), right

    def pull(
        self, d_left: ComplexArray, d_right: ComplexArray
    ) -> tuple[ComplexArray, ComplexArray]:
        """Turn derivatives by the conjugate factors into derivatives by the conjugate columns."""
        k, n = len(self.heralds), self.photons.shape[1]
        m = d_left.shape[1] - k
        d_photons = np.hstack([d_right[:, m:, :n], d_right[:, k:m, :n]])
        return _times(d_left[:, :m], self.ports.T), _times(d_photons, self.photons.T)


@dataclass(frozen=True)
class HitCircuit:
    """The circuit for two shapes. Its detectors are the k heralds, then the m at the end."""

    backward: BranchShape
    forward: BranchShape

    def __post_init__(self) -> None:
        t, overlaps = self.backward.input_state, self.device.overlaps
        if not self.device.can_report(t, range(len(t))):
            raise ValueError(
                f'Algorithm 1 waits for the input state {t} to return, but a "threshold" detector '
                "cannot count past 1, nor a pseudo-resolving one past its cap. Put fewer photons "
                'in each mode, or use detectors="pnr".'
            )
        n, r = self.forward.num_photons, self.backward.num_detected
        if overlaps is not None and len(overlaps) < n + r:
            raise ValueError(
                f"overlaps has {len(overlaps)} rows, but the kernel needs {n + r}: one for each of "
                f"the {n} input photons, then {r} for the photons of the outcome "
                f"{self.backward.outcome}, which Algorithm 1 injects. Add their overlaps."
            )

    @property
    def device(self) -> Device:
        """The sources and the detectors, which both branches share."""
        return self.forward.device

    @cached_property
    def pattern(self) -> Pattern:
        """The counts of a hit."""
        backward, forward, k = self.backward, self.forward, self.forward.num_measurements
        bra, ket = detectors_of(backward), detectors_of(forward)
        efficiency = self.device.efficiencies(backward.num_modes)
        ports = np.repeat(np.arange(k), backward.outcome)
        # The photons that remain cross both branches, and the others only the first stages of one.
        both = math.prod(
            side.survival[k:].sum() / max(1, len(efficiency) - k) for side in (bra, ket)
        )
        survival = [both] * forward.num_photons + bra.survival[ports].tolist()
        return Pattern(
            self.device,
            forward.photon_modes + tuple((forward.num_modes + ports).tolist()),
            forward.outcome + backward.input_state,
            ket.counters[:k] + self.device.counters(backward.num_modes),
            tuple(np.concatenate([ket.reach[:k], both * efficiency]).tolist()),
            heralds=k,
            share=None if self.lossy else float(efficiency[0]),
            photon_reach=tuple(share * float(efficiency.mean()) for share in survival),
        )

    @cached_property
    def work(self) -> Work:
        """The work of `series` for one pair."""
        return self.pattern.work(self.forward.num_modes + self.forward.num_measurements)

    @property
    def lossy(self) -> bool:
        """Whether the modes differ in their loss or their detectors."""
        return self.forward.transmittance is not None

    @property
    def coherent(self) -> bool:
        """Whether the hit rate is the ideal one of the lossy columns, times a constant."""
        return self.device.only_loses and self.pattern.homogeneous

    @property
    def reversible(self) -> bool:
        """Whether hits are equally likely if the two branches swap their roles."""
        alone = max(self.pattern.counts + self.backward.outcome + self.forward.input_state) <= 1
        exchangeable = self.coherent or (alone and self.device.overlaps is None)
        even = not self.lossy and not isinstance(self.device.brightness, tuple)
        alike = even and self.device.counter_of(0).wires <= 1
        same_detectors = alike or self.backward == self.forward
        return self.pattern.homogeneous and exchangeable and same_detectors

    @cached_property
    def efficiency(self) -> float:
        """For a homogeneous pattern, the product of each count's efficiency, which W then lacks."""
        if not self.pattern.homogeneous:
            return 1.0
        return float((self._efficiencies ** np.array(self.pattern.counts)).prod())

    @property
    def series(self) -> tuple[Series, Factors]:
        """The series for the chance of a hit, divided by `efficiency`."""
        series = self._kept_series if self.work.num_bytes < _KEPT_BYTES else self.pattern.series()
        return series, self._hit_factors

    @cached_property
    def expansion(self) -> tuple[Expansion, Factors]:
        """The expansion for the same number. Its factors keep one column for each bunch."""
        pattern, picks, n = self.pattern, self._hit_factors, self.forward.num_photons
        reaches = np.ones((len(pattern.sources), len(pattern.counts)), dtype=bool)
        reaches[n:, : pattern.heralds] = False  # injected photons never pass the heralds
        photons = picks.photons[:, [j for j in pattern.bunches if j < n]]
        injected = picks.injected[:, [j - n for j in pattern.bunches if j >= n]]
        return pattern.expansion(reaches), replace(picks, photons=photons, injected=injected)

    @cached_property
    def expansion_work(self) -> Work | None:
        """The work of `expansion` for one pair, or None if the series is the better way."""
        pattern, inner_size = self.pattern, self.forward.num_modes + self.pattern.heralds
        if not 0 < sum(sizes := tuple(pattern.bunches.values())) <= _MOST_PHOTONS:
            return None
        products, numbers = expansion_size(sizes, pattern.counts, pattern.homogeneous)
        clicks = sum(
            not c.is_exact(n) for c, n in zip(pattern.counters, pattern.counts, strict=True)
        )
        entry = 4 * len(pattern.rows) + 2**clicks * (1 + clicks)
        terms = len(sizes) * (len(sizes) * entry + len(pattern.rows) * inner_size)
        seconds = costs.NOISY_PRODUCT * (products + terms)
        if numbers > _MOST_NUMBERS or seconds > self.work.seconds:
            return None
        return Work(seconds, self.work.num_bytes + 2 * 16.0 * WIDTH * numbers)

    @cached_property
    def arrival(self) -> tuple[Series, Factors]:
        """For a `lossy` circuit, the sum for the chance that a run has enough counts to be kept."""
        return self.pattern.arrival_series(), self._factors(np.diag(np.sqrt(self._efficiencies)))

    @cached_property
    def attenuation(self) -> float:
        """The factor by which a `coherent` circuit's hits are rarer than ideal ones."""
        return self.efficiency * self.pattern.resolution * self.pattern.emissions[:, 1].prod()

    def scaled(self, branches: Branches) -> tuple[ComplexArray, RealArray, RealArray]:
        """Return the columns over a divisor for each row, those, and the hit rate's lost factor.

        In a homogeneous pattern, a fixed number of photons crosses each measured row, and the other
        rows together. Bringing those to unit size keeps weak couplings from costing digits.
        """
        shape, k = branches.shape, branches.shape.num_measurements
        squares = np.ones(branches.columns.shape[:2])
        if self.pattern.homogeneous:
            photons = _times(branches.columns, detectors_of(shape).photons)
            squares = np.vecdot(photons, photons).real
            squares[:, k:] = squares[:, k:].sum(axis=1, keepdims=True) / max(1, shape.num_photons)
            squares = np.maximum(squares, _UNDERFLOW)
        factors = (squares[:, :k] ** np.array(shape.outcome)).prod(axis=1)
        factors *= squares[:, -1] ** shape.num_remaining
        divisors = np.sqrt(squares)[:, :, None]
        return branches.columns / divisors, divisors, factors

    @property
    def _efficiencies(self) -> RealArray:
        heralds = detectors_of(self.forward).efficiency[: self.forward.num_measurements]
        return np.concatenate([heralds, self.device.efficiencies(self.backward.num_modes)])

    @cached_property
    def _kept_series(self) -> Series:
        return self.pattern.series()

    @cached_property
    def _hit_factors(self) -> Factors:
        roots = np.sqrt(self._efficiencies) ** (0 if self.pattern.homogeneous else 1)
        return self._factors(np.diag(roots)[:, self.pattern.rows])

    def _factors(self, detectors: RealArray) -> Factors:
        """Return the factors for a (k + m, rows) matrix, which picks and weighs the rows of W."""
        k, inputs = self.forward.num_measurements, self.backward.inputs
        ports = np.zeros((len(inputs), detectors.shape[1]))
        modes, first = np.unique(np.array(inputs, dtype=int), return_index=True)
        ports[first] = detectors[k + modes]
        injected = np.repeat(np.eye(k), self.backward.outcome, axis=1)
        return Factors(ports, detectors[:k], detectors_of(self.forward).photons, injected)


@lru_cache(maxsize=512)
def hit_circuit(backward: BranchShape, forward: BranchShape) -> HitCircuit:
    """Return the circuit for two shapes, with all that earlier calls have worked out for it."""
    return HitCircuit(backward, forward)


def _times(stack: ComplexArray, matrix: RealArray) -> ComplexArray:
    """Return ``stack @ matrix`` as one product, which is much faster than many small ones."""
    rows = stack.reshape(stack.shape[0] * stack.shape[1], stack.shape[2])
    return (rows @ matrix).reshape(*stack.shape[:2], matrix.shape[1])
