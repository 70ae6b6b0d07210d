"""Most of these need a Python in which R has not started yet."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from rpsm_bridge import BridgeError, RpsmWarning, fullmatch
from rpsm_bridge.bridge import locate, optmatch, session
from tests.studies import generate_people

MATCH = """
from rpsm_bridge import fullmatch
def run_match():
    return fullmatch([[1, 2, 9], [2, 4, 9], [9, 3, 1]], method="pair").total_distance
"""


def start_python(code, directory, **environment):
    """Start an interpreter whose environment was never activated."""
    variables = {
        "PATH": "/nonexistent",
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "HOME": str(directory),
        **environment,
    }
    return subprocess.Popen(
        [sys.executable, "-c", code],
        cwd=directory,
        env=variables,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def test_r_starts_lazily_without_profile_or_process_changes(tmp_path):
    (tmp_path / ".Rprofile").write_text("quit(status = 9)")
    code = f"""
import locale, os, signal, sys
{MATCH}
assert "rpy2" not in sys.modules
def get_state():
    return dict(os.environ), locale.setlocale(locale.LC_ALL), signal.getsignal(signal.SIGINT)
before = get_state()
print(run_match(), get_state() == before)
"""
    process = start_python(code, tmp_path, R_HOME="/another/R", PATH=os.defpath)
    assert process.communicate() == ("5.0 True\n", "")


def test_r_starts_silently_while_another_thread_restores_warning_filters(tmp_path):
    code = """
import threading, time, warnings
from rpsm_bridge.bridge import session
session.start_r_in_background()
while threading.active_count() > 1:
    with warnings.catch_warnings():
        time.sleep(0.05)
print(*session.get_r_versions())
"""
    assert start_python(code, tmp_path, PATH=os.defpath).communicate() == ("R optmatch\n", "")


def test_host_r_options_are_ignored_and_preserved(tmp_path):
    code = f"""
from rpy2.robjects import r
r("library(optmatch); options(warn = 2, OutDec = ',', optmatch_max_problem_size = 1); tmp <- 1")
r("before <- options()")
{MATCH}
print(run_match(), r("identical(before, options()[names(before)])")[0], list(r("ls()")))
"""
    home, path = str(locate.locate_r_home()), os.environ["PATH"]
    output, _ = start_python(code, tmp_path, R_HOME=home, PATH=path).communicate()
    assert output == "5.0 True ['before', 'tmp']\n"


def test_ctrl_c_stops_a_loop_of_matches(tmp_path):
    process = start_python(
        f"{MATCH}\nprint(run_match(), flush=True)\nwhile True: run_match()", tmp_path
    )
    try:
        assert process.stdout.readline() == "5.0\n"
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=30)[1]
    finally:
        process.kill()


def test_child_forked_during_r_startup_can_match(tmp_path):
    code = f"""
import os, time, warnings
{MATCH}
from rpsm_bridge.bridge import session
warnings.simplefilter("ignore", DeprecationWarning)
session.start_r_in_background()
time.sleep(0.05)
if os.fork():
    os.wait()
    rinterface = session._start_r()[0]
    print(run_match(), os.path.isdir(rinterface.baseenv["tempdir"]()[0]))
else:
    import signal
    signal.alarm(60)
    print(run_match())
"""
    assert start_python(code, tmp_path, PATH=os.defpath).communicate() == ("5.0\n5.0 True\n", "")


def test_ctrl_c_terminates_a_solve_in_a_child_process(tmp_path):
    code = """
import subprocess
import numpy as np
from rpsm_bridge import fullmatch
from rpsm_bridge.bridge import optmatch

class ReportingPopen(subprocess.Popen):
    def __enter__(self):
        print(self.pid, flush=True)
        return self

