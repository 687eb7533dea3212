"""How a malicious server gets at one client's upload through a secure sum.

It fills the cohort with clients that work for it, and sends the other clients a model that has no
gradient (Pasquini, Francati and Ateniese 2022). The sum is then the victim's upload.
"""

from dataclasses import dataclass, replace

import numpy as np

from fedpriv.errors import InputError
from fedpriv.mechanisms import Recipe, Upload
from fedpriv.models import Network
from fedpriv.records import Records
from fedpriv.streams import Streams
from fedpriv.threat.server import Dispatch, Response, ServerAdversary
from fedpriv.threat.view import Setting
from fedpriv.training import train_locally

_STREAMS = Streams.from_seed(0).child("dead model")
_PROBES = 8
_FAR_BELOW = -1e4  # where a sigmoid is exactly 0


@dataclass(frozen=True, eq=False)
class DeadModel:
    """Weights that training leaves as they are, as far as the architecture allows."""

    weights: np.ndarray
    moving: np.ndarray
    """A mask of the coordinates that training changes all the same, such as the last bias."""


def dead_model(network: Network, recipe: Recipe) -> DeadModel:
    """All weights 0 or, if that leaves fewer moving, the hidden biases far below 0 as well."""
    zeros = np.zeros(network.size, dtype=np.float32)
    best = DeadModel(zeros, _moving(network, zeros, recipe))
    if best.moving.sum() <= network.num_classes:
        return best
    closed = zeros.copy()
    for slot in [each for each in network.slots if each.name.endswith("bias")][:-1]:
        closed[slot.span] = _FAR_BELOW
    other = DeadModel(closed, _moving(network, closed, recipe))
    return other if other.moving.sum() < best.moving.sum() else best


def _moving(network: Network, weights: np.ndarray, recipe: Recipe) -> np.ndarray:
    """Found by training on made-up records. One step can bring a weight to life for the next."""
    steps = {"steps": 3, "epochs": None, "batch_size": _PROBES - 1}
    plain = Recipe(training=recipe.training.model_copy(update=steps), loss=recipe.loss)
    with _STREAMS.as_global():
        x = network.task.probe_inputs(_PROBES, network.input_shape)
        records = Records(x.numpy(), network.task.probe_targets(_PROBES).numpy())
    return np.asarray(train_locally(network.clone(), weights, records, plain, _STREAMS)[0] != 0)


def check_isolation(setting: Setting, network: Network) -> None:
    """Raise InputError if `isolate` is needed, and no weights keep this model from training."""
    if _silences_others(setting) and dead_model(network, setting.victim_recipe).moving.mean() > 0.5:
        raise InputError(
            "isolate: whatever weights the other clients are sent, training changes most of them, "
            "as in a model with no trained hidden layer. Its sum can be attacked without isolate, "
            "or with the other clients listed in attacker."
        )


def _silences_others(setting: Setting) -> bool:
    needs_honest_clients = setting.least_cohort > 1 + len(setting.attackers)
    return setting.isolate and needs_honest_clients and not setting.privacy.same_model_check


def _other_clients(setting: Setting, targets: set[int]) -> list[int]:
    """Those that fill up the cohort."""
    colluders = set(setting.attackers)
    rest = sorted(
        set(range(len(setting.client_sizes))) - targets,
        key=lambda each: (each not in colluders, setting.client_sizes[each], each),
    )
    return rest[: max(0, setting.least_cohort - len(targets))]


def mixed_with(setting: Setting, targets: set[int]) -> list[int]:
    """The other clients whose updates `Isolating` leaves in a sum with these clients'."""
    if _silences_others(setting):
        return []
    return [each for each in _other_clients(setting, targets) if each not in setting.attackers]


class Isolating:
    """Wraps an adversary that calls only the clients that it is after, and fills up its cohort.

    Colluders come first, since they upload nothing. Honest clients follow, the smallest first.
    With `isolate` they are sent a dead model. Without it, or where `privacy.same_model_check`
    would catch that, they are sent the victim's model, and their uploads stay in the sum.

    A sum that holds one client's update alone reaches the inner adversary as that client's
    `upload`, with 0 where the dead model moves. Any noise that the others add is still in it.
    """

    def __init__(self, inner: ServerAdversary, setting: Setting, network: Network) -> None:
        self.inner, self._setting = inner, setting
        self._dead = None
        if _silences_others(setting):
            self._dead = dead_model(network, setting.victim_recipe)
        self._silenced: set[int] = set()

    def dispatch(self, round_number: int) -> Dispatch | None:
        wanted = self.inner.dispatch(round_number)
        if wanted is None or not wanted.models:
            return wanted
        others = _other_clients(self._setting, set(wanted.models))
        self._silenced = set() if self._dead is None else set(others)
        model = next(iter(wanted.models.values())) if self._dead is None else self._dead.weights
        return replace(wanted, models={**dict.fromkeys(others, model), **wanted.models})

    def receive(self, response: Response) -> None:
        if not response.sightings or response.sightings[0].kind != "sum":
            self.inner.receive(response)
            return
        (total,) = response.sightings
        heard = tuple(each for each in total.clients if each not in self._silenced)
        if not heard:
            self.inner.receive(Response(round=response.round))
            return
        values = total.vector.dense().copy()
        if self._dead is not None and len(heard) < len(total.clients):
            values[self._dead.moving] = 0
        shares = {each: response.shares[each] for each in heard}
        if len(heard) == 1:
            values /= np.float32(shares.pop(heard[0]))
            total = replace(total, kind="upload")
        sighting = replace(total, clients=heard, vector=Upload.whole(values))
        self.inner.receive(replace(response, sightings=(sighting,), shares=shares))
