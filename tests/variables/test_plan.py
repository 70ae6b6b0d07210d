import pytest

from rpsm_bridge import LimitError, Study, StudyError
from rpsm_bridge.plan.build import build_plan
from tests.studies import build_link


def list_covariates(**settings):
    many_to_one = {"cardinality": "many-to-one"}
    defaults = {
        "entities": {
            name: {"table": f"{name}.csv", "key": "id"} for name in ("U", "Town", "State", "Firm")
        },
        "relationships": {
            "Knows": build_link("knows.csv", "U", "a", "U", "b", symmetric=True),
            "From": build_link("U.csv", "U", "id", "Town", "town", **many_to_one),
            "In": build_link("Town.csv", "Town", "id", "State", "state", **many_to_one),
            "At": build_link("U.csv", "U", "id", "Firm", "firm", **many_to_one),
        },
        "treatment": "U.t",
        "outcome": "U.y",
        "confounders": ["U.x", "Town.size", "State.tax"],
        "aggregates": ["mean"],
    }
    covariate_plan = build_plan(Study(**defaults | settings)).covariates
    reasons = {omission.name: str(omission.reason) for omission in covariate_plan.omitted}
    return {spec.name for spec in covariate_plan.covariates}, reasons


def test_plan_omits_confounder_beyond_explicit_hops():
    names, omitted = list_covariates(blocking=False, hops=2)
    assert names == {
        "[U].x",
        "[U, From, Town].size",
        "mean([U, Knows, U].x)",
        "degree([U, Knows, U])",
    }
    assert omitted == {"State.tax": "no path within 2 hops reaches State"}


def test_blocking_omits_only_covariates_that_the_block_determines():
    names, omitted = list_covariates(hops=4)
    assert {name for name in names if name.endswith(".id")} == {
        "[U, From, Town].id",
        "[U, At, Firm].id",
    }
    assert {"mean([U, From, Town, From, U].x)", "mean([U, Knows, U, From, Town].size)"} <= names
    for name in ("[U, From, Town].size", "[U, From, Town, In, State].tax"):
        assert omitted[name] == "determined by [U, From, Town].id"


def test_include_and_exclude_apply_to_single_variables():
    distant_variable = "[U, Knows, U, Knows, U].x"
    names, omitted = list_covariates(
        hops=2, include=[distant_variable], exclude=["[U,Knows,U].x", "[U, From, Town].id"]
    )
    assert names == {
        "[U].x",
        "[U, From, Town].size",
        "[U, At, Firm].id",
        f"mean({distant_variable})",
        "degree([U, Knows, U])",
        "degree([U, Knows, U, Knows, U])",
    }
    assert omitted["mean([U, Knows, U].x)"] == "listed under exclude"


def test_exclude_raises_for_unknown_covariate():
    with pytest.raises(StudyError, match=r"Did you mean 'mean\(\[U, Knows, U\].x\)'"):
        list_covariates(exclude=["mean([U, Know, U].x)"])


def test_path_limit_raises_limit_error():
    with pytest.raises(LimitError, match="hops"):
        list_covariates(hops=60)
