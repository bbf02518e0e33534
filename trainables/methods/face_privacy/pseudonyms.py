"""Pseudonyms for the names in `faces.identities`, so that no plan, report, MLflow run or export holds a name."""

import hashlib
import re
import unicodedata
from collections.abc import Collection

from sweepyard.spaces.errors import InputError, create_unknown_name_error, normalize_name

_PSEUDONYM = re.compile(r"person-[0-9a-f]{12}-[0-9a-f]{4}")

_entered_names: dict[str, str] = {}
"""The names entered in this process, by pseudonym. They serve only to suggest a spelling."""


def pseudonymize_identity(identity: str) -> str:
    """Replace a name by its pseudonym. Pseudonyms and numbers, such as CelebA's identities, stay as they are."""
    from .annotations import normalize_identity

    if _PSEUDONYM.fullmatch(identity) or normalize_identity(identity).isdigit():
        return identity
    pseudonym = _compute_pseudonym(identity)
    _entered_names[pseudonym] = identity
    return pseudonym


def resolve_identities(identities: tuple[str, ...], people: Collection[str]) -> list[str]:
    """Return the member of `people` that each pseudonym or number stands for, by exact spelling if there is one."""
    from .annotations import normalize_identity

    exact_matches = {_compute_pseudonym(person): person for person in people}
    normalized_matches = {_strip_spelling(pseudonym): person for pseudonym, person in reversed(exact_matches.items())}
    resolved = []
    for index, identity in enumerate(identities):
        is_pseudonym = _PSEUDONYM.fullmatch(identity)
        pseudonym = identity if is_pseudonym else _compute_pseudonym(normalize_identity(identity))
        if person := exact_matches.get(pseudonym) or normalized_matches.get(_strip_spelling(pseudonym)):
            resolved.append(person)
        elif is_pseudonym and identity not in _entered_names:
            raise InputError(f"faces.identities[{index}] is {identity}, the pseudonym of no person in this data")
        else:
            raise create_unknown_name_error("identity", _entered_names.get(identity, identity), people)
    return resolved


def _compute_pseudonym(name: str) -> str:
    """The first digest ignores letter case, hyphens and underscores. The second covers the exact spelling."""
    name = unicodedata.normalize("NFC", name)
    return f"person-{_digest_text(normalize_name(name))[:12]}-{_digest_text(name)[:4]}"


def _strip_spelling(pseudonym: str) -> str:
    return pseudonym.rpartition("-")[0]


def _digest_text(text: str) -> str:
    return hashlib.sha256(f"sweepyard identity {text}".encode(errors="surrogateescape")).hexdigest()
