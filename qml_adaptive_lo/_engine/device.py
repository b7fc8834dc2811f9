"""An imperfect device as plain numbers: what `Noise` hands to the engine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._numerics.counters import Counter
from .._types import ComplexArray, Counts, RealArray


@dataclass(frozen=True)
class Device:
    """Sources and detectors, with settings that `Noise` has checked. The default is ideal.

    Loss that differs by stage or by input is not here: it is in the columns of a branch.

    Attributes
    ----------
    indistinguishability, overlaps
        As in `Noise`.
    brightness, g2 : float, or a tuple
        A tuple has an entry for each input mode, and a last one for all photons that are injected.
    transmittance : float
        The share of the light that survives the whole path.
    efficiency : float, or one for each mode
    counter : Counter, or one for each mode
    """

    indistinguishability: float = 1.0
    overlaps: tuple[tuple[complex, ...], ...] | None = None
    brightness: float | tuple[float, ...] = 1.0
    g2: float | tuple[float, ...] = 0.0
    transmittance: float = 1.0
    efficiency: float | tuple[float, ...] = 1.0
    counter: Counter | tuple[Counter, ...] = Counter()  # noqa: RUF009 (immutable)

    @cached_property
    def has_extra_photons(self) -> bool:
        """Whether any source can emit two photons."""
        return bool(np.any(self.g2))

    @cached_property
    def has_dark_counts(self) -> bool:
        """Whether any detector can fire with no photon."""
        counters = [self.counter] if isinstance(self.counter, Counter) else self.counter
        return any(counter.dark for counter in counters)

    @property
    def adds_counts(self) -> bool:
        """Whether the detectors can report more photons than the sources were asked for."""
        return self.has_extra_photons or self.has_dark_counts

    @property
    def only_loses(self) -> bool:
        """Whether the photons are identical, and nothing can stand in for a lost one."""
        return self.overlaps is None and self.indistinguishability == 1 and not self.adds_counts

    def most_counts(self, photons: int, detectors: int) -> int:
        """Return the most that some detectors can report together, if `photons` are asked for."""
        return photons * (1 + self.has_extra_photons) + detectors * self.has_dark_counts

    def emissions(self, inputs: Sequence[int]) -> RealArray:
        """Return a row for the source of each input: its chances of no photon, one, and two."""
        places = np.array(inputs, dtype=int)
        b, g2 = (np.take(np.atleast_1d(v), places, mode="clip") for v in (self.brightness, self.g2))
        # Perceval's (1 - b g2 - sqrt(1 - 2 b g2)) / g2, in a form that does not cancel.
        two = b * b * g2 / (1 - b * g2 + np.sqrt(1 - 2 * b * g2))
        return np.column_stack([1 - b, b - two, two])

    def gram(self, photons: int) -> ComplexArray:
        """Return the overlaps between the internal states of the first `photons` photons."""
        if self.overlaps is not None and len(self.overlaps) < photons:
            raise ValueError(
                f"overlaps has {len(self.overlaps)} rows, but {photons} photons can enter the "
                "circuit. Give a row and a column for each, and for the injected ones last."
            )
        if self.overlaps is not None:
            return np.array(self.overlaps, dtype=np.complex128)[:photons, :photons]
        gram = np.full((photons, photons), math.sqrt(self.indistinguishability), np.complex128)
        np.fill_diagonal(gram, 1.0)
        return gram

    def gram_of(self, photon_modes: Counts) -> ComplexArray:
        """Return `gram` for photons in this order. `overlaps` lists them by input mode."""
        rank = np.argsort(photon_modes, kind="stable").argsort()
        return self.gram(len(rank))[np.ix_(rank, rank)]

    def efficiencies(self, num_modes: int) -> RealArray:
        """Return each mode's efficiency, times `transmittance`."""
        return self.transmittance * np.broadcast_to(self.efficiency, num_modes)

    def counter_of(self, mode: int) -> Counter:
        """Return one mode's detector."""
        return self.counter if isinstance(self.counter, Counter) else self.counter[mode]

    def counters(self, num_modes: int) -> tuple[Counter, ...]:
        """Return every mode's detector."""
        return tuple(map(self.counter_of, range(num_modes)))

    def clicks_of(self, modes: Counts) -> tuple[bool, ...]:
        """Say for each of these modes whether its detector only clicks."""
        return tuple(self.counter_of(mode).cap == 1 for mode in modes)

    def can_report(self, counts: Sequence[int], modes: Sequence[int]) -> bool:
        """Say whether the detectors of the first of these modes can show these counts."""
        pairs = zip(counts, modes, strict=False)
        return all(self.counter_of(mode).can_show(count) for count, mode in pairs if count > 1)

    def on_modes(self, modes: Counts) -> "Device":
        """Return the device with the detectors of these modes, some of which may come again."""
        settings: dict[str, Any] = {"efficiency": self.efficiency, "counter": self.counter}
        for name, value in settings.items():
            if type(value) is tuple:
                settings[name] = tuple(value[mode] for mode in modes)
        return replace(self, **settings)


IDEAL = Device()


@dataclass(frozen=True)
class PhaseErrors:
    """The `Noise` settings phase_error, phase_imprecision, phase_draws and phase_seed."""

    limit: float
    step: float
    draws: int  # a multiple of 4, or 1 if nothing is random
    seed: int

    def applied(self, angles: RealArray, max_errors: RealArray) -> RealArray:
        """Disturb (..., draws, shifters) angles. A shifter's own `max_errors` of 0 means `limit`.

        The second half of the draws are the first with their signs reversed, which removes the
        sampling error that is linear in the phase errors.
        """
        half = np.random.default_rng(self.seed).uniform(-1, 1, (self.draws // 2, len(max_errors)))
        errors = np.vstack([half, -half]) * np.where(max_errors, max_errors, self.limit)
        angles = np.where(angles == math.tau, angles, angles % math.tau)  # as Perceval holds them
        angles += errors if self.draws > 1 else 0.0
        return self.step * np.rint(angles / self.step) if self.step else angles
