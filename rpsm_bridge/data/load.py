"""Reading a study's tables into a `Dataset`, with every check on the way."""

from concurrent.futures import Future
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa

from rpsm_bridge.data.assembly import assemble_table
from rpsm_bridge.data.dataset import Dataset, Links, Units
from rpsm_bridge.data.filters import evaluate_filter
from rpsm_bridge.data.inferred_entities import build_entity_table
from rpsm_bridge.data.keys import build_key_frame, list_key_problems
from rpsm_bridge.data.link_tables import LinkTable, build_link_table
from rpsm_bridge.data.links import LinkRows, Values
from rpsm_bridge.data.references import EntityKeys, index_entity
from rpsm_bridge.data.table import Column, Table, normalize_column_name
from rpsm_bridge.data.times import Times, read_times
from rpsm_bridge.data.validation_log import ValidationLog
from rpsm_bridge.data.values import parse_attribute, parse_column, parse_outcome, parse_treatment
from rpsm_bridge.data.windows import compute_windows, parse_fixed_cutoff, parse_lookback
from rpsm_bridge.errors import DataError
from rpsm_bridge.plan.table_requests import build_table_requests, get_key_columns
from rpsm_bridge.plan.types import DataRequest, RoleSpec
from rpsm_bridge.relational.schema import Attribute
from rpsm_bridge.runtime.arrays import Floats, Ints
from rpsm_bridge.runtime.interruption import call_interruptibly, submit_to_thread, wait_for_result
from rpsm_bridge.runtime.progress import track_progress


def load_dataset(request: DataRequest) -> Dataset:
    """Read and check the requested tables. One `DataError` lists all the problems found."""
    loader = DatasetLoader(request)
    loader.load_tables()
    loader.log.raise_problems()
    return loader.build_dataset()


