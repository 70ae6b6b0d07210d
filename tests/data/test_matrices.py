import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from rpsm_bridge.errors import DataError, StudyError
from rpsm_bridge.relational.schema import Attribute
from tests.data.networks import MATRIX_ENDS, build_people, list_ties, load_network
from tests.live_r import run_r

# The keys are unsorted, so that a position, a key and an instance number all differ.
KEYS = [30, 10, 40, 20]
CELLS = np.array([[0, 1, 0, 2], [0, 0, 0, 0], [1, 0, 0, 0], [0, 3, 0, 0]])
EXPECTED = [(20, 10, 3), (30, 10, 1), (30, 20, 2), (40, 30, 1)]
UNLABELLED = "0,1,0,2\n0,0,0,0\n1,0,0,0\n0,3,0,0\n"
LABELLED = ",10,20,30,40\n30,1,2,0,0\n10,0,0,0,0\n40,0,0,1,0\n20,3,0,0,0\n"


def load_matrix(table, keys=KEYS, person=(), **settings):
    return load_network(
        {"table": build_people(keys), "key": "id", **dict(person)},
        {"table": table, "format": "matrix", **MATRIX_ENDS, **settings},
        ["Person.x", "Tie.value"],
    )


def list_cells(dataset):
    values = dataset.attributes[Attribute("Tie", "value")]
    return [(*tie, value) for tie, value in zip(list_ties(dataset), values, strict=True)]


@pytest.fixture
def write_text(tmp_path):
    def write_content(content, encoding="utf-8"):
        (tmp_path / "ties.dat").write_text(content, encoding=encoding, newline="")
        return tmp_path / "ties.dat"

    return write_content


@pytest.mark.parametrize(
    "content",
    [
        UNLABELLED,
        LABELLED,
        "id" + LABELLED,
        LABELLED[1:],
        LABELLED.replace(",0", ","),
        LABELLED.replace("\n", ",\r\n"),
        LABELLED.replace(",", ";").replace(";3;", ";3,0;"),
        "Friendships\n\n" + LABELLED + "\nSource: survey\n",
        "Friendships,,,,\n" + LABELLED + ",,,,\n",
        "30,10,40,20\n" + UNLABELLED,
        "30,0,1,0,2\n10,0,0,0,0\n40,1,0,0,0\n20,0,3,0,0\n",
        '"","V1","V2","V3","V4"\n"1",0,1,0,2\n"2",0,0,0,0\n"3",1,0,0,0\n"4",0,3,0,0\n',
        "# wave 1\n  0  1 0 2 \n  0  0 0 0\n  1  0 0 0\n  0  3 0 0\n",
        UNLABELLED.replace(",", "\t").replace("0", "0.000e+00"),
        ",1,0,2\n0,,0,0\n1,0,,0\n0,3,0,\n",
        "NA,1,0,2\n0,NA,0,0\n1,0,NA,0\n0,3,0,NA\n",
    ],
)
def test_text_matrix_layouts_yield_same_links(content, write_text):
    assert list_cells(load_matrix(write_text(content))) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_text_matrix_labels_are_decoded(encoding, write_text):
    path = write_text("name,zoé,bé\nbé,1,0\nzoé,0,0\n", encoding)
    assert list_cells(load_matrix(path, ["zoé", "bé"])) == [("bé", "zoé", 1)]


@pytest.mark.parametrize(
    "convert",
    [
        np.array,
        sparse.csr_array,
        sparse.csc_matrix,
        sparse.coo_array,
        sparse.lil_array,
        pd.DataFrame,
        lambda cells: pd.DataFrame(cells, KEYS, KEYS).iloc[::-1],
        lambda cells: pd.DataFrame(cells, pd.Index(KEYS, name="id"), KEYS),
        lambda cells: pd.DataFrame(cells, pd.Index(KEYS, name="id"), KEYS).reset_index(),
    ],
)
def test_matrix_in_memory_yields_same_links(convert):
    assert list_cells(load_matrix(convert(CELLS))) == EXPECTED


@pytest.mark.parametrize("suffix", [".npz", ".xlsx", ".parquet"])
def test_matrix_file_yields_same_links(suffix, tmp_path):
    path, frame = tmp_path / f"ties{suffix}", pd.DataFrame(CELLS, KEYS, list(map(str, KEYS)))
    if suffix == ".npz":
        sparse.save_npz(path, sparse.csc_array(CELLS))
    else:
        (frame.to_excel if suffix == ".xlsx" else frame.to_parquet)(path)
    assert list_cells(load_matrix(path)) == EXPECTED


