from dataclasses import replace

import numpy as np
import pytest

from rpsm_bridge import LimitError
from rpsm_bridge.design.methods import optimal
from rpsm_bridge.estimation.estimators import within_sets
from rpsm_bridge.experiments.verify import verify_against_r
from rpsm_bridge.pipeline import execute
from tests.studies import (
    build_demo_study,
    build_flat_study,
    build_korean_study,
    build_lalonde_study,
    generate_people,
)

STUDIES = {
    "demo": build_demo_study,
    "demo, paper preset": lambda: build_demo_study(preset="paper"),
    "lalonde": lambda: build_lalonde_study(preset="paper"),
    "lalonde, default preset": build_lalonde_study,
    "caliper and strata": lambda: build_lalonde_study(matching={"caliper": 0.1, "exact": "P.race"}),
    "limits": lambda: build_flat_study(
        generate_people(), matching={"min_controls": 0.5, "max_controls": 4}
    ),
    "pairs": lambda: build_flat_study(generate_people(), matching={"method": "pair"}),
    "mahalanobis": lambda: build_flat_study(
        generate_people(), matching={"mahvars": ["P.x", "P.z"], "caliper": 0.5, "discard": "both"}
    ),
}


@pytest.mark.parametrize("name", STUDIES)
def test_verification_passes(name, tmp_path):
    verification = verify_against_r(STUDIES[name](), tmp_path)
    assert verification.passed, verification.format_summary()


@pytest.mark.parametrize("min_controls", [0, "1/12"])
def test_reference_finds_the_optimum_for_fractional_max_controls(min_controls, tmp_path):
    # The optimum has a set with more treated units than there are controls in the study.
    people = generate_people(30).assign(t=lambda rows: 1 * (rows.id % 10 > 0))
    matching = {"min_controls": min_controls, "max_controls": "1/2"}
    verification = verify_against_r(build_flat_study(people, matching=matching), tmp_path)
    assert verification.passed, verification.format_summary()
    (total,) = (row for row in verification.rows if row.quantity.startswith("Total distance"))
    assert float(total.expected) == pytest.approx(float(total.actual), rel=1e-5)


def test_verification_passes_on_public_data(public_data, tmp_path):
    confounders = "sex race age education smokeintensity smokeyrs exercise active wt71"
    nhefs = build_flat_study(
        public_data / "nhefs" / "nhefs.csv", confounders.split(), "qsmk", "wt82_71", "seqn"
    )
    for study in (nhefs, build_korean_study(public_data)):
        verification = verify_against_r(study, tmp_path)
        assert verification.passed, verification.format_summary()


def corrupt_scores(scores, *_):
    return replace(scores, logit=scores.logit * 1.001)


def corrupt_sets(match, score, treated, _options):
    order = np.argsort(score)
    first, last = order[~treated[order]][[0, -1]]
    match.sets[[first, last]] = match.sets[[last, first]]
    return match


def corrupt_error(coefficient, *_):
    return replace(coefficient, clustered_error=coefficient.clustered_error * 1.001)


@pytest.mark.parametrize(
    ("module", "function_name", "corrupt", "quantity"),
    [
        (execute, "compute_scores", corrupt_scores, "Scores: largest gap in logit"),
        (optimal, "match_scores", corrupt_sets, "Total distance: no worse than R's sets"),
        (within_sets, "fit_within_sets", corrupt_error, "Our sets: clustered error"),
    ],
)
def test_verification_detects_corrupted_stage(
    monkeypatch, tmp_path, module, function_name, corrupt, quantity
):
    function = getattr(module, function_name)

    def call_and_corrupt(*arguments, **keywords):
        return corrupt(function(*arguments, **keywords), *arguments)

    monkeypatch.setattr(module, function_name, call_and_corrupt)
    verification = verify_against_r(
        build_flat_study(generate_people(200), preset="paper"), tmp_path
    )
    assert not verification.passed
    assert quantity in [row.quantity for row in verification.rows if not row.agrees]


def test_verification_rejects_study_too_large_for_dense_matching(tmp_path):
    with pytest.raises(LimitError, match="too large for dense matching"):
        verify_against_r(build_flat_study(generate_people(30_000)), tmp_path)
