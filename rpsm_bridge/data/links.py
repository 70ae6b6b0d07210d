"""Resolution, validation, deduplication and sorting of a relationship's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rpsm_bridge.data.batches import BATCH_ROWS
from rpsm_bridge.data.references import ResolvedEnd
from rpsm_bridge.data.table import Column, format_rows
from rpsm_bridge.data.times import Times
from rpsm_bridge.data.validation_log import ValidationLog
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.formatting import format_count
from rpsm_bridge.study.tables import RelationshipSpec

type Values = Floats | pd.Categorical


@dataclass(frozen=True)
class LinkRows:
    """A relationship's rows during validation. Methods record problems and notes in `log`."""

    name: str
    spec: RelationshipSpec
    ends: tuple[Sequence[Column], Sequence[Column]]
    log: ValidationLog

    def __str__(self) -> str:
        return f"{self.name} ({self.ends[0][0].table.name})"

    def _format_rows(self, rows: Bools | Ints) -> str:
        return format_rows([*self.ends[0], *self.ends[1]], rows)

    def validate_ends(
        self, resolved_ends: Sequence[ResolvedEnd], is_foreign_key: bool
    ) -> tuple[Ints, Ints, Bools]:
        """Return each row's source and target instance, and which rows are links."""
        spec = self.spec
        sides = spec.cardinality.split("-to-")
        is_link = np.ones(len(self.ends[0][0].values), bool)
        for end, columns, side, (numbers, is_missing) in zip(
            spec.ends, self.ends, sides, resolved_ends, strict=True
        ):
            dangling = numbers < 0
            is_link &= ~dangling
            if is_foreign_key or side == "one" or end.any_of or end.missing:
                dangling &= ~is_missing
            if dangling.any():
                names = ", ".join(repr(column.name) for column in columns)
                reason = f"column {names} matches no {end.entity}"
                self._reject_rows(reason, columns, dangling, "dangling")
        source, target = (end.numbers for end in resolved_ends)
        if (
            spec.source.entity == spec.target.entity
            and (loops := is_link & (source == target)).any()
        ):
            reason = f"a {spec.source.entity} is tied to itself"
            self._reject_rows(reason, [*self.ends[0], *self.ends[1]], loops, "self_ties")
            is_link &= ~loops
        return source, target, is_link

    def _reject_rows(
        self, reason: str, columns: Sequence[Column], rows: Bools, setting: str
    ) -> None:
        examples = format_rows(columns, rows)
        if getattr(self.spec, setting) == "drop":
            row_count = format_count(int(rows.sum()), "row")
            self.log.add_note(
                f"{self}: {reason} in {row_count}. These rows were dropped.", examples
            )
        else:
            self.log.problems.append(
                f"{self}: {reason} in {examples}. Correct these rows, or drop them with "
                f"`{setting}: drop`."
            )

    def sort_links(
        self,
        source: Ints,
        target: Ints,
        is_link: Bools,
        time: Times | None,
        values: Mapping[str, Values],
    ) -> tuple[Ints, Ints, Ints | None]:
        """Return sorted sources and targets, and their row indices if other columns are used."""
        if time is not None and (is_undated := is_link & time.is_missing).any():
            self.log.problems.append(
                f"{time.origin} is blank in {self._format_rows(is_undated)}, so they are "
                "neither before nor after the cutoff. Date these rows or remove them."
            )
        ends = (source, target)
        pairs = _pack_pairs(source, target, bool(self.spec.symmetric))
        pairs = pairs if is_link.all() else pairs[is_link]
        columns = {name: _build_sort_key(column) for name, column in values.items()}
        tie_breakers = [
            *([time.values] if time else []),
            *(columns[name] for name in sorted(columns)),
        ]
        rows = None
        if tie_breakers:
            pairs, rows = _sort_rows(pairs, np.flatnonzero(is_link), tie_breakers)
        else:
            pairs.sort()
        if self.spec.symmetric:
            repeats = _equals_previous(pairs)
            if rows is not None:
                if time is not None:
                    repeats &= _equals_previous(time.values[rows])
                self._check_agreement(repeats, rows, columns)
                rows = rows[~repeats]
            if repeats.any():
                pairs = pairs[~repeats]
                self.log.add_note(
                    f"{self}: {format_count(int(is_link.sum()), 'row')} describe "
                    f"{format_count(len(pairs), 'symmetric tie')}."
                )
        source = np.right_shift(pairs, 32, out=np.empty(len(pairs), np.int32), casting="unsafe")
        target = pairs.astype(np.int32)
        self._check_cardinality(source, target, ends, is_link)
        return source, target, rows

    def _check_agreement(
        self, repeats: Bools, rows: Ints, columns: Mapping[str, np.ndarray]
    ) -> None:
        for name, values in columns.items():
            conflicts = np.flatnonzero(repeats & ~_equals_previous(values[rows]))
            if len(conflicts):
                conflicting_rows = pd.unique(
                    rows[np.column_stack([conflicts - 1, conflicts]).ravel()]
                )
                self.log.problems.append(
                    f"{self} is symmetric, but rows for the same tie differ in {name!r}: "
                    f"{self._format_rows(conflicting_rows)}. Make them agree, or set "
                    "`symmetric: false`."
                )

    def _check_cardinality(
        self, source: Ints, target: Ints, ends: tuple[Ints, Ints], is_link: Bools
    ) -> None:
        spec = self.spec
        checks: list[tuple[bool, str, Ints, Sequence[Ints]]] = [
            (spec.cardinality.endswith("one"), spec.source.entity, source, ends[:1]),
            (spec.cardinality.startswith("one"), spec.target.entity, target, ends[1:]),
        ]
        if spec.symmetric and "one" in spec.cardinality:
            checks = [(True, spec.source.entity, np.concatenate([source, target]), ends)]
        for must_be_unique, entity, numbers, row_ends in checks:
            if must_be_unique and len(repeated := np.flatnonzero(np.bincount(numbers) > 1)):
                rows = is_link & np.isin(row_ends, repeated[0]).any(axis=0)
                self.log.problems.append(
                    f"{self} is {spec.cardinality}, but {len(repeated):,} of the {entity} "
                    f"keys take part more than once; one is in {self._format_rows(rows)}. "
                    "Remove the extra rows, or change `cardinality`."
                )


