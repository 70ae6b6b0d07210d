"""The simulated worlds of the calibration benchmark.

A world is a function of a NumPy generator and the true effect. It returns a `Study` of in-memory
tables, whose analysis settings are the defaults unless the world is about a setting.
"""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import held_out_worlds
import independent_worlds
import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit

from rpsm_bridge import Simulator, Study, World, generate_skeleton
from rpsm_bridge.experiments.foursquare import TABLES, build_foursquare_settings
from rpsm_bridge.experiments.worlds import add_simulated_columns
from rpsm_bridge.runtime.arrays import Floats

type Generator = np.random.Generator
type Tables = dict[str, pd.DataFrame]
type WorldFunction = Callable[[Generator, float], Study]
# A directory of CSV files, or the user count of a generated skeleton.
type SkeletonSource = Path | int

DEFAULT_USER_COUNT = 5_357
FLAT_UNIT_COUNT = 2_000
MISSING_SHARE = 0.2
SHAPES: dict[str, Callable[[Floats], Floats]] = {
    "linear": lambda values: values,
    "step": lambda values: 1.0 * (values > 0.3),
    "sine": lambda values: np.sin(3 * values),
    "logarithm": np.log,
}


@cache
def load_tables(source: SkeletonSource) -> Tables:
    """Return the tables of a skeleton. Callers must not modify them."""
    if isinstance(source, int):
        return generate_skeleton(source)
    return {name: pd.read_csv(source / f"{name}.csv") for name in TABLES}


@cache
def _build_simulator(source: SkeletonSource, irrelevant: tuple[str, ...]) -> Simulator:
    settings = build_foursquare_settings(load_tables(source))
    settings["confounders"] += irrelevant
    return Simulator(Study(**settings))


def simulate_paper_world(
    source: SkeletonSource, world: World, generator: Generator, effect: float, **settings: Any
) -> Study:
    """Draw from `Simulator`, which has the paper's generating process."""
    tables = load_tables(source)
    simulator = _build_simulator(source, world.irrelevant)
    dataset = simulator.dataset(world, effect=effect, seed=int(generator.integers(2**63)))
    entities = {"User": tables["users"], "Place": tables["places"]}
    users, places = add_simulated_columns(entities, simulator.study, dataset).values()
    study = Study(**build_foursquare_settings(tables | {"users": users, "places": places}))
    return study.replace(confounders=simulator.study.confounders, **settings)


def _standardize_values(values: Floats) -> Floats:
    """Return z-scores. A missing value, as for a user without friends, becomes 0."""
    return np.nan_to_num((values - np.nanmean(values)) / np.nanstd(values))


def _compute_friend_means(tables: Tables, values: Floats) -> Floats:
    """Return the mean of `values`, which follow the rows of `users`, over each user's friends."""
    keys = tables["users"].user_id
    pairs = tables["friends"][["user_id", "friend_id"]].to_numpy()
    edges = pd.DataFrame(np.vstack([pairs, pairs[:, ::-1]])).drop_duplicates().to_numpy()
    friend_values = pd.Series(values, keys).loc[edges[:, 1]]
    return friend_values.groupby(edges[:, 0]).mean().reindex(keys).to_numpy()


def _draw_responses(
    generator: Generator, effect: float, cause: Floats, age: Floats
) -> tuple[Floats, Floats]:
    """Draw a treatment and an outcome that both depend strongly on `cause` and weakly on `age`."""
    treatment = generator.binomial(1, expit(cause + 0.3 * age - 0.3))
    return treatment, generator.normal(cause + 0.5 * age + effect * treatment)


def _build_network_study(
    tables: Tables, generator: Generator, columns: dict[str, Floats], **settings: Any
) -> Study:
    """Add `columns` to the users, and a rating without any effect to the places."""
    places = tables["places"].assign(Rating=generator.normal(size=len(tables["places"])))
    tables = tables | {"users": tables["users"].assign(**columns), "places": places}
    return Study(**build_foursquare_settings(tables) | settings)


