"""Work out the victim's updates from what an observer saw."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Literal

import numpy as np

from fedpriv.mechanisms import Upload
from fedpriv.threat.coalitions import honest_share, honest_sum, senders_between, shares
from fedpriv.threat.coalitions import own_share as own_share
from fedpriv.threat.decoding import Decoder, decoder_for
from fedpriv.threat.model import Threat
from fedpriv.threat.view import Setting, Sighting, View, Watch


@dataclass(frozen=True, kw_only=True, eq=False)
class Update:
    """A change to the model that holds, or may hold, the victim's upload."""

    round: int
    """The round in which the victim would have made it (the first, if it spans several)."""
    start: np.ndarray
    """The observer's best knowledge of the weights that training began from."""
    change: np.ndarray
    """Dense, at the scale of one client's upload. It is 0 where nothing was sent or seen."""
    contributors: int | None
    """How many clients' uploads are mixed in it; None where the observer cannot know."""
    senders: tuple[int, ...] | None = None
    """Who those clients are, where the observer knows."""


def observed_updates(view: View, victim: int | None = None) -> Iterator[Update]:
    """The server reads the victim's uploads or the sums. A participant takes the difference of
    successive global models, less its own upload. The public has only final minus initial.

    Clients who collude, with each other or with the server, subtract all of their uploads.
    Each update is decoded as far as the observer can undo `privacy.transform` or `privacy.defence`.
    """
    victim = view.setting.victim if victim is None else victim
    if view.setting.threat.server:
        return _seen_by_server(view, victim)
    if view.setting.attackers:
        return _inferred_by_participants(view, victim)
    change = view.final - view.initial
    if not change.any():
        return iter([])
    change = _decoded_change(view, change, view.setting.rounds)
    return iter([Update(round=1, start=view.initial, change=change, contributors=None)])


def upload_decoder(view: View) -> Decoder | None:
    """The decoder that is fitted to `privacy.transform` or `privacy.defence`. None if there is
    neither, or if the view holds only some of the model's coordinates, as an audit's does."""
    if view.setting.privacy.own_defence is None or len(view.initial) != view.network.size:
        return None
    return decoder_for(view.setting, view.network, view.initial)


def decoded_model(view: View, weights: np.ndarray) -> np.ndarray:
    """The model to attack, from the weights after a whole run. They are returned as they are,
    unless the server has added up uploads that point elsewhere than their updates."""
    decoder = upload_decoder(view)
    if decoder is None or decoder.server_decodes or decoder.keeps_direction:
        return weights
    if not view.setting.traits.shares_model or np.array_equal(weights, view.initial):
        return weights
    return view.initial + _decoded_change(view, weights - view.initial, view.setting.rounds)


def _decoded_change(view: View, change: np.ndarray, rounds: int, absent: int = 0) -> np.ndarray:
    """From the model's change in so many rounds, less the uploads of `absent` clients."""
    setting, decoder = view.setting, upload_decoder(view)
    if decoder is None or decoder.server_decodes or not setting.traits.shares_model:
        return change
    cohort = round(setting.strategy.fraction * len(setting.client_sizes))
    terms = rounds * cohort - absent if setting.traits.takes_turns else rounds
    return decoder.decode(change, max(1, terms))


def updates_caveat(setting: Setting) -> str | None:
    """Why `observed_updates` may give less than a better attack could work out."""
    reads_models = setting.threat.observer == "participant" and setting.traits.shares_model
    if reads_models and not setting.traits.adds_uploads:
        return (
            f"The attack reads successive global models as plain averages, which those of "
            f"{setting.strategy.title} are not. An attacker who undoes the server's rule may "
            "learn more."
        )
    return None


def watch_updates(
    threat: Threat,
    uploads: Literal["victim", "all"] = "victim",
    rounds: int | None = None,
    windows: int | None = None,
) -> Watch:
    """What to keep of the run, or of its first so many rounds, for `observed_updates`."""
    first = None if rounds is None else frozenset(range(1, rounds + 1))
    return (
        Watch(uploads=uploads, rounds=first, windows=windows)
        if threat.server
        else Watch(models=True, rounds=first)
    )


def received_uploads(view: View) -> Iterator[tuple[np.ndarray, Sighting]]:
    """Each upload or sum that the server saw, after the model that its sender was sent.

    The uploads of clients who work for the server are left out, and subtracted from each sum.
    Under `privacy.transform` or `privacy.defence` the vector is the decoded one.
    `view.sightings` has what was sent.
    """
    for start, sighting in _as_received(view):
        yield start, replace(sighting, vector=_decoded(view, sighting))


def _decoded(view: View, sighting: Sighting) -> Upload:
    if (decoder := upload_decoder(view)) is None:
        return sighting.vector
    client = sighting.clients[0] if sighting.kind == "upload" else None
    sent = sighting.vector.dense()
    return Upload.whole(decoder.decode(sent, round_number=sighting.round, client=client))


