"""Which events each client and the server emitted, and in which rounds."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from fedpriv.accounting.errors import require
from fedpriv.accounting.events import Event, events_from_json, events_to_json

History = Counter[tuple[Event, ...]]
"""Each distinct round's events, and how many such rounds there were."""


@dataclass
class Account:
    """All that one party has booked."""

    history: History = field(default_factory=Counter)
    round_numbers: list[int] = field(default_factory=list)
    """In rising order. Rounds that were booked without a number are missing here."""

    @property
    def rounds(self) -> int:
        return self.history.total()

    def book(self, events: Iterable[Event], rounds: int, round_number: int | None) -> None:
        require(rounds >= 0, "rounds", rounds, "at least 0")
        if round_number is not None:
            latest = self.round_numbers[-1] if self.round_numbers else 0
            require(rounds == 1, "rounds", rounds, "1 with a round_number")
            require(round_number > latest, "round_number", round_number, f"above {latest}")
            self.round_numbers.append(int(round_number))
        if rounds:
            self.history[tuple(events)] += int(rounds)

    def events(self) -> Iterator[tuple[Event, int]]:
        """Each event, with the number of rounds that had it."""
        return ((event, rounds) for events, rounds in self.history.items() for event in events)


class Bookings:
    """An account for each client, and one for the server."""

    def __init__(self, clients: int) -> None:
        self.clients = [Account() for _ in range(clients)]
        self.server = Account()

    @property
    def is_empty(self) -> bool:
        return not any(each.history for each in (*self.clients, self.server))

    def events(self) -> list[Event]:
        """The distinct events, in the order in which a round applies them."""
        rounds = dict.fromkeys(e for each in (*self.clients, self.server) for e in each.history)
        return list(dict.fromkeys(event for events in rounds for event in events))

    def server_covers_every_round(self) -> bool:
        """Whether the server has booked each round in which some client took part."""
        booked = set(self.server.round_numbers)
        unnumbered = self.server.rounds - len(booked)
        uncovered = set().union(*[each.round_numbers for each in self.clients]) - booked
        most = max([sum(each.history.values()) for each in self.clients], default=0)
        return most <= self.server.rounds and len(uncovered) <= unnumbered

    def separation(self, declared: int) -> int:
        """The fewest rounds between a client's turns: as declared, or as booked if less."""
        least = declared
        for account in self.clients:
            gaps = (later - earlier for earlier, later in pairwise(account.round_numbers))
            least = min(least, min(gaps, default=least))
            if account.rounds > 1:  # This holds for rounds without numbers too.
                least = min(least, (self.server.rounds - 1) // (account.rounds - 1))
        return max(least, 1)

    def state(self) -> dict[str, Any]:
        def rows(account: Account) -> dict[str, int]:
            return {events_to_json(events): rounds for events, rounds in account.history.items()}

        return {
            "clients": [rows(each) for each in self.clients],
            "server": rows(self.server),
            "round_numbers": [list(each.round_numbers) for each in (*self.clients, self.server)],
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        """A state without `round_numbers` gives rounds that are counted but not numbered."""
        saved = len(state["clients"])
        require(saved == len(self.clients), "the saved number of clients", saved, "the ledger's")
        histories = [*state["clients"], state["server"]]
        numbers = state.get("round_numbers", [()] * len(histories))
        *self.clients, self.server = (
            Account(Counter({events_from_json(text): n for text, n in rows.items()}), list(known))
            for rows, known in zip(histories, numbers, strict=True)
        )
