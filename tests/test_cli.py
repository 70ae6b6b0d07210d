import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from rpsm_bridge import Study, cli, run
from rpsm_bridge.experiments.demo import STUDY, generate_demo_tables


@pytest.fixture
def rpsm(monkeypatch, capsys, tmp_path):
    """Run a command in a directory with a small demo; return its exit code and output."""
    for name, table in generate_demo_tables(500).items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    (tmp_path / "study.yaml").write_text(STUDY)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("warnings.formatwarning", None)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["rpsm", *map(str, arguments)])
        with pytest.raises(SystemExit) as system_exit:
            cli.main()
        return system_exit.value.code, " ".join("".join(capsys.readouterr()).split())

    return run_command


def replace_text(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


def test_run_saves_same_estimates_as_python(rpsm, tmp_path):
    assert rpsm("run", "study.yaml", "--out", "out", "--preset", "paper")[0] == 0
    saved = json.loads((tmp_path / "out" / "result.json").read_text())
    assert saved["estimates"] == run(Study.from_yaml("study.yaml"), preset="paper").estimates
    assert {file.name for file in (tmp_path / "out").iterdir()} == {
        *("result.json", "units.csv", "covariates.csv", "balance.csv"),
        *("report.html", "data.parquet"),
    }


def test_paths_lists_what_covariates_writes(rpsm):
    code, output = rpsm("paths", "study.yaml")
    assert (code, rpsm("covariates", "study.yaml", "--out", "x.csv")[0]) == (0, 0)
    key, *names = pd.read_csv("x.csv")
    assert key == "user_id"
    assert all(name in output for name in names)
    assert f"{len(names)} covariates on" in output
    assert "own tables" in rpsm("covariates", "study.yaml", "--out", "users.csv")[1]


def test_check_exits_1_only_with_open_path(rpsm, tmp_path):
    code, output = rpsm("check", "study.yaml")
    assert (code, "close every back-door path" in output) == (0, True)
    assert (tmp_path / "study-graph.png").read_bytes().startswith(b"\x89PNG")
    replace_text(tmp_path / "study.yaml", "blocking: true", "blocking: false")
    code, output = rpsm("check", "study.yaml")
    assert (code, "Hometown].Culture -> [User].Weight" in output) == (1, True)


def test_draft_runs_with_question_added(rpsm, tmp_path):
    assert rpsm("init", ".", "--out", "draft.yaml")[0] == 0
    assert "already exists" in rpsm("init", ".", "--out", "draft.yaml")[1]
    assert rpsm("run", "draft.yaml", "--out", "out")[0] == 3
    schema = (tmp_path / "draft.yaml").read_text().partition("\ntreatment:")[0]
    question = "treatment: User.Smokes\noutcome: User.Weight\nconfounders: [User.Age]"
    (tmp_path / "draft.yaml").write_text(f"{schema}\n{question}")
    assert rpsm("run", "draft.yaml", "--out", "out", "--no-report")[0] == 0


@pytest.mark.parametrize(
    ("file", "old", "new", "code", "message"),
    [
        ("study.yaml", "places.csv", "plaices.csv", 4, "there is no file"),
        ("study.yaml", "User.Age,", "User.Aeg,", 4, "Did you mean 'Age'"),
        ("study.yaml", "hops: 2", "hopps: 2", 3, "Did you mean 'hops'"),
        ("study.yaml", "hops: 2", "hops: 40", 6, "hops"),
        ("study.yaml", "User.Age,", "User.Weight,", 3, "is the outcome"),
        ("study.yaml", "to-many\n  From", "to-one\n  From", 4, "many-to-one"),
        ("study.yaml", "hops: 2", "matching: {caliper: 0}", 5, "No unit can be matched"),
        ("users.csv", "\n1,", "\n0,", 4, "'0'"),
        ("users.csv", ",yes,", ",maybe,", 4, "must be binary"),
        ("friends.csv", "friend_id\n", "friend_id\n1,9999\n", 4, "9999"),
    ],
)
def test_bad_input_exits_with_message_and_preserves_result(
    rpsm, tmp_path, file, old, new, code, message
):
    rpsm("run", "study.yaml", "--out", "out", "--no-report")
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    replace_text(tmp_path / file, old, new)
    status, output = rpsm("run", "study.yaml", "--out", "out")
    assert (status, message in output) == (code, True), output
    assert before == {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}


def test_demo_preserves_edited_table(rpsm, tmp_path):
    before = (tmp_path / "users.csv").read_bytes()
    assert rpsm("demo", "--out", ".")[0] == 1
    assert (tmp_path / "users.csv").read_bytes() == before


@pytest.mark.parametrize(
    "arguments", [("covariates", "--out", "x.csv"), ("check", "--figure", "x.svg")]
)
def test_output_file_is_replaced_only_if_unedited(rpsm, tmp_path, arguments):
    command, option, name = arguments
    for _ in range(2):
        assert rpsm(command, "study.yaml", option, name)[0] == 0
    (tmp_path / name).write_text("edited")
    assert rpsm(command, "study.yaml", option, name)[0] == 1
    assert (tmp_path / name).read_text() == "edited"


@pytest.mark.parametrize("directory", ["out", "out/report.html/result"])
def test_run_checks_destination_before_reading_tables(rpsm, tmp_path, directory):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "report.html").write_text("user content")
    (tmp_path / "places.csv").unlink()
    code, output = rpsm("run", "study.yaml", "--out", directory)
    assert (code, "report.html" in output) == (1, True)


def test_drafts_of_the_public_data_run(rpsm, tmp_path, public_data):
    shutil.copytree(public_data / "korean_family_planning", tmp_path / "korea")
    assert rpsm("init", "korea", "--out", "korea.yaml")[0] == 0
    schema = (tmp_path / "korea.yaml").read_text().partition("\ntreatment:")[0]
    # The raw nominations include people who were not surveyed, which the draft leaves to the user.
    schema = schema.replace("# dangling: drop", "dangling: drop")
    question = "treatment: Woman.club_member\noutcome: Woman.ever_used_fp\nconfounders: [Woman.age]"
    (tmp_path / "korea.yaml").write_text(f"{schema}\n{question}")
    code, output = rpsm("run", "korea.yaml", "--out", "out", "--no-report")
    assert code == 0, output


def test_help_imports_no_numerical_library():
    code = "import sys, rpsm_bridge.cli; print({'numpy', 'pandas', 'rpy2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_run_starts_r_first_and_imports_only_what_it_uses(rpsm, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    code = """
import atexit, sys
from rpsm_bridge import cli
from rpsm_bridge.bridge import session
start_r = session.start_r_in_background
session.start_r_in_background = lambda: (print("pandas" in sys.modules), start_r())
unused = {"jinja2", "matplotlib", "numpy.f2py.f2py2e", "scipy.optimize", "sqlalchemy"}
atexit.register(lambda: print(unused & set(sys.modules)))
cli.main()
"""
    arguments = "run", "study.yaml", "--out", "out", "--preset", "paper", "--no-report"
    lines = subprocess.check_output([sys.executable, "-c", code, *arguments], text=True).split("\n")
    assert (lines[0], lines[-2]) == ("False", "set()")
    assert not list((tmp_path / "tmp").iterdir())
