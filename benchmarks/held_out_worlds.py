"""Ten held-out simulated worlds with a known treatment effect.

The worlds were written without sight of the estimator, and the estimator was not developed on them.

Each function in `WORLDS` draws new tables from `generator` and returns a `Study` with default
analysis settings that lists every confounder. `effect` is the same for every unit: a shift in a
continuous outcome whose noise has standard deviation 1, or in the log odds of the binary outcome
of `intensive_care`. No unit's treatment affects another unit's outcome.
"""

from collections.abc import Callable

import numpy as np
from independent_worlds import (
    Array,
    Declaration,
    _aggregate_values,
    _build_edges,
    _build_entity,
    _build_flat_study,
    _build_foreign_key,
    _deduplicate_edges,
    _draw_heteroscedastic_noise,
    _draw_indices,
    _draw_student_noise,
    _draw_treatment,
)
from scipy.spatial import KDTree
from scipy.special import expit

from rpsm_bridge import Study

# The values of a confounding term, its coefficient in the treatment logit, and its coefficient in
# the outcome. Coefficients are per standard deviation of the values.
type Term = tuple[Array, float, float]


def _draw_responses(
    generator: np.random.Generator, effect: float, intercept: float, terms: list[Term]
) -> tuple[Array, Array]:
    """Return a treatment whose mean logit is `intercept`, and the outcome without noise."""
    values, treatment_coefficients, outcome_coefficients = zip(*terms, strict=True)
    design = np.column_stack(values).astype(float)
    design = (design - design.mean(axis=0)) / design.std(axis=0)
    treatment = _draw_treatment(generator, intercept + design @ treatment_coefficients)
    return treatment, design @ outcome_coefficients + effect * treatment


def _draw_owners(generator: np.random.Generator, unit_count: int, mean_row_count: float) -> Array:
    """Draw the unit index of each child row; row counts are overdispersed and at least 1."""
    row_counts = 1 + generator.poisson(generator.gamma(2, (mean_row_count - 1) / 2, unit_count))
    return np.repeat(np.arange(unit_count), row_counts)


def _build_relational_study(
    entities: dict[str, Declaration], relationships: dict[str, Declaration], confounders: list[str]
) -> Study:
    """Build a study whose units are the rows of the first of `entities`."""
    unit_entity = next(iter(entities))
    return Study(
        entities=entities,
        relationships=relationships,
        treatment=f"{unit_entity}.treatment",
        outcome=f"{unit_entity}.outcome",
        confounders=confounders,
    )


def simulate_intensive_care(generator: np.random.Generator, effect: float) -> Study:
    """Simulate early steroids and death, a binary outcome, for 1,800 intensive care patients.

    Severity depends on a ratio of vital signs and on deviations from normal in either direction.
    """
    unit_count = 1800
    age = 18 + 77 * generator.beta(4, 2.5, unit_count)
    heart_rate = generator.normal(95, 16, unit_count)
    systolic_pressure = generator.lognormal(np.log(125) - 0.004 * (heart_rate - 95), 0.17)
    temperature = generator.normal(37.4, 1.1, unit_count)
    sodium = generator.normal(139, 5, unit_count)
    lactate = generator.lognormal(0.5 + 0.01 * (heart_rate - 95), 0.6)
    ventilated = generator.binomial(1, expit(np.log(lactate) - 1.2))
    terms = [
        (heart_rate / systolic_pressure > 0.9, 0.5, 0.5),
        (np.abs(temperature - 37.2), 0.5, 0.5),
        (np.abs(sodium - 140), 0.2, 0.4),
        (ventilated * np.log(lactate), 0.4, 0.5),
        (age, -0.2, 0.4),
    ]
    treatment, signal = _draw_responses(generator, effect, -0.8, terms)
    return _build_flat_study(
        "Patient",
        treatment,
        generator.binomial(1, expit(signal - 1.2)),
        age=age,
        heart_rate=heart_rate,
        systolic_pressure=systolic_pressure,
        temperature=temperature,
        sodium=sodium,
        lactate=lactate,
        ventilated=ventilated,
    )


