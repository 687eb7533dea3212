"""An app's run as an `Experiment` and its `Recording`, which is what the judge works on."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median

import numpy as np

from fedpriv.accounting import Ledger
from fedpriv.apps.attacks.model import AppModel, TrainedModel
from fedpriv.apps.attacks.records import Holding
from fedpriv.apps.messages import fields_of
from fedpriv.apps.transcript import Transcript, Turn
from fedpriv.apps.verdict import mechanisms_of
from fedpriv.data.dataset import Dataset, Dealing, Split
from fedpriv.errors import InputError
from fedpriv.federation.experiment import Experiment
from fedpriv.mechanisms import Upload
from fedpriv.recording import Recording
from fedpriv.recording.store import SightingLog
from fedpriv.records import Records
from fedpriv.scenario.schema import (
    ClientDpConfig,
    DpSgdConfig,
    PrivacyConfig,
    StrategyConfig,
    TrainingConfig,
)
from fedpriv.streams import Streams
from fedpriv.threat import Sighting, Threat


@dataclass(frozen=True, kw_only=True, eq=False)
class AppExperiment(Experiment):
    """Tells attacks what is public about an app's training. It is never trained itself."""

    turns_taken: tuple[int, ...]

    @cached_property
    def rounds_taken(self) -> list[int]:
        return list(self.turns_taken)

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """A node that never trained has shown no records."""
        return tuple(max(1, size) for size in self.split.sizes)


class Traffic:
    """`source` is the run that the holdings' tables were read in."""

    def __init__(
        self,
        source: Transcript,
        holdings: Mapping[int, Holding],
        trained: TrainedModel,
    ) -> None:
        parts = [(node, part) for node, e in holdings.items() for part in (e.members, e.others)]
        xs, ys = zip(*(part.read(source) for _, part in parts), strict=True)
        if any(y is None for y in ys):
            raise InputError("the records have no labels")
        x = np.concatenate(xs, dtype=np.float32)
        self.model = AppModel(trained, x, np.concatenate(ys))
        self._records = Records(x.reshape(-1, *self.model.input_shape), self.model.targets)
        self._node = np.repeat([node for node, _ in parts], list(map(len, xs)))
        self._is_member = np.repeat([True, False] * len(holdings), list(map(len, xs)))
        spread, example = x.std() + 1e-12, trained.example
        self.inputs_are_records = bool(
            np.isin(example.astype(np.float32).ravel()[:100], x).all()
            or (
                abs(example.mean() - x.mean()) < 0.3 * spread and 0.7 < example.std() / spread < 1.4
            )
        )
        """The app does not rescale a batch between its loader and its model."""

    def experiment(self, run: Transcript, streams: Streams, *, is_noised: bool) -> AppExperiment:
        network = self.model.network.clone()
        network.load(self.model.vector(fields_of(run.training[0].request().message)))
        records, task, every = self._records, self.model.task, np.arange(len(self._records))
        is_image = records.x.ndim == 4 and records.x.min() >= 0 and records.x.max() <= 1
        dataset = Dataset(
            records=records,
            train_rows=every,
            test_rows=every[:0],
            test_is_random_split=False,
            class_names=tuple(map(str, range(task.outputs))) if task.has_classes else (),
            sha256="",
            is_image=bool(is_image),
            task=task,
        )
        split = Split(
            rows=tuple(every[self._is_member & (self._node == node)] for node in range(run.nodes)),
            names=tuple(f"node {node}" for node in range(run.nodes)),
            spare=every[~self._is_member],
            dealing=Dealing(pile=self._node, profile=self._node, share=self._node),
        )
        return AppExperiment(
            dataset=dataset,
            split=split,
            test=records.take(split.spare),
            network=network,
            build_network=lambda _: network.clone(),
            rounds=run.rounds,
            training=_training(run.training, max(split.sizes)),
            strategy=StrategyConfig(fraction=min(1.0, len(run.training) / run.rounds / run.nodes)),
            privacy=_privacy(run) if is_noised else PrivacyConfig(),
            streams=streams,
            turns_taken=tuple(sum(turn.is_training for turn in turns) for turns in run.by_node),
        )

    def record(
        self, run: Transcript, experiment: Experiment, attacker: int, ledger: Ledger, folder: Path
    ) -> tuple[Recording, bool]:
        """What the server and one participant saw, and whether the server takes plain means."""
        threats = (Threat(server=True), Threat(clients=(attacker,)))
        server, participant = logs = [SightingLog(folder / each.name) for each in threats]
        mean, is_plain = None, True
        for number in range(1, run.rounds + 1):
            total, weight = np.zeros(self.model.network.size), 0.0
            for turn in (each for each in run.training if each.round == number):
                start = self.model.vector(fields_of(turn.request().message))
                update = self.model.update(fields_of(turn.reply()), start)
                if mean is not None and not weight:
                    is_plain &= bool(np.allclose(start, mean, atol=1e-3 * np.abs(update).max()))
                    server.append(_sighting(number - 1, "model", (), start))
                for log in (server, participant) if turn.node == attacker else (server,):
                    log.append(_sighting(number, "download", (turn.node,), start))
                    log.append(_sighting(number, "upload", (turn.node,), update))
                total += (turn.count or 1) * (start + update)
                weight += turn.count or 1
            mean = (total / weight).astype(np.float32)
        final = self._final(run)
        assert mean is not None
        weights = mean if final is None else final
        server.append(_sighting(run.rounds, "model", (), weights))
        recording = Recording(
            experiment=experiment,
            ledger=ledger,
            utility=0.0,
            bytes_sent=sum(turn.uploaded_bytes for turn in run.turns),
            weights=weights,
            own_models={},
            sightings={each.name: log.read() for each, log in zip(threats, logs, strict=True)},
        )
        return recording, is_plain

    def _final(self, run: Transcript) -> np.ndarray | None:
        if run.server.final is None:
            return None
        sent = fields_of(run.training[0].request().message)
        names = [n for n, e in sent.items() if isinstance(e, np.ndarray) and e.dtype.kind == "f"]
        every = [name for name, each in sent.items() if isinstance(each, np.ndarray)]
        names = every if len(every) == len(run.server.final) else names
        return self.model.vector(sent | dict(zip(names, run.server.final, strict=True)))


