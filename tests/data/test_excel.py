import re
import zipfile
from datetime import date, datetime, timedelta
from pathlib import Path

import pandas as pd
import pytest
from openpyxl import Workbook

from tests.data.columns import read_column
from tests.data.world import (
    EXPECTED,
    build_flat_study,
    build_flat_table,
    build_study,
    build_tables,
    get_load_error,
    load_confounder,
    load_contents,
)


def test_sheet_is_selected_by_name_or_columns(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        for name, frame in build_tables().items():
            frame.to_excel(book, sheet_name=name, index=False)
    assert (
        load_contents(**{name: {"table": path, "sheet": name} for name in build_tables()})
        == EXPECTED
    )
    assert load_contents(users=path) == EXPECTED
    with pd.ExcelWriter(path, mode="a") as book:
        build_tables()["users"].to_excel(book, sheet_name="older")
    assert "holds 4 tables. Set `sheet`" in get_load_error(build_study(users=path))
    assert "Did you mean 'users'" in get_load_error(
        build_study(users={"table": path, "sheet": "user"})
    )


def test_merged_cells_raise_only_in_requested_columns(tmp_path):
    table = build_flat_table(x=[1, 1, 2], note=["a", "a", "b"])
    table.set_index(["note", "id"]).to_excel(tmp_path / "a.xlsx")
    assert load_confounder(tmp_path / "a.xlsx") == [1, 1, 2]
    table.set_index(["x", "id"]).to_excel(tmp_path / "a.xlsx")
    assert "'x' has merged cells in rows 2 to 3" in get_load_error(
        build_flat_study(tmp_path / "a.xlsx")
    )


def test_invalid_cell_error_names_sheet_row(tmp_path):
    build_flat_table(x=[1, None, "ten", 4]).to_excel(tmp_path / "a.xlsx", index=False, startrow=1)
    assert "'ten' in row 5" in get_load_error(build_flat_study(tmp_path / "a.xlsx"))


def write_workbook(path, cells):
    workbook = Workbook()
    workbook.active.append(["id", "t", "y", "x", "unused"])
    for index, cell in enumerate(cells):
        workbook.active.append([index, index % 2, 1.5, cell, "#REF!"])
    workbook.save(path)
    return path


def set_formula_values(path, value):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>%d</v>" % value, content))


def test_formula_without_saved_value_raises(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", [1, "=1+1", "=2+2"])
    assert "'x' has 2 formulas without a saved value, first in row 3" in get_load_error(
        build_flat_study(path)
    )
    assert read_column(path, "y").to_pylist() == [1.5] * 3


def test_formula_with_placeholder_zero_raises(tmp_path):
    set_formula_values(path := write_workbook(tmp_path / "a.xlsx", [1, "=1+1"]), 0)
    assert "without a saved value" in get_load_error(build_flat_study(path))


def test_formula_gives_saved_value(tmp_path):
    set_formula_values(path := write_workbook(tmp_path / "a.xlsx", [1, "=1+1"]), 2)
    assert load_confounder(path) == [1, 2]


def test_error_cell_raises_unless_declared_missing(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", ["east", "#DIV/0!", "#N/A"])
    assert "#DIV/0! in row 3" in get_load_error(build_flat_study(path))
    assert load_confounder(path, missing={"x": "#DIV/0!"}) == ["east", None, None]


@pytest.mark.parametrize(
    "cells",
    [
        [timedelta(minutes=30), timedelta(hours=49)],
        [datetime(2020, 1, 2), datetime(2020, 1, 2, 9, 30)],
        [True, False],
    ],
)
def test_cell_types_round_trip(cells, tmp_path):
    assert read_column(write_workbook(tmp_path / "a.xlsx", cells), "x").to_pylist() == cells


def test_xls_workbook_is_read():
    path = Path(__file__).with_name("files") / "units.xls"
    assert load_confounder(path) == ["café", None]
    assert read_column(path, "day").to_pylist() == [date(2024, 1, 31), date(1999, 12, 31)]
