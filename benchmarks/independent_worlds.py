"""Ten simulated worlds, written without sight of the estimator or its design.

Each function in `WORLDS` takes a NumPy `generator` and the true `effect`, and returns a `Study`
of fresh tables with default analysis settings. `effect` is added to every treated unit's outcome,
whose noise has a standard deviation of about 1. The exception is `hospital_records`: its outcome
is binary and `effect` is the conditional log odds ratio, so 0 is an exact null.

The effect is identified in every world. Treatment is an independent draw for each unit, with a
probability between 0.02 and 0.98 that depends only on observed attributes, aggregates within
`hops`, and many-to-one groups. No unit's treatment changes another unit's outcome.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit

from rpsm_bridge import Study

type Array = NDArray[Any]
type Declaration = dict[str, Any]

MIN_PROPENSITY = 0.02


def _draw_treatment(generator: np.random.Generator, logit: Array) -> Array:
    """Draw a 0/1 treatment, with `logit` scaled into the bounds set by `MIN_PROPENSITY`."""
    return generator.binomial(1, MIN_PROPENSITY + (1 - 2 * MIN_PROPENSITY) * expit(logit))


def _draw_student_noise(generator: np.random.Generator, size: int, degrees: int) -> Array:
    """Draw Student's t noise with `degrees` degrees of freedom and variance 1."""
    return generator.standard_t(degrees, size) * np.sqrt((degrees - 2) / degrees)


def _draw_heteroscedastic_noise(generator: np.random.Generator, scale: Array) -> Array:
    """Draw normal noise with standard deviation proportional to `scale` and mean variance 1."""
    return generator.normal(0, scale / np.sqrt(np.mean(scale**2)))


def _draw_indices(generator: np.random.Generator, weights: Array, size: int) -> Array:
    """Draw `size` indices with replacement, in proportion to `weights`."""
    return generator.choice(len(weights), size, p=weights / weights.sum())


def _aggregate_values(owner: Array, values: Array, aggregate: str, unit_count: int) -> Array:
    """Aggregate `values` by `owner`; an undefined aggregate is 0."""
    aggregated = pd.Series(values, dtype=float).groupby(owner).agg(aggregate)
    return aggregated.reindex(range(unit_count)).fillna(0).to_numpy()


def _deduplicate_edges(source: Array, target: Array) -> tuple[Array, Array]:
    """Return the distinct pairs of `source` and `target`."""
    stride = target.max() + 1
    return np.divmod(np.unique(source * stride + target), stride)


def _build_entity(**columns: ArrayLike) -> Declaration:
    """Build an entity with `columns`, whose key `id` is the row index."""
    return {"table": pd.DataFrame(columns).reset_index(names="id"), "key": "id"}


def _build_foreign_key(
    entities: dict[str, Declaration], child: str, column: str, parent: str
) -> Declaration:
    """Build the relationship in which `column` of `child` holds a key of `parent`."""
    return {
        "table": entities[child]["table"],
        "from": {"entity": child, "column": "id"},
        "to": {"entity": parent, "column": column},
        "cardinality": "many-to-one",
    }


def _build_edges(source_entity: str, target_entity: str, **columns: Array) -> Declaration:
    """Build a many-to-many relationship whose `columns` include `source` and `target`."""
    return {
        "table": pd.DataFrame(columns),
        "from": {"entity": source_entity, "column": "source"},
        "to": {"entity": target_entity, "column": "target"},
        "cardinality": "many-to-many",
    }


def _build_flat_study(entity: str, treatment: Array, outcome: Array, **columns: ArrayLike) -> Study:
    """Build a single-table study that lists all `columns` as confounders."""
    return Study(
        entities={entity: _build_entity(treatment=treatment, outcome=outcome, **columns)},
        treatment=f"{entity}.treatment",
        outcome=f"{entity}.outcome",
        confounders=[f"{entity}.{column}" for column in columns],
    )


