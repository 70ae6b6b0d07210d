"""Descriptions of each design method, and the table that compares designs."""

from typing import Any

import pandas as pd

from rpsm_bridge.report.messages import format_list, format_number
from rpsm_bridge.results.record import Record
from rpsm_bridge.runtime.formatting import format_count

_MOMENTS = ("means", "means and variances", "first three moments", "first four moments")
_COMPARISON_HEADINGS = {
    "treated": "Treated",
    "controls": "Controls",
    "effective_treated": "ESS treated",
    "effective_controls": "ESS controls",
    "max_smd": "Max SMD",
    "mean_smd": "Mean SMD",
    "n_imbalanced": "SMD > 0.1",
    "max_ks": "Max KS",
}


def uses_score(record: Record) -> bool:
    return record.study["matching"]["method"] not in ("cem", "entropy")


def describe_design(record: Record) -> str:
    """Describe the inputs of the design, its method and any sampling weights."""
    sentences = [_describe_scores(record)] if uses_score(record) else []
    sentences.append(_describe_method(record))
    if column := record.study.get("sampling_weights"):
        sentences.append(
            f"The sampling weights in {column} multiply the design's weights, and weight the "
            "models and the balance figures."
        )
    return " ".join(sentences)


def build_comparison_table(comparison: pd.DataFrame) -> list[list[str]]:
    rows = [
        [row["design"], *(_format_figure(row[name], name) for name in _COMPARISON_HEADINGS)]
        for row in comparison.to_dict("records")
    ]
    return [[f"{comparison.estimand.iloc[0]} weights", *_COMPARISON_HEADINGS.values()], *rows]


def _format_figure(value: Any, column: str) -> str:
    if pd.isna(value):
        return "-"
    return f"{value:.3f}" if column.endswith(("_smd", "_ks")) else f"{value:,.0f}"


def _list_inputs(record: Record) -> list[str]:
    model = record.propensity
    return [
        format_count(model["n_covariates"], "covariate"),
        *(
            f"{format_count(level_count, 'level')} of {name}"
            for name, level_count in model["identifiers"].items()
        ),
    ]


def _describe_scores(record: Record) -> str:
    if column := record.study["propensity"]["scores"]:
        return f"Scores were supplied in {column}; the covariates did not enter the score."
    terms = record.propensity["products"]
    parts = _list_inputs(record) + [format_count(len(terms), "selected term")] * bool(terms)
    return f"Scores came from {record.propensity['method']} on {format_list(parts)}."


def _describe_method(record: Record) -> str:
    options = record.study["matching"]
    method, count = options["method"], record.n_sets
    target = f"for the {options.get('estimand') or 'ATT'}"
    if method == "entropy":
        return (
            f"Entropy balancing {target} weighted the groups to the same "
            f"{_MOMENTS[options['moments'] - 1]} of {format_list(_list_inputs(record))}."
        )
    if method == "cem":
        cells = format_count(count, "cell")
        return f"Coarsened exact matching {target} gave {cells} with both groups."
    if method == "subclass":
        return f"Subclassification {target} gave {count:,} subclass{'es' * (count != 1)}."
    text = f"{method.title()} matching"
    if method == "nearest":
        replacement = "with" if options["replace"] else "without"
        text = f"Greedy nearest-neighbour matching {target} {replacement} replacement"
    if record.caliper_width is not None:
        text += f" within {format_number(record.caliper_width)} on the logit scale"
    is_weighted = record.design_structure == "weights"
    text += f" gave {'weights, not sets' if is_weighted else format_count(count, 'set')}"
    if record.total_distance is not None:
        text += f"; the total distance is {record.total_distance:.6g}"
    return f"{text}."
