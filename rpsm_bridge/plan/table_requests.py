"""Which tables a study reads, and which of their columns."""

from pathlib import Path
from typing import Any

from rpsm_bridge.errors import StudyError
from rpsm_bridge.expressions.columns import list_column_names
from rpsm_bridge.plan.types import DataRequest, TableRequest
from rpsm_bridge.study.tables import End, EntitySpec, TableSpec, is_graph

# The columns that the readers of graphs and matrices produce.
EDGE_COLUMNS = ("source", "target")

# These describe the table itself, so stating one once serves every item that the table holds.
SHARED_SETTINGS = (
    *("catalog", "encoding", "delimiter", "decimal", "date_format"),
    *("missing", "not_missing", "categorical", "numeric"),
)


def build_table_requests(request: DataRequest) -> dict[str, TableRequest]:
    """Return the request of each item. Items that share a table share one."""
    columns = _list_columns(request)
    specs: dict[str, TableSpec] = {**request.entities, **request.relationships}
    items_by_location: dict[Any, list[str]] = {}
    for item, spec in specs.items():
        if spec.has_table:
            items_by_location.setdefault(_get_location(spec), []).append(item)
    requests: dict[str, TableRequest] = {}
    for items in items_by_location.values():
        spec = specs[items[0]]
        for item in items[1:]:
            spec = _merge_specs(spec, specs[item], f"{items[0]} and {item}")
        names = frozenset(name for item in items for name in columns[item] if name)
        requests |= dict.fromkeys(items, TableRequest(spec, tuple(items), names))
    return {item: requests[item] for item in specs if item in requests}


def get_key_columns(request: DataRequest, entity: str) -> tuple[str, ...]:
    """Return the key of `entity`. Without a table, it is named after the first reference."""
    if key := request.entities[entity].key_columns:
        return key
    ends = [end for link in request.relationships.values() for end in link.ends]
    if not (ends := [end for end in ends if end.entity == entity]):
        raise StudyError(f"{entity} has no `table`, and no relationship refers to it. Add either.")
    for end in ends:
        if end.column and not end.any_of:
            return end.column
    return (*ends[0].column, *ends[0].any_of[0][:-1], "id") if ends[0].any_of else ("id",)


def list_end_columns(request: DataRequest, name: str, side: int) -> list[tuple[str, ...]]:
    """List the key columns at `from` (side 0) or `to` (side 1): one tuple per nomination."""
    link = request.relationships[name]
    end = link.ends[side]
    if link.is_matrix or is_graph(link.table):
        return [(EDGE_COLUMNS[side],)]
    if end.any_of or end.column:
        return [(*end.column, *columns) for columns in end.any_of or [()]]
    other_end = link.ends[1 - side]
    if not (other_end.column or other_end.any_of):
        raise StudyError(
            f"{name}: `from` and `to` each need a `column`. For an adjacency matrix, set "
            "`format: matrix`."
        )
    if _get_location(link) != _get_location(request.entities[end.entity]):
        raise StudyError(
            f"{name}: `{('from', 'to')[side]}` needs a `column`, since the table is not that of "
            f"{end.entity}."
        )
    return [get_key_columns(request, end.entity)]


def find_owner_entity(request: DataRequest, name: str) -> str | None:
    """Return the entity whose own rows hold the relationship `name`, as with a foreign key."""
    link = request.relationships[name]
    for side, end in enumerate(link.ends):
        if _get_location(link) == _get_location(request.entities[end.entity]) and (
            _fold_names(*list_end_columns(request, name, side))
            == _fold_names(get_key_columns(request, end.entity))
        ):
            return end.entity
    return None


def _fold_names(*groups: tuple[str, ...]) -> list[str]:
    return [name.casefold().replace(" ", "_") for names in groups for name in names]


def _check_reference(name: str, end: End, used: tuple[str, ...], key: tuple[str, ...]) -> None:
    if len(used) != len(key):
        raise StudyError(
            f"{name} refers to {end.entity} by {list(used)}, but its key is {list(key)}. "
            "List one column for each part of the key, in the same order."
        )
    if used != key and sorted(used) == sorted(key):
        raise StudyError(f"{name} must list {list(used)} in the key's order, {list(key)}.")
    # With `any_of`, `column` supplies the leading parts, which must not be later parts of the key.
    if end.any_of and any(part in key and key[index] != part for index, part in enumerate(used)):
        raise StudyError(
            f"{name} refers to {end.entity} by {list(used)}, which is not the key's order, "
            f"{list(key)}. List the whole key in each entry of `any_of`."
        )


def _list_columns(request: DataRequest) -> dict[str, list[str | None]]:
    columns: dict[str, list[str | None]] = {
        name: [
            *get_key_columns(request, name),
            *([spec.panel.unit, spec.panel.time] if spec.panel else []),
        ]
        for name, spec in request.entities.items()
    }
    for name, link in request.relationships.items():
        columns[name] = [link.time]
        for side, end in enumerate(link.ends):
            for used in list_end_columns(request, name, side):
                columns[name] += used
                if not link.is_matrix:  # Its rows can refer to any key by position.
                    _check_reference(name, end, used, get_key_columns(request, end.entity))
    for name, spec in (*request.entities.items(), *request.relationships.items()):
        if spec.where is not None:
            columns[name] += list_column_names(spec.where, f"{name}.where")
    columns[request.unit].append(request.cutoff.column if request.cutoff else None)
    roles = [role.variable.attribute for role in (request.treatment, *request.outcomes) if role]
    for attribute in (*request.attributes, *roles):
        columns[attribute.item].append(attribute.name)
    return columns


def _get_location(spec: TableSpec) -> tuple[Any, ...]:
    table = spec.table
    if isinstance(table, str) and spec.database is None:
        table = Path(table).expanduser().resolve()
    elif not isinstance(table, str):
        table = id(table)
    return table, spec.database, spec.query, spec.sheet, spec.object_name, spec.is_matrix


def _merge_specs(first: TableSpec, second: TableSpec, items: str) -> TableSpec:
    if isinstance(second, EntitySpec) and second.join not in ((), getattr(first, "join", ())):
        raise StudyError(f"{items} share a table but differ in `join`. State it on the first.")
    settings = {}
    for name in SHARED_SETTINGS:
        one, other = getattr(first, name), getattr(second, name)
        if isinstance(one, tuple):
            settings[name] = one + other
        elif isinstance(one, dict):
            settings[name] = {key: one.get(key, ()) + other.get(key, ()) for key in one | other}
        elif one and other and one != other:
            raise StudyError(f"{items} share a table but differ in `{name}`. State it once.")
        else:
            settings[name] = one or other
    return first.model_copy(update=settings)
