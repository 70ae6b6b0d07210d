"""The locations of R and of this package's R code."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from rpsm_bridge.errors import BridgeError

INSTALL_R = (
    "In a conda environment, run `conda install -c conda-forge r-base r-optmatch`. "
    "Elsewhere, install R and put it on the PATH, or set R_HOME to what `R RHOME` prints."
)


def locate_r_file(name: str) -> Path:
    """Return a path in `R/`, which is inside the package in a wheel and beside it in a clone."""
    package = Path(__file__).parents[1]
    return (package if (package / "R").is_dir() else package.parent) / "R" / name


def locate_r_home() -> Path:
    """Return the R of this Python's environment, else that of R_HOME, else that on the PATH."""
    for prefix in (sys.prefix, sys.base_prefix):
        if _is_r_home(r_home := Path(prefix, "lib", "R")):
            return r_home
    if variable := os.environ.get("R_HOME"):
        if not _is_r_home(Path(variable)):
            raise BridgeError(f"R_HOME is {variable!r}, which contains no R. {INSTALL_R}")
        return Path(variable)
    if executable := shutil.which("R"):
        process = subprocess.run([executable, "RHOME"], capture_output=True, text=True, check=False)
        if _is_r_home(r_home := Path(process.stdout.strip())):
            return r_home
    raise BridgeError(f"R was not found. {INSTALL_R}")


def _is_r_home(directory: Path) -> bool:
    return (directory / "library" / "base").is_dir()
