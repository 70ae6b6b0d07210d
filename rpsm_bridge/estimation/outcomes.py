"""An outcome's values, and checks that it can be tested and that no covariate restates it."""

import numpy as np

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.errors import DataError
from rpsm_bridge.estimation.types import EstimationTask, Outcome
from rpsm_bridge.plan.types import OutcomeSpec
from rpsm_bridge.runtime.arrays import Floats
from rpsm_bridge.runtime.formatting import format_count, format_examples

_MAX_COMPARED_UNITS = 20_000
# With fewer units on either side of the median, a monotone relation can arise by chance.
_MIN_UNITS_PER_SIDE = 10


def build_outcome(spec: OutcomeSpec, dataset: Dataset) -> Outcome:
    """A survival outcome is missing where its time or its event is."""
    values = dataset.units.outcomes[spec.value_index]
    if spec.event_index is None:
        return Outcome(spec.name, values)
    events = dataset.units.outcomes[spec.event_index]
    if len(invalid := np.setdiff1d(events[~np.isnan(events)], (0, 1))):
        raise DataError(
            f"{spec.name} must be 1 for an event and 0 for a censored time, but also has "
            f"{format_examples(invalid)}. Set the study's `event` to the value that marks an "
            "event, or define a condition under `variables`."
        )
    if len(negative := values[values < 0]):
        raise DataError(
            f"The `time` of {spec.name} has {format_count(len(negative), 'negative value')}: "
            f"{format_examples(negative)}. Give the time from treatment to the event or censoring."
        )
    return Outcome(spec.name, np.where(np.isnan(events), np.nan, values), events)


def check_outcome(task: EstimationTask) -> None:
    name, matched_outcome = task.outcome.name, task.matched_outcome
    if task.outcome.events is not None:
        if not task.matched_events.any():
            raise DataError(
                f"{name} has no event among the {len(matched_outcome):,} matched units."
            )
    elif not np.ptp(matched_outcome):
        raise DataError(
            f"{name} is {matched_outcome[0]:g} for all {len(matched_outcome):,} matched units, "
            "so there is nothing to test. Choose an outcome that varies."
        )
    units = np.flatnonzero(task.sample.eligible)
    units = units[:: 1 + len(units) // _MAX_COMPARED_UNITS]
    units = units[np.argsort(task.outcome.values[units])]
    for column in task.sample.covariates.columns:
        if column.source and _is_monotone_function(
            column.values[units], task.outcome.values[units]
        ):
            raise DataError(
                f"{column.name} restates the outcome, {name}: it is a monotone function of it. "
                f"Remove {column.source} from the confounders."
            )


def _is_monotone_function(values: Floats, sorted_outcome: Floats) -> bool:
    is_observed = ~np.isnan(values)
    values, sorted_outcome = values[is_observed], sorted_outcome[is_observed]
    if len(values) < 2 * _MIN_UNITS_PER_SIDE:
        return False
    steps = np.diff(values)
    return bool(
        values[_MIN_UNITS_PER_SIDE - 1] != values[-_MIN_UNITS_PER_SIDE]
        and ((steps >= 0).all() or (steps <= 0).all())
        and not steps[np.diff(sorted_outcome) == 0].any()
    )
