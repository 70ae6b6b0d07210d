"""Estimates, subgroups and survival curves, as Matplotlib figures."""

from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from rpsm_bridge.errors import StudyError
from rpsm_bridge.report import messages
from rpsm_bridge.report.effects import list_subgroup_estimates
from rpsm_bridge.report.plots import BEFORE, CONTROL, create_row_figure
from rpsm_bridge.report.survival import plot_survival_curves
from rpsm_bridge.results.record import Record, get_primary_estimate, list_overall_estimates
from rpsm_bridge.runtime.formatting import suggest_name


class _ForestRow(NamedTuple):
    label: str
    estimate: float | None = None
    ci: list[float] | None = None
    colour: str = CONTROL
    is_heading: bool = False


def plot_estimates(record: Record) -> Figure:
    if not record.estimates:
        raise StudyError("This result is a design. `estimate_effects` gives its estimates.")
    primary = get_primary_estimate(record)
    rows = [
        _ForestRow(messages.format_label(row), row["estimate"], row["ci"])
        for row in list_overall_estimates(record)
        if row["measure"] == primary["measure"]
    ]
    if primary["measure"] != "restricted mean difference":
        rows.append(_ForestRow(*messages.get_naive_estimate(record), colour=BEFORE))
    term = primary["term"].capitalize()
    rows += [
        _ForestRow(f"{term}, {row['change']}", row["estimate"], row["ci"], BEFORE)
        for row in record.sweep
    ]
    return _plot_forest(record, [row for row in rows if row.estimate is not None])


def plot_subgroups(record: Record) -> Figure:
    if not record.subgroup_tests:
        raise StudyError("This result has no subgroups. List variables in `effects.subgroups`.")
    rows = [_ForestRow("All matched units", record.estimate, record.ci, "0.2")]
    for test in record.subgroup_tests:
        variable, p_value = test["variable"], test["p_value"]
        suffix = "" if p_value is None else f" (equal effects: {messages.format_p_clause(p_value)})"
        rows.append(_ForestRow(variable + suffix, is_heading=True))
        for row in list_subgroup_estimates(record, test):
            level = str(row["subgroup"]).removeprefix(f"{variable} = ")
            label = level + " (not estimated)" * (row["estimate"] is None)
            rows.append(_ForestRow(label, row["estimate"], row["ci"]))
    figure = _plot_forest(record, rows)
    figure.axes[0].axvline(record.estimate or 0, color="0.6", linestyle=":", linewidth=0.8)
    return figure


def plot_survival(record: Record, outcome: str | None = None) -> Figure:
    names = list_survival_outcomes(record)
    if not names:
        raise StudyError("This result has no survival outcome: `outcome: {time: ..., event: ...}`.")
    if (name := outcome or names[0]) not in names:
        raise StudyError(f"{name!r} is not a survival outcome. {suggest_name(name, names)}")
    return plot_survival_curves(
        [row for row in record.survival_curves if row["outcome"] == name],
        time_label=f"Time until {name}",
        estimand=record.primary_estimand,
        alpha=record.study["alpha"],
    )


def list_survival_outcomes(record: Record) -> list[str]:
    return list(dict.fromkeys(row["outcome"] for row in record.survival_curves))


def _plot_forest(record: Record, rows: list[_ForestRow]) -> Figure:
    primary = get_primary_estimate(record)
    figure, ax = create_row_figure([(row.label, row.is_heading) for row in rows], row_inches=0.3)
    for y, row in enumerate(rows):
        if row.estimate is not None:
            ax.plot(row.estimate, y, "o", color=row.colour)
        if row.ci:
            ax.hlines(y, row.ci[0], row.ci[1], color=row.colour)
    is_ratio = primary["scale"] == "log"
    ax.axvline(1 if is_ratio else 0, color="0.3", linewidth=0.8)
    if is_ratio:
        ax.set_xscale("log")
        low, high = ax.get_xlim()
        if high < 30 * low:  # A logarithmic locator would give at most one or two ticks.
            ax.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
        ax.xaxis.set_minor_locator(NullLocator())
        ax.xaxis.set_major_formatter("{x:g}")
    level = messages.format_level(record)
    ax.set_xlabel(f"{primary['measure'].capitalize()}, with {level} interval")
    return figure
