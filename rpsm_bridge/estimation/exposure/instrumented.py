"""Direct, spillover and total effects, with the shocks of the matched sets as instruments."""

from dataclasses import dataclass

import numpy as np

from rpsm_bridge.design.recipients import ExposureData, Recipients
from rpsm_bridge.design.shocks import (
    Instrument,
    build_instrument,
    compute_exposure,
    compute_probabilities,
)
from rpsm_bridge.design.weights import POPULATIONS
from rpsm_bridge.estimation.exposure.controls import fit_control_model
from rpsm_bridge.estimation.exposure.errors import build_shock_coefficient, select_shock_network
from rpsm_bridge.estimation.exposure.types import ExposureFit
from rpsm_bridge.estimation.types import Coefficient, EffectFit, EstimationTask
from rpsm_bridge.models.absorbed import AbsorbedSystem
from rpsm_bridge.runtime.arrays import Floats, Ints
from rpsm_bridge.runtime.reasons import Reason, ReasonCode
from rpsm_bridge.study.spillover import Exposure
from rpsm_bridge.variables.features import list_blocks

MIN_FIRST_STAGE_STATISTIC = 10
# The simulated outcomes give this many squared totals, within the other two limits.
_SIMULATED_TOTALS, _MAX_SIMULATIONS, _MAX_SIMULATED_CELLS = 40_000, 256, 10_000_000


@dataclass(frozen=True)
class _Equations:
    """A row per recipient, net of the controls. Columns: the exposure, then any treatment."""

    controls: AbsorbedSystem
    regressors: Floats
    instruments: Floats

    @property
    def residual_df(self) -> int:
        parameter_count = len(self.controls.group_weight) + len(self.controls.gram)
        return len(self.regressors) - parameter_count - self.regressors.shape[1]

    def compute_net_exposure(self) -> tuple[Floats, Floats]:
        """Return the exposure and its instrument, net of the recipient's own treatment."""
        (exposure, *treatment), (shocks, *own_shocks) = self.regressors.T, self.instruments.T
        for treated, own in zip(treatment, own_shocks, strict=True):
            exposure = exposure - treated * (own @ exposure) / (own @ treated)
            shocks = shocks - own * (treated @ shocks) / (own @ treated)
        return exposure, shocks

    def check_identification(self, raw_shocks: Floats) -> Reason | None:
        """The exposure needs a first-stage F statistic of `MIN_FIRST_STAGE_STATISTIC`."""
        if any(self.instruments[:, 1:].T @ self.regressors[:, -1] < 1e-6):
            return Reason(ReasonCode.TREATMENT_DETERMINED)
        exposure, shocks = self.compute_net_exposure()
        if shocks @ shocks > 1e-9 * (raw_shocks @ raw_shocks):
            explained = (shocks @ exposure) ** 2 / (shocks @ shocks)
            unexplained = float(exposure @ exposure - explained)
            if explained * self.residual_df > MIN_FIRST_STAGE_STATISTIC * max(unexplained, 1e-12):
                return None
        return Reason(ReasonCode.EXPOSURE_DETERMINED)


def fit_exposure_effects(task: EstimationTask) -> list[EffectFit]:
    """Fit `direct` if the recipients are the units, `spillover`, and `total`."""
    assert task.exposure is not None
    data, exposure = task.exposure, task.exposure.plan.exposure
    outcome, rows = task.outcome.values, task.sample.modelled_units
    if exposure.kind == "link":
        outcome = data.get_outcome(task.outcome.name)
        rows = data.exclude_recipients(outcome, task.design).retained_units
    degrees = data.operator.degrees[rows]
    contrasts = _build_contrasts(exposure, float(degrees.sum()) / max(1, int((degrees > 0).sum())))
    result = _fit_contrasts(
        task, data, data.build_recipients(task.sample, rows), outcome, contrasts
    )
    reason = result if isinstance(result, Reason) else None
    coefficients, details = ({}, None) if isinstance(result, Reason) else result
    return [
        EffectFit(
            term=term,
            estimand="ATO",
            measure="risk difference" if np.isin(outcome[rows], (0, 1)).all() else "difference",
            population=_describe_population(exposure, term),
            coefficient=coefficients.get(term),
            products=details.term_names if details and term == next(iter(contrasts)) else (),
            exposure_fit=details,
            reason=reason,
        )
        for term in contrasts
    ]


def _build_contrasts(exposure: Exposure, mean_degree: float) -> dict[str, list[float]]:
    """Return each term's weights on the exposure's slope and on the treatment's."""
    full_exposure = mean_degree if exposure.measure == "count" else 1.0
    weights = {"direct": [0.0, 1.0], "spillover": [1.0, 0.0], "total": [full_exposure, 1.0]}
    return {term: weights[term][: 1 + ("direct" in exposure.terms)] for term in exposure.terms}


