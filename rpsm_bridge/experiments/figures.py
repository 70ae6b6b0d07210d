"""False positives and false negatives against complexity."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from rpsm_bridge.experiments.trials import Experiment

_COLOURS = {"false positive": "#D55E00", "false negative": "#0072B2"}


def plot_experiment(rates: pd.DataFrame, experiment: Experiment, alpha: float) -> Figure:
    """Plot `rates` with a row per world and a column per method."""
    title, worlds, methods = experiment
    size = (max(7.5, 2.4 * len(methods) + 0.6), 1.9 * len(worlds) + 1.2)
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(len(worlds), len(methods), sharex=True, sharey=True, squeeze=False)
    for world, row in zip(worlds, grid, strict=True):
        row[0].set_ylabel(world)
        for method, ax in zip(methods, row, strict=True):
            cell = rates[(rates.world == world) & (rates.method == method)]
            for error, colour in _COLOURS.items():
                line = cell[cell.error == error]
                ax.plot(line.complexity, line.rate, "o-", color=colour, markersize=3, label=error)
                ax.fill_between(
                    line.complexity, line.low, line.high, color=colour, alpha=0.15, lw=0
                )
            refused = line.refused / line.trials
            ax.plot(line.complexity, refused, ":", color="0.3", label="refused")
            ax.set(ylim=(-0.03, 1.03), xticks=line.complexity)
            ax.yaxis.set_major_formatter(PercentFormatter(1))
            ax.spines[["top", "right"]].set_visible(False)
    for method, top, bottom in zip(methods, grid[0], grid[-1], strict=True):
        top.set_title(method, fontsize="medium")
        bottom.set_xlabel("Complexity")
    figure.suptitle(f"{title} ({rates.trials.max()} trials, alpha {alpha:g}, 95% intervals)")
    figure.legend(
        *ax.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    return figure
