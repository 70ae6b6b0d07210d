"""Replacing output files atomically, and only if the user has not written or edited them.

A file is replaceable if its SHA-256 is one that an earlier save recorded.

Several files are written to a temporary directory, which one rename turns into `.pending`, and
are then moved to their destination. Readers prefer `.pending`, so they never see two saves mixed.
"""

import hashlib
import json
import os
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from rpsm_bridge.errors import RpsmError
from rpsm_bridge.results.record import StudySettings

PENDING_DIRECTORY = ".pending"
# For each file name, its digests before and after the pending save; null if it is absent.
_JOURNAL = "journal.json"
type Digests = Mapping[str, str | None]


def compute_digest(path: Path) -> str | None:
    """Return the SHA-256 of a regular file, or None for any other path."""
    if not path.is_file(follow_symlinks=False):
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_unmodified(path: Path, saved_digests: Container[str | None]) -> None:
    """Raise RpsmError if `path` exists and its digest is not in `saved_digests`."""
    if path.exists(follow_symlinks=False) and (compute_digest(path) or "") not in saved_digests:
        raise RpsmError(
            f"{path} was edited, or is not part of an earlier result, so it was not replaced. "
            "Move it, or choose another output path."
        )


def check_not_input(path: Path, study: StudySettings) -> None:
    """Raise RpsmError if `study` reads the file at `path`."""
    for spec in (*study["entities"].values(), *study["relationships"].values()):
        table = Path(spec.get("database") or spec.get("table", "")).expanduser()
        sources = [table, *(table.parent / name for name in spec.get("join", ()))]
        if path.is_file() and path.resolve() in map(Path.resolve, sources):
            raise RpsmError(f"{path} is one of the study's own tables. Choose another output path.")


def check_writable(directory: Path) -> None:
    """Raise RpsmError unless `directory` is writable or can be created."""
    ancestor = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not ancestor.is_dir():
        raise RpsmError(f"{ancestor} is a file, not a directory. Choose another output path.")
    if not os.access(ancestor, os.W_OK | os.X_OK):
        raise RpsmError(f"{ancestor} is not writable. Choose another output path.")


@contextmanager
def create_staging_directory(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory inside `directory`, and convert OSError to RpsmError."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".writing-", dir=directory) as staging_directory:
            yield Path(staging_directory)
    except OSError as error:
        raise RpsmError(f"Writing to {directory} failed: {error.strerror or error}.") from error


def check_file_destination(path: Path, suffixes: Sequence[str], study: StudySettings) -> None:
    """Raise RpsmError unless `path` has one of `suffixes` and `save_file` may write it."""
    if path.suffix.lower() not in suffixes:
        raise RpsmError(f"{path} must end in {', '.join(suffixes[:-1])} or {suffixes[-1]}.")
    check_writable(path.parent)
    check_not_input(path, study)
    check_unmodified(path, _read_file_digests(path))


def save_file(path: Path, write: Callable[[Path], object]) -> None:
    """Replace `path` with the output of `write`, and record its digest in a hidden file."""
    with create_staging_directory(path.parent) as staging_directory:
        staged_path = staging_directory / path.name
        write(staged_path)
        check_unmodified(path, _read_file_digests(path))
        # The previous digest stays valid, in case the second replacement is interrupted.
        digests = filter(None, map(compute_digest, (path, staged_path)))
        _get_digest_path(staged_path).write_text("\n".join(digests))
        _get_digest_path(staged_path).replace(_get_digest_path(path))
        staged_path.replace(path)


def commit_files(staging_directory: Path, previous: Digests, staged: Digests) -> None:
    """Move the staged files to the parent directory in the order of `previous`; delete the rest."""
    directory = staging_directory.parent
    journal = {name: [digest, staged.get(name)] for name, digest in previous.items()}
    (staging_directory / _JOURNAL).write_text(json.dumps(journal))
    try:
        staging_directory.rename(directory / PENDING_DIRECTORY)
    finally:
        _apply_journal(directory)


def complete_pending_save(directory: Path) -> None:
    """Finish an interrupted `commit_files`. Raise RpsmError if a file was edited since."""
    for name, digests in _read_journal(directory).items():
        check_unmodified(directory / name, digests)
    _apply_journal(directory)
    check_unmodified(directory / PENDING_DIRECTORY, ())


def _apply_journal(directory: Path) -> None:
    pending = directory / PENDING_DIRECTORY
    journal = _read_journal(directory)
    for name, (_, staged_digest) in journal.items():
        if staged_digest is None:
            (directory / name).unlink(missing_ok=True)
        elif (pending / name).exists():
            (pending / name).replace(directory / name)
    if journal:
        (pending / _JOURNAL).unlink()
    with suppress(OSError):  # It is absent, or holds files of the user.
        pending.rmdir()


def _read_journal(directory: Path) -> dict[str, list[str | None]]:
    path = directory / PENDING_DIRECTORY / _JOURNAL
    journal = json.loads(path.read_bytes()) if path.is_file() else {}
    return {name: digests for name, digests in journal.items() if name == Path(name).name}


def _get_digest_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.rpsm")


def _read_file_digests(path: Path) -> list[str]:
    digest_path = _get_digest_path(path)
    return digest_path.read_text().split() if digest_path.is_file() else []
