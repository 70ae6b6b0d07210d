"""Parsed R objects, and the conversion of R vectors to Arrow arrays."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rpsm_bridge.data.readers.frames import (
    SECONDS_PER_DAY,
    build_nested_array,
    convert_dates,
    convert_durations,
    convert_timestamps,
)
from rpsm_bridge.data.table import set_null_where
from rpsm_bridge.runtime.arrays import Floats
lazy from rpsm_bridge.data.readers.r_parser import parse_r_file

# The encoding marks of a string, as in the R source.
LATIN1_FLAG, UTF8_FLAG = 1 << 2, 1 << 3
DIFFTIME_SECONDS = {"secs": 1, "mins": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}


@dataclass(frozen=True)
class RValue:
    """A parsed R object, and the encoding of its unmarked strings."""

    node: Any
    encoding: str

    @property
    def type_name(self) -> str:
        return self.node.info.type.name

    @cached_property
    def attributes(self) -> dict[str, RValue]:
        return dict(self._iterate_pairs(self.node.attributes))

    @property
    def classes(self) -> set[str]:
        return {*self.get_attribute("class"), *self.get_attribute(".S3Class")}

    @property
    def is_frame(self) -> bool:
        return self.type_name == "VEC" and "data.frame" in self.classes

    @property
    def is_atomic(self) -> bool:
        return self.type_name in ("LGL", "INT", "REAL", "STR")

    @property
    def is_sparse_matrix(self) -> bool:
        """Whether this is a sparse matrix of the package Matrix."""
        return self.type_name == "S4" and any(
            re.fullmatch("[dlni][gst][CRT]Matrix", name) for name in self.classes
        )

    @property
    def shape(self) -> list[int]:
        """The dimensions of a vector, an array or a sparse matrix."""
        return self.get_attribute("dim") or self.get_attribute("Dim") or [len(self.node.value)]

    def get_labels(self, axis: int) -> list[str] | None:
        """Return the names along `axis` of a vector or a matrix, or None if it has none."""
        if names := self.attributes.get("dimnames") or self.attributes.get("Dimnames"):
            labels = names.list_items()[axis][1]
            return labels.convert_to_arrow().to_pylist() if labels.type_name == "STR" else None
        return (axis == 0 and self.get_attribute("names")) or None

    def get_attribute(self, name: str) -> list[Any]:
        """Return the values of an attribute, or [] if it is absent."""
        return (
            self.attributes[name].convert_to_arrow().to_pylist() if name in self.attributes else []
        )

    def list_items(self) -> list[tuple[str, RValue]]:
        """List the names and elements of a list or pairlist, duplicates included."""
        if self.type_name != "VEC":
            return list(self._iterate_pairs(self.node))
        names = self.get_attribute("names") or [""] * len(self.node.value)
        return [
            (name or "", RValue(node, self.encoding))
            for name, node in zip(names, self.node.value, strict=True)
        ]

    def convert_to_arrow(self) -> pa.Array:
        """Convert an atomic vector, ignoring its class."""
        if self.type_name == "STR":
            return pa.array([self._decode_string(node) for node in self.node.value], pa.string())
        values = np.ma.getdata(self.node.value)
        # R's NA is a signalling NaN, on which NumPy arithmetic warns.
        is_missing = np.ma.getmaskarray(self.node.value) | np.isnan(values)
        return pa.array(values, mask=is_missing)

    def convert_to_floats(self) -> Floats:
        return self.convert_to_arrow().cast(pa.float64()).to_numpy(zero_copy_only=False)

    def _decode_string(self, node: Any) -> str | None:
        if node.value is None:
            return None
        if node.info.gp & LATIN1_FLAG:
            return node.value.decode("cp1252")  # R reads its latin1 mark as this superset.
        return node.value.decode("utf-8" if node.info.gp & UTF8_FLAG else self.encoding)

    def _iterate_pairs(self, node: Any) -> Iterator[tuple[str, RValue]]:
        while node is not None and node.info.type.name == "LIST":
            if node.tag is not None:
                symbol = node.tag.referenced_object or node.tag
                yield self._decode_string(symbol.value) or "", RValue(node.value[0], self.encoding)
            node = node.value[1]


def read_r_objects(path: Path, encoding: str | None) -> list[tuple[str, RValue]]:
    """List the objects of a workspace or a list by name. A lone object has the file's name."""
    content = parse_r_file(path)
    # In the C locale, R declares ASCII and stores the bytes that it read.
    is_declared = content.extra.encoding not in (None, "ANSI_X3.4-1968", "US-ASCII", "ASCII")
    root = RValue(content.object, encoding or (content.extra.encoding if is_declared else "utf-8"))
    if root.is_frame or root.type_name not in ("VEC", "LIST"):
        return [(path.stem, root)]
    return [
        (name or str(number), value) for number, (name, value) in enumerate(root.list_items(), 1)
    ]


