"""Turn the paths that `init` is given into a scenario's `data` keys."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedpriv.data import NAMED
from fedpriv.data.readers.dispatch import kind_of, reading
from fedpriv.data.readers.site_files import site_files
from fedpriv.data.readers.source import plain_name
from fedpriv.scenario.schema import DataConfig


def default_name(sources: Sequence[str]) -> str:
    paths = [Path(os.path.abspath(source)) for source in sources]  # noqa: PTH100 - keeps links
    return _stem(paths[0] if len(paths) == 1 else Path(os.path.commonpath(paths))) or "scenario"


def source_keys(sources: Sequence[str]) -> dict[str, Any]:
    """Several sources, or a folder of tables, are sites."""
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
    return {"clients": dict(zip(_site_names(paths), map(str, paths), strict=True))}


def source_kind(config: DataConfig) -> str | None:
    paths = [config.path] if config.path else [site.path for site in config.sites.values()]
    with reading(config):
        return next((kind_of(Path(path)) for path in paths), None)


def stated_keys(config: DataConfig) -> dict[str, Any]:
    """The keys that the user has set, with each site as a section."""
    keys = config.model_dump(exclude_defaults=True)
    if "task" in config.model_fields_set:
        keys["task"] = config.task
    if config.clients is not None:
        sites = config.sites.items()
        keys["clients"] = {name: site.model_dump(exclude_defaults=True) for name, site in sites}
    return keys


def with_relative_paths(keys: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The `data` keys, or one site's, as a file in `folder` gives them."""
    keys = keys | {k: _relative(keys[k], folder) for k in ("path", "test", "factory") if k in keys}
    if "clients" in keys:
        sites = keys["clients"].items()
        keys["clients"] = {name: with_relative_paths(site, folder) for name, site in sites}
    return keys


def _site_names(paths: Sequence[Path]) -> list[str]:
    names = [_stem(path.absolute()) for path in paths]
    if len(set(names)) < len(names):
        return [f"site-{number}" for number in range(len(paths))]
    # `processed.cleveland` and `processed.va` are Cleveland and VA.
    starts, _, rests = zip(*(name.partition(".") for name in names), strict=True)
    has_prefix = len(set(starts)) == 1 and all(rest[:1].isalpha() for rest in rests)
    return list(rests) if has_prefix else names


def _stem(path: Path) -> str:
    return plain_name(path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem)


def _relative(path: str, folder: Path) -> str:
    """Relative where the data lies beside the scenario or near it, so that both can move."""
    try:
        relative = Path(os.path.relpath(path, folder.resolve()))
    except ValueError:  # on another drive
        return path
    return path if relative.parts[:2] == ("..", "..") else relative.as_posix()