def simulate_home_retrofits(generator: np.random.Generator, effect: float) -> Study:
    """Simulate insulation and energy use for 2,200 homes.

    Heat loss is a product of size, climate and dwelling type. Uptake is high below an income limit
    for subsidies and among the richest households.
    """
    unit_count = 2200
    type_index = generator.choice(4, unit_count, p=[0.3, 0.3, 0.25, 0.15])
    floor_area = generator.lognormal(4.1 + 0.25 * type_index, 0.3)
    degree_days = generator.uniform(1500, 4000, unit_count)
    construction_year = np.round(2020 - 130 * generator.beta(1.5, 2.2, unit_count))
    occupant_count = 1 + generator.poisson(floor_area / 70)
    income = generator.lognormal(8.3 + 0.5 * np.log(floor_area), 0.55)
    heat_loss = floor_area * degree_days * np.array([0.6, 0.9, 1.0, 1.3])[type_index]
    terms = [
        (heat_loss * np.where(construction_year < 1976, 1.0, 0.55), 0.6, 1.2),
        ((construction_year > 1930) & (construction_year < 1976), 0.5, 0.3),
        (income / np.sqrt(occupant_count) < 18_000, 0.5, -0.2),
        (np.maximum(np.log(income / 50_000), 0), 0.4, 0.4),
    ]
    treatment, signal = _draw_responses(generator, effect, -0.6, terms)
    return _build_flat_study(
        "Home",
        treatment,
        signal + _draw_heteroscedastic_noise(generator, floor_area),
        dwelling_type=np.array(["flat", "terraced", "semidetached", "detached"])[type_index],
        floor_area=floor_area,
        degree_days=degree_days,
        construction_year=construction_year,
        occupant_count=occupant_count,
        income=income,
    )


def simulate_birth_registry(generator: np.random.Generator, effect: float) -> Study:
    """Simulate a rare prenatal programme and birth weight for 3,000 pregnancies.

    Haemoglobin is missing at random given age and parity. Referral uses it only where it is
    recorded, whereas the outcome depends on its true value.
    """
    unit_count = 3000
    age = np.round(16 + 30 * generator.beta(3, 3.5, unit_count))
    parity = generator.poisson((age - 15) / 14)
    height = generator.normal(1.64, 0.07, unit_count)
    weight = height**2 * generator.lognormal(3.2, 0.19, unit_count)
    cigarettes = generator.binomial(1, 0.2, unit_count) * 5 * generator.integers(1, 7, unit_count)
    haemoglobin = generator.normal(12.2 - 0.2 * parity, 1.2)
    recorded = generator.random(unit_count) < expit(1.9 - 0.4 * parity + 0.04 * (age - 30))
    anaemia = np.maximum(11.5 - haemoglobin, 0)
    terms = [
        ((age - 29) ** 2, 0.45, -0.4),
        ((parity == 0) & (age >= 33), 0.25, -0.25),
        (np.maximum(22 - weight / height**2, 0), 0.35, -0.45),
        (np.sqrt(cigarettes), 0.45, -0.5),
        (recorded * anaemia, 0.4, 0.0),
        (anaemia, 0.0, -0.4),
        (height, 0.0, 0.3),
    ]
    treatment, signal = _draw_responses(generator, effect, -2.7, terms)
    return _build_flat_study(
        "Pregnancy",
        treatment,
        signal + _draw_student_noise(generator, unit_count, 6),
        age=age,
        parity=parity,
        height=height,
        weight=weight,
        cigarettes=cigarettes,
        haemoglobin=np.where(recorded, haemoglobin, np.nan),
    )


def simulate_forest_plots(generator: np.random.Generator, effect: float) -> Study:
    """Simulate thinning and timber growth on 400 forest plots.

    Site quality is a smooth function of the coordinates, periodic in aspect and unimodal in
    elevation. Five soil measurements are correlated with elevation and have no effect.
    """
    unit_count = 400
    easting, northing = generator.uniform(0, 50, (2, unit_count))
    elevation = generator.normal(600 + 10 * northing, 220)
    aspect = generator.uniform(0, 360, unit_count)
    slope = 45 * generator.beta(2, 3, unit_count)
    stand_age = generator.integers(15, 110, unit_count)
    soil = {f"soil_{index}": generator.normal(elevation / 400, 1) for index in range(5)}
    terms = [
        (np.exp(-((easting - 20) ** 2 + (northing - 30) ** 2) / 350), 0.5, 0.6),
        (slope * np.cos(np.radians(aspect - 20)), 0.4, 0.5),
        (np.exp(-(((elevation - 750) / 300) ** 2)), 0.4, 0.6),
        (stand_age * np.exp(-stand_age / 35), 0.5, 0.7),
    ]
    treatment, signal = _draw_responses(generator, effect, -0.2, terms)
    return _build_flat_study(
        "Plot",
        treatment,
        generator.normal(signal),
        easting=easting,
        northing=northing,
        elevation=elevation,
        aspect=aspect,
        slope=slope,
        stand_age=stand_age,
        **soil,
    )


