"""The paper's schema, and skeletons of any size that are shaped like Foursquare's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from rpsm_bridge.errors import StudyError
from rpsm_bridge.runtime.arrays import Floats, Ints

TABLES = ("users", "places", "hometowns", "friends", "checkins")
MAX_USERS = 10_000_000
_LOCAL_SHARE = 0.7
_LOCAL_USERS = 400


def build_foursquare_settings(tables: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of the paper's study, given a file or a frame for each of `TABLES`."""

    def build_link(table: str, entity: str, column: str, **settings: Any) -> dict[str, Any]:
        ends = {
            "from": {"entity": "User", "column": "user_id"},
            "to": {"entity": entity, "column": column},
        }
        return {"table": tables[table], **ends, "cardinality": "many-to-many", **settings}

    return {
        "entities": {
            "User": {"table": tables["users"], "key": "user_id"},
            "Place": {"table": tables["places"], "key": "place_id"},
            "Hometown": {"table": tables["hometowns"], "key": "hometown_id"},
        },
        "relationships": {
            "Friends": build_link("friends", "User", "friend_id", symmetric=True),
            "ChecksIn": build_link("checkins", "Place", "place_id"),
            "From": build_link("users", "Hometown", "hometown_id", cardinality="many-to-one"),
        },
        "treatment": "User.Smokes",
        "outcome": "User.Weight",
        "confounders": ["User.Drinks", "User.Age", "Place.Rating"],
    }


def generate_skeleton(
    users: int,
    *,
    seed: int = 0,
    friendships: int | None = None,
    checkins: int | None = None,
    hometowns: int | None = None,
) -> dict[str, pd.DataFrame]:
    """Generate tables without attributes, by default with the Foursquare sample's counts per user.

    Degrees are heavy-tailed, a fifth of the users have no friends, about half of the towns have
    one user, and most friends and places are local to a user's town.

    Parameters
    ----------
    users
        The number of users.
    seed
        Equal seeds give equal tables.
    friendships, checkins
        The maximum row counts of the relationships. The defaults are 2.25 and 23.5 per user.
    hometowns
        The number of towns. The default is one per 7 users.

    Returns
    -------
    dict of DataFrame
        The tables `users`, `places`, `hometowns`, `friends` and `checkins`.

    Raises
    ------
    StudyError
        If `users` is below 20 or above 10,000,000.
    """
    if not 20 <= users <= MAX_USERS:
        raise StudyError(f"A skeleton can have from 20 to {MAX_USERS:,} users, not {users:,}.")
    generator = np.random.default_rng(seed)
    place_count, town_count = round(1.7 * users), min(hometowns or max(2, users // 7), users)
    town_weight = generator.lognormal(0, 1.7, town_count) * (np.arange(town_count) % 2 == 0)
    town_sizes = 1 + generator.multinomial(users - town_count, town_weight / town_weight.sum())
    degree_weight = generator.lognormal(0, 1.2, users) * (generator.random(users) > 0.15)
    activity, popularity = (
        generator.lognormal(0, 0.7, users),
        generator.lognormal(0, 1.5, place_count),
    )
    friends = _draw_pairs(
        generator, degree_weight, degree_weight, friendships or round(2.25 * users)
    )
    visits = _draw_pairs(generator, activity, popularity, checkins or round(23.5 * users))
    # Permute the keys, since real keys are independent of network position.
    user_id, place_id = generator.permutation(users), generator.permutation(place_count)
    home = np.repeat(np.arange(town_count), town_sizes)[np.argsort(user_id)]
    return {
        "users": pd.DataFrame({"user_id": np.arange(users), "hometown_id": home}),
        "places": pd.DataFrame({"place_id": np.arange(place_count)}),
        "hometowns": pd.DataFrame({"hometown_id": np.arange(town_count)}),
        "friends": pd.DataFrame({"user_id": user_id[friends[0]], "friend_id": user_id[friends[1]]}),
        "checkins": pd.DataFrame({"user_id": user_id[visits[0]], "place_id": place_id[visits[1]]}),
    }


def _draw_pairs(
    generator: np.random.Generator, source_weight: Floats, target_weight: Floats, count: int
) -> tuple[Ints, Ints]:
    """Draw up to `count` distinct pairs by weight, mostly from nearby positions."""
    draw_count = count * 5 // 4
    source_position = np.sort(generator.random(draw_count))
    offset = generator.normal(0, _LOCAL_USERS / len(source_weight), draw_count)
    target_position = (
        np.where(
            generator.random(draw_count) < _LOCAL_SHARE,
            source_position + offset,
            generator.random(draw_count),
        )
        % 1
    )
    first, second = (
        np.searchsorted(np.cumsum(weight) / weight.sum(), position).clip(max=len(weight) - 1)
        for weight, position in ((source_weight, source_position), (target_weight, target_position))
    )
    if source_weight is target_weight:
        is_distinct = first != second
        first, second = (
            np.minimum(first, second)[is_distinct],
            np.maximum(first, second)[is_distinct],
        )
    pairs = np.sort(first * len(target_weight) + second)
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    return np.divmod(generator.permutation(pairs)[:count], len(target_weight))
