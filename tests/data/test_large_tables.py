"""The paths that only long tables take, forced on short ones."""

import signal
import threading
import time
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from rpsm_bridge.data import batches, keys, links
from rpsm_bridge.data.key_lookup import convert_to_int32, find_texts
from rpsm_bridge.data.readers import delimited, sources
from rpsm_bridge.errors import DataError
from rpsm_bridge.study import Study
from rpsm_bridge.study.tables import RelationshipSpec
from tests.data.world import build_flat_table, build_link_settings, load_study

TEXTS = st.text("01a- é", max_size=4)


@given(st.sets(TEXTS.filter(bool), min_size=1), st.lists(TEXTS | st.none(), min_size=2))
def test_find_texts_equals_a_dictionary_lookup(distinct, texts):
    indices = {key: index for index, key in enumerate(sorted(distinct))}
    chunks = pa.chunked_array([pa.array(texts, pa.string())[1:], [], texts], pa.string())
    actual = find_texts(chunks, pa.array(list(indices)))
    assert actual.tolist() == [indices.get(text, -1) for text in texts[1:] + texts]


@pytest.mark.parametrize(
    "text", ["", None, "07", "00", "-1", "+1", "1 ", "1.0", "0x1", "2147483648", f"{2**64 + 1}"]
)
def test_convert_to_int32_keeps_text_that_a_cast_would_not_restore(text):
    assert convert_to_int32(pa.array(["0", "2147483647"])).to_pylist() == [0, 2**31 - 1]
    assert convert_to_int32(pa.array(["0", text])).to_pylist() == ["0", text]


@given(st.text(', "a'), st.sampled_from([', "', '"']))
def test_blockwise_count_equals_whole_count(text, pattern):
    with patch.object(delimited, "BLOCK_BYTES", 4):
        assert delimited._count_occurrences(text.encode(), pattern) == text.count(pattern)


def write_network(directory, key_format, last_line, **settings):
    unit_keys = [key_format.format(number) for number in range(40)]
    pairs = np.random.default_rng(0).permutation(np.argwhere(np.tri(40, k=-1)))[:200]
    lines = [f"{unit_keys[a]},{unit_keys[b]},{a + b}" for a, b in pairs]
    (directory / "ties.csv").write_text("\n".join(["a,b,w", *lines, last_line.format(*unit_keys)]))
    build_flat_table(id=unit_keys).to_csv(directory / "units.csv", index=False)
    ties = build_link_settings(
        directory / "ties.csv", ("Unit", "a"), ("Unit", "b"), symmetric=False, **settings
    )
    return Study(
        entities={"Unit": {"table": directory / "units.csv", "key": "id"}},
        relationships={"Ties": ties},
        treatment="Unit.t",
        outcome="Unit.y",
        confounders=["Unit.x", "Ties.w"],
    )


def describe_dataset(study):
    try:
        dataset = load_study(study)
    except DataError as error:
        return str(error)
    ties = dataset.links["Ties"]
    values = [column.tolist() for column in dataset.attributes.values()]
    return str((ties.source.tolist(), ties.target.tolist(), values, dataset.notes, dataset.hashes))


@pytest.mark.parametrize("key_format", ["{}", "{}000000", "{}0000000000", "id-{}"])
@pytest.mark.parametrize(
    ("last_line", "settings"),
    [
        ("{1},{2},3", {}),
        (' {1}, "{2}", NA', {}),
        ("{1},{2}.0,3", {}),
        ("{1},0{2},3", {}),
        ("{1},77,3", {"dangling": "drop", "missing": {"b": [5, "id-5"]}}),
        ("{1},{1},3", {}),
        (",,\n{1},,3", {}),
        ("{1},{2},3,4", {}),
        ('{1},"{2},3\n{3},{4},5', {}),
        ("Source: a survey", {"where": "w > 20"}),
    ],
)
def test_batched_reading_equals_whole_reading(
    tmp_path, monkeypatch, key_format, last_line, settings
):
    study = write_network(tmp_path, key_format, last_line, **settings)
    expected = describe_dataset(study)
    monkeypatch.setattr(delimited, "MIN_SPLIT_BYTES", 0)
    monkeypatch.setattr(delimited, "PART_BYTES", 500)
    monkeypatch.setattr(keys, "MIN_COMPILED_ROWS", 0)
    for module in (batches, links):
        monkeypatch.setattr(module, "BATCH_ROWS", 30)
    assert describe_dataset(study) == expected


@given(
    st.lists(st.sampled_from(["1,2", "30,4", "5,x", ",", "", '"6\n7",8', '9,"1']), max_size=12),
    st.sampled_from(["a,b", '"a","b"', "A title\n\na,b"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(1, 30),
)
@example(["1,2", '9,"1', "3,4"], "a,b", "\n", 10)
def test_split_parse_equals_whole_parse(tmp_path_factory, lines, header, line_end, part_bytes):
    path = tmp_path_factory.getbasetemp() / "split.csv"
    path.write_bytes(line_end.join([header, *lines]).encode())
    ends = {"from": {"entity": "U", "column": "a"}, "to": {"entity": "U", "column": "b"}}
    spec = RelationshipSpec(table=path, cardinality="many-to-many", **ends)

    def read_cells():
        try:
            table = sources.read_table(spec, {"a", "b"}, "Ties")
        except DataError as error:
            return str(error)
        cells = [values.cast(pa.string()).to_pylist() for values in table.arrays.values()]
        return cells, list(map(table.get_row_number, range(len(table))))

    expected = read_cells()
    with patch.multiple(delimited, MIN_SPLIT_BYTES=0, PART_BYTES=part_bytes):
        assert read_cells() == expected


@pytest.mark.parametrize(
    ("owner", "name"), [(sources, "_read_file"), (links.LinkRows, "sort_links")]
)
def test_ctrl_c_ends_reading_during_a_blocking_call(tmp_path, monkeypatch, request, owner, name):
    # A shell starts a background job with SIGINT ignored.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    is_released = threading.Event()

    def block_like_compiled_code(*_):
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        is_released.wait(10)
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)

    study = write_network(tmp_path, "{}", "")
    monkeypatch.setattr(owner, name, block_like_compiled_code)
    start_time = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        load_study(study)
    is_released.set()
    assert time.monotonic() - start_time < 5
