"""CSV and TSV reader. Every cell is read as a string; type conversion follows validation."""

import csv
import hashlib
import io
import lzma
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, pairwise, starmap
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rpsm_bridge.data.table import (
    HEADER_ROWS,
    ROW_NAMES,
    RequestedColumns,
    Table,
    compute_row_numbers,
    is_text,
    score_header,
    select_columns,
)
from rpsm_bridge.errors import DataError
from rpsm_bridge.runtime.formatting import format_count
from rpsm_bridge.runtime.interruption import submit_to_thread
from rpsm_bridge.runtime.parallel import map_threads
from rpsm_bridge.study.tables import RelationshipSpec, TableSpec
lazy from rpsm_bridge.data.key_lookup import convert_to_int32

DELIMITERS = ",;\t|"
BLOCK_BYTES = 1 << 24
PART_BYTES = 1 << 21
MIN_SPLIT_BYTES = 1 << 23
# Tables contain too little prose to distinguish the single-byte code pages from each other.
DETECTED_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
DETECTION_BYTES = 1 << 21
# Quoted text (group 1), spaces at either end of a line, or a run of spaces (group 2 is its first).
SPACING_PATTERN = re.compile(rb'("[^"]*")|(?<![^\r\n]) +| +(?![^\r\n])|( ) +')


class _Header(NamedTuple):
    names: list[str]
    delimiter: str
    last_line: int


def read_delimited(path: Path, spec: TableSpec, requested_columns: RequestedColumns) -> Table:
    """Read the requested columns of a delimited text file as strings.

    Parameters
    ----------
    path
        The file, optionally compressed as .gz, .bz2, .zst, .xz or .zip.
    spec
        Supplies `encoding` and `delimiter`.
    requested_columns
        Column names, or None for all columns.

    Returns
    -------
    Table
        Its `digest` is the SHA-256 of the decompressed bytes. In a large table of links, a key
        column whose cells are all canonical integers is int32.

    Raises
    ------
    DataError
        If the file is empty, cannot be decoded, or has a malformed row.
    """
    content = read_bytes(path)
    digest = submit_to_thread(hashlib.sha256, content)
    encoding = spec.encoding or detect_encoding(content)
    field_size_limit = csv.field_size_limit(BLOCK_BYTES)
    try:
        if encoding and encoding not in ("ascii", "utf-8", "utf-8-sig"):
            content = content.decode(encoding).encode()
        lines = list(islice(_iterate_lines(content), 2 * HEADER_ROWS))
        if not "".join(lines).strip():
            raise DataError(f"{path.name} is empty. Export it again.")
        is_aligned = not spec.delimiter and _is_space_aligned(path, lines)
        if is_aligned:
            content = SPACING_PATTERN.sub(lambda match: match[1] or match[2] or b"", content)
            lines = list(islice(_iterate_lines(content), 2 * HEADER_ROWS))
        delimiters = " " if is_aligned else spec.delimiter or DELIMITERS
        header = _find_header(lines, delimiters, requested_columns)
        indices = select_columns(header.names, requested_columns)
        key_indices = select_columns(header.names, _list_link_keys(spec))
        # A requested column may be absent only because the header was decoded incorrectly.
        is_garbled = {"\ufffd", "\0"} & set("".join(header.names))
        if is_garbled and (requested_columns is None or len(indices) < len(requested_columns)):
            raise UnicodeError
        rows, skipped_rows, padded_count = _read_rows(
            content, header, indices, key_indices, path.name
        )
    except UnicodeError:
        raise DataError(
            f"{path.name} is not valid {encoding or 'utf-8'} text throughout. Set its encoding, "
            "such as `encoding: cp1252`, `encoding: cp1251` or `encoding: shift_jis`."
        ) from None
    finally:
        csv.field_size_limit(field_size_limit)
    if is_aligned and padded_count:
        raise DataError(
            f"{path.name} separates cells by spaces, and has too few in "
            f"{format_count(padded_count, 'row')}. Write NA for each missing value."
        )
    arrays = rows.columns
    if _count_occurrences(content, f'{header.delimiter} "'):
        # Arrow keeps quotes that follow a space.
        arrays = [
            pc.replace_substring_regex(cells, '^ +"(.*)" *$', r"\1") if is_text(cells) else cells
            for cells in arrays
        ]
    notes = []
    if encoding == "cp1252" and not spec.encoding:
        notes.append(f"{path.name} has no `encoding` setting and was decoded as cp1252.")
    if padded_count:
        notes.append(
            f"{path.name}: omitted trailing cells were read as missing in "
            f"{format_count(padded_count, 'row')}."
        )
    return Table(
        header.names,
        dict(zip(indices, arrays, strict=True)),
        first_row=header.last_line + 1,
        skipped_rows=skipped_rows,
        delimiter=header.delimiter,
        digest=digest.result().hexdigest(),
        notes=notes,
    )


