import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from rpsm_bridge import Simulator, Study, World, generate_skeleton
from rpsm_bridge.experiments.foursquare import build_foursquare_settings
from rpsm_bridge.experiments.rates import compute_error_rates
from rpsm_bridge.relational.schema import Attribute
from tests.studies import build_demo_study, build_flat_study, generate_people


def test_error_rates_exclude_refusals_and_have_exact_intervals():
    p_values = [0.001, 0.5, 0.5, None, 0.7]
    trials = pd.DataFrame({"group": 1, "p_without_effect": p_values, "p_with_effect": p_values})
    positives, negatives = compute_error_rates(trials, ["group"], 0.01).itertuples()
    assert (positives.refused, positives.rate, negatives.rate) == (1, 0.25, 0.75)
    assert (positives.low, positives.high) == pytest.approx(binomtest(1, 4).proportion_ci())


def test_skeleton_has_hubs_isolated_nodes_and_singleton_towns():
    tables = generate_skeleton(5000)
    degrees = np.bincount(tables["friends"].to_numpy().ravel(), minlength=5000)
    assert degrees.max() > 15 * degrees.mean()
    assert 0.1 < (degrees == 0).mean() < 0.4
    assert (tables["users"].hometown_id.value_counts() == 1).mean() > 0.3


def test_skeleton_is_determined_by_seed():
    first, repeated, other = (generate_skeleton(200, seed=seed)["checkins"] for seed in (0, 0, 1))
    assert first.equals(repeated)
    assert not first.equals(other)


def test_simulator_adds_effect_to_treated_units_only():
    simulator, world = Simulator(build_demo_study(2000)), World(treated_share=0.2)
    null, shifted = (simulator.dataset(world, effect=effect).units for effect in (0, 1.5))
    np.testing.assert_allclose(shifted.outcomes[0] - null.outcomes[0], 1.5 * null.treated)
    assert null.treated.mean() == pytest.approx(0.2, abs=0.03)


def test_simulator_reports_no_errors_for_large_effect():
    rates = Simulator(build_demo_study(1000)).error_rates(World(strength=0.3), effect=1, trials=3)
    assert rates[rates.term == "adjusted"].rate.tolist() == [0, 0]


def test_simulator_ignores_links_after_cutoff():
    tables = generate_skeleton(400)
    friends = tables["friends"].assign(day=lambda rows: rows.index % 10)

    def simulate_trials(friends):
        settings = build_foursquare_settings(tables | {"friends": friends})
        settings["relationships"]["Friends"]["time"] = "day"
        study = Study(**settings, cutoff=5, blocking=False, preset="paper")
        return Simulator(study).trials(World(strength=0.3), trials=2)

    expected = simulate_trials(friends[friends.day < 5])
    assert expected.p_without_effect.notna().all()
    pd.testing.assert_frame_equal(simulate_trials(friends), expected)


def test_simulator_uses_observed_exact_strata():
    table = generate_people().assign(sex=["female", "male"] * 200)
    simulator = Simulator(build_flat_study(table, matching={"exact": "P.sex"}))
    assert list(simulator.dataset(World()).attributes[Attribute("P", "sex")]) == list(table.sex)
    assert simulator.trials(World(strength=0.3), trials=2).p_without_effect.notna().all()
