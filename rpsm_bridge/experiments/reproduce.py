"""The experiments of the paper's Sections 4.1 to 4.3."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from rpsm_bridge.data.writing import write_csv
from rpsm_bridge.errors import StudyError
from rpsm_bridge.experiments.figures import plot_experiment
from rpsm_bridge.experiments.foursquare import TABLES, build_foursquare_settings, generate_skeleton
from rpsm_bridge.experiments.rates import compute_error_rates
from rpsm_bridge.experiments.trials import EXPERIMENTS, Trial, run_trial
from rpsm_bridge.experiments.worlds import WORLDS, load_skeleton
from rpsm_bridge.runtime.parallel import map_tasks
from rpsm_bridge.runtime.version import __version__
from rpsm_bridge.study import Study


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """`users` sizes the generated skeleton, when no directory of tables is given."""

    trials: int = 100
    complexities: tuple[int, ...] = tuple(range(1, 11))
    users: int = 5_357
    seed: int = 0


QUICK = Protocol(trials=12, complexities=(1, 3, 10), users=2_000)


def reproduce_experiments(
    output_directory: Path, protocol: Protocol, skeleton_directory: Path | None, workers: int
) -> pd.DataFrame:
    """Run the trials that have no checkpoint yet, then write the tables and figures."""
    tables = (
        {name: skeleton_directory / f"{name}.csv" for name in TABLES}
        if skeleton_directory
        else generate_skeleton(protocol.users, seed=protocol.seed)
    )
    study = Study(**build_foursquare_settings(tables))
    dataset = load_skeleton(study)
    checkpoint_directory = output_directory / "trials"
    _check_checkpoint_settings(
        checkpoint_directory, {**asdict(protocol), "trials": None, "data": dataset.hashes}
    )
    files = {
        Trial(world, index, protocol.seed, protocol.complexities): checkpoint_directory
        / f"{world}_{index}.json"
        for index in range(protocol.trials)
        for world in WORLDS
    }
    pending = [trial for trial, file in files.items() if not file.exists()]
    results = map_tasks(
        run_trial, pending, shared=(study, dataset), description="Trials", processes=workers
    )
    for trial, rows in zip(pending, results, strict=True):
        _write_atomically(files[trial], json.dumps(rows))
    trials = pd.DataFrame([row for file in files.values() for row in json.loads(file.read_text())])
    rates = compute_error_rates(trials, ["world", "method", "complexity"], study.alpha)
    table = pd.concat(
        rates[rates.world.isin(experiment.worlds) & rates.method.isin(experiment.methods)].assign(
            experiment=name
        )
        for name, experiment in EXPERIMENTS.items()
    )[["experiment", *rates.columns]]
    write_csv(trials, output_directory / "trials.csv")
    write_csv(table, output_directory / "error_rates.csv")
    _write_figures(table, study.alpha, output_directory)
    return table


def _write_figures(rates: pd.DataFrame, alpha: float, output_directory: Path) -> None:
    for name, experiment in EXPERIMENTS.items():
        figure = plot_experiment(rates[rates.experiment == name], experiment, alpha)
        figure.savefig(output_directory / f"{name}.png", dpi=110)


def format_summary(rates: pd.DataFrame) -> str:
    """Format the false positives at complexity 1, and the total number of refusals."""
    cells = rates[rates.error == "false positive"].drop_duplicates(
        ["world", "method", "complexity"]
    )
    grid = cells[cells.complexity == 1].pivot(index="world", columns="method", values="rate")
    grid = grid.rename_axis(index=None, columns=None)
    return (
        f"False positives at complexity 1\n\n"
        f"{grid.to_string(float_format='{:.0%}'.format, na_rep='-')}\n\n"
        f"{cells.refused.sum():,} of {cells.trials.sum():,} analyses were refused."
    )


def _check_checkpoint_settings(directory: Path, settings: dict[str, object]) -> None:
    """Raise if `directory` holds trials from other `settings`; otherwise record them."""
    file, text = directory / "settings.json", json.dumps({**settings, "version": __version__})
    if file.exists() and file.read_text() != text:
        raise StudyError(
            f"{directory} holds trials from other data, settings or another version. "
            "Choose a new `--out` directory."
        )
    directory.mkdir(parents=True, exist_ok=True)
    _write_atomically(file, text)


def _write_atomically(file: Path, text: str) -> None:
    temporary_file = file.with_suffix(".partial")
    temporary_file.write_text(text)
    temporary_file.replace(file)
