"""Print BART's ATT for one ACIC setting as JSON. Usage: python acic_bart.py DIRECTORY SETTING.

The script imports nothing from rpsm_bridge, so that any interpreter with stochtree can run it.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from stochtree import BARTModel


def main() -> None:
    directory, setting = Path(sys.argv[1]), sys.argv[2]
    covariates = pd.get_dummies(pd.read_csv(directory / "covariates.csv", index_col=0), dtype=float)
    outcomes = pd.read_csv(directory / "outcomes.csv", index_col=0)
    features = covariates.assign(treatment=outcomes[f"z_{setting}"]).to_numpy(float)
    treated = features[features[:, -1] == 1]
    counterfactual = np.column_stack([treated[:, :-1], np.zeros(len(treated))])
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    model = BARTModel()
    model.sample(
        X_train=features,
        y_train=outcomes[f"y_{setting}"].to_numpy(),
        X_test=np.vstack([treated, counterfactual]),
        general_params={"random_seed": 0},
    )
    treated_draws, control_draws = np.split(model.y_hat_test, 2)
    att_draws = (treated_draws - control_draws).mean(axis=0)
    result = {
        "estimate": att_draws.mean(),
        "conf_low": np.quantile(att_draws, 0.025),
        "conf_high": np.quantile(att_draws, 0.975),
        "seconds": time.perf_counter() - start_time,
        "cpu_seconds": time.process_time() - start_cpu_time,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