def simulate_open_access(generator: np.random.Generator, effect: float) -> Study:
    """Simulate open access and citation impact for 1,400 papers.

    The most cited author matters, on a logarithmic scale and more so in small teams. Journals have
    an unrecorded prestige, which their identifier accounts for.
    """
    unit_count, author_count, journal_count = 1400, 1600, 35
    citations = np.ceil(generator.lognormal(5.5, 1.4, author_count))
    funded = generator.binomial(1, expit(0.5 * (np.log(citations) - 6.5)))
    paper = _draw_owners(generator, unit_count, 4)
    paper, author = _deduplicate_edges(paper, _draw_indices(generator, citations**0.2, len(paper)))
    journal = _draw_indices(generator, generator.lognormal(0, 0.6, journal_count), unit_count)
    page_count = 4 + generator.poisson(generator.gamma(4, 3, unit_count))
    reputation = np.log(_aggregate_values(paper, citations[author], "max", unit_count))
    terms = [
        (reputation, 0.5, 0.7),
        ((reputation - 6.5) / np.bincount(paper), 0.2, 0.4),
        (_aggregate_values(paper, funded[author], "max", unit_count), 0.5, 0.3),
        (generator.normal(size=journal_count)[journal], 0.5, 0.7),
        (np.minimum(page_count, 15), -0.2, 0.3),
    ]
    treatment, signal = _draw_responses(generator, effect, -0.5, terms)
    outcome = signal + generator.gumbel(0, np.sqrt(6) / np.pi, unit_count)
    entities = {
        "Paper": _build_entity(
            treatment=treatment, outcome=outcome, page_count=page_count, journal=journal
        ),
        "Author": _build_entity(citations=citations, funded=funded),
        "Journal": _build_entity(founding_year=generator.integers(1900, 2015, journal_count)),
    }
    relationships = {
        "WrittenBy": _build_edges("Paper", "Author", source=paper, target=author),
        "PublishedIn": _build_foreign_key(entities, "Paper", "journal", "Journal"),
    }
    confounders = ["Paper.page_count", "Author.citations", "Author.funded"]
    return _build_relational_study(entities, relationships, confounders)


def simulate_software_packages(generator: np.random.Generator, effect: float) -> Study:
    """Simulate automated dependency updates and defect rates for 1,100 software packages.

    The dependency graph is directed, with a heavy-tailed in-degree. The oldest dependency, the
    total size of the dependencies and the number of dependents all confound.
    """
    unit_count = 1100
    age = generator.gamma(2.5, 2, unit_count)
    line_count = np.ceil(generator.lognormal(7.5 + 0.1 * age, 1.1))
    source = _draw_owners(generator, unit_count, 4.5)
    target = _draw_indices(generator, generator.lognormal(0, 1.3, unit_count), len(source))
    source, target = _deduplicate_edges(source[source != target], target[source != target])
    dependency_size = _aggregate_values(source, line_count[target], "sum", unit_count)
    oldest_dependency = _aggregate_values(source, age[target], "max", unit_count)
    terms = [
        (np.log1p(np.bincount(target, minlength=unit_count)), 0.7, 0.6),
        (np.log(1000 + dependency_size), 0.4, 0.5),
        (expit(oldest_dependency - age - 3), 0.4, 0.5),
        (np.log(line_count), 0.3, 0.6),
    ]
    treatment, signal = _draw_responses(generator, effect, -0.9, terms)
    outcome = signal + _draw_student_noise(generator, unit_count, 4)
    entities = {
        "Package": _build_entity(
            treatment=treatment, outcome=outcome, age=age, line_count=line_count
        )
    }
    edges = _build_edges("Package", "Package", source=source, target=target)
    relationships = {"DependsOn": edges | {"symmetric": False}}
    return _build_relational_study(entities, relationships, ["Package.age", "Package.line_count"])


