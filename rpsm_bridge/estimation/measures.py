"""The measures that compare two arms' means."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from rpsm_bridge.estimation.regression import get_effect_measure
from rpsm_bridge.estimation.types import EffectFit, EstimationTask, Measure
from rpsm_bridge.runtime.reasons import Reason, ReasonCode
from rpsm_bridge.study.options import Estimand


class Contrast(NamedTuple):
    """The slopes are the absolute derivatives of `value` by each arm's mean."""

    value: float
    control_slope: float
    treated_slope: float


def list_requested_effects(task: EstimationTask, estimand: Estimand) -> list[EffectFit]:
    """Return an unfitted effect per measure, with a reason if overlap rules out `estimand`.

    The first measure is that of the primary estimate and of the subgroups.
    """
    effect = EffectFit(
        term=estimand,
        estimand=estimand,
        measure=get_effect_measure(task.matched_outcome),
        reason=task.design.unsupported.get(estimand),
    )
    if task.outcome.events is not None:
        return [
            replace(effect, measure="hazard ratio", scale="log"),
            replace(effect, measure="restricted mean difference"),
        ]
    ratios: list[Measure] = []
    if effect.measure == "risk difference":
        ratios = ["risk ratio", "odds ratio"] if task.settings.odds_ratios else ["risk ratio"]
    return [effect, *(replace(effect, measure=ratio, scale="log") for ratio in ratios)]


def compare_means(measure: Measure, control: float, treated: float) -> Contrast | Reason:
    """Return the log ratio or the difference of two means, or why it is undefined."""
    if measure not in ("risk ratio", "odds ratio"):
        return Contrast(treated - control, 1.0, 1.0)
    risks = np.array([control, treated])
    if risks.min() <= 0:
        return Reason(ReasonCode.NO_EVENTS)
    if measure == "risk ratio":
        return Contrast(float(np.log(treated / control)), *(1 / risks))
    if risks.max() >= 1 - 1e-12:
        return Reason(ReasonCode.NO_NON_EVENTS)
    return Contrast(float(logit(treated) - logit(control)), *(1 / (risks - risks**2)))
