import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rpsm_bridge.data.readers.delimited import read_delimited
from rpsm_bridge.study.tables import TableSpec
from tests.data.world import build_flat_study, get_load_error, load_confounder

CLEAN = "id,t,y,x\n1,0,5,1.5\n2,1,6,\n3,1,7,-1250\n"


@pytest.fixture
def write_file(tmp_path):
    def write_content(content):
        path = tmp_path / "units.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\n\n  \n,,,\n"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",1.5", ', "1.5"'),
        CLEAN.replace(",", "|"),
        pytest.param(CLEAN.replace("\n", "," + "a" * 200_000 + "\n"), id="long cells"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", ",\n").replace("x,", "x"),
        CLEAN.replace("id,t,y,x", " ID ,T, Y,X "),
        CLEAN.replace("-", "\u2212"),
        CLEAN.replace("6,", "6,NA"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("6,", "6"),
        CLEAN.encode("utf-16"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Survey of 2020, by id\n\n" + CLEAN,
        '"","id","t","y","x"\n"1",1,0,5,1.5\n"2",2,1,6,NA\n"3",3,1,7,-1.25e3\n',
        'id,"long\nnote",t,y,x\n1,"a\nb",0,5,1.5\n2,5\'11",1,6,\n3,"""",1,7,-1250\n',
        "id,t,y,x,né\n1,0,5,1.5,é\n2,1,6,,\n3,1,7,-1250,\n".encode("cp1252"),
    ],
)
def test_file_variant_equals_clean_file(content, write_file):
    assert load_confounder(write_file(content)) == [1.5, None, -1250]


def test_multi_block_file_keeps_values_and_row_numbers(write_file, monkeypatch):
    monkeypatch.setattr("rpsm_bridge.data.readers.delimited.BLOCK_BYTES", 64)
    rows = "".join(f'k{row:03},{row % 2},1,{row},"a\nb"\n' for row in range(100))
    assert load_confounder(write_file("id,t,y,x,note\n" + rows)) == list(range(100))
    path = write_file("id,t,y,x,note\n" + rows + "k,1,1,ten,\n")
    assert "'ten' in row 102" in get_load_error(build_flat_study(path))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding_is_detected(encoding, write_file):
    assert load_confounder(write_file("id,t,y,x\n1,0,5,é\n2,1,6,ü\n".encode(encoding))) == [
        "é",
        "ü",
    ]


def test_encoding_setting_overrides_detection(write_file):
    path = write_file("id,t,y,x\n1,0,5,да\n2,1,6,нет\n".encode("cp1251"))
    assert load_confounder(path, encoding="cp1251") == ["да", "нет"]
    assert "Set its encoding" in get_load_error(build_flat_study(path, encoding="utf-8"))


@pytest.mark.parametrize("suffix", ["zip", "xz", "gz"])
def test_compressed_file_is_read(suffix, tmp_path):
    path = tmp_path / f"units.csv.{suffix}"
    pd.DataFrame({"x": ["a", "b"]}).to_csv(path, index=False)
    assert read_delimited(path, TableSpec(table=path), ["x"]).arrays[0].to_pylist() == ["a", "b"]


@given(st.lists(st.tuples(st.none() | st.integers(0, 5), st.booleans()), min_size=1, max_size=12))
def test_short_rows_keep_their_order(tmp_path_factory, rows):
    lines = [
        f"{index},{'' if x is None else x}".rstrip(",") + "\n" * (1 + has_empty_line)
        for index, (x, has_empty_line) in enumerate(rows)
    ]
    path = tmp_path_factory.getbasetemp() / "short.csv"
    path.write_text("id,x,note\n" + "".join(lines))
    table = read_delimited(path, TableSpec(table=path), ["id", "x"]).drop_empty_rows()
    assert table.arrays[1].to_pylist() == ["" if x is None else str(x) for x, _ in rows]


@pytest.mark.parametrize(("other", "expected"), [("5,5", 1250), ("5.5", 1.25)])
def test_decimal_separator_follows_other_columns(other, expected, write_file):
    assert load_confounder(write_file(f"id\tt\ty\tx\n1\t0\t{other}\t1.250\n2\t1\t6\t7\n")) == [
        expected,
        7,
    ]


def test_point_beside_three_digit_integers_is_ambiguous(write_file):
    assert "Set `decimal" in get_load_error(
        build_flat_study(write_file("id,t,y,x\n1,0,5,1.250\n2,1,6,950\n"))
    )
    assert load_confounder(write_file("id,t,y,x\n1,0,5,1.250\n2,1,6,3.125\n")) == [1.25, 3.125]


@pytest.mark.parametrize(("cell", "point", "comma"), [("1,250", 1250, 1.25), ("1.250", 1.25, 1250)])
def test_ambiguous_separator_requires_decimal_setting(cell, point, comma, write_file):
    path = write_file(f"id;t;y;x\n1;0;5;{cell}\n2;1;6;7\n")
    assert "Set `decimal" in get_load_error(build_flat_study(path))
    assert load_confounder(path, decimal=".") == [point, 7]
    assert load_confounder(path, decimal=",") == [comma, 7]


def test_thousands_separator_requires_groups_of_three(write_file):
    assert load_confounder(write_file("id;t;y;x\n1;0;5;1.234,5\n2;1;6;1 000\n"), decimal=",") == [
        1234.5,
        1000,
    ]
    path = write_file("id;t;y;x\n1;0;5;1.5\n2;1;6;2,5\n")
    assert "'1.5' in row 2" in get_load_error(build_flat_study(path, decimal=","))
    assert "'2,5' in row 3" in get_load_error(build_flat_study(path, decimal="."))
    assert "'1.5' in row 2" in get_load_error(build_flat_study(path))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("id,t,y,x", "has no rows"),
        ("id,t,y,x\n,,,\n", "has no rows"),
        ("a,b\n1,2\n", "has no column 'id'"),
        ("id,t,y,x,x\n1,0,5,1,2\n", "2 columns called 'x'"),
        (CLEAN + "4,1,7,1,5\n", "row 5 ('4,1,7,1,5') has 5 cells"),
        ("id,t,y,x\n1,0,1,1,5\n2,1,0,2,5\n", "row 2 ('1,0,1,1,5') has 5 cells"),
        ('id,t,y,x,note\n1,0,5,1,"open\n2,1,6,2,shut\n', "line 2 has a quotation mark"),
        (CLEAN + "Total,0,40,3\n", "row of totals"),
        (CLEAN.replace("3,1,7", "Subtotal,1,11,2\n3,1,7"), "row of totals"),
        ("id,t,y,x\n1,0,5,1\n2,1,6", "may be truncated"),
        (CLEAN + "4,1,2\n", "Any of its cells may be absent"),
        ("Title\n" + CLEAN + "\n \n,,,\n4,1,7,ten\n", "'ten' in row 9"),
    ],
)
def test_malformed_file_error_names_cause(content, message, write_file):
    assert message in get_load_error(build_flat_study(write_file(content)))


@pytest.mark.parametrize(
    "content",
    [
        "id\tt\ty\tx\n1\t0\t2\tNew York\n2\t1\t3\tOslo\n",
        ' id  t   y  x \r\n  1  0   2  "New York"\r\n  2  1   3  Oslo \r\n',
        ' id t y x\r  1 0 2 "New York"\r  2 1 3 Oslo',
        '"id" "t" "y" "x"\n"1" 1 0 2 "New York"\n"2" 2 1 3 "Oslo"\n',
    ],
)
def test_dat_file_is_read_with_tabs_or_spaces(content, tmp_path):
    (tmp_path / "units.dat").write_text(content, newline="")
    assert load_confounder(tmp_path / "units.dat") == ["New York", "Oslo"]


def test_space_aligned_row_with_omitted_cell_raises(tmp_path):
    (tmp_path / "units.dat").write_text("id t y x\n1  0   5\n2  1   6\n3  1 2 7\n")
    assert "Write NA for each missing" in get_load_error(build_flat_study(tmp_path / "units.dat"))
