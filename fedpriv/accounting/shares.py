"""What a secure sum proves when each client in it adds a share of the noise."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import chain

from fedpriv.accounting.bookings import Account, Bookings
from fedpriv.accounting.declarations import Declaration
from fedpriv.accounting.events import NoiseShareEvent
from fedpriv.accounting.pairs import Step, compose
from fedpriv.accounting.proofs import Proof, covering


class Shares:
    """One mechanism's shares of noise, as the clients booked them.

    A round's sum hides a client behind the shares that the observer does not know: those in the
    sum less the `colluders`, and at least the client's own. Without `secure`, the server sees each
    upload, so only the client's own share counts.
    """

    def __init__(
        self, mechanism: Declaration, bookings: Bookings, *, colluders: int, secure: bool
    ) -> None:
        self._mechanism, self._accounts = mechanism, bookings.clients
        self._colluders, self._secure = colluders, secure

    def proof(self, clients: Sequence[int], *, replace: bool) -> Proof | None:
        """For a unit that zeroes or replaces the updates of these clients."""
        accounts = [self._accounts[client] for client in clients if self._accounts[client].rounds]
        if not accounts:
            return Proof(self._mechanism)
        event = self._event
        if event is None or not all(self._adds[client] for client in clients):
            return None
        # Clients that are in one sum move it together, so their shifts add up before squaring.
        if all(map(_is_numbered, accounts)):
            members = Counter(chain.from_iterable(each.round_numbers for each in accounts))
            rounds = Counter((count, self._summed[number]) for number, count in members.items())
        else:
            turns = [*sorted((each.rounds for each in accounts), reverse=True), 0]
            rounds = Counter(
                {(n, event.assured): turns[n - 1] - turns[n] for n in range(1, len(turns))}
            )
        squares = math.fsum(
            times * count**2 * event.shares / self._unknown(summed)
            for (count, summed), times in rounds.items()
        )
        # Gaussian steps without sampling compose exactly as steps of their root mean square do.
        shift = event.sensitivity / event.noise_multiplier * math.sqrt(squares / rounds.total())
        return Proof(self._mechanism, compose([(Step(shift, replace=replace), rounds.total())]))

    def _unknown(self, summed: int) -> int:
        return max(summed - self._colluders, 1) if self._secure else 1

    @cached_property
    def _event(self) -> NoiseShareEvent | None:
        """The share that the clients add. If they differ, nothing is proved."""
        kinds = dict.fromkeys(chain.from_iterable(each.history for each in self._accounts))
        own = [[e for e in events if e.declaration == self._mechanism] for events in kinds]
        found = {tuple(each) for each in own if each}
        if len(found) != 1 or len(events := found.pop()) != 1:
            return None
        return events[0] if isinstance(events[0], NoiseShareEvent) else None

    @cached_property
    def _adds(self) -> list[bool]:
        """For each client, whether it added its share in every one of its rounds."""
        return [covering(each.history, self._mechanism) is not None for each in self._accounts]

    @cached_property
    def _summed(self) -> Counter[int]:
        """By round, how many shares were booked."""
        adding = (each for each, adds in zip(self._accounts, self._adds, strict=True) if adds)
        return Counter(chain.from_iterable(each.round_numbers for each in adding))


def _is_numbered(account: Account) -> bool:
    return len(account.round_numbers) == account.rounds
