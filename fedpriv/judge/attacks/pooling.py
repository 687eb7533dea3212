"""Pool small victims into one game, where none of them alone could settle a verdict."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import median

from fedpriv.errors import InputError
from fedpriv.judge.attacks.loading import LoadedAttack
from fedpriv.judge.attacks.worst import worst
from fedpriv.judge.case import Case
from fedpriv.judge.finding import Finding
from fedpriv.judge.game import Game
from fedpriv.judge.runs import Runs
from fedpriv.judge.standards import held_to_standard
from fedpriv.verdicts import highest_reading

_ENOUGH_MEMBERS = 500  # about what `not_detected` takes
_MANY_VICTIMS = 4
_RISK_FOR_SINGLE_VICTIMS = 0.01


def set_up_games(loaded: LoadedAttack, cases: Sequence[Case]) -> list[Game]:
    """A game for each case. Where they are to be pooled, their cases have a `share`."""
    if len(cases) == 1 or not loaded.game.can_pool:
        return [loaded.game(case, loaded.question) for case in cases]
    try:
        apart = [loaded.game(case, loaded.question) for case in cases]
    except InputError:
        if len(pooled := _shared_games(loaded, cases)) < _MANY_VICTIMS:
            raise
        return pooled
    usual = median(game.members for game in apart)
    if usual >= _ENOUGH_MEMBERS:
        return apart
    pooled = _shared_games(loaded, cases)
    total = sum(game.members for game in pooled)
    # The victims may have to divide a few unseen records, and then gain nothing.
    gains = total >= 1.5 * usual and (len(pooled) >= _MANY_VICTIMS or total >= _ENOUGH_MEMBERS)
    return pooled if gains else apart


def _shared_games(loaded: LoadedAttack, cases: Sequence[Case]) -> list[Game]:
    games, confidence = [], 1 - _RISK_FOR_SINGLE_VICTIMS / len(cases)
    for place, case in enumerate(cases):
        with suppress(InputError):  # too few unseen records; `pooled` says how many are left out
            shared = replace(case, share=(place, len(cases)), confidence=confidence)
            games.append(loaded.game(shared, loaded.question))
    return games


def pooled(
    games: Sequence[Game], findings: Sequence[Finding], runs: Runs
) -> tuple[int | None, Finding]:
    """The finding about all the victims together, unless that would hide a leak about one."""
    singly = [(game.case.setting.victim, each) for game, each in zip(games, findings, strict=True)]
    if any(each.score is None for each in findings):
        return worst(singly)
    found = held_to_standard(games[0].pool(findings, runs), games[0])
    leaking = sum(each.verdict == "leaks" for each in findings)
    if leaking and found.verdict != "leaks":
        return worst(singly)
    assert games[0].case.share is not None
    asked, highest = games[0].case.share[1], max(each.score or 0 for each in findings)
    note = f"{len(games):,} small victims are pooled into one game."
    if leaking:
        note += f" {leaking:,} of them leak on their own, with scores up to {highest:.2f}."
    if asked > len(games):
        note += f" Another {asked - len(games):,} have too few unseen records, and were not tested."
    notes = dict.fromkeys([note, *found.notes, *(text for each in findings for text in each.notes)])
    metrics = {**found.metrics, "victims": len(games)}
    if leaking:
        _, gravest = worst([pair for pair in singly if pair[1].verdict == "leaks"])
        assert gravest.interval is not None
        highest_end = highest_reading(gravest.metric, gravest.interval, gravest.chance or 0)
        metrics |= {"worst_victim_score": gravest.score, "worst_victim_high": highest_end}
    found = replace(found, notes=list(notes), metrics=metrics, noticed=findings[0].noticed)
    if any(each.doubtful for each in findings):
        found = found.doubted("The attack on at least one victim is in doubt; see the notes above.")
    return None, found
