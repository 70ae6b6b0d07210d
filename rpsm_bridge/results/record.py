"""The output of a run as plain data. This is the saved format.

To add a field, declare it in `Record` with a default: results saved without it then still load.
Any other change to the format needs a step in `migrations.py` and in the R package.
"""

from dataclasses import dataclass, field, fields
from typing import Any, TypedDict

import pandas as pd

from rpsm_bridge.estimation.survival_curves import CurvePoint
from rpsm_bridge.relational.diagram import Diagram

FORMAT_VERSION = 2
# The JSON form of a `Study`, with the keys of a study file.
type StudySettings = dict[str, Any]


class EstimateRow(TypedDict):
    term: str
    estimand: str
    measure: str
    population: str
    estimate: float | None
    std_error: float | None
    p_value: float | None
    ci: list[float] | None
    error_type: str | None
    std_errors: dict[str, float]
    degrees_of_freedom: int | None
    products: list[str]
    note: str
    reason_code: str | None
    scale: str
    outcome: str
    subgroup: str | None
    adjusted_p_value: float | None


class OutcomeRow(TypedDict):
    outcome: str
    role: str
    term: str
    measure: str
    estimate: float | None
    ci: list[float] | None
    p_value: float | None
    adjusted_p_value: float | None
    n_matched: int
    horizon: float | None


class SubgroupTestRow(TypedDict):
    variable: str
    subgroups: list[str]
    n_tested: int
    statistic: float | None
    p_value: float | None


class SurvivalCurveRow(CurvePoint):
    outcome: str


class UnitFlowRow(TypedDict):
    step: str
    units: int
    treated: int
    controls: int
    reason_code: str | None


class SetStructureRow(TypedDict):
    treated: int
    controls: int
    sets: int


class EffectiveSizeRow(TypedDict):
    estimand: str
    treated: float
    controls: float


class ScoreModelSummary(TypedDict):
    method: str
    n_covariates: int
    identifiers: dict[str, int]
    products: list[str]
    coefficients: dict[str, float]
    dropped: dict[str, str]
    distinct_scores: int


class DropReason(TypedDict):
    dropped: str
    reason_code: str | None


class DictionaryRow(DropReason):
    covariate: str
    kind: str
    hops: int | None
    undefined: int | None
    path: str | None
    aggregate: str | None


class ImbalanceRow(TypedDict):
    estimand: str
    covariate: str
    measure: str
    value: float


class ConfounderRow(DropReason):
    confounder: str
    used: bool


class ExtraHopSummary(TypedDict):
    hops: int
    n_covariates: int
    p_value: float | None
    flagged: bool
    worst: str | None
    skipped: list[str]


class MoranSummary(TypedDict):
    statistic: float
    p_value: float
    n_ties: int
    detected: bool


class RosenbaumSummary(TypedDict):
    gammas: list[float]
    p_values: list[float]
    critical_gamma: float | None


class SweepRow(TypedDict):
    change: str
    estimate: float | None
    ci: list[float] | None
    p_value: float | None
    n_matched: int | None
    note: str
    reason_code: str | None


class RecipientFlowRow(TypedDict):
    step: str
    rows: int
    reason_code: str | None


class ExposureBalanceRow(TypedDict):
    covariate: str
    before: float
    after: float


class ExposurePoint(TypedDict):
    adjusted: bool
    exposure: float
    outcome: float
    rows: int


class ExposureSummary(TypedDict):
    kind: str
    path: str
    exposure: str
    recipient: str
    unit: str
    detected: bool
    flow: list[RecipientFlowRow]
    balance: list[ExposureBalanceRow]
    curve: list[ExposurePoint]


class SpilloverTestSummary(TypedDict):
    statistic: float
    p_value: float
    detected: bool


class CausalCheckSummary(TypedDict):
    closed: bool
    open_path: str | None
    descendants: list[str]
    mediators: list[str]
    colliders: list[str]
    latent_covered: list[str]
    latent_open: list[str]
    suggested_confounders: list[str]
    suggested_hops: int | None
    suggested_exclude: list[str]
    diagram: Diagram
    findings: list[str]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Record:
    """docs/results.md describes each field."""

    estimate: float | None
    std_error: float | None
    p_value: float | None
    ci: list[float] | None
    dependent: bool | None
    std_error_classical: float | None
    std_error_clustered: float | None
    n_units: int
    n_matched: int
    n_sets: int
    total_distance: float | None
    caliper_width: float | None
    naive_difference: float | None
    estimates: list[EstimateRow]
    refusals: dict[str, str]
    permutation_p_value: float | None
    unit_flow: list[UnitFlowRow]
    set_structure: list[SetStructureRow]
    effective_sizes: list[EffectiveSizeRow]
    propensity: ScoreModelSummary
    dictionary: list[DictionaryRow]
    beyond: ExtraHopSummary | None
    moran: MoranSummary | None
    rosenbaum: RosenbaumSummary | None
    sweep: list[SweepRow]
    causal_check: CausalCheckSummary | None
    notes: list[str]
    study: StudySettings
    versions: dict[str, str]
    input_hashes: dict[str, str]
    confounders: list[ConfounderRow] = field(default_factory=list)
    imbalances: list[ImbalanceRow] = field(default_factory=list)
    imputed: dict[str, int] = field(default_factory=dict)
    outcomes: list[OutcomeRow] = field(default_factory=list)
    subgroup_tests: list[SubgroupTestRow] = field(default_factory=list)
    survival_curves: list[SurvivalCurveRow] = field(default_factory=list)
    naive_hazard_ratio: float | None = None
    design_hashes: dict[str, str] = field(default_factory=dict)
    from_saved_design: bool = False
    primary_term: str | None = "within sets"
    primary_estimand: str = "ATO"
    design_structure: str = "one_to_k"
    unit_columns: pd.DataFrame = field(default_factory=pd.DataFrame)
    exposure: ExposureSummary | None = None
    spillover_test: SpilloverTestSummary | None = None
    units: pd.DataFrame
    covariates: pd.DataFrame
    weights: pd.DataFrame
    balance: pd.DataFrame


FIELDS = tuple(record_field.name for record_field in fields(Record))
UNIT_TABLES = ("units", "weights", "covariates")
# The fields with a row per unit. They are saved in data.parquet, never in result.json.
PARQUET_TABLES = (*UNIT_TABLES, "unit_columns")


def get_outcome_name(record: Record) -> str:
    """Return the name of the primary outcome. A survival outcome has that of its event."""
    return str(record.outcomes[0]["outcome"] if record.outcomes else record.study["outcome"])


def list_overall_estimates(record: Record) -> list[EstimateRow]:
    """Return the estimates of the primary outcome on all matched units."""
    name = get_outcome_name(record)
    return [row for row in record.estimates if row["outcome"] == name and not row["subgroup"]]


def get_primary_estimate(record: Record) -> EstimateRow:
    """Return the row of `primary_term`: of its measures, the first that has an estimate."""
    rows = (row for row in list_overall_estimates(record) if row["term"] == record.primary_term)
    return min(rows, key=lambda row: row["estimate"] is None)
