"""Which units can be analysed, and what is known about them before the outcome."""

from dataclasses import replace

import numpy as np
import pandas as pd

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.design.types import AnalysisSample, Exclusions
from rpsm_bridge.errors import DataError
from rpsm_bridge.matching.match import encode_strata, is_in_mixed_group
from rpsm_bridge.models.cross_fitting import parse_supplied_logits
from rpsm_bridge.models.propensity import drop_redundant_columns
from rpsm_bridge.models.sample_pool import build_pool, list_candidates
from rpsm_bridge.plan.types import DesignSpec
from rpsm_bridge.runtime.arrays import Bools, Floats
from rpsm_bridge.runtime.formatting import format_count, format_examples
from rpsm_bridge.runtime.reasons import Reason, ReasonCode
from rpsm_bridge.variables.candidates import ShareTable
from rpsm_bridge.variables.evaluate import evaluate_variable
from rpsm_bridge.variables.features import FeatureSource, build_design_matrix, encode_blocks
from rpsm_bridge.variables.table import CovariateTable


def build_sample(
    dataset: Dataset,
    covariates: CovariateTable,
    spec: DesignSpec,
    *,
    has_outcome: Bools,
) -> AnalysisSample:
    treated = dataset.units.treated == 1
    in_population: Floats = np.ones(len(treated))
    if spec.population:
        in_population = evaluate_variable(spec.population, dataset).values
    cluster_values = [evaluate_variable(variable, dataset).values for variable in spec.clusters]
    weights = _load_sampling_weights(spec, dataset)
    exclusions = Exclusions(np.full(len(treated), -1))
    for is_excluded, code in (
        (in_population == 0, ReasonCode.OUTSIDE_POPULATION),
        (np.isnan(in_population), ReasonCode.POPULATION_UNKNOWN),
        (np.isnan(dataset.units.treated), ReasonCode.TREATMENT_MISSING),
        (~has_outcome, ReasonCode.OUTCOME_MISSING),
        *((np.isnan(values), ReasonCode.CLUSTER_MISSING) for values in cluster_values),
        *([] if weights is None else [(weights == 0, ReasonCode.NO_SAMPLING_WEIGHT)]),
    ):
        exclusions = exclusions.exclude_units(np.flatnonzero(is_excluded), Reason(code))
    eligible = exclusions.indices < 0
    supplied_score = None
    if spec.supplied_score:
        supplied_score = parse_supplied_logits(evaluate_variable(spec.supplied_score, dataset))
        unscored = np.flatnonzero(np.isnan(supplied_score))
        exclusions = exclusions.exclude_units(unscored, Reason(ReasonCode.SCORE_MISSING))
    # A block with one group does not inform a model, but the paper still matches its units.
    model_exclusions = _exclude_one_group_blocks(covariates, treated, exclusions)
    model_exclusions.require_both_groups(treated)
    modelled_units = model_exclusions.retained_units
    strata = {
        variable.name: evaluate_variable(variable, dataset).decode_values()
        for variable in spec.strata
    }
    matrix = drop_redundant_columns(build_design_matrix(covariates, modelled_units))
    block_features: tuple[FeatureSource, ...] = ()
    shares = ShareTable((), covariates, dataset)
    if spec.selects_terms:
        block_features, shares = list_candidates(covariates, dataset)
    return AnalysisSample(
        treated=treated,
        eligible=eligible,
        exclusions=exclusions if spec.retains_one_group_blocks else model_exclusions,
        modelled_units=modelled_units,
        covariates=covariates,
        matrix=matrix,
        block_features=block_features,
        pool=build_pool(matrix, block_features, shares, modelled_units),
        strata=encode_strata(pd.DataFrame(strata)) if strata else None,
        supplied_score=supplied_score,
        sampling_weights=weights,
        is_bias_corrected=spec.selects_terms,
        clusters=tuple(pd.factorize(values)[0] for values in cluster_values),
    )


def _load_sampling_weights(spec: DesignSpec, dataset: Dataset) -> Floats | None:
    """Return the weights, with 0 where they are missing."""
    if spec.sampling_weights is None:
        return None
    column = evaluate_variable(spec.sampling_weights, dataset)
    if column.levels is not None:
        raise DataError(f"{column.name} holds categories, but `sampling_weights` needs numbers.")
    if len(negative := column.values[column.values < 0]):
        raise DataError(
            f"{column.name} has {format_count(len(negative), 'negative sampling weight')}: "
            f"{format_examples(negative)}. Correct them, or list missing-value codes in `missing`."
        )
    return np.nan_to_num(column.values)


def replace_covariates(
    sample: AnalysisSample, covariates: CovariateTable, shares: ShareTable
) -> AnalysisSample:
    """Return the same units with other values of the covariates."""
    matrix = drop_redundant_columns(build_design_matrix(covariates, sample.modelled_units))
    pool = build_pool(matrix, sample.block_features, shares, sample.modelled_units)
    return replace(sample, covariates=covariates, matrix=matrix, pool=pool)


def _exclude_one_group_blocks(
    covariates: CovariateTable, treated: Bools, exclusions: Exclusions
) -> Exclusions:
    """Removing one identifier's blocks can leave another's with one group, so repeat."""
    converged = False
    while not converged and len(units := exclusions.retained_units):
        for name, block in encode_blocks(covariates, units).items():
            exclusions = exclusions.exclude_units(
                units[~is_in_mixed_group(block, treated[units])],
                Reason(ReasonCode.ONE_GROUP_BLOCK, (name,)),
            )
        converged = len(exclusions.retained_units) == len(units)
    return exclusions
