"""The rows of a relationship that exist for the study, with one candidate link in each."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from rpsm_bridge.data.filters import evaluate_filter
from rpsm_bridge.data.nominations import stack_nominations
from rpsm_bridge.data.readers.matrices import check_matrix_codes
from rpsm_bridge.data.references import REMOVED, EntityKeys, ResolvedEnd
from rpsm_bridge.data.table import Column, Table
from rpsm_bridge.data.validation_log import ValidationLog
from rpsm_bridge.errors import DataError
from rpsm_bridge.plan.table_requests import find_owner_entity, list_end_columns
from rpsm_bridge.plan.types import DataRequest
from rpsm_bridge.runtime.arrays import Bools
from rpsm_bridge.runtime.formatting import format_count, format_examples
from rpsm_bridge.study.tables import ROW_NUMBER, RelationshipSpec


@dataclass(frozen=True)
class LinkTable:
    """A side is 0 for `from` and 1 for `to`. `full_table` also has the rows that were removed."""

    name: str
    spec: RelationshipSpec
    table: Table
    full_table: Table
    end_columns: tuple[tuple[str, ...], ...]
    resolved_ends: Mapping[int, ResolvedEnd] = field(default_factory=dict)

    def get_columns(self, side: int) -> list[Column]:
        return [self.table.get_column(name) for name in self.end_columns[side]]

    def resolve_end(self, side: int, keys: EntityKeys) -> ResolvedEnd:
        columns = self.get_columns(side)
        if self.table.axes:
            axis = self.table.axes[side]
            axis_name = f"The {('rows', 'columns')[side]} of {self.table.name} ({self.name})"
            if axis.is_positional:
                numbers = keys.resolve_positions(len(axis.labels), axis_name)
                positions = np.asarray(columns[0].values) - 1
                return ResolvedEnd(numbers[positions], np.zeros(len(positions), bool))
            self._check_labels(replace(columns[0], values=axis.labels), keys, axis_name)
        resolved = keys.resolve_keys(columns)
        if keys.is_row_number and columns[0].name != ROW_NUMBER:
            keys.check_row_references(columns[0], resolved)
        return resolved

    def _check_labels(self, labels: Column, keys: EntityKeys, axis_name: str) -> None:
        """A label without links must match too, or labels that are off by one could pass."""
        if len(keys.index.levels) > 1:
            raise DataError(
                f"{axis_name} have labels, but the key of {keys.entity} has several columns. "
                "Use the column that holds these labels as `key`."
            )
        is_unknown = keys.resolve_keys([labels]).numbers == -1
        if is_unknown.all() or (is_unknown.any() and self.spec.dangling != "drop"):
            hint = (
                f"Set the `key` of {keys.entity} to the column that holds them, such as row_name."
                if keys.is_row_number or is_unknown.all()
                else "Correct them, or drop their links with `dangling: drop`."
            )
            raise DataError(
                f"{axis_name} have {format_count(int(is_unknown.sum()), 'label')} of no "
                f"{keys.entity}: {format_examples(labels.values.filter(is_unknown))}. {hint}"
            )

    def drop_rows(self, is_dropped: Bools) -> LinkTable:
        resolved_ends = {
            side: ResolvedEnd(end.numbers[~is_dropped], end.is_missing[~is_dropped])
            for side, end in self.resolved_ends.items()
        }
        return replace(self, table=self.table.drop_rows(is_dropped), resolved_ends=resolved_ends)


def build_link_table(
    request: DataRequest,
    name: str,
    table: Table,
    entity_keys: Mapping[str, EntityKeys],
    log: ValidationLog,
) -> LinkTable:
    """Apply `where` and `any_of`, and drop the links to rows that an entity's `where` removed.

    The ends whose entity is in `entity_keys` are resolved.
    """
    spec = request.relationships[name]
    label = f"{name} ({table.name})"
    alternatives = [list_end_columns(request, name, side) for side in (0, 1)]
    table = _declare_missing_codes(table, spec, alternatives)
    if table.axes and spec.where is None:
        check_matrix_codes(name, table)
    is_retained = evaluate_filter(name, spec.where, table, log)
    # A removed row can repeat a retained row's key, as when `where` selects one wave.
    owner = entity_keys.get(find_owner_entity(request, name) or "")
    if owner and spec.where is None and not owner.is_retained.all():
        is_retained = owner.is_retained
        row_count = format_count(int((~is_retained).sum()), "row")
        log.add_note(f"{label}: the `where` of {owner.entity} removed {row_count}.")
    full_table, table = table, table.drop_rows(~is_retained)
    end_columns = [columns[0] for columns in alternatives]
    for side, end in enumerate(spec.ends):
        if end.any_of:
            table, end_columns[side], repeat_count = stack_nominations(table, alternatives[side])
            is_filtered = not is_retained.all()
            full_table = (
                stack_nominations(full_table, alternatives[side])[0] if is_filtered else table
            )
            if repeat_count:
                log.add_note(
                    f"{label}: {format_count(repeat_count, 'nomination')} repeated another in "
                    "the same row, and did not count again."
                )
    links = LinkTable(name, spec, table, full_table, tuple(end_columns))
    resolved_ends = {
        side: links.resolve_end(side, entity_keys[end.entity])
        for side, end in enumerate(spec.ends)
        if end.entity in entity_keys
    }
    links = replace(links, resolved_ends=resolved_ends)
    for side in resolved_ends:
        if (is_removed := links.resolved_ends[side].numbers == REMOVED).any():
            log.add_note(
                f"{label}: dropped {format_count(int(is_removed.sum()), 'link')} "
                f"{('from', 'to')[side]} rows of {spec.ends[side].entity} that `where` removed."
            )
            links = links.drop_rows(is_removed)
    return links


def _declare_missing_codes(
    table: Table, spec: RelationshipSpec, alternatives: list[list[tuple[str, ...]]]
) -> Table:
    """Apply the `missing` codes of each end to its own columns, for this relationship alone."""
    missing = dict(table.spec.missing)
    for end, columns in zip(spec.ends, alternatives, strict=True):
        # A part that all nominations share, such as a village 0, is not a nomination.
        shared_names = set.intersection(*map(set, columns)) if columns[1:] else set(columns[0][:-1])
        for name in set().union(*columns) - shared_names if end.missing else ():
            missing[name] = (*missing.get(name, ()), *end.missing)
    return replace(table, spec=table.spec.model_copy(update={"missing": missing}))
