"""The messages for limits on set size that no matching can meet."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

from rpsm_bridge.errors import DesignError
from rpsm_bridge.matching.sizes import SetSizes
from rpsm_bridge.runtime.arrays import Ints
from rpsm_bridge.runtime.formatting import format_count
from rpsm_bridge.study.matching import MatchingOptions


@dataclass(frozen=True)
class InfeasibilityErrors:
    """`format_location` names the strata of some units. Arguments follow `SetSizes`' groups."""

    options: MatchingOptions
    format_location: Callable[[Ints], str]

    def build_shortage_error(
        self, treated: Ints, control_count: int, find_max_treated: Callable[[], int]
    ) -> DesignError:
        """`treated` have only `control_count` permitted controls, which is too few."""
        sizes, is_pair = SetSizes.from_options(self.options), self.options.method == "pair"
        if sizes.is_transposed:
            hint = "Raise `max_controls`"
        elif sizes.min_controls > 1:
            hint = f"Lower `{'ratio' if is_pair else 'min_controls'}`"
        else:
            hint = (
                "Use full matching"
                if is_pair
                else f"`min_controls: 1/{find_max_treated()}` would match them all"
            ) + ". Or set `drop_surplus: true` to exclude the fewest treated units"
        row_noun, column_noun = _get_group_nouns(sizes)
        required_count = ceil(len(treated) * sizes.min_controls / sizes.max_treated)
        return DesignError(
            f"The match is infeasible{self.format_location(treated)}: for "
            f"{format_count(len(treated), row_noun)}, {required_count:,} {column_noun}s are needed "
            f"and {control_count:,} exist among their permitted partners. {hint}."
        )

    def build_surplus_error(
        self, controls: Ints, treated_count: int, feasible_max_controls: int
    ) -> DesignError:
        """`controls` have only `treated_count` permitted treated units, which is too few."""
        sizes = SetSizes.from_options(self.options)
        row_noun, column_noun = _get_group_nouns(sizes)
        capacity = treated_count * int(sizes.max_controls)
        setting = "min_controls: 1/" if sizes.is_transposed else "max_controls: "
        return DesignError(
            f"The match is infeasible{self.format_location(controls)}: {len(controls):,} "
            f"{column_noun}s can be matched to only {format_count(treated_count, row_noun)}, with "
            f"a capacity of {capacity:,}. `{setting}{feasible_max_controls}` would hold them all. "
            f"Or set `drop_surplus: true` to exclude "
            f"{format_count(len(controls) - capacity, column_noun)} and list them."
        )


def find_min_capacity(is_feasible: Callable[[int], bool], infeasible: int) -> int:
    """Return the smallest capacity above `infeasible` for which `is_feasible` is true."""
    while not is_feasible(2 * infeasible):
        infeasible *= 2
    return bisect_left(range(2 * infeasible), True, infeasible + 1, key=is_feasible)


def _get_group_nouns(sizes: SetSizes) -> tuple[str, str]:
    return ("control", "treated unit") if sizes.is_transposed else ("treated unit", "control")
