import pytest

from rpsm_bridge import LimitError, Study, StudyError
from rpsm_bridge.plan.build import build_plan
from tests.studies import build_link

FRIENDS, PLACES = "[U, Knows, U]", "[U, Visits, Place]"
VARIABLES = {
    "U.Heavy": "drinks >= 14",
    "U.LogDrinks": "log1p(drinks)",
    "U.HeavyFriends": f"mean({FRIENDS}.Heavy)",
    "U.Bmi": "weight / height ** 2",
    "U.LogWeight": "log(Weight)",
    "U.Gain": "weight - baseline",
    "U.FriendWeight": f"mean({FRIENDS}.weight)",
    "U.Exposed": f"any({FRIENDS}.smokes)",
    "U.Popular": f"degree({FRIENDS}) > 5",
    "U.Bars": f"any({PLACES}.kind == 'bar')",
    "U.Gyms": f"any({PLACES}.kind == 'gym')",
    "U.Spending": "sum([U, Visits].price where [U, Visits].hour > 18)",
    "Town.HeavyShare": "mean([Town, From, U].Heavy)",
}


def plan_study(**settings):
    defaults = {
        "entities": {
            name: {"table": f"{name}.csv", "key": "id"} for name in ("U", "Place", "Town")
        },
        "relationships": {
            "Knows": build_link("knows.csv", "U", "a", "U", "b", symmetric=True),
            "Visits": build_link("visits.csv", "U", "a", "Place", "b"),
            "From": build_link("U.csv", "U", "id", "Town", "town", cardinality="many-to-one"),
        },
        "variables": VARIABLES,
        "treatment": "U.Heavy",
        "outcome": "U.weight",
        "confounders": ["U.age"],
        "aggregates": ["mean"],
        "blocking": False,
    }
    return build_plan(Study(**defaults | settings))


def list_covariates(**settings):
    covariates = plan_study(**settings).covariates
    reasons = {omission.name: str(omission.reason) for omission in covariates.omitted}
    return {spec.name for spec in covariates.covariates}, reasons


@pytest.mark.parametrize(
    ("confounder", "role", "settings"),
    [
        ("U.Bmi", "outcome", {}),
        ("U.LogWeight", "outcome", {}),
        ("U.FriendWeight", "outcome", {}),
        ("From.weight", "outcome", {}),
        ("U.weight", "outcome", {"outcome": "U.LogWeight"}),
        ("Visits.price", "outcome", {"outcome": "U.Spending"}),
        ("U.Heavy", "treatment", {}),
        ("U.drinks", "treatment", {}),
        ("U.LogDrinks", "treatment", {}),
        ("U.drinks", "treatment", {"treatment": "U.drinks >= 14"}),
        ("Town.HeavyShare", "treatment", {}),
        ("Place.kind", "treatment", {"treatment": "U.Bars"}),
    ],
)
def test_confounder_derived_from_role_is_refused_by_name(confounder, role, settings):
    with pytest.raises(StudyError, match=f"the {role}") as error:
        plan_study(confounders=[confounder], **settings)
    assert confounder in str(error.value)


@pytest.mark.parametrize(
    ("confounder", "settings"),
    [
        ("U.baseline", {"outcome": "U.Gain"}),
        ("Visits.hour", {"outcome": "U.Spending"}),
        ("U.Gyms", {"treatment": "U.Bars"}),
        ("U.Gyms", {"outcome": "U.Bars"}),
    ],
)
def test_confounder_that_only_shares_an_input_is_built(confounder, settings):
    specs = plan_study(confounders=[confounder], **settings).covariates.covariates
    assert confounder.partition(".")[2] in {spec.attribute for spec in specs}


def test_exact_stratum_derived_from_outcome_is_refused():
    with pytest.raises(StudyError, match=r"U\.Bmi is derived from the outcome"):
        plan_study(matching={"exact": ["U.Bmi"]})


def test_treatment_derived_from_own_outcome_is_refused():
    with pytest.raises(StudyError, match="derived from the unit's own outcome"):
        plan_study(outcome="U.LogDrinks")


def test_friends_treatment_is_built_except_where_it_returns_to_unit():
    names, omitted = list_covariates(confounders=["U.HeavyFriends"], include=[f"{FRIENDS}.Heavy"])
    assert {"[U].HeavyFriends", f"mean({FRIENDS}.Heavy)"} <= names
    assert omitted == {f"{FRIENDS}.HeavyFriends": "it is derived from the treatment"}


def test_path_treatment_omits_its_source_and_adds_its_degree():
    names, omitted = list_covariates(treatment="U.Exposed", confounders=["U.smokes"], degree=False)
    assert names == {"[U].smokes", f"degree({FRIENDS})"}
    assert omitted == {f"{FRIENDS}.smokes": "it is the source of the treatment (U.smokes)"}


def test_degree_that_determines_treatment_is_omitted():
    names, omitted = list_covariates(treatment="U.Popular")
    assert f"degree({FRIENDS})" in omitted.keys() - names


def test_degree_of_outcome_total_is_built_only_if_included():
    degree = f"degree({PLACES})"
    names, omitted = list_covariates(outcome="U.Spending")
    assert degree in omitted.keys() - names
    assert degree in list_covariates(outcome="U.Spending", include=[degree])[0]


def test_causal_check_applies_model_of_treatment_source():
    dependencies = ["U.age -> U.drinks", "U.age -> U.weight", "U.drinks -> U.weight"]
    assert plan_study(dependencies=dependencies).causal_check.closed
    assert not plan_study(dependencies=dependencies, confounders=["U.height"]).causal_check.closed


def test_causal_check_finds_covariate_derived_from_mediator():
    with pytest.raises(StudyError, match=r"treatment affects these covariates.*\[U\]\.LogSleep"):
        plan_study(
            variables=VARIABLES | {"U.LogSleep": "log(sleep)"},
            dependencies=["U.Heavy -> U.sleep", "U.sleep -> U.weight"],
            confounders=["U.LogSleep"],
        )


def test_exponential_lineage_raises_limit_error():
    variables = {
        f"U.v{index + 1}": f"mean({FRIENDS}.v{index}) + mean([U, From, Town, From, U].v{index})"
        for index in range(40)
    }
    with pytest.raises(LimitError, match="combinations"):
        plan_study(variables=variables)