def simulate_shape(
    source: SkeletonSource, shape: str, generator: Generator, effect: float, *, of_friends: bool
) -> Study:
    """Confound by a function in `SHAPES` of a user's covariate, or of its mean over friends."""
    tables = load_tables(source)
    drinks, age = generator.normal(size=(2, len(tables["users"])))
    if shape == "logarithm":
        drinks = np.exp(2.5 * drinks)
    values = _compute_friend_means(tables, drinks) if of_friends else drinks
    cause = _standardize_values(np.where(np.isnan(values), np.nan, SHAPES[shape](values)))
    treatment, outcome = _draw_responses(generator, effect, cause, age)
    columns = {"Drinks": drinks, "Age": age, "Smokes": treatment, "Weight": outcome}
    return _build_network_study(tables, generator, columns)


def simulate_friend_share(source: SkeletonSource, generator: Generator, effect: float) -> Study:
    """Confound by the share of friends above a threshold, which no default aggregate determines."""
    tables = load_tables(source)
    drinks, age = generator.normal(size=(2, len(tables["users"])))
    cause = _standardize_values(_compute_friend_means(tables, 1.0 * (drinks > 0.5)))
    treatment, outcome = _draw_responses(generator, effect, cause, age)
    columns = {"Drinks": drinks, "Age": age, "Smokes": treatment, "Weight": outcome}
    return _build_network_study(tables, generator, columns)


def simulate_cluster_assignment(
    source: SkeletonSource, generator: Generator, effect: float
) -> Study:
    """Randomise the treatment by hometown. Each hometown has an independent outcome shock."""
    tables = load_tables(source)
    hometown, keys = pd.factorize(tables["users"].hometown_id)
    drinks, age = generator.normal(size=(2, len(hometown)))
    treatment = generator.binomial(1, 0.5, len(keys))[hometown]
    shock = generator.normal(size=len(keys))[hometown]
    outcome = generator.normal(drinks + 0.5 * age + shock + effect * treatment)
    columns = {"Drinks": drinks, "Age": age, "Smokes": treatment, "Weight": outcome}
    return _build_network_study(
        tables, generator, columns, blocking=False, cluster="[User, From, Hometown].id"
    )


def _draw_incomplete_columns(
    generator: Generator, effect: float, drinks: Floats, cause: Floats, *, is_mcar: bool
) -> dict[str, Floats]:
    """Draw the other columns, then delete `MISSING_SHARE` of `drinks`.

    Unless `is_mcar`, the deletion depends on the age, the treatment and the outcome.
    """
    age = generator.normal(0.3 * drinks)
    treatment, outcome = _draw_responses(generator, effect, cause, age)
    logit = (not is_mcar) * (0.5 * age + 0.8 * treatment + 0.8 * _standardize_values(outcome))
    intercept = brentq(lambda value: expit(logit + value).mean() - MISSING_SHARE, -30, 30)
    drinks = np.where(generator.random(len(drinks)) < expit(logit + intercept), np.nan, drinks)
    return {"Drinks": drinks, "Age": age, "Smokes": treatment, "Weight": outcome}


def _build_flat_settings(columns: dict[str, Floats]) -> dict[str, Any]:
    users = pd.DataFrame(columns).reset_index(names="user_id")
    return {
        "entities": {"User": {"table": users, "key": "user_id"}},
        "treatment": "User.Smokes",
        "outcome": "User.Weight",
        "confounders": ["User.Drinks", "User.Age"],
    }


def simulate_incomplete_table(generator: Generator, effect: float, *, is_mcar: bool) -> Study:
    """Confound a single table by a covariate with missing values."""
    drinks = generator.normal(size=FLAT_UNIT_COUNT)
    columns = _draw_incomplete_columns(generator, effect, drinks, 1.2 * drinks, is_mcar=is_mcar)
    return Study(**_build_flat_settings(columns))


