"""The ledger: every event of a run, and the guarantees that follow from them."""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, get_args

from fedpriv.accounting import guarantee as words
from fedpriv.accounting.accountants import Bound, check_settings
from fedpriv.accounting.errors import require
from fedpriv.accounting.events import (
    Event,
    GaussianEvent,
    SparseVectorEvent,
    UnprotectedEvent,
    events_from_json,
    events_to_json,
)
from fedpriv.accounting.guarantee import ClientAccount, Guarantee, Observer, Unit
from fedpriv.accounting.people import Holdings, most_exposed
from fedpriv.accounting.proofs import (
    AT_SERVER,
    LOCAL_MECHANISMS,
    SPARSE_VECTOR,
    History,
    Proof,
    Proofs,
    best,
    is_noiseless,
    joined,
    local_proof,
    mechanism_of,
    server_proof,
    worst_bound,
    worst_curve,
)
from fedpriv.accounting.tradeoff import TradeOff

_TIGHT_UNITS = 200  # beyond one for each client
_TIGHT_UNITS_WHILE_RUNNING = 4


class Ledger:
    """`people` maps each distinct pattern of holdings to the number of persons who have it.

    With `shares_model` false nothing is uploaded, and the guarantees are about each client's
    own model, should it be shown to anyone.
    """

    def __init__(
        self,
        *,
        records: Sequence[int],
        delta: float,
        accountant: str,
        secure_aggregation: bool = False,
        shares_model: bool = True,
        people: Mapping[Holdings, int] | None = None,
    ) -> None:
        check_settings(delta, accountant)
        self._records = [int(count) for count in records]
        self._delta, self._accountant = delta, accountant
        self._secure_aggregation, self._shares_model = secure_aggregation, shares_model
        self._exposed = most_exposed(people or ())
        self._population: dict[Unit, int] = {"record": sum(self._records)}
        if people:
            self._population["person"] = sum(people.values())
        self._population["participant"] = len(self._records)
        self._clients: list[History] = [Counter() for _ in self._records]
        self._server: History = Counter()
        self._budget = len(self._records) + _TIGHT_UNITS

    def blank(self) -> "Ledger":
        """A ledger of the same federation, with nothing booked."""
        blank = copy.copy(self)
        blank._clients, blank._server = [Counter() for _ in self._records], Counter()
        return blank

    def book(self, client: int, events: Iterable[Event], rounds: int = 1) -> None:
        """One round's events of that client, `rounds` times. A round with none is unprotected."""
        require(0 <= client < len(self._clients), "client", client, "one of the ledger's")
        _add(self._clients[client], events, rounds)

    def book_server(self, events: Iterable[Event], rounds: int = 1) -> None:
        """One round's events of the server, also when the cohort was empty."""
        _add(self._server, events, rounds)

    def guarantees(self) -> list[Guarantee]:
        return [self.guarantee(u, o) for u in self._population for o in get_args(Observer)]

    def guarantee(self, unit: Unit, observer: Observer) -> Guarantee:
        units = self._units(unit, observer)
        if units is None:
            return Guarantee(
                unit=unit,
                observer=observer,
                epsilon=None,
                delta=None,
                adjacency=None,
                accountant=None,
                reason=self._why_none(unit, observer),
                max_advantage=None,
                vacuous=False,
            )
        bound, proof = self._worst(units, self._budget)
        advantage = worst_curve(units, self._delta, self._budget).max_advantage
        chosen = (
            each[0] if len(each) == 1 else best(each, self._delta, self._accountant)[1]
            for each in units
        )
        used = {proof.mechanism} | {p.mechanism for p in chosen if p.steps or p.pure_epsilon}
        pure = used == {SPARSE_VECTOR}
        # Where clients rest on different proofs, only the weaker adjacency holds for them all.
        added = "dp_sgd" in used or (AT_SERVER in used and unit == "participant")
        return Guarantee(
            unit=unit,
            observer=observer,
            epsilon=bound.epsilon,
            delta=0.0 if pure else self._delta,
            adjacency="add_remove" if added else "replace",
            accountant=bound.accountant,
            reason=self._why(unit, bound, proof),
            max_advantage=advantage,
            vacuous=words.is_vacuous(bound.epsilon, advantage),
        )

    def spent(self) -> dict[str, float]:
        """ε so far against the public; with many unequal clients, a quicker and looser bound."""
        found = {unit: self._units(unit, "public") for unit in self._population}
        return {
            unit: self._worst(units, _TIGHT_UNITS_WHILE_RUNNING)[0].epsilon
            for unit, units in found.items()
            if units is not None
        }

    def curve(self, unit: str, observer: str) -> TradeOff | None:
        """The limit on any attacker, for the unit that is worst off. None without a guarantee."""
        units = self._units(unit, observer)
        return None if units is None else worst_curve(units, self._delta, self._budget)

    def clients(self) -> list[ClientAccount]:
        local = self._mechanisms("record", "server")
        from_server = not local and AT_SERVER in self._mechanisms("participant", "public")
        unit, mechanisms = ("participant", [AT_SERVER]) if from_server else ("record", local)
        accounts = []
        each = self._proofs(unit, mechanisms, (((c, 1),) for c in range(len(self._clients))))
        for client, (history, proofs) in enumerate(zip(self._clients, each, strict=True)):
            steps = _first_gaussian(self._server if from_server else history)
            took_part = bool(history) or from_server
            accounts.append(
                ClientAccount(
                    id=client,
                    records=self._records[client],
                    rounds=history.total(),
                    steps=sum(n for _, n in steps) if steps or not took_part else None,
                    sample_rate=max((event.sample_rate for event, _ in steps), default=None),
                    noise_multiplier=min((e.noise_multiplier for e, _ in steps), default=None),
                    epsilon=best(proofs, self._delta, self._accountant)[0].epsilon
                    if proofs
                    else None,
                )
            )
        return accounts

    def warnings(self) -> list[str]:
        found = [self._sparse_vector_totals()]
        for unit, population in self._population.items():
            public = self.guarantee(unit, "public")
            for stated in (self.guarantee(unit, "server"), public):
                units = self._units(unit, stated.observer)
                if units is None or stated.epsilon is None or stated.max_advantage is None:
                    continue
                found.append(self._worst(units, self._budget)[0].note)
                if stated.vacuous:
                    subject = f"for a {unit}"
                    if stated.epsilon != public.epsilon:
                        subject += " against the server"
                    found.append(
                        words.vacuous_warning(subject, stated.epsilon, stated.max_advantage)
                    )
                if stated.epsilon and stated.delta and stated.delta >= 1 / max(population, 1):
                    found.append(words.delta_warning(self._delta, unit, population))
        return [warning for warning in dict.fromkeys(found) if warning]

    def state(self) -> dict[str, Any]:
        def rows(history: History) -> dict[str, int]:
            return {events_to_json(events): rounds for events, rounds in history.items()}

        return {"clients": [rows(each) for each in self._clients], "server": rows(self._server)}

    def restore(self, state: Mapping[str, Any]) -> None:
        def history(rows: Mapping[str, int]) -> History:
            return Counter({events_from_json(text): rounds for text, rounds in rows.items()})

        saved = len(state["clients"])
        require(saved == len(self._clients), "the saved number of clients", saved, "the ledger's")
        self._clients = [history(rows) for rows in state["clients"]]
        self._server = history(state["server"])

    def _events(self) -> list[Event]:
        rounds = dict.fromkeys(e for history in (*self._clients, self._server) for e in history)
        return list(dict.fromkeys(event for events in rounds for event in events))

    def _mechanisms(self, unit: str, observer: str) -> list[str]:
        """The booked mechanisms that speak for this unit and observer."""
        if not self._server and not any(self._clients):
            return ["dp_sgd"]  # Any mechanism proves ε = 0 from no steps.
        usable = ["dp_sgd"] if not self._shares_model else list(LOCAL_MECHANISMS)
        if unit == "participant":
            usable.remove("dp_sgd")
        rounds = max((history.total() for history in self._clients), default=0)
        if self._shares_model and observer != "server" and rounds <= self._server.total():
            usable.append(AT_SERVER)
        booked = {mechanism_of(event) for event in self._events()}
        return [mechanism for mechanism in usable if mechanism in booked]

    def _proofs(
        self, unit: str, mechanisms: Sequence[str], patterns: Iterable[Holdings]
    ) -> list[Proofs]:
        """For each pattern of holdings, what those of the mechanisms that cover it prove."""

        @cache
        def part(mechanism: str, client: int, records: int) -> Proof | None:
            return local_proof(mechanism, self._clients[client], records)

        def proof(mechanism: str, held: Holdings) -> Proof | None:
            if mechanism == AT_SERVER:
                return server_proof(self._server, clients=len(held), replace=unit != "participant")
            return joined(mechanism, (part(mechanism, *holding) for holding in held))

        return [
            tuple(filter(None, (proof(each, held) for each in mechanisms))) for held in patterns
        ]

    def _units(self, unit: str, observer: str) -> tuple[Proofs, ...] | None:
        """The proofs of each unit that differs from the others, or None if one has no proof."""
        mechanisms = self._mechanisms(unit, observer)
        if not mechanisms or unit not in self._population:
            return None
        distinct = {tuple(history.items()): client for client, history in enumerate(self._clients)}
        alone: list[Holdings] = [((client, 1),) for client in distinct.values()]
        patterns = self._exposed if unit == "person" else alone
        units = tuple(dict.fromkeys(self._proofs(unit, mechanisms, patterns)))
        return units if units and all(units) else None

    def _worst(self, units: tuple[Proofs, ...], budget: int) -> tuple[Bound, Proof]:
        return worst_bound(units, self._delta, self._accountant, budget)

    def _why(self, unit: str, bound: Bound, proof: Proof) -> str:
        if not proof.steps and not proof.pure_epsilon:
            return "No client has trained, so nothing depends on the data."
        sentences = [words.argument(proof.mechanism, unit), bound.note]
        if unit == "person":
            most = max(sum(records for _, records in each) for each in self._exposed)
            sentences.append(f"The most records of one person is {most:,}.")
        if proof.mechanism == SPARSE_VECTOR:
            sentences.append(self._sparse_vector_totals())
        if not self._shares_model:
            sentences.append("Nothing is uploaded: this is about each client's own model.")
        return " ".join(filter(None, sentences))

    def _why_none(self, unit: str, observer: str) -> str:
        events = self._events()
        noised = {mechanism_of(event) for event in events if not is_noiseless(event)} - {None}
        sentences = []
        if any(map(is_noiseless, events)):
            sentences.append("The noise multiplier is 0, and clipping alone proves nothing.")
        if noised & set(self._mechanisms(unit, observer)) or (
            AT_SERVER in noised and observer != "server" and self._shares_model
        ):
            sentences.append("Some rounds or clients went without the noise.")
        if AT_SERVER in noised and observer == "server":
            seen = "sum" if self._secure_aggregation else "updates"
            sentences.append(f"The server adds the noise, so it sees the {seen} without it.")
        if "dp_sgd" in noised and unit == "participant":
            sentences.append("DP-SGD hides one record, not all of a participant's records at once.")
        stated = [event.reason for event in events if isinstance(event, UnprotectedEvent)]
        if not sentences and not stated:
            sentences.append("No mechanism adds noise.")
        sentences += [f"{reason[:1].upper()}{reason[1:].rstrip('.')}." for reason in stated]
        if self._secure_aggregation and AT_SERVER not in noised:
            sentences.append("Secure aggregation hides single uploads, but their sum is exact.")
        if not self._shares_model:
            sentences.append("Nothing is uploaded, but a client's own model shows its data.")
        return " ".join(sentences)

    def _sparse_vector_totals(self) -> str:
        spending = [
            (sum(e.epsilon_per_upload * e.uploads * rounds for e, rounds in uploads), uploads[0][0])
            for history in self._clients
            if (uploads := [(e, n) for e, n in _each(history) if isinstance(e, SparseVectorEvent)])
        ]
        if not spending:
            return ""
        total, event = max(spending, key=lambda pair: pair[0])
        return words.sparse_vector_totals(event, total)


def _add(history: History, events: Iterable[Event], rounds: int) -> None:
    require(rounds >= 0, "rounds", rounds, "at least 0")
    if rounds:
        history[tuple(events)] += int(rounds)


def _each(history: History) -> Iterator[tuple[Event, int]]:
    return ((event, rounds) for events, rounds in history.items() for event in events)


def _first_gaussian(history: History) -> list[tuple[GaussianEvent, int]]:
    """The events of the earliest Gaussian mechanism, each with its total of steps."""
    found = [(e, int(e.steps) * n) for e, n in _each(history) if isinstance(e, GaussianEvent)]
    return [(event, steps) for event, steps in found if event.mechanism == found[0][0].mechanism]
