"""How often the balance check beyond `hops: 2` flags a world with causes at 2 or at 4 hops."""

import argparse
from pathlib import Path

import numpy as np
from calibration_worlds import DEFAULT_USER_COUNT, simulate_paper_world
from markdown_table import print_header, print_row

from rpsm_bridge import World, run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skeleton", type=Path, help="a directory of Foursquare-shaped CSV files")
    parser.add_argument("--trials", type=int, default=100)
    options = parser.parse_args()
    source = options.skeleton or DEFAULT_USER_COUNT
    print_header(("World", "Trials", "Flagged"))
    for hops in (2, 4):
        studies = (
            simulate_paper_world(source, World(hops=hops), np.random.default_rng(seed), 0.0)
            for seed in range(options.trials)
        )
        flagged_count = sum(run(study).beyond["flagged"] for study in studies)
        print_row([f"World{hops}", options.trials, flagged_count])


if __name__ == "__main__":
    main()