class DatasetLoader:
    """Loads the requested tables. After an error it skips only the dependent steps."""

    def __init__(self, request: DataRequest) -> None:
        self.request = request
        self.log = ValidationLog()
        self.keys: dict[str, pd.DataFrame] = {}
        self.links: dict[str, Links] = {}
        self.attributes: dict[Attribute, pd.Series] = {}
        self.treated: Floats | None = None
        self.outcomes: dict[str, Floats] = {}
        self.window: tuple[Ints, Ints] | None = None
        cutoff = request.cutoff
        self._lookback = parse_lookback(cutoff.lookback) if cutoff else None
        self._fixed_cutoff = (
            parse_fixed_cutoff(cutoff.text, request.unit) if cutoff and not cutoff.column else None
        )
        self._table_requests = build_table_requests(request)
        self._tables: dict[str, Table] = {}
        self._started_reads: dict[str, Future[Table]] = {}
        self._entity_keys: dict[str, EntityKeys] = {}
        self._filtered_counts: dict[str, int] = {}
        # Relationships that wait for an entity without a table, whose instances they define.
        self._pending_links: dict[str, LinkTable] = {}
        self._hashes: dict[str, str] = {}
        self._times: dict[str, Times] = {}
        self._unit_cutoffs: Times | None = None

    def load_tables(self) -> None:
        with track_progress("Reading tables", len(self._table_requests)) as advance:
            for item in self._table_requests:
                self._load_item(item)
                pa.default_memory_pool().release_unused()  # NumPy cannot reuse Arrow's memory.
                advance()
        call_interruptibly(self._complete_links)

    def _load_item(self, item: str) -> None:
        items = self._table_requests[item].items
        if item == items[0]:
            with self.log.capture_errors():
                self._tables |= dict.fromkeys(items, self._read_table(item))
        # Popped, so that a large table is freed as soon as it is loaded.
        if item in self._tables:
            load = self._load_entity if item in self.request.entities else self._load_relationship
            with self.log.capture_errors():
                call_interruptibly(load, item, self._tables.pop(item))

    def _complete_links(self) -> None:
        """Load what depends on several tables: entities without one, and the time windows."""
        for entity, spec in self.request.entities.items():
            if not spec.has_table:
                with self.log.capture_errors():
                    self._infer_entity(entity)
        for name in list(self._pending_links):
            with self.log.capture_errors():
                self._store_links(self._pending_links.pop(name))
        if self._unit_cutoffs:
            with self.log.capture_errors():
                self.window, times = compute_windows(
                    self._unit_cutoffs, self._lookback, self._times
                )
                for name, time in times.items():
                    self.links[name] = replace(self.links[name], time=time)

    def build_dataset(self) -> Dataset:
        """Return the loaded data. `log.problems` must be empty."""
        unit = self.request.unit
        order = self._entity_keys[unit].index.numbers.astype(np.int64)
        treated = np.full(len(order), np.nan) if self.treated is None else self.treated
        outcomes = tuple(map(self._align_outcome, self.request.outcomes))
        units = Units(unit, treated, outcomes, order, self.window, self._filtered_counts[unit])
        notes = tuple(dict.fromkeys(self.log.notes))
        return Dataset(self.keys, self.links, self.attributes, units, notes, self._hashes)

    def _read_table(self, item: str) -> Table:
        table_request = self._table_requests[item]
        spec = table_request.spec
        if item in self._started_reads:
            table = wait_for_result(self._started_reads.pop(item))
        else:
            table = assemble_table(spec, table_request.columns, item)
        self._start_next_read(item)
        self.log.notes += table.notes
        self._hashes |= dict.fromkeys(table_request.items, table.digest)
        for name in sorted(
            {*table_request.columns, *spec.categorical, *spec.numeric, *spec.missing} - {"*"}
        ):
            with self.log.capture_errors():
                table.get_column_index(name)
        return table

    def _start_next_read(self, current_item: str) -> None:
        """Read the next table while this one is checked, if it is a file."""
        items = [item for item, request in self._table_requests.items() if item == request.items[0]]
        if item := dict(pairwise(items)).get(current_item):
            request = self._table_requests[item]
            # A database connection, or an object of the user, may be bound to this thread.
            if request.spec.database is None and isinstance(request.spec.table, str):
                arguments = request.spec, request.columns, item
                self._started_reads[item] = submit_to_thread(assemble_table, *arguments)

    def _load_entity(self, entity: str, table: Table) -> None:
        request, log = self.request, self.log
        if table.arrays and not len(table):
            raise DataError(f"{table.name} has no rows, so there is no {entity}.")
        is_retained = evaluate_filter(entity, request.entities[entity].where, table, log)
        if len(table) and not is_retained.any():
            raise DataError(f"{entity}: `where` removes every row of {table.name}. Correct it.")
        self._filtered_counts.setdefault(entity, int((~is_retained).sum()))
        full_table, table = table, table.drop_rows(~is_retained)
        order = np.arange(len(table))
        with log.capture_errors():
            key = get_key_columns(request, entity)
            columns = [table.get_column(name) for name in key]
            keys = index_entity(entity, columns, full_table, is_retained)
            self._entity_keys[entity] = keys
            log.problems += list_key_problems(entity, columns, keys.index)
            order = np.argsort(keys.index.numbers)
            self.keys[entity] = build_key_frame(columns, order)
        self._store_attributes(entity, self._parse_attributes(entity, table), order)
        for role in request.outcomes:
            if role.variable.attribute.item == entity:
                with log.capture_errors():
                    parsed = parse_column(self._get_role_column(table, role, "outcome"))
                    self.outcomes[role.name] = parse_outcome(parsed, role.level, log)[order]
        if entity == request.unit:
            if treatment := request.treatment:
                with log.capture_errors():
                    parsed = parse_column(self._get_role_column(table, treatment, "treatment"))
                    self.treated = parse_treatment(parsed, treatment.level, log)[order]
            self._load_cutoffs(table, order)

    def _infer_entity(self, entity: str) -> None:
        names = [
            name
            for name, spec in self.request.relationships.items()
            if entity in (spec.source.entity, spec.target.entity)
        ]
        if all(name in self._pending_links for name in names):
            link_tables = [self._pending_links[name] for name in names]
            table, removed_count = build_entity_table(self.request, entity, link_tables, self.log)
            self._filtered_counts[entity], self._hashes[entity] = removed_count, table.digest
            self._load_entity(entity, table)

    def _get_role_column(self, table: Table, role: RoleSpec, role_name: str) -> Column:
        """Names match in any letter case, so the study's own checks can miss a double use."""
        attribute, treatment = role.variable.attribute, self.request.treatment
        treatments = [treatment.variable.attribute] if treatment else []
        for other in (*self.request.attributes, *treatments):
            if (
                other != attribute
                and other.item == attribute.item
                and normalize_column_name(other.name) == normalize_column_name(attribute.name)
                and table.get_column_index(other.name) == table.get_column_index(attribute.name)
            ):
                raise DataError(
                    f"{other} is the same column as the {role_name}, {attribute}. Remove it."
                )
        return table.get_column(attribute.name)

    def _load_cutoffs(self, table: Table, order: Ints) -> None:
        if fixed := self._fixed_cutoff:
            self._unit_cutoffs = replace(fixed, values=np.repeat(fixed.values, len(order)))
        elif (cutoff := self.request.cutoff) and cutoff.column:
            column = table.get_column(cutoff.column)
            times = read_times(column)
            if times.is_missing.any():
                raise DataError(
                    f"{column}, the cutoff, is blank in {column.format_rows(times.is_missing)}. "
                    "Controls need a cutoff too: without one their covariates would span more "
                    "time than those of the treated. Give each control the date on "
                    "which it could have been treated, or use one date for all."
                )
            self._unit_cutoffs = replace(times, values=times.values[order])

    def _load_relationship(self, name: str, table: Table) -> None:
        link_table = build_link_table(self.request, name, table, self._entity_keys, self.log)
        if all(self.request.entities[end.entity].has_table for end in link_table.spec.ends):
            self._store_links(link_table)
        else:
            self._pending_links[name] = link_table

    def _store_links(self, link_table: LinkTable) -> None:
        name, spec, table, time = link_table.name, link_table.spec, link_table.table, None
        values = self._parse_attributes(name, table)
        if spec.time:
            with self.log.capture_errors():
                time = read_times(table.get_column(spec.time))
        if not {spec.source.entity, spec.target.entity} <= self._entity_keys.keys():
            return
        rows = LinkRows(
            name, spec, (link_table.get_columns(0), link_table.get_columns(1)), self.log
        )
        resolved_ends = [
            link_table.resolved_ends.get(side)
            or link_table.resolve_end(side, self._entity_keys[end.entity])
            for side, end in enumerate(spec.ends)
        ]
        is_foreign_key = self._table_requests[name].items[0] in self.request.entities
        source, target, is_link = rows.validate_ends(resolved_ends, is_foreign_key)
        if spec.time and time is None:
            return
        source, target, order = rows.sort_links(source, target, is_link, time, values)
        self.links[name] = Links(source, target)
        if not len(source):
            self.log.notes.append(f"{rows} links nothing.")
        if order is not None:
            self._store_attributes(name, values, order)
            if time is not None:
                self._times[name] = replace(time, values=time.values[order])

    def _parse_attributes(self, item: str, table: Table) -> dict[str, Values]:
        values = {}
        for name in [key.name for key in self.request.attributes if key.item == item]:
            with self.log.capture_errors():
                values[name] = parse_attribute(parse_column(table.get_column(name)), self.log)
        return values

    def _store_attributes(self, item: str, values: dict[str, Values], order: Ints) -> None:
        for name, column in values.items():
            series = pd.Series(column[order], name=name, copy=False)
            if isinstance(column, pd.Categorical):
                series = series.cat.remove_unused_categories()
            self.attributes[Attribute(item, name)] = series

    def _align_outcome(self, role: RoleSpec) -> Floats:
        """Return the outcome per unit, by following its one-to-one path backwards."""
        outcome = self.outcomes[role.name]
        for step in reversed(role.variable.path.steps):
            links = self.links[step.relationship]
            starts, ends = (links.source, links.target)[:: 1 if step.direction == "forward" else -1]
            aligned = np.full(len(self.keys[step.start]), np.nan)
            aligned[starts] = outcome[ends]
            outcome = aligned
        return outcome
