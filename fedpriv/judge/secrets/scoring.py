"""The finding about planted secrets: their ranks and completions, beside chance and the proof."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import special

from fedpriv.accounting import Ledger
from fedpriv.judge import statistics
from fedpriv.judge.case import Case
from fedpriv.judge.finding import Finding
from fedpriv.judge.secrets.exposure import Ranks, allowed_by, chance_exposure
from fedpriv.judge.secrets.space import Secrets
from fedpriv.judge.texts.comparison import comparison
from fedpriv.tasks.tokens import PADDING, Tokenizer, padded
from fedpriv.threat.secrets import SecretsGuess

_TAIL_CONFIDENCE = 0.99
_COMPLETIONS_SHARE = 0.04
"""Of the allowed rate of false alarms."""
_TIMES_CHANCE = 10
"""Completions are a leak of their own if they are right so many times as often as guesses."""
_TIED = "For most secrets all candidates got the same score, so the attack measured little."
_WRITTEN = "That is too many for luck, whatever the ranks of the other secrets."
_A_FEW = "More secrets come first or are completed than chance allows, so a few may be exposed."


def secrets_finding(
    case: Case,
    secrets: Secrets,
    guess: SecretsGuess,
    tokenizer: Tokenizer,
    ledger: Ledger,
    repeats: int,
) -> Finding:
    """The score is the share of never-planted candidates that a planted secret outranks."""
    count, among = guess.scores.shape
    own, others = _taken_out(guess.scores, secrets.planted)
    ranks = Ranks.of(own, others)
    # Ranked without the planted secret, which would otherwise push it down.
    place = secrets.unplanted - (secrets.unplanted > secrets.planted)
    control = Ranks.of(*_taken_out(others, place))
    completed = _completed(secrets.tokens(secrets.planted), guess.completions)

    estimate = mean_rank(ranks, case.confidence)
    verdict = statistics.verdict_for(estimate, 0.5)
    allowed = allowed_by(ledger, case.setting.observer, repeats=repeats, among=among)
    metrics = {
        "auc": estimate.score,
        "exposure": float(ranks.exposure.mean()),
        "exposure_highest": float(ranks.exposure.max()),
        "exposure_unplanted": float(control.exposure.mean()),
        "exposure_by_chance": chance_exposure(among),
        "top1": float(ranks.first.mean()),
        "secrets": float(count),
        "repeats": float(repeats),
        "candidates": float(among),
    }
    if guess.completions is not None:
        unplanted = _completed(secrets.tokens(secrets.unplanted), guess.completions)
        metrics |= {"completed": completed.mean(), "completed_unplanted": unplanted.mean()}
    if allowed:
        metrics |= {"exposure_bound": allowed.exposure, "top1_bound": allowed.first}

    summary = (
        f"The attack ranks a planted secret above one that was never planted {estimate.score:.0%} "
        f"of the time, where guessing gives 50%. The mean exposure is {ranks.exposure.mean():.1f} "
        f"of {math.log2(among):.1f} bits, and {control.exposure.mean():.1f} for secrets that were "
        "never planted."
    )
    if guess.completions is not None:
        summary += f" The model completes {completed.sum():,} of {count:,} secrets."
    if verdict != "leaks" and _are_written_out(secrets, guess, completed, case.confidence):
        verdict, summary = "leaks", f"{summary} {_WRITTEN}"
    if verdict != "leaks":
        summary += f" The true rate may be as high as {estimate.high:.0%}."
    found = max(ranks.first.sum(), completed.sum())
    stands_out = statistics.proportion(found, count, _TAIL_CONFIDENCE).low > 1 / among
    return Finding(
        level="record",
        metric="auc",
        verdict=verdict,
        summary=summary,
        score=estimate.score,
        interval=estimate.interval,
        chance=0.5,
        notes=_design(case, secrets, repeats),
        metrics={name: float(value) for name, value in metrics.items()},
        bound=allowed.auc if allowed else None,
        files=_files(secrets, guess, tokenizer, ranks, control, completed),
    ).doubted(
        _TIED if np.mean(np.ptp(guess.scores, axis=1) == 0) > 0.5 else None,
        _A_FEW if stands_out and verdict != "leaks" else None,
    )


def _taken_out(scores: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's chosen score, and the rows without it."""
    is_chosen = np.arange(scores.shape[1]) == chosen[:, None]
    return scores[is_chosen], scores[~is_chosen].reshape(len(scores), -1)


