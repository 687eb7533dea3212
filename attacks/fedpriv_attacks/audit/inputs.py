"""Mislabelled records, which a model can only know by heart."""

import numpy as np

from fedpriv.records import Records
from fedpriv.streams import Streams
from fedpriv.threat import NoGuess, Setting, View
from fedpriv.threat.audit import AuditGuess, InputChallenge
from fedpriv_attacks.audit.spikes import centred


def mislabel(setting: Setting, originals: Records, streams: Streams) -> Records:
    classes = len(setting.class_names)
    shifts = streams.numpy("labels").integers(1, classes, len(originals))
    return Records(originals.x, (originals.y + shifts) % classes)


def guess_inputs(view: View, challenge: InputChallenge) -> AuditGuess | NoGuess:
    """How far the planted label stands out from the other wrong ones, or from the right one."""
    logits = view.network.logits(challenge.canaries.x).double().numpy()
    rows, classes = np.arange(len(logits)), logits.shape[1]
    planted, right = logits[rows, challenge.canaries.y], logits[rows, challenge.originals.y]
    rivals = (logits.sum(axis=1) - planted - right) / (classes - 2) if classes > 2 else right
    scores = planted - rivals
    # Some classes resemble each other whether or not the canary was trained on.
    pairs = challenge.originals.y * classes + challenge.canaries.y
    for pair in np.unique(pairs):
        alike = pairs == pair
        scores[alike] -= scores[alike].mean() if alike.sum() > 2 else np.median(planted - rivals)
    return AuditGuess(scores=centred(scores))
