"""Options for the score, the match, the effects and the sensitivity checks."""

from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_serializer, field_validator, model_validator
from pydantic_core import to_jsonable_python

from rpsm_bridge.study.section import Section

Estimand = Literal["ATT", "ATC", "ATE", "ATO"]
OutcomeRole = Literal["primary", "other", "placebo"]
_LITERALS = {"true": True, "false": False, "null": None, "none": None}


AggregateName = Literal["mean", "stdev", "min", "max", "median", "sum", "count", "mode"]
Aggregate = str | Callable[..., float]


def get_aggregate_name(aggregate: Aggregate) -> str:
    if isinstance(aggregate, str):
        return aggregate
    return getattr(aggregate, "__name__", type(aggregate).__name__).strip("<>")


def coerce_list(value: Any) -> Any:
    """Let one name stand for a list of one, and nothing for an empty list."""
    return () if value is None else (value,) if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], BeforeValidator(coerce_list)]


def _parse_parameter(value: Any) -> Any:
    """Give a classifier's parameter its type. A study file holds every scalar as text."""
    match value:
        case dict():
            return {_parse_parameter(key): _parse_parameter(item) for key, item in value.items()}
        case list() | tuple():
            return type(value)(map(_parse_parameter, value))
        case str():
            for number_type in (int, float):
                with suppress(ValueError):
                    return number_type(value)
            return _LITERALS.get(value.lower(), value)
    is_numpy_scalar = getattr(value, "shape", None) == ()
    return value.item() if is_numpy_scalar else value


class PropensityOptions(Section):
    """By default the score comes from a logistic regression on the covariates.

    `scores` names a column of probabilities instead. `classifier` is an object with `fit` and
    `predict_proba`, or the dotted name of a scikit-learn class to build with `parameters`.
    """

    scores: str | None = None
    classifier: Any = None
    parameters: dict[str, Any] = Field(default_factory=dict)
    folds: int = Field(default=5, ge=2, le=100)

    @field_validator("parameters")
    @classmethod
    def _parse_parameters(cls, parameters: dict[str, Any]) -> dict[str, Any]:
        return {name: _parse_parameter(value) for name, value in parameters.items()}

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.scores and self.classifier is not None:
            raise ValueError("give `scores` or `classifier`, not both")
        if self.parameters and not isinstance(self.classifier, str):
            raise ValueError("`parameters` needs a `classifier` given by name")
        if not isinstance(self.classifier, str | None) and not hasattr(
            self.classifier, "predict_proba"
        ):
            raise ValueError("the classifier needs `fit` and `predict_proba` methods")
        return self

    @field_serializer("classifier", when_used="json")
    def _describe_classifier(self, classifier: Any) -> str | None:
        # An object's repr can hold a file path or a memory address.
        return classifier if isinstance(classifier, str | None) else type(classifier).__name__

    @field_serializer("parameters", when_used="json")
    def _describe_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return to_jsonable_python(parameters, fallback=lambda value: type(value).__name__)


class SurvivalOutcome(Section):
    """`time` is the length of follow-up. `event` is 1 if that ended in the event, and else 0."""

    time: str
    event: str


def _parse_outcome(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if value.keys() != {"time", "event"} or not all(isinstance(x, str) for x in value.values()):
        raise ValueError("a survival outcome names two columns: {time: P.days, event: P.died}")
    return SurvivalOutcome(**value)


OutcomeSetting = Annotated[str | SurvivalOutcome, BeforeValidator(_parse_outcome)]
OutcomeSettings = Annotated[
    tuple[OutcomeSetting, ...],
    BeforeValidator(lambda value: (value,) if isinstance(value, dict) else coerce_list(value)),
]


def list_outcome_columns(outcome: str | SurvivalOutcome) -> list[str]:
    """Return the one column of `outcome`, or its time and its event. The last gives its name."""
    return [outcome] if isinstance(outcome, str) else [outcome.time, outcome.event]


class EffectOptions(Section):
    """Estimates to give beside the paper's test and the adjusted estimate.

    `horizon` is the end of a survival outcome's curves and restricted mean.
    """

    estimands: Annotated[tuple[Estimand, ...], BeforeValidator(coerce_list)] = ()
    imputations: int = Field(default=5, ge=0, le=1_000)
    permutations: int = Field(default=0, ge=0, le=1_000_000)
    subgroups: Names = Field(default=(), max_length=50)
    horizon: float | None = Field(default=None, gt=0, allow_inf_nan=False)

    @field_validator("imputations")
    @classmethod
    def _check_imputations(cls, count: int) -> int:
        if count == 1:
            raise ValueError("pooling needs 2 imputations or more; 0 turns imputation off")
        return count

    @field_validator("estimands", mode="before")
    @classmethod
    def _normalize_case(cls, names: Any) -> Any:
        names = coerce_list(names)
        return [str(name).upper() for name in names] if isinstance(names, list | tuple) else names


class SensitivityOptions(Section):
    """`sweep` repeats the whole analysis under neighbouring settings.

    `extra_hop_walks` is how many rows the balance check beyond the threshold may visit.
    """

    sweep: bool = False
    extra_hop_walks: int = Field(default=300_000_000, ge=0)
    gammas: tuple[Annotated[float, Field(ge=1, allow_inf_nan=False)], ...] = Field(
        default=(1, 1.25, 1.5, 2, 3), min_length=1, max_length=100
    )
