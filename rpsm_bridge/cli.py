"""The `rpsm` command. Imports are lazy, so that `--help` is quick."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated
lazy from dataclasses import replace
lazy from importlib.util import LazyLoader, find_spec, module_from_spec
lazy from tempfile import TemporaryDirectory

import typer
lazy import numpy as np

from rpsm_bridge import errors
from rpsm_bridge.runtime.progress import show_progress
from rpsm_bridge.runtime.version import __version__
lazy from rpsm_bridge.api.design import compare_designs, estimate_effects, fit_design
lazy from rpsm_bridge.api.result import Result
lazy from rpsm_bridge.api.run import run as run_study
lazy from rpsm_bridge.api.stages import covariate_table
lazy from rpsm_bridge.bridge.doctor import examine_installation
lazy from rpsm_bridge.bridge.session import skip_r_finalizers, start_r_in_background
lazy from rpsm_bridge.data.audit import audit
lazy from rpsm_bridge.data.drafting.draft import draft_study
lazy from rpsm_bridge.experiments import demo, reproduce
lazy from rpsm_bridge.experiments.verify import verify_against_r
lazy from rpsm_bridge.pipeline.loading import load_study
lazy from rpsm_bridge.plan.build import build_plan
lazy from rpsm_bridge.plan.covariates import check_exclusions
lazy from rpsm_bridge.report.causal_graph import plot_causal_graph
lazy from rpsm_bridge.report.plan import format_plan
lazy from rpsm_bridge.report.text import format_comparison, format_paragraph
lazy from rpsm_bridge.results import outputs, storage
lazy from rpsm_bridge.runtime import parallel
lazy from rpsm_bridge.study import Study
lazy from rpsm_bridge.variables.cost import check_cost, count_walks
lazy from rpsm_bridge.variables.graph import build_graph

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
EXIT_CODES = {
    errors.StudyError: 3,
    errors.DataError: 4,
    errors.DesignError: 5,
    errors.LimitError: 6,
    errors.BridgeError: 7,
}


class Preset(StrEnum):
    default = "default"
    paper = "paper"


class Estimand(StrEnum):
    ATT = "ATT"
    ATC = "ATC"
    ATE = "ATE"
    ATO = "ATO"


OutputDirectory = Annotated[
    Path, typer.Option(metavar="DIR", help="The directory for the results.")
]
ReportFlag = Annotated[bool, typer.Option(help="Also write report.html.")]
StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")]
PresetOption = Annotated[
    Preset | None, typer.Option(case_sensitive=False, help="Overrides the study's preset.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Distribute the work over this Dask cluster.")
]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"rpsm_bridge {__version__}")
        raise typer.Exit


@app.callback()
def _parse_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Relational propensity score matching. New here? Try `rpsm demo`."""


@app.command("run")
def run_analysis(
    file: StudyFile,
    out: OutputDirectory,
    preset: PresetOption = None,
    report: ReportFlag = True,
    scheduler: Scheduler = None,
) -> None:
    """Match, test, and save the results."""
    study = _read_study(file, preset, start_r=True)  # R starts before the next line's imports.
    _save_result(run_study, study, out, report, scheduler)


@app.command("design")
def save_design(
    file: StudyFile,
    out: OutputDirectory,
    preset: PresetOption = None,
    report: ReportFlag = True,
    scheduler: Scheduler = None,
) -> None:
    """Match and check balance without reading any outcome."""
    study = _read_study(file, preset, start_r=True)
    _save_result(fit_design, study, out, report, scheduler)


@app.command("effects")
def save_effects(
    file: StudyFile,
    design: Annotated[Path, typer.Option(metavar="DIR", help="The output of `rpsm design`.")],
    out: OutputDirectory,
    preset: PresetOption = None,
    report: ReportFlag = True,
    scheduler: Scheduler = None,
) -> None:
    """Estimate the effects under a saved design."""
    if out.resolve() == design.resolve():
        raise errors.RpsmError(f"`--out` would replace the design in {design}. Choose another.")
    study = _read_study(file, preset)
    _save_result(partial(estimate_effects, design), study, out, report, scheduler)


