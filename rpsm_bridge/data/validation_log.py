"""Collection of validation errors and notes, so that one run reports all of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from rpsm_bridge.errors import DataError


@dataclass
class ValidationLog:
    """Problems stop a study. Notes record what was dropped, merged or assumed.

    `notes` are saved in report.html and result.json, so they contain no keys or cell values.
    `note_examples` maps a note to its example values, which only the audit prints.
    """

    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    note_examples: dict[str, str] = field(default_factory=dict)

    def add_note(self, note: str, examples: str = "") -> None:
        """Record `note` once. Keys and cell values belong in `examples`."""
        if note not in self.notes:
            self.notes.append(note)
        if examples:
            self.note_examples[note] = examples

    @contextmanager
    def capture_errors(self) -> Iterator[None]:
        """Record a `DataError` from the block, and continue after the block."""
        try:
            yield
        except DataError as error:
            if str(error) not in self.problems:
                self.problems.append(str(error))

    def raise_problems(self) -> None:
        """Raise one `DataError` that lists all recorded problems, if there are any."""
        if len(self.problems) == 1:
            raise DataError(self.problems[0])
        if self.problems:
            heading = f"The data have {len(self.problems)} problems:"
            raise DataError("\n- ".join([heading, *self.problems]))
