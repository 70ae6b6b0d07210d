import csv

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from rpsm_bridge.data.writing import unguard, write_csv
from tests.data.world import build_flat_study, build_flat_table, convert_to_list, load_study


def read_cells(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_floats_round_trip_exactly(tmp_path):
    numbers = np.random.default_rng(0).integers(-(2**63), 2**63 - 1, (2000, 2)).view(float)
    write_csv(pd.DataFrame(numbers, index=range(5, 2005)), tmp_path / "a.csv")
    actual = [[float(cell or "nan") for cell in row] for row in read_cells(tmp_path / "a.csv")[1:]]
    np.testing.assert_array_equal(actual, numbers)


def test_write_csv_escapes_formulas_but_not_numbers(tmp_path):
    frame = pd.DataFrame(
        {
            "=a": ["=1+1", "+x", "-2+3", "@x", "-5", 'a "b", c'],
            "b": pd.Categorical(["=x", None] * 3),
            "c": [-1.5, np.nan] * 3,
            "d": pd.array([-(2**62) - 1, None] * 3),
        }
    )
    write_csv(frame, tmp_path / "a.csv")
    rows = read_cells(tmp_path / "a.csv")
    assert [row[0] for row in rows] == ["'=a", "'=1+1", "'+x", "'-2+3", "'@x", "-5", 'a "b", c']
    assert [row[1:] for row in rows[1:3]] == [["'=x", "-1.5", str(-(2**62) - 1)], ["", "", ""]]


@given(st.lists(st.text("'=+-@\t\r\n\",a1é", min_size=1), min_size=1))
def test_unguard_inverts_escaping(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "guarded.csv"
    write_csv(pd.DataFrame({"key": texts}), path)
    assert unguard(pd.Series([row[0] for row in read_cells(path)[1:]])).tolist() == texts


def test_written_table_loads_with_same_keys(tmp_path):
    keys = ["@ann", "=1", "007", "-4", "A"]
    table = build_flat_table(id=keys, y=range(5))
    write_csv(table, tmp_path / "a.csv")
    before, after = (load_study(build_flat_study(source)) for source in (table, tmp_path / "a.csv"))
    assert convert_to_list(before.units.outcomes[0]) == convert_to_list(after.units.outcomes[0])
    assert convert_to_list(before.keys["Unit"]["id"]) == convert_to_list(
        unguard(after.keys["Unit"]["id"])
    )
