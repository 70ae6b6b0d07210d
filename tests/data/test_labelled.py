from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rpsm_bridge.errors import DataError
from tests.data.columns import read_column
from tests.data.world import (
    build_flat_study,
    build_flat_table,
    convert_to_list,
    get_load_error,
    load_confounder,
    load_study,
)


def test_spss_labels_and_missing_codes_are_applied(tmp_path):
    path = tmp_path / "a.sav"
    pyreadstat.write_sav(
        build_flat_table(x=[1, 2, 9, 1], t=[1, 2, 2, 1], y=[5, -1, 7, 8]),
        path,
        variable_value_labels={"x": {1: "low", 2: "high", 9: "refused"}, "t": {1: "Yes", 2: "No"}},
        missing_ranges={"x": [9], "y": [{"lo": -9, "hi": -1}]},
    )
    units = load_study(build_flat_study(path)).units
    assert (convert_to_list(units.treated), convert_to_list(units.outcomes[0])) == (
        [1, 0, 0, 1],
        [5, None, 7, 8],
    )
    assert load_confounder(path) == ["low", "high", None, "low"]
    assert load_confounder(path, numeric="x") == [1, 2, None, 1]
    for treated in ("No", 2):
        units = load_study(build_flat_study(path, question={"treated": treated})).units
        assert convert_to_list(units.treated) == [0, 1, 1, 0]


def test_partly_labelled_column_requires_setting(tmp_path):
    path = tmp_path / "a.dta"
    pyreadstat.write_dta(
        build_flat_table(x=[30, 99, 41, "a"]),
        path,
        variable_value_labels={"x": {99: "refused"}, "t": {0: "control", 1: "drug"}},
        missing_user_values={"x": ["a"]},
    )
    assert "value labels ('refused') on 1 row" in get_load_error(build_flat_study(path))
    assert load_confounder(path, missing={"x": 99}) == [30, None, 41, None]
    assert load_confounder(path, missing="refused") == [30, None, 41, None]
    assert "'drug' counts as treated" in load_study(build_flat_study(path, numeric="x")).notes[0]


def read_formatted_number(directory, suffix, display_format, number):
    path = directory / f"a.{suffix}"
    write_file = getattr(pyreadstat, f"write_{suffix.replace('xpt', 'xport')}")
    frame = pd.DataFrame({"ID": [1, 2], "X": [number, np.nan]})
    write_file(frame, path, variable_format={"X": display_format})
    value, missing_value = read_column(path, "x").to_pylist()
    assert missing_value is None
    return value


DAY = date(2024, 7, 1)
SAS_DAYS = (DAY - date(1960, 1, 1)).days
SPSS_SECONDS = (DAY - date(1582, 10, 14)).total_seconds()


@pytest.mark.parametrize(
    ("suffix", "display_format", "number", "expected"),
    [
        *[("dta", name, SAS_DAYS, DAY) for name in ("%td", "%tdDD/NN/CCYY", "%-td", "%dD_m_Y")],
        ("dta", "%tcDD/NN/CCYY_HH:MM", SAS_DAYS * 864e5 + 1, datetime(2024, 7, 1, 0, 0, 0, 1000)),
        ("dta", "%tC", SAS_DAYS * 864e5 + 27_000, datetime(2024, 7, 1)),
        ("dta", "%tC", 0, datetime(1960, 1, 1)),
        ("dta", "%tcHH:MM", 5_400_000, timedelta(minutes=90)),
        ("dta", "%tcHH:MM", SAS_DAYS * 864e5, datetime(2024, 7, 1)),
        ("dta", "%ty", 2024, 2024),
        ("dta", "%9.0g", 12, 12),
        *[("sav", name, SPSS_SECONDS, DAY) for name in ("ADATE10", "MOYR8", "QYR8", "WKYR10")],
        ("por", "EDATE10", SPSS_SECONDS, DAY),
        ("sav", "DATETIME22.1", SPSS_SECONDS + 0.1, datetime(2024, 7, 1, 0, 0, 0, 100_000)),
        ("sav", "DTIME12", 200_000, timedelta(seconds=200_000)),
        ("sav", "MONTH3", 7, 7),
        *[("xpt", name, SAS_DAYS, DAY) for name in ("DATE9.", "MONYY7.", "WORDDATE18.", "YYQ6.")],
        ("xpt", "DTDATE9.", SAS_DAYS * 86_400, datetime(2024, 7, 1)),
        ("xpt", "TIME8.", 100_000, timedelta(seconds=100_000)),
        ("xpt", "BEST12.", 12, 12),
    ],
)
def test_display_format_determines_type(suffix, display_format, number, expected, tmp_path):
    assert read_formatted_number(tmp_path, suffix, display_format, number) == expected


@given(unit=st.sampled_from("dwmqh"), number=st.integers(-400, 500))
def test_stata_periods_equal_pandas(tmp_path_factory, unit, number):
    directory = tmp_path_factory.mktemp("stata")
    actual = read_formatted_number(directory, "dta", f"%t{unit}", number)
    assert actual == pd.read_stata(directory / "a.dta").X[0].date()


def test_float32_column_matches_missing_code(tmp_path):
    frame = build_flat_table(x=np.array([1.5, -99.9], np.float32))
    frame.to_stata(tmp_path / "a.dta", write_index=False)
    assert load_confounder(tmp_path / "a.dta", missing=[-99.9]) == [1.5, None]


def test_spss_string_missing_code_is_masked(tmp_path):
    path = tmp_path / "a.sav"
    pyreadstat.write_sav(
        build_flat_table(x=["east", "refused"]), path, missing_ranges={"x": ["refused"]}
    )
    assert load_confounder(path) == ["east", None]


def test_duplicate_stata_columns_raise(tmp_path):
    path = tmp_path / "a.dta"
    build_flat_table(first=[1, 2], other=[3, 4]).to_stata(path, write_index=False)
    path.write_bytes(path.read_bytes().replace(b"other", b"first"))
    with pytest.raises(DataError, match="2 columns called 'first'"):
        read_column(path, "first")
