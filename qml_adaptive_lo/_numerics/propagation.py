"""Send photons through layers of fixed mixers and per-row phases. The rows fill the lanes."""

import numpy as np

from .._types import ComplexArray, IntArray, RealArray
from .jit import compiled
from .lanes import WIDTH, lane_zeros, load, product, store


def propagate(
    mixers: ComplexArray,
    levels: IntArray,
    photon_modes: IntArray,
    phases: RealArray,
    out: ComplexArray,
) -> None:
    """Fill `out`, of shape (rows, modes, photons), with the columns of each row's circuit.

    Layer l acts on the modes from ``levels[l]`` on, and ``mixers[l]`` is its m x m transpose.
    `phases` has a row for each phase shifter and a column for each row of data.
    """
    _, modes, photons = out.shape
    # exp(i a) follows from tan(a / 2), which NumPy computes ten times as fast.
    tangents, work = np.tan(0.5 * phases, order="C"), lane_zeros(3, modes, photons)
    _propagate(mixers, levels, photon_modes, tangents, work, out)


@compiled
def _propagate(
    mixers: ComplexArray,
    levels: IntArray,
    photon_modes: IntArray,
    tangents: RealArray,
    work: RealArray,
    out: ComplexArray,
) -> None:
    rows, modes, photons = out.shape
    light, mixed, shifts = work[0], work[1], work[2]
    for start in range(0, rows, WIDTH):
        lanes, shifter = min(WIDTH, rows - start), 0
        for layer in range(len(levels)):
            level = levels[layer]
            if layer:
                product(mixers[layer], light, mixed, level, modes, False, False)
            for mode in range(level, modes):
                for lane in range(lanes):
                    tangent = tangents[shifter, np.uint64(start + lane)]
                    scale = 2.0 / (1.0 + tangent * tangent)
                    shifts[mode, 0, 0, lane], shifts[mode, 0, 1, lane] = scale - 1, scale * tangent
                shifter += 1
            for mode in range(level, modes):
                for photon in range(photons):
                    if layer:
                        amplitude = load(mixed, mode, photon)
                    else:
                        amplitude = load(mixers[0], photon_modes[photon], mode)
                    store(light, mode, photon, load(shifts, mode, 0) * amplitude)
        for lane in range(lanes):
            for mode in range(modes):
                for photon in range(photons):
                    real, imag = light[mode, photon, 0, lane], light[mode, photon, 1, lane]
                    out[start + lane, mode, photon] = complex(real, imag)
