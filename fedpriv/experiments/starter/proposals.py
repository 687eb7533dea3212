"""What `init` proposes for a key of the scenario, with its evidence and how sure it is."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from fedpriv.scenario.keys.data import TEXT_KEYS
from fedpriv.scenario.schema import DataConfig

Standing = Literal["seen", "guess", "question"]
"""`seen`: the data shows it. `guess`: it is applied, and marked for the user to check.
`question`: it is written as a comment, and has no effect until the user enables it."""
STANDINGS: tuple[Standing, ...] = ("seen", "guess", "question")

_MOST_LISTED = 4


@dataclass(frozen=True)
class Proposal:
    path: tuple[str, ...]
    """The key, from `data` down."""
    value: Any
    evidence: str
    standing: Standing = "guess"
    is_item: bool = False
    """The key is a list, and the value is one of its items."""

    @property
    def is_applied(self) -> bool:
        return self.standing != "question"


def applied(keys: dict[str, Any], proposals: Iterable[Proposal]) -> dict[str, Any]:
    """A copy of the keys with the proposals in it, apart from the questions."""
    for proposal in proposals:
        if proposal.is_applied:
            keys = _with(keys, proposal.path, proposal)
    return keys


def config_of(keys: dict[str, Any]) -> DataConfig:
    """The keys so far. Those that need `text` may come before its column is known."""
    if "text" in keys:
        return DataConfig(**keys)
    early = {key: keys[key] for key in TEXT_KEYS if key in keys}
    early |= {"task": "language_model"} if keys.get("task") == "language_model" else {}
    return DataConfig(**{k: v for k, v in keys.items() if k not in early}).model_copy(update=early)


def _with(keys: dict[str, Any], path: tuple[str, ...], proposal: Proposal) -> dict[str, Any]:
    key = path[0]
    if path[1:]:
        return keys | {key: _with(keys.get(key, {}), path[1:], proposal)}
    return keys | {
        key: [*keys.get(key, ()), proposal.value] if proposal.is_item else proposal.value
    }


def quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else f"{text[:40]}…")


def listed(texts: Iterable[str]) -> str:
    every = list(texts)
    shown = ", ".join(map(quoted, every[:_MOST_LISTED]))
    return f"{shown} and {len(every) - _MOST_LISTED:,} more" if every[_MOST_LISTED:] else shown
