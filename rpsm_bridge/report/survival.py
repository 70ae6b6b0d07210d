"""Weighted survival curves, as a Matplotlib figure."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from rpsm_bridge.estimation.survival_curves import CurvePoint
from rpsm_bridge.report.plots import CONTROL, TREATED, NotebookFigure

_MAX_COUNT_COLUMNS = 7


def plot_survival_curves(
    points: Sequence[CurvePoint], *, time_label: str, estimand: str, alpha: float
) -> Figure:
    """Plot both arms' curves with their intervals, above a table of the units at risk.

    Parameters
    ----------
    points
        The result of `estimate_survival_curves`.
    time_label
        The label of the horizontal axis, drawn as plain text.
    estimand, alpha
        The arguments that produced `points`, for the labels.

    Returns
    -------
    matplotlib.figure.Figure
        Lines join the grid's times, since the steps between them are not stored.
    """
    frame = pd.DataFrame(points).astype({"conf_low": float, "conf_high": float})
    figure = NotebookFigure(figsize=(9, 4.8))
    figure.subplots_adjust(left=0.12, right=0.96, top=0.96, bottom=0.27)
    ax = figure.subplots()
    grid = frame.time.unique()
    stride = next(size for size in (1, 2, 5) if len(grid) <= size * _MAX_COUNT_COLUMNS)
    ax.text(-0.04, -0.21, "Units at risk", transform=ax.transAxes, ha="right", fontsize=8)
    for is_treated, colour, name, y in (
        (True, TREATED, "Treated", -0.27),
        (False, CONTROL, "Controls", -0.33),
    ):
        rows = frame[frame.treated == is_treated]
        ax.plot(rows.time, rows.survival, color=colour, label=name)
        ax.fill_between(rows.time, rows.conf_low, rows.conf_high, color=colour, alpha=0.2, lw=0)
        style = {"color": colour, "fontsize": 8}
        ax.text(-0.04, y, name, style, transform=ax.transAxes, ha="right")
        for time, count in zip(rows.time[::stride], rows.at_risk[::stride], strict=True):
            ax.text(time, y, f"{count:,}", style, transform=ax.get_xaxis_transform(), ha="center")
    ax.margins(x=0)
    ax.set(xticks=grid[::stride], ylim=(0, 1.01), ylabel=f"Survival ({estimand} weights)")
    ax.set_xlabel(time_label, parse_math=False)
    ax.yaxis.set_major_formatter(lambda share, _: f"{share:.0%}")
    title = f"With pointwise {100 * (1 - alpha):g}% intervals"
    ax.legend(title=title, frameon=False, fontsize=8, title_fontsize=8)
    ax.spines[["top", "right"]].set_visible(False)
    return figure
