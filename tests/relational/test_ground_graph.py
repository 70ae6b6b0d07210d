import doctest
import time

import pytest

from rpsm_bridge.errors import LimitError, RpsmWarning, StudyError
from rpsm_bridge.relational import ground_graph
from rpsm_bridge.relational.ground_graph import GroundGraph
from rpsm_bridge.relational.model import parse_model
from rpsm_bridge.relational.schema import Relationship, Schema
from tests import oracle
from tests.relational.worlds import (
    CONFOUNDERS,
    FOURSQUARE,
    FRIENDS,
    build_confounding,
    expand_confounders,
)

DSEP = oracle.load("dsep")
MODELS = {model["name"]: model for model in DSEP["models"]}


def format_variable(variable):
    return f"[{', '.join(variable['path'])}].{variable['attribute']}"


def evaluate_query(name, query, hops):
    model = MODELS[name]
    schema = oracle.schema_of(DSEP["schemas"][model["schema"]])
    texts = [
        f"{format_variable(d['cause'])} -> {format_variable(d['effect'])}"
        for d in model["dependencies"]
    ]
    graph = GroundGraph(parse_model(schema, texts, []), query["x"]["path"][0], hops)
    given = [format_variable(variable) for variable in query["given"]]
    return graph.d_separated(format_variable(query["x"]), format_variable(query["y"]), given=given)


def build_graph(*dependencies, hops=4, schema=FOURSQUARE):
    return GroundGraph(parse_model(schema, dependencies, []), "User", hops)


@pytest.mark.filterwarnings("ignore:No dependency mentions")
@pytest.mark.parametrize("hops", [4, 8])
def test_queries_match_reference_implementations(hops):
    queries = [(name, query) for name, model in MODELS.items() for query in model["queries"]]
    assert len(queries) == 300
    assert [case for case in queries if evaluate_query(*case, hops) != case[1]["separated"]] == []


def test_witnessed_queries_are_connected():
    witnessed = [query for query in DSEP["disagreements"] if "witness" in query]
    assert witnessed
    assert not any(evaluate_query(query["model"], query, 4) for query in witnessed)


def test_search_continues_past_hop_threshold():
    chain = [f"{FRIENDS}.{side}{n} -> User.{side}{n + 1}" for side in "ab" for n in range(5)]
    graph = build_graph(*chain, "User.root -> User.a0", "User.root -> User.b0", hops=0)
    assert not graph.d_separated("User.a5", "User.b5")
    assert build_graph(*chain, hops=0).d_separated("User.a5", "User.b5")


def test_friends_include_mutual_friends_but_not_self():
    graph = build_graph(f"{FRIENDS}.Drinks -> User.Weight")
    assert not graph.d_separated(f"{FRIENDS}.Drinks", f"{FRIENDS}.Weight")
    assert graph.d_separated("User.Drinks", "User.Weight")
    assert not graph.d_separated("User.Drinks", ["User.Weight", f"{FRIENDS}.Weight"])


def test_self_relationship_directions_differ():
    schema = Schema(("User",), (Relationship("Boss", "User", "User", "many-to-one"),))
    graph = build_graph("[User, Boss:out, User].Temper -> User.Stress", schema=schema)
    assert not graph.d_separated("User.Temper", "[User, Boss:in, User].Stress")
    assert graph.d_separated("User.Stress", "[User, Boss:in, User].Stress")
    assert not graph.d_separated("User.Stress", "[User, Boss:out, User, Boss:in, User].Stress")


def test_intersection_has_edges_of_both_sources():
    graph = build_graph(f"{FRIENDS}.Drinks -> User.Weight").graph
    sources = (f"{FRIENDS}.Drinks", "[User, From, Hometown, From, User].Drinks")
    assert graph.nodes[" ∩ ".join(sources)]["sources"] == sources
    friends, townmates = (
        {name for name in graph[variable] if "∩" not in name} for variable in sources
    )
    assert set(graph[" ∩ ".join(sources)]) == friends | townmates
    assert friends == {
        "[User].Weight",
        f"{FRIENDS}.Weight",
        "[User, Friends, User, Friends, User].Weight",
    }
    assert f"[User].Drinks ∩ {FRIENDS}.Drinks" not in graph


def test_eight_hop_queries_take_under_one_second():
    started = time.process_time()
    graph = build_graph(*build_confounding(*expand_confounders(CONFOUNDERS, 4)), hops=8)
    assert graph.d_separated("User.Smokes", "User.Weight", given=expand_confounders(CONFOUNDERS, 8))
    assert not graph.d_separated(
        "User.Smokes", f"{FRIENDS}.Weight", given=expand_confounders(CONFOUNDERS, 2)
    )
    assert len(graph.graph) > 500
    assert time.process_time() - started < 1


def test_size_limits_raise_limit_error(monkeypatch):
    dependencies = build_confounding(*expand_confounders(CONFOUNDERS, 4))
    with pytest.raises(LimitError, match="paths"):
        build_graph(*dependencies, hops=100)
    with pytest.raises(LimitError, match="variables"):
        build_graph(*(f"User.x{n} -> User.Weight" for n in range(1000)), hops=8)
    with pytest.raises(LimitError, match="edges"):
        _ = build_graph(*dependencies, hops=16).graph
    monkeypatch.setattr(ground_graph, "MAX_EDGES", 5)
    with pytest.raises(LimitError, match="search"):
        build_graph(*dependencies).d_separated("User.Smokes", "User.Weight")


@pytest.mark.parametrize(
    ("x", "given", "message"),
    [
        ("[User, Friends, User, Friends, User].a", [], "hops=4"),
        ("Place.a", [], "must start at the perspective"),
        ("User.a", ["[User].a"], "both asked about and given"),
        ([], [], "at least one"),
    ],
)
def test_invalid_query_raises_study_error(x, given, message):
    with pytest.raises(StudyError, match=message):
        build_graph("User.a -> User.b", hops=2).d_separated(x, "User.b", given=given)


def test_unknown_attribute_warns():
    with pytest.warns(RpsmWarning, match=r"Did you mean 'User\.Weight'"):
        build_graph("User.Age -> User.Weight").d_separated("User.Age", "User.Wieght")


def test_docstring_example_passes():
    failed, attempted = doctest.testmod(ground_graph)
    assert attempted and not failed
