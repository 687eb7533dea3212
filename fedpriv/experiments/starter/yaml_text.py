"""Write YAML with comments, so that a user's text can only ever be read back as that text."""

import math
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

from fedpriv.experiments.starter.proposals import Proposal
from fedpriv.scenario.reading import scalar

_WIDTH = 100
_VERBS = {"seen": "Set", "guess": "Guessed", "question": "Not applied, please check"}
_MARKS = {"seen": "", "guess": "A guess: check it. ", "question": "A question, not applied. "}


def as_yaml(value: Any) -> str:
    """On one line."""
    if isinstance(value, list):
        return f"[{', '.join(map(as_yaml, value))}]"
    if isinstance(value, dict):
        pairs = (f"{as_yaml(key)}: {as_yaml(each)}" for key, each in value.items())
        return f"{{{', '.join(pairs)}}}"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    is_plain = re.fullmatch(r"([^\W\d]|\.*/)[\w./-]*", value)
    if is_plain and scalar(value) == value == yaml.safe_load(value):
        return value
    return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=math.inf).strip()


def as_comment(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def assignment(proposal: Proposal) -> str:
    value = [proposal.value] if proposal.is_item else proposal.value
    if isinstance(value, list) and len(value) > 4:
        value = [*value[:2], "...", value[-1]]
    return as_comment(f"data.{'.'.join(proposal.path)}: {as_yaml(value)}")


def described(proposal: Proposal) -> str:
    """In one line, for the terminal."""
    return f"{_VERBS[proposal.standing]} {assignment(proposal)}  # {as_comment(proposal.evidence)}"


def commented(
    keys: Mapping[str, Any], proposals: Sequence[Proposal], notes: Mapping[str, str]
) -> list[str]:
    """The lines of the keys with the proposals. Deleting a question's `# ` enables it."""
    return list(_lines(dict(keys), proposals, notes, 0))


def _lines(
    given: dict[str, Any], proposals: Sequence[Proposal], notes: Mapping[str, str], depth: int
) -> Iterator[str]:
    names = dict.fromkeys([*given, *(each.path[depth] for each in proposals)])
    order = list(notes)
    for name in sorted(names, key=lambda name: order.index(name) if name in order else len(order)):
        own = [each for each in proposals if each.path[depth] == name]
        value, key = given.get(name), as_yaml(name)
        note = f"  # {notes[name]}" if notes.get(name) else ""
        off = "" if name in given or any(each.is_applied for each in own) else "# "
        if isinstance(value, dict) and list(value) == ["path"] and not own:
            yield f"{key}: {as_yaml(value['path'])}"
        elif any(each.path[depth + 1 :] for each in own) or (name, depth) == ("clients", 0):
            yield f"{off}{key}:{note}"
            yield from (f"  {line}" for line in _lines(value or {}, own, {}, depth + 1))
        elif own and own[0].is_item:
            yield f"{off}{key}:{note}"
            yield from (f"  - {as_yaml(each)}" for each in value or ())
            for each in own:
                lines = _explained(f"- {as_yaml(each.value)}", each, "", depth + 1)
                yield from (f"  {line}" for line in lines)
        else:
            last = [each for each in own if each.is_applied][-1:]
            if name in given and not last:
                yield f"{key}: {as_yaml(value)}{note}"
            for each in (*last, *(each for each in own if not each.is_applied)):
                line = f"{key}: {as_yaml(each.value)}"
                replaces = not each.is_applied and not off
                yield from _explained(line, each, note, depth, replaces)


def _explained(
    line: str, proposal: Proposal, note: str, depth: int, replaces: bool = False
) -> Iterator[str]:
    evidence = as_comment(_MARKS[proposal.standing] + proposal.evidence)
    evidence += " It would replace the line above." * replaces
    room = _WIDTH - 2 * depth - 4
    if not proposal.is_applied:
        line = f"# {line}"
    elif not note and len(line) + len(evidence) + 2 <= room:
        yield f"{line}  # {evidence}"
        return
    yield from (f"# {part}" for part in textwrap.wrap(evidence, room))
    yield line + note
