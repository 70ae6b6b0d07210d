import numpy as np
import pandas as pd
import pytest

from rpsm_bridge import run
from rpsm_bridge.data.dataset import Links
from rpsm_bridge.estimation.network import TieNetwork, build_tie_operator, compute_covariances
from tests.studies import build_flat_study, build_link, generate_people


def build_friend_study(table, edges, **settings):
    friends = build_link(
        pd.DataFrame(edges, columns=["a", "b"]), "P", "a", "P", "b", symmetric=True
    )
    return build_flat_study(table, relationships={"Friends": friends}, hops=0, **settings)


def build_adjacency_matrices(edges, unit_count):
    """Return the dense indicators of distance 1, and of distance 1 or 2."""
    adjacency = np.zeros((unit_count, unit_count))
    adjacency[*edges.T] = adjacency[*edges.T[::-1]] = 1
    return adjacency, (adjacency + adjacency @ adjacency > 0) & ~np.eye(unit_count, dtype=bool)


def test_morans_i_and_covariance_equal_dense_matrix_products():
    generator = np.random.default_rng(0)
    edges = np.argwhere(np.triu(generator.random((200, 200)) < 0.02, 1))
    is_matched = generator.random(200) < 0.8
    adjacency, within_two = (
        matrix[np.ix_(is_matched, is_matched)] for matrix in build_adjacency_matrices(edges, 200)
    )
    values = generator.normal(size=is_matched.sum())
    values -= values.mean()
    network = TieNetwork(*build_tie_operator(Links(*edges.T), 200), is_matched)
    moran = len(values) / adjacency.sum() * (values @ adjacency @ values) / (values @ values)
    assert network.compute_moran(values).statistic == pytest.approx(moran)
    assert compute_covariances([(network, values), (network, values**2)]) == pytest.approx(
        [vector @ within_two @ vector for vector in (values, values**2)]
    )


@pytest.mark.parametrize("takes_two_steps", [True, False])
def test_covariance_of_a_clustered_network_counts_each_pair_once(takes_two_steps, monkeypatch):
    if not takes_two_steps:
        monkeypatch.setattr("rpsm_bridge.estimation.network.MAX_SECOND_STEP_WALKS", 0)
        monkeypatch.setattr("rpsm_bridge.estimation.network.MAX_SECOND_STEP_WALKS_PER_UNIT", 0)
    generator, unit_count = np.random.default_rng(2), 700
    distances = np.abs(np.subtract.outer(*[generator.random(unit_count)] * 2))
    is_tied = generator.random(distances.shape) < np.where(distances < 0.02, 0.6, 0.002)
    is_tied[300] = generator.random(unit_count) < 0.5
    edges, values = np.argwhere(np.triu(is_tied, 1)), generator.normal(size=unit_count)
    pairs = build_adjacency_matrices(edges, unit_count)[takes_two_steps]
    network = TieNetwork(*build_tie_operator(Links(*edges.T), unit_count), values == values)
    assert compute_covariances([(network, values)]) == pytest.approx([values @ pairs @ values])


def test_tie_with_rows_at_several_times_counts_once():
    table, edges = generate_people(200), np.column_stack([np.arange(100), np.arange(100, 200)])
    rows = pd.DataFrame(np.vstack([edges, edges]), columns=["a", "b"]).assign(day=range(200))
    friends = build_link(rows, "P", "a", "P", "b", symmetric=True, time="day")
    study = build_flat_study(table, relationships={"Friends": friends}, hops=0, cutoff=200)
    assert run(study).moran == run(build_friend_study(table, edges)).moran


@pytest.fixture(scope="module")
def cliques():
    """Units in cliques of 10. Each clique has independent shocks to treatment and outcome."""
    table, generator = generate_people(600, effect=0), np.random.default_rng(1)
    clique = table.id.to_numpy() // 10
    treatment_shock, outcome_shock = generator.normal(0, 2, (2, 60))[:, clique]
    table["t"] = 1 * (generator.logistic(size=600) < table.x / 2 + treatment_shock)
    table["y"] += outcome_shock
    return table, np.argwhere(np.triu(clique[:, None] == clique, 1))


def test_network_error_adds_covariance_of_neighbours_to_clustered_variance(cliques):
    table, edges = cliques
    result = run(build_friend_study(table, edges, preset="paper"), diagnostics=False)
    by_set = result.units[["treated", "outcome"]].astype(float).groupby(result.units.matched_set)
    treatment, outcome = (by_set.transform(lambda values: values - values.mean())).to_numpy().T
    sizes = by_set.treated.transform("size").to_numpy()
    residuals = outcome - result.estimate * treatment
    influence = treatment * residuals / (treatment @ treatment) * sizes / (sizes - 1)
    covariance = influence @ build_adjacency_matrices(edges, len(table))[1] @ influence
    errors = result.estimates[0]["std_errors"]
    assert covariance > 0.5 * errors["clustered"] ** 2
    assert errors["network"] ** 2 == pytest.approx(errors["clustered"] ** 2 + covariance)


def test_default_error_grows_when_correlated_units_are_declared_as_friends(cliques):
    table, edges = cliques
    result = run(build_friend_study(table, edges), diagnostics=False)
    assert result.moran["detected"]
    assert result.estimates[0]["error_type"] == "network"
    assert result.std_error > 1.2 * run(build_flat_study(table), diagnostics=False).std_error


def test_adjusted_estimate_controls_for_shock_shared_by_neighbours_of_hub():
    table, generator = generate_people(2000, effect=0), np.random.default_rng(1)
    is_neighbour = table.id.between(1, 800)
    table["t"] = 1 * (generator.logistic(size=2000) < table.x / 2 + 2 * is_neighbour - 1)
    table["y"] += 2 * is_neighbour
    edges = [(unit, unit + 1) for unit in range(1, 1999)] + [(0, unit) for unit in range(1, 801)]
    result = run(build_friend_study(table, edges), diagnostics=False)
    (adjusted,) = (row for row in result.estimates if row["term"] == "adjusted")
    assert adjusted["ci"][0] < 0 < adjusted["ci"][1] < 0.3
    assert "1 hub" in adjusted["note"]
