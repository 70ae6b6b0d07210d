"""Schemas and models that several test modules share."""

from rpsm_bridge.relational.adjustment import check_adjustment
from rpsm_bridge.relational.model import parse_model
from rpsm_bridge.relational.paths import (
    Variable,
    enumerate_paths,
    list_blocking_paths,
    parse_variable,
)
from rpsm_bridge.relational.schema import Relationship, Schema

FOURSQUARE = Schema(
    ("User", "Place", "Hometown"),
    (
        Relationship("Friends", "User", "User", "many-to-many", symmetric=True),
        Relationship("ChecksIn", "User", "Place", "many-to-many"),
        Relationship("From", "User", "Hometown", "many-to-one"),
    ),
)
CONFOUNDERS = ["Place.Rating", "User.Age", "User.Drinks"]
FRIENDS, TOWN = "[User, Friends, User]", "[User, From, Hometown]"


def expand_confounders(confounders, hops, schema=FOURSQUARE):
    return [
        str(Variable(path, name))
        for path in enumerate_paths(schema, "User", hops)
        for item, name in map(schema.attribute, confounders)
        if item == path.terminal
    ]


def build_confounding(*causes):
    return [f"{cause} -> User.{effect}" for cause in causes for effect in ("Smokes", "Weight")]


def run_check(
    dependencies,
    covariates=(),
    *,
    latent=(),
    blocking=False,
    schema=FOURSQUARE,
    outcome=None,
    timed=(),
):
    return check_adjustment(
        parse_model(schema, dependencies, latent),
        treatment=parse_variable(schema, "User.Smokes"),
        outcome=parse_variable(schema, outcome or "User.Weight"),
        covariates=[parse_variable(schema, text) for text in covariates],
        blocks=list_blocking_paths(schema, "User") if blocking else [],
        timed=timed,
    )
