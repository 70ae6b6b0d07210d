"""One trial of the paper's experiments: a world, every complexity, and the methods to compare."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.errors import DesignError
from rpsm_bridge.experiments.simulator import estimate_simulated_effects
from rpsm_bridge.experiments.worlds import WORLDS, draw_causes
from rpsm_bridge.plan.build import build_plan
from rpsm_bridge.plan.types import AnalysisPlan
from rpsm_bridge.study import Study
from rpsm_bridge.variables.evaluate import build_covariates

_WITHOUT_IDENTIFIERS = {"degree": False, "blocking": False}
METHODS: dict[str, dict[str, Any]] = {
    "RPSM2": {"hops": 2, **_WITHOUT_IDENTIFIERS},
    "RPSM4": {"hops": 4, **_WITHOUT_IDENTIFIERS},
    "RPSM2-": {"hops": 2, "aggregates": ["mean"], **_WITHOUT_IDENTIFIERS},
    "RPSM4-": {"hops": 4, "aggregates": ["mean"], **_WITHOUT_IDENTIFIERS},
    "RPSM2+": {"hops": 2, "degree": True, "blocking": True},
    "RPSM4+": {"hops": 4, "degree": True, "blocking": True},
}


class Experiment(NamedTuple):
    title: str
    worlds: tuple[str, ...]
    methods: tuple[str, ...]


EXPERIMENTS = {
    "hops": Experiment("Section 4.1: hop threshold", ("World2", "World4"), ("RPSM2", "RPSM4")),
    "aggregates": Experiment(
        "Section 4.2: aggregates",
        ("World2-", "World2", "World4-", "World4"),
        ("RPSM2-", "RPSM2", "RPSM4-", "RPSM4"),
    ),
    "identifiers": Experiment(
        "Section 4.3: identifiers",
        ("World2 latent", "World4 latent"),
        ("RPSM2", "RPSM2+", "RPSM4", "RPSM4+"),
    ),
}


class Trial(NamedTuple):
    world: str
    trial_index: int
    seed: int
    complexities: tuple[int, ...]


def run_trial(study: Study, skeleton: Dataset, trial: Trial) -> list[dict[str, Any]]:
    """Return a row per complexity and method. The cases with and without effect share a design."""
    world = WORLDS[trial.world]
    entropy = (trial.seed, list(WORLDS).index(trial.world), trial.trial_index)
    names = [
        name
        for name in METHODS
        if any(
            trial.world in experiment.worlds and name in experiment.methods
            for experiment in EXPERIMENTS.values()
        )
    ]
    rows = []
    # One thread, since the last digits of a matrix product depend on the number of threads.
    with threadpool_limits(1):
        causes = draw_causes(study, skeleton, world, np.random.default_rng([*entropy, 0]))
        plans = {name: _build_method_plan(study, name) for name in names}
        tables = {
            name: build_covariates(plan.covariates, causes.dataset) for name, plan in plans.items()
        }
        cases = ("p_without_effect", "p_with_effect")
        for complexity in trial.complexities:
            generator = np.random.default_rng([*entropy, complexity])
            draw = causes.draw_treatment(replace(world, complexity=complexity), generator)
            effect = generator.uniform(-2, 2)
            for name, plan in plans.items():
                row = {"world": trial.world, "trial": trial.trial_index, "complexity": complexity}
                row |= {"method": name, "effect": effect, **dict.fromkeys(cases), "refusal": ""}
                results = estimate_simulated_effects(plan, draw, (0.0, effect), tables[name])
                try:
                    for case, effects in zip(cases, results, strict=True):
                        row |= {case: effects.primary.p_value, "refusal": effects.primary.note}
                except DesignError as error:
                    row["refusal"] = str(error)
                rows.append(row)
    return rows


def _build_method_plan(study: Study, method: str) -> AnalysisPlan:
    plan = build_plan(study.replace(preset="paper", **METHODS[method]), validate=False)
    inference = replace(plan.inference, estimators=("within sets",), network_errors=False)
    return replace(plan, inference=inference)
