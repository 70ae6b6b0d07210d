"""What a fit of the exposure passes to the diagnostics."""

from dataclasses import dataclass

from rpsm_bridge.design.recipients import Recipients
from rpsm_bridge.runtime.arrays import Bools, Floats


@dataclass(frozen=True, kw_only=True)
class ExposureFit:
    """The arrays have an entry per row of `recipients`. `shocks` is the exposure's instrument.

    The `net_` arrays are net of the controls and of the recipient's own treatment.
    """

    recipients: Recipients
    has_neighbours: Bools
    outcome: Floats
    exposure: Floats
    shocks: Floats
    net_outcome: Floats
    net_exposure: Floats
    net_shocks: Floats
    term_names: tuple[str, ...]

    @property
    def naive_slope(self) -> float:
        """The least-squares slope of the outcome on the exposure alone."""
        centred = self.exposure - self.exposure.mean()
        return float(centred @ self.outcome / (centred @ centred))