def convert_column(column: RValue, row_count: int) -> pa.Array:
    """Convert a vector according to its class."""
    classes = column.classes
    if "POSIXlt" in classes:
        return _convert_posixlt(column, row_count)
    if (
        not column.is_atomic
        or prod(column.get_attribute("dim")[1:]) != 1
        or classes & {"Period", "Interval"}  # lubridate stores part of these in attributes.
    ):
        return build_nested_array(row_count)
    if "factor" in classes:
        levels = column.attributes["levels"].convert_to_arrow()
        distinct = pc.unique(levels).drop_null()  # R permits NA as a level.
        codes = pc.index_in(levels, distinct).take(pc.subtract(column.convert_to_arrow(), 1))
        return pa.DictionaryArray.from_arrays(codes, distinct)
    if classes & {"Date", "dates"}:
        return convert_dates(column.convert_to_floats() * SECONDS_PER_DAY)
    if "POSIXct" in classes:
        return convert_timestamps(column.convert_to_floats(), "UTC")
    if classes & {"difftime", "ITime", "Duration"}:
        unit = (column.get_attribute("units") or ["secs"])[0]
        return convert_durations(column.convert_to_floats() * DIFFTIME_SECONDS[unit])
    if "integer64" in classes:  # bit64 stores each integer in the bits of a double.
        integers = np.asarray(column.node.value, np.float64).view(np.int64)
        values = pa.array(integers, mask=integers == np.iinfo(np.int64).min)
        return values.cast(pa.timestamp("ns", "UTC")) if "nanotime" in classes else values
    return _mask_declared_missing(column)


def _mask_declared_missing(column: RValue) -> pa.Array:
    """Apply the SPSS missing codes that haven stores in `na_values` and `na_range`."""
    values = column.convert_to_arrow()
    if codes := column.get_attribute("na_values"):
        values = set_null_where(values, pc.is_in(values, pa.array(codes)))
    if bounds := column.get_attribute("na_range"):
        is_in_range = pc.and_(pc.greater_equal(values, bounds[0]), pc.less_equal(values, bounds[1]))
        values = set_null_where(values, is_in_range)
    return values


def _convert_posixlt(column: RValue, row_count: int) -> pa.Array:
    """Convert calendar fields to timestamps, which are naive if R recorded no time zone."""
    fields = {
        name: np.resize(value.convert_to_floats(), row_count)
        for name, value in column.list_items()
        if value.type_name != "STR"
    }
    months = 12 * (fields["year"] - 70) + fields["mon"]
    month_starts = np.nan_to_num(months).astype(np.int64).astype("M8[M]").astype("M8[s]")
    seconds = np.where(np.isnan(months), np.nan, month_starts.astype(np.int64))
    seconds += (fields["mday"] - 1) * SECONDS_PER_DAY
    seconds += 3600 * fields["hour"] + 60 * fields["min"] + fields["sec"]
    local_times = convert_timestamps(seconds)
    if not (time_zone := (column.get_attribute("tzone") or [""])[0]):
        return local_times
    index = pd.DatetimeIndex(local_times.to_pandas())
    return pa.array(index.tz_localize(time_zone, ambiguous=fields["isdst"] > 0).tz_convert("UTC"))
