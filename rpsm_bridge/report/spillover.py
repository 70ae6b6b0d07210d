"""The sentences and tables for a treatment that reaches the outcome along a path."""

from collections.abc import Iterator

from rpsm_bridge.results.record import EstimateRow, ExposureSummary, Record, list_overall_estimates
lazy from rpsm_bridge.report import messages

TERMS = ("direct", "spillover", "total")
CORRELATION_LIMIT = 0.1
_LATENT_HOMOPHILY = (
    "A hidden trait that tied units share, and that affects treatment and outcome, would also "
    "appear as spillover."
)


def describe_exposure(summary: ExposureSummary) -> str:
    treated = f"treated {summary['unit']} rows in {summary['path']}"
    openings = {"share": "the share of", "count": "the number of", "any": "whether there are any"}
    return f"{openings[summary['exposure']]} {treated}"


def list_effect_rows(record: Record) -> list[EstimateRow]:
    """Return the direct, spillover and total effects on the primary outcome."""
    return [row for row in list_overall_estimates(record) if row["term"] in TERMS]


def format_effects(record: Record) -> str | None:
    """Return the finding of a study whose primary estimate is one of `TERMS`, or else None."""
    if not record.exposure or record.primary_term not in TERMS:
        return None
    sentences = []
    for row in list_effect_rows(record):
        outcome = record.study["outcome"]
        outcome = f"the risk of {outcome}" if row["measure"] == "risk difference" else outcome
        size = f"changes {outcome} by {messages.format_number(row['estimate'])}"
        test = (
            f" ({messages.format_level(record)} interval {messages.format_interval(row['ci'])}; "
            f"{messages.format_p_clause(row['p_value'])})."
        )
        change = _describe_change(record.exposure, row["term"])
        ending = test if row["ci"] else f". {row['note']}"
        sentences.append(f"{row['term'].capitalize()} effect: {change} {size}{ending}")
    return " ".join(sentences)


def _describe_change(summary: ExposureSummary, term: str) -> str:
    unit, path = summary["unit"], summary["path"]
    if term == "direct":
        return "a unit's own treatment, at a fixed exposure,"
    if term == "total":
        return f"treating every {unit} rather than none"
    return {
        "share": f"treating all of {path} rather than none",
        "count": f"one more treated {unit} in {path}",
        "any": f"at least one treated {unit} in {path} rather than none",
    }[summary["exposure"]]


def list_population_notes(record: Record) -> list[str]:
    """Say for whom each effect holds."""
    if not (summary := record.exposure):
        return []
    if summary["kind"] == "cluster":
        cause = "is constant within each" if summary["detected"] else "lies on"
        return [
            f"The treatment {cause} {summary['unit']}, so the units that were matched are "
            f"{summary['unit']} rows. Each counts by its number of {summary['recipient']} rows, "
            f"and errors and degrees of freedom come from the {record.n_matched:,} matched units."
        ]
    notes = [
        f"The {row['term']} effect describes {row['population']}."
        for row in list_effect_rows(record)
        if row["term"] != "total"
    ]
    if summary["exposure"] != "any":
        notes.append(
            "The spillover effect is an average slope over the exposures that occur. Treating all "
            "rather than none extrapolates it as a straight line."
        )
    return notes


def list_recipient_tables(record: Record) -> list[list[list[str]]]:
    """Return the table that counts the recipients, or no table if they are the units."""
    if not ((summary := record.exposure) and summary["flow"]):
        return []
    rows = [
        [
            f"Excluded: {row['step']}" if row["reason_code"] else row["step"].capitalize(),
            f"{row['rows']:,}",
        ]
        for row in summary["flow"]
    ]
    return [[["", summary["recipient"]], *rows]]


def build_balance_table(summary: ExposureSummary) -> list[list[str]]:
    rows = [
        [row["covariate"], f"{row['before']:.3f}", f"{row['after']:.3f}"]
        for row in summary["balance"]
    ]
    return [["Correlation with", "The exposure", "Its random part"], *rows]


def list_checks(record: Record) -> Iterator[messages.Check]:
    """Yield the balance of the exposure, or the test for spillover, or why there is neither."""
    summary, test = record.exposure, record.spillover_test
    if not record.estimates:
        return
    if summary and summary["kind"] != "cluster":
        yield from _check_balance(summary)
        if summary["kind"] == "spillover":
            yield messages.Check(_LATENT_HOMOPHILY)
    elif test and test["detected"]:
        direction = "higher" if test["statistic"] > 0 else "lower"
        yield messages.Check(
            f"Evidence of spillover: the outcome is {direction} when more of a unit's ties are "
            f"treated ({messages.format_p_clause(test['p_value'])}). The estimates describe a "
            f"unit's own treatment only; `spillover` estimates the rest. {_LATENT_HOMOPHILY}",
            is_warning=True,
        )
    elif test:
        yield messages.Check(
            "A test finds no spillover along the units' ties "
            f"({messages.format_p_clause(test['p_value'])}), which does not prove that there is "
            "none."
        )
    else:
        yield messages.Check(
            "Spillover is not estimated: each unit's outcome is assumed not to depend on the "
            "treatment of others."
        )


def _check_balance(summary: ExposureSummary) -> Iterator[messages.Check]:
    if not (rows := summary["balance"]):
        return
    before_count, after_count = (
        sum(abs(value) > CORRELATION_LIMIT for value in values)
        for values in zip(*((row["before"], row["after"]) for row in rows), strict=True)
    )
    worst = max(rows, key=lambda row: abs(row["after"]))
    yield messages.Check(
        f"Balance for the exposure: {after_count} of {len(rows)} covariates correlate by more than "
        f"{CORRELATION_LIMIT} with its random part, and {before_count} with the exposure itself. "
        f"The largest correlation is {abs(worst['after']):.2f}, for {worst['covariate']}.",
        after_count > 0,
    )


def describe_method(record: Record) -> str | None:
    """Return the methods paragraph's sentences on the exposure or on the test for spillover."""
    if not (summary := record.exposure):
        return record.spillover_test and (
            "We tested for spillover by relating the residuals to the neighbours' deviations of "
            "treatment from the means of their matched sets."
        )
    if summary["kind"] == "cluster":
        return (
            f"Treatment was assigned by {summary['unit']}, so we matched those clusters. We "
            f"adjusted the outcome of each {summary['recipient']} for its own covariates within "
            "clusters, and compared the cluster means, weighted by cluster size, with the cluster "
            "as the unit of inference."
        )
    regressors = "the exposure" if summary["kind"] == "link" else "treatment and exposure"
    return (
        f"The exposure of each {summary['recipient']} was {describe_exposure(summary)}. We "
        f"regressed the outcome on {regressors}, the covariates and terms chosen by forward "
        "selection. The instruments were the deviations of treatment from the means of the matched "
        "sets, summed along that path."
    )