@app.command("compare")
def print_comparison(
    file: StudyFile,
    estimand: Annotated[Estimand, typer.Option(case_sensitive=False)] = Estimand.ATT,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a .csv or .parquet file.")
    ] = None,
) -> None:
    """Compare the design methods by balance and effective size."""
    study = _read_study(file, start_r=True)
    if out:
        outputs.check_file_destination(out, (".csv", ".parquet"), study.model_dump(mode="json"))
    table = compare_designs(study, estimand=estimand.value, progress=True)
    if out:
        storage.save_table(table, out)
    print(format_comparison(table))


@app.command("paths")
def list_paths(file: StudyFile) -> None:
    """List the covariates that would be built, why, and their cost."""
    study = _read_study(file)
    plan = build_plan(study, validate=False)
    check_exclusions(plan.covariate_rule)
    with show_progress():
        plan, state = load_study(study, plan)
        dataset = state.dataset
        graph = build_graph(dataset, plan.covariates.paths)
        costs = count_walks(graph, plan.covariates)
    print(format_plan(plan.covariates, costs, dataset))
    check_cost(graph, costs, dataset)


@app.command("covariates")
def write_covariates(
    file: StudyFile,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .csv or .parquet file.")],
    scheduler: Scheduler = None,
) -> None:
    """Write the unit key and every covariate."""
    study = _read_study(file)
    outputs.check_file_destination(out, (".csv", ".parquet"), study.model_dump(mode="json"))
    with show_progress(), parallel.connect_scheduler(scheduler):
        table = covariate_table(study)
        storage.save_table(table, out)
    print(f"Wrote {len(table):,} rows and {table.shape[1]:,} columns to {out}.")


@app.command("check")
def check_study(
    file: StudyFile,
    figure: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Where to draw the graph. [default: STUDY-graph.png]"),
    ] = None,
) -> None:
    """Audit the data, and check the covariates against any declared dependencies."""
    study = _read_study(file)
    plan = build_plan(study, validate=False)
    check_exclusions(plan.covariate_rule)
    figure = figure or file.with_name(f"{file.stem}-graph.png")
    if plan.causal_check:
        settings = study.model_dump(mode="json")
        outputs.check_file_destination(figure, (".png", ".svg", ".pdf"), settings)
    data_audit = audit(study)
    print(data_audit.summary())
    if not (causal_check := plan.causal_check):
        print("\nDeclare `dependencies` to have the covariates checked as well.")
        raise typer.Exit(bool(data_audit.problems))
    print(
        "\nCausal model",
        *(format_paragraph(f"  {finding}", "  ") for finding in causal_check.findings),
        sep="\n",
    )
    outputs.save_file(figure, partial(plot_causal_graph(causal_check.diagram).savefig, dpi=150))
    print(f"  The graph is drawn in {figure}.")
    raise typer.Exit(
        bool(data_audit.problems or causal_check.descendants or not causal_check.closed)
    )


@app.command("init")
def write_draft(
    source: Annotated[str, typer.Argument(help="A directory, a workbook, a SQLite file or a URL.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The draft.")] = Path("study.yaml"),
    encoding: Annotated[str | None, typer.Option(help="That of CSV files, if not UTF-8.")] = None,
) -> None:
    """Draft a study file from your tables."""
    if out.exists(follow_symlinks=False):
        raise errors.RpsmError(f"{out} already exists. Give the draft another name with `--out`.")
    text = draft_study(source, out.parent, encoding=encoding)
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(text, encoding="utf-8")
    print(f"Wrote {out}. Check its guesses, fill in the question, then use `rpsm check {out}`.")


@app.command("verify")
def verify_study(
    file: StudyFile,
    preset: PresetOption = None,
    keep: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new directory for the R script's files.")
    ] = None,
) -> None:
    """Compare the study's numbers with glm, dense fullmatch and lm in plain R."""
    study = _read_study(file, preset)
    if keep:
        keep.mkdir(parents=True)
    with show_progress(), TemporaryDirectory() as temporary_directory:
        verification = verify_against_r(study, keep or Path(temporary_directory))
    print(verification.format_summary())
    raise typer.Exit(not verification.passed)


