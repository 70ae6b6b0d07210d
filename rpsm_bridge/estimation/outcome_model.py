"""Fitting the flexible outcome model to the modelled units of a sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from rpsm_bridge.design.types import AnalysisSample
from rpsm_bridge.estimation.types import EstimationTask
from rpsm_bridge.models.basis import Factor, Term
from rpsm_bridge.models.outcome import OutcomeModel, fit_outcome_model, select_outcome_terms
from rpsm_bridge.models.sample_pool import SamplePool
from rpsm_bridge.runtime.arrays import Bools, Floats
from rpsm_bridge.runtime.formatting import format_count
from rpsm_bridge.runtime.reasons import Reason, ReasonCode
from rpsm_bridge.variables.features import list_blocks

# The first identifier is absorbed. The others get a column per level, up to this many in all.
MAX_LEVEL_COLUMNS = 300
MIN_RESIDUAL_DF = 10


@dataclass(frozen=True)
class AdjustedOutcome:
    """`term_names` are the terms that were selected for the outcome."""

    model: OutcomeModel
    term_names: tuple[str, ...]
    note: Reason | None = None
    has_precision_weights: bool = False


def adjust_outcome(
    task: EstimationTask, modifiers: Sequence[Bools] = ()
) -> AdjustedOutcome | Reason:
    """Fit the outcome model, or return why it cannot support an estimate.

    Each of `modifiers` marks units that have their own intercept and treatment effect.
    """
    sample, score_terms = task.sample, task.design.scores.fit.terms
    outcome = task.outcome.values[sample.modelled_units]
    outcome = outcome - outcome.mean()
    indicators = [1.0 * is_member[sample.modelled_units] for is_member in modifiers]
    fit_model = partial(_fit_with_controls, sample, score_terms, outcome, indicators)
    result = fit_model([])
    if isinstance(result, Reason) or not task.network:
        return result
    # A shock that a hub passes to all its neighbours is one draw, which no error can estimate.
    network = task.network.select_units(sample.is_modelled)
    hubs = network.build_hub_indicators()
    if not (hubs and network.compute_moran(result.model.fit.residuals).detected):
        return result
    with_hubs = fit_model([1.0 * hub for hub in hubs])
    note = Reason(ReasonCode.HUB_CONTROLS, (format_count(len(hubs), "hub"),))
    return with_hubs if isinstance(with_hubs, Reason) else replace(with_hubs, note=note)


def _fit_with_controls(
    sample: AnalysisSample,
    score_terms: tuple[Term, ...],
    outcome: Floats,
    modifiers: list[Floats],
    controls: list[Floats],
) -> AdjustedOutcome | Reason:
    block = list_blocks(sample.matrix)[0]
    controls = [*_list_level_indicators(sample), *controls, *modifiers]
    pool, base_terms = _build_base_terms(sample, score_terms, controls)
    treatment = base_terms[-1]
    base_terms += [(*term, *treatment) for term in base_terms[-1 - len(modifiers) : -1]]
    if len(outcome) - block.max() - 1 - len(base_terms) < MIN_RESIDUAL_DF:
        return Reason(ReasonCode.TOO_FEW_UNITS)
    terms = select_outcome_terms(pool, base_terms, block, outcome, sample.modelled_clusters)
    model = fit_outcome_model(pool, [*base_terms, *terms], block, outcome, sample.modelled_weights)
    if treatment not in model.terms:
        return Reason(ReasonCode.TREATMENT_DETERMINED)
    if model.fit.residuals.var() <= 1e-18 * outcome.var():
        return Reason(ReasonCode.OUTCOME_DETERMINED)
    return AdjustedOutcome(model, tuple(map(pool.format_term, terms)))


def _list_level_indicators(sample: AnalysisSample) -> list[Floats]:
    indicators: list[Floats] = []
    limit = min(
        MAX_LEVEL_COLUMNS,
        len(sample.modelled_units) // 10,
        30_000_000 // len(sample.modelled_units),
    )
    for block in list_blocks(sample.matrix)[1:]:
        if len(indicators) + block.max() <= limit:
            indicators += [1.0 * (block == level) for level in range(1, block.max() + 1)]
    return indicators


def _build_base_terms(
    sample: AnalysisSample, score_terms: tuple[Term, ...], controls: list[Floats]
) -> tuple[SamplePool, list[Term]]:
    """Return the pool with `controls` and the treatment, and the terms that are never selected.

    The score's terms are among them, since a term that is weak in the outcome can still confound.
    """
    pool = sample.pool
    for values in controls:
        pool = pool.append_column("control", values)
    pool = pool.append_column("treatment", 1.0 * sample.treated[sample.modelled_units])
    appended = [(Factor(index),) for index in range(sample.pool.column_count, pool.column_count)]
    return pool, [*pool.list_covariate_terms(), *score_terms, *appended]
