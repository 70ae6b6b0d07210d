"""The test for spillover along the units' ties, which every default run makes."""

import math
from dataclasses import dataclass

import numpy as np

from rpsm_bridge.design.shocks import build_instrument
from rpsm_bridge.design.types import Design
from rpsm_bridge.estimation.exposure.errors import build_shock_coefficient, select_shock_network
from rpsm_bridge.estimation.types import EffectFit, EstimationTask
from rpsm_bridge.estimation.variance import build_estimate
from rpsm_bridge.runtime.arrays import Bools, Floats
from rpsm_bridge.variables.operators import PathOperator


@dataclass(frozen=True)
class SpilloverTest:
    """`statistic` is positive if a treated neighbour goes with a higher outcome."""

    statistic: float
    p_value: float
    detected: bool


def run_spillover_test(task: EstimationTask, residuals: Floats) -> SpilloverTest | None:
    """Test whether the modelled units' `residuals` follow the mean shock of their neighbours.

    This is the score test of the spillover coefficient, so no second model is fitted. Returns None
    if too few matched sets have ties.
    """
    network, sample, design = task.network, task.sample, task.design
    if network is None or design.structure == "weights":
        return None
    by_unit = np.zeros((len(sample.treated), 1))
    by_unit[sample.modelled_units, 0] = residuals
    terms, shocks = network.call_with_operator(
        _compute_shock_terms, design, 1.0 * sample.treated, sample.is_modelled, by_unit
    )
    coefficient = build_shock_coefficient(
        math.fsum(terms[:, 0]),  # NumPy sums an unaligned array from Dask in another order.
        terms,
        shocks,
        task.matched_sets.groupings,
        select_shock_network(task.matched_network, shocks),
        residual_df=len(residuals),
    )
    fit = EffectFit(term="spillover", estimand="ATO", measure="difference", coefficient=coefficient)
    estimate = build_estimate(fit, task.settings.alpha)
    if estimate.p_value is None or not estimate.std_error:
        return None
    statistic = coefficient.value / estimate.std_error
    return SpilloverTest(statistic, estimate.p_value, estimate.p_value < task.settings.alpha)


def _compute_shock_terms(
    operator: PathOperator, design: Design, treated: Floats, is_recipient: Bools, residuals: Floats
) -> tuple[Floats, Floats]:
    """Return each matched unit's term of the statistic, and its shock."""
    instrument = build_instrument(operator, "share", design, treated, is_recipient)
    terms = instrument.compute_unit_terms(residuals)
    return terms[design.matched], instrument.shocks[design.matched]
