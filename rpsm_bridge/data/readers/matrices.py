"""Adjacency and incidence matrices, read as one row for each non-zero cell."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from scipy import sparse

from rpsm_bridge.data.keys import concatenate_keys, parse_keys
from rpsm_bridge.data.layout import SUMMARY_LABEL
from rpsm_bridge.data.readers import sources
from rpsm_bridge.data.readers.delimited import read_delimited
from rpsm_bridge.data.readers.r_files import read_r, read_r_data
from rpsm_bridge.data.readers.r_values import RValue
from rpsm_bridge.data.readers.selection import select_table_name
from rpsm_bridge.data.readers.text_matrices import Cells, read_text_matrix
from rpsm_bridge.data.table import ROW_NAMES, Axis, Column, Table, convert_mask, is_text
from rpsm_bridge.data.validation_log import ValidationLog
from rpsm_bridge.data.values import ParsedColumn, mask_missing, parse_attribute
from rpsm_bridge.errors import DataError
from rpsm_bridge.plan.table_requests import EDGE_COLUMNS
from rpsm_bridge.runtime.arrays import Floats
from rpsm_bridge.runtime.formatting import format_count, format_examples
from rpsm_bridge.study.tables import RelationshipSpec, is_array

VALUE_COLUMN = "value"
# In a matrix of small integers, these usually mean a missing or an impossible tie. Siena writes
# 10 for a structural zero and 11 for a structural one.
SUSPECTED_CODES = (-99, -9, 6, 8, 9, 10, 11, 99, 999)
MAX_ORDINARY_VALUE = 3


def read_matrix(spec: RelationshipSpec, item_name: str) -> Table:
    """Read a matrix from a file or from memory.

    Parameters
    ----------
    spec
        The source and its settings.
    item_name
        The relationship, for error messages.

    Returns
    -------
    Table
        The columns `source`, `target` and `value` of each cell that is neither zero nor missing,
        and the labels as `axes`.

    Raises
    ------
    DataError
        If the source cannot be read, a cell is not a number, or a label is blank or repeated.
    """
    path, reader = sources.locate_source(spec, item_name)
    name = sources.format_source_name(spec, item_name)
    with sources.translate_errors(f"{item_name}: cannot read {name} as a matrix"):
        if is_array(spec.table):
            cells = _convert_array(spec.table)
        elif path and reader is None:
            cells = _convert_array(sparse.load_npz(path))
        elif path and reader is read_delimited:
            cells = read_text_matrix(path, spec)
        elif path and reader is read_r and (matrix := _select_r_matrix(path, spec)):
            cells = convert_r_matrix(matrix)
        else:
            cells = _convert_frame(spec, item_name)
    table = build_cell_table(cells, spec, name)
    if path:
        return replace(table, digest=sources.hash_path(path))
    labels = [axis.labels.to_pylist() for axis in table.axes or ()]
    digest = hashlib.sha256(f"{sources.hash_columns(table)}{labels}".encode()).hexdigest()
    return replace(table, digest=digest)


def build_cell_table(cells: Cells, spec: RelationshipSpec, name: str) -> Table:
    """Label `cells`, convert them to numbers, and drop those that are zero or missing."""
    is_adjacency = spec.source.entity == spec.target.entity
    axes = _build_axes(cells, is_adjacency, name)
    table = Table(
        [*EDGE_COLUMNS, VALUE_COLUMN],
        {
            0: axes[0].labels.take(cells.rows),
            1: axes[1].labels.take(cells.columns),
            2: cells.values,
        },
        delimiter=cells.delimiter,
        name=name,
        spec=spec,
        row_numbers=cells.rows + 1 if cells.row_numbers is None else cells.row_numbers,
        axes=axes,
    )
    numbers = _parse_cells(table.get_column(VALUE_COLUMN))
    is_missing = np.isnan(numbers)
    is_unknown = is_missing.copy()
    if is_adjacency and is_missing.any():  # The diagonal is often blank, and is no tie.
        ends = (table.arrays[side].filter(is_missing).cast(pa.string()) for side in (0, 1))
        is_unknown[is_missing] = convert_mask(pc.not_equal(*ends))
    notes = []
    if missing_count := int(is_unknown.sum()):
        notes.append(f"{name}: read {format_count(missing_count, 'missing cell')} as no link.")
    table = replace(table, arrays={**table.arrays, 2: pa.array(numbers)}, notes=notes)
    return table.drop_rows(is_missing | (numbers == 0))


def list_suspected_codes(table: Table) -> list[int]:
    """List the values of a matrix of small integers that are conventional codes, not weights."""
    values = np.asarray(pc.unique(table.get_column(VALUE_COLUMN).values))
    is_code = np.isin(values, SUSPECTED_CODES) & ~np.isin(values, _parse_accepted_values(table))
    is_ordinary = np.isin(values, [*range(-1, MAX_ORDINARY_VALUE + 1), *SUSPECTED_CODES])
    return sorted(map(int, values[is_code])) if is_ordinary.all() and not is_code.all() else []


def _parse_accepted_values(table: Table) -> list[int]:
    return [int(text) for text in table.spec.not_missing if re.fullmatch(r"-?\d+", text)]


def check_matrix_codes(item_name: str, table: Table) -> None:
    """Raise `DataError` if the matrix has a value that may mean something other than a link."""
    if codes := ", ".join(map(str, list_suspected_codes(table))):
        raise DataError(
            f"{item_name}: {table.name} has the value {codes} among small integers, which often "
            "marks a missing or impossible tie. Select the links, as in "
            f'`where: "value in (1, 2)"`, or set `not_missing: [{codes}]` if it is a weight.'
        )


def _parse_cells(column: Column) -> Floats:
    values = mask_missing(column)
    if values.null_count == len(values):
        return np.full(len(values), np.nan)
    parsed = ParsedColumn(column, values, is_categorical=False, is_numeric=True)
    return np.asarray(parse_attribute(parsed, ValidationLog(), allow_sentinels=True))


def _build_axes(cells: Cells, is_adjacency: bool, name: str) -> tuple[Axis, Axis]:
    row_labels, column_labels = cells.labels
    # R's write.csv gives a matrix without names the labels V1 to Vn and 1 to n.
    if _is_sequence(column_labels, "V{}") or _is_sequence(column_labels, "X{}"):
        if row_labels is None or _is_sequence(row_labels, "{}"):
            row_labels = column_labels = None
        elif row_labels != column_labels:
            column_labels = None
    if is_adjacency and (row_labels is None or column_labels is None):
        if cells.shape[0] != cells.shape[1]:
            raise DataError(
                f"{name} has {cells.shape[0]:,} rows and {cells.shape[1]:,} columns. A matrix "
                "between instances of one entity must be square, or label both rows and columns."
            )
        row_labels = column_labels = row_labels or column_labels
    return (
        _build_axis(row_labels, cells.shape[0], f"{name}: row"),
        _build_axis(column_labels, cells.shape[1], f"{name}: column"),
    )


def _is_sequence(labels: Sequence[Any] | None, template: str, start: int = 1) -> bool:
    return labels is not None and all(
        str(label) == template.format(number) for number, label in enumerate(labels, start)
    )


def _build_axis(labels: Sequence[Any] | None, length: int, axis_name: str) -> Axis:
    if labels is None:
        return Axis(pa.array(np.arange(length) + 1), is_positional=True)
    table = Table(["label"], {0: pa.array(labels)}, name=axis_name)
    keys = concatenate_keys([parse_keys(table.get_column("label"))])
    if keys.null_count:
        number = pc.index(keys.is_null(), True).as_py() + 1
        raise DataError(f"{axis_name} {number} has no label. Label it or remove it.")
    if len(keys) and re.fullmatch(SUMMARY_LABEL, str(keys[-1]), re.IGNORECASE):
        raise DataError(f"{axis_name} {str(keys[-1])!r} is a summary. Remove it from the matrix.")
    counts = pc.value_counts(keys)
    if len(repeated := counts.field(0).filter(pc.greater(counts.field(1), 1))):
        raise DataError(f"{axis_name} labels are repeated: {format_examples(repeated)}.")
    return Axis(keys, is_positional=False)


def _convert_array(matrix: Any) -> Cells:
    """Convert a NumPy or SciPy matrix. SciPy adds the duplicate entries of a cell."""
    if sparse.issparse(matrix):
        entries = sparse.csr_array(matrix, copy=True)
        entries.check_format(full_check=True)
        entries.sum_duplicates()
        entries = entries.tocoo()
        rows, columns, values = entries.row, entries.col, entries.data
    else:
        dense = np.asarray(
            np.ma.filled(matrix.astype(float), np.nan) if np.ma.isMA(matrix) else matrix
        )
        rows, columns = np.nonzero(dense)
        values = dense[rows, columns]
    return Cells(rows, columns, pa.array(values.astype(np.float64)), matrix.shape)


def _select_r_matrix(path: Path, spec: RelationshipSpec) -> RValue | None:
    """Return the matrix that `spec` selects, or None if it selects a data frame."""
    objects = read_r_data(path, spec.encoding)
    names = [name for name, value in objects.items() if value.is_frame or len(value.shape) == 2]
    value = objects[select_table_name(names, spec.object_name, path, "object")]
    return None if value.is_frame else value


def convert_r_matrix(matrix: RValue) -> Cells:
    """Convert a base matrix, or a sparse matrix of the package Matrix."""
    shape, labels = matrix.shape, (matrix.get_labels(0), matrix.get_labels(1))
    if not matrix.is_sparse_matrix:
        dense = matrix.convert_to_floats().reshape(shape, order="F")
        return _convert_array(dense)._replace(labels=labels)
    # The letters of a class such as dgCMatrix give the type, the structure and the storage.
    _, structure, storage = matrix.get_attribute("class")[0][:3]
    rows, columns, pointers = (np.array(matrix.get_attribute(slot), int) for slot in "ijp")
    if storage != "T":
        expanded = np.repeat(np.arange(len(pointers) - 1), np.diff(pointers))
        rows, columns = (rows, expanded) if storage == "C" else (expanded, columns)
    values = (
        matrix.attributes["x"].convert_to_floats()
        if "x" in matrix.attributes
        else np.ones(len(rows))
    )
    entries = sparse.coo_array((values, (rows, columns)), shape=shape)
    if structure == "s":  # Only one triangle is stored.
        entries = entries + sparse.triu(entries, 1).T + sparse.tril(entries, -1).T
    if matrix.get_attribute("diag") == ["U"]:
        entries = entries + sparse.eye_array(shape[0])
    return _convert_array(entries)._replace(labels=labels)


def _convert_frame(spec: RelationshipSpec, item_name: str) -> Cells:
    """Convert a worksheet or a data frame, whose header holds the column labels."""
    table = sources.read_table(spec, None, item_name, keep_empty_rows=True)
    # A request by name applies the checks of a worksheet's cells, and adds unnamed row labels.
    table = sources.read_table(spec, {*table.header, ROW_NAMES}, item_name, keep_empty_rows=True)
    indices = sorted(table.arrays)
    row_labels = None
    is_adjacency = spec.source.entity == spec.target.entity
    index_names = {ROW_NAMES, *map(str, getattr(getattr(spec.table, "index", None), "names", ()))}
    if index_columns := [index for index in indices if table.header[index] in index_names]:
        indices = [index for index in indices if index not in index_columns]
        row_labels = table.arrays[index_columns[0]].to_pylist()
        is_default = _is_sequence(row_labels, "{}", 0) or _is_sequence(row_labels, "{}", 1)
        if is_default and index_columns[0] and table.header[index_columns[0]] == ROW_NAMES:
            row_labels = None
    first_column = table.get_column(table.header[indices[0]]).values
    if row_labels is None and (
        len(indices) == len(table) + 1 if is_adjacency else is_text(first_column)
    ):
        row_labels, indices = first_column.to_pylist(), indices[1:]
    column_labels: list[str] | None = [table.header[index] for index in indices]
    if row_labels is None and _is_sequence(column_labels, "{}", 0):  # The default of pandas.
        column_labels = None
    dense = np.column_stack(
        [_parse_cells(table.get_column(table.header[index])) for index in indices]
    )
    return _convert_array(dense)._replace(labels=(row_labels, column_labels))
