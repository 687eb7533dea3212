"""Recognise one person or owner under the spellings that different systems give an identifier.

Counting one person as two would understate that person's ε, and the opposite mistake only
overstates it. So spellings that differ between sites are joined. Where one site uses both, they
may be two people: they are kept apart with a warning, and linked, so that a person's ε can allow
for their being one. No warning quotes an identifier.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fedpriv.data import identifier_forms as forms
from fedpriv.data.readers.source import Coded, folded

_FEWEST_TO_SHOW_A_FORM = 5


@dataclass(frozen=True, eq=False)
class Unified:
    ids: Coded
    links: np.ndarray
    """For each code of `ids`, the lowest code that may be the same person."""
    unmatched_sites: frozenset[int] = frozenset()
    """Sites whose identifiers have a form of their own, so that they match no other site's."""
    warnings: tuple[str, ...] = ()


def unify(
    ids: Coded,
    site: np.ndarray | None,
    role: str,
    *,
    rows: np.ndarray | None = None,
    are_distinct: bool = False,
) -> Unified:
    """One code for each person or owner. Codes keep their order; `site` is each row's.

    `rows` are the rows' numbers for messages. With `are_distinct`, doubtful cases are not linked.
    """
    as_they_are = Unified(ids, np.arange(len(ids.names)))
    if all(name.isascii() and name.isdigit() and name[0] != "0" for name in ids.names):
        return as_they_are
    sites: list[set[int]] = [set() for _ in ids.names]
    places = np.zeros_like(ids.codes) if site is None else site.astype(np.int64)
    width = int(places.max()) + 2
    for pair in np.unique(ids.codes * width + places + 1).tolist():
        if pair >= 0:
            sites[pair // width].add(pair % width)
    texts = forms.without_three_decimals([forms.plain(name) for name in ids.names])
    if len(set(texts)) == len(texts) and forms.follow_one_pattern(texts):
        return as_they_are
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
    for key in (forms.parts, forms.run_together):
        for codes in groups(key):
            divisions = {parts for code in codes if len(parts := forms.parts(texts[code])) > 1}
            # 1-11 and 11-1 run together alike, and are different.
            if len(divisions) > 1:
                continue
            if share_a_site(codes):
                doubtful.append(codes)
            else:
                join(codes)
    for codes in groups(forms.runs):
        # Random codes of one length, such as a01b2 and a1b02, have the same runs by chance.
        if len({forms.length(texts[code]) for code in codes}) == 1:
            continue
        if share_a_site(codes):
            doubtful.append(codes)
        else:
            join(codes)
    affixed = [
        codes
        for codes in groups(forms.number)
        if any(forms.run_together(texts[code]).isdigit() for code in codes)
        and not all(forms.run_together(texts[code]).isdigit() for code in codes)
    ]
    # Within a site, only persons are worth a warning: wards 7 and 7a are common.
    affixed_within = [codes for codes in affixed if share_a_site(codes) and role == "person"]
    affixed = [codes for codes in affixed if not share_a_site(codes)]
    has_sites = bool(places.min() < places.max())
    rewordings = (
        (forms.words, forms.long_run, forms.long_number, forms.as_fraction) if has_sites else ()
    )
    reworded = [codes for key in rewordings for codes in groups(key) if not share_a_site(codes)]

    def example(found: list[list[int]]) -> str:
        at = sorted(int((ids.codes == code).argmax()) for code in found[0][:2])
        one, other = at if rows is None else rows[at]
        return f"as in records {one} and {other} (from 0)"

    remedy = "If they are one owner, write them alike."
    if role == "person":
        remedy = (
            "A person's ε counts them as one person. If they are, write them alike; if not, set "
            "data.similar_persons to distinct."
        )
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
        (affixed_within, "are a bare number, and others that number with letters"),
        (
            reworded,
            "differ between sites only in accents, word order, grouping, prefix or final zeros",
        ),
    ):
        if found and not are_distinct:
            warnings.append(
                f"data.{role}: some identifiers {difference}, {example(found)}, and were kept "
                f"apart. {remedy}"
            )
    unmatched: set[int] = set()
    if role == "person" and has_sites and not are_distinct:
        kept_apart = [code for code in range(len(first)) if first[code] == code]
        pair, unmatched = _of_unmatched_forms(kept_apart, texts, sites, affixed + reworded)
        if pair:
            warnings.append(
                f"data.person: sites write identifiers in different forms, {example([pair])}, and "
                "no person is in both forms. A person's ε allows for someone who is at both "
                "sites. Write the identifiers alike; or set data.local_persons if each site has "
                "its own numbers; or data.similar_persons to distinct if nobody is at both."
            )
    for code in range(len(first)):
        first[code] = first[first[code]]
    kept, codes_now = np.unique(first, return_inverse=True)
    similar = [] if are_distinct else doubtful + affixed + affixed_within + reworded
    return Unified(
        Coded(np.append(codes_now, -1)[ids.codes], tuple(ids.names[code] for code in kept)),
        _lowest_linked(len(kept), [codes_now[codes].tolist() for codes in similar]),
        frozenset(each - 1 for each in unmatched),
        tuple(warnings),
    )


def _lowest_linked(size: int, groups: Sequence[Sequence[int]]) -> np.ndarray:
    """For each code, the lowest that a chain of groups links it to."""
    lowest = list(range(size))

    def root(code: int) -> int:
        while lowest[code] != code:
            lowest[code] = lowest[lowest[code]]
            code = lowest[code]
        return code

    for codes in groups:
        roots = sorted(map(root, codes))
        for code in roots:
            lowest[code] = roots[0]
    return np.array([root(code) for code in range(size)], dtype=np.int64)


def _of_unmatched_forms(
    codes: Sequence[int],
    texts: Sequence[str],
    sites: Sequence[set[int]],
    similar: Sequence[Sequence[int]],
) -> tuple[list[int], set[int]]:
    """Where sites have different usual forms, and no person in common nor any `similar` ones: an
    identifier of each form, and the sites of the rarer form."""
    at_site = defaultdict(list)
    for code in codes:
        for site in sites[code]:
            at_site[site].append(code)
    by_form: dict[frozenset[str], set[int]] = defaultdict(set)
    holders: dict[frozenset[str], set[int]] = defaultdict(set)
    for site, own in at_site.items():
        form, count = Counter(forms.form(texts[code]) for code in own).most_common(1)[0]
        if count >= max(_FEWEST_TO_SHOW_A_FORM, 0.8 * len(own)):
            by_form[form].update(own)
            holders[form].add(site)
    example, unmatched = list[int](), set[int]()
    for pair in combinations(by_form, 2):
        one, other = (by_form[form] for form in pair)
        if one.isdisjoint(other) and not any(
            one.intersection(each) and other.intersection(each) for each in similar
        ):
            example = example or [min(one), min(other)]
            unmatched |= min((holders[form] for form in reversed(pair)), key=len)
    return example, unmatched
