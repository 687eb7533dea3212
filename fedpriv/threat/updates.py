"""Work out the victim's updates from what an observer saw."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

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
    successive global models, less its own upload. The public has only final minus initial."""
    if view.setting.threat.server:
        return _seen_by_server(view, view.setting.victim if victim is None else victim)
    if view.setting.threat.clients:
        return _inferred_by_participant(view)
    whole = Update(round=1, start=view.initial, change=view.final - view.initial, contributors=None)
    return iter([whole] if whole.change.any() else [])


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
    """Each upload or sum that the server saw, after the model that its sender was sent."""
    starts: dict[int, np.ndarray] = {}
    for sighting in view.sightings:
        if sighting.kind == "download":
            starts.update(dict.fromkeys(sighting.clients, sighting.vector.values))
        elif sighting.kind != "model":
            known = (starts[client] for client in sighting.clients if client in starts)
            yield next(known, view.initial), sighting


def _seen_by_server(view: View, victim: int | None) -> Iterator[Update]:
    for start, sighting in received_uploads(view):
        if victim is None or victim in sighting.clients:
            yield Update(
                round=sighting.round,
                start=start,
                change=sighting.vector.dense(),
                contributors=len(sighting.clients),
            )


def _inferred_by_participant(view: View) -> Iterator[Update]:
    setting = view.setting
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
            yield Update(
                round=max(1, last_round + lag),
                start=expected if in_turns else known,
                change=change if in_turns else change / np.float32(max(1 - share, 1e-6)),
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
            sighting.vector.add_to(expected, share)
    if view.sightings:
        yield from difference(view.final, setting.rounds + 1 - last_round)


def own_share(setting: Setting) -> float:
    """The weight that the server gives the attacker's upload, from public counts."""
    aggregator = setting.aggregator
    weights = [aggregator.weight(size) for size in setting.client_sizes]
    own, cohort = weights[setting.attacker or 0], round(setting.strategy.fraction * len(weights))
    others = (sum(weights) - own) / max(1, len(weights) - 1) * max(0, cohort - 1)
    return own / aggregator.divisor(own + others)
