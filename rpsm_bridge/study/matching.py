"""Options of the matching design."""

import math
from contextlib import suppress
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from rpsm_bridge.study.coarsening import (
    DEFAULT_BINNING,
    Binning,
    LevelGroups,
    parse_cutpoints,
    parse_grouping,
)
from rpsm_bridge.study.options import Estimand, Names
from rpsm_bridge.study.section import Section

_PAIRING_OPTIONS = ("caliper", "std_caliper", "exact", "mahvars", "discard")
# The options that each method reads. Any other must keep its default.
METHOD_OPTIONS = {
    "full": (*_PAIRING_OPTIONS, "min_controls", "max_controls", "drop_surplus"),
    "pair": (*_PAIRING_OPTIONS, "ratio", "drop_surplus"),
    "nearest": (*_PAIRING_OPTIONS, "estimand", "ratio", "replace", "m_order"),
    "subclass": ("estimand", "subclass", "min_n", "discard"),
    "cem": ("estimand", "cutpoints", "grouping", "exact"),
    "entropy": ("estimand", "moments"),
}
MAX_SUBCLASSES = 1_000


class MatchingOptions(Section):
    """MatchIt's vocabulary. `min_controls` and `max_controls` count controls per treated unit."""

    method: str = "full"
    ratio: int = Field(default=1, ge=1)
    caliper: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    std_caliper: bool = True
    exact: Names = ()
    mahvars: Names = ()
    min_controls: float = Field(default=0, ge=0, allow_inf_nan=False)
    max_controls: int | float | None = Field(default=None, gt=0, allow_inf_nan=False)
    drop_surplus: bool = False
    discard: Literal["none", "both", "treated", "control"] = "none"
    estimand: Literal["ATT", "ATC", "ATE"] | None = None
    replace: bool = False
    m_order: Literal["largest", "smallest", "closest", "random", "data"] | None = None
    subclass: int | tuple[float, ...] = 6
    min_n: int = Field(default=1, ge=0)
    cutpoints: Annotated[Binning | dict[str, Binning], BeforeValidator(parse_cutpoints)] = (
        DEFAULT_BINNING
    )
    grouping: Annotated[dict[str, LevelGroups], BeforeValidator(parse_grouping)] = Field(default={})
    moments: int = Field(default=1, ge=1, le=4)

    @property
    def target_estimand(self) -> Estimand:
        """The estimand of a method that takes `estimand`."""
        return self.estimand or "ATT"

    @field_validator("method")
    @classmethod
    def _check_method(cls, method: str) -> str:
        if method not in METHOD_OPTIONS:
            raise ValueError(f"{method[:80]!r} should be one of {', '.join(METHOD_OPTIONS)}")
        return method

    @field_validator("estimand", mode="before")
    @classmethod
    def _normalize_case(cls, name: Any) -> Any:
        return name.upper() if isinstance(name, str) else name

    @field_validator("subclass", mode="wrap")
    @classmethod
    def _parse_subclass(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        with suppress(ValidationError):
            if isinstance(subclass := validate(value), int):
                if 2 <= subclass <= MAX_SUBCLASSES:
                    return subclass
            elif all(0 <= item <= 1 for item in subclass) and set(subclass) - {0, 1}:
                return subclass
        raise ValueError(
            f"must be a number of subclasses from 2 to {MAX_SUBCLASSES:,}, or a list of quantiles "
            "between 0 and 1"
        )

    @field_validator("min_controls", "max_controls", mode="before")
    @classmethod
    def _parse_fraction(cls, value: Any) -> Any:
        if not (isinstance(value, str) and "/" in value):
            return value
        try:
            return float(Fraction(value))
        except ZeroDivisionError:
            raise ValueError(f"{value!r} divides by zero") from None

    @field_validator("min_controls", "max_controls")
    @classmethod
    def _normalize_ratio(cls, ratio: float | None) -> float | None:
        if not ratio:
            return ratio
        count = max(ratio, 1 / ratio)
        # 0.33 is accepted for 1/3.
        if count > 2**31 or not math.isclose(count, round(count), rel_tol=0.011 * (ratio < 1)):
            raise ValueError(
                "must be a whole number below 2^31, or 1/k for k treated units per control"
            )
        return round(count) if ratio > 0.75 else 1 / round(count)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.max_controls and self.min_controls > self.max_controls:
            raise ValueError("`min_controls` is above `max_controls`")
        if self.method == "pair" and (self.min_controls or self.max_controls):
            raise ValueError("pair matching takes `ratio`, not `min_controls` or `max_controls`")
        if self.method == "full" and self.ratio != 1:
            raise ValueError("`ratio` needs `method: pair`; full matching takes `max_controls`")
        valid_names = METHOD_OPTIONS[self.method]
        for name, field in type(self).model_fields.items():
            if name not in ("method", *valid_names) and getattr(self, name) != field.default:
                hint = ". List estimands under `effects.estimands`" * (name == "estimand")
                raise ValueError(
                    f"`{name}` does not apply to `method: {self.method}`, which takes "
                    f"{', '.join(valid_names)}{hint}"
                )
        if self.method == "nearest" and self.estimand == "ATE":
            raise ValueError("`method: nearest` targets the ATT or the ATC; `full` gives the ATE")
        if self.replace and self.m_order:
            raise ValueError("`m_order` has no effect with `replace: true`")
        return self


class OptimalMatchingOptions(MatchingOptions):
    """The methods that optmatch solves."""

    method: Literal["full", "pair"] = "full"
