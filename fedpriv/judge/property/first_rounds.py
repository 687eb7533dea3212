"""Train a copy for only the rounds that an attack watches, with the noise of the whole run."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

from fedpriv.federation.experiment import Experiment
from fedpriv.federation.schedule import Schedule
from fedpriv.mechanisms import Recipe
from fedpriv.threat import Setting
from fedpriv.threat.property import PropertyQuestion


def rounds_to_train(setting: Setting, question: PropertyQuestion) -> int:
    """The last round that can reach the attack."""
    watched, strategy = question.watch.rounds, setting.strategy
    if not watched or question.uses_final_model or setting.threat.is_public:
        return setting.rounds
    # A participant who misses rounds learns of their uploads only from later models.
    if not setting.threat.server and (strategy.fraction < 1 or strategy.dropout):
        return setting.rounds
    return min(max(watched), setting.rounds)


def stopped_after(experiment: Experiment, last_round: int) -> Experiment:
    """The experiment, with a server that stops after that round."""
    if last_round >= experiment.rounds:
        return experiment
    values = {field.name: getattr(experiment, field.name) for field in fields(Experiment)}
    return _Stopped(**values, last_round=last_round)


@dataclass(frozen=True, kw_only=True, eq=False)
class _Stopped(Experiment):
    """`rounds` stays that of the whole run, so a `target_epsilon` is spread over all of them."""

    last_round: int

    @cached_property
    def schedule(self) -> Schedule:
        return replace(self._whole.schedule, rounds=self.last_round)

    @cached_property
    def recipes(self) -> tuple[Recipe, ...]:
        return self._whole.recipes

    @cached_property
    def _whole(self) -> Experiment:
        return Experiment(**{field.name: getattr(self, field.name) for field in fields(Experiment)})
