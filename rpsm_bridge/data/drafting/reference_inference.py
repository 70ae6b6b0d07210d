"""References between tables.

Small integers lie in almost any serial key, so shared values alone are never evidence. A reference
needs a name that points to the entity, or values that could not coincide by chance.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rpsm_bridge.data.drafting import names
from rpsm_bridge.data.drafting.key_inference import ROLE_WORDS, is_own_name
from rpsm_bridge.data.drafting.types import DiscoveredTable, Entity, Reference
from rpsm_bridge.data.keys import concatenate_keys, mask_keys
from rpsm_bridge.data.table import ROW_NAMES, is_text, normalize_column_name
from rpsm_bridge.errors import DataError

# The share of a column's values that must be keys: with a name as evidence, and without.
MIN_NAMED_SHARE = 0.5
MIN_UNNAMED_SHARE = 0.95
# Values alone need this many distinct integers, among keys that fill this share of their range.
MIN_DISTINCT_COUNT = 10
MAX_KEY_DENSITY = 0.2
# A respondent rarely names themself, or one person twice. Equal ratings are frequent.
MAX_REPEATED_SHARE = 0.1

BY_NAME, BY_VALUE = "names and values", "values that cannot coincide"


def list_declared_references(
    source: DiscoveredTable, entities: Sequence[Entity]
) -> list[Reference]:
    """List the foreign keys of a database table that refer to the key of an entity."""
    references = []
    for columns, table_name, key in source.foreign_keys:
        by_part = dict(zip(map(normalize_column_name, key), columns, strict=False))
        for target in entities:
            ordered = [by_part.get(normalize_column_name(part), "") for part in target.key]
            ordered = ordered if key else list(columns)
            is_target = target.source and target.source.name.casefold() == table_name.casefold()
            if is_target and all(ordered) and len(ordered) == len(target.key):
                references.append(Reference(tuple(ordered), target))
    return references


def compute_key_share(source: DiscoveredTable, columns: Sequence[str], target: Entity) -> float:
    """Return the share of sampled, non-missing values of `columns` that are keys of `target`."""
    with suppress(DataError):
        if target.index:
            sample = [source.parse_key_column(name, is_sample=True) for name in columns]
            numbers, is_missing = target.index.find_instances(sample)
            return int((numbers >= 0).sum()) / max(int((~is_missing).sum()), 1)
    return 0


def sample_keys(source: DiscoveredTable, name: str) -> pa.Array:
    """Return the non-missing keys in a sample of the column `name`."""
    with suppress(DataError):
        column = source.parse_key_column(name, is_sample=True)
        return concatenate_keys([mask_keys(column.values, column.missing_texts)]).drop_null()
    return pa.array([], pa.int64())


class ReferenceFinder:
    """Finds the references of each table to `entities`, and to entities without a table."""

    def __init__(self, sources: Sequence[DiscoveredTable], entities: Sequence[Entity]) -> None:
        self.entities = sorted(entities, key=_rank_entity, reverse=True)
        self.inferred_entities: dict[names.Words, Entity] = {}
        self.unresolved: list[str] = []
        self._table_counts = Counter(
            names.split_words(name) for source in sources for name in source.column_names
        )

    def list_references(self, source: DiscoveredTable) -> list[Reference]:
        """List the references of `source`, in the order of its columns."""
        if source.foreign_keys:
            return list_declared_references(source, self.entities)
        owner = next((entity for entity in self.entities if entity.source is source), None)
        references = list(self._iterate_named_references(source, owner))
        if owner:
            references += _iterate_nominations(source, _get_row_reference(owner, references))
        used_names = {name for end in references for key in end.alternatives for name in key}
        columns = [name for name in source.column_names if name != ROW_NAMES]
        # A role refers to the entity of another column, so roles are resolved last.
        for name in sorted(columns, key=lambda name: names.has_role_word(name, ROLE_WORDS)):
            is_candidate = (
                names.is_key_name(name)
                or names.has_role_word(name, ROLE_WORDS | names.AGENT_WORDS)
                or (not owner and name in columns[:2])
            )
            if is_candidate and name not in used_names:
                references += filter(None, [self._resolve_column(source, owner, name, references)])
        order = {name: index for index, name in enumerate(source.column_names)}
        return sorted(references, key=lambda end: order[end.alternatives[0][-1]])

    def _iterate_named_references(
        self, source: DiscoveredTable, owner: Entity | None
    ) -> Iterator[Reference]:
        claimed_names = set()
        for target in self.entities:
            group = _find_group_columns(source, target)
            if group is None or (len(target.key) > 1 and not _has_own_key(target)):
                continue
            for name in source.column_names:
                columns = (*group, name)
                if name in claimed_names or name in group or not _is_key_of(name, target):
                    continue
                if owner and not _is_valid_target(owner, columns, target):
                    continue
                if compute_key_share(source, columns, target) >= MIN_NAMED_SHARE:
                    claimed_names.add(name)
                    yield Reference(columns, target, BY_NAME)

    def _resolve_column(
        self,
        source: DiscoveredTable,
        owner: Entity | None,
        name: str,
        references: Sequence[Reference],
    ) -> Reference | None:
        if not len(values := sample_keys(source, name)):
            return None
        is_own_key = owner is not None and name in owner.key
        if not is_own_key and (reference := _resolve_role(source, owner, name, references)):
            return reference
        targets = [
            target
            for target in self.entities
            if len(target.key) == 1 and (not owner or _is_valid_target(owner, (name,), target))
        ]
        distinct_values = pc.unique(values)
        for target in targets:
            if _is_improbable_overlap(distinct_values, target) and not (
                target is owner and _is_alias(source, name, target.key[0])
            ):
                return Reference((name,), target, BY_VALUE)
        if is_own_key and len(owner.key if owner else ()) == 1:
            return None
        if not owner and names.has_role_word(name, names.END_WORDS):
            return self._resolve_edge_list(source, name)
        return self._infer_entity(source, owner, name, references)

    def _resolve_edge_list(self, source: DiscoveredTable, name: str) -> Reference | None:
        """Resolve columns such as `source` and `target`, if just one entity has all their keys."""
        pair = [name for name in source.column_names if names.has_role_word(name, ROLE_WORDS)]
        if len(pair) != 2:
            return None
        candidate_targets = [
            entity for entity in self.entities if _find_group_columns(source, entity) is not None
        ]
        matches = []
        for target in candidate_targets:
            group = _find_group_columns(source, target) or ()
            shares = [compute_key_share(source, (*group, end), target) for end in pair]
            if min(shares) >= MIN_UNNAMED_SHARE and _covers_key_range(source, pair, target):
                matches.append(Reference((*group, name), target, "the only table with these keys"))
        if not candidate_targets:
            return Reference((name,), self._get_inferred_entity(("node",)), "names")
        return matches[0] if len(matches) == 1 else None

    def _infer_entity(
        self,
        source: DiscoveredTable,
        owner: Entity | None,
        name: str,
        references: Sequence[Reference],
    ) -> Reference | None:
        """Create an entity without a table for a column such as `user_id`."""
        stem = names.get_stem(name)
        is_identifier = bool(stem) and "id" in names.split_words(name)[len(stem) :]
        if not is_identifier or stem[-1] in names.TIME_WORDS or is_own_name(name, source):
            return None
        values = sample_keys(source, name)
        if owner and pc.count_distinct(values).as_py() == len(values):
            return None  # A second identifier of the table's own rows.
        is_ambiguous = (
            names.has_role_word(name, ROLE_WORDS | names.AGENT_WORDS)
            or any(_is_key_of(name, entity) for entity in self.entities)
            or any(
                _is_key_of(name, entity) and entity.words != stem
                for entity in self.inferred_entities.values()
            )
        )
        if not (is_ambiguous or owner or self._table_counts[names.split_words(name)] > 1):
            # As in (user_id, mentor_id), the column may refer to the entity at the other end.
            is_ambiguous = any(
                end.target.words != stem and _is_like_other_end(source, name, end)
                for end in references[:1]
            )
        if is_ambiguous:
            self.unresolved.append(f"{source.name}: {name} may refer to another table or column.")
            return None
        return Reference((name,), self._get_inferred_entity(stem), "the name")

    def _get_inferred_entity(self, words: names.Words) -> Entity:
        return self.inferred_entities.setdefault(words, Entity(words))


def _has_own_key(entity: Entity) -> bool:
    return bool(entity.source and entity.key and is_own_name(entity.key[-1], entity.source))


def _rank_entity(entity: Entity) -> tuple[int, bool, int, names.Words]:
    """Of tables with one key, the one that the key is named after owns it, or else the largest."""
    return len(entity.key), _has_own_key(entity), len(entity.index or ()), entity.words


def _is_valid_target(owner: Entity, columns: tuple[str, ...], target: Entity) -> bool:
    """A table's own key refers only to a table that has a stronger claim to that key."""
    if set(columns) == set(owner.key):
        return _rank_entity(owner) < _rank_entity(target)
    # In a table of friends keyed by user_id, friend_id is not the table's own key.
    return target is not owner or not names.has_role_word(columns[-1], names.PEER_WORDS)