def simulate_hospital_records(generator: np.random.Generator, effect: float) -> Study:
    """3,000 admissions in one table: a drug and a binary readmission.

    Risk is U-shaped in blood pressure, logarithmic in a skewed laboratory value, and rises with
    comorbidities mainly in old patients. `effect` is the conditional log odds ratio.
    """
    unit_count = 3000
    age = 25 + 70 * generator.beta(4, 2.5, unit_count)
    comorbidities = generator.negative_binomial(3, 3 / (3 + age / 35))
    creatinine = generator.lognormal(0.08 * comorbidities - 0.1, 0.5)
    pressure = generator.normal(115 + 0.25 * age, 20)
    is_emergency = generator.binomial(1, 0.35, unit_count)
    instability = np.minimum(((pressure - 130) / 22) ** 2, 4)
    frailty = expit((age - 72) / 4) * np.sqrt(comorbidities)
    renal_risk = np.log(creatinine)
    logit = -1.9 + 0.6 * instability + 0.7 * frailty + 0.5 * renal_risk + 0.5 * is_emergency
    treatment = _draw_treatment(generator, logit)
    baseline = -2.4 + 0.55 * instability + 0.8 * frailty + renal_risk * (0.4 + is_emergency)
    return _build_flat_study(
        "Admission",
        treatment,
        generator.binomial(1, expit(baseline + effect * treatment)),
        age=age,
        comorbidities=comorbidities,
        creatinine=creatinine,
        pressure=pressure,
        is_emergency=is_emergency,
        blood_group=generator.choice(["O", "A", "B", "AB"], unit_count, p=[0.45, 0.4, 0.11, 0.04]),
    )


def simulate_labour_survey(generator: np.random.Generator, effect: float) -> Study:
    """1,500 respondents in one table: job training and a right-skewed earnings index.

    Prior earnings are zero-inflated, age has an interior peak, and the return to education depends
    on the sector. Hours and commute, which cause nothing, are missing at random given age.
    """
    unit_count = 1500
    age = generator.integers(18, 65, unit_count)
    education = 8 + generator.binomial(10, 0.45, unit_count)
    sector = _draw_indices(generator, np.array([30, 25, 20, 12, 9, 4]), unit_count)
    is_employed = generator.random(unit_count) < expit(1 + 0.25 * (education - 12))
    earnings = is_employed * generator.lognormal(9.8 + 0.1 * (education - 12), 0.8)
    log_earnings = np.log1p(earnings / 3000)
    career_peak = np.exp(-(((age - 40) / 11) ** 2))
    education_return = np.array([0.0, 0.4, -0.2, 0.3, -0.3, 0.5])[sector] * (education - 12)
    logit = -0.1 - career_peak - 0.25 * log_earnings + 0.9 * ~is_employed - 0.6 * education_return
    treatment = _draw_treatment(generator, logit)
    baseline = 1.3 * career_peak + 0.6 * log_earnings + 0.8 * education_return
    noise = (generator.gamma(2, size=unit_count) - 2) / np.sqrt(2)
    is_missing = generator.random((2, unit_count)) < expit(-2 + (age - 40) / 15)
    hours = np.round(is_employed * generator.gamma(16, 2.3, unit_count))
    return _build_flat_study(
        "Respondent",
        treatment,
        baseline + effect * treatment + noise,
        age=age,
        education=education,
        sector=np.array(["retail", "health", "transport", "finance", "farming", "mining"])[sector],
        earnings=earnings,
        hours=np.where(is_missing[0], np.nan, hours),
        commute=np.where(is_missing[1], np.nan, generator.gamma(2, 14, unit_count)),
    )


