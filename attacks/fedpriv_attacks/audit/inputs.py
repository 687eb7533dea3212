"""Scrambled, mislabelled records, which a model can only know by heart."""

import numpy as np
import torch
from torch.nn import functional

from fedpriv.threat import Records, Setting, Streams, Task, View, decoded_model
from fedpriv.threat.audit import AuditGuess, InputChallenge
from fedpriv.threat.membership import output_slopes
from fedpriv_attacks.audit.spikes import centred


def mislabel(task: Task, setting: Setting, originals: Records, streams: Streams) -> Records:
    """Shuffling each record's features keeps real records, and other canaries, from undoing it.

    Without classes there is no wrong one to give, so the targets are the task's made-up ones.
    """
    rng, classes, count = streams.numpy("inputs"), len(setting.class_names), len(originals)
    if task.reads_text:
        x = _other_tokens(originals.x, task.vocabulary, rng)
    else:
        x = rng.permuted(originals.x.reshape(count, -1), axis=1).reshape(originals.x.shape)
    if task.starts_trained:
        return Records(x, originals.y)
    if not task.has_classes:
        made_up = task.probe_targets(count).numpy().astype(originals.y.dtype)
        return Records(x, rng.permutation(made_up))
    return Records(x, (originals.y + rng.integers(1, classes, count)) % classes)


def _other_tokens(x: np.ndarray, vocabulary: int, rng: np.random.Generator) -> np.ndarray:
    """Texts of the same lengths, with random tokens between their first and their last."""
    places = np.arange(x.shape[1])
    is_inner = (places > 0) & (places < (x >= 0).sum(axis=1, keepdims=True) - 1)
    return np.where(is_inner, rng.integers(vocabulary, size=x.shape), x)


def guess_inputs(view: View, challenge: InputChallenge) -> AuditGuess:
    """How far each canary's outputs lie from the usual ones, towards its planted target.

    For a language model, how far its loss has fallen since the start.
    """
    labels, task = challenge.canaries.y, view.network.task
    view.network.load(decoded_model(view, view.final))
    outputs = view.network.logits(challenge.canaries.x)
    if task.starts_trained:
        view.network.load(view.initial)
        before, targets = view.network.logits(challenge.canaries.x), torch.tensor(labels)
        fall = task.loss(before, targets) - task.loss(outputs, targets)
        return AuditGuess(scores=centred(fall.double().numpy()))
    logits = outputs.double().numpy()
    logits -= logits.mean(axis=0)
    if task.has_classes:
        shifts = logits[np.arange(len(labels)), labels] - logits.mean(axis=1)
    else:
        usual = outputs.mean(dim=0).expand_as(outputs)
        slopes = output_slopes(task.loss, usual, torch.tensor(labels))
        shifts = -np.vecdot(logits, functional.normalize(slopes, dim=1).numpy())
    return AuditGuess(scores=centred(shifts))
