"""Which estimators a preset runs, and how."""

from collections.abc import Mapping
from dataclasses import replace

from rpsm_bridge.plan.types import InferenceSettings, VariableSpec
from rpsm_bridge.study.options import EffectOptions
from rpsm_bridge.study.spillover import Exposure


def build_inference_settings(
    options: EffectOptions,
    subgroups: Mapping[str, VariableSpec],
    alpha: float,
    seed: int,
    *,
    is_paper: bool,
) -> InferenceSettings:
    return InferenceSettings(
        alpha=alpha,
        estimators=("within sets", *(("adjusted", "weighted") if is_paper else ("doubly robust",))),
        primary_term="within sets" if is_paper else "adjusted",
        estimands=tuple(dict.fromkeys(options.estimands)),
        classical_errors=is_paper,
        imputations=0 if is_paper else options.imputations,
        permutations=options.permutations,
        seed=seed,
        odds_ratios=not is_paper,
        horizon=options.horizon,
        subgroups=subgroups,
    )


def adapt_inference_settings(settings: InferenceSettings, exposure: Exposure) -> InferenceSettings:
    if exposure.kind == "cluster":
        return replace(settings, estimators=("members",))
    unit_estimators = settings.estimators if exposure.kind == "spillover" else ()
    return replace(
        settings, estimators=(*unit_estimators, "exposure"), primary_term=exposure.terms[0]
    )
