from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rpsm_bridge.errors import RpsmError
from rpsm_bridge.study import Study
from tests.data.world import build_flat_table, build_link_settings, load_study


def build_call_study(times, cutoff, lookback=None, *, starts=(0, 0), ends=None, **settings):
    """Two units, and one call between them at each time. `w` numbers the calls."""
    ends = ends or [(0, 1)] * len(times)
    table = pd.DataFrame(ends, columns=["a", "b"]).assign(at=times, w=range(len(times)))
    settings = {"symmetric": False, "time": "at"} | settings
    return Study(
        entities={"Unit": {"table": build_flat_table(id=[1, 0], start=starts), "key": "id"}},
        relationships={
            "Calls": build_link_settings(table, ("Unit", "a"), ("Unit", "b"), **settings)
        },
        treatment="Unit.t",
        outcome="Unit.y",
        confounders=["Unit.x"] + ["Calls.w"] * (not settings["symmetric"]),
        cutoff=cutoff,
        lookback=lookback,
    )


def list_visible_calls(study, row=0):
    """The calls in the window of the unit in that row."""
    dataset = load_study(study)
    start, end = (bounds[dataset.units.input_order[row]] for bounds in dataset.units.window)
    time = dataset.links["Calls"].time
    assert time.dtype == start.dtype == end.dtype == np.int64
    return sorted(dataset.attributes["Calls", "w"][(start <= time) & (time < end)])


FORMS = [
    (int, int),
    (lambda day: day / 10, lambda days: days / 10),
    (lambda day: f"{day / 4}", lambda days: f"{days / 4}"),
    (lambda day: date(1970, 1, 1) + timedelta(day), timedelta),
    (lambda day: str(date(2020, 3, 1) + timedelta(day)), lambda days: f"{days} days"),
    (lambda day: pd.Timestamp(day, unit="h", tz="Asia/Tokyo"), lambda days: f"{days} hours"),
]
DAYS = st.integers(-6, 6)


@given(
    st.lists(DAYS, min_size=1, max_size=12),
    st.tuples(DAYS, DAYS),
    st.none() | st.integers(1, 6),
    st.sampled_from(FORMS),
)
def test_windows_equal_brute_force(days, cutoffs, lookback, form):
    moment, span = form
    times, starts = [moment(day) for day in days], [moment(day) for day in cutoffs]
    by_unit = build_call_study(times, "Unit.start", lookback and span(lookback), starts=starts)
    for row, cutoff in enumerate(cutoffs):
        expected = [k for k, day in enumerate(days) if cutoff - (lookback or 99) <= day < cutoff]
        assert list_visible_calls(by_unit, row) == expected
    assert (
        list_visible_calls(build_call_study(times, starts[-1], lookback and span(lookback)))
        == expected
    )


@pytest.mark.parametrize(
    "form", ["%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y"]
)
def test_date_format_is_inferred(form):
    days = pd.to_datetime(["2020-03-01", "2020-01-03", "2020-01-31", "2020-02-01"])
    assert list_visible_calls(build_call_study(days.strftime(form), "2020-02-01")) == [1, 2]


def test_date_format_setting_is_applied():
    times = ["01/03/2020", "03/01/2020"]
    assert list_visible_calls(build_call_study(times, "2020-02-01", date_format="%d/%m/%Y")) == [1]
    assert list_visible_calls(build_call_study(times, "2020-02-01", date_format="%m/%d/%Y")) == [0]
    assert list_visible_calls(
        build_call_study([20200301, 20200103], "2020-02-01", date_format="%Y%m%d")
    ) == [1]


def test_window_respects_offsets_and_calendar_months():
    assert list_visible_calls(
        build_call_study(["2020-01-01T00:30+01:00", "2019-12-31T23:30-01:00"], "2020-01-01T00:00Z")
    ) == [0]
    assert list_visible_calls(
        build_call_study(["2020-02-28", "2020-02-29"], "2020-03-31", "1 month")
    ) == [1]


def test_table_missing_codes_do_not_affect_dates():
    assert list_visible_calls(
        build_call_study(pd.to_datetime(["2020-01-05", "2020-03-05"]), DAY, missing=-99)
    ) == [0]


def test_symmetric_rows_at_different_times_are_separate_events():
    study = build_call_study([5, 5, 3], 9, ends=[(0, 1), (1, 0), (1, 0)], symmetric=True)
    assert load_study(study).links["Calls"].time.tolist() == [3, 5]


DAY = "2020-01-31"


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (([DAY], None), {}, "no `cutoff`"),
        (([DAY], DAY), {"time": None}, "no relationship names a `time`"),
        (([DAY], "today"), {}, "must be a date"),
        (([DAY], "01/02/2020"), {}, "must be a date"),
        (([DAY], "Calls.at"), {}, "column of the unit"),
        (([DAY], "Unit.start"), {"starts": [DAY, None]}, "Controls need a cutoff too"),
        (([DAY], DAY, 90), {}, "span such as '90 days'"),
        (([DAY], DAY, "-3 days"), {}, "positive"),
        (([DAY], DAY, "9999999 years"), {}, "too far"),
        (([1], 5, "3 days"), {}, "plain number"),
        (([43861], DAY), {}, "holds numbers, but `cutoff` holds dates"),
        (([DAY + "T10:00Z"], DAY), {}, "Give both a time zone"),
        (([DAY + "T10:00Z", DAY + "T10:00"], DAY), {}, "in some rows only"),
        ((["01/03/2020"], DAY), {}, "day or the month first"),
        ((["31/01/20"], DAY), {}, "date_format"),
        (([DAY], DAY), {"date_format": "%Q"}, "`date_format` is not valid"),
        (([DAY, "2020-02-30"], DAY), {}, "'2020-02-30' in row 2"),
        (([DAY, "now"], DAY), {}, "'now' in row 2"),
        ((["1", "soon"], 5), {}, "'soon' in row 2"),
        (([DAY, None], DAY), {}, "neither before nor after"),
    ],
)
def test_invalid_times_raise(arguments, settings, message):
    with pytest.raises(RpsmError, match=message):
        load_study(build_call_study(*arguments, **settings))
