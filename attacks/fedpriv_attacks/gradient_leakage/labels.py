"""Recover labels from the last layer, whose update is the sum of (label − prediction) ⊗ input."""

import numpy as np
import torch

from fedpriv.threat import Network, Setting, Update
from fedpriv_attacks.dense_layers import Dense, dense_layers, inputs_and_logits
from fedpriv_attacks.gradient_leakage.mixture import Found, steps_of


def last_layer(network: Network) -> Dense | None:
    layers = dense_layers(network)
    return layers[-1] if layers and layers[-1].units == network.num_classes else None


def labels_of(found: Found, update: Update, network: Network) -> np.ndarray:
    """For guessed records. Of a few records from a large mixture, the model's own prediction."""
    layer = last_layer(network)
    records = found.records.astype(np.float32).reshape(-1, *network.input_shape)
    if layer is None or not found.whole:
        network.load(update.start + update.change)
        return network.logits(records).argmax(dim=1).numpy()
    network.load(update.start)
    with torch.no_grad():
        inputs = inputs_and_logits(network, layer, torch.from_numpy(records))[0].cpu().numpy()
    errors = np.linalg.lstsq(inputs.T, layer.weights_in(update.change).T)[0]
    return errors.argmax(axis=1)


def count_labels(
    update: Update, network: Network, layer: Dense, setting: Setting, count: int
) -> np.ndarray:
    """`count` labels, before any record is known.

    Only a record's own class has its bias raised (Zhao et al. 2020). In a batch, each class's
    rise is its share of the records, less the share that the model predicts for it.
    """
    network.load(update.start)
    with torch.no_grad():
        inputs, logits = inputs_and_logits(
            network, layer, torch.full((1, *setting.input_shape), 0.2)
        )
    if layer.bias:
        rise = layer.biases_in(update.change).astype(np.float64)
    else:
        typical = inputs[0].cpu().double().numpy()
        rise = layer.weights_in(update.change) @ typical / max(typical @ typical, 1e-12)
    if count == 1:
        return np.array([rise.argmax()])
    pace = max(setting.training.learning_rate * steps_of(setting), 1e-12)
    expected = count * (logits[0].softmax(dim=0).cpu().numpy() + rise / pace)
    labels = []
    for _ in range(count):
        labels.append(expected.argmax())
        expected[labels[-1]] -= 1
    return np.array(labels)
