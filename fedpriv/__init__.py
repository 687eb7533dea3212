"""A federated-learning privacy simulator: the proved guarantee beside the measured leak."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from fedpriv import _moved

_moved.install()

# Flower and Ray call home by default, and read these switches when they are imported.
os.environ.update(
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="disabled",
)

if TYPE_CHECKING:
    from fedpriv.apps.auditing import audit
    from fedpriv.errors import InputError, RunError
    from fedpriv.experiments.attack_recording import attack
    from fedpriv.experiments.by_hand import open_recording
    from fedpriv.experiments.predicting import predict
    from fedpriv.experiments.simulation import simulate
    from fedpriv.experiments.sweep import sweep
    from fedpriv.results import Results, load_results
    from fedpriv.scenario import Scenario, load_scenario

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "Results",
    "RunError",
    "Scenario",
    "attack",
    "audit",
    "load_results",
    "load_scenario",
    "open_recording",
    "predict",
    "simulate",
    "sweep",
]

_HOMES = {
    "InputError": "errors",
    "RunError": "errors",
    "Results": "results",
    "load_results": "results",
    "Scenario": "scenario",
    "load_scenario": "scenario",
    "sweep": "experiments.sweep",
    "audit": "apps.auditing",
    "predict": "experiments.predicting",
    "simulate": "experiments.simulation",
    "attack": "experiments.attack_recording",
    "open_recording": "experiments.by_hand",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `fedpriv --help` does not wait for PyTorch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'fedpriv' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fedpriv.{_HOMES[name]}"), name)
