"""Tasks on a Dask cluster, and references to values that stay on its workers.

Every such value is the result of a task, never scattered, so the scheduler can recompute it when a
worker is lost.
"""

import io
import pickle
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any, ClassVar
from uuid import uuid4

lazy import cloudpickle
lazy import distributed

from rpsm_bridge.errors import RpsmError


@dataclass(frozen=True)
class Remote:
    """The result of a task, indexed by each of `keys`. In a task's arguments it is the value."""

    is_remote: ClassVar[bool] = True
    future: Any
    keys: tuple[Any, ...] = ()

    def __getitem__(self, key: Any) -> Remote:
        return Remote(self.future, (*self.keys, key))


class RemoteMapping[Key, Value](Mapping[Key, Value]):
    """Fetches one value per lookup, and caches none. In a task's arguments it is a dictionary."""

    is_remote = True

    def __init__(self, remote: Remote, keys: Iterable[Key]) -> None:
        self._items = {key: remote[key] for key in keys}

    def __getitem__(self, key: Key) -> Value:
        return fetch_value(self._items[key])

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def __iter__(self) -> Iterator[Key]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._items,)


def is_remote(value: Any) -> bool:
    """Whether workers hold the data of `value`."""
    return getattr(value, "is_remote", False) is True


def fetch_value[Value](value: Value | Remote) -> Value:
    """Return a copy of a remote value. A local one is returned as it is."""
    if not isinstance(value, Remote):
        return value
    with _translate_errors():
        if value.keys:
            value = _submit_call(value.future.client, _return_argument, (value,))
        return value.future.result()


def submit_tasks(
    client: Any, function: Callable[..., Any], tasks: Sequence[Any], shared: tuple[Any, ...]
) -> Generator[Remote]:
    """Start `function(*shared, task)` for every task, and yield the references in order."""
    with _translate_errors():
        if len(tasks) > 1 and not all(isinstance(value, Remote) for value in shared):
            stored = _submit_call(client, _return_argument, (shared,))
            shared = tuple(stored[index] for index in range(len(shared)))
        pending = deque(_submit_call(client, function, (*shared, task)) for task in tasks)
    while pending:  # Dask cancels a task once no reference to it remains.
        yield pending.popleft()


class _Call:
    """A pickled call, which Dask neither searches for keys nor hashes."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.futures: dict[Any, Any] = {}

        def identify_remote(value: Any) -> tuple[Any, ...] | None:
            if not isinstance(value, Remote):
                return None
            self.futures[value.future.key] = value.future
            return value.future.key, value.keys

        pickler = cloudpickle.Pickler(file := io.BytesIO())
        pickler.persistent_id = identify_remote
        pickler.dump((function, arguments))
        self.content = file.getvalue()

    def __getstate__(self) -> dict[str, Any]:
        return {"content": self.content, "futures": dict.fromkeys(self.futures)}


def _run_call(call: _Call, *dependencies: Any) -> Any:
    values = dict(zip(call.futures, dependencies, strict=True))

    def resolve_remote(identifier: tuple[Any, ...]) -> Any:
        return reduce(getitem, identifier[1], values[identifier[0]])

    unpickler = pickle.Unpickler(io.BytesIO(call.content))
    unpickler.persistent_load = resolve_remote  # type: ignore[method-assign]
    function, arguments = unpickler.load()
    return function(*arguments)


def _submit_call(client: Any, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Remote:
    call, key = _Call(function, arguments), f"{function.__name__.strip('_')}-{uuid4().hex}"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # It advises scattering.
        return Remote(client.submit(_run_call, call, *call.futures.values(), key=key))


def _return_argument(value: Any) -> Any:
    return value


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (
        CancelledError,
        distributed.client.ClosedClientError,
        distributed.KilledWorker,
    ) as error:
        raise RpsmError(
            f"The Dask cluster did not complete a task ({error}). Check that the client is "
            "connected and that the workers have enough memory."
        ) from None
