"""Keep modules that have moved importable under the names that they were released with."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_PREFIX = "fedpriv."
MOVED = {
    "data.arrays": "data.readers.arrays",
    "data.bounds": "data.readers.bounds",
    "data.cifar": "data.named.cifar",
    "data.dealing": "data.partitions.dealing",
    "data.download": "data.named.download",
    "data.encoding": "data.tables.encoding",
    "data.factory": "data.readers.factory",
    "data.idx": "data.readers.idx",
    "data.images": "data.readers.images",
    "data.npz": "data.readers.npz",
    "data.owners": "data.partitions.owners",
    "data.published": "data.named.published",
    "data.source": "data.readers.source",
    "data.sources": "data.readers.dispatch",
    "data.tables.guessing": "experiments.starter.tables",
    "experiments.evidence": "experiments.attack_results",
    "experiments.fingerprint": "experiments.inputs",
    "experiments.plan": "experiments.from_scenario",
    "experiments.sweep_jobs": "experiments.sweep.jobs",
    "experiments.sweep_runs": "experiments.sweep.expansion",
    "experiments.sweep_workers": "experiments.sweep.workers",
    "federation.checkpoint": "recording.checkpoint",
    "federation.client": "federation.clients",
    "federation.client_states": "federation.clients.states",
    "federation.environment": "environment",
    "federation.grids": "federation.transport.grids",
    "federation.identity": "federation.transport.identity",
    "federation.ray_cluster": "federation.transport.ray_cluster",
    "federation.ray_pool": "federation.transport.ray_pool",
    "federation.snapshot": "federation.strategies.state",
    "federation.stock": "federation.strategies.flower",
    "federation.strategy": "federation.strategies.base",
    "federation.summing": "federation.transport.summing",
    "federation.worker": "federation.transport.worker",
    "judge.audit_bounds": "judge.audit.bounds",
    "judge.audit_participant": "judge.audit.participant",
    "judge.audit_record": "judge.audit.record",
    "judge.class_inference_classifier": "judge.class_inference.classifier",
    "judge.class_inference_records": "judge.class_inference.records",
    "judge.membership_candidates": "judge.membership.candidates",
    "judge.participant_level": "judge.participants.scoring",
    "judge.property_traits": "judge.property.traits",
    "judge.reconstruction_matching": "judge.reconstruction.matching",
    "mechanisms.checks": "training.checks",
    "mechanisms.dense": "training.gradients.dense",
    "mechanisms.general": "training.gradients.general",
    "mechanisms.optimizers": "training.optimizers",
    "mechanisms.per_record": "training.gradients.per_record",
    "mechanisms.probing": "training.gradients.probing",
    "mechanisms.server_noise": "mechanisms.aggregators.server_noise",
    "mechanisms.tracing": "training.gradients.tracing",
    "mechanisms.training": "training.local",
    "models.losses": "tasks.losses",
    "report.attack_charts": "report.run.attack_charts",
    "report.board": "report.run.tensorboard",
    "report.evidence": "report.run.attack_sections",
    "report.files": "report.run.files",
    "report.findings": "report.run.findings",
    "report.html": "report.run.html",
    "report.pictures": "report.run.pictures",
    "report.progress": "report.run.progress",
    "report.roc": "report.run.roc",
    "report.sweep_charts": "report.sweep.charts",
    "report.sweep_files": "report.sweep.files",
    "report.sweep_groups": "report.sweep.groups",
    "report.sweep_html": "report.sweep.html",
    "report.sweep_results": "report.sweep.results",
    "report.sweep_terminal": "report.sweep.terminal",
    "report.terminal": "report.run.terminal",
}


class _EarlierNames(MetaPathFinder, Loader):
    """An earlier name gives the present module itself, so its classes are the same objects."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        moved = name.startswith(_PREFIX) and name.removeprefix(_PREFIX) in MOVED
        return ModuleSpec(name, self) if moved else None

    def exec_module(self, module: ModuleType) -> None:
        present = _PREFIX + MOVED[module.__name__.removeprefix(_PREFIX)]
        sys.modules[module.__name__] = importlib.import_module(present)


def install() -> None:
    sys.meta_path.append(_EarlierNames())
