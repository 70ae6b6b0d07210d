"""Times rpsm_bridge beside its peers in one run, and checks that the results agree."""

import argparse
import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import aggregates
import derived
import double_ml
import matching
import pandas as pd
import scale
import studies

from rpsm_bridge import generate_skeleton
from rpsm_bridge.experiments.foursquare import TABLES

COMPARISONS = {
    "matching": matching.generate_rows,
    "aggregates": aggregates.generate_rows,
    "derived": derived.generate_rows,
    "study": studies.generate_rows,
    "doubleml": double_ml.generate_rows,
    "scale": scale.generate_rows,
}
BASELINE_COMMIT = "1b31885"  # Version 0.1.0.
LINE = "{:<38} {:>8} {:>6}  {:<19} {:>8} {:>6} {:>7} {:>7} {:<7} {}"


def print_row(row):
    ratio = row.reference.seconds / row.own.seconds
    own_cells, peer_cells = ((f"{side.seconds:.3g}", f"{side.gigabytes:.2f}") for side in row[2:4])
    conclusions = (
        "met" if ratio >= row.target else "missed",
        {None: "", True: "agree", False: "DIFFER"}[row.agrees],
    )
    ratios = f"{ratio:.1f}x", f"{row.target}x"
    print(
        LINE.format(row.work, *own_cells, row.peer, *peer_cells, *ratios, *conclusions), flush=True
    )


def export_baseline(directory):
    command = ["git", "-C", Path(__file__).parents[1], "archive", BASELINE_COMMIT]
    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(command))) as archive:
        archive.extractall(directory)
    return str(directory)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skeleton", type=Path, help="a directory of Foursquare-shaped CSV files")
    parser.add_argument(
        "parts", nargs="*", choices=[*COMPARISONS, "largest"], help="default: all but the last"
    )
    parser.add_argument("--peer-python", default=sys.executable, help="one that has DoubleML")
    options = parser.parse_args()
    parts = options.parts or list(COMPARISONS)
    tables = (
        {name: pd.read_csv(options.skeleton / f"{name}.csv") for name in TABLES}
        if options.skeleton
        else generate_skeleton(5357)
    )
    disagreements = 0
    headings = "Work", "Seconds", "GB", "Peer", "Seconds", "GB", "Ratio", "Target", "", "Results"
    print(LINE.format(*headings))
    with TemporaryDirectory() as temporary_directory:
        os.environ["RPSM_BASELINE"] = export_baseline(Path(temporary_directory) / "baseline")
        os.environ["RPSM_PEER_PYTHON"] = options.peer_python
        for name in filter(parts.__contains__, COMPARISONS):
            for row in COMPARISONS[name](tables, Path(temporary_directory)):
                print_row(row)
                disagreements += row.agrees is False
        if "largest" in parts:
            scale.print_largest_study(Path(temporary_directory))
    sys.exit(bool(disagreements))


if __name__ == "__main__":
    main()
