"""The report's plots. A search space's presenter may use `scatter` and `panels`, or make its own with `picture`."""

from __future__ import annotations

import io
import textwrap
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:  # workers import this module with their search space, and never plot
    import pandas as pd
    from matplotlib.figure import Figure
    from numpy.typing import NDArray

    from pointsea.analysis.layout import Layout

Picture = tuple[str, str]
"""A plot's title, and the plot as an SVG document."""

_BLUE, _ORANGE, _GREY = "#1f5f99", "#d9822b", "#9aa7b3"
RED, FAINT = "#d1342f", "#d5dde5"
MOST_COUNTED = 12  # classes of a confusion matrix whose cells show their counts
_MOST_NAMED = 50  # classes of a confusion matrix whose names fit its axes
_MOST_VECTORS = 500  # with more points, a scatter plot is quicker and smaller as pixels
_MOST_LABELLED = 25  # points of a Pareto front
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "pointsea",
    "text.parse_math": False,  # a name with $ in it is still text
    "axes.formatter.use_mathtext": False,
    "savefig.dpi": 150,  # of the parts that are pixels
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def picture[**Arguments](plot: Callable[Arguments, tuple[str, Figure]]) -> Callable[Arguments, Picture]:
    """Turn a function that returns a title and a matplotlib Figure into one that returns a `Picture` in our style."""

    @wraps(plot)
    def draw(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Picture:
        import matplotlib

        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text with its own fonts
            (title, figure), svg = plot(*args, **kwargs), io.StringIO()
            figure.suptitle(textwrap.fill(title, 56), fontsize=10)
            figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        return title, svg.getvalue()

    return draw


def _axes(height: float = 3.0, **labels: str) -> tuple[Figure, Any]:
    """Return a new figure of the report's width, and its one pair of axes."""
    from matplotlib.figure import Figure

    figure = Figure((4.4, height), layout="constrained")
    return figure, figure.add_subplot(**labels)


def _whole_ticks(axes: Any) -> None:
    """Put the ticks of the x axis at whole numbers."""
    from matplotlib.ticker import MaxNLocator

    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


@picture
def intervals(layout: Layout, column: int, most: int) -> tuple[str, Figure]:
    """Plot the first rows of a table's column with their intervals: differences from the base, or else the means."""
    lines = [line for line in layout.lines if line.cells[column]][:most]
    keys = ("delta", "delta_ci_low", "delta_ci_high") if layout.has_base else ("mean", "ci_low", "ci_high")
    what = "Δ, points" if layout.has_base else "mean, %"
    height = 1.1 + (0.22 if layout.has_base else 0.34) * len(lines)
    figure, axes = _axes(height, xlabel=f"{what} (95% interval; hollow: none)")
    for place, line in enumerate(lines):
        centre, low, high = (100 * np.array((line.cells[column] or {}).get(key), float) for key in keys)
        colour = _GREY if line.is_base else _BLUE
        fill = "white" if np.isnan(low) and not line.is_base else colour
        axes.plot([low, high], [place, place], color=_BLUE)
        axes.plot(0 if line.is_base else centre, place, "o", color=colour, markerfacecolor=fill, markersize=4)
    if layout.has_base:
        axes.axvline(0, color=_GREY, linewidth=0.8)
    names = [
        f"{line.factor} {line.value}" if layout.has_base else (line.cells[column] or {})["origin"] for line in lines
    ]
    axes.set_yticks(range(len(names)), [textwrap.fill(name, 30, max_lines=2, placeholder=" …") for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    return f"{layout.headings[column]}, {layout.split.replace('_', ', ')}", figure


@picture
def curves(title: str, epochs: pd.DataFrame, column: str, highlighted: set[tuple[str, str]]) -> tuple[str, Figure]:
    """Plot one column of the `epochs` table with a line for each trial. `highlighted` has (sweep, trial) pairs."""
    figure, axes = _axes(xlabel="epoch", ylabel={"loss": "training loss", "val_score": "validation score"}[column])
    x, y = epochs["epoch"].to_numpy(float), epochs[column].to_numpy(float)
    for key, rows in epochs.groupby(["sweep", "trial"], sort=False).indices.items():
        style = {"color": _ORANGE, "zorder": 3} if key in highlighted else {"color": _BLUE, "alpha": 0.4}
        axes.plot(x[rows], y[rows], marker="." if len(rows) < 10 else "", markersize=3, linewidth=1, **style)
    _whole_ticks(axes)
    return f"{title} (best config in orange)", figure


@picture
def scatter(title: str, groups: dict[str, tuple[Any, Any]], xlabel: str, ylabel: str) -> tuple[str, Figure]:
    """Plot points, given as (x values, y values) by the name of their group. Several groups get a legend."""
    figure, axes = _axes(xlabel=xlabel, ylabel=ylabel)
    marks = [axes.scatter(x, y, s=18, alpha=0.7, rasterized=len(x) > _MOST_VECTORS) for x, y in groups.values()]
    if all(type(value) is int for x, _ in groups.values() for value in x):
        _whole_ticks(axes)
    if len(groups) > 1:
        axes.legend(marks, [textwrap.fill(name, 36) for name in groups], fontsize=8)
    return title, figure


@picture
def panels(title: str, history: Any, titles: list[str], names: list[str]) -> tuple[str, Figure]:
    """Plot values against the epoch in small panels, three to a row.

    Args:
        title: The title of the whole figure.
        history: An array of shape [epochs, panels, lines].
        titles: The title of each panel.
        names: The name of each line, for the legend.
    """
    from matplotlib.collections import LineCollection
    from matplotlib.figure import Figure

    # All panels are drawn into one pair of axes, since making axes and their ticks is what takes matplotlib long.
    rows, epochs, pitch = -(-len(titles) // 3), len(history), np.array([1.15, 1.5])
    figure = Figure((4.4, 1.0 + rows))
    axes = figure.add_axes((0, 0.3 / (rows + 1), 1, (rows + 0.3) / (rows + 1)))
    axes.set(xlim=(-0.35, 3.4), ylim=(1.15 - 1.5 * rows, 1.3))
    axes.set_axis_off()
    corners = np.array([(place % 3, -(place // 3)) for place in range(len(titles))]) * pitch
    low, high = np.nanmin(history), np.nanmax(history)
    across = np.linspace(0.05, 0.95, epochs) if epochs > 1 else np.array([0.5])
    heights = 0.9 * (history - low) / (high - low or 1)
    lines = []
    for values in np.moveaxis(
        heights, 2, 0
    ):  # one line's [epochs, panels]. A row of NaN lifts the pen after each panel
        x, y = (
            np.vstack([part, [np.nan] * len(titles)]).T.ravel()
            for part in (across[:, None] + corners[:, 0], values + corners[:, 1])
        )
        lines += axes.plot(x, y, marker="." if epochs < 10 else "", markersize=3, linewidth=1)
    axes.add_collection(
        LineCollection(list(corners[:, None] + [(0, 1), (0, 0), (1, 0)]), colors="black", linewidths=0.8)
    )
    for place, ((left, bottom), heading) in enumerate(zip(corners, titles, strict=True)):
        axes.text(left + 0.5, bottom + 1.02, heading, ha="center")
        for height, value in ((0, low), (0.9, high)) if place % 3 == 0 else ():
            axes.text(left - 0.04, bottom + height, f"{value:.3g}", ha="right", va="center", fontsize=8)
        for x, epoch in {across[0]: 1, across[-1]: epochs}.items() if place + 3 >= len(titles) else ():
            axes.text(left + x, bottom - 0.05, str(epoch), ha="center", va="top", fontsize=8)
    style: dict[str, Any] = {"frameon": False, "columnspacing": 0.8, "handlelength": 1}
    figure.legend(lines, names, loc="lower center", ncols=min(6, len(names)), **style)
    return title, figure


class Axis(NamedTuple):
    """One objective in a plot: its label, each config's value, and 1 if higher is better or -1 if lower is."""

    label: str
    values: list[float]
    sign: int


@picture
def front(configs: pd.DataFrame, x: Axis, y: Axis) -> tuple[str, Figure]:
    """Plot rows of the table `configs` by two objectives, and label those on the Pareto front with their numbers."""
    figure, axes = _axes(3.4, xlabel=x.label, ylabel=y.label)
    points = configs.assign(x=x.values, y=y.values)
    rest, best = (
        points[~points["pareto"]],
        points[points["pareto"]].sort_values(["x", "y"], ascending=[x.sign < 0, y.sign < 0]),
    )
    axes.scatter(rest["x"], rest["y"], s=16, color=_GREY, alpha=0.7, rasterized=len(rest) > _MOST_VECTORS)
    joined = best[y.sign * best["y"] == (y.sign * best["y"]).cummax()]  # the others are there for a third objective
    axes.plot(joined["x"], joined["y"], color=_BLUE, linewidth=1)
    axes.plot(best["x"], best["y"], "o", color=_BLUE, markersize=5)
    axes.plot(*points.loc[points["best"], ["x", "y"]].to_numpy(float).T, "o", color=_ORANGE, markersize=7)
    places = list(best.groupby(["x", "y"])["config"])
    for place, numbers in places[:: 1 + (len(places) - 1) // _MOST_LABELLED]:
        text = ", ".join(map(str, numbers[:3])) + ", …" * (len(numbers) > 3)
        axes.annotate(text, place, xytext=(-4, 5), textcoords="offset points", ha="right", color=_BLUE)
    axes.margins(0.1)
    return "Pareto front in blue, chosen config in orange", figure


@picture
def confusion(title: str, matrix: NDArray[np.int64], names: Sequence[str]) -> tuple[str, Figure]:
    """Plot a confusion matrix [true class, predicted class]. A cell's colour is its share of its row."""
    from matplotlib.figure import Figure

    count, shares = len(names), matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    side = 3.2 if count <= 3 else 4.4 if count <= MOST_COUNTED or count > _MOST_NAMED else 6.4
    figure = Figure((side + 0.3, side), layout="constrained")
    axes = figure.add_subplot(xlabel="predicted", ylabel="truth")
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest" if count > _MOST_NAMED else "none")
    axes.spines[:].set_visible(False)
    named = range(0, count, 1 if count <= _MOST_NAMED else count // 12)
    labels = [names[label] if len(names[label]) <= 18 else f"{names[label][:17]}…" for label in named]
    size, is_crowded = 8 if len(labels) < 20 else 7, len(labels) * max(map(len, labels)) > 40
    slanted: Any = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    axes.set_xticks(named, labels, fontsize=size, **slanted)
    axes.set_yticks(named, labels, fontsize=size)
    for row, column in np.argwhere(matrix).tolist() if count <= MOST_COUNTED else ():
        value, colour = matrix[row, column], "white" if shares[row, column] > 0.55 else "black"
        text = f"{value / 1e6:.0f}M" if value >= 1e7 else f"{value / 1e3:.0f}k" if value >= 1e4 else str(value)
        axes.text(column, row, text, color=colour, ha="center", va="center", fontsize=9 if count <= 6 else 7)
    return f"{title} (shaded by share of the row)", figure


def class_colours(count: int) -> list[str]:
    """Return a colour for each of so many classes. Beyond 18, colours repeat."""
    from matplotlib import colormaps
    from matplotlib.colors import to_hex

    # The strong colours come first, and the greys are left for points without a label.
    colours = [to_hex(colormaps["tab20"](n)) for n in (*range(0, 20, 2), *range(1, 20, 2)) if n not in (14, 15)]
    return [colours[label % len(colours)] for label in range(count)]


@picture
def cloud(title: str, xyz: NDArray[np.float64], colours: NDArray[np.str_]) -> tuple[str, Figure]:
    """Plot points [points, 3] from obliquely above, with z up, each in its colour."""
    from matplotlib.figure import Figure

    turn, tilt = np.radians([30, 40])
    across, away = (xyz[:, :2] @ [[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]]).T
    up = away * np.sin(tilt) + xyz[:, 2] * np.cos(tilt)
    order = np.argsort(xyz[:, 2] * np.sin(tilt) - away * np.cos(tilt))  # nearer points are drawn over farther ones
    figure = Figure((4.2, 3.2))
    axes = figure.add_axes((0, 0, 1, 0.92), aspect="equal")
    axes.set_axis_off()
    axes.scatter(across[order], up[order], c=colours[order], s=11, linewidths=0, rasterized=True)
    return title, figure