def simulate_incomplete_network(
    source: SkeletonSource, generator: Generator, effect: float, *, is_mcar: bool
) -> Study:
    """Confound by a covariate with missing values, and by its true mean over friends."""
    tables = load_tables(source)
    drinks = generator.normal(size=len(tables["users"]))
    cause = drinks + 0.7 * _standardize_values(_compute_friend_means(tables, drinks))
    columns = _draw_incomplete_columns(generator, effect, drinks, cause, is_mcar=is_mcar)
    return _build_network_study(tables, generator, columns)


def simulate_blocks(block_size: int, generator: Generator, effect: float) -> Study:
    """Confound by a covariate and by a latent cause that each block of `block_size` shares."""
    block_count = FLAT_UNIT_COUNT // block_size
    block = np.repeat(np.arange(block_count), block_size)
    drinks, age = generator.normal(size=(2, len(block)))
    cause = 0.7 * (drinks + generator.normal(size=block_count)[block])
    treatment, outcome = _draw_responses(generator, effect, cause, age)
    settings = _build_flat_settings(
        {"block_id": block, "Drinks": drinks, "Age": age, "Smokes": treatment, "Weight": outcome}
    )
    blocks = pd.DataFrame({"block_id": np.arange(block_count)})
    settings["entities"]["Block"] = {"table": blocks, "key": "block_id"}
    membership = {
        "table": settings["entities"]["User"]["table"],
        "from": {"entity": "User", "column": "user_id"},
        "to": {"entity": "Block", "column": "block_id"},
        "cardinality": "many-to-one",
    }
    return Study(**settings, relationships={"In": membership})


def build_worlds(skeleton_directory: Path | None) -> dict[str, WorldFunction]:
    """Return every world by name. Without `skeleton_directory`, the skeleton is generated."""
    source = skeleton_directory or DEFAULT_USER_COUNT

    def bind_world(world: World, user_count: int = 0, **settings: Any) -> WorldFunction:
        return partial(simulate_paper_world, user_count or source, world, **settings)

    mechanisms = {"completely at random": True, "at random": False}
    return {
        "linear, 2 hops": bind_world(World()),
        "linear, 4 hops": bind_world(World(hops=4), hops=4),
        "latent hometowns": bind_world(World(latent=True)),
        "rare treatment, unequal variances": bind_world(World(treated_share=0.05, treated_noise=4)),
        "shared second-order terms": bind_world(World(shared_order=2)),
        "shared third-order terms": bind_world(World(shared_order=3)),
        "binary outcome": bind_world(World(binary_outcome=True)),
        "irrelevant covariate, 20% missing": bind_world(
            World(irrelevant=("User.Noise",), blank_share=MISSING_SHARE)
        ),
        "200 units": bind_world(World(), 200),
        "200 units, weak confounding": bind_world(World(strength=0.2), 200),
        "network-correlated noise": bind_world(World(network_noise=3)),
        "good overlap": bind_world(World(strength=0.15)),
        "moderate overlap": bind_world(World(strength=0.3)),
        "weak overlap": bind_world(World(strength=0.45)),
        **{
            f"{shape}, {'friends' if of_friends else 'own'}": partial(
                simulate_shape, source, shape, of_friends=of_friends
            )
            for of_friends in (False, True)
            for shape in SHAPES
            if not (of_friends and shape == "linear")
        },
        "share of friends": partial(simulate_friend_share, source),
        "assigned by cluster": partial(simulate_cluster_assignment, source),
        **{
            f"missing {mechanism}, {structure}": partial(simulate, is_mcar=is_mcar)
            for structure, simulate in (
                ("table", simulate_incomplete_table),
                ("network", partial(simulate_incomplete_network, source)),
            )
            for mechanism, is_mcar in mechanisms.items()
        },
        **{f"blocks of {size}": partial(simulate_blocks, size) for size in (2, 4, 10)},
        "pair matching": bind_world(
            World(treated_share=0.2, strength=0.15), matching={"method": "pair"}
        ),
        **independent_worlds.WORLDS,
        **held_out_worlds.WORLDS,
        "50,000 units": bind_world(World(), 50_000),
        "share of friends, 100,000 units": partial(simulate_friend_share, 100_000),
    }
