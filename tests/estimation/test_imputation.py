"""Missing confounders are imputed, and the estimates pooled by Rubin's rules."""

import numpy as np
import pytest
from scipy.special import expit

from rpsm_bridge import StudyError, run
from rpsm_bridge.estimation.pooling import pool_estimates
from rpsm_bridge.estimation.types import Estimate
from tests.studies import build_flat_study, generate_people


def generate_incomplete_people(kind, unit_count=3000):
    """`x` is a strong confounder, the true effect is 0, and about a fifth of `x` is missing."""
    generator, table = np.random.default_rng(2), generate_people(unit_count)
    if kind == "category":
        table["x"] = table.x.clip(-1, 1).round()
    table["t"] = 1 * (generator.logistic(size=unit_count) < 1.2 * table.x)
    table["y"] = 3 * table.x + table.z + generator.normal(size=unit_count)
    rate = expit(0.3 * table.y + 0.5 * table.t - 2) if kind == "depends on outcome" else 0.2
    if kind == "category":
        table["x"] = table.x.map({-1: "low", 0: "middle", 1: "high"})
    table["x"] = table.x.mask(generator.random(unit_count) < rate)
    return table


@pytest.mark.parametrize("kind", ["completely at random", "depends on outcome", "category"])
def test_imputation_removes_the_bias_of_an_indicator(kind):
    table = generate_incomplete_people(kind)
    result = run(build_flat_study(table), diagnostics=False)
    assert abs(result.estimate) < 3 * result.std_error < 0.25
    assert (result.imputed, result.n_matched) == ({"P.x": table.x.isna().sum()}, len(table))
    assert "missing at random" in " ".join(result.summary().split())
    assert run(build_flat_study(table, effects={"imputations": 0}), diagnostics=False).dependent


def test_imputed_estimates_depend_on_the_seed_and_not_on_row_order():
    table = generate_incomplete_people("completely at random", 400)
    first = run(build_flat_study(table), diagnostics=False)
    assert run(build_flat_study(table[::-1]), diagnostics=False).estimates == first.estimates
    assert run(build_flat_study(table, seed=1), diagnostics=False).estimate != first.estimate


def test_pooled_error_adds_the_variance_between_imputations():
    estimates = [
        Estimate("adjusted", "ATO", "difference", "", value, 2.0, 0.5, degrees_of_freedom=10**9)
        for value in (1.0, 2.0, 3.0)
    ]
    pooled = pool_estimates(estimates, 0.05)
    # Within 4, between 1: total 4 + 4/3, and (3 - 1)(1 + 4 / (4/3))^2 = 32 degrees of freedom.
    assert (pooled.estimate, pooled.std_error) == pytest.approx((2, (16 / 3) ** 0.5))
    assert pooled.degrees_of_freedom == pytest.approx(32, abs=1)


def test_one_imputation_is_rejected():
    with pytest.raises(StudyError, match="2 imputations"):
        build_flat_study(generate_people(), effects={"imputations": 1})


def test_value_that_only_excluded_units_lack_is_not_imputed():
    table = generate_people()
    study = build_flat_study(table.assign(z=table.z.mask(table.id < 100)), population="id >= 100")
    assert run(study).imputed == {}
