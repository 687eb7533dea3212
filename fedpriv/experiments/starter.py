"""Write a first scenario for a user's data: commented, with DP-SGD and attacks, and checked."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, StrictUndefined

from fedpriv.data import NAMED, Dataset, load_dataset
from fedpriv.data.readers.dispatch import kind_of, reading
from fedpriv.data.readers.site_files import site_files
from fedpriv.data.readers.source import plain_name
from fedpriv.errors import InputError
from fedpriv.results import Checked
from fedpriv.scenario import load_scenario
from fedpriv.scenario.reading import parse, scalar
from fedpriv.scenario.schema import DataConfig
from fedpriv.streams import Streams

_LONGEST_SIDE = 64
_COLUMNS_SHOWN = 40
_CLASSES_SHOWN = 20
_RECORDS_FOR_A_CLIENT = 1000
_RECORDS_TO_LEARN_A_CLASS = 30
_NOTES = {
    "label": "The column to predict.",
    "owner": "Who holds each record. Never a feature.",
    "person": "Whom each record is about. Never a feature.",
    "drop": "Columns to leave out, such as identifiers.",
    "drop_unlabelled": "Leave out the rows that have no label.",
    "header": "The file has no header row. Put the real names here.",
    "image_size": "Height and width. Larger images train more slowly.",
}


@dataclass(frozen=True)
class Starter:
    text: str
    guesses: tuple[str, ...]
    """What was guessed about the data, as `key: value`."""
    summary: str
    """The number of records, and the classes by name."""
    warnings: tuple[str, ...]


def default_name(sources: Sequence[str]) -> str:
    paths = [Path(os.path.abspath(source)) for source in sources]  # noqa: PTH100 - keeps links
    return _stem(paths[0] if len(paths) == 1 else Path(os.path.commonpath(paths))) or "scenario"


def draft_starter(sources: Sequence[str], overrides: Sequence[str], folder: Path) -> Starter:
    """The scenario for a file in `folder`. Several sources, or a folder of tables, are sites."""
    for override in overrides:
        if not override.startswith("data."):
            raise InputError(f"--set {override}: init sets only data keys. Edit the others later.")
    given = load_scenario({"data": _source_keys(sources), "model": {"name": "mlp"}}, overrides).data
    config = _guess_roles(given)
    dataset = load_dataset(config, Streams.from_seed(0))
    size = dataset.input_shape[1:]
    if _kind(config) == "images" and config.image_size is None and max(size) > _LONGEST_SIDE:
        smaller = [max(round(side * _LONGEST_SIDE / max(size)), 1) for side in size]
        config = config.model_copy(update={"image_size": smaller})

    keys = config.model_dump(exclude_defaults=True)
    guessed = [key for key in keys if getattr(config, key) != getattr(given, key)]
    if config.path is not None:
        keys["path"] = _relative(config.path, folder)
    if config.factory is not None:
        keys["factory"] = _relative(config.factory, folder)
    sites = {name: _relative(path, folder) for name, path in keys.pop("clients", {}).items()}
    environment = Environment(
        trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined
    )
    environment.filters.update(yaml=_as_yaml, comment=_as_comment)
    text = environment.from_string(
        Path(__file__).with_name("starter.yaml.j2").read_text("utf-8")
    ).render(
        name=default_name(sources),
        sites=sites,
        keys=keys,
        notes={
            key: note + " A guess: check it." * (key in guessed) for key, note in _NOTES.items()
        },
        dataset=dataset,
        summary=_summary(dataset),
        readings=dataset.column_readings[:_COLUMNS_SHOWN],
        **_settings(dataset, config),
    )
    guesses = tuple(f"data.{key}: {_as_yaml(keys[key])}" for key in guessed)
    return Starter(text, guesses, _summary(dataset), tuple(_check(text, config).warnings))


def _summary(dataset: Dataset) -> str:
    records, names = f"{len(dataset.records):,} records", dataset.class_names
    if not names:
        return f"{records}."
    shown = ", ".join(repr(name[:40]) for name in names[:_CLASSES_SHOWN])
    more = f" and {len(names) - _CLASSES_SHOWN:,} more" if names[_CLASSES_SHOWN:] else ""
    return f"{records} in {len(names):,} classes: {shown}{more}."


def _source_keys(sources: Sequence[str]) -> dict[str, Any]:
    paths = [Path(source) for source in sources]
    if len(paths) == 1:
        if sources[0] in NAMED and not os.path.exists(sources[0]):  # noqa: PTH110 - never raises
            return {"name": sources[0]}
        if re.fullmatch(r".+\.py:\w+", sources[0]):
            return {"factory": sources[0]}
        with reading(DataConfig(path=sources[0])):
            paths = (kind_of(paths[0]) == "images" and site_files(paths[0])) or paths
    if len(paths) == 1:
        return {"path": str(paths[0])}
    names = [_stem(path.absolute()) for path in paths]
    if len(set(names)) < len(names):
        names = [f"site-{number}" for number in range(len(paths))]
    return {"clients": dict(zip(names, map(str, paths), strict=True))}


def _stem(path: Path) -> str:
    return plain_name(path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem)


def _paths(config: DataConfig) -> list[Path]:
    paths = [config.path] if config.path else (config.clients or {}).values()
    return [Path(path) for path in paths]


def _kind(config: DataConfig) -> str | None:
    return next(map(kind_of, _paths(config)), None)


def _guess_roles(config: DataConfig) -> DataConfig:
    with reading(config):
        if _kind(config) != "table":
            return config
        from fedpriv.data.tables.guessing import guess_roles

        return guess_roles(_paths(config), config)


def _settings(dataset: Dataset, config: DataConfig) -> dict[str, Any]:
    """Sizes that finish in about a minute and learn something under the noise."""
    records = len(dataset.train_rows)
    by_owner = dataset.owner is not None and config.name is None
    clients = (
        len(dataset.owner_names) if by_owner else min(max(records // _RECORDS_FOR_A_CLIENT, 2), 5)
    )
    batch_size = min(max(records // clients // 4, 1), 256)
    # Near the norm of an unclipped gradient, so that the same rate also works without DP-SGD.
    clip_norm = 4.0 if dataset.is_image else 2.0
    return {
        "by_owner": by_owner,
        "clients": clients,
        "batch_size": batch_size,
        "steps": min(math.ceil(records / clients / batch_size), 4 if dataset.is_image else 10),
        # A smaller batch averages less of the noise away.
        "learning_rate": float(f"{math.sqrt(batch_size / 256) / clip_norm:.2g}"),
        "clip_norm": clip_norm,
        "is_small": records / max(len(dataset.class_names), 1) < _RECORDS_TO_LEARN_A_CLASS,
        "delta": min(1e-5, 10.0 ** -math.ceil(math.log10(records))),
    }


def _check(text: str, config: DataConfig) -> Checked:
    from fedpriv.experiments.from_scenario import check

    # The text's paths start from a folder that may not exist yet; the config's are absolute.
    data = config.model_dump(exclude_defaults=True)
    return check(load_scenario(parse(text).value | {"data": data}))


def _relative(path: str, folder: Path) -> str:
    """Relative where the data lies beside the scenario or near it, so that both can move."""
    try:
        relative = Path(os.path.relpath(path, folder.resolve()))
    except ValueError:  # on another drive
        return path
    return path if relative.parts[:2] == ("..", "..") else relative.as_posix()


def _as_yaml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_as_yaml, value))}]"
    if isinstance(value, dict):
        pairs = (f"{_as_yaml(key)}: {_as_yaml(each)}" for key, each in value.items())
        return f"{{{', '.join(pairs)}}}"
    if not isinstance(value, str):
        return str(value).lower()
    if re.fullmatch(r"([^\W\d]|\.*/)[\w./-]*", value) and scalar(value) == value == yaml.safe_load(
        value
    ):
        return value
    return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=math.inf).strip()


def _as_comment(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)
