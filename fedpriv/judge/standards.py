"""What a verdict must mean, applied to every finding of every game and plugin.

`not_detected` needs power on both sides of chance, an attacker who knows the defence, independent
randomness and a positive control. Without one of them it becomes `inconclusive`, with the reason.
"""

from dataclasses import replace

from fedpriv.judge import statistics
from fedpriv.judge.caveats import defence_doubt
from fedpriv.judge.finding import Finding
from fedpriv.judge.game import Game
from fedpriv.judge.noise_doubt import noise_doubt
from fedpriv.judge.strategy_doubt import strategy_doubt
from fedpriv.threat import Setting
from fedpriv.verdicts import (
    AUDIT,
    MARGIN,
    NO_CREDIT,
    REVERSIBLE,
    STATISTICAL,
    is_below_chance,
    verdict_of,
)

_BACKWARDS = (
    "That is too far below chance to be luck: an attacker who reverses these answers does as far "
    "above it."
)
_ONE_DRAW = (
    "All of the attack's trials share one draw of the defence's noise, so they count as one. "
    "With another seed it may succeed: sweep over several."
)
_OWN_CODE = (
    "The attack does not adapt to what your own code does at the clients. One that does may "
    "learn more."
)
_NO_PROOF = (
    "No guarantee holds against a server that picks the weights, so other weights may reveal more."
)
_ORDINARY_WEIGHTS = (
    "This server sends ordinary weights, and the guarantee against it rules out next to nothing. "
    "Weights made for the attack may reveal more."
)
_VACUOUS_BOUND = 0.99
_NOTHING_TO_HIDE = "The same attack finds nothing without the defences either."


def held_to_standard(finding: Finding, game: Game) -> Finding:
    """Apply every rule but the positive control, which needs another run."""
    finding = _two_sided(finding)
    if game.hangs_on_one_draw() and _is_randomised(game.case.setting):
        finding = _as_one_trial(finding)
    if _has_unknown_client_code(game.case.setting) and not finding.is_bounded_near_chance:
        finding = finding.doubted(_OWN_CODE)
    if not finding.is_bounded_near_chance:
        finding = finding.doubted(strategy_doubt(game.case.setting))
    if not finding.is_bounded_near_chance and finding.metric != AUDIT:
        finding = finding.doubted(noise_doubt(game.case.setting))
    if game.case.setting.tampers and not finding.doubtful and finding.verdict != "leaks":
        finding = finding.doubted(_other_weights_doubt(finding, game))
    if game.case.setting.privacy.defence and finding.is_bounded_near_chance:
        return finding
    return finding.doubted(defence_doubt(game.case, game.question.watch))


def needs_control(finding: Finding) -> bool:
    """Whether a low score could still count for the defence: here, in a limit or in a sweep."""
    return finding.verdict != "leaks" and not finding.doubtful and finding.metric != AUDIT


def with_control(finding: Finding, control: Finding) -> Finding:
    """The defence gets credit only from an attack that reaches a verdict without it."""
    finding = replace(finding, control=control)
    if control.verdict == "not_detected":
        return replace(finding, notes=[*finding.notes, _NOTHING_TO_HIDE])
    if control.verdict == "leaks" or finding.is_bounded_near_chance:
        return finding
    # Where both are merely short of evidence, more seeds or a looser limit can still settle them.
    if finding.verdict == "inconclusive" and not control.doubtful:
        return finding
    reasons = (
        [control.summary] if control.score is None else [*control.notes[-1:]] * control.doubtful
    )
    return finding.doubted(" ".join([NO_CREDIT, *reasons]))


def _two_sided(finding: Finding) -> Finding:
    score, interval, chance = finding.score, finding.interval, finding.chance
    if score is None or interval is None or chance is None or finding.verdict == "leaks":
        return finding
    if finding.metric in REVERSIBLE and is_below_chance(score, interval, chance):
        return replace(finding, verdict="leaks", summary=f"{_first_sentence(finding)} {_BACKWARDS}")
    if finding.metric not in REVERSIBLE and interval[1] < chance:
        return finding.doubted("The attack does better on its control than on the real secret.")
    if finding.verdict == "not_detected" and verdict_of(score, interval, chance) != "not_detected":
        note = f"The interval reaches more than {MARGIN} from chance."
        return replace(finding, verdict="inconclusive", notes=[*finding.notes, note])
    return finding


def _other_weights_doubt(finding: Finding, game: Game) -> str | None:
    """A malicious server's failure rules out one choice of weights. Only noise limits the rest."""
    if finding.bound is None:
        return _NO_PROOF
    only_isolates = not game.case.attack.tampers
    return _ORDINARY_WEIGHTS if only_isolates and finding.bound >= _VACUOUS_BOUND else None


def _first_sentence(finding: Finding) -> str:
    """The rest of a summary may go on to say that no leak was shown."""
    return finding.summary.partition(". ")[0].rstrip(".") + "."


def _has_unknown_client_code(setting: Setting) -> bool:
    prepares = setting.privacy.aggregator is not None and setting.aggregator.overrides("prepare")
    return prepares or ":" in setting.training.clients


def _is_randomised(setting: Setting) -> bool:
    privacy = setting.privacy
    picks_at_random = privacy.selective is not None and privacy.selective.select != "largest"
    noised = setting.aggregator.adds_noise or any(each.adds_noise for each in set(setting.recipes))
    is_own = privacy.own_defence is not None or setting.traits.is_defence
    return noised or picks_at_random or is_own


def _as_one_trial(finding: Finding) -> Finding:
    """A leak stands, since it happened. But one trial hardly bounds what another draw may give."""
    if finding.is_bounded_near_chance:
        return finding
    if finding.interval and finding.metric in STATISTICAL and finding.metric not in REVERSIBLE:
        high = statistics.proportion(finding.score or 0, 1).high
        finding = replace(finding, interval=(finding.interval[0], max(finding.interval[1], high)))
    return finding if finding.verdict == "leaks" else finding.doubted(_ONE_DRAW)