def detect_encoding(content: bytes) -> str | None:
    """Return the encoding of `content`, or None if it is not text."""
    return chardet.detect(
        content, max_bytes=DETECTION_BYTES, include_encodings=DETECTED_ENCODINGS, compat_names=False
    ).get("encoding")


def read_bytes(path: Path) -> bytes:
    """Return the decompressed content of `path`."""
    suffix = path.suffix.lower()
    if suffix == ".xz":
        return lzma.decompress(path.read_bytes())
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            # macOS adds hidden metadata files to its archives.
            members = [
                member
                for member in archive.infolist()
                if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
            ]
            if len(members) != 1:
                raise DataError(
                    f"{path.name} contains {format_count(len(members), 'file')}, not one. "
                    "Extract the table and set `table` to its path."
                )
            return archive.read(members[0])
    if not (compression := {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}.get(suffix)):
        return path.read_bytes()
    with pa.input_stream(path, compression) as stream:
        return bytes(stream.read())


def _count_occurrences(content: bytes, text: str) -> int:
    """Search a block at a time, since a search holds the GIL and so delays Ctrl-C."""
    pattern, count = text.encode(), 0
    for start in range(0, len(content), BLOCK_BYTES):
        end = start + BLOCK_BYTES + len(pattern) - 1
        if content.find(pattern[-1], start, end) >= 0:  # A single byte is found far faster.
            count += content.count(pattern, start, end)
    return count


def _is_space_aligned(path: Path, lines: list[str]) -> bool:
    """Whether `path` is a .dat file in which most lines have no other delimiter than spaces."""
    if ".dat" not in map(str.lower, path.suffixes):
        return False
    unquoted_lines = [re.sub('"[^"]*"', "", line) for line in lines if line.strip()]
    delimited_count = sum(bool(set(line) & set(DELIMITERS)) for line in unquoted_lines)
    return 2 * delimited_count < len(unquoted_lines)


def _iterate_lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", errors="replace", newline="")


def _find_header(lines: list[str], delimiters: str, requested_columns: RequestedColumns) -> _Header:
    """Return the row and delimiter that yield the largest number of requested columns."""
    candidates = []
    for delimiter in delimiters:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
        with suppress(csv.Error):
            for cells in islice(reader, HEADER_ROWS):
                if any(cells) and not cells[0].startswith("sep="):
                    candidates.append(_Header(cells, delimiter, reader.line_num))
                    score = score_header(cells, requested_columns)
                    if requested_columns and score == len(requested_columns):
                        break
    if not candidates:
        return _Header([], delimiters[0], 1)
    header = max(
        candidates,
        key=lambda row: (
            score_header(row.names, requested_columns),
            -row.last_line,
            len(row.names),
        ),
    )
    names, data_lines = header.names, lines[header.last_line :]
    rows = [row for row in islice(csv.reader(data_lines, delimiter=header.delimiter), 20) if row]
    if rows and all(len(row) == len(names) + 1 for row in rows):
        if not any(row[-1] for row in rows):
            names = [*names, ""]
        elif data_lines[0].startswith('"'):
            names = ["", *names]  # R's write.table writes no header cell for its row names.
    return header._replace(names=[names[0] or ROW_NAMES, *names[1:]])


