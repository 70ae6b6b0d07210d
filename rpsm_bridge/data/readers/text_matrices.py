"""Matrices in delimited or space-aligned text, with or without labels."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from statistics import median_high
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rpsm_bridge.data.layout import FOOTNOTE
from rpsm_bridge.data.readers.delimited import DELIMITERS, detect_encoding, read_bytes
from rpsm_bridge.data.table import HEADER_ROWS, MISSING_MARKERS
from rpsm_bridge.errors import DataError
from rpsm_bridge.runtime.arrays import Ints
from rpsm_bridge.study.tables import RelationshipSpec

CELL_PATTERN = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|true|false|", re.IGNORECASE)
# A leading zero, as in 007, marks an identifier.
PADDED_PATTERN = re.compile(r"0\d+")
ZERO_PATTERN = re.compile(r"\s*([-+]?0([.,]0*)?(e[-+]?\d+)?|false)\s*", re.IGNORECASE)


class Cells(NamedTuple):
    """The cells of a matrix that may be non-zero. `rows` and `columns` count from 0."""

    rows: Ints
    columns: Ints
    values: pa.Array
    shape: Sequence[int]
    labels: tuple[Sequence[str] | None, Sequence[str] | None] = (None, None)
    row_numbers: Ints | None = None
    delimiter: str = ""


class _Line(NamedTuple):
    """A line's first cell, its number of cells, and the indices and texts of the non-zero ones."""

    number: int
    first_cell: str
    width: int
    indices: list[int]
    texts: list[str]


def read_text_matrix(path: Path, spec: RelationshipSpec) -> Cells:
    """Read a matrix, and decide whether its first line and its first column are labels.

    Raises
    ------
    DataError
        If the file is empty, or its lines differ in length.
    """
    content = read_bytes(path)
    text = content.decode(spec.encoding or detect_encoding(content) or "utf-8").lstrip("\ufeff")
    delimiter = spec.delimiter or _detect_delimiter(text)
    rows = _iterate_rows(text, delimiter)
    leading_rows = list(islice(rows, HEADER_ROWS))
    width = median_high([len(cells) for _, cells in leading_rows] or [0])
    while leading_rows and _is_title(leading_rows[0][1], width):
        del leading_rows[0]
    if len(leading_rows) < 2:
        raise DataError(f"{path.name} has no matrix. Check `table` and `delimiter`.")
    header = [cell.strip() for cell in leading_rows[0][1]]
    lines = list(_compress_rows(chain(leading_rows, rows)))
    while len(lines) > 2 and re.match(FOOTNOTE, lines[-1].first_cell, re.IGNORECASE):
        lines.pop()
    width = median_high(line.width for line in lines[1:])
    has_trailing_delimiter = not any(header[width - 1 :]) and all(
        line.indices[-1:] == [width - 1] and not line.texts[-1].strip() for line in lines[1:]
    )
    used_width = width - has_trailing_delimiter
    if has_trailing_delimiter and not header[-1]:
        header.pop()
    has_header, has_row_labels = _detect_labels(header, lines, used_width, spec)
    if len(header) > used_width or len(header) < used_width - has_row_labels:
        has_header = False  # The first line is reported below.
    body = lines[has_header:]
    for line in body:
        if line.width != width:
            raise DataError(
                f"{path.name}, row {line.number} has {line.width} cells, but most "
                f"rows have {width}. Complete the row, or remove it if it is not data."
            )
    column_count = used_width - has_row_labels
    row_indices = np.repeat(np.arange(len(body)), [len(line.indices) for line in body])
    indices = np.fromiter(chain.from_iterable(line.indices for line in body), np.int64)
    texts = pa.array(chain.from_iterable(line.texts for line in body), pa.string())
    is_cell = (indices >= has_row_labels) & (indices < used_width)
    return Cells(
        row_indices[is_cell],
        indices[is_cell] - has_row_labels,
        texts.filter(is_cell),
        (len(body), column_count),
        (
            [line.first_cell for line in body] if has_row_labels else None,
            header[-column_count:] if has_header else None,
        ),
        np.array([line.number for line in body], np.int64)[row_indices[is_cell]],
        delimiter,
    )


def _detect_delimiter(text: str) -> str:
    """Return the delimiter that most lines contain, or a space. A comma can be a decimal mark."""
    lines = [line for line in islice(io.StringIO(text, None), HEADER_ROWS) if line.strip()]
    for delimiter in sorted(DELIMITERS, key=",".__eq__):
        if 2 * sum(delimiter in line for line in lines) > len(lines):
            return delimiter
    return " "


def _iterate_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each row that is not empty."""
    lines: Iterable[str] = io.StringIO(text.rstrip("\x1a"), None)
    if delimiter == " ":
        lines = ("" if line.startswith("#") else line.strip() for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    for cells in reader:
        if any(map(str.strip, cells)):
            yield reader.line_num, cells


def _is_title(cells: Sequence[str], width: int) -> bool:
    """Whether a leading row is text that is too short to be the header of `width` columns."""
    is_short = len(cells) < width - 1 or (width > 2 and not any(map(str.strip, cells[1:])))
    is_comment = cells[0].startswith(("# ", "sep="))
    return is_comment or (is_short and not CELL_PATTERN.fullmatch(cells[0].strip()))


def _compress_rows(rows: Iterable[tuple[int, list[str]]]) -> Iterator[_Line]:
    """Discard the zeros of each row as it is read, so that memory follows the count of links."""
    for number, cells in rows:
        zeros = set(filter(ZERO_PATTERN.fullmatch, set(cells)))
        indices = [index for index, cell in enumerate(cells) if cell not in zeros]
        texts = [cells[index] for index in indices]
        yield _Line(number, cells[0].strip(), len(cells), indices, texts)


def _detect_labels(
    header: Sequence[str], lines: Sequence[_Line], width: int, spec: RelationshipSpec
) -> tuple[bool, bool]:
    """Return whether the first line and the first column are labels."""
    missing_texts = {*MISSING_MARKERS, *chain.from_iterable(spec.missing.values())}

    def is_text(cells: Sequence[str]) -> bool:
        text_count = sum(
            bool(PADDED_PATTERN.fullmatch(cell))
            or not (cell in missing_texts or CELL_PATTERN.fullmatch(cell))
            for cell in cells
        )
        return 2 * text_count > len(cells)

    first_column = [line.first_cell for line in lines[1:]]
    if len(header) == width - 1 and (is_text(header) or _are_identifiers(header)):
        return True, True  # R's write.table writes no header cell for its row names.
    has_header, has_row_labels = is_text(header[1:]), is_text(first_column)
    has_corner = not header[0] or is_text(header[:1])
    if spec.source.entity == spec.target.entity:
        # The labels on one axis of a square matrix make it one cell longer along the other.
        if len(lines) == width + 1 and header[0] and not has_row_labels:
            return has_header or _are_identifiers(header), False
        if width == len(lines) + 1 and header[0] and not has_header:
            return False, has_row_labels or _are_identifiers([header[0], *first_column])
    if not header[0] and (has_header or has_row_labels):
        return True, True
    if has_corner and (has_header or _are_identifiers(header[1:])):
        has_row_labels = has_row_labels or _are_identifiers(first_column)
        return has_header or has_row_labels, has_row_labels
    return has_header, has_row_labels


def _are_identifiers(cells: Sequence[str]) -> bool:
    """Whether `cells` are distinct whole numbers."""
    return len(set(cells)) == len(cells) and all(
        re.fullmatch(r"\d+(\.0+)?", cell) for cell in cells
    )