def _as_received(view: View) -> Iterator[tuple[np.ndarray, Sighting]]:
    starts: dict[int, np.ndarray] = {}
    announced: Mapping[str, float] = {}
    known: dict[int, Upload] = {}
    corrupt, last_round = frozenset(view.setting.attackers), 0
    for sighting in view.sightings:
        if sighting.round != last_round:
            known, last_round = {}, sighting.round
        if sighting.kind == "download":
            starts.update(dict.fromkeys(sighting.clients, sighting.vector.values))
            announced = sighting.announced
        elif sighting.kind == "upload" and sighting.clients[0] in corrupt:
            known[sighting.clients[0]] = _as_admitted(view, sighting.vector, announced)
        elif sighting.kind != "model" and (honest := honest_sum(view.setting, sighting, known)):
            sent = (starts[client] for client in honest.clients if client in starts)
            yield next(sent, view.initial), honest


def _as_admitted(view: View, upload: Upload, announced: Mapping[str, float]) -> Upload:
    """An attacker's upload as it enters the sum. An audit's view has too little of it to clip."""
    aggregator = view.setting.aggregator
    if not aggregator.clips_uploads or upload.size != view.network.size:
        return upload
    return aggregator.admit(upload, announced)


def _seen_by_server(view: View, victim: int | None) -> Iterator[Update]:
    for start, sighting in _as_received(view):
        if victim is None or victim in sighting.clients:
            yield Update(
                round=sighting.round,
                start=start,
                change=_decoded(view, sighting).dense(),
                contributors=len(sighting.clients),
                senders=sighting.clients,
            )


def _inferred_by_participants(view: View, victim: int | None) -> Iterator[Update]:
    """Where clients take turns, each attacker's download cuts the round, so two attackers who
    come just before and after the victim see its upload alone."""
    setting = view.setting
    in_turns = setting.traits.takes_turns
    everyone = setting.strategy.fraction == 1 and setting.strategy.dropout == 0
    # The attackers' latest download, who made it and when, and what they have uploaded since.
    known, last_round = view.initial, 0
    last_client: int | None = None
    own: dict[int, Upload] = {}
    shares_of, left_by = cache(partial(shares, setting)), cache(partial(honest_share, setting))

    def expected() -> np.ndarray:
        """What the next download would be if nobody else uploaded anything."""
        total = np.zeros_like(known)
        for client, upload in own.items():
            upload.add_to(total, 1.0 if in_turns else shares_of(tuple(own))[client])
        return known + total

    def difference(model: np.ndarray, number: int, client: int | None) -> Iterator[Update]:
        gap, senders = number - last_round, senders_between(setting, last_client, client)
        # With a gap in what was watched, the attackers' own uploads are mixed in too.
        if (everyone and gap > 1) or (senders is not None and victim not in (None, *senders)):
            return
        without_others = expected()
        change = model - without_others
        # Below the rounding of the weights themselves, a difference is no upload.
        change[np.abs(change) <= 2 * np.spacing(np.abs(model))] = 0
        if not change.any():
            return
        if not in_turns:
            change /= np.float32(left_by(tuple(own) or setting.attackers[:1]))
        # In round robin, a client who comes before the attacker has its next turn a round later.
        first = senders[0] if victim is None and senders else victim or 0
        lag = int(in_turns and last_client is not None and first < last_client)
        absent = len(setting.client_sizes) - len(senders) if senders else max(1, len(own))
        yield Update(
            round=max(1, last_round + lag),
            start=without_others if in_turns else known,
            change=_decoded_change(view, change, max(1, gap), absent),
            contributors=None if senders is None else len(senders),
            senders=senders,
        )

    announced: Mapping[str, float] = {}
    for sighting in view.sightings:
        if sighting.kind == "upload":
            own[sighting.clients[0]] = _as_admitted(view, _as_summed(view, sighting), announced)
        elif sighting.kind == "download" and (in_turns or sighting.round > last_round):
            model = sighting.vector.values
            if sighting.vector.indices is not None:
                model = expected()
                model[sighting.vector.indices] = sighting.vector.values
            yield from difference(model, sighting.round, sighting.clients[0])
            known, last_round, last_client = model, sighting.round, sighting.clients[0]
            own, announced = {}, sighting.announced
    if view.sightings:
        yield from difference(view.final, setting.rounds + 1, None)


def _as_summed(view: View, sighting: Sighting) -> Upload:
    """An attacker's upload, decoded if the server decodes uploads before it adds them up."""
    decoder, defence = upload_decoder(view), view.setting.victim_recipe.defence
    if decoder and defence and defence.decodes:
        return defence.decode(sighting.vector, sighting.round, sighting.clients[0])
    return _decoded(view, sighting) if decoder and decoder.server_decodes else sighting.vector
