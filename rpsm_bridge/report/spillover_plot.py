"""The outcome against the exposure, as a Matplotlib figure."""

import pandas as pd
from matplotlib.figure import Figure

from rpsm_bridge.errors import StudyError
from rpsm_bridge.report.plots import BEFORE, CONTROL, NotebookFigure
from rpsm_bridge.report.spillover import describe_exposure
from rpsm_bridge.results.record import Record


def plot_exposure(record: Record) -> Figure:
    if not (record.exposure and record.exposure["curve"]):
        raise StudyError(
            "This result has no exposure to plot. That needs `spillover`, or a treatment across a "
            "many-to-many link, and an estimate from 20 rows or more."
        )
    points = pd.DataFrame(record.exposure["curve"])
    raw, adjusted = points[~points.adjusted], points[points.adjusted]
    figure = NotebookFigure(figsize=(9, 3.8))
    figure.subplots_adjust(left=0.09, right=0.98, top=0.96, bottom=0.15)
    ax = figure.subplots()
    ax.plot(raw.exposure, raw.outcome, "o-", color=BEFORE, mfc="white", label="Unadjusted means")
    ax.plot(adjusted.exposure, adjusted.outcome, "o", color=CONTROL, label="Adjusted means")
    slope = next(row["estimate"] for row in record.estimates if row["term"] == "spillover")
    if slope is not None and len(adjusted):
        x, y = (
            adjusted[name] @ adjusted.rows / adjusted.rows.sum() for name in ("exposure", "outcome")
        )
        ends = points.exposure.agg(["min", "max"])
        ax.plot(
            ends, y + slope * (ends - x), color=CONTROL, linewidth=1, label="Spillover estimate"
        )
    label = describe_exposure(record.exposure)
    ax.set_xlabel(label[0].upper() + label[1:], parse_math=False)
    ax.set_ylabel(record.study["outcome"], parse_math=False)
    ax.legend(frameon=False, fontsize=8)
    ax.spines[["top", "right"]].set_visible(False)
    return figure
