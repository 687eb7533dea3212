"""What an honest client could have noticed of a malicious server, from what was really sent."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from fedpriv.federation.experiment import Experiment
from fedpriv.federation.tampering import distinct_models
from fedpriv.threat import Dispatch, Network, Response, ServerAdversary, Setting
from fedpriv.threat.membership import losses

_MOST_RECORDS = 256
_HARDLY_LOWER = 0.9
_ODD_SCALE = 100


@dataclass(eq=False)
class Observed:
    """An adversary, and the judge's record of what it does."""

    adversary: ServerAdversary
    setting: Setting
    rounds: int = 0
    """In which it called an honest client."""
    unequal_rounds: int = 0
    """In which honest clients were sent different models."""
    refusals: Counter[str] = field(default_factory=Counter)
    turns: Counter[int] = field(default_factory=Counter)
    """By honest client: in how many rounds it uploaded."""
    models: dict[int, np.ndarray] = field(default_factory=dict)
    """By client: the latest model sent to the victim, and to the first other honest client."""
    _latest: Dispatch | None = None

    def dispatch(self, round_number: int) -> Dispatch | None:
        self._latest = self.adversary.dispatch(round_number)
        return self._latest

    def receive(self, response: Response) -> None:
        assert self._latest is not None
        sent, victim = self._latest.models, self.setting.victim
        honest = sorted(set(sent).difference(self.setting.attackers))
        self.rounds += bool(honest)
        self.unequal_rounds += len(distinct_models({each: sent[each] for each in honest})) > 1
        self.refusals.update(filter(None, [response.refusal]))
        self.turns.update(client for each in response.sightings for client in each.clients)
        others = [each for each in honest if each != victim]
        for client in (each for each in honest if each == victim or each == others[0]):
            self.models[client] = np.array(sent[client], dtype=np.float32)
        self.adversary.receive(response)


def noticeable(observed: Observed, experiment: Experiment) -> tuple[str, ...]:
    """One sentence for each sign."""
    signs = [f"Clients refused {_rounds(n)}: {why}" for why, n in observed.refusals.items()]
    if observed.unequal_rounds and not experiment.privacy.same_model_check:
        signs.append(
            f"Clients were sent different models in {observed.unequal_rounds:,} of "
            f"{_rounds(observed.rounds)}. privacy.same_model_check would have stopped that."
        )
    for client, turns in observed.turns.most_common(1):
        usual = experiment.strategy.fraction * observed.rounds
        if turns > usual + 2 * np.sqrt(usual):
            signs.append(
                f"Client {experiment.split.names[client]} was called in {turns:,} of "
                f"{_rounds(observed.rounds)}, where about {usual:.2g} would be usual."
            )
    for client, model in observed.models.items():
        if found := _signs_in_model(model, client, observed.rounds, experiment):
            name = experiment.split.names[client]
            signs.append(f"In the last model that client {name} was sent, {'; '.join(found)}.")
    return tuple(signs)


def _signs_in_model(
    model: np.ndarray, client: int, rounds: int, experiment: Experiment
) -> list[str]:
    """What the client can measure with its own records and the public untrained model."""
    network, initial, signs = experiment.network.clone(), experiment.initial, []
    records = experiment.records_of(client)
    records = records.take(range(min(len(records), _MOST_RECORDS)))
    network.load(initial)
    untrained = float(losses(network, records).mean())
    network.load(model)
    loss = float(losses(network, records).mean())
    if not loss < 2 * untrained or (rounds > 1 and loss > _HARDLY_LOWER * untrained):
        signs.append(f"its own records' loss is {loss:.3g}, against {untrained:.3g} untrained")
    (units, empty, repeated), usual = _count_units(network, model), _count_units(network, initial)
    if empty > usual[1]:
        signs.append(f"{empty:,} of {units:,} units have no weights but 0")
    if repeated > usual[2]:
        signs.append(f"{repeated:,} of {units:,} units have the same weights as another")
    ratios = [
        np.abs(model[slot.span]).max() / np.abs(initial[slot.span]).max()
        for slot in network.slots
        if len(slot.shape) > 1 and model[slot.span].any() and initial[slot.span].any()
    ]
    ratio = max(ratios, key=lambda each: abs(np.log(each)), default=1.0)
    if not 1 / _ODD_SCALE < ratio < _ODD_SCALE:
        signs.append(f"one layer's weights are {ratio:.1g} times their untrained size")
    return signs


def _count_units(network: Network, weights: np.ndarray) -> tuple[int, int, int]:
    """The rows of the weight matrices and filters: all, those of zeros, and the repeats."""
    units = empty = repeated = 0
    for slot in network.slots:
        if len(slot.shape) > 1:
            rows = weights[slot.span].reshape(slot.shape[0], -1)
            live = rows[rows.any(axis=1)]
            units, empty = units + len(rows), empty + len(rows) - len(live)
            repeated += len(live) - len({row.tobytes() for row in live})
    return units, empty, repeated


def _rounds(count: int) -> str:
    return f"{count:,} round{'s' * (count != 1)}"