def _read_rows(
    content: bytes, header: _Header, indices: list[int], key_indices: list[int], file_name: str
) -> tuple[pa.Table, list[int], int]:
    """Return the rows, the numbers of the skipped empty rows, and the count of padded rows."""
    column_names = [str(index) for index in indices]
    has_quotes = b'"' in content
    if not indices or not any(islice(_iterate_lines(content), header.last_line, None)):
        return pa.table(dict.fromkeys(column_names, pa.array([], pa.string()))), [], 0
    skipped_rows: list[int] = []
    short_rows: list[pa.csv.InvalidRow] = []
    long_rows: list[pa.csv.InvalidRow] = []

    def handle_invalid_row(row: pa.csv.InvalidRow) -> str:
        if not row.text.strip(header.delimiter + " \t\x1a"):
            skipped_rows.append(row.number)
        elif row.actual_columns < row.expected_columns:
            short_rows.append(row)
        else:
            long_rows.append(row)
            return "error"
        return "skip"

    def parse_rows(
        source: bytes | memoryview, skip_count: int, row_handler: Any = handle_invalid_row
    ) -> pa.Table:
        return pa.csv.read_csv(
            pa.BufferReader(source),
            pa.csv.ReadOptions(
                use_threads=False,  # Arrow reports row numbers only in single-threaded mode.
                block_size=BLOCK_BYTES,
                skip_rows=skip_count,
                column_names=[str(index) for index in range(len(header.names))],
            ),
            pa.csv.ParseOptions(
                delimiter=header.delimiter,
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=row_handler,
            ),
            pa.csv.ConvertOptions(
                include_columns=column_names, column_types=dict.fromkeys(column_names, pa.string())
            ),
        )

    def parse_part(part: slice) -> list[pa.Array]:
        rows = parse_rows(memoryview(content)[part], 0 if part.start else header.last_line, None)
        return [
            convert_to_int32(cells.combine_chunks()) if index in key_indices else cells
            for index, cells in zip(indices, rows.columns, strict=True)
        ]

    def parse_content() -> pa.Table:
        if parts := _split_content(content, header):
            with suppress(pa.ArrowInvalid):  # Only a parse of the whole can number invalid rows.
                columns = zip(*map_threads(parse_part, parts), strict=True)
                return pa.table(list(map(_concatenate_parts, columns)), column_names)
        return parse_rows(content, header.last_line)

    try:
        rows = parse_content()
    except pa.ArrowInvalid as error:
        if "UTF8" in str(error):
            raise UnicodeError from None
        _check_quotes(content, header, file_name)
        if not long_rows:
            raise
        hint = f"Remove the row if it is not data, and quote values with {header.delimiter!r}."
        raise _build_row_error(long_rows[0], header, file_name, hint) from None
    row_count = len(rows) + len(short_rows)
    if has_quotes:
        line_count = _count_occurrences(content, "\n") or _count_occurrences(content, "\r")
        line_count += not content.endswith((b"\n", b"\r"))
        if short_rows or header.last_line + row_count + len(skipped_rows) < line_count:
            _check_quotes(content, header, file_name)
    if not short_rows:
        return rows, skipped_rows, 0
    _check_short_rows(content, short_rows, header, file_name)
    padded_lines = (
        row.text + header.delimiter * (row.expected_columns - row.actual_columns) + "\n"
        for row in short_rows
    )
    rows = pa.concat_tables([rows, parse_rows("".join(padded_lines).encode(), 0)])
    row_numbers = compute_row_numbers(header.last_line + 1, row_count, skipped_rows)
    is_short = np.isin(row_numbers, [row.number for row in short_rows])
    file_order = np.argsort(np.concatenate([row_numbers[~is_short], row_numbers[is_short]]))
    return rows.take(file_order), skipped_rows, len(short_rows)


def _list_link_keys(spec: TableSpec) -> list[str]:
    ends = spec.ends if isinstance(spec, RelationshipSpec) and not spec.is_matrix else ()
    return [name for end in ends for name in end.column]


def _split_content(content: bytes, header: _Header) -> list[slice]:
    """Return ranges of whole rows to parse in parallel, or none if the content is not suitable."""
    if len(content) < MIN_SPLIT_BYTES:
        return []
    bounds = [0]
    while bounds[-1] < len(content):
        bounds.append(content.find(b"\n", bounds[-1] + PART_BYTES) + 1 or len(content))
    has_first_row = content.count(b"\n", 0, bounds[1]) > header.last_line
    # A line feed after a quote may not end a row, so only the first part's earlier lines have any.
    last_line_start = content.rfind(b"\n", 0, bounds[1] - 1) + 1
    is_splittable = has_first_row and content.find(b'"', last_line_start) < 0
    return list(starmap(slice, pairwise(bounds))) if is_splittable else []


def _concatenate_parts(parts: Sequence[pa.Array]) -> pa.Array:
    column_type = pa.string() if any(map(is_text, parts)) else pa.int32()
    chunks = (chunk for part in parts for chunk in getattr(part, "chunks", [part]))
    return pa.chunked_array([chunk.cast(column_type) for chunk in chunks], column_type)


def _check_short_rows(
    content: bytes, short_rows: list[pa.csv.InvalidRow], header: _Header, file_name: str
) -> None:
    """Raise if short rows indicate damage, not a writer that omits trailing empty cells."""
    rows = [row for row in short_rows if row.actual_columns > 1]  # One cell is usually a footnote.
    if len(rows) != 1:
        return
    is_truncated = content.endswith(rows[0].text.encode())
    has_trailing_empty_cells = any(
        _count_occurrences(content, header.delimiter + line_end) for line_end in "\r\n"
    )
    if is_truncated or has_trailing_empty_cells:
        cause = "The file may be truncated" if is_truncated else "Any of its cells may be absent"
        raise _build_row_error(rows[0], header, file_name, f"{cause}. Complete the row.")


def _build_row_error(
    row: pa.csv.InvalidRow, header: _Header, file_name: str, hint: str
) -> DataError:
    return DataError(
        f"{file_name}, row {row.number} ({row.text[:60]!r}) has {row.actual_columns} cells, but "
        f"the header in row {header.last_line} has {row.expected_columns}. {hint}"
    )


def _check_quotes(content: bytes, header: _Header, file_name: str) -> None:
    """Raise on an unclosed quote, after which Arrow reads all remaining rows as one cell."""
    reader = csv.reader(_iterate_lines(content), delimiter=header.delimiter, strict=True)
    line_number = 0
    try:
        for _ in reader:
            line_number = reader.line_num
    except csv.Error:
        raise DataError(
            f"{file_name}, line {line_number + 1} has a quotation mark that is not closed. "
            "Close or remove it."
        ) from None
