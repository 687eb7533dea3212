"""The figures of one run's attacks: ROC curves, and the audit's scale."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullLocator

from fedpriv.report import charts, wording
from fedpriv.report.run.roc import Roc

_CURVE_POINTS = 300
Mark = tuple[str, float | None]


def roc_chart(roc: Roc, bound: np.ndarray | None) -> str:
    """On log axes, where the few records that an attacker is sure of can be seen."""
    least = 10 ** np.floor(np.log10(1 / max(min(roc.false[-1], roc.true[-1]), 2)))
    # Below one non-member's share, no false-positive rate was measured.
    across = np.geomspace(1 / roc.false[-1], 1, _CURVE_POINTS)

    def paint(axes: Axes) -> None:
        axes.set(xscale="log", yscale="log", xlim=(least, 1), ylim=(least, 1.15))
        if bound is not None:
            axes.fill_between(bound[0], bound[1], 1, color=charts.RED, alpha=0.08, linewidth=0)
            axes.plot(*bound, color=charts.RED, linewidth=1.3, label="Proved bound")
        axes.plot(across, np.interp(across, roc.fpr, roc.tpr), linewidth=1.8, label="This attack")
        axes.plot([least, 1], [least, 1], "--", color=charts.GREY, linewidth=1, label="Chance")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:g}%"))
            axis.set_minor_locator(NullLocator())
        axes.set(xlabel="Non-members wrongly named (FPR)", ylabel="Members found (TPR)")
        axes.legend(loc="lower right")

    return charts.draw(paint)


def scale_chart(marks: Sequence[Mark], unit: str) -> str:
    """Measured values of ε, and last the proved one, on one axis."""

    def paint(axes: Axes) -> None:
        values = [value or 0.0 for _, value in marks]
        colours = [charts.BLUE] * (len(marks) - 1) + [charts.RED]
        bars = axes.barh([name for name, _ in marks], values, height=0.55, color=colours)
        texts = ["none" if value is None else wording.number(value) for _, value in marks]
        if (proved := marks[-1][1]) is not None:
            texts[-1] = wording.upper_bound(proved)
            axes.axvline(proved, color=charts.RED, linewidth=1, linestyle="--")
        axes.bar_label(bars, texts, padding=4)
        axes.set(xlim=(0, 1.2 * max(*values, 0.01)), xlabel=f"ε for a {unit}")
        axes.invert_yaxis()
        axes.grid(axis="y", visible=False)
        axes.tick_params(axis="y", length=0)

    return charts.draw(paint, height=0.7 + 0.42 * len(marks))
