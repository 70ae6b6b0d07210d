"""What the name of a column or a table suggests about its role."""

import re
from functools import lru_cache

KEY_WORDS = frozenset({"id", "key", "code", "no", "nr", "num", "number", "uuid"})
# Another instance of the entity that the row belongs to.
PEER_WORDS = frozenset(
    {"alter", "friend", "named", "nominee", "nomination", "nom", "net", "network", "neighbour"}
    | {"neighbor", "peer", "spouse", "follower", "followee", "report"}
)
# Either end of a tie, of any entity.
END_WORDS = frozenset({"source", "target", "from", "to", "ego", "sender", "receiver", "src", "dst"})
# An instance of some entity, which only the user can identify.
AGENT_WORDS = frozenset({"rep", "manager", "supervisor", "boss", "parent", "owner", "by"})
TIME_WORDS = frozenset({"year", "month", "week", "day", "date", "time", "wave", "round", "period"})
GROUP_WORDS = frozenset({"village", "school", "class", "classroom", "household", "site", "group"})
IRREGULAR_PLURALS = {"people": "person", "women": "woman", "men": "man", "children": "child"}

type Words = tuple[str, ...]


@lru_cache(maxsize=4096)
def split_words(name: str) -> Words:
    """Split `SupportRepID` or `support_rep_id` into support, rep, id. Digits form a word."""
    return tuple(re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


@lru_cache(maxsize=4096)
def convert_to_singular(word: str) -> str:
    word = re.sub(r"(?<=[^aeiou])ies$", "y", IRREGULAR_PLURALS.get(word, word))
    return re.sub(r"(?:(?<=ss)|(?<=x)|(?<=ch)|(?<=sh))es$|(?<=[^sui])s$", "", word)


def get_entity_words(table_name: str) -> Words:
    """Return the name of one row of a table: invoice, line for `InvoiceLines`."""
    *leading_words, last_word = split_words(table_name) or ("table",)
    return (*leading_words, convert_to_singular(last_word))


@lru_cache(maxsize=4096)
def get_stem(column: str) -> Words:
    """Return the words of `column` without a final one such as `id`, or a suffix as in `id_2`."""
    words = split_words(column)
    if len(words) > 1 and words[-1] in ("1", "2", "a", "b"):
        words = words[:-1]
    return words[:-1] if words and words[-1] in KEY_WORDS else words


@lru_cache(maxsize=4096)
def is_key_name(column: str) -> bool:
    """Return whether `column` ends with a word such as `id`."""
    words = split_words(column)
    return not KEY_WORDS.isdisjoint(words[len(get_stem(column)) :])


def is_bare_key_name(column: str) -> bool:
    """Return whether `column` is only a word such as `id`."""
    return len(split_words(column)) == 1 and is_key_name(column)


@lru_cache(maxsize=4096)
def has_role_word(column: str, role_words: frozenset[str]) -> bool:
    """Return whether `column` names a role and no measurement: `best_friend`, not `friend_age`."""
    stem = [convert_to_singular(word) for word in get_stem(column) if not word.isdigit()]
    stem = stem[:-1] if len(stem) > 1 and stem[-1] in ("to", "of") else stem
    is_count = not {"n", "num", "number", "count", "total", "has"}.isdisjoint(stem)
    return bool(stem) and stem[-1] in role_words and not is_count


@lru_cache(maxsize=4096)
def is_named_after(column: str, entity_words: Words) -> bool:
    """Return whether `column` is the entity's name, as in `team`, `teamid` and `home_team_id`."""
    stem, name = get_stem(column), "".join(entity_words)
    if "".join(stem) in (name, f"{name}id"):
        return True
    has_role_prefix = is_key_name(column) or (bool(stem) and stem[0] in END_WORDS | PEER_WORDS)
    return has_role_prefix and stem[-len(entity_words) :] == entity_words
