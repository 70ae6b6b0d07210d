"""The sentences and tables that the text summary and the HTML report share."""

from collections.abc import Iterator
from typing import NamedTuple

from rpsm_bridge.report import spillover
from rpsm_bridge.results.record import (
    EstimateRow,
    Record,
    SweepRow,
    get_outcome_name,
    get_primary_estimate,
    list_overall_estimates,
)
from rpsm_bridge.runtime.formatting import format_count
from rpsm_bridge.runtime.reasons import ReasonCode

SMD_LIMIT = 0.1
_MAX_NAMED_TERMS = 4
WITHIN_SETS_TERM = "within sets"
# The messages of these codes name their estimand.
_REJECTION_CODES = (ReasonCode.POOR_OVERLAP, ReasonCode.ESTIMAND_NOT_TARGETED)
_FINDING_OPENINGS = {
    WITHIN_SETS_TERM: "Within matched sets",
    "adjusted": "After matching and adjustment",
}
_IMBALANCE_MEASURES = {"smd": "standardised difference", "ks": "Kolmogorov-Smirnov distance"}
_LABELS = {
    "within sets": "Within sets (the paper's test)",
    "weighted": "Weighted",
    "adjusted": "Covariate-adjusted",
    **{term: f"{term.capitalize()} effect" for term in ("direct", "spillover", "total")},
}
_SUBJECTS = {
    "risk difference": "the risk of {}",
    "restricted mean difference": "the restricted mean time without {}",
}


class Check(NamedTuple):
    text: str
    is_warning: bool = False


def format_number(value: float | None) -> str:
    if value is None or value != value:
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:#.3g}".rstrip(".")


def format_p_value(p_value: float | None) -> str:
    return "-" if p_value is None else "<0.0001" if p_value < 1e-4 else f"{p_value:#.2g}"


def format_interval(ci: list[float] | None) -> str:
    return f"{format_number(ci[0])} to {format_number(ci[1])}" if ci else "-"


