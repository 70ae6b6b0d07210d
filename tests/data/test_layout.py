import pytest

from rpsm_bridge.data.layout import drop_non_data_rows
from rpsm_bridge.data.readers.sources import read_table
from rpsm_bridge.study.tables import TableSpec

CLEAN = "id,t,y,x\n1,0,5,1.5\n2,1,6,\n3,1,7,-1250\n"


def read_data_rows(directory, content):
    path = directory / "units.csv"
    path.write_text(content)
    return drop_non_data_rows(read_table(TableSpec(table=path), ["id", "t", "y", "x"], "Unit"))


@pytest.mark.parametrize(
    "content",
    [
        "```csv\n" + CLEAN + "```\n",
        CLEAN.replace("x\n", "x\n,-,$,(kg)\n"),
        CLEAN + "Source: survey of 2020\n",
        CLEAN + "Total,,18,-1248.5\n",
        CLEAN + "Total (n=3),2,18,\nMean,,6,\nFrom the 2020 survey,,,\n",
        CLEAN.replace("x\n", "x\nTotal,2,18,\n"),
    ],
)
def test_non_data_rows_are_dropped(content, tmp_path):
    assert read_data_rows(tmp_path, content).arrays[0].to_pylist() == ["1", "2", "3"]


def test_unlabelled_total_row_is_dropped_and_noted(tmp_path):
    rows = "".join(f"{row},{row % 2},{row + 20},{row}\n" for row in range(12))
    table = read_data_rows(tmp_path, "id,t,y,x\n" + rows + "Gesamt,0,306,66\n")
    assert len(table) == 12
    assert table.notes == ["units.csv: dropped 1 row of totals or footnotes."]


def test_category_named_average_is_not_a_summary_label(tmp_path):
    content = "id,t,y,x\n1,0,4,average\n2,1,6,good\n3,1,5,average\n"
    assert len(read_data_rows(tmp_path, content)) == 3
