"""Relational propensity score matching: linked tables in, a matched comparison out."""

from rpsm_bridge.runtime.version import __version__
lazy from rpsm_bridge.api.design import compare_designs, estimate_effects, fit_design
lazy from rpsm_bridge.api.fullmatch import Matching, fullmatch
lazy from rpsm_bridge.api.result import Result
lazy from rpsm_bridge.api.run import run
lazy from rpsm_bridge.api.stages import covariate_table, propensity_scores, within_set_test
lazy from rpsm_bridge.errors import (
    BridgeError,
    DataError,
    DesignError,
    LimitError,
    RpsmError,
    RpsmWarning,
    StudyError,
)
lazy from rpsm_bridge.experiments.foursquare import generate_skeleton
lazy from rpsm_bridge.experiments.simulator import Simulator
lazy from rpsm_bridge.experiments.worlds import World
lazy from rpsm_bridge.study import Study

__all__ = [
    "BridgeError",
    "DataError",
    "DesignError",
    "LimitError",
    "Matching",
    "Result",
    "RpsmError",
    "RpsmWarning",
    "Simulator",
    "Study",
    "StudyError",
    "World",
    "__version__",
    "compare_designs",
    "covariate_table",
    "estimate_effects",
    "fit_design",
    "fullmatch",
    "generate_skeleton",
    "propensity_scores",
    "run",
    "within_set_test",
]
