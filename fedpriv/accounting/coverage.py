"""Which of the booked mechanisms prove something about a unit, against an observer."""

from collections.abc import Iterable, Sequence
from functools import cache

from fedpriv.accounting.bookings import Bookings
from fedpriv.accounting.declarations import DP_SGD, Declaration
from fedpriv.accounting.people import Holdings
from fedpriv.accounting.proofs import Proof, Proofs, client_proof, cohort_proof, joined
from fedpriv.accounting.shares import Shares


def usable_mechanisms(
    bookings: Bookings, unit: str, observer: str, *, shares_model: bool
) -> list[Declaration]:
    """Where no model is shared, only noise inside training counts: the rest acts on uploads."""
    if bookings.is_empty:
        return [DP_SGD]  # Any mechanism proves ε = 0 from no steps.
    booked = dict.fromkeys(event.declaration for event in bookings.events())
    return [
        each
        for each in booked
        if each is not None
        and each.covers(unit, observer)
        and (shares_model or each.unit != "participant")
        and (each.scope == "client" or bookings.server_covers_every_round())
    ]


def proofs_for(
    bookings: Bookings,
    unit: str,
    mechanisms: Sequence[Declaration],
    patterns: Iterable[Holdings],
    *,
    colluders: int = 0,
    secure: bool = False,
) -> list[Proofs]:
    """For each pattern of holdings, the proofs from those mechanisms that cover all its rounds.

    `colluders` and `secure` matter only where clients add shares of the noise.
    """

    @cache
    def at_client(mechanism: Declaration, client: int, records: int) -> Proof | None:
        return client_proof(mechanism, bookings.clients[client].history, unit, records)

    @cache
    def on_sums(mechanism: Declaration, clients: int, replace: bool) -> Proof | None:
        return cohort_proof(mechanism, bookings, clients=clients, replace=replace)

    @cache
    def shares(mechanism: Declaration) -> Shares:
        return Shares(mechanism, bookings, colluders=colluders, secure=secure)

    def proof(mechanism: Declaration, held: Holdings) -> Proof | None:
        replace = mechanism.adjacency_for(unit) == "replace"
        if mechanism.is_shared:
            return shares(mechanism).proof([client for client, _ in held], replace=replace)
        if mechanism.scope == "client":
            return joined(mechanism, (at_client(mechanism, *holding) for holding in held))
        return on_sums(mechanism, len(held), replace)

    return [tuple(filter(None, (proof(each, held) for each in mechanisms))) for held in patterns]
