"""The look that all plots share, set on each figure, since rcParams belong to the host.

Only this module imports matplotlib, and only to draw: the terminal's text needs none.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from kernreg.common.display import Quantity, percent
from kernreg.common.text import readable
from kernreg.report.page import png
from kernreg.report.results import Subject

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7"
PALE, GREY, INK = "#9ec9e2", "#6b7280", "#1f2933"

_MAX_LABEL, _MAX_TITLE = 36, 76
# Ticks for a logarithmic axis: coarse ones, then fine ones.
_ROUND_VALUES = {
    "s": (
        [0.001, 0.01, 0.1, 1, 10, 60, 600, 3600, 36e3, 36e4, 36e5],
        [0.1, 0.3, 1, 3, 10, 30, 60, 180, 600, 1800, 3600, 10800, 36e3, 108e3, 36e4],
    ),
    "B": ([32.0**power for power in range(10)], [4.0**power for power in range(24)]),
}


@contextmanager
def needing_plot_extra() -> Iterator[None]:
    """Say what to install if an import fails."""
    try:
        yield
    except ModuleNotFoundError as error:
        error.add_note("Reports need the extra `plot`: pip install 'kernreg-jobs[plot]'")
        raise


def panels(count: int, height: float = 1.9, dates: bool = False) -> list[Any]:
    """A new figure's axes, one above the other, each of this height in inches."""
    with needing_plot_extra():
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
        from matplotlib.figure import Figure

    figure: Any = Figure((8.0, count * height), layout="constrained", facecolor="white")
    figure._repr_png_ = partial(png, figure)  # or notebooks show it only if pyplot is set up
    for axes in figure.subplots(count, sharex=True, squeeze=False)[:, 0]:
        axes.set(facecolor="white", axisbelow=True)
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(GREY)
        axes.tick_params(color=GREY, labelcolor=INK, labelsize=9.5)
        axes.grid(True, color="#e5e7eb", linewidth=0.7)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(plain_number)
            axis.label.set(color=INK, fontsize=10)
    if dates:
        ticks = AutoDateLocator()
        axes.xaxis.set(major_locator=ticks, major_formatter=ConciseDateFormatter(ticks))
    return list(figure.axes)


def blank(height: float = 3.6) -> Any:
    """The one axes of a new figure."""
    return panels(1, height)[0]


def bar_chart(names: Sequence[object], row: float = 0.27) -> Any:
    """Axes with one row for each name, the first at the top."""
    axes = blank(1.5 + row * len(names))
    axes.set_yticks(range(len(names)), [_drawable(readable(name, _MAX_LABEL)) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
    return axes


def bars(axes: Any, lengths: Any, texts: Sequence[str] = (), side: int = 0, **style: Any) -> None:
    """A bar in each row of a `bar_chart`, with a text at its end. `side` -1 or 1 fills half."""
    places = [row + 0.19 * side for row in range(len(lengths))]
    drawn = axes.barh(places, lengths, 0.38 if side else 0.68, **style)
    if texts:
        axes.bar_label(drawn, texts, padding=4, fontsize=9, color=INK)
        axes.set_xlim(0, 1.16 * axes.dataLim.x1)


def waste_chart(subject: Subject, requested: Any, unused: Any, title: str, axis: str) -> "Figure":
    """For each label of the two series, a bar of its request that begins with the unused part."""
    axes, used = bar_chart(requested.index), requested - unused
    bars(axes, unused, color=ORANGE, label="requested and not used")
    shares = [f"{percent(share)} used" for share in used / requested]
    bars(axes, used, shares, left=unused, color=PALE, label="used")
    axes.locator_params("x", nbins=5)
    return finish(axes, title, subject, xlabel=axis)


def finish(axes: Any, title: str, subject: Subject, **settings: Any) -> "Figure":
    """Add the title and the legend, apply `settings` to the axes, and make all text drawable."""
    axes.set(**settings)
    figure: Figure = axes.get_figure()
    remark = " (synthetic data)" if subject.synthetic else ""
    heading = readable(title, _MAX_TITLE - len(remark)) + remark
    figure.suptitle(heading, x=0.005, ha="left", fontsize=11.5, color=INK)
    if (count := len(axes.get_legend_handles_labels()[1])) > 1:
        style = {"frameon": False, "fontsize": 9.5, "labelcolor": INK}
        figure.legend(loc="outside lower center", ncols=count if count <= 4 else 3, **style)
    texts: list[Any] = figure.findobj(lambda artist: hasattr(artist, "set_parse_math"))
    for text in texts:
        text.set(parse_math=False, usetex=False, text=_drawable(text.get_text()))
    return figure


def _drawable(line: str) -> str:
    """Characters that the font lacks are spelt out: as empty boxes, all names would look alike."""
    from matplotlib.font_manager import FontProperties, findfont, get_font

    font = get_font(findfont(FontProperties()))
    spelt = "".join(c if font.get_char_index(ord(c)) else ascii(c)[1:-1] for c in line)
    return readable(spelt, max(len(line), _MAX_LABEL))


def plain_number(value: float, _: object = None) -> str:
    """A tick without an offset or a power of ten in the corner, which readers overlook."""
    whole = 1000 <= abs(value) < 1e13 and value == round(value)
    return f"{value:,.0f}" if whole else f"{value:z.8g}"


def linear_axis(axis: Any, label: str, quantity: Quantity, typical: float) -> float:
    """Label the axis in a suitable unit, and return what to divide values by."""
    unit, size = quantity.scale(typical)
    axis.set_label_text(f"{readable(label, 44)} ({unit})")
    return size


def log_axis(axis: Any, label: str, quantity: Quantity, low: float, high: float) -> float:
    """Make the axis logarithmic, and return 1: it holds base units, and each tick has its own."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log", f"{axis.axis_name}lim": (low, high)})
    axis.set_ticks([], minor=True)
    ticks: list[float] = []
    for values in _ROUND_VALUES.get(quantity.unit or "", ()):
        if len(ticks) < 4:
            ticks = max(ticks, [value for value in values if low <= value <= high], key=len)
    if len(ticks) >= 2:
        axis.set_ticks(ticks, [quantity.show(tick) for tick in ticks])
    else:
        ticks = [0]
        axis.get_major_locator().set_params(subs=(1, 2, 5) if high < 1000 * low else (1,))
        axis.set_major_formatter(plain_number)
    units = ", ".join(dict.fromkeys(quantity.scale(tick)[0] for tick in ticks))
    axis.set_label_text(f"{readable(label, 36)} ({units}; log scale)")
    return 1.0
