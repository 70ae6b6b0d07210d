import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rpsm_bridge import DataError, Study, StudyError, run
from rpsm_bridge.plan.build import build_plan
from rpsm_bridge.relational.schema import Attribute
from tests.studies import build_link
from tests.variables.skeletons import execute_study


def build_panel_study(seasons, variables=None, **settings):
    seasons = seasons.assign(row=range(len(seasons)))
    panel = {"unit": "player", "time": "year"}
    defaults = {
        "entities": {
            "Season": {"table": seasons, "key": "row", "panel": panel},
            "Player": {"table": seasons[["player"]].drop_duplicates().dropna(), "key": "player"},
        },
        "relationships": {
            "Of": build_link(
                seasons, "Season", "row", "Player", "player", cardinality="many-to-one"
            )
        },
        "variables": {"Season.Next": "lead(wins)"} | (variables or {}),
        "treatment": "Season.coached",
        "outcome": "Season.Next",
        "confounders": ["Season.wins"],
    }
    return Study(**defaults | settings)


def generate_seasons(player_count=300, year_count=6):
    """Coaching depends on this year's wins, and adds 1 to next year's."""
    random, frames = np.random.default_rng(0), []
    wins = random.normal(size=player_count)
    for year in range(year_count):
        coached = 1 * (random.logistic(size=player_count) < 0.5 * (wins - 1))
        columns = {"player": range(player_count), "year": year, "wins": wins, "coached": coached}
        frames.append(pd.DataFrame(columns))
        wins = 0.5 * wins + coached + random.normal(size=player_count)
    return pd.concat(frames, ignore_index=True)


@settings(max_examples=20)
@given(seed=st.integers(0, 2**32), shift=st.integers(1, 3))
def test_lag_and_lead_equal_lookup_by_time(seed, shift):
    random = np.random.default_rng(seed)
    cells = random.permutation(40)[:30]
    wins = np.where(random.random(30) < 0.2, np.nan, random.normal(size=30))
    seasons = pd.DataFrame(
        {"player": cells // 10, "year": 2000 + cells % 10, "wins": wins, "coached": cells % 2}
    )
    variables = {"Season.Next": f"lead(wins, {shift})", "Season.Past": f"lag(2 * wins, {shift})"}
    dataset = execute_study(
        build_panel_study(seasons, variables, confounders=["Season.Past"])
    ).dataset
    rows = list(zip(seasons.player, seasons.year, strict=True))
    lookup = dict(zip(rows, wins, strict=True))
    np.testing.assert_array_equal(
        dataset.units.outcomes[0],
        [lookup.get((player, year + shift), np.nan) for player, year in rows],
    )
    np.testing.assert_array_equal(
        dataset.attributes[Attribute("Season", "Past")],
        [2 * lookup.get((player, year - shift), np.nan) for player, year in rows],
    )


def test_blocking_omits_panel_unit_unless_included():
    name = "[Season, Of, Player].id"
    study = build_panel_study(generate_seasons(3))
    assert [omission.name for omission in build_plan(study).covariates.omitted] == [name]
    specs = build_plan(study.replace(include=[name])).covariates.covariates
    assert name in [spec.name for spec in specs]


def test_panel_estimate_is_unbiased_at_four_hops_and_in_sweep():
    study = build_panel_study(generate_seasons(), hops=4, sensitivity={"sweep": True})
    result = run(study, diagnostics=False)
    for estimate in (result.estimate, *(row["estimate"] for row in result.sweep)):
        assert estimate == pytest.approx(1, abs=0.2)


def test_extra_hop_check_does_not_see_later_rows():
    result = run(build_panel_study(generate_seasons()))
    assert result.beyond["n_covariates"] > 0
    assert not result.beyond["flagged"]


def test_errors_are_clustered_on_panel_unit():
    seasons = generate_seasons(40)
    (clusters,) = execute_study(build_panel_study(seasons), until="sample").sample.clusters
    assert clusters.tolist() == seasons.player.tolist()


@pytest.mark.parametrize(
    "variables",
    [
        {"Season.V": "lead(coached)"},
        {"Player.Best": "max([Player, Of, Season].wins)", "Season.V": "[Season, Of, Player].Best"},
    ],
)
def test_confounder_that_reads_later_rows_is_refused(variables):
    with pytest.raises(StudyError, match=r"Season\.V is derived from (later rows|the treatment)"):
        build_panel_study(generate_seasons(3), variables, confounders=["Season.V"])


def test_lagged_treatment_and_outcome_are_valid_confounders():
    variables = {"Season.A": "lag(coached)", "Season.B": "lag(wins)"}
    study = build_panel_study(
        generate_seasons(20), variables, outcome="Season.wins", confounders=list(variables)
    )
    names = [column.name for column in execute_study(study, "covariates").covariates.columns]
    assert names[:2] == ["[Season].A", "[Season].B"]


@pytest.mark.parametrize(
    ("years", "message"),
    [
        ([1, 1, 2], "repeats a pair of player and year in 1 row"),
        ([1, None, 2], "year is missing in 1 row"),
        (["spring", "summer", "autumn"], "must hold numbers or dates"),
        ([2000, 2002, 2004], "no two rows of one panel unit differ by exactly 1"),
    ],
)
def test_invalid_panel_time_raises_data_error(years, message):
    seasons = pd.DataFrame({"player": 1, "year": years, "wins": 1.0, "coached": [0, 1, 0]})
    with pytest.raises(DataError, match=message):
        execute_study(build_panel_study(seasons))
