"""The least noise that provably holds every attacker to a risk, from the trade-off curve."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from fedpriv.accounting import AccountingError, GaussianEvent, Guarantee, Ledger, least_noise
from fedpriv.errors import InputError
from fedpriv.experiments.from_scenario import prepare
from fedpriv.federation.experiment import Experiment
from fedpriv.scenario.schema import Observer, PrivacyConfig, Scenario, Unit

_Spending = tuple[GaussianEvent, int]
"""One round's event, and the number of rounds."""


@dataclass(frozen=True, kw_only=True)
class Risk:
    """The most that an attacker may reach: an advantage, or with `at_fpr` a true-positive rate."""

    most: float
    at_fpr: float | None = None

    def share_used(self, ledger: Ledger, unit: Unit, observer: Observer) -> float:
        """How much of the allowed gain over guessing the ledger's best attacker has."""
        curve = ledger.curve(unit, observer)
        if curve is None:
            reason = ledger.guarantee(unit, observer).reason
            raise InputError(
                f"--observer: no noise protects a {unit} against the {observer}. {reason} "
                "Choose another observer, or set privacy.client_dp.noise_at=client."
            )
        if self.at_fpr is None:
            return curve.max_advantage / self.most
        return (curve.max_tpr(self.at_fpr) - self.at_fpr) / (self.most - self.at_fpr)


@dataclass(frozen=True, kw_only=True)
class ClientNoise:
    id: int
    name: str
    records: int
    sample_rate: float
    steps: int
    noise_multiplier: float


@dataclass(frozen=True, kw_only=True)
class Calibration:
    mechanism: str
    """The key under `privacy`."""
    noise_multiplier: float
    """That of the client that needs most."""
    guarantee: Guarantee
    """What the mechanism proves when every client uses that multiplier."""
    clients: tuple[ClientNoise, ...]

    @property
    def override(self) -> str:
        return f"privacy.{self.mechanism}.noise_multiplier={self.noise_multiplier}"


def calibrate(
    scenario: Scenario, risk: Risk, unit: Unit | None = None, observer: Observer | None = None
) -> Calibration:
    """Calibrate one Gaussian mechanism. It gets no credit for the scenario's other defences."""
    experiment = prepare(scenario).experiment
    mechanism = _mechanism(experiment.defences, unit)
    at_server = mechanism == "client_dp" and experiment.defences.server_adds_noise
    unit = unit or ("record" if mechanism == "dp_sgd" else "participant")
    observer = observer or ("participant" if at_server else "server")
    if unit == "person" and experiment.dataset.person is None:
        raise InputError(
            "data.person: --unit person needs to know whom each record is about. Set it."
        )
    if scenario.rounds == 0:
        raise InputError("rounds: with 0 there is nothing to calibrate. Set the rounds to train.")
    spendings = _spendings(experiment, mechanism, at_server)

    def ledger_with(noise: float, spent: Sequence[_Spending], ledger: Ledger) -> Ledger:
        noised = [([replace(event, noise_multiplier=noise)], rounds) for event, rounds in spent]
        if at_server:
            ledger.book_server(*noised[0])
        else:
            for client, (events, rounds) in enumerate(noised):
                ledger.book(client, events, rounds)
        return ledger

    def everyone(noise: float) -> Ledger:
        return ledger_with(noise, spendings, experiment.empty_ledger())

    def search(ledger_for: Callable[[float], Ledger]) -> float:
        try:
            return least_noise(lambda noise: risk.share_used(ledger_for(noise), unit, observer), 1)
        except AccountingError:
            option = "--max-advantage" if risk.at_fpr is None else "--max-tpr"
            raise InputError(
                f"{option}: no noise is proved to keep it as low as {risk.most:g}. Allow more."
            ) from None

    @cache
    def alone(spending: _Spending) -> float:
        def ledger_for(noise: float) -> Ledger:
            ledger = Ledger(records=[1], delta=scenario.privacy.delta, accountant="prv")
            return ledger_with(noise, [spending], ledger)

        return search(ledger_for)

    # A person's records may lie at several clients, whose noise then has to be chosen together.
    needs = [search(everyone)] * len(spendings) if unit == "person" else list(map(alone, spendings))
    return Calibration(
        mechanism=mechanism,
        noise_multiplier=max(needs),
        guarantee=everyone(max(needs)).guarantee(unit, observer),
        clients=tuple(
            ClientNoise(
                id=client,
                name=experiment.split.names[client],
                records=experiment.sizes[client],
                sample_rate=event.sample_rate,
                steps=event.steps * rounds,
                noise_multiplier=needs[client],
            )
            for client, (event, rounds) in enumerate(spendings)
        ),
    )


def _mechanism(privacy: PrivacyConfig, unit: Unit | None) -> str:
    if privacy.dp_sgd and unit != "participant":
        return "dp_sgd"
    if privacy.client_dp:
        return "client_dp"
    key = "client_dp" if unit == "participant" else "dp_sgd"
    raise InputError(
        f"privacy.{key}: the scenario has no Gaussian mechanism that protects a "
        f"{unit or 'record'}. Add one, with any noise: --set privacy.{key}.noise_multiplier=1"
    )


def _spendings(experiment: Experiment, mechanism: str, at_server: bool) -> list[_Spending]:
    """For each client, what the mechanism will do in a round, and the rounds to budget for."""
    clipped, spendings = "record" if mechanism == "dp_sgd" else "participant", []
    for client, rounds in enumerate(experiment.schedule.rounds_to_budget_for()):
        if at_server:
            events = experiment.aggregator.planned_events()
        else:
            recipe = experiment.recipes[client]
            events = recipe.planned_events(experiment.sizes[client], experiment.network.size)
        gaussian = (event for event in events if isinstance(event, GaussianEvent))
        own = next(event for event in gaussian if event.declaration.unit == clipped)
        spendings.append((own, max(rounds, 1)))
    return spendings