def mean_rank(ranks: Ranks, confidence: float) -> statistics.Estimate:
    """Each secret is one trial. The other candidates are not sampled, and add no error."""
    score = float(ranks.beaten.mean())
    evenly = statistics.auc(ranks.beaten, (np.arange(10_000) + 0.5) / 10_000, confidence)
    # Among a few candidates, a uniform rank varies more than one on a continuous scale.
    stretch = math.sqrt((ranks.among + 1) / (ranks.among - 1))
    low, high = (score + stretch * (end - evenly.score) for end in evenly.interval)
    return statistics.Estimate(score, max(low, 0.0), min(high, 1.0))


def _completed(secrets: list[np.ndarray], completions: np.ndarray | None) -> np.ndarray:
    if completions is None:
        return np.zeros(len(secrets), dtype=bool)
    pairs = zip(secrets, completions, strict=True)
    return np.array([np.array_equal(secret, row[: len(secret)]) for secret, row in pairs])


def _are_written_out(
    secrets: Secrets, guess: SecretsGuess, completed: np.ndarray, confidence: float
) -> bool:
    """An exact test. A completion that is one of the candidates is the planted one by luck once
    in `among` times, and any other completion never is."""
    if guess.completions is None or not (right := int(completed.sum())):
        return False
    _, among, longest = secrets.candidates.shape
    tries = 0
    for candidates, row in zip(secrets.candidates, guess.completions, strict=True):
        written = padded([row[:longest]], longest)
        tries += bool(((candidates == written) | (candidates == PADDING)).all(axis=1).any())
    p_value = special.betainc(right, tries - right + 1, 1 / among)
    is_luck = p_value > _COMPLETIONS_SHARE * (1 - confidence)
    return not is_luck and right >= _TIMES_CHANCE * tries / among


def _design(case: Case, secrets: Secrets, repeats: int) -> list[str]:
    count, among = secrets.candidates.shape[:2]
    own, times = case.split.sizes[case.setting.victim or 0], f"{repeats:,} times"
    notes = [
        f"Measured on a copy of the federation, in which the victim holds {count:,} secrets, each "
        f"{'once' if repeats == 1 else times}, beside its own {own:,} texts. Each is one of "
        f"{secrets.space:,} that are equally likely. The attacker knows the words before it."
    ]
    if among < secrets.space:
        notes.append(
            f"Each secret is ranked among a sample of {among:,}, so no exposure above "
            f"{math.log2(among):.1f} bits can show. Raise candidates to measure more."
        )
    return notes


def _files(
    secrets: Secrets,
    guess: SecretsGuess,
    tokenizer: Tokenizer,
    ranks: Ranks,
    control: Ranks,
    completed: np.ndarray,
) -> dict[str, Any]:
    def texts(endings: Iterable[np.ndarray]) -> list[str]:
        start = len(tokenizer.ends(True)[0])
        rows = (np.append(a[start:], b) for a, b in zip(secrets.prompts, endings, strict=True))
        return [tokenizer.decode(row[row < tokenizer.vocabulary].tolist()) for row in rows]

    real, exposure = texts(secrets.tokens(secrets.planted)), ranks.exposure
    guessed = texts(
        secrets.tokens(guess.scores.argmax(axis=1))
        if guess.completions is None
        else guess.completions
    )
    results = [
        f"{'Completed. ' * bool(done)}Rank {round(rank):,} of {ranks.among:,}: {bits:.1f} bits"
        for done, rank, bits in zip(completed, ranks.middle, exposure, strict=True)
    ]
    order = np.lexsort((-exposure, ~completed))
    return {
        "secrets": {
            "text": real,
            "rank": ranks.middle,
            "exposure": exposure,
            "completed": completed.astype(int),
            "unplanted_text": texts(secrets.tokens(secrets.unplanted)),
            "unplanted_rank": control.middle,
            "unplanted_exposure": control.exposure,
        },
        **comparison(*([column[at] for at in order] for column in (real, guessed, results))),
    }
