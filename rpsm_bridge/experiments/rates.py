"""Error rates over simulated trials."""

import numpy as np
import pandas as pd
from scipy.special import betaincinv


def compute_error_rates(trials: pd.DataFrame, by: list[str], alpha: float) -> pd.DataFrame:
    """Return a row per group and kind of error, with exact 95% intervals.

    `trials` has `p_without_effect` and `p_with_effect`, missing where there is no p-value. Such
    trials are counted under `refused`, and excluded from the rate.
    """
    parts = []
    for error, column in (
        ("false positive", "p_without_effect"),
        ("false negative", "p_with_effect"),
    ):
        p_value = trials[column].astype(float)
        is_error = p_value < alpha if error == "false positive" else p_value >= alpha
        counts = trials[by].assign(error=error, trials=1, refused=p_value.isna(), errors=is_error)
        parts.append(counts.groupby([*by, "error"], sort=False, as_index=False).sum())
    table = pd.concat(parts, ignore_index=True)
    errors, tested_count = table.errors, table.trials - table.refused
    return table.assign(
        rate=errors / tested_count,
        low=np.where(errors > 0, betaincinv(errors, tested_count - errors + 1, 0.025), 0.0),
        high=np.where(
            errors < tested_count, betaincinv(errors + 1, tested_count - errors, 0.975), 1.0
        ),
    )
