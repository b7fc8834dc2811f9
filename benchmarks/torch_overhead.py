"""What TorchKernel and TorchLayer add to the engine's own value and gradient."""

import numpy as np
import torch

from qml_adaptive_lo.models import AdaptiveLinearOpticsFeatures
from qml_adaptive_lo_torch import TorchKernel, TorchLayer

from .timing import best_time, duration, fresh_rows, make_kernel, print_table


def line(module, vjp, rows):
    """Time one forward and backward pass on unseen rows, with and without the module."""
    direction = np.ones_like(vjp(fresh_rows(rows))[0])

    def bare():
        return vjp(fresh_rows(rows))[1](direction)

    def wrapped():
        module(torch.from_numpy(fresh_rows(rows)).requires_grad_()).backward(
            torch.from_numpy(direction)
        )

    repeats = 3 + 2000 // rows
    rounds = [[best_time(step, repeats)[0] for step in (bare, wrapped)] for _ in range(3)]
    engine, total = np.min(rounds, axis=0)
    return type(module).__name__, rows, duration(engine), duration(total), f"{total / engine:.2f}x"


def main():
    kernel = make_kernel(8, 4)
    features = AdaptiveLinearOpticsFeatures(kernel.feature_map).fit(fresh_rows(1))
    pairs = (TorchKernel(kernel), kernel.vjp), (TorchLayer(kernel.feature_map), features.vjp)
    print_table(
        ["Module", "Rows", "`vjp` and its pull-back", "Through PyTorch", "Ratio"],
        (line(*pair, rows) for pair in pairs for rows in (8, 100, 1000)),
    )


if __name__ == "__main__":
    main()