def _get_row_reference(owner: Entity, references: Sequence[Reference]) -> Reference:
    """Return the entity that a row describes: the one that its key refers to, or else `owner`."""
    own_references = (end for end in references if set(end.columns) == set(owner.key))
    return next(own_references, Reference(owner.key, owner))


def _is_key_of(column: str, target: Entity) -> bool:
    """Whether `column` has the name of `target`, or the specific name of its key."""
    if names.is_named_after(column, target.words):
        return True
    if not target.key or (key := target.key[-1]) == ROW_NAMES:
        return False
    if names.is_bare_key_name(key):  # It becomes specific together with its group.
        return len(target.key) > 1 and names.split_words(column) == names.split_words(key)
    if "".join(names.split_words(column)) == "".join(names.split_words(key)):
        return True
    return (
        names.is_key_name(key)
        and names.is_key_name(column)
        and names.is_named_after(column, names.get_stem(key))
    )


def _find_group_columns(source: DiscoveredTable, target: Entity) -> tuple[str, ...] | None:
    """Return the columns of `source` that are named as the leading parts of the target's key."""
    if len(target.key) == 1:
        return ()
    columns = {names.get_stem(name): name for name in reversed(source.column_names)}
    group = tuple(columns.get(names.get_stem(part), "") for part in target.key[:-1])
    return group if all(group) else None


