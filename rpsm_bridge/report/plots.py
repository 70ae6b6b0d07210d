"""Overlap and balance, as Matplotlib figures."""

from io import BytesIO

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rpsm_bridge.errors import StudyError
from rpsm_bridge.report import messages
from rpsm_bridge.results.record import Record

TREATED, CONTROL, BEFORE = "#D55E00", "#0072B2", "#999999"
_MAX_PANEL_LABELS = 15
_ROW_INCHES = 0.19


class NotebookFigure(Figure):
    """A figure that shows itself in a notebook, without pyplot."""

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def plot_overlap(record: Record) -> Figure:
    design_weights = record.weights[f"weight_{record.primary_estimand}"]
    units = record.units.assign(weight=design_weights).dropna(subset="score")
    # Clip outliers, which would compress the other scores into a few bins.
    low, high = units.score.quantile([0.01, 0.99])
    clipped_scores = units.score.clip(low - (high - low) / 2, high + (high - low) / 2)
    is_clipped = high > low and not clipped_scores.equals(units.score)
    units = units.assign(score=clipped_scores) if is_clipped else units
    # Round edges, since the exact range would disclose the scores of two units.
    edges = np.asarray(
        MaxNLocator(60).tick_values(units.score.min() - 1e-3, units.score.max() + 1e-3)
    )
    figure = NotebookFigure(figsize=(9, 3.4))
    figure.subplots_adjust(left=0.09, right=0.98, top=0.96, bottom=0.15)
    ax = figure.subplots()
    for group, sign, colour, name in ((1, 1, TREATED, "Treated"), (0, -1, CONTROL, "Controls")):
        rows = units[units.treated == group]
        before, after = (
            sign * 100 * np.histogram(rows.score, edges, weights=weights / weights.sum())[0]
            for weights in (np.ones(len(rows)), rows.weight)
        )
        ax.stairs(before, edges, fill=True, color=colour, alpha=0.25, label=f"{name}, before")
        ax.stairs(
            after,
            edges,
            color=colour,
            linewidth=1.5,
            label=f"{name}, {record.primary_estimand} weights",
        )
    ax.yaxis.set_major_formatter(lambda share, _: f"{abs(share):g}%")
    label_suffix = "; the end bars include scores beyond them" * is_clipped
    ax.set(xlabel=f"Propensity score (logit){label_suffix}", ylabel="Share of group")
    ax.legend(frameon=False, fontsize=8)
    ax.spines[["top", "right"]].set_visible(False)
    return figure


def plot_balance(record: Record, estimand: str = "ATO") -> Figure:
    """Label the most imbalanced covariates of each panel, and plot the others in one row."""
    rows = record.balance[record.balance.estimand == estimand]
    if rows.empty:
        raise StudyError(
            f"This result has no balance figures for {estimand!r}. List it under "
            "`effects.estimands`, and run with diagnostics."
        )
    rows = rows.assign(before=rows.smd_before.abs(), after=rows.smd_after.abs())
    lines: list[tuple[str, pd.DataFrame | None]] = []
    for (beyond, hops), panel in rows.groupby(["beyond", "hops"]):
        heading = "Own attributes" if not hops else f"{hops} hops" if hops > 1 else "1 hop"
        lines.append((f"{heading}, not matched on" if beyond else heading, None))
        panel = panel.loc[(panel.after + panel.before / 4).sort_values(ascending=False).index]
        labelled_count = len(panel) if len(panel) <= _MAX_PANEL_LABELS + 1 else _MAX_PANEL_LABELS
        lines += [
            (panel.covariate.iloc[index], panel.iloc[index : index + 1])
            for index in range(labelled_count)
        ]
        if labelled_count < len(panel):
            lines.append((f"{len(panel) - labelled_count} others", panel.iloc[labelled_count:]))
    figure, ax = create_row_figure([(name, part is None) for name, part in lines])
    points = pd.concat(part.assign(y=y) for y, (_, part) in enumerate(lines) if part is not None)
    ax.hlines(points.y.unique(), 0, 1, transform=ax.get_yaxis_transform(), color="0.93", zorder=0)
    ax.scatter(
        points.before, points.y, 20, "white", edgecolors=BEFORE, label="Before", clip_on=False
    )
    ax.scatter(points.after, points.y, 20, CONTROL, label="After", clip_on=False)
    ax.axvline(messages.SMD_LIMIT, color="0.3", linestyle="--", linewidth=0.8)
    ax.set(xlim=(0, None), xlabel=f"Absolute standardised difference ({estimand} weights)")
    ax.legend(
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=2,
        frameon=False,
        fontsize=8,
        borderaxespad=0,
    )
    return figure


def create_row_figure(
    labels: list[tuple[str, bool]], row_inches: float = _ROW_INCHES
) -> tuple[Figure, Axes]:
    """Create axes with a row per (text, is_heading) in `labels`, from top to bottom."""
    texts = [text if len(text) <= 95 else f"{text[:45]} ... {text[-45:]}" for text, _ in labels]
    margin, height = 0.3 + 0.062 * max(20, *map(len, texts)), row_inches * len(labels) + 0.85
    width = max(9, margin + 4.5)
    figure = NotebookFigure(figsize=(width, height))
    figure.subplots_adjust(
        left=margin / width, right=0.98, top=1 - 0.3 / height, bottom=0.55 / height
    )
    ax = figure.subplots()
    for y, (text, (_, is_heading)) in enumerate(zip(texts, labels, strict=True)):
        ax.text(
            -0.015,
            y,
            text,
            transform=ax.get_yaxis_transform(),
            ha="right",
            va="center",
            fontsize=8,
            fontweight="bold" if is_heading else "normal",
            parse_math=False,
        )
    ax.set(ylim=(len(labels) - 0.4, -0.6), yticks=[])
    ax.spines[["top", "right"]].set_visible(False)
    return figure, ax