def simulate_bank_accounts(generator: np.random.Generator, effect: float) -> Study:
    """Simulate overdraft alerts and later fees for 2,000 accounts with earlier transactions.

    Spending and its volatility matter relative to income; so does a high share of cash withdrawals.
    Most accounts are treated.
    """
    unit_count = 2000
    income = generator.lognormal(7.8, 0.5, unit_count)
    age = generator.integers(18, 85, unit_count)
    account = _draw_owners(generator, unit_count, 9)
    dispersion = generator.uniform(0.3, 1.1, unit_count)
    amount = generator.lognormal(0.7 * np.log(income[account]) - 0.6, dispersion[account])
    cash = generator.random(len(account)) < generator.beta(1.2, 3.5, unit_count)[account]
    channel = np.where(cash, "cash", generator.choice(["card", "transfer"], len(account)))
    spending = _aggregate_values(account, amount, "sum", unit_count) / income
    volatility = _aggregate_values(account, amount, "std", unit_count) / income
    terms = [
        (expit(5 * (spending - 0.8)), 0.6, 0.8),
        (np.sqrt(volatility), 0.3, 0.4),
        (_aggregate_values(account, cash, "mean", unit_count) > 0.4, 0.35, 0.4),
        (np.exp(-(age - 18) / 12), 0.4, 0.4),
    ]
    treatment, signal = _draw_responses(generator, effect, 0.8, terms)
    outcome = signal + _draw_heteroscedastic_noise(generator, 1 + np.minimum(spending, 2))
    entities = {
        "Account": _build_entity(treatment=treatment, outcome=outcome, income=income, age=age),
        "Payment": _build_entity(account=account, amount=amount, channel=channel),
    }
    relationships = {"DebitedFrom": _build_foreign_key(entities, "Payment", "account", "Account")}
    confounders = ["Account.income", "Account.age", "Payment.amount", "Payment.channel"]
    return _build_relational_study(entities, relationships, confounders)


def simulate_dairy_herds(generator: np.random.Generator, effect: float) -> Study:
    """Simulate a feed supplement and milk yield for 900 cows, crossed by herd and sire.

    Herd management is unrecorded, and the herd identifier accounts for it. Yield follows a
    lactation curve, and the sire's breeding value interacts with the herd's housing.
    """
    unit_count, herd_count, sire_count = 900, 45, 25
    herd = _draw_indices(generator, generator.gamma(4, 1, herd_count), unit_count)
    sire = _draw_indices(generator, generator.gamma(2, 1, sire_count), unit_count)
    housed = generator.permutation(np.arange(herd_count) % 2)
    breeding_value = generator.normal(size=sire_count)
    days_in_milk = generator.integers(5, 306, unit_count)
    parity = generator.geometric(0.38, unit_count)
    lactation = days_in_milk**0.3 * np.exp(-0.004 * days_in_milk)
    terms = [
        (generator.normal(size=herd_count)[herd], 0.6, 0.8),
        (lactation * np.where(parity == 1, 0.8, 1.0), 0.6, 0.9),
        (breeding_value[sire] * (0.3 + housed[herd]), 0.4, 0.5),
        (np.abs(parity - 3), -0.2, -0.3),
    ]
    treatment, signal = _draw_responses(generator, effect, -0.3, terms)
    entities = {
        "Cow": _build_entity(
            treatment=treatment,
            outcome=generator.normal(signal),
            days_in_milk=days_in_milk,
            parity=parity,
            herd=herd,
            sire=sire,
        ),
        "Herd": _build_entity(housed=housed),
        "Sire": _build_entity(breeding_value=breeding_value),
    }
    relationships = {
        "MemberOf": _build_foreign_key(entities, "Cow", "herd", "Herd"),
        "SiredBy": _build_foreign_key(entities, "Cow", "sire", "Sire"),
    }
    confounders = ["Cow.days_in_milk", "Cow.parity", "Herd.housed", "Sire.breeding_value"]
    return _build_relational_study(entities, relationships, confounders)


