"""The state of R, rpy2 and optmatch, with a hint for the first failure."""

import os
import platform
import sys
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np

from rpsm_bridge.bridge import optmatch, session
from rpsm_bridge.bridge.locate import locate_r_home
from rpsm_bridge.errors import BridgeError


def examine_installation() -> Iterator[str]:
    """Yield a line per working component. The first failure raises a `BridgeError`."""
    yield f"Python {platform.python_version()} in {sys.prefix}"
    r_home = locate_r_home()
    yield f"R found in {r_home}"
    if (variable := os.environ.get("R_HOME")) and Path(variable).resolve() != r_home.resolve():
        yield f"R_HOME names another R ({variable}). The R of this environment takes precedence."
    try:
        yield f"rpy2 {version('rpy2')}"
    except PackageNotFoundError:
        raise BridgeError(f"rpy2 is not installed. {session.INSTALL_RPY2}") from None
    versions = session.get_r_versions()
    yield f"R {versions['R']} starts, with optmatch {versions['optmatch']}"
    rows, columns = np.array([[0, 0, 1, 1], [0, 1, 0, 1]])
    problem = optmatch.Problem(
        rows, columns, np.array([1, 0.1, 0.1, 1]), (2, 2), optmatch.DegreeLimits(1, 2, 2), 2
    )
    if optmatch.solve_problem(problem).is_selected.tolist() != [False, True, True, False]:
        raise BridgeError(f"optmatch solved a test problem incorrectly. {session.INSTALL_OPTMATCH}")
    yield "optmatch solves a known problem. Everything works."
