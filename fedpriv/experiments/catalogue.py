"""All that a scenario can name, each with a line that describes it."""

import inspect
import re
from importlib.metadata import EntryPoint

from fedpriv.data import NAMED
from fedpriv.judge.attacks import loading
from fedpriv.models import MODELS
from fedpriv.models.pretrained.base import EXAMPLES
from fedpriv.models.pretrained.extra import install_command, missing_libraries
from fedpriv.scenario import bundled_scenarios, load_scenario
from fedpriv.threat import traits
from fedpriv.usercode import installed


def catalogue() -> dict[str, dict[str, str]]:
    scenarios = {name: load_scenario(path) for name, path in bundled_scenarios().items()}
    return {
        "scenarios": {name: scenario.description or "" for name, scenario in scenarios.items()},
        "data sets": dict(NAMED),
        "models": dict(MODELS),
        "strategies": _plugins(traits.GROUP),
        "attacks": _plugins(loading.GROUP),
    }


def pretrained_note() -> str:
    """Pretrained models are too many to list."""
    examples = "".join(f"\n  {name}, {kind}" for name, kind in EXAMPLES.values())
    lack = f"\nIt needs an extra: {install_command()}" if missing_libraries() else ""
    return f"model.pretrained takes a folder, or a Hugging Face name such as:{examples}{lack}"


def _plugins(group: str) -> dict[str, str]:
    return {name: _describe(point) for name, point in sorted(installed(group).items())}


def _describe(point: EntryPoint) -> str:
    """One broken plugin does not hide the others."""
    try:
        plugin = point.load()
    except Exception as error:
        return f"Fails to load: {error}"
    text = re.sub(r"\s+", " ", (inspect.getdoc(plugin) or "").split("\n\n")[0])
    if point.value.startswith("flwr."):
        return f"Flower's own {point.attr}."
    methods = getattr(plugin, "methods", None)
    return f"{text} Methods: {', '.join(methods)}." if methods else text
