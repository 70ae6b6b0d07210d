"""Correction of p-values for the number of outcomes."""

from collections.abc import Sequence


def adjust_p_values(p_values: Sequence[float | None]) -> list[float | None]:
    """Apply Holm's step-down method. An outcome without a test still counts in the family."""
    adjusted: list[float | None] = [None] * len(p_values)
    tested = sorted((value, index) for index, value in enumerate(p_values) if value is not None)
    running_maximum = 0.0
    for rank, (value, index) in enumerate(tested):
        running_maximum = max(running_maximum, (len(p_values) - rank) * value)
        adjusted[index] = min(1.0, running_maximum)
    return adjusted
