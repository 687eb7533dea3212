"""A Flower app's folder, as its `pyproject.toml` describes it."""

import shlex
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fedpriv.errors import InputError, suggestion

MAX_NODES = 10_000
DEFAULT_NODES = 2
_FILE = "pyproject.toml"
_LARGEST_FILE = 1 << 20

RunConfig = dict[str, bool | int | float | str]


@dataclass(frozen=True, kw_only=True)
class Project:
    folder: Path
    name: str
    server_app: str
    """`module:attribute`, like `client_app`."""
    client_app: str
    run_config: RunConfig
    nodes: int
    nodes_are_assumed: bool
    """Neither the user nor the file gave their number."""

    def owns(self, file: str) -> bool:
        """Whether a source file is the app's own, and not a library's that lies in its folder."""
        return file.startswith(self._prefix) and "site-packages" not in file[len(self._prefix) :]

    @cached_property
    def _prefix(self) -> str:
        return f"{self.folder}/"

    def place(self, file: str, line: int) -> str:
        return f"{Path(file).relative_to(self.folder)}:{line}"


def refuse_app(path: str | Path) -> None:
    """Point the user to `fedpriv audit` if the path is a Flower app, or its `pyproject.toml`."""
    try:
        file = _file_of(Path(path))
        is_app = "app" in _table(_read(file), "tool", "flwr")
    except (InputError, OSError):
        return
    if is_app:
        raise InputError(
            f"{path} is a Flower app, which needs no scenario. To test its privacy as it is, run: "
            f"fedpriv audit {shlex.quote(str(file.parent))}"
        )


def read_project(
    path: str | Path, *, nodes: int | None = None, run_config: str | Mapping[str, Any] = ""
) -> Project:
    file = _file_of(Path(path))
    content = _read(file)
    components = _table(content, "tool", "flwr", "app", "components")
    for key in ("serverapp", "clientapp"):
        module, _, attribute = str(components.get(key, "")).partition(":")
        if not (module and attribute):
            raise InputError(
                f'{file}: [tool.flwr.app.components] has to give {key} as "module:attribute". '
                "`fedpriv audit` takes a Flower app; for a scenario, use `fedpriv simulate`."
            )
    stated = _stated_nodes(content) if nodes is None else nodes
    if stated is not None and not 1 <= stated <= MAX_NODES:
        raise InputError(f"--nodes: {stated} is not between 1 and the limit of {MAX_NODES:,}.")
    folder = file.parent.resolve()
    return Project(
        folder=folder,
        name=str(_table(content, "project").get("name", folder.name)),
        server_app=components["serverapp"],
        client_app=components["clientapp"],
        run_config=_overridden(_table(content, "tool", "flwr", "app", "config"), run_config, file),
        nodes=stated or DEFAULT_NODES,
        nodes_are_assumed=stated is None,
    )


def _file_of(path: Path) -> Path:
    return path if path.name == _FILE else path / _FILE


def _read(file: Path) -> dict[str, Any]:
    try:
        if not file.is_file():
            raise InputError(f"There is no {file}. Name the folder of a Flower app.")
        if file.stat().st_size > _LARGEST_FILE:
            raise InputError(f"{file} is larger than the limit of 1 MB.")
        data = file.read_bytes()
        is_wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
        return tomllib.loads(data.decode("utf-16" if is_wide else "utf-8-sig"))
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}. Name the folder of a Flower app.") from None
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as that.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{file} is not valid TOML: {error}.") from None


def _table(content: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        content = content.get(key) if isinstance(content, dict) else None
    return content if isinstance(content, dict) else {}


def _stated_nodes(content: dict[str, Any]) -> int | None:
    federations = _table(content, "tool", "flwr", "federations")
    names = [str(federations.get("default")), *federations]
    counts = (_table(federations, name, "options").get("num-supernodes") for name in names)
    return next((count for count in counts if type(count) is int), None)


def _overridden(stated: dict[str, Any], given: str | Mapping[str, Any], file: Path) -> RunConfig:
    """Flower's own parser reads the overrides, so that they mean what they do to `flwr run`."""
    from flwr.common.config import flatten_dict, parse_config_args

    try:
        config = flatten_dict(stated)
    except ValueError as error:
        raise InputError(f"{file}: [tool.flwr.app.config]: {error}") from None
    try:
        overrides = parse_config_args([given]) if isinstance(given, str) else dict(given)
        is_whole = not isinstance(given, str) or given.endswith(".toml")
        is_whole = is_whole or all("=" in word for word in shlex.split(str(given)))
    except Exception as error:
        raise InputError(f"--run-config: {error}") from None
    if not is_whole:
        raise InputError('--run-config: give KEY=VALUE pairs, as in "rounds=3 lr=0.1".')
    for key in overrides:
        if key not in config:
            remedy = suggestion(key, config) if config else "It has none."
            raise InputError(f"--run-config: the app has no key {key!r}. {remedy}")
    return {**config, **overrides}