def _sighting(number: int, kind: str, clients: tuple[int, ...], vector: np.ndarray) -> Sighting:
    return Sighting(round=number, kind=kind, clients=clients, vector=Upload.whole(vector))  # type: ignore[arg-type]


def _training(turns: list[Turn], records: int) -> TrainingConfig:
    """The nearest of fedpriv's own settings, from which attacks tell how much an upload mixes."""
    name, learning_rate = turns[0].seen.optimizer or ("SGD", 0.05)
    sizes = [len(batch.rows) for turn in turns for batch in turn.seen.trained_on]
    steps = int(median(len(t.seen.of_kind("dp_sgd")) or t.seen.gradients for t in turns)) or 1
    return TrainingConfig(
        optimizer="sgd" if name == "SGD" else "adam",
        learning_rate=learning_rate,
        batch_size=max(1, int(median(sizes)) if sizes else records // steps),
        steps=steps,
    )


def _privacy(run: Transcript) -> PrivacyConfig:
    sections: dict[str, DpSgdConfig | ClientDpConfig] = {}
    for each in mechanisms_of(run):
        noise = {
            "clip_norm": float(each.clip_norm),
            "noise_multiplier": float(each.noise_multiplier),
        }
        if each.kind == "dp_sgd":
            sections["dp_sgd"] = DpSgdConfig.model_validate(noise)
        else:
            at = "client" if each.kind == "local_dp" else "server"
            sections.setdefault(
                "client_dp", ClientDpConfig.model_validate({**noise, "noise_at": at})
            )
    return PrivacyConfig.model_validate(sections)
