"""What each variable is computed from, and which variables a study therefore cannot adjust for."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from rpsm_bridge.errors import LimitError
from rpsm_bridge.relational.model import Dependency, Route
from rpsm_bridge.relational.paths import Path, Variable
from rpsm_bridge.relational.schema import Attribute, Step
from rpsm_bridge.study.definitions import DEGREE, KEY, Definition, Input

MAX_INPUTS = 10_000


@dataclass(frozen=True, kw_only=True)
class Lineage:
    """`locations` is equal for items that share a table. `definitions` is in evaluation order.

    `unit_timed` lists the relationships that each unit's own cutoff filters.
    """

    definitions: Mapping[Attribute, Definition]
    treatment: Attribute
    outcomes: tuple[Variable, ...]
    locations: Mapping[str, Hashable]
    panels: frozenset[str]
    unit_timed: frozenset[str]

    @property
    def is_panel(self) -> bool:
        return self.treatment.item in self.panels

    def list_inputs(self, attribute: Attribute) -> list[Input]:
        """Return `attribute` itself, and everything that it reads directly or indirectly."""
        return self._closures.get(attribute) or [Input(attribute)]

    def find_conflict(self, path: Path, name: str | None) -> str | None:
        """Return why attribute `name` on `path` cannot be a covariate. None is the degree."""
        attribute = Attribute(path.terminal, name or DEGREE)
        prefix = Input(attribute, (path,) if path.steps else ())
        for use in (_compose_inputs(prefix, use) for use in self.list_inputs(attribute)):
            is_direct = use.attribute == attribute
            for role, source in self._role_sources:
                if self._is_read_of_source(use, source, role, is_direct):
                    subject = f"the {role}"
                    if source.attribute not in self._role_attributes:
                        label = _format_input(source)
                        subject = f"the source of {subject} ({label})"
                    return f"is {subject}" if is_direct else f"is derived from {subject}"
            if self._has_later_rows(use):
                return "is derived from later rows of the panel"
            if any(_has_relationship(later, self.unit_timed) for later in use.route[1:]):
                return "is derived from rows before other units' cutoffs, which can be later"
        return None

    def is_treatment_derived_from(self, outcome: Attribute) -> bool:
        """Whether the treatment reads the unit's own value of `outcome`."""
        return any(
            self._is_read_of_source(use, source, "outcome", is_direct=False)
            for use in self.list_inputs(self.treatment)
            for source in self._list_sources(outcome)
            if not (use.route or source.route)
        )

    def is_treatment_derived_from_neighbours_outcome(self) -> bool:
        """Whether the treatment reads an outcome of other units, which then causes it."""
        return any(
            use.route and use.shift >= 0 and use.attribute == outcome.attribute
            for use in self.list_inputs(self.treatment)
            for outcome in self.outcomes
        )

    def crosses_outcome_links(self, path: Path) -> bool:
        """Whether `path` starts with the to-many step from which an outcome is derived."""
        steps = _truncate_at_many(path.steps)
        return bool(steps) and any(
            _truncate_at_many((*outcome.path.steps, *_join_steps(use.route))) == steps
            for outcome in self.outcomes
            if outcome.attribute in self.definitions
            for use in self.list_inputs(outcome.attribute)
        )

    def find_degree_conflict(self, path: Path) -> str | None:
        """Return why the degree of `path` is no default: the treatment can change its links."""
        if path not in self.list_treatment_paths() and any(
            path.steps[: len(steps)] == steps
            for outcome in self.outcomes
            for total_path in self._list_total_paths(outcome.attribute)
            if (steps := _truncate_at_many((*outcome.path.steps, *total_path.steps)))
        ):
            return "counts the links over which the outcome is totalled; `include` can add it"
        return None

    def list_treatment_paths(self) -> list[Path]:
        """Return the to-many paths from the unit along which the treatment is built."""
        paths = (use.route[0] for use in self.list_inputs(self.treatment) if use.route)
        return [path for path in dict.fromkeys(paths) if path.reaches_many]

    def list_treatment_sources(self) -> list[Attribute]:
        """Return the treatment, then each attribute of the same row that alone determines it."""
        sources = self._list_sources(self.treatment)
        return [source.attribute for source in sources if not (source.route or source.shift)]

    def list_dependencies(self, mentioned: Iterable[Attribute]) -> Iterator[Dependency]:
        """Yield the edges of each definition that is connected to the `mentioned` attributes.

        A lag or a lead is another row's value, which the causal model treats as its own attribute.
        """
        connected = set(mentioned)
        for attribute, definition in self.definitions.items():
            causes = [
                use
                for use in definition.inputs
                if not use.shift and use.attribute.name not in (KEY, DEGREE)
            ]
            if attribute in connected or any(use.attribute in connected for use in causes):
                connected.add(attribute)
                for use in causes:
                    path = use.route[0] if use.route else Path(attribute.item)
                    route = Route(path.steps, False, path.ends_on_relationship)
                    yield Dependency(use.attribute, attribute, route)

    @cached_property
    def _closures(self) -> dict[Attribute, list[Input]]:
        closures: dict[Attribute, list[Input]] = {}
        for attribute, definition in self.definitions.items():
            inputs = {Input(attribute): None}
            for use in dict.fromkeys(definition.inputs):
                for inner in closures.get(use.attribute) or [Input(use.attribute)]:
                    inputs[_compose_inputs(use, inner)] = None
                if len(inputs) > MAX_INPUTS:
                    raise LimitError(
                        f"{attribute} reads more than {MAX_INPUTS:,} combinations of column, path "
                        "and period, which is the limit. Simplify `variables`."
                    )
            closures[attribute] = list(inputs)
        return closures

    @cached_property
    def _role_attributes(self) -> list[Attribute]:
        return [self.treatment, *(outcome.attribute for outcome in self.outcomes)]

    @cached_property
    def _role_sources(self) -> list[tuple[str, Input]]:
        return [
            ("outcome" if index else "treatment", source)
            for index, attribute in enumerate(self._role_attributes)
            for source in self._list_sources(attribute)
        ]

    def _list_sources(self, attribute: Attribute) -> Iterator[Input]:
        """Yield `attribute`, then each input that alone gives it its value, at its latest period.

        `log(Weight)` has the source `Weight`. `After - Before` has none, as either input may be
        a baseline.
        """
        frontier = [Input(attribute)]
        yield frontier[0]
        for derived in reversed(list(self.definitions)):
            if not any(use.attribute == derived for use in frontier):
                continue
            inputs = self.definitions[derived].inputs
            inputs = [use for use in inputs if not use.is_filter] or inputs
            frontier = list(
                dict.fromkeys(
                    _compose_inputs(use, inner)
                    for use in frontier
                    for inner in (inputs if use.attribute == derived else [Input(use.attribute)])
                )
            )
            columns = [use for use in frontier if use.attribute.name != DEGREE] or frontier
            if len({(use.attribute, use.route) for use in columns}) == 1:
                yield max(columns, key=lambda use: (use.shift, not use.is_selector))

    def _list_total_paths(self, attribute: Attribute) -> Iterator[Path]:
        for use in self.list_inputs(attribute):
            if definition := self.definitions.get(use.attribute):
                for path in definition.total_paths:
                    yield Path(attribute.item, _join_steps((*use.route, path)))

    def identify_column(self, attribute: Attribute) -> Hashable:
        """Equal for two names of one column: items share tables, and headers match in any case."""
        if attribute in self.definitions or attribute.name in (KEY, DEGREE):
            return attribute
        words = attribute.name.replace("_", " ").casefold().split()
        return self.locations[attribute.item], tuple(words)

    def _is_read_of_source(self, use: Input, source: Input, role: str, is_direct: bool) -> bool:
        if self.is_panel and use.shift < source.shift:
            return False
        is_same_route = _join_steps(use.route) == _join_steps(source.route)
        if source.attribute.name == DEGREE:
            return use.attribute.name == DEGREE and is_same_route
        if self.identify_column(use.attribute) != self.identify_column(source.attribute):
            return False
        if source.is_selector:
            return is_direct and is_same_route
        if use.attribute.item != source.attribute.item:
            return True
        if role == "outcome":
            is_own_value = not use.route and use.attribute.item == self.treatment.item
            return not (is_own_value and source.route)
        # Bridge burning keeps the unit out of one path, but a second path can lead back to it.
        return is_same_route or (not source.route and len(use.route) > 1)

    def _has_later_rows(self, use: Input) -> bool:
        """A path from an entity without `panel` has no period at which to stop."""
        return self.is_panel and (
            use.shift > 0
            or any(
                path.base not in self.panels and any(step.end in self.panels for step in path.steps)
                for path in use.route
            )
        )


def _compose_inputs(outer: Input, inner: Input) -> Input:
    """Return `inner`, an input of `outer`'s attribute, as seen from where `outer` is read."""
    is_selector = outer.is_selector or inner.is_selector
    route, shift = outer.route + inner.route, outer.shift + inner.shift
    return replace(inner, route=route, shift=shift, is_filter=False, is_selector=is_selector)


def _join_steps(route: Sequence[Path]) -> tuple[Step, ...]:
    return tuple(step for path in route for step in path.steps)


def _truncate_at_many(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    """Return `steps` up to and including the first to-many step, or () if there is none."""
    return next((steps[: index + 1] for index, step in enumerate(steps) if step.to_many), ())


def _has_relationship(path: Path, relationships: frozenset[str]) -> bool:
    return any(step.relationship in relationships for step in path.steps)


def _format_input(use: Input) -> str:
    return f"degree({use.route[-1]})" if use.attribute.name == DEGREE else str(use.attribute)
