"""A commented study file for a set of tables. The causal question is left to the user."""

import re
from collections.abc import Mapping, Sequence
from itertools import dropwhile
from pathlib import Path

import yaml

from rpsm_bridge.data.drafting.discovery import discover_tables
from rpsm_bridge.data.drafting.link_settings import Setting, iterate_link_settings
from rpsm_bridge.data.drafting.names import Words
from rpsm_bridge.data.drafting.schema_inference import infer_schema
from rpsm_bridge.data.drafting.types import DiscoveredTable, Entity, Reference, Relationship
from rpsm_bridge.data.validation_log import ValidationLog
from rpsm_bridge.errors import DataError

HEADING = """\
# A draft study. Check every line marked "guess", delete what the study does not need, and fill
# in the question at the end. Then try it with `rpsm check`. Paths are relative to this file.
"""
QUESTION = """
# The question. Write each column as Name.column.
treatment:     # a column with two values
outcome:       # a column, usually of the same entity
confounders:   # a list of the columns, measured before treatment, that may affect both
hops: 2        # how far to look for them: 2 reaches direct neighbours, 4 reaches theirs
"""


def draft_study(source: str, directory: Path, *, encoding: str | None = None) -> str:
    """Draft a study file.

    Parameters
    ----------
    source
        A directory, a single file, a workbook, a SQLite file or a database URL.
    directory
        The directory of the study file, to which its paths are relative.
    encoding
        The encoding of any delimited text files.

    Returns
    -------
    str
        YAML text, with a comment on each guess.

    Raises
    ------
    DataError
        If `source` has no readable table, or too many tables.
    """
    omissions = ValidationLog()
    tables = discover_tables(str(source), Path(directory), encoding, omissions)
    entities, relationships = infer_schema(tables, omissions)
    if not entities:
        heading = "No table found. There is nothing to draft."
        raise DataError("\n- ".join([heading, *omissions.problems]))
    used_names: set[str] = set()
    names = {entity: _allocate_name(entity.words, used_names) for entity in entities}
    lines = ["entities:"]
    for entity in entities:
        lines += _format_entity(entity, names[entity])
    lines += ["", "relationships:"]
    for link in relationships:
        with omissions.capture_errors():
            lines += _format_relationship(link, _allocate_name(link.words, used_names), names)
    if omissions.problems:
        lines += [
            "",
            "# Left out:",
            *(f"#   {_escape_comment(text)}" for text in omissions.problems),
        ]
    return "\n".join([HEADING, *lines, QUESTION])


def _allocate_name(words: Words, used_names: set[str]) -> str:
    """Return `words` in camel case as a YAML scalar, with a number if the name is in use."""
    words = tuple(dropwhile(str.isdigit, words)) or words  # As in 2024_survey.
    name = base_name = "".join(word[:1].upper() + word[1:] for word in words) or "Link"
    number = 1
    while name in used_names:
        name = f"{base_name}{(number := number + 1)}"
    used_names.add(name)
    return _format_scalar(name)


def _format_entity(entity: Entity, name: str) -> list[str]:
    if not (source := entity.source):
        return [f"  {name}: {{}}  # guess: it has no table, so it is the values that refer to it"]
    key_line = "    # guess: no column identifies a row, so the key is the row number"
    if entity.key:
        evidence = "" if source.declared_key else "unique and never blank"
        key_line = _format_setting(Setting("key", _format_scalars(entity.key), evidence))
    return [f"  {name}:", *_format_source(source), key_line, *_format_columns(source, entity.key)]


def _format_relationship(link: Relationship, name: str, names: Mapping[Entity, str]) -> list[str]:
    settings = [
        Setting(side, _format_end(end, names[end.target]), end.evidence and f"from {end.evidence}")
        for side, end in zip(("from", "to"), link.ends, strict=True)
    ]
    settings += iterate_link_settings(link)
    source_lines = _format_source(link.source, omitted_setting="join")
    lines = [f"  {name}:", *source_lines, *map(_format_setting, settings)]
    if link.owner or link.source.table.axes:
        return lines
    return lines + _format_columns(link.source, [name for end in link.ends for name in end.columns])


def _format_end(end: Reference, entity_name: str) -> str:
    parts = [f"entity: {entity_name}"]
    for name, values in [("column", end.columns), ("any_of", end.any_of), ("missing", end.missing)]:
        if values:
            parts.append(f"{name}: {_format_scalars(values)}")
    return f"{{{', '.join(parts)}}}"


def _format_setting(setting: Setting) -> str:
    if not setting.is_enabled:
        return f"    # {setting.name}: {setting.value}  # for you to decide: {setting.evidence}"
    comment = f"  # guess: {setting.evidence}" if setting.evidence else ""
    return f"    {setting.name}: {setting.value}{comment}"


def _format_source(source: DiscoveredTable, omitted_setting: str = "") -> list[str]:
    return [
        f"    {name}: {_format_scalars([value] if isinstance(value, str) else value)}"
        for name, value in source.settings.items()
        if name != omitted_setting
    ]


def _format_columns(source: DiscoveredTable, used_columns: Sequence[str]) -> list[str]:
    names = [name for name in source.table.header if name.strip() not in ("", *used_columns)]
    return [f"    # columns: {_escape_comment(', '.join(names))}"] if names else []


def _escape_comment(text: str) -> str:
    """Replace the characters that could end a YAML comment."""
    return "".join(character if character.isprintable() else " " for character in text)


def _format_scalar(text: str) -> str:
    tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, text, (True, False))
    if re.fullmatch(r"[\w./][\w./-]*", text) and tag.endswith(":str"):
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=1e9).strip()


def _format_scalars(texts: Sequence[str]) -> str:
    scalars = list(map(_format_scalar, texts))
    return scalars[0] if len(scalars) == 1 else f"[{', '.join(scalars)}]"
