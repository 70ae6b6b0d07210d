import json
from dataclasses import asdict

import pytest

from rpsm_bridge.errors import StudyError
from rpsm_bridge.relational.schema import Relationship, Schema
from tests.relational.worlds import (
    CONFOUNDERS,
    FRIENDS,
    TOWN,
    build_confounding,
    expand_confounders,
    run_check,
)

ANALYSES = {"RPSM2": (2, False), "RPSM4": (4, False), "RPSM2+": (2, True), "RPSM4+": (4, True)}
CULTURE = ["Hometown.Culture"]


def has_finding(result, substring):
    return any(substring in finding for finding in result.findings)


@pytest.mark.parametrize(
    ("world_hops", "latent", "failing"),
    [
        (2, [], set()),
        (4, [], {"RPSM2", "RPSM2+"}),
        (2, CULTURE, {"RPSM2", "RPSM4"}),
        (4, CULTURE, {"RPSM2", "RPSM4", "RPSM2+"}),
    ],
)
@pytest.mark.parametrize("analysis", ANALYSES)
def test_check_predicts_failing_analyses(world_hops, latent, failing, analysis):
    hops, blocking = ANALYSES[analysis]
    world = build_confounding(
        *expand_confounders(CONFOUNDERS, world_hops), *[f"{TOWN}.Culture"] * len(latent)
    )
    result = run_check(
        world, expand_confounders(CONFOUNDERS, hops), latent=latent, blocking=blocking
    )
    assert result.closed == (analysis not in failing) == (result.open_path is None)
    assert (result.latent_covered, result.latent_open) == (
        (latent, []) if blocking else ([], latent)
    )
    if latent and not blocking:
        assert result.suggested_hops is None
        assert has_finding(result, f"hops: {world_hops}; blocking: true")
    else:
        assert (result.suggested_confounders, result.suggested_hops) == (CONFOUNDERS, world_hops)
    assert json.loads(json.dumps(asdict(result))) == asdict(result)


def test_intersection_opens_back_door():
    townmates = "[User, From, Hometown, From, User].Age"
    model = [f"{FRIENDS}.Age -> User.Smokes", f"{townmates} -> User.Weight"]
    result = run_check(model, blocking=True)
    assert result.open_path == f"[User].Smokes <- {FRIENDS}.Age ∩ {townmates} -> [User].Weight"
    assert run_check(model, [f"{FRIENDS}.Age"]).closed and run_check(model, [townmates]).closed


def test_check_lists_mediators_and_colliders():
    model = [
        *build_confounding("User.Age"),
        *(f"User.Smokes -> User.{name}" for name in ("Appetite", "Visits", "Cough", "Breath")),
        "User.Appetite -> User.Weight",
        "User.Appetite -> User.Snacks",
        "User.Weight -> User.Visits",
        "User.Fitness -> User.Breath",
        "User.Fitness -> User.Weight",
    ]
    names = ["[User].Appetite", "[User].Visits", "[User].Cough", "[User].Breath", "[User].Snacks"]
    result = run_check(model, ["User.Age", f"{FRIENDS}.Cough", *names])
    assert (result.descendants, result.mediators) == (names, ["[User].Appetite"])
    assert result.colliders == ["[User].Visits", "[User].Breath"]
    assert not has_finding(result, "close every")


def test_outcome_effect_is_treatment_descendant():
    result = run_check([*build_confounding("User.Age"), "User.Weight -> User.Size"], ["User.Size"])
    assert result.descendants == ["[User].Size"]


def test_pretreatment_collider_opens_back_door():
    model = ["User.a -> User.Smokes", "User.a -> User.M", "User.b -> User.M", "User.b->User.Weight"]
    result = run_check(model, ["User.M"], latent=["User.a", "User.b"])
    assert result.open_path == "[User].Smokes <- [User].a -> [User].M <- [User].b -> [User].Weight"
    assert (result.colliders, result.descendants) == (["[User].M"], [])
    assert (result.suggested_confounders, result.suggested_hops) == ([], 0)


def test_suggestion_excludes_treatment_descendants():
    model = [
        f"{FRIENDS}.Mood -> User.Smokes",
        "User.Mood -> User.Spend",
        "User.Smokes -> User.Spend",
        f"{FRIENDS}.Spend -> User.Weight",
    ]
    result = run_check(model, latent=["User.Mood"])
    assert (result.suggested_confounders, result.suggested_hops) == (["User.Spend"], 2)
    assert result.suggested_exclude == ["[User].Spend"]


