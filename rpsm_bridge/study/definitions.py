"""Derived variables: their expressions, with each name and path resolved against the schema."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter

from rpsm_bridge.errors import LimitError, RpsmError, StudyError
from rpsm_bridge.expressions.functions import COMPARISONS
from rpsm_bridge.expressions.parser import parse_expression
from rpsm_bridge.expressions.tree import (
    SHIFTS,
    Call,
    Constant,
    Expression,
    Node,
    Reference,
    Span,
    iterate_nodes,
)
from rpsm_bridge.relational.paths import Path, Variable, parse_path
from rpsm_bridge.relational.schema import Attribute, Schema
from rpsm_bridge.study.tables import EntitySpec

MAX_VARIABLES = 500
# Attribute names that no table supplies.
KEY, DEGREE, POPULATION = "<key>", "<degree>", "<population>"
# The aggregates whose value depends on how many instances the path reaches.
TOTALS = ("any", "all", "count", "sum", "degree")
_CONDITIONS = (*COMPARISONS, "in", "and", "or", "not", "any", "all", "is_missing")


@dataclass(frozen=True)
class Input:
    """One use of an attribute: after the paths of `route`, `shift` periods later.

    `is_filter` marks a use in a `where` or an `if` condition. `is_selector` marks a test for
    equality inside an aggregate, which picks instances out instead of measuring them.
    """

    attribute: Attribute
    route: tuple[Path, ...] = ()
    shift: int = 0
    is_filter: bool = False
    is_selector: bool = False


@dataclass(frozen=True)
class Definition:
    """`bindings` holds the variable of each reference, by its span."""

    attribute: Attribute
    expression: Expression
    inputs: list[Input] = field(default_factory=list)
    bindings: dict[Span, Variable] = field(default_factory=dict)
    total_paths: list[Path] = field(default_factory=list)

    def get_aggregated_path(self, call: Call) -> Path:
        references = (node for node in iterate_nodes(call) if isinstance(node, Reference))
        return self.bindings[next(references).span].path


def find_condition_entity(text: str, entities: Iterable[str]) -> str | None:
    """Return the entity of a condition such as `User.Drinks >= 14`, or None for other text."""
    with suppress(RpsmError):
        root = parse_expression(text).root
        if isinstance(root, Call) and root.function in _CONDITIONS:
            names = (
                node.items[0] if node.items else str(node.name).partition(".")[0]
                for node in iterate_nodes(root)
                if isinstance(node, Reference)
            )
            return next((name for name in names if name in entities), None)
    return None


def resolve_definitions(
    expressions: Mapping[Attribute, Expression], schema: Schema, entities: Mapping[str, EntitySpec]
) -> dict[Attribute, Definition]:
    """Return the definitions, each after those that it reads. Raises StudyError for a cycle."""
    if len(expressions) > MAX_VARIABLES:
        raise LimitError(f"`variables` has too many entries; the limit is {MAX_VARIABLES}.")
    definitions = {name: Definition(name, expression) for name, expression in expressions.items()}
    for attribute, definition in definitions.items():
        binder = _Binder(definition, schema, entities)
        binder.bind_node(definition.expression.root, Input(attribute))
    sorter = TopologicalSorter(
        {
            attribute: [use.attribute for use in definition.inputs if use.attribute in definitions]
            for attribute, definition in definitions.items()
        }
    )
    try:
        return {attribute: definitions[attribute] for attribute in sorter.static_order()}
    except CycleError as error:
        raise StudyError(
            f"`variables` has a cycle: {' -> '.join(map(str, error.args[1]))}. A derived variable "
            "cannot read itself, so it also needs a name that differs from the columns it reads."
        ) from None


def select_definitions(
    definitions: Mapping[Attribute, Definition], attributes: Iterable[Attribute]
) -> list[Definition]:
    """Return the definitions that `attributes` need, in order of evaluation."""
    required = set(attributes)
    for attribute in reversed(list(definitions)):
        if attribute in required:
            required.update(use.attribute for use in definitions[attribute].inputs)
    return [definition for attribute, definition in definitions.items() if attribute in required]


@dataclass(frozen=True)
class _Binder:
    """Fills a definition. `scope.route` holds the path of the enclosing aggregate, if any."""

    definition: Definition
    schema: Schema
    entities: Mapping[str, EntitySpec]

    def bind_node(self, node: Node, scope: Input) -> None:
        if isinstance(node, Constant):
            return
        if isinstance(node, Reference):
            self._bind_reference(node, scope)
        elif node.is_aggregate:
            self._bind_aggregate(node, scope)
        elif node.function in SHIFTS:
            self._bind_shift(node, scope)
        else:
            if scope.route and node.function in ("==", "!=", "in"):
                scope = replace(scope, is_selector=True)
            filter_index = {"if": 0, "where": 1}.get(node.function)
            for index, operand in enumerate(node.operands):
                is_filter = scope.is_filter or index == filter_index
                self.bind_node(operand, replace(scope, is_filter=is_filter))

    def _build_error(self, node: Node, message: str) -> RpsmError:
        return self.definition.expression.build_error(node.span, message)

    def _parse_path(self, node: Reference) -> Path:
        item = self.definition.attribute.item
        if node.items in ((), (item,)):
            return Path(item)
        try:
            path = parse_path(self.schema, node.items)
        except StudyError as error:
            raise self._build_error(node, str(error)) from None
        if path.base != item:
            raise self._build_error(node, f"the path must start at {item}.")
        return path

    def _bind_reference(self, node: Reference, scope: Input) -> None:
        path = self._parse_path(node)
        if scope.route and path != scope.route[0]:
            raise self._build_error(
                node,
                f"inside this aggregate, every column must be written {scope.route[0]}.column. "
                "Compare with other values outside the aggregate.",
            )
        if node.name is None:
            raise self._build_error(node, f"name a column, or write degree({path}).")
        if path.reaches_many and not scope.route:
            raise self._build_error(
                node,
                "the path reaches many instances. Aggregate it, as with mean(...) or any(...).",
            )
        variable = Variable(path, self._resolve_name(node, path))
        self.definition.bindings[node.span] = variable
        route = (path,) if path.steps else ()
        self.definition.inputs.append(replace(scope, attribute=variable.attribute, route=route))

    def _resolve_name(self, node: Reference, path: Path) -> str:
        name = str(node.name)
        item, _, column = name.partition(".")
        if column and not node.items and item in self.schema.items:
            if item != path.base:
                raise self._build_error(
                    node, f"reach {item} by a path, as in [{path.base}, ..., {item}].{column}."
                )
            name = column
        if not (entity := self.entities.get(path.terminal)):
            return name
        is_identifier = name == "id" and bool(path.steps or not entity.key)
        if is_identifier and len(entity.key) > 1:
            raise self._build_error(node, f"the key has several columns: {list(entity.key)}.")
        return KEY if is_identifier or entity.key == (name,) else name

    def _bind_aggregate(self, call: Call, scope: Input) -> None:
        if scope.route:
            raise self._build_error(
                call, "aggregates cannot be nested. Define the inner one under `variables`."
            )
        references = (node for node in iterate_nodes(call) if isinstance(node, Reference))
        path = next((self._parse_path(node) for node in references if node.items), None)
        if not (path and path.steps):
            raise self._build_error(
                call,
                f"{call.function} aggregates over a path, such as [User, Friends, User].Age.",
            )
        scope = replace(scope, route=(path,))
        if call.function in TOTALS:
            self.definition.total_paths.append(path)
        value, condition = split_aggregate(call)
        if is_bare_path(value) and call.function in ("any", "count", "degree"):
            self.definition.bindings[value.span] = variable = Variable(path, DEGREE)
            self.definition.inputs.append(replace(scope, attribute=variable.attribute))
            if condition:
                self.bind_node(condition, scope)
        elif call.function == "degree":
            raise self._build_error(value, f"degree takes a path alone: degree({path}).")
        else:
            self.bind_node(call.operands[0], scope)

    def _bind_shift(self, call: Call, scope: Input) -> None:
        item = scope.route[0].terminal if scope.route else self.definition.attribute.item
        if item not in self.entities or not self.entities[item].panel:
            raise self._build_error(
                call, f"{call.function} needs `panel: {{unit: ..., time: ...}}` on {item}."
            )
        shift = scope.shift + parse_shift(call, self.definition.expression)
        self.bind_node(call.operands[0], replace(scope, shift=shift))


def split_aggregate(call: Call) -> tuple[Node, Node | None]:
    """Return the aggregated value, and the `where` condition if there is one."""
    (operand,) = call.operands
    if isinstance(operand, Call) and operand.function == "where":
        return operand.operands[0], operand.operands[1]
    return operand, None


def is_bare_path(node: Node) -> bool:
    return isinstance(node, Reference) and node.name is None


def parse_shift(call: Call, expression: Expression) -> int:
    """Return the signed number of periods of `lag` or `lead`."""
    count = call.operands[1] if len(call.operands) > 1 else Constant(call.span, 1.0)
    value = count.value if isinstance(count, Constant) else None
    if not (isinstance(value, float) and value.is_integer() and value > 0):
        raise expression.build_error(count.span, "the number of periods must be 1, 2, 3 and so on.")
    return int(value) if call.function == "lead" else -int(value)
