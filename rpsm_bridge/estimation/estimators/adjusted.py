"""The `adjusted` estimate of the paper preset: within sets, on covariates and their products."""

from dataclasses import replace

import numpy as np

from rpsm_bridge.design.weights import MatchedSets, list_groupings
from rpsm_bridge.estimation.regression import fit_centred_coefficient, get_effect_measure
from rpsm_bridge.estimation.types import Coefficient, EffectFit, EstimationTask
from rpsm_bridge.matching.match import is_in_mixed_group
from rpsm_bridge.models.absorbed import AbsorbedSystem
from rpsm_bridge.models.products import (
    MAX_ROUNDS,
    MAX_TERMS,
    Product,
    evaluate_products,
    format_product,
    select_products,
)
from rpsm_bridge.runtime.arrays import Floats
from rpsm_bridge.runtime.partitions import select_rows
from rpsm_bridge.runtime.reasons import Reason, ReasonCode
from rpsm_bridge.variables.features import check_collection, renumber_codes


def fit_adjusted_effects(task: EstimationTask) -> list[EffectFit]:
    if task.design.structure == "weights":
        return []
    sample = task.sample
    check_collection(sample.matrix, "`preset: paper`")
    # Units outside the score model have no row of covariates.
    set_codes = np.where(sample.is_modelled, task.design.sets, -1)
    is_used = (set_codes >= 0) & is_in_mixed_group(set_codes, sample.treated)
    groupings = list_groupings(sample, task.design, np.flatnonzero(is_used))
    sets = MatchedSets(renumber_codes(set_codes[is_used]), sample.treated[is_used], groupings)
    outcome, rows = task.outcome.values[is_used], is_used[sample.modelled_units]
    covariates = np.asarray(select_rows(sample.matrix.values, rows))
    effect = EffectFit(
        term="adjusted",
        estimand="ATO",
        measure=get_effect_measure(outcome),
        uses_classical_error=task.uses_classical_errors,
    )
    result = _fit_with_products(sets, outcome, covariates)
    if isinstance(result, ReasonCode):
        return [replace(effect, reason=Reason(result))]
    coefficient, terms = result
    network = task.network.select_units(is_used) if task.network else None
    return [
        replace(
            effect,
            coefficient=replace(coefficient, network=network),
            products=tuple(format_product(term, sample.matrix.names) for term in terms),
        )
    ]


def _fit_with_products(
    sets: MatchedSets, outcome: Floats, covariates: Floats
) -> tuple[Coefficient, list[Product]] | ReasonCode:
    """Add products of `covariates` while the outcome needs them."""
    ones, outcome = np.ones(len(outcome)), sets.centre_values(outcome - outcome[0])
    terms: list[Product] = []
    values = covariates
    if len(outcome) - sets.set_count < 2 * values.shape[1] + 10:
        return ReasonCode.TOO_FEW_UNITS
    for rounds_left in reversed(range(MAX_ROUNDS)):
        system = AbsorbedSystem(values, sets.sets, ones)
        if not (is_independent := system.find_independent_columns()).all():
            values = np.compress(is_independent, values, axis=1)
            system = AbsorbedSystem(values, sets.sets, ones)
        treatment, remainder = (
            system.residualize_vector(sets.treated * 1.0),
            system.residualize_vector(outcome),
        )
        if treatment @ treatment < 1e-8:
            return ReasonCode.TREATMENT_DETERMINED
        residual = remainder - treatment * (treatment @ remainder) / (treatment @ treatment)
        residual_df = len(outcome) - sets.set_count - values.shape[1]
        capacity = min(MAX_TERMS - len(terms), residual_df // 10)
        if not rounds_left or capacity <= 0 or residual @ residual <= 1e-20 * (outcome @ outcome):
            break
        new_terms = select_products(
            covariates,
            system,
            residual / residual.std(),
            importance=outcome @ covariates,
            selected=terms,
            dispersion=len(outcome) / residual_df,
        )[:capacity]
        if not new_terms:
            break
        terms += new_terms
        values = np.hstack([values, evaluate_products(covariates, new_terms)])
    if remainder @ remainder <= 1e-20 * (outcome @ outcome):
        return ReasonCode.OUTCOME_DETERMINED
    return fit_centred_coefficient(sets, remainder, treatment, values.shape[1]), terms
