"""Which units and confounders enter the design."""

import numpy as np
import pandas as pd
import pytest

from rpsm_bridge import DesignError, Study, StudyError, covariate_table, propensity_scores, run
from rpsm_bridge.experiments.demo import generate_demo_tables
from rpsm_bridge.experiments.foursquare import build_foursquare_settings
from tests.studies import build_blocked_study, build_flat_study, build_link, generate_people

FRIEND_DEGREE = "degree([User, Friends, User])"


@pytest.fixture
def one_group_block_table():
    table = generate_people().assign(town=lambda rows: pd.array(rows.id % 5, "Int64"))
    table.loc[:2, ["town", "t"]] = 9, 1
    table.loc[380:, "town"] = None
    return table


def test_block_with_one_group_is_excluded_by_default(one_group_block_table):
    scores = propensity_scores(build_blocked_study(one_group_block_table, ["town"]))
    assert scores.excluded.dropna().to_dict() == dict.fromkeys(
        range(3), "block has one treatment group ([P, Intown, town].id)"
    )


def test_block_with_one_group_is_retained_by_paper_preset(one_group_block_table):
    scores = propensity_scores(build_blocked_study(one_group_block_table, ["town"], preset="paper"))
    assert scores.excluded.isna().all()
    assert (scores.score[:3] > scores.score[3:].max()).all()


def test_caliper_width_ignores_blocks_with_one_group():
    table = generate_people().assign(town=lambda rows: (rows.id % 5).where(rows.id < 360, rows.id))
    result = run(build_blocked_study(table, ["town"], preset="paper", matching={"caliper": 0.2}))
    assert result.caliper_width == pytest.approx(0.2 * result.units.score[:360].std())


def test_treatment_constant_within_two_blocks_raises_design_error():
    table = generate_people().assign(town=lambda rows: rows.t)
    with pytest.raises(DesignError, match="constant within each town, and there are only 2"):
        propensity_scores(build_blocked_study(table, ["town"]))


def test_excluded_unit_has_reason_and_remains_neighbour():
    tables = generate_demo_tables(600)
    study = Study(**build_foursquare_settings(tables), matching={"caliper": 0.01})
    expected_covariates = covariate_table(study)
    users = tables["users"]
    users.loc[:9, "Smokes"], users.loc[10:19, "Weight"] = None, None
    result = run(study, diagnostics=False)
    units = result.units
    assert (units.matched_set.isna() == units.excluded.notna()).all()
    assert set(units.excluded[:10]) == {"treatment is missing"}
    assert set(units.excluded[10:20]) == {"outcome is missing"}
    assert sum(row["units"] for row in result.unit_flow[1:]) == result.n_units == 600
    pd.testing.assert_frame_equal(result.covariates, expected_covariates)


def test_missing_covariate_is_reported_and_excludes_no_unit():
    table = generate_people().assign(unused=np.nan)
    table.loc[:6, "x"] = np.nan
    result = run(build_flat_study(table), diagnostics=False)
    assert result.n_matched == len(table)
    assert [row["undefined"] for row in result.dictionary] == [7, 0]


@pytest.mark.parametrize("settings", [{}, {"degree": False, "include": [FRIEND_DEGREE]}])
def test_friend_degree_is_covariate_without_any_confounder_of_friends(settings):
    tables = generate_demo_tables(200)
    settings = build_foursquare_settings(tables) | {"confounders": ["Place.Rating"], **settings}
    expected = np.bincount(tables["friends"].to_numpy().ravel(), minlength=200)
    np.testing.assert_array_equal(covariate_table(Study(**settings))[FRIEND_DEGREE], expected)


@pytest.fixture
def distant_confounder_study():
    """A brand's revenue is 4 hops from a person, through the one shop that the person visits."""
    people = generate_people().assign(shop=lambda rows: rows.id % 40)
    stock = pd.DataFrame({"shop": np.arange(80) % 40, "brand": np.arange(80)})
    return build_flat_study(people).replace(
        entities={
            "P": {"table": people, "key": "id"},
            "Shop": {"table": stock[["shop"]][:40], "key": "shop"},
            "Brand": {"table": stock[["brand"]].assign(revenue=stock.brand * 1.5), "key": "brand"},
        },
        relationships={
            "Visits": build_link(people, "P", "id", "Shop", "shop"),
            "Sells": build_link(stock, "Shop", "shop", "Brand", "brand"),
        },
        confounders=["P.x", "Brand.revenue"],
    )


def test_confounder_beyond_default_hops_is_reached_by_shortest_path(distant_confounder_study):
    covariates = covariate_table(distant_confounder_study)
    actual = covariates["mean([P, Visits, Shop, Sells, Brand].revenue)"]
    np.testing.assert_allclose(actual, 1.5 * (covariates.id % 40 + 20))
    assert covariates.filter(like="Shop, Visits, P]").columns.empty


@pytest.mark.parametrize("settings", [{"hops": 2}, {"preset": "paper"}])
def test_confounder_beyond_fixed_hops_is_reported_as_unused(distant_confounder_study, settings):
    result = run(distant_confounder_study.replace(**settings), diagnostics=False)
    assert result.covariates.filter(like="revenue").columns.empty
    assert {row["confounder"]: row["used"] for row in result.confounders} == {
        "P.x": True,
        "Brand.revenue": False,
    }


def test_confounder_without_any_path_is_rejected(distant_confounder_study):
    relationships = {"Visits": distant_confounder_study.relationships["Visits"]}
    with pytest.raises(StudyError, match="no relationship leads from P to Brand"):
        run(distant_confounder_study.replace(relationships=relationships))
