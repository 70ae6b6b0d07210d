"""Error rates and power of a study's own settings, on its own network."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.design.recipients import build_exposure_data
from rpsm_bridge.errors import DesignError, StudyError
from rpsm_bridge.estimation.effects import OutcomeEffects
from rpsm_bridge.experiments.rates import compute_error_rates
from rpsm_bridge.experiments.worlds import Draw, World, draw_causes, load_skeleton
from rpsm_bridge.pipeline.execute import PipelineState, execute_plan
from rpsm_bridge.plan.build import build_plan
from rpsm_bridge.plan.types import AnalysisPlan
from rpsm_bridge.runtime.parallel import attach_client, map_tasks
from rpsm_bridge.study import Study
from rpsm_bridge.variables.table import CovariateTable

_TEST_TERM = "spillover test"


class Simulator:
    """Draws data on a study's skeleton and analyses them with the study's settings.

    Parameters
    ----------
    study
        Its keys, links, cutoffs and exact strata are read. The confounders, the treatment and
        the outcome need not exist.

    Raises
    ------
    StudyError
        If the study has supplied scores.
    DataError
        If a table cannot be read.
    """

    def __init__(self, study: Study) -> None:
        plan = build_plan(study, validate=False)
        if study.propensity.scores:
            raise StudyError("Supplied scores cannot be simulated. Remove `propensity.scores`.")
        if study.sampling_weights or study.effects.subgroups or not isinstance(study.outcome, str):
            raise StudyError(
                "A simulation needs one numeric `outcome`, and neither `sampling_weights` nor "
                "`effects.subgroups`. Remove those settings with `study.replace`."
            )
        self.study = study
        self.plan = replace(plan, inference=replace(plan.inference, permutations=0))
        self.skeleton = load_skeleton(study)
        self.exposure = build_exposure_data(plan.exposure, self.skeleton) if plan.exposure else None

    def dataset(self, world: World, *, effect: float = 0.0, seed: int = 0) -> Dataset:
        """Draw the attributes, the treatment and the outcome once.

        Parameters
        ----------
        world
            How the data are generated.
        effect
            What the treatment adds to the outcome.
        seed
            Equal seeds give equal draws.

        Returns
        -------
        Dataset
            The skeleton with the drawn values, in key order.

        Raises
        ------
        StudyError
            If `world` needs paths that the study does not have.
        """
        generator = np.random.default_rng(seed)
        causes = draw_causes(self.study, self.skeleton, world, generator, self.exposure)
        return causes.draw_treatment(world, generator).build_dataset(effect)

    def trials(
        self,
        world: World,
        *,
        effect: float = 0.25,
        trials: int = 100,
        seed: int = 0,
        workers: int = 1,
        client: Any = None,
    ) -> pd.DataFrame:
        """Draw and analyse many data sets, each without and with an effect.

        Parameters
        ----------
        world
            How the data are generated.
        effect
            What the treatment adds to the outcome in the case with an effect.
        trials
            The number of data sets.
        seed
            Equal seeds give equal trials, for any number of workers.
        workers
            The number of local processes.
        client
            A Dask `Client` that runs the trials instead.

        Returns
        -------
        DataFrame
            A row per trial and term: `error` and `std_error` without an effect,
            `p_without_effect`, `p_with_effect`, and `refusal` where there is no p-value. If
            `world` sets `spillover` and the study does not, one term is `spillover test`.

        Raises
        ------
        StudyError
            If `world` needs paths that the study does not have.
        """
        with attach_client(client):
            results = map_tasks(
                _run_trial,
                range(trials),
                shared=(self, world, effect, seed),
                description="Trials",
                processes=workers,
            )
            return pd.DataFrame([row for rows in results for row in rows])

    def error_rates(self, world: World, **settings: Any) -> pd.DataFrame:
        """Count the false positives and false negatives of each estimate.

        Parameters
        ----------
        world
            How the data are generated.
        **settings
            The keywords of `trials`.

        Returns
        -------
        DataFrame
            A row per term and kind of error, with its rate and an exact 95% interval.

        Raises
        ------
        StudyError
            As for `trials`.
        """
        return compute_error_rates(self.trials(world, **settings), ["term"], self.study.alpha)


def estimate_simulated_effects(
    plan: AnalysisPlan,
    draw: Draw,
    effects: Sequence[float],
    covariates: CovariateTable | None = None,
) -> Iterator[OutcomeEffects]:
    """Fit one design to `draw`, and estimate each true effect size in `effects` under it."""
    state = PipelineState(dataset=draw.build_dataset())
    state = replace(state, covariates=covariates) if covariates else state
    state = execute_plan(plan, until="design", state=state)
    for effect in effects:
        with_effect = replace(state, dataset=draw.build_dataset(effect))
        yield execute_plan(plan, until="effects", state=with_effect).effects[0]


def _run_trial(
    simulator: Simulator, world: World, effect: float, seed: int, trial_index: int
) -> list[dict[str, Any]]:
    plan, generator = simulator.plan, np.random.default_rng([seed, trial_index])
    empty = dict.fromkeys(("error", "std_error", "p_without_effect", "p_with_effect"))
    terms = _list_terms(plan, world)
    rows = {term: {"trial": trial_index, "term": term, **empty, "refusal": ""} for term in terms}
    with threadpool_limits(1):
        causes = draw_causes(
            simulator.study, simulator.skeleton, world, generator, simulator.exposure
        )
        draw = causes.draw_treatment(world, generator)
        try:
            results = list(estimate_simulated_effects(plan, draw, (effect, 0.0)))
        except DesignError as error:
            return [row | {"refusal": str(error)} for row in rows.values()]
    for case, effects in zip(("p_with_effect", "p_without_effect"), results, strict=True):
        for estimate in effects.estimates:
            if estimate.scale == "identity":
                rows[estimate.term] |= {
                    case: estimate.p_value,
                    "error": estimate.estimate,
                    "std_error": estimate.std_error,
                    "refusal": estimate.note if estimate.p_value is None else "",
                }
        if _TEST_TERM in rows:
            test = effects.spillover_test
            rows[_TEST_TERM] |= {case: test.p_value} if test else {"refusal": "No test was made."}
    return list(rows.values())


def _list_terms(plan: AnalysisPlan, world: World) -> list[str]:
    terms = ["within sets", "adjusted", *plan.inference.estimands]
    if plan.exposure is None:
        return terms + [_TEST_TERM] * (world.spillover is not None)
    exposure = plan.exposure.exposure
    unit_terms = {"spillover": terms, "cluster": terms[1:], "link": []}[exposure.kind]
    return [*unit_terms, *exposure.terms]
