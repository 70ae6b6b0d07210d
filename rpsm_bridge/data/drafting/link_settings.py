"""The settings of a relationship that follow from its rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandas.util import hash_array

from rpsm_bridge.data.drafting.types import Reference, Relationship
from rpsm_bridge.data.keys import concatenate_keys, mask_keys
from rpsm_bridge.data.readers.matrices import VALUE_COLUMN, list_suspected_codes
from rpsm_bridge.data.references import ResolvedEnd
from rpsm_bridge.data.table import Column, is_text
from rpsm_bridge.runtime.arrays import Bools, Ints
from rpsm_bridge.runtime.formatting import format_count

# A `drop` that loses a greater share of the rows is written as a comment, for the user to decide.
MAX_DROPPED_SHARE = 0.01


class Setting(NamedTuple):
    """`value` is YAML text. `evidence` is empty if a database declares the setting."""

    name: str
    value: str
    evidence: str = ""
    is_enabled: bool = True


def iterate_link_settings(link: Relationship) -> Iterator[Setting]:
    """Yield `where`, `cardinality`, `symmetric`, `dangling` and `self_ties`, as the rows need."""
    start, end = link.ends
    (source, _), (target, is_target_missing) = _resolve_ends(link)
    is_candidate: Bools = np.ones(len(source), bool)
    if link.owner or end.any_of:
        is_candidate = ~is_target_missing
    elif link.source.table.axes and (codes := list_suspected_codes(link.source.table)):
        values = np.asarray(link.source.table.get_column(VALUE_COLUMN).values)
        is_candidate = ~np.isin(values, codes)
        ties = ", ".join(f"{value:g}" for value in np.unique(values[is_candidate]))
        evidence = f"{', '.join(map(str, codes))} may mark a missing or impossible tie"
        yield Setting("where", f'"value in [{ties}]"', evidence)
    is_link = is_candidate & (source >= 0) & (target >= 0)
    is_loop = is_link & (source == target) & (start.target is end.target)
    counts = {
        "dangling": int(is_candidate.sum() - is_link.sum()),
        "self_ties": int(is_loop.sum()),
    }
    if not (is_tie := is_link & ~is_loop).all():
        source, target = source[is_tie], target[is_tie]
    cardinality = _infer_cardinality(link, source, target)
    yield cardinality
    if start.target is end.target:
        yield _infer_symmetry(source, target, cardinality.value, link)
    row_count = int(is_candidate.sum())
    for name, cause in [("dangling", "a blank or unknown key"), ("self_ties", "one key twice")]:
        if count := counts[name]:
            evidence = f"{count:,} of {format_count(row_count, 'row')} have {cause}"
            yield Setting(name, "drop", evidence, count <= MAX_DROPPED_SHARE * row_count)


def _resolve_ends(link: Relationship) -> list[ResolvedEnd]:
    start, end = link.ends
    table = link.source.table
    if table.axes:
        return _encode_values([table.arrays[0], table.arrays[1]])
    if not start.target.source and start.target is end.target:
        return _encode_values([_read_values(link, start), _read_values(link, end)])
    if link.owner:
        index = link.owner.index
        numbers = index.numbers if index else np.arange(len(table))
    else:
        numbers = _resolve_end(link, start).numbers
    numbers = np.tile(numbers, len(end.alternatives))
    return [ResolvedEnd(numbers, numbers < 0), _resolve_end(link, end)]


def _read_values(link: Relationship, end: Reference) -> pa.Array:
    column = link.source.parse_key_column(end.columns[0])
    return (
        mask_keys(column.values, column.missing_texts) if is_text(column.values) else column.values
    )


def _encode_values(parts: list[pa.Array]) -> list[ResolvedEnd]:
    """Number the distinct values of `parts` in sorted order, with -1 for a missing value."""
    encoded = concatenate_keys(parts).dictionary_encode()
    ranks = np.append(np.asarray(pc.rank(encoded.dictionary)).astype(np.int32) - 1, -1)
    numbers = ranks[np.asarray(encoded.indices.fill_null(-1))]
    return [ResolvedEnd(part, part < 0) for part in np.split(numbers, len(parts))]


def _resolve_end(link: Relationship, end: Reference) -> ResolvedEnd:
    if not (index := end.target.index):
        return _encode_values([_read_values(link, end)])[0]
    parts = []
    for names in end.alternatives:
        *group, member = map(link.source.parse_key_column, names)
        if end.missing:
            member = Column(member.table, member.name, mask_keys(member.values, end.missing))
        parts.append(index.find_instances([*group, member]))
    return ResolvedEnd(*map(np.concatenate, zip(*parts, strict=True)))


def _infer_cardinality(link: Relationship, source: Ints, target: Ints) -> Setting:
    start, end = link.ends
    if link.owner and not end.any_of:
        value = "one-to-one" if set(end.columns) == set(start.columns) else "many-to-one"
        return Setting("cardinality", value, end.evidence and "each row has one reference")
    if link.source.declared_key and set(link.source.declared_key) == {*start.columns, *end.columns}:
        return Setting("cardinality", "many-to-many")
    if end.any_of or link.source.table.axes:
        return Setting("cardinality", "many-to-many", "the layout permits it")
    sides = ["many" if np.bincount(end).max(initial=0) > 1 else "one" for end in (target, source)]
    return Setting("cardinality", "-to-".join(sides), "from the rows")


def _infer_symmetry(source: Ints, target: Ints, cardinality: str, link: Relationship) -> Setting:
    if cardinality in ("one-to-one", "many-to-many") and len(source):
        ascending_count = int((source < target).sum())
        if 2 * ascending_count == len(source) and _hash_ties(source, target) == _hash_ties(
            target, source
        ):
            return Setting("symmetric", "true", "every tie is stored both ways")
        if (
            cardinality == "many-to-many"
            and ascending_count in (0, len(source))
            and not (link.owner or link.ends[1].any_of)
        ):
            return Setting("symmetric", "true", "every tie is stored once, with its keys in order")
    return Setting(
        "symmetric", "false", "some ties run one way; use true if mutual ties are stored once"
    )


def _hash_ties(source: Ints, target: Ints) -> int:
    """Return a hash that ignores the order of ties, which compares two sets without a sort."""
    pairs = source.astype(np.uint64) << np.uint64(32) | target.astype(np.uint64)
    return int(hash_array(pairs).sum())
