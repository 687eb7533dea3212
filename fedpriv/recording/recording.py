"""Give the judge finished federations: the honest one, and copies with something changed."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from flwr.serverapp import Grid

from fedpriv.accounting import Ledger
from fedpriv.experiments.from_scenario import Plan
from fedpriv.federation.clients.states import ClientStates
from fedpriv.federation.experiment import Blueprint
from fedpriv.federation.server import Server
from fedpriv.federation.transport.transports import Transport, in_process
from fedpriv.judge.attacks.prepared import Trial
from fedpriv.judge.game import Case, Variation
from fedpriv.models import Network, build_network
from fedpriv.recording.capture import Tap, Viewpoint, Witness
from fedpriv.recording.store import Tape
from fedpriv.records import Records
from fedpriv.threat import Setting, Sighting, View, Watch


def observer_key(setting: Setting) -> str:
    return setting.observer if setting.attacker is None else f"participant-{setting.attacker}"


@dataclass(frozen=True, kw_only=True, eq=False)
class Federation:
    """A finished federation, from which each observer's view is cut."""

    blueprint: Blueprint
    accuracy: float
    ledger: Ledger
    bytes_sent: int
    weights: np.ndarray
    own_models: Mapping[int, np.ndarray]
    """Where no model is shared: those of client 0 and of the public's victims."""
    sightings: Mapping[str, list[Sighting]]
    caches: dict[str, dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))

    @staticmethod
    def finished(
        blueprint: Blueprint,
        server: Server,
        grid: Grid,
        accuracy: float,
        tapes: Mapping[str, Tape],
        trials: Iterable[Trial] = (),
    ) -> "Federation":
        settings = (game.case.setting for trial in trials for game in trial.games)
        shown = {0} | {each.victim or 0 for each in settings if each.observer == "public"}
        return Federation(
            blueprint=blueprint,
            accuracy=accuracy,
            ledger=server.ledger,
            bytes_sent=server.bytes_sent,
            weights=server.weights,
            own_models={} if blueprint.shares_model else server.own_models(grid, sorted(shown)),
            sightings={key: tape.read() for key, tape in tapes.items()},
        )

    def final(self, client: int = 0) -> np.ndarray:
        """The global model or, where none is shared, that client's own."""
        return self.own_models.get(client, self.weights)

    def view(self, case: Case, watch: Watch, auxiliary: Records | None = None) -> View:
        blueprint, key = self.blueprint, observer_key(case.setting)
        setting = replace(
            case.setting,
            client_sizes=blueprint.sizes,
            recipes=blueprint.recipes.clients,
        )
        final = self.final(setting.victim or 0) if setting.observer == "public" else self.weights
        network = blueprint.network.clone()
        network.load(final)
        sees = Viewpoint.of(setting, watch).sees
        own = None if setting.attacker is None else blueprint.rows[setting.attacker]
        return View(
            setting=setting,
            network=network,
            initial=blueprint.initial.copy(),
            final=final.copy(),
            sightings=tuple(
                s for s in self.sightings.get(key, ()) if sees(s.kind, s.round, s.clients)
            ),
            own_records=None if own is None else blueprint.records.take(own),
            auxiliary=blueprint.records.take([]) if auxiliary is None else auxiliary,
            streams=case.attack_streams,
            cache=self.caches[key],
        )


@dataclass(frozen=True, kw_only=True)
class Laboratory:
    plan: Plan
    honest: Federation
    scratch: Path
    transport: Transport
    on_round: Callable[[str, int, int], None]
    """Told a copy's purpose, its rounds done and its rounds in all."""

    def rerun(self, case: Case, variation: Variation) -> Federation:
        blueprint = self._varied(case, variation)
        transport = in_process if variation.adversary else self.transport
        self.scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as name:
            tape = Tape(Path(name) / "tape")
            viewpoint = Viewpoint.of(case.setting, variation.watch)
            server = blueprint.server(
                Witness((Tap((viewpoint,), variation.listener or tape.append),))
            )
            with transport(server.members, ClientStates(Path(name) / "clients")) as grid:
                rounds = server.schedule.rounds
                server.run(grid, lambda _: self.on_round(variation.purpose, server.round, rounds))
                accuracy = server.evaluate(grid).accuracy
                tapes = {observer_key(case.setting): tape}
                return Federation.finished(blueprint, server, grid, accuracy, tapes)

    def _varied(self, case: Case, variation: Variation) -> Blueprint:
        honest = self.plan.blueprint
        rows = honest.rows if variation.rows is None else variation.rows
        return replace(
            honest,
            network=self._widened(variation.extra_classes),
            records=honest.records if variation.records is None else variation.records,
            rows=rows,
            names=honest.names
            if len(rows) == len(honest.rows)
            else list(map(str, range(len(rows)))),
            person=None,
            streams=case.streams.child("copy", variation.purpose),
            variation=variation,
            attacker=case.setting.attacker,
            adversary_streams=case.attack_streams.child("adversary"),
        )

    def _widened(self, extra_classes: int) -> Network:
        """The starting model with more outputs. It keeps the weights that it already had."""
        network, scenario = self.plan.blueprint.network, self.plan.scenario
        if not extra_classes:
            return network
        wider = build_network(
            scenario.model.model_copy(update={"weights": None}),
            network.input_shape,
            network.num_classes + extra_classes,
            self.plan.streams.child("model"),
            scenario.device,
        )
        targets = wider.module.state_dict()
        with torch.no_grad():
            for name, tensor in network.module.state_dict().items():
                targets[name][tuple(map(slice, tensor.shape))] = tensor
        return wider
