"""Under `preset: paper`, each number equals that of lm, sandwich, MatchIt or marginaleffects."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from rpsm_bridge import Result, run
from tests.live_r import run_r
from tests.studies import build_demo_study, build_lalonde_study

ESTIMANDS = ["ATT", "ATC", "ATE"]
SETTINGS = {"preset": "paper", "effects": {"estimands": ESTIMANDS}}
STUDIES = {
    "lalonde": lambda: build_lalonde_study(**SETTINGS),
    "binary": lambda: build_lalonde_study("employed", **SETTINGS),
    "relational": lambda: build_demo_study(
        1000, blocking=False, matching={"caliper": 0.02}, **SETTINGS
    ),
}
REFERENCE = """
library(MatchIt)
library(marginaleffects)
compute_clustered_error <- function(model, sets) {
  sqrt(sandwich::vcovCL(model, sets, type = "HC1")[2, 2])
}
estimate_effect <- function(estimand, units, covariates) {
  # Apply MatchIt's weights and balance statistics to the sets in `units`.
  design <- matchit(reformulate(names(covariates), "treated"), cbind(units, covariates),
                    method = NULL, distance = units$score, estimand = estimand)
  weights <- MatchIt:::get_weights_from_subclass(units$set, units$treated, estimand)
  for (group in 0:1) {
    is_weighted <- units$treated == group & weights > 0
    weights[is_weighted] <- weights[is_weighted] / mean(weights[is_weighted])
  }
  design$subclass <- units$set
  design$weights <- units$weight <- weights
  design$info$method <- "full"
  balance <- summary(design, pair.dist = FALSE)
  matched <- droplevels(units[!is.na(units$set), ])
  model <- lm(outcome ~ treated, matched, weights = weight)
  ratio <- if (all(matched$outcome %in% 0:1)) {
    avg_comparisons(model, variables = "treated", newdata = matched, comparison = "lnratioavg",
                    vcov = sandwich::vcovCL(model, matched$set), numderiv = "richardson")
  }
  columns <- c("Std. Mean Diff.", "Var. Ratio", "eCDF Max")
  list(weights = unname(weights), sizes = unname(balance$nn["Matched (ESS)", 2:1]),
       before = unname(balance$sum.all[-1, columns]),
       after = unname(balance$sum.matched[-1, columns]),
       difference = c(coef(model)[[2]], compute_clustered_error(model, matched$set)),
       log_ratio = c(ratio$estimate, ratio$std.error))
}
sapply(study_names, simplify = FALSE, function(name) {
  units <- transform(get(paste0(name, "_units")), set = factor(matched_set))
  matched <- droplevels(units[!is.na(units$set), ])
  model <- lm(outcome ~ treated + set, matched)
  within <- c(coef(summary(model))[2, c(1, 2, 4)], compute_clustered_error(model, matched$set))
  covariates <- get(paste0(name, "_covariates"))
  c(list(within = unname(within)),
    sapply(estimands, estimate_effect, units, covariates, simplify = FALSE))
})
"""


class Comparison(NamedTuple):
    result: Result
    covariate_names: list[str]
    expected: dict


@pytest.fixture(scope="module")
def comparisons():
    """All studies share one R process, since loading the packages takes most of the time."""
    results = {name: run(build_study()) for name, build_study in STUDIES.items()}
    frames, covariate_names = {}, {}
    for name, result in results.items():
        covariates = result.covariates.iloc[:, 1:]
        covariates = pd.get_dummies(covariates, prefix_sep=" = ", dtype=float).dropna(axis=1)
        covariate_names[name] = list(covariates)
        frames[f"{name}_covariates"] = covariates.rename(
            columns=covariates.columns.get_loc
        ).add_prefix("x")
        frames[f"{name}_units"] = result.units[
            ["treated", "outcome", "score", "matched_set"]
        ].astype(float)
    expected = run_r(REFERENCE, study_names=list(STUDIES), estimands=ESTIMANDS, **frames)
    return {
        name: Comparison(results[name], covariate_names[name], expected[name]) for name in STUDIES
    }


@pytest.fixture(params=STUDIES)
def comparison(request, comparisons):
    return comparisons[request.param]


def get_estimate(result, term, scale="identity"):
    (row,) = (row for row in result.estimates if (row["term"], row["scale"]) == (term, scale))
    return row


def test_within_set_estimate_equals_lm(comparison):
    result, _, expected = comparison
    actual = result.estimate, result.std_error_classical, result.p_value, result.std_error_clustered
    assert actual == pytest.approx(expected["within"], rel=1e-6)


@pytest.mark.parametrize("estimand", ESTIMANDS)
def test_weights_and_effective_sizes_equal_matchit(comparison, estimand):
    result, _, expected = comparison
    assert list(result.weights[f"weight_{estimand}"]) == pytest.approx(
        expected[estimand]["weights"]
    )
    (sizes,) = (row for row in result.effective_sizes if row["estimand"] == estimand)
    assert [sizes["treated"], sizes["controls"]] == pytest.approx(expected[estimand]["sizes"])


@pytest.mark.parametrize("estimand", ESTIMANDS)
def test_weighted_difference_equals_lm(comparison, estimand):
    row = get_estimate(comparison.result, estimand)
    expected = comparison.expected[estimand]["difference"]
    assert [row["estimate"], row["std_errors"]["clustered"]] == pytest.approx(expected)


@pytest.mark.parametrize("estimand", ESTIMANDS)
def test_risk_ratio_equals_marginaleffects(comparisons, estimand):
    result, _, expected = comparisons["binary"]
    row = get_estimate(result, estimand, "log")
    actual = [np.log(row["estimate"]), row["std_errors"]["clustered"]]
    assert actual == pytest.approx(expected[estimand]["log_ratio"])


@pytest.mark.parametrize("estimand", ESTIMANDS)
def test_risk_ratio_interval_is_computed_on_log_scale(comparisons, estimand):
    result, _, expected = comparisons["binary"]
    row = get_estimate(result, estimand, "log")
    log_ratio, _ = expected[estimand]["log_ratio"]
    limits = stats.t.interval(0.99, row["degrees_of_freedom"], log_ratio, row["std_error"])
    assert row["ci"] == pytest.approx(np.exp(limits))
    p_value = 2 * stats.t.sf(abs(log_ratio) / row["std_error"], row["degrees_of_freedom"])
    assert row["p_value"] == pytest.approx(p_value)


def test_continuous_outcome_has_no_risk_ratio(comparisons):
    assert {row["measure"] for row in comparisons["lalonde"].result.estimates} == {"difference"}


@pytest.mark.parametrize("estimand", ESTIMANDS)
@pytest.mark.parametrize("stage", ["before", "after"])
def test_balance_equals_matchit(comparison, estimand, stage):
    result, names, expected = comparison
    rows = result.balance[result.balance.estimand == estimand].set_index("covariate").loc[names]
    actual = rows[[f"{measure}_{stage}" for measure in ("smd", "variance_ratio", "ks")]]
    np.testing.assert_allclose(
        actual, np.array(expected[estimand][stage], float), rtol=1e-6, atol=1e-10
    )


def test_lalonde_total_distance_equals_reference_optimum(comparisons):
    assert comparisons["lalonde"].result.total_distance == pytest.approx(44.269549, abs=5e-7)


def test_adjusted_estimate_equals_lm(comparisons):
    result = comparisons["lalonde"].result
    data = result.matched_data().filter(regex=r"^(outcome$|treated$|matched_set$|\[P\]\.)")
    adjusted = get_estimate(result, "adjusted")
    assert adjusted["products"]
    for index, product in enumerate(adjusted["products"]):
        factors = data[product.split(" * ")]
        data[f"product{index}"] = (factors - factors.mean()).prod(axis=1)
    expected = run_r(
        """
        model <- lm(outcome ~ ., transform(data, matched_set = factor(matched_set)))
        c(unname(coef(summary(model))["treated", 1:2]),
          sqrt(sandwich::vcovCL(model, data$matched_set)["treated", "treated"]))
        """,
        data=data,
    )
    assert [adjusted["estimate"], *adjusted["std_errors"].values()] == pytest.approx(expected)
