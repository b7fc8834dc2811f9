"""The random draws at both ends of a noisy run: what the sources give, and what detectors report.

Each run has a stream of random numbers of its own, so it does not depend on the runs beside it.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, softmax, xlogy

from .._types import IntArray, RealArray
from .draws import Keys, uniform
from .jit import in_place

Flags = NDArray[np.bool_]
Labels = NDArray[np.int16]


@lru_cache(maxsize=256)
def interfering_chances(photons: int, overlap: float) -> tuple[float, ...]:
    """Return the chances that c = 0, 1, ... of the t `photons` in one mode share a common state.

    Their internal states have the `overlap` x = sqrt(V). The chances are binomial, times the c! by
    which c identical bosons favour one mode. So they are in proportion to
    x^c (1 - x)^(t - c) / (t - c)!.
    """
    common = np.arange(photons + 1)
    lone = photons - common
    logs = xlogy(common, overlap) + xlogy(lone, 1 - overlap) - gammaln(lone + 1)
    return tuple(softmax(logs).tolist())


def tail_chances(chances: RealArray, least: int) -> RealArray:
    """Return at [j, c] the chance that the sources from j on give c counts or more, up to `least`.

    ``chances[j]`` is for source j to give nothing, its photon alone, its extra photon alone, both.
    """
    tails = np.zeros((len(chances) + 1, least + 1))
    tails[:, 0] = 1.0
    fewer = np.maximum(np.arange(1, least + 1) - np.array([[0], [1], [1], [2]]), 0)
    for j in reversed(range(len(chances) if least else 0)):
        tails[j, 1:] = chances[j] @ tails[j + 1, fewer]
    return tails


@in_place
def draw_survivors(chances: RealArray, tails: RealArray, streams: Keys, out: Flags) -> None:
    """Set ``out[:, run, j]`` to whether source j gives its photon, and its extra one.

    The draws are conditioned on the number of counts for which the `tails` were made.
    """
    for run in range(len(streams)):
        missing = tails.shape[1] - 1
        for j in range(len(chances)):
            none = chances[j, 0] * tails[j + 1, missing]
            one = tails[j + 1, max(missing - 1, 0)]
            main = none + chances[j, 1] * one
            extra = main + chances[j, 2] * one
            total = extra + chances[j, 3] * tails[j + 1, max(missing - 2, 0)]
            point = uniform(streams, run) * total
            kind = (point >= none) + (point >= main) + (point >= extra)
            out[0, run, j], out[1, run, j] = kind & 1, kind >> 1
            missing = max(missing - (kind + 1) // 2, 0)


@in_place
def draw_labels(
    origins: IntArray, cumulative: RealArray, options: Labels, streams: Keys, out: Labels
) -> None:
    """Draw the label of each photon's internal state in each run.

    The photons of one input, or origin, draw an option i together, from the `cumulative` chances.
    Photon j then has the label ``options[j, i]``.
    """
    for run in range(len(out)):
        option = 0
        for j in range(len(origins)):
            if j == 0 or origins[j] != origins[j - 1]:
                point, option, above = uniform(streams, run), 0, cumulative.shape[1] - 1
                while option < above:
                    middle = (option + above) // 2
                    passed = cumulative[j, middle] <= point
                    option, above = (middle + 1, above) if passed else (option, middle)
            out[run, j] = options[j, option]


@in_place
def report(
    counts: IntArray,
    first: int,
    last: int,
    detectors: tuple[RealArray, IntArray, IntArray],
    dark: Flags,
    streams: Keys,
) -> None:
    """Turn the photons that reach the detectors from `first` up to `last` into reported counts.

    `detectors` holds their efficiencies, and the wires and the cap of each one's `Counter`.
    """
    efficiency, wires, caps = detectors
    for run in range(len(counts)):
        for i in range(first, last):
            count = counts[run, i]
            for _ in range(count if efficiency[i] < 1 else 0):
                count -= uniform(streams, run) >= efficiency[i]
            if dark.shape[1]:
                count += dark[run, i]
            if wires[i]:
                noticed, count = count, 0
                for _ in range(noticed):
                    count += uniform(streams, run) * wires[i] >= count
            counts[run, i] = min(count, caps[i]) if caps[i] else count