def simulate_firm_grants(generator: np.random.Generator, effect: float) -> Study:
    """4,000 firms in one table: a rare research grant and productivity growth.

    The columns are heavy-tailed totals, while the causes are their logarithms and ratios. An
    eligibility rule changes at 50 employees. Small firms have the noisiest outcomes.
    """
    unit_count = 4000
    employees = np.ceil(generator.lognormal(3, 1.3, unit_count))
    revenue = employees * generator.lognormal(5, 0.6, unit_count)
    research_spending = revenue * generator.beta(0.8, 14, unit_count)
    debt = revenue * generator.lognormal(-1, 0.7, unit_count)
    firm_age = np.ceil(generator.exponential(14, unit_count))
    intensity = np.sqrt(research_spending / revenue)
    leverage = np.log(debt / revenue) + 1
    log_size = np.log(employees) - 3
    is_startup = (firm_age <= 5) & (employees < 50)
    logit = -4.9 + 6 * intensity + 0.45 * log_size - 0.4 * leverage + 1.1 * is_startup
    treatment = _draw_treatment(generator, logit)
    baseline = 4 * intensity + 0.3 * log_size - 0.4 * leverage + 0.8 * is_startup
    noise = _draw_heteroscedastic_noise(generator, employees**-0.25)
    return _build_flat_study(
        "Firm",
        treatment,
        baseline + effect * treatment + noise,
        employees=employees,
        revenue=revenue,
        research_spending=research_spending,
        debt=debt,
        firm_age=firm_age,
    )


def simulate_biomarker_cohort(generator: np.random.Generator, effect: float) -> Study:
    """400 patients in one table: a therapy and a symptom score with heavy-tailed noise.

    Of 24 correlated biomarkers, 4 are confounders (a threshold, a product and a saturating
    response), 1 causes only the treatment, 1 only the outcome, and 18 cause nothing.
    """
    unit_count, marker_count = 400, 24
    factors = generator.normal(size=(unit_count, 4))[:, np.arange(marker_count) % 4]
    markers = 0.6 * factors + 0.8 * generator.normal(size=(unit_count, marker_count))
    is_elevated = markers[:, 0] > 0.5
    synergy = markers[:, 1] * markers[:, 5]
    saturation = np.tanh(1.5 * markers[:, 2])
    logit = -0.8 + is_elevated + 0.45 * synergy + 0.6 * saturation + 0.5 * markers[:, 3]
    treatment = _draw_treatment(generator, logit)
    baseline = 1.1 * is_elevated + 0.5 * synergy + 0.7 * saturation + 0.5 * markers[:, 7]
    return _build_flat_study(
        "Patient",
        treatment,
        baseline + effect * treatment + _draw_student_noise(generator, unit_count, 4),
        **{f"marker_{index}": markers[:, index] for index in range(marker_count)},
    )


def simulate_school_tutoring(generator: np.random.Generator, effect: float) -> Study:
    """1,800 pupils in 45 schools of unequal size: tutoring and a test score.

    Each school has an unrecorded quality and its own slope on the prior score, and both affect
    who is tutored. Tutoring is targeted below a pass mark, more so for low-income pupils.
    """
    unit_count, school_count = 1800, 45
    school = _draw_indices(generator, generator.gamma(4, size=school_count), unit_count)
    quality, slope = generator.normal(size=(2, school_count))[:, school]
    is_low_income = generator.binomial(1, expit(-0.6 - 0.7 * quality))
    prior_score = np.round(100 * expit(generator.normal(0.5 + 0.3 * quality - 0.4 * is_low_income)))
    attainment = (prior_score - 58) / 20
    deficit = np.maximum(50 - prior_score, 0) / 15 * (1 + 0.6 * is_low_income)
    absences = generator.negative_binomial(1.5, 0.25 - 0.08 * is_low_income)
    logit = -1.6 - 0.6 * quality + 0.7 * deficit - 0.3 * slope * attainment
    treatment = _draw_treatment(generator, logit + 0.3 * np.log1p(absences))
    baseline = 0.7 * quality + (0.6 + 0.25 * slope) * attainment - 0.4 * deficit
    baseline -= 0.3 * np.log1p(absences)
    entities = {
        "Pupil": _build_entity(
            school_id=school,
            prior_score=prior_score,
            is_low_income=is_low_income,
            absences=absences,
            treatment=treatment,
            outcome=generator.normal(baseline + effect * treatment),
        ),
        "School": _build_entity(budget=generator.lognormal(9, 0.2, school_count)),
    }
    return Study(
        entities=entities,
        relationships={"Attends": _build_foreign_key(entities, "Pupil", "school_id", "School")},
        treatment="Pupil.treatment",
        outcome="Pupil.outcome",
        confounders=["Pupil.prior_score", "Pupil.is_low_income", "Pupil.absences", "School.budget"],
    )


