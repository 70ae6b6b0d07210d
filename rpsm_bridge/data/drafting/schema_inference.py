"""The entities and relationships that a set of tables holds."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, filterfalse
from pathlib import PurePosixPath

from rpsm_bridge.data.drafting import names
from rpsm_bridge.data.drafting.key_inference import infer_fallback_key, infer_own_key
from rpsm_bridge.data.drafting.reference_inference import (
    ReferenceFinder,
)
from rpsm_bridge.data.drafting.types import DiscoveredTable, Entity, Reference, Relationship
from rpsm_bridge.data.table import ROW_NAMES, Column, is_text
from rpsm_bridge.data.validation_log import ValidationLog


def infer_schema(
    sources: Sequence[DiscoveredTable], omissions: ValidationLog
) -> tuple[list[Entity], list[Relationship]]:
    """Return the entities and relationships. What is left out goes to `omissions.problems`."""
    omissions.problems += [
        f"{source.name} has no rows." for source in sources if not len(source.table)
    ]
    matrices = [source for source in sources if source.table.axes and len(source.table)]
    tables = [source for source in sources if not source.table.axes and len(source.table)]
    owners = _join_workspaces({source: infer_own_key(source) for source in tables})
    finder = ReferenceFinder(list(owners), list(filter(None, owners.values())))
    references = {source: finder.list_references(source) for source in owners}
    omissions.problems += finder.unresolved
    referenced_entities = {
        end.target
        for source, ends in references.items()
        for end in ends
        if end.target.source is not source
    }
    entities, relationships = [], []
    for source, owner in owners.items():
        ends = _drop_group_references(references[source])
        if owner and owner not in referenced_entities and _is_link_table(owner, ends):
            owner = None
        ends = references[source] if owner or len(ends) < 2 else ends
        # With a third reference, rows other than ties become an entity, so that none is lost.
        ties = [pair for pair in combinations(ends, 2) if pair[0].target is pair[1].target]
        if not owner and (len(ends) == 2 or len(ties) == 1):
            start, end = sorted(ties[0] if ties else ends, key=lambda end: bool(end.any_of))
            relationships.append(Relationship(names.split_words(source.name), source, (start, end)))
            omitted = [
                (other.columns, "".join(other.target.words))
                for other in ends
                if other not in (start, end)
            ]
        else:
            entities.append(owner := owner or infer_fallback_key(source))
            relationships += [_build_foreign_key(owner, source, end) for end in ends]
            omitted = []
        resolved_columns = {frozenset(end.columns) for end in ends}
        omitted += [
            (foreign_key.columns, foreign_key.table)
            for foreign_key in source.foreign_keys
            if frozenset(foreign_key.columns) not in resolved_columns
        ]
        omissions.problems += [
            f"{source.name}: the reference from {', '.join(columns)} to {target}."
            for columns, target in omitted
        ]
    matrix_entities: dict[tuple[str, ...], Entity] = {}
    for source in matrices:
        end = _resolve_matrix(source, entities, matrix_entities)
        relationships.append(Relationship(names.split_words(source.name), source, (end, end)))
    targets = dict.fromkeys(end.target for link in relationships for end in link.ends)
    return [*entities, *(entity for entity in targets if not entity.source)], relationships


def _build_foreign_key(owner: Entity, source: DiscoveredTable, end: Reference) -> Relationship:
    column = end.alternatives[0][-1]
    role = names.get_stem(re.sub(r"\d+", " ", column) if end.any_of else column)
    role = role if end.target is owner or len(end.columns) == 1 else ()
    words = (*owner.words, *(role or filterfalse(str.isdigit, end.target.words)))
    return Relationship(words, source, (Reference(owner.key, owner), end), owner)


def _drop_group_references(ends: Sequence[Reference]) -> list[Reference]:
    """In a table of ties within villages, the village is part of each end, not a third one."""
    group_columns = {name for end in ends for name in end.columns[:-1]}
    return [end for end in ends if not set(end.alternatives[0]) <= group_columns]


def _is_link_table(owner: Entity, ends: Sequence[Reference]) -> bool:
    """Whether a table with a key only joins its two references."""
    if len(ends) != 2 or not owner.source or any(end.target is owner for end in ends):
        return False
    pair = {name for end in ends for name in end.columns}
    # One end of a tie can be unique by chance.
    is_tie = ends[0].target is ends[1].target and pair >= set(owner.key)
    is_bare = set(owner.source.table.header) <= {*pair, *owner.key, ROW_NAMES}
    has_tables = all(end.target.source for end in ends)
    return pair == set(owner.key) or is_tie or (is_bare and has_tables)


def _join_workspaces(
    owners: dict[DiscoveredTable, Entity | None],
) -> dict[DiscoveredTable, Entity | None]:
    """Merge the files whose rows have the same row names into one entity, with `join`."""
    groups: dict[object, list[DiscoveredTable]] = {}
    for source, owner in owners.items():
        group_key: object = source
        if owner and owner.index and owner.key == (ROW_NAMES,) and len(source.settings) == 1:
            keys = owner.index.levels[0]
            group_key = tuple(keys.to_pylist()) if is_text(keys) else source
        groups.setdefault(group_key, []).append(source)
    merged: dict[DiscoveredTable, Entity | None] = {}
    for first, *others in groups.values():
        owner = owners[first]
        columns = [name for source in (first, *others) for name in source.column_names]
        if not (others and owner) or len(set(columns)) + len(others) < len(columns):
            merged |= {source: owners[source] for source in (first, *others)}
            continue
        files = [PurePosixPath(source.settings["table"]).name for source in others]
        header = [
            *first.table.header,
            *(name for source in others for name in source.column_names if name != ROW_NAMES),
        ]
        source = replace(
            first,
            settings={**first.settings, "join": files},
            table=replace(first.table, header=header),
        )
        merged[source] = replace(owner, words=("node",), source=source)
    return merged


def _resolve_matrix(
    source: DiscoveredTable,
    entities: Sequence[Entity],
    matrix_entities: dict[tuple[str, ...], Entity],
) -> Reference:
    """Return the one entity that fits the labels or the size, or else one without a table."""
    assert source.table.axes
    labels, is_positional = source.table.axes[0]
    matches = []
    for entity in entities:
        has_same_size = entity.source and len(entity.source.table) == len(labels)
        if not (has_same_size or is_text(labels)):
            continue
        if is_positional:
            matches.append(entity)
        elif entity.index and len(entity.key) == 1:
            numbers, _ = entity.index.find_instances([Column(source.table, "source", labels)])
            matches += [entity] * bool((numbers >= 0).all())
    if len(matches) == 1:
        return Reference((), matches[0], "the number of rows" if is_positional else "the labels")
    key = tuple(sorted(map(str, labels.to_pylist())))
    return Reference((), matrix_entities.setdefault(key, Entity(("node",))), "no single table")
