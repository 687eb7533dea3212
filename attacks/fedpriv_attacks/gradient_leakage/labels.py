"""Recover labels from the last layer, whose update is the sum of (label − prediction) ⊗ input."""

import numpy as np
import torch

from fedpriv.threat import Network, Setting, Update
from fedpriv_attacks.dense_layers import Dense, dense_layers, inputs_and_logits
from fedpriv_attacks.gradient_leakage.mixture import Found, records_per_upload, steps_of


def last_layer(network: Network) -> Dense | None:
    layers = dense_layers(network)
    return layers[-1] if layers and layers[-1].units == network.num_classes else None


def labels_of(
    found: Found, update: Update, network: Network, setting: Setting
) -> np.ndarray | None:
    """The targets of guessed records, or None if the task cannot say.

    Of a few records from a large mixture, they are the model's own prediction.
    """
    layer, task = last_layer(network), network.task
    records = found.records.astype(np.float32).reshape(-1, *network.input_shape)
    if layer is None or not found.whole:
        network.load(update.start + update.change)
        outputs = network.logits(records).numpy()
        if task.has_classes:
            return np.asarray(outputs.argmax(axis=1))
        return task.targets_from_slopes(outputs, np.zeros_like(outputs))
    network.load(update.start)
    with torch.no_grad():
        inputs, logits = inputs_and_logits(network, layer, torch.from_numpy(records))
    errors = np.linalg.lstsq(inputs.cpu().numpy().T, layer.weights_in(update.change).T)[0]
    if task.has_classes:
        return np.asarray(errors.argmax(axis=1))
    # Each step of SGD moves against the mean slope of its batch.
    slopes = -errors * records_per_upload(setting) / _pace(setting)
    return task.targets_from_slopes(logits.cpu().numpy(), slopes)


def _pace(setting: Setting) -> float:
    return max(setting.training.learning_rate * steps_of(setting), 1e-12)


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
    expected = count * (logits[0].softmax(dim=0).cpu().numpy() + rise / _pace(setting))
    labels = []
    for _ in range(count):
        labels.append(expected.argmax())
        expected[labels[-1]] -= 1
    return np.array(labels)
