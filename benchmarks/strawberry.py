"""The strawberryfields back end against `Interferometer` with `MeasureFock(select=)`."""

import tracemalloc

import numpy as np

from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap, AdaptiveLinearOpticsKernel
from qml_adaptive_lo_strawberryfields import import_strawberryfields

from .timing import best_time, duration, figure, fresh_rows, print_table

OUTCOME = (1,)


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


def main():
    """Print the time for one row."""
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


if __name__ == "__main__":
    main()
