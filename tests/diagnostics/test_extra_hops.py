import numpy as np
import pandas as pd

from rpsm_bridge import run
from tests.studies import build_demo_study, build_flat_study, build_link, generate_people


def test_extra_hop_check_flags_too_few_hops():
    result = run(build_demo_study(2000, blocking=False, hops=0))
    assert result.beyond["flagged"]
    assert "Try `hops: 2`" in " ".join(result.summary().split())


def test_extra_hop_check_skips_paths_above_walk_limit():
    result = run(build_demo_study(blocking=False, sensitivity={"extra_hop_walks": 0}))
    assert result.beyond["skipped"]
    assert not result.balance.beyond.any()


def test_extra_hop_check_builds_the_lists_that_only_a_longer_path_burns():
    table, generator = generate_people(), np.random.default_rng(0)
    others = table.id + generator.integers(1, 400, 400)
    links = pd.DataFrame({"a": table.id, "b": others % 400, "years": generator.normal(size=400)})
    relationships = {
        "Friends": build_link(
            links.assign(b=(links.a + 1) % 400), "P", "a", "P", "b", symmetric=True
        ),
        "ReportsTo": build_link(
            links, "P", "a", "P", "b", symmetric=False, cardinality="many-to-one"
        ),
    }
    study = build_flat_study(table, relationships=relationships, hops=4, blocking=False)
    beyond = run(study.replace(confounders=["P.x", "ReportsTo.years"])).beyond
    assert (beyond["skipped"], beyond["n_covariates"] > 0) == ([], True)
