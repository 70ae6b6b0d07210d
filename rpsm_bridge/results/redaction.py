"""Removal of private values from report.html and result.json, the files that users share."""

import re
from dataclasses import replace
from itertools import chain
from pathlib import PureWindowsPath
from typing import Any

import pandas as pd

from rpsm_bridge.results.record import Record, StudySettings, SweepRow

# The mean and standard deviation of two values determine both.
MIN_GROUP_SIZE = 3
# The R package writes data frames to a temporary directory of this name.
_R_FRAME_DIRECTORY = "rpsmbridge-frames"
_REJECTED_VARIANT_NOTE = "Refused. Run the study with this setting to see the reason."
_IMPLICIT_KEY_COLUMNS = ("id", "row_name", "source", "target")
_MEAN_COLUMNS = [
    f"{group}_mean_{stage}" for group in ("treated", "control") for stage in ("before", "after")
]


def redact_record[RecordType: Record](record: RecordType) -> RecordType:
    """Return a copy without directories, hosts, queries and the error messages of the sweep."""
    sweep: list[SweepRow] = [
        row if row["n_matched"] else {**row, "note": _REJECTED_VARIANT_NOTE} for row in record.sweep
    ]
    return replace(record, study=redact_study(record.study), sweep=sweep)


def suppress_small_groups(balance: pd.DataFrame) -> pd.DataFrame:
    """Set to NaN the statistics in a covariate's own units, if they would disclose a unit's value.

    That is so when fewer than `MIN_GROUP_SIZE` matched units of a group have the covariate. The
    column `min_group_size` gives that count, and is removed.
    """
    is_suppressed = balance.min_group_size < MIN_GROUP_SIZE
    balance = balance.drop(columns="min_group_size")
    columns = [*_MEAN_COLUMNS, "difference_before", "difference_after", "denominator"]
    return balance.assign(**{name: balance[name].mask(is_suppressed) for name in columns})


def redact_study(study: StudySettings) -> StudySettings:
    study = _redact_absolute_paths(study)
    for spec in (*study["entities"].values(), *study["relationships"].values()):
        for setting in spec.keys() & {"table", "database", "catalog"}:
            spec[setting] = _redact_location(spec[setting])
        if "query" in spec:  # Any literal or comment can be a key or a credential.
            spec["query"] = "<query>"
        if "where" in spec:
            spec["where"] = _redact_expression(spec["where"], study)
        if "join" in spec:
            spec["join"] = list(map(_redact_location, spec["join"]))
    study["treatment"] = _redact_expression(study["treatment"], study)
    if study.get("population"):
        study["population"] = _redact_expression(study["population"], study)
    for name, expression in study.get("variables", {}).items():
        study["variables"][name] = _redact_expression(expression, study)
    return study


def _redact_expression(expression: str, study: StudySettings) -> str:
    """Replace an expression that compares a key column, since its literals can be keys."""
    if not re.search(r"[=<>]|\bin\b", expression):
        return expression
    key_columns = [*_IMPLICIT_KEY_COLUMNS]
    key_columns += [name for spec in study["entities"].values() for name in spec.get("key", ())]
    for end in (spec[side] for spec in study["relationships"].values() for side in ("from", "to")):
        key_columns += chain(end.get("column", ()), *end.get("any_of", ()))
    pattern = rf"(?<!\w)({'|'.join(map(re.escape, key_columns))})(?!\w)"
    return "<expression>" if re.search(pattern, expression, re.IGNORECASE) else expression


def _redact_absolute_paths(value: Any) -> Any:
    match value:
        case dict():
            return {key: _redact_absolute_paths(item) for key, item in value.items()}
        case list():
            return list(map(_redact_absolute_paths, value))
        case str() if (path := PureWindowsPath(value)).root and path.name:
            return _redact_location(value)
    return value


def _redact_location(location: str) -> str:
    """Reduce a path to its last component, and a URL to its scheme and that component."""
    scheme, separator, address = location.partition("://")
    if separator:
        url_path = address.partition("?")[0].rpartition("@")[2].partition("/")[2]
        return f"{scheme}:///{PureWindowsPath(url_path).name}"
    path = PureWindowsPath(location)  # It splits on both separators.
    return "<R data frame>" if path.parent.name == _R_FRAME_DIRECTORY else path.name
