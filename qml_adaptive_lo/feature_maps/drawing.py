"""Draw a `Circuit` gate by gate."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from .._types import Counts
from ..optics.drawing import INK, axes_for, draw_box, draw_detector, draw_wire
from .circuit import Circuit, Gate
from .expressions import variable_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def draw_gates(
    circuit: Circuit, input_state: Sequence[int | str], outcome: Counts | None, ax: "Axes | None"
) -> "Axes":
    """Draw each gate as far left as its modes allow. Those that the counts switch are dashed."""
    modes, placed, detectors = circuit.num_modes, [], []
    free = np.ones(modes, dtype=int)  # the first empty column of each mode
    for level, gates in enumerate(circuit.stages):
        for gate in _visible(gates):
            span = slice(min(gate.modes), max(gate.modes) + 1)
            placed.append((free[span].max(), gate))
            free[span] = free[span].max() + 1
        if level < len(circuit.measured_modes):
            detectors.append(free.max())
            free[:] = free.max() + 2
    width = free.max()
    ax = axes_for(ax, min(1.2 + 0.6 * width, 30), min(0.6 + 0.5 * modes, 14))
    size = min(8.0, 400 / width, 220 / modes)
    starts = dict(enumerate((0, str(count or "")) for count in input_state))  # of open wires

    def wire(mode: int, end: float) -> None:
        start, photons = starts.pop(mode)
        draw_wire(ax, mode, (start, end), photons or None, size)

    for level, (x, mode) in enumerate(zip(detectors, circuit.measured_modes, strict=True)):
        wire(mode, x)
        if circuit.injected and (fresh := circuit.injected[level]) is not None:
            starts[mode] = x + 1, "f(p)" if callable(fresh) else str(fresh or "")
        count = circuit.heralds.get(level) if outcome is None else outcome[level]
        draw_detector(ax, x, mode, f"p{level + 1}" + ("" if count is None else f"={count}"), size)
    for mode in list(starts):
        wire(mode, width)
    for x, gate in placed:
        top, bottom = min(gate.modes) - 0.25, max(gate.modes) + 0.25
        draw_box(ax, (x - 0.42, x + 0.42, top, bottom), switched=bool(gate.conditions))
        for mode in set(range(min(gate.modes), max(gate.modes))) - set(gate.modes):
            ax.plot([x - 0.42, x + 0.42], [mode, mode], ":", color=INK)  # it passes by
        y = min(top + 0.75, (top + bottom) / 2)
        ax.text(x, y, _label(circuit, gate), ha="center", va="center", size=0.8 * size)
    ax.set(xlim=(-0.5, width + 0.2), ylim=(modes - 0.5, -0.8))
    ax.set_axis_off()
    return ax


def _visible(gates: tuple[Gate, ...]) -> Iterator[Gate]:
    """Skip the second half of each variable rotation, which follows a gate with two angles."""
    remaining = iter(gates)
    for gate in remaining:
        yield gate
        if len(gate.angles) == 2:
            next(remaining)


def _label(circuit: Circuit, gate: Gate) -> str:
    """Name a gate by its variables, or else by its kind."""
    if gate.matrix is None or gate.angles:
        counts = {name: f"p{i + 1}" for i, name in enumerate(circuit.count_names)}
        names = sorted(variable_names([circuit.expressions[gate.angles[0]]]))
        return "\n".join(counts.get(name, re.sub(r"^mesh", "m", name)) for name in names[:3])
    if len(gate.modes) > 1:
        return "BS" if len(gate.modes) == 2 and gate.matrix.all() else "U"
    share = abs(factor := gate.matrix.item()) ** 2
    return f"{np.angle(factor):.2f}" if np.isclose(share, 1) else f"T={share:.2g}"
