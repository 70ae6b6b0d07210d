"""The table of matched units, with names that model formulas accept."""

import keyword
import re
from collections.abc import Iterable
from itertools import chain, count

import pandas as pd

from rpsm_bridge.results.frames import RESERVED_NAMES
from rpsm_bridge.results.record import Record

_R_KEYWORDS = {"function", "next", "repeat", "TRUE", "FALSE", "NULL", "Inf", "NaN", "NA"}


def build_matched_data(record: Record, estimand: str) -> pd.DataFrame:
    """Each syntactic name precedes the covariate name that holds the same values."""
    units = record.units.assign(weight=record.weights[f"weight_{estimand}"])
    covariates = record.covariates.drop(columns=units.columns, errors="ignore")
    columns = {**units.drop(columns="excluded"), **record.unit_columns}
    for name, values in covariates.items():
        # An attribute of the unit itself is aliased only if its table lacks it.
        own_attribute = re.fullmatch(r"\[[^,\]]+\]\.(.*)", str(name))
        alias = convert_name(own_attribute[1] if own_attribute else str(name))
        if not (own_attribute and alias in record.unit_columns):
            columns[_find_free_name(alias, columns)] = values
    table = pd.DataFrame({**columns, **covariates}, copy=False)[units.matched_set.notna()]
    return table.astype({"treated": int, "matched_set": int})


def rename_unit_columns(
    table: pd.DataFrame, unit: str, key_names: Iterable[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Return `table` with unique syntactic names, and a note for each reserved name."""
    used_names, names, notes = {*RESERVED_NAMES, *key_names}, {}, []
    # A name that is already syntactic has priority, so it never comes to mean another column.
    for name in sorted(table, key=lambda name: convert_name(name) != name):
        is_reserved = convert_name(name) in RESERVED_NAMES
        names[name] = _find_free_name(
            convert_name(f"{unit}_{name}" if is_reserved else name), used_names
        )
        used_names.add(names[name])
        if is_reserved:
            notes.append(f"In the matched data, the column {name!r} is named {names[name]}.")
    return table.rename(columns=names), notes


def convert_name(name: str) -> str:
    """Return a name that needs no quotes in R. One without periods needs none in Python either."""
    if not re.fullmatch(r"[^\W\d_][\w.]*", name):
        name = re.sub(r"[\W_]+", "_", name).strip("_")
        name = name if name[:1].isalpha() else f"x{name}"
    return f"{name}_" if keyword.iskeyword(name) or name in _R_KEYWORDS else name


def _find_free_name(name: str, used_names: Iterable[str]) -> str:
    candidates = chain([name], (f"{name}_{number}" for number in count(2)))
    return next(candidate for candidate in candidates if candidate not in used_names)
