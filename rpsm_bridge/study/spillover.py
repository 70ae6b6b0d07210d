"""The `spillover` section, and the path along which a treatment reaches an outcome."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import field_validator, model_validator

from rpsm_bridge.errors import StudyError
from rpsm_bridge.relational.paths import Path, list_next_steps, parse_path
from rpsm_bridge.relational.schema import Schema
from rpsm_bridge.runtime.formatting import format_examples
from rpsm_bridge.study.section import Section

ExposureMeasure = Literal["share", "count", "any"]
ExposureKind = Literal["spillover", "cluster", "link"]


class SpilloverOptions(Section):
    """`path` leads from the outcome's entity to the treatment's.

    `exposure` summarises the treatment of the instances that the path reaches.
    """

    path: str | None = None
    exposure: ExposureMeasure = "share"

    @model_validator(mode="before")
    @classmethod
    def _expand_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str | list | tuple) else value

    @field_validator("path", mode="before")
    @classmethod
    def _join_items(cls, value: Any) -> Any:
        """YAML reads a path without quotes as a list."""
        return f"[{', '.join(map(str, value))}]" if isinstance(value, list | tuple) else value


@dataclass(frozen=True)
class Exposure:
    """`path` leads from the recipients, which carry the outcome, to the matched units."""

    path: Path
    measure: ExposureMeasure = "share"

    @property
    def kind(self) -> ExposureKind:
        if self.path.base == self.path.terminal:
            return "spillover"
        return "link" if self.path.reaches_many else "cluster"

    @property
    def terms(self) -> tuple[str, ...]:
        """The effects that are estimated with an instrument."""
        if self.kind == "spillover":
            return ("direct", "spillover", "total")
        total = ("total",) if self.measure == "count" else ()
        return ("spillover", *total) if self.kind == "link" else ()


def resolve_exposure(
    schema: Schema, unit: str, recipient: str | None, options: SpilloverOptions | None
) -> Exposure | None:
    """Return how the treatment on `unit` reaches the outcome on `recipient`.

    `recipient` is None in a study without an outcome. Returns None if there is one entity and no
    `options`. Raises StudyError if the path is invalid or ambiguous.
    """
    if options is None and recipient in (unit, None):
        return None
    options = options or SpilloverOptions()
    if options.path is None:
        path = _find_only_path(schema, unit, recipient or unit)
    else:
        text = options.path.strip().removeprefix("[").removesuffix("]")
        path = parse_path(schema, [item.strip() for item in text.split(",")])
    recipient = recipient or path.base
    if not path.steps or (path.base, path.terminal) != (recipient, unit):
        raise StudyError(
            f"`spillover.path` is {path}, but it must lead from {recipient}, which has the "
            f"outcome, along a relationship to {unit}, which has the treatment."
        )
    return Exposure(path, options.exposure)


def reverse_path(schema: Schema, path: Path) -> Path:
    return Path(path.terminal, tuple(map(schema.reverse, reversed(path.steps))))


def _find_only_path(schema: Schema, unit: str, recipient: str) -> Path:
    """Consider the paths that visit no entity twice; for spillover, the unit's own ties."""
    paths, frontier = [], [Path(recipient)]
    for path in frontier:
        visited = {recipient, *(step.end for step in path.steps)}
        for step in list_next_steps(schema, path):
            extended = Path(recipient, (*path.steps, step))
            if step.end == unit:
                paths.append(extended)
            elif step.end not in visited:
                frontier.append(extended)
        if len(paths) > 1:
            break
    if not paths:
        raise StudyError(
            f"No relationship leads from {recipient}, which has the outcome, to {unit}, which has "
            "the treatment. Add one."
        )
    if len(paths) > 1:
        raise StudyError(
            f"Several paths lead from {recipient} to {unit}, such as "
            f"{format_examples(map(str, paths))}. Name the one along which the treatment acts, as "
            f'in `spillover: {{path: "{paths[0]}"}}`.'
        )
    return paths[0]
