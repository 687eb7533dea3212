"""Recognise a time of follow-up, with the column that says whether the event was seen."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from fedpriv.data.tables.sheet import column_key
from fedpriv.errors import InputError
from fedpriv.experiments.starter.columns import Column
from fedpriv.experiments.starter.names import phrase, truth_values
from fedpriv.experiments.starter.proposals import Proposal, quoted
from fedpriv.experiments.starter.subgroups import is_demographic
from fedpriv.scenario.schema import DataConfig

_UNIT = r"(days?|weeks?|months?|years?)"
_TIME = re.compile(
    rf"(t|time|duration|tenure|stop|{_UNIT}|(surv|survival|fu|follow ?up|os|dfs|pfs|rfs|rec|event"
    rf"|diff|obs) ?(time|{_UNIT})|survival|follow ?up|(time|{_UNIT}) (to|until) .+)"
    rf"( (in )?{_UNIT})?"
)
_EVENT = re.compile(
    r"e|d|delta|observed|(\w+ )?(event|status|death|dead|died|deceased|relapsed?|recurrence|failed"
    r"|failure|churn(ed)?)( event| observed| flag)?|fustat|cens\w*"
)
_OTHER_STATUS = re.compile(r"(marital|smoking|employment|insurance|\w*menopaus\w*|er|pr) status")
_SEEN = re.compile(r"\b(dead|died|death|deceased|event|relapsed?|recurred|progress\w*|failed)\b")
_NOT_SEEN = re.compile(r"\b(alive|living|censored|free|no)\b")
_LATER = re.compile(r"death|died|end|last|stop|rec(urrence)? ?date|relapse|censor|event")
_FEWEST_TIMES = 8


def propose_survival(
    columns: Mapping[str, Column], config: DataConfig, *, is_required: bool
) -> list[Proposal]:
    """Nothing, if the table does not look like survival data and the user has not said so."""
    every = list(columns.values())
    if config.label is None:
        times = [column for column in every if _is_time(column)]
    else:
        times = [each for each in every if column_key(each.name) == column_key(str(config.label))]
        if is_required and not times:
            return []  # the reader names the nearest column
        times = [each for each in times if is_required or _is_time(each)]
    if config.event is not None:
        if not times:
            raise InputError("--event: name the column with the time of follow-up as --label.")
        event = columns.get(column_key(config.event))
        time = min(times, key=lambda each: _apart(each, event, every) if event else 0)
        reason = ""
    elif pairs := sorted(_pairs(times, every, is_required), key=lambda pair: pair[0]):
        _, time, event, reason = pairs[0]
    elif is_required:
        raise InputError(
            "--task survival: name the time of follow-up with --label, and with --event the "
            "column that says whether the event was seen."
        )
    else:
        return []
    proposals = []
    if config.label is None:
        proposals.append(Proposal(("label",), time.name, "Its name suggests a time of follow-up."))
    if event is not None and len(event.values) == 2:
        condition, meaning = _condition(event, time)
        if condition != config.event and column_key(condition) != column_key(config.event or ""):
            proposals.append(Proposal(("event",), condition, f"{reason} {meaning}".strip()))
    if event is not None and not is_required:
        evidence = f"{quoted(time.name)} is a time, and {quoted(event.name)} says how it ended."
        proposals.append(Proposal(("task",), "survival", evidence))
    return [*proposals, *_later_columns(time, [c for c in every if c not in (time, event)])]


def _is_time(column: Column) -> bool:
    is_quantity = column.numbers is not None and len(column.values) >= _FEWEST_TIMES
    if not (is_quantity and _TIME.fullmatch(phrase(column.name)) and column.known.min() >= 0):
        return False
    # A calendar's year, month or day is no duration.
    span = float(column.known.min()), float(column.known.max())
    calendar = {"year": span[0] > 1800, "month": span[1] <= 12, "day": span[1] <= 31}
    return not calendar.get(phrase(column.name), False)


def _is_event(column: Column) -> bool:
    name = phrase(column.name)
    return len(column.values) == 2 and bool(
        _EVENT.fullmatch(name) and not _OTHER_STATUS.match(name)
    )


def _pairs(
    times: Sequence[Column], columns: Sequence[Column], is_required: bool
) -> Iterator[tuple[tuple[int, int, int], Column, Column, str]]:
    """Each time with each possible event, after a key that is least for the likeliest."""
    for time in times:
        for event in columns:
            if len(event.values) != 2 or event is time:
                continue
            apart, late = _apart(time, event, columns), -columns.index(time)
            if _censored_at_the_end(event, time):
                yield (
                    (0, apart, late),
                    time,
                    event,
                    "One of its values comes only at the last time.",
                )
            elif _is_event(event):
                yield (1, apart, late), time, event, "Its name suggests an event."
            elif is_required and apart <= 2 and not is_demographic(event.name):
                yield (2, apart, late), time, event, "It has two values, and is beside the time."


def _apart(time: Column, event: Column, columns: Sequence[Column]) -> int:
    """How far apart they stand. An event more often follows its time than comes before it."""
    step = columns.index(event) - columns.index(time)
    return 2 * abs(step) - (step > 0)


def _censored_at_the_end(event: Column, time: Column) -> str | None:
    """The value that a study's fixed end gave to all who were still followed."""
    if time.numbers is None or not time.values:
        return None
    is_last = time.numbers == time.known.max()
    for code, value in enumerate(event.values):
        has_it = event.codes == code
        if has_it.sum() >= 10 and is_last[has_it].mean() > 0.95 and is_last[~has_it].mean() < 0.2:
            return value
    return None


def _condition(event: Column, time: Column) -> tuple[str, str]:
    """`data.event`, and why that value is taken to mean that the event was seen."""
    first, second = event.values
    truths, name = truth_values(event.values), phrase(event.name)
    spelled = [
        v for v in event.values if _SEEN.search(phrase(v)) and not _NOT_SEEN.search(phrase(v))
    ]
    unseen = [v for v in event.values if _NOT_SEEN.search(phrase(v)) and not truths]
    if censored := _censored_at_the_end(event, time):
        seen, why = first if censored == second else second, ""
    elif len(spelled) == 1 or len(unseen) == 1:
        seen, why = (
            spelled[0] if len(spelled) == 1 else (first if unseen[0] == second else second),
            "",
        )
    elif truths and not name.startswith("cens"):
        seen, why = max(truths, key=truths.__getitem__), ""
    else:
        # Tables use `cens` in both senses, and 1 and 2 too. Events come sooner than censoring.
        means = [time.codes[(event.codes == code) & (time.codes >= 0)].mean() for code in (0, 1)]
        seen, why = event.values[int(np.argmin(means))], ", since its times are the shorter"
    is_plain = truths is not None and truths[seen]
    return (
        event.name if is_plain else f"{event.name} == {seen}",
        f"{quoted(seen)} is taken to mean that the event was seen{why}.",
    )


def _later_columns(time: Column, others: Sequence[Column]) -> Iterator[Proposal]:
    """What is known only when follow-up ends would give the outcome away."""
    for column in others:
        if column.is_date and _LATER.search(phrase(column.name)):
            evidence = "A date at the end of follow-up, which gives the time away."
        elif _is_time(column) and column.numbers is not None and time.numbers is not None:
            if (equal := float((column.numbers == time.numbers).mean())) < 0.2:
                continue
            evidence = f"Another end point: it equals the time in {equal:.0%} of the rows."
        elif _is_event(column):
            evidence = "It looks like another event, which is not known at the start."
        else:
            continue
        yield Proposal(("drop",), column.name, evidence, is_item=True)
