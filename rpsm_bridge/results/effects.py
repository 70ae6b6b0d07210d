"""The estimates of every outcome as fields of a record."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from rpsm_bridge.estimation.effects import OutcomeEffects
from rpsm_bridge.estimation.multiplicity import adjust_p_values
from rpsm_bridge.estimation.subgroups import SubgroupEffects, compute_equality_test
from rpsm_bridge.estimation.types import Estimate
from rpsm_bridge.plan.types import OutcomeSpec
from rpsm_bridge.results.record import OutcomeRow, SubgroupTestRow

_PRIMARY_FIELDS = ("estimate", "std_error", "p_value", "ci")
_NULL_FIELDS = (
    *(*_PRIMARY_FIELDS, "dependent", "std_error_classical", "std_error_clustered"),
    *("naive_difference", "moran", "permutation_p_value", "primary_term"),
)


def summarize_effects(
    specs: Sequence[OutcomeSpec], results: Sequence[OutcomeEffects], alpha: float
) -> dict[str, Any]:
    """`results` has an entry per outcome, the primary first. A design alone has none."""
    if not results:
        return {**dict.fromkeys(_NULL_FIELDS), "estimates": []}
    outcomes = list(zip(specs, results, _adjust_families(specs, results), strict=True))
    effects, primary = results[0], results[0].primary
    return {
        **{name: getattr(primary, name) for name in _PRIMARY_FIELDS},
        "primary_term": primary.term,
        "dependent": None if primary.p_value is None else primary.p_value < alpha,
        "std_error_classical": primary.std_errors.get("classical"),
        "std_error_clustered": primary.std_errors.get("clustered"),
        "naive_difference": effects.naive_difference,
        "naive_hazard_ratio": effects.naive_hazard_ratio,
        "estimates": [asdict(row) for outcome in outcomes for row in _list_estimates(*outcome)],
        "outcomes": [_summarize_outcome(*outcome) for outcome in outcomes],
        "subgroup_tests": list(map(_summarize_subgroups, effects.subgroups)),
        "survival_curves": [
            {"outcome": spec.name, **point} for spec, item, _ in outcomes for point in item.curves
        ],
        "imputed": dict(effects.imputed),
        "moran": effects.moran and asdict(effects.moran),
        "permutation_p_value": effects.permutation_p_value,
    }


def _adjust_families(
    specs: Sequence[OutcomeSpec], results: Sequence[OutcomeEffects]
) -> list[float | None]:
    """Placebos are a family of their own, so that adding one costs the real outcomes no power."""
    adjusted: dict[int, float | None] = {}
    for is_placebo in (False, True):
        family = [i for i, spec in enumerate(specs) if (spec.role == "placebo") == is_placebo]
        p_values = adjust_p_values([results[index].primary.p_value for index in family])
        adjusted.update(zip(family, p_values, strict=True))
    return [adjusted[index] for index in range(len(specs))]


def _list_estimates(
    spec: OutcomeSpec, effects: OutcomeEffects, adjusted_p_value: float | None
) -> list[Estimate]:
    overall = [*effects.unadjusted, *effects.estimates]
    overall.sort(key=lambda estimate: estimate.term != "within sets")
    by_subgroup = (estimate for levels in effects.subgroups for estimate in levels.estimates)
    return [
        replace(
            estimate,
            outcome=spec.name,
            adjusted_p_value=adjusted_p_value if estimate is effects.primary else None,
        )
        for estimate in (*overall, *by_subgroup)
    ]


def _summarize_outcome(
    spec: OutcomeSpec, effects: OutcomeEffects, adjusted_p_value: float | None
) -> OutcomeRow:
    primary = effects.primary
    return OutcomeRow(
        outcome=spec.name,
        role=spec.role,
        term=primary.term,
        measure=primary.measure,
        estimate=primary.estimate,
        ci=primary.ci,
        p_value=primary.p_value,
        adjusted_p_value=adjusted_p_value,
        n_matched=effects.matched_count,
        horizon=effects.curves[-1]["time"] if effects.curves else None,
    )


def _summarize_subgroups(effects: SubgroupEffects) -> SubgroupTestRow:
    level_count, statistic, p_value = compute_equality_test(effects)
    return SubgroupTestRow(
        variable=effects.variable,
        subgroups=[str(estimate.subgroup) for estimate in effects.estimates],
        n_tested=level_count,
        statistic=statistic,
        p_value=p_value,
    )
