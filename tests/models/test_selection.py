"""Forward selection finds the shape that generated the data, and the screen equals brute force."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from rpsm_bridge import run
from rpsm_bridge.models import selection
from rpsm_bridge.models.basis import Factor, FeaturePool, Shape
from rpsm_bridge.models.logistic import fit_logistic
from rpsm_bridge.models.screening import MIN_SUPPORT, Screen
from rpsm_bridge.variables.features import Scaling
from tests.studies import build_flat_study, build_link, generate_people


def run_confounded_study(transform, draw, unit_count=3000):
    """`transform(x)` causes the treatment and the outcome, and the true effect is 0."""
    generator, table = np.random.default_rng(1), generate_people(unit_count)
    table["x"] = draw(generator, unit_count)
    risk = transform(table.x.to_numpy())
    risk = (risk - risk.mean()) / risk.std()
    table["t"] = 1 * (generator.logistic(size=unit_count) < risk)
    table["y"] = 2 * risk + generator.normal(size=unit_count)
    return table, run(build_flat_study(table), diagnostics=False)


def draw_normal(generator, count):
    return generator.normal(size=count)


CODE_EFFECTS = np.random.default_rng(0).normal(size=30)
SHAPES = {
    "step": (lambda x: 1.0 * (x > 0.4), draw_normal, "([P].x >= 0."),
    "sine": (lambda x: np.sin(3 * x), draw_normal, "([P].x "),
    "logarithm": (np.log, lambda generator, count: generator.lognormal(10, 1, count), "log([P].x)"),
    "codes": (CODE_EFFECTS.take, lambda generator, count: generator.integers(0, 30, count), "x = "),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_nonlinear_confounding_is_removed_and_named(shape):
    transform, draw, expected_text = SHAPES[shape]
    _, result = run_confounded_study(transform, draw)
    assert result.naive_difference > 1
    assert abs(result.estimate) < 3 * result.std_error < 0.2
    assert any(expected_text in term for term in result.propensity["products"])


def test_selection_on_a_subsample_removes_confounding(monkeypatch):
    monkeypatch.setattr(selection, "MAX_SELECTION_ROWS", 2000)
    _, result = run_confounded_study(*SHAPES["logarithm"][:2], unit_count=6000)
    assert abs(result.estimate) < 3 * result.std_error < 0.15


@given(st.integers(0, 2**32))
def test_screen_proposes_the_best_step_of_an_integer_column(seed):
    generator = np.random.default_rng(seed)
    values, weights = 1.0 * generator.integers(0, 12, 300), generator.uniform(0.1, 1, 300)
    residuals = generator.normal(size=300)

    def compute_statistic(cut):
        step = (values >= cut) - np.average(values >= cut, weights=weights)
        return (step @ residuals) ** 2 / (step**2 @ weights)

    cuts = [
        cut for cut in range(1, 12) if MIN_SUPPORT <= (values >= cut).sum() <= 300 - MIN_SUPPORT
    ]
    screen = Screen(
        FeaturePool(columns=[values], names=["x"], scalings=[Scaling(0.0, 1.0)], covariate_count=1)
    )
    terms = screen.propose_terms([()], residuals, weights, 48)
    (cut,) = (term[0].cut for term in terms if term[0].shape == Shape.ABOVE)
    assert compute_statistic(cut) == pytest.approx(max(map(compute_statistic, cuts)), rel=1e-3)


def test_step_cut_is_the_exact_value_between_bin_edges():
    values = np.random.default_rng(0).normal(size=2000)
    expected = Factor(0, Shape.ABOVE, values[values > 0.123].min())
    screen = Screen(
        FeaturePool(columns=[values], names=["x"], scalings=[Scaling(0.0, 1.0)], covariate_count=1)
    )
    assert (expected,) in screen.propose_terms([()], 1.0 * (values > 0.123), np.ones(2000), 48)


def test_penalised_weighted_logistic_fit_solves_its_score_equations():
    generator = np.random.default_rng(0)
    values, weights = generator.normal(size=(500, 3)), generator.uniform(0.5, 1.5, 500)
    blocks = [np.arange(500) % 5, np.arange(500) % 3]
    treated, penalty = generator.logistic(size=500) < values[:, 2], np.array([0, 0, 30.0])
    fit = fit_logistic(values, blocks, treated, penalty=penalty, sampling_weights=weights)
    residuals = weights / weights.mean() * (treated - expit(fit.logit))
    np.testing.assert_allclose(residuals @ values, penalty * fit.slopes, atol=1e-6)
    np.testing.assert_allclose(np.bincount(blocks[1], residuals), 0, atol=1e-6)


@pytest.mark.parametrize(("town_count", "slope_column"), [(30, "latent"), (600, "income")])
def test_slope_that_differs_by_block_is_adjusted_for(town_count, slope_column):
    generator, table = np.random.default_rng(0), generate_people(3000)
    towns = pd.DataFrame(generator.normal(size=(town_count, 2)), columns=["latent", "income"])
    towns["town"], table["town"] = towns.index, table.id % town_count
    risk = table.x * towns[slope_column].to_numpy()[table.town]
    table["t"] = 1 * (generator.logistic(size=3000) < risk)
    table["y"] = risk + generator.normal(size=3000)
    study = build_flat_study(table)
    study = study.replace(
        entities={**study.entities, "Town": {"table": towns, "key": "town"}},
        relationships={
            "In": build_link(table, "P", "id", "Town", "town", cardinality="many-to-one")
        },
        confounders=["P.x", "Town.income"],
    )
    result = run(study)
    assert abs(result.estimate) < 3 * result.std_error < 0.2
    assert run(study, preset="paper", diagnostics=False).estimate > 0.4