@app.command("reproduce")
def reproduce_paper(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A run resumes from this directory.")],
    skeleton: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Foursquare-shaped CSV files. [default: generated]"),
    ] = None,
    trials: Annotated[int | None, typer.Option(min=1, max=100_000, help="[default: 100]")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="A small run of about a minute.")] = False,
    workers: Annotated[int | None, typer.Option(min=1, help="[default: one per core]")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    scheduler: Scheduler = None,
) -> None:
    """Repeat the paper's three experiments."""
    protocol = reproduce.QUICK if quick else reproduce.Protocol()
    protocol = replace(protocol, trials=trials or protocol.trials, seed=seed)
    with show_progress(), parallel.connect_scheduler(scheduler):
        rates = reproduce.reproduce_experiments(
            out, protocol, skeleton, workers or parallel.get_core_count()
        )
    print(f"{reproduce.format_summary(rates)}\n\nTables and figures are in {out}.")


@app.command("demo")
def run_demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Its directory.")] = Path("rpsm-demo"),
) -> None:
    """Write and run a generated study whose true effect is known."""
    with show_progress():
        study = _read_study(demo.write_demo(out))
        storage.check_destination(out / "result", study.model_dump(mode="json"))
        result = run_study(study)
        result.save(out / "result")
        comparison = demo.format_comparison(study, result)
    print(f"{result.summary()}\n\n{comparison}\n")
    print(f"Open {out / 'result' / 'report.html'}, or edit {out / 'study.yaml'} and run it again:")
    print(f"  rpsm run {out / 'study.yaml'} --out {out / 'result'}")


@app.command("doctor")
def check_installation() -> None:
    """Show the state of R, rpy2 and optmatch."""
    for line in examine_installation():
        print(line, flush=True)


def _save_result(
    analyse_study: Callable[[Study], Result],
    study: Study,
    directory: Path,
    report: bool,
    scheduler: str | None,
) -> None:
    storage.check_destination(directory, study.model_dump(mode="json"))
    with show_progress(), parallel.connect_scheduler(scheduler):
        result = analyse_study(study)
        result.save(directory, report=report)
    skip_r_finalizers()
    print(f"{result.summary()}\n\nSaved in {directory}{'; open report.html' if report else ''}.")


def _read_study(file: Path, preset: Preset | None = None, *, start_r: bool = False) -> Study:
    if start_r:
        start_r_in_background()
    _defer_unused_modules()
    study = Study.from_yaml(file)
    return study.replace(preset=preset.value) if preset else study


def _configure_interpreter() -> None:
    """Apply the process-wide settings that shorten start-up, which a library must not change."""
    # Searching the libraries' many objects for garbage would take a fifth of a small run.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    # Idle BLAS threads spin for 2^28 cycles by default, on the core that R needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")


def _defer_unused_modules() -> None:
    """Keep SciPy and Numba from importing modules that no command uses."""
    sys.modules.setdefault("coverage", None)  # type: ignore[arg-type]
    # SciPy runs `from numpy import *`.
    for name in ("f2py", "testing"):
        if name not in vars(np) and (spec := find_spec(f"numpy.{name}")) and spec.loader:
            spec.loader = LazyLoader(spec.loader)
            module = sys.modules[spec.name] = vars(np)[name] = module_from_spec(spec)
            spec.loader.exec_module(module)


def main() -> None:
    _configure_interpreter()
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app()
    except (errors.RpsmError, OSError, MemoryError) as error:
        print(f"Error: {str(error) or 'out of memory'}", file=sys.stderr)
        sys.exit(EXIT_CODES.get(type(error), 1))  # type: ignore[arg-type]
    except SystemExit as system_exit:
        if system_exit.code == 130:  # A normal exit would wait for R to finish its solve.
            print("Interrupted.", file=sys.stderr, flush=True)
            os._exit(130)
        raise
