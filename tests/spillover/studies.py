"""Small studies in which the treatment reaches the outcome along a path."""

import numpy as np
import pandas as pd

from rpsm_bridge import Study
from tests.studies import build_link, generate_people

FRIENDS = "[P, Friends, P]"
HOUSEMATES = "[P, In, House, In, P]"


def generate_pairs(generator, row_count, source_count, target_count):
    pairs = pd.DataFrame(generator.integers((source_count, target_count), size=(row_count, 2)))
    return pairs.set_axis(["a", "b"], axis=1).drop_duplicates()


def build_matrix(pairs, shape):
    matrix = np.zeros(shape)
    matrix[pairs.a, pairs.b] = 1
    return matrix


def generate_network(unit_count=1500, seed=0, spillover=2.0, measure="share", path=FRIENDS):
    """Return the people, with a direct effect of 1 and their `exposure`, and the friendships."""
    people = generate_people(unit_count, seed).assign(house=lambda rows: rows.id // 3)
    pairs = generate_pairs(np.random.default_rng(seed + 1), 2 * unit_count, unit_count, unit_count)
    pairs = pairs[pairs.a < pairs.b]
    matrix = build_matrix(pairs, (unit_count, unit_count))
    matrix = matrix + matrix.T
    if path == HOUSEMATES:
        matrix = np.equal.outer(*[people.house.to_numpy()] * 2) - np.eye(unit_count)
    counts, degrees = matrix @ people.t, matrix.sum(axis=1).clip(1)
    exposure = {"share": counts / degrees, "count": counts, "any": 1.0 * (counts > 0)}[measure]
    outcome = people.y + spillover * exposure + 2 * matrix @ people.x / degrees
    return people.assign(y=outcome, exposure=exposure), pairs


def build_network_study(people, pairs, **settings):
    entities = {"P": {"table": people, "key": "id"}}
    relationships = {"Friends": build_link(pairs, "P", "a", "P", "b", symmetric=True)}
    if settings.get("spillover") == HOUSEMATES:
        entities["House"] = {}
        relationships["In"] = build_link(
            people, "P", "id", "House", "house", cardinality="many-to-one"
        )
    defaults = {"treatment": "P.t", "outcome": "P.y", "confounders": ["P.x", "P.z"]}
    return Study(entities=entities, relationships=relationships, **defaults | settings)


def generate_schools(school_count=60, seed=0):
    """Return unequal schools, and their students, on whom the treatment has an effect of 1."""
    generator = np.random.default_rng(seed)
    wealth, shock = generator.normal(size=(2, school_count))
    treated = 1 * (generator.logistic(size=school_count) < 0.7 * wealth)
    schools = pd.DataFrame({"school": np.arange(school_count), "wealth": wealth, "t": treated})
    school = np.repeat(schools.school, generator.integers(5, 40, school_count)).to_numpy()
    x = generator.normal(0.3 * wealth[school])
    y = generator.normal(x + (wealth + 0.4 * shock + treated)[school])
    students = pd.DataFrame({"school": school, "x": x, "t": treated[school], "y": y})
    return schools, students.assign(id=students.index)


def build_school_study(schools, students, **settings):
    link = build_link(students, "Student", "id", "School", "school", cardinality="many-to-one")
    defaults = {
        "treatment": "School.t",
        "outcome": "Student.y",
        "confounders": ["School.wealth", "Student.x"],
        "relationships": {"Attends": link},
    }
    entities = {
        "School": {"table": schools, "key": "school"},
        "Student": {"table": students, "key": "id"},
    }
    return Study(entities=entities, **defaults | settings)


def build_place_study(seed=0, **settings):
    """Treating all the places of a person adds 2 to the outcome. `x` of a place confounds."""
    generator, places = np.random.default_rng(seed), generate_people(300, seed)
    visits = generate_pairs(generator, 3000, 1000, 300)
    matrix, age = build_matrix(visits, (1000, 300)), generator.normal(size=1000)
    shares = matrix / matrix.sum(axis=1, keepdims=True).clip(1)
    outcome = generator.normal(age + shares @ (3 * places.x + 2 * places.t))
    people = pd.DataFrame({"id": np.arange(1000), "age": age, "y": outcome})
    defaults = {
        "relationships": {"Visits": build_link(visits, "P", "a", "Place", "b")},
        "treatment": "Place.t",
        "outcome": "P.y",
        "confounders": ["Place.x", "Place.z", "P.age"],
    }
    entities = {"P": {"table": people, "key": "id"}, "Place": {"table": places, "key": "id"}}
    return Study(entities=entities, **defaults | settings)


def get_row(result, term):
    return next(row for row in result.estimates if row["term"] == term)


def is_covered(row, value):
    return row["ci"][0] < value < row["ci"][1]
