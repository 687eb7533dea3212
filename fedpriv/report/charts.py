"""A common look for the figures that matplotlib draws. Importing this module takes a second."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

INK, GREY, BLUE, RED = "#1c2430", "#7a8594", "#1f5fa8", "#b3261e"
COLOURS = (BLUE, "#c2570c", "#0b7a64", "#8a3fa0", "#a88400", "#3d9bd1", "#c2437c", "#4d5560")
_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 10,
    "grid.color": "#e3e7ed",
    "legend.fontsize": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "fedpriv",
    "text.color": INK,
    # A name with two dollar signs is text, not a formula.
    "text.parse_math": False,
    "text.usetex": False,
}


def draw(paint: Callable[[Axes], None], height: float = 3.6) -> str:
    """The SVG of one chart. Its text stays text, and equal charts give equal bytes."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The reader's browser draws the text, with fonts that matplotlib may lack.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(4.8, height), layout="constrained")
        FigureCanvasSVG(figure)
        paint(figure.add_subplot())
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    svg = text.getvalue()
    return svg[svg.index("<svg") :]
