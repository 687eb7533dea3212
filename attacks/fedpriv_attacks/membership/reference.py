"""Reference models: small copies of the federation, each trained on half of the candidates."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedpriv.threat import Records, Streams, View, decoded_model, parallel_map
from fedpriv.threat.coalitions import records_by_attacker
from fedpriv.threat.membership import MembershipChallenge, margins
from fedpriv.threat.reference import ShadowClient, train_reference

_MOST_PEERS = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class References:
    """A row for each reference model, and a column for each candidate."""

    margins: np.ndarray
    trained: np.ndarray
    """Whether that model trained on that candidate. Half of each column is true."""


@dataclass(frozen=True, eq=False)
class _Member:
    """A client of the reference federation."""

    client: int
    """The real client whose recipe it follows."""
    records: Records
    weight: float
    """The number of real records that it stands for in an average."""


def reference_models(view: View, challenge: MembershipChallenge, count: int) -> References:
    """Train `count` models, or take them from the observer's earlier attacks."""
    digest = hashlib.sha256(f"{view.setting.attackers} {view.setting.victim}".encode())
    for records in (challenge.candidates, view.auxiliary):
        digest.update(records.x.tobytes() + records.y.tobytes())
    known = view.cache.setdefault(f"shared:membership references {digest.hexdigest()}", {})

    def trained_on(number: int) -> np.ndarray:
        # Models come in pairs with opposite halves, and a person's records stay together.
        people = challenge.people.max() + 1
        order = view.streams.numpy("reference halves", number // 2).permutation(people)
        return order[challenge.people] % 2 == number % 2

    def train(number: int) -> np.ndarray:
        streams = view.streams.child("reference", number)
        half = challenge.candidates.about(challenge.people).take(np.flatnonzero(trained_on(number)))
        network = view.network.clone()
        weights = _federate(view, _members(view, half, streams), streams)
        network.load(decoded_model(view, weights))
        return margins(network, challenge.candidates)

    missing = [number for number in range(count) if number not in known]
    known.update(zip(missing, parallel_map(train, missing), strict=True))
    return References(
        margins=np.stack([known[number] for number in range(count)]),
        trained=np.stack([trained_on(number) for number in range(count)]),
    )


def _members(view: View, half: Records, streams: Streams) -> list[_Member]:
    """The victim first, then the attackers with their own records, and a few peers made of
    auxiliary records."""
    sizes, victim, own = view.setting.client_sizes, view.setting.victim, records_by_attacker(view)
    assert victim is not None
    everyone = range(len(sizes)) if view.setting.traits.shares_model else ()
    others = [client for client in everyone if client != victim and client not in own]
    peers = others[:_MOST_PEERS]
    lacking = max(0, sizes[victim] - len(half))
    supply = min(1.0, len(view.auxiliary) / max(1, lacking + sum(sizes[peer] for peer in peers)))

    strata = view.network.task.strata
    left = streams.numpy("auxiliary").permutation(len(view.auxiliary))
    filling = left[np.isin(strata(view.auxiliary.y[left]), strata(half.y))][: int(lacking * supply)]
    left = left[~np.isin(left, filling)]
    # Whose the auxiliary records are is not known, so each counts as a person of its own.
    extra = view.auxiliary.take(filling).about(-1 - np.arange(len(filling)))
    members = [_Member(victim, Records.join(half, extra), sizes[victim])]
    members += [_Member(client, records, sizes[client]) for client, records in own.items()]
    for peer in peers:
        rows, left = np.split(left, [int(sizes[peer] * supply)])
        if len(rows):
            weight = sum(sizes[client] for client in others) / len(peers)
            members.append(_Member(peer, view.auxiliary.take(rows), weight))
    return members


def _federate(view: View, members: Sequence[_Member], streams: Streams) -> np.ndarray:
    """Train the members with the run's rounds, mechanisms and strategy."""
    setting = view.setting
    presence = setting.strategy.fraction * (1 - setting.strategy.dropout)
    # The victim is present in its share of the rounds, and then weighs more in a smaller cohort.
    victim, *peers = members
    crowd = sum(peer.weight for peer in peers)
    victim_share = min(1.0, victim.weight / (victim.weight + crowd) / presence)
    if setting.traits.takes_turns:
        members = sorted(members, key=lambda each: each.client)

    def shadows(number: int) -> list[ShadowClient]:
        present = int(number * presence + 0.5) > int((number - 1) * presence + 0.5)
        left = 1 - victim_share * present
        return [
            ShadowClient(
                records=each.records,
                recipe=setting.recipes[each.client],
                share=victim_share if each is victim else left * each.weight / crowd,
                training_streams=streams.child(each.client, number - 1, "train"),
                defence_streams=streams.child(each.client, number - 1, "protect"),
                client=each.client,
            )
            for each in members
            if present or each is not victim
        ]

    return train_reference(view, shadows, len(members))
