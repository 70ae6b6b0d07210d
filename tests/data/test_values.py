from datetime import date, time, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rpsm_bridge.study import Study
from tests.data.world import (
    build_flat_study,
    build_flat_table,
    build_link_settings,
    convert_to_list,
    get_load_error,
    load_confounder,
    load_study,
)


@pytest.mark.parametrize(
    ("column", "settings", "expected"),
    [
        ([True, None, False], {}, [1, None, 0]),
        (["TRUE", "", "false"], {}, [1, None, 0]),
        ([" 1", "2e1", "NA"], {}, [1, 20, None]),
        (["18-25", "26-40", "41+"], {}, ["18-25", "26-40", "41+"]),
        (["e\u0301 ", "\u00e9\0"], {}, ["é", "é"]),
        ([10, 2, np.nan], {"categorical": "x"}, ["10", "2", None]),
        (["10.0", "007", "none"], {"categorical": "X"}, ["10", "007", "none"]),
        (pd.Categorical([3, 1], [1, 2, 3]), {}, ["3", "1"]),
        (pd.Categorical([3, 1]), {"numeric": "x"}, [3, 1]),
        (pd.cut([1, 5], [0, 2, 9]), {}, ["(0, 2]", "(2, 9]"]),
        ([1, -99, 3], {"missing": [-99]}, [1, None, 3]),
        (["1", "-99.000", "refused"], {"missing": ["-99", "refused"]}, [1, None, None]),
        ([1, 9], {"missing": {"y": 9}}, [1, 9]),
        (np.array([1, -99.9], np.float32), {"missing": [-99.9]}, [1, None]),
        (np.array([1, -99.9], np.float32).astype(float), {"missing": [-99.9]}, [1, None]),
        (["$5", "-$1,200.50", "($3)", "7"], {}, [5, -1200.5, -3, 7]),
        (["CHF 1'200", "CHF 80"], {}, [1200, 80]),
        (["12%", "0", "7.5 %"], {}, [12, 0, 7.5]),
        (["70kg", "81 kg"], {}, [70, 81]),
        (["1 year", "2 years"], {}, [1, 2]),
        (["11 stone", "12 stone"], {"numeric": "x"}, [11, 12]),
        (["12,34,567", "\uff15", "2-"], {}, [1234567, 5, -2]),
        (["1st", "2nd", "2a"], {}, ["1st", "2nd", "2a"]),
        (["<18", "18-65", ">65"], {}, ["<18", "18-65", ">65"]),
        (["1 year", "2-5 years", "longer"], {}, ["1 year", "2-5 years", "longer"]),
        (["E11.65", "I25.10"], {}, ["E11.65", "I25.10"]),
        (["Site 1", "Site 2"], {}, ["Site 1", "Site 2"]),
        (["1970-01-03", None, "1969-12-31"], {}, [2, None, -1]),
        (["1970-01-03", "January 04, 1970", "Jan 05 1970"], {}, [2, 3, 4]),
        (["02/01/70", "03/01/70"], {"date_format": "%d/%m/%y"}, [1, 2]),
        ([date(1970, 1, 3), None], {}, [2, None]),
        (pd.to_datetime(["1970-01-02 12:00", None]), {}, [1.5, None]),
        (pd.to_timedelta([36, None], unit="h"), {}, [1.5, None]),
        (pd.Series([timedelta(hours=36), None], dtype=object), {}, [1.5, None]),
        (["1 days 12:00:00", "-1 day, 18:00:00", "6:00:00", ""], {}, [1.5, -0.25, 0.25, None]),
        ([time(6), time(12)], {}, [0.25, 0.5]),
        (["nurse", "Nurse", "nurse.", "nurse"], {}, ["nurse"] * 4),
        (["AA", "Aa"], {"categorical": "x"}, ["AA", "Aa"]),
        (["EU", "NA"], {"missing": "NA"}, ["EU", None]),
        (["EU", "NA"], {"not_missing": "NA"}, ["EU", "NA"]),
    ],
)
def test_attribute_is_parsed(column, settings, expected):
    assert load_confounder(build_flat_table(x=column), **settings) == expected


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["1", "2", "thre"], "1 row ('thre' in row 3)"),
        ([1, "#DIV/0!", 2.5], "'#DIV/0!' in row 2"),
        (["low", "high", "3"], "numbers in 1 row ('3' in row 3)"),
        ([[1], [2]], "Convert it"),
        (["$5", "$6", "€7"], "'€7' in row 3"),
        (["70 kg", "80 kg", "150 lb"], "'150 lb' in row 3"),
        (["12%", "0.5"], "'0.5' in row 2"),
        (["12", "13\u00b9"], "in row 2"),
        ([f"{count} stone" for count in range(20)], "`numeric` to remove a unit"),
        (["AA", "Aa", "aa"], "differ only in case"),
        (["EU", "NA"], "`not_missing: [NA]`"),
        (["1:02:03", "2:02:03", "12:30"], "'12:30' in row 3"),
        (["1,5", "2,5"], "decimal: ','"),
        ([1, np.inf], "infinite in 1 row"),
        (["1", "-Inf"], "infinite in 1 row"),
        (["01/02/2020", "03/04/2021"], "day or the month first"),
        (["2020-01-02", "2020-01-03", "13/01/2020"], "'13/01/2020' in row 3"),
        ([None, None], "blank in every row"),
    ],
)
def test_ambiguous_attribute_raises(column, message):
    assert message in get_load_error(build_flat_study(build_flat_table(x=column)))


