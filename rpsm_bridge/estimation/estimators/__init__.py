"""The registry of estimators. A plan lists the keys that it runs."""

from rpsm_bridge.estimation.estimators.adjusted import fit_adjusted_effects
from rpsm_bridge.estimation.estimators.doubly_robust import fit_doubly_robust_effects
from rpsm_bridge.estimation.estimators.survival import fit_survival_effects
from rpsm_bridge.estimation.estimators.weighted import fit_weighted_effects
from rpsm_bridge.estimation.estimators.within_sets import fit_within_set_effects
from rpsm_bridge.estimation.exposure.instrumented import fit_exposure_effects
from rpsm_bridge.estimation.exposure.members import fit_member_effects
from rpsm_bridge.estimation.types import Estimator

ESTIMATORS: dict[str, Estimator] = {
    "within sets": fit_within_set_effects,
    "adjusted": fit_adjusted_effects,
    "exposure": fit_exposure_effects,
    "members": fit_member_effects,
    "doubly robust": fit_doubly_robust_effects,
    "weighted": fit_weighted_effects,
    "survival": fit_survival_effects,
}
