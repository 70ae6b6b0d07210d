"""Balance one relationship beyond the hop threshold, which shows a threshold that is too small."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.design.weights import MatchedSets
from rpsm_bridge.errors import LimitError
from rpsm_bridge.plan.covariates import plan_covariates
from rpsm_bridge.plan.types import CovariatePlan, CovariateRule
from rpsm_bridge.runtime.arrays import Bools, Floats
from rpsm_bridge.runtime.parallel import compute_result, store_result
from rpsm_bridge.variables.cost import count_walks
from rpsm_bridge.variables.evaluate import build_covariates
from rpsm_bridge.variables.features import Feature, iterate_features
from rpsm_bridge.variables.graph import Graph, extend_graph

LEVEL = 0.05


@dataclass(frozen=True)
class ExtraHopCheck:
    """`p_value` is the smallest over the covariates, times their number.

    `skipped` lists the paths that did not fit in `sensitivity.extra_hop_walks`.
    """

    hops: int
    n_covariates: int
    p_value: float | None
    flagged: bool
    worst: str | None
    skipped: list[str]


def build_extra_hop_features(
    rule: CovariateRule,
    base_plan: CovariatePlan,
    base_graph: Graph,
    dataset: Dataset,
    max_walks: int,
) -> tuple[list[Feature], list[str]]:
    """Return the features that two more hops would add, and the paths that cost too much."""
    try:
        plan = plan_covariates(replace(rule, hops=rule.hops + 2))
    except LimitError:
        return [], [f"all paths of more than {rule.hops} hops"]
    base_paths = base_plan.paths
    plan = plan.select_paths(
        [
            spec.path
            for spec in plan.covariates
            if spec.path.hops > rule.hops
            and spec.kind != "identifier"
            and spec.path not in base_paths
            # Such a covariate follows from the outcome, so its imbalance must not advise more hops.
            and not (rule.lineage and rule.lineage.crosses_outcome_links(spec.path))
        ]
    )
    graph = store_result(extend_graph, base_graph, dataset, plan.paths)
    costs = compute_result(count_walks, graph, plan)
    paths = sorted(costs, key=costs.__getitem__)
    is_within_budget = np.cumsum([costs[path] for path in paths]) <= max_walks
    count = int(is_within_budget.sum())
    try:
        features = list(
            iterate_features(
                build_covariates(plan.select_paths(paths[:count]), dataset, graph, costs)
            )
        )
    except LimitError:
        features, count = [], 0
    return features, [str(path) for path in paths[count:]]


def check_extra_hops(
    hops: int, features: list[Feature], skipped: list[str], sets: MatchedSets, matched: Bools
) -> ExtraHopCheck:
    """Compare each imbalance with its distribution under permutation of treatment within sets."""
    a, n = sets.treated_counts, sets.sizes
    variance_share = (a * (n - a) / (n * np.maximum(n - 1, 1)))[sets.sets]
    scores = {
        name: score
        for name, _, values in features
        if (score := _compute_z_score(values[matched], sets, variance_share)) is not None
    }
    if not scores:
        return ExtraHopCheck(hops + 2, 0, None, False, None, skipped)
    worst = max(scores, key=scores.__getitem__)
    p_value = min(1.0, 2 * float(ndtr(-scores[worst])) * len(scores))
    return ExtraHopCheck(hops + 2, len(scores), p_value, p_value < LEVEL, worst, skipped)


def _compute_z_score(values: Floats, sets: MatchedSets, variance_share: Floats) -> float | None:
    is_observed = ~np.isnan(values)
    if not is_observed.any():
        return None
    centre = values[is_observed].mean()
    centred = sets.centre_values(np.where(is_observed, values - centre, 0))
    standard_deviation = float(np.sqrt(variance_share @ centred**2))
    return (
        abs(float(centred @ sets.treated)) / standard_deviation
        if standard_deviation > 1e-10 * abs(centre)
        else None
    )
