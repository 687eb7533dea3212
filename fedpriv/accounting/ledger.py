"""The ledger: every event of a run, and the guarantees that follow from them."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

from fedpriv.accounting import explanations
from fedpriv.accounting.accountants import Bound, check_settings
from fedpriv.accounting.bookings import Account, Bookings
from fedpriv.accounting.coverage import proofs_for, usable_mechanisms
from fedpriv.accounting.declarations import Declaration
from fedpriv.accounting.errors import require
from fedpriv.accounting.events import Event, GaussianEvent
from fedpriv.accounting.guarantee import ClientAccount, Guarantee, Observer, Unit, is_vacuous
from fedpriv.accounting.people import Holdings, most_exposed
from fedpriv.accounting.proofs import Proof, Proofs, best, undominated, worst_bound, worst_curve
from fedpriv.accounting.tradeoff import TradeOff

# Tight accounting is slow, so only this many distinct units get it (beyond one for each client).
# The others get a looser bound, which matters only if one of them is the worst off.
_TIGHT_UNITS = 200
_TIGHT_UNITS_WHILE_RUNNING = 4
_WEAKEST_FIRST = ("add_remove", "zero_out", "replace")


class Ledger:
    """Books what each mechanism did, and composes it into guarantees.

    `records` is each client's record count. `people` maps each distinct pattern of holdings to
    the number of persons who have it, which is 0 for a pattern that is only allowed for.
    `assumption` says what the patterns rest on, and is stated with the person's guarantee.

    With `shares_model` false nothing is uploaded, and the guarantees are about each client's
    own model, should it be shown to anyone. `colluders` clients of each round hand their share
    of the noise to the observer. A participant knows its own share, and is one of them.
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
        assumption: str = "",
        colluders: int = 0,
    ) -> None:
        require(colluders >= 0, "colluders", colluders, "at least 0")
        self._colluders = colluders
        check_settings(delta, accountant)
        self._records = [int(count) for count in records]
        self._delta, self._accountant = delta, accountant
        self._secure_aggregation, self._shares_model = secure_aggregation, shares_model
        self._exposed, self._assumption = most_exposed(people or ()), assumption
        self._population: dict[Unit, int] = {"record": sum(self._records)}
        if people:
            self._population["person"] = sum(people.values())
        self._population["participant"] = len(self._records)
        self._bookings = Bookings(len(self._records))
        self._budget = len(self._records) + _TIGHT_UNITS

    def blank(self) -> "Ledger":
        """A ledger of the same federation, with nothing booked."""
        blank = copy.copy(self)
        blank._bookings = Bookings(len(self._records))
        return blank

    def with_colluders(self, colluders: int) -> "Ledger":
        """The same bookings, for an observer who has the noise of at least so many clients.

        It is this ledger itself where nothing that is booked so far makes that matter.
        """
        booked = (event.declaration for event in self._bookings.events())
        if colluders <= self._colluders or not any(each and each.is_shared for each in booked):
            return self
        wider = copy.copy(self)
        wider._colluders = colluders
        return wider

    def book(
        self,
        client: int,
        events: Iterable[Event],
        rounds: int = 1,
        *,
        round_number: int | None = None,
    ) -> None:
        """One round's events of that client, `rounds` times. A round with none is unprotected."""
        require(0 <= client < len(self._records), "client", client, "one of the ledger's")
        self._bookings.clients[client].book(events, rounds, round_number)

    def book_server(
        self, events: Iterable[Event], rounds: int = 1, *, round_number: int | None = None
    ) -> None:
        """One round's events of the server, also when the cohort was empty."""
        self._bookings.server.book(events, rounds, round_number)

    def round_numbers(self, client: int) -> list[int]:
        """The rounds that were booked for this client by number."""
        return list(self._bookings.clients[client].round_numbers)

    def turns(self, client: int) -> list[tuple[Event, ...]]:
        """The events of each distinct kind of round that was booked for this client."""
        return list(self._bookings.clients[client].history)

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
        advantage = self._curve(unit, units).max_advantage
        used = self._used(units)
        return Guarantee(
            unit=unit,
            observer=observer,
            epsilon=bound.epsilon,
            delta=0.0 if all(each.pure for each in used) else self._delta,
            adjacency=_WEAKEST_FIRST[min(_strength(each, unit) for each in used)],
            accountant=bound.accountant,
            reason=self._why(unit, observer, bound, proof),
            max_advantage=advantage,
            vacuous=is_vacuous(bound.epsilon, advantage),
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
        return None if units is None else self._curve(unit, units)

    def clients(self) -> list[ClientAccount]:
        """Each client's spending: against the server for a record, or for a person if persons are
        clipped. Where only the sum is noised, it is for the participant: against the server if
        the clients add the noise in shares, and otherwise against the public."""
        bookings = self._bookings
        own = [each for each in self._mechanisms("record", "server") if each.scope == "client"]
        shared = [e for e in self._mechanisms("participant", "public") if e.scope == "cohort"]
        from_server = not own and bool(shared)
        unit, mechanisms = ("participant", shared) if from_server else ("record", own)
        if any(each.unit == "person" for each in mechanisms):
            unit = "person"
        elif own and all(each.is_shared for each in own):
            unit = "participant"
        accounts = []
        alone = (((client, 1),) for client in range(len(self._records)))
        each = self._proofs(unit, "server", mechanisms, alone)
        for client, (account, proofs) in enumerate(zip(bookings.clients, each, strict=True)):
            steps = _first_gaussian(bookings.server if from_server else account)
            took_part = bool(account.rounds) or from_server
            accounts.append(
                ClientAccount(
                    id=client,
                    records=self._records[client],
                    rounds=account.rounds,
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
        found = [explanations.sparse_vector_totals(self._bookings)]
        for unit, population in self._population.items():
            public = self.guarantee(unit, "public")
            named = [self.guarantee(unit, "server"), public]
            if (inside := self.guarantee(unit, "participant")).vacuous and not named[0].vacuous:
                named.append(inside)
            for stated in named:
                units = self._units(unit, stated.observer)
                if units is None or stated.epsilon is None or stated.max_advantage is None:
                    continue
                found.append(self._worst(units, self._budget)[0].note)
                if stated.vacuous:
                    subject = f"for a {unit}"
                    if stated.epsilon != public.epsilon:
                        subject += f" against the {stated.observer}"
                    found.append(
                        explanations.vacuous_warning(subject, stated.epsilon, stated.max_advantage)
                    )
                if stated.epsilon and stated.delta and stated.delta >= 1 / max(population, 1):
                    found.append(explanations.delta_warning(self._delta, unit, population))
        return [warning for warning in dict.fromkeys(found) if warning]

    def state(self) -> dict[str, Any]:
        """All that is booked, as plain values for JSON."""
        return self._bookings.state()

    def restore(self, state: Mapping[str, Any]) -> None:
        self._bookings.restore(state)

    def _mechanisms(self, unit: str, observer: str) -> list[Declaration]:
        return usable_mechanisms(self._bookings, unit, observer, shares_model=self._shares_model)

    def _units(self, unit: str, observer: str) -> tuple[Proofs, ...] | None:
        """The proofs of each unit that differs from the others, or None if one has no proof."""
        mechanisms = self._mechanisms(unit, observer)
        if not mechanisms or unit not in self._population:
            return None
        clients: Iterable[int] = range(len(self._records))
        if all(each.scope == "cohort" for each in mechanisms):  # one proof serves all clients
            clients = range(len(self._records))[:1]
        elif not any(each.is_shared for each in mechanisms):  # shares also depend on which rounds
            accounts = enumerate(self._bookings.clients)
            clients = {tuple(each.history.items()): client for client, each in accounts}.values()
        alone: list[Holdings] = [((client, 1),) for client in clients]
        patterns = self._exposed if unit == "person" else alone
        units = undominated(self._proofs(unit, observer, mechanisms, patterns))
        return units if units and all(units) else None

    def _proofs(
        self,
        unit: str,
        observer: str,
        mechanisms: Sequence[Declaration],
        patterns: Iterable[Holdings],
    ) -> list[Proofs]:
        return proofs_for(
            self._bookings,
            unit,
            mechanisms,
            patterns,
            colluders=self._known_shares(observer),
            secure=self._secure_aggregation,
        )

    def _used(self, units: tuple[Proofs, ...]) -> set[Declaration]:
        """The mechanisms that the ε rests on. Only the weakest of their adjacencies holds."""
        chosen = (
            each[0] if len(each) == 1 else best(each, self._delta, self._accountant)[1]
            for each in units
        )
        worst = self._worst(units, self._budget)[1]
        return {worst.mechanism} | {proof.mechanism for proof in chosen if _spends(proof)}

    def _curve(self, unit: str, units: tuple[Proofs, ...]) -> TradeOff:
        """From the proofs for the guarantee's adjacency, or for a stronger one."""
        if len({_strength(proof.mechanism, unit) for each in units for proof in each}) > 1:
            stated = min(_strength(each, unit) for each in self._used(units))
            units = tuple(
                tuple(p for p in each if _strength(p.mechanism, unit) >= stated or not _spends(p))
                for each in units
            )
        return worst_curve(units, self._delta, self._budget)

    def _known_shares(self, observer: str) -> int:
        return max(self._colluders, int(observer == "participant"))

    def _worst(self, units: tuple[Proofs, ...], budget: int) -> tuple[Bound, Proof]:
        return worst_bound(units, self._delta, self._accountant, budget)

    def _why(self, unit: str, observer: str, bound: Bound, proof: Proof) -> str:
        if not _spends(proof):
            return explanations.NO_TRAINING
        sentences = [explanations.argument(proof.mechanism, unit), bound.note]
        if unit == "person":
            sentences += [explanations.exposure(proof.mechanism, self._exposed), self._assumption]
        sentences.append(explanations.separation(proof.mechanism, self._bookings))
        if proof.mechanism.is_shared:
            sentences.append(explanations.known_shares(self._known_shares(observer)))
        if proof.mechanism.pure:
            sentences.append(explanations.sparse_vector_totals(self._bookings))
        if not self._shares_model:
            sentences.append(explanations.OWN_MODEL_ONLY)
        return " ".join(filter(None, sentences))

    def _why_none(self, unit: str, observer: str) -> str:
        return explanations.why_none(
            self._bookings,
            self._mechanisms(unit, observer),
            unit,
            observer,
            secure_aggregation=self._secure_aggregation,
            shares_model=self._shares_model,
        )


def _strength(mechanism: Declaration, unit: str) -> int:
    return _WEAKEST_FIRST.index(mechanism.adjacency_for(unit))


def _spends(proof: Proof) -> bool:
    return bool(proof.steps or proof.pure_epsilon)


def _first_gaussian(account: Account) -> list[tuple[GaussianEvent, int]]:
    """The events of the earliest Gaussian mechanism, each with its total of steps."""
    found = [(e, int(e.steps) * n) for e, n in account.events() if isinstance(e, GaussianEvent)]
    return [(e, steps) for e, steps in found if e.declaration == found[0][0].declaration]
