"""Where photons enter a circuit and where they are counted: all that is known about its stages.

A mode that is refilled after its measurement is *unrolled*: from then on it is a fresh mode, which
was idle before. With J such refills, a branch is that of an ordinary circuit on m + J modes, whose
input state depends on its outcome. Its inputs are the m modes, then the fresh ones. Its *rows* are
the k measurements in order, then the modes that are live at the end, in ascending order.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

from .._checks import MAX_PHOTONS, as_integer
from .._runtime.limits import TooLargeError
from .._types import Counts
from .device import IDEAL, Device
from .keep import Keep
from .outcomes import Outcomes, in_order
from .shapes import BranchShape
from .superposition import InputState, Superposition, Terms, first_term

Injection: TypeAlias = int | Callable[[Counts], Any] | None

MAX_OUTCOMES = 2000  # that a feature map may keep

# Small calls share their shapes, and so find their properties ready.
_plain_shape, _changed_shape = lru_cache(maxsize=256)(BranchShape), lru_cache(maxsize=256)(replace)


@dataclass(frozen=True)
class Ports:
    """The sources and the detectors of a circuit, already checked.

    Attributes
    ----------
    input_state, measured_modes
        As in `AdaptiveInterferometer`.
    injected : tuple
        As there, with an entry for each measurement, or empty if no mode is refilled.
    idle_stages : frozenset of int
        Stages that are known to move no light. They limit the outcomes that refills can lead to.
    lossy : bool
        Whether the stages themselves may lose light.
    terms, superposition : Terms and Superposition, or None
        For a superposed input, of which `input_state` holds only the first term. Ports that differ
        in nothing but the amplitudes are equal, as their shapes are.
    """

    input_state: Counts
    measured_modes: Counts = ()
    injected: tuple[Injection, ...] = ()
    idle_stages: frozenset[int] = frozenset()
    lossy: bool = False
    terms: Terms | None = None
    superposition: Superposition | None = field(default=None, compare=False)

    def with_input(self, state: InputState) -> "Ports":
        """Return the same circuit's ports with another input."""
        if not isinstance(state, Superposition):
            return replace(self, input_state=state, terms=None, superposition=None)
        return replace(self, input_state=first_term(state), terms=state.terms, superposition=state)

    def with_amplitudes(self, shape: BranchShape, columns: Any) -> Any:
        """Return the columns of some branches with this input's amplitudes, if it has any."""
        state = self.superposition
        return columns if state is None else shape.with_amplitudes(columns, state.vector)

    @cached_property
    def refills(self) -> tuple[int, ...]:
        """The measurements, by their position, after which the mode is used again."""
        return tuple(j for j, photons in enumerate(self.injected) if photons is not None)

    def live_modes(self, level: int | None = None) -> list[int]:
        """Return the modes on which the stage after `level` measurements acts, or the last one."""
        refills = set(self.refills)
        gone = {mode for j, mode in enumerate(self.measured_modes[:level]) if j not in refills}
        return [mode for mode in range(len(self.input_state)) if mode not in gone]

    @cached_property
    def row_modes(self) -> Counts:
        """The circuit's mode for each row of a branch."""
        return (*self.measured_modes, *self.live_modes())

    @cached_property
    def input_modes(self) -> Counts:
        """The circuit's mode for each input of a branch."""
        return (*range(len(self.input_state)), *(self.measured_modes[j] for j in self.refills))

    @cached_property
    def input_rows(self) -> list[int]:
        """The row on which the light of each input starts."""
        upcoming: dict[int, int] = {}  # each mode's next row, going back from the end
        successors = [0] * len(self.row_modes)
        for row, mode in reversed(list(enumerate(self.row_modes))):
            successors[row], upcoming[mode] = upcoming.get(mode, 0), row
        first = [upcoming[mode] for mode in range(len(self.input_state))]
        return first + [successors[j] for j in self.refills]

    @cached_property
    def stage_rows(self) -> list[list[int]]:
        """For each stage, the row of each of its `live_modes`."""
        modes = len(self.input_state)
        rows = dict(enumerate(self.input_rows[:modes]))
        fresh = dict(zip(self.refills, self.input_rows[modes:], strict=True))
        found = [list(rows.values())]
        for j, mode in enumerate(self.measured_modes):
            if j in fresh:
                rows[mode] = fresh[j]
            else:
                del rows[mode]
            found.append(list(rows.values()))
        return found

    @cached_property
    def run_rows(self) -> list[int]:
        """The row for each count of a run: every mode's last count, then the earlier ones."""
        last = {mode: row for row, mode in enumerate(self.row_modes)}
        return [*(last[mode] for mode in range(len(self.input_state))), *self.refills]

    def fresh_photons(self, counts: Counts) -> int:
        """Return the photons that enter just after the last of these counts."""
        photons = self.injected[len(counts) - 1] if self.injected else None
        if not callable(photons):
            return photons or 0
        found = photons(counts)
        if type(found) is int and 0 <= found <= MAX_PHOTONS:
            return found
        name = f"injected[{len(counts) - 1}]({counts})"
        found = int(found) if getattr(found, "dtype", type(found)) == bool else found  # noqa: E721
        if (found := as_integer(found, name)) > MAX_PHOTONS:
            raise ValueError(f"{name} is {found}, and the limit is {MAX_PHOTONS}. Inject fewer.")
        return found

    def entering(self, outcome: Counts) -> Counts:
        """Return the photons in each input of a branch. Refills past a short outcome get none."""
        known = len(outcome)
        fresh = [self.fresh_photons(outcome[: j + 1]) if j < known else 0 for j in self.refills]
        return (*self.input_state, *fresh)

    def shape(self, outcome: Counts, like: BranchShape | None = None) -> BranchShape:
        """Return an outcome's shape: plain, or with the noise and `keep` of `like`."""
        if like is None:
            return _plain_shape(self.entering(outcome), outcome, terms=self.terms)
        return _changed_shape(like, input_state=self.entering(outcome), outcome=outcome)

    def kept_shapes(self, outcomes: Iterable[Counts], keep: Keep | None) -> tuple[BranchShape, ...]:
        """Return the ideal shapes of these outcomes, less those in which no pattern is kept."""
        shapes = tuple(
            BranchShape(self.entering(p), p, keep=keep, terms=self.terms) for p in outcomes
        )
        if keep is None:
            return shapes
        if not (kept := tuple(shape for shape in shapes if shape.dimension)):
            photons = sorted({shape.num_remaining for shape in shapes})
            raise ValueError(
                f"keep passes no pattern of {' or '.join(map(str, photons))} photons in the "
                f"unmeasured modes {self.live_modes()}. Loosen it, or choose another outcome."
            )
        return kept

    def outcomes(self, device: Device = IDEAL, most: int = MAX_OUTCOMES) -> list[Counts]:
        """List what the detectors can report (Eq. 16), by total and then in descending order."""
        photons, measured = sum(self.input_state), len(self.measured_modes)
        if self.refills:
            return self._refilled_outcomes(device, most)
        clicks = device.clicks_of(self.measured_modes)
        outcomes = Outcomes(clicks, device.most_counts(photons, measured), or_fewer=True)
        self._check_count(outcomes.size, most, f"{outcomes.size:.6g}")
        return [p for p in outcomes.listed() if device.can_report(p, self.measured_modes)]

    def _refilled_outcomes(self, device: Device, most: int) -> list[Counts]:
        """Follow every history, with the photons that may be anywhere and those just injected."""
        dark = device.most_counts(0, 1)
        histories: list[tuple[Counts, int, dict[int, int]]]
        histories = [((), device.most_counts(sum(self.input_state), 0), {})]
        for j, mode in enumerate(self.measured_modes):
            longer = []
            for counts, free, waiting in histories:
                if j not in self.idle_stages:
                    free, waiting = free + sum(waiting.values()), {}
                largest = waiting.get(mode, free) + dark
                for count in range(min(largest, device.counter_of(mode).cap or largest) + 1):
                    taken = 0 if mode in waiting else max(count - dark, 0)
                    fresh = device.most_counts(self.fresh_photons((*counts, count)), 0)
                    longer.append(((*counts, count), free - taken, {**waiting, mode: fresh}))
                self._check_count(len(longer), most, f"more than {most}")
            histories = longer
        return in_order(counts for counts, _, _ in histories)

    def _check_count(self, count: float, most: int, text: str) -> None:
        if count > most:
            raise TooLargeError(
                f"{len(self.measured_modes)} measurements of {sum(self.input_state)} photons have "
                f"{text} outcomes, and at most {most} can be listed. Select some outcomes, measure "
                "fewer modes, or count samples."
            )
