"""RDS and RData files.

rdata parses the file, without evaluating anything. Only the requested columns are converted, so
functions, models and other objects in the file are never interpreted.
"""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rpsm_bridge.data.readers.frames import get_index_column_name
from rpsm_bridge.data.readers.r_values import RValue, convert_column, read_r_objects
from rpsm_bridge.data.readers.selection import select_table_name
from rpsm_bridge.data.table import ROW_NAMES, RequestedColumns, Table, select_columns
from rpsm_bridge.errors import DataError
from rpsm_bridge.study.tables import TableSpec


class _ArrayColumn(NamedTuple):
    """A vector, or the column `column_index` of a matrix."""

    name: str
    object_name: str
    column_index: int | None


def read_r_data(path: Path, encoding: str | None = None) -> dict[str, RValue]:
    """Parse the file and return its data frames, vectors and matrices by name."""
    items = [
        (name, value)
        for name, value in read_r_objects(path, encoding)
        if value.is_frame
        or value.is_sparse_matrix
        or (value.is_atomic and len(value.shape) <= 2 and not name.startswith("."))
    ]
    if len(dict(items)) < len(items):
        raise DataError(f"{path.name} has several objects with the same name. Rename them.")
    return dict(items)


def is_adjacency_matrix(value: RValue) -> bool:
    """Return whether `value` is sparse, or is square with no distinct names for its columns."""
    if value.is_sparse_matrix:
        return True
    if not value.is_atomic or value.type_name == "STR" or len(value.shape) != 2:
        return False
    if value.shape[0] != value.shape[1]:
        return False
    row_labels, column_labels = (set(value.get_labels(axis) or []) for axis in (0, 1))
    return column_labels in (row_labels, set())


def read_r(path: Path, spec: TableSpec, requested_columns: RequestedColumns) -> Table:
    """Read one data frame or, in a file with none, the vectors and matrices as columns."""
    objects = read_r_data(path, spec.encoding)
    return convert_r_table(objects, spec.object_name, requested_columns, path)


def convert_r_table(
    objects: Mapping[str, RValue],
    object_name: str | None,
    requested_columns: RequestedColumns,
    path: Path,
) -> Table:
    """Convert the object `object_name` of `read_r_data`, or the file's only table."""
    frames = [name for name, value in objects.items() if value.is_frame]
    if object_name is None and not frames and len(objects) > 1:
        return _read_arrays(objects, requested_columns, path, has_prefix=True)
    name = select_table_name(
        objects if object_name or not frames else frames, object_name, path, "object"
    )
    if objects[name].is_frame:
        return _read_frame(objects[name], requested_columns)
    return _read_arrays({name: objects[name]}, requested_columns, path, has_prefix=False)


def _read_arrays(
    objects: Mapping[str, RValue], requested_columns: RequestedColumns, path: Path, has_prefix: bool
) -> Table:
    """Combine vectors and matrices with the same rows. A prefix gives names such as `money_t1`."""
    columns = []
    for name, value in objects.items():
        if not value.is_atomic:
            continue
        if len(value.shape) == 1:
            columns.append(_ArrayColumn(name, name, None))
            continue
        if has_prefix and requested_columns is None and is_adjacency_matrix(value):
            continue
        for index, label in enumerate(value.get_labels(1) or [None] * value.shape[1]):
            column_name = f"{name}_{label or index + 1}" if has_prefix else label or f"V{index + 1}"
            columns.append(_ArrayColumn(column_name, name, index))
    if not columns:
        raise DataError(
            f"{path.name} holds adjacency matrices. Use it for a relationship, with "
            "`format: matrix`."
        )
    header = [column.name for column in columns]
    indices = select_columns(header, requested_columns)
    names = list(dict.fromkeys(columns[index].object_name for index in indices))
    if requested_columns is None or not names:
        # No requested column determines the rows, so the most frequent length does.
        row_counts = Counter(objects[column.object_name].shape[0] for column in columns)
        row_count = max(row_counts, key=lambda count: (count > 1, row_counts[count], count))
        names = [name for name, value in objects.items() if value.shape[0] == row_count]
        indices = [index for index in indices if columns[index].object_name in names]
    row_names = _get_row_names(objects, names, path)
    row_count, arrays = len(row_names), {}
    for index in indices:
        _, name, column_index = columns[index]
        if column_index is None:
            arrays[index] = convert_column(objects[name], row_count)
        else:  # R stores a matrix column by column.
            arrays[index] = (
                objects[name].convert_to_arrow().slice(column_index * row_count, row_count)
            )
    table = Table(header, arrays)
    is_named = requested_columns is None and pa.types.is_string(row_names.type)
    if get_index_column_name(ROW_NAMES if is_named else None, header, requested_columns):
        return table.append_column(ROW_NAMES, row_names)
    return table


def _get_row_names(objects: Mapping[str, RValue], names: list[str], path: Path) -> pa.Array:
    """Return the row names that the objects `names` share, or else the numbers 1 to n."""
    row_count = objects[names[0]].shape[0]
    for name in names:
        if objects[name].shape[0] != row_count:
            raise DataError(
                f"{path.name}: {names[0]!r} has {row_count:,} rows and {name!r} has "
                f"{objects[name].shape[0]:,}, so they are not one table. Use only one of them."
            )
    if not any(objects[name].get_labels(0) for name in names):
        names = [name for name, value in objects.items() if value.shape[0] == row_count]
    labelled = [(name, labels) for name in names if (labels := objects[name].get_labels(0))]
    for name, labels in labelled:
        if labels != labelled[0][1]:
            raise DataError(
                f"{path.name}: {labelled[0][0]!r} and {name!r} differ in their row names or in "
                "the order of them, so they are not one table. Select one with `object`."
            )
    return pa.array(labelled[0][1] if labelled else np.arange(row_count) + 1)


def _read_frame(frame: RValue, requested_columns: RequestedColumns) -> Table:
    columns = frame.list_items()
    header = [name for name, _ in columns]
    row_names = frame.attributes["row.names"].convert_to_arrow()
    if len(row_names) == 2 and not row_names[0].is_valid:  # R abbreviates 1:n to c(NA, -n).
        row_names = pa.array(np.arange(abs(row_names[1].as_py())) + 1)
    arrays, value_labels = {}, {}
    for index in select_columns(header, requested_columns):
        name, column = columns[index]
        arrays[index] = convert_column(column, len(row_names))
        # haven sets `labels`, and foreign sets `value.labels`.
        labels = column.attributes.get("labels") or column.attributes.get("value.labels")
        if labels and (label_names := labels.get_attribute("names")):
            value_labels[name] = dict(
                zip(labels.convert_to_arrow().to_pylist(), label_names, strict=True)
            )
    if index_name := get_index_column_name(None, header, requested_columns):
        arrays[len(header)] = row_names
        header.append(index_name)
    return Table(header, arrays, value_labels)
