"""Worlds for spillover, cluster-assigned treatment and treated places, on one skeleton.

Data are drawn with SciPy matrices that are built from the links, not with the package's operator.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, diags_array, eye_array
from scipy.special import expit

from rpsm_bridge import Study
from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.experiments.foursquare import build_foursquare_settings
from rpsm_bridge.runtime.arrays import Floats

type Generator = np.random.Generator
type Tables = dict[str, pd.DataFrame]

DIRECT, SPILLOVER = 1.0, 0.5


@dataclass(frozen=True)
class Sample:
    """Values in the order of the skeleton. `truth` holds the effect of each term."""

    attributes: dict[str, Floats]
    treated: Floats
    outcome: Floats
    truth: dict[str, float]


@dataclass(frozen=True)
class SpilloverWorld:
    study: Study
    draw_sample: Callable[[Dataset, Generator], Sample]


def build_adjacency(skeleton: Dataset, name: str, target: str, *, symmetric: bool) -> csr_array:
    links, shape = skeleton.links[name], (skeleton.size("User"), skeleton.size(target))
    matrix = csr_array((np.ones(len(links.source)), (links.source, links.target)), shape)
    return matrix + matrix.T if symmetric else matrix


def normalize_rows(matrix: csr_array) -> csr_array:
    return diags_array(1 / matrix.sum(axis=1).clip(1)) @ matrix


def _draw_shared_noise(ties: csr_array, generator: Generator) -> Floats:
    """Return each user's shock plus those of its ties, with a variance of 1."""
    shocks = generator.normal(size=ties.shape[0])
    return (shocks + ties @ shocks) / np.sqrt(1 + ties.sum(axis=1))


def _draw_treatment(logit: Floats, generator: Generator) -> Floats:
    return 1.0 * (generator.random(len(logit)) < expit(logit))


def _transform_values(values: Floats) -> Floats:
    """A step and a sine, which no linear term captures."""
    return (values > 0.3) + 0.7 * np.sin(2 * values) - 0.4


def draw_spillover(
    skeleton: Dataset,
    generator: Generator,
    *,
    path: str,
    measure: str | None,
    shared_noise: float = 0.0,
) -> Sample:
    """Tied users have similar `Drinks`, which confounds through a user and through its ties."""
    ties = build_adjacency(skeleton, "Friends", "User", symmetric=path != "directed")
    reached = ties
    if path == "townmates":
        towns = build_adjacency(skeleton, "From", "Hometown", symmetric=False)
        reached = towns @ towns.T - eye_array(ties.shape[0])
    drinks, age = _draw_shared_noise(ties, generator), generator.normal(size=ties.shape[0])
    cause = _transform_values(drinks) + normalize_rows(reached) @ drinks
    noises = [shared_noise * _draw_shared_noise(ties, generator) for _ in range(2)]
    treated = _draw_treatment(cause + 0.3 * age - 0.3 + noises[0], generator)
    counts, degrees = reached @ treated, reached.sum(axis=1)
    exposure = {"share": counts / degrees.clip(1), "count": counts, "any": counts > 0, None: 0}
    outcome = cause + 0.5 * age + DIRECT * treated + SPILLOVER * exposure[measure] + noises[1]
    full_exposure = degrees[degrees > 0].mean() if measure == "count" else 1
    truth = {"direct": DIRECT, "spillover": SPILLOVER, "total": DIRECT + SPILLOVER * full_exposure}
    attributes = {"User.Drinks": drinks, "User.Age": age}
    return Sample(attributes, treated, generator.normal(outcome), truth if measure else {})


def draw_treated_towns(skeleton: Dataset, generator: Generator) -> Sample:
    """A town's wealth and its users' `Drinks` confound, and its users share a shock."""
    towns = build_adjacency(skeleton, "From", "Hometown", symmetric=False)
    wealth, taste, shock = generator.normal(size=(3, towns.shape[1]))
    drinks, age = generator.normal(size=(2, towns.shape[0]))
    drinks += 0.7 * (towns @ taste)
    treated = _draw_treatment(0.5 * wealth + 0.7 * (normalize_rows(towns.T) @ drinks), generator)
    outcome = _transform_values(drinks) + 0.5 * age
    outcome += towns @ (0.5 * wealth + 0.5 * shock + DIRECT * treated)
    attributes = {"User.Drinks": drinks, "User.Age": age, "Hometown.Wealth": wealth}
    return Sample(attributes, treated, generator.normal(outcome), {"adjusted": DIRECT})


