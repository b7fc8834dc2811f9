"""The permanent route against this machine's ZGEMM rate, and two threads against one."""

import math

import numpy as np

from qml_adaptive_lo.backends import NativeBackend

from .timing import best_time, figure, gram_time, make_kernel, print_table, size_label

SIZES = [
    (8, 4, (1,), 4000),
    (12, 6, (1, 1), 2000),
    (16, 8, (2,), 1000),
    (24, 12, (1,), 400),
    (32, 16, (1,), 128),
    (40, 20, (1,), 48),
]


def line(modes, photons, outcome, rows, zgemm):
    kernels = [make_kernel(modes, photons, outcome, n_jobs=n) for n in (1, 2)]
    one, two = map(min, *([gram_time(kernel, rows) for kernel in kernels] for _ in range(3)))
    rate = "states"
    if photons >= 8:
        nodes = math.prod(count + 1 for count in outcome)
        flops = 8 * photons * (2 ** (photons - 1) * nodes + photons * (modes - len(outcome)))
        kernel = make_kernel(modes, photons, outcome, backend=NativeBackend("permanents"))
        speed = flops * rows * (rows + 1) / 2 / gram_time(kernel, rows)
        rate = f"{figure(speed / 1e9)} ({speed / zgemm:.0%})"
    return size_label(modes, photons, outcome), rows, rate, f"{one / two:.2f}x"


def main():
    matrix = np.random.default_rng(0).normal(size=(2000, 4000)).view(complex)
    zgemm = 8 * 2000**3 / best_time(lambda: matrix @ matrix)[0]
    print(f"ZGEMM on all cores: {figure(zgemm / 1e9)} GFLOP/s")
    header = [
        "m, n, outcome",
        "Rows",
        "Nominal GFLOP/s (share of ZGEMM)",
        "Two threads against one",
    ]
    print_table(header, (line(*size, zgemm) for size in SIZES))


if __name__ == "__main__":
    main()
