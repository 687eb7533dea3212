"""Work out the victim's updates from what an observer saw."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fedpriv.mechanisms import Upload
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


def observed_updates(view: View, victim: int | None = None) -> Iterator[Update]:
    """The server reads the victim's uploads or the sums. A participant takes the difference of
    successive global models, less its own upload. The public has only final minus initial.

    Each is decoded as far as the observer can undo `privacy.transform` or `privacy.defence`.
    """
    if view.setting.threat.server:
        return _seen_by_server(view, view.setting.victim if victim is None else victim)
    if view.setting.threat.clients:
        return _inferred_by_participant(view)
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
    if setting.threat.clients and setting.traits.shares_model and not setting.traits.adds_uploads:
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
    for sighting in view.sightings:
        if sighting.kind == "download":
            starts.update(dict.fromkeys(sighting.clients, sighting.vector.values))
        elif sighting.kind != "model":
            known = (starts[client] for client in sighting.clients if client in starts)
            yield next(known, view.initial), sighting


def _seen_by_server(view: View, victim: int | None) -> Iterator[Update]:
    for start, sighting in _as_received(view):
        if victim is None or victim in sighting.clients:
            yield Update(
                round=sighting.round,
                start=start,
                change=_decoded(view, sighting).dense(),
                contributors=len(sighting.clients),
            )


def _inferred_by_participant(view: View) -> Iterator[Update]:
    setting, decoder = view.setting, upload_decoder(view)
    strategy = setting.strategy
    in_turns = setting.traits.takes_turns
    everyone = strategy.fraction == 1 and strategy.dropout == 0
    regular = everyone and strategy.schedule == "round_robin"
    others = len(setting.client_sizes) - 1 if regular else None
    share = 1.0 if in_turns else own_share(setting)
    # In round robin, a victim who comes before the attacker has its next turn in the next round.
    lag = int(in_turns and (setting.victim or 0) < (setting.attacker or 0))

    # `expected` is what the next download would be if nobody else uploaded anything.
    known, expected, last_round = view.initial, view.initial, 0

    def difference(model: np.ndarray, gap: int) -> Iterator[Update]:
        change = model - expected
        # Below the rounding of the weights themselves, a difference is no upload.
        change[np.abs(change) <= 2 * np.spacing(np.abs(model))] = 0
        # With a gap in what was watched, the attacker's own uploads are mixed in too.
        if change.any() and (gap <= 1 or not everyone):
            if not in_turns:
                change /= np.float32(max(1 - share, 1e-6))
            yield Update(
                round=max(1, last_round + lag),
                start=expected if in_turns else known,
                change=_decoded_change(view, change, max(1, gap), absent=1),
                contributors=others,
            )

    for sighting in view.sightings:
        if sighting.kind == "download":
            model = sighting.vector.values
            if sighting.vector.indices is not None:
                model = expected.copy()
                model[sighting.vector.indices] = sighting.vector.values
            yield from difference(model, sighting.round - last_round)
            known, expected, last_round = model, model, sighting.round
        elif sighting.kind == "upload":
            expected = known.copy()
            own, defence = sighting.vector, setting.victim_recipe.defence
            if decoder and defence and defence.decodes:
                own = defence.decode(own, sighting.round, sighting.clients[0])
            elif decoder and decoder.server_decodes:
                own = _decoded(view, sighting)
            own.add_to(expected, share)
    if view.sightings:
        yield from difference(view.final, setting.rounds + 1 - last_round)


def own_share(setting: Setting) -> float:
    """The weight that the server gives the attacker's upload, from public counts."""
    aggregator = setting.aggregator
    weights = [aggregator.weight(size) for size in setting.client_sizes]
    own, cohort = weights[setting.attacker or 0], round(setting.strategy.fraction * len(weights))
    others = (sum(weights) - own) / max(1, len(weights) - 1) * max(0, cohort - 1)
    return own / aggregator.divisor(own + others)
