"""Published network files, read without preparation, against their documented counts."""

import numpy as np
import pandas as pd
import pytest

from rpsm_bridge import Study, run
from tests.data.networks import list_ties
from tests.studies import load_study_dataset


def build_glasgow_study(public_data, wave=1, where=None):
    directory = public_data / "glasgow"
    pupil = {
        "table": directory / "Glasgow-substances.RData",
        "join": ["Glasgow-demographic.RData", "Glasgow-selections.RData"],
        "key": "row_name",
        "where": where,
    }
    friends = {
        "table": directory / "Glasgow-friendship.RData",
        "object": f"friendship.{wave}",
        "format": "matrix",
        "where": "value in (1, 2)",
        "from": {"entity": "Pupil"},
        "to": {"entity": "Pupil"},
        "cardinality": "many-to-many",
        "symmetric": False,
        "self_ties": "drop",
    }
    return Study(
        entities={"Pupil": pupil},
        relationships={"Friends": friends},
        variables={
            "Pupil.Smokes": "coalesce(tobacco_t1 > 1, false)",
            "Pupil.SmokingFriend": "any([Pupil, Friends:out, Pupil].Smokes)",
            "Pupil.SmokesLater": "tobacco_t3 > 1",
        },
        treatment="Pupil.SmokingFriend",
        outcome="Pupil.SmokesLater",
        population="selection129 and tobacco_t1 == 1",
        confounders=["Pupil.age", "Pupil.sex.F"],
        hops=0,
    )


def test_glasgow_smoking_counts_match_reference(public_data):
    units = run(build_glasgow_study(public_data), diagnostics=False).units
    units = units[~units.excluded.str.contains("population", na=False)]
    counts = units.groupby("treated").outcome.agg(["sum", "count"])
    assert counts.to_numpy().tolist() == [[13, 85], [8, 24]]


# One of the 449 published edges of wave 1 is on the diagonal.
@pytest.mark.parametrize(("wave", "expected"), [(1, 448), (2, 445), (3, 464)])
def test_glasgow_selection_has_published_edge_count(wave, expected, public_data):
    dataset = load_study_dataset(build_glasgow_study(public_data, wave, "selection129"))
    assert (dataset.size("Pupil"), dataset.units.filtered_count) == (129, 31)
    assert dataset.size("Friends") == expected


@pytest.mark.parametrize(
    ("kind", "expected"), [("neighbours", 3126), ("talks_about_fp", 2578), ("health_advice", 1793)]
)
def test_korean_nomination_columns_yield_published_ties(kind, expected, public_data):
    """Restore the survey's layout: five columns with the nominee's number within the village."""
    directory = public_data / "korean_family_planning"
    nominations = pd.read_csv(directory / "nominations_raw.csv").query("kind == @kind")
    columns = nominations.pivot(index="woman_id", columns="rank", values="named_id") % 1000
    columns = columns.add_prefix("net")
    women = pd.read_csv(directory / "women.csv").join(columns, "woman_id")
    women["number"] = women.woman_id % 1000
    target = {"entity": "Person", "column": "village_id", "any_of": list(columns)}
    tie = {"table": women, "from": {"entity": "Person"}, "to": target, "symmetric": False}
    policies = {"cardinality": "many-to-many", "dangling": "drop", "self_ties": "drop"}
    study = Study(
        entities={"Person": {"table": women, "key": ["village_id", "number"]}},
        relationships={"Tie": tie | policies},
        treatment="Person.club_member",
        outcome="Person.ever_used_fp",
        confounders=["Person.sons"],
    )
    ties = np.array(list_ties(load_study_dataset(study)))
    published = pd.read_csv(directory / f"{kind}.csv").to_numpy().tolist()
    assert (1000 * ties[:, ::2] + ties[:, 1::2]).tolist() == sorted(published)
    assert len(ties) == expected
