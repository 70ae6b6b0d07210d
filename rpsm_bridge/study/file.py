"""Read a study file, and format its syntax and validation errors."""

import os
from pathlib import Path
from typing import Any, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError

from rpsm_bridge.errors import StudyError
from rpsm_bridge.runtime.formatting import suggest_name
from rpsm_bridge.study.addresses import get_sqlite_path

MAX_BYTES = 1_000_000


class _TextLoader(yaml.BaseLoader):
    """Loads every scalar as a string, so that `No` is not a boolean nor `007` an integer."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping: dict[str, Any] = {}
        seen_keys: set[str] = set()
        for key_node, value_node in node.value:
            key = self.construct_scalar(key_node).strip()
            if key in seen_keys:
                raise yaml.MarkedYAMLError(
                    problem=f"{key!r} is given twice; keep one", problem_mark=key_node.start_mark
                )
            seen_keys.add(key)
            value = self.construct_object(value_node, deep=True)
            is_unquoted = isinstance(value, str) and not value_node.style
            if key == "<<" and isinstance(value, dict):
                mapping = value | mapping
            elif is_unquoted and value in ("null", "~"):
                mapping[key] = None
            elif not (is_unquoted and value == ""):
                mapping[key] = value
        return mapping


def read_study_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the settings in the YAML file at `path`, as arguments for `Study`.

    Relative table paths are resolved against the file's directory. Raises StudyError if the file
    is unreadable, is larger than MAX_BYTES, or is not a YAML mapping.
    """
    path = Path(path).expanduser()
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise StudyError(f"{path} is over {MAX_BYTES:,} bytes, so it is not a study file.")
        settings = yaml.load(content, _TextLoader)
    except OSError as error:
        raise StudyError(f"Cannot read the study file {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        raise StudyError(_format_syntax_error(path, error)) from None
    except yaml.YAMLError, RecursionError:
        raise StudyError(f"{path} is not YAML text. Save it with the UTF-8 encoding.") from None
    if not isinstance(settings, dict):
        raise StudyError(
            f"{path} holds no study: it needs `entities`, `treatment` and `outcome`, each followed "
            "by a colon and a space. `rpsm init` drafts one."
        )
    for section in ("entities", "relationships"):
        if isinstance(specs := settings.get(section), dict):
            directory = path.absolute().parent
            settings[section] = {
                name: _resolve_relative_paths(spec, directory) for name, spec in specs.items()
            }
    return settings


def _format_syntax_error(path: Path, error: yaml.MarkedYAMLError) -> str:
    # The line itself is omitted, since it could contain a password.
    problem = error.problem or "invalid YAML"
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    message = f"{path}, line {line}: {problem}"
    if error.context and error.context_mark:
        message += f" ({error.context} from line {error.context_mark.line + 1})"
    if r"'\t'" in problem:
        return message + ". Use spaces, not tabs."
    if "given twice" in problem:
        return message + "."
    return message + (
        ". Check the indentation, replace any no-break spaces, and put single quotes around "
        "text that holds brackets, braces, commas, colons or backslashes."
    )


def _resolve_relative_paths(spec: Any, directory: Path) -> Any:
    if not isinstance(spec, dict):
        return spec
    spec = dict(spec)
    for setting in ("database" if spec.get("database") else "table", "catalog"):
        location = spec.get(setting)
        path = get_sqlite_path(location) if isinstance(location, str) else None
        if path is not None and not path.startswith("${"):
            spec[setting] = str(directory / Path(path).expanduser())
    return spec


def format_validation_error(error: ValidationError, model: type[BaseModel]) -> StudyError:
    """Return one StudyError that lists every entry of `error`, raised by validating `model`."""
    messages_by_key: dict[str, str] = {}
    suggested_keys = set()
    # Unknown keys come first: a misspelt key also explains why the right one is missing.
    for problem in sorted(error.errors(), key=lambda entry: entry["type"] != "extra_forbidden"):
        location, valid_keys = _resolve_error_location(model, problem["loc"])
        key_path, parent = ".".join(location), ".".join(location[:-1])
        raw_value = problem["input"]
        if problem["type"] == "extra_forbidden":
            hint = suggest_name(location[-1], valid_keys)
            suggested_keys.add((parent, hint))
            parent_suffix = f" in {parent}" if parent else ""
            text = f"Unknown setting {location[-1]!r}{parent_suffix}. {hint}"
        elif problem["type"] == "missing":
            if (parent, suggest_name(location[-1], valid_keys)) in suggested_keys:
                continue
            text = f"{parent or 'The study'} needs `{location[-1]}`."
        else:
            text = f"{key_path}: " * bool(key_path) + _format_invalid_value(
                problem["type"], problem["msg"], raw_value
            )
        messages_by_key.setdefault(key_path, text)
    texts = list(messages_by_key.values())
    if len(texts) == 1:
        return StudyError(texts[0])
    return StudyError("\n- ".join([f"The study has {len(texts)} problems:", *texts]))


def _format_invalid_value(kind: str, message: str, raw_value: object) -> str:
    if kind in ("value_error", "assertion_error"):
        return message.partition(", ")[2].rstrip(".") + "."
    expected = {
        "tuple": "should be a list, as in [first, second]",
        "dict": "should hold settings, as in {name: value}",
        "model": "should hold settings, as in {name: value}",
        "int": "should be a whole number",
        "float": "should be a number, such as 0.05",
        "bool": "should be true or false",
        "string": "should be text; if it holds brackets or a colon, put quotes around it",
        "too": "has too few or too many values",
    }.get(kind.partition("_")[0], message.removeprefix("Input "))
    quotable = isinstance(raw_value, str | int | float) and "://" not in str(raw_value)
    return f"{str(raw_value)[:80]!r} {expected}." if quotable else f"this {expected}."


def _resolve_error_location(
    model: type[BaseModel], steps: tuple[int | str, ...]
) -> tuple[list[str], list[str]]:
    """Return the key path as written in the file, and the valid keys at its last level."""
    location: list[str] = []
    valid_keys: list[str] = []
    annotation: Any = model
    for step in steps:
        options = [annotation] if get_origin(annotation) in (dict, tuple) else get_args(annotation)
        for option in options or [annotation]:
            if get_origin(option) in (dict, tuple):
                annotation = get_args(option)[get_origin(option) is dict]
                location.append(f"item {step + 1}" if isinstance(step, int) else step)
                break
            if isinstance(option, type) and issubclass(option, BaseModel):
                fields = {entry.alias or name: entry for name, entry in option.model_fields.items()}
                valid_keys = list(fields)
                field = fields.get(str(step)) or option.model_fields.get(str(step))
                annotation = field and field.annotation
                location.append(str(step))
                break
    return location, valid_keys
