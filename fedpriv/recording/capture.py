"""What one attack has asked to have recorded, within what its observer can see."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fedpriv.scenario.schema import PrivacyConfig
from fedpriv.threat import Setting, Threat, Watch

_NAME = re.compile(r"(\S+) (\w+) (\w+) (\w+) (None|\[.*\]) (\w+)")


@dataclass(frozen=True, kw_only=True)
class Capture:
    """The part of a run that one attack wants. It can only narrow what the threat can see."""

    threat: Threat
    revealed: str
    """What the aggregator shows the server."""
    victim: int | None
    watch: Watch

    @staticmethod
    def of(setting: Setting, watch: Watch) -> "Capture":
        revealed = setting.aggregator.reveals
        return Capture(threat=setting.threat, revealed=revealed, victim=setting.victim, watch=watch)

    @staticmethod
    def for_each_party(setting: Setting, watch: Watch) -> list["Capture"]:
        """What each corrupt party has to keep. A coalition pools its members' own logs, so a
        recording serves any coalition of the parties in it."""
        whole, threat = Capture.of(setting, watch), setting.threat
        if not threat.server:
            alone = [replace(whole, threat=Threat(clients=(each,))) for each in threat.clients]
            return alone or [whole]
        server = replace(whole, threat=Threat(server=True))
        # Clients add only their own uploads, which matter only where those hide in a sum.
        if (
            setting.tampers
            or not threat.clients
            or whole.revealed != "sum"
            or watch.uploads == "none"
        ):
            return [server]
        single = replace(watch, windows=None)
        clients = (Threat(clients=(each,)) for each in threat.clients)
        return [replace(whole, threat=each, watch=single) for each in (server.threat, *clients)]

    @staticmethod
    def named(name: str, revealed: str) -> "Capture":
        """The capture that has this `name`."""
        if not (match := _NAME.fullmatch(name)):
            raise ValueError(f"{name!r} names no capture")
        parts: tuple[Any, ...] = match.groups()
        parties, victim, models, uploads, rounds, windows = parts
        observer, *clients = parties.split("-")
        return Capture(
            threat=Threat(server=observer == "server", clients=tuple(map(int, clients))),
            revealed=revealed,
            victim=None if victim == "None" else int(victim),
            watch=Watch(
                models=models in ("True", "1"),
                uploads=uploads,
                rounds=None if rounds == "None" else frozenset(json.loads(rounds)),
                windows=None if windows == "None" else int(windows),
            ),
        )

    @property
    def name(self) -> str:
        """Tells this capture from others in a checkpoint."""
        watch = self.watch
        rounds = None if watch.rounds is None else sorted(map(int, watch.rounds))
        parts = (self.victim, watch.models, watch.uploads, rounds, watch.windows)
        return " ".join([self.threat.name, *map(str, parts)])

    def is_averaged(self, defences: PrivacyConfig) -> bool:
        """Whether the attack is shown only the means of its windows.

        Under the user's own defence it never is, since it may have to decode single uploads.
        """
        watch = self.watch
        follows_one = self.victim is not None and watch.uploads == "victim" and not watch.models
        wants_means = follows_one and bool(watch.windows)
        return self.threat.server and wants_means and not defences.own_defence

    def keeps(self, kind: str, round_number: int, clients: Sequence[int]) -> bool:
        watch = self.watch
        if not watch.covers(round_number):
            return False
        if not self.threat.can_see(kind, clients, self.revealed):
            return False
        if not self.threat.server:
            return watch.models or watch.uploads != "none"
        if kind == "model":
            return watch.models
        if watch.uploads == "none":
            return False
        return watch.uploads == "all" or self.victim is None or self.victim in clients


def by_watch(captures: Iterable[Capture]) -> dict[tuple[Threat, Watch], set[int | None]]:
    """The victims of each threat and watch, since `victim: all` makes a capture for each client."""
    victims: dict[tuple[Threat, Watch], set[int | None]] = defaultdict(set)
    for capture in captures:
        victims[capture.threat, capture.watch].add(capture.victim)
    return victims
