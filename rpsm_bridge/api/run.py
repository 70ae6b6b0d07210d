"""The whole analysis."""

from typing import Any

from rpsm_bridge.api.design import fit_design
from rpsm_bridge.api.fields import get_versions, summarize_state
from rpsm_bridge.api.result import Result
from rpsm_bridge.bridge import session
from rpsm_bridge.pipeline.execute import execute_plan
from rpsm_bridge.pipeline.loading import load_study
from rpsm_bridge.plan.build import build_plan
from rpsm_bridge.runtime.parallel import attach_client
from rpsm_bridge.runtime.progress import show_progress
from rpsm_bridge.study import Study
from rpsm_bridge.study.spec import Preset


def run(
    study: Study,
    *,
    preset: Preset | None = None,
    diagnostics: bool = True,
    progress: bool = False,
    client: Any = None,
) -> Result:
    """Build the covariates, fit the scores, match, and test.

    Parameters
    ----------
    study
        The tables, the causal question and the settings.
    preset
        `"paper"` is exactly the method of Arbour et al. It overrides the study's own `preset`.
    diagnostics
        False skips the balance table, the check beyond the hop threshold and Rosenbaum bounds.
    progress
        Draw progress bars in a terminal or a notebook.
    client
        A Dask `Client`, whose workers then hold the covariates, and take the heavy stages.

    Returns
    -------
    Result
        The estimates, the design and the diagnostics. Without an `outcome`, as for `fit_design`.

    Raises
    ------
    StudyError
        If a setting is invalid, or the declared model rules out a covariate.
    DataError
        If a table cannot be read or contradicts the study.
    DesignError
        If the groups do not overlap, or the match is infeasible.
    LimitError
        If the work exceeds a size limit.
    BridgeError
        If R or optmatch is missing or fails.
    """
    study = study.replace(preset=preset) if preset and isinstance(study, Study) else study
    plan = build_plan(study)
    if not plan.outcomes:
        return fit_design(study, diagnostics=diagnostics, progress=progress, client=client)
    with show_progress(progress), attach_client(client):
        session.start_r_in_background()
        plan, state = load_study(study, plan)
        state = execute_plan(plan, until="diagnostics" if diagnostics else "effects", state=state)
        return Result(**summarize_state(study, plan, state), versions=get_versions())
