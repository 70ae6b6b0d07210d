"""Selection of one table in a file that holds several."""

from collections.abc import Collection
from pathlib import Path

from rpsm_bridge.errors import DataError
from rpsm_bridge.runtime.formatting import suggest_name


def select_table_name(names: Collection[str], name: str | None, path: Path, setting: str) -> str:
    """Return `name`, the value of `setting`, or the only one of `names` if `name` is None."""
    if not names:
        raise DataError(f"{path.name} holds no data frame or worksheet. Correct `table`.")
    if name is None and len(names) == 1:
        return next(iter(names))
    if name is None or name not in names:
        problem = f"has no table called {name!r}" if name else f"holds {len(names)} tables"
        raise DataError(
            f"{path.name} {problem}. Set `{setting}`. {suggest_name(name or '', names)}"
        )
    return name
