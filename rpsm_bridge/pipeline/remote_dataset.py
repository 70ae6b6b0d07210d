"""Reading Parquet tables on a Dask worker, so that their links and attributes stay there."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.data.readers.arrow import read_parquet
from rpsm_bridge.data.readers.sources import get_reader
from rpsm_bridge.errors import RpsmError
from rpsm_bridge.plan.types import DataRequest
from rpsm_bridge.runtime.cluster import Remote, RemoteMapping, fetch_value
from rpsm_bridge.runtime.parallel import count_workers, map_tasks
from rpsm_bridge.study.tables import TableSpec
from rpsm_bridge.variables.derived import prepare_dataset

# The resolved path, the size and the modification time of each file.
type Listing = list[tuple[str, int, int]]


class FileMismatchError(RpsmError):
    """A worker does not see the files that the driver saw."""


def locate_dataset(request: DataRequest) -> Dataset:
    """Like `prepare_dataset`. A cluster that shares the file system reads Parquet tables itself."""
    if count_workers() and _has_parquet_files(request):
        arguments = (request, _list_files(request))
        remote: Any
        (remote,) = map_tasks(_read_tables, [arguments], fetch=False)
        with suppress(FileMismatchError):
            return _build_remote_dataset(remote)
    return prepare_dataset(request)


def _build_remote_dataset(remote: Remote) -> Dataset:
    summary: Dataset = fetch_value(remote[0])
    return replace(
        summary,
        links=RemoteMapping(remote[1], summary.links),
        attributes=RemoteMapping(remote[2], summary.attributes),
    )


def _read_tables(arguments: tuple[DataRequest, Listing]) -> tuple[Any, ...]:
    """Return the dataset with the names alone of its links and attributes, and then those."""
    request, expected_listing = arguments
    if _list_files(request) != expected_listing:
        raise FileMismatchError(
            "A table changed during the run, or a Dask worker cannot read it. Leave the tables "
            "unchanged, on a file system that every worker shares."
        )
    dataset = prepare_dataset(request)
    names: dict[str, Any] = {
        "links": dict.fromkeys(dataset.links),
        "attributes": dict.fromkeys(dataset.attributes),
    }
    return replace(dataset, **names), dataset.links, dataset.attributes


def _list_specs(request: DataRequest) -> list[TableSpec]:
    specs = (*request.entities.values(), *request.relationships.values())
    return [spec for spec in specs if spec.has_table]


def _has_parquet_files(request: DataRequest) -> bool:
    specs = _list_specs(request)
    if not all(isinstance(spec.table, str) and spec.database is None for spec in specs):
        return False
    paths = [Path(spec.table).expanduser() for spec in specs]
    return any(path.is_dir() or get_reader(path) is read_parquet for path in paths)


def _list_files(request: DataRequest) -> Listing:
    roots = set()
    for spec in _list_specs(request):
        table = Path(spec.table).expanduser()
        roots |= {table, *(table.parent / name for name in getattr(spec, "join", ()))}
    files = {
        file.resolve() for root in roots for file in (root, *root.rglob("*")) if file.is_file()
    }
    return sorted((str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files)
