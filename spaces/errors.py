"""The error for invalid input, and the matching of names that users type."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The user's input is invalid. The message names the cause, and is shown without a traceback."""


def create_unknown_name_error(description: str, name: object, known_names: Iterable[str]) -> InputError:
    """Return the error for a `name` that is not in `known_names`. It suggests the closest match, if there is one.

    Args:
        description: What the name identifies, such as "option".
        name: The name that the user typed.
        known_names: The valid names.
    """
    names = list(known_names)
    names_by_lowercase = {candidate.lower(): candidate for candidate in names}
    lowercase_name = str(name).lower()
    matches = difflib.get_close_matches(lowercase_name, names_by_lowercase, n=1)
    if not matches:
        matches = [candidate for candidate in names_by_lowercase if candidate.endswith(f".{lowercase_name}")]
    if matches:
        hint = f"did you mean {names_by_lowercase[matches[0]]!r}?"
    elif names:
        hint = f"known: {', '.join(names)}"
    else:
        hint = "there is none"
    return InputError(f"unknown {description} {name!r}; {hint}")


def match_name(description: str, name: object, known_names: Iterable[str]) -> str:
    """Return the member of `known_names` that equals `name`, ignoring case, hyphens and underscores.

    Raises:
        InputError: No name matches. See `create_unknown_name_error`, which has the same arguments.
    """
    names = list(known_names)
    if name in names:
        return str(name)
    for candidate in names:
        if normalize_name(candidate) == normalize_name(str(name)):
            return candidate
    raise create_unknown_name_error(description, name, names)


def normalize_name(name: str) -> str:
    """Return `name` in lowercase and without hyphens and underscores, so that `CIFAR-10` equals `cifar10`."""
    return name.strip().lower().replace("-", "").replace("_", "")
