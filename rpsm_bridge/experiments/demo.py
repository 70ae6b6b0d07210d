"""A generated study whose true effect is known."""

from pathlib import Path

import numpy as np
import pandas as pd

from rpsm_bridge.api.result import Result
from rpsm_bridge.api.run import run
from rpsm_bridge.errors import RpsmError
from rpsm_bridge.experiments.foursquare import generate_skeleton
from rpsm_bridge.report import messages
from rpsm_bridge.report.text import format_table
from rpsm_bridge.study import Study

TRUE_EFFECT = 2.0
STUDY = f"""\
# Does smoking change weight? These data are generated; the true effect is {TRUE_EFFECT:g} kg.
# Edit this file, then use `rpsm paths`, `rpsm check` or `rpsm run` on it.
entities:
  User:     {{table: users.csv, key: user_id}}
  Place:    {{table: places.csv, key: place_id}}
  Hometown: {{table: hometowns.csv, key: hometown_id}}
relationships:
  Friends:
    table: friends.csv
    from: {{entity: User, column: user_id}}
    to:   {{entity: User, column: friend_id}}
    cardinality: many-to-many
    symmetric: true
  ChecksIn:
    table: checkins.csv
    from: {{entity: User, column: user_id}}
    to:   {{entity: Place, column: place_id}}
    cardinality: many-to-many
  From:
    table: users.csv
    from: {{entity: User, column: user_id}}
    to:   {{entity: Hometown, column: hometown_id}}
    cardinality: many-to-one

treatment: User.Smokes
outcome: User.Weight
confounders: [User.Drinks, User.Age, Place.Rating, Hometown.Income]
hops: 2           # friends are 2 hops away, and their friends 4
aggregates: [mean, stdev, min, max]
blocking: true    # allows for whatever a hometown shares, observed or not

# Optional: what causes what, so that the covariates can be checked.
dependencies:
  - "[User].Age -> [User].Smokes"
  - "[User].Age -> [User].Weight"
  - "[User].Drinks -> [User].Smokes"
  - "[User].Drinks -> [User].Weight"
  - "[User, Friends, User].Drinks -> [User].Smokes"
  - "[User, Friends, User].Drinks -> [User].Weight"
  - "[User, ChecksIn, Place].Rating -> [User].Smokes"
  - "[User, ChecksIn, Place].Rating -> [User].Weight"
  - "[User, From, Hometown].Culture -> [User].Smokes"
  - "[User, From, Hometown].Culture -> [User].Weight"
latent: [Hometown.Culture]
"""


def generate_demo_tables(users: int = 5_000) -> dict[str, pd.DataFrame]:
    """Generate tables confounded by friends' drinks, place ratings and a latent town effect."""
    tables, generator = generate_skeleton(users), np.random.default_rng(1)
    people, places, towns = tables["users"], tables["places"], tables["hometowns"]
    people["Age"] = generator.integers(18, 70, users)
    people["Drinks"] = generator.gamma(4, 1.5, users).round(1)
    places["Rating"] = generator.uniform(1, 5, len(places)).round(1)
    towns["Income"] = generator.normal(50, 10, len(towns)).round(1)
    ties, visits = tables["friends"].to_numpy(), tables["checkins"]
    causes = pd.DataFrame(
        {
            "age": people.Age,
            "drinks": people.Drinks,
            "friends": people.Drinks.take(ties[:, ::-1].ravel()).groupby(ties.ravel()).mean(),
            "places": -places.Rating.take(visits.place_id)
            .groupby(visits.user_id.to_numpy())
            .mean(),
            "culture": generator.normal(size=len(towns))[people.hometown_id],
        }
    )
    causes = ((causes - causes.mean()) / causes.std()).fillna(0)
    smokes = generator.logistic(size=users) < causes @ [-0.2, 0.4, 0.6, 0.4, 0.5] - 0.7
    people["Smokes"] = np.where(smokes, "yes", "no")
    weight = (
        75 + causes @ [1, 1.5, 2, 1.5, 2] + TRUE_EFFECT * smokes + generator.normal(0, 3, users)
    )
    people["Weight"] = weight.round(1)
    return tables


def write_demo(directory: Path) -> Path:
    """Write the demo and return its study file. Raise if an existing file was edited."""
    texts = {
        directory / f"{name}.csv": table.to_csv(index=False)
        for name, table in generate_demo_tables().items()
    }
    texts[directory / "study.yaml"] = STUDY
    for file, text in texts.items():
        if file.exists() and file.read_bytes() != text.encode():
            raise RpsmError(
                f"{file} differs from the demo's, so it was retained. Analyse your version with "
                "`rpsm run`, or give `rpsm demo` another `--out` directory."
            )
    directory.mkdir(parents=True, exist_ok=True)
    for file, text in texts.items():
        file.write_bytes(text.encode())
    return directory / "study.yaml"


def format_comparison(study: Study, relational: Result) -> str:
    """Format the true effect beside the naive, flat and relational estimates."""
    flat = run(study.replace(hops=0, blocking=False, dependencies=(), latent=()), diagnostics=False)
    rows = [
        ("True effect", TRUE_EFFECT, None),
        ("Naive difference", relational.naive_difference, None),
        ("Flat matching (own attributes only)", flat.estimate, flat.ci),
        ("Relational matching", relational.estimate, relational.ci),
    ]
    return format_table(
        [
            ["", "Effect (kg)", f"{messages.format_level(relational)} interval"],
            *(
                [name, messages.format_number(value), messages.format_interval(ci)]
                for name, value, ci in rows
            ),
        ]
    )
