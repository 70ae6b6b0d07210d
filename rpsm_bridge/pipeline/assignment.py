"""The dataset of a study whose treatment and outcome lie on two entities."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.design.recipients import build_exposure_data
from rpsm_bridge.errors import DesignError, StudyError
from rpsm_bridge.estimation.variance import MIN_SETS
from rpsm_bridge.pipeline.remote_dataset import locate_dataset
from rpsm_bridge.plan.types import AnalysisPlan, VariableSpec
from rpsm_bridge.relational.paths import Path, list_next_steps
from rpsm_bridge.relational.schema import Attribute
from rpsm_bridge.runtime.arrays import Floats, Ints
from rpsm_bridge.variables.definitions import follow_path
from rpsm_bridge.variables.derived import _compute_outcome
from rpsm_bridge.variables.evaluate import evaluate_variable
from rpsm_bridge.variables.operators import rebase_dataset


def load_plan_dataset(plan: AnalysisPlan) -> Dataset:
    """Load the tables. The units of the result are those that `plan` matches."""
    if plan.exposure is None or plan.exposure.exposure.kind == "spillover":
        return locate_dataset(plan.data)
    if plan.assignment:
        return build_cluster_dataset(plan, locate_dataset(plan.data))
    stored_roles = plan.data.select_stored_roles().outcomes
    dataset = locate_dataset(replace(plan.data, outcomes=stored_roles))
    stored = dict(zip((role.name for role in stored_roles), dataset.units.outcomes, strict=True))
    recipients = rebase_dataset(dataset, plan.exposure.exposure.path.base)
    outcomes = [
        stored[role.name] if role.name in stored else _compute_outcome(recipients, role)
        for role in plan.data.outcomes
    ]
    return build_exposure_data(plan.exposure, dataset).attach_outcomes(outcomes)


def find_assignment_path(plan: AnalysisPlan, dataset: Dataset) -> Path | None:
    """Return the path to the coarsest entity within whose instances treatment is constant."""
    if not plan.detects_clusters:
        return None
    treated, cluster_counts = dataset.units.treated, {}
    if plan.design.population:
        in_population = evaluate_variable(plan.design.population, dataset).values == 1
        treated = np.where(in_population, treated, np.nan)
    for path in _iterate_to_one_paths(plan):
        clusters = _find_clusters(dataset, path)
        is_observed = (clusters >= 0) & ~np.isnan(treated)
        values = _find_constant_values(treated, clusters, dataset.size(path.terminal))
        # An entity that few units belong to, or that never has two of them, did not assign them.
        if values is not None and 2 * is_observed.sum() > np.isfinite(treated).sum():
            count = np.isfinite(values).sum()
            if count < is_observed.sum() and (values == 0).any() and (values == 1).any():
                cluster_counts[path] = count
    return min(cluster_counts, key=cluster_counts.__getitem__, default=None)


def build_cluster_dataset(plan: AnalysisPlan, dataset: Dataset) -> Dataset:
    """Make the clusters of `plan` the units of `dataset`, whose units are their members."""
    assert plan.exposure is not None
    path, members = plan.exposure.exposure.path, dataset.units
    clusters, size = _find_clusters(dataset, path), dataset.size(path.terminal)
    if plan.exposure.population:
        in_population = evaluate_variable(plan.exposure.population, dataset).values == 1
        clusters = np.where(in_population, clusters, -1)
    attributes = dict(dataset.attributes)
    for spec in plan.exposure.member_variables or ():
        attribute = Attribute(path.terminal, spec.name)
        attributes[attribute] = _compute_cluster_values(spec, dataset, clusters, path)
    by_cluster = rebase_dataset(replace(dataset, attributes=attributes), path.terminal)
    treated = _find_constant_values(members.treated, clusters, size)
    assert treated is not None
    by_cluster = replace(by_cluster, units=replace(by_cluster.units, treated=treated))
    return build_exposure_data(plan.exposure, by_cluster).attach_outcomes(members.outcomes)


def check_cluster_count(plan: AnalysisPlan, dataset: Dataset) -> None:
    """Raise if a cluster-assigned treatment has too few clusters for any test."""
    count = int(np.isfinite(dataset.units.treated).sum())
    if plan.exposure and plan.exposure.exposure.kind == "cluster" and count < MIN_SETS:
        raise DesignError(
            f"The treatment is constant within each {dataset.units.entity}, and there are only "
            f"{count}, so its effect cannot be separated from their other differences. A test "
            f"needs {MIN_SETS} clusters or more."
        )


def _iterate_to_one_paths(plan: AnalysisPlan) -> Iterator[Path]:
    """Yield each path that leads many units to one instance, and visits no entity twice."""
    paths = [Path(plan.data.unit)]
    for path in paths:
        visited = {path.base, *(step.end for step in path.steps)}
        for step in list_next_steps(plan.data.schema, path):
            if not step.to_many and step.end not in visited:
                paths.append(Path(path.base, (*path.steps, step)))
                if any(step.from_many for step in paths[-1].steps):
                    yield paths[-1]


def _find_clusters(dataset: Dataset, path: Path) -> Ints:
    """Return the instance that each unit reaches, or -1."""
    numbers = np.arange(dataset.size(path.terminal), dtype=np.float64)
    return np.nan_to_num(np.asarray(follow_path(dataset, path, numbers)), nan=-1).astype(np.int64)


def _find_constant_values(values: Floats, clusters: Ints, cluster_count: int) -> Floats | None:
    """Return each cluster's one observed value, or None if some cluster has two."""
    is_observed = (clusters >= 0) & ~np.isnan(values)
    by_cluster = np.full(cluster_count, np.nan)
    by_cluster[clusters[is_observed]] = values[is_observed]
    return by_cluster if (by_cluster[clusters[is_observed]] == values[is_observed]).all() else None


def _compute_cluster_values(
    spec: VariableSpec, dataset: Dataset, clusters: Ints, path: Path
) -> pd.Series:
    column = evaluate_variable(spec, dataset)
    values = _find_constant_values(column.values, clusters, dataset.size(path.terminal))
    if values is None:
        raise StudyError(
            f"The treatment is constant within each {path.terminal}, so those are matched, but "
            f"{spec.name} varies within them. Remove it from `cluster`, `matching.exact` and "
            "`propensity.scores`."
        )
    return pd.Series(replace(column, vector=values).decode_values())
