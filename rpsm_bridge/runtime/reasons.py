"""Why a unit, a covariate or an estimate is absent. Code branches on codes, never on text."""

from dataclasses import dataclass
from enum import StrEnum, auto


class ReasonCode(StrEnum):
    """Values are saved in results, so a member is never renamed."""

    # Units
    FILTERED = auto()
    OUTSIDE_POPULATION = auto()
    POPULATION_UNKNOWN = auto()
    CLUSTER_MISSING = auto()
    TREATMENT_MISSING = auto()
    OUTCOME_MISSING = auto()
    SCORE_MISSING = auto()
    ONE_GROUP_BLOCK = auto()
    OUTSIDE_SUPPORT = auto()
    STRATUM_MISSING = auto()
    ONE_GROUP_STRATUM = auto()
    NO_PERMITTED_PARTNER = auto()
    OUTSIDE_CALIPER = auto()
    UNPAIRED = auto()
    SURPLUS = auto()
    ONE_GROUP_CELL = auto()
    NO_SAMPLING_WEIGHT = auto()
    NO_OBSERVED_PARTNER = auto()
    NO_UNIT_REACHED = auto()
    # Covariates
    UNREACHABLE = auto()
    EXCLUDED = auto()
    LINEAGE_CONFLICT = auto()
    DETERMINED_BY_BLOCK = auto()
    REPLACED_BY_SHARES = auto()
    CONSTANT = auto()
    UNDEFINED = auto()
    COLLINEAR = auto()
    EXPOSURE_BLOCK = auto()
    # Estimates
    TOO_FEW_SETS = auto()
    NO_RESIDUAL_VARIANCE = auto()
    TOO_FEW_UNITS = auto()
    TREATMENT_DETERMINED = auto()
    OUTCOME_DETERMINED = auto()
    EXPOSURE_DETERMINED = auto()
    NO_EVENTS = auto()
    POOR_OVERLAP = auto()
    HUB_CONTROLS = auto()
    ESTIMAND_NOT_TARGETED = auto()
    SMALL_SUBGROUP = auto()
    NO_NON_EVENTS = auto()
    # Variants of a study
    INVALID_SETTING = auto()
    INFEASIBLE_DESIGN = auto()
    SIZE_LIMIT = auto()

    @property
    def template(self) -> str:
        """The message, with `{}` for each argument of a `Reason`."""
        return _TEMPLATES[self]


_TEMPLATES = {
    ReasonCode.FILTERED: "removed by `where`",
    ReasonCode.OUTSIDE_POPULATION: "outside the population",
    ReasonCode.POPULATION_UNKNOWN: "an input of `population` is missing",
    ReasonCode.CLUSTER_MISSING: "cluster is missing",
    ReasonCode.TREATMENT_MISSING: "treatment is missing",
    ReasonCode.OUTCOME_MISSING: "outcome is missing",
    ReasonCode.SCORE_MISSING: "supplied score is missing",
    ReasonCode.ONE_GROUP_BLOCK: "block has one treatment group ({})",
    ReasonCode.OUTSIDE_SUPPORT: "outside common support",
    ReasonCode.STRATUM_MISSING: "exact-matching value is missing",
    ReasonCode.ONE_GROUP_STRATUM: "exact stratum has one treatment group",
    ReasonCode.NO_PERMITTED_PARTNER: "no permitted partner",
    ReasonCode.OUTSIDE_CALIPER: "no partner within the caliper",
    ReasonCode.UNPAIRED: "not needed for a pair",
    ReasonCode.SURPLUS: "surplus to the limits on set size",
    ReasonCode.ONE_GROUP_CELL: "{} has one treatment group",
    ReasonCode.NO_SAMPLING_WEIGHT: "sampling weight is missing or zero",
    ReasonCode.NO_OBSERVED_PARTNER: "no partner has an outcome",
    ReasonCode.NO_UNIT_REACHED: "linked to no {}",
    ReasonCode.UNREACHABLE: "no path within {} hops reaches {}",
    ReasonCode.LINEAGE_CONFLICT: "it {}",
    ReasonCode.EXCLUDED: "listed under exclude",
    ReasonCode.DETERMINED_BY_BLOCK: "determined by {}",
    ReasonCode.REPLACED_BY_SHARES: "the attribute is categorical, so its level shares are used",
    ReasonCode.CONSTANT: "constant",
    ReasonCode.UNDEFINED: "undefined for every unit",
    ReasonCode.COLLINEAR: "collinear with earlier covariates",
    ReasonCode.EXPOSURE_BLOCK: "it would fix the exposure along {}",
    ReasonCode.TOO_FEW_SETS: "No p-value: a test needs {} matched sets or more.",
    ReasonCode.NO_RESIDUAL_VARIANCE: "No p-value: the outcome has no noise within matched sets.",
    ReasonCode.TOO_FEW_UNITS: "Not estimated: too few units for so many covariates.",
    ReasonCode.TREATMENT_DETERMINED: "Not estimated: within sets, covariates fix the treatment.",
    ReasonCode.OUTCOME_DETERMINED: "Not estimated: the covariates fix the outcome exactly.",
    ReasonCode.EXPOSURE_DETERMINED: (
        "Not estimated: given the covariates and blocks, the matched units' treatments hardly move "
        "the exposure. Choose another path or `exposure`."
    ),
    ReasonCode.NO_EVENTS: "Not estimated: one group has no events.",
    ReasonCode.POOR_OVERLAP: (
        "Refused: overlap is too poor for the {}; {}. Trim with `discard: both` or a `caliper` "
        "under `matching`, which narrows the population, or use the within-set estimate."
    ),
    ReasonCode.ESTIMAND_NOT_TARGETED: "Refused: this design does not target the {}. {}",
    ReasonCode.HUB_CONTROLS: "Also controls for ties to {}.",
    ReasonCode.SMALL_SUBGROUP: "Not estimated: a treatment group has an effective size below {}.",
    ReasonCode.NO_NON_EVENTS: "Not estimated: one group has only events.",
    ReasonCode.INVALID_SETTING: "{}",
    ReasonCode.INFEASIBLE_DESIGN: "{}",
    ReasonCode.SIZE_LIMIT: "{}",
}


@dataclass(frozen=True)
class Reason:
    """A code and the values that its message names. `str` gives the message.

    A reason that was loaded from a result has its `saved_message` instead of the values.
    """

    code: ReasonCode
    arguments: tuple[object, ...] = ()
    saved_message: str | None = None

    def __str__(self) -> str:
        return self.saved_message or self.code.template.format(*self.arguments)