def format_list(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_level(record: Record) -> str:
    return f"{100 * (1 - record.study['alpha']):g}%"


def format_label(estimate: EstimateRow) -> str:
    name = _LABELS.get(estimate["term"], estimate["term"])
    is_plain = estimate["measure"] in ("difference", "risk difference")
    return name if is_plain else f"{name}, {estimate['measure']}"


def format_title(record: Record) -> str:
    if not record.estimates:
        return f"Design for the treatment {record.study['treatment']}"
    return f"Effect of {record.study['treatment']} on {get_outcome_name(record)}"


def get_naive_estimate(record: Record) -> tuple[str, float | None]:
    """Return the label and the value of the comparison before matching."""
    if record.naive_difference is None:
        return "Unmatched hazard ratio", record.naive_hazard_ratio
    is_slope = record.exposure and record.exposure["kind"] == "link"
    return "Unadjusted slope" if is_slope else "Unmatched difference", record.naive_difference


def format_finding(record: Record) -> str:
    if record.estimate is None:
        return (
            f"No outcome was read. The design retains {record.n_matched:,} of {record.n_units:,} "
            "units. Check its balance and overlap before you estimate effects."
        )
    if finding := spillover.format_effects(record):
        return finding
    primary, alpha = get_primary_estimate(record), record.study["alpha"]
    opening = _FINDING_OPENINGS.get(primary["term"], f"By the {primary['term']} estimate")
    if record.design_structure == "weights":
        opening = opening.replace("matching", "weighting")
    size = f"{opening}, {_describe_effect(get_outcome_name(record), primary, record.estimate)}"
    if record.dependent is None:
        return f"{size}. {primary['note']}"
    conclusion = (
        "treatment and outcome are dependent given the covariates"
        if record.dependent
        else "the test finds no dependence, which does not prove that there is no effect"
    )
    return (
        f"{size} (estimate {format_number(record.estimate)}, {format_level(record)} interval "
        f"{format_interval(record.ci)}; {format_p_clause(record.p_value)}). "
        f"At alpha {alpha:g}, {conclusion}."
    )


def _describe_effect(outcome: str, row: EstimateRow, estimate: float) -> str:
    if row["measure"] == "hazard ratio":
        return (
            f"the hazard of {outcome} is {format_number(estimate)} times as high among the treated"
        )
    subject = _SUBJECTS.get(row["measure"], "{}").format(outcome)
    direction = "higher" if estimate >= 0 else "lower"
    return f"{subject} is {format_number(abs(estimate))} {direction} among the treated"


def build_estimate_table(record: Record) -> list[list[str]]:
    header = ["", "Estimate", "Std. error", f"{format_level(record)} interval", "p", "Error type"]
    rows = [
        [
            format_label(row),
            format_number(row["estimate"]),
            format_number(row["std_error"]),
            format_interval(row["ci"]),
            format_p_value(row["p_value"]),
            row["error_type"] or "-",
        ]
        for row in list_overall_estimates(record)
    ]
    label, value = get_naive_estimate(record)
    return [header, *rows, [label, format_number(value), *[""] * 4]]


def list_estimate_notes(record: Record) -> list[str]:
    """Return the population of each estimate, or the reason why it is missing."""
    primary, rows = get_primary_estimate(record), list_overall_estimates(record)
    has_within_sets, notes = any(row["term"] == WITHIN_SETS_TERM for row in rows), []
    notes += spillover.list_population_notes(record)
    if primary["term"] in spillover.TERMS:
        notes += ["The other estimates ignore the exposure."] * (primary["term"] == "direct")
    elif primary["estimand"] == "ATO":
        notes.append(
            f"The {'within-set' if has_within_sets else 'weighted'} and adjusted estimates are "
            "overlap-weighted effects, not the ATT. They "
            f"describe {primary['population']}."
        )
    else:
        notes.append(
            f"The primary estimate is the {primary['estimand']}, for {primary['population']}."
            + " The within-set estimate is overlap-weighted instead." * has_within_sets
        )
    matching = record.study["matching"]
    target = matching.get("estimand") or "ATT"
    if matching["method"] not in ("full", "pair") and target in record.refusals:
        notes.append(record.refusals[target])
    if record.outcomes and (horizon := record.outcomes[0]["horizon"]) is not None:
        notes.append(
            f"The restricted mean is the event-free time up to {horizon:g}. Censoring is taken to "
            "be unrelated to the risk of the event in each group."
        )
    if record.imputed:
        notes.append(describe_imputation(record))
    for row in rows:
        if row["reason_code"] in _REJECTION_CODES:
            notes.append(row["note"])
        elif row["note"] and not (row is primary and record.dependent is None):
            notes.append(f"{format_label(row)}: {row['note']}")
        elif row["term"] == row["estimand"]:
            notes.append(f"The {row['term']} describes {row['population']}.")
    if any(row["scale"] == "log" and row["estimate"] for row in rows):
        notes.append("A ratio's standard error is on the log scale.")
    return list(dict.fromkeys(notes))


def build_flow_table(record: Record) -> list[list[str]]:
    rows = [
        [
            f"Excluded: {row['step']}" if row["reason_code"] else row["step"].capitalize(),
            *(f"{count:,}" for count in (row["units"], row["treated"], row["controls"])),
        ]
        for row in record.unit_flow
    ]
    return [["", "Units", "Treated", "Controls"], *rows]


def build_sweep_table(record: Record) -> list[list[str]]:
    baseline = SweepRow(
        change="as specified",
        estimate=record.estimate,
        ci=record.ci,
        p_value=record.p_value,
        n_matched=record.n_matched,
        note="",
        reason_code=None,
    )
    rows = [
        [
            row["change"],
            format_number(row["estimate"]),
            format_interval(row["ci"]),
            format_p_value(row["p_value"]),
            f"{row['n_matched']:,}" if row["n_matched"] else "refused",
        ]
        for row in (baseline, *record.sweep)
    ]
    return [["Setting", "Estimate", f"{format_level(record)} interval", "p", "Matched"], *rows]


def list_effective_sizes(record: Record) -> list[str]:
    return [
        f"Under {row['estimand']} weights the effective sample is {format_number(row['treated'])} "
        f"treated and {format_number(row['controls'])} controls."
        for row in record.effective_sizes
    ]


def describe_imputation(record: Record) -> str:
    counts = [f"{name} ({count:,})" for name, count in record.imputed.items()]
    return (
        f"Missing values of {format_list(counts)} were imputed "
        f"{record.study['effects']['imputations']} times, and the estimates pooled by Rubin's "
        "rules. That assumes that they are missing at random given the covariates, the treatment "
        "and the outcome. The saved sets, and the figures that are not covariate-adjusted, use "
        "missing-value indicators instead, which can leave confounding."
        + " The imputation ignores the sampling weights."
        * bool(record.study.get("sampling_weights"))
    )


def list_imbalance_warnings(record: Record) -> list[Check]:
    """Return a warning per estimand whose weights leave an imbalance that matters."""
    warnings = []
    for estimand in dict.fromkeys(row["estimand"] for row in record.imbalances):
        worst, *others = (row for row in record.imbalances if row["estimand"] == estimand)
        consequence = {
            "adjusted": "The adjusted estimates rely on the outcome model to correct it.",
            None: "Consider another design before you estimate effects.",
        }.get(
            "adjusted" if record.primary_term in spillover.TERMS else record.primary_term,
            "The estimates may be biased.",
        )
        warnings.append(
            Check(
                f"The design leaves an imbalance under {estimand} weights: {worst['covariate']} "
                f"({_IMBALANCE_MEASURES[worst['measure']]} {worst['value']:.2f})"
                + f", and {format_count(len(others), 'other covariate')}" * bool(others)
                + f". {consequence}",
                is_warning=True,
            )
        )
    return warnings


def list_confounder_warnings(record: Record) -> list[Check]:
    """Return a warning for each confounder that the study names and no model uses."""
    return [
        Check(
            f"The confounder {row['confounder']} was not used ({row['dropped']}), so the "
            "estimates are not adjusted for it.",
            is_warning=True,
        )
        for row in record.confounders
        if not row["used"]
    ]


def list_checks(record: Record) -> list[Check]:
    return [
        *_check_causal_model(record),
        *_describe_selected_terms(record),
        *_check_balance(record),
        *_check_extra_hops(record),
        *_check_dependence(record),
        *_check_randomisation(record),
        *_check_dropped_covariates(record),
        *(Check(note) for note in record.notes),
        *spillover.list_checks(record),
    ]


def format_p_clause(p_value: float | None) -> str:
    return f"p = {format_p_value(p_value)}".replace("= <", "< ")


def _check_causal_model(record: Record) -> Iterator[Check]:
    if check := record.causal_check:
        yield Check(" ".join(check["findings"]), not check["closed"])


def _describe_selected_terms(record: Record) -> Iterator[Check]:
    models = {
        "score": record.propensity["products"],
        "outcome": get_primary_estimate(record)["products"] if record.estimates else [],
    }
    for model, terms in models.items():
        if terms:
            names = "; ".join(terms[:_MAX_NAMED_TERMS])
            remaining_count = len(terms) - _MAX_NAMED_TERMS
            rest = f"; and {remaining_count} more, listed in the report" * (remaining_count > 0)
            yield Check(f"The data called for more terms in the {model} model: {names}{rest}.")


def _check_balance(record: Record) -> Iterator[Check]:
    for estimand, rows in record.balance.groupby("estimand", sort=False):
        after = rows[~rows.beyond].set_index("covariate").smd_after.abs().dropna()
        if len(after) and estimand not in record.refusals:
            exceeding_count = int((after > SMD_LIMIT).sum())
            yield Check(
                f"Balance{'' if estimand == 'ATO' else f' under {estimand} weights'}: "
                f"{exceeding_count} of {len(after)} standardised differences exceed {SMD_LIMIT} "
                "after matching, and "
                f"{(rows[~rows.beyond].smd_before.abs() > SMD_LIMIT).sum()} did before. "
                f"The largest is {after.max():.2f}, for {after.idxmax()}.",
                exceeding_count > 0,
            )
    distinct = record.propensity["distinct_scores"]
    if record.total_distance is not None and distinct < record.n_matched / 2:
        yield Check(
            f"Scores are heavily tied ({format_count(distinct, 'distinct value')}). Tied units "
            "were spread evenly over sets, in the order of their keys."
        )


def _check_extra_hops(record: Record) -> Iterator[Check]:
    if not (beyond := record.beyond):
        return
    hops, tested = beyond["hops"], format_count(beyond["n_covariates"], "covariate")
    if beyond["flagged"]:
        yield Check(
            f"The hop threshold may be too small: {beyond['worst']} is out of balance "
            f"({format_p_clause(beyond['p_value'])}, allowing for {tested}). Try `hops: {hops}`.",
            is_warning=True,
        )
    elif beyond["n_covariates"]:
        yield Check(f"Out to {hops} hops, none of the {tested} left out shows a clear imbalance.")
    if beyond["skipped"]:
        yield Check(
            f"Balance was not checked on {format_count(len(beyond['skipped']), 'costly path')} "
            f"of up to {hops} hops; `sensitivity.extra_hop_walks` sets the budget."
        )


def _check_dependence(record: Record) -> Iterator[Check]:
    if not (moran := record.moran):
        return
    statistics = f"(Moran's I {moran['statistic']:.3f}, {format_p_clause(moran['p_value'])})"
    if not moran["detected"]:
        yield Check(f"Neighbours' residuals show no dependence {statistics}.")
    elif record.study["preset"] == "paper":
        yield Check(
            f"Neighbours' residuals are alike {statistics}, which the paper's test ignores.", True
        )
    else:
        yield Check(f"Neighbours' residuals are alike {statistics}, so the error allows for that.")


def _check_randomisation(record: Record) -> Iterator[Check]:
    if record.permutation_p_value is not None:
        draws = format_count(record.study["effects"]["permutations"], "shuffle")
        p_clause = format_p_clause(record.permutation_p_value)
        yield Check(f"Permutation test within sets, {draws}: {p_clause}.")
    if record.dependent and record.rosenbaum and (gamma := record.rosenbaum["critical_gamma"]):
        yield Check(
            "The finding withstands a hidden confounder that changes the odds of treatment by a "
            f"factor of up to {gamma:.2f} (Rosenbaum bound)."
        )


def _check_dropped_covariates(record: Record) -> Iterator[Check]:
    if dropped := sum(bool(row["dropped"]) for row in record.dictionary):
        yield Check(
            f"{format_count(dropped, 'covariate')} stayed out of the model; "
            "the dictionary says why."
        )
