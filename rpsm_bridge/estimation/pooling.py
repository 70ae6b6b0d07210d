"""Rubin's rules for estimates from multiply imputed data."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rpsm_bridge.estimation.types import Estimate
from rpsm_bridge.estimation.variance import add_test


def pool_estimates(estimates: Sequence[Estimate], alpha: float) -> Estimate:
    """Pool one effect, with the degrees of freedom of Barnard and Rubin (1999).

    If any imputation has no test, neither has the pooled estimate.
    """
    if untested := [estimate for estimate in estimates if estimate.p_value is None]:
        return untested[0]
    first, count = estimates[0], len(estimates)
    values, errors, complete_df = np.array(
        [(item.estimate, item.std_error, item.degrees_of_freedom) for item in estimates], float
    ).T
    values = np.log(values) if first.scale == "log" else values
    between = (1 + 1 / count) * values.var(ddof=1)
    total = np.mean(errors**2) + between
    missing_information, df = between / total, complete_df.mean()
    observed_df = (df + 1) / (df + 3) * df * (1 - missing_information)
    df = 1 / (missing_information**2 / (count - 1) + 1 / observed_df)
    error_types = [item.error_type for item in estimates]
    error_type, mean = max(error_types, key=error_types.count), float(values.mean())
    std_errors = {
        name: float(np.sqrt(np.mean([item.std_errors[name] ** 2 for item in estimates]) + between))
        for name in first.std_errors
        if all(name in item.std_errors for item in estimates)
    }
    error = float(np.sqrt(total))
    pooled = replace(
        first,
        estimate=float(np.exp(mean)) if first.scale == "log" else mean,
        std_error=error,
        error_type=error_type,
        std_errors=std_errors | ({error_type: error} if error_type else {}),
    )
    return add_test(pooled, mean, error, df, alpha)