def test_neighbour_treatment_lies_on_back_door():
    model = ["User.Mood -> User.Smokes", f"{FRIENDS}.Mood -> User.Smokes"]
    model += [f"{FRIENDS}.Smokes -> User.Weight"]
    result = run_check(model, latent=["User.Mood"])
    assert result.open_path == f"[User].Smokes <- [User].Mood -> {FRIENDS}.Smokes -> [User].Weight"
    assert result.suggested_hops is None
    assert has_finding(result, f"only the treatments: {FRIENDS}.Smokes") and has_finding(
        result, "interference"
    )
    assert run_check(model, [f"{FRIENDS}.Smokes"], latent=["User.Mood"]).closed


def test_blocking_covers_only_hierarchy_above_unit():
    schema = Schema(
        ("User", "Hometown", "State"),
        (
            Relationship("Friends", "User", "User", "many-to-many", symmetric=True),
            Relationship("Boss", "User", "User", "many-to-one"),
            Relationship("From", "User", "Hometown", "many-to-one"),
            Relationship("In", "Hometown", "State", "many-to-one"),
        ),
    )
    covered = {
        "[User, From, Hometown, In, State]": True,
        "[User, Boss:out, User, Boss:out, User]": True,
        "[User, Boss:out, User, Boss:in, User]": False,
        "[User, From]": False,
        "[User, Friends, User, From, Hometown]": False,
    }
    for path, expected in covered.items():
        latent = [f"{path.strip('[]').split(', ')[-1]}.x"]
        result = run_check(
            build_confounding(f"{path}.x"), latent=latent, blocking=True, schema=schema
        )
        assert (result.closed, result.latent_covered) == (expected, latent * expected), path


def test_blocking_on_descendant_adds_finding():
    model = ["[Hometown, From, User].Smokes -> Hometown.Smog", f"{TOWN}.Smog -> User.Weight"]
    result = run_check(model, blocking=True)
    assert result.descendants == []
    assert has_finding(result, f"Blocking holds fixed '{TOWN}.Smog'")


def test_outcome_on_one_to_one_entity_is_checked():
    schema = Schema(("User", "Chart"), (Relationship("Has", "User", "Chart", "one-to-one"),))
    model = ["User.Age -> User.Smokes", "[Chart, Has, User].Age -> Chart.Weight"]
    options = {"schema": schema, "outcome": "[User, Has, Chart].Weight"}
    assert not run_check(model, **options).closed
    assert run_check(model, ["User.Age"], **options).closed


def test_reverse_causation_has_no_suggestion():
    result = run_check(["User.Weight -> User.Smokes"])
    assert (result.open_path, result.suggested_hops) == ("[User].Smokes <- [User].Weight", None)
    assert has_finding(result, "No choice of observed covariates")


def test_unknown_attribute_fails_check():
    result = run_check(["User.Age -> User.Smoks", "User.Age -> User.Weight"])
    assert not result.closed and result.suggested_hops is None
    assert has_finding(result, "No dependency mentions User.Smokes. Did you mean 'User.Smoks'?")
    assert has_finding(
        run_check(build_confounding("User.Age"), ["User.Age", "User.Cof"]), "mentions 'User.Cof'"
    )


@pytest.mark.parametrize(
    ("covariate", "message"), [("User.Age", "declared latent"), ("User.Weight", "a covariate")]
)
def test_contradictory_study_raises_study_error(covariate, message):
    with pytest.raises(StudyError, match=message):
        run_check(build_confounding("User.Age"), [covariate], latent=["User.Age"])


def test_long_chain_in_dense_schema_is_checked():
    ties = [Relationship(f"R{n}", "User", "User", "many-to-many", True) for n in range(15)]
    chain = [f"[User, R{n}, User].x{n + 1} -> User.x{n}" for n in range(4)]
    result = run_check(
        [*chain, *build_confounding("User.x0")], schema=Schema(("User",), tuple(ties))
    )
    assert (result.closed, result.suggested_confounders) == (False, ["User.x0"])


def test_timed_relationship_is_not_block_constant():
    schema = Schema(
        ("User", "Hometown", "Shop"),
        (
            Relationship("From", "User", "Hometown", "many-to-one"),
            Relationship("Opens", "Hometown", "Shop", "one-to-many"),
        ),
    )
    model = build_confounding("[User, From, Hometown, Opens, Shop].Price")
    assert run_check(model, blocking=True, schema=schema).closed
    assert not run_check(model, blocking=True, schema=schema, timed=["Opens"]).closed
