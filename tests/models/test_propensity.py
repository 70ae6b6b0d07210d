import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from rpsm_bridge import DesignError, fit_design, propensity_scores
from rpsm_bridge.models.logistic import fit_logistic
from rpsm_bridge.models.propensity import drop_redundant_columns
from rpsm_bridge.variables.features import DesignMatrix
from tests.live_r import run_r
from tests.studies import build_blocked_study, build_flat_study, generate_people


def test_scores_equal_glm_with_identifiers_missing_values_and_redundant_columns():
    generator = np.random.default_rng(0)
    table = generate_people(1500).assign(
        town=generator.integers(0, 60, 1500),
        job=generator.integers(0, 25, 1500),
        kind=generator.choice(list("abc"), 1500),
        collinear=lambda rows: 2 * rows.x + 1,
        constant=1.0,
        large=1e9 + generator.normal(size=1500),
    )
    table = table.assign(state=table.town // 10, z=table.z.where(table.id % 7 > 0))
    confounders = [f"P.{name}" for name in ("x", "z", "kind", "collinear", "constant", "large")]
    block_lists = [[], ["town"], ["town", "job"], ["state", "town", "job"]]
    expected = run_r(
        """
        units <- transform(units, is_missing = is.na(z), z = replace(z, is.na(z), 0),
                           large = large - 1e9)
        formula <- t ~ x + z + is_missing + kind + collinear + constant + large
        updates <- c(". ~ .", ". ~ . + factor(town)", ". ~ . + factor(town) + factor(job)")
        lapply(updates, function(terms) {
          unname(glm(update(formula, terms), binomial, units, epsilon = 1e-10)$linear.predictors)
        })
        """,
        units=table,
    )
    for blocks, scores in zip(block_lists, [*expected, expected[-1]], strict=True):
        study = build_blocked_study(table, blocks, confounders=confounders, preset="paper")
        np.testing.assert_allclose(propensity_scores(study).score, scores, atol=1e-6, rtol=0)


def test_logistic_fit_solves_likelihood_equations_with_30000_crossed_levels():
    generator, unit_count = np.random.default_rng(1), 400_000
    blocks = [np.arange(unit_count) % 20_000, generator.permutation(unit_count) % 10_000]
    values = generator.normal(size=(unit_count, 2))
    treated = generator.logistic(size=unit_count) < values[:, 0] / 2
    treated[:20_000], treated[20_000:40_000] = True, False
    residuals = treated - expit(fit_logistic(values, blocks, treated).logit)
    assert np.abs(residuals @ values).max() < 1e-6
    assert max(np.abs(np.bincount(block, residuals)).max() for block in blocks) < 1e-6


def test_redundant_columns_are_dropped_with_reason():
    x, town = np.random.default_rng(2).normal(size=40), np.arange(40) % 4
    values = np.column_stack([x, -x, town - 1.5])
    matrix = drop_redundant_columns(
        DesignMatrix(values, ("x", "negated", "size"), {"Town": town}, {})
    )
    assert matrix.names == ("x",)
    assert {name: str(reason) for name, reason in matrix.dropped.items()} == {
        "negated": "collinear with earlier covariates",
        "size": "determined by Town",
    }


def compute_score_errors(shape, factors):
    """Return each preset's mean absolute error in probability, if the logit has a product."""
    generator = np.random.default_rng(3)
    values = generator.normal(size=shape)
    logit = values[:, 0] + values[:, factors].prod(axis=1) - 1
    covariates = pd.DataFrame(values).add_prefix("x")
    treated = 1 * (generator.logistic(size=len(logit)) < logit)
    table = covariates.assign(id=covariates.index, t=treated, y=generator.normal(size=len(logit)))
    studies = (build_flat_study(table, covariates, preset=name) for name in ("default", "paper"))
    return [
        (expit(propensity_scores(study).score) - expit(logit)).abs().mean() for study in studies
    ]


@pytest.mark.parametrize("factors", [[0, 1], [2, 2], [3, 5, 8]])
def test_default_score_fits_product_that_paper_preset_omits(factors):
    default_error, paper_error = compute_score_errors((4000, 12), factors)
    assert default_error < 0.5 * paper_error


def test_default_score_does_not_overfit_linear_logit():
    default_error, paper_error = compute_score_errors((4000, 12), [])
    assert default_error < 1.2 * paper_error


def test_default_score_finds_product_among_300_covariates():
    default_error, paper_error = compute_score_errors((5000, 300), [17, 250])
    assert default_error < 0.75 * paper_error


def test_separation_error_names_separating_covariate():
    table = generate_people().assign(copy=lambda rows: rows.t)
    with pytest.raises(DesignError, match=r"\[P\].copy alone"):
        propensity_scores(build_flat_study(table, ["x", "copy"]))


def test_separation_error_counts_covariates_that_separate_jointly():
    table = generate_people().assign(t=lambda rows: 1 * (rows.x + rows.z > 0))
    with pytest.raises(DesignError, match=r"Complete separation.*2 covariates"):
        propensity_scores(build_flat_study(table))


@pytest.mark.parametrize("seed", range(4))
def test_separation_is_an_error_if_terms_are_selected_on_a_subsample(seed, monkeypatch):
    for module in ("selection", "propensity"):
        monkeypatch.setattr(f"rpsm_bridge.models.{module}.MAX_SELECTION_ROWS", 1000)
    table = generate_people(4000, seed)
    with pytest.raises(DesignError, match="Complete separation"):
        propensity_scores(build_flat_study(table.assign(t=1 * (table.x > table.z))))


def test_subsample_that_alone_is_separated_selects_no_term(monkeypatch):
    monkeypatch.setattr(
        "rpsm_bridge.models.propensity.choose_selection_rows", lambda *_, **__: np.arange(100, 400)
    )
    table = generate_people(400)
    study = build_flat_study(table.assign(t=table.t.where(table.id < 100, 1 * (table.x > 0))))
    assert fit_design(study).propensity["products"] == []
