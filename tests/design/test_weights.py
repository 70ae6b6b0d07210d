import pandas as pd
import pytest

from rpsm_bridge import DesignError, run
from tests.studies import build_flat_study, generate_people


@pytest.fixture(scope="module")
def poor_overlap_study():
    table = generate_people(3000)
    table.loc[table.x > 0.8, ["t", "x"]] = pd.DataFrame({"t": 1, "x": table.x + 2})
    return build_flat_study(table, effects={"estimands": "att"}, preset="paper")


def test_att_is_refused_under_poor_overlap(poor_overlap_study):
    result = run(poor_overlap_study)
    assert result.estimates[2]["estimate"] is None
    assert "discard: both" in result.summary()
    with pytest.raises(DesignError, match="overlap is too poor"):
        result.matched_data("ATT")


def test_att_is_estimated_after_discarding_units_outside_support(poor_overlap_study):
    result = run(poor_overlap_study.replace(matching={"discard": "both"}), diagnostics=False)
    low, high = result.estimates[2]["ci"]
    assert low < 1 < high


def test_ato_weights_reproduce_within_set_estimate():
    result = run(build_flat_study(generate_people()), diagnostics=False)
    data = result.matched_data()
    means = (data.outcome * data.weight).groupby(data.treated).sum() / data.weight.groupby(
        data.treated
    ).sum()
    assert means[1] - means[0] == pytest.approx(
        result.tidy().set_index("term").estimate["within sets"]
    )
