"""Upgrades of a parsed result.json, one function per format step.

R/rpsmbridge/R/migrations.R has the same steps. Only these functions interpret message text, and
their tables are frozen copies of the messages of the old format.
"""

import re
from collections.abc import Callable
from typing import Any

from rpsm_bridge.results.record import FORMAT_VERSION
from rpsm_bridge.runtime.reasons import ReasonCode

type Document = dict[str, Any]

_FORMAT_1_PREFIXES = {
    "treatment is missing": ReasonCode.TREATMENT_MISSING,
    "outcome is missing": ReasonCode.OUTCOME_MISSING,
    "supplied score is missing": ReasonCode.SCORE_MISSING,
    "block has one": ReasonCode.ONE_GROUP_BLOCK,
    "outside common support": ReasonCode.OUTSIDE_SUPPORT,
    "exact-matching value": ReasonCode.STRATUM_MISSING,
    "exact stratum": ReasonCode.ONE_GROUP_STRATUM,
    "no permitted partner": ReasonCode.NO_PERMITTED_PARTNER,
    "no partner within": ReasonCode.OUTSIDE_CALIPER,
    "not needed for a pair": ReasonCode.UNPAIRED,
    "surplus": ReasonCode.SURPLUS,
    "no path within": ReasonCode.UNREACHABLE,
    "listed under exclude": ReasonCode.EXCLUDED,
    "determined by": ReasonCode.DETERMINED_BY_BLOCK,
    "the attribute is categorical": ReasonCode.REPLACED_BY_SHARES,
    "constant": ReasonCode.CONSTANT,
    "undefined": ReasonCode.UNDEFINED,
    "collinear": ReasonCode.COLLINEAR,
    "No p-value: a test needs": ReasonCode.TOO_FEW_SETS,
    "No p-value: the outcome": ReasonCode.NO_RESIDUAL_VARIANCE,
    "Not estimated: too few": ReasonCode.TOO_FEW_UNITS,
    "Not estimated: within sets": ReasonCode.TREATMENT_DETERMINED,
    "Not estimated: the covariates": ReasonCode.OUTCOME_DETERMINED,
    "Not estimated: one group": ReasonCode.NO_EVENTS,
    "Refused: overlap": ReasonCode.POOR_OVERLAP,
    "Also controls": ReasonCode.HUB_CONTROLS,
}
_FORMAT_1_USED_CODES = (None, ReasonCode.DETERMINED_BY_BLOCK, ReasonCode.COLLINEAR)
# The keys and categories that two notes quoted.
_FORMAT_1_EXAMPLES = re.compile(r""" \(['"].* in row .*\)|(?<=only in case): .*(?=\.$)""")


def migrate_document(document: Document, column_names: list[str]) -> None:
    """Upgrade `document` in place. `column_names` are the columns of its data.parquet."""
    for version in range(document["format_version"], FORMAT_VERSION):
        _MIGRATIONS[version](document, column_names)
        document["format_version"] = version + 1


def _migrate_format_1(document: Document, column_names: list[str]) -> None:
    for row in document["estimates"]:
        row["reason_code"] = _parse_reason_code(row["note"])
        row["scale"] = "log" if row["measure"] == "risk ratio" else "identity"
        row |= {"outcome": document["study"]["outcome"], "subgroup": None, "adjusted_p_value": None}
    for row in document["sweep"]:
        row["reason_code"] = _parse_reason_code(row["note"])
    for row in document["unit_flow"]:
        row["reason_code"] = _parse_reason_code(row["step"])
    for row in document["dictionary"]:
        name, is_built = row["covariate"], row["hops"] is not None
        row["reason_code"] = _parse_reason_code(row["dropped"])
        row["path"] = name[name.index("[") : name.index("]") + 1] if is_built else None
        row["aggregate"] = name.partition("(")[0] if row["kind"] == "aggregate" else None
    document["notes"] = [_FORMAT_1_EXAMPLES.sub("", note) for note in document["notes"]]
    document["primary_term"] = "within sets"
    document["confounders"] = _infer_confounders(document["study"], document["dictionary"])
    document["columns"] = {
        table: [column_names.index(name) for name in names]
        for table, names in document["columns"].items()
    }


def _parse_reason_code(message: str) -> str | None:
    codes = (code for prefix, code in _FORMAT_1_PREFIXES.items() if message.startswith(prefix))
    return next(map(str, codes), None)


def _infer_confounders(study: Document, dictionary: list[Document]) -> list[Document]:
    included = (text for text in study["include"] if not re.search(r"^\s*degree\s*\(|\.id$", text))
    rows = []
    for attribute in dict.fromkeys(map(_parse_attribute, [*study["confounders"], *included])):
        pattern = re.compile(re.escape(attribute) + r"($|\)$| = )")
        covariates = [
            row for row in dictionary if pattern.match(_parse_attribute(row["covariate"]))
        ]
        is_used = any(row["reason_code"] in _FORMAT_1_USED_CODES for row in covariates)
        cause = covariates[0] if covariates and not is_used else {}
        rows.append(
            {
                "confounder": attribute,
                "used": is_used,
                "dropped": cause.get("dropped", ""),
                "reason_code": cause.get("reason_code"),
            }
        )
    return rows


def _parse_attribute(variable: str) -> str:
    """Reduce `[User, Visits, Place].Rating` to `Place.Rating`, keeping any text that follows."""
    path, _, name = variable.partition(".")
    terminal = re.sub(r"^.*[\[,]|(:\w+)?\s*\]\s*$", "", path)
    return f"{terminal.strip()}.{name.strip()}"


_MIGRATIONS: dict[int, Callable[[Document, list[str]], None]] = {1: _migrate_format_1}
