"""Split names into words, and know the usual synonyms of column names and of values."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

Likeness = Literal["spelling", "synonym", "similar", "unrelated", "contrary"]

_PERSON = re.compile(
    r"(patient|pat|pt|person|subject|subj|participant|customer|user|member)"
    r" ?(id|identifier|no|nr|nbr|num|number|key|code|#)"
    r"|patient|person|subject|participant|customer|user"
    r"|mrn|pid|pidnum|usubjid|(medical record|nhs) (number|no)"
)
_COLUMN_SYNONYMS = (
    "sex|gender|geschlecht|sexe|sexo",
    "age|alter|edad",
    "label|target|class|outcome|y",
    "race|ethnic group",
    "weight|wt|body weight|gewicht",
    "height|ht|body height|stature",
    "length stay|los|time hospital|stay|hospital stay",
    "bmi|body mass index",
    "dob|date birth|birth date|birthdate",
    "encounter id|visit id|admission id|stay id|episode id",
    "sbp|systolic|systolic bp|systolic blood pressure|bp sys|sys bp",
    "dbp|diastolic|diastolic bp|diastolic blood pressure|bp dia|dia bp",
    "hr|heart rate|pulse",
    "temp|temperature|body temperature|body temp",
    "chol|cholesterol|total cholesterol",
    "glucose|blood glucose|blood sugar",
    "hb|hgb|haemoglobin|hemoglobin",
    "hba 1 c|a 1 c",
    "smoker|smoking|smokes|smoking status",
    "zip|zip code|zipcode|postcode|postal code",
    "occupation|job|profession",
    "diagnosis|dx",
    "died|death|dead|deceased",
)
_VALUE_SYNONYMS = (
    "m|male|man|men|männlich|homme",
    "f|female|woman|women|w|weiblich|femme",
    "white|caucasian",
    "black|african american|black or african american",
    "hispanic|latino|hispanic or latino",
    "unknown|unk|not known|unknown/invalid|not recorded|not stated",
    "dead|died|deceased|expired",
    "alive|living|survived",
    "us|usa|united states|united states of america",
    "uk|united kingdom",
)
_NO = frozenset(("0", "no", "n", "false", "f", "nein", "non", "negative", "neg", "absent"))
_YES = frozenset(("1", "yes", "y", "true", "t", "ja", "oui", "si", "positive", "pos", "present"))
_FILLERS = frozenset(("of", "in", "per", "the", "at"))
_COUNTS = frozenset(("n", "no", "nr", "num", "nbr", "number", "count", "cnt"))
UNIT_WORDS = frozenset(
    """kg kgs lb lbs pounds g grams cm mm m inches inch ft c f celsius fahrenheit h hr hrs hours
    d days weeks months years yrs minutes mins mg dl l mmol umol mmhg kpa pct percent""".split()  # noqa: SIM905
)
_CONTRASTS = tuple(
    frozenset(each.split())
    for each in (
        "min max mean median minimum maximum sd std error worst",
        "left right",
        "pre post before after baseline final",
        "first second third last",
        "start end stop",
        "low high lower upper",
        "systolic diastolic sbp dbp sys dia",
        "hdl ldl",
        "admission discharge",
        "inpatient outpatient emergency",
        "gain loss",
        "mother father maternal paternal",
        "i ii iii iv v",
    )
)


@lru_cache(maxsize=65536)
def words(name: str) -> tuple[str, ...]:
    """In lower case and without accents, split at punctuation, capitals and digits."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=\D)(?=\d)|(?<=\d)(?=\D)", " ", plain[:200])
    found = re.findall(r"[^\W_]+|#", spaced.casefold())
    return tuple("mean" if word in ("avg", "average") else word for word in found)


def phrase(name: str) -> str:
    return " ".join(words(name))


def names_a_person(name: str) -> bool:
    return bool(_PERSON.fullmatch(phrase(name)))


