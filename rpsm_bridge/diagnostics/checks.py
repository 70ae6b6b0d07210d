"""The diagnostics stage."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.design.types import AnalysisSample, Design, Scores
from rpsm_bridge.design.weights import list_reported_estimands, select_matched_sets
from rpsm_bridge.diagnostics.balance import COLUMNS, Imbalance, compute_balance, find_imbalances
from rpsm_bridge.diagnostics.extra_hops import (
    ExtraHopCheck,
    build_extra_hop_features,
    check_extra_hops,
)
from rpsm_bridge.diagnostics.randomisation import RosenbaumBounds, compute_rosenbaum_bounds
from rpsm_bridge.estimation.effects import OutcomeEffects
from rpsm_bridge.estimation.variance import MIN_SETS
from rpsm_bridge.plan.types import AnalysisPlan
from rpsm_bridge.variables.features import Feature, FeatureSource, iterate_features


@dataclass(frozen=True)
class Diagnostics:
    balance: pd.DataFrame
    extra_hops: ExtraHopCheck | None
    rosenbaum: RosenbaumBounds | None
    imbalances: tuple[Imbalance, ...] = ()


def run_diagnostics(
    plan: AnalysisPlan,
    dataset: Dataset,
    sample: AnalysisSample,
    design: Design,
    effects: OutcomeEffects | None,
) -> Diagnostics:
    rule, options, sets = plan.covariate_rule, plan.sensitivity, select_matched_sets(sample, design)
    extra_features, skipped = build_extra_hop_features(
        rule, plan.covariates, sample.covariates.graph, dataset, options.extra_hop_walks
    )
    features = iterate_balance_features(plan, sample, design.scores)
    estimands = list_reported_estimands(design, plan.inference.estimands)
    weights = {estimand: design.weights[estimand] for estimand in estimands}
    rows = compute_balance(
        chain(features, extra_features), sample.treated, sample.base_weights, weights
    )
    balance = pd.DataFrame(rows, columns=[*COLUMNS, "min_group_size"])
    balance.insert(
        4, "beyond", balance.covariate.isin([feature.name for feature in extra_features])
    )
    # Both tests permute treatment within sets, which ignores sampling weights.
    is_permutable = design.structure != "weights" and sample.sampling_weights is None
    extra_hops = None
    if is_permutable and (extra_features or skipped):
        extra_hops = check_extra_hops(rule.hops, extra_features, skipped, sets, design.matched)
    rosenbaum = None
    if is_permutable and design.structure == "one_to_k" and effects and _has_bounds(effects):
        rosenbaum = compute_rosenbaum_bounds(
            effects.sets, effects.tested_outcome, options.gammas, plan.inference.alpha
        )
    sizes = {
        name: sets.compute_effective_sizes(name)
        for name in estimands
        if name not in design.unsupported
    }
    return Diagnostics(
        balance.sort_values(["hops", "path"], kind="stable", ignore_index=True),
        extra_hops,
        rosenbaum,
        find_imbalances(balance[~balance.beyond], sizes),
    )


def iterate_balance_features(
    plan: AnalysisPlan, sample: AnalysisSample, scores: Scores
) -> Iterator[Feature]:
    yield from iterate_features(sample.covariates)
    if plan.design.selects_terms:
        yield from _iterate_term_features(sample, scores)
        yield from map(FeatureSource.build_feature, sample.block_features)


def _has_bounds(effects: OutcomeEffects) -> bool:
    if effects.exposure_fit:  # The bounds assume that no outcome depends on another's treatment.
        return False
    # Censored times are not a valid `tested_outcome`, but the adjusted pseudo-outcome is.
    is_censored = bool(effects.curves) and effects.primary.term != "adjusted"
    return effects.sets.set_count >= MIN_SETS and not is_censored


def _iterate_term_features(sample: AnalysisSample, scores: Scores) -> Iterator[Feature]:
    """Yield each term of the score, under the longest path of its factors."""
    pool = sample.pool
    for term in scores.fit.terms:
        values = np.full(len(sample.treated), np.nan)
        values[sample.modelled_units] = np.asarray(pool.evaluate_terms([term]))[:, 0]
        path = max((pool.get_path(factor.column) for factor in term), key=lambda path: path.hops)
        yield Feature(pool.format_term(term), path, values)
