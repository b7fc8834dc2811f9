"""Training matrices against the pipelines that an expert would build on Perceval and Piquasso.

The peers get their unitaries and their set-up for free. Our time starts from raw, unseen rows.
"""

from pathlib import Path

import exqalibur
import numpy as np
import piquasso
from matplotlib import pyplot

from .timing import (
    best_time,
    duration,
    figure,
    fresh_rows,
    gram_time,
    make_kernel,
    print_table,
    size_label,
)

# Modes, photons, outcome, rows and features.
SIZES = [
    (4, 2, (), 2000, 4),
    (6, 2, (1,), 500, 4),
    (6, 3, (1,), 2000, 4),
    (6, 3, (1,), 100, 4),
    (6, 3, (1,), 10, 4),
    (8, 3, (1,), 500, 9),
    (8, 4, (), 2000, 4),
    (8, 4, (1,), 2000, 4),
    (8, 4, (1,), 100, 4),
    (8, 4, (1,), 500, 30),
    (8, 4, (1, 0, 1), 2000, 4),
    (9, 4, (1, 0), 500, 9),
    (10, 5, (1, 1, 0), 1000, 4),
    (11, 6, (2, 1), 500, 9),
    (12, 6, (), 500, 4),
    (12, 6, (1, 1, 1), 1000, 4),
    (13, 6, (1,), 1000, 9),
    (14, 7, (2, 1), 1000, 30),
    (16, 8, (1, 1, 1), 500, 4),
    (16, 8, (2, 1, 1), 500, 4),
    (17, 8, (2,), 500, 9),
    (20, 10, (2,), 64, 4),
    (21, 4, (1,), 500, 30),
]
PLOT = Path(__file__).parent.parent / "docs" / "images" / "scaling.png"


def perceval_states(input_state, outcome):
    modes, slos = len(input_state), exqalibur.SLOS_V3()
    if outcome:
        mask = "".join(map(str, outcome)).ljust(modes)
        slos.set_mask(exqalibur.FSMask(modes, sum(input_state), [mask]))
    slos.set_unitary(np.eye(modes, dtype=complex))
    slos.set_input_state(exqalibur.FockState(input_state))

    def state(unitary):
        slos.set_unitary(unitary)
        return slos.all_amplitudes()

    return state


def piquasso_states(input_state, outcome):
    connector, config = piquasso.NumpyConnector(), piquasso.Config()
    photons, selection = np.array(input_state), (np.arange(len(outcome)), np.array(outcome))
    return lambda unitary: connector.calculate_BS_output_state(unitary, photons, selection, config)


def pipeline(state, unitaries):
    states = np.array([state(unitary) for unitary in unitaries])
    states /= np.linalg.norm(states, axis=1, keepdims=True)
    products = states.conj() @ states.T
    return products.real**2 + products.imag**2


def compare(modes, photons, outcome, rows, features=4):
    """Return our time, Perceval's and Piquasso's, after checking that the matrices agree."""
    kernel, x = make_kernel(modes, photons, outcome, features), fresh_rows(rows, features)
    circuits, expected = [kernel.feature_map.interferometer(row) for row in x], kernel.evaluate(x)
    unitaries, times = [circuit.unitary(outcome) for circuit in circuits], [gram_time(kernel, rows)]
    for peer in (perceval_states, piquasso_states):
        state = peer(circuits[0].input_state, outcome)
        state(unitaries[0])
        seconds, matrix = best_time(
            lambda state=state: pipeline(state, unitaries), 1 if photons > 7 else 5
        )
        np.testing.assert_allclose(matrix, expected, rtol=0, atol=1e-9)
        times.append(seconds)
    return times


def plot():
    """Draw the time of a 64-row matrix against the number of photons."""
    peers = {n: compare(2 * n, n, (1,), 64) for n in range(2, 10)}
    ours = {n: gram_time(make_kernel(2 * n, n), 64) for n in range(2, 21)}
    _, ax = pyplot.subplots(figsize=(6, 3.6), layout="constrained")
    ax.semilogy(list(ours), list(ours.values()), "o-", color="#d1495b", label="qml_adaptive_lo")
    for index, name in ((1, "Perceval pipeline"), (2, "Piquasso pipeline")):
        ax.semilogy(list(peers), [times[index] for times in peers.values()], ".-", label=name)
    ax.set(xlabel="photons n, in 2n modes, outcome (1,)", ylabel="seconds for 64 x 64 entries")
    ax.set_xticks(range(2, 21, 2))
    ax.grid(alpha=0.3)
    ax.legend()
    ax.figure.savefig(PLOT, dpi=130)


def line(size):
    ours, *peers = compare(*size)
    return (
        size_label(*size[:3]),
        *size[3:],
        *map(duration, [ours, *peers]),
        f"{figure(min(peers) / ours)}x",
    )


def main():
    print_table(
        ["m, n, outcome", "Rows", "Features", "Ours", "Perceval", "Piquasso", "Speed-up"],
        map(line, SIZES),
    )
    plot()


if __name__ == "__main__":
    main()