def simulate_road_junctions(generator: np.random.Generator, effect: float) -> Study:
    """Simulate lighting upgrades and a crash index for 700 junctions in a spatial network.

    Risk depends on the fastest adjoining road, on the spread of the roads' speed limits, and on
    traffic relative to the neighbouring junctions.
    """
    unit_count = 700
    coordinates = generator.random((unit_count, 2))
    neighbours = KDTree(coordinates).query(coordinates, k=4)[1][:, 1:].ravel()
    origins = np.repeat(np.arange(unit_count), 3)
    source, target = _deduplicate_edges(
        np.minimum(origins, neighbours), np.maximum(origins, neighbours)
    )
    traffic = generator.lognormal(9 - 2 * np.linalg.norm(coordinates - 0.5, axis=1), 0.6)
    signalised = generator.binomial(1, expit(1.5 * (np.log(traffic) - 8.5)))
    speed_limit = generator.choice([30, 50, 70, 90], len(source), p=[0.35, 0.4, 0.17, 0.08])
    junction, adjacent = np.concatenate([source, target]), np.concatenate([target, source])
    speeds = np.tile(speed_limit, 2)
    adjacent_traffic = _aggregate_values(junction, traffic[adjacent], "mean", unit_count)
    terms = [
        (_aggregate_values(junction, speeds, "max", unit_count) ** 2 * (1 - signalised), 0.5, 0.7),
        (_aggregate_values(junction, speeds, "std", unit_count), 0.3, 0.3),
        (np.sqrt(traffic * adjacent_traffic), 0.5, 0.7),
        (np.abs(np.log(traffic / adjacent_traffic)), 0.4, 0.4),
    ]
    treatment, signal = _draw_responses(generator, effect, -1.0, terms)
    outcome = signal + generator.gamma(4, 0.5, unit_count)
    entities = {
        "Junction": _build_entity(
            treatment=treatment, outcome=outcome, traffic=traffic, signalised=signalised
        )
    }
    edges = _build_edges(
        "Junction", "Junction", source=source, target=target, speed_limit=speed_limit
    )
    confounders = ["Junction.traffic", "Junction.signalised", "Road.speed_limit"]
    return _build_relational_study(entities, {"Road": edges | {"symmetric": True}}, confounders)


def simulate_consultant_training(generator: np.random.Generator, effect: float) -> Study:
    """Simulate training and appraisal scores for 1,200 consultants assigned to clients' projects.

    The clients' revenue confounds from 4 hops away. Hours confound above an overtime threshold,
    and project complexity confounds mainly for junior consultants.
    """
    unit_count, project_count, client_count = 1200, 500, 140
    tenure = generator.gamma(1.6, 4, unit_count)
    revenue = generator.lognormal(5, 1.1, client_count)
    client = generator.integers(client_count, size=project_count)
    complexity = generator.integers(1, 6, project_count)
    consultant = _draw_owners(generator, unit_count, 3.5)
    consultant, project = _deduplicate_edges(
        consultant, generator.integers(project_count, size=len(consultant))
    )
    hours = np.round(generator.gamma(3, 130, len(consultant)))
    total_hours = _aggregate_values(consultant, hours, "sum", unit_count)
    mean_complexity = _aggregate_values(consultant, complexity[project], "mean", unit_count)
    maximum_revenue = _aggregate_values(consultant, revenue[client[project]], "max", unit_count)
    terms = [
        (np.log(maximum_revenue), 0.7, 0.8),
        (np.clip(total_hours, 1600, 3000), -0.4, -0.5),
        ((mean_complexity - 3) * np.exp(-tenure / 5), 0.4, -0.3),
        (np.log1p(tenure) - tenure / 7, 0.4, 0.5),
    ]
    treatment, signal = _draw_responses(generator, effect, -0.4, terms)
    entities = {
        "Consultant": _build_entity(
            treatment=treatment, outcome=generator.normal(signal), tenure=tenure
        ),
        "Project": _build_entity(complexity=complexity, client=client),
        "Client": _build_entity(revenue=revenue),
    }
    relationships = {
        "WorksOn": _build_edges(
            "Consultant", "Project", source=consultant, target=project, hours=hours
        ),
        "OrderedBy": _build_foreign_key(entities, "Project", "client", "Client"),
    }
    confounders = ["Consultant.tenure", "WorksOn.hours", "Project.complexity", "Client.revenue"]
    return _build_relational_study(entities, relationships, confounders)


WORLDS: dict[str, Callable[[np.random.Generator, float], Study]] = {
    "intensive_care": simulate_intensive_care,
    "home_retrofits": simulate_home_retrofits,
    "birth_registry": simulate_birth_registry,
    "forest_plots": simulate_forest_plots,
    "open_access": simulate_open_access,
    "software_packages": simulate_software_packages,
    "bank_accounts": simulate_bank_accounts,
    "dairy_herds": simulate_dairy_herds,
    "road_junctions": simulate_road_junctions,
    "consultant_training": simulate_consultant_training,
}
