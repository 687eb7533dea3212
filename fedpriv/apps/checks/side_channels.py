"""Find whatever in a reply depends on the records without having passed through the noise."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from fedpriv.apps.checks.outcomes import Outcome
from fedpriv.apps.checks.replays import Replay, Replays
from fedpriv.apps.messages import differing
from fedpriv.apps.project import Project
from fedpriv.apps.transcript import Turn

_STATISTICS = ("running_mean", "running_var")
_MOST_NAMED = 4
_METRIC = (
    "Leave it out of the reply, or compute it from records that are not private. To keep it, "
    "noise it and count it in the ε."
)
_BATCH_NORM = (
    "These are a normalisation layer's running statistics. Use GroupNorm or LayerNorm, set "
    "track_running_stats=False, or keep the buffers out of the reply."
)
_ARRAY = (
    "Let the records change the model only through the noised steps: set nothing by hand, take "
    "no step without noise, and send no statistic of the data."
)


def side_channels(
    project: Project, replays: Replays, neighbours: Sequence[Replay]
) -> list[Outcome]:
    """`neighbours` had other records, and the same releases."""
    unsteady, found = list(_unsteady(project, replays)), []
    for neighbour in neighbours:
        if neighbour.course != replays.clean.course:
            found.append(_other_course(replays))
            continue
        found += _changed_replies(project, replays, neighbour)
        found += _bare_values(replays, neighbour)
    cause = (
        "With every training record changed and each noised value held fixed, all replies stay "
        "the same to the last bit."
    )
    return [*found, *unsteady] or [Outcome("side_channels", "passed", cause)]


def _unsteady(project: Project, replays: Replays) -> Iterator[Outcome]:
    """Values that differ although neither the records nor the releases do."""
    replies = zip(replays.turns, replays.first.replies, replays.clean.replies, strict=True)
    for turn, first, clean in replies:
        if names := differing(first, clean):
            yield Outcome(
                "side_channels",
                "not_checked",
                f"{listed(names)} in the {turn.kind} reply cannot be compared: it differs between "
                "replays of the same records. A duration does, and so does a value that is "
                "computed from the noise, or has noise of its own that the ε leaves out."
                + _bare_steps(turn),
                "Leave it out of the reply.",
                place_of(project, turn, names[0]),
                turn.title,
            )


def _changed_replies(project: Project, replays: Replays, neighbour: Replay) -> Iterator[Outcome]:
    for index, turn in enumerate(replays.turns):
        clean, other = replays.clean.replies[index], neighbour.replies[index]
        unsteady = differing(replays.first.replies[index], clean)
        names = [name for name in differing(clean, other) if name not in unsteady]
        arrays = [name for name in names if isinstance(clean.get(name), np.ndarray)]
        for name in (each for each in names if each not in arrays):
            yield Outcome(
                "side_channels",
                "failed",
                f"The value {name!r} in the {turn.kind} reply depends on the training records, and "
                f"no noise covers it: it went from {_shown(clean.get(name))} to "
                f"{_shown(other.get(name))} when they changed.",
                _METRIC,
                place_of(project, turn, name),
                turn.title,
                topic=name,
            )
        if arrays:
            counts = {name: _count_changed(clean[name], other.get(name)) for name in arrays}
            yield _exposed_arrays(counts, turn)


def _bare_values(replays: Replays, neighbour: Replay) -> Iterator[Outcome]:
    for number, noise in replays.noise.items():
        if noise.deviation and (counts := noise.exposed(neighbour.values(number))):
            yield _exposed_arrays(counts, replays.turn_of(number))


def _exposed_arrays(counts: dict[str, int], turn: Turn) -> Outcome:
    names = [turn.seen.buffers.get(name, name) for name in counts]
    is_statistics = any(name.endswith(_STATISTICS) for name in names)
    total = sum(counts.values())
    return Outcome(
        "side_channels",
        "failed",
        f"{total:,} value{'s' * (total > 1)} of {listed(names)} in the {turn.kind} reply "
        f"depend{'s' * (total == 1)} on the training records, and no noise covers "
        f"{'them' if total > 1 else 'it'}.{_bare_steps(turn)}",
        _BATCH_NORM if is_statistics else _ARRAY,
        turn.seen.releases[0].place if turn.seen.releases else "",
        turn.title,
        size=total,
    )


def _bare_steps(turn: Turn) -> str:
    count = turn.seen.bare_steps if any(e.at == "gradient" for e in turn.seen.releases) else 0
    return f" {count:,} of the optimizer's steps draw no fresh noise." if count else ""


def _other_course(replays: Replays) -> Outcome:
    return Outcome(
        "side_channels",
        "failed",
        "How often noise is added depends on the training records, as it does when training stops "
        "early on their loss, or the noise is inside an `if`. No noise covers that decision.",
        "Fix the number of steps beforehand, or decide it from records that are not private.",
        next((release.place for release in replays.first.releases), ""),
        replays.turns[0].title,
    )


def _count_changed(first: np.ndarray, second: object) -> int:
    if not isinstance(second, np.ndarray) or first.shape != second.shape:
        return first.size
    return max(1, int(np.count_nonzero(first != second)))


def _shown(value: object) -> str:
    """Only numbers are quoted, since anything else could be a record."""
    return f"{value:.4g}" if isinstance(value, int | float) else "one value"


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(map(repr, names[:_MOST_NAMED])) + f" and {more} more" * (more > 0)


def place_of(project: Project, turn: Turn, name: str) -> str:
    """The last line of the app that ran in this turn and spells out the value's key."""
    key = re.compile(rf"""["']{re.escape(name.rpartition("/")[2])}["']""")
    files = {file: _lines_of(file) for file, _ in turn.seen.lines}
    spelled = [
        (file, line)
        for file, line in turn.seen.lines
        if key.search("".join(files[file][line - 1 : line]))
    ]
    return project.place(*max(spelled)) if spelled else ""


def _lines_of(file: str) -> list[str]:
    return Path(file).read_text(encoding="utf-8", errors="replace").split("\n")