def simulate_marketplace_sellers(generator: np.random.Generator, effect: float) -> Study:
    """1,200 sellers with a skewed number of listings: advertising and sales growth.

    The causes are the logarithm of the catalogue's total price, the worst rating below a
    threshold, and tenure. Advertisers have twice the noise standard deviation of the others.
    """
    unit_count = 1200
    listing_count = np.ceil(generator.lognormal(1.2, 0.9, unit_count)).astype(int)
    seller = np.repeat(np.arange(unit_count), listing_count)
    price_level, quality = generator.normal(size=(2, unit_count))[:, seller]
    price = generator.lognormal(3 + 0.7 * price_level, 0.6)
    rating = np.round(1 + 4 * expit(generator.normal(1.6 + 0.6 * quality, 0.7)), 1)
    tenure = generator.exponential(24, unit_count)
    mean_price = _aggregate_values(seller, price, "mean", unit_count)
    min_rating = _aggregate_values(seller, rating, "min", unit_count)
    log_value = np.log(mean_price * listing_count) - 4.5
    penalty = expit((3.3 - min_rating) * 6)
    novelty = np.exp(-tenure / 8)
    treatment = _draw_treatment(generator, -0.9 + 0.7 * log_value - 1.1 * penalty + 1.3 * novelty)
    baseline = 0.6 * log_value - penalty + novelty * (1.4 + 0.4 * log_value)
    noise = _draw_heteroscedastic_noise(generator, 1.0 + treatment)
    entities = {
        "Seller": _build_entity(
            tenure=tenure, treatment=treatment, outcome=baseline + effect * treatment + noise
        ),
        "Listing": _build_entity(
            seller_id=seller, price=price, rating=rating, photos=generator.poisson(4, len(seller))
        ),
    }
    return Study(
        entities=entities,
        relationships={"SoldBy": _build_foreign_key(entities, "Listing", "seller_id", "Seller")},
        treatment="Seller.treatment",
        outcome="Seller.outcome",
        confounders=["Seller.tenure", "Listing.price", "Listing.rating", "Listing.photos"],
    )


def simulate_social_network(generator: np.random.Generator, effect: float) -> Study:
    """2,500 users in a network with hubs, isolates and age homophily: a feature and engagement.

    The causes are the logarithm of the degree, the absolute gap between own and friends' mean
    age, and the product of own activity and the most active friend's.
    """
    unit_count, edge_count = 2500, 8000
    age = np.sort(16 + generator.gamma(3, 6, unit_count))
    activity = generator.lognormal(0, 0.8, unit_count)
    popularity = 1 + generator.pareto(1.8, unit_count)
    source, distant = _draw_indices(generator, popularity, 2 * edge_count).reshape(2, -1)
    nearby = source + generator.integers(-150, 151, edge_count)
    target = np.where(generator.random(edge_count) < 0.6, nearby, distant)
    is_valid = (source != target) & (target >= 0) & (target < unit_count)
    source, target = _deduplicate_edges(*np.sort([source[is_valid], target[is_valid]], axis=0))
    user, friend = np.concatenate([source, target]), np.concatenate([target, source])
    degree = np.bincount(user, minlength=unit_count)
    mean_age = _aggregate_values(user, age[friend], "mean", unit_count)
    max_activity = _aggregate_values(user, activity[friend], "max", unit_count)
    age_gap = (degree > 0) * np.minimum(np.abs(age - mean_age) / 5, 3)
    resonance = np.log1p(activity) * np.log1p(max_activity)
    logit = -2 + 0.6 * np.log1p(degree) - 0.6 * age_gap + 0.8 * resonance
    treatment = _draw_treatment(generator, logit)
    baseline = 0.6 * np.log1p(degree) - 0.5 * age_gap + 0.8 * resonance
    outcome = baseline + effect * treatment + generator.laplace(0, np.sqrt(0.5), unit_count)
    edges = _build_edges("User", "User", source=source, target=target)
    return Study(
        entities={
            "User": _build_entity(age=age, activity=activity, treatment=treatment, outcome=outcome)
        },
        relationships={"Friends": edges | {"symmetric": True}},
        treatment="User.treatment",
        outcome="User.outcome",
        confounders=["User.age", "User.activity"],
    )


