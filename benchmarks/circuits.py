"""Circuits written in Perceval: read once and evaluated in batches, against row by row."""

from functools import partial

import numpy as np
import perceval as pcvl

from qml_adaptive_lo import AdaptiveInterferometer, AdaptiveLinearOpticsKernel, CustomFeatureMap
from qml_adaptive_lo_perceval import PercevalFeatureMap

from .timing import best_time, duration, figure, fresh_rows, gram_time, print_table

ROWS = 200
BANDWIDTH = 0.3  # so that the entries are not all near 0
# Modes, photons, meshes and features. Eighteen 8-mode meshes have 1,008 weights.
SIZES = [(4, 2, 2, 2), (8, 4, 2, 4), (12, 6, 2, 8), (24, 3, 2, 8), (8, 4, 18, 4)]


def meshes_round_data(modes, features, meshes=2, *, backwards=False):
    """Return rectangular meshes with weights w0, w1, ..., and phases x0, x1, ... between them.

    Each component is a symmetric matrix, so `backwards` gives the transposed unitary.
    """
    inputs, gates, count = [pcvl.P(f"x{i}") for i in range(features)], [], 0
    for index in range(meshes):
        if index:
            gates += [(mode, pcvl.PS(x)) for mode, x in enumerate(inputs)]
        for column in range(modes):
            for mode in range(column % 2, modes - 1, 2):
                for _ in range(2):
                    gates += [(mode, pcvl.BS()), (mode, pcvl.PS(pcvl.P(f"w{count}")))]
                    count += 1
    circuit = pcvl.Circuit(modes)
    for mode, gate in reversed(gates) if backwards else gates:
        circuit.add(mode, gate)
    return circuit


def spread_photons(modes, photons):
    """Return an input state with a photon in every other mode."""
    return (1, 0) * photons + (0,) * (modes - 2 * photons)


def row_by_row(circuit, feature_map, input_state):
    """Return the same map, with Perceval setting the parameters and computing each unitary."""
    circuit = circuit.copy()
    circuit.assign(dict(zip(feature_map.weight_names, feature_map.weight_values, strict=True)))
    inputs = [circuit.param(f"x{i}") for i in range(feature_map.feature_dimension)]

    def build(row):
        for parameter, value in zip(inputs, row, strict=True):
            parameter.set_value(value)
        return AdaptiveInterferometer([circuit], input_state)

    return CustomFeatureMap(build, len(inputs), outcome=()).set_params(bandwidth=BANDWIDTH)


def gradient_time(kernel):
    """Return the time for a matrix and the gradient of its sum by the weights."""

    def step():
        matrix, pull = kernel.vjp(fresh_rows(ROWS, kernel.num_features))
        return pull(np.ones_like(matrix))

    step()
    return best_time(step)[0]


def compare(modes, photons, meshes, features):
    circuit, state = meshes_round_data(modes, features, meshes), spread_photons(modes, photons)
    read = partial(PercevalFeatureMap, circuit, input_state=state, bandwidth=BANDWIDTH)
    reading, feature_map = best_time(read, 2)
    ours = AdaptiveLinearOpticsKernel(feature_map=feature_map)
    slow = AdaptiveLinearOpticsKernel(feature_map=row_by_row(circuit, feature_map, state))
    # Row by row, a thousand weights take half a minute, so a tenth of the rows stands for all.
    x = fresh_rows(ROWS if len(feature_map.weight_values) < 1000 else ROWS // 10, features)
    slow.evaluate(x[:2])
    seconds, expected = best_time(partial(slow.evaluate, x), 1)
    theirs = seconds * ROWS / len(x)
    np.testing.assert_allclose(ours.evaluate(x), expected, rtol=0, atol=1e-9)
    matrix = gram_time(ours, ROWS)
    return (
        f"{modes}, {photons}",
        meshes,
        f"{len(feature_map.weight_values):,}",
        *map(duration, (reading, matrix, gradient_time(ours), theirs)),
        len(x),
        f"{figure(theirs / matrix)}x",
    )


def main():
    header = ["Modes, photons", "Meshes", "Weights", "Reading", f"{ROWS}-row matrix"]
    header += ["With its gradient", "Matrix, row by row", "Scaled from rows", "Speed-up"]
    print_table(header, (compare(*size) for size in SIZES))


if __name__ == "__main__":
    main()
