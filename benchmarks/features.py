"""The time of every feature at two sizes, through Python, the command line and R.

The tables are unlike those of the other benchmarks: text keys, directed nominations within
schools, categories and missing values. Python's time is that of a session that has run before.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import yaml
from markdown_table import print_header, print_row
from measure import RPSM, measure_command

from rpsm_bridge import Study, run
from rpsm_bridge.bridge.locate import locate_r_home

SCHOOL_SIZE, YEAR_COUNT = 40, 5
FRIENDS = "[Pupil, Names:out, Pupil]"
CONFOUNDERS = ["Pupil.Income", "Pupil.Track", "Club.Fee"]
FEATURES = {
    "Default": {},
    "Paper preset": {"preset": "paper"},
    "4 hops": {"hops": 4},
    "Median and mode": {"aggregates": ["median", "mode"]},
    "Derived variables": {
        "variables": {"Pupil.RichFriends": f"mean({FRIENDS}.Income > 1)"},
        "confounders": [*CONFOUNDERS, "Pupil.RichFriends"],
        "population": "Income > 0.2",
    },
    "Missing confounder": {"confounders": [*CONFOUNDERS, "Pupil.Reading"]},
    "Estimands and subgroups": {
        "effects": {"estimands": ["ATT", "ATE"], "subgroups": ["Pupil.Track"]}
    },
    "Permutations": {"effects": {"permutations": 999}},
    "Survival": {"outcome": {"time": "Pupil.Days", "event": "Pupil.Left"}},
    "Clusters and weights": {
        "cluster": "[Pupil, Attends, School].id",
        "sampling_weights": "Pupil.Weight",
    },
    "Spillover": {"spillover": {"path": FRIENDS}},
    "Treated schools": {"treatment": "School.Programme"},
    "Treated clubs": {"treatment": "Club.Coached"},
    "Sweep": {"sensitivity": {"sweep": True}},
    "Pairs": {"matching": {"method": "pair"}},
    "Exact schools, caliper": {
        "matching": {"exact": ["[Pupil, Attends, School].id"], "caliper": 0.5}
    },
    "Nearest": {"matching": {"method": "nearest"}},
    "Subclass": {"matching": {"method": "subclass"}},
    "Coarsened exact": {"matching": {"method": "cem"}, "hops": 0, "confounders": CONFOUNDERS[:2]},
    "Entropy": {"matching": {"method": "entropy"}},
    "Panel": {
        "entities": {"Year": {"table": "years.csv", "panel": {"unit": "pupil", "time": "year"}}},
        "relationships": {},
        "variables": {"Year.Earlier": "lag(Score)"},
        "treatment": "Year.Tutored",
        "outcome": "Year.Score",
        "confounders": ["Year.Income", "Year.Earlier"],
        "population": "year > 0",
    },
}


def write_tables(pupil_count, directory):
    generator, index = np.random.default_rng(0), np.arange(pupil_count)
    draw_binary = partial(generator.integers, 0, 2)
    school_count, club_count = pupil_count // SCHOOL_SIZE, pupil_count // 10
    keys = np.char.add("P-", generator.permutation(pupil_count).astype(str))
    income = generator.lognormal(size=pupil_count)
    tutored = 1 * (generator.logistic(size=pupil_count) < np.log(income) - 0.7)
    score = np.log(income) + 0.3 * tutored + generator.normal(size=pupil_count)
    pupils = pd.DataFrame({"pupil": keys, "Income": income, "Tutored": tutored, "Score": score})
    senders = generator.integers(0, pupil_count, 4 * pupil_count)
    offsets = senders + generator.integers(1, SCHOOL_SIZE, len(senders))
    receivers = senders // SCHOOL_SIZE * SCHOOL_SIZE + offsets % SCHOOL_SIZE
    memberships = generator.integers(0, [pupil_count, club_count], (2 * pupil_count, 2))
    tables = {
        "pupils": pupils.assign(
            school=index // SCHOOL_SIZE,
            Track=generator.choice(["arts", "science", "trade"], pupil_count),
            Reading=np.where(generator.random(pupil_count) < 0.1, np.nan, income + np.sin(index)),
            Days=generator.exponential(np.exp(score / 4)),
            Left=draw_binary(pupil_count),
            Weight=generator.uniform(0.5, 2, pupil_count),
        ),
        "years": pupils.assign(pupil=keys[index // YEAR_COUNT], year=index % YEAR_COUNT),
        "schools": pd.DataFrame(
            {"school": range(school_count), "Programme": draw_binary(school_count)}
        ),
        "clubs": pd.DataFrame(
            {
                "club": range(club_count),
                "Fee": generator.gamma(2, size=club_count),
                "Coached": draw_binary(club_count),
            }
        ),
        "names": pd.DataFrame({"pupil": keys[senders], "friend": keys[receivers]}),
        "joins": pd.DataFrame({"pupil": keys[memberships[:, 0]], "club": memberships[:, 1]}),
    }
    for name, table in tables.items():
        table.to_csv(directory / f"{name}.csv", index=False)


def write_study(feature, directory):
    def build_link(table, entity, column, cardinality="many-to-many", **settings):
        ends = {
            "from": {"entity": "Pupil", "column": "pupil"},
            "to": {"entity": entity, "column": column},
        }
        return {"table": f"{table}.csv", **ends, "cardinality": cardinality, **settings}

    settings = {
        "entities": {
            name: {"table": f"{name.lower()}s.csv", "key": name.lower()}
            for name in ("Pupil", "School", "Club")
        },
        "relationships": {
            "Names": build_link("names", "Pupil", "friend", symmetric=False),
            "Joins": build_link("joins", "Club", "club"),
            "Attends": build_link("pupils", "School", "school", "many-to-one"),
        },
        "treatment": "Pupil.Tutored",
        "outcome": "Pupil.Score",
        "confounders": CONFOUNDERS,
    }
    (file := directory / "study.yaml").write_text(yaml.safe_dump(settings | FEATURES[feature]))
    return file


def measure_python(file):
    start_time = time.perf_counter()
    run(Study.from_yaml(file))
    return time.perf_counter() - start_time


def measure_commands(file):
    """Return the seconds of the command, which also saves a report, and of R's `rpsm()`."""
    rscript = (locate_r_home() / "bin" / "Rscript", "-e")
    with TemporaryDirectory() as output_directory:
        commands = (
            (RPSM, "run", file, "--out", output_directory),
            (*rscript, "invisible(rpsmbridge::rpsm(commandArgs(TRUE)))", file),
        )
        return [measure_command(*command).seconds for command in commands]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--units", type=int, default=200_000, help="ten times the smaller size")
    parser.add_argument("--python-only", action="store_true")
    parser.add_argument("features", nargs="*", choices=FEATURES, metavar="FEATURE")
    options = parser.parse_args()
    sizes = options.units // 10, options.units
    interfaces = ["Python"] + ["command", "R"] * (not options.python_only)
    print_header(["Seconds", *(f"{name}, {size:,}" for size in sizes for name in interfaces)])
    with TemporaryDirectory() as small, TemporaryDirectory() as large:
        directories = Path(small), Path(large)
        for size, directory in zip(sizes, directories, strict=True):
            write_tables(size, directory)
        for feature in options.features or FEATURES:
            files, cells = [write_study(feature, directory) for directory in directories], []
            measure_python(files[0])
            for file in files:
                cells += [
                    measure_python(file),
                    *([] if options.python_only else measure_commands(file)),
                ]
            print_row([feature, *(f"{seconds:.1f}" for seconds in cells)])


if __name__ == "__main__":
    main()
