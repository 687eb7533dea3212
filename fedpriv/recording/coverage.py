"""Whether what was recorded holds all that an attack would watch."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from fedpriv.recording.capture import Capture, by_watch
from fedpriv.threat import Threat, Watch


@dataclass(frozen=True)
class Gap:
    """Something that a capture wants, and that was not recorded."""

    capture: Capture
    lacks: Literal["observer", "round", "models", "uploads", "own model"]
    round: int = 0
    client: int | None = None


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """A view that is cut from too little would be empty, and its attack would read as no leak."""

    logged: Collection[Capture]
    summed: Collection[Capture]
    """Sums serve only the capture that they were made for."""
    clients: int
    rounds: int
    """How many have been trained."""
    own_models: Collection[int] | None = None
    """Where clients keep models of their own: whose were kept."""

    @staticmethod
    def of_state(
        names: Iterable[str], sums: Mapping[str, Any], revealed: str, **others: Any
    ) -> "Coverage":
        """From the names of the captures, and of those that were summed."""
        return Coverage(
            logged=[Capture.named(name, revealed) for name in names if name not in sums],
            summed={Capture.named(name, revealed) for name in sums},
            **others,
        )

    def covers(self, captures: Iterable[Capture]) -> bool:
        return self.first_gap(captures) is None

    def first_gap(self, captures: Iterable[Capture]) -> Gap | None:
        gaps = (self._gap(each) for each in dict.fromkeys(captures) if each not in self.summed)
        return next(filter(None, gaps), None)

    @cached_property
    def _watches(self) -> dict[Threat, dict[Watch, set[int | None]]]:
        found: dict[Threat, dict[Watch, set[int | None]]] = {}
        for (threat, watch), victims in by_watch(self.logged).items():
            if _sees_anything(watch):
                found.setdefault(threat, {})[watch] = victims
        return found

    def _gap(self, capture: Capture) -> Gap | None:
        wanted = capture.watch
        if capture.threat.is_public:
            is_kept = self.own_models is None or (capture.victim or 0) in self.own_models
            return None if is_kept else Gap(capture, "own model", client=capture.victim)
        watches = self._watches.get(capture.threat, {})
        for number in self._telling_rounds(wanted, watches) if _sees_anything(wanted) else ():
            active = {watch: who for watch, who in watches.items() if watch.covers(number)}
            if not active:
                return Gap(capture, "round" if watches else "observer", number)
            if not capture.threat.server:
                continue
            if wanted.models and not any(watch.models for watch in active):
                return Gap(capture, "models", number)
            if (client := self._unseen(capture, active)) is not None:
                return Gap(capture, "uploads", number, client)
        return None

    def _telling_rounds(self, wanted: Watch, watches: Iterable[Watch]) -> list[int]:
        """The wanted rounds. Those that no watch names are alike, so one stands for them all."""
        every = range(1, self.rounds + 1)
        if wanted.rounds is not None:
            return sorted(number for number in map(int, wanted.rounds) if number in every)
        named = {int(number) for watch in watches for number in watch.rounds or ()}
        other = next((number for number in every if number not in named), 0)
        return sorted(number for number in {*named, other} if number in every)

    def _unseen(self, capture: Capture, active: Mapping[Watch, set[int | None]]) -> int | None:
        """A client whose uploads the capture wants, and no watch kept."""
        kept = [who for watch, who in active.items() if watch.uploads == "victim"]
        keeps_all = any(watch.uploads == "all" for watch in active) or any(None in w for w in kept)
        if capture.watch.uploads == "none" or keeps_all:
            return None
        wanted: Iterable[int] = range(self.clients)
        if capture.watch.uploads == "victim" and capture.victim is not None:
            wanted = [capture.victim]
        return next((client for client in wanted if not any(client in w for w in kept)), None)


def _sees_anything(watch: Watch) -> bool:
    return watch.models or watch.uploads != "none"
