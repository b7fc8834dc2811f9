"""The strawberryfields back end against the textbook program, and programs as feature maps."""

import tracemalloc
from functools import partial

import numpy as np

from qml_adaptive_lo import (
    AdaptiveLinearOpticsFeatureMap,
    AdaptiveLinearOpticsKernel,
    CustomFeatureMap,
)
from qml_adaptive_lo_strawberryfields import (
    ProgramFeatureMap,
    from_program,
    import_strawberryfields,
)

from .timing import best_time, duration, figure, fresh_rows, gram_time, print_table

OUTCOME = (1,)
MAP_ROWS = 200


def textbook_state(feature_map, row):
    """Return the conditional state as the manual would: one mesh, then a post-selection.

    It starts from a `Ket`, which keeps the state pure and is far faster than `Fock` on each mode.
    """
    sf, circuit = import_strawberryfields(), feature_map.interferometer(row)
    cutoff = circuit.num_photons + 1
    ket = np.zeros((cutoff,) * circuit.num_modes, dtype=complex)
    ket[circuit.input_state] = 1
    program = sf.Program(circuit.num_modes)
    with program.context as q:
        sf.ops.Ket(ket) | q
        sf.ops.Interferometer(circuit.unitary(OUTCOME)) | q
        sf.ops.MeasureFock(select=list(OUTCOME)) | [q[mode] for mode in circuit.measured_modes]
    return sf.Engine("fock", backend_options={"cutoff_dim": cutoff}).run(program).state.ket()


def peak_memory(kernel):
    """Return the most memory that Python and NumPy allocate for a matrix of two rows."""
    tracemalloc.start()
    kernel.evaluate(fresh_rows(2))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return f"{figure(peak / 1e6)} MB"


def back_end(modes, photons, rows):
    """Return the kernel, its time for one row, and its peak memory."""
    feature_map = AdaptiveLinearOpticsFeatureMap(
        4, num_modes=modes, num_photons=photons, outcome=OUTCOME
    )
    kernel = AdaptiveLinearOpticsKernel(feature_map=feature_map, backend="strawberryfields")
    x = fresh_rows(2)
    native = AdaptiveLinearOpticsKernel(feature_map=feature_map)
    np.testing.assert_allclose(kernel.evaluate(x), native.evaluate(x), 0, 1e-9)
    seconds, _ = best_time(lambda: kernel.evaluate(fresh_rows(rows)), 3)
    return kernel, seconds / rows, peak_memory(kernel)


def adaptive_program(modes, photons):
    """Return three trainable meshes, with four features and then a measurement between them."""
    sf = import_strawberryfields()
    program = sf.Program(modes)

    def mesh(first, gain=1):
        for column in range(modes - first):
            for mode in range(first + column % 2, modes - 1, 2):
                names = (f"w{len(program.free_params) + i}" for i in range(2))
                theta, phi = program.params(*names)
                sf.ops.BSgate(gain * theta, phi) | (mode, mode + 1)

    with program.context as q:
        for mode in range(photons):
            sf.ops.Fock(1) | 2 * mode
        mesh(0)
        for mode in range(4):
            sf.ops.Rgate(0.3 * program.params(f"x{mode}")) | mode
        mesh(0)
        sf.ops.MeasureFock() | 0
        mesh(1, gain=1 + q[0].par)
    return program


def as_feature_map(modes, photons):
    """Compare `ProgramFeatureMap` with reading the program again for each row."""
    program = adaptive_program(modes, photons)
    reading, feature_map = best_time(partial(ProgramFeatureMap, program, outcome=OUTCOME), 2)
    names, weights = feature_map.feature_names + feature_map.weight_names, feature_map.weight_values

    def build(row):
        return from_program(program, dict(zip(names, [*row, *weights], strict=True)))

    fast = AdaptiveLinearOpticsKernel(feature_map=feature_map)
    slow = AdaptiveLinearOpticsKernel(feature_map=CustomFeatureMap(build, 4, outcome=OUTCOME))
    x = fresh_rows(MAP_ROWS)
    slow.evaluate(x[:2])
    by_row, expected = best_time(partial(slow.evaluate, x), 1)
    np.testing.assert_allclose(fast.evaluate(x), expected, 0, 1e-9)
    matrix = gram_time(fast, MAP_ROWS)
    times = map(duration, (reading, matrix, by_row))
    return f"{modes}, {photons}", len(weights), *times, f"{figure(by_row / matrix)}x"


def main():
    """Print the back end's time for one row, and the feature map's for a matrix."""
    kernel, small, small_memory = back_end(6, 3, rows=20)
    _, large, large_memory = back_end(8, 4, rows=3)
    x = fresh_rows(2)
    left, right = (textbook_state(kernel.feature_map, row) for row in x)
    np.testing.assert_allclose(kernel(*x), abs(np.vdot(left, right)) ** 2, 0, 1e-9)
    textbook, _ = best_time(lambda: textbook_state(kernel.feature_map, fresh_rows(1)[0]))
    density_matrix = f"needs {figure(16 * 5**16 / 1e9)} GB"  # (n + 1)^(2m) complex numbers
    print_table(
        ["m, n", "Back end", "Peak memory", "`Interferometer` and `select=`", "Speed-up"],
        [
            ["6, 3", duration(small), small_memory, duration(textbook), f"{textbook / small:.0f}x"],
            ["8, 4", duration(large), large_memory, density_matrix, ""],
        ],
    )
    header = ["m, n", "Weights", "Reading", f"{MAP_ROWS}-row matrix", "`from_program` for each row"]
    print_table([*header, "Speed-up"], (as_feature_map(*size) for size in [(4, 2), (8, 4)]))


if __name__ == "__main__":
    main()
