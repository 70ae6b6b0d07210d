"""The checks that tie a saved design to its inputs, and the design restored from its record."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.design.types import AnalysisSample, Design, Exclusions, Scores, Structure
from rpsm_bridge.design.weights import POPULATIONS
from rpsm_bridge.errors import DataError, StudyError
from rpsm_bridge.results.record import Record, StudySettings
from rpsm_bridge.results.redaction import redact_study
from rpsm_bridge.runtime.arrays import Ints
from rpsm_bridge.runtime.formatting import format_count, format_examples
from rpsm_bridge.runtime.reasons import Reason, ReasonCode
from rpsm_bridge.study.options import Estimand
from rpsm_bridge.variables.table import Column

_KEYS = "the unit keys"
_HINT = "Restore what the design was fitted to, or fit a new design."


def hash_design_inputs(dataset: Dataset, sample: AnalysisSample) -> dict[str, str]:
    """Return a SHA-256 per input but the covariates. Row order and file format do not affect it."""
    digests: dict[str, Any] = defaultdict(hashlib.sha256)
    for _, key in dataset.keys[dataset.units.entity].items():
        digests[_KEYS].update("\0".join(_format_keys(key)).encode())
    for name, vectors in _list_hashed_inputs(dataset, sample).items():
        for values in (vector for vector in vectors if vector is not None):
            # Single precision ignores the last digits, which can differ between machines.
            rounded = np.asarray(values, np.float32) + np.float32(0)
            digests[name].update(np.where(np.isnan(rounded), np.inf, rounded).tobytes())
    return {name: digest.hexdigest() for name, digest in digests.items()}


def _list_hashed_inputs(dataset: Dataset, sample: AnalysisSample) -> dict[str, Sequence[Any]]:
    return {
        "the treatment": [dataset.units.treated],
        "the eligible units": [sample.eligible],
        "matching.exact": [None if sample.strata is None else sample.strata.codes],
        "propensity.scores": [sample.supplied_score],
        "sampling_weights": [sample.sampling_weights],
        "cluster": sample.clusters,
    }


def check_design_settings(record: Record, settings: StudySettings) -> None:
    """Raise StudyError unless `record` is a design with the same options as `settings`."""
    if not record.design_hashes:
        raise StudyError(
            "`design` already has effects, so its units depend on an outcome. Give the result of "
            "`fit_design` or `rpsm design`."
        )
    saved, current = redact_study(record.study), redact_study(settings)
    changed = ["preset"] * (saved["preset"] != current["preset"]) + [
        f"{section}.{name}"
        for section in ("propensity", "matching")
        for name, value in saved[section].items()
        if current[section].get(name) != value
    ]
    if changed:
        raise StudyError(f"The study and the design differ in {format_examples(changed)}. {_HINT}")


def check_design_inputs(record: Record, dataset: Dataset, sample: AnalysisSample) -> None:
    """Raise DataError unless the design in `record` was fitted to these inputs."""
    saved, digests = record.design_hashes, hash_design_inputs(dataset, sample)
    if saved[_KEYS] != digests[_KEYS]:
        raise DataError(f"Units were added, removed or renamed after the design. {_HINT}")
    changed = [
        name
        for name in _list_hashed_inputs(dataset, sample)
        if saved.get(name) != digests.get(name)
    ]
    rows, columns = _find_saved_rows(record, dataset), sample.covariates.columns
    table = record.covariates.iloc[:, dataset.keys[dataset.units.entity].shape[1] :]
    changed += [
        column.name
        for column in columns
        if column.name not in table or not _is_unchanged(column, table[column.name].take(rows))
    ]
    changed += list(table.columns.difference([column.name for column in columns], sort=False))
    if changed:
        raise DataError(
            f"{format_count(len(changed), 'input')} of the design changed after it was fitted: "
            f"{format_examples(changed)}. {_HINT}"
        )


def _is_unchanged(column: Column, saved: pd.Series) -> bool:
    """No digest would do: where a sum cancels, the order of its terms changes every digit."""
    if column.levels is not None or saved.dtype != np.float64:
        # Numbering by first appearance ignores how a file format spells or orders the levels.
        return np.array_equal(pd.factorize(column.values)[0], pd.factorize(saved)[0])
    tolerance = 1e-12 * np.fmax.reduce(np.abs(saved.to_numpy()), initial=0)
    return np.allclose(column.values, saved, rtol=1e-7, atol=tolerance, equal_nan=True)


def restore_design(record: Record, dataset: Dataset, scores: Scores) -> Design:
    """Return the saved sets and weights in canonical order. `scores` supplies the model's terms."""
    rows = _find_saved_rows(record, dataset)
    units = record.units.take(rows)
    weights = {name: record.weights[f"weight_{name}"].to_numpy()[rows] for name in POPULATIONS}
    reasons = tuple(
        Reason(ReasonCode(row["reason_code"]), saved_message=row["step"])
        for row in record.unit_flow
        if row["reason_code"]
    )
    unsupported = {
        name: Reason(
            ReasonCode.POOR_OVERLAP if values.any() else ReasonCode.ESTIMAND_NOT_TARGETED,
            saved_message=record.refusals[name],
        )
        for name, values in weights.items()
        if name in record.refusals
    }
    return Design(
        structure=cast(Structure, record.design_structure),
        exclusions=Exclusions(pd.Index(map(str, reasons)).get_indexer(units.excluded), reasons),
        scores=replace(scores, logit=units.score.to_numpy()),
        sets=units.matched_set.fillna(0).to_numpy(np.int64) - 1,
        weights=weights,
        unsupported=unsupported,
        primary_estimand=cast(Estimand, record.primary_estimand),
        total_distance=record.total_distance,
        caliper_width=record.caliper_width,
    )


def _find_saved_rows(record: Record, dataset: Dataset) -> Ints:
    keys = dataset.keys[dataset.units.entity]
    saved_keys, current_keys = (
        pd.MultiIndex.from_arrays([_format_keys(key) for _, key in table.items()])
        for table in (record.units.iloc[:, : keys.shape[1]], keys)
    )
    return saved_keys.get_indexer(current_keys)


def _format_keys(key: pd.Series) -> list[str]:
    """A whole number has one text, whether a file stores it as an integer, a float or a string."""
    return list(map(str, key.convert_dtypes().tolist()))
