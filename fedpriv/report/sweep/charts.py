"""A sweep's figures: utility and leakage against ε, leakage against utility, and the sites."""

import math
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from fedpriv.report import charts, wording
from fedpriv.report.page import Figure
from fedpriv.report.sweep.groups import Group, main_metric
from fedpriv.report.sweep.noise_order import NOISE_KEYS
from fedpriv.report.sweep.pooled import Pooled
from fedpriv.report.sweep.recommendation.decision import Recommendation
from fedpriv.report.sweep.recommendation.exposure_text import shortened
from fedpriv.report.sweep.spread import Spread
from fedpriv.report.threats import Opponent

MAX_FIGURES = 40
_MOST_SITES = 30
_PUBLIC = Opponent("public")
_MARKERS = "osD^vPX*"


class Point(NamedTuple):
    across: float | None
    """None stands for no guarantee."""
    up: Spread
    bound: float | None = None
    chance: float | None = None


Series = dict[str, list[Point]]


@dataclass(frozen=True)
class _Chart:
    name: str
    caption: str
    across: str
    up: str
    point: Callable[[Group], Point | None]
    is_epsilon: bool = True
    floor: str = "chance"
    """What the points' `chance` stands for."""


def sweep_figures(groups: list[Group]) -> list[Figure]:
    figures = (figure for chart in _charts(groups) for figure in _figures(chart, groups))
    return list(islice(figures, MAX_FIGURES))


def site_figures(decision: Recommendation, metric: str) -> list[Figure]:
    """Each site's score under the described setting, beside that of its own model."""
    sites = [each for each in decision.sites if each.utility][:_MOST_SITES]
    if not sites:
        return []

    def paint(axes: Axes) -> None:
        scores = {"Joined": [s.utility for s in sites], "Alone": [s.alone for s in sites]}
        for index, (name, values) in enumerate(scores.items()):
            known = {at + 0.3 * index - 0.15: each for at, each in enumerate(values) if each}
            colour = charts.COLOURS[index]
            for at, each in known.items():
                axes.plot(each.interval or (), [at] * len(each.interval or ()), color=colour)
            if known:
                means = [each.value for each in known.values()]
                axes.plot(means, list(known), _MARKERS[index], color=colour, label=name)
        axes.set_yticks(range(len(sites)), [shortened(each.name, 22) for each in sites])
        axes.set(xlabel=f"Model's {metric}", ylim=(len(sites) - 0.5, -0.5))
        axes.figure.legend(loc="outside lower left", ncols=2)

    caption = f"The model at each site, under {decision.described}."
    return [Figure("sites", caption, charts.draw(paint, height=1.6 + 0.3 * len(sites)))]


def _charts(groups: list[Group]) -> Iterator[_Chart]:
    def is_proved(unit: str, opponent: Opponent = _PUBLIC) -> bool:
        return any(group.against(unit, opponent) for group in groups)

    metric = main_metric(groups)
    by_record = "person" if is_proved("person") else "record"
    for unit in (by_record, "participant"):
        if is_proved(unit):
            yield _utility_chart(unit, metric)
            if metric == "accuracy":
                yield _loss_chart(unit)
    attacks = {name: pooled for group in groups for name, pooled in group.attacks.items()}
    for pooled in attacks.values():
        attack = pooled.first
        preferred = ["participant"] * (attack.level == "participant") + [by_record]
        if unit := next((each for each in preferred if is_proved(each, Opponent.of(attack))), ""):
            yield _leakage_chart(pooled, unit)
            if "advantage" in attack.metrics:
                yield _advantage_chart(pooled, unit)
        yield _trade_chart(pooled, metric)


def _utility_chart(unit: str, metric: str) -> _Chart:
    def point(group: Group) -> Point | None:
        # A language model that knows nothing would lie far outside the chart.
        own = group.usefulness
        utility, baseline = group.utility, own.before_training or own.baseline
        return utility and Point(group.epsilon(unit, "public"), utility, chance=baseline)

    caption = f"The model's {metric} against the proved ε. The baseline knows nothing"
    caption += " of these texts: it is the pretrained model." if metric == "perplexity" else "."
    across, up = _axis(unit, _PUBLIC), f"Model's {metric}"
    return _Chart(f"utility-{unit}", caption, across, up, point, floor="baseline")


def _loss_chart(unit: str) -> _Chart:
    def point(group: Group) -> Point | None:
        loss = group.accuracy_loss
        return loss and Point(group.epsilon(unit, "public"), loss)

    caption = "The share of the accuracy without privacy that each setting gives up."
    return _Chart(f"accuracy-loss-{unit}", caption, _axis(unit, _PUBLIC), "Accuracy loss", point)


def _leakage_chart(sample: Pooled, unit: str) -> _Chart:
    attack = sample.first

    def point(group: Group) -> Point | None:
        if (pooled := group.attacks.get(attack.id)) is None or pooled.score is None:
            return None
        return Point(_epsilon(group, unit, pooled), pooled.score, pooled.bound, pooled.chance)

    caption = f"{attack.id}: leakage at the {attack.level} level against the proved ε."
    metric = f"Attacker's {sample.score_name}"
    return _Chart(f"{attack.id}-epsilon", caption, _axis(unit, Opponent.of(attack)), metric, point)


