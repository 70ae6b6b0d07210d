"""The sentences and tables for several outcomes, placebos and subgroups."""

from rpsm_bridge.report.messages import (
    Check,
    format_interval,
    format_level,
    format_number,
    format_p_clause,
    format_p_value,
    list_imbalance_warnings,
)
from rpsm_bridge.results.record import EstimateRow, Record, SubgroupTestRow


def list_leading_warnings(record: Record) -> list[Check]:
    """Return the warnings that precede the finding: failed placebos, then imbalance."""
    placebos = [
        Check(
            f"A placebo test failed. The treatment cannot affect {row['outcome']}, yet its "
            f"estimated {row['measure']} is {format_number(row['estimate'])} (Holm-adjusted "
            f"{format_p_clause(row['adjusted_p_value'])}). Confounding probably remains, so do "
            "not read the estimates as effects.",
            is_warning=True,
        )
        for row in record.outcomes
        if row["role"] == "placebo"
        and (p_value := row["adjusted_p_value"]) is not None
        and p_value < record.study["alpha"]
    ]
    return [*placebos, *list_imbalance_warnings(record)]


def build_outcome_table(record: Record) -> list[list[str]]:
    interval = f"{format_level(record)} interval"
    rows = [
        [
            row["outcome"] + f" ({row['role']})" * (row["role"] != "other"),
            row["measure"],
            format_number(row["estimate"]),
            format_interval(row["ci"]),
            format_p_value(row["p_value"]),
            format_p_value(row["adjusted_p_value"]),
            f"{row['n_matched']:,}",
        ]
        for row in record.outcomes
    ]
    return [["Outcome", "Measure", "Estimate", interval, "p", "Holm p", "Units"], *rows]


def describe_outcomes(record: Record) -> str:
    has_placebos = any(row["role"] == "placebo" for row in record.outcomes)
    sentences = [
        "Holm's method corrects the p-values, but not the intervals, for the number of outcomes.",
        *["The placebo outcomes are a separate family."] * has_placebos,
        *(
            f"For {row['outcome']}, the data support only the {row['term']} estimate."
            for row in record.outcomes
            if row["term"] != record.primary_term
        ),
    ]
    return " ".join(sentences)


def list_subgroup_estimates(record: Record, test: SubgroupTestRow) -> list[EstimateRow]:
    return [row for row in record.estimates if row["subgroup"] in test["subgroups"]]


def build_subgroup_table(record: Record) -> list[list[str]]:
    rows = [
        [
            str(row["subgroup"]),
            *map(format_number, (row["estimate"], row["std_error"])),
            format_interval(row["ci"]),
            format_p_value(row["p_value"]),
        ]
        for row in record.estimates
        if row["subgroup"]
    ]
    return [["Subgroup", "Estimate", "Std. error", f"{format_level(record)} interval", "p"], *rows]


def list_subgroup_notes(record: Record) -> list[str]:
    """Return each variable's test of equal effects, and why a level has no estimate."""
    notes = []
    for test in record.subgroup_tests:
        variable, p_value = test["variable"], test["p_value"]
        if p_value is None:
            notes.append(f"The data support no test of equal effects across {variable}.")
        else:
            conclusion = "differs" if p_value < record.study["alpha"] else "does not clearly differ"
            notes.append(
                f"The effect {conclusion} among {test['n_tested']} levels of {variable} "
                f"({format_p_clause(p_value)})."
            )
        rows = list_subgroup_estimates(record, test)
        notes += [f"{row['subgroup']}: {row['note']}" for row in rows if row["note"]]
    return [*notes, "The subgroups' p-values are not corrected for their number."]