def _pack_pairs(source: Ints, target: Ints, is_symmetric: bool) -> Ints:
    """Return one integer for each pair, which sorts far faster than two."""
    pairs = np.empty(len(source), np.int64)
    for start in range(0, len(pairs), BATCH_ROWS):
        rows = slice(start, start + BATCH_ROWS)
        high, low = source[rows], target[rows]
        if is_symmetric:
            high, low = np.minimum(high, low), np.maximum(high, low)
        np.bitwise_or(high.astype(np.int64) << 32, low, out=pairs[rows])
    return pairs


def _build_sort_key(values: Values) -> np.ndarray:
    """Map NaN to infinity, which no valid value equals, so that missing values compare equal."""
    if isinstance(values, pd.Categorical):
        return values.codes
    return np.where(np.isnan(values), np.inf, values)


def _equals_previous(values: np.ndarray) -> Bools:
    is_equal = np.zeros(len(values), bool)
    is_equal[1:] = values[1:] == values[:-1]
    return is_equal


def _sort_rows(pairs: Ints, rows: Ints, tie_breakers: Sequence[np.ndarray]) -> tuple[Ints, Ints]:
    """Only the rows that share a pair need the slow sort on several columns."""
    order = np.argsort(pairs)
    pairs, rows = pairs[order], rows[order]
    is_tied = _equals_previous(pairs)
    is_tied[:-1] |= is_tied[1:]
    tied_rows = rows[is_tied]
    rows[is_tied] = tied_rows[
        np.lexsort([*(key[tied_rows] for key in tie_breakers[::-1]), pairs[is_tied]])
    ]
    return pairs, rows
