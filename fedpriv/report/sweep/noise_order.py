"""Keep one attack's verdicts in order across settings that differ in their noise alone.

More noise should not leak more. Where it seems to, and the intervals cannot tell the settings
apart, they are judged on their mean (the pooling of adjacent violators). Where they can, the
finding stands, and the settings with less noise are held to it too.
"""

import json
import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from fedpriv.report.sweep.pooled import Pooled, Standing
from fedpriv.results import AttackResult
from fedpriv.scenario import Scenario
from fedpriv.verdicts import REVERSIBLE, STATISTICAL, Verdict, allowing_for, verdict_of

NOISE_KEYS = ("target_epsilon", "noise_multiplier", "epsilon_per_parameter")
_ORDER: tuple[Verdict, ...] = ("not_detected", "inconclusive", "leaks")
_TOGETHER = "judged together with the same setting at another noise level"
_INHERITED = "a leak was found with more noise"


def noise_family(scenario: Scenario) -> str:
    """Equal for scenarios that differ only in the noise of their first Gaussian mechanism."""
    keys = scenario.model_dump(mode="json", exclude={"seed", "name", "limits", "evaluation"})
    mechanism = keys["privacy"]["dp_sgd"] or keys["privacy"]["client_dp"] or {}
    for key in NOISE_KEYS:
        mechanism.pop(key, None)
    return json.dumps(keys, sort_keys=True)


def reconcile(attacks: Sequence[Pooled]) -> list[Standing]:
    """The standing of each, given in order from the most noise to the least."""
    blocks: list[list[Pooled]] = []
    for attack in attacks:
        blocks.append([attack])
        while len(blocks) > 1 and _is_out_of_order_by_luck(*blocks[-2:]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    standings: list[Standing] = []
    leak: Standing | None = None
    for block in blocks:
        shared = _standing(block)
        for attack in block:
            note = "" if shared.verdict == attack.verdict else _TOGETHER
            standings.append(_held_to(leak, replace(shared, note=note)))
        if shared.verdict == "leaks":
            leak = standings[-1]
    return standings


def _held_to(leak: Standing | None, standing: Standing) -> Standing:
    if leak is None or standing.verdict == "leaks":
        return standing
    highest = None if standing.highest is None else max(standing.highest, leak.highest or 0)
    return Standing("inconclusive", highest, _INHERITED)


def _is_out_of_order_by_luck(noisier: list[Pooled], other: list[Pooled]) -> bool:
    both = noisier + other
    if not all(map(_is_a_matter_of_luck, both)) or len({len(each.results) for each in both}) > 1:
        return False
    first, second = _standing(noisier), _standing(other)
    is_worse = _ORDER.index(first.verdict) > _ORDER.index(second.verdict)
    is_higher = (first.highest or 0) > (second.highest or 0)
    return (is_worse or is_higher) and not _differ(_mean(noisier), _mean(other))


def _is_a_matter_of_luck(attack: Pooled) -> bool:
    """A copied record, a broken bound or an attack in doubt is never averaged away."""
    return not attack.is_doubtful and all(
        each.metric in STATISTICAL
        and each.score is not None
        and each.interval is not None
        and not each.exceeds_bound
        and "worst_victim_score" not in each.metrics
        and (each.verdict != "leaks" or _earned(each) == "leaks")
        for each in attack.results
    )


def _differ(first: Pooled, second: Pooled) -> bool:
    """Whether their means, or any seed's scores, are further apart than luck explains."""
    tests = first.attacks * first.settings * (len(first.results) + 1)
    for ours, theirs in zip(_spreads(first), _spreads(second), strict=True):
        width = math.hypot(*((high - low) / 2 for _, low, high in (ours, theirs)))
        gap = abs(ours[0] - theirs[0])
        if allowing_for(tests, gap, (gap - width, gap + width))[0] > 0:
            return True
    return False


def _spreads(attack: Pooled) -> list[tuple[float, ...]]:
    assert attack.score and attack.score.interval
    return [(attack.score.mean, *attack.score.interval), *map(_scored, attack.results)]


def _scored(result: AttackResult) -> tuple[float, ...]:
    assert result.score is not None and result.interval
    return result.score, *result.interval


def _standing(block: list[Pooled]) -> Standing:
    """That of the mean, but never better than the least noisy member's own."""
    own = block[-1].standing
    if len(block) == 1:
        return own
    mean = _mean(block).standing
    verdict = max(own.verdict, mean.verdict, key=_ORDER.index)
    return Standing(verdict, max(own.highest or 0, mean.highest or 0))


def _mean(block: list[Pooled]) -> Pooled:
    """Seed by seed. The runs share their records, so the mean's interval is not narrowed."""
    if len(block) == 1:
        return block[0]
    seeds = zip(*(attack.results for attack in block), strict=True)
    return replace(block[-1], results=[_mean_result(results) for results in seeds])


def _mean_result(results: Sequence[AttackResult]) -> AttackResult:
    score, low, high = map(statistics.fmean, zip(*map(_scored, results), strict=True))
    # Every member has the same control, but a run that leaks has skipped it.
    controlled = next((each for each in results if each.undefended_verdict), results[-1])
    mean = controlled.model_copy(update={"score": score, "interval": (low, high)})
    verdict = _earned(mean)
    is_held_back = mean.doubtful and verdict == "not_detected"
    return mean.model_copy(update={"verdict": "inconclusive" if is_held_back else verdict})


def _earned(result: AttackResult) -> Verdict:
    """The verdict of the interval alone."""
    assert result.score is not None and result.interval
    reversible = result.metric in REVERSIBLE
    return verdict_of(result.score, result.interval, result.chance or 0, reversible=reversible)
