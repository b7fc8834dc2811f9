"""Plain boson sampling against MerLin's FidelityKernel, which must be installed separately."""

import merlin
import numpy as np
import perceval
import torch
from merlin.algorithms.kernels import FeatureMap

from .timing import best_time, duration, figure, fresh_rows, gram_time, make_kernel, print_table

MODES, PHOTONS, OUR_ROWS, THEIR_ROWS = 8, 4, 2000, 100


def merlin_kernel(layers):
    """Build our map backwards, since MerLin compares the adjoint circuits."""
    circuit = perceval.Circuit(MODES)
    for layer, mixer in enumerate(reversed(layers.mixers)):
        for mode in range(MODES):
            circuit.add(mode, perceval.PS(perceval.P(f"x{layer * MODES + mode + 1}")))
        circuit.add(0, perceval.Unitary(perceval.Matrix(mixer.conj().T)))
    feature_map = FeatureMap(
        circuit, MODES * len(layers.mixers), input_parameters="x", dtype=torch.float64
    )
    state = [1] * PHOTONS + [0] * (MODES - PHOTONS)
    return merlin.FidelityKernel(
        feature_map, state, force_psd=False, computation_space="fock", dtype=torch.float64
    )


def main():
    kernel, x = make_kernel(MODES, PHOTONS, ()), fresh_rows(THEIR_ROWS)
    expected, layers = kernel.evaluate(x), kernel.feature_map._layers
    phases = (x @ layers.encodings[((),)].T).reshape(len(x), -1, MODES)
    inputs, theirs = torch.tensor(-phases[:, ::-1].reshape(len(x), -1)), merlin_kernel(layers)
    with torch.no_grad():
        seconds, matrix = best_time(lambda: theirs(inputs), 3)
    np.testing.assert_allclose(matrix, expected, rtol=0, atol=1e-6)
    peer = seconds / (THEIR_ROWS * (THEIR_ROWS - 1) / 2)
    ours = {n: gram_time(kernel, n) / (n * (n - 1) / 2) for n in (THEIR_ROWS, OUR_ROWS)}
    lines = [(n, duration(t), duration(peer), f"{figure(peer / t)}x") for n, t in ours.items()]
    print_table(["Our rows", "Ours, per pair", f"MerLin on {THEIR_ROWS} rows", "Speed-up"], lines)


if __name__ == "__main__":
    main()