def _resolve_role(
    source: DiscoveredTable, owner: Entity | None, name: str, references: Sequence[Reference]
) -> Reference | None:
    """Resolve a column such as `friend_id` to the entity that its row belongs to."""
    if owner:
        if not names.has_role_word(name, names.PEER_WORDS):
            return None
        return _test_nominations(source, _get_row_reference(owner, references), [name])
    if not references or not names.has_role_word(name, ROLE_WORDS):
        return None
    # A table of ties can also refer to a village or a school, so the nearest column decides.
    get_index = source.column_names.index
    other_end = min(
        references,
        key=lambda end: (-len(end.columns), abs(get_index(end.columns[-1]) - get_index(name))),
    )
    columns = (*other_end.columns[:-1], name)
    if other_end.target.index:
        is_match = compute_key_share(source, columns, other_end.target) >= MIN_NAMED_SHARE
    else:
        is_match = _compute_overlap(source, name, other_end.columns[-1]) >= MIN_NAMED_SHARE
    is_specific = names.is_key_name(name) or name in source.column_names[: len(columns) + 2]
    if (
        is_match
        and is_specific
        and (
            names.has_role_word(name, names.PEER_WORDS)
            or _is_like_other_end(source, name, other_end)
            or names.has_role_word(other_end.columns[-1], ROLE_WORDS)
        )
    ):
        return Reference(columns, other_end.target, BY_NAME)
    return None


def _compute_overlap(source: DiscoveredTable, name: str, other_name: str) -> float:
    """Return the share of sampled values of `name` that occur in the column `other_name`."""
    values, other_values = sample_keys(source, name), source.parse_key_column(other_name).values
    if values.type != other_values.type:
        values, other_values = values.cast(pa.string()), other_values.cast(pa.string())
    shared_values = pc.unique(other_values.filter(pc.is_in(other_values, values)))
    return float(pc.mean(pc.is_in(values, shared_values)).as_py())


def _is_like_other_end(source: DiscoveredTable, name: str, other_end: Reference) -> bool:
    if not other_end.target.index:
        return _compute_overlap(source, name, other_end.columns[-1]) >= MIN_UNNAMED_SHARE
    share = compute_key_share(source, (*other_end.columns[:-1], name), other_end.target)
    return share >= MIN_UNNAMED_SHARE and _covers_key_range(source, [name], other_end.target)


