"""The CSV and Parquet writers for all outputs. They copy only a batch of rows at a time."""

import hashlib
import io
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
lazy from pyarrow import parquet

from rpsm_bridge.data.readers.frames import convert_pandas_column
from rpsm_bridge.data.table import is_text
from rpsm_bridge.runtime.parallel import map_threads
from rpsm_bridge.runtime.progress import track_progress

# Text that already looks escaped gets another apostrophe, so that escaping is reversible.
FORMULA = r"'*[=+\-@\t\r]"
NEGATIVE_NUMBER = r"^-\d+(\.\d+)?(e[+-]?\d+)?$"
CSV_BATCH_CELLS = 1 << 18
ROW_GROUP_CELLS = 1 << 24
MIN_BATCH_ROWS = 256


class _DigestingFile(io.BufferedWriter):
    """An output file that computes its SHA-256, which saves reading it again."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(io.FileIO(path, "w"))
        self.digest = hashlib.sha256()

    def write(self, content: Any) -> int:
        self.digest.update(content)
        return super().write(content)


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str]) -> str:
    """Write UTF-8 CSV without the index. Floats keep every digit, and NaN is an empty cell.

    Text that a spreadsheet would run as a formula is prefixed with an apostrophe, which `unguard`
    removes.

    Parameters
    ----------
    frame
        The table to write.
    path
        The output file, which is overwritten.

    Returns
    -------
    str
        The SHA-256 of the file.
    """
    names = _escape_formulas(
        pa.array([str(name) for name in frame.columns], pa.string())
    ).to_pylist()
    # The Arrow type of any other column can depend on all of its values.
    columns = [
        column.to_numpy() if column.dtype == np.float64 else convert_pandas_column(column)
        for _, column in frame.items()
    ]

    def format_batch(rows: slice) -> pa.Buffer:
        arrays = [
            pa.array(column[rows], from_pandas=True)
            if isinstance(column, np.ndarray)
            else _escape_formulas(column[rows])
            for column in columns
        ]
        row_count = rows.stop - rows.start
        options = pa.csv.WriteOptions(include_header=not rows.start, batch_size=row_count)
        sink = pa.BufferOutputStream()
        pa.csv.write_csv(pa.table(arrays, names), sink, options)
        return sink.getvalue()

    batches = _split_rows(frame, CSV_BATCH_CELLS)
    with (
        _DigestingFile(path) as file,
        track_progress(f"Writing {Path(path).name}", len(batches)) as advance,
    ):
        for content in map_threads(format_batch, batches):
            file.write(content)
            advance()
    return file.digest.hexdigest()


def write_parquet(
    frame: pd.DataFrame,
    path: Path,
    use_dictionary: Sequence[str] | bool = True,
    is_cancelled: Callable[[], bool] = lambda: False,
) -> str:
    """Write a Parquet file without the index.

    Parameters
    ----------
    frame
        The table to write.
    path
        The output file, which is overwritten.
    use_dictionary
        The columns that get a dictionary encoding, or True for all.
    is_cancelled
        Called before each row group. If it returns True, the file is left incomplete.

    Returns
    -------
    str
        The SHA-256 of the file.
    """
    schema = pa.Schema.from_pandas(frame, preserve_index=False)
    batches = _split_rows(frame, ROW_GROUP_CELLS)
    with (
        _DigestingFile(path) as file,
        parquet.ParquetWriter(file, schema, use_dictionary=use_dictionary) as writer,
        track_progress(f"Writing {path.name}", len(batches)) as advance,
    ):
        for rows in batches:
            if is_cancelled():
                break
            writer.write_table(pa.Table.from_pandas(frame.iloc[rows], schema, False, nthreads=1))
            advance()
    return file.digest.hexdigest()


def _split_rows(frame: pd.DataFrame, cell_count: int) -> list[slice]:
    """Return batches of about `cell_count` cells. A frame without rows has one, for its header."""
    row_count = max(cell_count // max(frame.shape[1], 1), MIN_BATCH_ROWS)
    return [slice(start, start + row_count) for start in range(0, len(frame) or 1, row_count)]


def unguard(texts: pd.Series) -> pd.Series:
    """Remove the apostrophe that `write_csv` puts before text that resembles a formula.

    Parameters
    ----------
    texts
        A string column read from an output CSV file.

    Returns
    -------
    pandas.Series
        The original strings.
    """
    return texts.str.replace(f"^'({FORMULA})", r"\1", regex=True)


def _escape_formulas(values: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        values = values.dictionary.take(values.indices)
    if not is_text(values):
        return values
    escaped = pc.replace_substring_regex(values, f"^({FORMULA})", r"'\1")
    return pc.if_else(pc.match_substring_regex(values, NEGATIVE_NUMBER), values, escaped)
