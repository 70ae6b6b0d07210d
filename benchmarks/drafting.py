"""Compare the CPU time of `rpsm init` with that of reading the same tables.

Usage: python benchmarks/drafting.py DIRECTORY...
"""

import sys
import time
from functools import partial
from pathlib import Path
from timeit import timeit

from rpsm_bridge.data.drafting.draft import draft_study
from rpsm_bridge.data.readers.r_files import read_r, read_r_data
from rpsm_bridge.data.readers.sources import get_reader, read_table
from rpsm_bridge.study.tables import TableSpec


def read_directory(directory: Path) -> None:
    for path in directory.iterdir():
        if get_reader(path) is read_r:
            read_r_data(path)
        elif get_reader(path) and path.suffix != ".txt":
            read_table(TableSpec(table=path), None, path.name)


def main() -> None:
    for directory in map(Path, sys.argv[1:]):
        tasks = partial(read_directory, directory), partial(draft_study, str(directory), directory)
        # Alternating the tasks exposes both to the same load from other processes.
        runs = [
            [timeit(task, timer=time.process_time, number=1) for task in tasks] for _ in range(9)
        ]
        read_seconds, draft_seconds = map(min, zip(*runs, strict=True))
        print(
            f"{directory.name}: read {read_seconds:.3f} s, draft {draft_seconds:.3f} s, "
            f"ratio {draft_seconds / read_seconds:.2f}"
        )


if __name__ == "__main__":
    main()
