"""Recognise one person or owner under the spellings that different systems give an identifier.

Counting one person as two would understate that person's ε, and the opposite mistake only
overstates it. So spellings that differ between sites are joined. Where one site uses both, they
may be two people, and are kept apart with a warning. No warning quotes an identifier.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from decimal import Decimal

import numpy as np

from fedpriv.data.readers.source import Coded, folded

_FORCED_TEXT = re.compile(r"""^=?"(.*)"$|^'(.*)$""")
_AS_FLOAT = re.compile(r"[0-9]+[.,](0{1,2}|0{4,})|[0-9]([.,][0-9]+e\+?|e\+)[0-9]{1,2}")
_THREE_PLACES = re.compile(r"[0-9]+[.,][0-9]{3}")
_AFFIXED = re.compile(r"([^\W\d]*)0*([0-9]+)([^\W\d]*)")
_SEPARATOR = re.compile(r"(?<=.)[\W_]+|^[{(#]")


def unify(ids: Coded, site: np.ndarray | None, role: str) -> tuple[Coded, list[str]]:
    """One code for each person or owner. Codes keep their order; `site` is each row's."""
    if all(name.isdigit() and name[0] != "0" for name in ids.names):
        return ids, []
    sites: list[set[int]] = [set() for _ in ids.names]
    places = np.zeros_like(ids.codes) if site is None else site.astype(np.int64)
    width = int(places.max()) + 2
    for pair in np.unique(ids.codes * width + places + 1).tolist():
        if pair >= 0:
            sites[pair // width].add(pair % width)
    texts = [_plain(name) for name in ids.names]
    # One 5.000 may be five thousand, but a run of numbers that all end so has three decimals.
    marked = {text for text in texts if _THREE_PLACES.fullmatch(text)}
    if len(marked) > 2 and all(text.endswith("000") for text in marked):
        texts = [text[:-4] if text in marked else text for text in texts]
    first = list(range(len(texts)))
    joined: list[list[int]] = []
    doubtful: list[list[int]] = []

    def groups(key: Callable[[str], object]) -> Iterable[list[int]]:
        found = defaultdict(list)
        for code, text in enumerate(texts):
            if first[code] == code:
                found[key(text)].append(code)
        return (codes for codes in found.values() if codes[1:])

    def share_a_site(codes: list[int]) -> bool:
        every = [sites[code] for code in codes]
        return sum(map(len, every)) > len(set().union(*every))

    def join(codes: list[int]) -> None:
        joined.append(codes)
        for code in codes[1:]:
            first[code] = codes[0]
            sites[codes[0]] |= sites[code]

    # Letter case counts within one site's array, as in base 64; a table's reader has folded it.
    for codes in groups(str):
        if len({folded(ids.names[code]) for code in codes}) > 1 or not share_a_site(codes):
            join(codes)
    for key in (_parts, _run_together):
        for codes in groups(key):
            divisions = {parts for code in codes if len(parts := _parts(texts[code])) > 1}
            # 1-11 and 11-1 run together alike, and are different.
            if len(divisions) > 1:
                continue
            if share_a_site(codes):
                doubtful.append(codes)
            else:
                join(codes)
    affixed = [
        codes
        for codes in groups(_number)
        if any(_run_together(texts[code]).isdigit() for code in codes)
        and not all(_run_together(texts[code]).isdigit() for code in codes)
        and not share_a_site(codes)
    ]

    def example(found: list[list[int]]) -> str:
        rows = sorted(int((ids.codes == code).argmax()) for code in found[0][:2])
        return f"as in records {rows[0]} and {rows[1]} (from 0)"

    harm = ", or that person's ε is understated" if role == "person" else ""
    warnings = []
    if joined:
        warnings.append(
            f"data.{role}: {len(joined):,} identifiers are written in several ways, "
            f"{example(joined)}, such as with and without leading zeros. Each was read as one "
            f"{role}."
        )
    for found, difference in (
        (doubtful, "at one site differ only in leading zeros, letter case or punctuation"),
        (affixed, "are a bare number at one site, and that number with letters at another"),
    ):
        if found:
            warnings.append(
                f"data.{role}: some identifiers {difference}, {example(found)}, and were kept "
                f"apart. If they are one {role}, write them alike{harm}."
            )
    for code in range(len(first)):
        first[code] = first[first[code]]
    kept, codes_now = np.unique(first, return_inverse=True)
    names = tuple(ids.names[code] for code in kept)
    return Coded(np.append(codes_now, -1)[ids.codes], names), warnings


def _plain(name: str) -> str:
    """Without a spreadsheet's marks for text, and with a whole number's float form undone."""
    text = _FORCED_TEXT.sub(r"\1\2", folded(name.strip()))
    if _AS_FLOAT.fullmatch(text):
        number = Decimal(text.replace(",", "."))
        return str(int(number)) if number == int(number) else text
    return text


def _parts(text: str) -> tuple[str, ...]:
    """The pieces between punctuation, each number without its leading zeros."""
    return tuple(_unpadded(part) for part in _SEPARATOR.split(text) if part)


def _run_together(text: str) -> str:
    return _unpadded(_SEPARATOR.sub("", text))


def _unpadded(text: str) -> str:
    match = _AFFIXED.fullmatch(text)
    return "".join(match.groups()) if match else text


def _number(text: str) -> str:
    match = _AFFIXED.fullmatch(_SEPARATOR.sub("", text))
    return match[2] if match else text
