"""Default estimates on LaLonde, NHEFS and RHC, beside reference values."""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from markdown_table import print_header, print_row

from rpsm_bridge import Study, run

COLUMNS = ("Study", "Term", "Estimate", "Standard error", "95% interval", "Reference")
LALONDE_CONFOUNDERS = "age education black hispanic married nodegree re74 re75 u74 u75"
NHEFS_CONFOUNDERS = "sex race age education smokeintensity smokeyrs exercise active wt71"
RHC_NON_CONFOUNDERS = "ptid swang1 sadmdte dschdte dthdte lstctdte death dth30 t3d30 adld3p urin1"


class PublicStudy(NamedTuple):
    """`references` has a text per term. They are published or recomputed values."""

    name: str
    study: Study
    references: dict[str, str]


def build_study(
    table: pd.DataFrame, key: str, treatment: str, outcome: str, confounders: Iterable[str]
) -> Study:
    return Study(
        entities={"Person": {"table": table, "key": key}},
        treatment=f"Person.{treatment}",
        outcome=f"Person.{outcome}",
        confounders=[f"Person.{name}" for name in confounders],
        effects={"estimands": ["ATT", "ATE"]},
        alpha=0.05,
    )


def load_studies(directory: Path) -> Iterator[PublicStudy]:
    trainees = pd.read_csv(directory / "lalonde" / "ldw_experiment.csv").query("treat == 1")
    for controls, entropy_att in (("CPS", "1,406"), ("PSID", "2,425")):
        control_rows = pd.read_csv(directory / "lalonde" / f"{controls.lower()}1_controls.csv")
        table = pd.concat([trainees, control_rows], ignore_index=True)
        yield PublicStudy(
            f"LaLonde, {controls}",
            build_study(table, "id", "treat", "re78", LALONDE_CONFOUNDERS.split()),
            {"ATT": f"experiment 1,794 (SE 671); entropy balancing {entropy_att}"},
        )
    table = pd.read_csv(directory / "nhefs" / "nhefs.csv")
    yield PublicStudy(
        "NHEFS",
        build_study(table, "seqn", "qsmk", "wt82_71", NHEFS_CONFOUNDERS.split()),
        {},
    )
    table = pd.read_csv(directory / "rhc" / "rhc.csv", index_col=0).fillna({"cat2": "No diagnosis"})
    confounders = table.columns.drop(RHC_NON_CONFOUNDERS.split())
    yield PublicStudy(
        "RHC",
        build_study(table, "ptid", "swang1", "dth30", confounders).replace(treated="RHC"),
        {
            **dict.fromkeys(("within sets", "adjusted"), "overlap weights 0.0641 (SE 0.0151)"),
            "ATT": "odds weights 0.0540 (SE 0.0215)",
            "ATE": "inverse probability weights 0.0550 (SE 0.0174)",
        },
    )


def format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="has the directories lalonde, nhefs and rhc")
    options = parser.parse_args()
    print_header(COLUMNS)
    for name, study, references in load_studies(options.directory):
        result = run(study, diagnostics=False)
        for row in result.tidy().drop_duplicates("term").itertuples():
            term = f"{row.term} (primary)" if row.term == result.primary_term else row.term
            numbers = row.estimate, row.std_error, row.conf_low, row.conf_high
            estimate, error, low, high = map(format_number, numbers)
            cells = (
                ("refused", "", "")
                if pd.isna(row.estimate)
                else (estimate, error, f"{low} to {high}")
            )
            print_row([name, term, *cells, references.get(row.term, "")])


if __name__ == "__main__":
    main()