subprocess.Popen, optmatch.MAX_EMBEDDED_SIZE = ReportingPopen, 0
fullmatch(np.random.default_rng(0).random((1000, 2000)), method="pair")
"""
    with start_python(code, tmp_path, PATH=os.defpath, TMPDIR=str(tmp_path)) as process:
        child_id = int(process.stdout.readline())
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=5)[1]
    with pytest.raises(ProcessLookupError):
        os.kill(child_id, 0)
    assert not list(tmp_path.glob("tmp*"))


def test_child_process_returns_the_embedded_solution(monkeypatch):
    monkeypatch.setattr(optmatch, "MAX_EMBEDDED_SIZE", 0)
    monkeypatch.setattr(session, "call_r", None)
    assert fullmatch([[1, 2, 9], [2, 4, 9], [9, 3, 1]], method="pair").total_distance == 5


def test_concurrent_matches_equal_serial_matches():
    tables = [generate_people(300, seed) for seed in range(8)]

    def compute_sets(table):
        return fullmatch(table.x, table.t).sets.tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compute_sets, tables)) == list(map(compute_sets, tables))


def test_r_warnings_and_errors_reach_python():
    session.get_r_versions()
    r, lock, functions = session._start_r()
    with lock:
        for name, body in (("warns", "warning('careful'); 1L"), ("stops", "stop('broken')")):
            code = r.parse(f"{name} <- function() capture_conditions({{ {body} }})")
            r.baseenv["eval"](code, functions)
    with pytest.warns(RpsmWarning, match="R: careful"):
        session.call_r("warns")
    with pytest.raises(BridgeError, match="R stopped: broken"):
        session.call_r("stops")


@pytest.mark.parametrize("flow", [0, 1], ids=["no arc", "every arc"])
def test_invalid_solution_raises_bridge_error(monkeypatch, flow):
    monkeypatch.setattr(session, "call_r", lambda _, rows, *__: np.full(len(rows), flow))
    with pytest.raises(BridgeError, match="optmatch"):
        fullmatch([[1, 2], [2, 4]], method="pair")


def test_distances_reach_the_exported_fullmatch(tmp_path):
    code = f"""
from rpy2.robjects import r
r("tracer <- quote(assign('total', sum(x@.Data), globalenv()))")
r("trace('fullmatch', tracer, print = FALSE, where = asNamespace('optmatch'))")
{MATCH}
fullmatch([[1, 2], [2, 4]], method="pair")
print(r("total")[0])
"""
    home, path = str(locate.locate_r_home()), os.environ["PATH"]
    output, _ = start_python(code, tmp_path, R_HOME=home, PATH=path).communicate()
    assert output.splitlines()[-1] == str(9 / 4)


@pytest.mark.parametrize("row_count", [12, 2_600], ids=["one block", "padding block"])
def test_dual_prices_satisfy_complementary_slackness(row_count):
    rows, offsets = np.indices((row_count, 3)).reshape(2, -1)
    columns = (rows + offsets) % row_count
    distances = np.random.default_rng(0).random(len(rows))
    limits = optmatch.DegreeLimits(1, 2, 2)
    solution = optmatch.solve_problem(
        optmatch.Problem(rows, columns, distances, (row_count, row_count), limits, row_count)
    )
    assert len(solution.prices) == 2 * row_count + 2
    costs = np.ceil(0.5 + distances / solution.step)
    reduced_costs = costs - solution.prices[rows] + solution.prices[row_count + columns]
    assert reduced_costs[solution.is_selected].max() <= 0
    assert reduced_costs[~solution.is_selected].min() >= 0


@pytest.mark.filterwarnings("error")
def test_long_chain_of_forced_pairs_is_solved_without_warning():
    matrix = np.where(np.eye(300), 1, np.where(np.eye(300, k=1), 0, np.inf))
    assert fullmatch(matrix, method="pair").total_distance == 300


def run_doctor(directory, **environment):
    code = "import sys; from rpsm_bridge.cli import main; sys.argv = ['rpsm', 'doctor']\n"
    hide_environment_r = (
        "import rpsm_bridge.bridge.doctor, rpy2; sys.prefix = sys.base_prefix = '/none'\n"
    )
    process = start_python(code + hide_environment_r + "main()", directory, **environment)
    output = "".join(process.communicate())
    assert "Traceback" not in output
    return process.returncode, output


def test_doctor_reports_missing_or_invalid_r(tmp_path):
    (tmp_path / "broken" / "library" / "base").mkdir(parents=True)
    for environment, hint in (
        ({}, "R was not found. In a conda environment"),
        ({"R_HOME": str(tmp_path)}, "which contains no R"),
        ({"R_HOME": str(tmp_path / "broken")}, "rpy2 could not start the R"),
    ):
        code, output = run_doctor(tmp_path, **environment)
        assert (code, hint in output) == (7, True), output


def test_doctor_reports_missing_optmatch(tmp_path):
    home, copy = locate.locate_r_home(), tmp_path / "R"
    (copy / "library").mkdir(parents=True)
    for part in (*home.iterdir(), *(home / "library").iterdir()):
        if part.name not in ("library", "optmatch"):
            (copy / part.relative_to(home)).symlink_to(part)
    code, output = run_doctor(tmp_path, R_HOME=str(copy))
    assert (code, "has no optmatch" in output) == (7, True), output
    code, output = run_doctor(tmp_path, R_HOME=str(home))
    assert (code, "Everything works" in output) == (0, True), output


def test_installer_skips_installed_packages():
    script = Path(__file__).parents[2] / "install_r_deps.R"
    code = f"options(repos = 'file:///nowhere', warn = 2); source({str(script)!r})"
    command = [locate.locate_r_home() / "bin" / "Rscript", "--vanilla", "-e", code]
    assert "are installed" in subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
