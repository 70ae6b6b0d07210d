import pandas as pd
import pytest

from rpsm_bridge import DataError, Study, StudyError, covariate_table
from tests.studies import build_link


def build_team_study(joined, **settings):
    players = pd.DataFrame(
        {"id": range(4), "team": [0, 0, 1, 1], "joined": joined, "start": [10, 10, 10, 11]}
    ).assign(t=[0, 1, 0, 1], y=0.0, age=[20.0, 21.0, 22.0, 23.0])
    link = build_link(
        players, "Player", "id", "Team", "team", cardinality="many-to-one", time="joined"
    )
    defaults = {
        "entities": {
            "Player": {"table": players, "key": "id"},
            "Team": {"table": pd.DataFrame({"id": [0, 1], "budget": [5.0, 7.0]}), "key": "id"},
        },
        "relationships": {"For": link},
        "treatment": "Player.t",
        "outcome": "Player.y",
        "confounders": ["Team.budget"],
        "blocking": False,
        "cutoff": 10,
    }
    return Study(**defaults | settings)


@pytest.mark.parametrize("cutoff", [10, "Player.start"])
def test_to_one_step_ignores_lookback_and_sees_link_at_cutoff(cutoff):
    study = build_team_study([1, 10, 9, 10], cutoff=cutoff, lookback=2)
    assert covariate_table(study)["[Player, For, Team].budget"].tolist() == [5, 5, 7, 7]


@pytest.mark.parametrize("cutoff", [10, "Player.start"])
def test_own_link_after_cutoff_raises_with_time_column(cutoff):
    with pytest.raises(DataError, match=r"For\.joined is after the cutoff.*1 unit \('2'\)"):
        covariate_table(build_team_study([1, 1, 11, 1], cutoff=cutoff))


def test_own_link_after_cutoff_is_allowed_outside_population():
    study = build_team_study([1, 1, 11, 1], population="joined <= 10")
    assert covariate_table(study)["[Player, For, Team].budget"].isna().tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize(
    "settings",
    [
        {"include": ["[Player, For, Team, For, Player].age"]},
        {
            "variables": {"Player.Peers": "count([Player, For, Team, For, Player].age > 21)"},
            "confounders": ["Player.Peers"],
        },
    ],
)
def test_window_that_empties_confounder_raises_with_time_column(settings):
    with pytest.raises(DataError, match=r"undefined for every unit.*For\.joined"):
        covariate_table(build_team_study(1, lookback=2, **settings))


def test_outcome_along_dated_relationship_is_refused():
    variables = {"Player.Y": "mean([Player, For, Team, For, Player].y)"}
    with pytest.raises(StudyError, match="would precede the treatment"):
        build_team_study(1, variables=variables, outcome="Player.Y")


def test_path_from_other_entity_is_refused_with_unit_cutoffs():
    with pytest.raises(StudyError, match="only Player has a cutoff"):
        build_team_study(
            1, variables={"Team.Size": "degree([Team, For, Player])"}, cutoff="Player.start"
        )