def simulate_supply_chain(generator: np.random.Generator, effect: float) -> Study:
    """900 manufacturers in a directed supply network: a certification and the profit margin.

    The riskiest supplier matters only with little inventory. The largest customer matters by its
    size relative to the manufacturer's, and having at most one supplier is a cause of its own.
    """
    unit_count, edge_count = 900, 3200
    assets = generator.lognormal(3, 1.2, unit_count)
    risk = generator.beta(2, 5, unit_count)
    inventory_days = generator.gamma(3, 12, unit_count)
    source = generator.integers(unit_count, size=edge_count)
    target = _draw_indices(generator, np.sqrt(assets), edge_count)
    source, target = _deduplicate_edges(source[source != target], target[source != target])
    max_risk = _aggregate_values(target, risk[source], "max", unit_count)
    max_assets = _aggregate_values(source, assets[target], "max", unit_count)
    exposure = max_risk * expit((30 - inventory_days) / 6)
    dependence = max_assets / (max_assets + 3 * assets)
    has_few_suppliers = np.bincount(target, minlength=unit_count) <= 1
    logit = -2.2 + 3 * exposure + 2 * dependence + 0.7 * has_few_suppliers
    treatment = _draw_treatment(generator, logit)
    baseline = -3 * exposure - 2 * dependence**2 - 0.6 * has_few_suppliers + 0.15 * np.log(assets)
    manufacturers = _build_entity(
        assets=assets,
        risk=risk,
        inventory_days=inventory_days,
        treatment=treatment,
        outcome=baseline + effect * treatment + _draw_student_noise(generator, unit_count, 5),
    )
    edges = _build_edges("Firm", "Firm", source=source, target=target)
    return Study(
        entities={"Firm": manufacturers},
        relationships={"Supplies": edges | {"symmetric": False}},
        treatment="Firm.treatment",
        outcome="Firm.outcome",
        confounders=["Firm.assets", "Firm.risk", "Firm.inventory_days"],
    )


def simulate_pharmacy_claims(generator: np.random.Generator, effect: float) -> Study:
    """2,000 patients with prescriptions for 80 drugs: a majority treatment and a health score.

    The causes are the joint presence of two drug classes, the standard deviation of the doses,
    and a convex function of the number of drugs. The noise grows with that number.
    """
    unit_count, drug_count = 2000, 80
    class_names = ["anticoagulant", "analgesic", "statin", "inhaler", "antibiotic"]
    drug_class = np.resize(class_names, drug_count)
    age = np.round(generator.uniform(40, 90, unit_count))
    prescription_count = 1 + generator.negative_binomial(4, 4 / (4 + age / 18))
    patient = np.repeat(np.arange(unit_count), prescription_count)
    drug = _draw_indices(generator, 1 / (5 + np.arange(drug_count)), len(patient))
    patient, drug = _deduplicate_edges(patient, drug)
    dose = generator.lognormal(0, generator.uniform(0.1, 0.7, unit_count)[patient])
    anticoagulant_share, analgesic_share = (
        _aggregate_values(patient, drug_class[drug] == name, "mean", unit_count)
        for name in class_names[:2]
    )
    has_interaction = (anticoagulant_share > 0) & (analgesic_share > 0)
    dose_stdev = _aggregate_values(patient, dose, "std", unit_count)
    degree = np.bincount(patient)
    burden = np.maximum(degree - 4, 0) ** 1.5 / 8
    logit = 0.1 + 1.1 * has_interaction + 1.2 * dose_stdev + 0.3 * burden + (age - 65) / 40
    treatment = _draw_treatment(generator, logit)
    baseline = -1.0 * has_interaction - np.sqrt(dose_stdev) - 0.5 * burden - np.exp((age - 85) / 12)
    outcome = (
        baseline + effect * treatment + _draw_heteroscedastic_noise(generator, np.sqrt(degree))
    )
    return Study(
        entities={
            "Patient": _build_entity(age=age, treatment=treatment, outcome=outcome),
            "Drug": _build_entity(
                drug_class=drug_class, price=generator.lognormal(2, 1.5, drug_count)
            ),
        },
        relationships={
            "Takes": _build_edges("Patient", "Drug", source=patient, target=drug, dose=dose)
        },
        treatment="Patient.treatment",
        outcome="Patient.outcome",
        confounders=["Patient.age", "Takes.dose", "Drug.drug_class", "Drug.price"],
    )