def _advantage_chart(sample: Pooled, unit: str) -> _Chart:
    attack = sample.first

    def point(group: Group) -> Point | None:
        if (pooled := group.attacks.get(attack.id)) is None:
            return None
        opponent, advantage = Opponent.of(pooled.first), pooled.metric("advantage")
        # An attack that has no proved bound on its score has none on its advantage either.
        proof = group.against(attack.level, opponent) if pooled.bound is not None else None
        is_by_person = any("person" in wording.levels(each) for each in group.finished)
        bound = proof.max_advantage if proof and not is_by_person else None
        return advantage and Point(_epsilon(group, unit, pooled), advantage, bound, 0.0)

    caption = f"{attack.id}: the attacker's advantage against the proved ε."
    across = _axis(unit, Opponent.of(attack))
    return _Chart(f"{attack.id}-advantage", caption, across, "Advantage (TPR − FPR)", point)


def _trade_chart(sample: Pooled, scored_by: str) -> _Chart:
    attack = sample.first

    def point(group: Group) -> Point | None:
        pooled, utility = group.attacks.get(attack.id), group.utility
        if pooled is None or pooled.score is None or utility is None:
            return None
        return Point(utility.mean, pooled.score, chance=pooled.chance)

    caption = (
        f"{attack.id}: leakage against the model's {scored_by}. Lower and further right is better."
    )
    metric = f"Attacker's {sample.score_name}"
    return _Chart(
        f"{attack.id}-accuracy", caption, f"Model's {scored_by}", metric, point, is_epsilon=False
    )


def _epsilon(group: Group, unit: str, attack: Pooled) -> float | None:
    guarantee = group.against(unit, Opponent.of(attack.first))
    return guarantee.epsilon if guarantee else None


def _axis(unit: str, opponent: Opponent) -> str:
    return f"Proved ε for a {unit}, against {opponent.name()}"


def _figures(chart: _Chart, groups: list[Group]) -> Iterator[Figure]:
    """A line joins settings that differ only in noise. Many lines take several figures."""
    series: Series = {}
    for group in groups:
        rest = {key: value for key, value in group.point.items() if not key.endswith(NOISE_KEYS)}
        if point := chart.point(group):
            series.setdefault(
                Group(group.variant, rest, [], object_names=group.object_names).label, []
            ).append(point)
    lines = list(series.items())
    figures = -(-len(lines) // len(charts.COLOURS))
    size = -(-len(lines) // figures) if lines else 1
    for start in range(0, len(lines), size):
        part = dict(lines[start : start + size])
        name = f"{chart.name}-{start // size + 1}" if start else chart.name
        yield Figure(name, chart.caption, _draw(chart, part))


def _draw(chart: _Chart, series: Series) -> str:
    points = [point for line in series.values() for point in line]
    labels = [textwrap.shorten(label, 62, placeholder="…") for label in series]
    columns = 2 if max(map(len, labels)) < 26 else 1

    def paint(axes: Axes) -> None:
        place = _epsilon_axis(axes, points) if chart.is_epsilon else lambda value: value or 0.0
        keys = [_line(axes, line, place, index) for index, line in enumerate(series.values())]
        names = list(labels)
        if any(point.bound is not None for point in points):
            keys += axes.plot([], [], "--_", color=charts.INK, linewidth=1)
            names.append("Proved bound")
        if chances := [point.chance for point in points if point.chance is not None]:
            keys.append(axes.axhline(sum(chances) / len(chances), color=charts.GREY, linestyle=":"))
            names.append(
                chart.floor.capitalize() if len(set(chances)) == 1 else f"Mean {chart.floor}"
            )
        axes.set(xlabel=chart.across, ylabel=chart.up)
        axes.figure.legend(keys, names, loc="outside lower left", ncols=columns)

    return charts.draw(paint, height=3 + 0.2 * math.ceil((len(series) + 2) / columns))


def _epsilon_axis(axes: Axes, points: list[Point]) -> Callable[[float | None], float]:
    """Powers of ten, with a place of its own on the right for no guarantee."""

    def power(epsilon: float) -> float:
        return math.log10(max(epsilon, 1e-4))

    powers = [power(point.across) for point in points if point.across is not None] or [0.0]
    low, high = min(powers), max(powers)
    decades = range(math.floor(low), math.ceil(high) + 1, 1 + int(high - low) // 7)
    steps = (1, 2, 5) if high - low < 2.1 else (1,)
    values = [step * 10.0**decade for decade in decades for step in steps]
    ticks = {
        power(value): f"{value:g}" for value in values if low - 0.4 < power(value) < high + 0.4
    }
    right = max(high, *ticks, low + 0.5)
    nowhere = right + 0.18 * (right - low)
    if any(point.across is None for point in points):
        ticks[nowhere] = "none"
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.xaxis.set_minor_locator(NullLocator())
    return lambda epsilon: nowhere if epsilon is None else power(epsilon)


def _line(
    axes: Axes, line: list[Point], place: Callable[[float | None], float], index: int
) -> Line2D:
    colour = charts.COLOURS[index]
    line = sorted(line, key=lambda point: place(point.across))
    joined = [point for point in line if point.across is not None]
    axes.plot([place(p.across) for p in joined], [p.up.mean for p in joined], color=colour)
    bounded = [point for point in joined if point.bound is not None]
    across, bounds = [place(p.across) for p in bounded], [p.bound or 0.0 for p in bounded]
    axes.plot(across, bounds, "--_", color=colour, linewidth=1)
    # Settings without a guarantee stand a little apart, or they would hide each other.
    apart = 0.012 * (place(None) - min(axes.get_xticks())) * ((index + 1) // 2) * (-1) ** index
    across = [place(p.across) + (apart if p.across is None else 0) for p in line]
    for at, point in zip(across, line, strict=True):
        if point.up.low is not None and point.up.high is not None:
            axes.vlines(at, point.up.low, point.up.high, colour, linewidth=1)
    means = [point.up.mean for point in line]
    return axes.plot(across, means, _MARKERS[index], color=colour, markersize=5)[0]
