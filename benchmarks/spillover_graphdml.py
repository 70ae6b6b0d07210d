"""Fit graphdml to saved samples. Usage: python spillover_graphdml.py DIRECTORY TRIALS.

The script first adds samples of graphdml's own generator to DIRECTORY, and prints a JSON row per
sample. It imports nothing from rpsm_bridge, so that any interpreter with graphdml can run it.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from graphdml import GraphData, GraphDML
from graphdml.datasets import make_flu_town
from scipy.sparse import csr_array


def main() -> None:
    directory = Path(sys.argv[1])
    for seed in range(int(sys.argv[2])):
        town = make_flu_town(random_state=seed)
        np.savez(
            directory / f"flu town-{seed}.npz",
            covariates=town.data.X,
            treated=town.data.T,
            outcome=town.data.Y,
            ties=town.data.adjacency.nonzero(),
            truth=[town.truth["ade"], town.truth["ape"]],
            exposure="count",
        )
    for file in sorted(directory.glob("*.npz")):
        sample, start_time = np.load(file), time.process_time()
        ties, size = sample["ties"], len(sample["treated"])
        adjacency = csr_array((np.ones(ties.shape[1]), tuple(ties)), (size, size))
        data = GraphData(sample["covariates"], sample["treated"], sample["outcome"], adjacency)
        exposure = {"count": "sum", "share": "mean"}[str(sample["exposure"])]
        rows = GraphDML(exposure=exposure, random_state=0).fit(data).summary_frame()
        seconds = time.process_time() - start_time
        print(json.dumps({"file": file.name, "effects": [*rows.coef[:2]], "seconds": seconds}))


if __name__ == "__main__":
    main()