def draw_treated_places(skeleton: Dataset, generator: Generator) -> Sample:
    """A place's rating and its visitors confound. Visitors share its shock, and friends theirs."""
    visits = build_adjacency(skeleton, "ChecksIn", "Place", symmetric=False)
    ties = build_adjacency(skeleton, "Friends", "User", symmetric=True)
    rating, shock = generator.normal(size=(2, visits.shape[1]))
    drinks, cause = _draw_shared_noise(ties, generator), _transform_values(rating)
    treated = _draw_treatment(cause + normalize_rows(visits.T) @ drinks - 0.3, generator)
    outcome = _transform_values(drinks) + _draw_shared_noise(ties, generator)
    outcome += normalize_rows(visits) @ (cause + shock + SPILLOVER * treated)
    attributes = {"User.Drinks": drinks, "Place.Rating": rating}
    return Sample(attributes, treated, generator.normal(outcome), {"spillover": SPILLOVER})


def _select_towns(tables: Tables, count: int) -> Tables:
    """Retain the users of `count` towns, spread evenly over the sizes of 10 users or more."""
    sizes = tables["users"].hometown_id.value_counts()
    sizes = sizes[sizes >= 10]
    keys = sizes.index[np.linspace(0, len(sizes) - 1, count).astype(int)]
    return tables | {
        name: tables[name][tables[name].hometown_id.isin(keys)] for name in ("users", "hometowns")
    }


def _build_study(tables: Tables, relationships: list[str], **settings: Any) -> Study:
    base = build_foursquare_settings(tables)
    links = {name: base["relationships"][name] for name in relationships}
    if settings.pop("directed", False):
        links["Friends"]["symmetric"] = False
    entities = {"User", *(link["to"]["entity"] for link in links.values())}
    return Study(
        entities={name: spec for name, spec in base["entities"].items() if name in entities},
        relationships=links,
        **{"treatment": "User.Smokes", "confounders": ["User.Drinks", "User.Age"]} | settings,
        outcome="User.Weight",
        alpha=0.05,
    )


def build_worlds(tables: Tables) -> dict[str, SpilloverWorld]:
    friends = tables["friends"]
    # Half of the rows, so that a friendship runs one way, both ways or not at all.
    directed = tables | {"friends": friends.sample(frac=0.5, random_state=0)}
    paths = {
        "friends": "[User, Friends, User]",
        "directed": "[User, Friends:out, User]",
        "townmates": "[User, From, Hometown, From, User]",
    }

    def build_spillover(path: str, measure: str | None, noise: float = 0.0) -> SpilloverWorld:
        study = _build_study(
            directed if path == "directed" else tables,
            ["Friends", "From"],
            directed=path == "directed",
            spillover=measure and {"path": paths[path], "exposure": measure},
        )
        draw = partial(draw_spillover, path=path, measure=measure, shared_noise=noise)
        return SpilloverWorld(study, draw)

    def build_towns(town_tables: Tables) -> SpilloverWorld:
        confounders = ["User.Drinks", "User.Age", "Hometown.Wealth"]
        study = _build_study(
            town_tables, ["From"], treatment="Hometown.Ban", confounders=confounders
        )
        return SpilloverWorld(study, draw_treated_towns)

    places = _build_study(
        tables,
        ["Friends", "ChecksIn"],
        treatment="Place.Ban",
        confounders=["User.Drinks", "Place.Rating"],
    )
    return {
        "friends, shared noise": build_spillover("friends", "share", 1.0),
        "directed, count, shared noise": build_spillover("directed", "count", 1.0),
        "friends, any": build_spillover("friends", "any"),
        "townmates": build_spillover("townmates", "share"),
        "default test, shared noise": build_spillover("friends", None, 1.0),
        "places": SpilloverWorld(places, draw_treated_places),
        "all towns": build_towns(tables),
        "50 towns": build_towns(_select_towns(tables, 50)),
        "20 towns": build_towns(_select_towns(tables, 20)),
    }
