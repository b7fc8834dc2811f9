"""Refit the constants of the cost model to this machine. With --write, rewrite `_costs.py`.

Each call is timed on one thread. Its estimate is linear in the constants, so raising one of them
shows that constant's share. A constant that no call depends on keeps its value.
"""

import gc
import re
import sys
from functools import _lru_cache_wrapper
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares
from threadpoolctl import threadpool_limits

from qml_adaptive_lo import _costs
from qml_adaptive_lo._engine import plan
from qml_adaptive_lo._runtime.memo import row_cache
from qml_adaptive_lo.backends import NativeBackend

from .estimates import estimate, long_calls, matrix
from .planner import SIZES
from .timing import best_time, print_table

NAMES = [name for name in vars(_costs) if name.isupper() and not re.search("PASSES|CACHE", name)]
STEP = 0.01
STIFFNESS = 0.3  # doubling a constant costs as much as one call that is off by 2^0.3


def calls():
    """Yield the long calls, and both exact routes at the sizes where the planner must choose."""
    yield from (call for _, call in long_calls())
    for modes, photons, outcome in SIZES:
        size = {"num_modes": modes, "num_photons": photons, "outcome": outcome}
        for route in ("states", "permanents"):
            for shape in ((1000,), (20_000, 16)):
                yield matrix(*shape, options={"backend": NativeBackend(route)}, **size)


def seconds(call):
    row_cache.clear()
    return best_time(call, 1)[0]


def estimates(timed, caches):
    """Return each call's estimate under the constants as they are now."""
    for cache in caches:
        cache.cache_clear()
    plan._plans.clear()
    return np.array([estimate(call, taken / 10).seconds for call, taken in timed])


def main():
    with threadpool_limits(1):
        timed = [(call, min(seconds(call) for _ in range(3))) for call in calls()]
    taken = np.array([time for _, time in timed])
    ours = (o for o in gc.get_objects() if type(o) is _lru_cache_wrapper)
    caches = [cache for cache in ours if cache.__module__.startswith("qml_adaptive_lo.")]
    before, shares = estimates(timed, caches), []
    for name in NAMES:
        value = getattr(_costs, name)
        setattr(_costs, name, value * (1 + STEP))
        shares.append((estimates(timed, caches) - before) / STEP)
        setattr(_costs, name, value)

    def misfit(logs):
        after = before + np.expm1(logs) @ shares
        return np.concatenate([np.log(after / taken), STIFFNESS * logs])

    fit = least_squares(misfit, np.zeros(len(NAMES)))
    for label, logs in (("Before", np.log(before / taken)), ("After", fit.fun[: len(taken)])):
        low, high = np.exp([logs.min(), logs.max()])
        print(f"{label}: estimates are {low:.2f} to {high:.2f} of the time")
    fitted = {
        name: getattr(_costs, name) * np.exp(log) for name, log in zip(NAMES, fit.x, strict=True)
    }
    rows = ((name, f"{getattr(_costs, name):.2g}", f"{new:.2g}") for name, new in fitted.items())
    print_table(["Constant", "Now", "Fitted"], (row for row in rows if row[1] != row[2]))
    if "--write" in sys.argv:
        path = Path(_costs.__file__)
        text = path.read_text("utf-8")
        for name, value in fitted.items():
            written = np.format_float_scientific(value, precision=1, trim="-", exp_digits=1)
            text = re.sub(rf"(?m)^{name} = \S+", f"{name} = {written}", text)
        path.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
