"""Users' functions that the saved fixtures refer to by name. Never change or move them."""

import numpy as np

from qml_adaptive_lo import AdaptiveInterferometer, mesh


def outcome_by_sign(x):
    return (1,) if x[0] > 0 else (0,)


def second_stage(counts):
    return mesh(np.arange(9.0) * (1 + counts[0]), 3)


def build(x):
    first = mesh(np.arange(16.0) + np.tile(x, 8), 4)
    return AdaptiveInterferometer([first, second_stage], (1, 0, 2, 0), measured_modes=(2,))


def parity(counts):
    return counts[0] % 2


def build_with_weights(x, weights):
    return build(x * weights["gain"] + weights["shift"])
