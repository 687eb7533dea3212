"""Recognise one person or owner under the spellings that different systems give an identifier.

Counting one person as two would understate that person's ε, and the opposite mistake only
overstates it. So spellings that differ between sites are joined. Where one site uses both, they
may be two people, and are kept apart with a warning. No warning quotes an identifier.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from itertools import combinations

import numpy as np

from fedpriv.data.readers.source import Coded, folded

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
_FEWEST_TO_SHOW_A_FORM = 5


def unify(ids: Coded, site: np.ndarray | None, role: str) -> tuple[Coded, list[str]]:
    """One code for each person or owner. Codes keep their order; `site` is each row's."""
    if all(name.isascii() and name.isdigit() and name[0] != "0" for name in ids.names):
        return ids, []
    sites: list[set[int]] = [set() for _ in ids.names]
    places = np.zeros_like(ids.codes) if site is None else site.astype(np.int64)
    width = int(places.max()) + 2
    for pair in np.unique(ids.codes * width + places + 1).tolist():
        if pair >= 0:
            sites[pair // width].add(pair % width)
    texts = _without_three_decimals([_plain(name) for name in ids.names])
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
    has_sites = bool(places.min() < places.max())
    rewordings = (_words, _long_run) if has_sites else ()
    reworded = [codes for key in rewordings for codes in groups(key) if not share_a_site(codes)]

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
        (reworded, "differ between sites only in accents, word order or grouping"),
    ):
        if found:
            warnings.append(
                f"data.{role}: some identifiers {difference}, {example(found)}, and were kept "
                f"apart. If they are one {role}, write them alike{harm}."
            )
    if role == "person" and has_sites and not (affixed or reworded):
        kept_apart = [code for code in range(len(first)) if first[code] == code]
        if pair := _of_unmatched_forms(kept_apart, texts, sites):
            warnings.append(
                f"data.person: sites write identifiers in different forms, {example([pair])}, and "
                "no person is in both forms. If a person can be at both sites, write the "
                f"identifiers alike{harm}."
            )
    for code in range(len(first)):
        first[code] = first[first[code]]
    kept, codes_now = np.unique(first, return_inverse=True)
    names = tuple(ids.names[code] for code in kept)
    return Coded(np.append(codes_now, -1)[ids.codes], names), warnings


def _plain(name: str) -> str:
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


def _without_three_decimals(texts: list[str]) -> list[str]:
    """One 5.000 may be five thousand, but a run of numbers that all end so has three decimals,
    unless more of them match other identifiers as thousands."""
    marked = {text for text in texts if _THREE_PLACES.fullmatch(text)}
    if len(marked) < 3 or not all(text.endswith("000") for text in marked):
        return texts
    others = {_run_together(text) for text in texts if text not in marked}
    as_thousands = sum(_run_together(text) in others for text in marked)
    if as_thousands > sum(_run_together(text[:-4]) in others for text in marked):
        return texts
    return [text[:-4] if text in marked else text for text in texts]


def _of_unmatched_forms(
    codes: Sequence[int], texts: Sequence[str], sites: Sequence[set[int]]
) -> list[int]:
    """Two identifiers from sites that have different usual forms and no person in common."""
    at_site = defaultdict(list)
    for code in codes:
        for site in sites[code]:
            at_site[site].append(code)
    by_form: dict[frozenset[str], set[int]] = defaultdict(set)
    for own in at_site.values():
        form, count = Counter(_form(texts[code]) for code in own).most_common(1)[0]
        if count >= max(_FEWEST_TO_SHOW_A_FORM, 0.8 * len(own)):
            by_form[form].update(own)
    for one, other in combinations(by_form.values(), 2):
        if one.isdisjoint(other):
            return [min(one), min(other)]
    return []


def _form(text: str) -> frozenset[str]:
    """The punctuation that an identifier has, and whether it has letters and digits."""
    return frozenset(
        "9" if each.isdigit() else "a" if each.isalpha() else each for each in text.lstrip("-")
    )


def _words(text: str) -> tuple[str, ...]:
    """The parts without accents, and in any order if they are words, as in `Smith, John`."""
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text)
        text = "".join(each for each in letters if not unicodedata.combining(each))
    parts = _parts(text)
    return parts if any(part[-1].isdigit() for part in parts) else tuple(sorted(parts))


def _long_run(text: str) -> str:
    """Short identifiers such as 1-11 and 11-1 run together alike by chance; long ones do not."""
    return run if len(run := _run_together(text)) >= 8 else text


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
