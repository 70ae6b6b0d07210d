"""Excel workbooks, through calamine."""

import io
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

lazy import python_calamine as calamine

from rpsm_bridge.data.readers.frames import convert_values
from rpsm_bridge.data.readers.selection import select_table_name
from rpsm_bridge.data.table import (
    HEADER_ROWS,
    ROW_NAMES,
    RequestedColumns,
    Table,
    score_header,
    select_columns,
)
from rpsm_bridge.errors import DataError
from rpsm_bridge.runtime.formatting import format_count, format_examples
from rpsm_bridge.study.tables import TableSpec

MAX_EXACT_INTEGER = 2**53


def list_sheets(path: Path) -> list[str]:
    """List the worksheets of a workbook, without its chart and macro sheets."""
    with calamine.CalamineWorkbook.from_path(path) as workbook:
        worksheet_type = calamine.SheetTypeEnum.WorkSheet
        return [sheet.name for sheet in workbook.sheets_metadata if sheet.typ == worksheet_type]


def read_excel(path: Path, spec: TableSpec, requested_columns: RequestedColumns) -> Table:
    """Read one worksheet. Merged cells, error cells and formulas without values are rejected."""
    names = list_sheets(path)
    with calamine.CalamineWorkbook.from_path(path) as workbook:
        if spec.sheet is None and requested_columns and len(names) > 1:
            # Notes and codebooks often have their own sheets.
            matching_names = []
            for name in names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                header, _ = _find_header(sheet, requested_columns)
                if score_header(header, requested_columns) == len(requested_columns):
                    matching_names.append(name)
            names = matching_names if len(matching_names) == 1 else names
        name = select_table_name(names, spec.sheet, path, "sheet")
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    header, header_row = _find_header(sheet, requested_columns)
    rows = _read_rows(sheet)[header_row:]
    if header and not header[0] and any(row[0] is not None for row in rows):
        header[0] = ROW_NAMES
    labels = {
        index: f"{path.name}, sheet {name!r}, column {header[index]!r}"
        for index in select_columns(header, requested_columns)
    }
    _check_merged_cells(sheet, header_row, labels)
    if requested_columns is not None:  # A draft reads every column, most of which stay unused.
        _check_formulas(path, name, header_row, labels)
        for index, label in labels.items():
            codes = {"#N/A"}.union(
                *(
                    column_codes
                    for column, column_codes in spec.missing.items()
                    if column == "*" or select_columns([column], [header[index]])
                )
            )
            _check_error_cells([row[index] for row in rows], header_row, codes, label)
    arrays = {
        index: convert_values([_convert_cell(row[index]) for row in rows]) for index in labels
    }
    return Table(header, arrays, first_row=header_row + 1)


def _read_rows(sheet: Any, row_count: int | None = None) -> list[list[Any]]:
    return sheet.to_python(
        skip_empty_area=False, nrows=row_count, preserve_errors=True, empty_as_none=True
    )


def _convert_cell(cell: Any) -> Any:
    if type(cell) is float:  # Excel stores integers as floats.
        return int(cell) if cell.is_integer() and abs(cell) < MAX_EXACT_INTEGER else cell
    if isinstance(cell, calamine.CellError):
        return cell.value
    return None if cell == "" else cell


def _find_header(sheet: Any, requested_columns: RequestedColumns) -> tuple[list[str], int]:
    """Return the header and its one-based row number."""
    rows = [
        ["" if cell is None else str(cell) for cell in map(_convert_cell, row)]
        for row in _read_rows(sheet, HEADER_ROWS)
    ] or [[]]
    header = max(rows, key=lambda row: score_header(row, requested_columns))
    return header, rows.index(header) + 1


def _check_merged_cells(sheet: Any, header_row: int, labels: Mapping[int, str]) -> None:
    """Reject merged data cells: all but the first cell of a range would read as missing."""
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        for index, label in labels.items():
            if top >= header_row and left <= index <= right:
                raise DataError(
                    f"{label} has merged cells in rows {top + 1} to {bottom + 1}. "
                    "Unmerge them and give each row its value."
                )


def _check_error_cells(cells: list[Any], header_row: int, codes: set[str], label: str) -> None:
    """Reject errors such as #REF!, which would be a category in a text column."""
    errors = [
        f"{cell.value} in row {row_number}"
        for row_number, cell in enumerate(cells, header_row + 1)
        if isinstance(cell, calamine.CellError) and cell.value not in codes
    ]
    if errors:
        raise DataError(
            f"{label} has {format_count(len(errors), 'error cell')}: {format_examples(errors)}. "
            "Correct the formulas, or list the error under `missing`."
        )


def _check_formulas(
    path: Path, sheet_name: str, header_row: int, labels: Mapping[int, str]
) -> None:
    """Reject formulas that were never calculated, which calamine reads as empty or as 0."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":  # A binary .xls file has no XML.
            return
    content, needs_calculation = _read_sheet_xml(path, sheet_name)
    if not re.search(rb"[<:]f[\s>/]", content):
        return
    formulas = list(_iterate_formulas(content))
    # XlsxWriter saves 0 for every formula, and requests a calculation on load.
    has_placeholders = needs_calculation and all(value in (None, "0") for *_, value in formulas)
    for index, label in labels.items():
        row_numbers = [
            row_number
            for row_number, column_index, value in formulas
            if column_index == index
            and row_number > header_row
            and (value is None or has_placeholders)
        ]
        if row_numbers:
            raise DataError(
                f"{label} has {format_count(len(row_numbers), 'formula')} without a saved value, "
                f"first in row {row_numbers[0]}. Recalculate and save the workbook in Excel or "
                "LibreOffice."
            )


def _read_sheet_xml(path: Path, sheet_name: str) -> tuple[bytes, bool]:
    """Return the XML of a sheet, and whether the workbook requests a calculation on load."""
    with zipfile.ZipFile(path) as archive:
        members = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
        workbook, relationships = (
            ElementTree.fromstring(archive.read(members[name]))
            for name in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels")
        )
        sheet = next(
            sheet for sheet in workbook.iterfind(".//{*}sheet") if sheet.get("name") == sheet_name
        )
        identifier = next(value for key, value in sheet.items() if key.endswith("}id"))
        target = next(
            item.attrib["Target"] for item in relationships if item.get("Id") == identifier
        )
        member = "xl/" + target.lower().removeprefix("/").removeprefix("xl/")
        needs_calculation = any(
            item.get("fullCalcOnLoad") in ("1", "true") for item in workbook.iterfind("{*}calcPr")
        )
        return archive.read(members[member]), needs_calculation


def _iterate_formulas(content: bytes) -> Iterator[tuple[int, int, str | None]]:
    """Yield the row number, zero-based column index and saved value of each formula cell."""
    row_number = 0
    for _, row in ElementTree.iterparse(io.BytesIO(content)):
        if not row.tag.endswith("}row"):
            continue
        # A row or cell without a reference follows the previous one.
        row_number, column_number = int(row.get("r", row_number + 1)), 0
        namespace = row.tag.removesuffix("row")
        for cell in row:
            letters = cell.get("r", "").rstrip("0123456789")
            column_number = 0 if letters else column_number + 1
            for letter in letters:
                column_number = 26 * column_number + ord(letter) - ord("A") + 1
            if cell.find(f"{namespace}f") is not None:
                value = cell.findtext(f"{namespace}v")
                is_text = cell.get("t") == "str"  # Only a text result can be empty.
                yield row_number, column_number - 1, value if is_text else value or None
        row.clear()
