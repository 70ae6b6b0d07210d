"""The inputs and outputs of estimators."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from rpsm_bridge.design.recipients import ExposureData
from rpsm_bridge.design.types import AnalysisSample, Design
from rpsm_bridge.design.weights import MatchedSets, select_matched_sets
from rpsm_bridge.estimation.exposure.types import ExposureFit
from rpsm_bridge.estimation.network import TieNetwork
from rpsm_bridge.plan.types import InferenceSettings
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.reasons import Reason
from rpsm_bridge.study.options import Estimand

Measure = Literal[
    "difference",
    "risk difference",
    "risk ratio",
    "odds ratio",
    "hazard ratio",
    "restricted mean difference",
]
Scale = Literal["identity", "log"]
ErrorType = Literal["classical", "clustered", "network"]


@dataclass(frozen=True)
class Outcome:
    """`values` has an entry per unit, NaN where missing.

    For a survival outcome, `values` are times, `events` is 1 where a time is not censored, and
    `horizon` is the end of the restricted mean and of the curves.
    """

    name: str
    values: Floats
    events: Floats | None = None
    horizon: float = np.inf

    @property
    def has_event(self) -> Bools:
        return np.asarray(self.events == 1)


@dataclass(frozen=True)
class Subgroups:
    """`codes` has each unit's index into `labels`, or -1 if the unit is not eligible."""

    name: str
    codes: Ints
    labels: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class EstimationTask:
    """One outcome under one design. `network` is None if the units have no ties."""

    sample: AnalysisSample
    design: Design
    outcome: Outcome
    settings: InferenceSettings
    network: TieNetwork | None
    exposure: ExposureData | None = None
    subgroups: tuple[Subgroups, ...] = ()

    @property
    def compares_unit_outcomes(self) -> bool:
        """False across a many-to-many link, where each outcome is exposed to several units."""
        return not (self.exposure and self.exposure.plan.exposure.kind == "link")

    @property
    def has_within_set_test(self) -> bool:
        """The paper's regression needs sets, and allows for neither weights nor censoring."""
        return (
            self.design.structure != "weights"
            and self.compares_unit_outcomes
            and self.sample.sampling_weights is None
            and self.outcome.events is None
        )

    @property
    def uses_classical_errors(self) -> bool:
        """The paper's classical error, unless the study names clusters."""
        return self.settings.classical_errors and not self.sample.clusters

    @cached_property
    def matched_sets(self) -> MatchedSets:
        return select_matched_sets(self.sample, self.design)

    @cached_property
    def matched_outcome(self) -> Floats:
        return self.outcome.values[self.design.matched]

    @cached_property
    def matched_events(self) -> Bools:
        return self.outcome.has_event[self.design.matched]

    @cached_property
    def matched_network(self) -> TieNetwork | None:
        return self.network.select_units(self.design.matched) if self.network else None


@dataclass(frozen=True, kw_only=True)
class Coefficient:
    """A fitted contrast. `influence` is each unit's term of its error.

    `network` has the units of `residuals`. `effective_set_count` caps the degrees of freedom.
    """

    value: float
    classical_error: float
    clustered_error: float
    residual_df: int
    set_count: int
    residuals: Floats
    influence: Floats
    effective_set_count: float = np.inf
    network: TieNetwork | None = None


@dataclass(frozen=True, kw_only=True)
class EffectFit:
    """One effect before its test. If `coefficient` is None, `reason` says why.

    `adjusted_outcome` is, per matched unit, the outcome less the model's part that is not the
    effect. Its weighted difference is the estimate. `population` replaces that of `estimand`.
    """

    term: str
    estimand: Estimand
    measure: Measure
    scale: Scale = "identity"
    coefficient: Coefficient | None = None
    uses_classical_error: bool = False
    products: tuple[str, ...] = ()
    adjusted_outcome: Floats | None = None
    population: str | None = None
    exposure_fit: ExposureFit | None = None
    reason: Reason | None = None


@dataclass(frozen=True)
class Estimate:
    """One effect with its test. Numbers are None where the data cannot support them.

    `note` and `reason_code` then say why. `std_error` is the entry of `std_errors` that
    `error_type` names, on the scale that `scale` names. `products` names the terms that were
    added to an outcome model. `subgroup` is None for an estimate on all matched units.
    """

    term: str
    estimand: Estimand
    measure: Measure
    population: str
    estimate: float | None = None
    std_error: float | None = None
    p_value: float | None = None
    ci: list[float] | None = None
    error_type: ErrorType | None = None
    std_errors: dict[ErrorType, float] = field(default_factory=dict)
    degrees_of_freedom: int | None = None
    products: list[str] = field(default_factory=list)
    note: str = ""
    reason_code: str | None = None
    scale: Scale = "identity"
    outcome: str | None = None
    subgroup: str | None = None
    adjusted_p_value: float | None = None


type Estimator = Callable[[EstimationTask], list[EffectFit]]
