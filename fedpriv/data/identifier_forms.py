"""What is left of an identifier when each way of writing it differently is ignored."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

from fedpriv.data.readers.source import folded

_FORCED_TEXT = re.compile(r"""^=?"(.*)"$|^'(.*)$""")
# Programs write these around a value: b'P7', np.int64(7), <a@b.org>, urn:uuid:…, 0x… and +7.
_NOTATION = re.compile(
    r"""(?:np\.\w+|objectid|uuid|decimal)\(['"]?(.+?)['"]?\)|b'(.+)'|<(.+)>|\[(.+)\]"""
    r"|(?:urn:uuid:|mailto:)(.+)|[0\\]x([0-9a-f]{8,})|\+([0-9].*)"
)
_GROUPED_FLOAT = re.compile(r"([0-9]{1,3}([,. '’])[0-9]{3}(?:\2[0-9]{3})*)(?!\2)[.,]0+")
_AS_FLOAT = re.compile(r"[0-9]+[.,](0{1,2}|0{4,})|[0-9]([.,][0-9]+e\+?|e\+)[0-9]{1,2}")
_THREE_PLACES = re.compile(r"[0-9]+[.,][0-9]{3}")
_AFFIXED = re.compile(r"([^\W\d]*)0*([0-9]+)([^\W\d]*)")
_SEPARATOR = re.compile(r"(?<=.)[\W_]+|^[{(#]")
_RUN = re.compile(r"^[^\w{(#]|[0-9]+|[^\W0-9_]+")
_SUFFIXED = re.compile(
    r"([^0-9]*[0-9].*?)(?:[\W_]+(?:[a-z]{0,9}[\W_]?[0-9]{1,2}|[a-z])|[-_/#:][a-z]*[0-9]{3}|v[0-9]{1,2})"
)
_DIGITS_ALIKE = str.maketrans("123456789", "0" * 9)
_HEX_DIGITS_ALIKE = str.maketrans("123456789abcdef", "0" * 15)


def plain(name: str) -> str:
    """Without a spreadsheet's or a program's marks, and with a whole number's float form undone."""
    text = _FORCED_TEXT.sub(r"\1\2", folded(name.strip()))
    if not text.isascii():
        text = "".join(str(unicodedata.decimal(character, character)) for character in text)
    if match := _NOTATION.fullmatch(text):
        text = "".join(match.groups(""))
    if match := _GROUPED_FLOAT.fullmatch(text):
        return match[1]
    if _AS_FLOAT.fullmatch(text):
        number = Decimal(text.replace(",", "."))
        return str(int(number)) if number == int(number) else text
    return text


def follow_one_pattern(texts: Sequence[str]) -> bool:
    """Like P-0123 throughout, or hashes of one length: then any resemblance is by chance."""
    if len({text.translate(_DIGITS_ALIKE) for text in texts}) == 1:
        return True
    if len({text.translate(_HEX_DIGITS_ALIKE) for text in texts}) > 1:
        return False
    # A0123 and 00123 are hexadecimal too, but are a number with and without a letter.
    return 2 * sum(bool(_AFFIXED.fullmatch(_SEPARATOR.sub("", text))) for text in texts) < len(
        texts
    )


def without_three_decimals(texts: list[str]) -> list[str]:
    """One 5.000 may be five thousand, but a run of numbers that all end so has three decimals,
    unless more of them match other identifiers as thousands."""
    marked = {text for text in texts if _THREE_PLACES.fullmatch(text)}
    if len(marked) < 3 or not all(text.endswith("000") for text in marked):
        return texts
    others = {run_together(text) for text in texts if text not in marked}
    as_thousands = sum(run_together(text) in others for text in marked)
    if as_thousands > sum(run_together(text[:-4]) in others for text in marked):
        return texts
    return [text[:-4] if text in marked else text for text in texts]


def form(text: str) -> frozenset[str]:
    """The punctuation that an identifier has, and whether it has letters and digits."""
    return frozenset(
        "9" if each.isdigit() else "a" if each.isalpha() else each for each in text.lstrip("-")
    )


def words(text: str) -> tuple[str, ...]:
    """The parts without accents, and in any order if they are words, as in `Smith, John`."""
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text)
        text = "".join(each for each in letters if not unicodedata.combining(each))
    own = parts(text)
    return own if any(part[-1].isdigit() for part in own) else tuple(sorted(own))


def long_run(text: str) -> str:
    """Short identifiers such as 1-11 and 11-1 run together alike by chance; long ones do not."""
    return run if len(run := run_together(text)) >= 8 else text


def long_number(text: str) -> str:
    """Sites that count from N1 and S1 share short numbers, but rarely long ones."""
    return digits if len(digits := number(text)) >= 5 else text


def as_fraction(text: str) -> str:
    """A spreadsheet saves member 10 of household 41, 41.10, as 41.1."""
    return text.rstrip("0") if re.fullmatch(r"[0-9]+\.[0-9]+", text) else text


def stem(text: str) -> str | None:
    """What stands before a suffix that may number a visit, as in 1037-2, 1037/b or 1037_v2."""
    match = _SUFFIXED.fullmatch(text)
    return match[1] if match else None


def runs(text: str) -> tuple[str, ...]:
    """The runs of letters and of digits, each number without its leading zeros."""
    return tuple(run.lstrip("0") or "0" for run in _RUN.findall(text))


def parts(text: str) -> tuple[str, ...]:
    """The pieces between punctuation, each number without its leading zeros."""
    return tuple(_unpadded(part) for part in _SEPARATOR.split(text) if part)


def run_together(text: str) -> str:
    return _unpadded(_SEPARATOR.sub("", text))


def _unpadded(text: str) -> str:
    match = _AFFIXED.fullmatch(text)
    return "".join(match.groups()) if match else text


def number(text: str) -> str:
    match = _AFFIXED.fullmatch(_SEPARATOR.sub("", text))
    return match[2] if match else text


def length(text: str) -> int:
    """Without punctuation."""
    return len(_SEPARATOR.sub("", text))
