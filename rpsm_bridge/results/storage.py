"""The files of a saved result."""

import hashlib
import json
import shutil
import warnings
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any

import numpy as np
import pandas as pd

from rpsm_bridge.data.writing import write_csv, write_parquet
from rpsm_bridge.errors import DataError, RpsmWarning
from rpsm_bridge.results import outputs
from rpsm_bridge.results.migrations import Document, migrate_document
from rpsm_bridge.results.record import FIELDS, FORMAT_VERSION, PARQUET_TABLES, Record, StudySettings
from rpsm_bridge.results.redaction import redact_record
from rpsm_bridge.runtime.interruption import wait_for_result

_CSV_TABLES = ("covariates", "units", "balance")
# Format 1 recorded no digests, and these files cannot be regenerated for a comparison.
_UNVERIFIABLE_FILES = ("report.html", "data.parquet", "result.json")
FILES = (*(f"{table}.csv" for table in _CSV_TABLES), *_UNVERIFIABLE_FILES)
# The digest of result.json is computed with this in its position.
_DIGEST_PLACEHOLDER = "0" * 64


def save_record(
    record: Record, directory: Path, texts: Mapping[str, str], report: str | None
) -> None:
    """Write `record` to `directory`. `texts` are further entries of result.json."""
    outputs.check_writable(directory)
    with outputs.create_staging_directory(directory) as staging_directory:
        digests = _write_files(redact_record(record), staging_directory, texts, report)
        previous_digests = check_destination(directory, record.study)
        if _read_existing_document(directory).get("format_version") == 1:
            _back_up_format_1(directory)
        outputs.commit_files(staging_directory, previous_digests, digests)


def load_record(directory: Path) -> dict[str, Any]:
    """Return the fields of a saved `Record`. Raise DataError if it is incomplete or too new."""
    pending = directory / outputs.PENDING_DIRECTORY
    json_path, data_path = (
        pending / name if (pending / name).exists() else directory / name
        for name in ("result.json", "data.parquet")
    )
    try:
        document = json.loads(json_path.read_bytes())
        if document["format_version"] > FORMAT_VERSION:
            raise DataError(
                f"{directory} was saved in format {document['format_version']}, and this version "
                f"reads up to {FORMAT_VERSION}. Upgrade rpsm_bridge."
            )
        data = pd.read_parquet(data_path)
        migrate_document(document, list(data))
        balance = pd.DataFrame(document["balance"])
        null_columns = balance.columns[balance.isna().all()]
        document["balance"] = balance.astype(dict.fromkeys(null_columns, float))
        document |= {name: data.iloc[:, indices] for name, indices in document["columns"].items()}
        return vars(Record(**{name: document[name] for name in FIELDS if name in document}))
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise DataError(
            f"{directory} does not hold a whole result ({error}). Give the directory that "
            "`rpsm run` wrote, with its result.json and data.parquet."
        ) from None


def check_destination(directory: Path, study: StudySettings) -> outputs.Digests:
    """Return the digest of each result file in `directory`, or None where it is absent.

    Raises RpsmError if a save would replace an input of `study`, or a file that the user wrote or
    edited. An interrupted save is completed first.
    """
    outputs.check_writable(directory)
    for name in FILES:
        outputs.check_not_input(directory / name, study)
    outputs.complete_pending_save(directory)
    digests = _read_saved_digests(directory)
    for name in reversed(FILES):  # If result.json was edited, no other digest can be trusted.
        outputs.check_unmodified(directory / name, [digests.get(name)])
    return {name: digests.get(name) for name in FILES}


def save_table(table: pd.DataFrame, path: Path) -> None:
    """Write `table` as Parquet or CSV, according to the suffix of `path`."""
    write = write_parquet if path.suffix.lower() == ".parquet" else write_csv
    outputs.save_file(path, partial(write, table))