def simulate_village_farms(generator: np.random.Generator, effect: float) -> Study:
    """720 farms in 120 small villages in 8 districts: an improved seed and the crop yield.

    Villages and districts have unrecorded fertility, skewed for villages. Rainfall has an
    interior optimum, irrigation matters in dry villages, and area acts through its logarithm.
    The noise includes a village shock and occasional crop failures, both unrelated to treatment.
    """
    unit_count, village_count, district_count = 720, 120, 8
    village = np.concatenate(
        [
            np.repeat(np.arange(village_count), 2),
            generator.integers(village_count, size=unit_count - 2 * village_count),
        ]
    )
    district = np.arange(village_count) % district_count
    district_fertility = generator.normal(0, 0.5, district_count)[district]
    fertility = (district_fertility + generator.gamma(2, 0.5, village_count) - 1)[village]
    rainfall = generator.gamma(9, 100, village_count)
    suitability = np.exp(-(((rainfall[village] - 950) / 300) ** 2))
    area = generator.lognormal(0.3 * fertility, 0.9)
    is_irrigated = generator.binomial(1, 0.35, unit_count)
    water_gain = is_irrigated * expit((850 - rainfall[village]) / 80)
    logit = -1.2 + 0.7 * fertility + 0.9 * suitability + 0.5 * np.log(area) + 1.3 * water_gain
    treatment = _draw_treatment(generator, logit)
    baseline = 0.8 * fertility + 1.2 * suitability + 0.45 * np.log(area) + 1.5 * water_gain
    noise = generator.normal(generator.normal(0, 0.4, village_count)[village], 0.65)
    noise -= 3 * (generator.binomial(1, 0.05, unit_count) - 0.05)
    entities = {
        "Farm": _build_entity(
            village_id=village,
            area=area,
            is_irrigated=is_irrigated,
            treatment=treatment,
            outcome=baseline + effect * treatment + noise,
        ),
        "Village": _build_entity(district_id=district, rainfall=rainfall),
        "District": _build_entity(altitude=generator.uniform(100, 1800, district_count)),
    }
    return Study(
        entities=entities,
        relationships={
            "InVillage": _build_foreign_key(entities, "Farm", "village_id", "Village"),
            "InDistrict": _build_foreign_key(entities, "Village", "district_id", "District"),
        },
        treatment="Farm.treatment",
        outcome="Farm.outcome",
        confounders=["Farm.area", "Farm.is_irrigated", "Village.rainfall"],
    )


WORLDS: dict[str, Callable[[np.random.Generator, float], Study]] = {
    "hospital_records": simulate_hospital_records,
    "labour_survey": simulate_labour_survey,
    "firm_grants": simulate_firm_grants,
    "biomarker_cohort": simulate_biomarker_cohort,
    "school_tutoring": simulate_school_tutoring,
    "marketplace_sellers": simulate_marketplace_sellers,
    "social_network": simulate_social_network,
    "supply_chain": simulate_supply_chain,
    "pharmacy_claims": simulate_pharmacy_claims,
    "village_farms": simulate_village_farms,
}
