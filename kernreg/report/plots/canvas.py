"""The look that all plots share, set on each figure, since rcParams belong to the host."""

import math
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.text import Text
from matplotlib.ticker import (
    FixedLocator,
    FuncFormatter,
    Locator,
    LogLocator,
    MaxNLocator,
    NullLocator,
)

from kernreg.common.display import Quantity, percent
from kernreg.common.text import readable
from kernreg.report.results import Subject

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7"
PALE, GREY, INK = "#9ec9e2", "#6b7280", "#1f2933"

_WIDTH = 8.0
MAX_LABEL = 36
_MAX_TITLE = 76
# Ticks for a logarithmic axis: coarse ones, then fine ones.
_ROUND_VALUES = {
    "s": (
        [0.001, 0.01, 0.1, 1, 10, 60, 600, 3600, 36e3, 36e4, 36e5],
        [0.1, 0.3, 1, 3, 10, 30, 60, 180, 600, 1800, 3600, 10800, 36e3, 108e3, 36e4],
    ),
    "B": ([32.0**power for power in range(10)], [4.0**power for power in range(24)]),
}


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Notebooks show a figure by themselves only if pyplot has been set up."""
        return png(self)


def blank(height: float = 3.6) -> Axes:
    """The axes of a new figure of this height in inches."""
    figure = _Figure((_WIDTH, height), layout="constrained", facecolor="white")
    FigureCanvasAgg(figure)
    axes = figure.add_subplot(facecolor="white", axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(color=GREY, labelcolor=INK, labelsize=9.5)
    axes.grid(True, color="#e5e7eb", linewidth=0.7)
    return axes


def bar_chart(names: Sequence[object]) -> Axes:
    """Axes with one row for each name, the first at the top."""
    axes = blank(1.5 + 0.27 * len(names))
    labels = [readable(name, MAX_LABEL) for name in names]
    axes.set_yticks(range(len(names)), labels)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
    plain_numbers(axes.xaxis)
    return axes


def waste_chart(names: Sequence[object], requested: Any, unused: Any) -> Axes:
    """For each name, a bar of what it requested, beginning with the part that it did not use."""
    axes, places, used = bar_chart(names), range(len(names)), requested - unused
    axes.barh(places, unused, 0.68, color=ORANGE, label="requested and not used")
    bars = axes.barh(places, used, 0.68, left=unused, color=PALE, label="used")
    shares = [f"{percent(share)} used" for share in used / requested]
    axes.bar_label(bars, shares, padding=4, fontsize=9, color=INK)
    axes.set_xlim(0, 1.16 * requested.max())
    axes.locator_params("x", nbins=5)
    return axes


def finish(axes: Axes, title: str, subject: Subject) -> Figure:
    """Add the title and the legend, and make all text drawable."""
    figure: Any = axes.get_figure()
    remark = " (synthetic data)" if subject.synthetic else ""
    heading = readable(title, _MAX_TITLE - len(remark)) + remark
    figure.suptitle(heading, x=0.005, ha="left", fontsize=11.5, color=INK)
    for label in (axes.xaxis.label, axes.yaxis.label):
        label.set(color=INK, fontsize=10)
    if (count := len(axes.get_legend_handles_labels()[1])) > 1:
        figure.legend(
            loc="outside lower center",
            ncols=count if count <= 4 else 3,
            frameon=False,
            fontsize=9.5,
            labelcolor=INK,
        )
    for text in figure.findobj(Text):
        text.set(parse_math=False, usetex=False, text=_drawable(text))
    for axis in (axes.xaxis, axes.yaxis):
        if isinstance(axis.get_major_locator(), FixedLocator):  # their formatter holds the names
            axis.set_ticklabels([_drawable(label) for label in axis.get_ticklabels()])
    return figure


def _drawable(text: Text) -> str:
    """Characters that the font lacks are spelt out: as empty boxes, all names would look alike."""
    line = text.get_text()
    if line.isascii():
        return line
    font = get_font(findfont(text.get_fontproperties()))
    spelt = "".join(c if font.get_char_index(ord(c)) else ascii(c)[1:-1] for c in line)
    return readable(spelt, max(len(line), MAX_LABEL))


def png(figure: Figure, dots_per_inch: int = 160) -> bytes:
    """The figure as a PNG file's bytes."""
    file = BytesIO()
    figure.savefig(
        file,
        format="png",
        dpi=dots_per_inch,
        facecolor="white",
        transparent=False,
        metadata={"Software": None},
    )
    return file.getvalue()


def plain_numbers(axis: Axis, suffix: str = "") -> None:
    """Ticks without an offset or a power of ten in the corner, which readers overlook."""

    def tick(value: float, _: object) -> str:
        whole = 1000 <= abs(value) < 1e13 and value == round(value)
        return (f"{value:,.0f}" if whole else f"{value:z.8g}") + suffix

    axis.set_major_formatter(FuncFormatter(tick))


def whole_ticks(axis: Axis, most: int) -> None:
    """At most this many ticks, at whole numbers."""
    axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10], integer=True))


def spans_decades(values: np.ndarray) -> bool:
    """Whether the values are better shown on a log scale."""
    return bool(values.min() > 0 and values.max() > 30 * values.min())


def linear_axis(axis: Axis, label: str, quantity: Quantity, typical: float) -> float:
    """Label the axis in a suitable unit, and return what to divide values by."""
    unit, size = quantity.scale(typical)
    axis.set_label_text(f"{readable(label, 44)} ({unit})")
    plain_numbers(axis)
    return size


def log_axis(axis: Axis, label: str, quantity: Quantity, low: float, high: float) -> None:
    """Label an axis that is logarithmic and holds base units; each tick has the unit it needs."""
    ticks: list[float] = []
    for values in _ROUND_VALUES.get(quantity.unit or "", ()):
        if len(ticks) < 4:
            ticks = max(ticks, [value for value in values if low <= value <= high], key=len)
    locator: Locator
    if len(ticks) >= 2:
        locator = FixedLocator(ticks)
        units = ", ".join(dict.fromkeys(quantity.scale(tick)[0] for tick in ticks))
        axis.set_major_formatter(FuncFormatter(lambda value, _: quantity.show(value)))
    else:
        locator = LogLocator(subs=(1, 2, 5) if math.log10(high / low) < 3 else (1,))
        units = quantity.scale(0)[0]
        plain_numbers(axis)
    axis.set_major_locator(locator)
    axis.set_minor_locator(NullLocator())
    axis.set_label_text(f"{readable(label, 36)} ({units}; log scale)")
