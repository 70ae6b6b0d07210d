"""The columns that identify the rows of a table."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations

import pyarrow as pa

from rpsm_bridge.data.drafting import names
from rpsm_bridge.data.drafting.types import DiscoveredTable, Entity
from rpsm_bridge.data.keys import index_keys
from rpsm_bridge.data.numbers import match_pattern
from rpsm_bridge.data.table import ROW_NAMES, is_text
from rpsm_bridge.errors import DataError

# The parts of a composite key are sought among this many leading columns.
MAX_LEADING_COLUMNS = 6
ROLE_WORDS = names.PEER_WORDS | names.END_WORDS


def infer_own_key(source: DiscoveredTable) -> Entity | None:
    """Return the entity of a table with a declared key, or with a key that its names suggest."""
    if source.declared_key:
        return _index_entity(source, source.declared_key)
    candidates = dict.fromkeys(_iterate_key_candidates(source))
    return next(filter(None, (_test_key(source, key) for key in candidates)), None)


def infer_fallback_key(source: DiscoveredTable) -> Entity:
    """Return an entity keyed by its first two columns if they are unique, else by row number."""
    key = [name for name in source.column_names if name != ROW_NAMES][:2]
    is_plausible = len(key) == 2 and (
        names.is_key_name(key[1]) or names.has_role_word(key[1], names.TIME_WORDS)
    )
    entity = _test_key(source, key) if is_plausible else None
    return entity or Entity(names.get_entity_words(source.name), source)


def is_own_name(column: str, source: DiscoveredTable) -> bool:
    """Return whether `column` is a bare `id`, or is named after its own table."""
    stem, name = "".join(names.get_stem(column)), "".join(names.get_entity_words(source.name))
    return names.is_bare_key_name(column) or stem in (name, f"{name}id")


def _iterate_key_candidates(source: DiscoveredTable) -> Iterator[tuple[str, ...]]:
    columns = [name for name in source.column_names if name != ROW_NAMES]
    key_names = list(filter(names.is_key_name, columns))
    own_names = [
        name
        for name in columns
        if is_own_name(name, source)
        and (name in key_names or name in columns[:2])
        and (name == columns[0] or not names.has_role_word(name, ROLE_WORDS))
    ]
    yield from ((name,) for name in own_names)
    # A number within a group. It comes last in the key, where `any_of` puts a nomination.
    groups = [
        name
        for name in columns[:MAX_LEADING_COLUMNS]
        if name not in own_names and not names.has_role_word(name, ROLE_WORDS)
    ]
    for member in own_names[:1]:
        # A later column must be named as a group, since a measurement can be unique by chance.
        preceding = columns[: columns.index(member)]
        groups = [name for name in groups if name in preceding or _is_group_name(name)]
        for size in (1, 2):
            yield from ((*group, member) for group in combinations(groups, size))
    leading_names = [*columns[:1], *key_names[:1]]
    yield from ((name,) for name in leading_names if not names.has_role_word(name, ROLE_WORDS))
    if len(key_names) < 2 and ROW_NAMES in source.column_names:
        yield (ROW_NAMES,)


def _is_group_name(column: str) -> bool:
    return names.is_key_name(column) or names.has_role_word(
        column, names.TIME_WORDS | names.GROUP_WORDS
    )


def _test_key(source: DiscoveredTable, key: Sequence[str]) -> Entity | None:
    """Reject most candidates on a sample, before indexing every row."""
    with suppress(DataError):
        samples = [source.parse_key_column(name, is_sample=True).values for name in key]
        for values in samples:
            is_measurement = is_text(values) and match_pattern(values, r"^-?\d*([.,]\d+)?$").all()
            if values.null_count or (is_measurement and match_pattern(values, "[.,]").any()):
                return None
        if _has_unique_rows(samples):
            return _index_entity(source, key)
    return None


def _has_unique_rows(columns: Sequence[pa.Array]) -> bool:
    if len(columns) == 1:
        return len(columns[0].unique()) == len(columns[0])
    rows = set(zip(*(values.to_pylist() for values in columns), strict=True))
    return len(rows) == len(columns[0])


def _index_entity(source: DiscoveredTable, key: Sequence[str]) -> Entity | None:
    with suppress(DataError):
        index = index_keys([source.parse_key_column(name) for name in key])
        if len(index) == len(source.table) > 0:
            return Entity(names.get_entity_words(source.name), source, tuple(key), index)
    return None
