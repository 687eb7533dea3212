"""Read what Flower's DP mods and wrappers are set to do, in both of Flower's APIs."""

import math
import sys
from dataclasses import replace
from typing import Any

import numpy as np
from flwr.client.mod import LocalDpMod as LegacyLocalDpMod
from flwr.clientapp.mod import LocalDpMod
from flwr.server import strategy as legacy
from flwr.serverapp import strategy
from flwr.supercore import differential_privacy
from flwr.supercore.privacy_accounting.rdp_accountant import RdpAccountant

from fedpriv.apps.watching.observations import Mechanism, Report
from fedpriv.apps.watching.patching import around
from fedpriv.apps.watching.watcher import Watcher

_WRAPPERS = [
    f"DifferentialPrivacy{side}Side{rule}Clipping"
    for side in ("Server", "Client")
    for rule in ("Fixed", "Adaptive")
]


def watch_mods(watcher: Watcher) -> None:
    for kind in (LocalDpMod, LegacyLocalDpMod):
        _note_place(watcher, kind)

        @around(kind, "__call__")
        def call(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
            reply = original(self, *args, **kwargs)
            if watcher.has_noise_from(differential_privacy.__file__):
                deviation = self.sensitivity * math.sqrt(2 * math.log(1.25 / self.delta))
                mechanism = Mechanism(
                    kind="local_dp",
                    name="LocalDpMod",
                    clip_norm=self.clipping_norm,
                    noise_multiplier=deviation / self.epsilon / self.clipping_norm,
                    place=self.built_at,
                    divisor=1,
                    stated_sensitivity=self.sensitivity,
                )
                watcher.expect(mechanism)
                promise = {"epsilon": self.epsilon, "delta": self.delta, "place": self.built_at}
                watcher.reported(Report(by="local_dp_mod", steps=1, **promise))
            return reply


def watch_wrappers(watcher: Watcher) -> None:
    running: list[Mechanism] = []
    for module, method in ((strategy, "aggregate_train"), (legacy, "aggregate_fit")):
        for name in _WRAPPERS:
            _watch_wrapper(watcher, getattr(module, name), method, running)

    def add_noise(original: Any, arrays: list[np.ndarray], std_dev: float) -> None:
        original(arrays, std_dev)
        if running:
            # An adaptive wrapper scales its noise by the next norm, not the one it clipped to.
            stated = running[-1]
            multiplier = std_dev * (stated.divisor or 1) / stated.clip_norm
            watcher.expect(replace(stated, noise_multiplier=multiplier))
            watcher.sending({str(number): each for number, each in enumerate(arrays)})

    name, shared = "add_gaussian_noise_inplace", differential_privacy.add_gaussian_noise_inplace
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("flwr.") and vars(module).get(name) is shared:
            around(module, name)(add_noise)

    @around(RdpAccountant, "get_privacy_spent")
    def spent(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        found = original(self, *args, **kwargs)
        facts = {"epsilon": found.epsilon, "delta": found.delta, "steps": found.num_releases}
        watcher.reported(Report(by="accountant", place=watcher.place(), **facts))
        return found


def _watch_wrapper(watcher: Watcher, kind: type, method: str, running: list[Mechanism]) -> None:
    _note_place(watcher, kind)

    @around(kind, method)
    def aggregate(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        count_noise = getattr(self, "clipped_count_stddev", None)
        mechanism = Mechanism(
            kind="central_dp",
            name=kind.__name__,
            clip_norm=self.clipping_norm,
            noise_multiplier=self.noise_multiplier,
            place=self.built_at,
            divisor=self.num_sampled_clients,
            count_noise=count_noise,
            clips_at_client="ClientSide" in kind.__name__,
        )
        running.append(mechanism)
        watcher.counts_clipped = count_noise is not None
        try:
            return original(self, *args, **kwargs)
        finally:
            running.pop()
            watcher.counts_clipped = False
            watcher.seen.clip_norms.append(self.clipping_norm)


def _note_place(watcher: Watcher, kind: type) -> None:
    @around(kind, "__init__")
    def built(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        self.built_at = watcher.place()