def _covers_key_range(source: DiscoveredTable, columns: Sequence[str], target: Entity) -> bool:
    """Whether integer values reach the upper half of the keys, as small codes do not."""
    values = concatenate_keys([sample_keys(source, name) for name in columns])
    if not target.index or is_text(values) or is_text(keys := target.index.levels[-1]):
        return True
    return bool(len(values) and pc.max(values).as_py() >= keys[len(keys) // 2].as_py())


def _is_alias(source: DiscoveredTable, name: str, key: str) -> bool:
    """Whether `name` often equals the key of its own row, as a second identifier does."""
    values, keys = (
        source.parse_key_column(column, is_sample=True).values.cast(pa.string())
        for column in (name, key)
    )
    return bool(pc.mean(pc.equal(values, keys)).as_py() > MAX_REPEATED_SHARE)


def _is_improbable_overlap(distinct_values: pa.Array, target: Entity) -> bool:
    """Whether `distinct_values` are keys of `target`, and could not be so by chance."""
    assert target.index
    keys = target.index.levels[0]
    if is_text(keys) != is_text(distinct_values):
        return False
    if is_text(keys):
        match_count = pc.sum(pc.is_in(keys, distinct_values)).as_py() or 0
        return match_count >= max(3, MIN_UNNAMED_SHARE * len(distinct_values))
    key_values, values = np.asarray(keys), np.sort(np.asarray(distinct_values))
    indices = np.searchsorted(key_values, values).clip(max=len(key_values) - 1)
    matched = indices[key_values[indices] == values]
    if len(matched) < max(MIN_DISTINCT_COUNT, MIN_UNNAMED_SHARE * len(values)):
        return False
    # The central half ignores outliers. Steps such as 10, 20, 30 are as dense as 1, 2, 3.
    low, high = matched[len(matched) // 4], matched[3 * len(matched) // 4]
    step = int(np.gcd.reduce(np.diff(key_values[low : high + 1])))
    span = (int(key_values[high]) - int(key_values[low])) / step
    return bool((high - low) / span <= MAX_KEY_DENSITY)


def _iterate_nominations(source: DiscoveredTable, respondent: Reference) -> Iterator[Reference]:
    """Yield a reference for each run of numbered columns, such as friend1 to friend5."""
    numbered: dict[str, dict[int, str]] = defaultdict(dict)
    for name in source.column_names:
        if (numbers := re.findall(r"\d+", name)) and names.has_role_word(
            re.sub(r"\d+", " ", name), names.PEER_WORDS
        ):
            numbered[re.sub(r"\d+(?=\D*$)", "", name)][int(numbers[-1])] = name
    for columns in numbered.values():
        # Consecutive numbers have a constant offset from their rank: net11-net15, net21-net25.
        runs: dict[int, list[str]] = defaultdict(list)
        for rank, number in enumerate(sorted(columns)):
            runs[number - rank].append(columns[number])
        for run in runs.values():
            if len(run) > 1 and (reference := _test_nominations(source, respondent, run)):
                yield reference


def _test_nominations(
    source: DiscoveredTable, respondent: Reference, columns: Sequence[str]
) -> Reference | None:
    """Return a reference to the respondent's entity if `columns` hold keys, not ratings."""
    if not (owner := respondent.target).index:
        return None
    group, member_keys = respondent.columns[:-1], owner.index.levels[-1]
    values = concatenate_keys([sample_keys(source, name) for name in columns])
    zero = "0" if is_text(values) else 0
    has_zero_code = pc.index(values, zero).as_py() >= 0 and str(member_keys[0]) != "0"
    rows = []
    try:
        for name in (respondent.columns[-1], *columns):
            sample = [source.parse_key_column(part, is_sample=True) for part in (*group, name)]
            rows.append(owner.index.find_instances(sample)[0])
    except DataError:
        return None
    numbers = np.sort(rows, axis=0)
    match_count = int((numbers >= 0).sum()) - numbers.shape[1]
    repeated_count = int(((numbers[1:] == numbers[:-1]) & (numbers[1:] >= 0)).sum())
    values = mask_keys(values, ["0"]).drop_null() if has_zero_code else values
    has_key_name = names.is_key_name(columns[0]) or names.split_words(columns[0])[-1] == "to"
    is_varied = pc.count_distinct(values).as_py() >= min(MIN_DISTINCT_COUNT, len(member_keys) / 2)
    if (
        match_count < max(1, MIN_NAMED_SHARE * len(values))
        or repeated_count > MAX_REPEATED_SHARE * match_count
        or not (
            has_key_name
            or is_text(values)
            or (len(columns) > 1 and is_varied and _covers_key_range(source, columns, owner))
        )
    ):
        return None
    reference = Reference(group, owner, BY_NAME, tuple(columns), ("0",) * has_zero_code)
    if len(columns) == 1:
        return replace(reference, columns=(*group, *columns), any_of=())
    return reference