def test_category_notes_contain_counts_but_no_levels():
    notes = load_study(build_flat_study(build_flat_table(x=["judge", "NA", "", "Judge"]))).notes
    assert "'NA' was read as blank in 1 row" in notes[0]
    assert "2 spellings" in notes[1]
    assert "judge" not in "".join(notes).lower()


@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=5),
    st.sampled_from([",.", ".,", " ,", "'.", "\u202f,"]),
    st.sampled_from(["{}", "{} €", "USD {}", "{}kg"]),
)
def test_formatted_numbers_round_trip(cents, separators, template):
    expected = [amount / 100 for amount in [*cents, 123456]]
    translation = str.maketrans(",.", separators)
    texts = [template.format(f"{number:,.2f}".translate(translation)) for number in expected]
    assert load_confounder(build_flat_table(x=texts)) == expected


AGES = list(range(20, 80))


@pytest.mark.parametrize("name", ["x", "y"])
@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (AGES, [-99]),
        (AGES, [998, 999]),
        (AGES, [-1, -1]),
        (AGES, [999.9]),
        ([age * 1000 for age in AGES], [-9, -9, -8, -8]),
        ([1, 2, 3, 4, 5] * 4, [9] * 5),
    ],
)
def test_undeclared_sentinel_raises(name, values, codes):
    message = get_load_error(build_flat_study(build_flat_table(**{name: values + codes})))
    assert f"`missing: {{{name}: {sorted(set(codes))}}}`" in message


@pytest.mark.parametrize(
    ("values", "settings"),
    [
        ([*AGES, 99, 99], {}),
        ([-1, 0, 1] * 9, {}),
        ([*range(-9, 30)], {}),
        ([*range(0, 999, 37), 999], {}),
        ([*AGES, 999], {"not_missing": 999}),
    ],
)
def test_ordinary_extreme_value_is_not_a_sentinel(values, settings):
    assert load_confounder(build_flat_table(x=values), **settings) == values


def test_misspelled_column_setting_raises():
    study = build_flat_study(build_flat_table(x=[1, 2], region=[1, 2]), categorical="regoin")
    assert "Did you mean 'region'" in get_load_error(study)


@pytest.mark.parametrize(
    ("column", "positive_value"),
    [
        ([1, 0, None], None),
        ([True, False, None], None),
        (["YES", "no", " "], None),
        (["True", "FALSE", "NA"], None),
        (["1.000", "0.000", ""], None),
        ([0, 1, None], "0"),
        ([2, 1, None], 2),
        ([2.0, 1, None], "2"),
        ([False, True, None], "no"),
        (["Drug", "placebo", None], "drug"),
    ],
)
def test_binary_column_is_coded_one_and_zero(column, positive_value):
    question = {"treated": positive_value, "event": positive_value}
    units = load_study(
        build_flat_study(build_flat_table(t=column, y=column), question=question)
    ).units
    assert convert_to_list(units.treated) == convert_to_list(units.outcomes[0]) == [1, 0, None]


@pytest.mark.parametrize(
    ("columns", "question", "message"),
    [
        ({"t": [1, 2]}, {}, "`treated: 2`"),
        ({"t": [0, 1, 0, 1, 2]}, {}, "'2' in row 5"),
        ({"t": ["a", "b", "c"]}, {"treated": "a"}, "must be binary"),
        ({"t": ["a", "b"]}, {"treated": "c"}, "holds only 'a', 'b'"),
        ({"y": ["dead", "alive"]}, {}, "`event: dead`"),
        ({"y": [1, 2, 3]}, {"event": 3}, "must be binary"),
        ({"y": ["1", "2", "x"]}, {}, "'x' in row 3"),
        ({"y": ["2020-01-01", "2020-01-02", "2020-01-03"]}, {}, "contains dates"),
        ({"y": [1, np.inf]}, {}, "infinite"),
        ({"m2": [1, 2]}, {"outcome": "Unit.m2", "confounders": ["Unit.m²"]}, "same column"),
    ],
)
def test_invalid_treatment_or_outcome_raises(columns, question, message):
    assert message in get_load_error(
        build_flat_study(build_flat_table(**columns), question=question)
    )


@pytest.mark.parametrize("direction", [1, -1])
def test_outcome_follows_one_to_one_relationship(direction):
    records = pd.DataFrame({"record": [7, 8, 9], "unit": [2, 0, None], "y": [20, 5, 99]})
    ends = [("Unit", "unit"), ("Record", "record")][::direction]
    study = Study(
        entities={
            "Unit": {"table": build_flat_table(id=[2, 1, 0]), "key": "id"},
            "Record": {"table": records, "key": "record"},
        },
        relationships={"Has": build_link_settings(records, *ends, "one-to-one")},
        treatment="Unit.t",
        outcome="Record.y",
        confounders=["Unit.x"],
    )
    assert convert_to_list(load_study(study).units.outcomes[0]) == [5, None, 20]
