"""The least noise that provably holds every attacker to a risk, from the trade-off curve."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache
from itertools import chain

from fedpriv.accounting import (
    AccountingError,
    GaussianEvent,
    Guarantee,
    Ledger,
    least_noise,
    share_noise,
)
from fedpriv.accounting.people import Holdings, most_exposed
from fedpriv.errors import InputError
from fedpriv.experiments.from_scenario import prepare
from fedpriv.experiments.owner_warnings import left_out_warnings
from fedpriv.federation.experiment import Experiment
from fedpriv.scenario.schema import Observer, PrivacyConfig, Scenario, Unit

_MOST_SETS = 150  # of clients that share a person; with more, they all get one multiple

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
                "Choose another observer, or set privacy.client_dp.noise_at=client or distributed."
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
    """What the mechanism proves when each client uses its own multiplier."""
    clients: tuple[ClientNoise, ...]
    depends_on_seed: bool = False
    """The seed decides how many rounds each client has to budget for."""
    against_malicious_server: Guarantee | None = None
    """What the same noise proves if the server picks the weights and the cohorts. None for the
    public, for noise at the server, and where nothing is uploaded."""
    warnings: tuple[str, ...] = ()

    @property
    def is_uniform(self) -> bool:
        return all(each.noise_multiplier == self.noise_multiplier for each in self.clients)

    @property
    def by_name(self) -> dict[str, float]:
        return {each.name: each.noise_multiplier for each in self.clients}

    @property
    def override(self) -> str:
        """For `--set`. It has no spaces or quotes, whatever the clients are called."""
        listed = f"[{','.join(str(each.noise_multiplier) for each in self.clients)}]"
        value = self.noise_multiplier if self.is_uniform else listed
        return f"privacy.{self.mechanism}.noise_multiplier={value}"


def calibrate(
    scenario: Scenario,
    risk: Risk,
    unit: Unit | None = None,
    observer: Observer | None = None,
    *,
    tampers: bool = False,
) -> Calibration:
    """Calibrate one Gaussian mechanism. It gets no credit for the scenario's other defences.

    With `tampers`, the observer is a server that picks the weights and the cohorts.
    """
    if tampers and observer not in (None, "server"):
        raise InputError(f"--malicious-server: the observer is the {observer}. Remove one of them.")
    experiment = prepare(scenario).experiment
    privacy = experiment.defences
    mechanism = _mechanism(privacy, unit)
    if mechanism == "dp_sgd" and experiment.defence and experiment.defence.voids_training:
        raise InputError(
            f"privacy.defence {experiment.defence.voids_training}, so no noise in DP-SGD proves "
            "anything. Calibrate privacy.client_dp, which comes after it, with --unit participant."
        )
    at_server = mechanism == "client_dp" and privacy.server_adds_noise
    on_sum = at_server or (mechanism == "client_dp" and privacy.distributes_noise)
    unit = unit or (privacy.dp_sgd.unit if privacy.dp_sgd else "participant")
    # A participant knows its own share of distributed noise, so what holds it holds the server.
    observer = observer or ("participant" if on_sum and not tampers else "server")
    if unit == "person" and experiment.people is None:
        raise InputError(
            "data.person: --unit person needs to know whom each record is about. Set it."
        )
    if scenario.rounds == 0:
        raise InputError("rounds: with 0 there is nothing to calibrate. Set the rounds to train.")
    spendings, at_worst = _spendings(experiment, mechanism, on_sum, tampers=False), None
    if observer != "public" and not at_server and experiment.traits.shares_model:
        at_worst = _spendings(experiment, mechanism, on_sum, tampers=True)
        spendings = at_worst if tampers else spendings
    search = _Search(experiment, spendings, risk, unit, observer, on_sum=on_sum)
    try:
        needs = search.least_noises()
    except AccountingError:
        option = "--max-advantage" if risk.at_fpr is None else "--max-tpr"
        raise InputError(
            f"{option}: no noise is proved to keep it as low as {risk.most:g}. Allow more."
        ) from None
    if on_sum:
        _check_with_noise(experiment, needs[0])
    malicious = replace(search, spendings=at_worst).whole_ledger(needs) if at_worst else None
    return Calibration(
        mechanism=mechanism,
        noise_multiplier=max(needs),
        guarantee=search.whole_ledger(needs).guarantee(unit, observer),
        against_malicious_server=malicious.guarantee(unit, "server") if malicious else None,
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
        depends_on_seed=experiment.strategy.fraction < 1
        and not (at_server or tampers or experiment.schedule.poisson),
        warnings=tuple(left_out_warnings(scenario.partition, experiment)),
    )


@dataclass(frozen=True, eq=False)
class _Search:
    experiment: Experiment
    spendings: Sequence[_Spending]
    risk: Risk
    unit: Unit
    observer: Observer
    _: KW_ONLY
    on_sum: bool
    """One multiplier serves all clients, since the noise is on their sum."""

    def least_noises(self) -> list[float]:
        """Each client's multiplier."""
        count = len(self.spendings)
        if self.on_sum:
            return [self._least(lambda noise: self.whole_ledger([noise] * count))] * count
        people = self.experiment.people if self.unit == "person" else None
        patterns = most_exposed(people.holdings if people else ())
        most_records = [1] * count
        for client, records in chain.from_iterable(patterns):
            most_records[client] = max(most_records[client], records)
        alone = list(map(cache(self._alone), self.spendings, most_records))
        sharing = {client for each in patterns if len(each) > 1 for client, _ in each}
        return self._shared(alone, patterns, sharing) if sharing else alone

    def whole_ledger(self, noises: Sequence[float]) -> Ledger:
        return self._booked(self.experiment.empty_ledger(), self.spendings, noises)

    def _alone(self, spending: _Spending, records: int) -> float:
        """For a unit that has so many records at one client, and none elsewhere."""
        blank = self._blank(1, [((0, records),)])
        return self._least(lambda noise: self._booked(blank.blank(), [spending], [noise]))

    def _shared(
        self, alone: list[float], patterns: list[Holdings], sharing: set[int]
    ) -> list[float]:
        """The noise of clients that share persons has to be chosen together."""
        by_clients: dict[tuple[int, ...], list[Holdings]] = defaultdict(list)
        for pattern in patterns:
            if pattern[0][0] in sharing:
                by_clients[tuple(client for client, _ in pattern)].append(pattern)

        def share_used(sets: Sequence[tuple[int, ...]], noises: Sequence[float]) -> float:
            ledger = self._blank(len(alone), chain.from_iterable(by_clients[s] for s in sets))
            return self._share_used(self._booked(ledger, self.spendings, noises))

        def scaled(factor: float) -> list[float]:
            return [
                float(f"{factor * noise:.5g}") if client in sharing else noise
                for client, noise in enumerate(noises)
            ]

        noises = alone
        if len(by_clients) <= _MOST_SETS:
            noises = share_noise(alone, list(by_clients), share_used)
            if self._share_used(self.whole_ledger(noises)) <= 1:
                return noises
        # With many persons, the ledger bounds some of them less tightly than it does each alone.
        return scaled(least_noise(lambda factor: share_used(list(by_clients), scaled(factor)), 1))

    def _least(self, ledger_for: Callable[[float], Ledger]) -> float:
        return least_noise(lambda noise: self._share_used(ledger_for(noise)), 1)

    def _share_used(self, ledger: Ledger) -> float:
        return self.risk.share_used(ledger, self.unit, self.observer)

    def _blank(self, clients: int, patterns: Iterable[Holdings]) -> Ledger:
        delta, people = self.experiment.privacy.delta, dict.fromkeys(patterns, 1)
        return Ledger(records=[1] * clients, delta=delta, accountant="prv", people=people)

    def _booked(
        self, ledger: Ledger, spendings: Sequence[_Spending], noises: Sequence[float]
    ) -> Ledger:
        for client, ((event, rounds), noise) in enumerate(zip(spendings, noises, strict=True)):
            events = [replace(event, noise_multiplier=noise)]
            if event.declaration.scope == "client":
                ledger.book(client, events, rounds)
            elif client == 0:
                ledger.book_server(events, rounds)
        return ledger