def test_r_matrices_yield_same_links(tmp_path):
    path = tmp_path / "ties.RData"
    run_r(
        """
        plain <- cells
        named <- cells; dimnames(named) <- list(keys, keys); named <- named[4:1, ]
        frame <- as.data.frame(named)
        by_column <- Matrix::Matrix(named, sparse = TRUE)
        by_row <- as(by_column, "RsparseMatrix"); triplets <- as(by_column, "TsparseMatrix")
        symmetric <- Matrix::Matrix(cells + t(cells), sparse = TRUE)
        save(plain, named, frame, by_column, by_row, triplets, symmetric, file = path); 0
        """,
        cells=CELLS,
        keys=KEYS,
        path=str(path),
    )
    for name in ("plain", "named", "frame", "by_column", "by_row", "triplets"):
        assert list_cells(load_matrix(path, object=name)) == EXPECTED, name
    mirrored = [(target, source, value) for source, target, value in EXPECTED]
    assert list_cells(load_matrix(path, object="symmetric")) == sorted(EXPECTED + mirrored)


def test_sparse_matrix_is_not_modified():
    matrix = sparse.csr_array(([1.0, 1.0, 0.0], [1, 1, 2], [0, 3, 3, 3, 3]), shape=(4, 4))
    assert list_cells(load_matrix(matrix)) == [(30, 10, 2)]
    assert matrix.data.tolist() == [1, 1, 0]


@pytest.mark.parametrize("seed", range(10))
def test_matrix_links_equal_brute_force_under_filters(seed, tmp_path):
    random = np.random.default_rng(seed)
    keys = [f"p{number}" for number in random.permutation(9)]
    cells = random.choice([0, 1, 2, 10, np.nan], (9, 9)) * (1 - np.eye(9))
    frame = pd.DataFrame(cells, keys, keys).sample(frac=1, random_state=seed)
    frame.to_csv(tmp_path / "ties.csv")
    expected = sorted(
        (keys[row], keys[column], cells[row, column])
        for row in range(2, 9)
        for column in range(2, 9)
        if cells[row, column] in (1, 2)
    )
    for table in (cells, tmp_path / "ties.csv"):
        dataset = load_matrix(table, keys, {"where": "x >= 2"}, where="value in (1, 2)")
        assert list_cells(dataset) == expected


def test_incidence_matrix_defines_entity_without_table(write_text):
    path = write_text("id,chess,choir,rowing\n30,1,0,0\n10,1,1,0\n")
    ends = {"from": {"entity": "Person"}, "to": {"entity": "Club"}}
    person = {"table": build_people(KEYS), "key": "id"}
    dataset = load_network(person, {"table": path, "format": "matrix", **ends}, Club={})
    assert list_ties(dataset, "Club") == [(10, "chess"), (10, "choir"), (30, "chess")]
    assert dataset.size("Club") == 3


def test_different_row_and_column_labels_without_table_raise(write_text):
    ends = {"from": {"entity": "Club"}, "to": {"entity": "Club"}}
    tie = {"table": write_text(",A,b\na,0,1\nb,1,0\n"), "format": "matrix", **ends}
    with pytest.raises(DataError, match="only its rows with 'a', and only its columns with 'A'"):
        load_network({"table": build_people(KEYS)}, tie, Club={})


def test_missing_cells_off_the_diagonal_are_noted(write_text):
    dataset = load_matrix(write_text("NA,1,9\nNA,NA,0\n0,0,NA\n"), KEYS[:3], missing=[9])
    assert list_ties(dataset) == [(30, 10)]
    assert dataset.notes == ("ties.dat: read 2 missing cells as no link.",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0,1,0\n0,0,0\n1,0,0\n", "there are 3 and 4"),
        ("0,1,0\n0,0,0\n", "must be square"),
        (UNLABELLED.replace("1,0,0,0", "1,0,0"), "row 3 has 3 cells"),
        (UNLABELLED.replace("3", "x"), "'x' in row 4"),
        (UNLABELLED.replace("3", "10"), "value 10 among small integers"),
        (UNLABELLED.replace("0,0,0,0", "0,1,0,0"), "tied to itself"),
        (LABELLED.replace("\n10,", "\n11,"), "1 label of no Person: '11'"),
        (",a,b\na,0,1\na,1,0\n", "labels are repeated: 'a'"),
        (",a,b\na,0,1\nb,1,0\nTotal,1,1\n", "'Total' is a summary"),
        ("", "has no matrix"),
    ],
)
def test_invalid_text_matrix_raises(content, message, write_text):
    with pytest.raises(DataError, match=message):
        load_matrix(write_text(content))


def test_unlabelled_matrix_with_unsorted_serial_keys_raises():
    with pytest.raises(DataError, match="a position can mean a row or a key"):
        load_matrix(CELLS, [2, 0, 3, 1])


def test_matrix_end_with_column_raises():
    with pytest.raises(StudyError, match="takes only `entity`"):
        load_matrix(CELLS, to={"entity": "Person", "column": "id"})
