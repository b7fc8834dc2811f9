"""A training step in PyTorch against MerLin, which must be installed separately.

Both sides get the same Perceval circuit, weights and rows, in double precision. A step is a
forward pass and the gradient by the weights and the rows, and the results must agree.
"""

import time

import merlin
import torch
from merlin.algorithms.kernels import FeatureMap

from qml_adaptive_lo import AdaptiveLinearOpticsKernel
from qml_adaptive_lo_perceval import PercevalFeatureMap
from qml_adaptive_lo_torch import TorchKernel, TorchLayer

from .circuits import meshes_round_data, spread_photons
from .timing import duration, figure, fresh_rows, print_table

FEATURES, KERNEL_ROWS, LAYER_ROWS = 4, 100, 256
KERNEL_SIZES = [(4, 2), (8, 4)]
LAYER_SIZES = [(8, 4), (12, 6), (16, 8)]
# MerLin is faster, and needs far less memory, if it takes a large batch in parts. It is timed on
# one part of each of these sizes, in output amplitudes, and the better rate stands for all rows.
PART_AMPLITUDES = 500_000, 4_000_000


def step(module, x, direction):
    """Return the output, and the gradients of its product with `direction` by rows and weights."""
    x = x.clone().requires_grad_()
    (weights,) = module.parameters()
    output = module(x)
    return output.detach(), *torch.autograd.grad(output, (x, weights), direction)


def step_time(module, rows, direction, seconds=2.0):
    """Return the least time of a step on unseen rows, over about `seconds` of repeats."""
    times = []
    while len(times) < 2 or sum(times) < seconds:
        x = torch.tensor(fresh_rows(rows, FEATURES))
        start = time.perf_counter()
        step(module, x, direction)
        times.append(time.perf_counter() - start)
    return min(times)


def check_agreement(ours, theirs, layer, rows, direction):
    """Give MerLin's `layer` our weights, and compare one step of each module."""
    order = layer.computation_process.converter.spec_mappings  # by first use in the circuit
    places = [ours.weight_names.index(name) for name in order["w"]]
    columns = [int(name[1:]) for name in order["x"]]
    with torch.no_grad():
        layer.w.copy_(ours.weight[places])
    x = torch.tensor(fresh_rows(rows, FEATURES))
    output, by_rows, by_weights = step(ours, x, direction)
    expected = step(theirs, x[:, columns], direction)
    found = output, by_rows[:, columns], by_weights[places]
    torch.testing.assert_close(found, expected, rtol=1e-6, atol=1e-6)


def line(size, ours, theirs):
    return "{}, {}".format(*size), duration(ours), duration(theirs), f"{figure(theirs / ours)}x"


def compare_kernels(modes, photons):
    state = spread_photons(modes, photons)
    feature_map = PercevalFeatureMap(meshes_round_data(modes, FEATURES), input_state=state)
    ours = TorchKernel(AdaptiveLinearOpticsKernel(feature_map=feature_map))
    # MerLin compares the states of the adjoint circuits, so it gets the components in reverse.
    their_map = FeatureMap(
        meshes_round_data(modes, FEATURES, backwards=True),
        FEATURES,
        input_parameters="x",
        trainable_parameters=["w"],
        dtype=torch.float64,
    )
    theirs = merlin.FidelityKernel(
        their_map, list(state), force_psd=False, computation_space="fock", dtype=torch.float64
    )
    direction = torch.tensor(fresh_rows(KERNEL_ROWS, KERNEL_ROWS))
    check_agreement(ours, theirs, theirs._quantum_layer, KERNEL_ROWS, direction)
    times = (step_time(module, KERNEL_ROWS, direction) for module in (ours, theirs))
    return line((modes, photons), *times)


def compare_layers(modes, photons):
    circuit, state = meshes_round_data(modes, FEATURES), spread_photons(modes, photons)
    ours = TorchLayer(PercevalFeatureMap(circuit, input_state=state), observable="probabilities")
    theirs = merlin.QuantumLayer(
        FEATURES,
        circuit=circuit,
        input_state=list(state),
        trainable_parameters=["w"],
        input_parameters=["x"],
        measurement_strategy=merlin.MeasurementStrategy.probs(merlin.ComputationSpace.FOCK),
        dtype=torch.float64,
    )
    parts = sorted({min(LAYER_ROWS, size // theirs.output_size) for size in PART_AMPLITUDES})
    direction = torch.tensor(fresh_rows(1, theirs.output_size)).repeat(LAYER_ROWS, 1)
    check_agreement(ours, theirs, theirs, parts[0], direction[: parts[0]])
    their_time, part = min(
        (step_time(theirs, part, direction[:part]) * LAYER_ROWS / part, part) for part in parts
    )
    return *line((modes, photons), step_time(ours, LAYER_ROWS, direction), their_time), part


def main():
    print_table(
        ["Modes, photons", f"TorchKernel, {KERNEL_ROWS} rows", "FidelityKernel", "Speed-up"],
        (compare_kernels(*size) for size in KERNEL_SIZES),
    )
    header = ["Modes, photons", f"TorchLayer, {LAYER_ROWS} rows", "QuantumLayer", "Speed-up"]
    print_table(
        [*header, "Rows in MerLin's batch"], (compare_layers(*size) for size in LAYER_SIZES)
    )


if __name__ == "__main__":
    main()