def _check_with_noise(experiment: Experiment, noise_multiplier: float) -> None:
    """Raise InputError if the scenario's other keys cannot go with this multiplier."""
    privacy = experiment.privacy
    assert privacy.client_dp is not None
    noise = {"noise_multiplier": noise_multiplier, "target_epsilon": None}
    calibrated = privacy.model_copy(
        update={"client_dp": privacy.client_dp.model_copy(update=noise)}
    )
    _ = replace(experiment, privacy=calibrated).aggregator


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


def _spendings(
    experiment: Experiment, mechanism: str, on_sum: bool, *, tampers: bool
) -> list[_Spending]:
    """For each client, what the mechanism will do in a round, and the rounds to budget for.

    A server that tampers calls it in every round, and leaves it only the shares that are assured.
    """
    clips_updates, spendings = mechanism == "client_dp", []
    for client, rounds in enumerate(experiment.schedule.rounds_to_budget_for()):
        if on_sum:
            aggregator = experiment.aggregator
            events = aggregator.planned_client_events() if tampers else aggregator.budgeted_events()
        else:
            recipe = experiment.recipes[client]
            events = recipe.planned_events(experiment.sizes[client], experiment.network.size)
        gaussian = (event for event in events if isinstance(event, GaussianEvent))
        own = next(e for e in gaussian if (e.declaration.unit == "participant") == clips_updates)
        in_every_round = tampers or own.declaration.scope == "cohort"
        spendings.append((own, experiment.rounds if in_every_round else max(rounds, 1)))
    return spendings
