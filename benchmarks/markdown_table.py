"""Print a Markdown table one row at a time."""

from collections.abc import Iterable, Sequence


def print_row(cells: Iterable[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(columns: Sequence[str]) -> None:
    """Print the column names. All columns but the first are right-aligned."""
    print_row(columns)
    print_row(["---", *["--:"] * (len(columns) - 1)])