def _write_files(
    record: Record, directory: Path, texts: Mapping[str, str], report: str | None
) -> outputs.Digests:
    data, layout = _merge_unit_tables(record)
    categories = [name for name, dtype in data.dtypes.items() if dtype == "category"]
    is_cancelled = Event()
    with ThreadPoolExecutor(1) as pool:
        try:
            # Dictionary encoding of numbers is slow.
            write = partial(write_parquet, data, directory / "data.parquet", categories)
            parquet_digest = pool.submit(copy_context().run, partial(write, is_cancelled.is_set))
            csv_digests = _write_csv_tables(vars(record), directory)
            if report:
                (directory / "report.html").write_text(report, encoding="utf-8")
            digests = {
                "report.html": outputs.compute_digest(directory / "report.html"),
                "data.parquet": wait_for_result(parquet_digest),
                "result.json": None,
                **csv_digests,
            }
        finally:
            is_cancelled.set()  # After Ctrl-C or an error, the pool waits for one row group.
    document = {
        "format_version": FORMAT_VERSION,
        "file_hashes": digests | {"result.json": _DIGEST_PLACEHOLDER},
        **{name: getattr(record, name) for name in FIELDS if name not in PARQUET_TABLES},
        "balance": record.balance.replace(np.nan, None).to_dict("list"),
        **layout,
        **texts,
    }
    content = json.dumps(document, indent=1).encode()
    digest = hashlib.sha256(content).hexdigest()
    json_path = directory / "result.json"
    json_path.write_bytes(content.replace(_DIGEST_PLACEHOLDER.encode(), digest.encode(), 1))
    return digests | {"result.json": outputs.compute_digest(json_path)}


def _write_csv_tables(tables: Mapping[str, Any], directory: Path) -> dict[str, str | None]:
    """Write the CSV files and return their digests."""
    return {
        f"{name}.csv": write_csv(tables[name], directory / f"{name}.csv") for name in _CSV_TABLES
    }


def _merge_unit_tables(record: Record) -> tuple[pd.DataFrame, Document]:
    """Return a frame with each distinct column once, and the column indices of each table.

    Indices take the place of names in result.json, since a name can hold a rare category.
    """
    tables = {name: table for name in PARQUET_TABLES if not (table := getattr(record, name)).empty}
    columns = {name: column for table in tables.values() for name, column in table.items()}
    # R reads 64-bit integers as doubles, so it gets a text copy of those that would be rounded.
    long_names = [
        name
        for name, column in columns.items()
        if column.dtype.kind in "iu" and ((column >= 2**53) | (column <= -(2**53))).any()
    ]
    columns |= {f"text({name})": columns[name].astype("str") for name in long_names}
    for name, column in columns.items():
        # R's reader makes a factor only of a dictionary of 32-bit strings.
        if column.dtype == "category" and (levels := column.cat.categories).dtype == "str":
            columns[name] = column.cat.rename_categories(levels.astype(object))
    indices = {name: index for index, name in enumerate(columns)}
    layout = {"columns": {name: [*map(indices.get, table)] for name, table in tables.items()}}
    return pd.DataFrame(columns, copy=False), layout


def _read_existing_document(directory: Path) -> Document:
    """Return the parsed result.json, or an empty dictionary if there is no valid one."""
    try:
        return dict(json.loads((directory / "result.json").read_bytes()))
    except OSError, ValueError, TypeError:
        return {}


def _read_saved_digests(directory: Path) -> outputs.Digests:
    """Return the digests that the files of the result in `directory` had when it was saved."""
    document, json_path = _read_existing_document(directory), directory / "result.json"
    if document.get("format_version") == 1:
        return _compute_format_1_digests(directory)
    match document:
        case {"file_hashes": {"result.json": str(digest)} as digests}:
            content = json_path.read_bytes()
            content = content.replace(digest.encode(), _DIGEST_PLACEHOLDER.encode(), 1)
            if hashlib.sha256(content).hexdigest() == digest:
                return {**digests, "result.json": outputs.compute_digest(json_path)}
    return {}


def _compute_format_1_digests(directory: Path) -> outputs.Digests:
    """Regenerate the CSV files. Accept the others as they are, since they will be backed up."""
    try:
        values = load_record(directory)
    except DataError:
        return {}
    with TemporaryDirectory() as temporary_directory:
        digests = _write_csv_tables(values, Path(temporary_directory))
    return digests | {
        name: outputs.compute_digest(directory / name) for name in _UNVERIFIABLE_FILES
    }


def _back_up_format_1(directory: Path) -> None:
    candidates = (directory / f"previous-{number}" for number in count(1))
    backup_directory = next(path for path in candidates if not path.exists(follow_symlinks=False))
    backup_directory.mkdir()
    for name in _UNVERIFIABLE_FILES:
        if (directory / name).exists():
            shutil.copy2(directory / name, backup_directory)
    warnings.warn(
        f"{directory} held a result in format 1, in which edits cannot be detected. Its report "
        f"and data are now in {backup_directory}.",
        RpsmWarning,
        stacklevel=4,
    )
