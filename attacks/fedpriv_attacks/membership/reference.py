"""Reference models: small stand-ins for the federation, each trained on half of the candidates."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedpriv.cores import parallel_map
from fedpriv.mechanisms import admit, protect, train_locally
from fedpriv.records import Records
from fedpriv.streams import Streams
from fedpriv.threat import View
from fedpriv.threat.membership import MembershipChallenge, margins

_MOST_PEERS = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class References:
    """A row for each reference model, and a column for each candidate."""

    margins: np.ndarray
    trained: np.ndarray
    """Whether that model trained on that candidate. Half of each column is true."""


@dataclass(frozen=True, eq=False)
class _StandIn:
    client: int
    """The real client whose recipe it follows."""
    records: Records
    weight: float
    """The number of real records that it stands for in an average."""


def reference_models(view: View, challenge: MembershipChallenge, count: int) -> References:
    """Train `count` models, or take them from the observer's earlier attacks."""
    digest = hashlib.sha256(f"{view.setting.attacker} {view.setting.victim}".encode())
    for records in (challenge.candidates, view.auxiliary):
        digest.update(records.x.tobytes() + records.y.tobytes())
    known = view.cache.setdefault(f"membership references {digest.hexdigest()}", {})

    def trained_on(number: int) -> np.ndarray:
        # Models come in pairs with opposite halves, and a person's records stay together.
        people = challenge.people.max() + 1
        order = view.streams.numpy("reference halves", number // 2).permutation(people)
        return order[challenge.people] % 2 == number % 2

    def train(number: int) -> np.ndarray:
        streams = view.streams.child("reference", number)
        half = challenge.candidates.take(np.flatnonzero(trained_on(number)))
        network = view.network.clone()
        network.load(_federate(view, _stand_ins(view, half, streams), streams))
        return margins(network, challenge.candidates)

    missing = [number for number in range(count) if number not in known]
    known.update(zip(missing, parallel_map(train, missing), strict=True))
    return References(
        margins=np.stack([known[number] for number in range(count)]),
        trained=np.stack([trained_on(number) for number in range(count)]),
    )


def _stand_ins(view: View, half: Records, streams: Streams) -> list[_StandIn]:
    """The victim first, then the attacker itself, and a few peers made of auxiliary records."""
    sizes, victim, attacker = view.setting.client_sizes, view.setting.victim, view.setting.attacker
    assert victim is not None
    alone = view.setting.strategy.name == "standalone"
    others = (
        []
        if alone
        else [client for client in range(len(sizes)) if client not in (victim, attacker)]
    )
    peers = others[:_MOST_PEERS]
    lacking = max(0, sizes[victim] - len(half))
    supply = min(1.0, len(view.auxiliary) / max(1, lacking + sum(sizes[peer] for peer in peers)))

    left = streams.numpy("auxiliary").permutation(len(view.auxiliary))
    filling = left[np.isin(view.auxiliary.y[left], half.y)][: int(lacking * supply)]
    left = left[~np.isin(left, filling)]
    stand_ins = [_StandIn(victim, Records.join(half, view.auxiliary.take(filling)), sizes[victim])]
    if attacker is not None and view.own_records is not None:
        stand_ins.append(_StandIn(attacker, view.own_records, sizes[attacker]))
    for peer in peers:
        rows, left = np.split(left, [int(sizes[peer] * supply)])
        if len(rows):
            weight = sum(sizes[client] for client in others) / len(peers)
            stand_ins.append(_StandIn(peer, view.auxiliary.take(rows), weight))
    return stand_ins


def _federate(view: View, stand_ins: Sequence[_StandIn], streams: Streams) -> np.ndarray:
    """Repeat the run's rounds and mechanisms: in turns for `dssgd`, otherwise as an average."""
    setting = view.setting
    in_turns = setting.strategy.name == "dssgd"
    presence = setting.strategy.fraction * (1 - setting.strategy.dropout)
    network, weights = view.network.clone(), view.initial.copy()
    # The victim is present in its share of the rounds, and then weighs more in a smaller cohort.
    victim, *peers = stand_ins
    crowd = sum(peer.weight for peer in peers)
    victim_share = min(1.0, victim.weight / (victim.weight + crowd) / presence)
    if in_turns:
        stand_ins = sorted(stand_ins, key=lambda each: each.client)
    for round_number in range(setting.rounds):
        present = int((round_number + 1) * presence + 0.5) > int(round_number * presence + 0.5)
        start = weights if in_turns else weights.copy()
        for each in stand_ins:
            if each is victim and not present:
                continue
            turn, recipe = streams.child(each.client, round_number), setting.recipes[each.client]
            update, _ = train_locally(network, start, each.records, recipe, turn.child("train"))
            upload, _ = protect(update, recipe, turn.child("protect"))
            if each is victim:
                share = victim_share
            else:
                share = (1 - victim_share * present) * each.weight / crowd
            admit(upload, recipe).add_to(weights, 1.0 if in_turns else share)
    return weights
