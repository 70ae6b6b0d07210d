"""The distributions: the wheel, built from the sdist, and the R package."""

import os
import subprocess
import sys
from pathlib import Path

from rpsm_bridge.bridge.locate import locate_r_home

PROJECT = Path(__file__).parents[1]
RPSM = Path(sys.executable).with_name("rpsm")


def run_command(*command, directory, **environment):
    completed_process = subprocess.run(
        command, cwd=directory, env=os.environ | environment, capture_output=True, text=True
    )
    assert completed_process.returncode == 0, completed_process.stdout + completed_process.stderr
    return completed_process.stdout


def test_wheel_runs_demo_from_read_only_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)  # It would shadow the installed wheel.
    python = sys.executable
    run_command(
        python, "-m", "build", "--no-isolation", "--outdir", tmp_path, PROJECT, directory=tmp_path
    )
    run_command(
        python, "-m", "venv", "--system-site-packages", "--without-pip", "env", directory=tmp_path
    )
    (wheel,) = tmp_path.glob("*.whl")
    install = ("install", "--no-deps", "--no-index", "--no-compile", "--ignore-installed", wheel)
    run_command(tmp_path / "env/bin/python", "-m", "pip", *install, directory=tmp_path)
    (package,) = tmp_path.glob("env/lib/*/site-packages/rpsm_bridge")
    # Root ignores permissions, so block each cache directory with a file of the same name.
    for module in package.rglob("__init__.py"):
        module.with_name("__pycache__").touch()
    cache = tmp_path / "cache"
    stdout = run_command(
        tmp_path / "env/bin/rpsm", "demo", directory=tmp_path, XDG_CACHE_HOME=str(cache)
    )
    assert "Relational matching" in stdout
    assert (tmp_path / "rpsm-demo/result/report.html").is_file()
    assert list(cache.glob("numba/**/*.nbi"))


def test_r_cmd_check_passes(tmp_path):
    r = locate_r_home() / "bin" / "R"
    # An empty repository, so that the check looks nothing up online.
    (tmp_path / "src/contrib").mkdir(parents=True)
    (tmp_path / "src/contrib/PACKAGES").touch()
    (tmp_path / "profile.R").write_text(f"options(repos = c(CRAN = '{tmp_path.as_uri()}'))")
    run_command(r, "CMD", "build", PROJECT / "R/rpsmbridge", directory=tmp_path)
    (tarball,) = tmp_path.glob("*.tar.gz")
    environment = {"RPSM_COMMAND": str(RPSM), "R_PROFILE_USER": str(tmp_path / "profile.R")}
    stdout = run_command(
        r, "CMD", "check", "--no-manual", tarball, directory=tmp_path, **environment
    )
    assert "Status: OK" in stdout, stdout
