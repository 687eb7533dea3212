"""Read YAML as people write and save it, within fixed limits.

Values are built from the parser's events, so no tag is ever executed and each limit holds
before the memory is spent. Scalars follow YAML 1.2: `1e-5` is a number, and `no` is text.
"""

import codecs
import copy
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from fedpriv.scenario.errors import Mistake, shown
from fedpriv.scenario.shape import Key

MAX_BYTES = 1 << 20
MAX_DEPTH = 20
MAX_ALIASES = 200
MAX_VALUES = 100_000
BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}(_[0-9]{3}){0,30}")
_DECIMAL = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|nan)")
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)
"""What comes along with an example that is copied from Markdown."""
_TEXT_TAG = "tag:yaml.org,2002:str"


@dataclass(frozen=True)
class Document:
    value: Any
    lines: dict[Key, int]
    blanks: tuple[Key, ...] = ()
    """The keys with nothing after the colon, as against a written `null`."""

    def line_of(self, key: Key) -> int | None:
        """The line of the key, or of the nearest key above it that the text has."""
        known = (self.lines.get(key[:length]) for length in range(len(key), 0, -1))
        return next(filter(None, known), None)


def decode(content: bytes) -> str:
    """Text from UTF-8, UTF-16, UTF-32 or Windows-1252, with or without a byte-order mark."""
    if len(content) > MAX_BYTES:
        raise Mistake(
            f"the file is larger than the limit of {MAX_BYTES:,} bytes. Name a scenario here, "
            "and your data under data.path."
        )
    encodings = [name for mark, name in BYTE_ORDER_MARKS if content.startswith(mark)][:1]
    if not encodings and 0 in content[:2]:
        encodings = ["utf-16-be" if content[0] == 0 else "utf-16-le"]
    for encoding in encodings or ["utf-8-sig", "cp1252"]:
        try:
            return content.decode(encoding)
        except UnicodeDecodeError:
            continue
    raise Mistake("this is not a text file. Save the scenario as YAML, in UTF-8.")


def parse(text: str) -> Document:
    text = _FENCE.sub("", _with_plain_spaces(text))
    if control := _CONTROL.search(text):
        raise Mistake(
            f"the character {control[0]!r} cannot stand in YAML. Save the scenario as plain text.",
            line=text.count("\n", 0, control.start()) + 1,
        )
    try:
        return _Builder(yaml.parse(text, Loader=_LOADER)).document()
    except (yaml.YAMLError, UnicodeError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        start = getattr(error, "context_mark", None)
        context = f", in what starts on line {start.line + 1}" if start else ""
        raise Mistake(
            f"not valid YAML: {getattr(error, 'problem', error)}{context}. Check the indentation, "
            "brackets and quotes, and quote text that holds ': '.",
            line=mark.line + 1 if mark else None,
        ) from None


def scalar(text: str) -> Any:
    """What unquoted text stands for."""
    word = text.lower()
    if word in _WORDS:
        return _WORDS[word]
    if _INTEGER.fullmatch(word):
        return int(word)
    if _NOT_FINITE.fullmatch(word):
        return float(word.replace(".", ""))
    return float(word) if _DECIMAL.fullmatch(word) else text


def _with_plain_spaces(text: str) -> str:
    """Make each tab one level of indentation, unless a block mixes tabs with spaces."""
    lines = re.split(r"\r\n|\r|\n", text.replace("\ufeff", "").replace("\xa0", " "))
    indents: set[str] = set()
    for number, line in enumerate(lines, 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        indents = indents | {line[0]} if line[0] in " \t" else set()
        if len(indents) > 1:
            raise Mistake(
                "this block is indented with both tabs and spaces, so its nesting is ambiguous. "
                "Indent with spaces.",
                line=number,
            )
    return "\n".join(lines).replace("-\t", "- ").replace("\t", "  ")


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._lines: dict[Key, int] = {}
        self._blanks: list[Key] = []
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._aliases = self._values = self._characters = 0

    def document(self) -> Document:
        values: list[Any] = []
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                value = self._value(event, ())
                values += [] if value is None else [value]
                if len(values) > 1:
                    raise _at(event, (), "a second document starts here. Remove the `---`.")
        return Document(values[0] if values else None, self._lines, tuple(self._blanks))

    def _value(self, event: Any, key: Key) -> Any:
        if len(key) > MAX_DEPTH:
            raise _at(event, key, f"nested deeper than the limit of {MAX_DEPTH}. Flatten it.")
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, key)
        if event.tag not in (None, _TEXT_TAG):
            raise _at(event, key, f"the tag {shown(event.tag)} is not read. Write a plain value.")
        values, characters = self._values, self._characters
        self._count(event, key, 1, len(getattr(event, "value", "")))
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or event.tag else scalar(event.value)
            if value is None and not event.value:
                self._blanks.append(key)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._list(key)
        else:
            value = self._mapping(key)
        if event.anchor:
            size = (self._values - values, self._characters - characters)
            self._anchors[event.anchor] = (value, *size)
        return value

    def _alias(self, event: Any, key: Key) -> Any:
        if event.anchor not in self._anchors:
            raise _at(event, key, f"{shown(event.anchor)} is not an anchor. Define it above.")
        self._aliases += 1
        if self._aliases > MAX_ALIASES:
            raise _at(event, key, f"more aliases than the limit of {MAX_ALIASES}. Use fewer.")
        value, values, characters = self._anchors[event.anchor]
        self._count(event, key, values, characters)
        return copy.deepcopy(value)

    def _count(self, event: Any, key: Key, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            limits = f"{MAX_VALUES:,} values and {MAX_BYTES:,} characters"
            raise _at(event, key, f"past the limit of {limits}, aliases included. Shorten it.")

    def _list(self, key: Key) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            self._lines[(*key, len(items))] = _line(event)
            items.append(self._value(event, (*key, len(items))))
        return items

    def _mapping(self, key: Key) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        merges = False
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise _at(event, key, "a key must be plain text. Write `key: value`.")
            inner = (*key, event.value)
            if event.value in mapping:
                first = self._lines[inner]
                raise _at(event, inner, f"repeated key; it is also on line {first}. Keep one.")
            merges |= event.value == "<<" and not event.style
            self._count(event, key, 0, len(event.value))
            self._lines[inner] = _line(event)
            mapping[event.value] = self._value(next(self._events), inner)
        merged = mapping.pop("<<") if merges else []
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise _at(event, (*key, "<<"), "only a mapping can be merged. Name its anchor.")
            mapping = {**other, **mapping}
        return mapping


def _at(event: Any, key: Key, text: str) -> Mistake:
    return Mistake(text, key, _line(event))


def _line(event: Any) -> int:
    return event.start_mark.line + 1
