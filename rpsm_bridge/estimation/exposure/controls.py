"""The flexible outcome model of the recipients, reduced to the terms that no treatment affects."""

from collections.abc import Sequence

import numpy as np

from rpsm_bridge.estimation.outcome_model import MIN_RESIDUAL_DF
from rpsm_bridge.models.basis import Factor, Term
from rpsm_bridge.models.outcome import OutcomeModel, fit_outcome_model, select_outcome_terms
from rpsm_bridge.models.sample_pool import SamplePool
from rpsm_bridge.runtime.arrays import Floats, Ints


def fit_control_model(
    pool: SamplePool,
    block: Ints,
    outcome: Floats,
    *,
    required_terms: Sequence[Term] = (),
    controls: Sequence[Floats] = (),
    regressors: Sequence[Floats] = (),
) -> tuple[OutcomeModel, tuple[str, ...]] | None:
    """Return the fit of `outcome` to everything but `regressors`, and the selected terms' names.

    Terms are selected with `regressors` in the model. Returns None if there are too few rows.
    """
    first_appended = pool.column_count
    for values in (*controls, *regressors):
        pool = pool.append_column("control", values)
    first_regressor = pool.column_count - len(regressors)
    columns = [*range(pool.covariate_count), *range(first_appended, pool.column_count)]
    base_terms: list[Term] = [*((Factor(column),) for column in columns), *required_terms]
    if len(outcome) - int(np.max(block)) - 1 - len(base_terms) < MIN_RESIDUAL_DF:
        return None

    def remove_regressors(terms: list[Term]) -> list[Term]:
        return [term for term in terms if all(factor.column < first_regressor for factor in term)]

    selected = remove_regressors(select_outcome_terms(pool, base_terms, block, outcome, None))
    model = fit_outcome_model(pool, [*remove_regressors(base_terms), *selected], block, outcome)
    return model, tuple(map(pool.format_term, selected))
