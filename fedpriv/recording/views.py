"""A finished run, and the one place where an observer's view is built from it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from fedpriv.accounting import Ledger
from fedpriv.federation.experiment import Experiment
from fedpriv.recording.capture import Capture
from fedpriv.recording.order import in_order
from fedpriv.recording.projection import Projection
from fedpriv.recording.windows import MeanSightings, Window, windows_in
from fedpriv.records import Records
from fedpriv.streams import Streams
from fedpriv.threat import Setting, Sighting, View, Watch

_SHARED = "shared:"


@dataclass(frozen=True, kw_only=True, eq=False)
class Recording:
    """What was trained on whose records, what it cost in privacy, and what was sent.

    It holds the truth, so an attack is only ever given a `view` of it.
    """

    experiment: Experiment
    ledger: Ledger
    utility: float
    """The final model's score on the task's main metric."""
    bytes_sent: int
    weights: np.ndarray
    own_models: Mapping[int, np.ndarray]
    """Where no model is shared: those of client 0 and of the public's victims."""
    sightings: Mapping[str, list[Sighting]]
    """By `Threat.name`."""
    windows: Mapping[Capture, list[Window]] = field(default_factory=dict)
    """For the captures of which only each window's sums were kept."""
    projection: Projection | None = None
    """Set if only some coordinates were kept. Views then hold only those."""
    _caches: dict[str, dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))

    def final(self, client: int = 0) -> np.ndarray:
        """The global model or, where none is shared, that client's own."""
        return self.own_models.get(client, self.weights)

    @property
    def has_unshared_entries(self) -> bool:
        """Whether attacks have cached something that is meant for their own run alone."""
        return not all(_is_shared(key) for cache in self._caches.values() for key in cache)

    def forget_unshared_entries(self) -> None:
        """Call this before the recording serves another run."""
        for name, cache in self._caches.items():
            self._caches[name] = {key: value for key, value in cache.items() if _is_shared(key)}

    def view(
        self,
        setting: Setting,
        watch: Watch,
        streams: Streams,
        auxiliary: Records | None = None,
        *,
        hide_sizes: bool = False,
    ) -> View:
        """A fresh copy of what the setting's observer saw, narrowed to `watch`.

        The view states this run's client sizes and recipes. With `hide_sizes` it keeps those of
        `setting`, for a game in which they would give the answer away.
        """
        experiment, threat = self.experiment, setting.threat
        if not hide_sizes:
            setting = replace(setting, client_sizes=experiment.sizes, recipes=experiment.recipes)
        setting = replace(setting, declared_aggregator=experiment.aggregator)
        final = self.final(setting.victim or 0) if threat.is_public else self.weights
        network = experiment.network.clone()
        network.load(final)
        kept = self.projection.coordinates if self.projection else slice(None)
        own = [experiment.records_of(client) for client in threat.clients]
        return View(
            setting=setting,
            network=network,
            initial=experiment.initial[kept].copy(),
            final=final[kept].copy(),
            sightings=self._pooled(Capture.for_each_party(setting, watch)),
            own_records=Records.join(*own) if own else None,
            auxiliary=experiment.dataset.records.take([]) if auxiliary is None else auxiliary,
            streams=streams,
            cache=self._caches[threat.name],
        )

    def _pooled(self, captures: Sequence[Capture]) -> Sequence[Sighting]:
        first, *others = map(self._seen, captures)
        if not others:
            return first
        if captures[0].threat.server:
            sums = {each.round for each in first if each.kind == "sum"}
            others = [
                [s for s in each if s.kind == "upload" and s.round in sums] for each in others
            ]
        return in_order([*first, *chain(*others)], self.experiment.turns)

    def _seen(self, capture: Capture) -> Sequence[Sighting]:
        """The same whether uploads or sums were stored, which depends on the other attacks."""
        if capture in self.windows:
            return MeanSightings(self.windows[capture])
        experiment, logged = self.experiment, self.sightings.get(capture.threat.name, ())
        seen = tuple(each for each in logged if capture.keeps(each.kind, each.round, each.clients))
        if self.projection or not capture.is_averaged(experiment.defences):
            return seen
        windows, initial = capture.watch.windows or 1, experiment.initial.copy()
        return MeanSightings(windows_in(seen, initial, windows, experiment.rounds))


def _is_shared(key: object) -> bool:
    return isinstance(key, str) and key.startswith(_SHARED)
