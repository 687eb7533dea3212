"""From a scenario's `sweep` to its runs: every variant, at every point, with every seed."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from fedpriv.errors import InputError
from fedpriv.report.sweep.results import SweepEntry, describe_point
from fedpriv.scenario import Scenario, load_scenario
from fedpriv.scenario.values import flattened, plain

MAX_RUNS = 2_000


@dataclass(frozen=True)
class SweepRun:
    entry: SweepEntry
    scenario: Scenario


def expand(scenario: Scenario) -> list[SweepRun]:
    """A variant's overrides apply first, then the grid's, then the seed."""
    if scenario.sweep is None:
        raise InputError(
            "sweep: this scenario has none. Add `sweep` with seeds, a grid or variants, "
            "or use `fedpriv simulate`."
        )
    seeds = (
        _distinct(scenario.sweep.seeds, "sweep.seeds") if scenario.sweep.seeds is not None else None
    )
    variants = {
        name: (
            {key: value for key, value in overrides.items() if key != "grid"},
            _grid(scenario.sweep.grid, "sweep.grid")
            | _grid(overrides.get("grid") or {}, f"sweep.variants.{name}.grid"),
        )
        for name, overrides in (scenario.sweep.variants or {"": {}}).items()
    }
    size = len(seeds or [0]) * sum(
        math.prod(map(len, grid.values())) for _, grid in variants.values()
    )
    if size > MAX_RUNS:
        count = f"{size:,}" if size < 10**15 else "so many"
        raise InputError(
            f"sweep: {count} runs are more than the limit of {MAX_RUNS:,}. Split the sweep."
        )
    varied = dict.fromkeys(key for variant in variants.values() for key in _varied(*variant))
    if "seed" in varied or any(key.partition(".")[0] == "sweep" for key in varied):
        raise InputError("sweep: a variant or grid cannot set `seed` or `sweep`. Use sweep.seeds.")
    base = scenario.model_copy(update={"sweep": None})
    runs = []
    for name, (overrides, grid) in variants.items():
        for values in itertools.product(*grid.values()):
            point = dict(zip(grid, values, strict=True))
            with naming_run(name, point):
                changed = load_scenario(base, [*overrides.items(), *point.items()])
            document = plain(changed)
            settings = {key: point.get(key, _value_at(document, key)) for key in varied}
            for seed in seeds or [scenario.seed]:
                folder = _folder_name(name, point, seed)
                entry = SweepEntry(
                    folder=folder, variant=name, point=point, settings=settings, seed=seed
                )
                runs.append(SweepRun(entry, changed.model_copy(update={"seed": seed})))
    return runs


@contextmanager
def naming_run(variant: str, point: dict[str, Any]) -> Iterator[None]:
    """Say which run of the sweep a complaint is about."""
    try:
        yield
    except InputError as error:
        label = ", ".join(filter(None, [variant, describe_point(point)]))
        if not label:
            raise
        raise InputError(f"sweep, in the run [{label[:300]}]: {error}") from None


def _grid(grid: Any, key: str) -> dict[str, list[Any]]:
    if not isinstance(grid, dict) or not all(isinstance(each, list) for each in grid.values()):
        raise InputError(f"{key}: this is not a grid. Map each dotted key to a list of values.")
    return {name: _distinct(values, f"{key}.{name}") for name, values in grid.items()}


def _distinct(values: list[Any], key: str) -> list[Any]:
    """A repeat would count one run twice, and so narrow the intervals."""
    if not values:
        raise InputError(f"{key}: the list is empty, so nothing would run. Add a value.")
    spellings = {
        each if isinstance(each, int | float) else json.dumps(each, sort_keys=True)
        for each in values
    }
    if len(spellings) < len(values):
        raise InputError(f"{key}: a value is repeated. List each once.")
    return values


def _varied(overrides: dict[str, Any], grid: dict[str, list[Any]]) -> list[str]:
    """The keys that get a column. The variant's name stands for a deletion or a list of attacks."""
    given = [key for key, value in flattened(overrides).items() if value is not None]
    return [*grid, *(key for key in given if key != "attacks")]


def _value_at(value: Any, key: str) -> Any:
    for part in key.split("."):
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value)}
        value = value.get(part) if isinstance(value, dict) else None
    return value


def _folder_name(variant: str, point: dict[str, Any], seed: int) -> str:
    """It depends on the run alone, so a resumed sweep may gain seeds, values and variants."""
    if not variant and not point:
        return f"seed{seed}"
    values = [str(value).rpartition("/")[2] for value in point.values()]
    words = re.sub(r"[^A-Za-z0-9._]+", "-", " ".join([variant, *values])).strip("-.")[:60]
    digest = hashlib.sha256(json.dumps([variant, point], sort_keys=True).encode()).hexdigest()
    return f"{words or 'run'}-{digest[:8]}-seed{seed}"
