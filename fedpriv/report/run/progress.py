"""Curves over the rounds. A template draws them, so a run without attacks needs no matplotlib."""

import math
from collections.abc import Sequence

from fedpriv.report.page import Figure, render
from fedpriv.report.run import utility
from fedpriv.results import RoundResult

MAX_POINTS = 200


def progress_figures(
    rounds: Sequence[RoundResult],
    metric: str,
    baseline: float | None = None,
    start: float | None = None,
) -> list[Figure]:
    """`start` is the value before training. It is drawn in place of the baseline."""
    if len(rounds) < 2:
        return []
    shown = [*rounds[: -1 : math.ceil(len(rounds) / MAX_POINTS)], rounds[-1]]
    scale, suffix = (100, " (%)") if metric.endswith("accuracy") else (1, "")
    # The axis starts at 0, so a metric that can be negative is drawn at 0 there.
    points = [(each.round, scale * max(each.utility, 0)) for each in shown]
    highest = max(scale, *(value for _, value in points))
    lines, name = {"": points}, utility.name(metric)
    label, reference = ("baseline", baseline) if start is None else ("before training", start)
    if reference is not None:
        level = scale * max(reference, 0)
        lines = {"model": points, label: [(points[0][0], level), (points[-1][0], level)]}
        highest = max(highest, level)
    caption = f"The global model's {name} on the test records."
    caption += " Values below 0 are drawn at 0." * any(each.utility < 0 for each in shown)
    figures = [Figure(metric, caption, _draw(lines, f"Test {name}{suffix}", highest))]
    spent = {
        unit: [(each.round, each.epsilon[unit]) for each in shown if unit in each.epsilon]
        for unit in rounds[-1].epsilon
    }
    if spent:
        top = max(value for points in spent.values() for _, value in points)
        caption = "An upper bound on ε so far, against the public. The final proof may be tighter."
        figures.append(Figure("epsilon", caption, _draw(spent, "ε spent", top)))
    return figures


def _draw(lines: dict[str, list[tuple[int, float]]], label: str, top: float) -> str:
    last = max(points[-1][0] for points in lines.values())
    return render(
        "progress.svg",
        lines=lines,
        label=label,
        across=_ticks(max(last, 1), least_step=1),
        up=_ticks(min(max(top, 1e-9), 1e300), least_step=0),
    )


def _ticks(top: float, least_step: float) -> list[float]:
    """Round numbers from 0 that reach `top` in at most five steps."""
    power = 10.0 ** math.floor(math.log10(top / 5))
    step = max(least_step, next(k * power for k in (1, 2, 5, 10, 20) if 5 * k * power >= top))
    return [index * step for index in range(math.ceil(top / step - 1e-9) + 1)]
