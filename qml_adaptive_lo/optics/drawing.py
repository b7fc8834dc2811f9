"""Draw an adaptive interferometer in the manner of the paper's Fig. 1."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .._engine.ports import Ports
from .._types import Counts
from .stages import StagedCircuit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INK, LIGHT, STAGE, CONTROL = "#22303c", "#d1495b", "#dbe9f6", "#2a7f62"
_PITCH = 3.0  # from one stage to the next


def axes_for(ax: "Axes | None", width: float, height: float) -> "Axes":
    """Return `ax`, or the axes of a new figure of this size in inches."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ModuleNotFoundError as error:
        error.add_note('Pictures need the "plot" extra: pip install ".[plot]" in a checkout.')
        raise
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def input_photons(ports: Ports) -> list[int | str]:
    """Return the photons to draw in each mode, with a psi wherever a superposition has any."""
    if ports.terms is None:
        return list(ports.input_state)
    return ["ψ" if mode in ports.terms.occupied else 0 for mode in range(ports.terms.num_modes)]


def draw_wire(ax: "Axes", y: int, ends: Sequence[float], photons: str | None, size: float) -> None:
    """Draw a mode. Unless `photons` is None, it starts with a dot that has this label."""
    ax.plot(ends, [y, y], color=INK, linewidth=size / 9, zorder=0)
    if photons is not None:
        ax.plot(ends[0], y, "o", color=LIGHT, markersize=(1.2 + 0.3 * len(photons)) * size)
        ax.text(ends[0], y, photons, ha="center", va="center_baseline", size=0.9 * size, color="w")


def draw_detector(ax: "Axes", x: float, y: int, label: str, size: float) -> None:
    """Draw a half disc, with its count above it."""
    arc = np.linspace(-np.pi / 2, np.pi / 2, 24)
    ax.fill(x + 0.29 * np.cos(arc), y + 0.28 * np.sin(arc), color=INK)
    ax.text(x + 0.1, y - 0.34, label, ha="center", va="bottom", size=size, color=CONTROL)


def draw_box(ax: "Axes", sides: tuple[float, ...], switched: bool = False) -> None:
    """Draw a stage or gate by its left, right, top and bottom. It is dashed if `switched`."""
    (left, right, top, bottom), (edge, style) = sides, (CONTROL, "--") if switched else (INK, "-")
    corners = [left, right, right, left], [top, top, bottom, bottom]
    ax.fill(*corners, facecolor=STAGE, edgecolor=edge, linestyle=style, linewidth=0.8)


def draw(
    circuit: StagedCircuit, ax: "Axes | None", data: str = "", outcome: Counts | None = None
) -> "Axes":
    """Draw photons, stages, detectors and feed-forward. `data` is an argument of every stage."""
    ports, measured = circuit.ports, circuit.num_measurements
    modes, fresh = len(ports.row_modes), ports.input_rows[circuit.num_modes :]
    refills, entering = dict(zip(fresh, ports.refills, strict=True)), input_photons(ports)
    right = _PITCH * measured + 2.9
    ax = axes_for(ax, min(1.2 + 0.75 * right, 24), min(0.9 + 0.36 * modes, 12))
    size = min(10.0, 330 / modes, 90 / (measured + 1))
    # The measured modes are on top, so that each stage covers a run of neighbouring wires.
    # A refilled mode goes on as a wire of its own, which starts after its measurement.
    for row, mode in enumerate(ports.row_modes):
        start = _PITCH * refills[row] + 3.0 if row in refills else 0.0
        photons = circuit.injected[refills[row]] if row in refills else entering[mode]
        end = _PITCH * row + 2.7 if row < measured else right
        label = "p" if callable(photons) else str(photons) if photons != 1 else ""
        draw_wire(ax, row, (start, end), label if photons else None, size)
        x = start - (0.2 if start else 0.45)
        ax.text(x, row, str(mode), ha="right", va="center", size=0.8 * size, color="grey")
        if row < measured:
            count = f"$p_{{{row + 1}}}" + ("$" if outcome is None else f"={outcome[row]}$")
            draw_detector(ax, end, row, count, size)
    adaptive = [j for j, stage in enumerate(circuit.stages[:modes]) if j and callable(stage)]
    for level, stage in enumerate(circuit.stages[:modes]):
        if stage is not None:
            x, label = _PITCH * level + 1.375, _label(level, data, level in adaptive)
            draw_box(ax, (x - 0.925, x + 0.925, level - 0.35, modes - 0.65))
            ax.text(x, (level + modes - 1) / 2, label, ha="center", va="center", size=1.1 * size)
    for row in range(max(adaptive, default=0)):
        _feed_forward(ax, row, [level for level in adaptive if level > row])
    ax.set(xlim=(-0.9, right + 0.4), ylim=(modes - 0.4, -1.1))
    ax.set_axis_off()
    return ax


def _label(level: int, data: str, adaptive: bool) -> str:
    counts = ["p_1", "p_1, p_2", f"p_1..p_{{{level}}}"][min(level, 3) - 1] if adaptive else ""
    arguments = ", ".join(filter(None, [data, counts]))
    return f"$U_{{{level}}}" + (f"({arguments})$" if arguments else "$")


def _feed_forward(ax: "Axes", row: int, levels: list[int]) -> None:
    """Run a dashed wire from a detector, and drop it into each later stage that is a function."""
    drops = [_PITCH * level + 0.45 + 1.85 * (level - row) / (level + 1) for level in levels]
    ax.plot(
        [_PITCH * row + 3.0, drops[-1]], [row, row], color=CONTROL, linestyle="--", linewidth=1.2
    )
    for level, x in zip(levels, drops, strict=True):
        style = {"arrowstyle": "-|>", "color": CONTROL, "shrinkA": 0, "shrinkB": 0}
        ax.annotate("", (x, level - 0.35), (x, row), arrowprops=style)
