"""The public result class."""

import os
from pathlib import Path
from typing import Self

import pandas as pd
lazy from matplotlib.figure import Figure

from rpsm_bridge.design.weights import POPULATIONS
from rpsm_bridge.errors import DesignError, StudyError
from rpsm_bridge.report.text import format_overview, format_summary
from rpsm_bridge.results import storage
from rpsm_bridge.results.matched_data import build_matched_data
from rpsm_bridge.results.record import Record
from rpsm_bridge.results.redaction import redact_record
from rpsm_bridge.runtime.formatting import suggest_name
from rpsm_bridge.runtime.progress import time_stage
lazy from rpsm_bridge.report.effect_plots import plot_estimates, plot_subgroups, plot_survival
lazy from rpsm_bridge.report.html import render_template
lazy from rpsm_bridge.report.plots import plot_balance, plot_overlap
lazy from rpsm_bridge.report.schema import plot_schema
lazy from rpsm_bridge.report.spillover_plot import plot_exposure


class Result(Record):
    """The fields of `result.json` as attributes, with `units`, `covariates` and `balance`."""

    def summary(self) -> str:
        """Format the result as text.

        Returns
        -------
        str
            The finding, the estimates, the unit counts and the checks.
        """
        return format_summary(self)

    def tidy(self) -> pd.DataFrame:
        """Tabulate the estimates.

        Returns
        -------
        pandas.DataFrame
            A row per estimate. `conf_low` and `conf_high` have level 1 - alpha, and a number that
            the data cannot support is NaN. `subgroup` is missing for an estimate on all units.
        """
        numeric_columns = ["estimate", "std_error", "p_value", "conf_low", "conf_high"]
        text_columns = ["error_type", "population", "note", "outcome", "subgroup"]
        rows = [
            {**row} | dict(zip(("conf_low", "conf_high"), row["ci"] or (), strict=False))
            for row in self.estimates
        ]
        columns = ["term", "measure", *numeric_columns, *text_columns, "adjusted_p_value"]
        return pd.DataFrame(rows, columns=columns).astype(
            dict.fromkeys([*numeric_columns, "adjusted_p_value"], float) | {"subgroup": "str"}
        )

    def matched_data(self, estimand: str | None = None) -> pd.DataFrame:
        """Build the table of matched units, for an outcome model of your own.

        Parameters
        ----------
        estimand
            "ATO", "ATT", "ATC" or "ATE". The default is `primary_estimand`. Under ATO weights,
            the difference in mean outcomes is the within-set estimate.

        Returns
        -------
        pandas.DataFrame
            The key, `treated`, `outcome`, `score`, `matched_set`, `weight`, the other columns of
            the unit's table, and the covariates. Each is available under a syntactic name.

        Raises
        ------
        StudyError
            If `estimand` is not one of these names.
        DesignError
            If the design does not support `estimand`.
        """
        estimand = self.primary_estimand if estimand is None else estimand
        if estimand not in POPULATIONS:
            raise StudyError(
                f"{estimand!r} is not an estimand. {suggest_name(estimand, POPULATIONS)}"
            )
        if rejection_reason := self.refusals.get(estimand):
            raise DesignError(rejection_reason)
        return build_matched_data(self, estimand)

    def plot_overlap(self) -> Figure:
        """Plot each group's scores, before and after weighting.

        Returns
        -------
        matplotlib.figure.Figure
            Mirrored histograms on the logit scale.
        """
        return plot_overlap(self)

    def plot_balance(self, estimand: str | None = None) -> Figure:
        """Plot the absolute standardised differences, before and after matching.

        Parameters
        ----------
        estimand
            The estimand whose weights are used. The default is `primary_estimand`.

        Returns
        -------
        matplotlib.figure.Figure
            A Love plot, with a panel per number of hops.

        Raises
        ------
        StudyError
            If the study did not request `estimand`, or ran without diagnostics.
        """
        return plot_balance(self, self.primary_estimand if estimand is None else estimand)

    def plot_estimates(self) -> Figure:
        """Plot the estimates with their intervals.

        Returns
        -------
        matplotlib.figure.Figure
            A row per estimate in the primary measure, and per variant of the sweep.

        Raises
        ------
        StudyError
            If the result is a design without effects.
        """
        return plot_estimates(self)

    def plot_subgroups(self) -> Figure:
        """Plot the estimate in each subgroup.

        Returns
        -------
        matplotlib.figure.Figure
            A forest plot, with each variable's test of equal effects.

        Raises
        ------
        StudyError
            If the study has no `effects.subgroups`.
        """
        return plot_subgroups(self)

    def plot_survival(self, outcome: str | None = None) -> Figure:
        """Plot the weighted survival curves of both groups.

        Parameters
        ----------
        outcome
            The `event` of a survival outcome. The default is the study's first.

        Returns
        -------
        matplotlib.figure.Figure
            The curves with pointwise intervals, above the counts of units at risk.

        Raises
        ------
        StudyError
            If the result has no such survival outcome.
        """
        return plot_survival(self, outcome)

    def plot_exposure(self) -> Figure:
        """Plot the outcome against the exposure, before and after adjustment.

        Returns
        -------
        matplotlib.figure.Figure
            Binned means, and the line of the spillover estimate.

        Raises
        ------
        StudyError
            If the result has no spillover estimate.
        """
        return plot_exposure(self)

    def plot_schema(self) -> Figure:
        """Plot the entities and relationships.

        Returns
        -------
        matplotlib.figure.Figure
            The entity-relationship diagram, with the attributes that the study names.
        """
        return plot_schema(self.study)

    def report(self) -> str:
        """Render the report.

        Returns
        -------
        str
            One self-contained HTML page, without unit keys, directories or credentials.
        """
        with time_stage("Report"):
            return render_template(self, "report.html")

    def save(self, folder: str | os.PathLike[str], *, report: bool = True) -> None:
        """Write the result's files. An unedited earlier result is replaced atomically.

        Parameters
        ----------
        folder
            The output directory, which is created if necessary.
        report
            Whether to write report.html. If False, the earlier result's report is deleted.

        Raises
        ------
        RpsmError
            If `folder` is not writable, or the save would replace or delete an input table or a
            file that the user wrote or edited.
        """
        page = self.report() if report else None
        with time_stage("Saving"):
            redacted = redact_record(self)
            texts = {"overview": format_overview(redacted), "summary": format_summary(redacted)}
            storage.save_record(self, Path(folder), texts, page)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Load a saved result of this or an earlier format. Neither the data nor R is needed.

        Parameters
        ----------
        folder
            The directory with result.json and data.parquet.

        Returns
        -------
        Result
            The saved result.

        Raises
        ------
        DataError
            If a file is missing or corrupt, or the format is newer than this version reads.
        """
        return cls(**storage.load_record(Path(folder)))

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return render_template(self, "notebook.html")
