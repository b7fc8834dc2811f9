"""The Qiskit network inside Qiskit's own TorchConnector."""

import torch
from helpers import moons, rows, small_map
from qiskit_machine_learning.connectors import TorchConnector

from qml_adaptive_lo import AdaptiveLinearOpticsNetwork


def test_torch_trains_the_network_and_a_layer_before_it():
    torch.manual_seed(0)
    network = AdaptiveLinearOpticsNetwork(small_map(), input_gradients=True)
    first = torch.nn.Linear(2, 2)
    model = torch.nn.Sequential(first, TorchConnector(network, rows(1, network.num_weights)[0]))
    X, y = (torch.tensor(array) for array in moons(60))
    before, optimizer = first.weight.detach().clone(), torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(80):
        optimizer.zero_grad()
        torch.nn.functional.nll_loss(model(X.float()).log(), y).backward()
        optimizer.step()
    assert (model(X.float()).argmax(dim=1) == y).float().mean() > 0.9
    assert (first.weight - before).abs().max() > 0.1
