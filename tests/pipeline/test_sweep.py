from rpsm_bridge import run
from tests.studies import build_demo_study

CHANGES = {
    "hops: 0": {"hops": 0},
    "hops: 4": {"hops": 4},
    "aggregates: mean": {"aggregates": "mean"},
    "degree: false": {"degree": False},
    "blocking: false": {"blocking": False},
}


def test_sweep_rows_equal_separate_runs():
    study = build_demo_study()
    sweep = run(study.replace(sensitivity={"sweep": True}), diagnostics=False).sweep
    assert {row["change"]: row["ci"] for row in sweep} == {
        name: run(study.replace(**change), diagnostics=False).ci for name, change in CHANGES.items()
    }
