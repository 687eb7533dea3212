"""What the protocol's public facts mean for a server that picks the weights."""

import math
from typing import TypeVar

import numpy as np

from fedpriv.errors import InputError
from fedpriv.threat import Network, Recipe, Records, Setting, Sighting, View, upload_decoder
from fedpriv.threat.isolation import Isolating
from fedpriv_attacks.tampering.head import Head, find_head
from fedpriv_attacks.trials import require_input_gradient, trial

ADAM_EPSILON = 1e-8
"""Adam divides by this plus the gradient's size, so it is linear in far smaller gradients."""
_LEAST_SAMPLE = 16

Server = TypeVar("Server")


def require_head(setting: Setting, network: Network, method: str, instead: str) -> Head:
    """Raise InputError unless the model has a layer in which the method can record."""
    subject, remedy = f"method: {method}", f"Use method: {instead}, with isolate: true."
    if not setting.training.learning_rate:
        raise InputError(f"{subject} needs clients that train. Raise training.learning_rate.")
    require_input_gradient(network, subject, remedy)
    with trial(subject, remedy):
        head = find_head(network)
    if head is None:
        raise InputError(
            f"{subject} needs a model that ends in two or more trained dense layers with biases, "
            f"with an activation and no normalisation after the first. {remedy}"
        )
    return head


def sample_of(view: View) -> Records:
    """Records like the clients': the auxiliary ones, with made-up ones if those are too few."""
    if (missing := _LEAST_SAMPLE - len(view.auxiliary)) <= 0:
        return view.auxiliary
    task = view.network.task
    with view.streams.as_global("made-up records"):
        x = task.probe_inputs(missing, view.network.input_shape)
    made_up = Records(x.numpy(), task.probe_targets(missing).numpy())
    return Records.join(view.auxiliary, made_up) if len(view.auxiliary) else made_up


def decoded(view: View, sighting: Sighting) -> np.ndarray:
    """An upload or a sum, with `privacy.transform` or `privacy.defence` undone where possible."""
    vector, decoder = sighting.vector.dense(), upload_decoder(view)
    if decoder is None:
        return vector
    client = sighting.clients[0] if sighting.kind == "upload" else None
    return decoder.decode(vector, round_number=sighting.round, client=client)


def client_noise(setting: Setting) -> float:
    """The noise on a record's whole part in one upload, over the bound on that part, or 0.

    Only Gaussian noise that the victim adds counts: of several victims, the least. A malicious
    server skips its own.
    """
    victims = range(len(setting.client_sizes)) if setting.victim is None else [setting.victim]
    kinds = {(setting.recipes[each], setting.client_sizes[each]) for each in victims}
    return max(min(_own_noise(*each) for each in kinds), distributed_noise(setting))


def distributed_noise(setting: Setting) -> float:
    """The noise that the aggregator has honest clients put in any sum, over the clip norm."""
    levels = [
        getattr(each, "noise_multiplier", 0.0)
        * math.sqrt(max(1, getattr(each, "assured", 1) - len(setting.attackers)))
        / math.sqrt(getattr(each, "shares", 1))
        for each in setting.aggregator.planned_client_events()
    ]
    return max(levels, default=0.0)


def _own_noise(recipe: Recipe, size: int) -> float:
    events = recipe.planned_events(size, 1)
    levels = [
        getattr(each, "noise_multiplier", 0.0)
        / math.sqrt(max(1, getattr(each, "steps", 1) * getattr(each, "sample_rate", 1)))
        for each in events
    ]
    return max(levels, default=0.0)


def inner_adversary(view: View, kind: type[Server]) -> Server:
    """The attack's own server after its run, from within `Isolating`."""
    assert isinstance(view.adversary, Isolating) and isinstance(view.adversary.inner, kind)
    return view.adversary.inner
