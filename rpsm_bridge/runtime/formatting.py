"""Fragments of messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice


def format_examples(values: Iterable[object], max_count: int = 5) -> str:
    """Quote the first few values for a message."""
    shown = [repr(str(value)) for value in islice(values, max_count + 1)]
    return ", ".join(shown[:max_count]) + (", ..." if len(shown) > max_count else "")


def suggest_name(name: object, valid_names: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them."""
    by_folded = {option.casefold(): option for option in valid_names}
    if close := get_close_matches(str(name).casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Choose from {format_examples(by_folded.values(), max_count=20)}." if by_folded else ""


def format_count(number: int, noun: str) -> str:
    """`1 row`, `2,000 rows`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
