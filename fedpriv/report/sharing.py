"""The part of a scenario that a shareable report may show."""

import json
import re
from collections.abc import Mapping
from typing import Any

from fedpriv.scenario import Scenario
from fedpriv.scenario.values import flattened, plain

WITHHELD = "(withheld)"
_OPEN_SECTIONS = ("training", "privacy", "strategy", "model", "limits")
_OPEN_KEYS = (
    "rounds",
    "evaluation.metric",
    "evaluation.alone",
    "data.name",
    "data.test_fraction",
    "data.max_tokens",
    "data.min_words",
    "data.max_records_per_person",
)
_OPEN_PARTITION = ("partition.kind", "partition.clients", "partition.alpha")
_OPEN_FOR_ATTACKS = ("name", "method", "observer", "unit", "canaries", "claimed_epsilon")
_NAMES_CODE = re.compile(r"[\w>]:[^\W\d]")
_OPEN_METRICS = re.compile(
    r"auc|advantage|top\d+|gain|accepted|recovered|psnr|ssim|delta|canaries|(non_)?members"
    r"|tpr_at_.+|epsilon_.+|.*accuracy.*|rouge_l(_unseen)?|token_(recall|precision)"
    r"|exposure(_.+)?|completed(_unplanted)?|top1_bound|secrets|repeats"
)


def shareable_metrics(metrics: Mapping[str, float | None]) -> dict[str, float | None]:
    """The known aggregates. Another metric may be a class's or a record's number."""
    return {name: value for name, value in metrics.items() if _OPEN_METRICS.fullmatch(name)}


def shareable_value(key: str, value: Any) -> Any:
    """The value of a dotted key, unless it may name a file, a column, a class or a site.

    The seed is withheld too: whoever has it can draw the same noise and subtract it.
    """
    parts = key.split(".")
    if value is None:
        return None
    if isinstance(value, Mapping):
        return (
            {name: shareable_value(f"{key}.{name}", each) for name, each in value.items()}
            if parts[:2] != ["data", "clients"]
            else WITHHELD
        )
    if parts[0] == "attacks":
        if len(parts) == 1 and isinstance(value, list):
            return [shareable_value("attacks.0", attack) for attack in value]
        return value if parts[-1] in _OPEN_FOR_ATTACKS else WITHHELD
    if parts[0] in _OPEN_SECTIONS:
        names_file = parts[-1] in (
            "factory",
            "weights",
            "pretrained",
            "revision",
        ) or _NAMES_CODE.search(str(value))
        is_free_text = "options" in parts and not isinstance(value, int | float)
        return WITHHELD if names_file or is_free_text else value
    is_one_count = key == "partition.records_per_client" and isinstance(value, int)
    return value if key in (*_OPEN_KEYS, *_OPEN_PARTITION) or is_one_count else WITHHELD


def shareable_settings(scenario: Scenario) -> dict[str, Any]:
    """The scenario's keys that may be shown, dotted."""
    document = plain(scenario)
    document["attacks"] = dict(enumerate(document["attacks"]))
    settings = {key: shareable_value(key, value) for key, value in flattened(document).items()}
    return {key: value for key, value in settings.items() if value not in (WITHHELD, [])}


def shareable_point(point: dict[str, Any], aliases: dict[str, str]) -> dict[str, Any]:
    """A sweep's grid point. `aliases` gives each withheld value a number, to tell them apart."""
    shown = {}
    for key, value in point.items():
        is_open = shareable_value(key, value) == value
        text = json.dumps([key, value])
        name = ".".join(key.split(".")[:2]) if key.startswith("data.") else key
        shown[name] = value if is_open else aliases.setdefault(text, f"#{len(aliases) + 1}")
    return shown
