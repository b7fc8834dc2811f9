"""The shape of a branch: its input, outcome and device, and so all that its cost depends on."""

import math
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._numerics import fock
from .._runtime.limits import saturate
from .._types import ComplexArray, Counts, IntArray
from .device import IDEAL, Device, PhaseErrors
from .keep import Keep
from .superposition import Terms

LEAST_SPARSE = 10  # photons; fewer are quick whatever the circuit


@dataclass(frozen=True)
class BranchShape:
    """All that is known about a branch before its columns are built.

    Attributes
    ----------
    input_state : tuple
        The photons that enter.
    outcome : tuple
        The counts that the detectors show.
    device : Device
        The sources and the detectors.
    keep : Keep or None
        Which final patterns count.
    support : bytes or None
        For a shallow circuit, the bits of `mask`.
    terms : Terms or None
        The number states of a superposed input. `input_state` then holds only the first of them.
    phases : PhaseErrors or None
        With these, the columns of all draws stand side by side. `is_ideal`, `inputs` and the other
        properties describe one draw, and methods and routes are handed one draw at a time.
    transmittance : tuple or None
        If the loss or the detectors differ between modes or stages: at [stage][row], the share of
        the intensity that survives each of the k + 1 stages. The columns are then the whole lossy
        m x m matrix, since a noisy overlap also depends on where stray photons can go.
    row_modes, input_transmittance : tuple
        In that case, the circuit's mode for each row, and the share of each input's light that
        reaches the first stage, unless all of it does.
    """

    input_state: Counts
    outcome: Counts
    device: Device = IDEAL
    keep: Keep | None = None
    support: bytes | None = field(default=None, repr=False)
    terms: Terms | None = field(default=None, repr=False)
    phases: PhaseErrors | None = field(default=None, repr=False)
    transmittance: tuple[tuple[float, ...], ...] | None = field(default=None, repr=False)
    row_modes: Counts = field(default=(), repr=False)
    input_transmittance: tuple[float, ...] = field(default=(), repr=False)

    def __hash__(self) -> int:
        return self._hash

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what is cached, since a hash differs between processes."""
        return {one.name: getattr(self, one.name) for one in fields(self)}

    @cached_property
    def _hash(self) -> int:
        return hash(tuple(self.__getstate__().values()))

    @cached_property
    def draws(self) -> int:
        """The number of circuits that the branch is a mixture of."""
        return 1 if self.phases is None else self.phases.draws

    @cached_property
    def single(self) -> "BranchShape":
        """The shape of one draw."""
        return self if self.phases is None else replace(self, phases=None)

    def folded(self, columns: ComplexArray) -> ComplexArray:
        """Undo `Branches.unfolded`, for columns or for derivatives by them."""
        if self.draws == 1:
            return columns
        (count, modes, width), draws = columns.shape, self.draws
        apart = columns.reshape(count // draws, draws, modes, width).swapaxes(1, 2)
        return np.ascontiguousarray(apart).reshape(count // draws, modes, draws * width)

    @property
    def may_be_sparse(self) -> bool:
        """Whether it pays to look for the zeros of the columns."""
        return self.num_photons >= LEAST_SPARSE and self.is_plain

    def within(self, mask: np.ndarray) -> "BranchShape":
        """Return the shape of columns that vanish outside a mask, as their derivatives must too."""
        sparse = self.may_be_sparse and np.count_nonzero(mask) <= mask.size / 2
        return replace(self, support=np.packbits(mask).tobytes() if sparse else None)

    @property
    def mask(self) -> np.ndarray:
        """The entries of the columns that can be other than 0."""
        if self.support is None:
            return np.ones((self.amplitude_rows + self.num_modes, len(self.inputs)), dtype=bool)
        bits = np.unpackbits(np.frombuffer(self.support, np.uint8)).view(bool)
        return bits[: self.num_modes * self.num_photons].reshape(self.num_modes, -1)

    @cached_property
    def is_ideal(self) -> bool:
        """Whether there is no noise."""
        return self.device == IDEAL and self.transmittance is None

    @cached_property
    def is_plain(self) -> bool:
        """Whether the branch is the paper's: ideal, from a number state, and with no `keep`."""
        return self.is_ideal and self.keep is None and self.terms is None and not self.phases

    @property
    def extras(self) -> str:
        """What makes the branch other than plain, in the user's words."""
        present = {"noise": not self.is_ideal, "keep": self.keep is not None}
        present["a superposed input"] = self.terms is not None
        return " and ".join(name for name, there in present.items() if there) or "this circuit"

    @cached_property
    def ideal(self) -> "BranchShape":
        """The same shape with no noise, other than that of its `phases`."""
        kept: dict[str, Any] = {"keep": self.keep, "terms": self.terms, "phases": self.phases}
        return BranchShape(self.input_state, self.outcome, **kept)

    @cached_property
    def inputs(self) -> tuple[int, ...]:
        """The input mode of each column that a branch holds."""
        if self.terms is None:
            return tuple(range(self.num_modes)) if self.transmittance else self.photon_modes
        fresh = range(self.terms.num_modes, self.num_modes)
        return (*self.terms.occupied, *(mode for mode in fresh if self.input_state[mode]))

    @cached_property
    def occupied(self) -> tuple[IntArray, IntArray, IntArray]:
        """For a number state: the inputs that hold photons, a column of each, and their photons."""
        modes = np.flatnonzero(self.input_state)
        inputs, first = np.unique(np.array(self.inputs, dtype=int), return_index=True)
        return modes, first[inputs.searchsorted(modes)], np.take(self.input_state, modes)

    @cached_property
    def amplitude_rows(self) -> int:
        """How many rows above the columns hold the amplitudes of a superposed input."""
        return 0 if self.terms is None else -(-len(self.terms.patterns) // len(self.inputs))

    def with_amplitudes(self, matrices: ComplexArray, amplitudes: Any) -> ComplexArray:
        """Undo `Branches.parts`, for values or for derivatives. The leading axes broadcast."""
        if self.terms is None:
            return matrices
        leading, top = max(matrices.shape[:-2], amplitudes.shape[:-1]), self.amplitude_rows
        height, width = top + self.num_modes, len(self.inputs)
        columns = np.zeros((*leading, height, width), dtype=np.complex128)
        columns[..., top:, :] = matrices
        columns.reshape(*leading, height * width)[..., : amplitudes.shape[-1]] = amplitudes
        return columns

    def past_input_loss(self, columns: ComplexArray) -> ComplexArray:
        """Apply any loss before the first stage to some columns, or to derivatives by them."""
        shares = self.input_transmittance
        return columns * np.sqrt(np.take(shares, self.inputs)) if shares else columns

    @cached_property
    def num_modes(self) -> int:
        """The paper's m."""
        return len(self.input_state)

    @property
    def num_photons(self) -> int:
        """The paper's n."""
        return sum(self.input_state)

    @property
    def num_measurements(self) -> int:
        """The paper's k."""
        return len(self.outcome)

    @property
    def num_detected(self) -> int:
        """The paper's r."""
        return sum(self.outcome)

    @cached_property
    def num_remaining(self) -> int:
        """The n - r photons of the conditional state."""
        return self.num_photons - self.num_detected

    @property
    def num_final_modes(self) -> int:
        """The m - k modes that are not measured."""
        return self.num_modes - self.num_measurements

    @cached_property
    def dimension(self) -> int:
        """The number of final patterns that are kept, and so of amplitudes in the state."""
        return (self.keep or fock).dimension(self.num_final_modes, self.num_remaining)

    @cached_property
    def full_dimension(self) -> int:
        """The number of final patterns, kept or not."""
        return fock.dimension(self.num_final_modes, self.num_remaining)

    def basis(self) -> IntArray:
        """List those patterns, in descending order. The array may be shared: do not write to it."""
        return (self.keep or fock).basis(self.num_final_modes, self.num_remaining)

    def outputs(self) -> IntArray:
        """Return the outcome followed by each of those patterns."""
        finals = self.basis()
        return np.hstack([np.full((len(finals), self.num_measurements), self.outcome, int), finals])

    @cached_property
    def kept_places(self) -> IntArray:
        """The place of each of those patterns among all patterns of as many photons."""
        assert self.keep is not None
        every = fock.basis(self.num_final_modes, self.num_remaining)
        return np.flatnonzero(self.keep.mask(every))

    @property
    def partial_outcomes(self) -> float:
        """How many tuples of counts exceed the outcome nowhere: the product of p_i + 1."""
        return saturate(math.prod(count + 1 for count in self.outcome))

    @cached_property
    def factorials(self) -> int:
        """The product t! p! over the input state and the outcome."""
        return math.prod(map(math.factorial, self.input_state + self.outcome))

    @cached_property
    def photon_modes(self) -> tuple[int, ...]:
        """The mode by which each photon enters.

        Bunched photons take turns between their modes. Built in this order, a state never passes
        through amplitudes much larger than its final ones, and so loses no digits.
        """
        turns = [((i + 0.5) / t, mode) for mode, t in enumerate(self.input_state) for i in range(t)]
        return tuple(mode for _, mode in sorted(turns))
