"""Recognise one person or owner under the spellings that different systems give an identifier.

Counting one person as two would understate that person's ε, and the opposite mistake only
overstates it. So spellings that differ between sites are joined. Where one site uses both, they
may be two people: they are kept apart with a warning, and linked, so that a person's ε can allow
for their being one. No warning quotes an identifier.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fedpriv.data import identifier_forms as forms
from fedpriv.data.readers.source import Coded, folded

_FEWEST_TO_SHOW_A_FORM = 5
_FEWEST_TO_SHOW_A_MATCH = 3


@dataclass(frozen=True, eq=False)
class Unified:
    ids: Coded
    links: np.ndarray
    """For each code of `ids`, the lowest code that may be the same person."""
    spelling_links: np.ndarray
    """As `links`, without those between visits."""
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
    as_they_are = Unified(ids, np.arange(len(ids.names)), np.arange(len(ids.names)))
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
    at_site: dict[int, list[int]] = defaultdict(list)
    for code, own in enumerate(sites):
        for place in own:
            at_site[place].append(code)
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
    visits = _visits(texts, at_site) if role == "person" and not are_distinct else []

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
        (visits, "differ only in a suffix that may number a person's visits"),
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
    for code in range(len(first)):
        first[code] = first[first[code]]
    kept, codes_now = np.unique(first, return_inverse=True)
    similar = [] if are_distinct else doubtful + affixed + affixed_within + reworded
    links = _lowest_linked(len(kept), [codes_now[codes].tolist() for codes in similar + visits])
    unmatched: set[int] = set()
    if role == "person" and has_sites and not are_distinct:
        pair, unmatched = _of_unmatched_forms(texts, at_site, links[codes_now].tolist())
        if pair:
            warnings.append(
                f"data.person: sites write identifiers in different forms, {example([pair])}, and "
                "next to nobody is in both forms. A person's ε allows for someone who is at both "
                "sites. Write the identifiers alike; or set data.local_persons if each site has "
                "its own numbers; or data.similar_persons to distinct if nobody is at both."
            )
    return Unified(
        Coded(np.append(codes_now, -1)[ids.codes], tuple(ids.names[code] for code in kept)),
        links,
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


def show_a_match(shared: int, fewest_at_a_site: int) -> bool:
    """Whether so many identifiers in common show that two sites use the same numbers.

    One or two among many may be placeholders, such as ANON or 0, or alike by chance.
    """
    return shared >= _FEWEST_TO_SHOW_A_MATCH or shared > fewest_at_a_site / 20


def _visits(texts: Sequence[str], at_site: Mapping[int, list[int]]) -> list[list[int]]:
    """Groups such as 1037-1, 1037-2 and 1037.

    Where several of a site's stems are identifiers too, its suffixes may number visits. Then all
    its identifiers are grouped by stem, including those of persons who are nowhere else.
    """

    def key(text: str) -> str:
        return forms.long_number(forms.run_together(text))

    stems = {code: key(stem) for code, text in enumerate(texts) if (stem := forms.stem(text))}
    if not stems:
        return []
    whole = [key(text) for text in texts]
    bare = {each for code, each in enumerate(whole) if code not in stems}
    groups: dict[str, set[int]] = defaultdict(set)
    for own in at_site.values():
        suffixed = [code for code in own if code in stems]
        matched = {stems[code] for code in suffixed} & bare
        # 12-34 is 1234 with a hyphen where more identifiers match that way.
        if len(matched) <= len({stems[code] for code in suffixed if whole[code] in bare}) / 2:
            continue
        if len(matched) >= _FEWEST_TO_SHOW_A_MATCH or any(len(each) >= 5 for each in matched):
            for code in suffixed:
                groups[stems[code]].add(code)
    for code, each in enumerate(whole):
        if each in groups and code not in stems:
            groups[each].add(code)
    return [sorted(codes) for codes in groups.values() if len(codes) > 1]


def _of_unmatched_forms(
    texts: Sequence[str], at_site: Mapping[int, list[int]], person: Sequence[int]
) -> tuple[list[int], set[int]]:
    """Where sites have different usual forms, and next to no `person` is written in both: an
    identifier of each form, and the sites of the rarer form."""
    by_form: dict[frozenset[str], set[int]] = defaultdict(set)
    holders: dict[frozenset[str], set[int]] = defaultdict(set)
    for site, own in at_site.items():
        written = {code: forms.form(texts[code]) for code in own}
        form, count = Counter(written.values()).most_common(1)[0]
        if count >= max(_FEWEST_TO_SHOW_A_FORM, 0.8 * len(own)):
            # An identifier of another form, such as ANON, says nothing about the usual ones.
            by_form[form].update(code for code in own if written[code] == form)
            holders[form].add(site)
    example, unmatched = list[int](), set[int]()
    for pair in combinations(by_form, 2):
        one, other = ({person[code] for code in by_form[form]} for form in pair)
        if not show_a_match(len(one & other), min(len(one), len(other))):
            example = example or [min(by_form[form]) for form in pair]
            unmatched |= min((holders[form] for form in reversed(pair)), key=len)
    return example, unmatched
