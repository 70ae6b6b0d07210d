"""The units before and after a design method has grouped them. Arrays have an entry per unit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from rpsm_bridge.errors import DesignError
from rpsm_bridge.models.propensity import ScoreFit
from rpsm_bridge.models.sample_pool import SamplePool
from rpsm_bridge.plan.types import DesignSpec
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.reasons import Reason
from rpsm_bridge.study.options import Estimand
from rpsm_bridge.variables.features import DesignMatrix, FeatureSource
from rpsm_bridge.variables.table import CovariateTable

# In a `one_to_k` design every set has one treated unit or one control. A `weights` design has no
# sets: every retained unit is in set 0.
Structure = Literal["one_to_k", "strata", "weights"]


@dataclass(frozen=True)
class Exclusions:
    """The first reason for excluding each unit: `indices` into `reasons`, or -1 if retained."""

    indices: Ints
    reasons: tuple[Reason, ...] = ()

    @property
    def retained_units(self) -> Ints:
        return np.flatnonzero(self.indices < 0)

    def exclude_units(self, units: Ints, reason: Reason) -> Exclusions:
        if not len(units := units[self.indices[units] < 0]):
            return self
        reasons, indices = tuple(dict.fromkeys((*self.reasons, reason))), self.indices.copy()
        indices[units] = reasons.index(reason)
        return Exclusions(indices, reasons)

    def format_reasons(self) -> pd.Categorical:
        return pd.Categorical.from_codes(self.indices, pd.Index(map(str, self.reasons), dtype=str))

    def require_both_groups(self, treated: Bools) -> None:
        groups = treated[self.retained_units]
        if groups.all() or not groups.any():
            counts = zip(self.reasons, np.bincount(self.indices + 1)[1:], strict=True)
            excluded = "; ".join(f"{reason}: {count:,}" for reason, count in counts)
            raise DesignError(
                f"There is no overlap: {groups.sum():,} treated units and {(~groups).sum():,} "
                f"controls remain ({excluded or 'none was excluded'}). Check the treatment and "
                "the outcome. If whole blocks were treated, state the treatment on their entity."
            )


@dataclass(frozen=True, kw_only=True)
class AnalysisSample:
    """Everything that a design may read. It holds no outcome values.

    `eligible` units have a treatment and an outcome. `modelled_units` are those that inform a
    model, and `matrix` and `pool` have a row for each. `block_features` are candidates for the
    flexible models.
    """

    treated: Bools
    eligible: Bools
    exclusions: Exclusions
    modelled_units: Ints
    covariates: CovariateTable
    matrix: DesignMatrix
    block_features: tuple[FeatureSource, ...]
    pool: SamplePool
    strata: pd.Categorical | None
    supplied_score: Floats | None
    clusters: tuple[Ints, ...]
    is_bias_corrected: bool
    sampling_weights: Floats | None = None

    @property
    def base_weights(self) -> Floats:
        """The weights before any design: 0 for a unit that is not eligible."""
        return self.eligible * (1.0 if self.sampling_weights is None else self.sampling_weights)

    @property
    def modelled_weights(self) -> Floats | None:
        return None if self.sampling_weights is None else self.sampling_weights[self.modelled_units]

    @property
    def modelled_clusters(self) -> Ints | None:
        return self.clusters[0][self.modelled_units] if self.clusters else None

    @property
    def is_modelled(self) -> Bools:
        is_modelled = np.zeros(len(self.treated), np.bool_)
        is_modelled[self.modelled_units] = True
        return is_modelled


@dataclass(frozen=True)
class Scores:
    """`logit` is NaN for excluded units. `fit` covers the modelled units."""

    logit: Floats
    fit: ScoreFit


@dataclass(frozen=True, kw_only=True)
class Design:
    """`sets` counts from 0, and is -1 for the units that `exclusions` explains.

    `unsupported` holds the estimands for which overlap is too poor.
    """

    structure: Structure
    exclusions: Exclusions
    scores: Scores
    sets: Ints
    weights: Mapping[Estimand, Floats]
    unsupported: Mapping[Estimand, Reason]
    primary_estimand: Estimand = "ATO"
    total_distance: float | None = None
    caliper_width: float | None = None

    @property
    def matched(self) -> Bools:
        return self.sets >= 0

    @property
    def reported_estimand(self) -> Estimand:
        """`primary_estimand`, or the ATO if overlap supports that alone."""
        is_replaced = self.primary_estimand in self.unsupported and "ATO" not in self.unsupported
        return "ATO" if is_replaced else self.primary_estimand


type DesignMethod = Callable[[AnalysisSample, Scores, DesignSpec], Design]