def are_contrary(first: str, second: str) -> bool:
    """Whether the two differ in a number or in a word such as left and right."""
    one, other = set(words(first)), set(words(second))
    digits = [{word for word in each if word.isdigit()} for each in (one, other)]
    if all(digits) and digits[0] != digits[1]:
        return True
    return any(
        (a := group & one) and (b := group & other) and not _are_short_and_long(a, b)
        for group in _CONTRASTS
    )


def column_likeness(first: str, second: str) -> Likeness:
    one, other = _subject(first), _subject(second)
    if "".join(words(first)) == "".join(words(second)) or sorted(one) == sorted(other):
        return "spelling"
    if names_a_person(first) and names_a_person(second):
        return "synonym"
    if any({" ".join(one), " ".join(other)} <= set(each.split("|")) for each in _COLUMN_SYNONYMS):
        return "synonym"
    if are_contrary(first, second):
        return "contrary"
    short, long = sorted((one, other), key=lambda each: (len(each), len("".join(each))))
    is_part = bool(short) and all(any(_shortens(a, b) for b in long) for a in short)
    initials = {"".join(word[0] for word in each) for each in (long, words(first), words(second))}
    initials.add("".join(word[0] for word in long[:-1]) + "".join(long[-1:]))
    is_acronym = len(short) == 1 and len(short[0]) > 1 and short[0] in initials
    is_misspelt = difflib.SequenceMatcher(None, "".join(one), "".join(other)).ratio() > 0.85
    return "similar" if is_part or is_acronym or is_misspelt else "unrelated"


def value_likeness(first: str, second: str) -> Likeness:
    one, other = _squashed(first), _squashed(second)
    if one == other:
        return "spelling"
    if any({one, other} <= set(map(_squashed, each.split("|"))) for each in _VALUE_SYNONYMS):
        return "synonym"
    if are_contrary(first, second):
        return "contrary"
    short, long = sorted((one, other), key=len)
    initials = {"".join(word[0] for word in words(each)) for each in (first, second)}
    # `Pediatrics-Neurology` is no long form of `Pediatrics`.
    is_one_word = len(short) <= 4 or len(words(first)) == len(words(second)) == 1
    is_short = short.isalpha() and ((is_one_word and long.startswith(short)) or short in initials)
    return "similar" if is_short else "unrelated"


def truth_values(values: Sequence[str]) -> dict[str, bool] | None:
    """What each value means, if the two are a word for no and a word for yes."""
    meanings = {
        value: phrase(value) in _YES
        for value in values[:3]
        if phrase(value) in _YES | _NO and not value.startswith("-")
    }
    is_pair = len(values) == len(set(meanings.values())) == 2
    return meanings if is_pair else None


def _subject(name: str) -> list[str]:
    """The words of a name, without its unit and words such as `of`."""
    kept = ["number" if word in _COUNTS else word for word in words(name) if word not in _FILLERS]
    while kept[1:] and kept[-1] in UNIT_WORDS and len(kept[-2]) > 1 and not kept[-2].isdigit():
        kept.pop()
    return kept


def _shortens(first: str, second: str) -> bool:
    """Whether one word is the other, its start, or the other with letters left out."""
    short, long = sorted((first, second), key=len)
    if len(short) < 2 or short[0] != long[0]:
        return short == long
    letters = iter(long)
    return all(letter in letters for letter in short)


def _are_short_and_long(one: frozenset[str], other: frozenset[str]) -> bool:
    pairs = [sorted((a, b), key=len) for a in one for b in other]
    return any(a == b or (len(a) > 2 and _shortens(a, b)) for a, b in pairs)


@lru_cache(maxsize=65536)
def _squashed(value: str) -> str:
    """Without spaces and punctuation, but for the signs that carry meaning, as in >8 or A-."""
    marked = re.sub(r"(?<=\d)\s*(?:-|–|to|,\s)\s*(?=\d)", "~", value.casefold())
    return "".join(re.findall(r"[^\W_]|[<>=≤≥+~]|^-|-$|(?<=\d)[.,/:](?=\d)", marked))
