"""Database addresses: their SQLite spellings, and the credentials that they must not disclose."""

import re
from urllib.parse import unquote, unquote_plus

VARIABLE = re.compile(r"\$\{(\w+)\}")
SQLITE_URL = re.compile(r"sqlite(?:\+\w+)?://[^/]*/(.*)", re.IGNORECASE | re.DOTALL)
# A password can contain any delimiter, so it extends to the last `@`.
USER_PASSWORD = re.compile(r"(://[^:/]*:)(?!\$\{\w+\}@)(.+)(?=@)", re.DOTALL)
PARAMETER = re.compile(r"([?&;]([^?&;=]*)=)([^&]*)")
CREDENTIAL_ASSIGNMENT = re.compile(
    r"(?:^|[?&;\s=])(?!sslkey\s*=)[\w.-]*"
    r"(?:pass(?:word|wd|phrase|code)?\d?|pwd|token|secret|credentials?|key|sig(?:nature)?|auth|jwt)"
    r"\s*=\s*(?!\$\{\w+\}(?:$|[&;\s]))[^&;\s]",
    re.IGNORECASE,
)
# The parameters whose values are saved with a result.
PUBLIC_PARAMETERS = frozenset({"port", "dbname", "sslmode", "connect_timeout", "charset"})


def get_sqlite_path(address: str) -> str | None:
    """Return the file of a SQLite path or URL, without parameters, or None for any other URL."""
    if not (match := SQLITE_URL.fullmatch(address)):
        return None if "://" in address else address
    path = match[1].partition("?")[0]
    if path.startswith("file:"):
        return unquote(re.sub(r"^file:(//(localhost)?(?=/))?", "", path))
    return path


def has_credential(address: str) -> bool:
    """Return whether `address` has a password or token that is not a ${VARIABLE}."""
    if re.fullmatch(r"([A-Za-z]:)?[^:?;=]*[/\\][^:?;]*", address):
        return False  # A file path, in which `key=1` is a directory name.
    return bool(
        USER_PASSWORD.search(address) or CREDENTIAL_ASSIGNMENT.search(unquote_plus(address))
    )


def replace_credentials(address: str) -> str:
    """Replace each literal credential in a URL with a ${VARIABLE}."""

    def replace_parameter(match: re.Match[str]) -> str:
        name = re.sub(r"\W", "_", unquote(match[2])).upper()
        return f"{match[1]}${{DATABASE_{name}}}" if has_credential(match[0]) else match[0]

    address = USER_PASSWORD.sub(r"\1${DATABASE_PASSWORD}", address)
    return PARAMETER.sub(replace_parameter, address)


def redact_address(address: str) -> str:
    """Mask every part of a URL that can be a credential, whatever its parameter is called."""

    def redact_parameter(match: re.Match[str]) -> str:
        is_public = match[2] in PUBLIC_PARAMETERS and match[3].replace("-", "").isalnum()
        return match[0] if is_public or VARIABLE.fullmatch(match[3]) else f"{match[1]}***"

    if "://" not in address:
        return address
    address = USER_PASSWORD.sub(r"\1***", address)
    address = re.sub(r"://(?!\$\{\w+\}@)[^:/?]+@", "://***@", address)  # A token as the user name.
    return PARAMETER.sub(redact_parameter, address)
