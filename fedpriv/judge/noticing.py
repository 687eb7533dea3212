"""What an honest client could have noticed of a malicious server, from what was really sent."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from fedpriv.federation.experiment import Experiment
from fedpriv.federation.tampering import distinct_models
from fedpriv.threat import Dispatch, Response, ServerAdversary, Setting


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
    return tuple(signs)


def _rounds(count: int) -> str:
    return f"{count:,} round{'s' * (count != 1)}"
