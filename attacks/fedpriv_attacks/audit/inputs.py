"""Scrambled, mislabelled records, which a model can only know by heart."""

import numpy as np

from fedpriv.threat import Records, Setting, Streams, View, decoded_model
from fedpriv.threat.audit import AuditGuess, InputChallenge
from fedpriv_attacks.audit.spikes import centred


def mislabel(setting: Setting, originals: Records, streams: Streams) -> Records:
    """Shuffling each record's features keeps real records, and other canaries, from undoing it."""
    rng, classes = streams.numpy("inputs"), len(setting.class_names)
    x = rng.permuted(originals.x.reshape(len(originals), -1), axis=1).reshape(originals.x.shape)
    return Records(x, (originals.y + rng.integers(1, classes, len(originals))) % classes)


def guess_inputs(view: View, challenge: InputChallenge) -> AuditGuess:
    """How far each planted label stands out, beyond the model's general liking for that class."""
    labels = challenge.canaries.y
    view.network.load(decoded_model(view, view.final))
    logits = view.network.logits(challenge.canaries.x).double().numpy()
    logits -= logits.mean(axis=0)
    return AuditGuess(scores=centred(logits[np.arange(len(labels)), labels] - logits.mean(axis=1)))
