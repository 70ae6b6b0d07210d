"""The paper's test: the outcome regressed on treatment and an indicator per matched set."""

from dataclasses import replace

from rpsm_bridge.design.weights import MatchedSets
from rpsm_bridge.estimation.network import Moran, TieNetwork
from rpsm_bridge.estimation.regression import fit_centred_coefficient, get_effect_measure
from rpsm_bridge.estimation.types import Coefficient, EffectFit, EstimationTask
from rpsm_bridge.runtime.arrays import Floats


def fit_within_set_effects(task: EstimationTask) -> list[EffectFit]:
    if not task.has_within_set_test:
        return []
    classical = task.uses_classical_errors
    return [
        fit_within_set_effect(
            task.matched_sets, task.matched_outcome, classical, task.matched_network
        )
    ]


def fit_within_set_effect(
    sets: MatchedSets, outcome: Floats, classical_errors: bool, network: TieNetwork | None = None
) -> EffectFit:
    return EffectFit(
        term="within sets",
        estimand="ATO",
        measure=get_effect_measure(outcome),
        coefficient=replace(
            fit_within_sets(sets, outcome, counts_sets=classical_errors), network=network
        ),
        uses_classical_error=classical_errors,
    )


def fit_within_sets(sets: MatchedSets, outcome: Floats, *, counts_sets: bool = True) -> Coefficient:
    centred_outcome = sets.centre_values(outcome - outcome[0])
    return fit_centred_coefficient(
        sets, centred_outcome, sets.centre_values(sets.treated), counts_sets=counts_sets
    )


def compute_within_set_moran(task: EstimationTask) -> Moran | None:
    if not (network := task.matched_network) or task.outcome.events is not None:
        return None
    return network.compute_moran(fit_within_sets(task.matched_sets, task.matched_outcome).residuals)
