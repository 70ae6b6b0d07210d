"""A whole study under the paper preset, beside the plain-R recipe."""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import yaml
from measure import (
    RPSM,
    Row,
    call_in_subprocess,
    measure_command,
    measure_function,
    measure_r_recipe,
)
from scipy.special import expit

from rpsm_bridge import Simulator, Study, World
from rpsm_bridge.experiments.foursquare import build_foursquare_settings
from rpsm_bridge.experiments.worlds import add_simulated_columns
from rpsm_bridge.pipeline.execute import execute_plan
from rpsm_bridge.plan.build import build_plan
from rpsm_bridge.variables.features import iterate_features


def write_study(tables, directory):
    """The paper's World4 with a latent hometown cause and a true effect of 1, as CSV files.

    At the paper's full strength the logit's standard deviation is about 7, and R's `glm` diverges.
    """
    study = Study(**build_foursquare_settings(tables))
    dataset = Simulator(study).dataset(World(hops=4, latent=True, strength=0.25), effect=1)
    simulated_tables = add_simulated_columns(
        {"User": tables["users"], "Place": tables["places"]}, study, dataset
    )
    directory.mkdir(exist_ok=True)
    for name, table in (
        tables | {"users": simulated_tables["User"], "places": simulated_tables["Place"]}
    ).items():
        table.to_csv(directory / f"{name}.csv", index=False)
    settings = build_foursquare_settings({name: f"{name}.csv" for name in tables}) | {"hops": 4}
    (directory / "study.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    return directory / "study.yaml"


def build_unit_table(state):
    """Return the features with undefined values at the mean, the town, treatment and outcome."""
    dataset, table = state.dataset, state.covariates
    values = pd.DataFrame(
        {f"x{index}": feature.values for index, feature in enumerate(iterate_features(table))}
    )
    (town,) = (column.values for column in table.columns if column.kind == "identifier")
    units = {"town": town, "treated": dataset.units.treated, "outcome": dataset.units.outcomes[0]}
    return values.fillna(values.mean()).assign(**units)


def measure_paper_stages(file, csv_path):
    """Time the stages that the R recipe covers, and write its input to `csv_path`."""
    plan = build_plan(Study.from_yaml(file).replace(preset="paper"))
    inference = replace(plan.inference, estimators=("within sets",), network_errors=False)
    plan = replace(plan, inference=inference)
    state = execute_plan(plan, until="covariates")
    build_unit_table(state).to_csv(csv_path, index=False)

    def run_stages():
        return execute_plan(plan, until="effects", state=state).scores.logit

    run_stages()
    return measure_function(run_stages)


def generate_rows(tables, temporary_directory):
    file = write_study(tables, temporary_directory / "study")
    measurement = call_in_subprocess(measure_paper_stages, file, temporary_directory / "units.csv")
    recipe = measure_r_recipe("study", temporary_directory / "units.csv")
    # A diverging logit has no finite limit, so compare probabilities.
    expected_scores = np.loadtxt(temporary_directory / "units.csv.scores")
    agrees = np.allclose(expit(measurement.result), expit(expected_scores), atol=1e-5)
    yield Row("Score, match and test", "glm, fullmatch, lm", measurement, recipe, 100, agrees)
    command = (
        RPSM,
        "run",
        file,
        "--out",
        temporary_directory / "result",
        "--preset",
        "paper",
        "--no-report",
    )
    command_time = measure_command(*command, repeats=3)
    yield Row("rpsm run --no-report", "glm, fullmatch, lm", command_time, recipe, 15, None)
    pandas = measure_command(sys.executable, "-c", "import pandas", repeats=7)
    for task_name, start_command in (
        ("rpsm --help", (RPSM, "--help")),
        ("import rpsm_bridge", (sys.executable, "-c", "import rpsm_bridge")),
    ):
        yield Row(
            task_name, "import pandas", measure_command(*start_command, repeats=7), pandas, 1, None
        )
