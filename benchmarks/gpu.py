"""The CUDA back end, beside the native one on all cores and a plain Glynn sum in PyTorch.

It needs a GPU and PyTorch, and takes about three minutes on an H100. Name tables to run only those:
``python -m benchmarks.gpu ideal gradients noise``. The slower contenders get fewer rows, and all
are compared by their time for each pair.
"""

import sys
from functools import partial

import numpy as np
import torch

from qml_adaptive_lo import Noise, settings
from qml_adaptive_lo._runtime.tasks import thread_count
from qml_adaptive_lo_cuda import CudaBackend

from .timing import best_time, duration, figure, fresh_rows, make_kernel, print_table, size_label

GPU = CudaBackend("gpu")
TORCH_NUMBERS = 2**26  # in one batch of row sums: 1 GiB

# Photons, then the rows for the GPU, the processor and PyTorch. The outcome is (1,).
IDEAL = [
    (8, 4000, 4000, 1000),
    (12, 2000, 1000, 400),
    (14, 1000, 1000, 200),
    (14, 4000, 1000, 200),
    (16, 1000, 512, 100),
    (20, 1000, 128, 24),
    (24, 128, 64, 6),
    (30, 64, 0, 2),
]
NOISES = {
    "none": None,
    "V": Noise(indistinguishability=0.92),
    "all": Noise(indistinguishability=0.92, g2=0.02, transmittance=0.5, detectors="threshold"),
}
# The noise and the photons, then the rows for the GPU and the processor.
NOISY = [
    ("V", 4, 2000, 2000),
    ("all", 4, 1000, 1000),
    ("all", 6, 300, 200),
    ("V", 10, 200, 96),
    ("V", 12, 100, 64),
]
GRADIENTS = [
    ("none", 14, 1000, 512),
    ("none", 20, 200, 96),
    ("none", 24, 48, 0),
    ("all", 6, 200, 128),
    ("V", 10, 100, 64),
]


def pair_count(rows):
    return rows * (rows + 1) / 2


def least_time(function, rows):
    """Time `function` on unseen rows: three times, or fewer once that has taken two seconds."""
    times = []
    while len(times) < 3 and sum(times) < 2:
        times.append(best_time(partial(function, fresh_rows(rows)), 1)[0])
    return min(times)


def matrix(kernel, x):
    return kernel.evaluate(x)


def gradient(kernel, x):
    values, pull_back = kernel.vjp(x)
    return pull_back(np.ones_like(values))


def lemma_matrices(kernel, x):
    """Return Lemma 1's matrix of size n + 1 for each pair in the upper triangle."""
    (batch,) = kernel.feature_map.branches(x, "x")
    columns = torch.tensor(batch.branches[0].columns, device="cuda")
    i, j = torch.triu_indices(len(x), len(x), device="cuda")
    matrices = torch.nn.functional.pad(columns[i, 1:].mH @ columns[j, 1:], (0, 1, 0, 1))
    matrices[:, :-1, -1], matrices[:, -1, :-1] = columns[i, 0].conj(), columns[j, 0]
    return matrices


def torch_permanents(matrices):
    """Glynn's formula: row sums by a matrix product with a table of signs, then their products."""
    count, size, _ = matrices.shape
    bits = torch.arange(size, device="cuda")[:, None]
    terms = min(2 ** (size - 1), 2**20)
    batch = max(1, TORCH_NUMBERS // (terms * size))
    totals = matrices.new_zeros(count)
    for first in range(0, 2 ** (size - 1), terms):
        numbers = torch.arange(first, first + terms, device="cuda")
        signs = (1 - 2 * (numbers >> bits & 1)).to(matrices.dtype)
        parity = signs.prod(dim=0)
        for start in range(0, count, batch):
            part = slice(start, start + batch)
            totals[part] += (matrices[part] @ signs).prod(dim=1) @ parity
    return (totals / 2 ** (size - 1)).cpu().numpy()


def torch_pair_time(kernel, rows):
    """Time the permanents alone, and check the kernel against them."""
    x = 0.3 * fresh_rows(rows)
    matrices = lemma_matrices(kernel, x)
    seconds, values = best_time(partial(torch_permanents, matrices), 2)
    overlaps = np.zeros((rows, rows))
    overlaps[np.triu_indices(rows)] = abs(values) ** 2
    roots = np.sqrt(overlaps.diagonal())
    expected = overlaps / np.outer(roots, roots)
    np.testing.assert_allclose(np.triu(kernel.evaluate(x)), expected, rtol=0, atol=1e-9)
    return seconds / len(values)


def compared(pair_seconds, other_seconds):
    return f"{duration(other_seconds)} ({figure(other_seconds / pair_seconds)}x)"


def kernel_on(backend, photons, noise=None):
    """Return a kernel whose encoding has been fitted."""
    kernel = make_kernel(2 * photons, photons, backend=backend, noise=noise, enforce_psd=False)
    kernel.feature_map.branches(fresh_rows(1), "x")
    return kernel


def against_native(run, photons, noise, rows, native_rows):
    """Return the GPU's time for a pair, and the cells that compare it with the processor's."""
    kernel = kernel_on(GPU, photons, noise)
    seconds = least_time(partial(run, kernel), rows)
    pair, total, native = seconds / pair_count(rows), duration(seconds), "not run"
    if run is matrix:
        total += f" ({duration(kernel.cost(fresh_rows(rows)).seconds)})"
    if native_rows:
        seconds = least_time(partial(run, kernel_on("native", photons, noise)), native_rows)
        native = compared(pair, seconds / pair_count(native_rows))
    return pair, (size_label(2 * photons, photons, (1,)), rows, total, duration(pair), native)


def ideal_line(photons, rows, native_rows, torch_rows):
    torch_seconds = torch_pair_time(kernel_on(GPU, photons), torch_rows)
    pair, cells = against_native(matrix, photons, None, rows, native_rows)
    flops = 8 * photons * (2**photons + photons * (2 * photons - 1))
    return *cells, compared(pair, torch_seconds), figure(flops / pair / 1e12)


def print_lines(run, title, sizes):
    lines = ((name, *against_native(run, n, NOISES[name], *rows)[1]) for name, n, *rows in sizes)
    print_table(["Noise", "m, n, outcome", "Rows", title, "A pair", "Native"], lines)


def main(tables):
    print(f"{torch.cuda.get_device_name()}, and {thread_count(None)} cores")
    for backend in (GPU, "native"):  # compile everything first
        gradient(kernel_on(backend, 10), fresh_rows(16))
        gradient(kernel_on(backend, 3, NOISES["all"]), fresh_rows(16))
    if "ideal" in tables:
        header = ["m, n, outcome", "Rows", "Time (cost)", "A pair", "Native", "PyTorch", "TFLOP/s"]
        print_table(header, (ideal_line(*size) for size in IDEAL))
    if "noise" in tables:
        print_lines(matrix, "Time (cost)", NOISY)
    if "gradients" in tables:
        print_lines(gradient, "Matrix and gradient", GRADIENTS)


if __name__ == "__main__":
    with settings(max_seconds=1e6):
        main(sys.argv[1:] or ("ideal", "noise", "gradients"))