def _describe_population(exposure: Exposure, term: str) -> str:
    if term == "direct":
        return POPULATIONS["ATO"]
    path = exposure.path
    population = f"the {path.base} rows from which {path} reaches a matched {path.terminal}"
    weighted_towards = {
        "share": "reach few",
        "count": "reach many",
        "any": "could have had none treated",
    }
    return f"{population}, weighted towards those that {weighted_towards[exposure.measure]}"


def _fit_contrasts(
    task: EstimationTask,
    data: ExposureData,
    recipients: Recipients,
    outcome: Floats,
    contrasts: dict[str, list[float]],
) -> tuple[dict[str, Coefficient], ExposureFit] | Reason:
    rows, design, operator = recipients.rows, task.design, data.operator
    treated, measure = data.dataset.units.treated, data.plan.exposure.measure
    is_recipient = np.bincount(rows, minlength=len(outcome)) > 0
    instrument = build_instrument(operator, measure, design, treated, is_recipient)
    actual, expected = (
        compute_exposure(operator, measure, values)[rows]
        for values in (treated, compute_probabilities(design, treated))
    )
    regressors, shocks = [actual], [instrument.compute_exposure_shocks()[rows]]
    if has_direct := "direct" in contrasts:
        regressors, shocks = [actual, treated[rows]], [*shocks, instrument.shocks[rows]]
    centred, hubs = outcome[rows] - outcome[rows].mean(), []
    if has_direct and task.network:
        # A shock that a hub passes to all its ties is one draw, which no error can estimate.
        hubs = task.network.select_units(is_recipient).build_hub_indicators()
    fitted = fit_control_model(
        recipients.pool,
        list_blocks(recipients.matrix)[0],
        centred,
        required_terms=design.scores.fit.terms if has_direct else (),
        controls=[expected, *(1.0 * flags for flags in (operator.degrees[rows] > 0, *hubs))],
        regressors=regressors,
    )
    if fitted is None:
        return Reason(ReasonCode.TOO_FEW_UNITS)
    controls = fitted[0].fit.system
    equations = _Equations(
        controls, *(controls.residualize_columns(np.column_stack(x)) for x in (regressors, shocks))
    )
    if reason := equations.check_identification(shocks[0]):
        return reason
    coefficients, residuals = _solve_equations(
        task, equations, instrument, rows, centred, contrasts
    )
    if residuals.var() <= 1e-18 * centred.var():
        return Reason(ReasonCode.OUTCOME_DETERMINED)
    net_exposure, net_shocks = equations.compute_net_exposure()
    return coefficients, ExposureFit(
        recipients=recipients,
        has_neighbours=operator.degrees[rows] > 0,
        outcome=outcome[rows],
        exposure=actual,
        shocks=shocks[0],
        net_outcome=residuals + coefficients["spillover"].value * net_exposure,
        net_exposure=net_exposure,
        net_shocks=net_shocks,
        term_names=fitted[1],
    )


def _solve_equations(
    task: EstimationTask,
    equations: _Equations,
    instrument: Instrument,
    rows: Ints,
    outcome: Floats,
    contrasts: dict[str, list[float]],
) -> tuple[dict[str, Coefficient], Floats]:
    """Return each contrast with its errors, and the residuals."""
    is_matched, recipient_count = task.design.matched, len(instrument.row_weights)
    groupings = task.matched_sets.groupings
    group_count = min(int(groups.max()) + 1 for groups in groupings)
    simulation_count = min(
        _SIMULATED_TOTALS // group_count, _MAX_SIMULATIONS, _MAX_SIMULATED_CELLS // recipient_count
    )
    noise = np.random.default_rng(task.settings.seed).normal(
        size=(len(outcome), max(1, simulation_count))
    )
    net_outcomes = equations.controls.residualize_columns(np.column_stack([outcome, noise]))
    inverse = np.linalg.inv(equations.instruments.T @ equations.regressors)
    slopes = inverse @ (equations.instruments.T @ net_outcomes)
    residuals = np.zeros((recipient_count, net_outcomes.shape[1]))
    residuals[rows] = net_outcomes - equations.regressors @ slopes
    terms = [instrument.compute_unit_terms(residuals)[is_matched]]
    if "direct" in contrasts:
        terms.append((instrument.shocks[:, None] * residuals)[is_matched])
    shocks = instrument.shocks[is_matched]
    network = select_shock_network(task.matched_network, shocks)
    coefficients = {
        name: build_shock_coefficient(
            float(contrast @ slopes[:, 0]),
            np.tensordot(contrast @ inverse, terms, 1),
            shocks,
            groupings,
            network,
            loading_variance=float(np.sum((equations.instruments @ (contrast @ inverse)) ** 2)),
            dispersion=float(np.sum(residuals[:, 0] ** 2)) / equations.residual_df,
            residual_df=equations.residual_df,
        )
        for name, contrast in contrasts.items()
    }
    return coefficients, residuals[rows, 0]
