"""JSON Lines files: one object per line."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from rpsm_bridge.data.readers.frames import read_records
from rpsm_bridge.data.table import RequestedColumns, Table, select_columns
from rpsm_bridge.errors import DataError
from rpsm_bridge.study.tables import TableSpec


def read_json_lines(path: Path, spec: TableSpec, requested_columns: RequestedColumns) -> Table:
    """Read a JSON Lines file. Arrow's reader would round long integers and reject mixed types."""

    def build_record(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        record = dict(pairs)
        if len(record) < len(pairs):
            for name, count in Counter(name for name, _ in pairs).items():
                if count > 1 and select_columns([name], requested_columns):
                    raise ValueError(f"it has {count} fields called {name!r}")
        return record

    decoder = json.JSONDecoder(object_pairs_hook=build_record, parse_constant=_parse_constant)
    records = []
    with path.open(encoding=spec.encoding or "utf-8-sig") as file:
        for line_number, line in enumerate(file, 1):
            try:
                record = decoder.decode(line) if line.strip() else {}
                if not isinstance(record, dict):
                    raise ValueError("it is not a JSON object")
            except ValueError as error:
                reason = getattr(error, "msg", error)
                raise DataError(f"{path.name}, line {line_number} is invalid: {reason}.") from None
            records.append(record)
    return read_records(records, requested_columns)


def _parse_constant(name: str) -> float | None:
    return None if name == "NaN" else float(name)
